//! Keeps a broker's state in step with Postgres. A change and its consequences commit together.
//!
//! Every planning transaction raises the revision and stamps it on the records that it writes, so a broker reads
//! only what other brokers have changed.

mod agents;
mod meter;
mod records;
mod settings;
mod tidy;

use std::{
    ops::{Deref, DerefMut},
    sync::Arc,
};

use chrono::{TimeDelta, Utc};
use spanlease_api_types::{
    event::{Event, EventKind},
    network::Impact,
};
use spanlease_control::{AgentSnapshot, BrokerState, Record};
use spanlease_model::{Name, topology::Topology};
use sqlx::{PgConnection, Postgres, Transaction, types::Json};
use tokio::sync::{Mutex, OwnedMutexGuard};
use uuid::Uuid;

pub(crate) use self::{
    agents::{AgentRow, agents_of},
    records::{RecordRow, record},
    tidy::tidy,
};
use self::{meter::Readings, records::Batch};
use crate::{Result, auth::Keys, hub};

/// A record that wakes later than this is left to the reconciler's next tick.
const SOON: TimeDelta = TimeDelta::seconds(1);

/// The state, lent to one transaction. What that has not committed is taken back.
pub(crate) struct Lent(OwnedMutexGuard<BrokerState>);

impl Deref for Lent {
    type Target = BrokerState;
    fn deref(&self) -> &BrokerState {
        &self.0
    }
}

impl DerefMut for Lent {
    fn deref_mut(&mut self) -> &mut BrokerState {
        &mut self.0
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        if std::thread::panicking() {
            *self.0 = BrokerState::new(rand::random());
        } else {
            self.0.roll_back(Utc::now());
        }
    }
}

/// A transaction that holds the planning lock, with the state as it is stored.
pub(crate) struct Planning {
    pub(crate) transaction: Transaction<'static, Postgres>,
    pub(crate) state: Lent,
}

/// Waits for every other planning transaction, on any replica, and returns the topology.
pub(crate) async fn lock(connection: &mut PgConnection) -> Result<Topology> {
    Ok(sqlx::query_scalar::<_, Json<Topology>>("SELECT topology FROM planner FOR UPDATE")
        .fetch_one(connection)
        .await?
        .0)
}

/// Tells every broker to read its settings again. Call it before writing them, in the same transaction.
pub(crate) async fn revise(connection: &mut PgConnection) -> Result<()> {
    sqlx::query("UPDATE planner SET settings_revision = settings_revision + 1").execute(&mut *connection).await?;
    Ok(hub::announce(connection, &[hub::PLAN]).await?)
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

impl Planning {
    /// The transaction must not hold the planning lock yet, since the state is always taken first.
    pub(crate) async fn within(
        mut transaction: Transaction<'static, Postgres>,
        state: &Arc<Mutex<BrokerState>>,
    ) -> Result<Self> {
        let mut state = Lent(state.clone().lock_owned().await);
        let (epoch, revision, settings_revision): (i64, i64, i64) =
            sqlx::query_as("SELECT epoch, revision, settings_revision FROM planner FOR UPDATE")
                .fetch_one(&mut *transaction)
                .await?;
        // A database that has crashed or been restored may have lost what this state has.
        if state.epoch != epoch as u64 || state.revision > Some(revision) {
            *state = BrokerState::new(rand::random());
            state.epoch = epoch as u64;
        }
        let stale = state.revision.is_none() || state.context.settings.revision != settings_revision;
        let settings = if stale { Some(settings::load(&mut transaction).await?) } else { None };
        let (records, unreadable) = if state.revision == Some(revision) {
            Default::default()
        } else {
            records::since(&mut transaction, state.revision).await?
        };
        state.load(settings, records, Utc::now());
        unreadable.into_iter().for_each(|id| state.set_record_aside(id));
        state.revision = Some(revision);
        Ok(Self { transaction, state })
    }

    /// The agents of these endpoints and, with `reports`, all that agents have said.
    pub(crate) async fn agent_snapshot(&mut self, endpoints: &[Uuid], reports: bool) -> Result<AgentSnapshot> {
        let mut field = AgentSnapshot::default();
        if !endpoints.is_empty() {
            field.agents = agents_of(&mut self.transaction, endpoints)
                .await?
                .into_iter()
                .filter_map(AgentRow::into_state)
                .collect();
            if reports {
                field.reports = agents::heard(&mut self.transaction).await?;
            }
        }
        Ok(field)
    }

    /// Plans again under the settings that this transaction has written.
    pub(crate) async fn replan(&mut self) -> Result<Impact> {
        revise(&mut self.transaction).await?;
        let settings = settings::load(&mut self.transaction).await?;
        Ok(self.state.reconfigure(settings, Utc::now()))
    }

    /// The same, and then commits unless it is a dry run.
    pub(crate) async fn apply(mut self, keys: &Keys, dry_run: bool) -> Result<Impact> {
        let impact = self.replan().await?;
        if !dry_run {
            self.commit(keys, true).await?;
        }
        Ok(Impact { dry_run, ..impact })
    }

    /// Whether a link names the controller, or a task still holds bandwidth through it.
    pub(crate) fn need_for(&self, controller: &Name) -> Option<String> {
        match self
            .state
            .context
            .settings
            .topology
            .links
            .iter()
            .find(|link| link.controller.as_ref() == Some(controller))
        {
            Some(link) => Some(format!("link {} still names controller {controller}", link.name)),
            None if self.state.holdings(controller, Utc::now()).is_empty() => None,
            None => Some(format!("controller {controller} still holds bandwidth")),
        }
    }

    /// `asked` is true of a change that the reconciler did not make itself, and wakes it if there is work to do soon.
    pub(crate) async fn commit(mut self, keys: &Keys, asked: bool) -> Result<()> {
        let now = Utc::now();
        self.state.conclude(now);
        let state: &BrokerState = &self.state;
        let changes: Vec<(Option<&Record>, &Record)> = state.changes().collect();
        let revision = state.revision.unwrap_or(0) + i64::from(!changes.is_empty());
        let mut batch = Batch { revision, records: Vec::new(), hints: Vec::new(), leading: !asked, durable: asked };
        let sequences = |record: &Record| record.tasks().iter().map(|task| task.sequence).sum::<u64>();
        let (ring, mut readings) =
            (keys.as_of(state.context.settings.revision, &mut self.transaction).await?, Readings::default());
        for &(before, after) in &changes {
            readings.take(before, after, now);
            // Where only progress has changed, the agents will say that again after a crash.
            batch.durable |= !after.events().is_empty() || before.map(sequences) != Some(sequences(after));
            batch.hints.extend(before.map(Record::id));
            batch.hints.extend(agents::save_grants(&mut self.transaction, ring.newest(), before, after).await?);
            batch.records.push(after);
        }
        if asked
            && batch
                .records
                .iter()
                .any(|record| record.is_live() && record.wakes_at(&state.context.settings) < now + SOON)
        {
            batch.hints.push(hub::PLAN);
        }
        if !changes.is_empty() {
            batch.save(&mut self.transaction).await?;
            readings.save(&mut self.transaction).await?;
        }
        // Their bandwidth and their trees now go to others, so their agents have to stop.
        if !asked && !state.set_aside.is_empty() {
            agents::withdraw_grants(&mut self.transaction, &Vec::from_iter(state.set_aside.iter().copied())).await?;
        }
        self.transaction.commit().await?;
        changes.iter().for_each(|(_, record)| log_events(record));
        self.state.revision = Some(revision);
        self.state.settle(now);
        Ok(())
    }
}
