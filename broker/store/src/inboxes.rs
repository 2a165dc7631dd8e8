//! Inboxes: the paths at a host's endpoint under which another tenant, the guest, may write.

use spanlease_api_types::sharing::Permission;
use spanlease_model::{Name, RootedPath, Time};
use sqlx::{query, query_as};
use uuid::Uuid;

use crate::{Connection, PageRange, Result, Text};

pub struct InboxRow {
    pub id: Uuid,
    pub endpoint_id: Uuid,
    pub host_id: Uuid,
    pub guest_id: Uuid,
    pub host: Text<Name>,
    pub endpoint: Text<Name>,
    pub site: Text<Name>,
    pub guest: Text<Name>,
    pub path: Text<RootedPath>,
    pub allow: Text<Permission>,
    pub created_at: Time,
}

/// What the names in a request for a new inbox stand for.
pub struct Parties {
    pub endpoint_id: Option<Uuid>,
    pub guest_id: Option<Uuid>,
    /// How many inboxes the host has already.
    pub hosted: i64,
}

/// A tenant sees those that it hosts or may write to. With `id`, only that one.
pub async fn list(
    connection: &mut Connection,
    scope: Option<Uuid>,
    id: Option<Uuid>,
    page: PageRange,
) -> Result<Vec<InboxRow>> {
    query_as!(
        InboxRow,
        r#"SELECT i.id, endpoint_id, e.tenant_id AS host_id, guest_id, h.name AS "host: Text<Name>",
               e.name AS "endpoint: Text<Name>", site AS "site: Text<Name>", g.name AS "guest: Text<Name>",
               path AS "path: Text<RootedPath>", allow AS "allow: Text<Permission>", i.created_at
           FROM inboxes i JOIN endpoints e ON e.id = endpoint_id
               JOIN tenants h ON h.id = e.tenant_id JOIN tenants g ON g.id = guest_id
           WHERE ($1::uuid IS NULL OR $1 IN (h.id, g.id)) AND ($2::uuid IS NULL OR i.id = $2)
               AND ($3::uuid IS NULL OR i.id > $3)
           ORDER BY i.id LIMIT $4"#,
        scope,
        id,
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

/// The paths of the guest's inboxes at one endpoint, and what each allows.
pub async fn of_guest(
    connection: &mut Connection,
    guest: Uuid,
    endpoint: Uuid,
) -> Result<Vec<(RootedPath, Permission)>> {
    query!(
        r#"SELECT path AS "path: Text<RootedPath>", allow AS "allow: Text<Permission>" FROM inboxes
           WHERE guest_id = $1 AND endpoint_id = $2"#,
        guest,
        endpoint,
    )
    .map(|row| (row.path.0, row.allow.0))
    .fetch_all(connection)
    .await
}

pub async fn exists(connection: &mut Connection, guest: Uuid, host: &Name, endpoint: &Name) -> Result<bool> {
    let inbox = query!(
        "SELECT FROM inboxes JOIN endpoints e ON e.id = endpoint_id JOIN tenants t ON t.id = e.tenant_id
         WHERE guest_id = $1 AND t.name = $2 AND e.name = $3 LIMIT 1",
        guest,
        host.as_str(),
        endpoint.as_str(),
    );
    Ok(inbox.fetch_optional(connection).await?.is_some())
}

pub async fn parties(connection: &mut Connection, host: Uuid, endpoint: &Name, guest: &Name) -> Result<Parties> {
    query_as!(
        Parties,
        r#"SELECT (SELECT id FROM endpoints WHERE tenant_id = $1 AND name = $2 AND removed_at IS NULL) AS "endpoint_id?",
               (SELECT id FROM tenants WHERE name = $3 AND removed_at IS NULL) AS "guest_id?",
               (SELECT count(*) FROM inboxes JOIN endpoints e ON e.id = endpoint_id WHERE tenant_id = $1) AS "hosted!""#,
        host,
        endpoint.as_str(),
        guest.as_str(),
    )
    .fetch_one(connection)
    .await
}

pub async fn insert(
    connection: &mut Connection,
    endpoint: Uuid,
    guest: Uuid,
    path: &RootedPath,
    allow: Permission,
) -> Result<Uuid> {
    let id = Uuid::now_v7();
    query!(
        "INSERT INTO inboxes (id, endpoint_id, guest_id, path, allow) VALUES ($1, $2, $3, $4, $5)",
        id,
        endpoint,
        guest,
        path.to_string(),
        allow.to_string(),
    )
    .execute(connection)
    .await?;
    Ok(id)
}

pub async fn set_permission(connection: &mut Connection, id: Uuid, allow: Permission) -> Result<()> {
    query!("UPDATE inboxes SET allow = $2 WHERE id = $1", id, allow.to_string()).execute(connection).await.map(drop)
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    query!("DELETE FROM inboxes WHERE id = $1", id).execute(connection).await.map(drop)
}
