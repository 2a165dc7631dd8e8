//! Reading, following and steering transfers, reservations and schedules alike.

use chrono::Utc;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    event::Event,
    task::{Task, TaskKind},
};
use spanlease_control::{BrokerState, ITS_TENANT, Record};
use spanlease_model::{
    Time,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Store};
use uuid::Uuid;

use crate::{
    Account, Action, Error, Result, Subscription,
    change_feed::ChangeFeed,
    error::missing,
    plan::{Plan, find_record},
};

const EVENTS_AT_ONCE: i64 = 500;

/// A task, and its events after some id.
pub struct TaskUpdate {
    pub task: Task,
    pub events: Vec<Event>,
    /// More events are stored already.
    pub more: bool,
    /// It has ended and given everything back, so nothing will follow.
    pub last: bool,
}

/// Without a kind, any will do.
pub(super) fn view(record: Option<&Record>, account: Account, kind: Option<TaskKind>, id: Uuid) -> Result<Task> {
    let own = record.filter(|record| account.scope().is_none_or(|tenant| tenant == record.tenant().id));
    let task = own.and_then(|record| record.view(account == Account::Operator, Utc::now()));
    task.filter(|task| kind.is_none_or(|kind| kind == task.kind())).ok_or_else(|| match kind {
        Some(kind) => missing(kind, id),
        None => missing("transfer, reservation or schedule", id),
    })
}

pub(super) async fn find(store: &Store, account: Account, id: Uuid) -> Result<Option<Record>> {
    find_record(&mut *store.connection().await?, account, id).await
}

/// Changes a task that has not ended. After an error, it is as it was.
pub(super) async fn amend(
    plan: &Plan,
    account: Account,
    task: (TaskKind, Uuid),
    change: impl FnOnce(&mut BrokerState, Time) -> std::result::Result<(), Failure>,
) -> Result<Task> {
    amend_if(plan, account, task, (false, &Precondition::default()), change).await
}

/// The same on a condition, or as a dry run that only shows the result.
pub(super) async fn amend_if(
    plan: &Plan,
    account: Account,
    (kind, id): (TaskKind, Uuid),
    (dry_run, condition): (bool, &Precondition),
    change: impl FnOnce(&mut BrokerState, Time) -> std::result::Result<(), Failure>,
) -> Result<Task> {
    let mut planning = plan.begin().await?;
    let stored = find_record(&mut planning.transaction, account, id).await?;
    let before = view(stored.as_ref(), account, Some(kind), id)?;
    let state = before.state();
    if state.is_final() {
        return Err(Error::new(Code::WrongState, format!("{kind} {id} has already ended: {state}")));
    }
    condition.check(Some(before.etag()))?;
    change(&mut planning.state, Utc::now())?;
    let task = view(planning.state.record(id), account, Some(kind), id)?;
    if !dry_run {
        planning.require_circuits()?;
        planning.commit().await?;
    }
    Ok(task)
}

pub struct Tasks<'a> {
    pub(crate) store: &'a Store,
    pub(crate) feed: &'a ChangeFeed,
    pub(crate) plan: &'a Plan,
}

impl Tasks<'_> {
    /// Without a kind, any will do.
    pub async fn get(&self, account: Account, kind: Option<TaskKind>, id: Uuid) -> Result<Task> {
        view(find(self.store, account, id).await?.as_ref(), account, kind, id)
    }

    /// Cancelling or releasing a task that has ended changes nothing, and shows how it ended.
    pub async fn act(&self, account: Account, kind: TaskKind, id: Uuid, action: Action) -> Result<Task> {
        let who = if account == Account::Operator { "an operator" } else { ITS_TENANT };
        let act = |state: &mut BrokerState, now| {
            state.act(id, action, who, now);
            Ok(())
        };
        match (amend(self.plan, account, (kind, id), act).await, action) {
            (
                Err(Error::Refused(Failure { code: Code::WrongState, .. })),
                Action::Cancel | Action::Release | Action::ForceRelease,
            ) => self.get(account, Some(kind), id).await,
            (done, _) => done,
        }
    }

    pub fn subscribe(&self, id: Uuid) -> Subscription {
        self.feed.subscribe(id)
    }

    pub async fn update(&self, account: Account, kind: TaskKind, id: Uuid, after_event: u64) -> Result<TaskUpdate> {
        // The task is read first, so the events are never behind what it shows.
        let record = find(self.store, account, id).await?;
        let task = view(record.as_ref(), account, Some(kind), id)?;
        let after = i64::try_from(after_event).unwrap_or(i64::MAX);
        let events = store::tasks::events(self.store, id, after, EVENTS_AT_ONCE).await?;
        let more = events.len() as i64 == EVENTS_AT_ONCE;
        Ok(TaskUpdate { task, events, more, last: !more && !record.is_some_and(|record| record.is_live()) })
    }
}
