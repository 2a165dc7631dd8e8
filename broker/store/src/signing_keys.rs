//! The keys that sign tokens and grants, and what depends on each.

use spanlease_api_types::access::KeyDependent;
use spanlease_model::Time;
use sqlx::{query, query_as, query_scalar};

use crate::{Connection, Json, Result};

pub struct KeyRow {
    pub id: i32,
    pub public_key: String,
    /// `None` once it has been discarded. The key then only verifies.
    pub sealed_private_key: Option<Vec<u8>>,
    pub created_at: Time,
}

/// Oldest first.
pub async fn all(connection: &mut Connection) -> Result<Vec<KeyRow>> {
    query_as!(
        KeyRow,
        r#"SELECT id::integer AS "id!", public_key AS "public_key!", sealed_private_key, created_at
           FROM signing_keys ORDER BY 1"#
    )
    .fetch_all(connection)
    .await
}

pub async fn any_can_sign(connection: &mut Connection) -> Result<bool> {
    let key = query!("SELECT FROM signing_keys WHERE sealed_private_key IS NOT NULL LIMIT 1");
    Ok(key.fetch_optional(connection).await?.is_some())
}

/// The transaction must have the planning lock.
pub async fn next_id(transaction: &mut Connection) -> Result<String> {
    query_scalar!(r#"SELECT (coalesce(max(id::integer), 0) + 1)::text AS "id!" FROM signing_keys"#)
        .fetch_one(transaction)
        .await
}

pub async fn insert(connection: &mut Connection, id: &str, public_key: &str, sealed_private_key: &[u8]) -> Result<()> {
    query!(
        "INSERT INTO signing_keys (id, public_key, sealed_private_key) VALUES ($1, $2, $3)",
        id,
        public_key,
        sealed_private_key,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Deletes the key, and the tokens that need it or an older one.
pub async fn delete(transaction: &mut Connection, id: i32) -> Result<()> {
    for statement in [
        // The tokens that replace its tokens were made with them, and must outlive them.
        query!(
            "UPDATE tokens SET parent_id = NULL
             WHERE kind = 'api' AND parent_id IN (SELECT id FROM tokens WHERE key_id <= $1)",
            id,
        ),
        query!("DELETE FROM tokens WHERE key_id <= $1", id),
        query!("DELETE FROM signing_keys WHERE id::integer = $1", id),
    ] {
        statement.execute(&mut *transaction).await?;
    }
    Ok(())
}

/// Each with the oldest key that it needs. A session that a link began ends with the token that made the link.
pub async fn dependents(connection: &mut Connection) -> Result<Vec<(i32, KeyDependent)>> {
    query!(
        r#"SELECT key AS "key!", json_build_object('kind', kind, 'tenant', tenant, 'name', name, 'count', count(*))
               AS "dependent!: Json<KeyDependent>"
           FROM (
               SELECT CASE k.kind WHEN 'api' THEN k.key_id ELSE least(k.key_id, parent.key_id) END AS key,
                   CASE WHEN k.kind <> 'api' THEN 'session' WHEN k.role IN ('agent', 'invite') THEN k.role
                       ELSE 'token' END AS kind,
                   t.name AS tenant, coalesce(e.name, CASE WHEN k.kind <> 'api' THEN u.name END, k.name) AS name
               FROM tokens k LEFT JOIN tokens parent ON parent.id = k.parent_id LEFT JOIN users u ON u.id = k.user_id
                   LEFT JOIN agents a ON a.id = k.agent_id
                   LEFT JOIN endpoints e ON e.id = coalesce(k.endpoint_id, a.endpoint_id)
                   LEFT JOIN tenants t ON t.id = coalesce(k.tenant_id, e.tenant_id)
               WHERE coalesce(k.expires_at > now(), true) AND (k.role = 'agent' OR k.agent_id IS NULL)
           ) honoured GROUP BY key, tenant, kind, name ORDER BY tenant NULLS FIRST, kind, name"#
    )
    .map(|row| (row.key, row.dependent.0))
    .fetch_all(connection)
    .await
}

/// Whether somebody can still do everything once the `retired` key and all older ones are gone. A session does not
/// count, since it soon ends, and nor does a user whom the OIDC provider has never signed in.
pub async fn operator_keeps_access(connection: &mut Connection, retired: i32) -> Result<bool> {
    query_scalar!(
        r#"SELECT EXISTS (
               SELECT FROM users WHERE tenant_id IS NULL AND role = 'admin' AND (
                   password_hash IS NOT NULL OR split_part(oidc_identity, ' ', 1) = (SELECT issuer FROM oidc_provider)
               )
           ) OR EXISTS (
               SELECT FROM tokens k LEFT JOIN users u ON u.id = user_id
               WHERE k.role = 'operator' AND kind = 'api' AND access = 'admin' AND coalesce(u.role, 'admin') = 'admin'
                   AND scopes IS NULL AND key_id > $1 AND coalesce(expires_at > now() + interval '1 day', true)
           ) AS "keeps_access!""#,
        retired,
    )
    .fetch_one(connection)
    .await
}
