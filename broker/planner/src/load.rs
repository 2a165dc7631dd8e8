//! The booked load on one resource: its step function, and the latest changes, which are applied only when needed.
//!
//! Most of a path's resources are far from full. For those a bound answers every question, and changes that a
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
    /// The same for lowering one.
    fall: [u64; 2],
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
        (self.rise, self.fall) = ([0; 2], [0; 2]);
    }

    /// Whether a peak is above `most`. The pending changes are applied only if they could tip the answer.
    fn exceeds(&mut self, layer: Layer, most: u64, peak: impl Fn(&StepFunction) -> u64) -> bool {
        let applied = peak(&self.steps);
        let surely = applied.saturating_sub(self.fall[layer as usize]) > most;
        if surely || applied + self.rise[layer as usize] <= most {
            return surely;
        }
        self.flush();
        peak(&self.steps) > most
    }
}

#[derive(Debug, Default)]
pub(crate) struct Load(Mutex<State>);

impl Load {
    /// Adds a rate in each of some spans that do not overlap. A negative rate takes back what was added.
    pub(crate) fn add(&mut self, spans: impl Iterator<Item = (i64, i64, i64)>, firm: bool) {
        let (state, mut rise, mut fall) = (self.0.get_mut(), 0, 0);
        let layers = |rate: i64| [rate, if firm { rate } else { 0 }];
        for (start, end, rate) in spans {
            state.pending.extend([(start, layers(rate)), (end, layers(-rate))]);
            (rise, fall) = (rise.max(rate), fall.max(-rate));
        }
        state.rise = [0, 1].map(|layer| state.rise[layer] + layers(rise)[layer] as u64);
        state.fall = [0, 1].map(|layer| state.fall[layer] + layers(fall)[layer] as u64);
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

    /// Stretches a span over every change.
    pub(crate) fn widen(&self, (first, last): (i64, i64)) -> (i64, i64) {
        let state = self.0.lock();
        let extent = state.steps.extent().into_iter().flat_map(|(first, last)| [first, last]);
        let covered = extent.chain(state.pending.iter().map(|(at, _)| *at)).all(|at| (first..=last).contains(&at));
        drop(state);
        let extent = if covered { None } else { self.steps().extent() };
        extent.map_or((first, last), |extent| (first.min(extent.0), last.max(extent.1)))
    }

    /// No more than this is booked at any time.
    pub(crate) fn upper_bound(&self, layer: Layer) -> u64 {
        let state = self.0.lock();
        state.steps.highest(layer) + state.rise[layer as usize]
    }

    /// Whether more than `most` is booked at any time at all.
    pub(crate) fn ever_exceeds(&self, layer: Layer, most: u64) -> bool {
        self.0.lock().exceeds(layer, most, |steps| steps.highest(layer))
    }

    pub(crate) fn exceeds(&self, from: i64, to: i64, layer: Layer, most: u64) -> bool {
        self.upper_bound(layer) > most && self.0.lock().exceeds(layer, most, |steps| steps.peak(from, to, layer))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pending_changes_are_applied_only_when_they_could_tip_an_answer() {
        let mut load = Load::default();
        load.add([(0, 10, 100), (20, 30, 50)].into_iter(), true);
        assert_eq!(load.steps().highest(Layer::All), 100);
        load.add([(0, 10, -20)].into_iter(), true);
        load.add([(20, 40, 10)].into_iter(), false);
        assert!(load.ever_exceeds(Layer::All, 79) && !load.ever_exceeds(Layer::All, 110));
        assert!(!load.exceeds(20, 30, Layer::Firm, 50) && load.widen((0, 40)) == (0, 40));
        assert!(!load.0.lock().pending.is_empty());
        assert!(!load.ever_exceeds(Layer::All, 80) && load.exceeds(20, 30, Layer::All, 59));
        assert_eq!(load.widen((5, 35)), (0, 40));
    }
}
