//! Takes what agents say of their gateways into their endpoints' capacities.

use chrono::Utc;
use spanlease_control::EndpointCapacity;
use spanlease_model::{
    capacity::{Resources, SelfTest},
    gateway::Hello,
    problem::Code,
};
use spanlease_store::{self as store, Connection, Store};
use uuid::Uuid;

use crate::{
    Error, Result,
    plan::{Plan, read_capacities},
};

pub(super) fn revoked() -> Error {
    Error::new(Code::Unauthenticated, "this agent has been revoked")
}

/// An endpoint of which nothing is known is left out.
pub(super) async fn of_endpoints(
    connection: &mut Connection,
    endpoints: &[Uuid],
) -> Result<Vec<(Uuid, EndpointCapacity)>> {
    Ok(read_capacities(store::capacities::of_endpoints(connection, endpoints).await?))
}

/// Returns whether promises are waiting for its first self-test. An agent that only reconnects takes no lock.
pub(super) async fn on_hello(
    store: &Store,
    plan: &Plan,
    agent: Uuid,
    hello: &Hello,
    resources: Resources,
) -> Result<bool> {
    let (mut connection, ports) = (store.connection().await?, (hello.first_port..=hello.last_port).count() as u32);
    let (endpoint, is_unmeasured) = store::agents::standing(&mut connection, agent).await?.ok_or_else(revoked)?;
    let is_known =
        of_endpoints(&mut connection, &[endpoint]).await?.iter().any(|(_, it)| it.knows(agent, resources, ports));
    drop(connection);
    if !is_known {
        edit(plan, agent, false, |capacity| capacity.on_connected(agent, resources, ports)).await?;
    }
    Ok(is_unmeasured)
}

pub(super) async fn on_self_test(plan: &Plan, agent: Uuid, figures: &SelfTest) -> Result<()> {
    edit(plan, agent, true, |capacity| capacity.on_self_test(agent, figures, Utc::now())).await
}

async fn edit(plan: &Plan, agent: Uuid, is_measured: bool, change: impl FnOnce(&mut EndpointCapacity)) -> Result<()> {
    // Hundreds of agents may start together, and must not take every connection to the database.
    let _turn = plan.queue_submission().await?;
    let mut planning = plan.begin().await?;
    let (endpoint, _) = store::agents::standing(&mut planning.transaction, agent).await?.ok_or_else(revoked)?;
    if is_measured {
        store::agents::set_measured(&mut planning.transaction, agent).await?;
    }
    planning.state.edit_capacity(endpoint, change, Utc::now());
    planning.commit().await
}
