use axum::{Json, extract::State};
use spanlease_api_types::access::AuditEntry;
use spanlease_broker::Broker;
use spanlease_model::Page;

use super::Reply;
use crate::extract::{Authorized, Options, PageOptions, TenantOption};

/// Read the audit log
///
/// Newest first. An operator who names no tenant sees every account's entries.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(TenantOption, PageOptions), responses((status = 200, description = "A page", body = Page<AuditEntry>)))]
pub(super) async fn list_audit_entries(
    State(broker): State<Broker>,
    Authorized(account): Authorized,
    Options(TenantOption { tenant }): Options<TenantOption>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<AuditEntry>> {
    Ok(Json(broker.audit().list(account, tenant.as_ref(), page.paging()?).await?))
}
