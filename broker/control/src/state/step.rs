//! The reconciler's one step: take in reports, plan, and move grants and allocations toward the plan.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_api_types::event::EventKind;
use spanlease_model::{Name, Rate, Time, controller::Allocation};
use spanlease_planner::{self as planner, Resource};
use uuid::Uuid;

use super::{AgentSnapshot, BrokerState};
use crate::{
    record::Record,
    task::{Kind, LastReport, Ports, Task, timestamp},
};

static SILENCE: LastReport = LastReport { report: None, refusal: None, stopped: false };

impl AgentSnapshot {
    /// For each pair: from the source, then from the destination.
    fn heard_by_pair(&self, task: &Task) -> Vec<[&LastReport; 2]> {
        let heard = |pair, agent| self.reports.get(&(task.pairing.grant_of(pair), agent)).unwrap_or(&SILENCE);
        let pairs = (0..).zip(task.pairing.pairs());
        pairs.map(|(pair, members)| members.each_ref().map(|member| heard(pair, member.party.agent))).collect()
    }

    /// Hands over what the source and the destination have said, as if there were one pair.
    fn hear(&self, task: &mut Task, listen: impl FnOnce(&mut Task, [&LastReport; 2])) {
        let [source, destination] = task.in_unison(&self.heard_by_pair(task));
        listen(task, [&source, &destination]);
    }
}

impl BrokerState {
    /// The endpoints whose agents a step over these records needs to know.
    pub fn endpoints_of(&self, awake: &[Uuid]) -> Vec<Uuid> {
        let ends = self.records.tasks(awake).flat_map(|task| [task.source.endpoint, task.destination.endpoint]);
        Vec::from_iter(ends.collect::<BTreeSet<_>>())
    }

    /// Returns the calls that are owed to controllers. `leading_since` is when this broker began to plan.
    pub fn step(
        &mut self,
        awake: &[Uuid],
        field: &AgentSnapshot,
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
        self.listen(awake, field, leading_since, now);
        awake.iter().for_each(|id| self.follow_carrier(*id, now));
        self.take_turns(awake, now);
        let (records, context) = (&mut self.records, &mut self.context);
        // When capacity has shrunk, transfers move before reservations, and newer promises before older ones.
        for legs in [false, true] {
            records.edit_tasks(awake.iter().rev(), |task| {
                if task.is_booked() && task.leg().is_some() == legs {
                    task.maintain(context, now);
                }
            });
        }
        // A refusal is final, so admissions do not depend on what upkeep has left.
        context.calendar.repacks = super::REPACKS;
        records.edit_tasks(awake, |task| {
            let undecided = !task.is_final() && !task.is_booked() && task.status.behind.is_none();
            if undecided && task.transfer().is_some_and(|spec| spec.on_reservation.is_none()) {
                task.decide(context, now);
            }
        });
        self.converge(awake, field, now)
    }

    fn run_schedule(&mut self, id: Uuid, now: Time) {
        let Some(Record::Schedule(schedule)) = self.records.edit(id) else { return };
        let Some((task, due)) = schedule.take_run(&mut self.context.rng, now) else { return };
        let (run, submitted) = (task.id, self.submit(task, None, now));
        let Some(Record::Schedule(schedule)) = self.records.edit(id) else { return };
        match submitted {
            Ok(()) => schedule.started(run, due, now),
            Err(failure) => schedule.note(
                EventKind::RunRefused,
                format!("the run at {} is refused: {failure}", timestamp(due)),
                now,
            ),
        }
    }

    /// Brings each task up to date with its agents and with the topology.
    fn listen(&mut self, awake: &[Uuid], field: &AgentSnapshot, leading_since: Time, now: Time) {
        let (mut ports, context) = (Ports::in_use(self.records.tasks(awake), &mut self.context.rng), &mut self.context);
        self.records.edit_tasks(awake, |task| {
            task.compare_pairs(&field.heard_by_pair(task), now);
            field.hear(task, |task, heard| task.absorb(heard, now));
            if task.on_reservation().is_some() {
                return;
            }
            task.book_unreleased(context, now);
            if !task.is_final() && task.settings_revision != context.settings.revision {
                task.follow_topology(context, now);
            }
            if !task.is_final() && now >= task.wakes_at(&context.settings) {
                if let Err(failure) = task.pair(&field.agents, &mut context.rng, now) {
                    task.miss_agents(failure, &field.agents, now);
                }
                task.follow_agents(&field.agents, &mut ports, &mut context.rng, leading_since, now);
                task.keep_standby(context, now);
                // A path with no port simply stays out of use until one is free.
                let _ = task.steer(&mut ports);
                let lead = task.lead(&context.settings);
                field.hear(task, |task, heard| task.watch_agents(&field.agents, heard, lead, leading_since, now));
                if matches!(task.kind, Kind::Checkup { .. }) {
                    task.conclude_checkup(&context.settings.topology, &field.agents, lead, now);
                }
            }
            if task.is_final() {
                context.calendar.remove(task.id);
            }
        });
    }

    fn converge(&mut self, awake: &[Uuid], field: &AgentSnapshot, now: Time) -> Vec<(Name, Allocation)> {
        let (records, context, epoch) = (&mut self.records, &mut self.context, self.epoch);
        records.edit_tasks(awake, |task| task.adopt(&context.calendar));
        let claims: Vec<_> = records.tasks(awake).map(|task| task.claim(context, now)).collect();
        let targets = planner::share(&context.calendar, context.capacity(now), &claims);
        let mut unheld = context.calendar.capacity(|resource| matches!(resource, Resource::Link(_)));
        // On a drained link, the rate for scans is divided down to its least.
        let mut sharing: BTreeMap<Name, u64> =
            context.settings.drained(now).map(|link| (link.clone(), u32::MAX.into())).collect();
        for (task, claim) in records.tasks(awake).zip(&claims) {
            for (allocation, way) in task.allocations.iter().zip(&claim.paths) {
                unheld.take(way, Rate::ZERO, allocation.held());
                for hop in allocation.route.hops.iter().filter(|_| task.uses_control_rate() && now >= task.start()) {
                    *sharing.entry(hop.link.clone()).or_default() += 1;
                }
            }
        }

        let (mut calls, mut plans) = (Vec::new(), claims.into_iter().zip(targets));
        records.edit_tasks(awake, |task| {
            let Some((mut claim, mut targets)) = plans.next() else { return };
            task.spread(&mut claim, &mut targets, task.lead(&context.settings), now);
            task.converge((&claim, &targets), &mut unheld, &context.settings, epoch, now);
            task.settle_state(now);
            if task.is_final() {
                field.hear(task, |task, heard| task.wind_up(heard, now));
            } else {
                task.regrant(&sharing, epoch, now);
            }
            calls.extend(task.take_calls(now));
        });
        calls
    }
}
