//! What endpoints can do: measured by their agents, refined by their transfers, or declared by an operator.
//!
//! An endpoint's figures are stored in the same transaction as the transfer that changed them.

mod endpoint;
mod history;

use std::collections::{BTreeMap, HashMap};

use spanlease_model::capacity::Figure;
use uuid::Uuid;

pub use self::endpoint::EndpointCapacity;
pub(crate) use self::endpoint::Sample;
use crate::settings::EndpointLimits;

/// Every endpoint's, with a copy of each from before its first change, so that changes can be saved or taken back.
#[derive(Default)]
pub(crate) struct Capacities {
    /// Each with its measured figures, in the order of [`Figure::ALL`]. Every booking reads them.
    all: HashMap<Uuid, (EndpointCapacity, [u64; Figure::ALL.len()])>,
    before: BTreeMap<Uuid, EndpointCapacity>,
    unknown: EndpointCapacity,
}

impl Capacities {
    pub(crate) fn get(&self, endpoint: Uuid) -> &EndpointCapacity {
        self.all.get(&endpoint).map_or(&self.unknown, |(capacity, _)| capacity)
    }

    /// Whatever an operator has declared.
    pub(crate) fn measured(&self, endpoint: Uuid, figure: Figure) -> u64 {
        match self.all.get(&endpoint) {
            Some((_, figures)) => figures[figure as usize],
            None => self.unknown.figure(figure, EndpointLimits::default()).planned,
        }
    }

    /// Returns whether the bookings at this endpoint have to be counted again. A small rise can wait.
    pub(crate) fn load(&mut self, endpoint: Uuid, capacity: EndpointCapacity) -> bool {
        let figures = Figure::ALL.map(|figure| capacity.figure(figure, EndpointLimits::default()).planned);
        let moved = Figure::ALL.into_iter().zip(figures).any(|(figure, new)| {
            let old = self.measured(endpoint, figure);
            new < old || new > old + old / 10
        });
        let same_gateways = self.get(endpoint).gateways().eq(capacity.gateways());
        self.all.insert(endpoint, (capacity, figures));
        moved || !same_gateways
    }

    /// Returns the same as [`Self::load`].
    pub(crate) fn edit(&mut self, endpoint: Uuid, change: impl FnOnce(&mut EndpointCapacity)) -> bool {
        let (before, mut capacity) = (self.get(endpoint).clone(), self.get(endpoint).clone());
        change(&mut capacity);
        capacity != before && {
            self.before.entry(endpoint).or_insert(before);
            self.load(endpoint, capacity)
        }
    }

    pub(crate) fn changes(&self) -> impl Iterator<Item = (Uuid, &EndpointCapacity)> {
        self.before.keys().map(|endpoint| (*endpoint, self.get(*endpoint)))
    }

    pub(crate) fn commit(&mut self) {
        self.before.clear();
    }

    pub(crate) fn roll_back(&mut self) {
        std::mem::take(&mut self.before).into_iter().for_each(|(endpoint, before)| _ = self.load(endpoint, before));
    }
}
