//! Tenants, with the terms that operators give them and their own limit on where data may go.

use spanlease_api_types::{sharing::Destinations, tenant::Terms};
use spanlease_model::{Name, Time};
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, PageRange, Result, Store, Text};

pub struct TenantRow {
    pub id: Uuid,
    pub name: Text<Name>,
    pub number: i32,
    pub created_at: Time,
    pub terms: Json<Terms>,
}

/// `None` if the name is taken.
pub async fn insert(connection: &mut Connection, name: &Name) -> Result<Option<TenantRow>> {
    query_as!(
        TenantRow,
        r#"INSERT INTO tenants (id, name) VALUES ($1, $2) ON CONFLICT DO NOTHING
           RETURNING id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>""#,
        Uuid::now_v7(),
        name.as_str(),
    )
    .fetch_optional(connection)
    .await
}

pub async fn get(connection: &mut Connection, id: Uuid) -> Result<TenantRow> {
    query_as!(
        TenantRow,
        r#"SELECT id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>" FROM tenants
           WHERE id = $1"#,
        id,
    )
    .fetch_one(connection)
    .await
}

pub async fn find_by_name(
    connection: &mut Connection,
    scope: Option<Uuid>,
    name: &Name,
    even_removed: bool,
) -> Result<Option<TenantRow>> {
    query_as!(
        TenantRow,
        r#"SELECT id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>" FROM tenants
           WHERE name = $1 AND ($2::uuid IS NULL OR id = $2) AND ($3 OR removed_at IS NULL)"#,
        name.as_str(),
        scope,
        even_removed,
    )
    .fetch_optional(connection)
    .await
}

pub async fn list(store: &Store, scope: Option<Uuid>, page: PageRange) -> Result<Vec<TenantRow>> {
    query_as!(
        TenantRow,
        r#"SELECT id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>" FROM tenants
           WHERE ($1::uuid IS NULL OR id = $1) AND ($2::uuid IS NULL OR id > $2) AND removed_at IS NULL
           ORDER BY id LIMIT $3"#,
        scope,
        page.after,
        page.rows,
    )
    .fetch_all(&store.pool)
    .await
}

pub async fn all_terms(connection: &mut Connection) -> Result<Vec<(Uuid, Terms)>> {
    query!(r#"SELECT id, terms AS "terms: Json<Terms>" FROM tenants"#)
        .map(|row| (row.id, row.terms.0))
        .fetch_all(connection)
        .await
}

pub async fn set_terms(connection: &mut Connection, id: Uuid, terms: &Terms) -> Result<()> {
    query!("UPDATE tenants SET terms = $2 WHERE id = $1", id, Json(terms) as _).execute(connection).await.map(drop)
}

pub async fn destinations(connection: &mut Connection, id: Uuid) -> Result<Destinations> {
    let limit = query_scalar!(r#"SELECT destinations AS "limit: Json<Destinations>" FROM tenants WHERE id = $1"#, id);
    Ok(limit.fetch_one(connection).await?.0)
}

pub async fn set_destinations(connection: &mut Connection, id: Uuid, limit: &Destinations) -> Result<()> {
    query!("UPDATE tenants SET destinations = $2 WHERE id = $1", id, Json(limit) as _).execute(connection).await?;
    Ok(())
}

/// If an endpoint is among its tenant's relays, takes its present name out of them, and puts any `new` one in.
pub async fn replace_relay(connection: &mut Connection, endpoint: Uuid, new: Option<&Name>) -> Result<()> {
    query!(
        "UPDATE tenants t
         SET destinations = jsonb_set(destinations, '{relays}', ((destinations -> 'relays') - e.name) || to_jsonb($2::text[]))
         FROM endpoints e WHERE e.id = $1 AND e.tenant_id = t.id AND destinations -> 'relays' ? e.name",
        endpoint,
        &Vec::from_iter(new.map(Name::to_string)),
    )
    .execute(connection)
    .await
    .map(drop)
}

/// With whether each has been removed.
pub async fn names(connection: &mut Connection, page: PageRange) -> Result<Vec<(Uuid, Name, bool)>> {
    query!(
        r#"SELECT id, name AS "name: Text<Name>", removed_at IS NOT NULL AS "removed!" FROM tenants
           WHERE ($1::uuid IS NULL OR id > $1) ORDER BY id LIMIT $2"#,
        page.after,
        page.rows,
    )
    .map(|row| (row.id, row.name.0, row.removed))
    .fetch_all(connection)
    .await
}

pub async fn set_name(connection: &mut Connection, id: Uuid, name: &Name) -> Result<()> {
    query!("UPDATE tenants SET name = $2 WHERE id = $1", id, name.as_str()).execute(connection).await.map(drop)
}

/// In every limit on destinations, in its list of `sites` or of `tenants`. Returns how many limits that has changed.
pub async fn rename_destination(connection: &mut Connection, list: &str, old: &Name, new: &Name) -> Result<u64> {
    query!(
"UPDATE tenants
         SET destinations = jsonb_set(destinations, ARRAY[$1::text], ((destinations -> $1) - $2::text) || to_jsonb($3::text))
         WHERE jsonb_typeof(destinations -> $1) = 'array' AND destinations -> $1 ? $2",
list,
old.as_str(),
new.as_str(),
)
.execute(connection)
.await
.map(|done| done.rows_affected())
}

/// How much has gone with a tenant.
pub struct Removed {
    pub users: i64,
    pub tokens: i64,
    pub webhooks: i64,
    pub inboxes: i64,
}

/// Its row stays, for its statements and its audit log. Its endpoints must have been removed.
pub async fn remove(transaction: &mut Connection, id: Uuid) -> Result<Removed> {
    query_as!(
Removed,
r#"WITH removed AS (UPDATE tenants SET removed_at = now(), terms = '{"max_tasks": 0}' WHERE id = $1),
           tokens AS (DELETE FROM tokens WHERE tenant_id = $1 RETURNING kind),
           users AS (DELETE FROM users WHERE tenant_id = $1 RETURNING id),
           webhooks AS (DELETE FROM webhooks WHERE tenant_id = $1 RETURNING id),
           inboxes AS (DELETE FROM inboxes WHERE guest_id = $1 RETURNING id)
           SELECT (SELECT count(*) FROM users) AS "users!", (SELECT count(*) FROM tokens WHERE kind = 'api') AS "tokens!",
                  (SELECT count(*) FROM webhooks) AS "webhooks!", (SELECT count(*) FROM inboxes) AS "inboxes!""#,
id,
)
.fetch_one(transaction)
.await
}
