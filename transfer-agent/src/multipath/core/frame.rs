//! The header in front of everything that a lane carries.

use bytes::{BufMut, Bytes, BytesMut};

pub(crate) const HEADER_LEN: usize = 17;
pub(crate) const MIN_FLOWLET: usize = 16 << 10;
pub(crate) const MAX_FLOWLET: usize = 1 << 20;
/// What a stream may send before its reader has given credit.
pub(crate) const INITIAL_CREDIT: u64 = 1 << 20;

/// Names a byte stream in one direction of a session.
pub(crate) type StreamId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Header {
    /// A flowlet: `len` bytes of the stream follow.
    Data { stream: StreamId, offset: u64, len: u32, last: bool },
    /// The stream may be sent up to this offset.
    Credit { stream: StreamId, limit: u64 },
    /// Asks the peer to dial another lane on this path.
    Dial,
    /// The sender of this frame is short of processor time, so more lanes would not help.
    Busy,
    /// From a later release. It is skipped.
    Unknown { len: u32 },
}

/// The peer broke the session's rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the peer {0}")]
pub(crate) struct Violation(pub(crate) &'static str);

impl Header {
    pub(crate) fn payload_len(&self) -> usize {
        match *self {
            Self::Data { len, .. } | Self::Unknown { len } => len as usize,
            Self::Credit { .. } | Self::Dial | Self::Busy => 0,
        }
    }

    pub(crate) fn encode(&self) -> Bytes {
        let (kind, stream, offset) = match *self {
            Self::Data { stream, offset, last, .. } => (u8::from(last), stream, offset),
            Self::Credit { stream, limit } => (2, stream, limit),
            Self::Dial => (3, 0, 0),
            Self::Busy => (4, 0, 0),
            Self::Unknown { .. } => (u8::MAX, 0, 0),
        };
        let mut out = BytesMut::with_capacity(HEADER_LEN);
        out.put_u8(kind);
        out.put_u32(stream);
        out.put_u64(offset);
        out.put_u32(self.payload_len() as u32);
        out.freeze()
    }

    pub(crate) fn decode(bytes: &[u8; HEADER_LEN]) -> Result<Self, Violation> {
        use bytes::Buf;
        let mut input = bytes.as_slice();
        let (kind, stream, offset, len) = (input.get_u8(), input.get_u32(), input.get_u64(), input.get_u32());
        if len as usize > MAX_FLOWLET || offset > u64::MAX / 2 {
            return Err(Violation("sent an oversized flowlet"));
        }
        Ok(match kind {
            0 | 1 => Self::Data { stream, offset, len, last: kind == 1 },
            2 => Self::Credit { stream, limit: offset },
            3 => Self::Dial,
            4 => Self::Busy,
            _ => Self::Unknown { len },
        })
    }
}
