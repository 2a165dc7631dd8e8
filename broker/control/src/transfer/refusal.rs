//! Says why a transfer does not fit, and finds transfers like it that do.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use serde_json::json;
use spanlease_model::{
    Rate, Time,
    refusal::{Alternative, Refusal},
    units::{format_duration, format_size},
};
use spanlease_planner::{self as planner, Layer, Request};

use super::{Transfer, request::safe_request};
use crate::{
    context::PlanContext,
    lifecycle::timestamp,
    task::{Booked, Reconcile, TIME_TO_RESUBMIT, causes_of_risk, name_bottlenecks, three_figures},
};

/// Why a promise that was made can no longer be kept.
pub(super) fn cause_of_risk(transfer: &Transfer, context: &mut PlanContext, now: Time) -> String {
    let ceiling = transfer.throughput.ceiling();
    let slowed =
        ceiling.map(|(rate, cause)| format!("the {} manages only {rate}", cause.to_string().replace('_', " ")));
    causes_of_risk(&transfer.task, (transfer.waits.stalls().collect(), slowed), context, now).unwrap_or_else(|| {
        let obstacles = safe_request(transfer, context, now).map(|it| name_obstacles(transfer, &it, context, now));
        format!("it no longer fits, because of {}", obstacles.unwrap_or_default().join(" and "))
    })
}

/// What keeps a transfer out.
fn name_obstacles(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> Vec<String> {
    let full =
        name_bottlenecks(transfer.header(), &planner::bottlenecks(&context.calendar, request, now), context, now);
    vec![match request.max_rate {
        _ if !full.is_empty() => return full,
        rate if u128::from(rate.0) >= 2 * request.bits => "the time to set up".into(),
        rate if rate == transfer.max_rate() => format!("the transfer's own limit of {rate}"),
        rate if transfer.throughput.ceiling().is_some_and(|(ceiling, _)| ceiling == rate) => {
            format!("a gateway that manages {rate}")
        }
        _ => "the endpoints' files per second".into(),
    }]
}

pub(super) fn explain(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> Refusal {
    if request.paths.iter().all(|path| path.cap.is_zero()) {
        let detail = "every path crosses a shared link, on which no deadline can be guaranteed; submit it without one";
        return Refusal { detail: detail.into(), alternatives: vec![without_deadline()], ..Refusal::default() };
    }
    let mut bottlenecks = name_obstacles(transfer, request, context, now);
    let troubled =
        transfer.task.allocations.iter().zip(&request.paths).filter(|(it, path)| path.cap < Rate::MAX && !it.retired);
    bottlenecks.extend(
        troubled.filter_map(|(it, _)| Some(format!("path {} ({})", it.route.label(), it.trouble(request.lead, now)?))),
    );

    // A new request has to scan again before it gets as far as this one, and a change has not.
    let asked = if transfer.is_booked() { now } else { transfer.header().created_at };
    let later = now + (now - asked) * 2 + TIME_TO_RESUBMIT;
    let from = asked.max(transfer.start());
    let within = planner::earliest_deadline(&context.calendar, request, later)
        .map(|deadline| (deadline - from).num_seconds() + 2);
    // A long deadline can spare a little more, for a person to type it in.
    let within = within.map(|seconds| seconds + (seconds / 200).min(60));
    let within = within.filter(|seconds| TimeDelta::seconds(*seconds) + (from - now) <= crate::FURTHEST);
    let earliest_deadline = within.map(|seconds| (from + TimeDelta::seconds(seconds)).trunc_subsecs(0));
    let volume = format_size(transfer.remaining().map_or(0, |(bytes, _)| bytes));
    let deadline = request.deadline.map(timestamp).unwrap_or_default();
    let mut detail = format!("{volume} cannot be guaranteed by {deadline}, because of {}", bottlenecks.join(" and "));
    let mut alternatives = Vec::new();
    if let (Some(deadline), Some(seconds)) = (earliest_deadline, within) {
        let within = format_duration(Duration::from_secs(seconds as u64));
        detail += &format!("; the earliest deadline that fits is {} (within {within})", timestamp(deadline));
        alternatives.push(Alternative {
            description: format!("a deadline of {}, which is within {within}", timestamp(deadline)),
            change: json!({"deadline": deadline, "within_s": null}),
        });
    }
    alternatives.extend(other_alternatives(transfer, context, request, later));
    Refusal {
        detail,
        bottlenecks,
        earliest_deadline,
        earliest_within_s: within.map(|seconds| seconds as u64),
        alternatives,
    }
}

/// Those that keep the deadline, or give it up.
fn other_alternatives(transfer: &Transfer, context: &PlanContext, request: &Request, later: Time) -> Vec<Alternative> {
    let fits = |request: Request| planner::admit(&context.calendar, &request, later).is_some();
    let mut found = Vec::new();
    let mut unlimited = transfer.clone();
    if unlimited.spec.max_rate.take().is_some()
        && super::request::request(&unlimited, request.paths.clone(), context).is_some_and(fits)
    {
        let lifted = transfer.is_booked().then_some(0);
        found.push(Alternative { description: "no limit on its rate".into(), change: json!({"max_rate_bps": lifted}) });
    }
    if transfer.is_booked() {
        return found;
    }
    let margins = &context.calendar.margins;
    let bytes = transfer.remaining().map_or(0, |(bytes, _)| bytes);
    let part = planner::room_for(&context.calendar, request, Layer::All, later) as f64 / request.bits as f64;
    let smaller = three_figures((bytes as f64 * part.min(1.0) * 0.999) as u64);
    if !transfer.progress.is_scanned()
        && smaller > 0
        && fits(Request { bits: margins.wire_bits(smaller, 0), ..request.clone() })
    {
        let description = format!("{} by the same deadline", format_size(smaller));
        found.push(Alternative { description, change: json!({"size_bytes": smaller}) });
    }
    found.push(without_deadline());
    found
}

fn without_deadline() -> Alternative {
    Alternative {
        description: "no deadline, on spare capacity".into(),
        change: json!({"deadline": null, "within_s": null}),
    }
}
