//! Puts a frame together from the pieces in which it arrives.

use crate::{
    frame::{HEADER_LEN, Header, ProtocolViolation},
    lane_event::LaneEvent,
};

#[derive(Default)]
pub(crate) struct PartialFrame {
    header: Option<Header>,
    buffer: Vec<u8>,
}

impl PartialFrame {
    pub(crate) fn extend(&mut self, mut bytes: &[u8]) -> Result<(), ProtocolViolation> {
        if self.header.is_none() {
            let (head, rest) = bytes.split_at(bytes.len().min(HEADER_LEN - self.buffer.len()));
            self.buffer.extend_from_slice(head);
            let Some(whole) = self.buffer.first_chunk() else { return Ok(()) };
            let header = Header::decode(whole)?;
            *self = Self { header: Some(header), buffer: Vec::with_capacity(header.payload_len()) };
            bytes = rest;
        }
        if self.header.is_some_and(|header| self.buffer.len() + bytes.len() > header.payload_len()) {
            return Err(ProtocolViolation("sent a frame longer than its header says"));
        }
        self.buffer.extend_from_slice(bytes);
        Ok(())
    }

    pub(crate) fn complete(self) -> LaneEvent {
        match self.header.filter(|header| header.payload_len() == self.buffer.len()) {
            Some(header) => LaneEvent::Frame(header, self.buffer.into()),
            None => LaneEvent::Violated(ProtocolViolation("sent a frame shorter than its header says")),
        }
    }
}
