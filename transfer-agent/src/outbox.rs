//! Gathers what the jobs have to say, so that the broker gets one message for many of them.
//!
//! It keeps only the latest status of each kind for a grant. Nothing is kept once it is sent, and jobs repeat themselves.

use std::{
    collections::BTreeMap,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::Duration,
};

use parking_lot::Mutex;
use spanlease_protocol::message::{GrantStatus, ToBroker};
use tokio::{
    sync::Notify,
    time::{Instant, timeout_at},
};
use uuid::Uuid;

/// Well below what the broker takes in one message.
const BATCH_BYTES: usize = 256 << 10;
const QUICKEST_PACE_MS: u32 = 200;

#[derive(Default)]
pub(crate) struct Outbox {
    waiting: Mutex<Waiting>,
    added: Notify,
    pace_ms: AtomicU32,
    connections: AtomicU32,
}

#[derive(Default)]
struct Waiting {
    /// By grant. A report comes before a refusal, which it would otherwise lift. With each, whether it is urgent.
    statuses: BTreeMap<(Uuid, bool), (GrantStatus, bool)>,
    due_at: Option<Instant>,
}

impl Outbox {
    /// How often the broker wants to hear of a grant's progress.
    pub(crate) fn pace(&self) -> Duration {
        Duration::from_millis(self.pace_ms.load(Relaxed).max(QUICKEST_PACE_MS).into())
    }

    pub(crate) fn set_pace(&self, every_ms: u32) {
        self.pace_ms.store(every_ms, Relaxed);
    }

    /// It rises when what was said before may have been lost.
    pub(crate) fn connections(&self) -> u32 {
        self.connections.load(Relaxed)
    }

    pub(crate) fn on_connected(&self) {
        self.connections.fetch_add(1, Relaxed);
    }

    pub(crate) fn add(&self, status: GrantStatus, urgent: bool) {
        let (mut waiting, key) = (self.waiting.lock(), (status.grant(), !matches!(status, GrantStatus::Report(_))));
        let urgent = urgent || waiting.statuses.get(&key).is_some_and(|(_, urgent)| *urgent);
        waiting.statuses.insert(key, (status, urgent));
        let due_at =
            Instant::now() + if urgent { Duration::ZERO } else { (self.pace() / 8).min(Duration::from_millis(200)) };
        if waiting.due_at.is_none_or(|at| due_at < at) {
            waiting.due_at = Some(due_at);
            self.added.notify_one();
        }
    }

    /// Waits until some are due. Nothing is lost if that is cancelled.
    pub(crate) async fn next(&self) -> Vec<ToBroker> {
        loop {
            let due_at = self.waiting.lock().due_at;
            match due_at {
                Some(at) if at <= Instant::now() => break,
                Some(at) => _ = timeout_at(at, self.added.notified()).await,
                None => self.added.notified().await,
            }
        }
        let all = std::mem::take(&mut *self.waiting.lock()).statuses;
        let (mut messages, mut room) = (Vec::new(), 0);
        let (urgent, routine): (Vec<_>, Vec<_>) = all.into_values().partition(|(_, urgent)| *urgent);
        for (status, is_urgent) in urgent.into_iter().chain(routine) {
            let size = serde_json::to_vec(&status).map_or(0, |json| json.len());
            match messages.last_mut() {
                Some(ToBroker::Statuses { statuses, urgent }) if *urgent == is_urgent && size <= room => {
                    statuses.push(status)
                }
                _ => {
                    messages.push(ToBroker::Statuses { statuses: vec![status], urgent: is_urgent });
                    room = BATCH_BYTES;
                }
            }
            room = room.saturating_sub(size);
        }
        messages
    }
}
