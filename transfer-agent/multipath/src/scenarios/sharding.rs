//! QUIC on several cores.

use std::time::Duration;

use spanlease_model::Rate;

use super::rig::{Rig, measured, ms};
use crate::{config::SessionConfig, cores::Cores};

/// Returns the stream's rate, and how many sockets have sent a quarter of the bytes or more.
fn run_overloaded(rig: &mut Rig, time: Duration) -> (f64, usize) {
    rig.hosts[0].engine.overloaded(rig.now);
    rig.hosts[0].sent_by_socket.clear();
    let (rate, sent) = (rig.run(time), rig.hosts[0].sent_by_socket.values());
    (rate, sent.clone().filter(|bytes| 4 * **bytes >= sent.clone().sum()).count())
}

#[test]
fn a_busy_host_with_cores_to_spare_shards_a_fast_path_and_keeps_to_its_grant() {
    let mut rig = Rig::new(&[(4000, 2)], 1);
    rig.specs[0].send_rate = Rate::mbit(2000);
    rig.restart_with([(); 2].map(|()| SessionConfig { cores: Cores::new(4), ..SessionConfig::default() }));
    assert_eq!(run_overloaded(&mut rig, ms(250)).1, 1);
    run_overloaded(&mut rig, ms(500));

    let before = rig.traffic(0).carried_bytes;
    let (rate, shards) = run_overloaded(&mut rig, ms(200));
    assert_eq!(shards, 2);
    measured!(rate, > 1800.0);
    measured!((rig.traffic(0).carried_bytes - before) as f64 * 8e-6 / 0.2, < 2020.0);

    rig.specs[0].send_rate = Rate::mbit(200);
    rig.update_grant();
    run_overloaded(&mut rig, ms(100));
    let (rate, shards) = run_overloaded(&mut rig, ms(300));
    assert_eq!(shards, 1);
    measured!(rate, > 180.0);
}
