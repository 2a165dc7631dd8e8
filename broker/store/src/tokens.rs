//! A row for each API token, session, sign-in link, invite and agent's token. A JWT is honoured only while its row
//! exists, and deleting a row deletes those that were made with it.

use spanlease_api_types::{
    access::{Role, Scope},
    endpoint::OpenInvite,
};
use spanlease_model::{Name, Time};
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, PageRange, Result, Store, Text};

#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum TokenKind {
    Api,
    /// Kept in a browser's cookie.
    Session,
    /// Good only for getting a session.
    Link,
}

pub struct NewToken<'a> {
    pub id: Uuid,
    /// `operator`, `tenant`, `agent` or `invite`.
    pub role: &'a str,
    pub tenant_id: Option<Uuid>,
    pub agent_id: Option<Uuid>,
    pub endpoint_id: Option<Uuid>,
    pub kind: TokenKind,
    pub name: String,
    pub access: Role,
    pub scopes: Option<Vec<Scope>>,
    pub user_id: Option<Uuid>,
    pub key_id: i32,
    pub parent_id: Option<Uuid>,
    pub expires_at: Option<Time>,
}

/// A token with its tenant and its user, as authentication needs it.
pub struct IdentityRow {
    pub id: Uuid,
    pub role: String,
    pub kind: TokenKind,
    pub name: String,
    pub access: Text<Role>,
    pub scopes: Option<Json<Vec<Scope>>>,
    pub tenant_id: Option<Uuid>,
    pub tenant: Option<Text<Name>>,
    pub agent_id: Option<Uuid>,
    pub parent_id: Option<Uuid>,
    pub expires_at: Option<Time>,
    pub user_id: Option<Uuid>,
    pub user_name: Option<String>,
    pub user_role: Option<Text<Role>>,
    pub has_password: bool,
    /// Its last use was noted over a minute ago, or never.
    pub idle: bool,
}

pub struct ApiTokenRow {
    pub id: Uuid,
    pub tenant: Option<Text<Name>>,
    pub name: String,
    pub access: Text<Role>,
    pub scopes: Option<Json<Vec<Scope>>>,
    pub user_name: Option<String>,
    pub created_at: Time,
    pub expires_at: Option<Time>,
    pub last_used_at: Option<Time>,
}

/// Which API tokens are listed.
pub struct Filter {
    /// Those of every account, or else those of `tenant_id`, where `None` is the operators.
    pub every_account: bool,
    pub tenant_id: Option<Uuid>,
    /// All of the account's, or else those of `user_id`, and `token_id` with the tokens that were made with it.
    pub whole_account: bool,
    pub user_id: Option<Uuid>,
    pub token_id: Option<Uuid>,
    /// Of all those, only this one.
    pub id: Option<Uuid>,
}

pub struct InviteRow {
    pub endpoint_id: Uuid,
    pub endpoint: Text<Name>,
    pub tenant_id: Uuid,
    /// The agent that has used it.
    pub agent_id: Option<Uuid>,
}

/// Returns when it expires, which is never after its parent does.
pub async fn insert(connection: &mut Connection, token: NewToken<'_>) -> Result<Option<Time>> {
    query_scalar!(
        "INSERT INTO tokens (
             id, role, tenant_id, agent_id, endpoint_id, kind, name, access, scopes, user_id, key_id, parent_id, expires_at
         ) VALUES (
             $1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, least($13, (SELECT expires_at FROM tokens WHERE id = $12))
         ) RETURNING expires_at",
        token.id,
        token.role,
        token.tenant_id,
        token.agent_id,
        token.endpoint_id,
        token.kind as _,
        token.name,
        token.access.to_string(),
        token.scopes.map(Json) as _,
        token.user_id,
        token.key_id,
        token.parent_id,
        token.expires_at,
    )
    .fetch_one(connection)
    .await
}

/// Only if a key as new as `key_id` may vouch for it.
pub async fn identity(store: &Store, id: Uuid, key_id: i32) -> Result<Option<IdentityRow>> {
    query_as!(
        IdentityRow,
        r#"SELECT k.id AS "id!", k.role AS "role!", kind AS "kind!: TokenKind", k.name AS "name!",
               access AS "access!: Text<Role>", scopes AS "scopes: Json<Vec<Scope>>", k.tenant_id,
               t.name AS "tenant?: Text<Name>", agent_id, parent_id, expires_at, user_id, u.name AS "user_name?",
               u.role AS "user_role?: Text<Role>", u.password_hash IS NOT NULL AS "has_password!",
               coalesce(last_used_at < now() - interval '1 minute', true) AS "idle!"
           FROM tokens k LEFT JOIN tenants t ON t.id = k.tenant_id LEFT JOIN users u ON u.id = k.user_id
           WHERE k.id = $1 AND k.key_id <= $2"#,
        id,
        key_id,
    )
    .fetch_optional(&store.pool)
    .await
}

pub async fn mark_used(store: &Store, id: Uuid) -> Result<()> {
    query!("UPDATE tokens SET last_used_at = now() WHERE id = $1", id).execute(&store.pool).await.map(drop)
}

/// Whether it has neither expired nor been revoked.
pub async fn is_valid(store: &Store, id: Uuid) -> Result<bool> {
    let token = query!("SELECT FROM tokens WHERE id = $1 AND coalesce(expires_at > now(), true)", id);
    Ok(token.fetch_optional(&store.pool).await?.is_some())
}

/// An operator's token of this name that never expires.
pub async fn find_permanent(connection: &mut Connection, name: &str) -> Result<Option<Uuid>> {
    query_scalar!("SELECT id FROM tokens WHERE role = 'operator' AND name = $1 AND expires_at IS NULL", name)
        .fetch_optional(connection)
        .await
}

pub async fn list(connection: &mut Connection, filter: Filter, page: PageRange) -> Result<Vec<ApiTokenRow>> {
    query_as!(
        ApiTokenRow,
        r#"SELECT k.id AS "id!", t.name AS "tenant?: Text<Name>", k.name AS "name!", access AS "access!: Text<Role>",
               scopes AS "scopes: Json<Vec<Scope>>", u.name AS "user_name?", k.created_at AS "created_at!", expires_at,
               last_used_at
           FROM tokens k LEFT JOIN tenants t ON t.id = k.tenant_id LEFT JOIN users u ON u.id = user_id
           WHERE kind = 'api' AND k.role IN ('operator', 'tenant') AND ($1 OR k.tenant_id IS NOT DISTINCT FROM $2)
               AND ($3 OR user_id = $4 OR $5::uuid IN (k.id, parent_id))
               AND ($6::uuid IS NULL OR k.id = $6) AND ($7::uuid IS NULL OR k.id > $7)
           ORDER BY k.id LIMIT $8"#,
        filter.every_account,
        filter.tenant_id,
        filter.whole_account,
        filter.user_id,
        filter.token_id,
        filter.id,
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

/// An account's valid API tokens and sign-in links, and the sessions that links began. `None` is the operators.
pub async fn count(connection: &mut Connection, tenant: Option<Uuid>) -> Result<i64> {
    query_scalar!(
        r#"SELECT count(*) AS "count!" FROM tokens
           WHERE (kind <> 'session' OR parent_id IS NOT NULL) AND role IN ('operator', 'tenant')
               AND tenant_id IS NOT DISTINCT FROM $1 AND coalesce(expires_at > now(), true)"#,
        tenant,
    )
    .fetch_one(connection)
    .await
}

/// Returns whether there was one.
pub async fn delete(connection: &mut Connection, id: Uuid) -> Result<bool> {
    Ok(query!("DELETE FROM tokens WHERE id = $1", id).execute(connection).await?.rows_affected() > 0)
}

/// A token of another kind stays.
pub async fn delete_session(store: &Store, id: Uuid) -> Result<()> {
    query!("DELETE FROM tokens WHERE id = $1 AND kind = 'session'", id).execute(&store.pool).await.map(drop)
}

pub async fn set_link_code(connection: &mut Connection, id: Uuid, code_digest: &str) -> Result<()> {
    query!("UPDATE tokens SET code_digest = $2 WHERE id = $1", id, code_digest).execute(connection).await.map(drop)
}

/// The ids of a link that has not expired, and of its signing key.
pub async fn find_link(store: &Store, code_digest: &str) -> Result<Option<(Uuid, i32)>> {
    query!("SELECT id, key_id FROM tokens WHERE code_digest = $1 AND expires_at > now()", code_digest)
        .map(|row| (row.id, row.key_id))
        .fetch_optional(&store.pool)
        .await
}

/// Locks its endpoint too, so that the agents there are counted by one enrolment at a time.
pub async fn lock_invite(transaction: &mut Connection, id: Uuid) -> Result<InviteRow> {
    query_as!(
        InviteRow,
        r#"SELECT e.id AS endpoint_id, e.name AS "endpoint: Text<Name>", e.tenant_id, t.agent_id
           FROM tokens t JOIN endpoints e ON e.id = t.endpoint_id WHERE t.id = $1 FOR NO KEY UPDATE"#,
        id,
    )
    .fetch_one(transaction)
    .await
}

/// Also deletes any token that the agent got from it before.
pub async fn use_invite(transaction: &mut Connection, id: Uuid, agent: Uuid) -> Result<()> {
    query!("UPDATE tokens SET agent_id = $2 WHERE id = $1", id, agent).execute(&mut *transaction).await?;
    query!("DELETE FROM tokens WHERE role = 'agent' AND agent_id = $1", agent).execute(transaction).await.map(drop)
}

/// The agent has a token under this key, so none under an older one is honoured.
pub async fn raise_agent_key(store: &Store, agent: Uuid, key_id: i32) -> Result<()> {
    query!("UPDATE tokens SET key_id = $2 WHERE agent_id = $1 AND role = 'agent' AND key_id < $2", agent, key_id)
        .execute(&store.pool)
        .await?;
    Ok(())
}

/// Those that have neither been used nor expired, oldest first.
pub async fn open_invites(store: &Store, scope: Option<Uuid>, page: PageRange) -> Result<Vec<OpenInvite>> {
    query!(
        r#"SELECT k.id, t.name AS "tenant: Text<Name>", e.name AS "endpoint: Text<Name>", k.created_at,
                  expires_at AS "expires_at!"
           FROM tokens k JOIN endpoints e ON e.id = k.endpoint_id JOIN tenants t ON t.id = e.tenant_id
           WHERE k.role = 'invite' AND agent_id IS NULL AND expires_at > now() AND ($1::uuid IS NULL OR t.id = $1)
             AND ($2::uuid IS NULL OR k.id > $2)
           ORDER BY k.id LIMIT $3"#,
        scope,
        page.after,
        page.rows,
    )
    .map(|row| OpenInvite {
        id: row.id,
        tenant: row.tenant.0,
        endpoint: row.endpoint.0,
        created_at: row.created_at,
        expires_at: row.expires_at,
    })
    .fetch_all(&store.pool)
    .await
}

/// Returns whether there was one that had not been used.
pub async fn delete_invite(store: &Store, scope: Option<Uuid>, id: Uuid) -> Result<bool> {
    query!(
        "DELETE FROM tokens k USING endpoints e
         WHERE k.id = $1 AND role = 'invite' AND agent_id IS NULL AND e.id = k.endpoint_id
           AND ($2::uuid IS NULL OR e.tenant_id = $2)",
        id,
        scope,
    )
    .execute(&store.pool)
    .await
    .map(|done| done.rows_affected() > 0)
}
