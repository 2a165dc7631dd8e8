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

pub async fn find_by_name(connection: &mut Connection, scope: Option<Uuid>, name: &Name) -> Result<Option<TenantRow>> {
    query_as!(
        TenantRow,
        r#"SELECT id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>" FROM tenants
           WHERE name = $1 AND ($2::uuid IS NULL OR id = $2)"#,
        name.as_str(),
        scope,
    )
    .fetch_optional(connection)
    .await
}

pub async fn list(store: &Store, scope: Option<Uuid>, page: PageRange) -> Result<Vec<TenantRow>> {
    query_as!(
        TenantRow,
        r#"SELECT id, name AS "name: Text<Name>", number, created_at, terms AS "terms: Json<Terms>" FROM tenants
           WHERE ($1::uuid IS NULL OR id = $1) AND ($2::uuid IS NULL OR id > $2) ORDER BY id LIMIT $3"#,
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
