//! Says why a reservation does not fit, and finds ones like it that do. Each is tried in the calendar first.

use chrono::{SubsecRound, TimeDelta};
use serde_json::json;
use spanlease_model::{
    Rate, Time,
    refusal::{Alternative, Refusal},
};
use spanlease_planner::{PairRequest, Shortfall};

use super::{Reservation, leg::LegSpec};
use crate::{
    context::PlanContext,
    lifecycle::timestamp,
    task::{TIME_TO_RESUBMIT, three_figures},
};

/// How many steps a search for a lower rate, an earlier end or a later start takes at most.
const STEPS: usize = 10;

/// Books the pairs and takes that back. An error holds them up to the one that found no room.
fn attempt(
    context: &mut PlanContext,
    pairs: &[PairRequest],
    now: Time,
    change: impl Fn(&mut PairRequest),
) -> Result<(), Vec<PairRequest>> {
    let mut pairs = pairs.to_vec();
    pairs.iter_mut().for_each(change);
    let mark = context.calendar.mark();
    let placed = context.reserve(&pairs, now);
    context.calendar.undo(mark);
    placed.map(drop).map_err(|index| pairs[..=index].to_vec())
}

/// Nearly the highest value from `least` up to below `most` that fits, if `least` does.
fn highest(least: u64, mut most: u64, round: fn(u64) -> u64, mut fits: impl FnMut(u64) -> bool) -> Option<u64> {
    let mut best = Some(least).filter(|least| *least < most && fits(*least))?;
    for _ in 0..STEPS {
        // By orders of magnitude first, for a request that is far too large.
        let middle =
            round(if most / 64 > best { (most / 16).max(best.isqrt() * most.isqrt()) } else { best.midpoint(most) });
        if middle <= best {
            break;
        }
        *(if fits(middle) { &mut best } else { &mut most }) = middle;
    }
    Some(best)
}

/// `index` is the pair that found no room.
pub(super) fn explain(
    reservation: &Reservation,
    index: usize,
    is_change: bool,
    context: &mut PlanContext,
    now: Time,
) -> Refusal {
    let terms = &reservation.terms;
    let (mut pairs, leg) = (reservation.requests(context, now), &reservation.legs[index]);
    let shortfall = context.shortfall(&pairs[..=index], now);
    let bottlenecks = leg.name_shortfall(&shortfall, context, now);
    let detail = format!(
        "{} cannot be guaranteed between {} and {} from {} to {}, because of {}",
        terms.rate,
        leg.header().source.name,
        leg.header().destination.name,
        timestamp(terms.start),
        timestamp(terms.end),
        bottlenecks.join(" and ")
    );
    context.calendar.repacks = 0;
    let mut alternatives = Vec::new();
    if matches!(shortfall, Shortfall::Full(..)) {
        alternatives.extend(later_start(terms, context, &pairs, now).filter(|_| !is_change || now < terms.start));
        alternatives.extend(earlier_end(terms, context, &pairs, now));
    }
    // A window that starts on submission ends later when it is submitted again.
    if !is_change && pairs[index].window.0 < now + TIME_TO_RESUBMIT {
        pairs.iter_mut().for_each(|pair| pair.window.1 += TIME_TO_RESUBMIT);
    }
    let fits = |rate| attempt(context, &pairs, now, |pair| pair.rate = Rate(rate)).is_ok();
    if let Some(rate) = highest(Rate::MIN.0, terms.rate.0, three_figures, fits) {
        alternatives.insert(
            0,
            Alternative { description: format!("a rate of {}", Rate(rate)), change: json!({"rate_bps": rate}) },
        );
    }
    if !is_change && terms.protect && attempt(context, &pairs, now, |pair| pair.protect = false).is_ok() {
        alternatives.push(Alternative { description: "no protection".into(), change: json!({"protect": false}) });
    }
    if !is_change && terms.max_rtt_us.is_some() && attempt(context, &pairs, now, |pair| pair.max_rtt_us = None).is_ok()
    {
        alternatives.push(Alternative {
            description: "no limit on the round trip".into(),
            change: json!({"max_rtt_us": null}),
        });
    }
    Refusal { detail, bottlenecks, alternatives, ..Refusal::default() }
}

fn later_start(terms: &LegSpec, context: &mut PlanContext, pairs: &[PairRequest], now: Time) -> Option<Alternative> {
    let (mut start, duration) = (terms.start, terms.end - terms.start);
    for _ in 0..STEPS {
        let Err(tried) =
            attempt(context, pairs, now, |pair| pair.window = ((start - pair.lead).max(now), start + duration))
        else {
            let change = json!({"start": start, "end": start + duration, "duration_s": null});
            return Some(Alternative { description: format!("a start at {}", timestamp(start)), change });
        };
        let Shortfall::Full(_, Some(opening)) = context.shortfall(&tried, now) else {
            break;
        };
        let opening =
            Some(opening.max(now + TIME_TO_RESUBMIT) + tried.last()?.lead).filter(|at| *at < now + crate::FURTHEST)?;
        start = (opening + TimeDelta::milliseconds(999)).trunc_subsecs(0);
    }
    None
}

/// Offered only if at least a tenth of the window is left.
fn earlier_end(terms: &LegSpec, context: &mut PlanContext, pairs: &[PairRequest], now: Time) -> Option<Alternative> {
    let from = terms.start.max(now + TIME_TO_RESUBMIT).trunc_subsecs(0);
    let seconds = u64::try_from((terms.end - from).num_seconds()).ok()?;
    let end = |seconds: u64| from + TimeDelta::seconds(seconds as i64);
    let fits = |seconds| attempt(context, pairs, now, |pair| pair.window.1 = end(seconds)).is_ok();
    let end = end(highest(seconds / 10 + 2, seconds, std::convert::identity, fits)?);
    Some(Alternative {
        description: format!("an end at {}", timestamp(end)),
        change: json!({"end": end, "duration_s": null}),
    })
}
