//! What one end of a tunnel has written and received. It keeps each frame until the other end has said that it has it.

use std::{collections::VecDeque, io, sync::Arc};

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    framing::{append, protocol_error},
    parcel::{Slot, Ticket},
    publisher::Repeats,
};

pub(crate) const STREAMS: usize = 32;
/// What any stream may have written and not yet read.
pub(crate) const LEAST_WINDOW: u64 = 1 << 20;
/// A reader tells of its progress in steps of this size.
const READ_STEP: u64 = 128 << 10;
/// What a frame costs of a window beyond its bytes.
const FRAME_COST: u64 = 64;
const WRITTEN_AT_ONCE: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
pub(crate) enum Frame {
    Data(Bytes),
    Parcel(Ticket),
    Finish,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Receipt {
    /// Random, so that an agent that has restarted is not taken for the one before.
    pub(crate) run: u64,
    frames: u64,
    /// By stream, in the cost of its frames.
    read: Vec<(u8, u64)>,
}

/// A connection begins with a receipt each way, and the frames then go on from there.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message<F> {
    Frame(u8, F),
    Receipt(Receipt),
}

#[derive(Clone)]
pub(crate) enum Item {
    Data(Bytes),
    Parcel(Arc<Slot>),
    End,
}

#[derive(Default)]
struct Outgoing {
    written: u64,
    read: u64,
    /// The parcels that the destination may still ask for, each after where it ends.
    held: VecDeque<(u64, Arc<Slot>)>,
}

#[derive(Default)]
struct Incoming {
    items: VecDeque<(Item, u64)>,
    read: u64,
    reported: u64,
}

#[derive(Default)]
pub(crate) struct State {
    run: u64,
    peer_run: Option<u64>,
    unconfirmed: VecDeque<(u8, Frame)>,
    confirmed: u64,
    received: u64,
    unread: u64,
    outgoing: [Outgoing; STREAMS],
    incoming: [Incoming; STREAMS],
    pub(crate) repeats: Repeats,
    pub(crate) is_paused: bool,
    pub(crate) failure: Option<String>,
}

impl Frame {
    fn cost(&self) -> u64 {
        FRAME_COST
            + match self {
                Self::Data(bytes) => bytes.len() as u64,
                Self::Parcel(ticket) => ticket.key.len.into(),
                Self::Finish => 0,
            }
    }
}

impl State {
    pub(crate) fn new() -> Self {
        Self { run: rand::random(), ..Self::default() }
    }

    /// The streams that have parcels under way share the `window`.
    pub(crate) fn may_write(&self, stream: u8, window: u64) -> bool {
        let (own, busy) = (&self.outgoing[usize::from(stream)], self.outgoing.iter().filter(|it| !it.held.is_empty()));
        let share = if own.held.is_empty() { 0 } else { window / busy.count() as u64 };
        !self.is_paused && own.written - own.read < share.max(LEAST_WINDOW)
    }

    pub(crate) fn write(&mut self, stream: u8, frame: Frame, slot: Option<Arc<Slot>>) {
        let own = &mut self.outgoing[usize::from(stream)];
        own.written += frame.cost();
        own.held.extend(slot.map(|slot| (own.written, slot)));
        self.unconfirmed.push_back((stream, frame));
    }

    pub(crate) fn peek(&self, stream: u8) -> Option<&Item> {
        self.incoming[usize::from(stream)].items.front().map(|(item, _)| item)
    }

    /// Returns whether the other end should hear of it.
    pub(crate) fn advance(&mut self, stream: u8) -> bool {
        let own = &mut self.incoming[usize::from(stream)];
        let cost = own.items.pop_front().map_or(0, |(_, cost)| cost);
        (own.read, self.unread) = (own.read + cost, self.unread - cost);
        own.read >= own.reported + READ_STEP
    }

    pub(crate) fn receipt(&mut self) -> Message<&Frame> {
        self.incoming.iter_mut().for_each(|it| it.reported = it.read);
        let read = (0..).zip(&self.incoming).filter(|(_, it)| it.read > 0).map(|(stream, it)| (stream, it.read));
        Message::Receipt(Receipt { run: self.run, frames: self.received, read: read.collect() })
    }

    /// Returns how many frames the other end has.
    pub(crate) fn on_receipt(&mut self, Receipt { run, frames, read }: Receipt) -> io::Result<u64> {
        if *self.peer_run.get_or_insert(run) != run {
            return Err(io::Error::new(io::ErrorKind::InvalidData, "the other agent has restarted"));
        }
        let wrong = || protocol_error("a receipt for what it was not sent");
        let new = frames.checked_sub(self.confirmed).filter(|new| *new <= self.unconfirmed.len() as u64);
        self.unconfirmed.drain(..new.ok_or_else(wrong)? as usize);
        self.confirmed = frames;
        for (stream, read) in read {
            let own = self.outgoing.get_mut(usize::from(stream)).filter(|it| read <= it.written).ok_or_else(wrong)?;
            own.read = own.read.max(read);
            own.held.drain(..own.held.partition_point(|(end, _)| *end <= read));
        }
        Ok(frames)
    }

    /// No more than `most` may wait to be read. `want` begins to get a parcel, where that is allowed.
    pub(crate) fn on_frame(
        &mut self,
        (stream, frame): (u8, Frame),
        most: u64,
        want: impl FnOnce(Ticket) -> Option<Arc<Slot>>,
    ) -> io::Result<()> {
        let (cost, refused) = (frame.cost(), || protocol_error("a frame that is not allowed"));
        let own =
            self.incoming.get_mut(usize::from(stream)).filter(|_| self.unread + cost <= most).ok_or_else(refused)?;
        let item = match frame {
            Frame::Data(bytes) if !bytes.is_empty() => Item::Data(bytes),
            Frame::Parcel(ticket) if ticket.key.is_valid() => Item::Parcel(want(ticket).ok_or_else(refused)?),
            Frame::Finish => Item::End,
            Frame::Data(_) | Frame::Parcel(_) => return Err(refused()),
        };
        own.items.push_back((item, cost));
        (self.received, self.unread) = (self.received + 1, self.unread + cost);
        Ok(())
    }

    /// What there is to say on a connection that has carried the frames before `next`. It may be nothing.
    pub(crate) fn take_output(&mut self, next: &mut u64) -> io::Result<Vec<u8>> {
        let mut out = Vec::new();
        if self.incoming.iter().any(|it| it.read >= it.reported + READ_STEP) {
            append(&mut out, &self.receipt())?;
        }
        let sent = next.checked_sub(self.confirmed).ok_or_else(|| protocol_error("a receipt before its frames"))?;
        for (stream, frame) in self.unconfirmed.range(sent as usize..) {
            append(&mut out, &Message::Frame(*stream, frame))?;
            *next += 1;
            if out.len() >= WRITTEN_AT_ONCE {
                break;
            }
        }
        Ok(out)
    }
}
