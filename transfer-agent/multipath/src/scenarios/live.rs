//! What a reservation's traffic asks of a session: quick messages, backup paths, no ramp, and restarts.

use std::time::Duration;

use spanlease_lab::Change;
use spanlease_model::{Rate, path_health::PathState};

use super::rig::{Rig, measured, ms};

/// Two paths that each hold the whole of one rate.
fn protected(rtt: u64) -> Rig {
    let mut rig = Rig::new(&[(200, rtt), (200, rtt)], 1);
    rig.specs.iter_mut().for_each(|spec| spec.receive_rate = spec.send_rate);
    rig.specs[1].backup = true;
    rig.update_grant();
    rig
}

/// Idle, with a second path that has only enough for its heartbeats.
fn with_standby() -> Rig {
    let mut rig = protected(5);
    (rig.specs[1].send_rate, rig.specs[1].receive_rate, rig.volume) = (Rate(64_000), Rate(64_000), 0);
    rig.update_grant();
    rig.run(ms(3000));
    rig
}

fn slowest_message(rig: &mut Rig, count: usize) -> Duration {
    (0..count).map(|_| rig.message()).max().unwrap()
}

#[test]
fn a_message_overtakes_the_megabytes_that_are_queued_before_it() {
    // At 10 Mbit/s, each packet ahead of it takes over a millisecond.
    for (mbit, most) in [(10, 12), (400, 5)] {
        let mut rig = Rig::new(&[(mbit, 4)], 1);
        rig.run(ms(500));
        measured!(slowest_message(&mut rig, 100), < ms(most));
        measured!(rig.run(ms(500)), > mbit as f64 * 0.85);
    }
}

#[test]
fn a_late_wake_up_leaves_no_queue_for_messages_to_wait_in() {
    let mut rig = Rig::new(&[(400, 4)], 1);
    rig.run(ms(500));
    let usual = slowest_message(&mut rig, 200);
    rig.hosts[0].paused_until = rig.now + ms(5);
    rig.run(ms(20));
    measured!(slowest_message(&mut rig, 10), < usual + ms(1));
}

#[test]
fn a_backup_path_adds_no_rate_and_takes_over_at_a_cut() {
    let mut rig = protected(5);
    rig.run(ms(200));
    measured!((rig.run(ms(300)) - 188.0).abs(), < 5.0);
    rig.cut(0, true);
    measured!(rig.longest_gap(ms(200)), < ms(30));
    rig.cut(0, false);
    rig.run(ms(3000));
    measured!((rig.run(ms(300)) - 188.0).abs(), < 5.0);
    // The repaired path has had nothing to climb back with, and must be ready all the same.
    rig.cut(1, true);
    rig.run(ms(50));
    measured!(rig.run(ms(50)), > 180.0);
}

#[test]
fn a_backup_path_relieves_one_that_has_lost_most_of_its_capacity() {
    let mut rig = protected(5);
    rig.run(ms(200));
    rig.change(0, Change { rate_bps: Some(Rate::mbit(50)), ..Change::default() });
    rig.run(ms(300));
    measured!(rig.run(ms(5000)), > 180.0);
}

#[test]
fn a_brief_dip_that_moves_the_data_to_the_backup_does_not_leave_a_path_degraded() {
    let mut rig = protected(5);
    rig.run(ms(200));
    rig.change(0, Change { rate_bps: Some(Rate::mbit(50)), ..Change::default() });
    rig.run(ms(200));
    rig.change(0, Change { rate_bps: Some(Rate::mbit(200)), ..Change::default() });
    assert!(rig.health(0).usable_bps.is_some_and(|usable| usable < Rate::mbit(140)));
    for _ in 0..20 {
        rig.run(ms(100));
        assert_eq!(rig.health(0).state, PathState::Up);
    }
}

#[test]
fn messages_cross_a_silent_cut_on_a_standby_lane() {
    let mut rig = with_standby();
    slowest_message(&mut rig, 10);
    rig.cut(0, true);
    measured!(rig.message(), < ms(30));
}

#[test]
fn a_burst_after_a_silence_has_the_whole_rate_in_its_first_round_trip() {
    let mut rig = protected(50);
    rig.volume = 0;
    rig.run(ms(3000));
    assert!(!rig.status().wants_more);
    rig.volume = 20 << 20;
    rig.run(ms(27));
    measured!(rig.run(ms(50)), > 180.0);
    assert!(rig.status().wants_more);
}

#[test]
fn a_peer_that_has_restarted_gets_nothing_that_was_meant_for_its_old_self() {
    let mut rig = protected(5);
    rig.run(ms(200));
    rig.restart_receiver();
    measured!(rig.run(ms(3000)), == 0.0);
    assert_eq!(rig.closed, [1, 0]);
    assert!(rig.status().paths.iter().all(|path| path.health.lanes > 0));
}

#[test]
fn a_standby_path_that_is_shaped_to_its_grant_is_not_choked_by_its_own_handshakes() {
    for (rate, late) in [64_000, 100_000].into_iter().flat_map(|rate| [0, 50, 400, 3000].map(|it| (Rate(rate), it))) {
        let mut rig = protected(8);
        (rig.specs[1].send_rate, rig.specs[1].receive_rate, rig.volume) = (rate, rate, 0);
        rig.update_grant();
        rig.change(1, Change { rate_bps: Some(rate), ..Change::default() });
        rig.hosts[1].paused_until = rig.now + ms(late);
        rig.run(ms(late + 10_000));
        for _ in 0..50 {
            rig.run(ms(100));
            let health = rig.health(1);
            assert!(health.lanes > 0 && health.rtt_us < Some(300_000), "{rate}, {late} ms late: {health:?}");
        }
    }
}

#[test]
fn a_standby_path_is_not_clogged_by_the_handshakes_that_a_host_missed_while_it_was_paused() {
    for (side, pause) in [(0, 4000), (1, 4000), (0, 15_000), (1, 15_000), (1, 60_000)] {
        let mut rig = with_standby();
        rig.hosts[side].paused_until = rig.now + ms(pause);
        rig.run(ms(pause));
        let lanes = Vec::from_iter((0..100).map(|_| (rig.run(ms(100)), rig.health(1).lanes).1));
        let without_a_lane = lanes.iter().rposition(|&count| count == 0).map_or(0, |last| last as u64 + 1);
        measured!(ms(100 * without_a_lane), < ms(1000));
    }
}
