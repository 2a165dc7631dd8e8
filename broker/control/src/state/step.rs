//! The reconciler's one step: take in reports, plan, and move grants and allocations toward the plan.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use spanlease_model::{Name, Time, controller::Allocation};
use uuid::Uuid;

use super::{BrokerState, REPACKS, tree_locks};
use crate::{agents::AgentSnapshot, allocation::Round, capacity::Sample, record::Record, task::Observation};

/// A new leader has no reports. Beyond their pace, it gives agents this long to repeat them.
const REPORTS_RETURN_WITHIN: TimeDelta = TimeDelta::seconds(1);

impl BrokerState {
    /// An agent has said something about a record that should not wait.
    pub fn on_urgent_report(&mut self, id: Uuid, now: Time) {
        self.agenda.hurry(id, now);
    }

    /// The records for the next step, oldest first. More may be due than one step takes.
    pub fn due(&self, now: Time) -> Vec<Uuid> {
        self.with_relatives(self.agenda.due(now).into_iter().collect())
    }

    /// If a step at `now` has left work for the next, since when that has waited.
    pub fn backlog_since(&self, now: Time) -> Option<Time> {
        self.agenda.due_since(now)
    }

    /// How often agents should report on work that runs as planned.
    pub fn report_every(&self) -> TimeDelta {
        self.agenda.pause()
    }

    /// Of the tasks that may have one.
    pub fn grant_ids(&self) -> impl Iterator<Item = Uuid> {
        let tasks = self.agenda.awake().iter().filter_map(|id| self.records.get(*id)).flat_map(Record::tasks);
        tasks.flat_map(|task| (0..=task.pairing.other_pairs()).map(|pair| task.grant_id(pair)))
    }

    /// The endpoints whose agents a step over these records needs to know.
    pub fn endpoints_of(&self, due: &[Uuid]) -> Vec<Uuid> {
        let along_trees =
            due.iter().filter_map(|id| self.records.transfer(*id)).filter(|it| !it.branch_ids().is_empty());
        let relays = along_trees.flat_map(|it| self.context.settings.relays_of(it.header().tenant.id));
        let ends = self.records.tasks(due).flat_map(|task| task.header().all_ends()).chain(relays);
        Vec::from_iter(BTreeSet::from_iter(ends.map(|end| end.endpoint)))
    }

    /// Returns the calls that are owed to controllers. `leading_since` is when this broker began to plan.
    pub fn step(
        &mut self,
        due: &[Uuid],
        snapshot: &AgentSnapshot,
        leading_since: Time,
        now: Time,
    ) -> Vec<(Name, Allocation)> {
        if due.is_empty() && self.agenda.awake().is_empty() {
            return Vec::new();
        }
        (self.looked_at, self.context.report_every) = (due.to_vec(), self.agenda.pause());
        for id in due {
            match self.records.edit(*id) {
                Some(Record::Reservation(reservation)) => reservation.watch_window(leading_since, now),
                Some(Record::Schedule(_)) => self.run_schedule(*id, now),
                _ => {}
            }
        }
        let samples = self.observe(due, snapshot, leading_since, now);
        self.learn(samples, now);
        due.iter().for_each(|id| self.follow_reservation(*id, now));
        self.follow_branches(due, now);
        tree_locks::hand_out(&mut self.records, due, now);
        self.plan(due, now);
        self.follow_branches(due, now);
        due.iter().for_each(|id| self.book_next_run(*id, now));
        self.converge(due, snapshot, now)
    }

    fn run_schedule(&mut self, id: Uuid, now: Time) {
        let Some(schedule) = self.records.edit_schedule(id) else { return };
        let Some((header, spec, due)) = schedule.take_run(&mut self.context.rng, now) else { return };
        let (run, submitted) = (header.id, self.submit_transfer(header, spec, None, now));
        if let Some(schedule) = self.records.edit_schedule(id) {
            schedule.on_run_submitted(submitted.map(|()| run), due, now);
        }
    }

    fn book_next_run(&mut self, id: Uuid, now: Time) {
        let Some(schedule) = self.records.edit_schedule(id) else { return };
        let booked = schedule.book_next_run(&mut self.context, now);
        let obstacle = booked.and_then(|()| self.claim_tenure(id).map_err(|it| it.bottlenecks.join(" and "))).err();
        if let Some(schedule) = self.records.edit_schedule(id) {
            obstacle.iter().for_each(|_| schedule.release(&mut self.context));
            schedule.set_risk(obstacle, now);
        }
    }

    /// Brings each task up to date with its agents and with the topology. Returns what they have shown of their endpoints.
    fn observe(
        &mut self,
        due: &[Uuid],
        snapshot: &AgentSnapshot,
        watching_since: Time,
        now: Time,
    ) -> Vec<(Uuid, Sample)> {
        let is_new_leader = now < watching_since + REPORTS_RETURN_WITHIN + self.context.report_every;
        let mut seen =
            Observation { snapshot, context: &mut self.context, ports: &mut self.ports, watching_since, now };
        let mut samples = Vec::new();
        for id in due {
            let was_scanned = self.records.transfer(*id).is_some_and(|it| it.scanned().is_some());
            self.records.edit_tasks([id], |it| {
                it.task_mut().allocations.follow_circuits(&seen.context.settings, now);
                let pairing = &it.task().pairing;
                let awaits_reports = is_new_leader
                    && it.task().issued().is_some()
                    && pairing.attempt_began() < watching_since
                    && !snapshot.has_heard(pairing);
                if !awaits_reports {
                    it.on_reports(snapshot, now);
                }
                if !it.has_own_paths() {
                    return;
                }
                it.task().book_unreleased(seen.context, now);
                if !it.task().is_final() {
                    if it.task().allocations.settings_revision() != seen.context.settings.revision {
                        it.follow_topology(seen.context, now);
                    }
                    if !awaits_reports && now >= it.wakes_at(&seen.context.settings) {
                        it.follow_agents(&mut seen);
                    }
                }
                if it.task().is_final() {
                    seen.context.calendar.remove(it.task().header().id);
                }
            });
            if let Some(transfer) = self.records.edit_transfer(*id) {
                samples.extend(transfer.take_samples(was_scanned, snapshot, seen.context));
            }
        }
        samples
    }

    fn learn(&mut self, samples: Vec<(Uuid, Sample)>, now: Time) {
        let capacities = &mut self.context.capacities;
        let changed =
            samples.into_iter().filter(|(endpoint, sample)| capacities.edit(*endpoint, |it| it.learn(*sample, now)));
        let changed = Vec::from_iter(changed.map(|(endpoint, _)| endpoint));
        self.book_again_at(&changed, now);
    }

    /// Repairs the bookings that there are, and then admits or refuses the transfers whose volume has become known.
    fn plan(&mut self, due: &[Uuid], now: Time) {
        // When capacity has shrunk, transfers move before reservations, and newer promises before older ones.
        for reservations in [false, true] {
            for id in due.iter().rev() {
                let record = self.records.edit(*id).filter(|it| it.as_reservation().is_some() == reservations);
                for task in record.into_iter().flat_map(Record::bookable_mut).filter(|task| task.is_booked()) {
                    task.maintain(&mut self.context, now);
                }
            }
        }
        // A refusal is final, so admissions do not depend on what the repairs have left.
        self.context.calendar.repacks = REPACKS;
        due.iter().for_each(|id| self.admit(*id, now));
    }

    /// A transfer that needs a circuit is left undecided until its carrier has answered, if that has a calendar.
    fn admit(&mut self, id: Uuid, now: Time) {
        let Self { records, context, deferred, .. } = self;
        let Some(transfer) = records.transfer(id).filter(|it| it.awaits_admission()) else { return };
        let (schedule, mark) =
            (transfer.spec().schedule.filter(|_| transfer.scanned().is_some()), context.calendar.mark());
        let may_wait = context.settings.carriers.values().any(|it| it.has_calendar);
        let before = Vec::from_iter(
            schedule.into_iter().chain([id]).filter(|_| may_wait).filter_map(|id| records.get(id).cloned()),
        );
        // A run that knows its volume takes over the room that its schedule has booked for it.
        schedule.and_then(|id| records.edit_schedule(id)).into_iter().for_each(|schedule| schedule.release(context));
        records.edit_transfer(id).into_iter().for_each(|transfer| transfer.decide(context, now));
        let unbooked = context.unbooked(mark, now);
        if !unbooked.is_empty() {
            context.calendar.undo(mark);
            for old in before {
                if let Some(record) = records.edit(old.id()) {
                    *record = old;
                }
            }
            deferred.insert(id, unbooked);
        }
    }

    /// Shares out the capacity of this moment, and moves each task a step toward its part. Others whose part has changed are
    /// left to the next step.
    fn converge(&mut self, due: &[Uuid], snapshot: &AgentSnapshot, now: Time) -> Vec<(Name, Allocation)> {
        let Self { records, context, shares, agenda, .. } = self;
        records.edit_tasks(due, |it| it.task_mut().adopt_booking(&context.calendar));
        // A controller's list may have shown that one holds more than was thought.
        records.edited().into_iter().for_each(|id| shares.on_changed(id));
        let mut others = shares.update((due, agenda.awake()), records, context, now);
        // On a drained link, the control rate is divided down to its least.
        let mut control_users: BTreeMap<Name, u64> =
            context.settings.drained(now).map(|link| (link.clone(), u32::MAX.into())).collect();
        shares.control_links().for_each(|link| *control_users.entry(link.clone()).or_default() += 1);
        let mut round = Round {
            settings: &context.settings,
            unheld: shares.unheld(context),
            control_users,
            calls: Vec::new(),
            epoch: self.epoch,
            now,
        };
        for id in due {
            let mut targets = shares.targets(*id, context).into_iter();
            records.edit_tasks([id], |it| {
                targets.next().into_iter().for_each(|targets| it.converge(targets, snapshot, &mut round))
            });
            records
                .edit_transfer(*id)
                .into_iter()
                .for_each(|it| it.explain_grant(&shares.contention(*id), context, now));
            records.get(*id).into_iter().for_each(|record| shares.on_converged(record));
        }
        others.extend(shares.could_rise(context));
        others.into_iter().filter(|id| due.binary_search(id).is_err()).for_each(|id| agenda.hurry(id, now));
        round.calls
    }
}
