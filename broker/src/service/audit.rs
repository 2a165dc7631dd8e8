//! The audit log, which the database lets nobody change.

use std::net::IpAddr;

use spanlease_api_types::access::AuditEntry;
use spanlease_model::{Name, Page, inert};
use spanlease_store::{
    self as store, Connection, Store,
    audit::{EntryRow, NewEntry},
};
use uuid::Uuid;

use super::{paging::Paging, tenants};
use crate::{Account, Actor, Result};

const MAX_TEXT: usize = 1000;

/// What somebody is about to do.
#[derive(Clone, Debug)]
pub struct AuditedRequest {
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    pub address: Option<IpAddr>,
}

fn sanitize(text: &str) -> String {
    inert(text).chars().take(MAX_TEXT).collect()
}

/// See [`store::audit`] for when an entry reaches the disk.
pub(super) async fn begin(
    connection: &mut Connection,
    (account, actor, token): (Account, &str, Option<Uuid>),
    audited: &AuditedRequest,
) -> Result<Uuid> {
    let entry = NewEntry {
        tenant_id: account.scope(),
        actor,
        token_id: token,
        action: &audited.action,
        target: sanitize(&audited.target),
        detail: audited.detail.as_deref().map(sanitize),
        address: audited.address.map(|address| address.to_canonical().to_string()),
    };
    Ok(store::audit::insert_entry(connection, entry).await?)
}

pub(super) async fn end(connection: &mut Connection, entry: Uuid, status: u16, created: Option<&str>) -> Result<()> {
    Ok(store::audit::insert_outcome(connection, entry, status, created.map(sanitize).as_deref()).await?)
}

pub struct Audit<'a> {
    pub(crate) store: &'a Store,
}

impl Audit<'_> {
    /// Call this before the action, and do not act if it fails.
    pub async fn record_request(&self, actor: &Actor, audited: &AuditedRequest) -> Result<Uuid> {
        begin(&mut *self.store.connection().await?, (actor.account, &actor.session.name, Some(actor.token)), audited)
            .await
    }

    pub async fn record_outcome(&self, entry: Uuid, status: u16, created: Option<&str>) -> Result<()> {
        end(&mut *self.store.connection().await?, entry, status, created).await
    }

    /// Newest first. An operator who names no tenant sees every account's.
    pub async fn list(&self, account: Account, tenant: Option<&Name>, paging: Paging) -> Result<Page<AuditEntry>> {
        let mut connection = self.store.connection().await?;
        let account = tenants::target_account(&mut connection, account, tenant).await?;
        let rows = store::audit::list(&mut connection, account.scope(), paging.range()).await?;
        let view = |row: EntryRow| {
            let EntryRow { id, at, actor, token_id, action, detail, address, .. } = row;
            let target = [row.target].into_iter().chain(row.created).collect::<Vec<_>>().join("/");
            let (tenant, status) = (row.tenant.map(|name| name.0), row.status.map(|status| status as u16));
            AuditEntry { id, at, tenant, actor, token_id, action, target, detail, address, status }
        };
        Ok(paging.page(rows.into_iter().map(view).collect(), |entry| entry.id))
    }
}
