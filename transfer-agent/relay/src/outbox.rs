//! What a member's child has asked for on one hop, and which of that goes next.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    io,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_protocol::grant::HopTerms;
use tokio::sync::Notify;

use crate::{
    framing::protocol_error,
    parcel::{Key, Slot, Ticket},
};

/// How many parcels a child may have asked for at once.
const MAX_WANTED: usize = 1 << 18;

/// A ticket's rank, and then how many were asked for before it.
type Place = (u32, u64);

#[derive(Default)]
pub(crate) struct Outbox {
    state: Mutex<State>,
    pub(crate) changed: Notify,
}

struct Wanted {
    ticket: Ticket,
    place: Place,
    /// Once the member has begun to get it.
    slot: Option<Arc<Slot>>,
}

/// Late parcels have one of their own, so that they never take the others' room.
#[derive(Default)]
struct Queue {
    waiting: BTreeMap<Place, Key>,
    /// The same, by band.
    waiting_in: BTreeMap<u8, BTreeSet<Place>>,
    ready: BTreeMap<Place, Key>,
    /// Of those that have a slot, in all and by band.
    held_bytes: u64,
    held_in: BTreeMap<u8, u64>,
}

/// Trees have whole bands of colours.
fn band(colour: u16) -> u8 {
    colour.to_be_bytes()[0]
}

impl Queue {
    fn stop_waiting(&mut self, place: Place) -> Option<Key> {
        let key = self.waiting.remove(&place)?;
        self.waiting_in.entry(band(key.colour)).or_default().remove(&place);
        Some(key)
    }

    /// Half of the room is kept for each tree's own part of it. Otherwise the hops of a circle could each be full of parcels that
    /// wait behind the next one's.
    fn next_to_get(&mut self, room: u64, trees: &[(u16, u16)]) -> Option<Key> {
        let first = *self.waiting.first_key_value()?.0;
        if self.held_bytes < room / 2 {
            return self.stop_waiting(first);
        }
        let trees = trees.iter().filter(|(first, last)| first <= last).map(|&(first, last)| band(first)..=band(last));
        let all = trees.clone().map(|bands| bands.len() as u64).sum::<u64>();
        let held = |bands| self.held_in.range(bands).map(|(_, bytes)| bytes).sum::<u64>();
        let open = trees.filter(|bands| held(bands.clone()) <= room / 2 / all * bands.len() as u64);
        let first = open.flat_map(|bands| self.waiting_in.range(bands)).filter_map(|(_, places)| places.first()).min();
        self.stop_waiting(*first?)
    }
}

#[derive(Default)]
struct State {
    wanted: HashMap<Key, Wanted>,
    queues: [Queue; 2],
    count: u64,
    /// What late parcels are owed, in hundredths of a byte.
    late_credit: i64,
}

impl State {
    fn remove(&mut self, key: Key) -> Option<Arc<Slot>> {
        let Wanted { ticket, place, slot } = self.wanted.remove(&key)?;
        let queue = &mut self.queues[usize::from(ticket.is_late)];
        queue.stop_waiting(place);
        queue.ready.remove(&place);
        let slot = slot?;
        queue.held_bytes -= key.cost();
        *queue.held_in.entry(band(key.colour)).or_default() -= key.cost();
        Some(slot)
    }

    fn mark_ready(&mut self, key: Key) {
        if let Some(Wanted { ticket, place, slot: Some(_) }) = self.wanted.get(&key) {
            self.queues[usize::from(ticket.is_late)].ready.insert(*place, key);
        }
    }
}

impl Outbox {
    pub(crate) fn add(&self, ticket: Ticket) -> io::Result<()> {
        let mut state = self.state.lock();
        if !ticket.key.is_valid() || state.wanted.len() >= MAX_WANTED {
            return Err(protocol_error("a wish for too much"));
        }
        if !state.wanted.contains_key(&ticket.key) {
            state.count += 1;
            let place = (ticket.rank, state.count);
            state.wanted.insert(ticket.key, Wanted { ticket, place, slot: None });
            let queue = &mut state.queues[usize::from(ticket.is_late)];
            queue.waiting.insert(place, ticket.key);
            queue.waiting_in.entry(band(ticket.key.colour)).or_default().insert(place);
        }
        Ok(())
    }

    pub(crate) fn remove(&self, key: Key) {
        self.state.lock().remove(key);
    }

    /// The next that there is room to get, within so many bytes. Late ones have a quarter as many again.
    pub(crate) fn next_to_get(&self, room: u64, terms: &HopTerms) -> Option<Ticket> {
        let State { queues: [current, late], wanted, .. } = &mut *self.state.lock();
        let key =
            current.next_to_get(room, &terms.colours).or_else(|| late.next_to_get(room / 4, &terms.late_colours))?;
        wanted.get(&key).map(|it| it.ticket)
    }

    pub(crate) fn hold(&self, slot: Arc<Slot>) {
        let (state, key) = (&mut *self.state.lock(), slot.ticket.key);
        let Some(wanted) = state.wanted.get_mut(&key).filter(|it| it.slot.is_none()) else { return };
        let queue = &mut state.queues[usize::from(wanted.ticket.is_late)];
        queue.held_bytes += key.cost();
        *queue.held_in.entry(band(key.colour)).or_default() += key.cost();
        if wanted.slot.insert(slot).bytes.initialized() {
            state.mark_ready(key);
            self.changed.notify_waiters();
        }
    }

    pub(crate) fn on_arrived(&self, key: Key) {
        self.state.lock().mark_ready(key);
        self.changed.notify_waiters();
    }

    /// While there are both kinds, late parcels get so many hundredths of the hop.
    pub(crate) fn next_to_send(&self, late_percent: u8) -> Option<(Key, Bytes)> {
        let mut state = self.state.lock();
        let key = match state.queues.each_ref().map(|queue| queue.ready.values().next().copied()) {
            [Some(current), Some(late)] => {
                let (key, paid) = if state.late_credit > 0 { (late, 100) } else { (current, 0) };
                state.late_credit += i64::from(key.len) * (i64::from(late_percent) - paid);
                key
            }
            [current, late] => current.or(late)?,
        };
        Some((key, state.remove(key)?.bytes.get()?.clone()))
    }
}
