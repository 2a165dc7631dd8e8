//! A transfer's promise: its admission, the upkeep of its booking, and its claim on capacity now.

use std::collections::BTreeSet;

use chrono::{SecondsFormat, SubsecRound, TimeDelta};
use spanlease_model::{
    Rate, Time,
    transfer::{EventKind, Quote, Refusal, State},
    units::{format_duration, format_size},
};

use super::{Allocation, Task};
use crate::planner::{self, Booking, Calendar, Claim, Request, Resource, Way};

/// What an endpoint is taken to manage when nobody has declared it.
const ASSUMED_RATE: Rate = Rate::mbit(10_000);
const ASSUMED_FILES_PER_S: u32 = 2000;
/// The time that a refusal leaves for submitting its earliest deadline.
const TIME_TO_RESUBMIT: TimeDelta = TimeDelta::seconds(5);
const REBOOK_EVERY: TimeDelta = TimeDelta::seconds(1);
/// A guarantee is asked for this long, plus the controllers' lead time, before it starts.
const LOOK_AHEAD: TimeDelta = TimeDelta::milliseconds(300);

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct EndpointLimits {
    pub(crate) rate: Option<Rate>,
    pub(crate) files_per_s: Option<u32>,
}

impl EndpointLimits {
    pub(crate) fn rate_or_assumed(&self) -> Rate {
        self.rate.unwrap_or(ASSUMED_RATE)
    }
}

fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

fn refusal_because(detail: String) -> Refusal {
    Refusal { detail, bottlenecks: Vec::new(), earliest_deadline: None, earliest_within_s: None }
}

impl Task {
    pub(super) fn max_rate(&self) -> Rate {
        self.transfer().and_then(|spec| spec.max_rate).unwrap_or(Rate::MAX)
    }

    /// The bytes and files still to copy, once that is known.
    pub(super) fn remaining(&self) -> Option<(u64, u64)> {
        self.status.remaining.or(self.transfer()?.stated_bytes.map(|bytes| (bytes, 0)))
    }

    /// Only directories and empty files are left, which need no more than the control rate.
    pub(super) fn needs_no_bandwidth(&self) -> bool {
        self.status.scanned && self.status.tally.needed_bytes == 0 && self.status.tally.needed_files < 1000
    }

    fn request(&self, ways: Vec<Way>, limits: [EndpointLimits; 2], lead: TimeDelta) -> Option<Request> {
        let (bytes, files) = self.remaining()?;
        let bits = planner::wire_bits(bytes, files);
        let files_per_s = limits.iter().map(|limits| limits.files_per_s.unwrap_or(ASSUMED_FILES_PER_S)).min()?;
        // No promise is faster than the endpoints can open and sync files.
        let by_files = Rate((bits * u128::from(files_per_s) / u128::from(files.max(1))).try_into().unwrap_or(u64::MAX));
        Some(Request {
            ways,
            bits,
            max_rate: self.max_rate().min(by_files.max(Rate::MIN)),
            deadline: self.deadline(),
            lead,
        })
    }

    /// Admits or refuses a transfer whose volume has become known.
    pub(crate) fn decide(&mut self, calendar: &mut Calendar, limits: [EndpointLimits; 2], lead: TimeDelta, now: Time) {
        let mut ways = self.ways(|allocation| allocation.promise_limit(lead, now));
        if ways.iter().all(|way| way.cap.is_zero()) {
            // With every path in trouble, the promise goes by the topology, and is at risk until one recovers.
            ways = self.ways(
                |allocation| if allocation.route.is_shared() || allocation.retired { Rate::ZERO } else { Rate::MAX },
            );
        }
        if self.allocations.iter().all(|allocation| allocation.retired) {
            let detail =
                format!("the topology has no path from site {} to site {}", self.source.site, self.destination.site);
            return self.refuse(refusal_because(detail), now);
        }
        let Some(request) = self.request(ways, limits, lead) else { return };
        let outcome = match planner::admit(calendar, &request, now) {
            Err(_) if self.needs_no_bandwidth() => Ok(Booking::default()),
            Err(_) if request.ways.iter().all(|way| way.cap.is_zero()) => Err(refusal_because(
                "every path crosses a shared link, on which no deadline can be guaranteed; submit it without one"
                    .into(),
            )),
            outcome => {
                outcome.map_err(|refusal| self.explain(&refusal.bottlenecks, refusal.needs, &request, limits, now))
            }
        };
        let booking = match outcome {
            Ok(booking) => booking,
            Err(refusal) => return self.refuse(refusal, now),
        };
        let everywhere = Request { ways: self.ways(|allocation| allocation.share_limit(lead, now)), ..request.clone() };
        let quote = Quote {
            guaranteed_finish: booking.end().filter(|_| booking.bits_after(now) >= request.bits),
            earliest_finish: planner::finish_soonest(calendar, &everywhere, now).and_then(|booking| booking.end()),
            peak_rate_bps: booking.peak(),
            assumptions: self.assumptions(limits),
        };
        let promise = match quote.guaranteed_finish.filter(|_| request.deadline.is_some()) {
            Some(finish) => format!("up to {} booked, to finish by {}", quote.peak_rate_bps, timestamp(finish)),
            None => format!("a floor of {} booked", quote.peak_rate_bps),
        };
        self.status.quote = Some(quote);
        if self.transfer().is_some_and(|spec| spec.dry_run) {
            return self.enter(State::Succeeded, "it would be admitted; nothing was booked or copied", now);
        }
        calendar.add(&request.ways, &booking);
        self.booking = booking;
        self.status.state = State::Scheduled;
        self.note(EventKind::Admitted, promise, now);
    }

    fn assumptions(&self, limits: [EndpointLimits; 2]) -> Vec<String> {
        let assumed = |(name, limits): (_, EndpointLimits)| {
            let parts = [
                limits.rate.is_none().then(|| ASSUMED_RATE.to_string()),
                limits.files_per_s.is_none().then(|| format!("{ASSUMED_FILES_PER_S} files/s")),
            ];
            let parts: Vec<String> = parts.into_iter().flatten().collect();
            (!parts.is_empty()).then(|| format!("endpoint {name} is assumed to manage {}", parts.join(" and ")))
        };
        [&self.source.name, &self.destination.name].into_iter().zip(limits).filter_map(assumed).collect()
    }

    fn refuse(&mut self, refusal: Refusal, now: Time) {
        self.enter(State::Refused, refusal.detail.clone(), now);
        self.status.refusal = Some(refusal);
    }

    fn explain(
        &self,
        full: &BTreeSet<Resource>,
        needs: Option<TimeDelta>,
        request: &Request,
        limits: [EndpointLimits; 2],
        now: Time,
    ) -> Refusal {
        let endpoint = |name, limits: EndpointLimits| {
            format!(
                "endpoint {name} ({}{})",
                limits.rate_or_assumed(),
                if limits.rate.is_none() { ", assumed" } else { "" }
            )
        };
        let name = |resource: &Resource| match resource {
            Resource::Link(hop) | Resource::Data(hop) => format!("link {}", hop.link),
            Resource::Sending(_) => endpoint(&self.source.name, limits[0]),
            Resource::Receiving(_) => endpoint(&self.destination.name, limits[1]),
        };
        let troubled =
            self.allocations.iter().zip(&request.ways).filter(|(it, way)| way.cap < Rate::MAX && !it.retired);
        let troubled = troubled.map(|(it, _)| format!("path {} ({})", it.route.label(), trouble(it)));
        let mut bottlenecks: Vec<String> =
            full.iter().map(name).chain(troubled).collect::<BTreeSet<_>>().into_iter().collect();
        if full.is_empty() {
            bottlenecks.push(match request.max_rate {
                rate if u128::from(rate.0) >= 2 * request.bits => "the time to set up".into(),
                rate if rate == self.max_rate() => format!("the transfer's own limit of {rate}"),
                _ => "the endpoints' files per second".into(),
            });
        }
        // A new request has to scan again before it gets as far as this one.
        let scan = now - self.created_at;
        let within = needs.map(|needs| (needs + scan * 2 + TIME_TO_RESUBMIT).num_seconds() + 1);
        let earliest_deadline = within.map(|seconds| (self.created_at + TimeDelta::seconds(seconds)).trunc_subsecs(0));
        let volume = format_size(self.remaining().map_or(0, |(bytes, _)| bytes));
        let mut detail = format!(
            "{volume} cannot be guaranteed by {}, because of {}",
            request.deadline.map(timestamp).unwrap_or_default(),
            bottlenecks.join(" and ")
        );
        if let (Some(deadline), Some(seconds)) = (earliest_deadline, within) {
            let within = format_duration(std::time::Duration::from_secs(seconds as u64));
            detail += &format!("; the earliest deadline that fits is {} (within {within})", timestamp(deadline));
        }
        Refusal { detail, bottlenecks, earliest_deadline, earliest_within_s: within.map(|seconds| seconds as u64) }
    }

    /// Shrinks the booking as work is done early, and plans again when it no longer covers what is left.
    pub(crate) fn maintain(
        &mut self,
        calendar: &mut Calendar,
        limits: [EndpointLimits; 2],
        lead: TimeDelta,
        now: Time,
    ) {
        if !self.status.late && self.deadline().is_some_and(|deadline| now > deadline) {
            self.status.late = true;
            self.note(EventKind::Late, "the deadline has passed; the transfer goes on", now);
        }
        let Some(mut request) = self.request(self.ways(|allocation| allocation.promise_limit(lead, now)), limits, lead)
        else {
            return;
        };
        request.deadline = request.deadline.filter(|_| !self.status.late);
        let unsound = !self.booking.fits(&request.ways, now) || calendar.overbooks(&request.ways, &self.booking);
        // Reports lag by up to a second, which must not look like falling behind.
        let slack = self.booking.at(now).map_or(0, |_| u128::from(self.booking.peak().0)) + request.bits / 100;
        let short = self.booking.bits_after(now) + slack < request.bits;
        // What is left may be mostly small files, which the endpoints cannot take at the booked rate.
        let too_fast = self.booking.peak().0 / 5 * 4 > request.max_rate.0;
        let rested = self.status.rebooked_at.is_none_or(|at| now >= at + REBOOK_EVERY);

        let booking = if unsound || (rested && (short || too_fast || self.status.risk.is_some())) {
            calendar.remove(&request.ways, &self.booking);
            self.status.rebooked_at = Some(now);
            let outcome = planner::rebook(calendar, &request, now);
            self.judge_risk(outcome.as_ref().err(), now);
            outcome.unwrap_or_else(|best| best)
        } else if self.booking.segments().first().is_some_and(|first| first.start > now + lead + LOOK_AHEAD) {
            // A guarantee that has begun is left alone, or it would stop and start with every report.
            calendar.remove(&request.ways, &self.booking);
            self.booking.trimmed(request.bits.max(u128::from(self.booking.peak().0) / 2))
        } else {
            return;
        };
        calendar.add(&request.ways, &booking);
        self.booking = booking;
    }

    /// `best` is the best booking left, if none meets the deadline.
    fn judge_risk(&mut self, best: Option<&Booking>, now: Time) {
        let risk = best.filter(|_| !self.needs_no_bandwidth()).map(|best| {
            let troubles: Vec<String> = self
                .allocations
                .iter()
                .filter(|it| !it.retired)
                .map(|it| (it, trouble(it)))
                .filter(|(_, trouble)| !trouble.is_empty())
                .map(|(it, trouble)| format!("{}: {trouble}", it.route.label()))
                .collect();
            let cause = if troubles.is_empty() {
                "the work left no longer fits before the deadline".into()
            } else {
                troubles.join("; ")
            };
            best.end().map_or(cause.clone(), |end| format!("{cause}; it can finish by {}", timestamp(end)))
        });
        match (&self.status.risk, &risk) {
            (None, Some(risk)) => self.note(EventKind::AtRisk, risk.clone(), now),
            (Some(_), None) if !self.status.late => {
                self.note(EventKind::OnTrack, "the deadline is guaranteed again", now)
            }
            _ => {}
        }
        self.status.risk = risk;
    }

    pub(crate) fn claim(&self, lead: TimeDelta, now: Time) -> Claim {
        let active = !self.is_final() && self.status.waiting_for.is_none();
        let working = active && self.status.quote.is_some() && !self.needs_no_bandwidth();
        let booked = |allocation: &Allocation, until| {
            if working { self.booking.peak_on(allocation.id, now, until) } else { Rate::ZERO }
        };
        Claim {
            tenant: self.tenant.id,
            deadline: self.deadline(),
            ways: self.ways(|allocation| if active { allocation.share_limit(lead, now) } else { Rate::ZERO }),
            due: self.allocations.iter().map(|allocation| booked(allocation, now)).collect(),
            next: self
                .allocations
                .iter()
                .map(|it| booked(it, now + lead + LOOK_AHEAD).max(it.probe_rate(!self.status.scanned)))
                .collect(),
            max_rate: self.max_rate(),
            elastic: working && !self.status.unattended && self.status.remaining.is_some(),
        }
    }

    /// Derives the state of an admitted transfer from what it has been granted.
    pub(crate) fn settle_state(&mut self, now: Time) {
        if self.status.quote.is_none() {
            return;
        }
        let (state, message) = match &self.status.waiting_for {
            Some(end) => (State::Paused, format!("waiting for the agent of {end}")),
            None if self.needs_no_bandwidth() || self.allocations.iter().any(Allocation::carries_data) => {
                (State::Running, "bandwidth is in force".into())
            }
            None => (State::Scheduled, "waiting for bandwidth".into()),
        };
        self.enter(state, message, now);
    }
}

/// Why less than usual can be promised on a path. Empty if nothing is wrong.
fn trouble(allocation: &Allocation) -> String {
    match allocation.controller_error() {
        Some(error) => error.clone(),
        None if allocation.route.is_shared() => "shared".into(),
        None if allocation.down_since.is_some() => "down".into(),
        None if allocation.health.state == spanlease_model::transfer::PathState::Degraded => "degraded".into(),
        None if allocation.provisions.iter().any(|provision| !provision.is_settled()) => {
            "its controller has not confirmed".into()
        }
        None => String::new(),
    }
}
