//! Compressed pieces, and the headers of checkpoints.
#![no_main]

use spanlease_agent::fuzzing::{layouts, pieces};

libfuzzer_sys::fuzz_target!(|input: &[u8]| match input.split_first() {
    Some((b'l', rest)) => layouts(rest),
    Some((_, rest)) => pieces(rest),
    None => {}
});
