//! The resources that a task uses along one path, and what is free of them at one time.

use std::{collections::BTreeMap, sync::Arc};

use spanlease_model::{
    Rate,
    rates::{STANDBY_RATE, reverse_of},
    topology::Hop,
};
use uuid::Uuid;

/// The least that is ever allocated on a path.
pub(crate) const LEAST_RATE: Rate = Rate(80_000);
/// The capacity of a resource that sets no limit.
pub(crate) const UNLIMITED: u64 = u64::MAX;
/// The capacity of a resource that is shared by time.
pub(crate) const WHOLE: u64 = 100_000_000_000;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Resource {
    Link(Hop),
    /// The part of a link that transfers' data may be promised. The rest stays open for the acknowledgements of
    /// transfers going the other way, which a full link would otherwise shut out.
    Data(Hop),
    /// The part of a link that transfers with no deadline may book.
    Floors(Hop),
    /// What a link's carrier can give.
    Circuit(Hop),
    /// An endpoint's declared rate, out if `true` and otherwise in.
    Gateway(Uuid, bool),
    /// The time of a machine's processors, which all endpoints on it share.
    Host(Uuid),
    /// The time of a file system or a bucket, likewise.
    Volume(Uuid),
    /// What an endpoint's agents may fill with data in flight.
    Memory(Uuid),
    /// The part of an endpoint's time that transfers with no deadline may book.
    EndpointFloors(Uuid),
    /// All of a tenant's tasks together.
    Quota(Uuid),
}

impl Resource {
    /// Whether only bookings are held to it, and not spare capacity.
    pub(crate) fn is_for_floors(&self) -> bool {
        matches!(self, Self::Floors(_) | Self::EndpointFloors(_))
    }

    /// Whether a task takes a part of [`WHOLE`] of it, and not a rate.
    pub(crate) fn is_time_shared(&self) -> bool {
        matches!(self, Self::Host(_) | Self::Volume(_) | Self::Memory(_))
    }
}

/// A resource's place in the calendar.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Slot(pub(crate) usize);

/// How much of a resource a forward rate takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Usage {
    Full,
    Acks,
    /// What a reservation takes of [`Resource::Data`], so that it narrows that in step with the link.
    DataPart,
    /// The two paths of a protected reservation carry one flow between them.
    Half,
    /// It takes the whole resource at this rate, which depends on its files as much as on its bytes.
    AllAt(Rate),
    /// A tree crosses it so many times, and its acknowledgements so many.
    Times(u16, u16),
}

impl Usage {
    pub(crate) fn of(self, rate: Rate) -> u64 {
        match self {
            Self::Full => rate.0,
            Self::Acks => reverse_of(rate).0,
            Self::DataPart => rate.0 / 51 * 50,
            Self::Half => rate.0 / 2,
            Self::Times(full, acks) => {
                u64::from(full).saturating_mul(rate.0).saturating_add(u64::from(acks) * reverse_of(rate).0)
            }
            // Bounded, so that sums stay in range after a figure has fallen far below a booking.
            Self::AllAt(full) => ((rate.0 as f64 / full.0 as f64).min(64.0) * WHOLE as f64) as u64,
        }
    }

    /// Both together. Only those of transfers are ever added.
    fn plus(self, other: Self) -> Self {
        let times = |usage| match usage {
            Self::Times(full, acks) => (full, acks),
            Self::Acks => (0, 1),
            _ => (1, 0),
        };
        match (self, other) {
            (Self::AllAt(a), Self::AllAt(b)) => {
                Self::AllAt(Rate((1.0 / (1.0 / a.0 as f64 + 1.0 / b.0 as f64)) as u64 + 1))
            }
            _ => Self::Times(times(self).0 + times(other).0, times(self).1 + times(other).1),
        }
    }

    /// How much more it takes for each further bit a second.
    pub(crate) fn slope(self) -> f64 {
        match self {
            Self::Acks => 1.0 / 50.0,
            Self::AllAt(full) => WHOLE as f64 / full.0 as f64,
            Self::Times(full, acks) => f64::from(full) + f64::from(acks) / 50.0,
            Self::Full | Self::DataPart | Self::Half => 1.0,
        }
    }

    /// A forward rate that takes no more than `room`, and within a few bits of the highest.
    pub(crate) fn highest_rate(self, room: u64) -> Rate {
        Rate(match self {
            Self::Full => room,
            Self::Acks if room < STANDBY_RATE.0 => 0,
            Self::Acks => room.saturating_mul(50),
            Self::DataPart => (room / 50).saturating_mul(51).saturating_add(50),
            Self::Half => room.saturating_mul(2),
            Self::Times(full, acks) => {
                let (full, acks) = (u64::from(full), u64::from(acks));
                let beside_least_acks =
                    room.checked_sub(acks * STANDBY_RATE.0).map(|rest| rest.checked_div(full).unwrap_or(u64::MAX));
                (room / (50 * full + acks)).saturating_mul(50).min(beside_least_acks.unwrap_or(0))
            }
            Self::AllAt(_) if room == UNLIMITED => room,
            Self::AllAt(full) => (room as f64 / WHOLE as f64 * full.0 as f64) as u64,
        })
    }
}

/// Whose traffic a path carries.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    pub tenant: Uuid,
    pub source: Uuid,
    pub destination: Uuid,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    Transfer,
    /// The booked floor of a transfer with no deadline.
    Floor,
    /// The same rate each way.
    Reservation,
    Protected,
}

/// What one task's rate on one path takes of each resource.
#[derive(Clone, Debug, PartialEq)]
pub struct PathDemand {
    /// The allocation's id.
    pub id: Uuid,
    pub(crate) usages: Arc<[(Slot, Usage)]>,
    pub(crate) hops: usize,
    /// The most that it is thought to carry.
    pub cap: Rate,
}

impl PathDemand {
    /// For a tree, which has the same rate on all these paths at once.
    pub fn combined<'a>(id: Uuid, parts: impl IntoIterator<Item = &'a Self>) -> Self {
        let (mut usages, mut hops) = (BTreeMap::<Slot, Usage>::new(), 0);
        for part in parts {
            hops += part.hops;
            for &(slot, usage) in part.usages.iter() {
                usages.entry(slot).and_modify(|sum| *sum = sum.plus(usage)).or_insert(usage);
            }
        }
        Self { id, usages: usages.into_iter().collect(), hops, cap: Rate::MAX }
    }

    pub fn capped(&self, cap: Rate) -> Self {
        Self { cap: cap.min(self.cap), ..self.clone() }
    }

    pub fn slots(&self) -> impl Iterator<Item = Slot> {
        self.usages.iter().map(|(slot, _)| *slot)
    }
}

/// The slots of all these paths, in order and once each.
pub(crate) fn slots_of<'a>(paths: impl IntoIterator<Item = &'a PathDemand>) -> Vec<Slot> {
    let mut slots: Vec<Slot> =
        paths.into_iter().filter(|path| !path.cap.is_zero()).flat_map(PathDemand::slots).collect();
    slots.sort_unstable();
    slots.dedup();
    slots
}

/// What is free of each resource at one time, by slot.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct FreeCapacity(pub(crate) Vec<u64>);

impl FreeCapacity {
    /// The highest forward rate, up to `most`, to which a path that already holds `held` can be raised.
    pub fn highest_rate(&self, path: &PathDemand, held: Rate, most: Rate) -> Rate {
        let limits =
            path.usages.iter().map(|(slot, usage)| usage.highest_rate(self.0[slot.0].saturating_add(usage.of(held))));
        let highest_rate = limits.fold(most, Rate::min);
        if highest_rate < LEAST_RATE.max(held) { held.min(most) } else { highest_rate }
    }

    /// Records that a path has gone from `held` up to `rate`.
    pub fn take(&mut self, path: &PathDemand, held: Rate, rate: Rate) {
        for (slot, usage) in path.usages.iter().filter(|_| rate > held) {
            if self.0[slot.0] != UNLIMITED {
                self.0[slot.0] = self.0[slot.0].saturating_sub(usage.of(rate) - usage.of(held));
            }
        }
    }

    /// Raises one of `rates` as far as `most` and a cap on their sum allow.
    pub(crate) fn raise(&mut self, paths: &[PathDemand], rates: &mut [Rate], index: usize, most: Rate, total: Rate) {
        let (path, held) = (&paths[index], rates[index]);
        let most = most.min(path.cap).min(held + total.saturating_sub(rates.iter().copied().sum()));
        if most > held {
            rates[index] = self.highest_rate(path, held, most);
            self.take(path, held, rates[index]);
        }
    }

    /// Raises `rates`, one path after another, as far as the paths' caps and a cap on their sum allow.
    pub(crate) fn fill(&mut self, paths: &[PathDemand], rates: &mut [Rate], total: Rate) {
        (0..paths.len()).for_each(|index| self.raise(paths, rates, index, Rate::MAX, total));
    }

    /// Takes all that these paths can carry, best first, and returns their sum.
    pub fn take_all(&mut self, paths: &[PathDemand]) -> Rate {
        let mut rates = vec![Rate::ZERO; paths.len()];
        self.fill(paths, &mut rates, Rate::MAX);
        rates.into_iter().sum()
    }

    /// The slots that keep a path that holds `held` from carrying noticeably more.
    pub fn blockers(&self, path: &PathDemand, held: Rate) -> impl Iterator<Item = Slot> {
        let blocks = move |(slot, usage): &&(Slot, Usage)| {
            self.0[slot.0] < (usage.of(held + LEAST_RATE) - usage.of(held)).max(1)
        };
        path.usages.iter().filter(blocks).map(|(slot, _)| *slot)
    }
}
