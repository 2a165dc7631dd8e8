//! What agents send each other: frames, RDMA set-up, the records of copies and shares, and routes' packets.
#![no_main]

use spanlease_agent::fuzzing::{copy_wire, flowlets, frame, packet, share};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parsers = [frame, flowlets, copy_wire, share, packet];
    if let Some((which, rest)) = input.split_first() {
        parsers[usize::from(*which) % parsers.len()](rest);
    }
});
