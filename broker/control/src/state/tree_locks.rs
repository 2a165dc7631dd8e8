//! Decides which of the transfers whose directory trees overlap goes first.

use std::collections::BTreeSet;

use spanlease_model::{Time, refusal::Refusal};
use uuid::Uuid;

use super::records::Records;
use crate::{task::Reconcile, transfer::Transfer};

/// Names the oldest transfer that `matters`, of those that cannot run beside this one.
fn find_overlap(records: &Records, transfer: &Transfer, matters: impl Fn(&Transfer) -> bool) -> Option<String> {
    let lock = transfer.tree_lock();
    lock.trees().iter().find_map(|tree| {
        let other = records.in_conflict_with(tree).find(|other| other.header().id != lock.id() && matters(other))?;
        Some(lock.describe_overlap(other.tree_lock(), tree.endpoint))
    })
}

/// Refuses a transfer if it and another would need the lock at once, and a booked deadline hangs on that.
pub(super) fn check_overlap(records: &Records, transfer: &Transfer, now: Time) -> Result<(), Refusal> {
    let own = transfer.tree_lock();
    if !transfer.branch_ids().is_empty() {
        return Ok(());
    }
    let clashes = |other: &Transfer| {
        !other.is_final() && (own.may_delay(other.tree_lock(), now) || other.tree_lock().may_delay(own, now))
    };
    let Some(overlap) = find_overlap(records, transfer, clashes) else { return Ok(()) };
    let detail = format!(
        "it cannot run beside {overlap}, and one of the two is booked to start before the other is due to end; \
         choose another time or directory"
    );
    Err(Refusal { detail, ..Refusal::default() })
}

/// The transfer that a new one would have to wait for, if it is to begin now.
pub(super) fn first_in_queue(records: &Records, transfer: &Transfer, now: Time) -> Option<String> {
    let at_work =
        |other: &Transfer| other.tree_lock().is_wanted(now) || (other.tree_lock().is_held() && !other.is_final());
    (transfer.tree_lock().is_needed() && now >= transfer.start()).then(|| find_overlap(records, transfer, at_work))?
}

/// Tells each transfer that wants the lock whether it has to wait. Call it before grants are issued.
pub(super) fn hand_out(records: &mut Records, due: &[Uuid], now: Time) {
    let locks = due.iter().filter_map(|id| Some(records.transfer(*id)?.tree_lock()));
    let queue = BTreeSet::from_iter(locks.filter(|lock| lock.is_wanted(now)).map(|lock| lock.rank()));
    for (rank, id) in queue.into_iter().map(|rank| (rank, rank.1)) {
        let Some(transfer) = records.transfer(id) else { continue };
        let goes_first = |other: &Transfer| other.tree_lock().is_held() || other.tree_lock().is_ahead_of(rank, now);
        let overlap = find_overlap(records, transfer, goes_first);
        if let Some(transfer) = records.edit_transfer(id) {
            transfer.queue_behind(overlap.as_deref(), now);
        }
    }
}
