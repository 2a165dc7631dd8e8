//! Fuzzes what a share reads from its clients and from the other agent.

use axum::http::{HeaderMap, HeaderValue, header};
use spanlease_storage::fuzzing::records;

use super::{
    http::{path_of, range_of},
    listing::link,
    wire::{ByteRange, Entry, Reply, Request},
};

fn check_within_a_file(wanted: ByteRange) {
    for size in [0, 1, 1000, u64::MAX] {
        let part = wanted.of(size);
        assert!(part.start <= part.end && part.end <= size, "{wanted:?} of {size}");
    }
}

/// A share frames its records as a copy does.
pub fn share(input: &[u8]) {
    records::<Reply>(input);
    records::<Vec<Entry>>(input);
    for request in records::<Request>(input) {
        if let Request::Read { wanted, .. } = request {
            check_within_a_file(wanted);
        }
    }
    if let Ok(value) = HeaderValue::from_bytes(&[b"bytes=", input].concat()) {
        range_of(&HeaderMap::from_iter([(header::RANGE, value)])).into_iter().for_each(check_within_a_file);
    }
    if let Ok(Ok(path)) = str::from_utf8(input).map(path_of) {
        let names = || path.split(|byte| *byte == b'/');
        assert!(!path.starts_with(b"/") && !path.contains(&0) && names().all(|name| name != b".."));
        assert_eq!(path_of(&Vec::from_iter(names().map(link)).join("/")).as_ref(), Ok(&path));
    }
}
