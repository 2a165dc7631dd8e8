//! The audit log, which the database lets nobody change.
//!
//! Writing to it keeps the transaction from waiting for the disk. The audited action commits later, and that makes
//! everything before it durable.

use spanlease_model::{Name, Time};
use sqlx::{query, query_as};
use uuid::Uuid;

use crate::{Connection, PageRange, Result, Text};

pub struct NewEntry<'a> {
    pub tenant_id: Option<Uuid>,
    pub actor: &'a str,
    pub token_id: Option<Uuid>,
    pub action: &'a str,
    pub target: String,
    pub subject: Option<String>,
    pub detail: Option<String>,
    pub address: Option<String>,
}

pub struct EntryRow {
    pub id: Uuid,
    pub at: Time,
    pub tenant: Option<Text<Name>>,
    pub actor: String,
    pub token_id: Option<Uuid>,
    pub action: String,
    pub target: String,
    pub created: Option<String>,
    pub detail: Option<String>,
    pub address: Option<String>,
    pub status: Option<i16>,
    pub token_name: Option<String>,
    pub subject: Option<String>,
    pub refusal: Option<String>,
}

pub async fn insert_entry(connection: &mut Connection, entry: NewEntry<'_>) -> Result<Uuid> {
    let id = Uuid::now_v7();
    query!(
        "INSERT INTO audit_entries (id, tenant_id, actor, token_id, action, target, detail, address, subject, token_name)
         SELECT $1, $2, $3, $4, $5, $6, $7, $8, $9,
                (SELECT name FROM tokens WHERE id = $4 AND kind = 'api' AND role <> 'invite')
         FROM set_config('synchronous_commit', 'off', true)",
        id,
        entry.tenant_id,
        entry.actor,
        entry.token_id,
        entry.action,
        entry.target,
        entry.detail,
        entry.address, entry.subject, )
    .execute(connection)
    .await?;
    Ok(id)
}

pub async fn insert_outcome(
    connection: &mut Connection,
    entry: Uuid,
    status: u16,
    (created, refusal): (Option<&str>, Option<&str>),
) -> Result<()> {
    query!(
        "INSERT INTO audit_outcomes SELECT $1, $2, $3, $4 FROM set_config('synchronous_commit', 'off', true)",
        entry,
        status.cast_signed(),
        created,
        refusal,
    )
    .execute(connection)
    .await?;
    Ok(())
}

/// Makes a transaction that has written to the log wait for the disk after all.
pub async fn make_durable(transaction: &mut Connection) -> Result<()> {
    query("SET LOCAL synchronous_commit TO DEFAULT").execute(transaction).await.map(drop)
}

/// Newest first.
pub async fn list(connection: &mut Connection, scope: Option<Uuid>, page: PageRange) -> Result<Vec<EntryRow>> {
    query_as!(
        EntryRow,
        r#"SELECT e.id AS "id!", at AS "at!", actor AS "actor!", token_id, action AS "action!", target AS "target!",
               detail, address, status AS "status?", created AS "created?", t.name AS "tenant?: Text<Name>",
                  token_name, subject, refusal AS "refusal?"
           FROM audit_entries e LEFT JOIN audit_outcomes USING (id) LEFT JOIN tenants t ON t.id = tenant_id
           WHERE ($1::uuid IS NULL OR tenant_id = $1) AND ($2::uuid IS NULL OR e.id < $2) ORDER BY e.id DESC LIMIT $3"#,
        scope,
        page.after,
        page.rows,
    )
    .fetch_all(connection)
    .await
}

/// What to call the user, token, invite, endpoint, agent or inbox that has this id.
pub async fn name_of(connection: &mut Connection, scope: Option<Uuid>, id: Uuid) -> Result<Option<String>> {
    query!(
        r#"SELECT concat(t.name || '/', named.name) AS "name!" FROM (
               SELECT tenant_id, name FROM users WHERE id = $1
               UNION ALL SELECT tenant_id, name FROM tokens WHERE id = $1 AND endpoint_id IS NULL
               UNION ALL SELECT tenant_id, name FROM endpoints WHERE id IN (
                   $1, (SELECT endpoint_id FROM tokens WHERE id = $1), (SELECT endpoint_id FROM agents WHERE id = $1),
                   (SELECT endpoint_id FROM inboxes WHERE id = $1)
               )
           ) named LEFT JOIN tenants t ON t.id = tenant_id AND $2::uuid IS NULL
           WHERE $2 IS NULL OR tenant_id = $2"#,
        id,
        scope,
    )
    .map(|row| row.name)
    .fetch_optional(connection)
    .await
}
