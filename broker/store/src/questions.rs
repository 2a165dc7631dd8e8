//! Carries a user's request to whichever broker an agent is connected to, and the answer back, both in JSON.
//!
//! The table is unlogged, since answers hold file names. A crash empties it, and the waiting requests time out.

use sqlx::{query, query_scalar};
use uuid::Uuid;

use crate::{Result, Store};

pub async fn insert(store: &Store, id: Uuid, agent: Uuid, question: &str) -> Result<()> {
    query!(
        "WITH abandoned AS (DELETE FROM questions WHERE asked_at < now() - interval '1 minute')
         INSERT INTO questions (id, agent_id, question) VALUES ($1, $2, $3)",
        id,
        agent,
        question,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}

/// Returns each only once.
pub async fn take_unsent(store: &Store, agent: Uuid) -> Result<Vec<(Uuid, String)>> {
    query!("UPDATE questions SET sent = true WHERE agent_id = $1 AND NOT sent RETURNING id, question", agent)
        .map(|row| (row.id, row.question))
        .fetch_all(&store.pool)
        .await
}

pub async fn set_answer(store: &Store, id: Uuid, agent: Uuid, answer: &str) -> Result<()> {
    query!("UPDATE questions SET answer = $3 WHERE id = $1 AND agent_id = $2", id, agent, answer)
        .execute(&store.pool)
        .await?;
    Ok(())
}

pub async fn take_answer(store: &Store, id: Uuid) -> Result<Option<String>> {
    query_scalar!(r#"DELETE FROM questions WHERE id = $1 AND answer IS NOT NULL RETURNING answer AS "answer!""#, id)
        .fetch_optional(&store.pool)
        .await
}
