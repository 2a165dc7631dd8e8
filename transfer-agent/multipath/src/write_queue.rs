//! The backpressure between a stream's writer and the session's thread.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::Notify;

/// Once a session's writers have queued this much together, each gets no more than the second figure.
const CROWDED: (usize, usize) = (128 << 20, 32 << 10);

/// Counts what a writer has queued and the lanes have not taken.
pub(crate) struct WriteQueue {
    queued: AtomicUsize,
    /// That of all the session's writers.
    total: Arc<AtomicUsize>,
    limit: AtomicUsize,
    /// That of the whole session, in bytes per second.
    rate: AtomicUsize,
    is_closed: AtomicBool,
    changed: Notify,
}

impl WriteQueue {
    pub(crate) fn new(limit: usize, total: Arc<AtomicUsize>) -> Arc<Self> {
        Arc::new(Self {
            queued: 0.into(),
            total,
            limit: limit.into(),
            rate: 0.into(),
            is_closed: false.into(),
            changed: Notify::new(),
        })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit.load(SeqCst)
    }

    pub(crate) fn rate(&self) -> usize {
        self.rate.load(SeqCst)
    }

    pub(crate) fn queued(&self) -> usize {
        self.queued.load(SeqCst)
    }

    /// How much more may be queued now.
    pub(crate) fn room(&self) -> usize {
        let is_crowded = self.total.load(SeqCst) >= CROWDED.0;
        (if is_crowded { CROWDED.1 } else { self.limit() }).saturating_sub(self.queued())
    }

    /// Returns once there is some, or nothing is taken any more.
    pub(crate) async fn wait_for_room(&self) {
        while !self.is_closed.load(SeqCst) && self.room() == 0 {
            self.changed.notified().await;
        }
    }

    /// False if nothing is taken any more.
    pub(crate) fn add(&self, bytes: usize) -> bool {
        self.queued.fetch_add(bytes, SeqCst);
        self.total.fetch_add(bytes, SeqCst);
        !self.is_closed.load(SeqCst)
    }
}

impl Drop for WriteQueue {
    fn drop(&mut self) {
        self.total.fetch_sub(self.queued(), SeqCst);
    }
}

/// The session's end. Dropping it wakes the writer with an error.
pub(crate) struct QueueDrain(pub(crate) Arc<WriteQueue>);

impl QueueDrain {
    pub(crate) fn taken(&self, bytes: usize) {
        self.0.total.fetch_sub(bytes, SeqCst);
        // The writer sleeps until it can do a good amount of work.
        if self.0.queued.fetch_sub(bytes, SeqCst) - bytes <= self.0.limit() * 3 / 4 {
            self.0.changed.notify_one();
        }
    }

    pub(crate) fn set_limit(&self, limit: usize, rate: usize) {
        self.0.rate.store(rate, SeqCst);
        self.0.limit.store(limit, SeqCst);
        self.taken(0);
    }
}

impl Drop for QueueDrain {
    fn drop(&mut self) {
        self.0.is_closed.store(true, SeqCst);
        self.0.changed.notify_one();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_writers_together_queue_a_bounded_amount_and_each_still_has_some_room() {
        let total = Arc::<AtomicUsize>::default();
        let fill = |_| Some(WriteQueue::new(1 << 20, total.clone())).filter(|it| it.room() > 0 && it.add(it.room()));
        let queues: Vec<_> = (0..1000).map(fill).collect::<Option<_>>().unwrap();
        assert_eq!(total.load(SeqCst), (128 << 20) + 872 * (32 << 10));
        QueueDrain(queues[0].clone()).taken(1000);
        drop(queues);
        assert_eq!(total.load(SeqCst), 0);
    }
}
