//! Opens and closes channels, and takes in what arrives on their streams.

use std::time::Instant;

use bytes::Bytes;

use super::{Engine, Output};
use crate::{
    frame::{ChannelId, End, Header, StreamId, Violation},
    streams::channel_table::ChannelState,
};

impl Engine {
    pub(crate) fn open_channel(&mut self, channel: ChannelId) {
        if let Err(violation) = self.channels.meet(channel) {
            self.outputs.push_back(Output::Broken(violation));
        }
    }

    /// `None` if it is gone.
    pub(crate) fn standing(&self, channel: ChannelId) -> Option<ChannelState> {
        self.channels.get(channel)
    }

    /// What was written still arrives, unless the peer lets go first.
    pub(crate) fn release(&mut self, channel: ChannelId, now: Instant) {
        if self.channels.release(channel) {
            self.reorder.discard(channel);
            let written = self.outbox.abort(channel);
            self.outbox.signal(Header::Close { channel, written }, now);
        }
    }

    pub(crate) fn consumed(&mut self, stream: StreamId, bytes: usize, now: Instant) {
        if let Some(offset) = self.reorder.consumed(stream, bytes as u64) {
            self.outbox.signal(Header::Consumed { stream, offset }, now);
        }
    }

    /// Any frame of a channel may be the first to arrive.
    fn meet(&mut self, channel: ChannelId, now: Instant) -> Result<(), Violation> {
        match (self.channels.meet(channel)?, self.channels.is_crowded()) {
            (true, true) => self.release(channel, now),
            (true, false) => self.outputs.push_back(Output::Offered(channel)),
            (false, _) => {}
        }
        Ok(())
    }

    /// False if the flowlet was of no use.
    pub(super) fn take_in(
        &mut self,
        (stream, offset, end): (StreamId, u64, Option<End>),
        data: Bytes,
        now: Instant,
    ) -> Result<bool, Violation> {
        self.meet(stream.channel, now)?;
        if self.channels.get(stream.channel).is_none_or(|standing| standing.released) {
            return Ok(false);
        }
        let deliver = |data, end| self.outputs.push_back(Output::Data { stream, data, end });
        self.reorder.arrived(now, (stream, offset, end), data, deliver)
    }

    pub(super) fn closed_by_peer(&mut self, channel: ChannelId, written: u64, now: Instant) -> Result<(), Violation> {
        self.meet(channel, now)?;
        self.channels.closed_by_peer(channel, written);
        self.outbox.discard(channel);
        self.outputs.push_back(Output::Closed { channel, written });
        Ok(())
    }

    /// The peer has started afresh, so every channel is lost, and so is every lane to its old self.
    pub(super) fn forget_peer(&mut self) {
        for channel in self.channels.clear() {
            self.reorder.discard(channel);
            self.outputs.push_back(Output::Closed { channel, written: 0 });
        }
        self.outbox.clear();
        for lane in self.paths.iter_mut().flat_map(|path| &mut path.lanes).filter(|lane| lane.connected) {
            lane.closed = true;
        }
    }
}
