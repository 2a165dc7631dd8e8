//! How long a route's packets may wait, at the near gateway and in all. It has no clock and does no I/O.

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

/// A pair of hosts always has the same stream, which keeps its packets in order, fragments included.
pub(super) const STREAMS: u8 = 16;
/// This one has only readings of the sender's clock.
pub(super) const CLOCK_STREAM: u8 = STREAMS;
pub(super) const CLOCK_EVERY: Duration = Duration::from_secs(5);

/// Between these waits at the near gateway, the part of the packets that is marked rises from none to all.
const MARKING: (Duration, Duration) = (Duration::from_millis(5), Duration::from_millis(25));
const LONGEST_QUEUE: Duration = Duration::from_millis(100);
/// On a slow reservation, this much is a burst and no queue. Marking begins at a quarter of it.
const BURST_BYTES: usize = 128 << 10;
const LARGEST_QUEUE_BYTES: usize = 64 << 20;
/// How much later than the quickest packets one may still be delivered.
const LONGEST_DELAY_US: i32 = 1_000_000;
/// What two clocks may drift apart, as one part in so many.
const DRIFT: u32 = 5000;
/// After a stall, packets go out at most so many times as fast as they came in. A burst would overflow their receiver.
const CATCH_UP: u32 = 4;

#[derive(Debug, PartialEq)]
pub(super) enum Verdict {
    /// With this probability, it is marked.
    Send {
        marking: f64,
    },
    Drop,
}

/// When the bytes that wait in one stream were written.
#[derive(Default)]
pub(super) struct Backlog {
    written: u64,
    /// Where each write ends.
    writes: VecDeque<(u64, Instant)>,
}

impl Backlog {
    pub(super) fn on_written(&mut self, bytes: usize, now: Instant) {
        self.written += bytes as u64;
        self.writes.push_back((self.written, now));
    }

    /// How long the oldest of the `queued` bytes has waited.
    pub(super) fn age(&mut self, queued: usize, now: Instant) -> Duration {
        let taken = self.written.saturating_sub(queued as u64);
        while self.writes.pop_front_if(|(end, _)| *end <= taken).is_some() {}
        self.writes.front().map_or(Duration::ZERO, |(_, at)| now - *at)
    }
}

/// For a packet that would join `queued` bytes of this `age`, which get at best `rate` bytes a second.
pub(super) fn judge(queued: usize, age: Duration, rate: usize) -> Verdict {
    let wait = age.max(Duration::from_secs_f64(queued as f64 / rate.max(1) as f64));
    if (wait > LONGEST_QUEUE && queued > BURST_BYTES) || queued > LARGEST_QUEUE_BYTES {
        return Verdict::Drop;
    }
    let part = wait.saturating_sub(MARKING.0).div_duration_f64(MARKING.1 - MARKING.0);
    let part = part.max(2.0 * queued as f64 / LARGEST_QUEUE_BYTES as f64 - 0.5);
    Verdict::Send { marking: if queued > BURST_BYTES / 4 { part.min(1.0) } else { 0.0 } }
}

/// A clock in microseconds, which wraps.
pub(super) fn stamp(since: Instant, now: Instant) -> u32 {
    (now - since).as_micros() as u32
}

/// The least difference lately between the two gateways' clocks and a packet's trip, which needs no agreement on the time.
#[derive(Default)]
pub(super) struct Transit(Option<(u32, u32)>);

impl Transit {
    /// Both are [stamps](stamp), each of its own gateway.
    pub(super) fn is_too_late(&mut self, sent: u32, now: u32) -> bool {
        let own = now.wrapping_sub(sent);
        let (least, seen) = *self.0.get_or_insert((own, now));
        let delay = own.wrapping_sub(least.wrapping_add(now.wrapping_sub(seen) / DRIFT)) as i32;
        if delay <= 0 {
            self.0 = Some((own, now));
        }
        delay > LONGEST_DELAY_US
    }
}

/// Spaces one stream's packets.
#[derive(Default)]
pub(super) struct Pacer(Option<(u32, Instant)>);

impl Pacer {
    /// When the next one may go, which was stamped as `sent` and has been here `since` then.
    pub(super) fn due(&mut self, sent: u32, since: Instant) -> Instant {
        let spaced =
            |(before, at): (u32, Instant)| at + Duration::from_micros((sent.wrapping_sub(before) / CATCH_UP).into());
        let due = self.0.map_or(since, spaced).clamp(since, since + Duration::from_micros(LONGEST_DELAY_US as u64));
        self.0.insert((sent, due)).1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ms(count: u64) -> Duration {
        Duration::from_millis(count)
    }

    #[test]
    fn at_any_rate_every_packet_is_marked_before_one_is_dropped() {
        for rate in [10_000, 1_000_000, 100_000_000, 50_000_000_000] {
            let verdicts = Vec::from_iter((0..20_000).map(|step| judge(step << 12, Duration::ZERO, rate)));
            let dropped = verdicts.iter().position(|it| *it == Verdict::Drop).unwrap();
            assert_eq!(verdicts[0], Verdict::Send { marking: 0.0 });
            assert_eq!(verdicts[dropped * 4 / 5], Verdict::Send { marking: 1.0 }, "{rate}");
            assert!((dropped - 1) << 12 <= (rate / 10).max(BURST_BYTES));
        }
    }

    #[test]
    fn a_queue_that_gets_less_than_the_rate_is_judged_by_its_age() {
        let (mut backlog, start) = (Backlog::default(), Instant::now());
        (0..3).for_each(|step| backlog.on_written(100_000, start + ms(50 * step)));
        let ages = [300_000, 200_000, 1, 0].map(|queued| backlog.age(queued, start + ms(120)));
        assert_eq!(ages, [120, 70, 20, 0].map(ms));
        assert_eq!(judge(300_000, ages[0], usize::MAX), Verdict::Drop);
    }

    #[test]
    fn a_packet_is_late_by_the_quickest_ones_whatever_the_clocks_say() {
        for parts_per_million in [-100, 0, 100] {
            let mut transit = Transit::default();
            let mut is_late = |second: i64, delay_ms: i64| {
                let now = 4_000_000_000 + second * (1_000_000 + parts_per_million) + delay_ms * 1000;
                transit.is_too_late((second * 1_000_000) as u32, now as u32)
            };
            assert!(!is_late(0, 3000) && (1..20_000).all(|tick| !is_late(tick * 5, 80)));
            assert_eq!([is_late(100_000, 1000), is_late(100_001, 1200), is_late(100_002, 60_000)], [false, true, true]);
        }
    }

    #[test]
    fn packets_that_were_held_up_together_leave_at_four_times_their_pace_and_others_at_once() {
        let (mut pacer, start) = (Pacer::default(), Instant::now());
        assert_eq!([0, 4000, 8000].map(|sent| pacer.due(sent, start) - start), [0, 1, 2].map(ms));
        assert_eq!(pacer.due(100_000, start + ms(60)), start + ms(60));
    }
}
