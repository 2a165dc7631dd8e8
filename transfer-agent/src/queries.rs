//! Answers what users ask through the broker: a directory's entries, a transfer's results, and the removal of a path.

use std::{io, sync::Arc};

use serde_json::Value;
use spanlease_copy::{remove, report_page};
use spanlease_model::{
    Page, RootedPath, Time,
    files::{FileEntry, FilePath, LARGEST_FILE_PAGE},
    inert,
    problem::{Code, Failure},
};
use spanlease_protocol::message::{Query, QueryTarget, ToBroker};
use spanlease_storage::{Entry, EntryKind, Storage, failure};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::agent::Agent;

/// An answer must fit one message to the broker.
const MAX_ANSWER: usize = 900 << 10;
static QUERY_SLOTS: Semaphore = Semaphore::const_new(16);

/// Returns at once. The answer goes to the broker when it is ready.
pub(crate) fn answer(agent: &Arc<Agent>, id: Uuid, query: Query) {
    let (agent, slot) = (agent.clone(), QUERY_SLOTS.try_acquire());
    tokio::task::spawn_blocking(move || {
        let answer = match slot {
            Ok(_slot) => page_that_fits(&agent, &query),
            Err(_) => Err(Failure::new(Code::LimitReached, "the agent is answering 16 other requests")),
        };
        let _ = agent.to_broker.send(ToBroker::Answer { id, answer });
    });
}

fn page_that_fits(agent: &Agent, query: &Query) -> Result<Value, Failure> {
    let mut limit = query.limit.clamp(1, LARGEST_FILE_PAGE) as usize;
    loop {
        let page = page(agent, query, limit)?;
        match page.to_string().len() {
            len if len > MAX_ANSWER && limit > 1 => limit = (limit / len.div_ceil(MAX_ANSWER)).max(1),
            _ => return Ok(page),
        }
    }
}

fn page(agent: &Agent, Query { target, cursor, .. }: &Query, limit: usize) -> Result<Value, Failure> {
    match target {
        QueryTarget::Report { task, pair } => {
            Ok(serde_json::json!(report_page(&agent.config.dir, (*task, *pair), cursor.as_deref(), limit)?))
        }
        QueryTarget::Directory { path, guest } => {
            let storage = reachable(agent, path, *guest)?;
            let listed = storage.list(path, cursor.as_deref(), limit);
            let Page { items, next_cursor } = listed.map_err(|error| explain(storage, path, *guest, &error))?;
            Ok(serde_json::json!(Page { items: items.iter().map(describe).collect(), next_cursor }))
        }
        QueryTarget::Removal { path, guest, dry_run, max_delete, not_after } => {
            reachable(agent, path, *guest)?;
            let items = vec![remove(&agent.copies, path, *dry_run, (*max_delete, *not_after))?];
            Ok(serde_json::json!(Page { items, next_cursor: None }))
        }
    }
}

/// A guest learns nothing of the root.
fn explain(storage: &Storage, path: &RootedPath, guest: bool, error: &io::Error) -> Failure {
    if guest { failure(inert(path.to_string()), error) } else { storage.path_failure("", path, error) }
}

fn reachable<'a>(agent: &'a Agent, path: &RootedPath, guest: bool) -> Result<&'a Storage, Failure> {
    let storage = &*agent.copies.storage;
    if let Some(reason) = storage.unavailable_reason().or_else(|| storage.unmounted(path, &|_, _| false)) {
        return Err(Failure::new(Code::Unavailable, reason));
    }
    let allowed = if guest { storage.refuse_links(path) } else { Ok(()) };
    allowed.map(|()| storage).map_err(|error| explain(storage, path, guest, &error))
}

fn describe(entry: &Entry) -> FileEntry {
    let (seconds, nanos) = entry.attributes.modified;
    let dated = !matches!(entry.kind, EntryKind::Prefix | EntryKind::Unreadable(_));
    FileEntry {
        name: FilePath::new(&entry.path),
        kind: entry.file_kind(),
        size_bytes: entry.size(),
        modified_at: Time::from_timestamp(seconds, nanos).filter(|_| dated),
    }
}
