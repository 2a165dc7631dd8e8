//! Finds room for a volume before its deadline, as late as is safe and without moving anything, or says what would fit.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};

use super::{Booking, Calendar, Layer, Slot, Way, booking::Segment, way::LEAST_RATE};

/// No booking reaches further ahead than this.
const HORIZON: TimeDelta = TimeDelta::days(3660);
/// A transfer with no deadline books this fraction of its widest path.
const FLOOR_DIVISOR: u64 = 100;
/// How often a deadline that does not fit is pushed back, by twice as much each time.
const DEADLINE_TRIES: usize = 12;

/// How often a booking is lengthened to make up for the handovers in it.
const HANDOVER_TRIES: usize = 4;

/// A guarantee first tries for no more than this many times the mean rate that its window needs. At the links' full
/// rate it would be a spike, and spikes leave no room for anything that needs a steady rate.
const PEAK_OVER_MEAN: u128 = 4;

/// What the planner allows for beyond a fluid that fills every link.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Margins {
    /// The part of each link that is never booked, in hundredths.
    headroom: u64,
    /// Headers, framing and resends, in hundredths of a volume.
    overhead: u128,
    /// The time that is left after a booking, in hundredths of the time before its end.
    guard: i64,
    /// For grants to reach the agents, and for the last file to be synced. No booking is shorter either, so that
    /// the reconciler cannot miss it.
    set_up: TimeDelta,
    pub(super) acknowledgements: bool,
}

impl Margins {
    pub(crate) const REAL: Self =
        Self { headroom: 1, overhead: 5, guard: 10, set_up: TimeDelta::milliseconds(500), acknowledgements: true };
    pub(crate) const IDEAL: Self =
        Self { headroom: 0, overhead: 0, guard: 0, set_up: TimeDelta::zero(), acknowledgements: false };

    pub(crate) fn bookable(&self, capacity: Rate) -> Rate {
        Rate(capacity.0 - (capacity.0 * self.headroom).div_ceil(100))
    }

    /// A volume at the IP level.
    pub(crate) fn wire_bits(&self, bytes: u64, files: u64) -> u128 {
        let records = if self.overhead == 0 { 0 } else { 128 * u128::from(files) + 1024 };
        (u128::from(bytes) + records) * 8 * (100 + self.overhead) / 100
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Request {
    /// The paths on which a promise may be made, best first.
    pub(crate) ways: Vec<Way>,
    pub(crate) bits: u128,
    pub(crate) max_rate: Rate,
    /// It sends nothing before this.
    pub(crate) start: Time,
    pub(crate) deadline: Option<Time>,
    /// How long the controllers may need to hand capacity over, which is at least three of their changes.
    pub(crate) lead: TimeDelta,
}

impl Request {
    pub(super) fn rate_limit(&self, margins: &Margins) -> Rate {
        let shortest = (self.bits * 1000).checked_div(margins.set_up.num_milliseconds() as u128);
        self.max_rate.min(Rate(shortest.and_then(|rate| rate.try_into().ok()).unwrap_or(u64::MAX)).max(LEAST_RATE))
    }

    /// For how long after a rise in its booking it may still not have the new rate.
    pub(crate) fn handover(&self, margins: &Margins) -> TimeDelta {
        self.lead + margins.set_up
    }

    /// Whether a booking holds the volume, even if each of its rises is late.
    pub(super) fn is_met_by(&self, booking: &Booking, margins: &Margins) -> bool {
        booking.bits_after(Time::MIN_UTC) >= self.bits + booking.lost_to(self.handover(margins))
    }

    /// The part of the guard that does not grow with its time.
    fn least_guard(&self, margins: &Margins) -> TimeDelta {
        self.lead / 3 + margins.set_up
    }

    /// From when it can send until its guard begins.
    pub(super) fn window(&self, margins: &Margins, now: Time) -> (Time, Time) {
        let opens = self.start.max(now);
        let given = self.deadline.map_or(HORIZON, |deadline| deadline - opens - self.least_guard(margins));
        (opens, opens + TimeDelta::milliseconds(given.num_milliseconds() * 100 / (100 + margins.guard)))
    }

    /// All that is free from its opening on, looked at in ever longer spans, so that the near future is seen in detail.
    fn offers(&self, calendar: &Calendar, limit: Rate, now: Time) -> impl Iterator<Item = Segment> {
        let (opens, horizon) = (self.start.max(now + self.lead), now + HORIZON);
        let widest =
            self.ways.iter().map(|way| calendar.width(way)).sum::<Rate>().clamp(LEAST_RATE, limit.max(LEAST_RATE));
        let first = (self.bits * 2000 / u128::from(widest.0)).clamp(1000, HORIZON.num_milliseconds() as u128);
        // What matters of a transfer with a deadline is mostly whether it can meet it.
        let first =
            first.max(self.deadline.map_or(0, |deadline| (deadline - opens).num_milliseconds().max(0) as u128 / 2));
        let quiet = move |from: Time| from > opens && calendar.last_change(&self.ways) <= Some(from);
        let end = move |from: Time, span: TimeDelta| if quiet(from) { horizon } else { horizon.min(from + span) };
        let spans =
            std::iter::successors(Some((opens, end(opens, TimeDelta::milliseconds(first as i64)))), move |&(_, to)| {
                (to < horizon).then(|| (to, end(to, (to - opens) * 3)))
            });
        spans.flat_map(move |span| {
            calendar.outlook((&self.ways, limit), span, &[], Layer::All).offers(&self.ways, limit)
        })
    }
}

/// All that is free, from now until the volume is through.
pub(crate) fn finish_soonest(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    Booking::earliest(request.offers(calendar, request.rate_limit(&calendar.margins), now), request.bits).ok()
}

fn floor(calendar: &Calendar, request: &Request, now: Time) -> Booking {
    let widest = request.ways.iter().map(|way| calendar.width(way)).max().unwrap_or_default();
    let rate = Rate(widest.0 / FLOOR_DIVISOR).max(LEAST_RATE).min(request.rate_limit(&calendar.margins));
    Booking::earliest(request.offers(calendar, rate, now), request.bits).unwrap_or_else(|partial| partial)
}

/// The last of the offers that hold the volume, and make up for their own handovers.
fn latest_of(offers: Vec<Segment>, request: &Request, margins: &Margins) -> Option<Booking> {
    let mut lost = 0;
    for _ in 0..HANDOVER_TRIES {
        let booking = Booking::latest(offers.iter().rev().cloned(), request.bits + lost)?;
        if request.is_met_by(&booking, margins) {
            return Some(booking);
        }
        lost = booking.lost_to(request.handover(margins));
    }
    Some(offers.into_iter().collect()).filter(|all| request.is_met_by(all, margins))
}

/// As late as the window allows, on as few of the best paths as will do.
pub(super) fn latest(calendar: &Calendar, request: &Request, window: (Time, Time), layer: Layer) -> Option<Booking> {
    let limit = request.rate_limit(&calendar.margins);
    let mean =
        request.bits * 1000 / u128::try_from((window.1 - window.0).num_milliseconds()).ok().filter(|span| *span > 0)?;
    let gentle = Rate((mean * PEAK_OVER_MEAN).try_into().unwrap_or(u64::MAX)).max(Rate::MIN);
    let counts: Vec<usize> = (1..=request.ways.len()).filter(|count| !request.ways[count - 1].cap.is_zero()).collect();
    // The best path alone is usually enough, and is quicker to look at.
    let (best, more) = counts.split_at_checked(1)?;
    let within = |limit: Rate, counts: &[usize]| {
        let mut outlook = calendar.outlook((&request.ways[..*counts.last()?], limit), window, &[], layer);
        counts
            .iter()
            .find_map(|count| latest_of(outlook.offers(&request.ways[..*count], limit), request, &calendar.margins))
    };
    let gently = (gentle < limit).then(|| within(gentle, best).or_else(|| within(gentle, more)));
    gently.flatten().or_else(|| within(limit, &counts))
}

/// A booking in what is free. One with no deadline always gets its floor.
pub(crate) fn admit(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    match request.deadline {
        None => Some(floor(calendar, request, now)),
        Some(_) => latest(calendar, request, request.window(&calendar.margins, now), Layer::All),
    }
}

/// How many bits the request's window holds.
pub(crate) fn room_for(calendar: &Calendar, request: &Request, layer: Layer, now: Time) -> u128 {
    let (ways, limit) = (&request.ways, request.rate_limit(&calendar.margins));
    let all = Booking::from_iter(
        calendar.outlook((ways, limit), request.window(&calendar.margins, now), &[], layer).offers(ways, limit),
    );
    all.bits_after(now).saturating_sub(all.lost_to(request.handover(&calendar.margins)))
}

/// The earliest deadline with which [`admit`] takes the request, to within a second or half a percent.
pub(crate) fn earliest_deadline(calendar: &Calendar, request: &Request, now: Time) -> Option<Time> {
    let (opens, margins) = (request.start.max(now), &calendar.margins);
    let deadline = |needs: i64| {
        opens + TimeDelta::milliseconds(needs * (100 + margins.guard) / 100 + 10) + request.least_guard(margins)
    };
    let fits = |needs| admit(calendar, &Request { deadline: Some(deadline(needs)), ..request.clone() }, now).is_some();
    let soonest = finish_soonest(calendar, &Request { lead: TimeDelta::zero(), ..request.clone() }, now)?.end()?;
    let (mut short, mut extra) = ((soonest - opens).num_milliseconds(), request.handover(margins).num_milliseconds());
    let mut enough = (0..DEADLINE_TRIES).find_map(|_| {
        let needs = short + extra;
        if fits(needs) {
            return Some(needs);
        }
        (short, extra) = (needs, (2 * extra).max(needs / 64));
        None
    })?;
    while enough - short > (enough / 200).max(1000) {
        let middle = short.midpoint(enough);
        *(if fits(middle) { &mut enough } else { &mut short }) = middle;
    }
    Some(deadline(enough))
}

/// What is full in some interval where the request would have taken more. Empty if its own rate limit binds.
pub(crate) fn bottlenecks(calendar: &Calendar, request: &Request, now: Time) -> BTreeSet<Slot> {
    let (from, to) = request.window(&calendar.margins, now);
    let window = (from, to.max(from + TimeDelta::milliseconds(500)));
    full(calendar, &request.ways, request.rate_limit(&calendar.margins), window)
}

pub(super) fn full(calendar: &Calendar, ways: &[Way], limit: Rate, window: (Time, Time)) -> BTreeSet<Slot> {
    let mut outlook = calendar.outlook((ways, limit), window, &[], Layer::All);
    let mut full = BTreeSet::new();
    for interval in outlook.intervals() {
        let (rates, free) = outlook.fill(interval, ways, limit);
        if rates.iter().copied().sum::<Rate>() < limit {
            full.extend(
                ways.iter()
                    .zip(rates)
                    .filter(|(way, rate)| *rate < way.cap)
                    .flat_map(|(way, rate)| free.blockers(way, rate)),
            );
        }
    }
    full
}

/// What a circuit service books: one fixed rate for the whole window, on the best path that has it.
pub(crate) fn circuit(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    let (from, to) = request.window(&calendar.margins, now);
    let milliseconds = u128::try_from((to - from).num_milliseconds()).ok().filter(|span| *span > 0)?;
    let rate = Rate((request.bits * 1000).div_ceil(milliseconds).try_into().ok()?);
    let way = request.ways.iter().find(|way| {
        way.draws.iter().all(|(slot, draw)| calendar.has_room(*slot, draw.of(rate), (from, to), Layer::All))
    })?;
    Some(Booking::flat([way.id], rate, from, to))
}
