//! What a member's child has asked for on one hop, and which of that goes next.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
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
    ready: BTreeMap<Place, Key>,
    /// Of those that have a slot.
    held_bytes: u64,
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
        queue.waiting.remove(&place);
        queue.ready.remove(&place);
        slot.inspect(|_| queue.held_bytes -= key.cost())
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
            state.queues[usize::from(ticket.is_late)].waiting.insert(place, ticket.key);
        }
        Ok(())
    }

    pub(crate) fn remove(&self, key: Key) {
        self.state.lock().remove(key);
    }

    /// The next that there is room to get, within so many bytes. Late ones have a quarter as many again.
    pub(crate) fn next_to_get(&self, room: u64) -> Option<Ticket> {
        let State { queues, wanted, .. } = &mut *self.state.lock();
        let mut open = queues.iter_mut().zip([room, room / 4]).filter(|(queue, room)| queue.held_bytes < *room);
        open.find_map(|(queue, _)| Some(wanted.get(&queue.waiting.pop_first()?.1)?.ticket))
    }

    pub(crate) fn hold(&self, slot: Arc<Slot>) {
        let (state, key) = (&mut *self.state.lock(), slot.ticket.key);
        let Some(wanted) = state.wanted.get_mut(&key).filter(|it| it.slot.is_none()) else { return };
        state.queues[usize::from(wanted.ticket.is_late)].held_bytes += key.cost();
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
