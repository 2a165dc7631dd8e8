//! Opens and closes channels, and takes in what arrives on their streams.

use std::time::Instant;

use bytes::Bytes;

use super::{Engine, Output, Windows};
use crate::{
    frame::{ChannelId, End, Header, ProtocolViolation, StreamId},
    streams::channel_table::ChannelState,
};

impl Engine {
    pub(crate) fn open_channel(&mut self, channel: ChannelId) {
        if let Err(violation) = self.channels.register(channel) {
            self.outputs.push_back(Output::Broken(violation));
        }
    }

    /// `None` if it is gone.
    pub(crate) fn channel_state(&self, channel: ChannelId) -> Option<ChannelState> {
        self.channels.get(channel)
    }

    /// What was written still arrives, unless the peer lets go first.
    pub(crate) fn release(&mut self, channel: ChannelId, now: Instant) {
        if self.channels.release(channel) {
            self.reorder.discard(channel);
            let written = self.send_buffer.abort(channel);
            self.send_buffer.push_control(Header::Close { channel, written }, now);
        }
    }

    pub(crate) fn consumed(&mut self, stream: StreamId, bytes: usize, now: Instant) {
        if let Some(offset) = self.reorder.consumed(stream, bytes as u64) {
            self.send_buffer.push_control(Header::Consumed { stream, offset }, now);
        }
    }

    /// Any frame of a channel may be the first to arrive.
    fn register(&mut self, channel: ChannelId, now: Instant) -> Result<(), ProtocolViolation> {
        match (self.channels.register(channel)?, self.channels.is_over_limit()) {
            (true, true) => self.release(channel, now),
            (true, false) => self.outputs.push_back(Output::ChannelOpened(channel)),
            (false, _) => {}
        }
        Ok(())
    }

    /// False if the flowlet was of no use.
    pub(super) fn receive_flowlet(
        &mut self,
        (stream, offset, end): (StreamId, u64, Option<End>),
        data: Bytes,
        now: Instant,
    ) -> Result<bool, ProtocolViolation> {
        self.register(stream.channel, now)?;
        if self.channels.get(stream.channel).is_none_or(|state| state.released) {
            return Ok(false);
        }
        let deliver = |data, end| self.outputs.push_back(Output::Data { stream, data, end });
        self.reorder.arrived(now, (stream, offset, end), data, deliver)
    }

    pub(super) fn closed_by_peer(
        &mut self,
        channel: ChannelId,
        written: u64,
        now: Instant,
    ) -> Result<(), ProtocolViolation> {
        self.register(channel, now)?;
        self.channels.closed_by_peer(channel, written);
        self.send_buffer.discard(channel);
        self.outputs.push_back(Output::ChannelClosed { channel, written });
        Ok(())
    }

    /// The peer has started afresh, so every channel is lost, and so is every lane to its earlier session.
    pub(super) fn forget_peer(&mut self) {
        for channel in self.channels.clear() {
            self.reorder.discard(channel);
            self.outputs.push_back(Output::ChannelClosed { channel, written: 0 });
        }
        self.send_buffer.clear();
        self.windows = Windows::new(&self.config.memory);
        for lane in self.paths.iter_mut().flat_map(|path| &mut path.lanes).filter(|lane| lane.connected) {
            lane.closed = true;
        }
    }
}
