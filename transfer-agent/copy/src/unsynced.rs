//! Bounds what a destination has written and not yet synced, which a crash makes the source send again.

use std::{
    sync::mpsc,
    time::{Duration, Instant},
};

/// The bound is what has been synced in this time, so that a slow sync does not stop a fast path.
const PERIOD: Duration = Duration::from_millis(500);
const LEAST_BYTES: u64 = 64 << 20;
/// For an object store those bytes are in the agent's memory, and one copy takes at most this part of its budget.
const PART_OF_MEMORY: u64 = 8;

pub(crate) struct Unsynced {
    durable: mpsc::Receiver<u64>,
    written: u64,
    synced: u64,
    allowed: u64,
    most: u64,
    /// When this period began, and what had been synced by then.
    period: (Instant, u64),
}

impl Unsynced {
    /// `durable` says how many of the bytes written are synced.
    pub(crate) fn new(durable: mpsc::Receiver<u64>, memory_bytes: u64) -> Self {
        let most = LEAST_BYTES.max(memory_bytes / PART_OF_MEMORY);
        Self { durable, written: 0, synced: 0, allowed: LEAST_BYTES, most, period: (Instant::now(), 0) }
    }

    pub(crate) fn written(&self) -> u64 {
        self.written
    }

    /// Waits until this many more bytes may be written. `least` is what storage has to hold before it can sync anything.
    /// `None` if nothing is being synced any more.
    pub(crate) fn add(&mut self, bytes: u64, least: u64) -> Option<()> {
        self.written += bytes;
        self.synced = self.durable.try_iter().last().unwrap_or(self.synced);
        let (since, before) = self.period;
        if since.elapsed() >= PERIOD {
            let in_a_period = (self.synced - before) as f64 * PERIOD.div_duration_f64(since.elapsed());
            self.allowed = (in_a_period as u64).clamp(LEAST_BYTES, self.most);
            self.period = (Instant::now(), self.synced);
        }
        while self.written - self.synced > self.allowed.max(least) {
            self.synced = self.durable.recv().ok()?;
        }
        Some(())
    }

    /// For the bytes last added, if nothing has come of them that will be synced.
    pub(crate) fn take_back(&mut self, bytes: u64) {
        self.written -= bytes;
    }
}
