//! Decides which of the transfers whose trees overlap goes first.

use std::collections::BTreeSet;

use spanlease_model::{Time, refusal::Refusal};
use uuid::Uuid;

use super::BrokerState;
use crate::task::Task;

impl BrokerState {
    /// Names the oldest transfer that `matters`, of those that cannot run beside this one.
    fn find_overlap(&self, task: &Task, matters: impl Fn(&Task) -> bool) -> Option<String> {
        task.trees().iter().find_map(|tree| {
            let other = self.records.in_conflict_with(tree).find(|other| other.id != task.id && matters(other))?;
            Some(task.overlap_with(other, tree.endpoint))
        })
    }

    /// Refuses a transfer if it and another would need their turns at once, and a booked deadline hangs on that.
    pub fn check_overlap(&self, task: &Task, now: Time) -> Result<(), Refusal> {
        let clashes = |other: &Task| !other.is_final() && (task.may_delay(other, now) || other.may_delay(task, now));
        let Some(overlap) = self.find_overlap(task, clashes) else { return Ok(()) };
        let detail = format!(
            "it cannot run beside {overlap}, and one of the two is booked to start before the other is due to end; \
             choose another time or directory"
        );
        Err(Refusal { detail, ..Refusal::default() })
    }

    /// The transfer that a new one would have to wait for, if it is to begin now.
    pub(super) fn first_in_line(&self, task: &Task, now: Time) -> Option<String> {
        let at_work = |other: &Task| other.wants_turn(now) || (other.has_turn() && !other.is_final());
        (task.takes_turns() && now >= task.start()).then(|| self.find_overlap(task, at_work)).flatten()
    }

    /// Those that were promised a deadline go first, and otherwise the older ones. Call it before grants are issued.
    pub(super) fn take_turns(&mut self, awake: &[Uuid], now: Time) {
        let waiting = self.records.tasks(awake).filter(|task| task.wants_turn(now));
        let mut line: Vec<_> =
            waiting.map(|task| (!(task.is_booked() && task.deadline().is_some()), task.id)).collect();
        line.sort_unstable();
        let mut ahead = BTreeSet::new();
        for (_, id) in line {
            let Some(task) = self.records.get(id).and_then(|record| record.tasks().first()) else { continue };
            let overlap = self.find_overlap(task, |other| other.has_turn() || ahead.contains(&other.id));
            // One that is paused while it waits keeps nobody else waiting.
            if overlap.is_none() || !task.status.held_back {
                ahead.insert(id);
            }
            self.records.edit_tasks([&id], |task| task.wait_behind(overlap.clone(), now));
        }
    }
}
