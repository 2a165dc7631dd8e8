//! Hints that something has changed, carried between replicas by Postgres. A hint can be lost, so waiters also poll.

use std::time::Duration;

use sqlx::{PgConnection, PgPool, postgres::PgListener};
use tokio::sync::{Notify, broadcast};
use uuid::Uuid;

pub(crate) const CHANNEL: &str = "spanlease";
const POLL_EVERY: Duration = Duration::from_secs(1);

/// Stands for the plan as a whole, where a hint otherwise names a task or an agent.
pub(crate) const PLAN: Uuid = Uuid::nil();

pub(crate) struct Hub {
    changes: broadcast::Sender<Uuid>,
    pub(crate) plan: Notify,
}

/// Hints about one task or agent.
pub struct Changes {
    subject: Uuid,
    hints: broadcast::Receiver<Uuid>,
    next_poll: tokio::time::Instant,
}

/// The hints go out when the transaction commits.
pub(crate) async fn announce(connection: &mut PgConnection, subjects: &[Uuid]) -> sqlx::Result<()> {
    if !subjects.is_empty() {
        sqlx::query("SELECT pg_notify($1, id::text) FROM unnest($2::uuid[]) id")
            .bind(CHANNEL)
            .bind(subjects)
            .execute(connection)
            .await?;
    }
    Ok(())
}

impl Hub {
    pub(crate) fn new() -> Self {
        Self { changes: broadcast::channel(1024).0, plan: Notify::new() }
    }

    pub(crate) fn watch(&self, subject: Uuid) -> Changes {
        Changes { subject, hints: self.changes.subscribe(), next_poll: tokio::time::Instant::now() }
    }

    pub(crate) async fn relay(&self, pool: &PgPool) {
        loop {
            let Err(error) = self.listen(pool).await;
            tracing::debug!(%error, "not listening for changes");
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    async fn listen(&self, pool: &PgPool) -> sqlx::Result<std::convert::Infallible> {
        let mut listener = PgListener::connect_with(pool).await?;
        listener.listen(CHANNEL).await?;
        loop {
            match listener.recv().await?.payload().parse() {
                Ok(PLAN) => self.plan.notify_one(),
                Ok(subject) => drop(self.changes.send(subject)),
                Err(_) => {}
            }
        }
    }
}

impl Changes {
    /// Returns when it is worth looking again: at once the first time, then on a hint or after a second.
    pub async fn next(&mut self) {
        let hinted = async { while self.hints.recv().await.is_ok_and(|subject| subject != self.subject) {} };
        if tokio::time::Instant::now() < self.next_poll {
            let _ = tokio::time::timeout_at(self.next_poll, hinted).await;
        }
        self.next_poll = tokio::time::Instant::now() + POLL_EVERY;
    }
}
