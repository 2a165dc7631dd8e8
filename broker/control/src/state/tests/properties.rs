//! Random mixes of requests and faults, judged by a model that only adds up rates.

use proptest::{prelude::*, test_runner::RngSeed};
use spanlease_api_types::{network::Drain, state::State};
use spanlease_model::{rates::reverse_of, topology::Hop};

use super::*;
use crate::fixtures::{PAIRS, TRIANGLE, controlled};

/// A guarantee may be out of force, unannounced, for this long.
const GRACE: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Debug)]
enum Move {
    Copy { pair: usize, megabytes: u64, within: Option<i64> },
    Reserve { pair: usize, mbit: u64, ahead: i64, lasts: i64, protect: bool },
    Restart,
    Fail(usize),
    CutSilently(usize),
    Narrow(usize, u64),
    Drain(usize, i64, i64),
    Repair(usize),
    SlowDisk(u64),
}

fn requests() -> impl Strategy<Value = Move> {
    prop_oneof![
        6 => (0..6usize, 50..2500u64, prop::option::weighted(0.9, 5..40i64)).prop_map(|(pair, megabytes, within)| Move::Copy { pair, megabytes, within }),
        3 => (0..6usize, 50..700u64, 0..15i64, 3..20i64, prop::bool::weighted(0.2))
            .prop_map(|(pair, mbit, ahead, lasts, protect)| Move::Reserve { pair, mbit, ahead, lasts, protect }),
        1 => Just(Move::Restart),
    ]
}

fn faults() -> impl Strategy<Value = Move> {
    prop_oneof![
        (0..3usize).prop_map(Move::Fail),
        (0..3usize).prop_map(Move::CutSilently),
        (0..3usize, 50..400u64).prop_map(|(link, mbit)| Move::Narrow(link, mbit)),
        (0..3usize, 1..10i64, 2..15i64).prop_map(|(link, ahead, lasts)| Move::Drain(link, ahead, lasts)),
        (0..3usize).prop_map(Move::Repair),
        (50..600u64).prop_map(Move::SlowDisk),
    ]
}

impl Scene {
    fn play(&mut self, played: &Move, lead: i64) {
        let link = |index: usize| ["ab", "at", "tb"][index];
        let later = |seconds| Some(self.now + TimeDelta::seconds(seconds));
        match *played {
            Move::Copy { pair, megabytes, within } => _ = self.copy(pair as u32 % 2, PAIRS[pair], megabytes, within),
            Move::Reserve { pair, mbit, ahead, lasts, protect } => {
                let start = 3 * lead + ahead;
                self.reserve(&[PAIRS[pair]], mbit, (start, start + lasts), |terms| terms.protect = protect);
            }
            Move::Restart => self.restart(),
            Move::Fail(index) => _ = self.set_link(link(index), Condition { down: true, ..Condition::default() }),
            Move::CutSilently(index) => _ = self.cut.insert(name(link(index))),
            Move::Narrow(index, mbit) => {
                _ = self.set_link(
                    link(index),
                    Condition { reported_capacity_bps: Some(Rate::mbit(mbit)), ..Condition::default() },
                )
            }
            Move::Drain(index, ahead, lasts) => {
                let drain = Some(Drain { start: later(ahead), end: later(ahead + lasts) });
                self.set_link(link(index), Condition { drain, ..Condition::default() });
            }
            Move::Repair(index) => _ = self.set_link(link(index), Condition::default()),
            Move::SlowDisk(mbit) => self.disk = Rate::mbit(mbit),
        }
    }

    /// What a link can carry at a time, as far as the broker has been told.
    fn capacity(&self, hop: &Hop, at: Time) -> u64 {
        let settings = &self.state.context.settings;
        let condition = settings.conditions.get(&hop.link).cloned().unwrap_or_default();
        let drained = condition.drain.is_some_and(|it| it.start <= Some(at) && Some(at) < it.end);
        let stated = settings.topology.link(&hop.link).unwrap().capacity_bps;
        if condition.down || drained { 0 } else { condition.reported_capacity_bps.unwrap_or(stated).0 / 100 * 99 }
    }

    fn assert_nothing_is_overbooked(&self) {
        let sum = |flows: Vec<(&[Hop], Rate, Rate)>| {
            let mut load: BTreeMap<Hop, u64> = BTreeMap::new();
            for (hop, forward, reverse) in
                flows.iter().flat_map(|(hops, forward, reverse)| hops.iter().map(move |hop| (hop, forward, reverse)))
            {
                *load.entry(hop.clone()).or_default() += forward.0;
                *load.entry(hop.reversed()).or_default() += reverse.0;
            }
            load
        };
        let tasks: Vec<&Task> =
            self.state.records().flat_map(Record::bookable).filter(|it| it.is_booked()).map(|it| it.task()).collect();
        let drains = self.state.context.settings.conditions.values().filter_map(|it| it.drain?.start);
        let starts = tasks.iter().flat_map(|task| task.booking().segments()).map(|segment| segment.start);
        for time in starts.chain(drains).map(|time| time.max(self.now)).collect::<BTreeSet<_>>() {
            let booked = tasks.iter().flat_map(|task| {
                task.allocations.iter().map(move |allocation| {
                    let rate = task.booking().peak_on(allocation.id, time, time);
                    (
                        &allocation.route.hops[..],
                        rate,
                        if task.allocations.is_symmetric() { rate } else { reverse_of(rate) },
                    )
                })
            });
            sum(booked.collect()).iter().for_each(|(hop, load)| {
                assert!(*load <= self.capacity(hop, time), "{hop:?} has {load} booked at {time}")
            });
        }
        for (hop, load) in sum(self.held.values().map(|it| (&it.hops[..], it.forward_bps, it.reverse_bps)).collect()) {
            assert!(
                load <= self.state.context.settings.topology.link(&hop.link).unwrap().capacity_bps.0,
                "the controller has {load} on {hop:?}"
            );
        }
    }
}

/// Returns the records that missed a promise, each with the time at which it first did.
fn play(moves: &[(i64, Move)], lead: i64) -> (Scene, BTreeMap<Uuid, Time>) {
    let mut scene = Scene::new(controlled(&TRIANGLE), lead);
    let (mut missed, mut short_since) = (BTreeMap::new(), BTreeMap::new());
    let pauses = moves.iter().map(|(pause, played)| (*pause, Some(played))).chain([(3 * lead + 41, None)]);
    for (pause, played) in pauses {
        for _ in 0..pause * 5 {
            scene.tick();
            for record in scene.state.records.iter().filter(|record| !record.state().is_final()) {
                let short = record.as_reservation().map(|it| it.terms()).is_some_and(|leg| {
                    scene.now >= leg.start && scene.in_force(record.id()) + 1 < leg.rate.0 / 1_000_000
                });
                let since = if short {
                    *short_since.entry(record.id()).or_insert(scene.now)
                } else {
                    short_since.remove(&record.id()).map_or(scene.now, |_| scene.now)
                };
                if scene.now > since + GRACE
                    || record
                        .as_transfer()
                        .and_then(|it| it.spec().deadline)
                        .is_some_and(|deadline| scene.now > deadline)
                {
                    missed.entry(record.id()).or_insert(scene.now);
                }
            }
        }
        played.into_iter().for_each(|played| scene.play(played, lead));
        scene.assert_nothing_is_overbooked();
    }
    (scene, missed)
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 32, max_shrink_iters: 64, rng_seed: RngSeed::Fixed(11), failure_persistence: None, ..Default::default() })]

    #[test]
    fn without_a_fault_no_promise_is_missed(moves in prop::collection::vec((0..3i64, requests()), 8..20), lead in 0..2i64) {
        let (scene, missed) = play(&moves, lead);
        prop_assert!(missed.is_empty(), "{:#?}", missed.keys().map(|id| &scene.stored[id].1).collect::<Vec<_>>());
        for record in scene.stored.keys().map(|id| scene.record(*id)) {
            let patient = record.as_transfer().is_some_and(|it| it.spec().deadline.is_none());
            prop_assert!(patient || matches!(record.state(), State::Succeeded | State::Refused), "{:?}", record);
        }
    }

    #[test]
    fn with_faults_every_miss_is_announced_first(
        moves in prop::collection::vec((0..3i64, prop_oneof![3 => requests(), 1 => faults()]), 10..24),
        lead in 0..2i64,
    ) {
        let (scene, missed) = play(&moves, lead);
        for (id, at) in missed {
            prop_assert!(scene.first(id, EventKind::AtRisk).is_some_and(|event| event.at < at), "missed at {}: {:#?}", at, scene.stored[&id].1);
        }
    }
}
