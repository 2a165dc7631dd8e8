//! `NOTIFY` and `LISTEN`, by which replicas tell each other the id of what has changed. A notification can be lost.

use std::convert::Infallible;

use sqlx::{postgres::PgListener, query};
use uuid::Uuid;

use crate::{Connection, Result, Store};

pub(crate) const CHANNEL: &str = "spanlease";

/// Stands for the plan as a whole, where a notification otherwise names a task, an agent or a question.
pub const PLAN: Uuid = Uuid::nil();
/// Stands for the planner's settings, of which carriers' circuits are a part.
pub const SETTINGS: Uuid = Uuid::max();

/// They go out when the transaction commits.
pub async fn send(connection: &mut Connection, subjects: &[Uuid]) -> Result<()> {
    if !subjects.is_empty() {
        query!("SELECT pg_notify($1, id::text) FROM unnest($2::uuid[]) id", CHANNEL, subjects)
            .execute(connection)
            .await?;
    }
    Ok(())
}

/// Keeps one of the pool's connections.
pub async fn listen(store: &Store, mut on_notification: impl FnMut(Uuid)) -> Result<Infallible> {
    let mut listener = PgListener::connect_with(&store.pool).await?;
    listener.listen(CHANNEL).await?;
    loop {
        if let Ok(subject) = listener.recv().await?.payload().parse() {
            on_notification(subject);
        }
    }
}
