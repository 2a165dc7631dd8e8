//! Tariffs.

use spanlease_api_types::tariff::Prices;
use spanlease_model::Name;
use sqlx::{query, query_scalar};

use crate::{Connection, Json, Result, Text};

pub async fn all(connection: &mut Connection) -> Result<Vec<(Name, Prices)>> {
    query!(r#"SELECT name AS "name: Text<Name>", prices AS "prices: Json<Prices>" FROM tariffs"#)
        .map(|row| (row.name.0, row.prices.0))
        .fetch_all(connection)
        .await
}

pub async fn prices(connection: &mut Connection, name: &Name) -> Result<Option<Prices>> {
    let prices =
        query_scalar!(r#"SELECT prices AS "prices: Json<Prices>" FROM tariffs WHERE name = $1"#, name.as_str());
    Ok(prices.fetch_optional(connection).await?.map(|prices| prices.0))
}

pub async fn upsert(connection: &mut Connection, name: &Name, prices: &Prices) -> Result<()> {
    query!(
        "INSERT INTO tariffs VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET prices = $2",
        name.as_str(),
        Json(prices) as _,
    )
    .execute(connection)
    .await?;
    Ok(())
}

pub async fn delete(connection: &mut Connection, name: &Name) -> Result<()> {
    query!("DELETE FROM tariffs WHERE name = $1", name.as_str()).execute(connection).await.map(drop)
}
