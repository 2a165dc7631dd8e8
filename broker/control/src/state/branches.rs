//! Keeps a transfer that goes along trees in step with its branches, each of which is a record of its own.

use std::collections::BTreeSet;

use spanlease_model::{Time, problem::Failure, refusal::Refusal};
use uuid::Uuid;

use super::{BrokerState, tree_locks};
use crate::{
    agents::AgentState,
    record::Record,
    task::Reconcile,
    transfer::{BranchStatus, Transfer},
};

impl BrokerState {
    /// The transfers with branches that these records are, or are part of.
    fn parents(&self, ids: &[Uuid]) -> BTreeSet<Uuid> {
        let transfers = ids.iter().filter_map(|id| self.records.transfer(*id));
        let parents = transfers.map(|it| it.spec().part_of.unwrap_or(it.header().id));
        parents.filter(|id| !self.branches_of(*id).is_empty()).collect()
    }

    pub(super) fn branches_of(&self, id: Uuid) -> Vec<Uuid> {
        self.records.transfer(id).map(Transfer::branch_ids).unwrap_or_default()
    }

    /// A step looks at all of a transfer's records or at none. Oldest first.
    pub(super) fn with_relatives(&self, ids: Vec<Uuid>) -> Vec<Uuid> {
        let relatives =
            self.parents(&ids).into_iter().flat_map(|parent| self.branches_of(parent).into_iter().chain([parent]));
        Vec::from_iter(BTreeSet::from_iter(relatives.filter(|id| self.records.get(*id).is_some()).chain(ids)))
    }

    fn report_to(&mut self, parent: Uuid, now: Time) {
        let status = |id| self.records.transfer(id).map(BranchStatus::of);
        let statuses = self.branches_of(parent).into_iter().map(status).collect();
        if let Some(parent) = self.records.edit_transfer(parent) {
            parent.on_branches(statuses, now);
        }
    }

    /// For the transfers that these records are, or are part of.
    pub(super) fn follow_branches(&mut self, ids: &[Uuid], now: Time) {
        for parent in self.parents(ids) {
            self.report_to(parent, now);
            for (id, offer) in self.records.transfer(parent).map(Transfer::offers).unwrap_or_default() {
                if let Some(branch) = self.records.edit_transfer(id) {
                    branch.follow_parent(offer, now);
                }
            }
            self.report_to(parent, now);
        }
    }

    /// Adds a transfer that goes along trees, and its branches. It is refused whole if any of them is.
    pub(super) fn submit_branches(
        &mut self,
        parent: Transfer,
        agents: Option<&[AgentState]>,
        now: Time,
    ) -> Result<(), Failure> {
        agents.map_or(Ok(()), |agents| parent.check_members(agents, now))?;
        let (id, branches) = (parent.header().id, parent.make_branches(&mut self.context.rng, now));
        self.records.add(Record::Transfer(parent.into()));
        let room = self.claim_tenure(id);
        let refusal = branches.into_iter().map(|branch| self.add_branch(branch, now)).fold(room, Result::and).err();
        if let (Some(refusal), Some(parent)) = (refusal, self.records.edit_transfer(id)) {
            parent.refuse(refusal, now);
        }
        self.follow_branches(&[id], now);
        if let Some(parent) = self.records.edit_transfer(id).filter(|it| it.awaits_admission()) {
            parent.decide(&mut self.context, now);
        }
        self.follow_branches(&[id], now);
        Ok(())
    }

    fn add_branch(&mut self, mut branch: Transfer, now: Time) -> Result<(), Refusal> {
        let (id, overlap) = (branch.header().id, tree_locks::check_overlap(&self.records, &branch, now));
        branch.task_mut().note_submission(now);
        branch.queue_behind(tree_locks::first_in_queue(&self.records, &branch, now).as_deref(), now);
        self.records.add(Record::Transfer(branch.into()));
        overlap.and(self.claim_tenure(id))
    }
}
