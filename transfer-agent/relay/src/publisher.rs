//! Gives the source's parcels their tickets: one for all destinations that are in step, and a late one for a straggler.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
};

use crate::{
    parcel::{Id, Key, Parcel, Slot, Ticket},
    store::Store,
};

/// The golden ratio's part of all colours. Any few parcels in a row then spread evenly over any ranges.
const COLOUR_STEP: u16 = 40_503;
const MAX_SAMPLED: usize = 1 << 16;

#[derive(Default)]
pub(crate) struct Publisher {
    current: HashMap<Id, Weak<Slot>>,
    /// Of those, as of the last sweep and since.
    live_bytes: u64,
    colour: u16,
    /// Every parcel so far whose number ends in `sparseness` zero bits.
    sample: HashSet<u64>,
    sparseness: u32,
}

/// How many bytes in a row one destination has needed that others had before. `None` while it is in front.
#[derive(Default)]
pub(crate) struct Repeats(Option<u64>);

impl Publisher {
    /// Whether it has been published before. `None` if the sample cannot tell.
    fn has_seen(&mut self, id: Id) -> Option<bool> {
        if self.sample.len() >= MAX_SAMPLED {
            self.sparseness += 1;
            self.sample.retain(|number| number.trailing_zeros() >= self.sparseness);
        }
        let number = u64::from_le_bytes(id.as_chunks().0[0]);
        (number.trailing_zeros() >= self.sparseness).then(|| !self.sample.insert(number))
    }

    /// A destination may repeat `allowance` bytes before it is late, which lets it catch up with one that had a head start.
    pub(crate) fn publish(
        &mut self,
        (Parcel { id, bytes }, rank): (&Parcel, u32),
        (Repeats(repeated), allowance): (&mut Repeats, u64),
        (store, cache_bytes): (&mut Store, u64),
    ) -> Arc<Slot> {
        if let Some(slot) = self.current.get(id).and_then(Weak::upgrade) {
            return slot;
        }
        let is_repeat = self.has_seen(*id).unwrap_or(repeated.is_some());
        *repeated = is_repeat.then(|| repeated.unwrap_or(0) + bytes.len() as u64);
        self.colour = self.colour.wrapping_add(COLOUR_STEP);
        let key = Key { id: *id, colour: self.colour, len: bytes.len() as u32 };
        let (slot, _) = store.slot(Ticket { key, is_late: *repeated > Some(allowance), rank }, None);
        store.fill(key, bytes.clone(), cache_bytes);
        self.current.insert(*id, Arc::downgrade(&slot));
        self.live_bytes += key.cost();
        slot
    }

    pub(crate) fn live_bytes(&self) -> u64 {
        self.live_bytes
    }

    pub(crate) fn sweep(&mut self) {
        self.live_bytes = 0;
        self.current.retain(|_, slot| slot.upgrade().map(|slot| self.live_bytes += slot.ticket.key.cost()).is_some());
    }
}
