//! The header in front of everything that a lane carries.

use std::collections::VecDeque;

use bytes::{BufMut, Bytes, BytesMut};

pub(crate) const HEADER_LEN: usize = 21;
pub(crate) const MIN_FLOWLET: usize = 16 << 10;
pub(crate) const MAX_FLOWLET: usize = 1 << 20;
/// How far a stream may always run ahead of its reader, however many others are stalled.
pub(crate) const OWN_WINDOW: u64 = 1 << 20;
/// Beyond their own windows, a session's streams share a pool of this many times the window of one.
pub(crate) const POOLED_WINDOWS: u64 = 4;
/// The largest pool, until the receiver has offered another.
pub(crate) const FIRST_POOL: u64 = 64_000_000;

/// Names a group of streams that are opened and closed together. It has 56 bits.
pub(crate) type ChannelId = u64;

/// Names a byte stream in one direction of a channel.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct StreamId {
    pub(crate) channel: ChannelId,
    /// Below 64.
    pub(crate) number: u8,
}

impl StreamId {
    pub(crate) fn all_of(channel: ChannelId) -> std::ops::RangeInclusive<Self> {
        Self { channel, number: 0 }..=Self { channel, number: u8::MAX }
    }

    /// Its place in a set of one channel's streams.
    pub(crate) fn bit(self) -> u64 {
        1 << (self.number % 64)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum End {
    Finished,
    /// The writer gave up. What came before is good.
    Aborted,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// A flowlet: `len` bytes of the stream follow.
    Data { stream: StreamId, offset: u64, len: u32, end: Option<End> },
    /// The stream's reader has got this far.
    Consumed { stream: StreamId, offset: u64 },
    /// The sender of this frame reads no more of the channel. Only the streams in the set `written` will come to an
    /// end.
    Close { channel: ChannelId, written: u64 },
    /// Asks the peer to dial another lane on this path.
    Dial,
    /// The same for a TCP lane.
    DialTcp,
    /// The sender of this frame is short of processor time, so more lanes would not help.
    Busy,
    /// The sender of this frame has memory for a pool of so many bytes. The highest serial number holds.
    Pool { serial: u64, bytes: u64 },
    /// On a TCP lane: asks for a receipt.
    Heartbeat,
    /// On a TCP lane: so many frames have arrived on it, not counting receipts.
    Receipt { frames: u64 },
    /// On a TCP lane: the next `len` bytes of a frame that is too large for the rate. Others may come between its parts.
    Part { len: u32, is_last: bool },
    /// `len` bytes follow that set up a queue pair on this path.
    Rdma { len: u32 },
    /// From a later release. It is skipped.
    Unknown { len: u32 },
}

/// The peer broke the session's rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer {0}")]
pub(crate) struct ProtocolViolation(pub(crate) &'static str);

impl Header {
    pub(crate) fn payload_len(&self) -> usize {
        match *self {
            Self::Data { len, .. } | Self::Part { len, .. } | Self::Rdma { len } | Self::Unknown { len } => {
                len as usize
            }
            Self::Consumed { .. }
            | Self::Close { .. }
            | Self::Dial
            | Self::DialTcp
            | Self::Busy
            | Self::Pool { .. }
            | Self::Heartbeat
            | Self::Receipt { .. } => 0,
        }
    }

    pub(crate) fn encode(&self) -> Bytes {
        let (kind, stream, offset) = match *self {
            Self::Data { stream, offset, end: None, .. } => (0, stream, offset),
            Self::Data { stream, offset, end: Some(End::Finished), .. } => (1, stream, offset),
            Self::Consumed { stream, offset } => (2, stream, offset),
            Self::Dial => (3, StreamId::default(), 0),
            Self::Busy => (4, StreamId::default(), 0),
            Self::Data { stream, offset, end: Some(End::Aborted), .. } => (5, stream, offset),
            Self::Close { channel, written } => (6, StreamId { channel, number: 0 }, written),
            Self::DialTcp => (7, StreamId::default(), 0),
            Self::Pool { serial, bytes } => (8, StreamId { channel: serial, number: 0 }, bytes),
            Self::Heartbeat => (9, StreamId::default(), 0),
            Self::Receipt { frames } => (10, StreamId::default(), frames),
            Self::Part { is_last, .. } => (11 + u8::from(is_last), StreamId::default(), 0),
            Self::Rdma { .. } => (16, StreamId::default(), 0),
            Self::Unknown { .. } => (u8::MAX, StreamId::default(), 0),
        };
        let mut out = BytesMut::with_capacity(HEADER_LEN);
        out.put_u8(kind);
        out.put_uint(stream.channel, 7);
        out.put_u8(stream.number);
        out.put_u64(offset);
        out.put_u32(self.payload_len() as u32);
        out.freeze()
    }

    /// The whole frame, in chunks. Its payload is taken from the front of `queue`, without copying.
    pub(crate) fn with_payload_from(&self, queue: &mut VecDeque<Bytes>) -> Vec<Bytes> {
        let (mut chunks, mut missing) = (vec![self.encode()], self.payload_len());
        while let Some(front) = queue.front_mut().filter(|_| missing > 0) {
            let piece = front.split_to(missing.min(front.len()));
            missing -= piece.len();
            chunks.push(piece);
            queue.pop_front_if(|front| front.is_empty());
        }
        chunks
    }

    pub(crate) fn decode(bytes: &[u8; HEADER_LEN]) -> Result<Self, ProtocolViolation> {
        use bytes::Buf;
        let mut input = bytes.as_slice();
        let (kind, stream) = (input.get_u8(), StreamId { channel: input.get_uint(7), number: input.get_u8() });
        let (offset, len) = (input.get_u64(), input.get_u32());
        if len as usize > MAX_FLOWLET || offset > u64::MAX / 2 {
            return Err(ProtocolViolation("sent an oversized flowlet"));
        }
        Ok(match kind {
            0 => Self::Data { stream, offset, len, end: None },
            1 => Self::Data { stream, offset, len, end: Some(End::Finished) },
            2 => Self::Consumed { stream, offset },
            3 => Self::Dial,
            4 => Self::Busy,
            5 => Self::Data { stream, offset, len, end: Some(End::Aborted) },
            6 => Self::Close { channel: stream.channel, written: offset },
            7 => Self::DialTcp,
            8 => Self::Pool { serial: stream.channel, bytes: offset },
            9 => Self::Heartbeat,
            10 => Self::Receipt { frames: offset },
            11 | 12 => Self::Part { len, is_last: kind == 12 },
            16 => Self::Rdma { len },
            _ => Self::Unknown { len },
        })
    }
}
