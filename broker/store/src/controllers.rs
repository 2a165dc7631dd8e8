//! Network controllers: how each is reached, and what the reconciler last found there.

use spanlease_model::{
    Name,
    carrier::CarrierSettings,
    controller::{AttachmentPoint, DriverKind},
};
use sqlx::{query, query_as, query_scalar};
use uuid::Uuid;

use crate::{Connection, Json, Result, Store, Text};

pub struct ControllerRow {
    pub name: Text<Name>,
    pub driver: Json<DriverKind>,
    pub url: String,
    /// `None` once it has been discarded.
    pub sealed_secret: Option<Vec<u8>>,
    pub sealed_credentials: Option<Vec<u8>>,
    pub attachments: Json<Vec<AttachmentPoint>>,
    pub ca_pem: Option<String>,
    pub lead_time_ms: i64,
    pub min_interval_ms: i64,
    /// Whether it gives an allocation up by itself when its time has passed.
    pub expires: bool,
    pub orphans_released: i64,
    pub unknown_allocations: Vec<Uuid>,
    pub error: Option<String>,
    pub carrier: Option<Json<CarrierSettings>>,
}

pub struct Registration<'a> {
    pub name: &'a Name,
    pub driver: DriverKind,
    pub url: &'a str,
    pub sealed_secret: Vec<u8>,
    pub sealed_credentials: Option<Vec<u8>>,
    pub attachments: &'a [AttachmentPoint],
    pub carrier: Option<&'a CarrierSettings>,
    pub ca_pem: Option<&'a str>,
    pub lead_time_ms: i64,
    pub min_interval_ms: i64,
}

/// In order of name.
pub async fn all(connection: &mut Connection) -> Result<Vec<ControllerRow>> {
    query_as!(
        ControllerRow,
        r#"SELECT name AS "name: Text<Name>", to_json(driver) AS "driver!: Json<DriverKind>", url, sealed_secret,
               sealed_credentials, attachments AS "attachments: Json<Vec<AttachmentPoint>>", ca_pem, lead_time_ms,
               min_interval_ms, expires, orphans_released, unknown_allocations, error,
               carrier AS "carrier: Json<CarrierSettings>"
           FROM controllers ORDER BY name"#
    )
    .fetch_all(connection)
    .await
}

/// `None` if there is no such controller, or its secret has been discarded.
pub async fn sealed_secret(connection: &mut Connection, name: &Name) -> Result<Option<Vec<u8>>> {
    let secret = query_scalar!("SELECT sealed_secret FROM controllers WHERE name = $1", name.as_str());
    Ok(secret.fetch_optional(connection).await?.flatten())
}

/// One that exists keeps its driver. It is `None` if there are `limit` others.
pub async fn upsert(connection: &mut Connection, new: Registration<'_>, limit: i64) -> Result<Option<ControllerRow>> {
    query_as!(
        ControllerRow,
        r#"INSERT INTO controllers (
               name, url, sealed_secret, lead_time_ms, ca_pem, min_interval_ms, driver, sealed_credentials, attachments,
               expires, carrier
           )
           SELECT $1::text, $2, $3, $4, $5, $7, $8::text, $9, $10, $8 = 'webhook', $11
           WHERE (SELECT count(*) FROM controllers WHERE name <> $1) < $6
           ON CONFLICT (name) DO UPDATE SET url = $2, sealed_secret = $3, lead_time_ms = $4, ca_pem = $5,
               min_interval_ms = $7, sealed_credentials = $9, attachments = $10, carrier = $11, error = NULL
           RETURNING name AS "name: Text<Name>", to_json(driver) AS "driver!: Json<DriverKind>", url, sealed_secret,
               sealed_credentials, attachments AS "attachments: Json<Vec<AttachmentPoint>>", ca_pem, lead_time_ms,
               min_interval_ms, expires, orphans_released, unknown_allocations, error,
               carrier AS "carrier: Json<CarrierSettings>""#,
        new.name.as_str(),
        new.url,
        new.sealed_secret,
        new.lead_time_ms,
        new.ca_pem,
        limit,
        new.min_interval_ms,
        new.driver.as_str(),
        new.sealed_credentials,
        Json(new.attachments) as _,
        new.carrier.map(Json) as _,
    )
    .fetch_optional(connection)
    .await
}

/// Returns whether there was one.
pub async fn delete(connection: &mut Connection, name: &Name) -> Result<bool> {
    Ok(query!("DELETE FROM controllers WHERE name = $1", name.as_str()).execute(connection).await?.rows_affected() > 0)
}

/// Returns whether that changed anything.
pub async fn set_error(store: &Store, name: &Name, error: Option<&str>) -> Result<bool> {
    let update =
        query!("UPDATE controllers SET error = $2 WHERE name = $1 AND error IS DISTINCT FROM $2", name.as_str(), error);
    Ok(update.execute(&store.pool).await?.rows_affected() > 0)
}

pub async fn record_unowned(store: &Store, name: &Name, new_orphans: i64, unknown: &[Uuid]) -> Result<()> {
    query!(
        "UPDATE controllers SET orphans_released = orphans_released + $2::bigint, unknown_allocations = $3
         WHERE name = $1 AND ($2::bigint > 0 OR unknown_allocations <> $3)",
        name.as_str(),
        new_orphans,
        unknown,
    )
    .execute(&store.pool)
    .await?;
    Ok(())
}
