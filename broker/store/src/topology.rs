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

/// Everywhere but in the topology itself. Returns how many endpoints are there.
pub async fn rename_site(transaction: &mut Connection, old: &Name, new: &Name) -> Result<u64> {
    query!(
"WITH attached AS (
             UPDATE controllers SET attachments = (
                 SELECT jsonb_agg(CASE WHEN it ->> 'site' = $1 THEN it || jsonb_build_object('site', $2::text) ELSE it END)
                 FROM jsonb_array_elements(attachments) it
             ) WHERE attachments @> jsonb_build_array(jsonb_build_object('site', $1::text))
         )
         UPDATE endpoints SET site = $2 WHERE site = $1 AND removed_at IS NULL",
old.as_str(),
new.as_str(),
)
.execute(transaction)
.await
.map(|done| done.rows_affected())
}
