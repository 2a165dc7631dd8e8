//! `--chmod` and `--chown`. The source changes the modes that it lists and reads, and the destination names the owner.

use std::{io, ops::Range};

use spanlease_model::{chmod::Chmod, problem::Failure};
use spanlease_storage::{
    Entry, EntryKind, Extent, FileReader, FileVersion, Staging, Tree, TreePath, failure, find_owner,
};

use crate::attempt::Attempt;

/// For a directory of a bucket, which has none.
const USUAL_DIRECTORY_MODE: u32 = 0o755;

/// The broker has checked it.
fn chmod(attempt: &Attempt) -> Option<Chmod> {
    attempt.terms.options.chmod.as_ref()?.parse().ok()
}

/// Makes a source's entry what the destination is to have.
pub(crate) fn change_mode(attempt: &Attempt, chmod: Option<&Chmod>, entry: &mut Entry) {
    if entry.kind == EntryKind::Prefix && (chmod.is_some() || attempt.terms.options.chown.is_some()) {
        (entry.kind, entry.attributes.mode) = (EntryKind::Directory, USUAL_DIRECTORY_MODE);
        entry.attributes.modified = (attempt.terms.began_at.timestamp(), 0);
    }
    if let (Some(chmod), EntryKind::Directory | EntryKind::File { .. }) = (chmod, &entry.kind) {
        entry.attributes.mode = chmod.apply(entry.attributes.mode, entry.is_directory());
    }
}

struct WithMode(Box<dyn FileReader>, u32);

impl FileReader for WithMode {
    fn version(&self) -> FileVersion {
        let mut version = self.0.version();
        version.attributes.mode = self.1;
        version
    }

    fn read(&mut self, offset: u64, most: u64) -> io::Result<Extent> {
        self.0.read(offset, most)
    }

    fn range(&mut self, bytes: Range<u64>) -> Box<dyn FileReader> {
        Box::new(Self(self.0.range(bytes), self.1))
    }

    fn may_have_missed_writes(&self) -> bool {
        self.0.may_have_missed_writes()
    }
}

/// Opens the source's files, each with the mode that the destination is to give it.
pub(crate) struct SourceFiles<'a> {
    tree: &'a dyn Tree,
    pub(crate) chmod: Option<Chmod>,
}

impl<'a> SourceFiles<'a> {
    pub(crate) fn new(attempt: &Attempt, tree: &'a dyn Tree) -> Self {
        Self { tree, chmod: chmod(attempt) }
    }

    pub(crate) fn open(&self, path: &TreePath) -> io::Result<Box<dyn FileReader>> {
        let reader = self.tree.open(path)?;
        Ok(match self.chmod.as_ref().map(|chmod| chmod.apply(reader.version().attributes.mode, false)) {
            Some(mode) => Box::new(WithMode(reader, mode)),
            None => reader,
        })
    }
}

pub(crate) fn owner(attempt: &Attempt) -> Result<Option<(u32, u32)>, Failure> {
    let chown = attempt.terms.options.chown.as_deref().filter(|_| !attempt.terms.verify);
    chown.map(find_owner).transpose().map_err(|error| failure("--chown", &error))
}

/// Readers have to get through the destination's own directory too. The agent keeps its right to write there.
pub(crate) fn open_top(attempt: &Attempt, staging: &dyn Staging, owner: Option<(u32, u32)>) -> io::Result<()> {
    let (chmod, is_root) = (chmod(attempt), attempt.to.split_last().is_none());
    if (chmod.is_none() && owner.is_none()) || is_root || attempt.terms.guest || !staging.tree().is_file_system() {
        return Ok(());
    }
    let mut top = staging.tree().root_entry()?;
    change_mode(attempt, chmod.as_ref(), &mut top);
    top.attributes.mode |= 0o700;
    if let Some(owner) = owner {
        top.metadata = staging.tree().metadata(&top, &attempt.terms.options.metadata())?;
        top.set_owner(owner);
    }
    staging.finish_directory(&top, false)
}
