//! The people of an account. A `tenant` of `None` is the operators' account.

use spanlease_api_types::access::Role;
use spanlease_model::{Name, Time};
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, PageRange, Result, Text};

pub struct UserRow {
    pub id: Uuid,
    pub tenant: Option<Text<Name>>,
    pub name: String,
    pub role: Text<Role>,
    pub password_hash: Option<String>,
    pub created_at: Time,
    pub last_sign_in_at: Option<Time>,
}

/// What a sign-in needs to know of a user.
pub struct LoginRow {
    pub id: Uuid,
    pub tenant_id: Option<Uuid>,
    pub name: String,
    pub password_hash: Option<String>,
}

pub async fn find(connection: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<Option<UserRow>> {
    query_as!(
        UserRow,
        r#"SELECT u.id AS "id!", t.name AS "tenant?: Text<Name>", u.name AS "name!", role AS "role!: Text<Role>",
               password_hash, u.created_at AS "created_at!", last_sign_in_at
           FROM users u LEFT JOIN tenants t ON t.id = tenant_id WHERE u.id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)"#,
        id,
        scope,
    )
    .fetch_optional(connection)
    .await
}

pub async fn list(connection: &mut Connection, tenant: Option<Uuid>, page: PageRange) -> Result<Vec<UserRow>> {
    query_as!(
        UserRow,
        r#"SELECT u.id AS "id!", t.name AS "tenant?: Text<Name>", u.name AS "name!", role AS "role!: Text<Role>",
               password_hash, u.created_at AS "created_at!", last_sign_in_at
           FROM users u LEFT JOIN tenants t ON t.id = tenant_id
           WHERE tenant_id IS NOT DISTINCT FROM $1 AND ($2::uuid IS NULL OR u.id > $2) ORDER BY u.id LIMIT $3"#,
        tenant,
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

pub async fn find_login(connection: &mut Connection, tenant: Option<&str>, name: &str) -> Result<Option<LoginRow>> {
    query_as!(
        LoginRow,
        r#"SELECT u.id AS "id!", tenant_id, u.name AS "name!", password_hash
           FROM users u LEFT JOIN tenants t ON t.id = tenant_id WHERE u.name = $1 AND t.name IS NOT DISTINCT FROM $2"#,
        name,
        tenant,
    )
    .fetch_optional(connection)
    .await
}

pub async fn count(connection: &mut Connection, tenant: Option<Uuid>) -> Result<i64> {
    query_scalar!(r#"SELECT count(*) AS "count!" FROM users WHERE tenant_id IS NOT DISTINCT FROM $1"#, tenant)
        .fetch_one(connection)
        .await
}

/// Returns its id, or `None` if the name is taken.
pub async fn insert(
    connection: &mut Connection,
    tenant: Option<Uuid>,
    name: &str,
    role: Role,
    password_hash: Option<&str>,
) -> Result<Option<Uuid>> {
    query_scalar!(
        "INSERT INTO users (id, tenant_id, name, role, password_hash) VALUES ($1, $2, $3, $4, $5)
         ON CONFLICT DO NOTHING RETURNING id",
        Uuid::now_v7(),
        tenant,
        name,
        role.to_string(),
        password_hash,
    )
    .fetch_optional(connection)
    .await
}

pub async fn lock(transaction: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<()> {
    query!("SELECT FROM users WHERE id = $1 AND ($2::uuid IS NULL OR tenant_id = $2) FOR NO KEY UPDATE", id, scope)
        .execute(transaction)
        .await?;
    Ok(())
}

pub async fn set_role(connection: &mut Connection, id: Uuid, role: Role) -> Result<()> {
    query!("UPDATE users SET role = $2 WHERE id = $1", id, role.to_string()).execute(connection).await.map(drop)
}

/// Ends the user's sessions and sign-in links, except `keep_token`.
pub async fn set_password(connection: &mut Connection, id: Uuid, hash: &str, keep_token: Uuid) -> Result<()> {
    query!(
        "WITH changed AS (UPDATE users SET password_hash = $2 WHERE id = $1)
         DELETE FROM tokens WHERE user_id = $1 AND kind <> 'api' AND id <> $3",
        id,
        hash,
        keep_token,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Ends the user's oldest sessions, so that one more does not exceed `max_sessions`.
pub async fn record_sign_in(connection: &mut Connection, id: Uuid, max_sessions: i64) -> Result<()> {
    query!(
        "WITH seen AS (UPDATE users SET last_sign_in_at = now() WHERE id = $1) DELETE FROM tokens WHERE id IN (
             SELECT id FROM tokens WHERE user_id = $1 AND kind = 'session' ORDER BY id DESC OFFSET $2
         )",
        id,
        max_sessions - 1,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// `identity` is an issuer, a space and a subject. It is `false` if the user has another subject at that issuer.
pub async fn bind_oidc_identity(connection: &mut Connection, id: Uuid, identity: &str) -> Result<bool> {
    let update = query!(
        "UPDATE users SET oidc_identity = $2 WHERE id = $1
         AND coalesce(oidc_identity = $2 OR split_part(oidc_identity, ' ', 1) <> split_part($2, ' ', 1), true)",
        id,
        identity,
    );
    Ok(update.execute(connection).await?.rows_affected() == 1)
}

pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<()> {
    query!("DELETE FROM users WHERE id = $1", id).execute(connection).await.map(drop)
}
