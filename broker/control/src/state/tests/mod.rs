//! The whole broker on a virtual clock, with model agents and controllers around it.

mod capacity;
mod circuits;
mod crowds;
mod history;
mod mixed_run;
mod properties;
mod reservations;
mod retries;
mod scenarios;
mod stored_format;
mod tree_locks;
mod trees;

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use rand::{SeedableRng, rngs::StdRng};
use spanlease_api_types::{
    event::{Event, EventKind},
    network::{Condition, Impact},
    reservation::{NewReservation, Pair},
    transfer::Transfer,
};
use spanlease_model::{
    Name, Rate, Time,
    capacity::{Figure, Resources},
    controller::{Allocation, Decision},
    path_health::{PathHealth, PathState},
    pin::Pin,
    progress::Limit,
    topology::Topology,
};
use spanlease_planner::new_id;
use spanlease_protocol::message::{CopyStats, PathReport, Report, Stage};
use uuid::Uuid;

use super::BrokerState;
use crate::{
    Action, AgentSnapshot, AgentState, Answer, ControllerTiming, End, EndpointCapacity, EndpointLimits, Header,
    LastReport, LegSpec, OnReservation, Record, Settings, Task, TenantRef, TransferSpec,
    fixtures::{at, name},
};

const TICK: TimeDelta = TimeDelta::milliseconds(200);

struct Scene {
    state: BrokerState,
    snapshot: AgentSnapshot,
    now: Time,
    /// Every record as it was last stored, and its events.
    stored: BTreeMap<Uuid, (String, Vec<Event>)>,
    /// Every endpoint's capacity as it was last stored.
    capacities: BTreeMap<Uuid, String>,
    /// Each transfer's size, and how much of it has arrived.
    bytes: BTreeMap<Uuid, (u64, f64)>,
    /// The calls that controllers are working on, each with the time at which it takes effect.
    working: Vec<(Time, Name, Allocation)>,
    held: BTreeMap<(Name, Uuid), Allocation>,
    /// Every call, with its time.
    calls: Vec<(Time, Allocation)>,
    /// Controllers that never answer.
    silent: BTreeSet<Name>,
    /// Links that carry nothing, whether or not the broker has been told.
    cut: BTreeSet<Name>,
    /// What each destination's disk manages.
    disk: Rate,
    /// The bytes of holes that each scan finds.
    holes: u64,
}

fn end(site: &str) -> End {
    End {
        endpoint: Uuid::from_u128(1 << 100 | u128::from(site.as_bytes()[0])),
        name: name(site),
        site: name(site),
        host: None,
        allowed: Default::default(),
    }
}

fn tenant(number: u32) -> TenantRef {
    TenantRef { id: Uuid::from_u128(number.into()), name: name("acme"), number }
}

fn agent(site: &str) -> AgentState {
    AgentState::example(end(site).endpoint, site.as_bytes()[0], at(0))
}

/// Of an agent with a machine and a disk to itself.
fn alone(agent: Uuid) -> Resources {
    Resources { host: agent, volume: Some(agent), memory_bytes: 1 << 32, max_tasks: 1000 }
}

impl Scene {
    /// Each controller needs `lead` seconds for a change, and as many between changes.
    fn new(topology: Topology, lead: i64) -> Self {
        let timing = ControllerTiming {
            lead: TimeDelta::seconds(lead),
            interval: TimeDelta::seconds(lead),
            never_expires: false,
        };
        let timings = topology.links.iter().filter_map(|link| Some((link.controller.clone()?, timing))).collect();
        let declared = EndpointLimits { rate: Some(Rate::mbit(10_000)), files_per_s: Some(2000) };
        let endpoints = ["a", "b", "t"].map(|site| (end(site).endpoint, declared)).into();
        let mut state = BrokerState::new([0; 32]);
        state.load(
            Some(Settings { revision: 1, topology, timings, endpoints, ..Settings::default() }),
            Vec::new(),
            Vec::new(),
            at(0),
        );
        Self {
            state,
            snapshot: AgentSnapshot { agents: ["a", "b", "t"].map(agent).into(), reports: BTreeMap::new() },
            now: at(0),
            stored: BTreeMap::new(),
            capacities: BTreeMap::new(),
            bytes: BTreeMap::new(),
            working: Vec::new(),
            held: BTreeMap::new(),
            calls: Vec::new(),
            silent: BTreeSet::new(),
            cut: BTreeSet::new(),
            disk: Rate::MAX,
            holes: 0,
        }
    }

    fn commit(&mut self) {
        self.state.conclude(self.now);
        for (_, record) in self.state.changes() {
            let (json, events) = self.stored.entry(record.id()).or_default();
            *json = record.to_json().unwrap();
            events.extend(record.events().iter().cloned());
        }
        self.capacities.extend(self.state.capacity_changes().map(|(id, capacity)| (id, capacity.to_json().unwrap())));
        self.state.commit(self.now);
    }

    /// Another broker takes over, with nothing but what is stored.
    fn restart(&mut self) {
        let (settings, epoch) = (self.state.context.settings.clone(), self.state.epoch + 1);
        self.state = BrokerState { epoch, ..BrokerState::new([epoch as u8; 32]) };
        let capacities =
            self.capacities.iter().map(|(id, json)| (*id, EndpointCapacity::from_json(json).unwrap())).collect();
        self.state.load(Some(settings), capacities, self.stored.keys().map(|id| self.record(*id)).collect(), self.now);
    }

    /// Ids rise even while the clock stands still, so that a run can be repeated.
    fn new_id(&self) -> Uuid {
        let mut rng = StdRng::seed_from_u64(self.stored.len() as u64);
        new_id(self.now + TimeDelta::microseconds(self.stored.len() as i64), &mut rng)
    }

    fn record(&self, id: Uuid) -> Record {
        Record::from_json(&self.stored[&id].0).unwrap()
    }

    /// A record's first task.
    fn task(&self, id: Uuid) -> Task {
        self.record(id).tasks().next().unwrap().clone()
    }

    fn pair(&self, id: Uuid) -> Pair {
        self.record(id).as_reservation().unwrap().legs()[0].view(self.now)
    }

    fn first(&self, id: Uuid, kind: EventKind) -> Option<&Event> {
        self.stored[&id].1.iter().find(|event| event.kind == kind)
    }

    fn transfer(&self, id: Uuid) -> Transfer {
        self.record(id).as_transfer().unwrap().view(false)
    }

    fn later(&self, seconds: i64) -> Option<Time> {
        Some(self.now + TimeDelta::seconds(seconds))
    }

    fn act(&mut self, id: Uuid, action: Action) {
        self.state.act(id, action, "its tenant", self.now);
        self.commit();
    }

    /// It has directories of its own, and states its size.
    fn copy(&mut self, owner: u32, (from, to): (&str, &str), megabytes: u64, within: Option<i64>) -> Uuid {
        let [from, to] = [from, to].map(|site| format!("{site}:/{}", self.stored.len()));
        let deadline = within.and_then(|seconds| self.later(seconds));
        let spec = TransferSpec { deadline, stated_bytes: Some(megabytes * 1_000_000), ..TransferSpec::default() };
        self.submit(owner, [&from, &to], megabytes, spec)
    }

    /// Each place is `site:/path`.
    fn submit(&mut self, owner: u32, places: [&str; 2], megabytes: u64, spec: TransferSpec) -> Uuid {
        let places = places.map(|place| place.split_once(':').unwrap());
        let [from, to] = places.map(|(_, path)| path.parse().unwrap());
        let agents = (spec.start.is_none() && spec.schedule.is_none()).then_some(&self.snapshot.agents[..]);
        let (id, ends) = (self.new_id(), places.map(|(site, _)| end(site)));
        let header = Header::new(id, tenant(owner), false, ends, self.now);
        self.state.submit_transfer(header, TransferSpec { from, to, ..spec }, agents, self.now).unwrap();
        self.bytes.insert(id, (megabytes * 1_000_000, 0.0));
        self.commit();
        id
    }

    /// The terms of a copy that a reservation's first pair carries.
    fn on_reservation(&self, reservation: Uuid) -> TransferSpec {
        let carrier = self.task(reservation).grant_id(0);
        TransferSpec { on_reservation: Some(OnReservation { reservation, carrier }), ..TransferSpec::default() }
    }

    /// The window is in seconds from now.
    fn reserve(
        &mut self,
        pairs: &[(&str, &str)],
        mbit: u64,
        window: (i64, i64),
        change: impl Fn(&mut LegSpec),
    ) -> Uuid {
        let [start, end_at] = [window.0, window.1].map(|seconds| self.now + TimeDelta::seconds(seconds));
        let mut terms = LegSpec {
            rate: Rate::mbit(mbit),
            burst: None,
            start,
            end: end_at,
            max_rtt_us: None,
            protect: false,
            prefixes: None,
            dscp: None,
        };
        change(&mut terms);
        let pairs = pairs.iter().map(|&(from, to)| [from, to].map(end)).collect();
        let id = self.new_id();
        self.state.submit_reservation((id, tenant(9)), &NewReservation::default(), terms, pairs, self.now).unwrap();
        self.commit();
        id
    }

    /// Takes back what is declared of every endpoint. Each agent then measures this rate, and a thousand files a second.
    fn self_test(&mut self, mbit: u64, resources: impl Fn(Uuid) -> Resources) {
        self.configure(true, |settings| {
            settings.endpoints.values_mut().for_each(|limits| *limits = EndpointLimits::default())
        });
        let figures = Figure::ALL.map(|it| (it, if it.counts_files() { 1000 } else { Rate::mbit(mbit).0 })).into();
        for AgentState { id, endpoint, hello, .. } in self.snapshot.agents.clone() {
            let ports = u32::from(hello.last_port - hello.first_port) + 1;
            self.state.edit_capacity(endpoint, |it| it.on_connected(id, resources(id), ports), self.now);
            self.state.edit_capacity(endpoint, |it| it.on_self_test(id, &figures, self.now), self.now);
        }
        self.commit();
    }

    /// Without `commit`, it is a dry run.
    fn configure(&mut self, commit: bool, change: impl FnOnce(&mut Settings)) -> Impact {
        let mut settings = self.state.context.settings.clone();
        settings.revision += 1;
        change(&mut settings);
        let impact = self.state.reconfigure(settings, self.now);
        if commit {
            self.commit()
        } else {
            self.state.roll_back(self.now)
        }
        impact
    }

    fn set_link(&mut self, link: &str, condition: Condition) -> Impact {
        if condition.down {
            self.cut.insert(name(link))
        } else {
            self.cut.remove(&name(link))
        };
        self.configure(true, |settings| _ = settings.conditions.insert(name(link), condition))
    }

    /// What the controllers have in force for a record, in Mbit/s, over paths that work.
    fn in_force(&self, id: Uuid) -> u64 {
        let record = self.record(id);
        let rate = |allocation: &crate::allocation::Allocation| {
            let held = allocation.route.controllers.iter().map(|name| self.held.get(&(name.clone(), allocation.id)));
            let works = !allocation.route.hops.iter().any(|hop| self.cut.contains(&hop.link));
            held.map(|it| it.filter(|it| works && self.now < it.until).map_or(0, |it| it.forward_bps.0)).min().unwrap()
        };
        record.tasks().flat_map(|task| task.allocations.iter()).map(rate).sum::<u64>() / 1_000_000
    }

    /// The agents send what their grants and the controllers allow, and report.
    fn run_agents(&mut self) {
        for task in self.state.records.iter().flat_map(Record::tasks) {
            let Some(grant) = task.issued() else { continue };
            let (mut paths, mut rate) = (Vec::new(), 0);
            for path in grant.paths_at(self.now) {
                let works = !path.links.iter().any(|link| self.cut.contains(link));
                let health =
                    PathHealth { state: if works { PathState::Up } else { PathState::Down }, ..PathHealth::default() };
                paths.push(PathReport { allocation: path.allocation, health, delivered_bytes: 0 });
                let enforced =
                    self.held.iter().filter(|((_, id), _)| *id == path.allocation).map(|(_, it)| it.forward_bps);
                rate += if works && path.allocated {
                    let is_circuit = path.links.iter().any(|link| self.state.settings().tiers(link).is_some());
                    enforced.min().unwrap_or(if is_circuit { Rate::MAX } else { Rate::ZERO }).min(path.forward_bps).0
                } else {
                    0
                };
            }
            let mut report =
                Report { grant: grant.id, attempt: grant.attempt, version: grant.version, paths, ..Report::default() };
            if let Some((size, arrived)) = self.bytes.get_mut(&task.header.id).filter(|_| !task.is_final()) {
                *arrived += rate.min(self.disk.0) as f64 / 8.0 / 1.05 * TICK.as_seconds_f64();
                let received_bytes = (*arrived as u64).min(*size);
                report.stage = if received_bytes == *size { Stage::Finished } else { Stage::Scanned };
                let needed_hole_bytes = self.holes;
                report.stats = CopyStats {
                    needed_files: 1,
                    needed_bytes: *size,
                    received_bytes,
                    needed_hole_bytes,
                    ..CopyStats::default()
                };
                report.limited_by = Some(if rate > self.disk.0 { Limit::DestinationDisk } else { Limit::Grant });
            }
            let at_source = Report { stage: Stage::Scanned, ..report.clone() };
            for (party, report) in [(&grant.source, at_source), (&grant.destination, report)] {
                let last = LastReport { report: Some((report, self.now)), refusal: None, stopped: task.is_final() };
                self.snapshot.reports.insert((grant.id, party.agent), last);
            }
        }
    }

    /// One step of the reconciler. Returns whether it made any call.
    fn reconcile(&mut self) -> bool {
        let mut answers = Vec::new();
        for (_, controller, call) in self.working.extract_if(.., |(done_at, ..)| *done_at <= self.now) {
            answers.push((
                controller.clone(),
                call.id,
                call.version,
                Answer::Decided(Decision::Confirmed { steering: None, tcp: false }),
            ));
            self.held.insert((controller, call.id), call);
        }
        self.state.controllers_answered(answers, self.now);
        let calls = self.state.step(&self.state.due(self.now), &self.snapshot, at(0), self.now);
        let called = !calls.is_empty();
        for (controller, call) in calls.into_iter().filter(|(controller, _)| !self.silent.contains(controller)) {
            self.state
                .controllers_answered(vec![(controller.clone(), call.id, call.version, Answer::Accepted)], self.now);
            self.calls.push((self.now, call.clone()));
            self.working.push((self.now + self.state.context.settings.timing(&controller).lead, controller, call));
        }
        self.commit();
        called
    }

    fn tick(&mut self) {
        self.now += TICK;
        self.run_agents();
        // An answer wakes the reconciler at once.
        if self.reconcile() {
            self.reconcile();
        }
        let mut steps = 0..100;
        while self.state.backlog_since(self.now).is_some() {
            self.reconcile();
            assert!(steps.next().is_some(), "the reconciler never rests");
        }
    }

    fn run(&mut self, seconds: i64) {
        (0..seconds * 5).for_each(|_| self.tick());
    }
}
