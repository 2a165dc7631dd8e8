//! The ways to send a piece of a file in fewer bytes. All are lossless, and none does I/O of its own.
//!
//! ```text
//! encoder -> sample    what kind of data is this?
//!         -> planes    numbers: each byte of the elements apart, since only the exponents compress
//!         -> sparse    an XOR with an earlier version, in which few elements have changed
//! chunks               content-defined chunks, by which the other end finds what it has already
//! layout -> pickle     where a checkpoint's tensors are
//! ```
//!
//! Nothing that is decoded or parsed is trusted. A decoder fills a buffer whose size its caller has chosen.

mod chunks;
mod decoder;
mod encoder;
mod format;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod layout;
mod pickle;
mod planes;
mod sample;
mod sparse;
mod tensor_name;
#[cfg(test)]
mod tests;
mod transpose;

pub use self::{
    chunks::{Chunk, chunk_hash, chunks},
    decoder::Decoder,
    encoder::{Difference, Encoded, Encoder},
    format::{MAX_PIECE, Method, Width, encoded_bound, xor},
    layout::{Layout, Tensor},
    tensor_name::TensorName,
};
