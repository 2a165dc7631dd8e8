//! Judges a piece by a few kilobytes of it.

use std::sync::LazyLock;

use crate::{format::Width, transpose::split};

const SLICES: usize = 8;
const SLICE: usize = 512;

/// In bits for each byte, by width. Wider elements must gain this much, or it is only noise in their shorter planes.
const GAIN: [f32; 4] = [0.0, 0.12, 0.12, 0.25];

/// `n * log2(n)` for every count that a sample can have.
static WEIGHTS: LazyLock<Vec<f32>> =
    LazyLock::new(|| (0..=SLICES * SLICE).map(|n| n as f32 * (n.max(1) as f32).log2()).collect());

/// Slices from all over a piece, each of which begins on an element.
pub(crate) struct Sample(Vec<u8>);

/// In bits for each byte.
fn entropy(bytes: &[u8]) -> f32 {
    let (mut counts, total) = ([0u16; 256], bytes.len().max(1));
    bytes.iter().for_each(|byte| counts[usize::from(*byte)] += 1);
    let weights = &*WEIGHTS;
    let seen = weights[total] - counts.iter().map(|count| weights[usize::from(*count)]).sum::<f32>();
    // A small sample looks more orderly than its source. This is the Miller-Madow correction.
    let values = counts.iter().filter(|count| **count > 0).count().max(1);
    (seen + (values - 1) as f32 / (2.0 * std::f32::consts::LN_2)) / total as f32
}

impl Sample {
    pub(crate) fn of(piece: &[u8]) -> Self {
        if piece.len() <= SLICES * SLICE {
            return Self(piece.into());
        }
        let stride = (piece.len() - SLICE) / (SLICES - 1) / 8 * 8;
        Self(Vec::from_iter((0..SLICES).map(|slice| &piece[slice * stride..][..SLICE])).concat())
    }

    pub(crate) fn bytes(&self) -> &[u8] {
        &self.0
    }

    /// The bits that a byte would take if the planes of this width were coded apart.
    pub(crate) fn bits(&self, width: Width) -> f32 {
        if width == Width::One {
            return entropy(&self.0);
        }
        let count = self.0.len() / width.bytes();
        let mut planes = vec![0; count * width.bytes()];
        split(width, &self.0[..planes.len()], &mut planes);
        planes.chunks(count.max(1)).map(entropy).sum::<f32>() / width.bytes() as f32
    }

    /// The width at which it takes the fewest bits, and those bits.
    pub(crate) fn best_width(&self) -> (Width, f32) {
        // With too few elements, any plane looks orderly.
        let wider = [Width::Two, Width::Four, Width::Eight].into_iter().filter(|it| self.0.len() >= 512 * it.bytes());
        wider.fold((Width::One, self.bits(Width::One)), |best, width| {
            Some((width, self.bits(width))).filter(|(_, bits)| *bits < best.1 - GAIN[width as usize]).unwrap_or(best)
        })
    }
}
