//! Says why a transfer does not fit, and finds transfers like it that do.

use std::time::Duration;

use chrono::{SubsecRound, TimeDelta};
use serde_json::json;
use spanlease_model::{
    Rate, Time,
    refusal::{Alternative, Constraint, Refusal},
    units::{format_duration, format_size},
};
use spanlease_planner::{self as planner, Layer, Request};

use super::{
    Transfer, TransferSpec, limits,
    request::{safe_request, time_to_scan},
};
use crate::{
    context::PlanContext,
    lifecycle::timestamp,
    task::{Booked, Reconcile, TIME_TO_RESUBMIT, causes_of_risk, three_figures},
};

/// Why a promise that was made can no longer be kept.
pub(super) fn cause_of_risk(transfer: &Transfer, context: &mut PlanContext, now: Time) -> String {
    let ceiling = transfer.throughput.ceiling();
    let slowed =
        ceiling.map(|(rate, cause)| format!("the {} manages only {rate}", cause.to_string().replace('_', " ")));
    let stalled =
        transfer.fanout.as_ref().map_or_else(|| transfer.waits.stalls().collect(), |it| it.troubles().collect());
    causes_of_risk(&transfer.task, (stalled, slowed), context, now).unwrap_or_else(|| {
        let obstacles =
            safe_request(transfer, context, now).map(|it| names(&limits::of_refusal(transfer, &it, context, now)));
        format!("it no longer fits, because of {}", obstacles.unwrap_or_default().join(" and "))
    })
}

fn names(limits: &[Constraint]) -> Vec<String> {
    limits.iter().map(|limit| limit.what.clone()).collect()
}

/// The same request if it were submitted again at `submitted`, and when that would be decided.
fn again(transfer: &Transfer, request: &Request, submitted: Time, context: &PlanContext, now: Time) -> (Request, Time) {
    if transfer.is_booked() {
        return (request.clone(), submitted);
    }
    // A new request has to scan again before it gets as far as this one, and a change has not.
    let start = submitted.max(transfer.start()) + time_to_scan(transfer, context);
    (Request { start, ..request.clone() }, submitted + (now - transfer.header().created_at) * 2)
}

/// The earliest deadline that fits if it is submitted again within a few seconds: as a time, and as a number of seconds.
fn earliest(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> Option<(Time, i64)> {
    let needs = |submitted: Time| {
        let (request, decided) = again(transfer, request, submitted, context, now);
        let deadline = planner::earliest_deadline(&context.calendar, &request, decided)?;
        // A long deadline can spare a little more, for a person to type it in.
        let deadline = deadline + ((deadline - submitted.max(transfer.start())) / 200).min(TimeDelta::minutes(1));
        Some((deadline, deadline - submitted.max(transfer.start())))
    };
    let ((_, at_once), (deadline, later)) = (needs(now)?, needs(now + TIME_TO_RESUBMIT)?);
    // Where the calendar changes meanwhile, only the later deadline is sure to fit.
    let is_even = (at_once - later).abs() < TimeDelta::milliseconds(500);
    let within = if is_even { at_once.max(later) } else { deadline - now.max(transfer.start()) };
    let rounding = TimeDelta::milliseconds(999);
    (deadline - now <= crate::FURTHEST)
        .then(|| ((deadline + rounding).trunc_subsecs(0), (within + rounding).num_seconds()))
}

pub(super) fn explain(transfer: &Transfer, request: &Request, context: &mut PlanContext, now: Time) -> Refusal {
    if request.paths.iter().all(|path| path.cap.is_zero()) {
        let detail = "every path crosses a shared link, on which no deadline can be guaranteed without a forecast of its traffic; submit it without one";
        return Refusal { detail: detail.into(), alternatives: vec![without_deadline()], ..Refusal::default() };
    }
    let limits = limits::of_refusal(transfer, request, context, now);
    let mut bottlenecks = names(&limits);
    let troubled =
        transfer.task.allocations.iter().zip(&request.paths).filter(|(it, path)| path.cap < Rate::MAX && !it.retired);
    bottlenecks.extend(
        troubled.filter_map(|(it, _)| Some(format!("path {} ({})", it.route.label(), it.trouble(request.lead, now)?))),
    );

    let (earliest_deadline, within) = earliest(transfer, request, context, now).unzip();
    let volume = format_size(transfer.remaining().map_or(0, |left| left.bytes));
    let deadline = request.deadline.map(timestamp).unwrap_or_default();
    let mut detail = format!("{volume} cannot be guaranteed by {deadline}, because of {}", bottlenecks.join(" and "));
    let mut alternatives = Vec::new();
    if let (Some(deadline), Some(seconds)) = (earliest_deadline, within) {
        let within = format_duration(Duration::from_secs(seconds as u64));
        detail += &format!("; the earliest deadline that fits is {} (or within {within})", timestamp(deadline));
        alternatives.push(Alternative {
            description: format!("a deadline of {}, or within {within}", timestamp(deadline)),
            change: json!({"deadline": deadline, "within_s": null}),
        });
    }
    alternatives.extend(other_alternatives(transfer, context, request, now));
    Refusal {
        detail,
        bottlenecks,
        earliest_deadline,
        earliest_within_s: within.map(|seconds| seconds as u64),
        alternatives,
        limits: limits.into(),
    }
}

/// Those that keep the deadline, or give it up.
fn other_alternatives(
    transfer: &Transfer,
    context: &mut PlanContext,
    request: &Request,
    now: Time,
) -> Vec<Alternative> {
    let fits = |other: &Transfer, context: &mut PlanContext| {
        let Some(other_request) = safe_request(other, context, now) else { return false };
        let (again, decided) = again(other, &other_request, now + TIME_TO_RESUBMIT, context, now);
        planner::admit(&context.calendar, &again, decided).is_some()
    };
    let (mut found, mut other) = (Vec::new(), transfer.clone());
    if other.spec.max_rate.take().is_some() && fits(&other, context) {
        let lifted = transfer.is_booked().then_some(0);
        found.push(Alternative { description: "no limit on its rate".into(), change: json!({"max_rate_bps": lifted}) });
    }
    if transfer.is_booked() {
        return found;
    }
    let (again, decided) = again(transfer, request, now + TIME_TO_RESUBMIT, context, now);
    let part = planner::room_for(&context.calendar, &again, Layer::All, decided) as f64 / request.bits as f64;
    let smaller =
        three_figures((transfer.remaining().map_or(0, |left| left.bytes) as f64 * part.min(1.0) * 0.999) as u64);
    other.spec = TransferSpec { stated_bytes: Some(smaller), ..transfer.spec.clone() };
    if !transfer.progress.is_scanned() && smaller > 0 && fits(&other, context) {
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
