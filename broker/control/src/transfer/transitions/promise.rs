//! Changes to a transfer's promise: its admission, new terms, and keeping its booking in step with the work.

use chrono::TimeDelta;
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::{
    Rate, Time,
    problem::{Code, Failure},
    refusal::Refusal,
};
use spanlease_planner::{Booking, Entry};

use crate::{
    context::PlanContext,
    lifecycle::timestamp,
    task::{Booked, Reconcile},
    transfer::{
        ReservationOffer, Transfer,
        admission::{self, LAST_MOMENT},
        refusal,
        request::{load, request},
    },
};

impl Transfer {
    /// Admits or refuses it, if its volume is known.
    pub(crate) fn decide(&mut self, context: &mut PlanContext, now: Time) {
        if self.spec.verify && admission::stranded(self).is_none() {
            return;
        }
        self.suit_trees(context, now);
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
            self.follow_topology(context, now);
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

    pub(in crate::transfer) fn on_admitted(&mut self, promise: String, now: Time) {
        self.task.lifecycle.set_state(State::Scheduled);
        self.task.lifecycle.note(EventKind::Admitted, promise, now);
    }

    /// For one that fits. It ends as the real transfer would.
    pub(in crate::transfer) fn end_dry_run(&mut self, untouched: &str, now: Time) {
        match self.progress.files().failed + self.fanout.as_ref().map_or(0, |it| it.failed_branches()) {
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
        if self.stated_total().is_some_and(|stated| stated < scan.needed_bytes) {
            self.spec.stated_bytes = None;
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
        self.waits.set_carrier(offer.hold_up.take());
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

impl Booked for Transfer {
    fn is_booked(&self) -> bool {
        !self.is_final() && self.was_booked()
    }

    fn book(&self, context: &mut PlanContext, now: Time) {
        if !self.is_booked() {
            return drop(context.calendar.remove(self.header().id));
        }
        let (paths, booking) =
            (self.task.safe_demands(&load(self, context), context, now), self.task.booking().clone());
        let entry = match request(self, paths.clone(), context).filter(|_| self.task.guarantee.risk().is_none()) {
            Some(request) => Entry::elastic(&request, booking),
            None => Entry::firm(paths, booking),
        };
        context.calendar.put(self.header().id, entry);
    }

    fn is_sound(&self, context: &mut PlanContext, now: Time) -> bool {
        self.task.booking_fits(&load(self, context), context, now)
    }

    fn maintain(&mut self, context: &mut PlanContext, now: Time) {
        self.task.adopt_booking(&context.calendar);
        self.watch_deadline(now);
        self.watch_volume(context, now);
        self.book(context, now);
        let Some(left) = request(self, Vec::new(), context) else { return };
        if !self.repair(admission::is_behind(self, &left, context, now), context, now)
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
