//! Promises follow what endpoints have been measured to do, and everything that can run out is booked.

use spanlease_api_types::{endpoint::CapacitySource, state::State};

use super::*;
use crate::fixtures::{TRIANGLE, controlled};

fn measured(mbit: u64) -> Scene {
    let mut scene = Scene::new(controlled(&["ab a b 10000 2", "at a t 10000 2", "tb t b 10000 2"]), 0);
    scene.self_test(mbit, alone);
    scene
}

impl Scene {
    fn is_admitted(&self, id: Uuid) -> bool {
        self.transfer(id).quote.is_some()
    }

    fn bottleneck(&self, id: Uuid) -> String {
        self.transfer(id).refusal.unwrap().bottlenecks.join(" and ")
    }

    fn book(&mut self, (from, to): (&str, &str), megabytes: u64, (start, within): (i64, i64), files: u64) -> Uuid {
        let [from, to] = [from, to].map(|site| format!("{site}:/{}", self.stored.len()));
        let (start, deadline, stated_bytes) =
            (self.later(start), self.later(start + within), Some(megabytes * 1_000_000));
        self.submit(
            1,
            [&from, &to],
            megabytes,
            TransferSpec { start, deadline, stated_bytes, stated_files: Some(files), ..TransferSpec::default() },
        )
    }
}

#[test]
fn until_something_is_known_little_is_promised() {
    let mut scene = Scene::new(controlled(&TRIANGLE), 0);
    scene.configure(true, |settings| settings.endpoints.clear());
    let (slow, fast) = (scene.copy(1, ("a", "b"), 500, Some(60)), scene.copy(1, ("t", "b"), 2000, Some(60)));
    let quote = scene.transfer(slow).quote.unwrap();
    assert!(quote.peak_rate_bps <= Rate::mbit(100) && quote.limits[0].source.starts_with("assumed"), "{quote:?}");
    assert!(scene.bottleneck(fast).contains("100 Mbit/s"));
}

#[test]
fn a_transfer_that_a_disk_held_back_bounds_the_next_promise_even_after_a_restart() {
    let mut scene = measured(8000);
    scene.disk = Rate::mbit(800);
    let first = scene.copy(1, ("a", "b"), 1200, None);
    scene.run(15);
    assert_eq!(scene.transfer(first).state, State::Succeeded);
    scene.restart();
    let hasty = scene.copy(1, ("a", "b"), 1200, Some(8));
    let refusal = scene.transfer(hasty).refusal.unwrap();
    assert!(refusal.limits[0].what.starts_with("endpoint b (its storage writes"), "{refusal:?}");
    let within = refusal.earliest_within_s.unwrap();
    assert!((13..=21).contains(&within), "{within}");
    let tightest = scene.copy(1, ("a", "b"), 1200, Some(within as i64));
    scene.run(within as i64);
    assert!(scene.transfer(tightest).state == State::Succeeded && scene.first(tightest, EventKind::AtRisk).is_none());
    // The source was never the limit, and keeps its figure.
    assert_eq!(scene.state.context.figure(end("a").endpoint, Figure::Reading).source, CapacitySource::SelfTest);
}

#[test]
fn a_transfer_on_spare_capacity_raises_what_is_promised_and_a_reset_forgets_that() {
    let mut scene = measured(200);
    scene.copy(1, ("a", "b"), 10_000, None);
    scene.run(12);
    let fast = scene.book(("a", "b"), 10_000, (1000, 30), 1);
    assert!(scene.is_admitted(fast));
    scene.state.edit_capacity(end("b").endpoint, EndpointCapacity::reset, scene.now);
    scene.commit();
    scene.run(1);
    assert!(scene.transfer(fast).notice.unwrap().contains("endpoint b"), "{:?}", scene.transfer(fast));
}

#[test]
fn a_declaration_overrides_what_is_measured() {
    let mut scene = measured(200);
    let limits = EndpointLimits { rate: Some(Rate::mbit(5000)), files_per_s: Some(50) };
    scene.configure(true, |settings| settings.endpoints.values_mut().for_each(|it| *it = limits));
    let (large, many) = (scene.book(("a", "b"), 10_000, (100, 30), 1), scene.book(("a", "b"), 10, (200, 30), 5000));
    assert!(scene.is_admitted(large) && scene.bottleneck(many).contains("50 files/s"));
}

#[test]
fn a_stated_size_books_its_files_and_its_scan() {
    let mut scene = measured(8000);
    // At 500 a second, the scan takes 40 s, and so does the copy.
    let [short, enough] = [70, 100].map(|within| scene.book(("a", "b"), 100, (within * 100, within), 20_000));
    assert!(scene.bottleneck(short).contains("the scan of 20000 files"));
    let quote = scene.transfer(enough).quote.unwrap();
    assert!(quote.profile[0].start >= at(10_040) && quote.guaranteed_finish >= Some(at(10_080)), "{quote:?}");
}

#[test]
fn holes_count_though_they_are_not_sent() {
    let mut scene = measured(8000);
    scene.holes = 10 << 30;
    let ids = [5, 60].map(|within| {
        let spec = TransferSpec { deadline: scene.later(within), ..TransferSpec::default() };
        scene.submit(1, ["a:/sparse", &format!("b:/{within}")], 0, spec)
    });
    scene.run(1);
    assert!(scene.bottleneck(ids[0]).contains("hashes holes") && scene.is_admitted(ids[1]));
}

#[test]
fn endpoints_on_one_disk_or_one_machine_share_it() {
    let apart = |resources: fn(Uuid) -> Resources| {
        let mut scene = Scene::new(controlled(&["ab a b 10000 2", "tu t u 10000 2"]), 0);
        scene.snapshot.agents.push(agent("u"));
        scene.self_test(2000, resources);
        let ids = [("a", "b"), ("t", "u")].map(|pair| scene.book(pair, 5000, (100, 60), 1));
        ids.map(|id| scene.is_admitted(id))
    };
    assert_eq!(apart(alone), [true, true]);
    assert_eq!(apart(|agent| Resources { volume: Some(Uuid::nil()), ..alone(agent) }), [true, false]);
    assert_eq!(apart(|agent| Resources { host: Uuid::nil(), ..alone(agent) }), [true, false]);
}

#[test]
fn a_long_path_is_promised_no_more_than_the_agents_memory_can_keep_in_flight() {
    let mut scene = Scene::new(controlled(&["ab a b 100000 50"]), 0);
    scene.self_test(100_000, |agent| Resources { memory_bytes: 300_000_000, ..alone(agent) });
    let id = scene.book(("a", "b"), 100_000, (100, 100), 1);
    assert!(scene.bottleneck(id).contains("300 MB for data in flight"));
}

#[test]
fn bookings_for_one_time_get_no_more_ports_than_there_are_and_all_succeed() {
    let mut scene = Scene::new(controlled(&TRIANGLE), 0);
    scene.snapshot.agents.iter_mut().for_each(|agent| agent.hello.last_port = 1099);
    scene.self_test(8000, alone);
    let ids = Vec::from_iter((0..60).map(|_| scene.book(("a", "b"), 10, (10, 30), 1)));
    let (admitted, refused): (Vec<Uuid>, Vec<Uuid>) = ids.into_iter().partition(|id| scene.is_admitted(*id));
    assert!(admitted.len() == 50 && scene.bottleneck(refused[0]).contains("100 ports"));
    let reservation = scene.reserve(&[("a", "b")], 10, (20, 30), |_| {});
    let afterwards = scene.book(("a", "b"), 10, (50, 30), 1);
    assert!(scene.record(reservation).state() == State::Refused && scene.is_admitted(afterwards));
    scene.run(40);
    assert!(admitted.iter().map(|id| scene.transfer(*id)).all(|it| it.state == State::Succeeded && !it.late));
}

#[test]
fn an_agent_takes_no_more_tasks_than_it_has_room_for_until_one_ends() {
    let mut scene = measured(8000);
    scene.self_test(8000, |agent| Resources { max_tasks: 2, ..alone(agent) });
    let ids = [0; 3].map(|_| scene.copy(1, ("a", "b"), 10, None));
    assert!(scene.bottleneck(ids[2]).contains("2 tasks at once"));
    scene.act(ids[0], Action::Cancel);
    let next = scene.copy(1, ("a", "b"), 10, None);
    assert!(scene.is_admitted(next));
}

#[test]
fn a_rate_that_is_limited_by_its_grant_says_whose_booking_or_which_option_that_is() {
    let mut scene = Scene::new(controlled(&["ab a b 1000 2"]), 0);
    let capped = scene.submit(
        1,
        ["a:/x", "b:/x"],
        10_000,
        TransferSpec { max_rate: Some(Rate::mbit(600)), deadline: scene.later(1000), ..TransferSpec::default() },
    );
    let (own, foreign) = (scene.copy(1, ("a", "b"), 10_000, Some(2000)), scene.copy(2, ("a", "b"), 10_000, Some(2000)));
    scene.run(2);
    let limit = |scene: &Scene, id| scene.transfer(id).rate_limit.unwrap().what;
    assert_eq!(limit(&scene, foreign), "link ab, of which another tenant has the largest other part");
    scene.act(foreign, Action::Cancel);
    scene.run(2);
    assert_eq!(limit(&scene, capped), "the transfer's own limit of 600 Mbit/s");
    assert_eq!(limit(&scene, own), format!("link ab, of which task {capped} has the largest other part"));
}
