//! A router's BFD packets, and the session that they drive.
#![no_main]

libfuzzer_sys::fuzz_target!(|input: &[u8]| spanlease_agent::fuzzing::bfd(input));
