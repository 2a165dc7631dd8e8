//! Answers what users ask through the broker: a directory's entries, and a transfer's results.

use std::sync::Arc;

use serde_json::Value;
use spanlease_copy::report_page;
use spanlease_model::{
    Page, Time,
    files::{FileEntry, FilePath, LARGEST_FILE_PAGE},
    inert,
    problem::{Code, Failure},
};
use spanlease_protocol::message::{Question, Subject, ToBroker};
use spanlease_storage::{Entry, Kind, failure};
use tokio::sync::Semaphore;
use uuid::Uuid;

use crate::agent::Agent;

/// An answer must fit one message to the broker.
const MAX_ANSWER: usize = 900 << 10;
static TURNS: Semaphore = Semaphore::const_new(16);

/// Returns at once. The answer goes to the broker when it is ready.
pub(crate) fn answer(agent: &Arc<Agent>, id: Uuid, question: Question) {
    let (agent, turn) = (agent.clone(), TURNS.try_acquire());
    tokio::task::spawn_blocking(move || {
        let answer = match turn {
            Ok(_turn) => fitting_page(&agent, &question),
            Err(_) => Err(Failure::new(Code::LimitReached, "the agent is answering 16 other requests")),
        };
        let _ = agent.to_broker.send(ToBroker::Answer { id, answer });
    });
}

fn fitting_page(agent: &Agent, question: &Question) -> Result<Value, Failure> {
    let mut limit = question.limit.clamp(1, LARGEST_FILE_PAGE) as usize;
    loop {
        let page = page(agent, question, limit)?;
        match page.to_string().len() {
            len if len > MAX_ANSWER && limit > 1 => limit = (limit / len.div_ceil(MAX_ANSWER)).max(1),
            _ => return Ok(page),
        }
    }
}

fn page(agent: &Agent, Question { subject, cursor, .. }: &Question, limit: usize) -> Result<Value, Failure> {
    match subject {
        Subject::Report { task, pair } => {
            Ok(serde_json::json!(report_page(&agent.config.dir, (*task, *pair), cursor.as_deref(), limit)?))
        }
        Subject::Directory { path, guest } => {
            if let Some(absence) =
                agent.copies.storage.absence().or_else(|| agent.copies.storage.unmounted(path, &|_, _| false))
            {
                return Err(Failure::new(Code::Unavailable, absence));
            }
            let allowed = if *guest { agent.copies.storage.refuse_links(path) } else { Ok(()) };
            let listed = allowed.and_then(|()| agent.copies.storage.list(path, cursor.as_deref(), limit));
            let Page { items, next_cursor } = listed.map_err(|error| failure(inert(path.to_string()), &error))?;
            Ok(serde_json::json!(Page { items: items.iter().map(describe).collect(), next_cursor }))
        }
    }
}

fn describe(entry: &Entry) -> FileEntry {
    let (seconds, nanos) = entry.attributes.modified;
    let dated = !matches!(entry.kind, Kind::Prefix | Kind::Unreadable(_));
    FileEntry {
        name: FilePath::new(&entry.path),
        kind: entry.file_kind(),
        size_bytes: entry.size(),
        modified_at: Time::from_timestamp(seconds, nanos).filter(|_| dated),
    }
}
