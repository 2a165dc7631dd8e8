//! A row for each of a grant's two agents, with the signed grant that it is to be sent.
//!
//! They are written under the planning lock, so their stamps rise in the order of commit.

use sqlx::{query, query_scalar};
use uuid::Uuid;

use crate::{Connection, Result};

pub struct Holder {
    pub grant_id: Uuid,
    pub agent_id: Uuid,
    pub task_id: Uuid,
    /// `None` once it is withdrawn.
    pub token: Option<String>,
}

/// What one planning transaction does to the grants.
#[derive(Default)]
pub struct Changes {
    pub holders: Vec<Holder>,
    /// Each a task and one of its grants, which loses any holder that is not among those.
    pub replaced: Vec<(Uuid, Uuid)>,
}

impl Changes {
    /// Returns the agents that have lost one.
    pub async fn save(&self, transaction: &mut Connection) -> Result<Vec<Uuid>> {
        if self.replaced.is_empty() {
            return Ok(Vec::new());
        }
        let column = |id: fn(&Holder) -> Uuid| Vec::from_iter(self.holders.iter().map(id));
        let tokens: Vec<Option<&str>> = self.holders.iter().map(|it| it.token.as_deref()).collect();
        let (mut tasks, grants): (Vec<Uuid>, Vec<Uuid>) = self.replaced.iter().copied().unzip();
        tasks.dedup();
        query_scalar!(
            "WITH saved AS (
                 INSERT INTO grant_holders (grant_id, agent_id, task_id, token)
                 SELECT * FROM unnest($1::uuid[], $2::uuid[], $3::uuid[], $4::text[])
                 ON CONFLICT (agent_id, grant_id) DO UPDATE SET token = excluded.token, stamp = excluded.stamp
             )
             DELETE FROM grant_holders WHERE task_id = ANY($5) AND grant_id = ANY($6)
                 AND (grant_id, agent_id) NOT IN (SELECT * FROM unnest($1::uuid[], $2::uuid[]))
             RETURNING agent_id",
            &column(|it| it.grant_id),
            &column(|it| it.agent_id),
            &column(|it| it.task_id),
            tokens as _,
            &tasks,
            &grants,
        )
        .fetch_all(transaction)
        .await
    }
}

/// Their agents learn of it when they next poll.
pub async fn delete_of_tasks(connection: &mut Connection, tasks: &[Uuid]) -> Result<()> {
    query!("DELETE FROM grant_holders WHERE task_id = ANY($1)", tasks).execute(connection).await.map(drop)
}

/// Every signed grant that has not been withdrawn.
pub async fn tokens(connection: &mut Connection) -> Result<Vec<String>> {
    query_scalar!(r#"SELECT DISTINCT token AS "token!" FROM grant_holders WHERE token IS NOT NULL"#)
        .fetch_all(connection)
        .await
}

/// Puts each of `new` in the place of the one of `old` at its index. Returns their holders.
pub async fn replace_tokens(connection: &mut Connection, old: &[String], new: &[String]) -> Result<Vec<Uuid>> {
    query_scalar!(
        "UPDATE grant_holders SET token = new, stamp = nextval('grant_stamps') FROM unnest($1::text[], $2::text[]) AS pairs (old, new)
         WHERE token = old RETURNING agent_id",
        old,
        new,
    )
    .fetch_all(connection)
    .await
}
