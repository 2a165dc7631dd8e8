//! Fuzzes the decoders and the parsers of checkpoints.

use std::io::Cursor;

use crate::{Decoder, Difference, Encoded, Encoder, Layout, Method, Width, encoded_bound, pickle, xor};

const WIDTHS: [Width; 4] = [Width::One, Width::Two, Width::Four, Width::Eight];

/// Anything may be given to a decoder, and whatever is encoded comes back as it was.
pub fn pieces(input: &[u8]) {
    let Some((&[choice, low, high], body)) = input.split_first_chunk() else { return };
    let width = WIDTHS[usize::from(choice & 3)];
    let method = [Method::Stream, Method::Planes(width), Method::Sparse(width)][usize::from(choice >> 2) % 3];
    let _ = Decoder::default().decode(method, body, &mut vec![0; usize::from(u16::from_le_bytes([low, high]))]);

    let (mut encoder, mut decoder, width) = (Encoder::default(), Decoder::default(), (choice < 128).then_some(width));
    let mut decode = |Encoded { method, len, bytes }| {
        assert!(bytes.len() <= encoded_bound(len));
        let mut out = vec![0xa5; len];
        decoder.decode(method, &bytes, &mut out).expect("what was encoded can be decoded");
        out
    };
    let (earlier, later) = (&body[..body.len() / 2], &body[body.len().div_ceil(2)..]);
    for piece in [body, later] {
        if let Some(encoded) = encoder.compress(piece, width).expect("anything can be encoded") {
            assert_eq!(decode(encoded), piece);
        }
    }
    match encoder.difference(later, earlier, width) {
        Difference::Same => assert_eq!(later, earlier),
        Difference::Xor(encoded) => {
            let mut changes = decode(encoded);
            xor(&mut changes, earlier);
            assert_eq!(changes, later);
        }
        Difference::Unrelated => {}
    }
}

/// The input is tried as a file, as a safetensors header and as a pickle. A layout's segments cover its file exactly.
pub fn layouts(input: &[u8]) {
    pickle::storages(input);
    for file in [input, &[&(input.len() as u64).to_le_bytes(), input, &[0; 64]].concat()] {
        let size = file.len() as u64;
        let layout = Layout::read(Cursor::new(file), size);
        let segments = layout.segments(0..size).map(|(bytes, _)| bytes);
        for cuts in [Vec::from_iter(segments), layout.runs(0..size).into_iter().map(|(bytes, _)| bytes).collect()] {
            let follow =
                |end, bytes: std::ops::Range<u64>| (bytes.start == end && !bytes.is_empty()).then_some(bytes.end);
            assert_eq!(cuts.into_iter().try_fold(0, follow), Some(size));
        }
    }
}
