//! Puts flowlets back in order, drops duplicates, and gives the sender credit as the reader catches up.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use bytes::Bytes;

use super::frame::{INITIAL_CREDIT, StreamId, Violation};

/// The most streams in one direction of a session.
pub(crate) const MAX_STREAMS: usize = 256;

#[derive(Debug)]
struct Stream {
    early: BTreeMap<u64, (Bytes, bool)>,
    next: u64,
    ended: bool,
    consumed: u64,
    credit: u64,
    has_reader: bool,
    /// When the present wait for the next byte began, as far as it counts as a stall.
    last_advance: Option<Instant>,
}

impl Default for Stream {
    fn default() -> Self {
        Self {
            early: BTreeMap::new(),
            next: 0,
            ended: false,
            consumed: 0,
            credit: INITIAL_CREDIT,
            has_reader: false,
            last_advance: None,
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Reorder {
    streams: BTreeMap<StreamId, Stream>,
    longest_stall: Duration,
}

impl Reorder {
    /// A stream that was quiet for this long was idle, not stalled.
    const IDLE: Duration = Duration::from_secs(1);

    /// Hands `deliver` whatever is now in order, with a flag for the end. False for a duplicate.
    pub(crate) fn arrived(
        &mut self,
        now: Instant,
        (id, offset, last): (StreamId, u64, bool),
        data: Bytes,
        mut deliver: impl FnMut(Bytes, bool),
    ) -> Result<bool, Violation> {
        if self.streams.len() >= MAX_STREAMS && !self.streams.contains_key(&id) {
            return Err(Violation("opened too many streams"));
        }
        let stream = self.streams.entry(id).or_default();
        if offset + data.len() as u64 > stream.credit {
            return Err(Violation("sent more than it had credit for"));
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
        if overlaps || (data.is_empty() && !last) {
            return Err(Violation("sent flowlets that do not fit together"));
        }
        if offset > stream.next {
            if stream.early.is_empty() && stream.last_advance.is_none_or(|at| now - at > Self::IDLE) {
                stream.last_advance = Some(now);
            }
        } else if let Some(since) = stream.last_advance.replace(now).filter(|_| !stream.early.is_empty()) {
            self.longest_stall = self.longest_stall.max(now - since);
        }
        stream.early.insert(offset, (data, last));
        while let Some((data, last)) = stream.early.remove(&stream.next).filter(|_| !stream.ended) {
            stream.next += data.len() as u64;
            stream.ended = last;
            deliver(data, last);
        }
        Ok(true)
    }

    /// Zero bytes announces the reader.
    pub(crate) fn consumed(&mut self, id: StreamId, bytes: usize) {
        let stream = self.streams.entry(id).or_default();
        stream.has_reader = true;
        stream.consumed += bytes as u64;
    }

    /// New limits to send, so that each reader has about `window` bytes of room.
    pub(crate) fn credits(&mut self, window: u64) -> impl Iterator<Item = (StreamId, u64)> {
        self.streams.iter_mut().filter(|(_, stream)| stream.has_reader && !stream.ended).filter_map(
            move |(&id, stream)| {
                let limit = stream.consumed + window;
                (limit >= stream.credit + window / 16).then(|| {
                    stream.credit = limit;
                    (id, limit)
                })
            },
        )
    }

    pub(crate) fn longest_stall(&self) -> Duration {
        self.longest_stall
    }
}
