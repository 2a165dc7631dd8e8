use axum::{Json, extract::State};
use spanlease_api_types::usage::{Month, Statement, StatementLine, TenantUsage};
use spanlease_broker::Broker;
use spanlease_model::Page;

use super::Reply;
use crate::extract::{Authorized, Id, Options, PageOptions, TenantOption};

/// Show a month's statement
#[utoipa::path(get, path = "/v1/statements/{month}", tag = "usage", params(("month" = Month, Path), TenantOption), responses((status = 200, description = "The statement", body = Statement)))]
pub(super) async fn get_statement(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(month): Id<Month>,
    Options(TenantOption { tenant }): Options<TenantOption>,
) -> Reply<Statement> {
    Ok(Json(broker.statements().get(account, tenant.as_ref(), month).await?))
}

/// List a statement's lines
///
/// One for each task, oldest first.
#[utoipa::path(get, path = "/v1/statements/{month}/lines", tag = "usage", params(("month" = Month, Path), TenantOption, PageOptions), responses((status = 200, description = "A page", body = Page<StatementLine>)))]
pub(super) async fn list_statement_lines(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(month): Id<Month>,
    Options(TenantOption { tenant }): Options<TenantOption>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<StatementLine>> {
    Ok(Json(broker.statements().lines(account, tenant.as_ref(), month, page.paging()?).await?))
}

/// List every tenant's usage in a month (operators)
///
/// A page that is short need not be the last.
#[utoipa::path(get, path = "/v1/statements/{month}/tenants", tag = "usage", params(("month" = Month, Path), PageOptions), responses((status = 200, description = "A page", body = Page<TenantUsage>)))]
pub(super) async fn list_tenant_usage(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Id(month): Id<Month>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<TenantUsage>> {
    Ok(Json(broker.statements().of_all_tenants(account, month, page.paging()?).await?))
}
