//! A seeded run with every kind of record, and with agents and controllers that misbehave.

use rand::{Rng, seq::IndexedRandom};
use spanlease_api_types::{
    service::{NewForward, NewRoute, NewShare, Socket},
    sharing::Permission,
    transfer::Location,
};
use spanlease_model::{
    RootedPath,
    options::CopyOptions,
    path_health::Transport,
    problem::{Code, Failure},
};
use spanlease_protocol::{
    grant::{Grant, PathGrant, Work},
    message::{Needs, ServiceReport},
};

use super::*;
use crate::{
    Recurrence, ScheduleSpec, ServiceTerms,
    fixtures::{PAIRS, TRIANGLE, controlled},
};

pub(super) struct MixedRun {
    pub(super) scene: Scene,
    rng: StdRng,
    /// By grant.
    received: BTreeMap<Uuid, u64>,
}

impl MixedRun {
    pub(super) fn new(seed: u64) -> Self {
        let mut scene = Scene::new(controlled(&TRIANGLE), (seed % 3 / 2) as i64);
        for site in &["a", "b"][..(seed % 3) as usize] {
            let mut second = AgentState { id: Uuid::from_u128(site.as_bytes()[0].into()), ..agent(site) };
            (second.hello.boot_id, second.hello.addresses) = (second.id, vec![[10, 0, 1, site.as_bytes()[0]].into()]);
            scene.snapshot.agents.push(second);
        }
        scene.snapshot.agents.iter_mut().for_each(|agent| agent.key = Pin::of_key(agent.id.as_bytes()));
        let prices = serde_json::json!({"currency": "EUR", "per_tb": "2.5", "per_gbps_hour": "0.4"});
        let tariff = serde_json::from_value(serde_json::json!({"name": "default", "prices": prices})).unwrap();
        scene.configure(true, |settings| _ = settings.tariffs.insert(name("default"), tariff));
        Self { scene, rng: StdRng::seed_from_u64(seed), received: BTreeMap::new() }
    }

    fn one_in(&mut self, times: u32) -> bool {
        self.rng.random_ratio(1, times)
    }

    pub(super) fn tick(&mut self) {
        self.scene.now += TICK;
        if self.one_in(6) {
            match self.request() {
                Ok(()) => self.scene.commit(),
                Err(_) => self.scene.state.roll_back(self.scene.now),
            }
        }
        if self.one_in(20) {
            self.fault();
        }
        let state = &self.scene.state;
        let grants = state
            .records()
            .flat_map(Record::tasks)
            .flat_map(|it| it.grants().into_iter().map(|grant| (grant, it.is_final())));
        Vec::from_iter(grants).into_iter().for_each(|(grant, ended)| self.report(&grant, ended));
        self.scene.reconcile();
    }

    fn request(&mut self) -> Result<(), Failure> {
        let (now, id, (from, to)) = (self.scene.now, self.scene.new_id(), *PAIRS.choose(&mut self.rng).unwrap());
        let host = self.one_in(5).then(|| name("cloud"));
        let header =
            Header::new(id, tenant(1), false, [end(from), End { host, allowed: Permission::Delete, ..end(to) }], now);
        let paths: [RootedPath; 2] = [0, 1].map(|_| format!("/{}", self.rng.random_range(0..12)).parse().unwrap());
        let third = ["a", "b", "t"].into_iter().filter(|site| ![from, to].contains(site)).map(end).collect();
        let fanned = match self.rng.random_range(0..6) {
            0 | 1 => Header { other_destinations: third, ..header.clone() },
            2 => Header { via: third, ..header.clone() },
            _ => header.clone(),
        };
        let other_paths = std::iter::repeat_n(paths[1].clone(), fanned.other_destinations.len());
        let options = CopyOptions { delete: self.one_in(4), ..CopyOptions::default() };
        let [soon, later] = [2..9, 9..50].map(|seconds| now + TimeDelta::seconds(self.rng.random_range(seconds)));
        let rate = Rate::mbit(self.rng.random_range(20..600));
        let open = Vec::from_iter(
            self.scene.state.records().filter(|it| !it.state().is_final() && it.kind_name() != "checkup"),
        );
        let (other, kind) = open.choose(&mut self.rng).map_or((id, ""), |it| (it.id(), it.kind_name()));
        let [a, b, c, d, e, f] = [2, 2, 4, 4, 6, 8].map(|times| self.one_in(times));
        let (state, agents) = (&mut self.scene.state, &self.scene.snapshot.agents[..]);
        match (self.rng.random_range(0..16), kind) {
            (0..4, _) => {
                let ([from, to], start) = (paths, (b && c).then_some(soon));
                let spec = TransferSpec {
                    from,
                    to,
                    options,
                    verify: f && !a && !b,
                    dry_run: e && a,
                    ..TransferSpec::default()
                };
                let (deadline, stated_bytes, max_rate) = (a.then_some(later), b.then_some(rate.0), d.then_some(rate));
                let spec = TransferSpec {
                    start,
                    deadline,
                    stated_bytes,
                    max_rate,
                    other_paths: other_paths.collect(),
                    ..spec
                };
                state.submit_transfer(fanned, spec, start.is_none().then_some(agents), now)
            }
            (4..6, _) => {
                let net = |site: &str| (name(site), vec![format!("10.{}.0.0/16", site.as_bytes()[0]).parse().unwrap()]);
                let prefixes = ["a", "b", "t"].into_iter().filter(|_| c).map(net).collect();
                let (start, burst, dscp) = (if a { now } else { soon }, b.then_some(rate + rate), f.then_some(10));
                let terms =
                    LegSpec { rate, burst, start, end: later, max_rtt_us: None, protect: d, prefixes: None, dscp };
                let pairs = [("a", "b"), ("t", "a")][..1 + usize::from(e)].iter().map(|&(a, b)| [a, b].map(end));
                let request = NewReservation { prefixes, ..NewReservation::default() };
                state.submit_reservation((id, tenant(1)), &request, terms, pairs.collect(), now)
            }
            (6, _) if a => state.submit_checkup(header, agents, now),
            (6, _) if c => {
                let recurrence = Recurrence::new("*/10 * * * * *", "Europe/Berlin", now)?;
                let spec = ScheduleSpec {
                    other_paths: other_paths.collect(),
                    paths,
                    recurrence,
                    deadline: (b.then_some(8)).map(crate::RunDeadline::Within),
                    max_rate: None,
                    options,
                    file_list: None,
                };
                state.submit_schedule(fanned, spec, now)
            }
            (7..10, "reservation") => {
                let ([from, to], ends) = (paths, if b { ["a", "b"] } else { ["b", "a"] });
                let spec = TransferSpec {
                    from,
                    to,
                    deadline: a.then_some(later),
                    dry_run: f,
                    ..self.scene.on_reservation(other)
                };
                let header = Header::new(id, tenant(1), false, ends.map(end), now);
                self.scene.state.submit_transfer(header, spec, Some(&self.scene.snapshot.agents), now)
            }
            (10..12, "reservation") => {
                state.add_service(other, Uuid::from_u128(rate.0.into()), service(a, b), false, now)
            }
            (12, "reservation") => {
                let terms = state.record(other).unwrap().as_reservation().unwrap().terms().clone();
                state.amend_reservation(other, LegSpec { rate, burst: None, end: later, ..terms }, now)
            }
            (7..9, "transfer") => state.amend_transfer(other, a.then_some(later), b.then_some(c.then_some(rate)), now),
            (9, "transfer" | "schedule") => {
                state.follow_inbox(
                    (other, end(to).endpoint),
                    (!d).then_some(if a { Permission::Add } else { Permission::Replace }),
                    now,
                );
                Ok(())
            }
            _ => {
                let actions = [Action::Pause, Action::Resume, Action::Resume, Action::Resume, Action::Release];
                state.act(
                    other,
                    if f { Action::Cancel } else { *actions.choose(&mut self.rng).unwrap() },
                    "its tenant",
                    now,
                );
                Ok(())
            }
        }
    }

    fn fault(&mut self) {
        let (scene, rng) = (&mut self.scene, &mut self.rng);
        let (link, index) =
            (*["ab", "at", "tb"].choose(rng).unwrap(), rng.random_range(0..scene.snapshot.agents.len()));
        let (agent, now) = (&mut scene.snapshot.agents[index], scene.now);
        match rng.random_range(0..16) {
            0 => scene.restart(),
            1 => _ = scene.set_link(link, Condition { down: true, ..Condition::default() }),
            2 => _ = scene.cut.insert(name(link)),
            3..6 => _ = scene.set_link(link, Condition::default()),
            6 => (agent.online, agent.last_seen) = (false, now),
            7 => agent.hello.boot_id = Uuid::from_u128(rng.random()),
            8 => scene.state.on_agent_revoked(agent.id, now),
            9..12 => scene.snapshot.agents.iter_mut().for_each(|agent| agent.online = true),
            12 => {
                let (before, listed) =
                    (scene.state.holdings(&name("c")), scene.held.values().skip(1).cloned().collect());
                scene.state.audit(&name("c"), listed, &before, now);
            }
            13 => scene.now += TimeDelta::seconds(rng.random_range(1..70)),
            _ => {
                let refused = Decision::Refused { reason: "full".into(), available_bps: Some(Rate::mbit(50)) };
                let answer = if rng.random() { Answer::Decided(refused) } else { Answer::Failed("status 503".into()) };
                let answers =
                    scene.working.drain(..).map(|(_, name, call)| (name, call.id, call.version, answer.clone()));
                scene.state.controllers_answered(answers.collect(), now);
            }
        }
    }

    /// Some grants' agents have a lasting trouble, by the grant's id, and any may have a passing one.
    fn report(&mut self, grant: &Grant, ended: bool) {
        let (trouble, now) = (grant.id.as_u128() % 24, self.scene.now);
        let received = self.received.entry(grant.id).or_default();
        *received += if grant.carrier.is_some() { 5_000_000 } else { 0 };
        *received += grant.paths.iter().filter(|it| it.allocated).map(|it| it.forward_bps.0 / 50).sum::<u64>();
        let received = *received;
        for (side, party) in [&grant.source, &grant.destination].into_iter().enumerate() {
            let online = self.scene.snapshot.agents.iter().any(|agent| agent.id == party.agent && agent.online);
            if !online || (trouble, side) == (0, 1) || self.one_in(5) {
                continue;
            }
            let path = |it: &PathGrant| {
                let down = trouble < 2 || it.links.iter().any(|link| self.scene.cut.contains(link));
                let (state, delivered_bytes) = if down { (PathState::Down, 0) } else { (PathState::Up, received) };
                let transport = if trouble == 2 { Transport::Rdma } else { Transport::Quic };
                let (rate_bps, rtt_us, mtu_bytes) = (it.forward_bps, Some(4000), Some(1380));
                let health = PathHealth { state, rate_bps, rtt_us, mtu_bytes, transport, ..PathHealth::default() };
                PathReport { allocation: it.allocation, health, delivered_bytes }
            };
            let (attempt, version, paths) = (grant.attempt, grant.version, grant.paths.iter().map(path).collect());
            let mut report = Report { grant: grant.id, attempt, version, paths, ..Report::default() };
            let failure = Failure::new(Code::NotFound, "there is no /x");
            match &grant.work {
                Work::Copy { terms, .. } if trouble >= 2 && !self.one_in(10) => {
                    let (needed_bytes, stats) = (100_000_000 * (grant.id.as_u128() % 7) as u64, &mut report.stats);
                    (stats.needed_files, stats.needed_bytes, stats.received_bytes) =
                        (5, needed_bytes, received.min(needed_bytes));
                    let (digest, listed_bytes) = (trouble as u32 % 2, 600_000_000);
                    stats.needs = terms.is_branch.then_some(Needs {
                        digest,
                        listed_items: 5,
                        listed_bytes,
                        listed_bytes_left: listed_bytes,
                    });
                    stats.listing_digest = Some(if trouble == 3 { grant.id.to_string() } else { "same".into() });
                    stats.blocked = (trouble == 4 && now.timestamp() % 8 < 3).then(|| "the disk is full".into());
                    (stats.files.failed, stats.space_bytes) = (u64::from(trouble == 5), (u64::from(trouble == 6), 0));
                    report.limited_by = Some(if trouble % 8 == 7 { Limit::SourceDisk } else { Limit::Grant });
                    report.stage = match side == 1 && received >= needed_bytes {
                        true if terms.other_pairs > 0 && terms.all_stored.is_none() => Stage::Stored,
                        true => Stage::Finished,
                        false => Stage::Scanned,
                    };
                }
                Work::Live { services } => {
                    let error = self.one_in(30).then(|| failure.clone());
                    let report_on = |service| ServiceReport {
                        service,
                        error: error.clone(),
                        connections: 1,
                        ..ServiceReport::default()
                    };
                    report.services = services.iter().map(|it| report_on(it.service)).collect();
                }
                _ => {}
            }
            match self.rng.random_range(0..1500) {
                0 => report.stage = Stage::Failed(failure),
                1..3 => report.stage = Stage::Unshared,
                3..9 => report.busy_ports.extend(grant.paths.first().map(|it| it.steering.source_port)),
                roll if roll < 15 || trouble == 8 => report.stage = Stage::Interrupted("reset".into()),
                _ => {}
            }
            let refusal = (trouble == 9 && now.timestamp() % 8 < 2).then(|| "it has expired".into());
            let last = LastReport { report: Some((report, now)), refusal, stopped: ended };
            self.scene.snapshot.reports.insert((grant.id, party.agent), last);
        }
    }
}

fn service(forwards: bool, shares: bool) -> ServiceTerms {
    let [listen, to] =
        ["a", "b"].map(|it| Socket { endpoint: it.parse().unwrap(), address: ([127, 0, 0, 1], 80).into() });
    let net = |site, net: &str| (name(site), vec![net.parse().unwrap()]);
    if forwards {
        ServiceTerms::Forward(NewForward { listen, to, allow_from: net("a", "10.0.0.0/8").1 })
    } else if shares {
        let source = Location { endpoint: to.endpoint, path: "/x".parse().unwrap() };
        let share = NewShare { source, listen, tls: true, links: Default::default(), require_token: false };
        ServiceTerms::Share { share, token_digest: Some("digest".into()), masked_token: Some("masked".into()) }
    } else {
        ServiceTerms::Route(NewRoute { nets: [net("a", "10.1.0.0/16"), net("b", "10.2.0.0/16")].into() })
    }
}
