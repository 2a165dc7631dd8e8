//! Chooses an encoding for each piece.

use std::io;

use bytes::Bytes;
use spanlease_buffers::Buffer;
use zstd_safe::{
    CCtx, CParameter, InBuffer, OutBuffer,
    zstd_sys::ZSTD_EndDirective::{ZSTD_e_end, ZSTD_e_flush},
};

use crate::{
    format::{Method, WINDOW_LOG, Width, encoded_bound, xor},
    planes::{PlaneEncoder, context},
    sample::Sample,
    sparse,
};

/// Less than this has nothing to gain.
const LEAST_PIECE: usize = 64;
/// A piece is compressed if its sample takes fewer bits than this for each byte.
const WORTH_BITS: f32 = 7.75;
/// An XOR must take at most this part of the bits that the piece would take by itself.
const WORTH_XOR: f32 = 0.95;

/// It takes memory only for the methods that it has used.
#[derive(Default)]
pub struct Encoder {
    planes: Option<PlaneEncoder>,
    stream: Option<CCtx<'static>>,
    is_stateless: bool,
}

pub struct Encoded {
    pub method: Method,
    /// Before it was encoded.
    pub len: usize,
    pub bytes: Bytes,
}

/// How a piece stands to the same piece of an earlier version.
pub enum Difference {
    Same,
    Xor(Encoded),
    Unrelated,
}

impl Encoder {
    /// One whose every piece stands by itself, so that any decoder can be given any of them.
    pub fn stateless() -> Self {
        Self { is_stateless: true, ..Self::default() }
    }

    /// `None` if it is best sent as it is. Whatever this returns must reach the decoder. Without a `width`, a sample
    /// finds one.
    pub fn compress(&mut self, piece: &[u8], width: Option<Width>) -> io::Result<Option<Encoded>> {
        if piece.len() < LEAST_PIECE {
            return Ok(None);
        }
        let (sample, planes) = (Sample::of(piece), self.planes.get_or_insert_default());
        let (found, bits) = width.map_or_else(|| sample.best_width(), |width| (width, sample.bits(width)));
        if bits >= WORTH_BITS && planes.matched_bits(&sample) >= WORTH_BITS {
            return Ok(None);
        }
        // Records of a fixed size look like numbers too, but repeat more than their planes show.
        if width.is_none() && (found == Width::One || planes.matched_bits(&sample) < 0.9 * bits) {
            return self.continue_stream(piece).map(Some);
        }
        let mut out = Buffer::new(piece.len() + 4 * found.bytes());
        planes.write(found, piece, &mut out);
        let encoded = Encoded { method: Method::Planes(found), len: piece.len(), bytes: out.freeze() };
        Ok(Some(encoded).filter(|it| it.bytes.len() < piece.len()))
    }

    fn continue_stream(&mut self, piece: &[u8]) -> io::Result<Encoded> {
        let start = || context(&[CParameter::CompressionLevel(3), CParameter::WindowLog(WINDOW_LOG)]);
        let mut out = Buffer::new(zstd_safe::compress_bound(piece.len()) + 64);
        let (mut input, mut output) = (InBuffer::around(piece), OutBuffer::around(out.unfilled()));
        let end = if self.is_stateless { ZSTD_e_end } else { ZSTD_e_flush };
        match self.stream.get_or_insert_with(start).compress_stream2(&mut output, &mut input, end) {
            Ok(0) => {}
            Ok(_) => return Err(io::Error::other("zstd has exceeded its own bound")),
            Err(code) => return Err(io::Error::other(zstd_safe::get_error_name(code))),
        }
        let written = output.pos();
        out.advance(written);
        Ok(Encoded { method: Method::Stream, len: piece.len(), bytes: out.freeze() })
    }

    /// Both have the same length. The result may be dropped, since it leaves no state behind.
    pub fn difference(&mut self, piece: &[u8], earlier: &[u8], width: Option<Width>) -> Difference {
        if piece == earlier {
            return Difference::Same;
        }
        let mut changes = Buffer::new(piece.len());
        let changes = changes.unfilled();
        changes.copy_from_slice(piece);
        xor(changes, earlier);
        let (own, sample) = (Sample::of(piece), Sample::of(changes));
        let width = width.unwrap_or_else(|| own.best_width().0);
        if sample.bits(width) > WORTH_XOR * own.bits(width) {
            return Difference::Unrelated;
        }
        let zeros = sample.bytes().chunks_exact(width.bytes()).filter(|it| it.iter().all(|byte| *byte == 0)).count();
        let (planes, mut out) = (self.planes.get_or_insert_default(), Buffer::new(encoded_bound(piece.len())));
        let method = if zeros * width.bytes() * 2 > sample.bytes().len() {
            sparse::write(planes, width, changes, &mut out);
            Method::Sparse(width)
        } else {
            planes.write(width, changes, &mut out);
            Method::Planes(width)
        };
        // A copy, since most of the buffer is empty.
        let bytes = Bytes::copy_from_slice(out.as_ref());
        if bytes.len() < piece.len() {
            Difference::Xor(Encoded { method, len: piece.len(), bytes })
        } else {
            Difference::Unrelated
        }
    }
}
