//! What two readings of a class's queue say about the traffic between them.

use std::time::Duration;

use spanlease_model::Rate;

use crate::iproute::Qdisc;

/// A queue of less than this, or of less than 5 ms, is only a burst.
const BURST_BYTES: u64 = 12_000;
/// Taken for a dropped packet's size until one has been sent.
const USUAL_PACKET: u64 = 1500;

pub(crate) struct Interval<'a> {
    before: &'a Qdisc,
    after: &'a Qdisc,
    took: Duration,
}

impl<'a> Interval<'a> {
    /// Nothing if the queue was made anew in between.
    pub(crate) fn new(before: &'a Qdisc, after: &'a Qdisc, took: Duration) -> Option<Self> {
        (before.handle == after.handle && before.bytes <= after.bytes).then_some(Self { before, after, took })
    }

    fn sent(&self) -> u64 {
        self.after.bytes - self.before.bytes
    }

    /// The kernel counts drops in packets, so they are taken to be as large as those that were sent.
    pub(crate) fn offered(&self) -> Rate {
        let size = self.sent().checked_div(self.after.packets.saturating_sub(self.before.packets));
        let dropped = u64::from(self.after.drops.wrapping_sub(self.before.drops)) * size.unwrap_or(USUAL_PACKET);
        Rate::of((self.sent() + dropped + self.after.backlog).saturating_sub(self.before.backlog), self.took)
    }

    /// The rate at which the queue drains, if it stood at both readings and did not shrink by half.
    pub(crate) fn congestion(&self, allocated: Rate) -> Option<Rate> {
        let (before, after) = (self.before.backlog, self.after.backlog);
        let standing = before.min(after) > (allocated.0 / 1600).max(BURST_BYTES) && after > before / 2;
        standing.then(|| Rate::of(self.sent(), self.took))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn queue(packets: u64, drops: u32, backlog: u64) -> Qdisc {
        Qdisc { bytes: packets * 1000, packets, drops, backlog, ..Qdisc::default() }
    }

    #[test]
    fn what_is_dropped_or_waiting_counts_as_offered() {
        let (before, after) = (queue(500, u32::MAX, 0), queue(1500, 199, 50_000));
        assert_eq!(Interval::new(&before, &after, SECOND).unwrap().offered(), Rate::mbit(10));
        assert!(Interval::new(&after, &before, SECOND).is_none());
    }

    #[test]
    fn only_a_queue_that_stands_is_congestion() {
        let congestion = |before, after| {
            Interval::new(&queue(0, 0, before), &queue(1000, 0, after), SECOND).unwrap().congestion(Rate::mbit(10))
        };
        assert_eq!(congestion(40_000, 50_000), Some(Rate::mbit(8)));
        assert_eq!([congestion(0, 50_000), congestion(50_000, 20_000), congestion(9000, 9000)], [None; 3]);
    }
}
