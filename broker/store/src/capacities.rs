//! What is known of each endpoint's gateways and storage. A record is opaque text here.

use sqlx::query;
use uuid::Uuid;

use crate::{Connection, Result};

/// Without a revision, all of them.
pub async fn changed_after(connection: &mut Connection, revision: Option<i64>) -> Result<Vec<(Uuid, String)>> {
    query!("SELECT endpoint_id, record FROM capacities WHERE revision > $1", revision.unwrap_or(-1))
        .map(|row| (row.endpoint_id, row.record))
        .fetch_all(connection)
        .await
}

pub async fn of_endpoints(connection: &mut Connection, endpoints: &[Uuid]) -> Result<Vec<(Uuid, String)>> {
    query!("SELECT endpoint_id, record FROM capacities WHERE endpoint_id = ANY($1)", endpoints)
        .map(|row| (row.endpoint_id, row.record))
        .fetch_all(connection)
        .await
}

/// The transaction must have the planning lock, and raise the revision to this.
pub async fn save(transaction: &mut Connection, revision: i64, records: Vec<(Uuid, String)>) -> Result<()> {
    let (endpoints, records): (Vec<Uuid>, Vec<String>) = records.into_iter().unzip();
    if !endpoints.is_empty() {
        query!(
            "INSERT INTO capacities (endpoint_id, record, revision) SELECT *, $3::bigint FROM unnest($1::uuid[], $2::text[])
             ON CONFLICT (endpoint_id) DO UPDATE SET record = excluded.record, revision = excluded.revision",
            &endpoints,
            &records,
            revision,
        )
        .execute(transaction)
        .await?;
    }
    Ok(())
}
