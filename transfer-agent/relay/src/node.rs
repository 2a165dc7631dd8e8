//! One agent's part in one transfer: its hops, its parcels, and the tunnels that end here.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, Weak},
    time::Duration,
};

use bytes::Bytes;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_multipath::{Channel, Session};
use spanlease_protocol::grant::{HopTerms, Side};
use tokio::sync::{mpsc::UnboundedSender, watch};
use uuid::Uuid;

use crate::{
    outbox::Outbox,
    parcel::{Key, Parcel, Slot, Ticket},
    publisher::{Publisher, Repeats},
    store::{HopNumber, Missing, Store},
};

const SWEEP_EVERY: Duration = Duration::from_millis(500);
/// The caches take at most this part of an agent's memory, and what is on its way to children as much again.
const PART_OF_MEMORY: u64 = 4;

/// Those of all the transfers that an agent takes part in.
pub struct Nodes {
    by_transfer: Mutex<HashMap<Uuid, Weak<Node>>>,
    memory_bytes: Arc<u64>,
}

/// From a child to its parent.
#[derive(Serialize, Deserialize)]
pub(crate) enum Ask {
    Want(Ticket),
    Withdraw(Key),
}

/// One attempt of one destination's copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct Label {
    pub(crate) branch: Uuid,
    pub(crate) attempt: u32,
}

pub(crate) struct HopEntry {
    pub(crate) side: Side,
    pub(crate) terms: Arc<HopTerms>,
    pub(crate) session: Session,
    pub(crate) asks: UnboundedSender<Ask>,
}

/// Where a tunnel goes on from here, on its way to the source.
pub(crate) enum Onward {
    End(UnboundedSender<Channel>),
    Parent(HopNumber, Session),
}

/// The most that the terms of a member's hops say, within its own memory.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sizes {
    pub(crate) bytes_per_s: u64,
    pub(crate) window_bytes: u64,
    pub(crate) cache_bytes: u64,
}

pub(crate) struct Node {
    state: Mutex<State>,
    /// Each of the agent's nodes has a clone, so its count says how many share it.
    memory_bytes: Arc<u64>,
    pub(crate) routes_changed: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    hops: BTreeMap<HopNumber, HopEntry>,
    hops_so_far: HopNumber,
    /// It outlasts the hops, so that no cache is lost between one and the next.
    sizes: Sizes,
    store: Store,
    publisher: Publisher,
    ends: HashMap<Label, UnboundedSender<Channel>>,
}

impl Nodes {
    pub fn new(memory_bytes: u64) -> Self {
        Self { by_transfer: Mutex::default(), memory_bytes: memory_bytes.into() }
    }

    pub(crate) fn of(&self, transfer: Uuid) -> Arc<Node> {
        let mut all = self.by_transfer.lock();
        all.retain(|_, node| node.strong_count() > 0);
        all.get(&transfer).and_then(Weak::upgrade).unwrap_or_else(|| {
            let (state, routes_changed) = Default::default();
            let node = Arc::new(Node { state, memory_bytes: self.memory_bytes.clone(), routes_changed });
            all.insert(transfer, Arc::downgrade(&node));
            tokio::spawn(sweep(Arc::downgrade(&node)));
            node
        })
    }
}

async fn sweep(node: Weak<Node>) -> Option<()> {
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let node = node.upgrade()?;
        let State { hops, store, publisher, .. } = &mut *node.state.lock();
        publisher.sweep();
        store.sweep().into_iter().for_each(|(hop, key)| tell(hops, hop, Ask::Withdraw(key)));
    }
}

fn tell(hops: &BTreeMap<HopNumber, HopEntry>, hop: HopNumber, ask: Ask) {
    let _ = hops.get(&hop).map(|hop| hop.asks.send(ask));
}

/// Asks the parent that brings its colour now, unless that has been asked. Of two, the newer hop counts.
fn ask(hops: &BTreeMap<HopNumber, HopEntry>, missing: &mut Missing) {
    let Ticket { key, is_late, .. } = missing.ticket;
    let brings = |hop: &HopEntry| hop.side == Side::Destination && hop.terms.carries(key.colour, is_late);
    let Some((&parent, _)) = hops.iter().rfind(|(_, hop)| brings(hop)) else { return };
    let before = missing.asked_on.replace(parent);
    if before != Some(parent) {
        before.into_iter().for_each(|before| tell(hops, before, Ask::Withdraw(key)));
        tell(hops, parent, Ask::Want(missing.ticket));
    }
}

impl Node {
    pub(crate) fn agent_memory(&self) -> u64 {
        *self.memory_bytes
    }

    fn memory_part(&self) -> u64 {
        self.agent_memory() / PART_OF_MEMORY / (Arc::strong_count(&self.memory_bytes) as u64 - 1).max(1)
    }

    fn limited(&self, sizes: Sizes) -> Sizes {
        let most = self.memory_part();
        Sizes { window_bytes: sizes.window_bytes.min(most), cache_bytes: sizes.cache_bytes.min(most), ..sizes }
    }

    /// Destinations that are out of step each keep a window of their own at the source. Where that takes too much, they share one part of its memory.
    pub(crate) fn sizes(&self) -> Sizes {
        let state = self.state.lock();
        let (sizes, part) = (self.limited(state.sizes), self.memory_part());
        let most = if state.publisher.live_bytes() > 2 * part { part / state.ends.len().max(1) as u64 } else { part };
        Sizes { window_bytes: sizes.window_bytes.min(most), ..sizes }
    }

    /// What one hop may hold for its child, and its terms.
    pub(crate) fn allowance(&self, hop: HopNumber) -> (u64, Arc<HopTerms>) {
        let hops = &self.state.lock().hops;
        let children = hops.values().filter(|hop| hop.side == Side::Source).count().max(1);
        (self.memory_part() / children as u64, hops.get(&hop).map(|hop| hop.terms.clone()).unwrap_or_default())
    }

    fn change_hops<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let state = &mut *self.state.lock();
        let result = change(state);
        let most = |size: fn(&HopTerms) -> u64| state.hops.values().map(|hop| size(&hop.terms)).max().unwrap_or(0);
        if !state.hops.is_empty() {
            state.sizes = Sizes {
                bytes_per_s: most(|terms| terms.rate_bps.0 / 8),
                window_bytes: most(|terms| terms.window_bytes),
                cache_bytes: most(|terms| terms.cache_bytes),
            };
        }
        let mut missing = Vec::from_iter(state.store.missing());
        missing.sort_by_key(|it| it.ticket.rank);
        missing.into_iter().for_each(|missing| ask(&state.hops, missing));
        self.routes_changed.send_replace(());
        result
    }

    pub(crate) fn add_hop(&self, hop: HopEntry) -> HopNumber {
        self.change_hops(|state| {
            state.hops_so_far += 1;
            state.hops.insert(state.hops_so_far, hop);
            state.hops_so_far
        })
    }

    pub(crate) fn set_terms(&self, hop: HopNumber, terms: &HopTerms) {
        if self.state.lock().hops.get(&hop).is_some_and(|hop| *hop.terms != *terms) {
            self.change_hops(|state| state.hops.get_mut(&hop).map(|hop| hop.terms = terms.clone().into()));
        }
    }

    pub(crate) fn remove_hop(&self, hop: HopNumber) {
        self.change_hops(|state| state.hops.remove(&hop));
    }

    pub(crate) fn want(&self, ticket: Ticket, waiter: Option<&Arc<Outbox>>) -> Arc<Slot> {
        let State { hops, store, .. } = &mut *self.state.lock();
        let (slot, missing) = store.slot(ticket, waiter);
        missing.into_iter().for_each(|missing| ask(hops, missing));
        slot
    }

    pub(crate) fn fill(&self, key: Key, bytes: Bytes) {
        let State { store, sizes, .. } = &mut *self.state.lock();
        store.fill(key, bytes, self.limited(*sizes).cache_bytes);
    }

    pub(crate) fn publish(&self, parcel: &Parcel, rank: u32, repeats: &mut Repeats) -> Arc<Slot> {
        let State { store, publisher, sizes, .. } = &mut *self.state.lock();
        let Sizes { window_bytes, cache_bytes, .. } = self.limited(*sizes);
        publisher.publish((parcel, rank), (repeats, window_bytes), (store, cache_bytes))
    }

    /// The source's end of a tunnel takes its connections until it drops the receiver.
    pub(crate) fn add_end(&self, label: Label, connections: UnboundedSender<Channel>) {
        let ends = &mut self.state.lock().ends;
        ends.retain(|_, end| !end.is_closed());
        ends.insert(label, connections);
        self.routes_changed.send_replace(());
    }

    /// `None` while there is no way, or the hop that it has come `from` is not for its destination.
    pub(crate) fn onward(&self, label: Label, from: Option<HopNumber>) -> Option<Onward> {
        let state = self.state.lock();
        let lists = |hop: &HopEntry| hop.terms.branches.contains(&label.branch);
        from.is_none_or(|from| state.hops.get(&from).is_some_and(lists)).then_some(())?;
        let end = state.ends.get(&label).filter(|end| !end.is_closed()).cloned().map(Onward::End);
        let parent = state.hops.iter().rfind(|(_, hop)| hop.side == Side::Destination && lists(hop));
        end.or(parent.map(|(number, hop)| Onward::Parent(*number, hop.session.clone())))
    }
}
