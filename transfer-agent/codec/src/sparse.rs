//! An array that is mostly zeros, as the XOR of two steps of a training run is.
//!
//! It is the number of gaps, a plane of them, the planes of the elements that are not zero, and any bytes beyond the last
//! whole element. A gap is how many zeros come before the next such element, or [`SKIP`] for that many and no element.

use std::io;

use spanlease_buffers::Buffer;
use zstd_safe::DCtx;

use crate::{
    format::{Width, corrupt, take, take_len},
    planes::{self, PlaneEncoder},
};

const SKIP: u8 = 255;

fn gather<const WIDTH: usize>(bytes: &[u8]) -> (Vec<u8>, Vec<u8>) {
    let (mut gaps, mut values, mut next) = (Vec::new(), Vec::new(), 0);
    for (at, element) in bytes.as_chunks::<WIDTH>().0.iter().enumerate().filter(|(_, it)| **it != [0; WIDTH]) {
        let zeros = at - std::mem::replace(&mut next, at + 1);
        gaps.extend(std::iter::repeat_n(SKIP, zeros / usize::from(SKIP)));
        gaps.push((zeros % usize::from(SKIP)) as u8);
        values.extend_from_slice(element);
    }
    (gaps, values)
}

pub(crate) fn write(encoder: &mut PlaneEncoder, width: Width, bytes: &[u8], out: &mut Buffer) {
    let (gaps, values) = match width {
        Width::One => gather::<1>(bytes),
        Width::Two => gather::<2>(bytes),
        Width::Four => gather::<4>(bytes),
        Width::Eight => gather::<8>(bytes),
    };
    out.append(&(gaps.len() as u32).to_le_bytes());
    encoder.write_plane(&gaps, out);
    encoder.write(width, &values, out);
    out.append(&bytes[bytes.len() - bytes.len() % width.bytes()..]);
}

fn scatter<const WIDTH: usize>(gaps: &[u8], values: &[u8], out: &mut [u8]) -> Option<()> {
    let (elements, mut values, mut at) = (out.as_chunks_mut::<WIDTH>().0, values.as_chunks::<WIDTH>().0.iter(), 0);
    for gap in gaps {
        at += usize::from(*gap);
        if *gap != SKIP {
            *elements.get_mut(at)? = *values.next()?;
            at += 1;
        }
    }
    Some(())
}

pub(crate) fn read(context: &mut DCtx, width: Width, input: &mut &[u8], out: &mut [u8]) -> io::Result<()> {
    let count = out.len() / width.bytes();
    let mut gaps = vec![0; Some(take_len(input)?).filter(|gaps| *gaps <= count).ok_or_else(corrupt)?];
    planes::read_plane(context, input, &mut gaps)?;
    let mut values = vec![0; gaps.iter().filter(|gap| **gap != SKIP).count() * width.bytes()];
    planes::read(context, width, input, &mut values)?;
    let (elements, rest) = out.split_at_mut(count * width.bytes());
    elements.fill(0);
    rest.copy_from_slice(take(input, rest.len())?);
    let scatter = [scatter::<1>, scatter::<2>, scatter::<4>, scatter::<8>][width as usize];
    scatter(&gaps, &values, elements).ok_or_else(corrupt)
}
