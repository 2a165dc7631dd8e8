//! Everything that planning looks at, and the one step that moves it forward. It does no I/O.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use spanlease_model::{
    Name, Rate, Time,
    controller::{Allocation, Version},
    problem::Failure,
    topology::Topology,
    transfer::EventKind,
};
use uuid::Uuid;

use crate::{
    planner::{self, Booking, Calendar},
    task::{AgentState, Answer, End, EndpointLimits, Heard, Kind, Pairing, Ports, Status, Task, TenantRef},
};

/// What surrounds the tasks. Planning only reads it.
pub(crate) struct Surroundings {
    pub(crate) epoch: u64,
    pub(crate) topology: Topology,
    pub(crate) topology_revision: i64,
    pub(crate) lead_times: BTreeMap<Name, TimeDelta>,
    pub(crate) endpoints: BTreeMap<Uuid, EndpointLimits>,
    pub(crate) agents: Vec<AgentState>,
    /// By grant and agent.
    pub(crate) heard: BTreeMap<(Uuid, Uuid), Heard>,
}

pub(crate) struct World {
    pub(crate) around: Surroundings,
    /// The live ones, oldest first.
    pub(crate) tasks: Vec<Task>,
}

static SILENCE: Heard = Heard { report: None, refusal: None, stopped: false };

impl Surroundings {
    fn lead(&self, task: &Task) -> TimeDelta {
        let controllers = task.allocations.iter().flat_map(|allocation| &allocation.route.controllers);
        controllers.filter_map(|name| self.lead_times.get(name)).max().copied().unwrap_or_default()
    }

    fn limits(&self, task: &Task) -> [EndpointLimits; 2] {
        [&task.source, &task.destination].map(|end| self.endpoints.get(&end.endpoint).copied().unwrap_or_default())
    }

    fn heard(&self, task: &Task) -> [&Heard; 2] {
        task.pairing
            .members
            .each_ref()
            .map(|member| self.heard.get(&(task.pairing.grant_id, member.party.agent)).unwrap_or(&SILENCE))
    }
}

impl World {
    fn calendar(&self, now: Time) -> Calendar {
        let mut calendar = Calendar::new(&self.around.topology);
        for (id, limits) in &self.around.endpoints {
            calendar.add_endpoint(*id, limits.rate_or_assumed());
        }
        for task in &self.tasks {
            let ways = task.ways(|_| Rate::MAX);
            if !task.is_final() {
                calendar.add(&ways, &task.booking);
            }
            for allocation in &task.allocations {
                if let Some((rate, until)) = allocation.unreleased(self.around.lead(task), now) {
                    calendar.add(&ways, &Booking::flat(allocation.id, rate, now, until));
                }
            }
        }
        calendar
    }

    /// Adds a task. A transfer that states its volume, or has no path, is admitted or refused here.
    pub(crate) fn submit(
        &mut self,
        id: Uuid,
        (tenant, by_operator): (TenantRef, bool),
        ends: [End; 2],
        kind: Kind,
        now: Time,
    ) -> Result<&Task, Failure> {
        let pairing = Pairing::new(ends.each_ref(), matches!(kind, Kind::Transfer(_)), &self.around.agents, now)?;
        let [source, destination] = ends;
        let mut task = Task {
            id,
            tenant,
            by_operator,
            created_at: now,
            source,
            destination,
            kind,
            status: Status::default(),
            booking: Booking::default(),
            allocations: Vec::new(),
            pairing,
            topology_revision: 0,
            sequence: 0,
            events: Vec::new(),
        };
        task.follow_topology(&self.around.topology, self.around.topology_revision);
        task.steer(&mut Ports::in_use(&self.tasks))?;
        task.note(EventKind::Submitted, format!("from {} to {}", task.source.name, task.destination.name), now);
        if task.transfer().is_some() {
            task.decide(&mut self.calendar(now), self.around.limits(&task), self.around.lead(&task), now);
        }
        self.tasks.push(task);
        Ok(&self.tasks[self.tasks.len() - 1])
    }

    pub(crate) fn controller_answered(
        &mut self,
        controller: &Name,
        allocation: Uuid,
        version: Version,
        answer: Answer,
        now: Time,
    ) {
        let lead = self.around.lead_times.get(controller).copied().unwrap_or_default();
        if let Some(task) = self.tasks.iter_mut().find(|task| task.allocations.iter().any(|it| it.id == allocation)) {
            task.controller_answered(controller, allocation, version, answer, lead, now);
        }
    }

    /// Takes in what the agents have said, plans, and moves grants and allocations one step toward the plan.
    /// Returns the calls that are owed to controllers. `leading_since` is when this broker began to plan.
    pub(crate) fn step(&mut self, leading_since: Time, now: Time) -> Vec<(Name, Allocation)> {
        let mut ports = Ports::in_use(&self.tasks);
        let around = &self.around;
        for task in &mut self.tasks {
            task.absorb(around.heard(task), now);
            if task.is_final() {
                continue;
            }
            if task.topology_revision != around.topology_revision {
                task.follow_topology(&around.topology, around.topology_revision);
            }
            task.follow_agents(&around.agents, &mut ports, now);
            // A path with no port simply stays out of use until one is free.
            let _ = task.steer(&mut ports);
            task.watch_agents(&around.agents, around.heard(task), around.lead(task), leading_since, now);
            if task.transfer().is_none() {
                task.conclude_checkup(&around.topology, &around.agents, around.lead(task), now);
            }
        }

        let mut calendar = self.calendar(now);
        let around = &self.around;
        // Newest first, so that when capacity has shrunk it is the newest promises that move.
        for task in self.tasks.iter_mut().rev().filter(|task| !task.is_final() && task.status.quote.is_some()) {
            task.maintain(&mut calendar, around.limits(task), around.lead(task), now);
        }
        for task in self
            .tasks
            .iter_mut()
            .filter(|task| !task.is_final() && task.status.quote.is_none() && task.transfer().is_some())
        {
            task.decide(&mut calendar, around.limits(task), around.lead(task), now);
        }

        let claims: Vec<_> = self.tasks.iter().map(|task| task.claim(around.lead(task), now)).collect();
        let targets = planner::share(calendar.capacity(), &claims);
        let mut unheld = calendar.capacity().links_only();
        for (task, claim) in self.tasks.iter().zip(&claims) {
            task.allocations
                .iter()
                .zip(&claim.ways)
                .for_each(|(allocation, way)| unheld.take(way, Rate::ZERO, allocation.held()));
        }

        let mut sharing = BTreeMap::new();
        for allocation in self.tasks.iter().filter(|task| task.uses_control_rate()).flat_map(|task| &task.allocations) {
            allocation.route.links().into_iter().for_each(|link| *sharing.entry(link).or_default() += 1);
        }

        let mut calls = Vec::new();
        for (task, targets) in self.tasks.iter_mut().zip(targets) {
            task.converge(&targets, &mut unheld, around.epoch, now);
            task.settle_state(now);
            if task.is_final() {
                task.wind_up(around.heard(task), now);
            } else {
                task.regrant(&sharing, around.epoch, now);
            }
            calls.extend(task.take_calls(now));
        }
        calls
    }
}
