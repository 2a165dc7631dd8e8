//! What creating a task of any kind goes through: its idempotency key, its endpoints, and the limits on where it writes.

use chrono::Utc;
use serde::Serialize;
use spanlease_api_types::transfer::Location;
use spanlease_control::{AgentState, End, Header, Record, TenantRef};
use spanlease_model::{EndpointRef, Time, labels::Labels, options::CopyOptions};
use spanlease_planner::new_id;
use spanlease_store::{self as store, Store};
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
    /// Nothing is to be stored.
    pub(super) dry_run: bool,
}

impl Submission {
    /// For each destination that is an inbox, notes what its host allows at the path there.
    pub(super) async fn enter_inboxes(
        &mut self,
        places: &[Location],
        options: &CopyOptions,
        verifies: bool,
    ) -> Result<()> {
        for (end, place) in self.ends[1..].iter_mut().zip(places) {
            inboxes::enter(&mut self.planning.transaction, self.tenant.id, end, &place.path, (options, verifies))
                .await?;
        }
        Ok(())
    }

    /// The last `via` of its endpoints are relays.
    pub(super) fn header(&self, account: Account, via: usize, labels: &Labels) -> Result<Header> {
        let header = ends::header((self.id, self.tenant.clone()), account, (&self.ends, via), self.at)?;
        Ok(Header { labels: labels.clone(), ..header })
    }

    pub(super) async fn agents(&mut self) -> Result<Vec<AgentState>> {
        self.planning.agents_for(self.tenant.id, &self.ends).await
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
    let revision = store::planner::revisions(&mut transaction).await?.settings;
    let (mut tenant, mut ends) = ends::find_all(&mut transaction, account, endpoints, to_inbox).await?;
    let id = new_id(at, &mut rand::rng());
    key.remember(&mut transaction, account, &id).await?;
    let mut planning = plan.begin_within(transaction).await?;
    // An endpoint may have been moved or removed while this waited for the lock.
    if planning.state.settings().revision != revision {
        (tenant, ends) = ends::find_all(&mut planning.transaction, account, endpoints, to_inbox).await?;
    }
    let mut submission = Submission { planning, id, tenant, ends, at, dry_run: false };
    if submission.planning.is_overloaded {
        return Err(overloaded());
    }
    create(&mut submission).await?;
    let mut planning = submission.planning;
    let record = planning.state.record(id).cloned().ok_or_else(|| missing("task", id))?;
    destinations::check(&mut planning.transaction, record.tenant().id, &record.receivers()).await?;
    // A transfer's dry run has a scan to do, and is followed like any transfer.
    if !submission.dry_run && (!record.is_dry_run() || matches!(record, Record::Transfer(_))) {
        planning.require_circuits()?;
        planning.commit().await?;
    }
    Ok(record)
}
