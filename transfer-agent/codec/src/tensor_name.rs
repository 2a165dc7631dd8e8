//! What tells a tensor in one checkpoint from the others, and finds it in the next.

use std::hash::{DefaultHasher, Hash, Hasher};

/// A hash of the keys that lead to a tensor, which means something only within one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct TensorName(u64);

impl TensorName {
    pub(crate) fn child(self, key: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        (self.0, key).hash(&mut hasher);
        Self(hasher.finish())
    }
}
