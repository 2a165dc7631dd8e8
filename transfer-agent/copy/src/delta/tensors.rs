//! Where each tensor is in the source's copy of the base.

use std::{collections::HashMap, ops::Range};

use spanlease_codec::{Layout, TensorName};
use spanlease_storage::{BatchRunner, TreePath};

use super::base::Base;
use crate::range_reader::read_layout;

const MAX_FILES: usize = 4096;
const MAX_TENSORS: usize = 500_000;
/// A bucket's files take a block of memory each while they are read.
const READ_TOGETHER: usize = 8;

pub(super) struct Tensors {
    files: Vec<TreePath>,
    /// A name may be in several files, as in the parts of a pipeline or the shards of several ranks.
    places: HashMap<TensorName, Vec<(usize, Range<u64>)>>,
}

impl Tensors {
    pub(super) fn of(base: &Base) -> Self {
        let files = base.large_files().into_iter().map(|(path, _)| path);
        let files = Vec::from_iter(files.filter(|path| path.is_empty() || Layout::may_have(path)).take(MAX_FILES));
        let (mut runner, mut places) = (BatchRunner::of(&*base.tree), HashMap::<_, Vec<_>>::new());
        let layout = |path: &TreePath| base.tree.open(&base.file(path)?.path).ok().map(read_layout);
        let layouts = files.chunks(READ_TOGETHER).flat_map(|files| runner.map(files, layout)).enumerate();
        let tensors = layouts
            .flat_map(|(file, it)| it.unwrap_or_default().tensors().to_vec().into_iter().map(move |it| (file, it)));
        for (file, tensor) in tensors.take(MAX_TENSORS) {
            places.entry(tensor.name).or_default().push((file, tensor.bytes));
        }
        Self { files, places }
    }

    /// For a tensor of the file at `path`. Of several, it is the one in the file whose path is most like that.
    pub(super) fn find(&self, name: TensorName, path: &TreePath) -> Option<(&TreePath, &Range<u64>)> {
        let likeness = |other: &TreePath| other.iter().zip(path.iter()).take_while(|(a, b)| a == b).count();
        let places = self.places.get(&name)?.iter().map(|(file, bytes)| (&self.files[*file], bytes));
        places.max_by_key(|(file, _)| (*file == path, likeness(file)))
    }
}
