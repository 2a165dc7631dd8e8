//! Reading, following and steering transfers, reservations and schedules alike.

use chrono::Utc;
use serde::Serialize;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    event::Event,
    state::State,
    task::{Task, TaskKind},
};
use spanlease_control::{BrokerState, End, Record, TenantRef};
use spanlease_model::{
    EndpointRef, Page, Time,
    problem::{Code, Failure},
};
use sqlx::types::Json;
use uuid::Uuid;

use super::{IdempotencyKey, Paging, endpoints, sharing};
use crate::{
    Action, Broker, Changes, Error, Result, User,
    store::{self, Planning, RecordRow},
};

const EVENTS_AT_ONCE: i64 = 500;

/// A task, and its events after some id.
pub struct Update {
    pub task: Task,
    pub events: Vec<Event>,
    /// More events are stored already.
    pub more: bool,
    /// It has ended and given everything back, so nothing will follow.
    pub last: bool,
}

/// Which tasks a list has.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    pub state: Option<State>,
    pub unfinished: bool,
}

/// A create that has not been seen before, with the planning lock and its endpoints.
pub(super) struct Submission {
    pub(super) planning: Planning,
    /// The id that the new record must have.
    pub(super) id: Uuid,
    pub(super) tenant: TenantRef,
    pub(super) ends: Vec<End>,
    /// When the request came, before it waited for the lock.
    pub(super) at: Time,
}

pub(super) fn missing(kind: impl std::fmt::Display, id: Uuid) -> Error {
    Error::new(Code::NotFound, format!("there is no {kind} {id}"))
}

/// Without a kind, any will do.
pub(super) fn view(record: Option<&Record>, user: User, kind: Option<TaskKind>, id: Uuid) -> Result<Task> {
    let own = record.filter(|record| user.scope().is_none_or(|tenant| tenant == record.tenant().id));
    let task = own.and_then(|record| record.view(user == User::Operator, Utc::now()));
    task.filter(|task| kind.is_none_or(|kind| kind == task.kind())).ok_or_else(|| match kind {
        Some(kind) => missing(kind, id),
        None => missing("transfer, reservation or schedule", id),
    })
}

impl Submission {
    pub(super) fn pair(&self) -> [End; 2] {
        [self.ends[0].clone(), self.ends[1].clone()]
    }
}

impl Broker {
    /// Returns the record that an earlier request with this key made, or else what `create` adds to the state.
    /// That runs only for a request that is new, so a repeat succeeds even after its deadline.
    pub(super) async fn submit(
        &self,
        (user, key): (User, IdempotencyKey),
        request: &(impl Serialize + Sync),
        (endpoints, to_inbox): (&[&EndpointRef], bool),
        create: impl AsyncFnOnce(&mut Submission) -> Result<()>,
    ) -> Result<Record> {
        let at = Utc::now();
        let mut transaction = self.pool().begin().await?;
        if let Some(id) = key.claim(&mut transaction, user, request).await? {
            return store::record(&mut transaction, id, user.scope()).await?.ok_or_else(|| missing("task", id));
        }
        let (tenant, ends) = endpoints::find_all(&mut transaction, user, endpoints, to_inbox).await?;
        let id = crate::new_id(at);
        key.remember(&mut transaction, user, &id).await?;
        let mut submission =
            Submission { planning: Planning::within(transaction, &self.0.state).await?, id, tenant, ends, at };
        create(&mut submission).await?;
        let mut planning = submission.planning;
        let record = planning.state.records.get(id).cloned().ok_or_else(|| missing("task", id))?;
        if let Some((end, path)) = record.destination() {
            sharing::check_inbox(&mut planning.transaction, record.tenant().id, end, path).await?;
            // An atomic copy is staged beside its destination.
            let atomic = record.tasks().iter().filter_map(|task| task.transfer()).any(|spec| spec.options.atomic);
            if let Some((parent, _)) = path.split_last().filter(|_| atomic) {
                sharing::check_inbox(&mut planning.transaction, record.tenant().id, end, &parent).await?;
            }
        }
        sharing::check_destinations(&mut planning.transaction, &record).await?;
        // A transfer's dry run has a scan to do, and is followed like any transfer.
        if !record.is_dry_run() || matches!(record, Record::Task(_)) {
            planning.commit(&self.0.keys, true).await?;
        }
        Ok(record)
    }

    pub(super) async fn record(&self, user: User, id: Uuid) -> Result<Option<Record>> {
        store::record(&mut *self.pool().acquire().await?, id, user.scope()).await
    }

    /// Without a kind, any will do.
    pub async fn task(&self, user: User, kind: Option<TaskKind>, id: Uuid) -> Result<Task> {
        view(self.record(user, id).await?.as_ref(), user, kind, id)
    }

    /// Newest first. Dry runs are left out, and so are records that cannot be read.
    pub async fn tasks(&self, user: User, kind: TaskKind, listing: Listing, paging: Paging) -> Result<Page<Task>> {
        let query = sqlx::query_as(
            "SELECT id, format, record FROM tasks
             WHERE kind = $5 AND NOT dry_run AND ($1::uuid IS NULL OR tenant_id = $1) AND ($2::text IS NULL OR state = $2) AND ($3::uuid IS NULL OR id < $3)
                 AND (NOT $6 OR (live AND state IN ('scanning', 'scheduled', 'running', 'paused')))
             ORDER BY id DESC LIMIT $4",
        );
        let query = query
            .bind(user.scope())
            .bind(listing.state.map(|state| state.to_string()))
            .bind(paging.after)
            .bind(paging.rows());
        let rows = query.bind(kind.to_string()).bind(listing.unfinished).fetch_all(self.pool()).await?;
        let Page { items, next_cursor } = paging.page(rows, |row: &RecordRow| row.id);
        let view = |row: &RecordRow| row.read().ok()?.view(user == User::Operator, Utc::now());
        Ok(Page { items: items.iter().filter_map(view).collect(), next_cursor })
    }

    /// Changes a task that has not ended. After an error, it is as it was.
    pub(super) async fn amend(
        &self,
        user: User,
        task: (TaskKind, Uuid),
        change: impl FnOnce(&mut BrokerState, Time) -> std::result::Result<(), Failure>,
    ) -> Result<Task> {
        self.amend_if(user, task, (false, &Precondition::default()), change).await
    }

    /// The same on a condition, or as a dry run that only shows the result.
    pub(super) async fn amend_if(
        &self,
        user: User,
        (kind, id): (TaskKind, Uuid),
        (dry_run, condition): (bool, &Precondition),
        change: impl FnOnce(&mut BrokerState, Time) -> std::result::Result<(), Failure>,
    ) -> Result<Task> {
        let mut planning = self.plan().await?;
        let stored = store::record(&mut planning.transaction, id, user.scope()).await?;
        let before = view(stored.as_ref(), user, Some(kind), id)?;
        let state = before.state();
        if state.is_final() {
            return Err(Error::new(Code::WrongState, format!("{kind} {id} has already ended: {state}")));
        }
        condition.check(Some(before.etag()))?;
        change(&mut planning.state, Utc::now())?;
        let task = view(planning.state.records.get(id), user, Some(kind), id)?;
        if !dry_run {
            planning.commit(&self.0.keys, true).await?;
        }
        Ok(task)
    }

    /// Cancelling or releasing a task that has ended changes nothing, and shows how it ended.
    pub async fn act(&self, user: User, kind: TaskKind, id: Uuid, action: Action) -> Result<Task> {
        let who = if user == User::Operator { "an operator" } else { "its tenant" };
        let act = |state: &mut BrokerState, now| {
            state.act(id, action, who, now);
            Ok(())
        };
        match (self.amend(user, (kind, id), act).await, action) {
            (
                Err(Error::Refused(Failure { code: Code::WrongState, .. })),
                Action::Cancel | Action::Release | Action::ForceRelease,
            ) => self.task(user, Some(kind), id).await,
            (done, _) => done,
        }
    }

    pub fn watch_task(&self, id: Uuid) -> Changes {
        self.0.hub.watch(id)
    }

    pub async fn task_update(&self, user: User, kind: TaskKind, id: Uuid, after_event: u64) -> Result<Update> {
        // The task is read first, so the events are never behind what it shows.
        let record = self.record(user, id).await?;
        let task = view(record.as_ref(), user, Some(kind), id)?;
        let query = sqlx::query_as("SELECT id, body FROM events WHERE task_id = $1 AND id > $2 ORDER BY id LIMIT $3");
        let query = query.bind(id).bind(i64::try_from(after_event).unwrap_or(i64::MAX)).bind(EVENTS_AT_ONCE);
        let rows: Vec<(i64, Json<Event>)> = query.fetch_all(self.pool()).await?;
        let more = rows.len() as i64 == EVENTS_AT_ONCE;
        let events = rows.into_iter().map(|(id, Json(event))| Event { id: id as u64, ..event }).collect();
        Ok(Update { task, events, more, last: !more && !record.is_some_and(|record| record.is_live()) })
    }
}
