//! A carrier that takes minutes for a change, and bills a minimum period.

use spanlease_api_types::state::State;
use spanlease_model::{carrier::CarrierSettings, controller::DriverKind};
use spanlease_planner::{Profile, Tiers};

use super::*;
use crate::{CircuitReport, Recurrence, RunDeadline, ScheduleSpec, fixtures::controlled};

const LEAD: i64 = 60;
const DRIVERS: [DriverKind; 2] = [DriverKind::Fabric, DriverKind::Nsi];

/// Link `ab` is its circuit.
struct Carrier {
    scene: Scene,
    tiers: Tiers,
    takes: TimeDelta,
    in_force: Rate,
    change: Option<(Rate, Time)>,
    /// Each rate that it has had since the first, in Mbit/s.
    history: Vec<u64>,
    /// How often the circuit has been stored.
    writes: usize,
}

impl Carrier {
    fn new(driver: DriverKind) -> Self {
        Self::among(driver, controlled(&["ab a b 1000 2"]))
    }

    fn among(driver: DriverKind, topology: Topology) -> Self {
        let tiers = ["10Mbit/s=1", "200Mbit/s=6", "1Gbit/s=20"].map(|tier| tier.parse().unwrap()).into();
        let settings = CarrierSettings { tiers, min_period_ms: 300_000, ..CarrierSettings::default() };
        let (tiers, mut scene) = (Tiers::new(driver, &settings, TimeDelta::seconds(LEAD)), Scene::new(topology, 0));
        scene.configure(true, |settings| _ = settings.carriers.insert(name("c"), tiers.clone()));
        let mut carrier = Self {
            scene,
            takes: tiers.lead,
            in_force: tiers.resting(),
            tiers,
            change: None,
            history: vec![],
            writes: 0,
        };
        carrier.run(1);
        carrier
    }

    fn tick(&mut self) {
        let (now, scene, tiers) = (self.scene.now + TICK, &mut self.scene, &self.tiers);
        let orders =
            scene.state.circuit_orders(now).into_values().flatten().next().map(|it| it.orders).unwrap_or_default();
        let (wanted, has_calendar) = (orders.at(now).max(tiers.resting()), tiers.has_calendar);
        if let Some((rate, _)) = self.change.take_if(|(_, at)| *at <= now) {
            self.in_force = rate;
            self.history.push(rate.0 / 1_000_000);
        }
        self.change = self.change.or((wanted != self.in_force).then(|| (wanted, now + self.takes)));
        let certain = self.change.map_or(self.in_force, |(rate, _)| rate.min(self.in_force));
        let found = Some((certain, if has_calendar { orders.clone() } else { Profile::default() }));
        let report =
            CircuitReport { found, settled_on: self.change.is_none().then_some(orders), ..CircuitReport::default() };

        scene.cut = certain.is_zero().then(|| name("ab")).into_iter().collect();
        scene.state.load(None, Vec::new(), Vec::new(), now);
        for (id, circuit) in scene.state.plan_circuits(vec![((name("c"), name("ab")), report)], now) {
            let stored = crate::Circuit::from_json(&circuit.unwrap().to_json().unwrap()).unwrap();
            scene.configure(true, |settings| _ = settings.circuits.insert(id, stored));
            self.writes += 1;
        }
        scene.tick();
        let paths = scene.state.records().flat_map(Record::tasks).flat_map(|it| it.allocations.iter());
        let granted = paths.filter(|it| it.route.hops.iter().any(|hop| hop.link == name("ab"))).map(|it| it.granted);
        assert!(granted.sum::<Rate>() <= certain, "more than {certain} is granted at {now}");
    }

    fn run(&mut self, seconds: i64) {
        (0..seconds * 5).for_each(|_| self.tick());
    }

    /// From as soon as it can be had.
    fn reserve(&mut self, mbit: u64, seconds: i64) -> Uuid {
        let scene = &mut self.scene;
        let start =
            (scene.state.soonest_start(&[[end("a"), end("b")]], Rate::mbit(mbit), scene.now) - scene.now).num_seconds();
        scene.reserve(&[("a", "b")], mbit, (start, start + seconds), |_| {})
    }

    fn state(&self, id: Uuid) -> State {
        self.scene.record(id).view(false, self.scene.now).unwrap().state()
    }

    fn is_at_rest(&self) -> bool {
        self.in_force == self.tiers.resting()
            && self.scene.state.settings().circuits.values().all(|it| it.is_at_rest(&self.tiers))
    }
}

#[test]
fn promises_hold_through_a_slow_raise_and_a_new_leader_and_the_circuit_comes_to_rest() {
    for driver in DRIVERS {
        let mut carrier = Carrier::new(driver);
        let reservation = carrier.reserve(100, 200);
        let copy = carrier.scene.copy(1, ("a", "b"), 30_000, Some(900));
        let too_soon = carrier.scene.copy(1, ("a", "b"), 1000, Some(LEAD));
        carrier.run(LEAD / 2);
        carrier.scene.restart();
        carrier.run(1100);
        let states = [reservation, copy, too_soon].map(|id| carrier.state(id));
        assert_eq!(states, [State::Succeeded, State::Succeeded, State::Refused], "{driver:?}");
        assert_eq!([reservation, copy].map(|id| carrier.scene.first(id, EventKind::AtRisk)), [None; 2]);
        assert!(
            carrier.is_at_rest() && carrier.history.len() <= 4 && carrier.writes < 40,
            "{:?}, {}",
            carrier.history,
            carrier.writes
        );
    }
}

#[test]
fn a_carrier_that_is_slower_than_it_said_puts_a_reservation_at_risk_until_it_delivers() {
    for driver in DRIVERS {
        let mut carrier = Carrier::new(driver);
        carrier.takes = TimeDelta::seconds(3 * LEAD);
        let id = carrier.reserve(100, 600);
        carrier.run(3 * LEAD - 10);
        let risk = carrier.scene.record(id).risk().unwrap();
        assert!(
            risk.contains(if driver == DriverKind::Nsi {
                "has not confirmed any rate"
            } else {
                "gives only 10 Mbit/s"
            }),
            "{risk}"
        );
        carrier.run(20);
        assert_eq!((carrier.state(id), carrier.scene.record(id).risk()), (State::Running, None));
    }
}

#[test]
fn work_with_no_deadline_gets_the_lowest_tier_and_none_while_it_is_paused() {
    for driver in DRIVERS {
        let mut carrier = Carrier::new(driver);
        let id = carrier.scene.copy(1, ("a", "b"), 400, None);
        carrier.run(2 * LEAD);
        carrier.scene.act(id, Action::Pause);
        carrier.run(300);
        assert!(carrier.is_at_rest(), "{:?}", carrier.scene.state.settings().circuits);
        carrier.scene.act(id, Action::Resume);
        carrier.run(500);
        assert_eq!(carrier.state(id), State::Succeeded);
        assert!(carrier.is_at_rest() && carrier.history.iter().all(|mbit| *mbit <= 10), "{:?}", carrier.history);
    }
}

#[test]
fn a_tree_waits_for_the_circuit_that_is_its_only_way_out() {
    let mut topology = controlled(&["ab a b 1000 2", "bt b t 1000 2"]);
    topology.links[1].controller = None;
    let mut carrier = Carrier::among(DriverKind::Nsi, topology);
    let scene = &mut carrier.scene;
    let (id, other_paths) = (scene.new_id(), ["/x".parse().unwrap()].into_iter().collect());
    let header = Header::new(id, tenant(1), false, ["a", "b"].map(end), scene.now);
    let header = Header { other_destinations: [end("t")].into_iter().collect(), ..header };
    let spec = TransferSpec {
        other_paths,
        stated_bytes: Some(1 << 30),
        deadline: scene.later(900),
        ..TransferSpec::default()
    };
    scene.state.submit_transfer(header, spec, Some(&scene.snapshot.agents), scene.now).unwrap();
    scene.commit();
    for _ in 0..2 * LEAD {
        carrier.run(1);
        let transfer = carrier.scene.transfer(id);
        assert!(transfer.destinations.iter().all(|it| it.notice.is_none()), "{transfer:#?}");
    }
    assert!(!carrier.in_force.is_zero());
    assert_eq!([EventKind::AtRisk, EventKind::Replanned].map(|kind| carrier.scene.first(id, kind)), [None; 2]);
    carrier.scene.act(id, Action::Cancel);
    carrier.run(400);
    assert!(carrier.is_at_rest(), "{:?}", carrier.scene.state.settings().circuits);
}

#[test]
fn a_schedule_s_runs_keep_their_deadlines_on_the_circuit_that_it_books_ahead() {
    for driver in DRIVERS {
        let mut carrier = Carrier::new(driver);
        let scene = &mut carrier.scene;
        let id = scene.new_id();
        let spec = ScheduleSpec {
            paths: ["/x", "/x"].map(|path| path.parse().unwrap()),
            other_paths: Vec::new(),
            recurrence: Recurrence::new("*/15 * * * *", "UTC", scene.now).unwrap(),
            deadline: Some(RunDeadline::Within(500)),
            max_rate: None,
            options: Default::default(),
            file_list: None,
        };
        let header = Header::new(id, tenant(1), false, ["a", "b"].map(end), scene.now);
        scene.state.submit_schedule(header, spec, scene.now).unwrap();
        scene.commit();
        for _ in 0..5 * (3 * 900 + 500) {
            carrier.tick();
            for run in carrier.scene.stored.keys().filter(|it| **it != id) {
                carrier.scene.bytes.entry(*run).or_insert((3_000_000_000, 0.0));
            }
        }
        let runs = carrier.scene.bytes.keys().map(|run| carrier.scene.transfer(*run));
        assert_eq!(Vec::from_iter(runs.map(|it| (it.state, it.late))), [(State::Succeeded, false); 3], "{driver:?}");
        carrier.scene.act(id, Action::Cancel);
        carrier.run(400);
        assert!(carrier.is_at_rest(), "{:?}", carrier.scene.state.settings().circuits);
    }
}
