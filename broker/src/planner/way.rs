//! The resources that a task draws on along one path, and what is free of them at one time.

use std::sync::Arc;

use spanlease_model::{
    Rate,
    grant::{STANDBY_RATE, reverse_of},
    topology::Hop,
};
use uuid::Uuid;

/// The least that is ever allocated on a path.
pub(super) const LEAST_RATE: Rate = Rate(80_000);
/// The capacity of a resource that sets no limit.
pub(super) const UNLIMITED: u64 = u64::MAX;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Resource {
    Link(Hop),
    /// The part of a link that transfers' data may be promised. The rest stays open for the acknowledgements of
    /// transfers going the other way, which a full link would otherwise shut out.
    Data(Hop),
    /// The part of a link that transfers with no deadline may book.
    Floors(Hop),
    /// An endpoint's declared rate, out if `true` and otherwise in.
    Gateway(Uuid, bool),
    /// The rate that is assumed of it if none is declared, which binds transfers alone.
    Storage(Uuid, bool),
    /// All of a tenant's tasks together.
    Quota(Uuid),
}

/// A resource's place in the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Slot(pub(super) usize);

/// How much of a resource a forward rate takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Draw {
    Full,
    Acks,
    /// What a reservation takes of [`Resource::Data`], so that it narrows that in step with the link.
    DataPart,
    /// The two paths of a protected reservation carry one flow between them.
    Half,
}

impl Draw {
    pub(super) fn of(self, rate: Rate) -> u64 {
        match self {
            Self::Full => rate.0,
            Self::Acks => reverse_of(rate).0,
            Self::DataPart => rate.0 / 51 * 50,
            Self::Half => rate.0 / 2,
        }
    }

    /// A forward rate that takes no more than `room`, and within a few bits of the highest.
    pub(super) fn reach(self, room: u64) -> Rate {
        Rate(match self {
            Self::Full => room,
            Self::Acks if room < STANDBY_RATE.0 => 0,
            Self::Acks => room.saturating_mul(50),
            Self::DataPart => (room / 50).saturating_mul(51).saturating_add(50),
            Self::Half => room.saturating_mul(2),
        })
    }
}

/// Whose traffic a way carries.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Owner {
    pub(crate) tenant: Uuid,
    pub(crate) source: Uuid,
    pub(crate) destination: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Traffic {
    Transfer,
    /// The booked floor of a transfer with no deadline.
    Floor,
    /// The same rate each way.
    Reservation,
    Protected,
}

/// One path of one task.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Way {
    /// The allocation's id.
    pub(crate) id: Uuid,
    pub(super) draws: Arc<[(Slot, Draw)]>,
    pub(super) hops: usize,
    /// The most that it is thought to carry.
    pub(crate) cap: Rate,
}

impl Way {
    pub(crate) fn capped(&self, cap: Rate) -> Self {
        Self { cap: cap.min(self.cap), ..self.clone() }
    }

    pub(super) fn slots(&self) -> impl Iterator<Item = Slot> {
        self.draws.iter().map(|(slot, _)| *slot)
    }
}

/// The slots of all these ways, in order and once each.
pub(super) fn slots_of<'a>(ways: impl IntoIterator<Item = &'a Way>) -> Vec<Slot> {
    let mut slots: Vec<Slot> = ways.into_iter().filter(|way| !way.cap.is_zero()).flat_map(Way::slots).collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}

/// What is free of each resource at one time, by slot.
#[derive(Clone, Debug)]
pub(crate) struct Free(pub(super) Vec<u64>);

impl Free {
    /// The highest forward rate, up to `most`, to which a way that already holds `held` can be raised.
    pub(crate) fn reach(&self, way: &Way, held: Rate, most: Rate) -> Rate {
        let limits = way.draws.iter().map(|(slot, draw)| draw.reach(self.0[slot.0].saturating_add(draw.of(held))));
        let reach = limits.fold(most, Rate::min);
        if reach < LEAST_RATE.max(held) { held.min(most) } else { reach }
    }

    /// Records that a way has gone from `held` up to `rate`.
    pub(crate) fn take(&mut self, way: &Way, held: Rate, rate: Rate) {
        for (slot, draw) in way.draws.iter().filter(|_| rate > held) {
            if self.0[slot.0] != UNLIMITED {
                self.0[slot.0] = self.0[slot.0].saturating_sub(draw.of(rate) - draw.of(held));
            }
        }
    }

    /// Raises one of `rates` as far as `most` and a cap on their sum allow.
    pub(super) fn raise(&mut self, ways: &[Way], rates: &mut [Rate], index: usize, most: Rate, total: Rate) {
        let (way, held) = (&ways[index], rates[index]);
        let most = most.min(way.cap).min(held + total.saturating_sub(rates.iter().copied().sum()));
        if most > held {
            rates[index] = self.reach(way, held, most);
            self.take(way, held, rates[index]);
        }
    }

    /// Raises `rates`, one way after another, as far as the ways' caps and a cap on their sum allow.
    pub(super) fn fill(&mut self, ways: &[Way], rates: &mut [Rate], total: Rate) {
        (0..ways.len()).for_each(|index| self.raise(ways, rates, index, Rate::MAX, total));
    }

    /// The slots that keep a way that holds `held` from carrying noticeably more.
    pub(super) fn blockers(&self, way: &Way, held: Rate) -> impl Iterator<Item = Slot> {
        let blocks = move |(slot, draw): &&(Slot, Draw)| self.0[slot.0] < draw.of(held + LEAST_RATE) - draw.of(held);
        way.draws.iter().filter(blocks).map(|(slot, _)| *slot)
    }
}
