//! Reads all that operators have set.

use anyhow::Context;
use chrono::TimeDelta;
use spanlease_api_types::{
    network::Condition,
    tariff::{Prices, Tariff},
    tenant::Terms,
};
use spanlease_control::{ControllerTiming, EndpointLimits, Settings};
use spanlease_model::{Name, Rate};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use crate::Result;

fn name(text: String) -> Result<Name> {
    Ok(text.parse().context("a stored name")?)
}

pub(super) async fn load(connection: &mut PgConnection) -> Result<Settings> {
    let (revision, Json(topology)) =
        sqlx::query_as("SELECT settings_revision, topology FROM planner").fetch_one(&mut *connection).await?;
    let mut settings = Settings { revision, topology, ..Settings::default() };

    let query = sqlx::query_as::<_, (String, Json<Condition>)>("SELECT link, condition FROM link_conditions");
    for (link, Json(condition)) in query.fetch_all(&mut *connection).await? {
        settings.conditions.insert(name(link)?, condition);
    }
    let query = sqlx::query_as::<_, (String, i64, i64, bool)>(
        "SELECT name, lead_time_ms, min_interval_ms, expires FROM controllers",
    );
    for (controller, lead, interval, expires) in query.fetch_all(&mut *connection).await? {
        let [lead, interval] = [lead, interval].map(TimeDelta::milliseconds);
        settings.timings.insert(name(controller)?, ControllerTiming { lead, interval, keeps: !expires });
    }
    let query = sqlx::query_as::<_, (Uuid, Option<i64>, Option<i32>)>(
        "SELECT id, max_rate_bps, max_files_per_s FROM endpoints",
    );
    for (id, rate, files) in query.fetch_all(&mut *connection).await? {
        let limits =
            EndpointLimits { rate: rate.map(|rate| Rate(rate as u64)), files_per_s: files.map(|files| files as u32) };
        settings.endpoints.insert(id, limits);
    }
    let query = sqlx::query_as::<_, (Uuid, Json<Terms>)>("SELECT id, terms FROM tenants");
    settings.tenants =
        query.fetch_all(&mut *connection).await?.into_iter().map(|(id, Json(terms))| (id, terms)).collect();
    let query = sqlx::query_as::<_, (String, Json<Prices>)>("SELECT name, prices FROM tariffs");
    for (tariff, Json(prices)) in query.fetch_all(connection).await? {
        let name = name(tariff)?;
        settings.tariffs.insert(name.clone(), Tariff { name, prices });
    }
    Ok(settings)
}
