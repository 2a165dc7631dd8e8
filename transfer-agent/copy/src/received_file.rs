//! A staged file, and the first error that it met.

use std::{
    io,
    sync::{Arc, OnceLock},
};

use spanlease_storage::{Extent, StagedFile};

/// A sync that has failed may succeed the next time with its data lost, so after an error nothing more is believed of it.
pub(crate) struct ReceivedFile {
    pub(crate) staged: Arc<dyn StagedFile>,
    pub(crate) error: OnceLock<io::Error>,
}

impl ReceivedFile {
    pub(crate) fn new(staged: Arc<dyn StagedFile>) -> Arc<Self> {
        Arc::new(Self { staged, error: OnceLock::new() })
    }

    pub(crate) fn fail(&self, error: io::Error) {
        self.error.get_or_init(|| error);
    }

    /// `None` if this has failed, or anything before it.
    pub(crate) fn try_to<T>(&self, job: impl FnOnce(&dyn StagedFile) -> io::Result<T>) -> Option<T> {
        self.error.get().is_none().then(|| job(&*self.staged))?.map_err(|error| self.fail(error)).ok()
    }
}

pub(crate) fn write_extent(staged: &dyn StagedFile, offset: u64, extent: &Extent) -> io::Result<()> {
    match extent {
        Extent::Data(bytes) => staged.write(offset, bytes.clone()),
        Extent::Hole(len) => staged.write_hole(offset, *len),
        Extent::Changed => Ok(()),
    }
}
