//! The audit log, which the database lets nobody change.

use std::net::IpAddr;

use spanlease_api_types::access::AuditEntry;
use spanlease_model::{Name, Page, Time, inert};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{Paging, tenants};
use crate::{Actor, Broker, Result, User};

const MAX_TEXT: usize = 1000;

/// What somebody is about to do.
#[derive(Clone, Debug)]
pub struct Deed {
    pub action: String,
    pub target: String,
    pub detail: Option<String>,
    pub address: Option<IpAddr>,
}

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    at: Time,
    tenant: Option<Json<Name>>,
    actor: String,
    token_id: Option<Uuid>,
    action: String,
    target: String,
    created: Option<String>,
    detail: Option<String>,
    address: Option<String>,
    status: Option<i16>,
}

fn tame(text: &str) -> String {
    inert(text).chars().take(MAX_TEXT).collect()
}

/// An entry need not wait for the disk: the action's own commit comes later, and makes all before it durable.
pub(super) async fn begin(
    connection: &mut PgConnection,
    (user, actor, token): (User, &str, Option<Uuid>),
    deed: &Deed,
) -> Result<Uuid> {
    let id = Uuid::now_v7();
    sqlx::query(
        "INSERT INTO audit_entries (id, tenant_id, actor, token_id, action, target, detail, address)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8 FROM set_config('synchronous_commit', 'off', true)",
    )
    .bind(id)
    .bind(user.scope())
    .bind(actor)
    .bind(token)
    .bind(&deed.action)
    .bind(tame(&deed.target))
    .bind(deed.detail.as_deref().map(tame))
    .bind(deed.address.map(|address| address.to_canonical().to_string()))
    .execute(connection)
    .await?;
    Ok(id)
}

pub(super) async fn end(connection: &mut PgConnection, entry: Uuid, status: u16, created: Option<&str>) -> Result<()> {
    let query =
        sqlx::query("INSERT INTO audit_outcomes SELECT $1, $2, $3 FROM set_config('synchronous_commit', 'off', true)");
    query.bind(entry).bind(status as i16).bind(created.map(tame)).execute(connection).await?;
    Ok(())
}

impl Broker {
    /// Call this before the action, and do not act if it fails.
    pub async fn record_deed(&self, actor: &Actor, deed: &Deed) -> Result<Uuid> {
        begin(&mut *self.pool().acquire().await?, (actor.user, &actor.session.name, Some(actor.token)), deed).await
    }

    pub async fn record_outcome(&self, entry: Uuid, status: u16, created: Option<&str>) -> Result<()> {
        end(&mut *self.pool().acquire().await?, entry, status, created).await
    }

    /// Newest first. An operator who names no tenant sees every account's.
    pub async fn audit_log(&self, user: User, tenant: Option<&Name>, paging: Paging) -> Result<Page<AuditEntry>> {
        let mut connection = self.pool().acquire().await?;
        let account = tenants::account(&mut connection, user, tenant).await?;
        let query = sqlx::query_as(
            "SELECT e.*, status, created, to_json(t.name) AS tenant
             FROM audit_entries e LEFT JOIN audit_outcomes USING (id) LEFT JOIN tenants t ON t.id = tenant_id
             WHERE ($1::uuid IS NULL OR tenant_id = $1) AND ($2::uuid IS NULL OR e.id < $2) ORDER BY e.id DESC LIMIT $3",
        );
        let rows: Vec<Row> =
            query.bind(account.scope()).bind(paging.after).bind(paging.rows()).fetch_all(&mut *connection).await?;
        let view = |row: Row| {
            let Row { id, at, actor, token_id, action, detail, address, .. } = row;
            let target = [row.target].into_iter().chain(row.created).collect::<Vec<_>>().join("/");
            let (tenant, status) = (row.tenant.map(|name| name.0), row.status.map(|status| status as u16));
            AuditEntry { id, at, tenant, actor, token_id, action, target, detail, address, status }
        };
        Ok(paging.page(rows.into_iter().map(view).collect(), |entry| entry.id))
    }
}
