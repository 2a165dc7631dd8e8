//! The booked load on one resource: its step function, and the latest changes, which are applied only when needed.
//!
//! Most of a path's resources are far from full. For those an upper bound answers every question, and changes that a
//! trial makes and takes back cancel out before they reach the tree.

use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use crate::step_function::{Change, Layer, StepFunction};

const MOST_PENDING: usize = 512;

#[derive(Debug, Default)]
struct State {
    steps: StepFunction,
    pending: Vec<Change>,
    /// By layer, the most by which the pending changes raise any moment.
    rise: [u64; 2],
}

impl State {
    fn flush(&mut self) {
        self.pending.sort_unstable_by_key(|(at, _)| *at);
        self.pending.dedup_by(|(at, change), (kept_at, kept)| {
            at == kept_at && {
                *kept = [0, 1].map(|layer| kept[layer] + change[layer]);
                true
            }
        });
        self.pending.retain(|(_, change)| *change != [0; 2]);
        self.steps.apply(&self.pending);
        self.pending.clear();
        self.rise = [0; 2];
    }
}

#[derive(Debug, Default)]
pub(crate) struct Load(Mutex<State>);

impl Load {
    /// Adds a rate in each of some spans that do not overlap. A negative rate takes back what was added.
    pub(crate) fn add(&mut self, spans: impl Iterator<Item = (i64, i64, i64)>, firm: bool) {
        let (state, mut rise) = (self.0.get_mut(), 0);
        let layers = |rate: i64| [rate, if firm { rate } else { 0 }];
        for (start, end, rate) in spans {
            state.pending.extend([(start, layers(rate)), (end, layers(-rate))]);
            rise = rise.max(rate);
        }
        state.rise = [0, 1].map(|layer| state.rise[layer] + layers(rise)[layer] as u64);
        if state.pending.len() > MOST_PENDING {
            state.flush();
        }
    }

    pub(crate) fn steps(&self) -> MappedMutexGuard<'_, StepFunction> {
        let mut state = self.0.lock();
        if !state.pending.is_empty() {
            state.flush();
        }
        MutexGuard::map(state, |state| &mut state.steps)
    }

    /// Whether more than `most` is booked at any time at all.
    pub(crate) fn ever_exceeds(&self, layer: Layer, most: u64) -> bool {
        let state = self.0.lock();
        let bound = state.steps.highest(layer) + state.rise[layer as usize];
        drop(state);
        bound > most && self.steps().highest(layer) > most
    }

    pub(crate) fn exceeds(&self, from: i64, to: i64, layer: Layer, most: u64) -> bool {
        self.ever_exceeds(layer, most) && self.steps().peak(from, to, layer) > most
    }
}
