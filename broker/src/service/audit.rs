//! The audit log, which the database lets nobody change.

use std::net::IpAddr;

use spanlease_api_types::access::AuditEntry;
use spanlease_model::{Name, Page, excerpt};
use spanlease_store::{
    self as store, Connection, Store,
    audit::{EntryRow, NewEntry},
};
use uuid::Uuid;

use super::{accounts, paging::Paging};
use crate::{Account, Actor, Result};

const MAX_TEXT: usize = 1000;
/// In these routes, an id stands for something that has a name, and that may be gone when the log is read.
const NAMED: [&str; 6] = ["users", "tokens", "endpoints", "agents", "invites", "inboxes"];

/// What somebody is about to do.
#[derive(Clone, Debug)]
pub struct AuditedRequest {
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    pub address: Option<IpAddr>,
}

fn sanitize(text: &str) -> String {
    excerpt(text, MAX_TEXT)
}

/// See [`store::audit`] for when an entry reaches the disk.
pub(super) async fn begin(
    connection: &mut Connection,
    (account, actor, token): (Account, &str, Option<Uuid>),
    audited: &AuditedRequest,
) -> Result<Uuid> {
    let named = audited
        .target
        .strip_prefix("/v1/")
        .and_then(|path| path.split_once('/'))
        .filter(|(kind, _)| NAMED.contains(kind));
    let subject = match named.and_then(|(_, rest)| rest.split('/').next()?.parse().ok()) {
        Some(id) => store::audit::name_of(connection, account.scope(), id).await?,
        None => None,
    };
    let entry = NewEntry {
        subject,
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
    Ok(store::audit::insert_outcome(connection, entry, status, (created.map(sanitize).as_deref(), None)).await?)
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

    pub async fn record_outcome(
        &self,
        entry: Uuid,
        status: u16,
        created: Option<&str>,
        refusal: Option<&str>,
    ) -> Result<()> {
        let ([created, refusal], mut connection) =
            ([created, refusal].map(|it| it.map(sanitize)), self.store.connection().await?);
        Ok(store::audit::insert_outcome(&mut connection, entry, status, (created.as_deref(), refusal.as_deref()))
            .await?)
    }

    /// Newest first. An operator who names no tenant sees every account's.
    pub async fn list(&self, account: Account, tenant: Option<&Name>, paging: Paging) -> Result<Page<AuditEntry>> {
        let mut connection = self.store.connection().await?;
        let scope = match tenant {
            Some(name) => Some(accounts::find_even_removed(&mut connection, account, name).await?.id),
            None => account.scope(),
        };
        let rows = store::audit::list(&mut connection, scope, paging.range()).await?;
        let view = |row: EntryRow| {
            let EntryRow { id, at, actor, token_id, action, detail, address, token_name, subject, refusal, .. } = row;
            let target = [row.target].into_iter().chain(row.created).collect::<Vec<_>>().join("/");
            let (tenant, status) = (row.tenant.map(|name| name.0), row.status.map(|status| status as u16));
            AuditEntry {
                id,
                at,
                tenant,
                actor,
                token_id,
                token_name,
                action,
                target,
                subject,
                detail,
                address,
                status,
                refusal,
            }
        };
        Ok(paging.page(rows.into_iter().map(view).collect(), |entry| entry.id))
    }
}
