//! Byte planes: the first byte of every element, then the second of every element, and so on.
//!
//! Each element is first rotated left by one bit, so that the exponent of a bf16 or fp32 number fills the last plane
//! and its sign goes with the mantissa. A plane is its encoded length and then a zstd frame, or the plane itself if that
//! length is its own. Bytes beyond the last whole element follow as they are.

use std::io;

use spanlease_buffers::Buffer;
use zstd_safe::{CCtx, CParameter, DCtx, ParamSwitch, Strategy};

use crate::{
    format::{Width, corrupt, take, take_len},
    sample::Sample,
    transpose::{join, split},
};

/// A plane with more bits for each byte than this is stored.
const RANDOM_BITS: f32 = 7.75;
const LEAST_CODED: usize = 48;

pub(crate) struct PlaneEncoder {
    /// It all but skips the search for matches, which in exponents finds only chance ones that cost more than they save.
    huffman: CCtx<'static>,
    matching: CCtx<'static>,
}

pub(crate) fn context(parameters: &[CParameter]) -> CCtx<'static> {
    let mut context = CCtx::create();
    for parameter in parameters {
        context.set_parameter(*parameter).expect("zstd takes its own parameters");
    }
    context
}

impl Default for PlaneEncoder {
    fn default() -> Self {
        let huffman = context(&[
            CParameter::Strategy(Strategy::ZSTD_fast),
            CParameter::TargetLength(128 << 10),
            CParameter::MinMatch(7),
            CParameter::HashLog(6),
            CParameter::LiteralCompressionMode(ParamSwitch::Enable),
        ]);
        Self { huffman, matching: context(&[CParameter::CompressionLevel(1)]) }
    }
}

impl PlaneEncoder {
    /// The bits that each byte of a sample takes where repeats are looked for.
    pub(crate) fn matched_bits(&mut self, sample: &Sample) -> f32 {
        let mut out = vec![0; zstd_safe::compress_bound(sample.bytes().len())];
        self.matching
            .compress2(&mut out[..], sample.bytes())
            .map_or(8.0, |len| 8.0 * len as f32 / sample.bytes().len() as f32)
    }

    /// `out` has room for the plane as it is, and its length.
    pub(crate) fn write_plane(&mut self, plane: &[u8], out: &mut Buffer) {
        let (head, body) = out.unfilled()[..4 + plane.len()].split_at_mut(4);
        let coded = (plane.len() >= LEAST_CODED).then(|| {
            let sample = Sample::of(plane);
            let (bits, matched) = (sample.bits(Width::One), self.matched_bits(&sample));
            // Huffman codes take a bit for each byte at the least.
            let context = if matched < 0.95 * bits.max(1.0) { &mut self.matching } else { &mut self.huffman };
            (bits.min(matched) < RANDOM_BITS).then(|| context.compress2(&mut body[..plane.len() - 1], plane).ok())?
        });
        let len = coded.flatten().unwrap_or_else(|| {
            body.copy_from_slice(plane);
            plane.len()
        });
        head.copy_from_slice(&(len as u32).to_le_bytes());
        out.advance(4 + len);
    }

    /// `out` has room for the bytes as they are, and a length for each plane.
    pub(crate) fn write(&mut self, width: Width, bytes: &[u8], out: &mut Buffer) {
        let count = bytes.len() / width.bytes();
        let (elements, rest) = bytes.split_at(count * width.bytes());
        let mut planes = Buffer::new(elements.len());
        split(width, elements, planes.unfilled());
        for index in 0..width.bytes() {
            self.write_plane(&planes.unfilled()[index * count..][..count], out);
        }
        out.append(rest);
    }
}

pub(crate) fn read_plane(context: &mut DCtx, input: &mut &[u8], plane: &mut [u8]) -> io::Result<()> {
    let len = take_len(input)?;
    let coded = take(input, len)?;
    if len == plane.len() {
        plane.copy_from_slice(coded);
        return Ok(());
    }
    (context.decompress(plane, coded) == Ok(plane.len())).then_some(()).ok_or_else(corrupt)
}

pub(crate) fn read(context: &mut DCtx, width: Width, input: &mut &[u8], out: &mut [u8]) -> io::Result<()> {
    let count = out.len() / width.bytes();
    let (elements, rest) = out.split_at_mut(count * width.bytes());
    let mut planes = Buffer::new(elements.len());
    for index in 0..width.bytes() {
        read_plane(context, input, &mut planes.unfilled()[index * count..][..count])?;
    }
    join(width, planes.unfilled(), elements);
    rest.copy_from_slice(take(input, rest.len())?);
    Ok(())
}
