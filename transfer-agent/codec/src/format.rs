//! What an encoder and a decoder agree on.

use std::io;

use serde::{Deserialize, Serialize};

/// The most bytes that are encoded together.
pub const MAX_PIECE: usize = 1 << 20;

/// [`Method::Stream`] refers to no more than 2 to the power of this many earlier bytes.
pub(crate) const WINDOW_LOG: u32 = 21;

/// The bytes in one element of an array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Width {
    One,
    Two,
    Four,
    Eight,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Method {
    /// The next part of an endless zstd stream. The decoder must have had all the parts before it, in order.
    Stream,
    Planes(Width),
    /// The distances between the elements that are not zero, and then the planes of those.
    Sparse(Width),
}

impl Width {
    pub(crate) fn bytes(self) -> usize {
        1 << self as usize
    }

    pub(crate) fn of_bits(bits: usize) -> Self {
        match bits {
            16 => Self::Two,
            32 => Self::Four,
            64 => Self::Eight,
            _ => Self::One,
        }
    }
}

/// No encoding of a piece of this length is longer.
pub fn encoded_bound(len: usize) -> usize {
    2 * len + 1024
}

pub fn xor(bytes: &mut [u8], other: &[u8]) {
    bytes.iter_mut().zip(other).for_each(|(byte, other)| *byte ^= other);
}

pub(crate) fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "compressed data cannot be decoded")
}

pub(crate) fn take<'a>(input: &mut &'a [u8], len: usize) -> io::Result<&'a [u8]> {
    input.split_off(..len).ok_or_else(corrupt)
}

/// A length is 32 bits, little-endian.
pub(crate) fn take_len(input: &mut &[u8]) -> io::Result<usize> {
    Ok(u32::from_le_bytes(take(input, 4)?.as_chunks().0[0]) as usize)
}
