//! Cuts, repairs, flapping and grey paths.

use spanlease_lab::Change;
use spanlease_model::{Rate, notification::LinkEvent, path_health::PathState, rates::STANDBY_RATE};

use super::rig::{Rig, measured, ms};
use crate::config::SessionConfig;

const TWINS: [(u64, u64); 2] = [(200, 5), (200, 5)];

/// The Mbit/s that a link is offered within the next `milliseconds`.
fn offered(rig: &mut Rig, link: usize, milliseconds: u64) -> f64 {
    let (before, _, after) = (rig.traffic(link), rig.run(ms(milliseconds)), rig.traffic(link));
    (after.offered_bytes - before.offered_bytes) as f64 * 8e-3 / milliseconds as f64
}

#[test]
fn flowlets_on_a_silent_path_are_resent_within_a_few_heartbeats() {
    for seed in 0..8 {
        let mut rig = Rig::new(&TWINS, seed);
        rig.run(ms(200 + seed));
        rig.cut(seed as usize % 2, true);
        measured!(rig.longest_gap(ms(200)), < ms(30));
        assert_eq!(rig.health(seed as usize % 2).state, PathState::Down);
        measured!(rig.run(ms(200)), > 185.0);
    }
}

#[test]
fn a_notified_cut_stalls_the_stream_less_than_a_round_trip_and_ten_milliseconds() {
    for seed in 0..4 {
        let mut rig = Rig::new(&TWINS, seed);
        rig.run(ms(200 + seed));
        rig.change(0, Change { announce: Some(true), cut: Some(true), ..Change::default() });
        measured!(rig.longest_gap(ms(200)), < ms(15));
    }
}

#[test]
fn dialling_a_peer_that_does_not_listen_yet_is_no_loss() {
    let mut rig = Rig::new(&[(20, 5)], 1);
    rig.cut(0, true);
    rig.run(ms(100));
    rig.cut(0, false);
    rig.run(ms(500));
    let health = rig.health(0);
    assert!(health.sent_packets > 100 && health.lost_packets == 0, "{health:?}");
    rig.change(0, Change { loss: Some(0.05), ..Change::default() });
    rig.run(ms(500));
    assert!(rig.health(0).lost_packets > 10);
}

#[test]
fn a_repaired_path_returns_gradually() {
    let mut rig = Rig::new(&TWINS, 1);
    rig.run(ms(200));
    rig.cut(0, true);
    rig.run(ms(3000));
    rig.cut(0, false);
    let rates: Vec<f64> = (0..100).map(|_| offered(&mut rig, 0, 20)).collect();
    let first = rates.iter().position(|rate| *rate > 10.0).unwrap();
    measured!(rates[first], < 100.0);
    measured!(rates[first + 15], > 190.0);
    assert_eq!(rig.health(0).state, PathState::Up);
}

#[test]
fn a_path_that_is_repaired_under_a_tiny_grant_fills_the_one_that_follows() {
    let mut rig = Rig::new(&[(40, 4), (30, 4)], 1);
    let full = rig.specs.clone();
    rig.run(ms(200));
    rig.cut(0, true);
    rig.run(ms(400));
    (rig.specs[0].send_rate, rig.specs[0].receive_rate) = (Rate::MIN, STANDBY_RATE);
    rig.update_grant();
    rig.run(ms(500));
    rig.cut(0, false);
    rig.run(ms(1000));
    assert_eq!(rig.health(0).state, PathState::Up);
    rig.specs = full;
    rig.update_grant();
    rig.run(ms(1000));
    measured!(rig.run(ms(1000)), > 65.0);
}

#[test]
fn a_flapping_path_is_left_alone_for_longer_each_time() {
    let mut rig = Rig::new(&TWINS, 1);
    rig.run(ms(200));
    let mut flap = || {
        rig.cut(0, true);
        let stall = rig.longest_gap(ms(150));
        rig.cut(0, false);
        (stall, offered(&mut rig, 0, 700))
    };
    let flaps: Vec<_> = (0..5).map(|_| flap()).collect();
    measured!(flaps[0].1, > 50.0);
    measured!(flaps[4].1, < 2.0);
    measured!(flaps[4].0, < ms(5));
    assert_eq!(rig.health(0).state, PathState::Recovering);

    rig.cut(1, true);
    measured!(rig.longest_gap(ms(300)), < ms(50));
}

#[test]
fn a_path_that_a_router_declares_down_is_avoided_until_it_says_up() {
    let mut rig = Rig::new(&TWINS, 1);
    rig.run(ms(200));
    rig.notify(0, LinkEvent::Down);
    rig.run(ms(20));
    measured!(offered(&mut rig, 0, 500), < 2.0);
    assert_eq!(rig.health(0).state, PathState::Down);
    rig.notify(0, LinkEvent::Up);
    rig.run(ms(600));
    measured!(offered(&mut rig, 0, 200), > 190.0);
}

#[test]
fn a_grey_path_is_reported_and_does_not_drag_the_good_one_down() {
    for chance in [0.1, 0.35] {
        let mut rig = Rig::new(&TWINS, 1);
        rig.run(ms(200));
        rig.change(0, Change { loss: Some(chance), ..Change::default() });
        rig.run(ms(2000));
        measured!(rig.run(ms(2000)), > 185.0);
        assert_ne!(rig.health(0).state, PathState::Up);
        assert_eq!(rig.health(1).state, PathState::Up);
    }
}

#[test]
fn a_pause_of_either_process_costs_no_more_than_the_pause() {
    for side in 0..2 {
        let mut rig = Rig::new(&TWINS, 1);
        rig.run(ms(200));
        rig.hosts[side].paused_until = rig.now + ms(100);
        rig.run(ms(130));
        measured!(rig.run(ms(300)), > 365.0);
    }
}

#[test]
fn a_stream_outlives_all_its_lanes_for_over_a_minute() {
    let mut rig = Rig::new(&TWINS, 1);
    rig.run(ms(200));
    (0..2).for_each(|link| rig.cut(link, true));
    rig.run(ms(65_000));
    assert_eq!(rig.health(1).state, PathState::Down);
    rig.cut(1, false);
    rig.run(ms(1500));
    measured!(rig.run(ms(300)), > 185.0);
}

#[test]
fn a_stream_outlives_its_grant_and_goes_on_under_the_next() {
    let mut rig = Rig::new(&TWINS, 1);
    rig.run(ms(200));
    let specs = std::mem::take(&mut rig.specs);
    rig.update_grant();
    rig.run(ms(50));
    measured!(offered(&mut rig, 0, 1000), == 0.0);
    rig.specs = specs;
    rig.update_grant();
    rig.run(ms(100));
    measured!(rig.run(ms(300)), > 370.0);
}

#[test]
fn in_a_crowd_a_narrow_path_has_few_heartbeats_and_a_wide_one_still_fails_over() {
    let heartbeats = |sessions: usize| {
        let (mut rig, configs) = (Rig::new(&[TWINS[0]; 3], 1), [(); 2].map(|()| SessionConfig::default()));
        let _others = vec![configs.clone(); sessions];
        (rig.specs[2].send_rate, rig.specs[2].receive_rate) = (STANDBY_RATE, STANDBY_RATE);
        rig.restart_with(configs);
        rig.run(ms(2000));
        let on_standby = offered(&mut rig, 2, 4000);
        assert_eq!(rig.health(2).state, PathState::Up);
        rig.cut(0, true);
        measured!(rig.longest_gap(ms(600)), < ms(300));
        on_standby
    };
    measured!(heartbeats(0) / heartbeats(1000), > 5.0);
}
