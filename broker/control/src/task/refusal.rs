//! Says why a request does not fit, and finds transfers like it that do.

use std::{collections::BTreeSet, time::Duration};

use chrono::{SubsecRound, TimeDelta};
use serde_json::json;
use spanlease_model::{
    Rate, Time,
    refusal::{Alternative, Refusal},
    units::{format_duration, format_size},
};
use spanlease_planner::{self as planner, Layer, Request, Resource, Shortfall, Slot};

use super::{Task, timestamp};
use crate::context::{ASSUMED_RATE, PlanContext};

/// The time that a refusal leaves for submitting one of its alternatives.
pub(crate) const TIME_TO_RESUBMIT: TimeDelta = TimeDelta::seconds(5);

/// Rounds down to what is shown, so that it can be typed back in.
pub(crate) fn three_figures(value: u64) -> u64 {
    let step = 10u64.pow(value.checked_ilog10().unwrap_or(0).saturating_sub(2));
    value / step * step
}

impl Task {
    /// The names of what is full, each once.
    fn name_bottlenecks(&self, full: &BTreeSet<Slot>, context: &PlanContext, now: Time) -> Vec<String> {
        let name = |slot: &Slot| match context.calendar.resource(*slot) {
            Resource::Link(hop) | Resource::Data(hop) | Resource::Floors(hop) => {
                let trouble = context.settings.trouble(&hop.link, now).map(|trouble| format!(" ({trouble})"));
                format!("link {}{}", hop.link, trouble.unwrap_or_default())
            }
            Resource::Gateway(id, _) | Resource::Storage(id, _) => {
                let name = if *id == self.source.endpoint { &self.source.name } else { &self.destination.name };
                let rate = context
                    .settings
                    .limits(*id)
                    .rate
                    .map_or(format!("{ASSUMED_RATE}, assumed"), |rate| rate.to_string());
                format!("endpoint {name} ({rate})")
            }
            Resource::Quota(id) => {
                format!("the tenant's quota of {}", context.settings.terms(*id).quota_bps.unwrap_or_default())
            }
        };
        Vec::from_iter(full.iter().map(name).collect::<BTreeSet<_>>())
    }

    /// What keeps a pair of a reservation out.
    pub fn name_shortfall(&self, shortfall: &Shortfall, context: &PlanContext, now: Time) -> Vec<String> {
        vec![match shortfall {
            Shortfall::NoPath => "the lack of a path in the topology".into(),
            Shortfall::OnlyShared => "a shared link on every path, on which nothing can be guaranteed".into(),
            Shortfall::NoController => {
                "a link with no controller on every path, where prefixes cannot be served".into()
            }
            Shortfall::TooFar(rtt) => {
                format!("the shortest round trip of {}", format_duration(Duration::from_micros(*rtt)))
            }
            Shortfall::NotDisjoint => "the lack of two paths that share no link or risk group".into(),
            Shortfall::Full(full, _) if full.is_empty() => "the rate that its paths have together".into(),
            Shortfall::Full(full, _) => return self.name_bottlenecks(full, context, now),
        }]
    }

    /// What keeps a transfer out.
    pub(super) fn name_obstacles(&self, request: &Request, context: &PlanContext, now: Time) -> Vec<String> {
        let full = self.name_bottlenecks(&planner::bottlenecks(&context.calendar, request, now), context, now);
        vec![match request.max_rate {
            _ if !full.is_empty() => return full,
            rate if u128::from(rate.0) >= 2 * request.bits => "the time to set up".into(),
            rate if rate == self.max_rate() => format!("the transfer's own limit of {rate}"),
            rate if self.status.ceiling.is_some_and(|(ceiling, _)| ceiling == rate) => {
                format!("a gateway that manages {rate}")
            }
            _ => "the endpoints' files per second".into(),
        }]
    }

    pub(super) fn refusal(&self, context: &PlanContext, request: &Request, now: Time) -> Refusal {
        if request.paths.iter().all(|way| way.cap.is_zero()) {
            let detail =
                "every path crosses a shared link, on which no deadline can be guaranteed; submit it without one";
            return Refusal { detail: detail.into(), alternatives: vec![without_deadline()], ..Refusal::default() };
        }
        let mut bottlenecks = self.name_obstacles(request, context, now);
        let troubled =
            self.allocations.iter().zip(&request.paths).filter(|(it, way)| way.cap < Rate::MAX && !it.retired);
        bottlenecks.extend(
            troubled
                .filter_map(|(it, _)| Some(format!("path {} ({})", it.route.label(), it.trouble(request.lead, now)?))),
        );

        // A new request has to scan again before it gets as far as this one, and a change has not.
        let asked = if self.is_booked() { now } else { self.created_at };
        let later = now + (now - asked) * 2 + TIME_TO_RESUBMIT;
        let from = asked.max(self.start());
        let within = planner::earliest_deadline(&context.calendar, request, later)
            .map(|deadline| (deadline - from).num_seconds() + 2);
        // A long deadline can spare a little more, for a person to type it in.
        let within = within.map(|seconds| seconds + (seconds / 200).min(60));
        let within = within.filter(|seconds| TimeDelta::seconds(*seconds) + (from - now) <= crate::FURTHEST);
        let earliest_deadline = within.map(|seconds| (from + TimeDelta::seconds(seconds)).trunc_subsecs(0));
        let volume = format_size(self.remaining().map_or(0, |(bytes, _)| bytes));
        let deadline = request.deadline.map(timestamp).unwrap_or_default();
        let mut detail =
            format!("{volume} cannot be guaranteed by {deadline}, because of {}", bottlenecks.join(" and "));
        let mut alternatives = Vec::new();
        if let (Some(deadline), Some(seconds)) = (earliest_deadline, within) {
            let within = format_duration(Duration::from_secs(seconds as u64));
            detail += &format!("; the earliest deadline that fits is {} (within {within})", timestamp(deadline));
            alternatives.push(Alternative {
                description: format!("a deadline of {}, which is within {within}", timestamp(deadline)),
                change: json!({"deadline": deadline, "within_s": null}),
            });
        }
        alternatives.extend(self.other_alternatives(context, request, later));
        Refusal {
            detail,
            bottlenecks,
            earliest_deadline,
            earliest_within_s: within.map(|seconds| seconds as u64),
            alternatives,
        }
    }

    /// Those that keep the deadline, or give it up.
    fn other_alternatives(&self, context: &PlanContext, request: &Request, later: Time) -> Vec<Alternative> {
        let fits = |request: Request| planner::admit(&context.calendar, &request, later).is_some();
        let mut found = Vec::new();
        let mut unlimited = self.clone();
        if let super::Kind::Transfer(spec) = &mut unlimited.kind
            && spec.max_rate.take().is_some()
            && unlimited.request(request.paths.clone(), context).is_some_and(fits)
        {
            let lifted = self.is_booked().then_some(0);
            found.push(Alternative {
                description: "no limit on its rate".into(),
                change: json!({"max_rate_bps": lifted}),
            });
        }
        if self.is_booked() {
            return found;
        }
        let margins = &context.calendar.margins;
        let bytes = self.remaining().map_or(0, |(bytes, _)| bytes);
        let part = planner::room_for(&context.calendar, request, Layer::All, later) as f64 / request.bits as f64;
        let smaller = three_figures((bytes as f64 * part.min(1.0) * 0.999) as u64);
        if !self.status.scanned
            && smaller > 0
            && fits(Request { bits: margins.wire_bits(smaller, 0), ..request.clone() })
        {
            let description = format!("{} by the same deadline", format_size(smaller));
            found.push(Alternative { description, change: json!({"size_bytes": smaller}) });
        }
        found.push(without_deadline());
        found
    }
}

fn without_deadline() -> Alternative {
    Alternative {
        description: "no deadline, on spare capacity".into(),
        change: json!({"deadline": null, "within_s": null}),
    }
}
