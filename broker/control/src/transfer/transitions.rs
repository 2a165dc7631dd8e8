//! Every change to a transfer: on a request, on its agents' reports, and in a step of the reconciler.

use chrono::TimeDelta;
use rand::Rng;
use spanlease_api_types::{event::EventKind, sharing::Permission, state::State};
use spanlease_model::{
    Name, Rate, Time,
    path_health::PathState,
    problem::{Code, Failure},
    progress::FileCounts,
    refusal::Refusal,
    units::format_size,
};
use spanlease_planner::{Booking, Claim, Entry};
use spanlease_protocol::message::{Report, Stage};

use super::{
    ReservationOffer, Transfer, TransferSpec,
    admission::{self, LAST_MOMENT},
    liveness::{self, SCAN_WAITS},
    refusal,
    request::{self, request},
    view::derive_state,
};
use crate::{
    agents::{AgentSnapshot, AgentState, Member, Reports},
    allocation::{LeaseTerms, Round, Targets},
    context::PlanContext,
    header::Header,
    lifecycle::{Action, timestamp},
    task::{Booked, Observation, Reconcile, Task, blocked_ports, too_many_interruptions},
};

/// Its state and its end.
impl Transfer {
    pub(crate) fn new(header: Header, spec: TransferSpec, rng: &mut impl Rng) -> Self {
        let (promise, progress, throughput, waits) = Default::default();
        Self { task: Task::new(header, false, rng), spec, promise, progress, throughput, waits }
    }

    fn enter(&mut self, state: State, message: impl Into<String>, now: Time) {
        if self.task.enter(state, message, now) {
            self.on_ended(now);
        }
    }

    fn fail(&mut self, failure: Failure, now: Time) {
        if self.task.fail(failure, now) {
            self.on_ended(now);
        }
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, now: Time) {
        self.enter(State::Refused, refusal.detail.clone(), now);
        self.promise.refusal = Some(refusal);
    }

    fn on_ended(&mut self, now: Time) {
        self.promise.late |= self.promise.quote.is_some() && self.spec.deadline.is_some_and(|deadline| now > deadline);
        self.throughput.on_ended();
    }

    fn update_state(&mut self, now: Time) {
        let (state, message) = derive_state(self, now);
        self.enter(state, message, now);
    }

    /// Asking twice changes nothing.
    pub(crate) fn act(&mut self, action: Action, who: &str, now: Time) {
        if !matches!(action, Action::Pause | Action::Resume) {
            return self.enter(State::Cancelled, format!("cancelled by {who}"), now);
        }
        self.task.set_paused(action == Action::Pause);
        self.task.guarantee.rebook_soon();
        self.update_state(now);
    }

    /// Call this after each change, before it is stored. What a reservation carries is counted there.
    pub(crate) fn update_meter(&mut self, now: Time) {
        if !self.spec.dry_run && !self.spec.verify && self.has_own_paths() {
            self.task.meter_grant(self.progress.transferred_bytes(), now);
        }
    }

    /// The host of its inbox now allows this.
    pub(crate) fn follow_inbox(&mut self, allowed: Permission, now: Time) {
        // Agents plan what to replace when they begin, so a transfer that has begun gains nothing, and stops if it loses.
        let (before, begun) = (self.header().destination.allowed, self.task.issued().is_some());
        self.task.header.destination.allowed = if begun { allowed.min(before) } else { allowed };
        self.check_inbox(now);
        if begun && allowed < Permission::Replace && before >= Permission::Replace && !self.spec.verify {
            let cause = "the inbox's host no longer allows replacing; run it again to add the files that are missing";
            self.fail(Failure::new(Code::Forbidden, cause), now);
        }
    }

    /// Fails a mirror that may not delete. A verification only counts what it would delete.
    fn check_inbox(&mut self, now: Time) {
        if let Err(failure) = self.header().destination.check_deletion(self.spec.options.delete && !self.spec.verify) {
            self.fail(failure, now);
        }
    }

    /// `overlap` names the transfer that has to end first. With none, this one may take the lock on its trees.
    pub(crate) fn queue_behind(&mut self, overlap: Option<&str>, now: Time) {
        if overlap.is_none() && self.waits.is_queued() {
            self.task.pairing.begin_attempt_at(now);
            self.task.guarantee.rebook_soon();
        }
        let missed = self.promise.quote.is_none() && self.spec.deadline.is_some_and(|deadline| now > deadline);
        if let Some(overlap) = overlap.filter(|_| missed) {
            let detail = format!("its deadline passed while it waited for {overlap}");
            self.refuse(Refusal { detail, ..Refusal::default() }, now);
        }
        self.waits.set_queued(overlap);
    }
}

/// Its promise.
impl Transfer {
    /// Admits or refuses it, if its volume is known.
    pub(crate) fn decide(&mut self, context: &mut PlanContext, now: Time) {
        if self.spec.verify && !self.task.allocations.is_empty() {
            return;
        }
        let mark = context.calendar.mark();
        match self.make_promise(context, now) {
            Ok(None) => {}
            Ok(Some(_)) if self.spec.dry_run => {
                context.calendar.undo(mark);
                self.task.guarantee.set_booking(Booking::default());
                self.end_dry_run("nothing was booked or copied", now);
            }
            Ok(Some(promise)) => self.on_admitted(promise, now),
            Err(refusal) => self.refuse(refusal, now),
        }
    }

    /// For a new one that has to wait. It is refused if it would not fit even now, and otherwise promised nothing yet.
    pub(crate) fn decide_queued(&mut self, overlap: &str, context: &mut PlanContext, now: Time) {
        let (mut trial, mark) = (self.clone(), context.calendar.mark());
        trial.decide(context, now);
        context.calendar.undo(mark);
        trial.promise.refusal.into_iter().for_each(|refusal| self.refuse(refusal, now));
        self.queue_behind(Some(overlap), now);
        self.update_state(now);
    }

    /// Gives it other terms. After an error, it and the calendar must both be rolled back.
    pub(crate) fn amend(
        &mut self,
        deadline: Option<Time>,
        max_rate: Option<Option<Rate>>,
        context: &mut PlanContext,
        now: Time,
    ) -> Result<(), Refusal> {
        (self.spec.deadline, self.spec.max_rate) =
            (deadline.or(self.spec.deadline), max_rate.unwrap_or(self.spec.max_rate));
        self.promise.late &= deadline.is_none();
        let deadline = deadline.map(|deadline| format!("the deadline is now {}", timestamp(deadline)));
        let limit = max_rate.map(|rate| {
            rate.map_or("the rate has no limit now".into(), |rate| format!("the rate is now at most {rate}"))
        });
        let mut changes: Vec<String> = deadline.into_iter().chain(limit).collect();
        if self.is_booked() {
            self.task.follow_topology(context, now);
            context.calendar.remove(self.header().id);
            changes.extend(self.make_promise(context, now)?);
        }
        self.task.lifecycle.note(EventKind::Changed, changes.join("; "), now);
        Ok(())
    }

    /// Books and quotes it, and returns the promise in words. `None` while its volume is unknown.
    fn make_promise(&mut self, context: &mut PlanContext, now: Time) -> Result<Option<String>, Refusal> {
        let Some((quote, booking)) = admission::admit(self, context, now)? else { return Ok(None) };
        let promise = match quote.guaranteed_finish.filter(|_| self.open_deadline().is_some()) {
            Some(finish) => format!("up to {} booked, to finish by {}", quote.peak_rate_bps, timestamp(finish)),
            None => format!("a floor of {} booked", quote.peak_rate_bps),
        };
        let tariff = context.settings.tariff(self.header().tenant.id);
        self.task.meter.set_price(tariff.map(|tariff| tariff.per_terabyte(self.seconds_given())));
        self.promise.quote = Some(quote);
        self.task.guarantee.set_booking(booking);
        self.set_risk(None, now);
        self.book(context, now);
        Ok(Some(promise))
    }

    fn on_admitted(&mut self, promise: String, now: Time) {
        self.task.lifecycle.set_state(State::Scheduled);
        self.task.lifecycle.note(EventKind::Admitted, promise, now);
    }

    /// For one that fits. It ends as the real transfer would.
    fn end_dry_run(&mut self, untouched: &str, now: Time) {
        match self.progress.files().failed {
            0 => self.enter(State::Succeeded, format!("it would be admitted; {untouched}"), now),
            failed => {
                self.enter(State::Partial, format!("it would be admitted, and {failed} would fail; {untouched}"), now)
            }
        }
    }

    fn watch_deadline(&mut self, now: Time) {
        let Some(deadline) = self.open_deadline() else { return };
        if self.task.guarantee.risk().is_none() && now + LAST_MOMENT >= deadline {
            self.set_risk(Some("it has not finished, and its deadline is about to pass".into()), now);
        }
        if now > deadline {
            self.promise.late = true;
            self.task.guarantee.set_booking(Booking::default());
            self.task.guarantee.rebook_soon();
            self.task.lifecycle.note(
                EventKind::Late,
                "the deadline has passed; the transfer goes on with spare capacity",
                now,
            );
        }
    }

    /// Prices it again if its scan has found more than was stated.
    fn watch_volume(&mut self, context: &PlanContext, now: Time) {
        let Some(scan) = self.progress.first_scan() else { return };
        if self.spec.stated_bytes.take_if(|stated| *stated < scan.needed_bytes).is_some() {
            let price = admission::price(self, context);
            let priced = price.as_ref().map(|price| format!(", so the price is {price}")).unwrap_or_default();
            self.promise.quote.iter_mut().for_each(|quote| quote.price = price.clone());
            self.task.lifecycle.note(
                EventKind::Changed,
                format!("the scan found more than the stated size{priced}"),
                now,
            );
        }
    }

    /// Follows the leg that carries it, which makes no offer once it has ended. It is decided when its volume is known.
    pub(crate) fn follow_reservation(&mut self, offer: Option<ReservationOffer>, context: &PlanContext, now: Time) {
        if self.is_final() {
            return;
        }
        let Some(mut offer) = offer else {
            let detail = "its reservation has ended; the files that arrived are kept, and another copy sends the rest";
            return self.fail(Failure::new(Code::NoCapacity, detail), now);
        };
        if let Err(failure) = offer.members.take().map_or(Ok(()), |members| self.take_agents(members, now)) {
            return self.fail(failure, now);
        }
        self.waits.set_reservation(offer.hold_up.take());
        let Some((finish, shortfall)) = offer.estimate(self, context, now) else { return };
        self.promise.estimate = Some(finish);
        if self.promise.quote.is_some() {
            self.set_risk(shortfall, now);
            return self.watch_deadline(now);
        }
        if let Some(detail) = shortfall {
            return self.refuse(Refusal { detail, ..Refusal::default() }, now);
        }
        self.promise.quote = Some(offer.quote(finish));
        match self.spec.dry_run {
            true => self.end_dry_run("nothing was copied", now),
            false => self.on_admitted(format!("within its reservation's {}", offer.rate), now),
        }
    }
}

/// Its agents.
impl Transfer {
    /// Fails unless both endpoints have an agent that can do its part. One that a reservation carries only checks that.
    pub(crate) fn find_agents(&mut self, agents: &[AgentState], rng: &mut impl Rng, now: Time) -> Result<(), Failure> {
        if !self.has_own_paths() {
            return Member::choose_pair(self.header().ends(), agents, self.storage_needs(), now).map(drop);
        }
        self.task.pair(self.storage_needs(), agents, self.start(), now)?;
        self.task.pairing.set_pairs(liveness::possible_pairs(self, agents, Time::UNIX_EPOCH, now));
        self.task.allocations.match_pairs(&self.task.pairing, rng, now);
        Ok(())
    }

    /// Until it has found its agents, it waits for them while it has a promise or time.
    fn on_no_agents(&mut self, failure: Failure, agents: &[AgentState], now: Time) {
        if now < self.start() {
            return;
        }
        self.waits.set_absent(self.task.offline_end(agents));
        let waits = self.is_booked() || self.has_time(now) || now <= self.header().created_at + SCAN_WAITS;
        if failure.code != Code::EndpointOffline || !waits {
            self.fail(failure, now);
        }
    }

    /// Takes the agents of the leg that carries it.
    fn take_agents(&mut self, members: [Member; 2], now: Time) -> Result<(), Failure> {
        (0..2)
            .try_for_each(|side| self.storage_needs()[side].check(self.header().ends()[side], &members[side].hello))?;
        let changed = self.task.pairing.pairs().first().and_then(|old| (0..2).find(|&side| old[side] != members[side]));
        self.task.pairing.set_pairs(vec![members]);
        if let Some(side) = changed {
            self.restart(&self.task.agent_restarted(side), now);
        }
        Ok(())
    }

    /// From now on, one pair does all the work.
    fn keep_one_pair(&mut self, pair: usize, why: &str, now: Time) {
        let moved = self.task.pairing.keep_only(pair);
        self.task.allocations.keep_first_pair(moved);
        self.restart(&format!("{why}, so one pair of agents does all the work"), now);
    }

    /// Pauses for an agent that is gone, or for agents that cannot meet, and fails if there is no time for that.
    fn watch_liveness(&mut self, seen: &Observation) {
        let (liveness, now) = (liveness::assess(self, seen), seen.now);
        if liveness.returned {
            self.task.pairing.begin_attempt_at(now);
        }
        self.waits.set_liveness(liveness.absent, liveness.long_absent, liveness.silent);
        if let Some(pair) = liveness.only_pair {
            return self.keep_one_pair(pair.into(), &blocked_ports(&self.task), now);
        }
        let unreachable = liveness.failure.as_ref().filter(|failure| failure.code == Code::Unreachable);
        self.waits.set_unreachable(unreachable.map(|failure| failure.detail.clone()));
        if let Some(failure) = liveness.failure.filter(|_| !self.has_time(now)) {
            self.fail(failure, now);
        }
    }

    fn on_progress(&mut self, reports: &Reports, now: Time) {
        self.task.on_refusals(reports, now);
        if let Some((source, _)) = reports.timed(0) {
            self.task.allocations.on_health(source, &mut self.task.lifecycle, now);
        }
        if let Some((destination, at)) = reports.timed(1).filter(|(report, _)| !self.progress.would_go_back(report)) {
            self.on_delivery(destination, *at, now);
        }
        let current = reports.current();
        if let Some(source) = current[0] {
            self.progress.on_listed(source.tally.listed);
        }
        let blocked = (0..2).find_map(|side| Some((side, current[side]?.tally.blocked.as_ref()?)));
        self.waits
            .set_storage(blocked.map(|(side, cause)| format!("at {}, {cause}", self.task.header.ends()[side].name)));
        let granted = self.task.allocations.iter().map(|allocation| allocation.granted).sum();
        let running = self.task.lifecycle.state() == State::Running && self.progress.is_scanned();
        self.throughput.on_limits(current.map(|report| report?.limited_by), granted, running, now);
        if let Some((side, stage)) = reports.ending() {
            self.on_attempt_ended(side, stage, now);
        }
    }

    fn on_delivery(&mut self, report: &Report, at: Time, now: Time) {
        let (tally, scan_ended) = (&report.tally, self.progress.on_report(report));
        self.task.allocations.on_delivery(report);
        self.throughput.on_stall(report.longest_stall_us);
        if self.progress.is_scanned() {
            self.throughput.on_received(tally.received_bytes, at);
        }
        if !scan_ended || self.spec.verify {
            return;
        }
        let (is_first, (bytes, files)) = (self.progress.on_scanned(), self.progress.remaining().unwrap_or_default());
        let found = format!("{files} of {} files to copy, {}", tally.files.found, format_size(bytes));
        self.task.lifecycle.note(EventKind::Scanned, found, now);
        let (needed, free) = tally.space_bytes;
        if is_first && needed > free {
            let ([needed, free, missing], end) =
                ([needed, free, needed - free].map(format_size), &self.header().destination.name);
            let detail = format!("at {end}, the destination needs {needed} and has {free} free; {missing} is missing");
            self.fail(Failure::new(Code::NoSpace, detail), now);
        }
    }

    fn on_attempt_ended(&mut self, side: usize, stage: &Stage, now: Time) {
        let end = self.header().ends()[side].name.clone();
        match stage {
            Stage::Finished if side == 1 && (self.promise.quote.is_some() || self.spec.verify) => {
                let FileCounts { copied, unchanged, skipped, failed, .. } = self.progress.files();
                let message = format!("{copied} copied, {unchanged} unchanged, {skipped} skipped, {failed} failed");
                self.enter(if failed == 0 { State::Succeeded } else { State::Partial }, message, now);
            }
            Stage::Failed(failure) => {
                self.fail(Failure::new(failure.code, format!("at {end}, {}", failure.detail)), now)
            }
            Stage::Unshared if self.task.pairing.other_pairs() > 0 => {
                self.keep_one_pair(0, &format!("the agents of {end} do not share their storage"), now)
            }
            Stage::Interrupted(reason) => self.on_interrupted(&end, reason, now),
            _ => {}
        }
    }

    /// The next attempt follows at once, after a pause, or not at all.
    fn on_interrupted(&mut self, end: &Name, reason: &str, now: Time) {
        if self.waits.retry_at().is_none() {
            // An outage is waited out, however long it lasts.
            let cut_off = self.task.allocations.iter().all(|it| it.retired || it.health.state == PathState::Down);
            let excused = self.progress.has_advanced() || self.waits.for_storage() || (cut_off && self.is_booked());
            let (count, in_excess) = self.task.pairing.count_interruption(excused);
            let cause = too_many_interruptions(count, end, reason);
            match in_excess {
                0 => {}
                _ if self.has_time(now) => self.waits.back_off(in_excess, &cause, now),
                _ => return self.fail(Failure::new(Code::Internal, cause), now),
            }
        }
        if self.waits.retry_at().is_none_or(|at| now >= at) {
            self.restart(&format!("interrupted at {end}: {reason}"), now);
        }
    }
}

impl Reconcile for Transfer {
    fn task(&self) -> &Task {
        &self.task
    }

    fn task_mut(&mut self) -> &mut Task {
        &mut self.task
    }

    fn start(&self) -> Time {
        self.spec.start.unwrap_or(Time::UNIX_EPOCH)
    }

    fn uses_control_rate(&self) -> bool {
        !self.is_final()
            && !self.waits.is_queued()
            && (!self.progress.is_scanned() || self.progress.needs_no_bandwidth())
    }

    fn has_own_paths(&self) -> bool {
        self.spec.on_reservation.is_none()
    }

    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time) {
        if self.task.pairing.other_pairs() > 0 && !self.is_final() {
            let (stored, fullest) = liveness::compare_pairs(self, snapshot);
            self.task.pairing.mark_stored(stored);
            if let Some(pair) = fullest {
                let why = format!("the agents of {} did not see the same files", self.header().source.name);
                self.keep_one_pair(pair, &why, now);
            }
        }
        let reports = self.task.reports(snapshot);
        if !self.is_final() {
            self.on_progress(&reports, now);
        }
        self.task.on_obedience(&reports, self.waits.is_stalled());
    }

    fn follow_agents(&mut self, seen: &mut Observation) {
        if !self.task.pairing.is_paired()
            && let Err(failure) = self.find_agents(seen.agents(), &mut seen.context.rng, seen.now)
        {
            return self.on_no_agents(failure, seen.agents(), seen.now);
        }
        if let Some((pairs, why)) = liveness::better_pairs(self, seen) {
            let Task { header, pairing, allocations, .. } = &mut self.task;
            let moved = pairing.set_pairs(pairs);
            allocations.match_pairs(pairing, &mut seen.context.rng, seen.now);
            allocations.steer_anew(&moved, header, pairing, 0, &mut seen.ports);
            self.restart(&why, seen.now);
        }
        let _ = self.task.steer(0, &mut seen.ports);
        if !self.waits.is_queued() {
            self.watch_liveness(seen);
        }
    }

    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        request::claim(self, context, now)
    }

    fn converge(&mut self, targets: Targets, snapshot: &AgentSnapshot, round: &mut Round) {
        self.task.converge(targets, &LeaseTerms::default(), round);
        self.update_state(round.now);
        if self.is_final() {
            self.task.drop_grant(snapshot, round.now);
        } else {
            self.check_inbox(round.now);
            if round.now >= self.start() && !self.waits.is_queued() && !self.is_final() {
                self.task.renew_grant(request::grant_terms(self), round);
            }
        }
        self.task.allocations.take_calls(&self.task.header, |_| None, round);
    }

    fn restart(&mut self, why: &str, now: Time) {
        self.progress.on_new_attempt();
        self.throughput.on_new_attempt();
        self.waits.on_new_attempt();
        self.task.next_attempt(why, now);
    }
}

impl Booked for Transfer {
    fn is_booked(&self) -> bool {
        !self.is_final() && self.was_booked()
    }

    fn book(&self, context: &mut PlanContext, now: Time) {
        if !self.is_booked() {
            return drop(context.calendar.remove(self.header().id));
        }
        let (paths, booking) = (self.task.safe_demands(self.traffic(), context, now), self.task.booking().clone());
        let entry = match request(self, paths.clone(), context).filter(|_| self.task.guarantee.risk().is_none()) {
            Some(request) => Entry::elastic(&request, booking),
            None => Entry::firm(paths, booking),
        };
        context.calendar.put(self.header().id, entry);
    }

    fn is_sound(&self, context: &mut PlanContext, now: Time) -> bool {
        self.task.booking_fits(self.traffic(), context, now)
    }

    fn is_booked_too_fast(&self, context: &PlanContext) -> bool {
        request(self, Vec::new(), context).is_some_and(|request| self.task.booking().peak() > request.max_rate)
    }

    fn maintain(&mut self, context: &mut PlanContext, now: Time) {
        self.task.adopt_booking(&context.calendar);
        self.watch_deadline(now);
        self.watch_volume(context, now);
        self.book(context, now);
        let Some(left) = request(self, Vec::new(), context) else { return };
        if !self.repair(admission::is_behind(self, &left, now), context, now)
            && let Some(booking) = admission::trimmed(self.task.booking(), &left, context, now)
        {
            self.task.guarantee.set_booking(booking);
            self.book(context, now);
        }
    }

    fn find_booking(&mut self, context: &mut PlanContext, now: Time) -> bool {
        admission::rebook(self, context, now).map(|booking| self.task.guarantee.set_booking(booking)).is_some()
    }

    fn find_best_effort(&mut self, context: &mut PlanContext, now: Time) -> String {
        let (cause, soonest) = (refusal::cause_of_risk(self, context, now), admission::soonest(self, context, now));
        self.promise.estimate = soonest.as_ref().and_then(Booking::end);
        // Beyond its deadline it was promised nothing.
        let until = self.spec.deadline.filter(|_| !self.is_stopped()).unwrap_or(now);
        self.task.guarantee.set_booking(soonest.unwrap_or_default().until(until));
        match self.promise.estimate {
            Some(end) => format!("{cause}; it can finish by {}", timestamp(end + TimeDelta::milliseconds(999))),
            None => format!("{cause}; there is no estimate until a path has capacity again"),
        }
    }

    /// An estimate moves all the time, so only gaining or losing one is news. A late transfer is never on track again.
    fn set_risk(&mut self, risk: Option<String>, now: Time) {
        let news = self.task.guarantee.set_risk(risk, false);
        if let Some((kind, message)) = news.filter(|(kind, _)| *kind == EventKind::AtRisk || !self.promise.late) {
            self.task.lifecycle.note(kind, message, now);
        }
    }
}
