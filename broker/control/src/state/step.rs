//! The reconciler's one step: take in reports, plan, and move grants and allocations toward the plan.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{Name, Rate, Time, controller::Allocation};
use spanlease_planner::{self as planner, Resource};
use uuid::Uuid;

use super::{BrokerState, REPACKS, tree_locks};
use crate::{
    agents::AgentSnapshot,
    allocation::{Round, Targets},
    record::Record,
    task::Observation,
};

impl BrokerState {
    /// The endpoints whose agents a step over these records needs to know.
    pub fn endpoints_of(&self, awake: &[Uuid]) -> Vec<Uuid> {
        let ends = self.records.tasks(awake).flat_map(|task| task.header().ends().map(|end| end.endpoint));
        Vec::from_iter(ends.collect::<BTreeSet<_>>())
    }

    /// Returns the calls that are owed to controllers. `leading_since` is when this broker began to plan.
    pub fn step(
        &mut self,
        awake: &[Uuid],
        snapshot: &AgentSnapshot,
        leading_since: Time,
        now: Time,
    ) -> Vec<(Name, Allocation)> {
        for id in awake {
            match self.records.edit(*id) {
                Some(Record::Reservation(reservation)) => reservation.watch_window(now),
                Some(Record::Schedule(_)) => self.run_schedule(*id, now),
                _ => {}
            }
        }
        self.observe(awake, snapshot, leading_since, now);
        awake.iter().for_each(|id| self.follow_reservation(*id, now));
        tree_locks::hand_out(&mut self.records, awake, now);
        self.plan(awake, now);
        self.converge(awake, snapshot, now)
    }

    fn run_schedule(&mut self, id: Uuid, now: Time) {
        let Some(Record::Schedule(schedule)) = self.records.edit(id) else { return };
        let Some((header, spec, due)) = schedule.take_run(&mut self.context.rng, now) else { return };
        let (run, submitted) = (header.id, self.submit_transfer(header, spec, None, now));
        if let Some(Record::Schedule(schedule)) = self.records.edit(id) {
            schedule.on_run_submitted(submitted.map(|()| run), due, now);
        }
    }

    /// Brings each task up to date with its agents and with the topology.
    fn observe(&mut self, awake: &[Uuid], snapshot: &AgentSnapshot, watching_since: Time, now: Time) {
        let ports = self.ports_in_use(awake);
        let mut seen = Observation { snapshot, context: &mut self.context, ports, watching_since, now };
        self.records.edit_tasks(awake, |it| {
            it.on_reports(snapshot, now);
            if !it.has_own_paths() {
                return;
            }
            it.task().book_unreleased(seen.context, now);
            if !it.task().is_final() {
                if it.task().allocations.settings_revision() != seen.context.settings.revision {
                    it.task_mut().follow_topology(seen.context, now);
                }
                if now >= it.wakes_at(&seen.context.settings) {
                    it.follow_agents(&mut seen);
                }
            }
            if it.task().is_final() {
                seen.context.calendar.remove(it.task().header().id);
            }
        });
    }

    /// Repairs the bookings that there are, and then admits or refuses the transfers whose volume has become known.
    fn plan(&mut self, awake: &[Uuid], now: Time) {
        // When capacity has shrunk, transfers move before reservations, and newer promises before older ones.
        for reservations in [false, true] {
            for id in awake.iter().rev() {
                let record = self.records.edit(*id).filter(|it| it.as_reservation().is_some() == reservations);
                for task in record.into_iter().flat_map(Record::bookable_mut).filter(|task| task.is_booked()) {
                    task.maintain(&mut self.context, now);
                }
            }
        }
        // A refusal is final, so admissions do not depend on what the repairs have left.
        self.context.calendar.repacks = REPACKS;
        for id in awake {
            if let Some(transfer) = self.records.edit_transfer(*id).filter(|it| it.awaits_admission()) {
                transfer.decide(&mut self.context, now);
            }
        }
    }

    /// Shares out the capacity of this moment, and moves each task a step toward its part.
    fn converge(&mut self, awake: &[Uuid], snapshot: &AgentSnapshot, now: Time) -> Vec<(Name, Allocation)> {
        let (records, context, epoch) = (&mut self.records, &mut self.context, self.epoch);
        records.edit_tasks(awake, |it| it.task_mut().adopt_booking(&context.calendar));
        let claims: Vec<_> = records.kinds(awake).map(|it| it.claim(context, now)).collect();
        let shares = planner::share(&context.calendar, context.capacity(now), &claims);
        let mut unheld = context.calendar.capacity(|resource| matches!(resource, Resource::Link(_)));
        // On a drained link, the control rate is divided down to its least.
        let mut control_users: BTreeMap<Name, u64> =
            context.settings.drained(now).map(|link| (link.clone(), u32::MAX.into())).collect();
        for (it, claim) in records.kinds(awake).zip(&claims) {
            for (allocation, demand) in it.task().allocations.iter().zip(&claim.paths) {
                unheld.take(demand, Rate::ZERO, allocation.held());
                for hop in allocation.route.hops.iter().filter(|_| it.uses_control_rate() && now >= it.start()) {
                    *control_users.entry(hop.link.clone()).or_default() += 1;
                }
            }
        }

        let mut round = Round { settings: &context.settings, unheld, control_users, calls: Vec::new(), epoch, now };
        let mut targets = claims.into_iter().zip(shares).map(|(claim, rates)| Targets { claim, rates });
        records.edit_tasks(awake, |it| {
            if let Some(targets) = targets.next() {
                it.converge(targets, snapshot, &mut round);
            }
        });
        round.calls
    }
}
