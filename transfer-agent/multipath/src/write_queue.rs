//! The backpressure between a stream's writer and the session's thread.

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
};

use tokio::sync::Notify;

/// Counts what a writer has queued and the lanes have not taken.
pub(crate) struct WriteQueue {
    queued: AtomicUsize,
    limit: AtomicUsize,
    /// That of the whole session, in bytes per second.
    rate: AtomicUsize,
    is_closed: AtomicBool,
    changed: Notify,
}

impl WriteQueue {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self {
            queued: 0.into(),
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

    /// Waits until less than the limit is queued, and then counts these bytes. False if nothing is taken any more.
    pub(crate) async fn reserve(&self, bytes: usize) -> bool {
        while !self.is_closed.load(SeqCst) && self.queued.load(SeqCst) >= self.limit() {
            self.changed.notified().await;
        }
        self.queued.fetch_add(bytes, SeqCst);
        !self.is_closed.load(SeqCst)
    }
}

/// The session's end. Dropping it wakes the writer with an error.
pub(crate) struct QueueDrain(pub(crate) Arc<WriteQueue>);

impl QueueDrain {
    pub(crate) fn taken(&self, bytes: usize) {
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
