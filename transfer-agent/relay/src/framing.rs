//! Messages on a stream: each is its length in 32 bits, and then that much postcard.

use std::io;

use bytes::{Buf, Bytes};
use serde::{Serialize, de::DeserializeOwned};
use spanlease_buffers::Buffer;
use spanlease_multipath::StreamReader;

const MAX_MESSAGE: usize = 128 << 10;

pub(crate) fn protocol_error(what: &str) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("the peer sent {what}"))
}

pub(crate) fn append(out: &mut Vec<u8>, message: &impl Serialize) -> io::Result<()> {
    let body = postcard::to_stdvec(message).map_err(io::Error::other)?;
    out.extend((body.len() as u32).to_le_bytes());
    out.extend(body);
    Ok(())
}

pub(crate) fn encode(message: &impl Serialize) -> io::Result<Bytes> {
    let mut out = Vec::new();
    append(&mut out, message).map(|()| out.into())
}

pub(crate) struct MessageReader {
    stream: StreamReader,
    current: Bytes,
}

impl MessageReader {
    pub(crate) fn new(stream: StreamReader) -> Self {
        Self { stream, current: Bytes::new() }
    }

    /// Whether [`Self::next`] would not wait.
    pub(crate) fn has_message(&self) -> bool {
        self.current.split_first_chunk().is_some_and(|(len, rest)| u32::from_le_bytes(*len) as usize <= rest.len())
    }

    /// A copy, since a slice would keep its whole flowlet in memory. The caller bounds the length.
    pub(crate) async fn exactly(&mut self, len: usize) -> io::Result<Bytes> {
        let mut buffer = Buffer::new(len);
        while buffer.room() > 0 {
            if self.current.is_empty() {
                self.current = self.stream.read().await?.ok_or(io::ErrorKind::UnexpectedEof)?;
            }
            buffer.append(&self.current.split_to(buffer.room().min(self.current.len())));
        }
        Ok(buffer.freeze())
    }

    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> io::Result<T> {
        let len = self.exactly(4).await?.get_u32_le() as usize;
        if len > MAX_MESSAGE {
            return Err(protocol_error("a message that is too long"));
        }
        postcard::from_bytes(&self.exactly(len).await?).map_err(|_| protocol_error("a message that cannot be read"))
    }
}
