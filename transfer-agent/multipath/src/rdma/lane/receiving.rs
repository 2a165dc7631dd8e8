//! Turns a lane's completions into events.

use std::time::{Duration, Instant};

use bytes::Buf;

use super::{RECEIPT_ENTRY, RdmaLane};
use crate::{
    congestion::rate_control::Acked,
    lane_event::LaneEvent,
    rdma::{
        fabric::{Completion, DEPTH, Outcome, SILENT, UNANSWERED},
        pair::State,
    },
};

/// Beyond a few round trips, how long a pair may take to come up, and the peer's process to write something.
const PEER_TIMEOUT: Duration = Duration::from_secs(2);
const MOST_JITTER: Duration = Duration::from_millis(15);
/// What an acknowledgement adds to a packet's headers.
const ACK_HEADER: usize = 4;

impl RdmaLane {
    /// Collects all that has happened. True if the lane may now be able to send.
    pub(super) fn collect_events(&mut self, now: Instant, events: &mut Vec<LaneEvent>) -> bool {
        let mut completions = Vec::new();
        if let Err(cause) = self.port.poll(&mut completions) {
            self.fault = Some(cause);
            events.push(LaneEvent::Closed);
            return false;
        }
        let (happened, queued) = (!completions.is_empty(), self.queue.len());
        // Completions of one batch have no order in time, so only earlier batches can show that a write is late.
        let newest_before = self.newest_acknowledged;
        for Completion { serial, outcome } in completions {
            let Some(index) = self.pairs.iter().position(|pair| pair.serial == serial) else { continue };
            let handled = match outcome {
                Outcome::Written => {
                    self.written(index, newest_before, now, events);
                    Ok(())
                }
                Outcome::Arrived(len) => self.arrived(index, len, now, events),
                Outcome::Failed(cause) => Err(cause),
            };
            if let Err(cause) = handled {
                self.fail(index, cause);
            }
        }
        if !self.connected && self.ready_pairs() > 0 {
            (self.connected, self.last_heard) = (true, now);
            events.insert(0, LaneEvent::Ready);
        }
        self.duplicate_stalled_frames();
        self.expire(now, events);
        happened || self.queue.len() > queued
    }

    fn written(&mut self, index: usize, newest_before: Instant, now: Instant, events: &mut Vec<LaneEvent>) {
        let pair = &mut self.pairs[index];
        let Some((sent, on_wire, known)) = pair.unacknowledged().next().map(|it| (it.posted, it.on_wire, it.resent))
        else {
            return;
        };
        let (rtt, least, packet) = (now.saturating_duration_since(sent), pair.least_rtt, pair.on_wire(pair.mtu));
        // Verbs do not tell of a resend. It shows as a write that is a round trip late while later ones are not.
        let margin = (least / 2).max(Duration::from_millis(1));
        let was_resent =
            !known && least < rtt && rtt > least.max(self.clean_rtt) + margin * 3 / 2 && newest_before > sent + margin;
        if was_resent {
            // On average the lost packet was in the middle of this write.
            let mut resent = 0;
            for record in pair.unacknowledged().take_while(|record| record.posted + least < now) {
                (record.resent, resent) = (true, resent + record.on_wire);
            }
            self.unpaced.sent += resent.saturating_sub(on_wire / 2);
            self.packets.1 += 1;
            events.push(LaneEvent::Lost { sent, bytes: packet.min(on_wire) as f64 });
        } else if !known {
            self.jitter = (self.jitter * 63 + rtt.abs_diff(self.clean_rtt).min(MOST_JITTER)) / 64;
            self.clean_rtt = (self.clean_rtt * 7 + rtt) / 8;
        }
        pair.acknowledge(now);
        // Whatever went wrong before is not why the lane may fail later.
        self.fault = None;
        self.rtt = (self.rtt * 7 + rtt) / 8;
        self.newest_acknowledged = self.newest_acknowledged.max(sent);
        self.packets.0 += on_wire.div_ceil(packet) as u64;
        events.push(LaneEvent::Acked(Acked { at: now, sent, bytes: on_wire as f64 }));
    }

    fn arrived(&mut self, index: usize, len: usize, now: Instant, events: &mut Vec<LaneEvent>) -> Result<(), String> {
        let pair = &mut self.pairs[index];
        let receipt = pair.read(len, events)?;
        self.last_heard = now;
        self.unpaced.arrived += pair.on_wire(len);
        self.unpaced.sent += pair.packet_headers + ACK_HEADER;
        // Receipts need room too, but must not call for one each.
        if receipt.is_none() || pair.read - pair.told >= DEPTH as u64 / 4 {
            let delay = (self.clean_rtt / 4).clamp(Duration::from_millis(2), Duration::from_millis(5));
            self.receipt_due.get_or_insert(now + delay);
        }
        for mut entry in receipt.iter().flat_map(|receipt| receipt.chunks_exact(RECEIPT_ENTRY)) {
            let (serial, count) = (entry.get_u16(), entry.get_u32());
            if let Some(pair) = self.pairs.iter_mut().find(|pair| pair.serial as u16 == serial) {
                events.extend(pair.receipt(count).map(LaneEvent::Delivered));
            }
        }
        Ok(())
    }

    /// Gives the others a copy of what waits on a stalled pair.
    fn duplicate_stalled_frames(&mut self) {
        let horizon = self.stall_horizon();
        let pairs = self.pairs.iter_mut().filter(|pair| pair.waits_since_before(horizon));
        let mut copies = Vec::new();
        for unread in pairs.flat_map(|pair| &mut pair.frames).filter(|unread| !unread.duplicated) {
            unread.duplicated = true;
            copies.push(unread.frame.clone());
        }
        copies.into_iter().for_each(|frame| self.requeue(frame));
    }

    fn expire(&mut self, now: Instant, events: &mut Vec<LaneEvent>) {
        let timeout = PEER_TIMEOUT + 4 * self.rtt;
        while let Some(index) = self.pairs.iter().position(|it| it.state != State::Ready && now > it.opened + timeout) {
            self.fail(index, if self.pairs[index].state == State::Offered { UNANSWERED } else { SILENT }.into());
        }
        // A device goes on acknowledging for a process that has stopped.
        if self.connected && now > self.last_heard + timeout {
            self.fault = Some("the peer has stopped writing".into());
            events.push(LaneEvent::Closed);
        } else if self.pairs.is_empty() {
            events.push(LaneEvent::Closed);
        }
    }
}
