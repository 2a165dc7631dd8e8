use axum::{Json, extract::State};
use spanlease_api_types::access::AuditEntry;
use spanlease_broker::Broker;
use spanlease_model::Page;

use super::Reply;
use crate::extract::{Account, Options, PageOptions, Signed};

/// Read the audit log
///
/// Newest first. An operator who names no tenant sees every account's entries.
#[utoipa::path(get, path = "/v1/audit", tag = "access", params(Account, PageOptions), responses((status = 200, description = "A page", body = Page<AuditEntry>)))]
pub(super) async fn list_audit_entries(
    State(broker): State<Broker>,
    Signed(user): Signed,
    Options(account): Options<Account>,
    Options(page): Options<PageOptions>,
) -> Reply<Page<AuditEntry>> {
    Ok(Json(broker.audit_log(user, account.tenant.as_ref(), page.paging()?).await?))
}
