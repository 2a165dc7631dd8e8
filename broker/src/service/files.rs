//! Files one by one: lists that users submit, and pages that agents are asked for.

use std::time::Duration;

use serde::de::DeserializeOwned;
use spanlease_api_types::task::TaskKind;
use spanlease_control::Record;
use spanlease_model::{
    EndpointRef, Page, RootedPath,
    files::{FileEntry, FileResult, LARGEST_FILE_PAGE},
    filter::listed_path,
    inert,
    problem::{Code, Failure},
};
use spanlease_protocol::message::{Query, QueryTarget};
use spanlease_store::{self as store, Connection, Store};
use uuid::Uuid;

use super::{ends, inboxes, tasks};
use crate::{Account, Error, Result, change_feed::ChangeFeed, error::missing};

const ANSWER_WITHIN: Duration = Duration::from_secs(15);
const DEFAULT_PAGE: u32 = 1000;
const MAX_CURSOR: usize = 4096;

/// Stores the list that a new task comes with, and returns the id by which its source fetches it.
pub(super) async fn store_list(
    connection: &mut Connection,
    task: Uuid,
    paths: Option<&[String]>,
) -> Result<Option<Uuid>> {
    let Some(paths) = paths else { return Ok(None) };
    for (index, path) in paths.iter().enumerate() {
        listed_path(path.as_bytes()).map_err(|error| Failure::invalid(format!("files[{index}]"), error))?;
    }
    store::file_lists::insert(connection, task, &serde_json::json!(paths).to_string()).await?;
    Ok(Some(task))
}

fn query(target: QueryTarget, cursor: Option<&str>, limit: Option<u32>) -> Result<Query> {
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

pub struct Files<'a> {
    pub(crate) store: &'a Store,
    pub(crate) feed: &'a ChangeFeed,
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
        let query = query(QueryTarget::Directory { path, guest: end.host.is_some() }, cursor, limit)?;
        let agents = store::agents::of_endpoints(&mut connection, &[end.endpoint]).await?;
        drop(connection);
        let agent =
            agents.iter().filter(|agent| agent.online).min_by_key(|it| !it.hello().is_some_and(|host| host.has_root));
        let offline = || Error::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name));
        self.ask(agent.ok_or_else(offline)?.id, &query).await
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

    async fn ask<T: DeserializeOwned>(&self, agent: Uuid, query: &Query) -> Result<Page<T>> {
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
        let late =
            |_| Error::new(Code::Unavailable, format!("the agent has not answered in {} s", ANSWER_WITHIN.as_secs()));
        let answer = tokio::time::timeout(ANSWER_WITHIN, answered).await.map_err(late)??;
        match serde_json::from_str::<std::result::Result<Page<T>, Failure>>(&answer) {
            Ok(answer) => answer.map_err(|failure| Error::new(failure.code, inert(failure.detail))),
            Err(_) => Err(Error::new(Code::StorageError, "the agent's answer is not understood")),
        }
    }
}
