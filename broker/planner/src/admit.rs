//! Finds room for a volume before its deadline, as late as is safe and without moving anything, or says what would fit.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};

use crate::{
    Booking, Calendar, Layer, Margins, PathDemand, Request, Slot, booking::Segment, demand::LEAST_RATE, offers::Offers,
    request::HORIZON,
};

/// A transfer with no deadline books this fraction of its widest path.
const FLOOR_DIVISOR: u64 = 100;
/// How often a deadline that does not fit is pushed back, by twice as much each time.
const DEADLINE_TRIES: usize = 12;

/// How often a booking is lengthened to make up for the handovers in it.
const HANDOVER_TRIES: usize = 4;

/// A guarantee first tries for no more than this many times the mean rate that its window needs. At the links' full
/// rate it would be a spike, and spikes leave no room for anything that needs a steady rate.
const PEAK_OVER_MEAN: u128 = 4;

/// All that is free from the request's start on, looked at in ever longer spans, so that the near future is seen in
/// detail.
fn offers<'a>(calendar: &'a Calendar, request: &'a Request, limit: Rate, now: Time) -> impl Iterator<Item = Segment> {
    let (opens, horizon) = (request.start.max(now + request.lead), now + HORIZON);
    let widest = request
        .paths
        .iter()
        .map(|path| calendar.bottleneck_rate(path))
        .sum::<Rate>()
        .clamp(LEAST_RATE, limit.max(LEAST_RATE));
    let first = (request.bits * 2000 / u128::from(widest.0)).clamp(1000, HORIZON.num_milliseconds() as u128);
    // What matters of a transfer with a deadline is mostly whether it can meet it.
    let first =
        first.max(request.deadline.map_or(0, |deadline| (deadline - opens).num_milliseconds().max(0) as u128 / 2));
    let quiet = move |from: Time| from > opens && !calendar.is_booked_after(&request.paths, from);
    let end = move |from: Time, span: TimeDelta| if quiet(from) { horizon } else { horizon.min(from + span) };
    let spans =
        std::iter::successors(Some((opens, end(opens, TimeDelta::milliseconds(first as i64)))), move |&(_, to)| {
            (to < horizon).then(|| (to, end(to, (to - opens) * 3)))
        });
    spans.flat_map(move |span| Offers::new(calendar, (&request.paths, limit), span, Layer::All).all())
}

/// All that is free, from now until the volume is through.
pub fn finish_soonest(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    Booking::earliest(offers(calendar, request, request.rate_limit(&calendar.margins), now), request.bits).ok()
}

/// The same, if it is through by `end`.
pub fn finish_by(calendar: &Calendar, request: &Request, end: Time, now: Time) -> Option<Booking> {
    let offers = offers(calendar, request, request.rate_limit(&calendar.margins), now);
    let booking = Booking::earliest(offers.take_while(|offer| offer.start < end), request.bits);
    booking.ok().filter(|booking| booking.end() <= Some(end))
}

fn floor(calendar: &Calendar, request: &Request, now: Time) -> Booking {
    let widest = request.paths.iter().map(|path| calendar.bottleneck_rate(path)).max().unwrap_or_default();
    let rate = Rate(widest.0 / FLOOR_DIVISOR).max(LEAST_RATE).min(request.rate_limit(&calendar.margins));
    Booking::earliest(offers(calendar, request, rate, now), request.bits).unwrap_or_else(|partial| partial)
}

/// The last offers on the best `count` paths that hold the volume, and make up for their own handovers.
fn latest_of(offers: &mut Offers, count: usize, request: &Request, margins: &Margins) -> Option<Booking> {
    let mut lost = 0;
    for _ in 0..HANDOVER_TRIES {
        let booking = Booking::latest(offers.on_best(count).rev(), request.bits + lost)?;
        if request.is_met_by(&booking, margins) {
            return Some(booking);
        }
        lost = booking.lost_to(request.handover(margins));
    }
    Some(offers.on_best(count).collect()).filter(|all| request.is_met_by(all, margins))
}

/// As late as the window allows, on as few of the best paths as will do.
pub(crate) fn latest(calendar: &Calendar, request: &Request, window: (Time, Time), layer: Layer) -> Option<Booking> {
    let mean =
        request.bits * 1000 / u128::try_from((window.1 - window.0).num_milliseconds()).ok().filter(|span| *span > 0)?;
    let smooth = Rate((mean * PEAK_OVER_MEAN).try_into().unwrap_or(u64::MAX)).max(Rate::MIN);
    latest_up_to(calendar, request, window, smooth, layer)
}

/// The same, at no more than the `smooth` rate unless only a higher one fits.
pub(crate) fn latest_up_to(
    calendar: &Calendar,
    request: &Request,
    window: (Time, Time),
    smooth: Rate,
    layer: Layer,
) -> Option<Booking> {
    let limit = request.rate_limit(&calendar.margins);
    let counts: Vec<usize> =
        (1..=request.paths.len()).filter(|count| !request.paths[count - 1].cap.is_zero()).collect();
    // The best path alone is usually enough, and is quicker to look at.
    let (best, more) = counts.split_at_checked(1)?;
    // An error says whether the limit held it back at any time.
    let within = |limit: Rate, counts: &[usize]| {
        let mut offers = Offers::new(calendar, (&request.paths[..*counts.last().ok_or(true)?], limit), window, layer);
        let found = counts.iter().find_map(|count| latest_of(&mut offers, *count, request, &calendar.margins));
        found.ok_or_else(|| offers.has_met_limit())
    };
    let smoothed = if smooth < limit { within(smooth, best).or_else(|_| within(smooth, more)) } else { Err(true) };
    smoothed.or_else(|held_back| if held_back { within(limit, &counts) } else { Err(false) }).ok()
}

/// A booking in what is free. One with no deadline always gets its floor.
pub fn admit(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    match request.deadline {
        None => Some(floor(calendar, request, now)),
        Some(_) => latest(calendar, request, request.window(&calendar.margins, now), Layer::All),
    }
}

/// How many bits the request's window holds.
pub fn room_for(calendar: &Calendar, request: &Request, layer: Layer, now: Time) -> u128 {
    let (paths, limit) = (&request.paths, request.rate_limit(&calendar.margins));
    let all: Booking =
        Offers::new(calendar, (paths, limit), request.window(&calendar.margins, now), layer).all().collect();
    all.bits_after(now).saturating_sub(all.lost_to(request.handover(&calendar.margins)))
}

/// The earliest deadline with which [`admit`] takes the request, to within a second or half a percent.
pub fn earliest_deadline(calendar: &Calendar, request: &Request, now: Time) -> Option<Time> {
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
pub fn bottlenecks(calendar: &Calendar, request: &Request, now: Time) -> BTreeSet<Slot> {
    let (from, to) = request.window(&calendar.margins, now);
    let window = (from, to.max(from + TimeDelta::milliseconds(500)));
    full(calendar, &request.paths, request.rate_limit(&calendar.margins), window)
}

pub(crate) fn full(calendar: &Calendar, paths: &[PathDemand], limit: Rate, window: (Time, Time)) -> BTreeSet<Slot> {
    let mut free_profile = calendar.free_profile((paths, limit), window, &[], Layer::All);
    let mut full = BTreeSet::new();
    for interval in free_profile.intervals() {
        let (rates, free) = free_profile.fill(interval, paths, limit);
        if rates.iter().copied().sum::<Rate>() < limit {
            full.extend(
                paths
                    .iter()
                    .zip(rates)
                    .filter(|(path, rate)| *rate < path.cap)
                    .flat_map(|(path, rate)| free.blockers(path, rate)),
            );
        }
    }
    full
}

/// What a circuit service books: one fixed rate for the whole window, on the best path that has it.
pub fn circuit(calendar: &Calendar, request: &Request, now: Time) -> Option<Booking> {
    let (from, to) = request.window(&calendar.margins, now);
    let milliseconds = u128::try_from((to - from).num_milliseconds()).ok().filter(|span| *span > 0)?;
    let rate = Rate((request.bits * 1000).div_ceil(milliseconds).try_into().ok()?);
    let path = request.paths.iter().find(|path| {
        path.usages.iter().all(|(slot, usage)| calendar.has_room(*slot, usage.of(rate), (from, to), Layer::All))
    })?;
    Some(Booking::flat([path.id], rate, from, to))
}
