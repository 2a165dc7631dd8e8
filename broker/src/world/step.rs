//! The reconciler's one step: take in reports, plan, and move grants and allocations toward the plan.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{Name, Rate, Time, controller::Allocation, transfer::EventKind};
use uuid::Uuid;

use super::{Field, World};
use crate::{
    planner::{self, Resource},
    record::Record,
    task::{Heard, Kind, Ports, Task, timestamp},
};

static SILENCE: Heard = Heard { report: None, refusal: None, stopped: false };

impl Field {
    /// For each pair: from the source, then from the destination.
    fn heard_by_pair(&self, task: &Task) -> Vec<[&Heard; 2]> {
        let heard = |pair, agent| self.heard.get(&(task.pairing.grant_of(pair), agent)).unwrap_or(&SILENCE);
        let pairs = (0..).zip(task.pairing.crew());
        pairs.map(|(pair, members)| members.each_ref().map(|member| heard(pair, member.party.agent))).collect()
    }

    /// Hands over what the source and the destination have said, as if there were one pair.
    fn hear(&self, task: &mut Task, listen: impl FnOnce(&mut Task, [&Heard; 2])) {
        let [source, destination] = task.in_unison(&self.heard_by_pair(task));
        listen(task, [&source, &destination]);
    }
}

impl World {
    /// The endpoints whose agents a step over these records needs to know.
    pub(crate) fn endpoints_of(&self, awake: &[Uuid]) -> Vec<Uuid> {
        let ends = self.records.tasks(awake).flat_map(|task| [task.source.endpoint, task.destination.endpoint]);
        Vec::from_iter(ends.collect::<BTreeSet<_>>())
    }

    /// Returns the calls that are owed to controllers. `leading_since` is when this broker began to plan.
    pub(crate) fn step(
        &mut self,
        awake: &[Uuid],
        field: &Field,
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
        let (records, desk) = (&mut self.records, &mut self.desk);
        // When capacity has shrunk, transfers move before reservations, and newer promises before older ones.
        for legs in [false, true] {
            records.edit_tasks(awake.iter().rev(), |task| {
                if task.is_booked() && task.leg().is_some() == legs {
                    task.maintain(desk, now);
                }
            });
        }
        // A refusal is final, so admissions do not depend on what upkeep has left.
        desk.calendar.repacks = super::REPACKS;
        records.edit_tasks(awake, |task| {
            let undecided = !task.is_final() && !task.is_booked() && task.status.behind.is_none();
            if undecided && task.transfer().is_some_and(|spec| spec.ride.is_none()) {
                task.decide(desk, now);
            }
        });
        self.converge(awake, field, now)
    }

    fn run_schedule(&mut self, id: Uuid, now: Time) {
        let Some(Record::Schedule(schedule)) = self.records.edit(id) else { return };
        let Some((task, due)) = schedule.take_run(now) else { return };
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
    fn listen(&mut self, awake: &[Uuid], field: &Field, leading_since: Time, now: Time) {
        let (mut ports, desk) = (Ports::in_use(self.records.tasks(awake)), &mut self.desk);
        self.records.edit_tasks(awake, |task| {
            task.compare_pairs(&field.heard_by_pair(task), now);
            field.hear(task, |task, heard| task.absorb(heard, now));
            if task.ride().is_some() {
                return;
            }
            task.book_unreleased(desk, now);
            if !task.is_final() && task.settings_revision != desk.settings.revision {
                task.follow_topology(desk, now);
            }
            if !task.is_final() && now >= task.wakes_at(&desk.settings) {
                if let Err(failure) = task.pair(&field.agents, now) {
                    task.miss_agents(failure, &field.agents, now);
                }
                task.follow_agents(&field.agents, &mut ports, leading_since, now);
                task.keep_standby(desk, now);
                // A path with no port simply stays out of use until one is free.
                let _ = task.steer(&mut ports);
                let lead = task.lead(&desk.settings);
                field.hear(task, |task, heard| task.watch_agents(&field.agents, heard, lead, leading_since, now));
                if matches!(task.kind, Kind::Checkup { .. }) {
                    task.conclude_checkup(&desk.settings.topology, &field.agents, lead, now);
                }
            }
            if task.is_final() {
                desk.calendar.remove(task.id);
            }
        });
    }

    fn converge(&mut self, awake: &[Uuid], field: &Field, now: Time) -> Vec<(Name, Allocation)> {
        let (records, desk, epoch) = (&mut self.records, &mut self.desk, self.epoch);
        records.edit_tasks(awake, |task| task.adopt(&desk.calendar));
        let claims: Vec<_> = records.tasks(awake).map(|task| task.claim(desk, now)).collect();
        let targets = planner::share(&desk.calendar, desk.capacity(now), &claims);
        let mut unheld = desk.calendar.capacity(|resource| matches!(resource, Resource::Link(_)));
        // On a drained link, the rate for scans is divided down to its least.
        let mut sharing: BTreeMap<Name, u64> =
            desk.settings.drained(now).map(|link| (link.clone(), u32::MAX.into())).collect();
        for (task, claim) in records.tasks(awake).zip(&claims) {
            for (allocation, way) in task.allocations.iter().zip(&claim.ways) {
                unheld.take(way, Rate::ZERO, allocation.held());
                for hop in allocation.route.hops.iter().filter(|_| task.uses_control_rate() && now >= task.start()) {
                    *sharing.entry(hop.link.clone()).or_default() += 1;
                }
            }
        }

        let (mut calls, mut plans) = (Vec::new(), claims.into_iter().zip(targets));
        records.edit_tasks(awake, |task| {
            let Some((mut claim, mut targets)) = plans.next() else { return };
            task.spread(&mut claim, &mut targets, task.lead(&desk.settings), now);
            task.converge((&claim, &targets), &mut unheld, &desk.settings, epoch, now);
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
