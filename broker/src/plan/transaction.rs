//! A transaction that changes the plan. A change commits together with its events, grants and meter readings.

use std::sync::Arc;

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use spanlease_api_types::{
    event::{Event, EventKind},
    network::Impact,
};
use spanlease_control::{AgentState, BrokerState, Circuit, CircuitChanges, End, FORMAT, Record, Task};
use spanlease_store::{self as store, Transaction, meters::Readings, tasks::Batch};
use uuid::Uuid;

use super::{grants, meter, records, revision, settings, state_guard::StateGuard};
use crate::{Error, Result, auth::KeyCache};

/// A record that wakes later than this is left to the reconciler's next tick.
const SOON: TimeDelta = TimeDelta::seconds(1);

/// It holds the planning lock, and has the state as it is stored. Dropping it rolls both back.
pub(crate) struct PlanTransaction {
    pub(crate) transaction: Transaction,
    pub(crate) state: StateGuard,
    /// The reconciler is behind, on whichever broker.
    pub(crate) is_overloaded: bool,
    keys: Arc<KeyCache>,
}

fn log_events(record: &Record) {
    let (task_id, tenant) = (record.id(), &record.tenant().name);
    for Event { kind, state, message, .. } in record.events() {
        match kind {
            EventKind::RateChanged | EventKind::Replanned => {
                tracing::debug!(%task_id, %tenant, %kind, %state, "{message}")
            }
            _ => tracing::info!(%task_id, %tenant, %kind, %state, "{message}"),
        }
    }
}

impl PlanTransaction {
    pub(super) fn new(transaction: Transaction, state: StateGuard, keys: Arc<KeyCache>, is_overloaded: bool) -> Self {
        Self { transaction, state, is_overloaded, keys }
    }

    pub(crate) async fn agents(&mut self, endpoints: &[Uuid]) -> Result<Vec<AgentState>> {
        if endpoints.is_empty() { Ok(Vec::new()) } else { grants::agents(&mut self.transaction, endpoints).await }
    }

    /// Those of a new task's endpoints, and of its tenant's relays.
    pub(crate) async fn agents_for(&mut self, tenant: Uuid, ends: &[End]) -> Result<Vec<AgentState>> {
        let endpoints =
            Vec::from_iter(ends.iter().chain(self.state.settings().relays_of(tenant)).map(|end| end.endpoint));
        self.agents(&endpoints).await
    }

    /// Plans again under the settings that this transaction has written.
    pub(crate) async fn replan(&mut self) -> Result<Impact> {
        store::planner::revise_settings(&mut self.transaction).await?;
        let settings = settings::load(&mut self.transaction).await?;
        Ok(self.state.reconfigure(settings, Utc::now()))
    }

    /// Stores them and plans again, if there are any. Returns whether there were.
    pub(crate) async fn save_circuits(&mut self, changes: CircuitChanges) -> Result<bool> {
        for (id, circuit) in &changes {
            let record = circuit.as_ref().map(Circuit::to_json).transpose().context("a circuit")?;
            store::circuits::save(&mut self.transaction, id, record).await?;
        }
        if !changes.is_empty() {
            self.replan().await?;
        }
        Ok(!changes.is_empty())
    }

    /// An error if its new bookings need circuits that carriers have yet to confirm, for [`super::Plan::with_carriers`].
    pub(crate) fn require_circuits(&mut self) -> Result<()> {
        let unbooked = self.state.unbooked(Utc::now());
        if unbooked.is_empty() { Ok(()) } else { Err(Error::AwaitsCarriers(unbooked)) }
    }

    /// Plans again, and then commits unless it is a dry run.
    pub(crate) async fn apply(mut self, dry_run: bool) -> Result<Impact> {
        let impact = self.replan().await?;
        if !dry_run {
            self.commit().await?;
        }
        Ok(Impact { dry_run, ..impact })
    }

    /// For a request. It waits for the disk, and wakes the reconciler if there is work to do soon.
    pub(crate) async fn commit(self) -> Result<()> {
        self.save(false).await.map(drop)
    }

    /// For the reconciler's step. A crash of the database may lose progress, which the agents then report again.
    pub(crate) async fn commit_step(self) -> Result<StateGuard> {
        self.save(true).await
    }

    async fn save(mut self, by_reconciler: bool) -> Result<StateGuard> {
        let now = Utc::now();
        self.state.conclude(now);
        let state: &BrokerState = &self.state;
        let changes: Vec<(Option<&Record>, &Record)> = state.changes().collect();
        let ring = self.keys.as_of(state.settings().revision, &mut self.transaction).await?;
        let (mut updates, mut notify, mut readings) = (Vec::new(), Vec::new(), Readings::default());
        let (mut durable, mut grants) = (!by_reconciler, store::grants::Changes::default());
        let sequences = |record: &Record| Vec::from_iter(record.tasks().map(Task::sequence));
        for &(before, after) in &changes {
            meter::read(&mut readings, before, after, now);
            durable |= !after.events().is_empty() || before.map(sequences) != Some(sequences(after));
            notify.extend(before.map(Record::id));
            grants::sign(&mut grants, ring.newest(), before, after)?;
            updates.push(records::encode(after)?);
        }
        notify.extend(grants.holders.iter().map(|holder| holder.agent_id));
        notify.extend(grants.save(&mut self.transaction).await?);
        let capacities = state
            .capacity_changes()
            .map(|(endpoint, capacity)| Ok((endpoint, capacity.to_json().context("a capacity")?)));
        let capacities = capacities.collect::<Result<Vec<_>>>()?;
        let due_soon = |record: &Record| record.is_live() && record.wakes_at(state.settings()) < now + SOON;
        if !by_reconciler && changes.iter().any(|(_, record)| due_soon(record)) {
            notify.push(store::notifications::PLAN);
        }
        let mut revision = state.revision.unwrap_or(0);
        if !changes.is_empty() || !capacities.is_empty() {
            revision::Next { revision, durable } = revision::next(revision, durable);
            let batch = Batch { revision, format: FORMAT, records: updates, notify, by_reconciler, durable };
            batch.save(&mut self.transaction).await?;
            readings.save(&mut self.transaction).await?;
            store::capacities::save(&mut self.transaction, revision, capacities).await?;
        }
        // Their bandwidth and their trees now go to others, so their agents have to stop.
        if by_reconciler && !state.set_aside().is_empty() {
            let set_aside = Vec::from_iter(state.set_aside().iter().copied());
            store::grants::delete_of_tasks(&mut self.transaction, &set_aside).await?;
        }
        self.transaction.commit().await?;
        changes.iter().for_each(|(_, record)| log_events(record));
        self.state.revision = Some(revision);
        self.state.commit(now);
        Ok(self.state)
    }
}
