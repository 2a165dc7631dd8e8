//! Carriers' circuits. A record is opaque text here.

use spanlease_model::Name;
use sqlx::query;

use crate::{Connection, Result, Text};

/// Each with its controller and its link, in that order.
pub async fn all(connection: &mut Connection) -> Result<Vec<((Name, Name), String)>> {
    query!(r#"SELECT controller AS "controller: Text<Name>", link AS "link: Text<Name>", record FROM circuits ORDER BY 1, 2"#)
        .map(|row| ((row.controller.0, row.link.0), row.record))
        .fetch_all(connection)
        .await
}

/// Without a record, the circuit is forgotten. The transaction must have the planning lock, and revise the settings.
pub async fn save(
    transaction: &mut Connection,
    (controller, link): &(Name, Name),
    record: Option<String>,
) -> Result<()> {
    let (controller, link) = (controller.as_str(), link.as_str());
    let change = match &record {
        None => query!("DELETE FROM circuits WHERE controller = $1 AND link = $2", controller, link),
        Some(record) => query!(
            "INSERT INTO circuits VALUES ($1, $2, $3) ON CONFLICT (controller, link) DO UPDATE SET record = $3",
            controller,
            link,
            record,
        ),
    };
    change.execute(transaction).await.map(drop)
}
