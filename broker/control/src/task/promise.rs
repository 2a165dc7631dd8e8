//! A transfer's promise: its admission, changes to it, and what is done when its booking falls short.

use chrono::TimeDelta;
use spanlease_api_types::{event::EventKind, quote::Quote, state::State, tariff::Price};
use spanlease_model::{Rate, Time, refusal::Refusal, units::MAX_BYTES};
use spanlease_planner::{self as planner, Booking, PathDemand, Request};

use super::{Kind, Task, timestamp};
use crate::context::{ASSUMED_FILES_PER_S, ASSUMED_RATE, PlanContext};

/// A guarantee is asked for this long, plus the controllers' lead time, before it starts.
pub(super) const LOOK_AHEAD: TimeDelta = TimeDelta::milliseconds(300);
/// An unfinished transfer this close to its deadline is at risk, whatever its booking says.
const LAST_MOMENT: TimeDelta = TimeDelta::milliseconds(500);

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

    /// `None` until its volume is known, and for any other kind of task.
    pub(super) fn request(&self, ways: Vec<PathDemand>, context: &PlanContext) -> Option<Request> {
        let (bytes, files) = self.remaining()?;
        let bits = context.calendar.margins.wire_bits(bytes, files);
        let declared = [&self.source, &self.destination].map(|end| context.settings.limits(end.endpoint).files_per_s);
        let files_per_s = declared.into_iter().map(|files| files.unwrap_or(ASSUMED_FILES_PER_S)).min()?;
        // No promise is faster than the endpoints can open and sync files.
        let by_files = Rate((bits * u128::from(files_per_s) / u128::from(files.max(1))).try_into().unwrap_or(u64::MAX));
        let measured = self.status.ceiling.map_or(Rate::MAX, |(rate, _)| rate);
        Some(Request {
            paths: ways,
            bits,
            max_rate: self.max_rate().min(by_files.max(Rate::MIN)).min(measured),
            start: self.start(),
            deadline: self.deadline().filter(|_| !self.status.late),
            lead: self.lead(&context.settings),
        })
    }

    fn safe_request(&self, context: &mut PlanContext, now: Time) -> Option<Request> {
        let ways = self.safe_ways(context, now);
        self.request(ways, context)
    }

    /// Refuses a transfer that would not fit even if it could begin now. One that would is promised nothing yet.
    pub fn try_out(&mut self, context: &mut PlanContext, now: Time) {
        let (mut trial, mark) = (self.clone(), context.calendar.mark());
        trial.decide(context, now);
        context.calendar.undo(mark);
        trial.status.refusal.into_iter().for_each(|refusal| self.refuse(refusal, now));
    }

    /// Admits or refuses a transfer whose volume has become known.
    pub fn decide(&mut self, context: &mut PlanContext, now: Time) {
        if self.verifies() && !self.allocations.is_empty() {
            return;
        }
        let mark = context.calendar.mark();
        match self.promise(context, now) {
            Ok(None) => {}
            Ok(Some(_)) if self.transfer().is_some_and(|spec| spec.dry_run) => {
                context.calendar.undo(mark);
                self.booking = Booking::default();
                self.end_dry_run("nothing was booked or copied", now);
            }
            Ok(Some(promise)) => {
                self.status.state = State::Scheduled;
                self.note(EventKind::Admitted, promise, now);
            }
            Err(refusal) => self.refuse(refusal, now),
        }
    }

    /// For one that fits. It ends as the real transfer would.
    pub(super) fn end_dry_run(&mut self, untouched: &str, now: Time) {
        match self.files().failed {
            0 => self.enter(State::Succeeded, format!("it would be admitted; {untouched}"), now),
            failed => {
                self.enter(State::Partial, format!("it would be admitted, and {failed} would fail; {untouched}"), now)
            }
        }
    }

    /// Books and quotes the transfer, and returns the promise in words. `None` while its volume is unknown.
    fn promise(&mut self, context: &mut PlanContext, now: Time) -> Result<Option<String>, Refusal> {
        if self.allocations.iter().all(|allocation| allocation.retired) {
            let detail =
                format!("the topology has no path from site {} to site {}", self.source.site, self.destination.site);
            return Err(Refusal { detail, ..Refusal::default() });
        }
        let mut ways = self.safe_ways(context, now);
        if ways.iter().all(|way| way.cap.is_zero()) {
            // With every path in trouble, the promise goes by the topology, and is at risk until one recovers.
            ways = self.ways(&mut context.calendar, |it| {
                if it.route.is_shared() || it.retired { Rate::ZERO } else { Rate::MAX }
            });
        }
        let Some(request) = self.request(ways, context) else { return Ok(None) };
        let everywhere = Request {
            paths: self.open_ways(&mut context.calendar, request.lead, now),
            deadline: None,
            ..request.clone()
        };
        let booking = match planner::fit(&mut context.calendar, self.id, &request, now) {
            Some(booking) => booking,
            None if self.needs_no_bandwidth() => Booking::default(),
            None => return Err(self.refusal(context, &request, now)),
        };
        context.calendar.remove(self.id);
        let guaranteed_finish = booking.end().filter(|_| booking.bits_after(now) >= request.bits);
        let soonest = planner::finish_soonest(&context.calendar, &everywhere, now).and_then(|booking| booking.end());
        self.meter.price =
            context.settings.tariff(self.tenant.id).map(|tariff| tariff.per_terabyte(self.seconds_given()));
        let quote = Quote {
            guaranteed_finish,
            earliest_finish: soonest.into_iter().chain(guaranteed_finish).min(),
            peak_rate_bps: booking.peak(),
            profile: booking.profile(),
            price: self.price(context),
            assumptions: self.assumptions(context),
        };
        let promise = match guaranteed_finish.filter(|_| request.deadline.is_some()) {
            Some(finish) => format!("up to {} booked, to finish by {}", quote.peak_rate_bps, timestamp(finish)),
            None => format!("a floor of {} booked", quote.peak_rate_bps),
        };
        (self.status.quote, self.booking) = (Some(quote), booking);
        self.judge(None, now);
        self.book(context, now);
        Ok(Some(promise))
    }

    fn assumptions(&self, context: &PlanContext) -> Vec<String> {
        let assumed = |end: &super::End| {
            let limits = context.settings.limits(end.endpoint);
            let parts = [
                limits.rate.is_none().then(|| ASSUMED_RATE.to_string()),
                limits.files_per_s.is_none().then(|| format!("{ASSUMED_FILES_PER_S} files/s")),
            ];
            let parts: Vec<String> = parts.into_iter().flatten().collect();
            (!parts.is_empty()).then(|| format!("endpoint {} is assumed to manage {}", end.name, parts.join(" and ")))
        };
        [&self.source, &self.destination].into_iter().filter_map(assumed).collect()
    }

    /// Gives a transfer other terms. After an error, the task and the calendar must both be rolled back.
    pub fn amend(
        &mut self,
        deadline: Option<Time>,
        max_rate: Option<Option<Rate>>,
        context: &mut PlanContext,
        now: Time,
    ) -> Result<(), Refusal> {
        let Kind::Transfer(spec) = &mut self.kind else { return Ok(()) };
        (spec.deadline, spec.max_rate) = (deadline.or(spec.deadline), max_rate.unwrap_or(spec.max_rate));
        self.status.late &= deadline.is_none();
        let deadline = deadline.map(|deadline| format!("the deadline is now {}", timestamp(deadline)));
        let limit = max_rate.map(|rate| {
            rate.map_or("the rate has no limit now".into(), |rate| format!("the rate is now at most {rate}"))
        });
        let mut changes: Vec<String> = deadline.into_iter().chain(limit).collect();
        if self.is_booked() {
            self.follow_topology(context, now);
            context.calendar.remove(self.id);
            changes.extend(self.promise(context, now)?);
        }
        self.note(EventKind::Changed, changes.join("; "), now);
        Ok(())
    }

    pub(super) fn watch_deadline(&mut self, now: Time) {
        let Some(deadline) = self.deadline().filter(|_| !self.status.late) else { return };
        if self.status.risk.is_none() && now + LAST_MOMENT >= deadline {
            self.judge(Some("it has not finished, and its deadline is about to pass".into()), now);
        }
        if now > deadline {
            (self.status.late, self.status.rebooked_at, self.booking) = (true, None, Booking::default());
            self.note(EventKind::Late, "the deadline has passed; the transfer goes on with spare capacity", now);
        }
    }

    /// Prices a transfer again if its scan has found more than was stated.
    pub(super) fn watch_volume(&mut self, context: &PlanContext, now: Time) {
        let (Kind::Transfer(spec), Some(scan)) = (&mut self.kind, self.status.first_scan) else { return };
        if spec.stated_bytes.take_if(|stated| *stated < scan.needed_bytes).is_some() {
            let price = self.price(context);
            let priced = price.as_ref().map(|price| format!(", so the price is {price}")).unwrap_or_default();
            self.status.quote.iter_mut().for_each(|quote| quote.price = price.clone());
            self.note(EventKind::Changed, format!("the scan found more than the stated size{priced}"), now);
        }
    }

    fn price(&self, context: &PlanContext) -> Option<Price> {
        let bytes = self
            .status
            .first_scan
            .map(|scan| scan.needed_bytes.min(MAX_BYTES))
            .or(self.remaining().map(|(bytes, _)| bytes))?;
        Some(context.settings.tariff(self.tenant.id)?.of_transfer(bytes, self.seconds_given()))
    }

    /// From its start to its deadline.
    pub fn seconds_given(&self) -> Option<u64> {
        Some((self.deadline()? - self.created_at.max(self.start())).as_seconds_f64().round() as u64)
    }

    /// It cannot send, and so must not keep the present from others.
    fn is_stopped(&self) -> bool {
        self.status.held_back || self.is_stalled()
    }

    /// Whether the booking has stopped matching the work that is left.
    pub(super) fn is_behind(&self, context: &PlanContext, now: Time) -> bool {
        let Some(request) = self.request(Vec::new(), context) else { return false };
        if request.deadline.is_none() && self.is_stopped() {
            return self.booking.end().is_some();
        }
        if request.deadline.is_none() && self.booking.end() > Some(now + TimeDelta::minutes(1)) {
            return false;
        }
        // Reports lag by up to a second, which must not look like falling behind.
        let slack = self.booking.at(now).map_or(0, |segment| u128::from(segment.total().0));
        // What is left may be mostly small files, or a disk slow, so that the booked rate cannot be used.
        let too_fast = self.booking.peak().0 / 5 * 4 > request.max_rate.0;
        self.booking.bits_after(now) + slack < request.bits || too_fast
    }

    pub(super) fn trim(&mut self, context: &mut PlanContext, now: Time) {
        let Some(request) = self.request(Vec::new(), context) else { return };
        // In steps, since each one means a new grant if the guarantee has begun.
        let kept = request.bits + self.booking.lost_to(request.handover(&context.calendar.margins));
        if self.booking.bits_after(now) > kept + kept / 20 {
            self.booking = self.booking.trimmed(kept, now, now + request.lead + LOOK_AHEAD);
            self.book(context, now);
        }
    }

    /// It uses up its guard if it must.
    pub(super) fn rebook_transfer(&mut self, context: &mut PlanContext, now: Time) -> bool {
        let Some(request) = self.safe_request(context, now) else { return true };
        let stopped = self.is_stopped();
        if stopped && request.deadline.is_none() {
            self.booking = Booking::default();
            return true;
        }
        let in_time = |booking: &Booking| !stopped && booking.end().map(|end| end + LAST_MOMENT) <= request.deadline;
        let booking = planner::fit(&mut context.calendar, self.id, &request, now)
            .or_else(|| planner::finish_soonest(&context.calendar, &request, now).filter(in_time))
            .or(self.needs_no_bandwidth().then(Booking::default));
        booking.map(|booking| self.booking = booking).is_some()
    }

    /// Returns the new estimate in words.
    pub(super) fn salvage_transfer(&mut self, context: &mut PlanContext, now: Time) -> String {
        let soonest = self
            .safe_request(context, now)
            .and_then(|request| planner::finish_soonest(&context.calendar, &request, now));
        self.status.estimate = soonest.as_ref().and_then(Booking::end);
        let estimate = match self.status.estimate {
            Some(end) => format!("it can finish by {}", timestamp(end + TimeDelta::milliseconds(999))),
            None => "there is no estimate until a path has capacity again".into(),
        };
        // Beyond its deadline it was promised nothing.
        let until = self.deadline().filter(|_| !self.is_stopped()).unwrap_or(now);
        self.booking = soonest.unwrap_or_default().until(until);
        estimate
    }
}
