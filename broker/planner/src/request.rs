//! What a transfer asks for, and the safety margins that are added to it.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};

use crate::{Booking, PathDemand, demand::LEAST_RATE};

/// No booking reaches further ahead than this.
pub(crate) const HORIZON: TimeDelta = TimeDelta::days(3660);

/// What the planner allows for beyond a fluid that fills every link.
#[derive(Clone, Copy, Debug)]
pub struct Margins {
    /// The part of each link that is never booked, in hundredths.
    headroom: u64,
    /// Headers, framing and resends, in hundredths of a volume.
    overhead: u128,
    /// The time that is left after a booking, in hundredths of the time before its end.
    pub(crate) guard: i64,
    /// For grants to reach the agents, and for the last file to be synced. No booking is shorter either, so that
    /// the reconciler cannot miss it.
    set_up: TimeDelta,
    pub(crate) acknowledgements: bool,
}

impl Margins {
    pub const REAL: Self =
        Self { headroom: 1, overhead: 5, guard: 10, set_up: TimeDelta::milliseconds(500), acknowledgements: true };
    pub const IDEAL: Self =
        Self { headroom: 0, overhead: 0, guard: 0, set_up: TimeDelta::zero(), acknowledgements: false };

    pub fn bookable(&self, capacity: Rate) -> Rate {
        Rate(capacity.0 - (capacity.0 * self.headroom).div_ceil(100))
    }

    /// A volume at the IP level.
    pub fn wire_bits(&self, bytes: u64, files: u64) -> u128 {
        let records = if self.overhead == 0 { 0 } else { 128 * u128::from(files) + 1024 };
        (u128::from(bytes) + records) * 8 * (100 + self.overhead) / 100
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    /// The paths on which a promise may be made, best first.
    pub paths: Vec<PathDemand>,
    pub bits: u128,
    pub max_rate: Rate,
    /// It sends nothing before this.
    pub start: Time,
    pub deadline: Option<Time>,
    /// How long the controllers may need to hand capacity over, which is at least three of their changes.
    pub lead: TimeDelta,
}

impl Request {
    pub(crate) fn rate_limit(&self, margins: &Margins) -> Rate {
        let shortest = (self.bits * 1000).checked_div(margins.set_up.num_milliseconds() as u128);
        self.max_rate.min(Rate(shortest.and_then(|rate| rate.try_into().ok()).unwrap_or(u64::MAX)).max(LEAST_RATE))
    }

    /// For how long after a rise in its booking it may still not have the new rate.
    pub fn handover(&self, margins: &Margins) -> TimeDelta {
        self.lead + margins.set_up
    }

    /// Whether a booking holds the volume, even if each of its rises is late.
    pub(crate) fn is_met_by(&self, booking: &Booking, margins: &Margins) -> bool {
        booking.bits_after(Time::MIN_UTC) >= self.bits + booking.lost_to(self.handover(margins))
    }

    /// The part of the guard that does not grow with its time.
    pub(crate) fn least_guard(&self, margins: &Margins) -> TimeDelta {
        self.lead / 3 + margins.set_up
    }

    /// From when it can send until its guard begins.
    pub(crate) fn window(&self, margins: &Margins, now: Time) -> (Time, Time) {
        let opens = self.start.max(now);
        let given = self.deadline.map_or(HORIZON, |deadline| deadline - opens - self.least_guard(margins));
        (opens, opens + TimeDelta::milliseconds(given.num_milliseconds() * 100 / (100 + margins.guard)))
    }
}
