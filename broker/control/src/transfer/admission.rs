//! Puts a transfer to the planner: for its promise, and again when its booking falls short.

use chrono::TimeDelta;
use spanlease_api_types::{quote::Quote, tariff::Price};
use spanlease_model::{Rate, Time, refusal::Refusal, units::MAX_BYTES};
use spanlease_planner::{self as planner, Booking, Request, Traffic};

use super::{
    Transfer, limits, refusal,
    request::{load, request, safe_request},
};
use crate::{
    allocation::Allocation,
    context::PlanContext,
    header::End,
    task::{LOOK_AHEAD, Load},
};

/// An unfinished transfer this close to its deadline is at risk, whatever its booking says.
pub(super) const LAST_MOMENT: TimeDelta = TimeDelta::milliseconds(500);

/// A destination to which the topology has no way.
pub(super) fn stranded(transfer: &Transfer) -> Option<&End> {
    match &transfer.fanout {
        Some(fanout) => fanout.stranded(),
        None => transfer.task.allocations.iter().all(|it| it.retired).then_some(&transfer.header().destination),
    }
}

/// Finds a booking and quotes it. `None` while the volume is unknown. The transfer is left with no entry in the
/// calendar.
pub(super) fn admit(
    transfer: &Transfer,
    context: &mut PlanContext,
    now: Time,
) -> Result<Option<(Quote, Booking)>, Refusal> {
    let (task, header) = (&transfer.task, transfer.header());
    if let Some(end) = stranded(transfer) {
        let detail = format!("the topology has no path from site {} to site {}", header.source.site, end.site);
        return Err(Refusal { detail, ..Refusal::default() });
    }
    let load = load(transfer, context);
    let mut paths = task.safe_demands(&load, context, now);
    if paths.iter().all(|path| path.cap.is_zero()) {
        // With every path in trouble, the promise goes by the topology, and is at risk until one recovers.
        let cap = |it: &Allocation| if it.is_bookable() { Rate::MAX } else { Rate::ZERO };
        paths = task.demands(&load, context, cap);
    }
    let Some(request) = request(transfer, paths, context) else { return Ok(None) };
    let open =
        task.demands(&Load { traffic: Traffic::Transfer, ..load }, context, |it| it.share_limit(request.lead, now));
    let everywhere = Request { paths: open, deadline: None, ..request.clone() };
    let booking = match planner::fit(&mut context.calendar, header.id, &request, now) {
        Some(booking) => booking,
        None if transfer.progress.needs_no_bandwidth() => Booking::default(),
        None => return Err(refusal::explain(transfer, &request, context, now)),
    };
    context.calendar.remove(header.id);
    let guaranteed_finish = booking.end().filter(|_| booking.bits_after(now) >= request.bits);
    let soonest = planner::finish_soonest(&context.calendar, &everywhere, now).and_then(|booking| booking.end());
    let quote = Quote {
        guaranteed_finish,
        earliest_finish: soonest.into_iter().chain(guaranteed_finish).min(),
        peak_rate_bps: booking.peak(),
        profile: booking.profile(),
        price: price(transfer, context),
        assumptions: limits::assumptions(transfer, context),
        limits: limits::of_promise(transfer, &request, context, now),
    };
    Ok(Some((quote, booking)))
}

pub(super) fn price(transfer: &Transfer, context: &PlanContext) -> Option<Price> {
    let scanned = transfer.progress.first_scan().map(|scan| scan.needed_bytes.min(MAX_BYTES));
    let bytes = scanned.or(transfer.stated_total())?.min(MAX_BYTES);
    Some(context.settings.tariff(transfer.header().tenant.id)?.of_transfer(bytes, transfer.seconds_given()))
}

/// Whether the booking has stopped matching the work that is left.
pub(super) fn is_behind(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> bool {
    let booking = transfer.task.booking();
    if request.deadline.is_none() && transfer.is_stopped() {
        return booking.end().is_some();
    }
    if request.deadline.is_none() && booking.end() > Some(now + TimeDelta::minutes(1)) {
        return false;
    }
    // The age of the last report must not look like falling behind.
    let age = transfer.throughput.measured_at().map_or(TimeDelta::zero(), |at| now - at).min(context.report_every * 2);
    let slack =
        booking.at(now).map_or(0, |it| u128::from(it.total().0) * age.num_milliseconds().max(1000) as u128 / 1000);
    // A disk may be slow, so that the booked rate cannot be used.
    let too_fast = booking.peak().0 / 5 * 4 > request.max_rate.0;
    booking.bits_after(now) + slack < request.bits || too_fast
}

/// A smaller booking, if work was done early. It shrinks in steps, since each means a new grant once it has begun.
pub(super) fn trimmed(booking: &Booking, request: &Request, context: &PlanContext, now: Time) -> Option<Booking> {
    let kept = request.bits + booking.lost_to(request.handover(&context.calendar.margins));
    (booking.bits_after(now) > kept + kept / 20).then(|| booking.trimmed(kept, now, now + request.lead + LOOK_AHEAD))
}

/// A booking that keeps the promise. It uses up the guard if it must.
pub(super) fn rebook(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Option<Booking> {
    let Some(request) = safe_request(transfer, context, now) else { return Some(transfer.task.booking().clone()) };
    let stopped = transfer.is_stopped();
    if stopped && request.deadline.is_none() {
        return Some(Booking::default());
    }
    let last = request.deadline.filter(|_| !stopped).map(|deadline| deadline - LAST_MOMENT);
    planner::fit(&mut context.calendar, transfer.header().id, &request, now)
        .or_else(|| planner::finish_by(&context.calendar, &request, last?, now))
        .or(transfer.progress.needs_no_bandwidth().then(Booking::default))
}

/// The booking on which it would finish soonest, if any path has capacity.
pub(super) fn soonest(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Option<Booking> {
    safe_request(transfer, context, now).and_then(|request| planner::finish_soonest(&context.calendar, &request, now))
}
