//! The blocks that a source has lately read and encoded for one destination, so that it need not do so for the others.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use spanlease_relay::Parcel;
use spanlease_storage::{FileVersion, TreePath};
use uuid::Uuid;

use crate::{digest::Hash, wire::BlockRecord};

/// What an entry is taken to cost beyond its block.
const OVERHEAD: u64 = 1 << 10;

/// By transfer, for as long as any of its branches is at work.
#[derive(Default)]
pub struct SharedBlocksRegistry(Mutex<HashMap<Uuid, Weak<SharedBlocks>>>);

#[derive(Default)]
pub struct SharedBlocks(Mutex<State>);

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum BlockKey {
    Unread(TreePath, FileVersion, u64),
    Read(Hash),
}

/// The records between a block's first and its last, each with the bytes that follow it.
#[derive(Default)]
pub(crate) struct EncodedBlock {
    pub(crate) records: Vec<(BlockRecord, Vec<Parcel>)>,
    pub(crate) data_bytes: u64,
    pub(crate) saves: bool,
    /// `None` if its file has changed.
    pub(crate) hash: Option<Hash>,
}

/// Whoever encodes the block holds the lock meanwhile.
pub(crate) type Entry = Arc<Mutex<Option<Arc<EncodedBlock>>>>;

#[derive(Default)]
struct State {
    entries: BTreeMap<BlockKey, Entry>,
    /// Oldest first.
    costs: VecDeque<(BlockKey, u64)>,
    bytes: u64,
}

impl SharedBlocksRegistry {
    pub fn of(&self, transfer: Uuid) -> Arc<SharedBlocks> {
        let mut all = self.0.lock();
        all.retain(|_, blocks| blocks.strong_count() > 0);
        let blocks = all.get(&transfer).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(transfer, Arc::downgrade(&blocks));
        blocks
    }
}

impl SharedBlocks {
    /// For a block of `size` bytes. The oldest make room beyond `most`.
    pub(crate) fn entry(&self, key: BlockKey, size: u64, most: u64) -> Entry {
        let State { entries, costs, bytes } = &mut *self.0.lock();
        if let Some(entry) = entries.get(&key) {
            return entry.clone();
        }
        *bytes += size + OVERHEAD;
        while *bytes > most
            && let Some((oldest, cost)) = costs.pop_front()
        {
            entries.remove(&oldest);
            *bytes -= cost;
        }
        costs.push_back((key.clone(), size + OVERHEAD));
        entries.entry(key).or_default().clone()
    }
}
