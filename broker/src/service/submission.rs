//! What creating a task of any kind goes through: its idempotency key, its endpoints, and the limits on where it writes.

use chrono::Utc;
use serde::Serialize;
use spanlease_control::{AgentState, End, Header, Record, TenantRef};
use spanlease_model::{EndpointRef, RootedPath, Time};
use spanlease_planner::new_id;
use spanlease_store::Store;
use uuid::Uuid;

use super::{destinations, ends, idempotency::IdempotencyKey, inboxes};
use crate::{
    Account, Result,
    error::missing,
    plan::{Plan, PlanTransaction, find_record, overloaded},
};

/// A create that has not been seen before, with the planning lock and its endpoints.
pub(super) struct Submission {
    pub(super) planning: PlanTransaction,
    /// The id that the new record must have.
    pub(super) id: Uuid,
    pub(super) tenant: TenantRef,
    pub(super) ends: Vec<End>,
    /// When the request came, before it waited for the lock.
    pub(super) at: Time,
}

impl Submission {
    pub(super) fn pair(&self) -> [End; 2] {
        [self.ends[0].clone(), self.ends[1].clone()]
    }

    /// Notes what the host allows, if the destination is an inbox. It is read under the lock that changes to it take.
    pub(super) async fn enter_inbox(&mut self, path: &RootedPath, deletes: bool) -> Result<()> {
        let end = &mut self.ends[1];
        if end.host.is_some() {
            end.allowed = inboxes::check_path(&mut self.planning.transaction, self.tenant.id, end, path).await?;
        }
        Ok(end.check_deletion(deletes)?)
    }

    pub(super) fn header(&self, account: Account) -> Header {
        Header::new(self.id, self.tenant.clone(), account == Account::Operator, self.pair(), self.at)
    }

    /// Those of its two endpoints.
    pub(super) async fn agents(&mut self) -> Result<Vec<AgentState>> {
        let endpoints = [self.ends[0].endpoint, self.ends[1].endpoint];
        self.planning.agents(&endpoints).await
    }
}

/// Returns the record that an earlier request with this key made, or else what `create` adds to the state.
/// That runs only for a request that is new, so a repeat succeeds even after its deadline.
pub(super) async fn submit(
    store: &Store,
    plan: &Plan,
    (account, key): (Account, IdempotencyKey),
    request: &(impl Serialize + Sync),
    (endpoints, to_inbox): (&[&EndpointRef], bool),
    create: impl AsyncFnOnce(&mut Submission) -> Result<()>,
) -> Result<Record> {
    let (at, _turn) = (Utc::now(), plan.queue_submission().await?);
    let mut transaction = store.begin().await?;
    if let Some(id) = key.claim(&mut transaction, account, request).await? {
        return find_record(&mut transaction, account, id).await?.ok_or_else(|| missing("task", id));
    }
    let (tenant, ends) = ends::find_all(&mut transaction, account, endpoints, to_inbox).await?;
    let id = new_id(at, &mut rand::rng());
    key.remember(&mut transaction, account, &id).await?;
    let mut submission = Submission { planning: plan.begin_within(transaction).await?, id, tenant, ends, at };
    if submission.planning.is_overloaded {
        return Err(overloaded());
    }
    create(&mut submission).await?;
    let mut planning = submission.planning;
    let record = planning.state.record(id).cloned().ok_or_else(|| missing("task", id))?;
    if let Some((end, path)) = record.destination() {
        inboxes::check_path(&mut planning.transaction, record.tenant().id, end, path).await?;
        // An atomic copy is staged beside its destination.
        let atomic = record.as_transfer().is_some_and(|transfer| transfer.spec().options.atomic);
        if let Some((parent, _)) = path.split_last().filter(|_| atomic) {
            inboxes::check_path(&mut planning.transaction, record.tenant().id, end, &parent).await?;
        }
    }
    destinations::check(&mut planning.transaction, record.tenant().id, &record.receivers()).await?;
    // A transfer's dry run has a scan to do, and is followed like any transfer.
    if !record.is_dry_run() || matches!(record, Record::Transfer(_)) {
        planning.commit().await?;
    }
    Ok(record)
}
