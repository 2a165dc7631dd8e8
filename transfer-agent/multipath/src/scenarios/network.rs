//! ECMP, firewalls, NAT, MTU and strangers.

use spanlease_lab::Change;
use spanlease_model::path_health::PathState;

use super::rig::{Rig, credentials, measured, ms};
use crate::quic::Connector;

#[test]
fn new_source_ports_find_all_four_ecmp_members_whichever_end_can_dial() {
    for seed in 0..6 {
        let mut rig = Rig::new(&[(400, 5)], seed);
        rig.hosts[1].blocks_inbound = seed % 2 == 1;
        rig.change(0, Change { members: Some(4), ..Change::default() });
        rig.run(ms(2500));
        measured!(rig.run(ms(500)), > 0.9 * 400.0);
    }
}

#[test]
fn one_end_that_can_dial_is_enough() {
    for side in 0..2 {
        let mut rig = Rig::new(&[(100, 5)], 1);
        rig.hosts[side].blocks_inbound = true;
        rig.run(ms(50));
        measured!(rig.run(ms(500)), > 92.0);
        assert_eq!(rig.health(0).dialled, side == 0);
    }
}

#[test]
fn a_nat_that_changes_the_source_port_does_not_stop_the_stream() {
    for side in 0..2 {
        let mut rig = Rig::new(&[(100, 5)], 1);
        rig.hosts[side].blocks_inbound = true;
        rig.run(ms(300));
        rig.hosts[side].port_shift = 1000;
        measured!(rig.longest_gap(ms(500)), < ms(100));
        measured!(rig.run(ms(500)), > 92.0);
    }
}

#[test]
fn when_large_datagrams_start_to_vanish_smaller_ones_take_over() {
    let mut rig = Rig::new(&[(100, 20)], 1);
    rig.run(ms(500));
    measured!(rig.health(0).mtu_bytes, > Some(1470));
    rig.change(0, Change { mtu: Some(1280), ..Change::default() });
    rig.run(ms(2000));
    measured!(rig.run(ms(2000)), > 90.0);
    measured!(rig.health(0).mtu_bytes, <= Some(1280));
}

#[test]
fn loss_does_not_pin_the_mtu() {
    let mut rig = Rig::new(&[(100, 20)], 1);
    rig.change(0, Change { mtu: Some(1280), loss: Some(0.005), ..Change::default() });
    rig.run(ms(1000));
    rig.change(0, Change { mtu: Some(1500), ..Change::default() });
    rig.run(ms(13_000));
    measured!(rig.health(0).mtu_bytes, > Some(1470));
}

#[test]
fn two_paths_are_never_slower_than_the_better_one_even_if_one_is_cut_half_way() {
    let time = |links: &[(u64, u64)], volume: usize, cut: bool| {
        let mut rig = Rig::new(links, 1);
        rig.volume = 0;
        rig.run(ms(500));
        rig.volume = volume;
        let start = rig.now;
        while rig.received < volume {
            rig.run(ms(1));
            if cut && rig.received > volume / 2 {
                rig.cut(1, true);
            }
        }
        rig.now - start
    };
    for (volume, cut) in [(20_000, false), (500_000, false), (5_000_000, false), (30_000_000, true)] {
        measured!(time(&[(200, 5), (200, 40)], volume, cut), <= time(&[(200, 5)], volume, false));
    }
}

#[test]
fn only_the_pinned_key_in_the_same_attempt_gets_a_lane() {
    let [a, b, stranger] = [1, 2, 3].map(credentials);
    let honest = || Connector::new(&a, b.pin, "grant-1", Default::default()).unwrap();
    for (other, connects) in [
        (Connector::new(&b, a.pin, "grant-1", Default::default()), true),
        (Connector::new(&stranger, a.pin, "grant-1", Default::default()), false),
        (Connector::new(&b, a.pin, "grant-2", Default::default()), false),
    ] {
        let mut rig = Rig::between([honest(), other.unwrap()], &[(10, 5)], 1);
        rig.run(ms(2500));
        assert_eq!((rig.received > 0, rig.health(0).state == PathState::Up), (connects, connects));
    }
}
