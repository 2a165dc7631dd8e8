//! Four sites with an agent each, the requests and faults that befall them, and the messages between the parts.

use std::time::Instant;

use anyhow::{Context, Result};
use chrono::TimeDelta;
use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use spanlease_api_types::{network::Condition, reservation::NewReservation};
use spanlease_control::{
    AgentState, Answer, ControllerTiming, End, Header, LegSpec, Record, Settings, TenantRef, Transfer, TransferSpec,
};
use spanlease_model::{
    Name, Rate, Time,
    capacity::{Figure, Resources},
    controller::Allocation,
    gateway::Hello,
    pin::Pin,
    topology::Topology,
};
use spanlease_planner::new_id;
use spanlease_protocol::{grant::Grant, message::GrantStatus};
use uuid::Uuid;

use crate::{
    agents::{Agent, Agents},
    audit::{self, Tally},
    broker::{Broker, Database},
    controller::Controller,
    network::{Hop, Network, STEP},
};

const SITES: [&str; 4] = ["a", "b", "c", "d"];
/// Each with its Mbit/s. Only the agents enforce the rates on the last.
const LINKS: [(&str, u64); 5] = [("ab", 1000), ("ac", 500), ("cb", 500), ("cd", 400), ("bd", 300)];
const DISK: Rate = Rate::mbit(1500);
const STEPS_IN_A_TICK: u64 = 10;
const STEPS_BETWEEN_MESSAGES: u64 = 5;
const STEPS_BETWEEN_FAULTS: u32 = 125;
/// After the last fault, all work must end within this long. That is far less than a lease lasts.
const DRAINS_WITHIN: TimeDelta = TimeDelta::minutes(10);

#[derive(Clone, Copy)]
enum Fault {
    /// With `true`, the broker is told.
    Cut(usize, bool),
    Narrowed(usize, bool),
    SlowDisk(usize),
    AgentKilled(usize),
    AgentCutOff(usize),
    BrokerKilled,
    /// A third of all messages are lost.
    Lossy,
    ControllerSilent,
    ControllerRestarted,
}

pub(crate) struct World {
    rng: StdRng,
    now: Time,
    clock: Instant,
    steps: u64,
    database: Database,
    broker: Option<Broker>,
    agents: Agents,
    network: Network,
    controller: Controller,
    /// The calls that the controller is working on, each with the time at which it is done.
    calls: Vec<(Time, Allocation)>,
    /// Each with the time at which it passes, and how hard it is, from 0 to 1.
    faults: Vec<(Time, Fault, f64)>,
    outages: Vec<(Time, Time)>,
    tally: Tally,
}

fn topology() -> Result<Topology> {
    let link = |(name, mbit): (&str, u64)| {
        let steering = if name == "bd" { "addresses = ['10.9.0.1', '10.9.0.2']" } else { "controller = 'c'" };
        format!(
            "[[link]]\nname = '{name}'\nbetween = ['{}', '{}']\ncapacity = '{mbit}Mbit/s'\ndelay = '2ms'\n{steering}\n",
            &name[..1],
            &name[1..]
        )
    };
    let file = SITES.map(|site| format!("[[site]]\nname = '{site}'\n")).concat() + &LINKS.map(link).concat();
    Ok(Topology::from_toml(file.as_bytes())?)
}

fn endpoint(site: usize) -> Uuid {
    Uuid::from_u128(1 << 100 | site as u128)
}

fn agent(site: usize, now: Time) -> Agent {
    let id = endpoint(site);
    let hello = Hello {
        protocol: 0,
        release: String::new(),
        boot_id: id,
        addresses: vec![[10, 0, 0, site as u8].into()],
        first_port: 1000,
        last_port: 1200,
        has_root: true,
        read_only: false,
        receive_buffer_bytes: 0,
        send_buffer_bytes: 0,
        rdma: Default::default(),
        allowed_nets: Vec::new(),
        cannot_route: None,
        cannot_route_packets: None,
    };
    let state = AgentState {
        id,
        endpoint: id,
        key: Pin::of_key(id.as_bytes()),
        hello,
        online: true,
        last_seen: now,
        clock_offset_ms: 0,
    };
    Agent { state, is_up: true, disk: DISK.bytes_per_second(), jobs: Default::default() }
}

/// A path's hops, from the site of its grant's source on.
fn hops(grant: &Grant, links: &[Name]) -> Vec<Hop> {
    let mut site = SITES[grant.source.agent.as_u128() as usize];
    let hop = |link: &Name| {
        let index = LINKS.iter().position(|(name, _)| *name == link.as_str())?;
        let (from, to) = LINKS[index].0.split_at(1);
        let is_reversed = site == to;
        site = if is_reversed { from } else { to };
        Some(2 * index + usize::from(is_reversed))
    };
    links.iter().filter_map(hop).collect()
}

impl World {
    pub(crate) fn new(seed: u64) -> Result<Self> {
        let (mut rng, now) =
            (StdRng::seed_from_u64(seed), Time::from_timestamp(1_800_000_000, 0).context("the start")?);
        let lead = TimeDelta::milliseconds(*[0, 0, 200].choose(&mut rng).context("a lead time")?);
        let timings = [("c".parse()?, ControllerTiming { lead, ..ControllerTiming::default() })].into();
        let mut database = Database::default();
        database.settings = Settings { revision: 1, topology: topology()?, timings, ..Settings::default() };
        let (mut broker, mut agents) = (Broker::start(&mut database, rng.random(), now)?, Agents::default());
        for site in 0..SITES.len() {
            let id = endpoint(site);
            let resources = Resources { host: id, volume: Some(id), memory_bytes: 1 << 30, max_tasks: 1000 };
            let figures =
                Figure::ALL.map(|figure| (figure, if figure.counts_files() { 10_000 } else { DISK.0 })).into();
            broker.state.edit_capacity(id, |it| it.on_connected(id, resources, 201), now);
            broker.state.edit_capacity(id, |it| it.on_self_test(id, &figures, now), now);
            agents.all.push(agent(site, now));
        }
        broker.commit(&mut database, now)?;
        let (network, controller, calls, faults, outages, tally) = Default::default();
        // Rate control takes only differences of its clock, which must reach back a round trip.
        let (clock, broker) = (Instant::now() + STEP * 100, Some(broker));
        Ok(Self {
            rng,
            now,
            clock,
            steps: 0,
            database,
            broker,
            agents,
            network,
            controller,
            calls,
            faults,
            outages,
            tally,
        })
    }

    /// Makes requests for as long as so many faults take, with or without them, and then lets the work end.
    pub(crate) fn run(mut self, faults: u32, has_faults: bool) -> Result<Tally> {
        let (began, request_every) = (self.now, *[60, 120].choose(&mut self.rng).context("a load")?);
        for step in 0..faults * STEPS_BETWEEN_FAULTS {
            if has_faults && step % STEPS_BETWEEN_FAULTS == STEPS_BETWEEN_FAULTS / 2 {
                self.add_fault();
            }
            if self.rng.random_ratio(1, request_every) {
                // Now and then a crowd, which is more than the reconciler looks at in every step.
                let count = if self.rng.random_ratio(1, 40) { 50 } else { 1 };
                (0..count).try_for_each(|_| self.request(count))?;
            }
            self.step()?;
        }
        let until = self.now + DRAINS_WITHIN;
        while self.now < until
            && (!self.faults.is_empty() || self.broker.as_ref().is_none_or(|it| it.state.records().next().is_some()))
        {
            self.step()?;
        }
        self.tally.seconds = (self.now - began).num_seconds();
        audit::at_the_end(&self.database, &self.controller, &self.outages, &mut self.tally, self.now)?;
        Ok(self.tally)
    }

    /// One of `count` at once, which are the smaller for it.
    fn request(&mut self, count: u64) -> Result<()> {
        let (rng, now, Some(broker)) = (&mut self.rng, self.now, &mut self.broker) else { return Ok(()) };
        let (id, from, number) = (new_id(now, rng), rng.random_range(0..SITES.len()), rng.random_range(1..3));
        let tenant = TenantRef { id: Uuid::from_u128(number.into()), name: format!("t{number}").parse()?, number };
        let end = |site: usize| {
            let name: Name = SITES[site].parse()?;
            anyhow::Ok(End {
                endpoint: endpoint(site),
                site: name.clone(),
                name,
                host: None,
                allowed: Default::default(),
            })
        };
        let first = rng.random_range(0..SITES.len() - 1);
        let others =
            (0..SITES.len() - 1).map(|step| end((from + 1 + (first + step) % (SITES.len() - 1)) % SITES.len()));
        let mut others = others.collect::<Result<Vec<_>>>()?;
        let ends = [end(from)?, others.remove(0)];
        let (soon, lasts) =
            (now + TimeDelta::seconds(rng.random_range(2..10)), TimeDelta::seconds(rng.random_range(4..40)));
        let submitted = if count == 1 && rng.random_ratio(1, 6) {
            let (rate, protect) = (Rate::mbit(rng.random_range(20..200)), rng.random_ratio(1, 4));
            let terms = LegSpec {
                rate,
                burst: None,
                start: soon,
                end: soon + lasts,
                max_rtt_us: None,
                protect,
                prefixes: None,
                dscp: None,
            };
            broker.state.submit_reservation((id, tenant), &NewReservation::default(), terms, vec![ends], now)
        } else {
            let (size, start) =
                (rng.random_range(20_000_000..600_000_000) / count.isqrt(), rng.random_ratio(1, 5).then_some(soon));
            // One in four goes along trees. Each other site is then a destination or a relay.
            others.retain(|_| count == 1 && id.as_u128() % 4 == 0);
            let via = others.split_off(rng.random_range(0..=others.len()));
            let spec = TransferSpec {
                other_paths: vec![format!("/in/{id}").parse()?; others.len()],
                from: format!("/out/{id}").parse()?,
                to: format!("/in/{id}").parse()?,
                start,
                deadline: rng.random_ratio(9, 10).then(|| start.unwrap_or(now) + lasts),
                stated_bytes: (start.is_some() || rng.random()).then_some(size),
                ..TransferSpec::default()
            };

            let agents = Vec::from_iter(self.agents.all.iter().map(|agent| agent.state.clone()));
            let header = Header { other_destinations: others, via, ..Header::new(id, tenant, false, ends, now) };
            let submitted = broker.state.submit_transfer(header, spec, start.is_none().then_some(&agents), now);
            let branches =
                broker.state.record(id).and_then(Record::as_transfer).map(Transfer::branch_ids).unwrap_or_default();
            self.agents.files.extend(branches.into_iter().chain([id]).map(|task| (task, (size, 0.0))));
            submitted
        };
        match submitted {
            Ok(()) => broker.commit(&mut self.database, now)?,
            Err(_) => broker.state.roll_back(now),
        }
        Ok(())
    }

    fn add_fault(&mut self) {
        let (link, site, told) =
            (self.rng.random_range(0..LINKS.len()), self.rng.random_range(0..SITES.len()), self.rng.random());
        let (fault, longest) = [
            (Fault::Cut(link, told), 10.0),
            (Fault::Narrowed(link, told), 15.0),
            (Fault::SlowDisk(site), 15.0),
            (Fault::AgentKilled(site), 6.0),
            (Fault::AgentCutOff(site), 10.0),
            (Fault::BrokerKilled, 2.0),
            (Fault::Lossy, 10.0),
            (Fault::ControllerSilent, 8.0),
            (Fault::ControllerRestarted, 0.3),
        ][self.rng.random_range(0..9)];
        let until = self.now + TimeDelta::milliseconds((self.rng.random_range(0.2..longest) * 1e3) as i64);
        match fault {
            Fault::AgentKilled(site) => self.agents.kill(site),
            Fault::BrokerKilled => (self.broker, _) = (None, self.outages.push((self.now, until))),
            Fault::ControllerRestarted => self.controller.forget(),
            _ => {}
        }
        self.faults.push((until, fault, self.rng.random_range(0.1..0.7)));
        self.tally.faults += 1;
    }

    /// What is left under the hardest such fault, if there is one.
    fn under(&self, is_it: impl Fn(Fault) -> bool) -> Option<f64> {
        self.faults.iter().filter(|(_, fault, _)| is_it(*fault)).map(|(.., left)| *left).reduce(f64::min)
    }

    fn arrives(&mut self) -> bool {
        self.under(|it| matches!(it, Fault::Lossy)).is_none() || self.rng.random_ratio(2, 3)
    }

    fn follow_faults(&mut self) -> Result<()> {
        self.faults.retain(|(until, ..)| self.now < *until);
        if self.broker.is_none() && self.under(|it| matches!(it, Fault::BrokerKilled)).is_none() {
            self.broker = Some(Broker::start(&mut self.database, self.rng.random(), self.now)?);
        }
        for site in 0..SITES.len() {
            let is_up = self.under(|it| matches!(it, Fault::AgentKilled(own) if own == site)).is_none();
            let online = is_up && self.under(|it| matches!(it, Fault::AgentCutOff(own) if own == site)).is_none();
            let disk =
                self.under(|it| matches!(it, Fault::SlowDisk(own) if own == site)).map_or(1.0, |left| left / 3.0);
            let agent = &mut self.agents.all[site];
            if is_up && !agent.is_up {
                agent.state.hello.boot_id = Uuid::from_u128(self.rng.random());
            }
            (agent.is_up, agent.state.online, agent.disk) = (is_up, online, DISK.bytes_per_second() * disk);
            agent.state.last_seen = if online { self.now } else { agent.state.last_seen };
        }
        let mut conditions = self.database.settings.conditions.clone();
        self.network.capacity.clear();
        for (link, (name, mbit)) in LINKS.into_iter().enumerate() {
            let condition = |must_be_told: bool| {
                let down = self
                    .under(|it| matches!(it, Fault::Cut(own, told) if own == link && (told || !must_be_told)))
                    .is_some();
                let left =
                    self.under(|it| matches!(it, Fault::Narrowed(own, told) if own == link && (told || !must_be_told)));
                Condition {
                    down,
                    reported_capacity_bps: left.map(|left| Rate::mbit((mbit as f64 * left) as u64)),
                    drain: None,
                }
            };
            let (real, told) = (condition(false), condition(true));
            let capacity = if real.down { Rate::ZERO } else { real.reported_capacity_bps.unwrap_or(Rate::mbit(mbit)) };
            self.network.capacity.push(capacity.bytes_per_second());
            conditions.insert(name.parse()?, told);
        }
        if let Some(broker) = self.broker.as_mut().filter(|_| conditions != self.database.settings.conditions) {
            let settings = &mut self.database.settings;
            (settings.revision, settings.conditions) = (settings.revision + 1, conditions);
            broker.state.reconfigure(settings.clone(), self.now);
            broker.commit(&mut self.database, self.now)?;
        }
        Ok(())
    }

    /// Each connected agent gets its grants, and says how they stand. Returns whether the reconciler is to wake.
    fn talk_to_agents(&mut self, broker: &mut Broker) -> bool {
        let mut wakes = false;
        for index in 0..SITES.len() {
            let AgentState { id, online, .. } = self.agents.all[index].state;
            let mut statuses = self.agents.take_reports(index, broker.state.report_every(), self.now);
            if online && self.arrives() {
                let (grants, agent) = (&self.database.grants, &mut self.agents.all[index]);
                let is_own = |grant: &Grant| [&grant.source, &grant.destination].iter().any(|party| party.agent == id);
                agent.jobs.retain(|id, _| grants.contains_key(id));
                for (_, grant, is_withdrawn) in grants.values().filter(|(_, grant, _)| is_own(grant)) {
                    match is_withdrawn {
                        true => statuses
                            .push((GrantStatus::Stopped { grant: grant.id }, agent.jobs.remove(&grant.id).is_some())),
                        false => agent.accept(grant),
                    }
                }
            }
            for status in statuses {
                if let Some(&(record, ..)) = self.database.grants.get(&status.0.grant())
                    && online
                    && self.arrives()
                {
                    wakes |= status.1;
                    broker.hear(record, id, status, self.now);
                }
            }
        }
        wakes
    }

    /// Returns whether the reconciler is to wake.
    fn talk_to_controller(&mut self, mut broker: Option<&mut Broker>) -> Result<bool> {
        let (name, now, mut answers): (Name, _, _) = ("c".parse()?, self.now, Vec::new());
        let is_silent = self.under(|it| matches!(it, Fault::ControllerSilent)).is_some();
        for (_, call) in Vec::from_iter(self.calls.extract_if(.., |(at, _)| *at <= now)) {
            let (id, version) = (call.id, call.version);
            let answer = (!is_silent && self.arrives()).then(|| self.controller.set(call)).filter(|_| self.arrives());
            answers.push((name.clone(), id, version, answer.unwrap_or(Answer::Failed("no answer".into()))));
        }
        if let Some(broker) = broker.as_mut().filter(|_| !is_silent && self.steps.is_multiple_of(500)) {
            let listed = self.controller.held(now).cloned().collect();
            let unowned = broker.state.audit(&name, listed, &broker.state.holdings(&name), now);
            anyhow::ensure!(unowned.is_empty(), "these belong to no task: {unowned:?}");
        }
        let wakes = !answers.is_empty();
        if wakes {
            audit::controller(&self.controller, &self.database.settings, now)?;
        }

        broker.into_iter().for_each(|broker| broker.state.controllers_answered(std::mem::take(&mut answers), now));
        Ok(wakes)
    }

    fn check_bookings(&self, broker: &Broker) -> Result<()> {
        let tasks = Vec::from_iter(
            broker.state.records().flat_map(|it| it.tasks().map(move |task| (task, it.as_reservation().is_some()))),
        );
        // Every time at which some booking rises, in turn.
        let times =
            Vec::from_iter(tasks.iter().flat_map(|(task, _)| task.booked()).map(|(_, step)| step.start.max(self.now)));
        let at = times.get((self.steps / STEPS_IN_A_TICK) as usize % times.len().max(1)).copied();
        [self.now].into_iter().chain(at).try_for_each(|at| {
            let booked = tasks
                .iter()
                .flat_map(|(task, both_ways)| task.booked().map(move |(hops, step)| (hops, step, *both_ways)));
            let flows = booked.filter(|(_, step, _)| (step.start..step.end).contains(&at));
            audit::bookings(
                &Vec::from_iter(flows.map(|(hops, step, both_ways)| (hops.to_vec(), step.rate_bps, both_ways))),
                &self.database.settings,
            )
        })
    }

    fn step(&mut self) -> Result<()> {
        (self.now, self.clock, self.steps) = (self.now + STEP, self.clock + STEP, self.steps + 1);
        self.follow_faults()?;

        self.tally.throttled_steps +=
            self.agents.send(&mut self.network, &self.controller, hops, (self.now, self.clock));
        let mut broker = self.broker.take();
        let mut wakes = self.talk_to_controller(broker.as_mut())? || self.steps.is_multiple_of(STEPS_IN_A_TICK);
        if let Some(broker) = &mut broker {
            wakes |= self.steps.is_multiple_of(STEPS_BETWEEN_MESSAGES) && self.talk_to_agents(broker);
            if wakes || broker.state.backlog_since(self.now - STEP).is_some() {
                let agents = self.agents.all.iter().map(|agent| agent.state.clone()).collect();
                let lead = self.database.settings.timings.values().map(|timing| timing.lead).max().unwrap_or_default();
                self.calls.extend(
                    broker
                        .step(&mut self.database, agents, self.now)?
                        .into_iter()
                        .map(|(_, call)| (self.now + lead, call)),
                );
            }
            if self.steps.is_multiple_of(STEPS_IN_A_TICK) {
                self.check_bookings(broker)?;
                self.tally.most_awake = self.tally.most_awake.max(self.database.grants.len());
            }
        }
        self.broker = broker;

        Ok(())
    }
}
