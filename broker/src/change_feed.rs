//! Wakes whoever waits for a task, an agent or the plan to change, on any replica.
//!
//! It holds only the subscriptions. A hint can be lost, so subscribers also poll.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use spanlease_store::{Store, notifications};
use tokio::{
    sync::{Notify, watch},
    time::Instant,
};
use uuid::Uuid;

const POLL_EVERY: Duration = Duration::from_secs(1);

type Watched = Arc<Mutex<HashMap<Uuid, watch::Sender<()>>>>;

#[derive(Default)]
pub(crate) struct ChangeFeed {
    watched: Watched,
    /// Wakes the reconciler.
    pub(crate) plan: Arc<Notify>,
}

/// Hints about one subject, such as a task or an agent.
pub struct Subscription {
    subject: Uuid,
    watched: Watched,
    /// `None` only as it is dropped.
    hints: Option<watch::Receiver<()>>,
    next_poll: Instant,
}

impl ChangeFeed {
    pub(crate) fn subscribe(&self, subject: Uuid) -> Subscription {
        let hints = Some(self.watched.lock().entry(subject).or_default().subscribe());
        Subscription { subject, watched: self.watched.clone(), hints, next_poll: Instant::now() }
    }

    fn hint(&self, subject: Uuid) {
        if subject == notifications::PLAN {
            self.plan.notify_one();
        } else if let Some(watchers) = self.watched.lock().get(&subject) {
            watchers.send_replace(());
        }
    }

    pub(crate) async fn relay(&self, store: &Store) {
        loop {
            let Err(error) = notifications::listen(store, |subject| self.hint(subject)).await;
            tracing::debug!(%error, "not listening for changes");
            tokio::time::sleep(POLL_EVERY).await;
        }
    }
}

impl Subscription {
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

impl Drop for Subscription {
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
        let (feed, ours, theirs) = (ChangeFeed::default(), Uuid::new_v4(), Uuid::new_v4());
        let mut all = [ours, ours, theirs].map(|subject| feed.subscribe(subject));
        for changes in &mut all {
            changes.next_poll += 3600 * POLL_EVERY;
        }
        feed.hint(ours);
        let wakes = |it: &mut Subscription| pin!(it.next()).poll(&mut Context::from_waker(Waker::noop())).is_ready();
        assert_eq!(all.each_mut().map(wakes), [true, true, false]);
        let [first, second, third] = all;
        drop(first);
        assert!(feed.watched.lock().contains_key(&ours));
        drop((second, third));
        assert!(feed.watched.lock().is_empty());
    }
}
