//! Puts a frame together from the pieces in which it arrives.

use spanlease_buffers::Buffer;

use crate::{
    frame::{HEADER_LEN, Header, ProtocolViolation},
    lane_event::LaneEvent,
};

pub(crate) struct PartialFrame {
    header: Option<Header>,
    /// For the header, and then for the payload.
    buffer: Buffer,
}

impl Default for PartialFrame {
    fn default() -> Self {
        Self { header: None, buffer: Buffer::new(HEADER_LEN) }
    }
}

impl PartialFrame {
    pub(crate) fn extend(&mut self, mut bytes: &[u8]) -> Result<(), ProtocolViolation> {
        if self.header.is_none() {
            let (head, rest) = bytes.split_at(bytes.len().min(self.buffer.room()));
            self.buffer.append(head);
            let Some(whole) = self.buffer.as_ref().first_chunk() else { return Ok(()) };
            let header = Header::decode(whole)?;
            *self = Self { header: Some(header), buffer: Buffer::new(header.payload_len()) };
            bytes = rest;
        }
        self.buffer.append(bytes).ok_or(ProtocolViolation("sent a frame longer than its header says"))
    }

    pub(crate) fn complete(self) -> LaneEvent {
        match self.header.filter(|_| self.buffer.room() == 0) {
            Some(header) => LaneEvent::Frame(header, self.buffer.freeze()),
            None => LaneEvent::Violated(ProtocolViolation("sent a frame shorter than its header says")),
        }
    }
}
