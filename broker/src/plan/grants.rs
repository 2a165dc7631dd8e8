//! Signs and stores the grants that agents are sent, and reads what the agents have reported.

use std::collections::BTreeMap;

use spanlease_control::{AgentState, LastReport, Record, Task};
use spanlease_model::options::MAX_PAIRS;
use spanlease_protocol::message::Report;
use spanlease_store::{
    self as store, Connection,
    agents::AgentRow,
    grants::{Holder, ReportRow},
};
use uuid::Uuid;

use crate::{Result, auth::Key};

/// Without those that have never connected.
pub(super) async fn agents(connection: &mut Connection, endpoints: &[Uuid]) -> Result<Vec<AgentState>> {
    let state = |row: AgentRow| {
        let (hello, last_seen) = row.hello().zip(row.last_seen_at)?;
        let AgentRow { id, endpoint_id, key, online, clock_offset_ms, .. } = row;
        Some(AgentState { id, endpoint: endpoint_id, key: key.0, hello, online, last_seen, clock_offset_ms })
    };
    Ok(store::agents::of_endpoints(connection, endpoints).await?.into_iter().filter_map(state).collect())
}

/// By grant and agent.
pub(super) async fn last_reports(connection: &mut Connection) -> Result<BTreeMap<(Uuid, Uuid), LastReport>> {
    let entry = |row: ReportRow| {
        // A report that cannot be read is one agent's trouble, and must not stop planning for all.
        let report: Option<Report> = row.report.and_then(|text| serde_json::from_str(&text).ok());
        let last = LastReport { report: report.zip(row.reported_at), refusal: row.refusal, stopped: row.stopped };
        ((row.grant_id, row.agent_id), last)
    };
    Ok(store::grants::reports(connection).await?.into_iter().map(entry).collect())
}

/// Signs and stores, or withdraws, each of a record's grants that has changed. Returns the agents to tell.
pub(super) async fn save(
    connection: &mut Connection,
    key: &Key,
    before: Option<&Record>,
    after: &Record,
) -> Result<Vec<Uuid>> {
    let terms = |task: &Task| task.issued().map(|grant| (grant.version, task.is_final()));
    let mut old = before.into_iter().flat_map(Record::tasks);
    let changed = Vec::from_iter(after.tasks().filter(move |task| terms(task) != old.next().and_then(terms)));
    let mut told = Vec::new();
    for task in changed {
        told.extend(save_of_task(connection, key, after.id(), task).await?);
    }
    Ok(told)
}

async fn save_of_task(connection: &mut Connection, key: &Key, record: Uuid, task: &Task) -> Result<Vec<Uuid>> {
    let mut holders = Vec::new();
    for grant in task.grants() {
        let token = (!task.is_final()).then(|| key.sign(&grant)).transpose()?;
        // The destination hears first, so that it is ready for a higher rate when the source begins.
        for party in [&grant.destination, &grant.source] {
            let token = token.as_ref().map(|token| token.expose().to_owned());
            holders.push(Holder { grant_id: grant.id, agent_id: party.agent, token });
        }
    }
    let possible = Vec::from_iter((0..MAX_PAIRS).map(|pair| task.grant_id(pair)));
    let former = store::grants::replace_holders(connection, record, &possible, &holders).await?;
    Ok(holders.iter().map(|holder| holder.agent_id).chain(former).collect())
}
