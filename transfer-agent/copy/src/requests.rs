//! The destination's requests for files, hashes and probes: how it writes them, and how the source reads and answers
//! them.

use std::{io, ops::Range, sync::Arc};

use spanlease_protocol::message::Needs;
use spanlease_storage::{FileVersion, ScratchDir, SpillFile, SpillWriter, Tree, TreePath, write_frame};
use uuid::Uuid;

use crate::{
    carrier::Carrier,
    digest::Hash,
    wire::{self, Fingerprint, Part, Reading, RecordReader, RecordWriter, Request, protocol_error},
};

/// The place of one item in this many is kept in memory.
const MARK_EVERY: u64 = 128;

pub(crate) struct RequestedFile {
    /// It counts the files that are requested, and `index` the listing's items.
    pub(crate) number: u64,
    index: u64,
    pub(crate) path: TreePath,
    pub(crate) size: u64,
    /// The bytes of all the files that are listed before it.
    pub(crate) listed_offset: u64,
    pub(crate) part: Option<Box<Part>>,
    /// The destination may have an earlier version of it.
    pub(crate) has_basis: bool,
}

impl RequestedFile {
    pub(crate) fn stripe(&self) -> Option<&Range<u64>> {
        self.part.as_ref()?.stripe.as_ref()
    }

    pub(crate) fn reading(&self, number: u8, version: FileVersion) -> Reading {
        Reading { file: self.number, index: self.index, number, version, resumes: false }
    }
}

/// The destination's end. It folds the wanted items into runs.
pub(crate) struct Requester {
    writer: RecordWriter,
    replies: RecordReader,
    /// The index after the last item that has been answered.
    answered: u64,
    run: Range<u64>,
    run_has_basis: bool,
}

impl Requester {
    pub(crate) fn new(carrier: &Carrier) -> io::Result<Self> {
        let writer = RecordWriter::new(carrier.writer(wire::REQUESTS, true)?, 1 << 10);
        Ok(Self {
            writer,
            replies: RecordReader::new(carrier.reader(wire::REPLIES)?),
            answered: 0,
            run: 0..0,
            run_has_basis: false,
        })
    }

    pub(crate) fn add(&mut self, index: u64, part: Option<Part>, has_basis: bool) -> io::Result<()> {
        if part.is_some() || index != self.run.end || has_basis != self.run_has_basis {
            self.close_run()?;
            (self.run, self.run_has_basis) = (index..index, has_basis);
        }
        let Some(part) = part else {
            self.run.end += 1;
            return Ok(());
        };
        let skip = index - std::mem::replace(&mut self.answered, index + 1);
        self.writer.record(&Request::Part { skip, part: part.into(), has_basis })
    }

    pub(crate) fn describe_base(&mut self, files: Vec<Fingerprint>) -> io::Result<()> {
        if files.is_empty() { Ok(()) } else { self.writer.record(&Request::Base(files)) }
    }

    pub(crate) fn rewind(&mut self) -> io::Result<()> {
        self.close_run()?;
        (self.answered, self.run) = (0, 0..0);
        self.writer.record(&Request::Rewind)
    }

    pub(crate) fn sees_probe(&mut self, directory: TreePath, id: Uuid) -> io::Result<bool> {
        self.writer.record(&Request::Probe { directory, id }).and_then(|()| self.writer.flush())?;
        self.replies.expect()
    }

    /// [`Self::hash`] then gives each in turn.
    pub(crate) fn ask_for_hashes(&mut self, items: Vec<u64>) -> io::Result<()> {
        self.writer.record(&Request::Hashes(items)).and_then(|()| self.writer.flush())
    }

    /// `None` if the source could not read it.
    pub(crate) fn hash(&mut self) -> io::Result<Option<Hash>> {
        self.replies.expect()
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.close_run()?;
        self.writer.finish()
    }

    fn close_run(&mut self) -> io::Result<()> {
        if self.run.is_empty() {
            return Ok(());
        }
        let skip = self.run.start - std::mem::replace(&mut self.answered, self.run.end);
        self.writer.record(&Request::Run { skip, take: self.run.end - self.run.start, has_basis: self.run_has_basis })
    }
}

/// The source's end.
pub(crate) struct Responder {
    carrier: Carrier,
    tree: Arc<dyn Tree>,
    input: RecordReader,
    /// Most copies ask nothing, and never open this stream.
    replies: Option<RecordWriter>,
    requests: SpillWriter<Request>,
    base: Vec<Fingerprint>,
}

impl Responder {
    pub(crate) fn new(carrier: &Carrier, tree: Arc<dyn Tree>, scratch: &ScratchDir) -> io::Result<Self> {
        let (input, requests) = (RecordReader::new(carrier.reader(wire::REQUESTS)?), SpillWriter::new(scratch)?);
        Ok(Self { carrier: carrier.clone(), tree, input, replies: None, requests, base: Vec::new() })
    }

    /// Keeps the requests and answers probes, until the end or until the hashes of these items are asked for.
    pub(crate) fn next_request(&mut self) -> io::Result<Option<Vec<u64>>> {
        while let Some(request) = self.input.record()? {
            match request {
                Request::Hashes(items) => return Ok(Some(items)),
                Request::Probe { directory, id } if directory.is_empty() || directory.is_valid() => {
                    let is_there = self.tree.has_probe(&directory, id).unwrap_or(false);
                    self.reply([is_there])?;
                }
                Request::Base(files) if files.iter().all(|it| it.path.is_empty() || it.path.is_valid()) => {
                    self.base = files
                }
                Request::Probe { .. } | Request::Base(_) => return Err(protocol_error("a path that is not allowed")),
                request => self.requests.push(&request)?,
            }
        }
        Ok(None)
    }

    pub(crate) fn reply(&mut self, replies: impl IntoIterator<Item = impl serde::Serialize>) -> io::Result<()> {
        let writer = match &mut self.replies {
            Some(writer) => writer,
            none => none.insert(RecordWriter::new(self.carrier.writer(wire::REPLIES, true)?, 16 << 10)),
        };
        replies.into_iter().try_for_each(|reply| writer.record(&reply)).and_then(|()| writer.flush())
    }

    pub(crate) fn finish(self) -> io::Result<(SpillFile<Request>, Vec<Fingerprint>)> {
        self.replies.map_or(Ok(()), RecordWriter::finish)?;
        Ok((self.requests.finish()?, self.base))
    }
}

/// A path, its size, and the bytes before it.
type ListedItem = (TreePath, u64, u64);

/// Each listed item's path and size, so that what is sent is what was compared and booked.
pub(crate) struct Listed<S> {
    items: S,
    marks: Vec<u64>,
    count: u64,
    bytes: u64,
}

impl Listed<SpillWriter<ListedItem>> {
    pub(crate) fn new(scratch: &ScratchDir) -> io::Result<Self> {
        Ok(Self { items: SpillWriter::new(scratch)?, marks: Vec::new(), count: 0, bytes: 0 })
    }

    pub(crate) fn push(&mut self, path: TreePath, size: u64) -> io::Result<()> {
        self.marks.extend(self.count.is_multiple_of(MARK_EVERY).then(|| self.items.offset()));
        self.count += 1;
        let before = self.bytes;
        self.bytes = before.saturating_add(size);
        self.items.push(&(path, size, before))
    }

    pub(crate) fn finish(self) -> io::Result<StoredListing> {
        Ok(Listed { items: self.items.finish()?, marks: self.marks, count: self.count, bytes: self.bytes })
    }
}

pub(crate) type StoredListing = Listed<SpillFile<ListedItem>>;

fn unlisted() -> io::Error {
    protocol_error("a wish for what was not listed")
}

impl StoredListing {
    pub(crate) fn path(&self, index: u64) -> io::Result<TreePath> {
        let mark = self.marks.get((index / MARK_EVERY) as usize).ok_or_else(unlisted)?;
        let (path, ..) = self.items.read_from(*mark).nth((index % MARK_EVERY) as usize).ok_or_else(unlisted)??;
        Some(path).filter(TreePath::is_valid).ok_or_else(unlisted)
    }

    pub(crate) fn needs(&self, requests: &SpillFile<Request>) -> io::Result<Needs> {
        let (mut hasher, mut first) = (blake3::Hasher::new(), None);
        for file in self.requested(requests) {
            let RequestedFile { path, part, listed_offset, .. } = file?;
            first.get_or_insert(listed_offset);
            let mut record = Vec::new();
            write_frame(&mut record, &(path, part))?;
            hasher.update(&record);
        }
        let digest = u32::from_le_bytes(hasher.finalize().as_bytes().as_chunks().0[0]);
        Ok(Needs {
            digest,
            listed_items: self.count,
            listed_bytes: self.bytes,
            listed_bytes_left: first.map_or(0, |first| self.bytes - first),
        })
    }

    /// Pairs it with the destination's answers.
    pub(crate) fn requested(&self, requests: &SpillFile<Request>) -> impl Iterator<Item = io::Result<RequestedFile>> {
        let from_the_top = || (0u64..).zip(self.items.read());
        let (mut items, mut requests, mut left, mut has_basis) = (from_the_top(), requests.read(), 0, false);
        let mut next = move |number| {
            let (mut skip, mut part) = (0, None);
            while left == 0 {
                match requests.next().transpose()? {
                    None => return Ok(None),
                    Some(Request::Run { skip: skipped, take, has_basis: has }) => {
                        (skip, left, has_basis) = (skipped, take.max(1), has)
                    }
                    Some(Request::Part { skip: skipped, part: wanted, has_basis: has }) => {
                        (skip, left, part, has_basis) = (skipped, 1, Some(wanted), has)
                    }
                    Some(_) => items = from_the_top(),
                }
            }
            left -= 1;
            let (index, item) = items.nth(skip as usize).ok_or_else(unlisted)?;
            item.map(|(path, size, listed_offset)| {
                Some(RequestedFile { number, index, path, size, listed_offset, part, has_basis })
            })
        };
        (0..).map_while(move |number| next(number).transpose())
    }
}
