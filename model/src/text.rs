//! Text that must not leak, and text that must not steer a terminal.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A credential. It is serialised as it is, but never shown by `Debug`.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(transparent)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: impl Into<String>) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        &self.0
    }

    /// For a random secret: what may be kept to recognise it by.
    pub fn digest(&self) -> String {
        BASE64_STANDARD.encode(digest(&SHA256, self.0.as_bytes()))
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<secret>")
    }
}

/// Spells out control characters, direction overrides and bytes that are not UTF-8.
pub fn inert(text: impl AsRef<[u8]>) -> String {
    let mut out = String::new();
    for chunk in text.as_ref().utf8_chunks() {
        for c in chunk.valid().chars() {
            if c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
                out.extend(c.escape_default());
            } else {
                out.push(c);
            }
        }
        out.extend(chunk.invalid().iter().map(|byte| format!("\\x{byte:02x}")));
    }
    out
}

/// The first `limit` characters of [`inert`], for text of any length that a peer has sent.
pub fn excerpt(text: impl AsRef<[u8]>, limit: usize) -> String {
    inert(text).chars().take(limit).collect()
}

/// Displays an enum's variants by their names in JSON.
#[macro_export]
macro_rules! display_as_json {
    ($($type:ty),*) => {$(
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(serde_json::json!(self).as_str().unwrap_or_default())
            }
        }
    )*};
}

/// Decodes a text file as editors save it: UTF-8, or UTF-16 with a byte-order mark.
pub fn decode(file: &[u8]) -> Result<String, crate::Invalid> {
    let utf16 = |rest: &[u8], unit: fn([u8; 2]) -> u16| {
        String::from_utf16(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
            .map_err(|_| crate::Invalid("the file is not valid UTF-16; save it as UTF-8".into()))
    };
    match file {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes),
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes),
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => str::from_utf8(rest).map(str::to_owned).map_err(|error| {
            let line = 1 + rest[..error.valid_up_to()].iter().filter(|&&byte| byte == b'\n').count();
            crate::Invalid(format!("line {line}: this is not UTF-8; save the file as UTF-8"))
        }),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_cannot_steer_a_terminal() {
        assert_eq!(inert(b"a\x1b[2J\nb\xff"), "a\\u{1b}[2J\\nb\\xff");
        assert_eq!(inert("gpj.\u{202e}exe größe"), "gpj.\\u{202e}exe größe");
    }

    #[test]
    fn an_excerpt_keeps_to_its_limit_however_its_text_is_spelt_out() {
        assert_eq!(excerpt("größe", 3), "grö");
        assert_eq!(excerpt("\n\n\n", 4), "\\n\\n");
    }

    #[test]
    fn a_secret_stays_out_of_debug_output() {
        assert!(!format!("{:?}", Secret::new("canary")).contains("canary"));
    }
}
