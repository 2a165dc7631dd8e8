//! Acts on what a lane reports: its state, its acknowledgements and losses, and the peer's frames.

use std::time::Instant;

use spanlease_model::path_health::Transport;

use super::{BUSY_FOR, Engine};
use crate::{
    frame::{Header, ProtocolViolation},
    lane_event::LaneEvent,
};

impl Engine {
    pub(super) fn handle(
        &mut self,
        path_index: usize,
        lane_index: usize,
        event: LaneEvent,
        now: Instant,
    ) -> Result<(), ProtocolViolation> {
        let is_delayed = self.waits_for_cpu(now);
        let path = &mut self.paths[path_index];
        let load = path.load(lane_index, is_delayed);
        let lane = &mut path.lanes[lane_index];
        match event {
            // It led to a peer that has since restarted.
            _ if lane.closed => {}
            LaneEvent::Connected(peer) => {
                if self.peer.replace(peer.clone()).is_some_and(|known| known != peer) {
                    self.forget_peer();
                }
                self.paths[path_index].connected(lane_index, now);
            }
            LaneEvent::Ready => path.connected(lane_index, now),
            LaneEvent::Closed => lane.closed = true,
            LaneEvent::Acked(ack) if lane.connected => {
                lane.heartbeat.answered(now, ack.sent);
                match lane.transport.throughput() {
                    Some(_) => _ = lane.rate.on_rtt(lane.transport.rtt()),
                    None => lane.rate.acked(ack, load),
                }
                path.meter.acked(ack.bytes, now);
            }
            LaneEvent::Acked(_)
            | LaneEvent::Frame(
                Header::Unknown { .. } | Header::Heartbeat | Header::Receipt { .. } | Header::Part { .. },
                _,
            ) => {}
            LaneEvent::Lost { sent, bytes } => {
                lane.rate.on_congestion(sent, bytes);
                // What a silent lane loses says nothing about the others.
                if lane.usable {
                    path.meter.lost(bytes);
                }
            }
            LaneEvent::MtuReduced => {
                lane.rate.on_mtu_reduced(now);
                path.rdma.largest_packet = 0;
            }
            LaneEvent::Delivered(id) => {
                if self.send_buffer.delivered(id).is_some_and(|frame| frame.lanes.len() > 1) {
                    for lane in self.paths.iter_mut().flat_map(|path| &mut path.lanes) {
                        lane.transport.abandon(id);
                    }
                }
            }
            LaneEvent::Frame(Header::Data { stream, offset, len, end }, data) => {
                self.last_data = Some(now);
                if lane.is(Transport::Tcp) {
                    path.tcp.last_wanted = now;
                }
                if self.receive_flowlet((stream, offset, end), data, now)? {
                    self.paths[path_index].delivered += u64::from(len);
                }
            }
            LaneEvent::Flowlet { stream, mut offset, end, pieces } => {
                self.last_data = Some(now);
                let last = pieces.len() - 1;
                for (index, piece) in pieces.into_iter().enumerate() {
                    let len = piece.len() as u64;
                    // If its first piece has come on another lane, all of it has.
                    if !self.receive_flowlet((stream, offset, end.filter(|_| index == last)), piece, now)? {
                        break;
                    }
                    self.paths[path_index].delivered += len;
                    offset += len;
                }
            }
            LaneEvent::Frame(Header::Consumed { stream, offset }, _) => self.send_buffer.consumed(stream, offset),
            LaneEvent::Frame(Header::Close { channel, written }, _) => self.closed_by_peer(channel, written, now)?,
            LaneEvent::Frame(Header::Rdma { .. }, payload) if lane.connected && lane.is(Transport::Quic) => {
                self.on_rdma_message(path_index, lane_index, &payload, now);
            }
            LaneEvent::Frame(Header::Dial, _) => self.dial(path_index, now),
            LaneEvent::Frame(Header::DialTcp, _) => self.dial_tcp(path_index),
            LaneEvent::Frame(Header::Pool { serial, bytes }, _) => self.windows.on_offer(serial, bytes),
            LaneEvent::Frame(Header::Busy, _) => self.cpu_bound_until = now + BUSY_FOR,
            LaneEvent::Frame(Header::Rdma { .. }, _) => {
                return Err(ProtocolViolation("set up a queue pair outside QUIC"));
            }
            LaneEvent::Violated(violation) => return Err(violation),
        }
        Ok(())
    }
}
