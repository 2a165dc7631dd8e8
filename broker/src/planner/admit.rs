//! Admission: finds room for a volume before its deadline, as late as is safe, or says what would fit.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use super::calendar::{Calendar, LEAST_RATE, Resource, Way};

/// No booking reaches further ahead than this.
const HORIZON: TimeDelta = TimeDelta::days(3660);
/// For grants to reach the agents, and for the last file to be synced.
const SET_UP: TimeDelta = TimeDelta::milliseconds(500);
/// A booking is spread over at least this long, so that the reconciler cannot miss it.
const SHORTEST_MS: u128 = 500;
/// A transfer with no deadline books this fraction of its widest path.
const FLOOR_DIVISOR: u64 = 100;

/// A volume at the IP level: headers, record framing and an allowance for resends, on top of the files' bytes.
pub(crate) fn wire_bits(bytes: u64, files: u64) -> u128 {
    (u128::from(bytes) + 128 * u128::from(files) + 1024) * 8 * 105 / 100
}

#[derive(Clone, Debug)]
pub(crate) struct Request {
    /// The paths on which a promise may be made, best first.
    pub(crate) ways: Vec<Way>,
    pub(crate) bits: u128,
    pub(crate) max_rate: Rate,
    pub(crate) deadline: Option<Time>,
    /// How long the controllers need for a change.
    pub(crate) lead: TimeDelta,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Segment {
    pub(crate) start: Time,
    pub(crate) end: Time,
    /// Forward rates by allocation.
    rates: BTreeMap<Uuid, Rate>,
}

impl Segment {
    pub(crate) fn rate(&self, way: Uuid) -> Rate {
        self.rates.get(&way).copied().unwrap_or_default()
    }

    fn total(&self) -> Rate {
        self.rates.values().copied().sum()
    }

    fn bits_after(&self, time: Time) -> u128 {
        u128::from(self.total().0) * (self.end - self.start.max(time)).num_milliseconds().max(0) as u128 / 1000
    }

    /// How long it takes at this segment's rate to carry `bits`, which must be no more than it holds.
    fn time_for(&self, bits: u128) -> TimeDelta {
        TimeDelta::milliseconds((bits * 1000).div_ceil(u128::from(self.total().0)) as i64)
    }
}

/// A task's guaranteed rates over time, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Booking(Vec<Segment>);

impl Booking {
    pub(crate) fn flat(way: Uuid, rate: Rate, start: Time, end: Time) -> Self {
        Self(Vec::from_iter((start < end).then(|| Segment { start, end, rates: [(way, rate)].into() })))
    }

    pub(crate) fn segments(&self) -> &[Segment] {
        &self.0
    }

    pub(crate) fn at(&self, time: Time) -> Option<&Segment> {
        self.0.iter().find(|segment| (segment.start..segment.end).contains(&time))
    }

    pub(crate) fn end(&self) -> Option<Time> {
        self.0.last().map(|segment| segment.end)
    }

    pub(crate) fn peak(&self) -> Rate {
        self.0.iter().map(Segment::total).max().unwrap_or_default()
    }

    /// The highest rate booked on a way at any time from `from` to `to`.
    pub(crate) fn peak_on(&self, way: Uuid, from: Time, to: Time) -> Rate {
        self.0
            .iter()
            .filter(|segment| segment.start <= to && from < segment.end)
            .map(|segment| segment.rate(way))
            .max()
            .unwrap_or_default()
    }

    /// Whether all that is still to come lies on these ways, within their caps.
    pub(crate) fn fits(&self, ways: &[Way], now: Time) -> bool {
        let mut rates = self.0.iter().filter(|segment| now < segment.end).flat_map(|segment| &segment.rates);
        rates.all(|(id, rate)| ways.iter().any(|way| way.id == *id && *rate <= way.cap))
    }

    pub(crate) fn bits_after(&self, time: Time) -> u128 {
        self.0.iter().map(|segment| segment.bits_after(time)).sum()
    }

    /// Gives up the earliest part that `bits` no longer need, which frees the near future for others.
    pub(crate) fn trimmed(&self, bits: u128) -> Self {
        take_latest(self.0.iter().rev().cloned(), bits).unwrap_or_else(|| self.clone())
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Refusal {
    /// What is full. Empty if the request's own rate limit is what binds.
    pub(crate) bottlenecks: BTreeSet<Resource>,
    /// How long from now the earliest deadline that fits is.
    pub(crate) needs: Option<TimeDelta>,
}

impl Request {
    fn rate_limit(&self) -> Rate {
        self.max_rate.min(Rate((self.bits * 1000 / SHORTEST_MS).try_into().unwrap_or(u64::MAX)).max(LEAST_RATE))
    }

    fn delay(&self) -> TimeDelta {
        self.lead + SET_UP
    }

    /// The most that each interval offers.
    fn offers(
        &self,
        calendar: &Calendar,
        from: Time,
        to: Time,
        limit: Rate,
    ) -> impl DoubleEndedIterator<Item = Segment> {
        calendar.intervals(&self.ways, from, to).into_iter().filter_map(move |(start, end)| {
            let mut rates = vec![Rate::ZERO; self.ways.len()];
            calendar.free_at(&self.ways, start).fill(&self.ways, &mut rates, limit);
            let rates: BTreeMap<_, _> =
                self.ways.iter().map(|way| way.id).zip(rates).filter(|(_, rate)| !rate.is_zero()).collect();
            (!rates.is_empty()).then_some(Segment { start, end, rates })
        })
    }
}

fn take_latest(latest_first: impl Iterator<Item = Segment>, mut bits: u128) -> Option<Booking> {
    let mut taken = Vec::new();
    for mut segment in latest_first {
        let holds = segment.bits_after(segment.start);
        if holds >= bits {
            segment.start = segment.start.max(segment.end - segment.time_for(bits));
            return Some(Booking([segment].into_iter().chain(taken.into_iter().rev()).collect()));
        }
        bits -= holds;
        taken.push(segment);
    }
    None
}

fn take_earliest(earliest_first: impl Iterator<Item = Segment>, mut bits: u128) -> Result<Booking, Booking> {
    let mut taken = Booking::default();
    for mut segment in earliest_first {
        let holds = segment.bits_after(segment.start);
        if holds >= bits {
            segment.end = segment.end.min(segment.start + segment.time_for(bits));
            taken.0.push(segment);
            return Ok(taken);
        }
        bits -= holds;
        taken.0.push(segment);
    }
    Err(taken)
}

/// All that is free, from now until the volume is through.
pub(crate) fn finish_soonest(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    take_earliest(request.offers(calendar, now + request.lead, now + HORIZON, request.rate_limit()), request.bits).ok()
}

fn floor(calendar: &Calendar, request: &Request, now: Time) -> Booking {
    let capacity = calendar.capacity();
    let widest = request.ways.iter().map(|way| capacity.reach(way, Rate::ZERO, way.cap)).max().unwrap_or_default();
    let rate = Rate(widest.0 / FLOOR_DIVISOR).max(LEAST_RATE).min(request.rate_limit());
    take_earliest(request.offers(calendar, now + request.lead, now + HORIZON, rate), request.bits)
        .unwrap_or_else(|partial| partial)
}

/// Books a new transfer. A tenth of the time that it is given, and the controllers' lead time, stay as a guard.
pub(crate) fn admit(calendar: &Calendar, request: &Request, now: Time) -> Result<Booking, Refusal> {
    let Some(deadline) = request.deadline else { return Ok(floor(calendar, request, now)) };
    let start = now + request.lead;
    let safe_end = start + TimeDelta::milliseconds((deadline - start - request.delay()).num_milliseconds() * 10 / 11);
    if let Some(booking) =
        take_latest(request.offers(calendar, start, safe_end, request.rate_limit()).rev(), request.bits)
    {
        return Ok(booking);
    }
    let soonest = finish_soonest(calendar, request, now).and_then(|booking| booking.end());
    let needs =
        soonest.map(|end| request.lead + (end - start) * 11 / 10 + request.delay() + TimeDelta::milliseconds(10));
    Err(Refusal { bottlenecks: bottlenecks(calendar, request, start, safe_end.max(start + SET_UP)), needs })
}

/// Books an admitted transfer again, using up its guard if need be. An error holds the best that can still be done.
pub(crate) fn rebook(calendar: &Calendar, request: &Request, now: Time) -> Result<Booking, Booking> {
    admit(calendar, request, now).or_else(|_| match finish_soonest(calendar, request, now) {
        Some(booking) if booking.end() <= request.deadline => Ok(booking),
        late => Err(late.unwrap_or_default()),
    })
}

/// The resources that are full in some interval where the request would have taken more.
fn bottlenecks(calendar: &Calendar, request: &Request, from: Time, to: Time) -> BTreeSet<Resource> {
    let mut full = BTreeSet::new();
    for (start, _) in calendar.intervals(&request.ways, from, to) {
        let (mut free, mut rates) = (calendar.free_at(&request.ways, start), vec![Rate::ZERO; request.ways.len()]);
        free.fill(&request.ways, &mut rates, request.rate_limit());
        if rates.into_iter().sum::<Rate>() + LEAST_RATE <= request.rate_limit() {
            full.extend(free.0.into_iter().filter(|(_, free)| *free < LEAST_RATE).map(|(resource, _)| resource));
        }
    }
    full
}
