//! RDMA lanes, on the model device.

use std::{net::IpAddr, sync::Arc};

use spanlease_lab::Change;
use spanlease_model::{
    Rate,
    notification::LinkEvent,
    path_health::{PathState, Transport},
};

use super::rig::{Rig, measured, ms};
use crate::rdma::Rdma;

fn address(link: u8, side: u8) -> IpAddr {
    [127, 0, link, side + 1].into()
}

impl Rig {
    fn equip(&mut self, side: usize, required: bool, plaintext: &[&str]) {
        let host = &mut self.hosts[side];
        let links = plaintext.iter().map(|link| link.parse().unwrap()).collect();
        host.engine.config.rdma = Rdma::over(Arc::new(host.device.clone()), required, links);
    }

    fn with_rdma(links: &[(u64, u64)], required: bool) -> Self {
        let mut rig = Self::new(links, 1);
        (0..2).for_each(|side| rig.equip(side, required, &[]));
        rig
    }

    /// The stream's rate within the next `milliseconds`, and the part of its bytes that came over RDMA.
    fn rate_and_part(&mut self, milliseconds: u64) -> (f64, f64) {
        let counts = |rig: &Self| (rig.hosts[1].device.0.lock().received, rig.received);
        let (before, rate, after) = (counts(self), self.run(ms(milliseconds)), counts(self));
        (rate, (after.0 - before.0) as f64 / (after.1 - before.1).max(1) as f64)
    }

    fn block(&mut self, links: &[u8]) {
        self.hosts[1].device.0.lock().blocked = links.iter().map(|&link| address(link, 1)).collect();
    }

    #[track_caller]
    fn assert_on(&mut self, link: usize, transport: Transport, note: &str) {
        let health = self.health(link);
        let said = health.transport_note.clone().unwrap_or_default();
        assert!(
            health.transport == transport && said.contains(note) && said.is_empty() == note.is_empty(),
            "{health:?}"
        );
    }
}

#[test]
fn rdma_fills_a_grant_and_follows_a_new_one_without_exceeding_either() {
    let mut rig = Rig::with_rdma(&[(400, 10)], false);
    for mbit in [10, 300, 40] {
        rig.specs[0].send_rate = Rate::mbit(mbit);
        rig.update_grant();
        rig.run(ms(600));
        let (before, (rate, part)) = (rig.traffic(0).offered_bytes, rig.rate_and_part(1000));
        measured!(rate, > 0.88 * mbit as f64);
        measured!(part, > 0.99);
        measured!((rig.traffic(0).offered_bytes - before) as f64 * 8e-6, < 1.01 * mbit as f64);
    }
    assert_eq!(rig.health(0).rdma.map(|it| (it.queue_pairs, it.encrypted)), Some((16, true)));
}

#[test]
fn resends_are_charged_to_the_grant() {
    let mut rig = Rig::with_rdma(&[(400, 20)], true);
    rig.specs[0].send_rate = Rate::mbit(100);
    rig.update_grant();
    rig.change(0, Change { loss: Some(0.01), ..Change::default() });
    rig.run(ms(1000));
    let (before, rate) = (rig.traffic(0).offered_bytes, rig.run(ms(3000)));
    measured!((rig.traffic(0).offered_bytes - before) as f64 * 8e-6 / 3.0, < 105.0);
    measured!(rate, > 60.0);
    measured!((rig.health(0).loss - 0.01).abs(), < 0.006);
}

#[test]
fn flow_labels_spread_a_path_over_its_ecmp_members() {
    // Required, or a trial of QUIC would be measured.
    let mut rig = Rig::with_rdma(&[(400, 10)], true);
    rig.change(0, Change { members: Some(4), ..Change::default() });
    rig.run(ms(1000));
    let (rate, part) = rig.rate_and_part(1000);
    // Each member has 100, so this takes at least three. The hash loads them unevenly, with 1 to 6 of the 16 pairs.
    measured!(rate, > 250.0);
    measured!(part, > 0.99);
}

#[test]
fn a_cut_path_hands_over_within_a_few_heartbeats_and_returns_on_rdma() {
    let mut rig = Rig::with_rdma(&[(100, 5), (100, 5)], true);
    rig.run(ms(1000));
    rig.cut(0, true);
    measured!(rig.longest_gap(ms(2000)), < ms(40));
    assert_eq!(rig.health(0).state, PathState::Down);
    rig.cut(0, false);
    rig.run(ms(3000));
    rig.assert_on(0, Transport::Rdma, "");
    measured!(rig.run(ms(500)), > 170.0);
}

#[test]
fn notifications_slow_and_stop_an_rdma_lane() {
    let mut rig = Rig::with_rdma(&[(100, 5), (100, 5)], false);
    rig.run(ms(1000));
    rig.notify(0, LinkEvent::Down);
    rig.notify(1, LinkEvent::Capacity(Rate::mbit(30)));
    rig.run(ms(50));
    let (rate, part) = rig.rate_and_part(500);
    measured!((rate - 26.5).abs(), < 3.5);
    measured!(part, > 0.99);
}

#[test]
fn paths_move_to_quic_one_by_one_while_roce_is_blocked_and_come_back() {
    let mut rig = Rig::with_rdma(&[(100, 5), (100, 5)], false);
    rig.run(ms(1000));
    for (blocked, expected) in [(&[0][..], 0.5), (&[0, 1], 0.0)] {
        rig.block(blocked);
        measured!(rig.longest_gap(ms(2000)), < ms(60));
        let (rate, part) = rig.rate_and_part(500);
        measured!(rate, > 170.0);
        measured!((part - expected).abs(), < 0.05);
        rig.assert_on(0, Transport::Quic, "4791");
    }
    rig.volume = 0;
    rig.block(&[]);
    rig.run(ms(10_000));
    (0..2).for_each(|link| rig.assert_on(link, Transport::Rdma, ""));
}

#[test]
fn a_changed_record_costs_its_queue_pair_and_no_data() {
    let mut rig = Rig::with_rdma(&[(200, 10)], true);
    rig.run(ms(1000));
    let (pairs, created) = (rig.hosts[1].device.open_pairs(), rig.hosts[1].device.0.lock().created);
    rig.hosts[1].device.0.lock().corrupt = 1;
    // The rig checks every byte.
    measured!(rig.run(ms(2000)), > 160.0);
    assert_eq!((rig.hosts[1].device.open_pairs(), rig.hosts[1].device.0.lock().created), (pairs, created + 1));
}

#[test]
fn under_heavy_loss_a_path_tries_quic_and_says_why_it_stays() {
    let mut rig = Rig::with_rdma(&[(200, 40)], false);
    rig.change(0, Change { loss: Some(0.015), ..Change::default() });
    rig.run(ms(6000));
    rig.assert_on(0, Transport::Quic, "% loss RDMA reached");
    let (rate, part) = rig.rate_and_part(1000);
    measured!(rate, > 170.0);
    measured!(part, < 0.01);
}

#[test]
fn a_port_with_a_larger_mtu_than_its_path_comes_down_to_it() {
    let mut rig = Rig::with_rdma(&[(100, 5)], true);
    rig.hosts.iter().for_each(|host| host.device.0.lock().mtu = 4096);
    rig.run(ms(4000));
    measured!(rig.run(ms(500)), > 85.0);
    assert_eq!(rig.health(0).mtu_bytes, Some(1068));
}

#[test]
fn a_path_that_cannot_have_rdma_uses_quic_or_refuses_and_says_why() {
    type Obstacle = fn(&mut Rig, usize);
    let obstacles: [(Obstacle, &str); 4] = [
        (|rig, side| rig.hosts[side].engine.config.rdma = Rdma::default(), "runs with --transport quic"),
        (|rig, side| rig.hosts[side].device.0.lock().absent = vec![address(0, side as u8)], "no device has"),
        (|rig, _| rig.specs[0].shared = true, "a link is shared"),
        (|rig, _| rig.specs[0].by_port = true, "by their ports"),
    ];
    for (obstacle, note) in obstacles {
        for (side, required) in [(0, false), (1, false), (0, true), (1, true)] {
            let mut rig = Rig::with_rdma(&[(20, 5)], false);
            rig.equip(1 - side, required, &[]);
            obstacle(&mut rig, side);
            rig.update_grant();
            rig.run(ms(500));
            let (rate, part) = rig.rate_and_part(200);
            let refusal = rig.hosts[1 - side].engine.status(rig.now).refusal;
            if required {
                assert!(rate == 0.0 && refusal.is_some_and(|it| it.contains(note)), "{note} at {side}: {rate}");
            } else {
                assert!(rate > 10.0 && part == 0.0 && refusal.is_none(), "{note} at {side}: {rate}");
                rig.assert_on(0, Transport::Quic, note);
            }
        }
    }
}

#[test]
fn an_end_that_requires_rdma_keeps_its_peer_off_quic_too() {
    let mut rig = Rig::with_rdma(&[(50, 5)], false);
    rig.equip(1, true, &[]);
    rig.run(ms(1000));
    rig.block(&[0]);
    rig.run(ms(100));
    assert_eq!((rig.run(ms(2000)), rig.health(0).state, rig.status().refusal), (0.0, PathState::Down, None));
    rig.block(&[]);
    rig.run(ms(4000));
    measured!(rig.run(ms(500)), > 40.0);
}

#[test]
fn records_go_unsealed_only_where_both_ends_name_the_link() {
    let mut rig = Rig::new(&[(20, 5), (20, 5), (20, 5)], 1);
    rig.equip(0, true, &["link0", "link1"]);
    rig.equip(1, true, &["link0", "link2"]);
    measured!(rig.run(ms(1000)), > 40.0);
    assert_eq!([0, 1, 2].map(|link| rig.health(link).rdma.unwrap().encrypted), [false, true, true]);
}

#[test]
fn a_paused_reader_is_never_overrun_and_a_withdrawn_path_takes_its_buffers_along() {
    let mut rig = Rig::with_rdma(&[(100, 5)], true);
    rig.run(ms(1000));
    // Its device goes on taking writes, and would object to one without credit.
    rig.hosts[1].paused_until = rig.now + ms(700);
    rig.run(ms(3000));
    measured!(rig.run(ms(500)), > 85.0);
    rig.hosts[1].engine.set_paths(Vec::new(), rig.now);
    assert_eq!(rig.hosts[1].device.open_pairs(), 0);
}

#[test]
fn a_sender_above_the_receivers_grant_is_held_to_it() {
    let mut rig = Rig::with_rdma(&[(400, 5)], true);
    let mut narrow = rig.specs[0].clone();
    (narrow.local, narrow.remote) = (narrow.remote, narrow.local);
    (narrow.send_rate, narrow.receive_rate) = (narrow.receive_rate, Rate::mbit(50));
    rig.hosts[1].engine.set_paths(vec![narrow], rig.now);
    rig.run(ms(3000));
    measured!(rig.run(ms(2000)), < 56.0);
}

#[test]
fn heartbeats_never_use_up_the_records_that_withheld_receipts_need() {
    let mut rig = Rig::with_rdma(&[(20, 1)], true);
    rig.run(ms(1000));
    let (mut narrow, created) = (rig.specs[0].clone(), rig.hosts[1].device.0.lock().created);
    (narrow.local, narrow.remote) = (narrow.remote, narrow.local);
    (narrow.send_rate, narrow.receive_rate) = (narrow.receive_rate, Rate::mbit(1));
    rig.hosts[1].engine.set_paths(vec![narrow], rig.now);
    rig.run(ms(6000));
    measured!(rig.run(ms(4000)), > 0.3);
    assert_eq!(rig.hosts[1].device.0.lock().created, created, "the lane had to be set up again");
}
