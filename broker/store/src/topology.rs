//! The topology, and each link's condition: what its controller has reported, and its drain.

use std::collections::BTreeMap;

use spanlease_api_types::network::Condition;
use spanlease_model::{Name, topology::Topology};
use sqlx::{query, query_scalar};

use crate::{Connection, Json, Result, Text};

pub async fn get(connection: &mut Connection) -> Result<Topology> {
    Ok(query_scalar!(r#"SELECT topology AS "topology: Json<Topology>" FROM planner"#).fetch_one(connection).await?.0)
}

pub async fn replace(
    transaction: &mut Connection,
    topology: &Topology,
    conditions: &BTreeMap<Name, Condition>,
) -> Result<()> {
    query!("DELETE FROM link_conditions").execute(&mut *transaction).await?;
    query!(
        "WITH kept AS (INSERT INTO link_conditions SELECT * FROM jsonb_each($2)) UPDATE planner SET topology = $1",
        Json(topology) as _,
        Json(conditions) as _,
    )
    .execute(transaction)
    .await?;
    Ok(())
}

pub async fn conditions(connection: &mut Connection) -> Result<Vec<(Name, Condition)>> {
    query!(r#"SELECT link AS "link: Text<Name>", condition AS "condition: Json<Condition>" FROM link_conditions"#)
        .map(|row| (row.link.0, row.condition.0))
        .fetch_all(connection)
        .await
}

pub async fn set_condition(connection: &mut Connection, link: &Name, condition: &Condition) -> Result<()> {
    query!(
        "INSERT INTO link_conditions VALUES ($1, $2) ON CONFLICT (link) DO UPDATE SET condition = $2",
        link.as_str(),
        Json(condition) as _,
    )
    .execute(connection)
    .await?;
    Ok(())
}
