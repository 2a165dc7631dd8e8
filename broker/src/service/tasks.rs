//! Submitting, reading, following and cancelling tasks.

use chrono::{TimeDelta, Utc};
use serde::Serialize;
use spanlease_model::{
    EndpointRef, Page, Rate, Time,
    checkup::{Checkup, NewCheckup},
    problem::{Code, Failure},
    transfer::{Event, NewTransfer, State, Transfer},
    units::{MAX_BYTES, format_size},
};
use sqlx::types::Json;
use uuid::Uuid;

use super::{IdempotencyKey, Paging, endpoints};
use crate::{
    Broker, Changes, Error, Result, User,
    store::{self, Planning, TaskRow},
    task::{Kind, Task, TransferSpec},
};

const FURTHEST_DEADLINE: TimeDelta = TimeDelta::days(366);
const MAX_LIVE_PER_TENANT: usize = 1000;
const EVENTS_AT_ONCE: i64 = 500;

/// A transfer, and its events after some id.
pub struct Update {
    pub transfer: Transfer,
    pub events: Vec<Event>,
    /// More events are stored already.
    pub more: bool,
    /// It has ended and given everything back, so nothing will follow.
    pub last: bool,
}

fn missing(kind: &str, id: Uuid) -> Error {
    Error::new(Code::NotFound, format!("there is no {kind} {id}"))
}

fn spec(request: &NewTransfer, now: Time) -> std::result::Result<TransferSpec, Failure> {
    let (field, left) = match (request.deadline, request.within_s) {
        (Some(_), Some(_)) => return Err(Failure::invalid("within_s", "give a deadline or a duration, not both")),
        (Some(deadline), None) => ("deadline", Some(deadline - now)),
        (None, within) => ("within_s", within.map(|seconds| TimeDelta::seconds(seconds.min(u32::MAX.into()) as i64))),
    };
    if left.is_some_and(|left| left <= TimeDelta::zero()) {
        return Err(Failure::invalid(
            field,
            format!("the deadline must be in the future, and it is now {}", now.format("%FT%TZ")),
        ));
    }
    if left.is_some_and(|left| left > FURTHEST_DEADLINE) {
        return Err(Failure::invalid(
            field,
            format!("the deadline is at most {} days ahead", FURTHEST_DEADLINE.num_days()),
        ));
    }
    if request.size_bytes.is_some_and(|bytes| !(1..=MAX_BYTES).contains(&bytes)) {
        return Err(Failure::invalid("size_bytes", format!("a size lies between 1 B and {}", format_size(MAX_BYTES))));
    }
    Ok(TransferSpec {
        from: request.source.path.clone(),
        to: request.destination.path.clone(),
        deadline: left.map(|left| now + left),
        max_rate: request
            .max_rate_bps
            .map(Rate::checked)
            .transpose()
            .map_err(|error| Failure::invalid("max_rate_bps", error))?,
        stated_bytes: request.size_bytes,
        dry_run: request.dry_run,
    })
}

impl Broker {
    /// `kind` is called only for a request that is new, so that a repeat succeeds even after its deadline.
    async fn submit(
        &self,
        user: User,
        key: IdempotencyKey,
        request: &(impl Serialize + Sync),
        ends: [&EndpointRef; 2],
        kind: impl FnOnce(Time) -> std::result::Result<Kind, Failure>,
    ) -> Result<Task> {
        let submitted = Utc::now();
        let mut transaction = self.pool().begin().await?;
        if let Some(id) = key.claim(&mut transaction, user, request).await? {
            return store::task(&mut transaction, id, user.scope()).await?.ok_or_else(|| missing("task", id));
        }
        let kind = kind(submitted)?;
        let source = endpoints::find(&mut transaction, user, ends[0]).await?;
        let destination = endpoints::find(&mut transaction, user, ends[1]).await?;
        let (tenant, ends) = (source.tenant(), [source.end(), destination.end()]);
        if tenant != destination.tenant() {
            return Err(Error::new(Code::Forbidden, "the two endpoints belong to different tenants"));
        }
        if ends[0] == ends[1] {
            return Err(Failure::invalid("destination", "the source and the destination are the same endpoint").into());
        }
        let mut planning = Planning::within(transaction, &ends.each_ref().map(|end| end.endpoint)).await?;
        if planning.world.tasks.iter().filter(|task| task.tenant.id == tenant.id).count() >= MAX_LIVE_PER_TENANT {
            return Err(Error::new(
                Code::LimitReached,
                format!("a tenant has at most {MAX_LIVE_PER_TENANT} unfinished tasks"),
            ));
        }
        let task =
            planning.world.submit(Uuid::now_v7(), (tenant, user == User::Operator), ends, kind, submitted)?.clone();
        key.remember(&mut planning.transaction, user, &task.id).await?;
        planning.commit(&self.0.keys, true).await?;
        Ok(task)
    }

    async fn task(&self, user: User, id: Uuid) -> Result<Option<Task>> {
        store::task(&mut *self.pool().acquire().await?, id, user.scope()).await
    }

    pub async fn create_transfer(&self, user: User, key: IdempotencyKey, request: NewTransfer) -> Result<Transfer> {
        let ends = [&request.source.endpoint, &request.destination.endpoint];
        let task = self
            .submit(user, key, &("transfer", &request), ends, |now| spec(&request, now).map(Kind::Transfer))
            .await?;
        task.as_transfer(user == User::Operator).ok_or_else(|| missing("transfer", task.id))
    }

    pub async fn transfer(&self, user: User, id: Uuid) -> Result<Transfer> {
        self.task(user, id)
            .await?
            .and_then(|task| task.as_transfer(user == User::Operator))
            .ok_or_else(|| missing("transfer", id))
    }

    /// Newest first. Dry runs are left out.
    pub async fn transfers(&self, user: User, state: Option<State>, paging: Paging) -> Result<Page<Transfer>> {
        let query = sqlx::query_as(
            "SELECT id, format, record::text FROM tasks
             WHERE kind = 'transfer' AND NOT dry_run AND ($1::uuid IS NULL OR tenant_id = $1) AND ($2::text IS NULL OR state = $2) AND ($3::uuid IS NULL OR id < $3)
             ORDER BY id DESC LIMIT $4",
        );
        let query =
            query.bind(user.scope()).bind(state.map(|state| state.to_string())).bind(paging.after).bind(paging.rows());
        let tasks = query.fetch_all(self.pool()).await?.into_iter().map(TaskRow::read).collect::<Result<Vec<_>>>()?;
        Ok(paging
            .page(tasks.iter().filter_map(|task| task.as_transfer(user == User::Operator)).collect(), |transfer| {
                transfer.id
            }))
    }

    /// Cancelling a transfer that has ended changes nothing, and shows how it ended.
    pub async fn cancel_transfer(&self, user: User, id: Uuid) -> Result<Transfer> {
        if !self.transfer(user, id).await?.state.is_final() {
            let mut planning = Planning::begin(self.pool()).await?;
            if let Some(task) = planning.world.tasks.iter_mut().find(|task| task.id == id) {
                task.enter(
                    State::Cancelled,
                    if user == User::Operator { "cancelled by an operator" } else { "cancelled by its tenant" },
                    Utc::now(),
                );
            }
            planning.commit(&self.0.keys, true).await?;
        }
        self.transfer(user, id).await
    }

    pub fn watch_task(&self, id: Uuid) -> Changes {
        self.0.hub.watch(id)
    }

    pub async fn transfer_update(&self, user: User, id: Uuid, after_event: u64) -> Result<Update> {
        // The task is read first, so the events are never behind what it shows.
        let task = self.task(user, id).await?.ok_or_else(|| missing("transfer", id))?;
        let transfer = task.as_transfer(user == User::Operator).ok_or_else(|| missing("transfer", id))?;
        let query = sqlx::query_as("SELECT id, body FROM events WHERE task_id = $1 AND id > $2 ORDER BY id LIMIT $3");
        let rows: Vec<(i64, Json<Event>)> = query
            .bind(id)
            .bind(i64::try_from(after_event).unwrap_or(i64::MAX))
            .bind(EVENTS_AT_ONCE)
            .fetch_all(self.pool())
            .await?;
        let more = rows.len() as i64 == EVENTS_AT_ONCE;
        let events = rows.into_iter().map(|(id, Json(event))| Event { id: id as u64, ..event }).collect();
        Ok(Update { transfer, events, more, last: !more && !task.is_live() })
    }

    pub async fn create_checkup(&self, user: User, key: IdempotencyKey, request: NewCheckup) -> Result<Checkup> {
        let ends = [&request.source, &request.destination];
        let task = self
            .submit(user, key, &("checkup", &request), ends, |_| Ok(Kind::Checkup { findings: Vec::new() }))
            .await?;
        task.as_checkup().ok_or_else(|| missing("checkup", task.id))
    }

    pub async fn checkup(&self, user: User, id: Uuid) -> Result<Checkup> {
        self.task(user, id).await?.and_then(|task| task.as_checkup()).ok_or_else(|| missing("checkup", id))
    }
}
