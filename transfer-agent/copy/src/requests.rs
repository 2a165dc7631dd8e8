//! Which of the listing's items the destination wants, and what it asks about them: how it says so, and how the source
//! reads that.

use std::{io, sync::Arc};

use spanlease_multipath::Channel;
use spanlease_storage::{Scratch, Spool, Spooled, Tree, TreePath};
use uuid::Uuid;

use crate::{
    digest::Hash,
    wire::{self, Position, Sink, Tap, Want, nonsense},
};

/// The place of one item in this many is kept in memory.
const MARK_EVERY: u64 = 128;

pub(crate) struct Wanted {
    pub(crate) index: u64,
    pub(crate) path: TreePath,
    pub(crate) size: u64,
    pub(crate) from: Option<Box<Position>>,
}

/// The destination's end. It folds the wanted items into runs.
pub(crate) struct Wants {
    sink: Sink,
    answers: Tap,
    /// The index after the last item that has been answered.
    answered: u64,
    run: std::ops::Range<u64>,
}

impl Wants {
    pub(crate) fn new(channel: &Channel) -> io::Result<Self> {
        let sink = Sink::new(channel.writer(wire::WANTS, true)?, 1 << 10);
        Ok(Self { sink, answers: Tap::new(channel.reader(wire::ANSWERS)?), answered: 0, run: 0..0 })
    }

    pub(crate) fn add(&mut self, index: u64, from: Option<&Position>) -> io::Result<()> {
        if from.is_some() || index != self.run.end {
            self.close_run()?;
            self.run = index..index;
        }
        let Some(from) = from else {
            self.run.end += 1;
            return Ok(());
        };
        let skip = index - std::mem::replace(&mut self.answered, index + 1);
        self.sink.record(&Want::Rest { skip, from: from.clone().into() })
    }

    pub(crate) fn rewind(&mut self) -> io::Result<()> {
        self.close_run()?;
        (self.answered, self.run) = (0, 0..0);
        self.sink.record(&Want::Rewind)
    }

    pub(crate) fn sees_probe(&mut self, directory: TreePath, id: Uuid) -> io::Result<bool> {
        self.sink.record(&Want::Probe { directory, id }).and_then(|()| self.sink.flush())?;
        self.answers.expect()
    }

    /// [`Self::hash`] then gives each in turn.
    pub(crate) fn ask_for_hashes(&mut self, items: Vec<u64>) -> io::Result<()> {
        self.sink.record(&Want::Hashes(items)).and_then(|()| self.sink.flush())
    }

    /// `None` if the source could not read it.
    pub(crate) fn hash(&mut self) -> io::Result<Option<Hash>> {
        self.answers.expect()
    }

    pub(crate) fn finish(mut self) -> io::Result<()> {
        self.close_run()?;
        self.sink.finish()
    }

    fn close_run(&mut self) -> io::Result<()> {
        if self.run.is_empty() {
            return Ok(());
        }
        let skip = self.run.start - std::mem::replace(&mut self.answered, self.run.end);
        self.sink.record(&Want::Run { skip, take: self.run.end - self.run.start })
    }
}

/// The source's end.
pub(crate) struct Responder {
    channel: Channel,
    tree: Arc<dyn Tree>,
    input: Tap,
    /// Most copies ask nothing, and never open this stream.
    answers: Option<Sink>,
    wants: Spool<Want>,
}

impl Responder {
    pub(crate) fn new(channel: &Channel, tree: Arc<dyn Tree>, scratch: &Scratch) -> io::Result<Self> {
        let (input, wants) = (Tap::new(channel.reader(wire::WANTS)?), Spool::new(scratch)?);
        Ok(Self { channel: channel.clone(), tree, input, answers: None, wants })
    }

    /// Keeps the wants and answers probes, until the end or until the hashes of these items are asked for.
    pub(crate) fn next_request(&mut self) -> io::Result<Option<Vec<u64>>> {
        while let Some(want) = self.input.record()? {
            match want {
                Want::Hashes(items) => return Ok(Some(items)),
                Want::Probe { directory, id } if directory.is_empty() || directory.is_plain() => {
                    let is_there = self.tree.has_probe(&directory, id).unwrap_or(false);
                    self.answer([is_there])?;
                }
                Want::Probe { .. } => return Err(nonsense("a path that is not allowed")),
                want => self.wants.push(&want)?,
            }
        }
        Ok(None)
    }

    pub(crate) fn answer(&mut self, answers: impl IntoIterator<Item = impl serde::Serialize>) -> io::Result<()> {
        let sink = match &mut self.answers {
            Some(sink) => sink,
            none => none.insert(Sink::new(self.channel.writer(wire::ANSWERS, true)?, 16 << 10)),
        };
        answers.into_iter().try_for_each(|answer| sink.record(&answer)).and_then(|()| sink.flush())
    }

    pub(crate) fn finish(self) -> io::Result<Spooled<Want>> {
        self.answers.map_or(Ok(()), Sink::finish).and(self.wants.finish())
    }
}

/// Each listed item's path and size, so that what is sent is what was compared and booked.
pub(crate) struct Listed<S> {
    items: S,
    marks: Vec<u64>,
    count: u64,
}

impl Listed<Spool<(TreePath, u64)>> {
    pub(crate) fn new(scratch: &Scratch) -> io::Result<Self> {
        Ok(Self { items: Spool::new(scratch)?, marks: Vec::new(), count: 0 })
    }

    pub(crate) fn push(&mut self, path: TreePath, size: u64) -> io::Result<()> {
        self.marks.extend(self.count.is_multiple_of(MARK_EVERY).then(|| self.items.offset()));
        self.count += 1;
        self.items.push(&(path, size))
    }

    pub(crate) fn finish(self) -> io::Result<KeptListing> {
        Ok(Listed { items: self.items.finish()?, marks: self.marks, count: self.count })
    }
}

pub(crate) type KeptListing = Listed<Spooled<(TreePath, u64)>>;

fn unlisted() -> io::Error {
    nonsense("a wish for what was not listed")
}

impl KeptListing {
    pub(crate) fn path(&self, index: u64) -> io::Result<TreePath> {
        let mark = self.marks.get((index / MARK_EVERY) as usize).ok_or_else(unlisted)?;
        let (path, _) = self.items.read_from(*mark).nth((index % MARK_EVERY) as usize).ok_or_else(unlisted)??;
        Some(path).filter(TreePath::is_plain).ok_or_else(unlisted)
    }

    /// Pairs it with the destination's answers.
    pub(crate) fn wanted(&self, wants: &Spooled<Want>) -> impl Iterator<Item = io::Result<Wanted>> {
        let from_the_top = || (0u64..).zip(self.items.read());
        let (mut items, mut wants, mut left) = (from_the_top(), wants.read(), 0);
        let mut next = move || {
            let (mut skip, mut from) = (0, None);
            while left == 0 {
                match wants.next().transpose()? {
                    None => return Ok(None),
                    Some(Want::Run { skip: skipped, take }) => (skip, left) = (skipped, take.max(1)),
                    Some(Want::Rest { skip: skipped, from: position }) => {
                        (skip, left, from) = (skipped, 1, Some(position))
                    }
                    Some(_) => items = from_the_top(),
                }
            }
            left -= 1;
            let (index, item) = items.nth(skip as usize).ok_or_else(unlisted)?;
            item.map(|(path, size)| Some(Wanted { index, path, size, from }))
        };
        std::iter::from_fn(move || next().transpose())
    }
}
