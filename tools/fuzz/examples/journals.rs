//! What an agent stores and reads back: journals, reports, and the keys and metadata of objects.
#![no_main]

use spanlease_agent::fuzzing::{journal, object, report};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let parsers = [journal, report, object];
    if let Some((which, rest)) = input.split_first() {
        parsers[usize::from(*which) % parsers.len()](rest);
    }
});
