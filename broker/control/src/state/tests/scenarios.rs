//! Promises and rates, case by case.

use spanlease_api_types::{network::Drain, state::State, tenant::Terms};

use super::*;
use crate::{
    EndpointLimits,
    fixtures::{TRIANGLE, controlled},
};

const AB: (&str, &str) = ("a", "b");
const LINE: [&str; 1] = ["ab a b 1000 2"];

fn down() -> Condition {
    Condition { down: true, ..Condition::default() }
}

#[test]
fn a_controller_that_takes_thirty_seconds_keeps_every_promise_and_its_interval() {
    let mut scene = Scene::new(controlled(&LINE), 30);
    let hog = scene.copy(1, AB, 200_000, None);
    scene.run(40);
    let (urgent, reserved) = (scene.copy(2, AB, 8000, Some(300)), scene.reserve(&[AB], 400, (100, 160), |_| {}));
    scene.run(101);
    assert_eq!((scene.record(reserved).state(), scene.in_force(reserved)), (State::Running, 400));
    scene.run(199);
    assert_eq!([urgent, reserved].map(|id| scene.record(id).state()), [State::Succeeded; 2]);
    assert!([hog, urgent, reserved].iter().all(|id| scene.first(*id, EventKind::AtRisk).is_none()));
    let mut last = BTreeMap::new();
    for (at, call) in &scene.calls {
        assert!(last.insert(call.id, *at).is_none_or(|last| *at >= last + TimeDelta::seconds(30)));
    }
}

#[test]
fn a_path_over_two_controllers_is_provisioned_on_both_or_neither() {
    let mut scene = Scene::new(controlled(&["at a t 500 2", "tb t b 500 2 controller = 'other'"]), 0);
    scene.silent.insert(name("other"));
    let id = scene.copy(1, AB, 500, Some(600));
    scene.run(1);
    assert!(scene.held.values().any(|it| it.forward_bps > Rate::mbit(400)));
    scene.run(4);
    assert!(scene.held.values().all(|it| it.forward_bps.is_zero()) && scene.bytes[&id].1 == 0.0);
    assert!(scene.first(id, EventKind::AtRisk).unwrap().message.contains("has not confirmed"));
    scene.silent.clear();
    scene.run(30);
    assert_eq!(scene.record(id).state(), State::Succeeded);
}

#[test]
fn a_mesh_is_admitted_whole_or_leaves_nothing_behind() {
    let mut scene = Scene::new(controlled(&["ab a b 1000 2", "at a t 500 2"]), 0);
    let refused = scene.reserve(&[AB, ("a", "t"), ("b", "t")], 300, (0, 100), |_| {});
    let refusal = scene.record(refused).as_reservation().unwrap().view(false, scene.now).refusal.unwrap();
    assert_eq!(
        (refusal.bottlenecks, &refusal.alternatives[0].description[..]),
        (vec!["link at".to_owned()], "a rate of 247 Mbit/s")
    );
    assert!(scene.state.context.links(scene.now).iter().all(|link| link.peak_booked_bps.is_zero()));
    let admitted = scene.reserve(&[AB, ("a", "t"), ("b", "t")], 247, (0, 100), |_| {});
    scene.run(1);
    assert_eq!((scene.record(admitted).state(), scene.in_force(admitted)), (State::Running, 741));
}

#[test]
fn a_failed_link_moves_what_fits_and_names_what_does_not_until_it_is_repaired() {
    let mut scene = Scene::new(controlled(&TRIANGLE), 0);
    let [older, newer] = [400, 300].map(|mbit| {
        scene.tick();
        scene.reserve(&[AB], mbit, (3600, 7200), |_| {})
    });
    let stored = scene.stored.clone();
    let trial = scene.configure(false, |settings| _ = settings.conditions.insert(name("ab"), down()));
    scene.run(1);
    assert_eq!(scene.stored, stored);

    let impact = scene.set_link("ab", down());
    assert_eq!((impact.moved, impact.at_risk, impact.risks[0].id, &impact), (1, 1, newer, &trial));
    assert!(impact.risks[0].reason.ends_with("95 Mbit/s of 300 Mbit/s is still guaranteed"), "{impact:?}");
    assert!(scene.first(older, EventKind::Replanned).is_some());
    assert_eq!(scene.set_link("ab", Condition::default()).recovered, 1);
}

#[test]
fn a_booking_at_risk_takes_room_that_is_freed_long_before_its_start() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let ids = [0, 1].map(|_| {
        scene.tick();
        scene.reserve(&[AB], 400, (3600, 7200), |_| {})
    });
    scene.set_link("ab", Condition { reported_capacity_bps: Some(Rate::mbit(500)), ..Condition::default() });
    assert!(scene.record(ids[1]).risk().is_some());
    scene.state.act(ids[0], Action::Cancel, "its tenant", scene.now);
    scene.commit();
    scene.run(21);
    assert!(scene.first(ids[1], EventKind::OnTrack).is_some());
}

#[test]
fn a_transfer_is_planned_round_a_drain_and_sends_nothing_in_it() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 3000, Some(60));
    let impact = scene.set_link(
        "ab",
        Condition { drain: Some(Drain { start: Some(at(20)), end: Some(at(45)) }), ..Condition::default() },
    );
    assert_eq!((impact.moved, impact.at_risk), (1, 0));
    scene.run(21);
    let before = scene.bytes[&id].1;
    scene.run(23);
    assert_eq!(scene.bytes[&id].1, before);
    scene.run(16);
    assert!(scene.record(id).state() == State::Succeeded && scene.first(id, EventKind::AtRisk).is_none());
}

#[test]
fn a_slow_disk_is_announced_early_frees_the_link_and_the_late_transfer_goes_on() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    scene.disk = Rate::mbit(100);
    let id = scene.copy(1, AB, 1000, Some(40));
    scene.run(6);
    let message = &scene.first(id, EventKind::AtRisk).unwrap().message;
    assert!(
        message.starts_with("the destination disk manages only 100 Mbit/s; it can finish by 2027-01-15T08:01:2"),
        "{message}"
    );
    assert!((199..=200).contains(&scene.in_force(id)));
    scene.run(36);
    assert!(scene.first(id, EventKind::Late).is_some());
    scene.disk = Rate::MAX;
    scene.run(7);
    assert_eq!(scene.record(id).state(), State::Succeeded);
}

#[test]
fn a_paused_transfer_keeps_its_promise_until_the_rest_no_longer_fits() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 2000, Some(60));
    scene.run(2);
    scene.state.act(id, Action::Pause, "its tenant", scene.now);
    scene.run(30);
    assert_eq!((scene.in_force(id), scene.record(id).risk()), (0, None));
    scene.run(15);
    assert!(scene.record(id).risk().unwrap().starts_with("it is paused"));
    assert!(scene.state.context.links(scene.now)[0].peak_booked_bps.is_zero());
}

#[test]
fn a_lowered_limit_shows_in_the_estimate_at_once() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 10_000, None);
    scene.run(3);
    let seconds_left = |scene: &Scene| (scene.transfer(id).estimated_finish.unwrap() - scene.now).num_seconds();
    assert!((75..90).contains(&seconds_left(&scene)));
    scene.state.amend_transfer(id, None, Some(Some(Rate::mbit(100))), scene.now).unwrap();
    scene.commit();
    assert!((750..850).contains(&seconds_left(&scene)));
}

#[test]
fn a_reservation_bursts_only_while_it_is_busy_and_never_into_a_guarantee() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.reserve(&[AB], 200, (0, 100), |terms| terms.burst = Some(Rate::mbit(900)));
    scene.reserve(&[AB], 300, (5, 100), |_| {});
    let allocation = scene.task(id).allocations[0].id;
    let mut after = |usage, seconds| {
        scene.state.allocation_used(&name("c"), allocation, Rate::mbit(usage), scene.now);
        scene.run(seconds);
        scene.in_force(id)
    };
    assert_eq!([after(170, 1), after(170, 1), after(190, 1), after(900, 4), after(100, 8)], [200, 200, 900, 690, 200]);
}

#[test]
fn a_burst_overflows_onto_the_standby_path_only_when_its_own_is_full() {
    for (burst, backup) in [(900, true), (1400, false)] {
        let mut scene = Scene::new(controlled(&TRIANGLE), 0);
        let id = scene.reserve(&[AB], 200, (0, 100), |terms| terms.burst = Some(Rate::mbit(burst)));
        scene.run(2);
        let allocation = scene.task(id).allocations[0].id;
        scene.state.allocation_used(&name("c"), allocation, Rate::mbit(200), scene.now);
        let mut after = |seconds| {
            scene.run(seconds);
            let backups: Vec<bool> = scene.task(id).issued().unwrap().paths.iter().map(|it| it.backup).collect();
            (scene.in_force(id), scene.pair(id).in_force_bps, backups)
        };
        assert_eq!(after(2), (burst, Rate::mbit(burst), vec![false, backup]));
        assert_eq!(after(12), (200, Rate::mbit(200), vec![false, true]));
    }
}

#[test]
fn a_protected_pair_outlives_a_silent_cut_and_a_plain_one_moves_to_its_standby() {
    let mut scene = Scene::new(controlled(&TRIANGLE), 0);
    let [protected, plain] =
        [true, false].map(|protect| scene.reserve(&[AB], 200, (0, 100), |terms| terms.protect = protect));
    scene.run(2);
    assert_eq!([protected, plain].map(|id| scene.in_force(id)), [400, 200]);
    assert!(scene.held.values().any(|it| it.forward_bps == Rate::MIN && it.hops.len() == 2));
    scene.cut.insert(name("ab"));
    assert_eq!([protected, plain].map(|id| scene.in_force(id)), [200, 0]);
    scene.run(2);
    assert_eq!([protected, plain].map(|id| scene.in_force(id)), [200, 200]);
    assert!(
        scene.record(protected).risk().unwrap().ends_with("with no protection") && scene.record(plain).risk().is_none()
    );
    scene.cut.clear();
    scene.run(3);
    assert_eq!((scene.in_force(protected), scene.record(protected).risk()), (400, None));
}

#[test]
fn a_quota_and_an_endpoint_s_rate_bound_promises_and_spare_capacity_alike() {
    let mut scene = Scene::new(controlled(&TRIANGLE), 0);
    scene.configure(true, |settings| {
        settings.tenants.insert(tenant(1).id, Terms { quota_bps: Some(Rate::mbit(100)), ..Terms::default() });
        settings.endpoints.insert(end("t").endpoint, EndpointLimits { rate: Some(Rate::mbit(50)), files_per_s: None });
    });
    for (owner, pair, bottleneck, mbit) in
        [(1, AB, "the tenant's quota of 100 Mbit/s", 100), (2, ("a", "t"), "endpoint t (50 Mbit/s)", 50)]
    {
        let [refused, admitted] = [20, 600].map(|within| scene.copy(owner, pair, 1000, Some(within)));
        assert_eq!(scene.transfer(refused).refusal.unwrap().bottlenecks, [bottleneck]);
        scene.run(1);
        assert_eq!(scene.in_force(admitted), mbit);
    }
}

#[test]
fn an_audit_repairs_drift_and_hands_back_what_no_task_owns() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.reserve(&[AB], 200, (0, 100), |_| {});
    scene.run(2);
    let own = scene.held.values_mut().next().unwrap();
    own.forward_bps = Rate::mbit(700);
    let listed = vec![own.clone(), Allocation { id: Uuid::nil(), ..own.clone() }];
    let before = scene.state.holdings(&name("c"));
    assert_eq!(scene.state.audit(&name("c"), listed.clone(), &before, scene.now), listed[1..]);
    scene.run(1);
    assert_eq!(scene.in_force(id), 200);
}

#[test]
fn a_broken_promise_gives_way_to_a_whole_one_and_a_further_loss_is_announced() {
    let mut scene = Scene::new(controlled(&["x a b 1000 1", "y a b 1000 2"]), 0);
    let (reserved, transfer) = (scene.reserve(&[AB], 500, (0, 600), |_| {}), scene.copy(1, AB, 60_000, Some(600)));
    scene.disk = Rate::mbit(700);
    scene.run(6);
    assert!(scene.record(transfer).risk().is_some());
    assert_eq!(scene.set_link("x", down()).moved, 1);
    assert_eq!(scene.record(reserved).risk(), None);

    let narrow = |mbit| Condition { reported_capacity_bps: Some(Rate::mbit(mbit)), ..Condition::default() };
    for mbit in [400, 100] {
        assert!(scene.set_link("y", narrow(mbit)).risks.iter().any(|risk| risk.id == reserved));
    }
    assert_eq!(scene.stored[&reserved].1.iter().filter(|event| event.kind == EventKind::AtRisk).count(), 2);
}

#[test]
fn a_paused_transfer_with_no_deadline_books_nothing_and_is_not_written_again() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 50_000, None);
    scene.run(1);
    scene.state.act(id, Action::Pause, "its tenant", scene.now);
    scene.run(3);
    let (stored, idle) = (scene.task(id).guarantee, scene.state.context.links(scene.now));
    scene.run(3);
    assert_eq!((scene.task(id).guarantee, idle[0].peak_booked_bps), (stored, Rate::ZERO));
}

#[test]
fn a_paused_reservation_that_is_moved_is_metered_from_its_new_start() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.reserve(&[AB], 400, (3600, 7200), |_| {});
    scene.state.act(id, Action::Pause, "its tenant", scene.now);
    scene.commit();
    let terms =
        LegSpec { start: at(5000), end: at(8600), ..scene.record(id).as_reservation().unwrap().terms().clone() };
    scene.state.amend_reservation(id, terms, scene.now).unwrap();
    scene.commit();
    let span = scene.task(id).meter.spans()[0].clone().unwrap();
    assert_eq!((span.since, span.until), (at(5000), at(8600)));
}

#[test]
fn a_host_s_agent_cannot_bill_its_guest_for_more_than_the_grants_had_room_for() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 200_000, None);
    scene.state.records.edit_tasks([&id], |it| it.task_mut().header.destination.host = Some(name("cloud")));
    scene.run(10);
    let honest = scene.task(id).meter.delivered();
    assert!(honest > 0 && honest == scene.transfer(id).transferred_bytes);
    let reports = scene.snapshot.reports.values_mut().flat_map(|last| &mut last.report);
    reports.for_each(|(report, _)| report.stats.received_bytes = u64::MAX);
    scene.reconcile();
    assert_eq!(scene.transfer(id).transferred_bytes, u64::MAX);
    assert!(scene.task(id).meter.delivered() <= 1_250_000_000);
}

#[test]
fn a_meter_runs_on_only_for_as_long_as_the_agents_could_without_a_broker() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 200_000, None);
    scene.run(5);
    let spans = |scene: &Scene| scene.task(id).meter.spans().clone().map(Option::unwrap);
    let first = spans(&scene);
    scene.run(100);
    let [floor, spare] = spans(&scene);
    assert_eq!((floor.rate + spare.rate).0 / 1_000_000, scene.in_force(id));
    assert!(spare.since == first[1].since && spare.until > scene.now, "a renewal extends the span");
    assert!(spare.until <= scene.now + TimeDelta::seconds(60) && floor.until <= scene.now + TimeDelta::minutes(15));

    scene.now += TimeDelta::minutes(20);
    let back = scene.now;
    scene.restart();
    scene.run(5);
    let after = scene.task(id).meter.spans().clone();
    assert!(after.iter().any(Option::is_some) && after.iter().flatten().all(|span| span.since >= back), "{after:?}");
}

/// The state after this long with no reports, and with the destination's agent there or not.
fn with_no_reports(scene: &mut Scene, id: Uuid, online: bool, seconds: i64) -> State {
    scene.snapshot.agents[1].online = online;
    for _ in 0..seconds * 5 {
        scene.now += TICK;
        scene.reconcile();
    }
    scene.task(id).lifecycle.state()
}

#[test]
fn an_admitted_transfer_waits_for_an_agent_that_is_lost_before_the_scan() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 100, Some(3600));
    with_no_reports(&mut scene, id, true, 1);
    assert_eq!(with_no_reports(&mut scene, id, false, 100), State::Paused);
    assert!(!with_no_reports(&mut scene, id, true, 3).is_final(), "the agents get their time to meet afresh");
    scene.run(10);
    assert_eq!(scene.task(id).lifecycle.state(), State::Succeeded);
}

#[test]
fn a_transfer_that_is_not_yet_admitted_waits_a_minute_for_a_lost_agent() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.new_id();
    let header = Header::new(id, tenant(1), false, [AB.0, AB.1].map(end), scene.now);
    scene.state.submit_transfer(header, TransferSpec::default(), Some(&scene.snapshot.agents), scene.now).unwrap();
    scene.commit();
    with_no_reports(&mut scene, id, true, 1);
    assert!(!with_no_reports(&mut scene, id, false, 55).is_final());
    assert_eq!(with_no_reports(&mut scene, id, false, 10), State::Failed);
}

#[test]
fn a_pause_for_a_lost_agent_lasts_until_it_is_back() {
    let mut scene = Scene::new(controlled(&LINE), 0);
    let id = scene.copy(1, AB, 100_000, None);
    scene.run(1);
    let mut when_paths_are = |state| {
        let reports = scene.snapshot.reports.values_mut().flat_map(|last| &mut last.report);
        reports.flat_map(|(report, _)| &mut report.paths).for_each(|path| path.health.state = state);
        with_no_reports(&mut scene, id, false, 3)
    };
    let states = [PathState::Connecting, PathState::Down, PathState::Connecting, PathState::Up];
    assert_eq!(states.map(|state| when_paths_are(state) == State::Paused), [false, true, true, true]);
    scene.snapshot.agents[1].online = true;
    scene.run(2);
    assert_eq!(scene.task(id).lifecycle.state(), State::Running);
}
