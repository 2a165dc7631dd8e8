//! Puts flowlets back in order, drops duplicates, and checks that the sender keeps within its windows.
//!
//! It owns what has arrived early. The sender counts that as delivered, so a crash here breaks the stream.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::Bytes;

use crate::frame::{ChannelId, End, FIRST_POOL, OWN_WINDOW, ProtocolViolation, StreamId};

#[derive(Debug, Default)]
struct Stream {
    early: BTreeMap<u64, (Bytes, Option<End>)>,
    next: u64,
    ended: bool,
    consumed: u64,
    /// What has arrived and is not consumed.
    held: u64,
    /// When the present wait for the next byte began, as far as it counts as a stall.
    last_advance: Option<Instant>,
}

#[derive(Debug, Default)]
pub(crate) struct Reorder {
    streams: BTreeMap<StreamId, Stream>,
    held: u64,
    /// The largest pool that the sender has been offered.
    pool: u64,
    longest_stall: Duration,
}

impl Reorder {
    /// A stream that was quiet for this long was idle, not stalled.
    const IDLE: Duration = Duration::from_secs(1);

    pub(crate) fn allow(&mut self, pool: u64) {
        self.pool = self.pool.max(pool);
    }

    /// Hands `deliver` whatever is now in order. False for a duplicate.
    pub(crate) fn arrived(
        &mut self,
        now: Instant,
        (id, offset, end): (StreamId, u64, Option<End>),
        data: Bytes,
        mut deliver: impl FnMut(Bytes, Option<End>),
    ) -> Result<bool, ProtocolViolation> {
        let pool = self.pool.max(FIRST_POOL);
        // A channel that the sender has dropped may still be held here.
        let most = 2 * pool + OWN_WINDOW * self.streams.len() as u64;
        let stream = self.streams.entry(id).or_default();
        if offset + data.len() as u64 > stream.consumed + pool || self.held > most {
            return Err(ProtocolViolation("sent more than its window"));
        }
        if stream.ended || offset < stream.next || stream.early.contains_key(&offset) {
            return Ok(false);
        }
        let overlaps = stream
            .early
            .range(..offset)
            .next_back()
            .is_some_and(|(start, (held, _))| start + held.len() as u64 > offset)
            || stream.early.range(offset..).next().is_some_and(|(&start, _)| offset + data.len() as u64 > start);
        if overlaps || (data.is_empty() && end.is_none()) {
            return Err(ProtocolViolation("sent flowlets that do not fit together"));
        }
        if offset > stream.next {
            if stream.early.is_empty() && stream.last_advance.is_none_or(|at| now - at > Self::IDLE) {
                stream.last_advance = Some(now);
            }
        } else if let Some(since) = stream.last_advance.replace(now).filter(|_| !stream.early.is_empty()) {
            self.longest_stall = self.longest_stall.max(now - since);
        }
        stream.held += data.len() as u64;
        self.held += data.len() as u64;
        stream.early.insert(offset, (data, end));
        while let Some((data, end)) = stream.early.remove(&stream.next).filter(|_| !stream.ended) {
            stream.next += data.len() as u64;
            stream.ended = end.is_some();
            deliver(data, end);
        }
        Ok(true)
    }

    /// Returns how far the reader has got.
    pub(crate) fn consumed(&mut self, id: StreamId, bytes: u64) -> Option<u64> {
        let stream = self.streams.get_mut(&id)?;
        stream.consumed += bytes;
        stream.held -= bytes;
        self.held -= bytes;
        Some(stream.consumed)
    }

    pub(crate) fn discard(&mut self, channel: ChannelId) {
        let streams = self.streams.extract_if(StreamId::all_of(channel), |_, _| true);
        self.held -= streams.map(|(_, stream)| stream.held).sum::<u64>();
    }

    pub(crate) fn longest_stall(&self) -> Duration {
        self.longest_stall
    }
}
