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
/// An object store is fast only with many uploads at once. It gets these once it has stored something, since the broker
/// takes more than [`LEAST_BYTES`] for progress.
const LEAST_FOR_OBJECTS: u64 = 256 << 20;
/// For an object store those bytes are in the agent's memory, and one copy takes at most this part of its budget.
const PART_OF_MEMORY: u64 = 8;

#[derive(Clone)]
pub(crate) struct Unsynced(Arc<Monitor<Counts>>);

struct Counts {
    bytes: u64,
    /// The part of them that cannot be synced until more blocks have come.
    parked: u64,
    largest_interval: u64,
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
    is_parked: bool,
    is_queued: bool,
}

impl Counts {
    fn has_room(&self, bytes: u64) -> bool {
        self.parked == self.bytes || self.bytes + bytes <= self.allowed.max(2 * self.largest_interval)
    }
}

impl Unsynced {
    pub(crate) fn new(workers: &Workers, memory_bytes: u64, is_file_system: bool) -> Self {
        let most = LEAST_BYTES.max(memory_bytes / PART_OF_MEMORY);
        let least = if is_file_system { LEAST_BYTES } else { LEAST_FOR_OBJECTS.min(most) };
        let period = (Instant::now(), 0);
        let counts = Counts {
            bytes: 0,
            parked: 0,
            largest_interval: 0,
            allowed: LEAST_BYTES,
            bounds: (least, most),
            memory_bytes,
            period,
        };
        Self(workers.monitor(counts).into())
    }

    /// Waits until this many more bytes may be written. Storage syncs nothing less than an `interval`, so it does not
    /// wait while all that is unsynced waits for more.
    pub(crate) fn hold(&self, bytes: u64, interval: u64) -> io::Result<Held> {
        let is_sane = self.0.wait_for(|counts| {
            let (since, synced) = counts.period;
            if since.elapsed() >= PERIOD && synced > 0 {
                let in_a_period = synced as f64 * PERIOD.div_duration_f64(since.elapsed());
                counts.allowed = (in_a_period as u64).clamp(counts.bounds.0, counts.bounds.1);
                counts.period = (Instant::now(), 0);
            }
            counts.largest_interval = counts.largest_interval.max(interval);
            counts.has_room(bytes).then(|| {
                counts.bytes += bytes;
                counts.bytes <= counts.memory_bytes.max(1 << 30) + 4 * counts.largest_interval
            })
        })?;
        let held = Held { unsynced: self.clone(), bytes, is_parked: false, is_queued: false };
        is_sane.then_some(held).ok_or_else(|| protocol_error("blocks that are further apart than its windows"))
    }
}

impl Held {
    /// Nothing has been written for this many of them.
    pub(crate) fn release(&mut self, bytes: u64) {
        self.bytes -= bytes;
        self.unsynced.0.change(|counts| counts.bytes -= bytes);
    }

    /// They wait for the rest of their interval.
    pub(crate) fn parked(mut self) -> Self {
        self.is_parked = true;
        self.unsynced.0.change(|counts| counts.parked += self.bytes);
        self
    }

    pub(crate) fn absorb(&mut self, mut parked: Self) {
        self.unsynced.0.with(|counts| counts.parked -= parked.bytes);
        self.bytes += std::mem::take(&mut parked.bytes);
    }

    /// They will have been synced when this is dropped.
    pub(crate) fn queued(mut self) -> Self {
        self.is_queued = true;
        self
    }
}

impl Drop for Held {
    fn drop(&mut self) {
        self.unsynced.0.change(|counts| {
            counts.bytes -= self.bytes;
            counts.parked -= if self.is_parked { self.bytes } else { 0 };
            if self.is_queued {
                counts.period.1 += self.bytes;
                counts.allowed = counts.allowed.max(counts.bounds.0);
            }
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: u64 = 1 << 20;

    /// Whether so many bytes more would have to wait.
    fn waits(unsynced: &Unsynced, bytes: u64) -> bool {
        unsynced.0.with(|counts| !counts.has_room(bytes))
    }

    #[test]
    fn a_store_gets_more_once_it_has_stored_something_and_parked_blocks_alone_hold_up_nothing() {
        let workers = Workers::default();
        let unsynced = Unsynced::new(&workers, 4 << 30, false);
        let first = unsynced.hold(60 * MIB, 8 * MIB).unwrap();
        assert_eq!([waits(&unsynced, 4 * MIB), waits(&unsynced, 8 * MIB)], [false, true]);
        let first = first.parked();
        let mut second = unsynced.hold(8 * MIB, 8 * MIB).unwrap();
        assert!(waits(&unsynced, 1));
        second.absorb(first);
        drop(second.queued());
        let _third = unsynced.hold(200 * MIB, 8 * MIB).unwrap();
        assert_eq!([waits(&unsynced, 56 * MIB), waits(&unsynced, 57 * MIB)], [false, true]);
    }

    #[test]
    fn blocks_that_never_make_up_an_interval_are_refused_but_a_small_file_beside_a_huge_part_is_not() {
        let workers = Workers::default();
        let unsynced = Unsynced::new(&workers, 1 << 30, false);
        let _part = unsynced.hold(2000 * MIB, 2048 * MIB).unwrap().parked();
        assert!(unsynced.hold(MIB, 8 * MIB).is_ok());
        assert!(unsynced.hold(8000 * MIB, 8 * MIB).is_err());
    }
}
