//! Files one by one: lists that users submit, and the pages and removals that agents are asked for.

use std::time::Duration;

use chrono::Utc;
use serde::de::DeserializeOwned;
use spanlease_api_types::{removal::NewRemoval, task::TaskKind};
use spanlease_control::{End, Record};
use spanlease_model::{
    EndpointRef, Page, RootedPath,
    files::{FileEntry, FileResult, LARGEST_FILE_PAGE, Removal},
    filter::listed_path,
    inert,
    options::DEFAULT_MAX_DELETE,
    problem::{Code, Failure},
    ranges,
};
use spanlease_protocol::message::{Query, QueryTarget};
use spanlease_store::{self as store, Connection, Store, agents::AgentRow};
use tokio::sync::{Semaphore, SemaphorePermit};
use uuid::Uuid;

use super::{ends, idempotency::IdempotencyKey, inboxes, tasks};
use crate::{Account, Error, Result, change_feed::ChangeFeed, error::missing, plan::Plan};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
/// Each keeps a connection to the database while it waits for its agent.
const REMOVALS_AT_ONCE: usize = 4;
const DEFAULT_PAGE: u32 = 1000;
const MAX_CURSOR: usize = 4096;

/// Stores the list that a new task comes with, and returns the id by which its source fetches it.
pub(super) async fn store_list(
    connection: &mut Connection,
    task: Uuid,
    paths: Option<&[String]>,
) -> Result<Option<Uuid>> {
    let Some(paths) = paths else { return Ok(None) };
    let mut allowance = ranges::MAX_EXPANDED;
    for (index, path) in paths.iter().enumerate() {
        let invalid = |error| Failure::invalid(format!("files[{index}]"), error);
        listed_path(path.as_bytes()).map_err(invalid)?;
        if ranges::has_range(path) {
            // They are counted before the first is handed over.
            let _ = ranges::expand(path, &mut allowance, &mut |_| Err(())).map_err(invalid)?;
        }
    }
    store::file_lists::insert(connection, task, &serde_json::json!(paths).to_string()).await?;
    Ok(Some(task))
}

/// Takes a source that ends in a range, such as `shard-{000..123}.tar`, for its directory and a list with that range.
pub(super) fn list_range(source: &mut RootedPath, files: &mut Option<Vec<String>>) {
    if let Some((directory, name)) = source.clone().split_range().filter(|_| files.is_none()) {
        (*source, *files) = (directory, Some(vec![name.into()]));
    }
}

pub(super) fn query(target: QueryTarget, cursor: Option<&str>, limit: Option<u32>) -> Result<Query> {
    let limit = limit.unwrap_or(DEFAULT_PAGE);
    if !(1..=LARGEST_FILE_PAGE).contains(&limit) {
        return Err(Failure::invalid("limit", format!("a page holds 1 to {LARGEST_FILE_PAGE} files")).into());
    }
    if cursor.is_some_and(|cursor| cursor.len() > MAX_CURSOR) {
        return Err(bad_cursor());
    }
    Ok(Query { target, cursor: cursor.map(String::from), limit })
}

fn bad_cursor() -> Error {
    Failure::invalid("cursor", "pass the `next_cursor` of the page before").into()
}

pub(super) fn for_tenants_only() -> Error {
    Error::new(Code::Forbidden, "operators do not see a tenant's file names; use the tenant's context")
}

fn removal_turn() -> Result<SemaphorePermit<'static>> {
    static TURNS: Semaphore = Semaphore::const_new(REMOVALS_AT_ONCE);
    TURNS.try_acquire().map_err(|_| {
        Error::new(Code::Unavailable, format!("the broker is busy with {REMOVALS_AT_ONCE} other removals; try again"))
    })
}

pub struct Files<'a> {
    pub(crate) store: &'a Store,
    pub(crate) feed: &'a ChangeFeed,
    pub(crate) plan: &'a Plan,
}

impl Files<'_> {
    /// Only for an agent that is of the list's own tenant.
    pub async fn file_list(&self, agent: Uuid, id: Uuid) -> Result<Vec<String>> {
        let paths = store::file_lists::find_for_agent(self.store, agent, id).await?;
        paths.and_then(|paths| serde_json::from_str(&paths).ok()).ok_or_else(|| missing("file list", id))
    }

    pub async fn directory(
        &self,
        account: Account,
        (endpoint, path): (&EndpointRef, RootedPath),
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Page<FileEntry>> {
        let tenant = account.scope().ok_or_else(for_tenants_only)?;
        let mut connection = self.store.connection().await?;
        let end = ends::find_destination(&mut connection, account, tenant, endpoint).await?;
        inboxes::check_path(&mut connection, tenant, &end, &path).await?;
        drop(connection);
        self.list_at(&end, path, cursor, limit).await
    }

    pub(super) async fn list_at(
        &self,
        end: &End,
        path: RootedPath,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Page<FileEntry>> {
        let query = query(QueryTarget::Directory { path, guest: end.host.is_some() }, cursor, limit)?;
        self.ask(self.agent_of(end, false).await?, &query).await
    }

    /// The one that is best placed to answer, and if it `writes`, to do that.
    async fn agent_of(&self, end: &End, writes: bool) -> Result<Uuid> {
        let agents = store::agents::of_endpoints(&mut *self.store.connection().await?, &[end.endpoint]).await?;
        let is_able = |agent: &AgentRow| agent.hello().is_some_and(|host| host.has_root && !(writes && host.read_only));
        let best =
            agents.iter().filter(|agent| agent.online).min_by_key(|it| (!is_able(it), it.differs_from.is_some()));
        best.map(|agent| agent.id)
            .ok_or_else(|| Error::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name)))
    }

    /// It is refused while a transfer is at work at or around the path.
    pub async fn remove(&self, account: Account, key: IdempotencyKey, request: NewRemoval) -> Result<Removal> {
        let tenant = account.scope().ok_or_else(for_tenants_only)?;
        // The key's row stays locked until the answer is stored, so a repeat waits for that.
        let (_turn, mut transaction) = (removal_turn()?, self.store.begin().await?);
        if let Some(earlier) = key.claim(&mut transaction, account, &("removal", &request)).await? {
            return Ok(earlier);
        }
        let NewRemoval { endpoint, path, max_delete, dry_run } = request;
        let (parent, _) =
            path.split_last().ok_or_else(|| Failure::invalid("path", "the root itself is never removed"))?;
        let mut end = ends::find_destination(&mut transaction, account, tenant, &endpoint).await?;
        inboxes::check_path(&mut transaction, tenant, &end, &parent).await?;
        end.allowed = inboxes::check_path(&mut transaction, tenant, &end, &path).await?;
        end.check_deletion(true)?;
        let user =
            self.plan.snapshot().await?.transfer_at(end.endpoint, &path, Utc::now()).map(|it| (it.id, it.tenant.id));
        if let Some((id, owner)) = user {
            let which = if owner == tenant { format!("transfer {id}") } else { "another tenant's transfer".into() };
            return Err(Error::new(
                Code::InUse,
                format!("{which} reads or writes there; remove it once that has ended"),
            ));
        }
        let max_delete = max_delete.unwrap_or(DEFAULT_MAX_DELETE);
        let not_after = Utc::now() + ANSWER_WITHIN;
        let target = QueryTarget::Removal { path, guest: end.host.is_some(), dry_run, max_delete, not_after };
        let mut answer = self.ask::<Removal>(self.agent_of(&end, true).await?, &query(target, None, None)?).await?;
        let removal =
            answer.items.pop().ok_or_else(|| Error::new(Code::StorageError, "the agent's answer is empty"))?;
        key.remember(&mut transaction, account, &removal).await?;
        transaction.commit().await?;
        Ok(removal)
    }

    /// A cursor is a pair's number, and then its agent's own cursor.
    pub async fn report(
        &self,
        account: Account,
        id: Uuid,
        cursor: Option<&str>,
        limit: Option<u32>,
    ) -> Result<Page<FileResult>> {
        let Some(Record::Transfer(transfer)) = tasks::find(self.store, account, id).await? else {
            return Err(missing(TaskKind::Transfer, id));
        };
        match transfer.branch_ids()[..] {
            [] => {}
            [only] => return Box::pin(self.report(account, only, cursor, limit)).await,
            _ => {
                let detail = format!(
                    "each destination of transfer {id} has a report of its own, under its id in `destinations`"
                );
                return Err(Error::new(Code::InvalidRequest, detail));
            }
        }
        let header = transfer.header();
        if account == Account::Operator && !header.by_operator {
            return Err(for_tenants_only());
        }
        if !transfer.is_final() {
            return Err(Error::new(
                Code::WrongState,
                format!("transfer {id} has not ended; its report is ready once it has"),
            ));
        }
        let (pair, own) = cursor.unwrap_or("0:").split_once(':').ok_or_else(bad_cursor)?;
        let pair: u8 = pair.parse().map_err(|_| bad_cursor())?;
        let query = query(QueryTarget::Report { task: id, pair }, Some(own).filter(|own| !own.is_empty()), limit)?;
        let agents = transfer.destination_agents();
        let Some(&agent) = agents.get(usize::from(pair)) else {
            return Ok(Page { items: Vec::new(), next_cursor: None });
        };
        let known =
            store::agents::of_endpoints(&mut *self.store.connection().await?, &[header.destination.endpoint]).await?;
        if !known.iter().any(|it| it.id == agent && it.online) {
            let detail = format!("the agent of {} that keeps this report is not connected", header.destination.name);
            return Err(Error::new(Code::EndpointOffline, detail));
        }
        let Page { items, next_cursor } = self.ask(agent, &query).await?;
        let next_pair = (usize::from(pair) + 1 < agents.len()).then(|| format!("{}:", pair + 1));
        Ok(Page { items, next_cursor: next_cursor.map(|own| format!("{pair}:{own}")).or(next_pair) })
    }

    pub(super) async fn ask<T: DeserializeOwned>(&self, agent: Uuid, query: &Query) -> Result<Page<T>> {
        let id = Uuid::new_v4();
        let mut changes = self.feed.subscribe(id);
        store::questions::insert(self.store, id, agent, &serde_json::json!(query).to_string()).await?;
        store::notifications::send(&mut *self.store.connection().await?, &[agent]).await?;
        let answered = async {
            loop {
                changes.next().await;
                if let Some(answer) = store::questions::take_answer(self.store, id).await? {
                    return Ok::<String, Error>(answer);
                }
            }
        };
        let late = |_| {
            let silent = format!("the agent has not answered in {} s", ANSWER_WITHIN.as_secs());
            match query.target {
                // Clients repeat what is merely unavailable.
                QueryTarget::Removal { dry_run: false, .. } => Error::new(
                    Code::EndpointOffline,
                    format!("{silent}; it may have begun to remove the path, so look at what is there"),
                ),
                _ => Error::new(Code::Unavailable, silent),
            }
        };
        let answer = tokio::time::timeout(ANSWER_WITHIN, answered).await.map_err(late)??;
        match serde_json::from_str::<std::result::Result<Page<T>, Failure>>(&answer) {
            Ok(answer) => answer.map_err(|failure| {
                Failure { field: failure.field.map(inert), ..Failure::new(failure.code, inert(failure.detail)) }.into()
            }),
            Err(_) => Err(Error::new(Code::StorageError, "the agent's answer is not understood")),
        }
    }
}
