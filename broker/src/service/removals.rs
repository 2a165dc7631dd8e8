//! What goes with an endpoint or a tenant that is removed. Each step returns what it did, in words.

use chrono::Utc;
use spanlease_control::Action;
use spanlease_model::problem::{Code, Failure};
use spanlease_store as store;
use uuid::Uuid;

use super::agents;
use crate::{Result, plan::PlanTransaction};

/// Such as "agents revoked: 2". Nothing is said of none.
pub(super) fn counted(what: &str, count: impl TryInto<u64>) -> Option<String> {
    count.try_into().ok().filter(|count| *count > 0).map(|count| format!("{what}: {count}"))
}

/// Without `force`, a task that has not ended is a reason to refuse.
pub(super) fn cancel_tasks(
    planning: &mut PlanTransaction,
    endpoints: &[Uuid],
    who: &str,
    force: bool,
) -> Result<Vec<String>> {
    let open = planning.state.records().filter(|it| !it.state().is_final() && it.depends_on(endpoints));
    let open = Vec::from_iter(open.map(|it| (if it.is_branch() { "transfer" } else { it.kind_name() }, it.id())));
    if let Some((kind, id)) = open.first().filter(|_| !force) {
        let detail =
            format!("it has tasks that have not ended ({}), such as {kind} {id}; `force` cancels them", open.len());
        return Err(Failure::new(Code::InUse, detail).about("force").into());
    }
    open.iter().for_each(|(_, id)| planning.state.act(*id, Action::Cancel, who, Utc::now()));
    let of_kind = |kind| counted(&format!("{kind}s cancelled"), open.iter().filter(|it| it.0 == kind).count());
    Ok(["transfer", "reservation", "schedule"].into_iter().filter_map(of_kind).collect())
}

pub(super) async fn remove_endpoints(planning: &mut PlanTransaction, ids: &[Uuid]) -> Result<Vec<String>> {
    let revoked = store::agents::of_endpoints(&mut planning.transaction, ids).await?;
    for agent in &revoked {
        agents::revoke(planning, None, agent.id).await?;
    }
    let (mut invites, mut inboxes) = (0, 0);
    for id in ids {
        store::tenants::replace_relay(&mut planning.transaction, *id, None).await?;
        let removed = store::endpoints::remove(&mut planning.transaction, *id).await?;
        (invites, inboxes) = (invites + removed.0, inboxes + removed.1);
    }
    let effects = [
        counted("endpoints removed", ids.len()),
        counted("agents revoked", revoked.len()),
        counted("open invites revoked", invites),
        counted("inboxes removed", inboxes),
    ];
    Ok(effects.into_iter().flatten().collect())
}
