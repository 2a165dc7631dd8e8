//! The source's listing on its way to the destination, which believes nothing about a path until it has checked it.
//!
//! It travels at the small rate that needs no booking, so it is deflated.

use std::io::{self, BufReader, Write};

use flate2::{Compression, read::DeflateDecoder, write::DeflateEncoder};
use serde::{Deserialize, Serialize};
use spanlease_storage::{Entry, EntryKind, FileId, FileVersion, MAX_DEPTH, TreePath, read_frame, write_frame};

use crate::{
    digest::Hash,
    wire::{RecordReader, RecordWriter, protocol_error},
};

/// This many bytes of records are deflated and sent together.
const PIECE: usize = 64 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Item {
    pub(crate) entry: Entry,
    pub(crate) assignment: Assignment,
    /// Every pair copies a stripe of this version of it, and the first answers for the whole.
    pub(crate) striped: Option<Box<FileVersion>>,
    /// Why the file cannot be opened, where the scan knows that.
    pub(crate) unreadable: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Assignment {
    /// This pair's to copy. It comes with its hash if the comparison needs one.
    Own(Option<Box<Hash>>),
    TooRecent,
    /// Another pair's, listed so that it is neither deleted nor overwritten under another name.
    OtherPair,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct ListingHeader {
    /// The source directory's mode, if it has one.
    pub(crate) mode: Option<u32>,
    pub(crate) file_id: FileId,
    /// Only one file of that directory is copied.
    pub(crate) is_one_file: bool,
    /// See [`spanlease_storage::Tree::counts_holes`].
    pub(crate) counts_holes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct ListingTrailer {
    /// How many files all pairs have between them.
    pub(crate) files: u64,
    /// Of how they were divided.
    pub(crate) digest: String,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Record {
    /// The item's path lacks the bytes that it shares with the one before.
    Item {
        shared: usize,
        item: Item,
    },
    End(ListingTrailer),
}

pub(crate) struct ListingWriter {
    writer: RecordWriter,
    records: Vec<u8>,
    deflater: DeflateEncoder<Vec<u8>>,
    last: TreePath,
}

impl ListingWriter {
    pub(crate) fn new(writer: RecordWriter, header: ListingHeader) -> io::Result<Self> {
        let (mut records, deflater) = (Vec::new(), DeflateEncoder::new(Vec::new(), Compression::new(4)));
        write_frame(&mut records, &header)?;
        Ok(Self { writer, records, deflater, last: TreePath::default() })
    }

    pub(crate) fn push(&mut self, mut item: Item) -> io::Result<()> {
        let shared = self.last.iter().zip(item.entry.path.iter()).take_while(|(a, b)| a == b).count();
        self.last.0.truncate(shared);
        item.entry.path.0.drain(..shared);
        self.last.0.extend(item.entry.path.iter());
        write_frame(&mut self.records, &Record::Item { shared, item })?;
        if self.records.len() >= PIECE { self.flush() } else { Ok(()) }
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.deflater.write_all(&self.records)?;
        self.records.clear();
        self.deflater.flush()?;
        self.writer.plain(std::mem::take(self.deflater.get_mut()).into())?;
        self.writer.flush()
    }

    pub(crate) fn finish(mut self, trailer: ListingTrailer) -> io::Result<()> {
        write_frame(&mut self.records, &Record::End(trailer))?;
        self.deflater.write_all(&self.records)?;
        self.writer.plain(self.deflater.finish()?.into())?;
        self.writer.finish()
    }
}

pub(crate) struct ListingReader {
    input: BufReader<DeflateDecoder<RecordReader>>,
    body: Vec<u8>,
    last: TreePath,
    /// Set at the end.
    pub(crate) trailer: Option<ListingTrailer>,
}

/// The whole of an item's path, if that may follow `last`.
pub(crate) fn complete(last: &TreePath, shared: usize, entry: &Entry) -> Option<TreePath> {
    let path = TreePath([last.get(..shared)?, &entry.path].concat());
    let usable = path.is_valid() && path.depth() <= MAX_DEPTH + 1;
    ((usable || matches!(entry.kind, EntryKind::Unreadable(_))) && path >= *last && path.len() <= 32 << 10)
        .then_some(path)
}

fn truncated_listing() -> io::Error {
    protocol_error("a listing that ends early")
}

impl ListingReader {
    pub(crate) fn new(reader: RecordReader) -> io::Result<(ListingHeader, Self)> {
        let (mut input, mut body) = (BufReader::with_capacity(2 * PIECE, DeflateDecoder::new(reader)), Vec::new());
        let header = read_frame(&mut input, &mut body)?.ok_or_else(truncated_listing)?;
        Ok((header, Self { input, body, last: TreePath::default(), trailer: None }))
    }

    fn read(&mut self) -> io::Result<Option<Item>> {
        match read_frame::<Record>(&mut self.input, &mut self.body)?.ok_or_else(truncated_listing)? {
            Record::End(trailer) => self.trailer = Some(trailer),
            Record::Item { shared, mut item } => {
                let path = complete(&self.last, shared, &item.entry);
                item.entry.path = path.ok_or_else(|| protocol_error("a path that is out of order or not allowed"))?;
                self.last.0.clone_from(&item.entry.path.0);
                return Ok(Some(item));
            }
        }
        Ok(None)
    }
}

impl Iterator for ListingReader {
    type Item = io::Result<Item>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.trailer.is_some() { None } else { self.read().transpose() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_peer_cannot_name_anything_outside_the_tree_or_out_of_order() {
        let after = |last: &str, shared, rest: &str| {
            complete(&TreePath(last.into()), shared, &Entry::bare(TreePath(rest.into()), EntryKind::Directory))
        };
        assert_eq!(after("a/b", 2, "c"), Some(TreePath("a/c".into())));
        for (last, shared, rest) in [("", 0, "/etc"), ("a/.!", 3, "./x"), ("b", 0, "a"), ("a", 2, "b"), ("", 0, "")] {
            assert_eq!(after(last, shared, rest), None, "{last} {rest}");
        }
    }
}
