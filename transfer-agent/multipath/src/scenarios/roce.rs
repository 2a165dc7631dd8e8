//! A model of a RoCE device, for the virtual clock: reliable connections with Go-back-N, as packets on the lab's links.
//!
//! It stands in for hardware only where a scenario must be exact and repeatable. The guest's tests use real verbs.

use std::{
    collections::{BTreeMap, VecDeque},
    net::{IpAddr, SocketAddr},
    ops::Range,
    os::fd::BorrowedFd,
    sync::Arc,
    time::Instant,
};

use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use spanlease_lab::Burst;
use spanlease_model::gateway::RdmaPort;

use crate::rdma::fabric::{
    Completion, DEPTH, Fabric, OpenRecord, Outcome, PairAddress, Port, QueuePair, Route, SILENT,
};

pub(super) const ROCE_PORT: u16 = 4791;
const PART: u8 = 0;
const LAST_PART: u8 = 1;
const ACK: u8 = 2;
const GAP: u8 = 3;

type Completions = Arc<Mutex<Vec<Completion>>>;

struct Connection {
    serial: u32,
    host: IpAddr,
    route: Option<Route>,
    completions: Completions,
    buffer_len: usize,
    arriving: Vec<u8>,
    arrived: VecDeque<Vec<u8>>,
    next_in: u32,
    told_of_gap: bool,
    /// From packet number `acknowledged` on.
    unacknowledged: VecDeque<Bytes>,
    acknowledged: u32,
    last_progress: Instant,
    retries: u32,
}

impl Connection {
    fn packet(&self, kind: u8, number: u32, payload: &[u8]) -> Bytes {
        let mut packet = vec![kind];
        packet.put_uint(self.route.unwrap().peer.number.into(), 3);
        packet.put_u32(number);
        // The rest of the transport header, and the checksum.
        packet.put_bytes(0, 8);
        packet.put_slice(payload);
        packet.into()
    }

    fn burst(&self, packet: &Bytes) -> Burst {
        let route = self.route.unwrap();
        let from = SocketAddr::new(self.host, 0xc000 | route.flow_label as u16);
        Burst::udp(from, SocketAddr::new(route.host, ROCE_PORT), packet.clone(), packet.len(), 0)
    }

    fn complete(&self, outcome: Outcome) {
        self.completions.lock().push(Completion { serial: self.serial, outcome });
    }

    fn go_back(&self, outgoing: &mut Vec<Burst>) {
        outgoing.extend(self.unacknowledged.iter().map(|packet| self.burst(packet)));
    }
}

pub(super) struct State {
    now: Instant,
    connections: BTreeMap<u32, Connection>,
    outgoing: Vec<Burst>,
    /// Queue pairs made so far.
    pub(super) created: u32,
    /// Payload bytes placed in buffers.
    pub(super) received: usize,
    /// A firewall drops what comes to these addresses.
    pub(super) blocked: Vec<IpAddr>,
    /// These addresses are on no device.
    pub(super) absent: Vec<IpAddr>,
    /// So many of the next full packets have a bit flipped.
    pub(super) corrupt: usize,
    pub(super) mtu: u16,
}

#[derive(Clone)]
pub(super) struct Device(pub(super) Arc<Mutex<State>>);

impl Device {
    pub(super) fn new(now: Instant) -> Self {
        Self(Arc::new(Mutex::new(State {
            now,
            connections: BTreeMap::new(),
            outgoing: vec![],
            created: 0,
            received: 0,
            blocked: vec![],
            absent: vec![],
            corrupt: 0,
            mtu: 1024,
        })))
    }

    pub(super) fn open_pairs(&self) -> usize {
        self.0.lock().connections.len()
    }

    /// Runs the timers, and gives what is to be sent.
    pub(super) fn advance(&self, now: Instant) -> Vec<Burst> {
        let state = &mut *self.0.lock();
        state.now = now;
        for connection in state.connections.values_mut().filter(|it| !it.unacknowledged.is_empty()) {
            if connection.route.is_some_and(|route| now > connection.last_progress + route.timeout) {
                (connection.last_progress, connection.retries) = (now, connection.retries + 1);
                if connection.retries > 6 {
                    connection.complete(Outcome::Failed(SILENT.into()));
                    connection.route = None;
                } else {
                    connection.go_back(&mut state.outgoing);
                }
            }
        }
        std::mem::take(&mut state.outgoing)
    }

    pub(super) fn receive(&self, burst: Burst, now: Instant) {
        let (state, mut packet) = (&mut *self.0.lock(), burst.payload);
        let (kind, pair, number) = (packet.get_u8(), packet.get_uint(3) as u32, packet.get_u32());
        packet.advance(8);
        let open = !state.blocked.contains(&burst.to.ip());
        let Some(it) = state.connections.get_mut(&pair).filter(|it| open && it.route.is_some()) else { return };
        if kind >= ACK {
            while it.acknowledged < number {
                (it.acknowledged, it.last_progress, it.retries) = (it.acknowledged + 1, now, 0);
                if it.unacknowledged.pop_front().unwrap()[0] == LAST_PART {
                    it.complete(Outcome::Written);
                }
            }
            if kind == GAP {
                it.go_back(&mut state.outgoing);
            }
            return;
        }
        if number == it.next_in {
            let offset = it.arriving.len();
            it.arriving.extend_from_slice(&packet);
            assert!(it.arrived.len() < DEPTH && it.arriving.len() <= it.buffer_len, "a record came without a buffer");
            if state.corrupt > 0 && kind == PART {
                (it.arriving[offset + 100], state.corrupt) = (it.arriving[offset + 100] ^ 1, state.corrupt - 1);
            }
            (it.next_in, it.told_of_gap, state.received) = (number + 1, false, state.received + packet.len());
            if kind == LAST_PART {
                it.complete(Outcome::Arrived(it.arriving.len()));
                it.arrived.push_back(std::mem::take(&mut it.arriving));
            }
        }
        let gap = number > it.next_in;
        if if gap { !std::mem::replace(&mut it.told_of_gap, true) } else { kind == LAST_PART } {
            state.outgoing.push(it.burst(&it.packet(if gap { GAP } else { ACK }, it.next_in, &[])));
        }
    }
}

impl Fabric for Device {
    fn ports(&self) -> Result<Vec<RdmaPort>, String> {
        Ok(vec![])
    }

    fn open(&self, host: IpAddr) -> Result<Box<dyn Port>, String> {
        if self.0.lock().absent.contains(&host) {
            return Err(format!("no device has {host}"));
        }
        Ok(Box::new(ModelPort { device: self.clone(), host, completions: Completions::default() }))
    }

    fn lockable_bytes(&self) -> Option<u64> {
        None
    }
}

struct ModelPort {
    device: Device,
    host: IpAddr,
    completions: Completions,
}

impl Port for ModelPort {
    fn mtu(&self) -> u16 {
        self.device.0.lock().mtu
    }

    fn create(&self, serial: u32, buffer_len: usize, staging_len: usize) -> Result<Box<dyn QueuePair>, String> {
        let state = &mut *self.device.0.lock();
        state.created += 1;
        let connection = Connection {
            serial,
            host: self.host,
            route: None,
            completions: self.completions.clone(),
            buffer_len,
            arriving: vec![],
            arrived: VecDeque::new(),
            next_in: 0,
            told_of_gap: false,
            unacknowledged: VecDeque::new(),
            acknowledged: 0,
            last_progress: state.now,
            retries: 0,
        };
        state.connections.insert(state.created, connection);
        Ok(Box::new(ModelPair { device: self.device.clone(), number: state.created, staging: vec![0; staging_len] }))
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), String> {
        completions.append(&mut self.completions.lock());
        Ok(())
    }

    fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        None
    }

    fn rearm(&self) -> Result<(), String> {
        Ok(())
    }
}

struct ModelPair {
    device: Device,
    number: u32,
    staging: Vec<u8>,
}

impl ModelPair {
    fn with<T>(&self, act: impl FnOnce(&mut Connection, &mut Vec<Burst>, Instant) -> T) -> T {
        let state = &mut *self.device.0.lock();
        act(state.connections.get_mut(&self.number).unwrap(), &mut state.outgoing, state.now)
    }
}

impl QueuePair for ModelPair {
    fn address(&self) -> PairAddress {
        PairAddress { number: self.number, first_packet: 0 }
    }

    fn connect(&mut self, route: &Route) -> Result<(), String> {
        self.with(|it, _, _| it.route = Some(*route));
        Ok(())
    }

    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        &mut self.staging[range]
    }

    fn write(&mut self, range: Range<usize>) -> Result<(), String> {
        self.with(|it, outgoing, now| {
            let mtu = it.route.ok_or(SILENT)?.mtu.into();
            if it.unacknowledged.is_empty() {
                it.last_progress = now;
            }
            for start in range.clone().step_by(mtu) {
                let (end, number) = ((start + mtu).min(range.end), it.acknowledged + it.unacknowledged.len() as u32);
                let kind = if end == range.end { LAST_PART } else { PART };
                let packet = it.packet(kind, number, &self.staging[start..end]);
                outgoing.push(it.burst(&packet));
                it.unacknowledged.push_back(packet);
            }
            Ok(())
        })
    }

    fn read(&mut self, _: usize, open: OpenRecord<'_>) -> Result<Bytes, String> {
        let mut record = self.with(|it, _, _| it.arrived.pop_front().unwrap());
        open(&mut record).map(|()| record.into())
    }
}

impl Drop for ModelPair {
    fn drop(&mut self) {
        self.device.0.lock().connections.remove(&self.number);
    }
}
