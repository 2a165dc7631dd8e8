//! Real verbs, on the guest's Soft-RoCE devices.

use std::{process::Command, time::Duration};

use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;
use crate::rdma::fabric::{PairAddress, Route};

const RING: usize = 8192;
const HOSTS: [[u8; 4]; 2] = [[10, 77, 0, 1], [10, 77, 0, 2]];

#[test]
#[cfg(target_arch = "x86_64")]
fn the_ignored_tests_pass_in_the_guest() {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tools/scripts/run-in-guest.sh");
    let program = std::env::current_exe().unwrap();
    let output = Command::new(script).arg(program).args(["--ignored", "verbs::tests"]).output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && !said.contains(" 0 passed"), "{said}");
}

struct Ends {
    /// The writer's, and the reader's.
    ports: [Box<dyn Port>; 2],
}

impl Ends {
    fn new() -> Self {
        assert!(std::env::var_os("SPANLEASE_GUEST").is_some(), "this test runs only in the guest");
        Self { ports: HOSTS.map(|host| Verbs.open(host.into()).unwrap()) }
    }

    /// The writer is told what `mislead` makes of the reader's address.
    fn connect(&self, mislead: impl Fn(PairAddress) -> PairAddress) -> [Box<dyn QueuePair>; 2] {
        let mut pairs = self.ports.each_ref().map(|port| port.create(7, RING, RING).unwrap());
        let peers = [mislead(pairs[1].address()), pairs[0].address()];
        for (side, peer) in peers.into_iter().enumerate() {
            let (host, timeout) = (HOSTS[1 - side].into(), Duration::from_millis(200));
            pairs[side].connect(&Route { host, peer, mtu: 1024, flow_label: 5, dscp: 0, timeout }).unwrap();
        }
        pairs
    }

    fn has_event(&self, side: usize, seconds: i64) -> bool {
        let completion_fd = self.ports[side].completion_fd().unwrap();
        poll(&mut [PollFd::new(&completion_fd, PollFlags::IN)], Some(&Timespec { tv_sec: seconds, tv_nsec: 0 }))
            == Ok(1)
    }

    /// Sleeps on the completion channel, as the driver does.
    fn next(&mut self, side: usize) -> Outcome {
        let mut completions = Vec::new();
        while completions.is_empty() {
            assert!(self.has_event(side, 60), "nothing completed");
            self.ports[side].rearm().unwrap();
            self.ports[side].poll(&mut completions).unwrap();
        }
        completions.swap_remove(0).outcome
    }

    fn write(&mut self, writer: &mut dyn QueuePair) -> Outcome {
        writer.staging(64..3064).fill(9);
        writer.write(64..3064).unwrap();
        self.next(0)
    }
}

fn bytes_written(pair: &dyn QueuePair) -> usize {
    let mut ring = Vec::new();
    pair.read(0..RING, &mut ring);
    ring.into_iter().filter(|&byte| byte != 0).count()
}

#[test]
#[ignore = "needs the guest"]
fn a_device_and_gid_are_found_by_address() {
    let ports = Verbs.ports().unwrap();
    let found = ports.iter().find(|port| port.address() == IpAddr::from([10, 77, 1, 2])).unwrap();
    assert_eq!((found.device.as_str(), found.gid_index, found.mtu_bytes), ("rxe_b1", 1, 4096));
    assert_eq!(Verbs.open([10, 77, 1, 3].into()).err().unwrap(), "no RDMA port that is up has the address 10.77.1.3");
}

#[test]
#[ignore = "needs the guest"]
fn a_write_signals_both_completion_channels_which_are_otherwise_silent() {
    let mut ends = Ends::new();
    let [mut writer, reader] = ends.connect(|address| address);
    assert!(!ends.has_event(0, 0) && !ends.has_event(1, 0));
    assert!(matches!((ends.write(&mut *writer), ends.next(1)), (Outcome::Written, Outcome::Arrived(3000))));
    assert_eq!(bytes_written(&*reader), 3000);
    assert!(!ends.has_event(0, 0) && !ends.has_event(1, 0));
}

#[test]
#[ignore = "needs the guest"]
fn a_peer_can_write_neither_beyond_its_ring_nor_another_pairs() {
    for beyond in [true, false] {
        let mut ends = Ends::new();
        let other = ends.ports[1].create(8, RING, RING).unwrap();
        let [mut writer, reader] = ends.connect(|own| match other.address() {
            _ if beyond => PairAddress { ring: own.ring + RING as u64, ..own },
            PairAddress { ring, ring_key, .. } => PairAddress { ring, ring_key, ..own },
        });
        assert!(matches!(ends.write(&mut *writer), Outcome::Failed(cause) if cause.contains("refused")));
        assert_eq!([bytes_written(&*reader), bytes_written(&*other)], [0, 0]);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_ring_takes_no_write_once_its_pair_is_dropped() {
    let mut ends = Ends::new();
    let [mut writer, reader] = ends.connect(|address| address);
    assert!(matches!(ends.write(&mut *writer), Outcome::Written));
    drop(reader);
    assert!(matches!(ends.write(&mut *writer), Outcome::Failed(_)));
}
