//! Which channels of a session exist. Frames come late and twice, so one that is gone must not pass for a new one.

use std::collections::{BTreeMap, HashMap};

use crate::frame::{ChannelId, ProtocolViolation};

/// The channel that a session has from its start.
pub(crate) const FIRST_CHANNEL: ChannelId = 0;

/// A channel is forgotten when both ends have let go of it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct ChannelState {
    pub(crate) released: bool,
    /// The peer has let go, and had written this set of streams.
    pub(crate) closed: Option<u64>,
}

#[derive(Debug)]
pub(crate) struct ChannelTable {
    max_held: usize,
    live: HashMap<ChannelId, ChannelState>,
    held: usize,
    /// Every id there has been, as runs from a first to a last. Each end counts up, so the runs are few.
    seen: BTreeMap<ChannelId, ChannelId>,
}

impl ChannelTable {
    pub(crate) fn new(max_held: usize) -> Self {
        Self { max_held, live: HashMap::new(), held: 0, seen: BTreeMap::new() }
    }

    pub(crate) fn get(&self, id: ChannelId) -> Option<ChannelState> {
        self.live.get(&id).copied()
    }

    pub(crate) fn is_over_limit(&self) -> bool {
        self.held > self.max_held
    }

    /// True if the id is new, and the channel now exists.
    pub(crate) fn register(&mut self, id: ChannelId) -> Result<bool, ProtocolViolation> {
        let before = self.seen.range(..=id).next_back().map(|(&first, &last)| (first, last));
        if before.is_some_and(|(_, last)| id <= last) {
            return Ok(false);
        }
        if self.seen.len().max(self.live.len()) > 4 * self.max_held {
            return Err(ProtocolViolation("opened too many channels"));
        }
        let first = before.filter(|(_, last)| last + 1 == id).map_or(id, |(first, _)| first);
        let last = self.seen.remove(&(id + 1)).unwrap_or(id);
        self.seen.insert(first, last);
        self.live.insert(id, ChannelState::default());
        self.held += 1;
        Ok(true)
    }

    /// False if it was released before.
    pub(crate) fn release(&mut self, id: ChannelId) -> bool {
        let Some(state) = self.live.get_mut(&id).filter(|state| !state.released) else { return false };
        state.released = true;
        self.held -= 1;
        if state.closed.is_some() {
            self.live.remove(&id);
        }
        true
    }

    pub(crate) fn closed_by_peer(&mut self, id: ChannelId, written: u64) {
        let Some(state) = self.live.get_mut(&id) else { return };
        state.closed = Some(written);
        if state.released {
            self.live.remove(&id);
        }
    }

    /// Forgets them all, and says which there were.
    pub(crate) fn clear(&mut self) -> Vec<ChannelId> {
        self.held = 0;
        self.live.drain().map(|(id, _)| id).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_channel_is_new_once_in_whatever_order_its_frames_come_and_leaves_nothing_behind() {
        let mut channels = ChannelTable::new(4096);
        for id in [7, 9, 5, 8, 6] {
            assert_eq!(channels.register(id), Ok(true));
            assert!(channels.release(id));
            channels.closed_by_peer(id, 0);
        }
        assert!((5..=9).all(|id| channels.register(id) == Ok(false) && channels.get(id).is_none()));
        assert_eq!((channels.seen.len(), channels.held), (1, 0));
        assert_eq!(channels.register(4), Ok(true));
    }

    #[test]
    fn a_peer_that_opens_too_many_channels_is_turned_away_and_then_cut_off() {
        let mut channels = ChannelTable::new(4096);
        assert!((0..4096).all(|id| channels.register(id) == Ok(true) && !channels.is_over_limit()));
        let mut turn_away = |id| channels.register(id).is_ok() && channels.is_over_limit() && channels.release(id);
        assert_eq!((4096..100_000).find(|id| !turn_away(*id)), Some(4 * 4096 + 1));
    }
}
