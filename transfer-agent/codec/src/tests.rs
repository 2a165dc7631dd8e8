//! The encodings on data like that of models, and the layouts of files that PyTorch and safetensors have written.

use std::io::Cursor;

use rand::{Rng, RngCore, SeedableRng, rngs::StdRng};

use crate::{Decoder, Difference, Encoded, Encoder, Layout, Method, TensorName, Width, fuzzing, xor};

const PYTORCH: &[u8] = include_bytes!("../samples/weights.pt");
const SAFETENSORS: &[u8] = include_bytes!("../samples/weights.safetensors");

/// Nearly normal fp32 numbers, cut to their highest bytes.
fn weights(random: &mut StdRng, count: usize, bytes: usize) -> Vec<u8> {
    let mut number = || (0..6).map(|_| random.random_range(-0.02..0.02)).sum::<f32>().to_le_bytes();
    (0..count).flat_map(|_| number()[4 - bytes..].to_vec()).collect()
}

fn decoded(decoder: &mut Decoder, encoded: &Encoded) -> Vec<u8> {
    let mut out = vec![0xff; encoded.len];
    decoder.decode(encoded.method, &encoded.bytes, &mut out).unwrap();
    out
}

fn ratio(encoded: &Encoded) -> f64 {
    encoded.bytes.len() as f64 / encoded.len as f64
}

#[test]
fn a_sample_finds_the_width_of_weights_wherever_they_begin() {
    let random = &mut StdRng::seed_from_u64(1);
    for (bytes, width, most) in [(2, Width::Two, 0.69), (4, Width::Four, 0.85)] {
        let all = weights(random, 100_000, bytes);
        for piece in (0..bytes).map(|skipped| &all[skipped..]) {
            let encoded = Encoder::default().compress(piece, None).unwrap().unwrap();
            assert!(
                encoded.method == Method::Planes(width) && ratio(&encoded) < most,
                "{:?}: {}",
                encoded.method,
                ratio(&encoded)
            );
            assert!(decoded(&mut Decoder::default(), &encoded) == piece);
        }
    }
}

#[test]
fn random_data_is_left_alone() {
    let (mut random, mut encoder) = (StdRng::seed_from_u64(2), Encoder::default());
    for len in [1000, 4096, 20_000, 500_000].repeat(20) {
        let mut piece = vec![0; len];
        random.fill_bytes(&mut piece);
        assert!(encoder.compress(&piece, None).unwrap().is_none(), "{len}");
    }
}

#[test]
fn text_gains_from_the_pieces_before_it() {
    let (mut encoder, mut decoder, text) = (Encoder::default(), Decoder::default(), include_bytes!("pickle.rs"));
    let [first, second] = [(); 2].map(|()| encoder.compress(text, None).unwrap().unwrap());
    assert!(ratio(&first) < 0.4 && ratio(&second) < 0.01);
    assert_eq!([&first, &second].map(|it| decoded(&mut decoder, it)), [text; 2]);
}

#[test]
fn an_xor_costs_little_more_than_the_values_that_have_changed() {
    let (random, mut encoder) = (&mut StdRng::seed_from_u64(3), Encoder::default());
    let (earlier, other) = (weights(random, 200_001, 2), weights(random, 200_001, 2));
    for (part, most) in [(0.0001, 0.001), (0.01, 0.017), (0.3, 0.35)] {
        let pairs = earlier.chunks(2).zip(other.chunks(2));
        let later = Vec::from_iter(pairs.map(|(old, new)| if random.random_bool(part) { new } else { old })).concat();
        let Difference::Xor(encoded) = encoder.difference(&later[..400_001], &earlier[..400_001], None) else {
            panic!("{part}")
        };
        let mut changes = decoded(&mut Decoder::default(), &encoded);
        xor(&mut changes, &earlier);
        assert!(changes == later[..400_001] && ratio(&encoded) < most, "{part}: {}", ratio(&encoded));
    }
    assert!(matches!(encoder.difference(&earlier, &earlier, None), Difference::Same));
    assert!(matches!(encoder.difference(&other, &earlier, Some(Width::Two)), Difference::Unrelated));
}

#[test]
fn a_piece_decodes_only_to_the_length_that_was_stated() {
    let zeros = vec![0; 100_000];
    for width in [None, Some(Width::Two)] {
        let encoded = Encoder::default().compress(&zeros, width).unwrap().unwrap();
        for len in [10, zeros.len() - 2, zeros.len() + 2] {
            assert!(
                Decoder::default().decode(encoded.method, &encoded.bytes, &mut vec![0; len]).is_err(),
                "{width:?} {len}"
            );
        }
    }
}

#[test]
fn a_stream_that_asks_for_a_large_window_is_refused() {
    // The magic number, a window of 1 GiB, and a block of five bytes as they are.
    let frame = |window: u8| [&[0x28, 0xb5, 0x2f, 0xfd, 0, window << 3, 5 << 3, 0, 0][..], b"hello"].concat();
    let decodes = |window| Decoder::default().decode(Method::Stream, &frame(window), &mut [0; 5]).is_ok();
    assert!(decodes(11) && !decodes(20));
}

/// In the samples, each tensor is one byte over and over.
fn found(file: &[u8], keys: &[&[u8]]) -> (Vec<u8>, Option<Width>) {
    let name = keys.iter().fold(TensorName::default(), |name, key| name.child(key));
    let layout = Layout::read(Cursor::new(file), file.len() as u64);
    let tensor = layout.tensors().iter().find(|tensor| tensor.name == name).unwrap();
    (file[tensor.bytes.start as usize..tensor.bytes.end as usize].into(), tensor.width)
}

#[test]
fn a_tensor_has_the_same_name_in_both_formats() {
    for file in [SAFETENSORS, PYTORCH] {
        assert_eq!(found(file, &[b"a"]), (vec![1; 80], Some(Width::Two)));
        assert_eq!(found(file, &[b"b"]), (vec![2; 36], Some(Width::Four)));
        assert_eq!(found(file, &[b"c"]).0, [3; 33]);
    }
    assert_eq!(found(PYTORCH, &[b"optimizer", b"state", &[0], b"m"]), (vec![4; 40], Some(Width::Eight)));
}

#[test]
fn damaged_files_and_pieces_break_nothing() {
    let mut random = StdRng::seed_from_u64(4);
    for original in [PYTORCH, SAFETENSORS, &PYTORCH[64..]].repeat(300) {
        let mut input = original.to_vec();
        for _ in 0..random.random_range(1..6) {
            input[random.random_range(0..original.len())] = random.random();
        }
        fuzzing::layouts(&input);
        fuzzing::pieces(&input[random.random_range(0..original.len())..]);
    }
}
