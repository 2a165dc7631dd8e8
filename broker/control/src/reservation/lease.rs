//! What ties a reservation to a program that is alive: it lapses unless it is renewed, and may be extended while it is.

use chrono::TimeDelta;
use spanlease_model::Time;

use super::{LegSpec, services::warning_at};
use crate::{lifecycle::timestamp, stored::stored_struct};

/// An extension that has no room is tried again with so many times less.
const PARTS: [u64; 3] = [1, 4, 16];

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Lease {
    pub(super) lasts_s: u64,
    pub(super) extend_s: Option<u64>,
    pub(super) lapses_at: Time,
    /// The end that could not be moved.
    no_room_after: Option<Time>,
}

stored_struct!(Lease as ReservationLease { lasts_s, extend_s, lapses_at, no_room_after });

fn seconds(count: u64) -> TimeDelta {
    TimeDelta::seconds(count as i64)
}

impl Lease {
    pub(super) fn new(lasts_s: u64, extend_s: Option<u64>, now: Time) -> Self {
        Self { lasts_s, extend_s, lapses_at: now + seconds(lasts_s), no_room_after: None }
    }

    pub(super) fn renew(&mut self, now: Time) {
        self.lapses_at = now + seconds(self.lasts_s);
    }

    /// Nobody can renew it while no broker runs, so a new leader gives it the whole time again.
    pub(super) fn has_lapsed(&self, leading_since: Time, now: Time) -> bool {
        now >= self.lapses_at.max(leading_since + seconds(self.lasts_s))
    }

    /// The ends to try, the latest first. There are none until the last renewal that is sure to come before the warning of its end.
    pub(super) fn later_ends(&self, terms: &LegSpec, now: Time) -> Vec<Time> {
        let step = self.extend_s.filter(|_| self.lapses_at >= warning_at(terms.start, terms.end) && now < terms.end);
        let steps = step.into_iter().flat_map(|step| PARTS.map(|parts| step / parts)).filter(|step| *step > 0);
        steps.map(|step| terms.end + seconds(step)).collect()
    }

    /// Returns what there is to announce.
    pub(super) fn on_no_room(&mut self, end: Time) -> Option<String> {
        (self.no_room_after.replace(end) != Some(end)).then(|| self.notice(end))?
    }

    pub(super) fn notice(&self, end: Time) -> Option<String> {
        (self.no_room_after == Some(end))
            .then(|| format!("there is no room so far to extend it beyond {}", timestamp(end)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lease_outlasts_a_time_with_no_broker() {
        let at = |second| Time::default() + seconds(second);
        let mut lease = Lease::new(45, None, at(100));
        lease.renew(at(110));
        assert_eq!([154, 155].map(|now| lease.has_lapsed(at(0), at(now))), [false, true]);
        assert_eq!([900, 944, 945].map(|now| lease.has_lapsed(at(900), at(now))), [false, false, true]);
    }
}
