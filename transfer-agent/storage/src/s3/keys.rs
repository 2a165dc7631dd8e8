//! Paths as keys, and attributes as metadata.
//!
//! A key is UTF-8, and many tools cannot handle a control character in one. Such a byte is written as `‛` (U+201B) and
//! two capital hex digits, and so are the bytes of a `‛` that would otherwise be read that way. A backslash may be
//! written in either way.

use chrono::{DateTime, Utc};
use object_store::{Attribute, Attributes as Metadata};

use crate::entry::{Attributes, Timestamp, TreePath};

const ESCAPE: char = '\u{201b}';
/// Seconds since 1970 with a fraction, as rclone has it.
const TIME: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("mtime"));
/// The type and mode in octal.
const MODE: Attribute = Attribute::Metadata(std::borrow::Cow::Borrowed("spanlease-mode"));
/// The longest target of a symbolic link, which is stored as the object's body.
pub(super) const MAX_TARGET: u64 = 4096;
const FILE: u32 = 0o100_000;
const SYMLINK: u32 = 0o120_000;

fn leading_hex(text: &str) -> Option<u8> {
    let digits = text.get(..2).filter(|digits| digits.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'A'..=b'F')));
    u8::from_str_radix(digits?, 16).ok()
}

pub(super) fn encode(path: &[u8]) -> String {
    let escape = |bytes: &[u8]| bytes.iter().map(|byte| format!("{ESCAPE}{byte:02X}")).collect::<String>();
    let mut key = String::new();
    for chunk in path.utf8_chunks() {
        for (at, c) in chunk.valid().char_indices() {
            let (own, rest) = chunk.valid()[at..].split_at(c.len_utf8());
            if c.is_ascii_control() || (c == ESCAPE && leading_hex(rest).is_some()) {
                key += &escape(own.as_bytes());
            } else {
                key.push(c);
            }
        }
        key += &escape(chunk.invalid());
    }
    key
}

/// For a store that may take a backslash for a slash.
pub(super) fn encode_backslashes(path: &[u8]) -> String {
    encode(path).replace('\\', &format!("{ESCAPE}5C"))
}

/// `None` for a key that no path is written as.
pub(super) fn decode(key: &str) -> Option<TreePath> {
    let mut pieces = key.split(ESCAPE);
    let mut path = Vec::from(pieces.next()?);
    for piece in pieces {
        match leading_hex(piece) {
            Some(byte) => path.extend([&[byte], &piece.as_bytes()[2..]].concat()),
            None => path.extend(format!("{ESCAPE}{piece}").bytes()),
        }
    }
    let encodes = |(name, own): (&[u8], &str)| encode(name) == own || encode_backslashes(name) == own;
    Some(TreePath(path)).filter(|path| path.is_valid() && path.names().zip(key.split('/')).all(encodes))
}

pub(super) fn metadata(attributes: &Attributes, symlink: bool) -> Metadata {
    let nanos = i128::from(attributes.modified.0) * 1_000_000_000 + i128::from(attributes.modified.1);
    let (sign, nanos) = (if nanos < 0 { "-" } else { "" }, nanos.abs());
    Metadata::from_iter([
        (TIME, format!("{sign}{}.{:09}", nanos / 1_000_000_000, nanos % 1_000_000_000)),
        (MODE, format!("{:o}", attributes.file_mode() | if symlink { SYMLINK } else { FILE })),
    ])
}

fn parse_time(text: &str) -> Option<Timestamp> {
    let (seconds, fraction) = text.split_once('.').unwrap_or((text, ""));
    let nanos: i128 = format!("{seconds}{fraction:0<9.9}").parse().ok().filter(|_| !seconds.is_empty())?;
    Some((nanos.div_euclid(1_000_000_000).try_into().ok()?, nanos.rem_euclid(1_000_000_000) as u32))
}

pub(super) fn has_mode(metadata: &Metadata) -> bool {
    metadata.get(&MODE).is_some()
}

/// An object's attributes, and whether it stands for a symbolic link. `stored` serves if it has no time of its own.
pub(super) fn attributes(metadata: &Metadata, stored: DateTime<Utc>) -> (Attributes, bool) {
    let mode = metadata.get(&MODE).and_then(|text| u32::from_str_radix(text, 8).ok()).unwrap_or(FILE | 0o644);
    let modified = metadata.get(&TIME).and_then(|text| parse_time(text)).unwrap_or((stored.timestamp(), 0));
    (Attributes { mode: mode & 0o7777, modified }, mode & 0o170_000 == SYMLINK)
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn every_name_has_a_key_and_comes_back(
            pieces in prop::collection::vec(prop::sample::select(vec![&b"a"[..], b"0", b"A", b"\n", b"\\", b"5C", b"\xe9", b"\xe2\x80", "\u{201b}".as_bytes()]), 1..12)
        ) {
            let key = encode(&pieces.concat());
            prop_assert!(object_store::path::Path::parse(&key).is_ok());
            prop_assert_eq!(decode(&key), Some(TreePath(pieces.concat())));
            let escaped = encode_backslashes(&pieces.concat());
            prop_assert!(!escaped.contains('\\'));
            prop_assert_eq!(decode(&escaped), Some(TreePath(pieces.concat())));
        }

        #[test]
        fn attributes_come_back(seconds in -5i64..5, nanos in 0u32..1_000_000_000, mode in 0u32..0o777, symlink: bool) {
            let original = Attributes { mode, modified: (seconds, nanos) };
            prop_assert_eq!(attributes(&metadata(&original, symlink), DateTime::UNIX_EPOCH), (original, symlink));
        }
    }

    #[test]
    fn ordinary_names_stay_and_keys_that_are_no_path_are_refused() {
        assert_eq!(encode("größe/100% a+b".as_bytes()), "größe/100% a+b");
        for key in ["a//b", "/a", "../a", "a/./b", "a\nb", "a\u{201b}2Fb", "\u{201b}2E\u{201b}2E/x", "a\u{201b}00"] {
            assert_eq!(decode(key), None, "{key:?}");
        }
    }
}
