//! Hints that something has changed, carried between replicas by Postgres. A hint can be lost, so waiters also poll.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sqlx::{PgConnection, PgPool, postgres::PgListener};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use uuid::Uuid;

pub(crate) const CHANNEL: &str = "spanlease";
const POLL_EVERY: Duration = Duration::from_secs(1);

/// Stands for the plan as a whole, where a hint otherwise names a task or an agent.
pub(crate) const PLAN: Uuid = Uuid::nil();

type Watched = Arc<Mutex<HashMap<Uuid, watch::Sender<()>>>>;

#[derive(Default)]
pub(crate) struct Hub {
    watched: Watched,
    pub(crate) plan: Notify,
}

/// Hints about one task or agent.
pub struct Changes {
    subject: Uuid,
    watched: Watched,
    /// `None` only as it is dropped.
    hints: Option<watch::Receiver<()>>,
    next_poll: Instant,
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
    pub(crate) fn watch(&self, subject: Uuid) -> Changes {
        let hints = Some(self.watched.lock().entry(subject).or_default().subscribe());
        Changes { subject, watched: self.watched.clone(), hints, next_poll: Instant::now() }
    }

    fn hint(&self, subject: Uuid) {
        if let Some(watchers) = self.watched.lock().get(&subject) {
            watchers.send_replace(());
        }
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
                Ok(subject) => self.hint(subject),
                Err(_) => {}
            }
        }
    }
}

impl Changes {
    /// Returns when it is worth looking again: at once the first time, then on a hint or within a second.
    pub async fn next(&mut self) {
        if let Some(hints) = &mut self.hints {
            if Instant::now() < self.next_poll {
                let _ = tokio::time::timeout_at(self.next_poll, hints.changed()).await;
            }
            hints.mark_unchanged();
        }
        // Agents that connected together must not go on asking together.
        self.next_poll = Instant::now() + POLL_EVERY.mul_f32(rand::random_range(0.8..1.0));
    }
}

impl Drop for Changes {
    fn drop(&mut self) {
        let mut watched = self.watched.lock();
        self.hints = None;
        if watched.get(&self.subject).is_some_and(watch::Sender::is_closed) {
            watched.remove(&self.subject);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{
        pin::pin,
        task::{Context, Waker},
    };

    use super::*;

    #[tokio::test]
    async fn a_hint_wakes_only_those_who_watch_its_subject_and_nothing_is_kept_after_them() {
        let (hub, ours, theirs) = (Hub::default(), Uuid::new_v4(), Uuid::new_v4());
        let mut all = [ours, ours, theirs].map(|subject| hub.watch(subject));
        for changes in &mut all {
            changes.next_poll += 3600 * POLL_EVERY;
        }
        hub.hint(ours);
        let wakes = |it: &mut Changes| pin!(it.next()).poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert_eq!(all.each_mut().map(wakes), [true, true, false]);
        let [first, second, third] = all;
        drop(first);
        assert!(hub.watched.lock().contains_key(&ours));
        drop((second, third));
        assert!(hub.watched.lock().is_empty());
    }
}
