//! A model of TCP on a clean link: frames take turns at the link's rate, arrive in order, and wait out a cut.
//!
//! It has no slow start and no loss, so it tests the lanes and says nothing about a kernel's congestion control.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use parking_lot::Mutex;

use crate::{
    frame::Header,
    lane_event::LaneEvent,
    tcp::{TcpInfo, TcpPort},
};

const MSS: usize = 1448;
const HEADERS: usize = 52;

struct Segment {
    chunks: Vec<Bytes>,
    len: usize,
    /// When the last of it has entered the link.
    sent: Instant,
}

/// One way of one connection.
#[derive(Default)]
struct Flow {
    under_way: VecDeque<Segment>,
    arrived: VecDeque<Bytes>,
    arrived_bytes: u64,
    /// When each acknowledgement gets back, and for how many bytes.
    acknowledgements: VecDeque<(Instant, u64)>,
    acked_bytes: u64,
    is_reset: bool,
}

pub(super) struct TcpLink {
    now: Instant,
    /// In bytes per second.
    rate: f64,
    rtt: Duration,
    pub(super) is_cut: bool,
    free_at: [Instant; 2],
    /// What each end has put on it, at the IP level.
    pub(super) sent_bytes: [usize; 2],
    connections: Vec<[Flow; 2]>,
}

struct Port {
    link: Arc<Mutex<TcpLink>>,
    connection: usize,
    side: usize,
}

impl TcpLink {
    pub(super) fn new(rate: f64, rtt: Duration, now: Instant) -> Arc<Mutex<Self>> {
        let link = Self { now, rate, rtt, is_cut: false, free_at: [now; 2], sent_bytes: [0; 2], connections: vec![] };
        Arc::new(Mutex::new(link))
    }

    pub(super) fn connect(link: &Arc<Mutex<Self>>) -> [Box<dyn TcpPort>; 2] {
        link.lock().connections.push(Default::default());
        let connection = link.lock().connections.len() - 1;
        [0, 1].map(|side| Box::new(Port { link: link.clone(), connection, side }) as _)
    }

    pub(super) fn open_connections(&self) -> usize {
        self.connections.iter().filter(|flows| flows.iter().all(|flow| !flow.is_reset)).count()
    }

    /// Returns when something next happens.
    pub(super) fn advance(&mut self, now: Instant) -> Option<Instant> {
        self.now = now;
        let (delay, mut next) = (self.rtt / 2, Vec::new());
        for flow in self.connections.iter_mut().flatten().filter(|_| !self.is_cut) {
            while let Some(segment) = flow.under_way.pop_front_if(|segment| segment.sent + delay <= now) {
                flow.arrived.extend(segment.chunks);
                flow.arrived_bytes += segment.len as u64;
                flow.acknowledgements.push_back((now + delay, flow.arrived_bytes));
            }
            while let Some((_, bytes)) = flow.acknowledgements.pop_front_if(|(at, _)| *at <= now) {
                flow.acked_bytes = bytes;
            }
            next.extend(flow.under_way.front().map(|segment| segment.sent + delay));
            next.extend(flow.under_way.iter().rev().map(|segment| segment.sent).take_while(|at| *at > now).last());
        }
        next.into_iter().min()
    }
}

impl TcpPort for Port {
    fn write(&mut self, chunks: Vec<Bytes>) {
        let (link, len) = (&mut *self.link.lock(), chunks.iter().map(Bytes::len).sum::<usize>());
        let in_tls = len + len.div_ceil(16 << 10) * 22;
        let on_wire = in_tls + in_tls.div_ceil(MSS) * HEADERS;
        let sent = link.free_at[self.side].max(link.now) + Duration::from_secs_f64(on_wire as f64 / link.rate);
        link.free_at[self.side] = sent;
        link.sent_bytes[self.side] += on_wire;
        link.connections[self.connection][self.side].under_way.push_back(Segment { chunks, len, sent });
    }

    fn has_room(&self, bytes: usize) -> bool {
        self.unsent() < bytes
    }

    fn unsent(&self) -> usize {
        let link = self.link.lock();
        let unsent = link.connections[self.connection][self.side].under_way.iter().rev();
        unsent.take_while(|segment| segment.sent > link.now).map(|segment| segment.len).sum()
    }

    fn read(&mut self) -> Option<LaneEvent> {
        let link = &mut *self.link.lock();
        let flow = &mut link.connections[self.connection][1 - self.side];
        let Some(header) = flow.arrived.pop_front() else {
            return (flow.is_reset && !link.is_cut).then_some(LaneEvent::Closed);
        };
        let header = Header::decode(header.first_chunk().unwrap()).unwrap();
        let mut payload = Vec::with_capacity(header.payload_len());
        while payload.len() < header.payload_len() {
            payload.extend_from_slice(&flow.arrived.pop_front().unwrap());
        }
        Some(LaneEvent::Frame(header, payload.into()))
    }

    fn info(&self) -> Option<TcpInfo> {
        let link = self.link.lock();
        let flows = &link.connections[self.connection];
        Some(TcpInfo {
            rtt: link.rtt,
            least_rtt: link.rtt,
            mss: MSS,
            headers: HEADERS,
            acked_bytes: flows[self.side].acked_bytes,
            received_bytes: flows[1 - self.side].arrived_bytes,
            ..TcpInfo::default()
        })
    }

    fn set_pace(&mut self, _: f64) {}
}

impl Drop for Port {
    fn drop(&mut self) {
        let link = &mut *self.link.lock();
        let flow = &mut link.connections[self.connection][self.side];
        flow.is_reset = true;
        flow.under_way.clear();
        let last_sent = link.connections.iter().filter_map(|flows| Some(flows[self.side].under_way.back()?.sent));
        link.free_at[self.side] = last_sent.max().unwrap_or(link.now);
    }
}
