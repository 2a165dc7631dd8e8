//! A path's queue pairs, as one lane.
//!
//! A lost packet makes a queue pair send again all that followed it. So each flowlet goes to the pair that would
//! deliver it soonest, which keeps little under way on each, and lets the others carry on while one goes back. The
//! pairs share one pace and one heartbeat, since one that waits for a resend says nothing about the path.

mod receiving;

use std::{
    collections::VecDeque,
    time::{Duration, Instant},
};

use crate::{
    lane_event::LaneEvent,
    lane_transport::{LaneTransport, PollContext, SendBudget, Sent},
};
use bytes::{BufMut, Bytes};
use spanlease_model::path_health::Transport;

use super::{
    fabric::{Port, SILENT, UNANSWERED},
    pair::{Frame, Pair, State},
};
use crate::{scheduler::LaneEstimate, streams::send_buffer::FrameId};

/// A pair's serial number, cut short, and how many of its records have been read.
const RECEIPT_ENTRY: usize = 6;

/// IP bytes that the lane did not write itself, since the last look.
#[derive(Default)]
pub(crate) struct Unpaced {
    /// What the peer sent.
    pub(crate) arrived: usize,
    /// What the device sent of its own accord: acknowledgements, and an estimate of its resends.
    pub(crate) sent: usize,
}

pub(crate) struct RdmaLane {
    /// They come first, so that they are dropped before their completion queue.
    pub(super) pairs: Vec<Pair>,
    pub(super) port: Box<dyn Port>,
    pub(super) lockable_bytes: Option<u64>,
    /// Frames that no pair has taken, the most urgent first.
    queue: VecDeque<Frame>,
    /// Why a pair last failed.
    fault: Option<String>,
    failed_pairs: u32,
    connected: bool,
    rtt: Duration,
    /// Of the writes that were not resent.
    clean_rtt: Duration,
    jitter: Duration,
    /// When the newest write that has been acknowledged was posted.
    newest_acknowledged: Instant,
    last_heard: Instant,
    receipt_due: Option<Instant>,
    receipt_wanted: bool,
    /// Until then, receipts tell the peer nothing new.
    withhold_until: Instant,
    unpaced: Unpaced,
    packets: (u64, u64),
}

impl RdmaLane {
    pub(crate) fn new(port: Box<dyn Port>, lockable_bytes: Option<u64>, rtt: Duration, now: Instant) -> Self {
        Self {
            pairs: Vec::new(),
            port,
            lockable_bytes,
            queue: VecDeque::new(),
            fault: None,
            failed_pairs: 0,
            connected: false,
            rtt,
            clean_rtt: rtt,
            jitter: Duration::ZERO,
            newest_acknowledged: now,
            last_heard: now,
            receipt_due: None,
            receipt_wanted: false,
            withhold_until: now,
            unpaced: Unpaced::default(),
            packets: (0, 0),
        }
    }

    pub(crate) fn port(&self) -> &dyn Port {
        &*self.port
    }

    /// False if the device is gone.
    pub(crate) fn rearm(&mut self) -> bool {
        self.port.rearm().map_err(|cause| self.fault = Some(cause)).is_ok()
    }

    fn ready(&self) -> impl Iterator<Item = &Pair> {
        self.pairs.iter().filter(|pair| pair.state == State::Ready)
    }

    pub(crate) fn ready_pairs(&self) -> usize {
        self.ready().count()
    }

    pub(crate) fn is_sealed(&self) -> bool {
        self.ready().all(Pair::is_sealed)
    }

    pub(crate) fn take_unpaced(&mut self) -> Unpaced {
        std::mem::take(&mut self.unpaced)
    }

    pub(crate) fn take_failed_pairs(&mut self) -> u32 {
        std::mem::take(&mut self.failed_pairs)
    }

    /// A device takes whatever fits its buffers, so a peer above its grant is slowed by getting no room back.
    pub(crate) fn withhold_receipts(&mut self, until: Instant) {
        self.withhold_until = until;
    }

    /// Why the lane does not work.
    pub(crate) fn diagnosis(&self) -> String {
        self.fault.clone().unwrap_or_else(|| {
            let unanswered = !self.connected && self.pairs.iter().all(|pair| pair.state == State::Offered);
            if unanswered { UNANSWERED } else { SILENT }.into()
        })
    }

    fn enqueue(&mut self, frame: Frame) {
        self.queue.insert(self.queue.partition_point(|queued| queued.priority >= frame.priority), frame);
    }

    /// The receiver is waiting for this one.
    fn requeue(&mut self, frame: Frame) {
        self.enqueue(Frame { priority: frame.priority.max(1), ..frame });
    }

    /// Destroys a pair. What the peer has not read of it goes to the others.
    pub(super) fn remove(&mut self, index: usize) {
        for unread in self.pairs.swap_remove(index).frames.into_iter().filter(|unread| !unread.duplicated) {
            self.requeue(unread.frame);
        }
    }

    pub(super) fn fail(&mut self, index: usize, cause: String) {
        tracing::debug!("queue pair {} failed: {cause}", self.pairs[index].serial);
        self.remove(index);
        (self.fault, self.failed_pairs) = (Some(cause), self.failed_pairs + 1);
    }

    /// The first record of a pair, which tells the end that accepted it that both are ready.
    pub(super) fn write_first_record(&mut self, index: usize, now: Instant) {
        match self.pairs[index].write_receipt(&[], now) {
            Ok(on_wire) => self.unpaced.sent += on_wire,
            Err(cause) => self.fail(index, cause),
        }
    }

    /// A pair is stalled if it has a write under way from before this, since the others have left it far behind.
    fn stall_horizon(&self) -> Option<Instant> {
        self.newest_acknowledged.checked_sub(3 * self.rtt + Duration::from_millis(20))
    }

    /// Of the pairs that `fit`, the one that would deliver `bytes` soonest.
    fn best(&self, bytes: usize, rate: f64, now: Instant, fit: impl Fn(&Pair) -> bool) -> Option<usize> {
        let arrival = |pair: &Pair| {
            let waited = pair.oldest_unacknowledged().map_or(Duration::ZERO, |at| now.saturating_duration_since(at));
            // An idle pair is judged by its route alone, or one resend would keep it idle for ever.
            let rtt = if pair.in_flight == 0 { pair.least_rtt.min(self.rtt) } else { pair.last_rtt.max(waited) };
            let rate = rate / self.pairs.len() as f64;
            LaneEstimate { rate, backlog: pair.in_flight as f64, rtt, loss: 0.0, has_room: true }.arrival(bytes)
        };
        let fitting = self.pairs.iter().enumerate().filter(|(_, pair)| fit(pair));
        fitting.map(|(index, pair)| (index, arrival(pair))).min_by(|a, b| a.1.total_cmp(&b.1)).map(|(index, _)| index)
    }

    fn receipt(&mut self, now: Instant) -> Vec<u8> {
        let mut receipt = Vec::with_capacity(self.pairs.len() * RECEIPT_ENTRY);
        let open = now >= self.withhold_until;
        self.receipt_due.take_if(|_| open);
        for pair in &mut self.pairs {
            pair.told = if open { pair.read } else { pair.told };
            receipt.put_u16(pair.serial as u16);
            receipt.put_u32(pair.told as u32);
        }
        receipt
    }

    /// The pair whose turn it is, and how much it takes. A frame that has been begun yields only to a more urgent one.
    fn next_part(&mut self, now: Instant, rate: f64, budget: usize) -> Option<(usize, usize)> {
        let begun = self.pairs.iter().enumerate().filter_map(|(index, pair)| {
            let unread = pair.unfinished()?;
            Some((unread.frame.priority, index, pair.next_part(unread.unsent, budget)?))
        });
        let begun = begun.max();
        let horizon = self.stall_horizon();
        let is_free = |pair: &Pair, len| {
            pair.unfinished().is_none() && !pair.waits_since_before(horizon) && pair.next_part(len, budget).is_some()
        };
        if let Some(next) =
            self.queue.front().filter(|next| begun.is_none_or(|(priority, ..)| next.priority > priority))
            && let Some(index) = self.best(next.len, rate, now, |pair| is_free(pair, next.len))
        {
            let frame = self.queue.pop_front()?;
            let part = self.pairs[index].next_part(frame.len, budget)?;
            self.pairs[index].begin(frame);
            return Some((index, part));
        }
        begun.map(|(_, index, part)| (index, part))
    }
}

impl LaneTransport for RdmaLane {
    fn kind(&self) -> Transport {
        Transport::Rdma
    }

    fn poll(&mut self, now: Instant, _: PollContext<'_>, events: &mut Vec<LaneEvent>) -> bool {
        self.collect_events(now, events)
    }

    fn rtt(&self) -> Duration {
        self.rtt
    }

    /// Its round trips are of whole writes, and are read when the thread next runs.
    fn jitter(&self) -> Duration {
        self.jitter
    }

    fn mtu(&self) -> usize {
        self.ready().map(|pair| pair.on_wire(pair.mtu)).min().unwrap_or(self.port.mtu().into())
    }

    fn backlog(&self) -> usize {
        let begun = self.pairs.iter().filter_map(Pair::unfinished).map(|unread| unread.unsent);
        begun.chain(self.queue.iter().map(|frame| frame.len)).sum()
    }

    fn in_flight(&self) -> f64 {
        self.pairs.iter().map(|pair| pair.in_flight).sum::<usize>() as f64
    }

    /// Packets acknowledged, and an estimate of those lost.
    fn packets(&self) -> (u64, u64) {
        self.packets
    }

    fn pending_frames(&self) -> Box<dyn Iterator<Item = FrameId> + '_> {
        let unread = self.pairs.iter().flat_map(|pair| &pair.frames).map(|unread| &unread.frame);
        Box::new(unread.chain(&self.queue).filter_map(|frame| frame.frame_id))
    }

    fn send(&mut self, frame_id: Option<FrameId>, chunks: &[Bytes], priority: u8) -> bool {
        let len = chunks.iter().map(Bytes::len).sum();
        self.enqueue(Frame { frame_id, chunks: chunks.to_vec(), len, priority });
        true
    }

    /// Forgets a frame that another lane delivered, unless a pair has begun it.
    fn abandon(&mut self, frame_id: FrameId) {
        self.queue.retain(|frame| frame.frame_id != Some(frame_id));
    }

    /// When the peer should hear what has been read.
    fn ping_due(&self) -> Option<Instant> {
        self.receipt_due.map(|due| due.max(self.withhold_until))
    }

    /// A heartbeat is a receipt.
    fn ping(&mut self) {
        self.receipt_wanted = true;
    }

    /// Writes one record, of about 2 ms of `rate` at most.
    fn transmit(&mut self, now: Instant, SendBudget { rate, .. }: SendBudget, _: &mut Vec<u8>) -> Option<Sent> {
        let (index, written) = if std::mem::take(&mut self.receipt_wanted) {
            let has_news = now >= self.withhold_until && self.pairs.iter().any(|pair| pair.read > pair.told);
            let Some(index) =
                self.best(0, rate, now, |pair| pair.takes_receipt(self.pairs.len() * RECEIPT_ENTRY, has_news))
            else {
                // The next heartbeat tries again.
                self.receipt_due.take_if(|_| now >= self.withhold_until);
                return None;
            };
            let receipt = self.receipt(now);
            (index, self.pairs[index].write_receipt(&receipt, now))
        } else {
            let budget = ((rate * 0.002) as usize).max(4096);
            let (index, part) = self.next_part(now, rate, budget)?;
            (index, self.pairs[index].write_part((part, budget), &mut self.queue, now))
        };
        Some(Sent { datagrams: None, on_wire: written.map_err(|cause| self.fail(index, cause)).unwrap_or(0) })
    }
}
