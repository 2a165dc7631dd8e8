//! A directory's entries as a page of links, which fsspec and rclone read too, or as JSON Lines.

use std::{fmt::Write, io};

use axum::body::Body;
use chrono::{DateTime, SecondsFormat};
use futures_util::{StreamExt, stream};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use spanlease_model::inert;

use super::wire::{Entry, RecordReader};

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~').remove(b'=');

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Format {
    Html,
    JsonLines,
}

/// A name as a relative URL.
pub(super) fn link(name: &[u8]) -> String {
    percent_encode(name, RESERVED).to_string()
}

fn escaped(text: &[u8]) -> String {
    inert(text).replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
}

impl Format {
    pub(super) fn media_type(self) -> &'static str {
        match self {
            Self::Html => "text/html; charset=utf-8",
            Self::JsonLines => "application/jsonl",
        }
    }

    fn line(self, entry: &Entry, out: &mut String) {
        let slash = if entry.size.is_none() { "/" } else { "" };
        let href = link(&entry.name) + slash;
        let modified = DateTime::from_timestamp(entry.modified, 0).unwrap_or_default();
        let modified = modified.to_rfc3339_opts(SecondsFormat::Secs, true);
        let _ = match self {
            Self::Html => {
                let (name, size) = (escaped(&entry.name), entry.size.map_or("-".into(), |size| size.to_string()));
                writeln!(out, "<tr><td><a href=\"{href}\">{name}{slash}</a><td>{size}<td>{modified}")
            }
            Self::JsonLines => {
                let (name, kind) = (String::from_utf8_lossy(&entry.name), entry.size.map_or("directory", |_| "file"));
                let fields = serde_json::json!({
                    "name": name, "href": href, "kind": kind, "size_bytes": entry.size, "modified": modified,
                });
                writeln!(out, "{fields}")
            }
        };
    }

    /// A listing that breaks off fails the response, and never looks complete.
    pub(super) fn body(self, path: &[u8], records: RecordReader) -> Body {
        let title = format!("Index of /{}", escaped(path));
        let (head, tail) = match self {
            Self::Html => (
                format!(
                    "<!doctype html>\n<title>{title}</title>\n<h1>{title}</h1>\n<table>\n<tr><th>Name<th>Bytes<th>Modified\n"
                ),
                "</table>\n",
            ),
            Self::JsonLines => (String::new(), ""),
        };
        let lines = stream::try_unfold(records, move |mut records| async move {
            if !records.has_more().await? {
                return io::Result::Ok(None);
            }
            let mut text = String::new();
            records.record::<Vec<Entry>>().await?.iter().for_each(|entry| self.line(entry, &mut text));
            Ok(Some((text, records)))
        });
        Body::from_stream(stream::iter([Ok(head)]).chain(lines).chain(stream::iter([Ok(tail.into())])))
    }
}
