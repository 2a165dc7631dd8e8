//! The parcels that a member has or waits for. Each stays while anything needs it, and the latest a while longer.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Weak},
};

use bytes::Bytes;

use crate::{
    outbox::Outbox,
    parcel::{Key, Slot, Ticket},
};

/// A hop's number at one member.
pub(crate) type HopNumber = u64;

pub(crate) struct Missing {
    pub(crate) ticket: Ticket,
    pub(crate) asked_on: Option<HopNumber>,
    waiters: Vec<Weak<Outbox>>,
}

#[derive(Default)]
pub(crate) struct Store {
    slots: HashMap<Key, Weak<Slot>>,
    missing: HashMap<Key, Missing>,
    /// Oldest first.
    cache: VecDeque<Arc<Slot>>,
    cached_bytes: u64,
}

impl Store {
    /// Also returns what is known of it, if it has yet to arrive. `waiter` then hears when it has.
    pub(crate) fn slot(&mut self, ticket: Ticket, waiter: Option<&Arc<Outbox>>) -> (Arc<Slot>, Option<&mut Missing>) {
        let known = self.slots.entry(ticket.key).or_default();
        let slot = known.upgrade().unwrap_or_else(|| Slot::new(ticket));
        *known = Arc::downgrade(&slot);
        if slot.bytes.initialized() {
            return (slot, None);
        }
        let missing = self.missing.entry(ticket.key).or_insert(Missing { ticket, asked_on: None, waiters: Vec::new() });
        if let Some(waiter) = waiter.map(Arc::downgrade) {
            missing.waiters.retain(|other| other.strong_count() > 0 && !other.ptr_eq(&waiter));
            missing.waiters.push(waiter);
        }
        (slot, Some(missing))
    }

    pub(crate) fn missing(&mut self) -> impl Iterator<Item = &mut Missing> {
        self.missing.values_mut()
    }

    /// Bytes that nothing waits for are dropped.
    pub(crate) fn fill(&mut self, key: Key, bytes: Bytes, cache_bytes: u64) {
        let Some(Missing { waiters, .. }) = self.missing.remove(&key) else { return };
        let Some(slot) = self.slots.get(&key).and_then(Weak::upgrade) else { return };
        let _ = slot.bytes.set(bytes);
        waiters.iter().filter_map(Weak::upgrade).for_each(|outbox| outbox.on_arrived(key));
        self.cached_bytes += key.cost();
        self.cache.push_back(slot);
        while self.cached_bytes > cache_bytes
            && let Some(oldest) = self.cache.pop_front()
        {
            self.cached_bytes -= oldest.ticket.key.cost();
        }
    }

    /// Forgets what nothing needs any more, and returns those of them that have been asked for.
    pub(crate) fn sweep(&mut self) -> Vec<(HopNumber, Key)> {
        let gone = self.slots.extract_if(|_, slot| slot.strong_count() == 0);
        gone.filter_map(|(key, _)| Some((self.missing.remove(&key)?.asked_on?, key))).collect()
    }
}
