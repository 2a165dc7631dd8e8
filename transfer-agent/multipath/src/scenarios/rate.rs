//! Filling the grant, keeping within it, and yielding to real congestion.

use spanlease_lab::Change;
use spanlease_model::{Rate, notification::LinkEvent, path_health::PathState, progress::Limit};

use super::rig::{Rig, measured, ms};

fn rate(mbit: u64) -> Change {
    Change { rate_bps: Some(Rate::mbit(mbit)), ..Change::default() }
}

fn loss(loss: f64) -> Change {
    Change { loss: Some(loss), ..Change::default() }
}

#[test]
fn the_grant_is_used_from_the_first_round_trip() {
    let mut rig = Rig::new(&[(400, 50)], 1);
    rig.run(ms(130));
    measured!(rig.run(ms(100)), > 360.0);
}

#[test]
fn random_loss_is_not_taken_for_congestion() {
    for (chance, least) in [(0.0, 377.0), (0.01, 370.0), (0.05, 340.0)] {
        let mut rig = Rig::new(&[(400, 50)], 1);
        rig.change(0, loss(chance));
        rig.run(ms(2000));
        measured!(rig.run(ms(4000)), > least);
    }
}

#[test]
fn random_loss_does_not_pass_for_a_policer_where_a_round_has_few_packets() {
    for (mbit, rtt, chance) in [(40, 6, 0.01), (40, 6, 0.05), (40, 50, 0.02), (100, 2, 0.02), (200, 5, 0.02)] {
        let mut rig = Rig::new(&[(mbit, rtt)], 1);
        rig.change(0, loss(chance));
        rig.run(ms(200_000 / mbit));
        measured!(rig.run(ms(400_000 / mbit)), > 0.8 * mbit as f64);
    }
}

#[test]
fn a_policer_is_heeded_on_a_path_that_also_loses_at_random() {
    let mut rig = Rig::new(&[(200, 5)], 1);
    rig.change(0, loss(0.01));
    rig.run(ms(1500));
    rig.change(0, Change { queue_us: Some(1000), ..rate(100) });
    rig.run(ms(500));
    let (lost, rate) = rig.loss_and_rate(0, ms(6000));
    measured!(lost, < 0.05);
    measured!(rate, > 0.8 * 100.0);
}

#[test]
fn a_new_grant_is_followed_at_once_and_never_exceeded_resends_included() {
    let mut rig = Rig::new(&[(400, 20)], 1);
    rig.change(0, loss(0.01));
    rig.run(ms(100));
    for mbit in [100, 300, 5, 200] {
        rig.specs[0].send_rate = Rate::mbit(mbit);
        rig.update_grant();
        let (before, _, after) = (rig.traffic(0), rig.run(ms(1000)), rig.traffic(0));
        let used = (after.offered_bytes - before.offered_bytes) as f64 * 8e-6 / mbit as f64;
        measured!(used, < 1.03);
        measured!(used, > 0.95);
    }
    measured!(rig.wan.links()[0].reverse.offered_bytes * 8 / 4, < rig.specs[0].receive_rate.0);
    assert_eq!(rig.status().limited_by, Some(Limit::Grant));
}

#[test]
fn the_receiver_holds_a_sender_that_ignores_its_grant() {
    let mut rig = Rig::new(&[(400, 5)], 1);
    let greedy = rig.specs.clone();
    rig.specs[0].send_rate = Rate::mbit(50);
    rig.update_grant();
    rig.hosts[0].engine.set_paths(greedy, rig.now);
    rig.run(ms(2000));
    // The policer lets a sender spend later what it saved while it backed off, so only a long mean is bound.
    measured!(rig.run(ms(6000)), < 56.0);
}

#[test]
fn unequal_paths_add_up() {
    let mut rig = Rig::new(&[(600, 5), (300, 40)], 1);
    rig.run(ms(300));
    measured!(rig.run(ms(1500)), > 0.94 * 900.0);
}

#[test]
fn when_capacity_silently_halves_loss_ends_within_ten_round_trips_and_the_rest_is_used() {
    for (rtt, queue_ms) in [(5, 20), (50, 20), (50, 2), (5, 2)] {
        let mut rig = Rig::new(&[(400, rtt)], 1);
        rig.run(ms(500));
        rig.change(0, Change { queue_us: Some(queue_ms * 1000), ..rate(200) });
        rig.run(ms(10 * rtt));
        let (lost, rate) = rig.loss_and_rate(0, ms(4000));
        measured!(lost, < 0.01);
        measured!(rate, > 0.9 * 200.0);
        assert_eq!((rig.status().limited_by, rig.health(0).state), (Some(Limit::Path), PathState::Degraded));

        rig.change(0, Change { queue_us: Some(20_000), ..self::rate(400) });
        rig.run(ms(3000));
        measured!(rig.run(ms(1000)), > 370.0);
        assert_eq!(rig.health(0).state, PathState::Up);
    }
}

#[test]
fn a_congestion_notice_saves_nine_in_ten_of_the_lost_packets() {
    let [silent, announced] = [false, true].map(|announce| {
        let mut rig = Rig::new(&[(400, 50)], 1);
        rig.run(ms(500));
        rig.change(0, Change { announce: Some(announce), ..rate(200) });
        measured!(rig.run(ms(3000)), > 0.9 * 200.0);
        rig.traffic(0).dropped_packets
    });
    measured!(announced * 10, < silent);
}

#[test]
fn ecn_marks_hold_a_queue_too_short_to_notice_by_its_delay() {
    let [plain, marked] = [false, true].map(|ecn| {
        let mut rig = Rig::new(&[(400, 5)], 1);
        rig.change(0, Change { ecn: Some(ecn), queue_us: Some(4000), ..rate(200) });
        rig.run(ms(500));
        let (lost, rate) = rig.loss_and_rate(0, ms(3000));
        measured!(rate, > 170.0);
        lost
    });
    measured!(marked * 5.0, < plain);
}

#[test]
fn a_capacity_notice_lowers_the_rate_and_never_raises_it() {
    let mut rig = Rig::new(&[(400, 5)], 1);
    rig.specs[0].send_rate = Rate::mbit(200);
    rig.update_grant();
    for (event, expected) in [
        (LinkEvent::Capacity(Rate::mbit(100)), 96.0),
        (LinkEvent::Capacity(Rate::mbit(900)), 192.0),
        (LinkEvent::Congested(Some(Rate::mbit(900))), 192.0),
    ] {
        rig.notify(0, event);
        rig.run(ms(200));
        measured!((rig.run(ms(500)) - expected).abs(), < 4.0);
    }
}

#[test]
fn a_longer_route_is_not_taken_for_a_queue_for_long() {
    let mut rig = Rig::new(&[(400, 5)], 1);
    rig.run(ms(300));
    rig.change(0, Change { delay_us: Some(20_000), ..Change::default() });
    rig.run(ms(2000));
    measured!(rig.run(ms(1000)), > 370.0);
}

#[test]
fn the_circuit_breaker_stops_a_flood_that_mostly_vanishes() {
    let mut rig = Rig::new(&[(400, 5)], 1);
    rig.run(ms(300));
    rig.change(0, loss(0.4));
    rig.run(ms(3000));
    let (before, rate, after) = (rig.traffic(0), rig.run(ms(2000)), rig.traffic(0));
    measured!((after.offered_bytes - before.offered_bytes) as f64 * 4e-6, < 40.0);
    measured!(rate, > 0.0);
}

#[test]
fn a_slow_reader_holds_the_sender_back_and_is_named() {
    let mut rig = Rig::new(&[(400, 5)], 1);
    rig.run(ms(200));
    rig.reader_stalled = true;
    rig.run(ms(500));
    rig.status();
    measured!(rig.run(ms(1500)), == 0.0);
    assert_eq!((rig.status().limited_by, rig.health(0).state), (Some(Limit::DestinationDisk), PathState::Up));
    rig.reader_stalled = false;
    measured!(rig.run(ms(500)), > 350.0);
}

#[test]
fn on_a_shared_link_the_grant_is_only_a_cap_over_cubic() {
    let shared = |chance| {
        let mut rig = Rig::new(&[(400, 20)], 1);
        (rig.specs[0].shared, rig.specs[0].send_rate) = (true, Rate::mbit(200));
        rig.update_grant();
        rig.change(0, loss(chance));
        rig.run(ms(1000));
        rig.run(ms(2000))
    };
    measured!((shared(0.0) - 192.0).abs(), < 4.0);
    measured!(shared(0.01), < 20.0);
}

#[test]
fn a_narrow_grant_is_filled_when_shapers_hold_the_acknowledgements_to_theirs() {
    for (mbit, rtt) in [(4, 6), (12, 6), (20, 50)] {
        let mut rig = Rig::shaped((mbit, rtt), 1);
        rig.run(ms(2000));
        measured!(rig.run(ms(4000)), > 0.92 * mbit as f64);
        measured!(rig.health(0).rtt_us, < Some((rtt + 40) * 1000));
    }
}

#[test]
fn a_narrow_grant_recovers_from_a_dip_undisturbed_by_its_own_handshakes() {
    for mbit in [4, 8] {
        let mut rig = Rig::shaped((mbit, 6), 1);
        rig.run(ms(2000));
        rig.change(0, rate(mbit / 2));
        rig.run(ms(3000));
        rig.change(0, rate(mbit));
        rig.run(ms(2000));
        measured!(rig.run(ms(4000)), > 0.88 * mbit as f64);
    }
}

#[test]
fn the_larger_batches_of_a_crowd_still_fill_a_shaped_path() {
    for (sessions, mbit) in [9, 17, 40, 1000].into_iter().flat_map(|it| [2, 5, 15, 50].map(|mbit| (it, mbit))) {
        let (mut rig, configs) = (Rig::shaped((mbit, 5), 1), [(); 2].map(|()| crate::SessionConfig::default()));
        let _others = vec![configs.clone(); sessions];
        rig.restart_with(configs);
        rig.run(ms(3000));
        measured!(rig.run(ms(3000)) / mbit as f64, > 0.9);
    }
}

#[test]
fn hosts_that_run_only_every_5_ms_keep_the_rate_and_no_path_is_doubted() {
    let mut rig = Rig::new(&[(300, 2)], 1);
    rig.run(ms(500));
    rig.hosts.iter_mut().for_each(|host| host.engine.core_wait = ms(1));
    let turn = |rig: &mut Rig| {
        let next = rig.now + ms(5);
        rig.hosts.iter_mut().for_each(|host| host.paused_until = next);
        rig.run(ms(5) + ms(1) / 20)
    };
    let rates = Vec::from_iter((0..400).map(|_| turn(&mut rig)));
    measured!(rates[100..].iter().sum::<f64>() / 300.0, > 265.0);
    assert_eq!(rig.health(0).state, PathState::Up);
}
