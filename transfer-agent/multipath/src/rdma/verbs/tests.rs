//! Real verbs, on the guest's Soft-RoCE devices.

use std::{process::Command, time::Duration};

use bytes::Bytes;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::*;
use crate::rdma::fabric::{Route, SPARE_BUFFERS};

const BUFFER: usize = 4096;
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

    fn connect(&self) -> [Box<dyn QueuePair>; 2] {
        let mut pairs = self.ports.each_ref().map(|port| port.create(7, BUFFER, 2 * BUFFER).unwrap());
        let peers = [pairs[1].address(), pairs[0].address()];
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

    /// The record as it is read, and whether it still lies where it was opened.
    fn pass(&mut self, writer: &mut dyn QueuePair, reader: &mut dyn QueuePair, byte: u8) -> (Bytes, bool) {
        writer.staging(64..3064).fill(byte);
        writer.write(64..3064).unwrap();
        assert!(matches!((self.next(0), self.next(1)), (Outcome::Written, Outcome::Arrived(3000))));
        let mut opened_at = ptr::null();
        let mut open = |record: &mut [u8]| {
            opened_at = record.as_ptr();
            Ok(())
        };
        let record = reader.read(3000, &mut open).unwrap();
        let is_in_place = record.as_ptr() == opened_at;
        (record, is_in_place)
    }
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
fn a_record_signals_both_completion_channels_which_are_otherwise_silent() {
    let mut ends = Ends::new();
    let [mut writer, mut reader] = ends.connect();
    assert!(!ends.has_event(0, 0) && !ends.has_event(1, 0));
    assert_eq!(ends.pass(&mut *writer, &mut *reader, 9).0, [9; 3000][..]);
    assert!(!ends.has_event(0, 0) && !ends.has_event(1, 0));
}

#[test]
#[ignore = "needs the guest"]
fn records_stay_in_their_buffers_unchanged_and_are_copied_only_when_none_is_spare() {
    let mut ends = Ends::new();
    let [mut writer, mut reader] = ends.connect();
    let mut kept = Vec::from_iter((0..3 * DEPTH as u8).map(|byte| ends.pass(&mut *writer, &mut *reader, byte)));
    assert_eq!(kept.iter().filter(|(_, is_in_place)| *is_in_place).count(), SPARE_BUFFERS);
    kept[0].0 = Bytes::from(vec![0; 3000]);
    assert!(ends.pass(&mut *writer, &mut *reader, 255).1, "a buffer that has come back is not used");
    drop((writer, reader));
    assert!((0..).zip(kept).all(|(byte, (record, _))| record == [byte; 3000][..]));
}

#[test]
#[ignore = "needs the guest"]
fn a_record_is_refused_if_it_is_longer_than_a_buffer_or_its_pair_is_dropped() {
    for is_long in [true, false] {
        let mut ends = Ends::new();
        let [mut writer, reader] = ends.connect();
        let _reader = is_long.then_some(reader);
        writer.write(0..BUFFER + usize::from(is_long)).unwrap();
        assert!(matches!(ends.next(0), Outcome::Failed(_)));
    }
}
