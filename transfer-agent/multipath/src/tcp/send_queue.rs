//! The frames that a TCP lane has taken and not yet written, in the order of their priority.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::{frame::Header, streams::send_buffer::FrameId};

struct Frame {
    id: Option<FrameId>,
    /// What is left of it.
    chunks: VecDeque<Bytes>,
    len: usize,
    priority: u8,
    /// Some of it has been written.
    is_begun: bool,
}

#[derive(Default)]
pub(super) struct SendQueue {
    frames: VecDeque<Frame>,
}

impl SendQueue {
    pub(super) fn bytes(&self) -> usize {
        self.frames.iter().map(|frame| frame.len).sum()
    }

    pub(super) fn ids(&self) -> impl Iterator<Item = FrameId> {
        self.frames.iter().filter_map(|frame| frame.id)
    }

    pub(super) fn push(&mut self, id: Option<FrameId>, chunks: &[Bytes], priority: u8) {
        let (len, chunks) = (chunks.iter().map(Bytes::len).sum(), chunks.iter().cloned().collect());
        let place = self.frames.partition_point(|queued| queued.priority >= priority);
        self.frames.insert(place, Frame { id, chunks, len, priority, is_begun: false });
    }

    /// One that has been begun is finished all the same.
    pub(super) fn remove(&mut self, id: FrameId) {
        self.frames.retain(|frame| frame.id != Some(id) || frame.is_begun);
    }

    /// The next frame if it is not far above `size`, or else a part of that size. The id comes with a frame's end.
    ///
    /// A flowlet that was cut for a much higher rate would otherwise keep heartbeats and messages waiting for seconds.
    pub(super) fn pop(&mut self, size: usize) -> Option<(Option<FrameId>, Vec<Bytes>)> {
        if let Some(whole) = self.frames.pop_front_if(|frame| !frame.is_begun && frame.len <= 4 * size) {
            return Some((whole.id, whole.chunks.into()));
        }
        // The peer puts one frame together at a time.
        let index = self.frames.iter().position(|frame| frame.is_begun).unwrap_or(0);
        let frame = self.frames.get_mut(index)?;
        let len = size.min(frame.len);
        (frame.len, frame.is_begun) = (frame.len - len, true);
        let part = Header::Part { len: len as u32, is_last: frame.len == 0 }.with_payload_from(&mut frame.chunks);
        let id = if frame.len == 0 { self.frames.remove(index)?.id } else { None };
        Some((id, part))
    }
}
