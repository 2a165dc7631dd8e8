use axum::{Json, extract::State};
use spanlease_api_types::{
    network::{Impact, Rename},
    tenant::{NewTenant, Tenant, TenantCredential, Terms, TermsChange},
};
use spanlease_broker::Broker;
use spanlease_model::{Name, Page};

use super::{
    Created, Reply, Tagged, created, tagged,
    write_options::{Conditional, DryRun, Removing},
};
use crate::extract::{Authorized, Body, Id, Idempotency, Options, PageOptions};

/// Create a tenant (operators)
#[utoipa::path(post, path = "/v1/tenants", tag = "tenants", request_body = NewTenant, responses((status = 201, description = "The tenant and its first token", body = TenantCredential)))]
pub(super) async fn create_tenant(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Body(request): Body<NewTenant>,
) -> Created<TenantCredential> {
    created(broker.tenants().create(account, key, request).await?)
}

/// Issue another token for a tenant (operators)
#[utoipa::path(post, path = "/v1/tenants/{name}/tokens", tag = "tenants", params(("name" = String, Path)), responses((status = 201, description = "The tenant and the token", body = TenantCredential)))]
pub(super) async fn create_tenant_token(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Idempotency(key): Idempotency,
    Id(name): Id<Name>,
) -> Created<TenantCredential> {
    created(broker.tenants().create_token(account, key, &name).await?)
}

/// List tenants
///
/// A tenant sees only itself.
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(PageOptions), responses((status = 200, description = "A page", body = Page<Tenant>)))]
pub(super) async fn list_tenants(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Tenant>> {
    Ok(Json(broker.tenants().list(account, page.paging()?).await?))
}

/// Show a tenant
#[utoipa::path(get, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path)), responses((status = 200, description = "The tenant", body = Tenant)))]
pub(super) async fn get_tenant(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Reply<Tenant> {
    Ok(Json(broker.tenants().get(account, &name).await?))
}

/// Show a tenant's terms
#[utoipa::path(get, path = "/v1/tenants/{name}/terms", tag = "tenants", params(("name" = String, Path)), responses((status = 200, description = "The terms", body = Terms, headers(("ETag" = String, description = "For `If-Match`")))))]
pub(super) async fn get_tenant_terms(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
) -> Tagged<Terms> {
    tagged(broker.tenants().get(account, &name).await?.terms)
}

/// Change some of a tenant's terms (operators)
#[utoipa::path(patch, path = "/v1/tenants/{name}/terms", tag = "tenants", params(("name" = String, Path), DryRun, Conditional), request_body = TermsChange, responses((status = 200, description = "What that did to its tasks", body = Impact)))]
pub(super) async fn change_tenant_terms(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(change): Body<TermsChange>,
) -> Reply<Impact> {
    Ok(Json(broker.tenants().set_terms(account, &name, |old| change.applied_to(old), (dry_run, &condition)).await?))
}

/// Replace a tenant's weight, quota, tariff, prefixes and DSCPs (operators)
#[utoipa::path(put, path = "/v1/tenants/{name}/terms", tag = "tenants", params(("name" = String, Path), DryRun, Conditional), request_body = Terms, responses((status = 200, description = "What that did to its tasks", body = Impact)))]
pub(super) async fn set_tenant_terms(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Conditional(condition): Conditional,
    Body(terms): Body<Terms>,
) -> Reply<Impact> {
    Ok(Json(broker.tenants().set_terms(account, &name, |_| terms, (dry_run, &condition)).await?))
}

/// Rename a tenant (operators)
#[utoipa::path(patch, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path), DryRun), request_body = Rename, responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn rename_tenant(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(DryRun { dry_run }): Options<DryRun>,
    Body(new): Body<Rename>,
) -> Reply<Impact> {
    Ok(Json(broker.tenants().rename(account, &name, &new.name, dry_run).await?))
}

/// Remove a tenant (operators)
///
/// Its endpoints, users, tokens, inboxes and webhooks go. Its statements, tasks and audit log stay, under its name.
#[utoipa::path(delete, path = "/v1/tenants/{name}", tag = "tenants", params(("name" = String, Path), Removing), responses((status = 200, description = "What that did", body = Impact)))]
pub(super) async fn remove_tenant(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(name): Id<Name>,
    Options(Removing { dry_run, force }): Options<Removing>,
) -> Reply<Impact> {
    Ok(Json(broker.tenants().remove(account, &name, (dry_run, force)).await?))
}
