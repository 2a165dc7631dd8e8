//! Reads the agents that planning needs, and signs the grants that they are sent.

use spanlease_control::{AgentState, Record, Task};
use spanlease_model::options::MAX_PAIRS;

use spanlease_store::{
    self as store, Connection,
    agents::AgentRow,
    grants::{Changes, Holder},
};
use uuid::Uuid;

use crate::{Result, auth::Key};

/// Without those that have never connected.
pub(super) async fn agents(connection: &mut Connection, endpoints: &[Uuid]) -> Result<Vec<AgentState>> {
    let rows = store::agents::of_endpoints(connection, endpoints).await?;
    let state = |row: &AgentRow| {
        let (mut hello, last_seen) = row.hello().zip(row.last_seen_at)?;
        // Its root is not the endpoint's.
        hello.has_root &= !row.differs_from.is_some_and(|other| rows.iter().any(|it| it.id == other && it.online));
        let AgentRow { id, endpoint_id, online, clock_offset_ms, .. } = *row;
        Some(AgentState { id, endpoint: endpoint_id, key: row.key.0, hello, online, last_seen, clock_offset_ms })
    };
    Ok(rows.iter().filter_map(state).collect())
}

/// Signs, or withdraws, each of a record's grants that has changed.
pub(super) fn sign(changes: &mut Changes, key: &Key, before: Option<&Record>, after: &Record) -> Result<()> {
    let terms = |task: &Task| task.issued().map(|grant| (grant.version, task.is_final()));
    for task in
        after.tasks().filter(|task| terms(task) != before.and_then(|it| it.task(task.header().id)).and_then(terms))
    {
        for grant in task.grants() {
            let token = (!task.is_final()).then(|| key.sign(&grant)).transpose()?;
            // The destination hears first, so that it is ready for a higher rate when the source begins.
            for party in [&grant.destination, &grant.source] {
                let token = token.as_ref().map(|token| token.expose().to_owned());
                changes.holders.push(Holder { grant_id: grant.id, agent_id: party.agent, task_id: after.id(), token });
            }
        }
        changes.replaced.extend((0..MAX_PAIRS).map(|pair| (after.id(), task.grant_id(pair))));
    }
    Ok(())
}
