//! Bounds what a destination has written and not yet synced, which a crash makes the source send again.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{
    wire::protocol_error,
    workers::{Monitor, Workers},
};

/// The bound is what has been synced in this time, so that a slow sync does not stop a fast path.
const PERIOD: Duration = Duration::from_millis(500);
const LEAST_BYTES: u64 = 64 << 20;
/// An object store is fast only with many uploads at once.
const LEAST_FOR_OBJECTS: u64 = 256 << 20;
/// For an object store those bytes are in the agent's memory, and one copy takes at most this part of its budget.
const PART_OF_MEMORY: u64 = 8;

#[derive(Clone)]
pub(crate) struct Unsynced(Arc<Monitor<Counts>>);

struct Counts {
    bytes: u64,
    /// The part of them that is on its way to being synced. The rest waits for more blocks.
    queued: u64,
    allowed: u64,
    bounds: (u64, u64),
    memory_bytes: u64,
    /// When this period began, and what has been synced in it.
    period: (Instant, u64),
}

/// Bytes that count as unsynced until this is dropped.
pub(crate) struct Held {
    unsynced: Unsynced,
    bytes: u64,
    is_queued: bool,
}

impl Unsynced {
    pub(crate) fn new(workers: &Workers, memory_bytes: u64, is_file_system: bool) -> Self {
        let most = LEAST_BYTES.max(memory_bytes / PART_OF_MEMORY);
        let least = if is_file_system { LEAST_BYTES } else { LEAST_FOR_OBJECTS.min(most) };
        let period = (Instant::now(), 0);
        let counts = Counts { bytes: 0, queued: 0, allowed: least, bounds: (least, most), memory_bytes, period };
        Self(workers.monitor(counts).into())
    }

    /// Waits until this many more bytes may be written. Storage syncs nothing less than an `interval`, so it does not
    /// wait while all that is unsynced waits for more.
    pub(crate) fn hold(&self, bytes: u64, interval: u64) -> io::Result<Held> {
        let is_sane = self.0.wait_for(|counts| {
            let (since, synced) = counts.period;
            if since.elapsed() >= PERIOD {
                let in_a_period = synced as f64 * PERIOD.div_duration_f64(since.elapsed());
                counts.allowed = (in_a_period as u64).clamp(counts.bounds.0, counts.bounds.1);
                counts.period = (Instant::now(), 0);
            }
            (counts.queued == 0 || counts.bytes + bytes <= counts.allowed.max(2 * interval)).then(|| {
                counts.bytes += bytes;
                counts.bytes <= counts.memory_bytes.max(1 << 30) + 4 * interval
            })
        })?;
        let held = Held { unsynced: self.clone(), bytes, is_queued: false };
        is_sane.then_some(held).ok_or_else(|| protocol_error("blocks that are further apart than its windows"))
    }
}

impl Held {
    /// Nothing has been written for this many of them.
    pub(crate) fn release(&mut self, bytes: u64) {
        self.bytes -= bytes;
        self.unsynced.0.change(|counts| counts.bytes -= bytes);
    }

    pub(crate) fn absorb(&mut self, mut other: Self) {
        self.bytes += std::mem::take(&mut other.bytes);
    }

    /// They will be synced with no more help from the source.
    pub(crate) fn queued(mut self) -> Self {
        self.is_queued = true;
        self.unsynced.0.with(|counts| counts.queued += self.bytes);
        self
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        let synced = if self.is_queued { self.bytes } else { 0 };
        self.unsynced.0.change(|counts| {
            (counts.bytes, counts.queued) = (counts.bytes - self.bytes, counts.queued - synced);
            counts.period.1 += synced;
        });
    }
}
