//! Content-defined chunks. Their ends depend on the bytes around them, so an insertion moves them and changes only one.

use fastcdc::v2020::FastCDC;
use serde::{Deserialize, Serialize};

const LEAST: usize = 2 << 10;
const USUAL: usize = 8 << 10;
const MOST: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Chunk {
    pub len: u32,
    /// It is short, since it only finds a candidate. What is built from chunks is checked by a whole hash.
    pub hash: [u8; 8],
}

pub fn chunk_hash(bytes: &[u8]) -> [u8; 8] {
    blake3::hash(bytes).as_bytes().as_chunks().0[0]
}

pub fn chunks(bytes: &[u8]) -> impl Iterator<Item = Chunk> {
    FastCDC::new(bytes, LEAST, USUAL, MOST)
        .map(|it| Chunk { len: it.length as u32, hash: chunk_hash(&bytes[it.offset..][..it.length]) })
}
