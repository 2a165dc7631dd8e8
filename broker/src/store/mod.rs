//! Loads the world from Postgres and saves what planning changed. A change and its consequences commit together.

mod agents;
mod tasks;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use spanlease_model::{Rate, topology::Topology};
use sqlx::{PgConnection, PgPool, Postgres, Transaction, types::Json};
use uuid::Uuid;

pub(crate) use self::{
    agents::{AgentRow, agents_of},
    tasks::{TaskRow, task},
};
use crate::{
    Result,
    auth::Keys,
    hub,
    task::{EndpointLimits, Task},
    world::{Surroundings, World},
};

/// A transaction that holds the planning lock, with the world as it was when the lock was taken.
pub(crate) struct Planning {
    pub(crate) transaction: Transaction<'static, Postgres>,
    pub(crate) world: World,
    before: BTreeMap<Uuid, Task>,
}

/// Waits for every other planning transaction, on any replica. Returns the epoch, the topology and its revision.
pub(crate) async fn lock(connection: &mut PgConnection) -> Result<(u64, Topology, i64)> {
    let (epoch, Json(topology), revision): (i64, _, _) =
        sqlx::query_as("SELECT epoch, topology, topology_revision FROM planner FOR UPDATE")
            .fetch_one(connection)
            .await?;
    Ok((epoch as u64, topology, revision))
}

/// Tells every broker to read its settings again. Call it before writing them, in the same transaction.
pub(crate) async fn revise(connection: &mut PgConnection) -> Result<()> {
    sqlx::query("UPDATE planner SET settings_revision = settings_revision + 1").execute(&mut *connection).await?;
    Ok(hub::announce(connection, &[hub::PLAN]).await?)
}

impl Planning {
    pub(crate) async fn begin(pool: &PgPool) -> Result<Self> {
        Self::within(pool.begin().await?, &[]).await
    }

    /// `also` names endpoints that no live task may be using yet.
    pub(crate) async fn within(mut transaction: Transaction<'static, Postgres>, also: &[Uuid]) -> Result<Self> {
        let (epoch, topology, topology_revision) = lock(&mut transaction).await?;
        let tasks = tasks::live(&mut transaction).await?;
        let used = tasks.iter().flat_map(|task| [task.source.endpoint, task.destination.endpoint]);
        let endpoints = Vec::from_iter(used.chain(also.iter().copied()).collect::<BTreeSet<_>>());
        let mut around = Surroundings {
            epoch,
            topology,
            topology_revision,
            lead_times: BTreeMap::new(),
            endpoints: BTreeMap::new(),
            agents: Vec::new(),
            heard: BTreeMap::new(),
        };
        if !endpoints.is_empty() {
            let leads: Vec<(String, i64)> =
                sqlx::query_as("SELECT name, lead_time_ms FROM controllers").fetch_all(&mut *transaction).await?;
            for (name, lead) in leads {
                around.lead_times.insert(name.parse().context("a stored name")?, TimeDelta::milliseconds(lead));
            }
            let limits: Vec<(Uuid, Option<i64>, Option<i32>)> =
                sqlx::query_as("SELECT id, max_rate_bps, max_files_per_s FROM endpoints WHERE id = ANY($1)")
                    .bind(&endpoints)
                    .fetch_all(&mut *transaction)
                    .await?;
            let limits = limits.into_iter().map(|(id, rate, files)| {
                (
                    id,
                    EndpointLimits {
                        rate: rate.map(|rate| Rate(rate as u64)),
                        files_per_s: files.map(|files| files as u32),
                    },
                )
            });
            around.endpoints = limits.collect();
            around.agents =
                agents_of(&mut transaction, &endpoints).await?.into_iter().filter_map(AgentRow::into_state).collect();
            around.heard = agents::heard(&mut transaction).await?;
        }
        let before = tasks.iter().map(|task| (task.id, task.clone())).collect();
        Ok(Self { transaction, world: World { around, tasks }, before })
    }

    /// Whether a link names the controller, or a task still holds bandwidth through it.
    pub(crate) fn need_for(&self, controller: &spanlease_model::Name) -> Option<String> {
        if let Some(link) =
            self.world.around.topology.links.iter().find(|link| link.controller.as_ref() == Some(controller))
        {
            return Some(format!("link {} still names controller {controller}", link.name));
        }
        let mut provisions = self.world.tasks.iter().flat_map(|task| &task.allocations).flat_map(|it| &it.provisions);
        provisions
            .any(|it| it.controller == *controller && !it.held().is_zero())
            .then(|| format!("controller {controller} still holds bandwidth"))
    }

    /// `replan` wakes the reconciler, for a change that it did not make itself.
    pub(crate) async fn commit(mut self, keys: &Keys, replan: bool) -> Result<()> {
        let mut hints = Vec::from_iter(replan.then_some(hub::PLAN));
        let mut promises = replan;
        for task in &mut self.world.tasks {
            if !task.is_live() {
                task.note_release(Utc::now());
            }
            let before = self.before.get(&task.id);
            if before != Some(&*task) {
                tasks::save(&mut self.transaction, task).await?;
                hints.push(task.id);
                hints.extend(agents::save_grant(&mut self.transaction, keys, task, before).await?);
                promises |= !task.events.is_empty() || before.is_none_or(|before| before.sequence != task.sequence);
            }
        }
        if !promises {
            // Only progress has changed, and the agents will say that again after a crash.
            sqlx::query("SET LOCAL synchronous_commit = off").execute(&mut *self.transaction).await?;
        }
        hub::announce(&mut self.transaction, &hints).await?;
        Ok(self.transaction.commit().await?)
    }
}
