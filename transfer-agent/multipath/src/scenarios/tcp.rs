//! TCP lanes: when they are used, and that grants, failover and windows hold on them.

use spanlease_model::{
    Rate,
    path_health::{PathState, Transport},
    rates::STANDBY_RATE,
};

use super::rig::{Rig, measured, ms};
use crate::{config::SessionConfig, cores::Cores, memory::MemoryBudget};

fn without_udp(links: &[(u64, u64)]) -> Rig {
    let mut rig = Rig::new(links, 1).with_tcp();
    rig.drops_udp = true;
    rig
}

fn only_tcp(link: (u64, u64), memory: [u64; 2]) -> Rig {
    let mut rig = Rig::new(&[link], 1).with_tcp();
    rig.restart_with(memory.map(|bytes| SessionConfig {
        transport: Some(Transport::Tcp),
        memory: MemoryBudget::new(bytes),
        cores: Cores::new(16),
        ..SessionConfig::default()
    }));
    rig
}

#[test]
fn a_path_that_drops_udp_moves_to_tcp_and_back_when_udp_returns() {
    let mut rig = without_udp(&[(100, 30)]);
    rig.run(ms(800));
    measured!(rig.run(ms(1000)), > 93.0);
    let health = rig.health(0);
    assert_eq!((health.state, health.transport), (PathState::Up, Transport::Tcp));
    assert!(health.tcp_note.unwrap().starts_with("no UDP gets through"));

    rig.drops_udp = false;
    measured!(rig.run(ms(9000)), > 90.0);
    assert_eq!((rig.health(0).transport, rig.tcp_links[0].lock().open_connections()), (Transport::Quic, 0));
}

#[test]
fn a_path_with_udp_opens_no_tcp_connection_until_it_loses_it() {
    let mut rig = Rig::new(&[(50, 10)], 1).with_tcp();
    rig.run(ms(2000));
    assert_eq!(rig.tcp_links[0].lock().sent_bytes, [0; 2]);
    rig.drops_udp = true;
    measured!(rig.longest_gap(ms(2000)), < ms(1300));
    measured!(rig.run(ms(1000)), > 46.0);
}

#[test]
fn tcp_that_no_controller_steers_hides_no_cut_but_serves_where_udp_never_worked() {
    for udp_worked in [true, false] {
        let mut rig = Rig::new(&[(50, 10)], 1).with_tcp();
        (rig.specs[0].udp_only, rig.drops_udp) = (true, !udp_worked);
        rig.update_grant();
        rig.run(ms(500));
        rig.drops_udp = true;
        rig.run(ms(3000));
        let health = rig.health(0);
        assert_eq!(health.state, if udp_worked { PathState::Down } else { PathState::Up });
        assert_eq!(health.tcp_note.is_some_and(|note| note.contains("not reserved")), !udp_worked);
    }
}

#[test]
fn the_grant_holds_on_tcp_in_both_directions() {
    let mut rig = without_udp(&[(1000, 20)]);
    rig.run(ms(800));
    for mbit in [40, 400, 2] {
        (rig.specs[0].send_rate, rig.specs[0].receive_rate) = (Rate::mbit(mbit), Rate::mbit(1));
        rig.update_grant();
        rig.run(ms(300));
        let before = rig.tcp_links[0].lock().sent_bytes;
        rig.run(ms(2000));
        let sent = rig.tcp_links[0].lock().sent_bytes;
        let [forward, reverse] = [0, 1].map(|side| (sent[side] - before[side]) as f64 * 4e-6);
        measured!(forward, <= mbit as f64 * 1.02);
        measured!(forward, > mbit as f64 * 0.9);
        measured!(reverse, <= 1.0);
    }
}

#[test]
fn when_a_fast_grant_collapses_its_large_flowlets_keep_to_the_new_rate_and_silence_no_lane() {
    for (link_mbit, rate) in [(5000, STANDBY_RATE), (5000, Rate::mbit(1)), (100, Rate::mbit(1))] {
        let mut rig = without_udp(&[(link_mbit, 10)]);
        (rig.specs[0].send_rate, rig.specs[0].receive_rate) = (Rate::mbit(5000), Rate::mbit(100));
        rig.update_grant();
        rig.run(ms(500));
        let fast = std::mem::replace(&mut rig.specs[0].send_rate, rate);
        rig.update_grant();
        rig.run(ms(1500));
        for _ in 0..3 {
            let before = rig.tcp_links[0].lock().sent_bytes[0];
            rig.run(ms(1000));
            let sent = (rig.tcp_links[0].lock().sent_bytes[0] - before) as f64 / rate.bytes_per_second();
            assert!((0.1..1.4).contains(&sent), "{sent} of {rate}");
            assert_ne!(rig.hosts[1].engine.status(rig.now).paths[0].health.state, PathState::Down);
        }
        rig.specs[0].send_rate = fast;
        rig.update_grant();
        rig.run(ms(200));
        measured!(rig.run(ms(300.max(400_000 / link_mbit))), > 0.8 * link_mbit as f64);
    }
}

#[test]
fn a_silent_cut_stalls_a_stream_on_tcp_no_longer_than_on_quic() {
    let stall = |mut rig: Rig| {
        rig.run(ms(1000));
        rig.cut(0, true);
        let stall = rig.longest_gap(ms(400));
        assert_eq!(rig.health(0).state, PathState::Down);
        rig.cut(0, false);
        rig.run(ms(2000));
        measured!(rig.run(ms(500)), > 180.0);
        stall
    };
    let links = [(100, 5); 2];
    measured!(stall(without_udp(&links)), <= stall(Rig::new(&links, 1)) + ms(3));
}

#[test]
fn a_peer_that_has_stopped_is_not_kept_up_by_its_kernel_s_acknowledgements() {
    let mut rig = without_udp(&[(20, 10)]);
    rig.run(ms(1000));
    rig.hosts[1].paused_until = rig.now + ms(3000);
    rig.run(ms(2500));
    assert_eq!(rig.health(0).state, PathState::Down);
    rig.run(ms(2000));
    measured!(rig.run(ms(1000)), > 18.0);
}

#[test]
fn a_path_far_narrower_than_its_grant_is_degraded_at_what_tcp_delivers() {
    let mut rig = without_udp(&[(20, 10)]);
    rig.specs[0].send_rate = Rate::mbit(200);
    rig.update_grant();
    rig.run(ms(3000));
    let health = rig.health(0);
    assert_eq!(health.state, PathState::Degraded);
    measured!(health.usable_bps.unwrap(), < Rate::mbit(30));
    measured!(rig.run(ms(1000)), > 17.0);
}

#[test]
fn windows_fill_100_gbit_s_at_100_ms() {
    let mut rig = only_tcp((100_000, 100), [16_000_000_000; 2]);
    rig.run(ms(1100));
    measured!(rig.run(ms(300)), > 90_000.0);
}

#[test]
fn a_stalled_reader_holds_no_more_than_the_memory_of_either_end() {
    for memory in [[100_000_000, 16_000_000_000], [16_000_000_000, 100_000_000]] {
        let mut rig = only_tcp((10_000, 100), memory);
        rig.reader_stalled = true;
        rig.run(ms(2000));
        assert!((30_000_000..=100_000_000).contains(&rig.received), "{}", rig.received);
    }
}
