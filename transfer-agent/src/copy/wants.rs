//! Which of the listing's items the destination wants: how it says so, and how the source reads that.

use std::io;

use super::wire::{Position, Sink, Want, nonsense};
use crate::{spool::Spooled, storage::TreePath};

pub(super) struct Wanted {
    pub(super) index: u64,
    pub(super) path: TreePath,
    pub(super) size: u64,
    pub(super) from: Option<Box<Position>>,
}

/// Folds the wanted items into runs.
pub(super) struct Wants {
    sink: Sink,
    /// The index after the last item that has been answered.
    answered: u64,
    run: std::ops::Range<u64>,
}

impl Wants {
    pub(super) fn new(sink: Sink) -> Self {
        Self { sink, answered: 0, run: 0..0 }
    }

    pub(super) fn add(&mut self, index: u64, from: Option<&Position>) -> io::Result<()> {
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

    pub(super) fn finish(mut self) -> io::Result<()> {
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

/// Pairs the kept listing with the destination's answers.
pub(super) fn wanted(
    listed: &Spooled<(TreePath, u64)>,
    wants: &Spooled<Want>,
) -> impl Iterator<Item = io::Result<Wanted>> {
    let (mut items, mut wants, mut left) = ((0u64..).zip(listed.read()), wants.read(), 0);
    let mut next = move || {
        let (mut skip, mut from) = (0, None);
        if left == 0 {
            match wants.next().transpose()? {
                None => return Ok(None),
                Some(Want::Run { skip: skipped, take }) => (skip, left) = (skipped, take.max(1)),
                Some(Want::Rest { skip: skipped, from: position }) => (skip, left, from) = (skipped, 1, Some(position)),
            }
        }
        left -= 1;
        let (index, item) = items.nth(skip as usize).ok_or_else(|| nonsense("a wish for what was not listed"))?;
        item.map(|(path, size)| Some(Wanted { index, path, size, from }))
    };
    std::iter::from_fn(move || next().transpose())
}
