use axum::{Json, extract::State};
use spanlease_broker::Broker;
use spanlease_model::{
    Name, Page,
    directory::{NewTenant, Tenant, TenantCredential},
};

use super::{Created, Reply, created};
use crate::extract::{Body, Id, Once, Options, PageOptions, Signed};

/// Create a tenant (operators)
#[utoipa::path(post, path = "/v1/tenants", tag = "tenants", request_body = NewTenant, responses((status = 201, description = "The tenant and its first token", body = TenantCredential)))]
pub(super) async fn create_tenant(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Body(request): Body<NewTenant>,
) -> Created<TenantCredential> {
    created(broker.create_tenant(user, key, request).await?)
}

/// Issue another token for a tenant (operators)
#[utoipa::path(post, path = "/v1/tenants/{name}/tokens", tag = "tenants", params(("name" = String, Path)), responses((status = 201, description = "The tenant and the token", body = TenantCredential)))]
pub(super) async fn create_tenant_token(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Once(key): Once,
    Id(name): Id<Name>,
) -> Created<TenantCredential> {
    created(broker.create_tenant_token(user, key, &name).await?)
}

/// List tenants
///
/// A tenant sees only itself.
#[utoipa::path(get, path = "/v1/tenants", tag = "tenants", params(PageOptions), responses((status = 200, description = "A page", body = Page<Tenant>)))]
pub(super) async fn list_tenants(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Options(page): Options<PageOptions>,
) -> Reply<Page<Tenant>> {
    Ok(Json(broker.tenants(user, page.paging()?).await?))
}
