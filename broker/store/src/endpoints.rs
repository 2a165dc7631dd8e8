//! Endpoints: a tenant's named places at sites.

use spanlease_model::{EndpointRef, Name};
use sqlx::{query, query_as};
use uuid::Uuid;

use crate::{Connection, PageRange, Result, Text};

pub struct EndpointRow {
    pub id: Uuid,
    pub name: Text<Name>,
    pub site: Text<Name>,
    pub max_rate_bps: Option<i64>,
    pub max_files_per_s: Option<i32>,
    pub tenant_id: Uuid,
    pub tenant_name: Text<Name>,
    pub tenant_number: i32,
}

/// `None` where nothing has been declared.
#[derive(Clone, Copy)]
pub struct Limits {
    pub rate_bps: Option<i64>,
    pub files_per_s: Option<i32>,
}

/// With `named`, only those that the reference fits.
pub async fn list(
    connection: &mut Connection,
    scope: Option<Uuid>,
    named: Option<&EndpointRef>,
    page: PageRange,
) -> Result<Vec<EndpointRow>> {
    query_as!(
        EndpointRow,
        r#"SELECT e.id, e.name AS "name: Text<Name>", site AS "site: Text<Name>", max_rate_bps, max_files_per_s,
               tenant_id, t.name AS "tenant_name: Text<Name>", t.number AS tenant_number
           FROM endpoints e JOIN tenants t ON t.id = e.tenant_id
           WHERE ($1::uuid IS NULL OR t.id = $1) AND ($2::text IS NULL OR t.name = $2)
               AND ($3::text IS NULL OR e.name = $3) AND ($4::uuid IS NULL OR e.id > $4) AND e.removed_at IS NULL
           ORDER BY e.id LIMIT $5"#,
        scope,
        named.and_then(|it| it.tenant.as_ref()).map(Name::as_str),
        named.map(|it| it.name.as_str()),
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

pub async fn find(connection: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<Option<EndpointRow>> {
    query_as!(
        EndpointRow,
        r#"SELECT e.id, e.name AS "name: Text<Name>", site AS "site: Text<Name>", max_rate_bps, max_files_per_s,
               tenant_id, t.name AS "tenant_name: Text<Name>", t.number AS tenant_number
           FROM endpoints e JOIN tenants t ON t.id = e.tenant_id
           WHERE e.id = $1 AND ($2::uuid IS NULL OR t.id = $2) AND e.removed_at IS NULL"#,
        id,
        scope,
    )
    .fetch_optional(connection)
    .await
}

/// The site and the name of an endpoint that is at none of these sites.
pub async fn find_outside(connection: &mut Connection, sites: &[String]) -> Result<Option<(String, String)>> {
    query!("SELECT site, name FROM endpoints WHERE site <> ALL($1) AND removed_at IS NULL LIMIT 1", sites)
        .map(|row| (row.site, row.name))
        .fetch_optional(connection)
        .await
}

pub async fn all_limits(connection: &mut Connection) -> Result<Vec<(Uuid, Limits)>> {
    query!("SELECT id, max_rate_bps, max_files_per_s FROM endpoints WHERE removed_at IS NULL")
        .map(|row| (row.id, Limits { rate_bps: row.max_rate_bps, files_per_s: row.max_files_per_s }))
        .fetch_all(connection)
        .await
}

/// Does nothing if the tenant has one of that name.
pub async fn insert(connection: &mut Connection, tenant: Uuid, name: &Name, site: &Name, limits: Limits) -> Result<()> {
    query!(
        "INSERT INTO endpoints (id, tenant_id, name, site, max_rate_bps, max_files_per_s)
         VALUES ($1, $2, $3, $4, $5, $6) ON CONFLICT DO NOTHING",
        Uuid::now_v7(),
        tenant,
        name.as_str(),
        site.as_str(),
        limits.rate_bps,
        limits.files_per_s,
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn set_limits(connection: &mut Connection, id: Uuid, limits: Limits) -> Result<()> {
    query!(
        "UPDATE endpoints SET max_rate_bps = $2, max_files_per_s = $3 WHERE id = $1",
        id,
        limits.rate_bps,
        limits.files_per_s,
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn set_place(connection: &mut Connection, id: Uuid, name: &Name, site: &Name) -> Result<()> {
    query!("UPDATE endpoints SET name = $2, site = $3 WHERE id = $1", id, name.as_str(), site.as_str())
        .execute(connection)
        .await
        .map(drop)
}

/// Returns how many invites that were still open, and how many inboxes, have gone with it. Its agents must be revoked.
pub async fn remove(transaction: &mut Connection, id: Uuid) -> Result<(i64, i64)> {
    query!(
        r#"WITH removed AS (UPDATE endpoints SET removed_at = now() WHERE id = $1),
           invites AS (DELETE FROM tokens WHERE endpoint_id = $1 RETURNING expires_at),
           inboxes AS (DELETE FROM inboxes WHERE endpoint_id = $1 RETURNING id)
           SELECT (SELECT count(*) FROM invites WHERE expires_at > now()) AS "invites!",
                  (SELECT count(*) FROM inboxes) AS "inboxes!""#,
        id,
    )
    .map(|row| (row.invites, row.inboxes))
    .fetch_one(transaction)
    .await
}

/// Those that their tenants allow as relays, at sites to which their data may go.
pub async fn relays(connection: &mut Connection) -> Result<Vec<EndpointRow>> {
    query_as!(
        EndpointRow,
        r#"SELECT e.id, e.name AS "name: Text<Name>", site AS "site: Text<Name>", max_rate_bps, max_files_per_s,
               tenant_id, t.name AS "tenant_name: Text<Name>", t.number AS tenant_number
           FROM endpoints e JOIN tenants t ON t.id = e.tenant_id
           WHERE destinations -> 'relays' ? e.name AND e.removed_at IS NULL
               AND (jsonb_typeof(destinations -> 'sites') IS DISTINCT FROM 'array' OR destinations -> 'sites' ? site)
           ORDER BY e.id"#,
    )
    .fetch_all(connection)
    .await
}
