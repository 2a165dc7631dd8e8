//! What agents send each other: frames, RDMA set-up, the records of copies and shares, routes' packets, and trees' messages.
#![no_main]

use spanlease_agent::fuzzing::{asks, copy_wire, flowlets, frame, packet, share, tunnel};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parsers = [frame, flowlets, copy_wire, share, packet, asks, tunnel];
    if let Some((which, rest)) = input.split_first() {
        parsers[usize::from(*which) % parsers.len()](rest);
    }
});
