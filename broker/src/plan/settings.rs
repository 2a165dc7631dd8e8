//! Reads all that operators have set.

use std::collections::BTreeMap;

use anyhow::Context;
use chrono::TimeDelta;
use spanlease_api_types::tariff::Tariff;
use spanlease_control::{Circuit, CircuitId, ControllerTiming, End, EndpointLimits, OtherTraffic, Settings};
use spanlease_model::Rate;
use spanlease_planner::Tiers;
use spanlease_store::{self as store, Connection, controllers::ControllerRow};

use crate::Result;

/// `None` unless it is a carrier.
pub(crate) fn tiers_of(controller: &ControllerRow) -> Option<Tiers> {
    let lead = TimeDelta::milliseconds(controller.lead_time_ms);
    controller.carrier.as_ref().map(|carrier| Tiers::new(controller.driver.0, carrier, lead))
}

pub(crate) async fn read_circuits(connection: &mut Connection) -> Result<BTreeMap<CircuitId, Circuit>> {
    let read = |(id, record): (CircuitId, String)| Ok((id, Circuit::from_json(&record).context("a circuit's record")?));
    store::circuits::all(connection).await?.into_iter().map(read).collect()
}

pub(super) async fn load(connection: &mut Connection) -> Result<Settings> {
    let mut settings = Settings {
        revision: store::planner::revisions(connection).await?.settings,
        topology: store::topology::get(connection).await?,
        conditions: store::topology::conditions(connection).await?.into_iter().collect(),
        tenants: store::tenants::all_terms(connection).await?.into_iter().collect(),
        circuits: read_circuits(connection).await?,
        ..Settings::default()
    };
    for controller in store::controllers::all(connection).await? {
        settings.carriers.extend(tiers_of(&controller).map(|tiers| (controller.name.0.clone(), tiers)));
        let [lead, interval] = [controller.lead_time_ms, controller.min_interval_ms].map(TimeDelta::milliseconds);
        settings
            .timings
            .insert(controller.name.0, ControllerTiming { lead, interval, never_expires: !controller.expires });
    }
    for (id, limits) in store::endpoints::all_limits(connection).await? {
        let rate = limits.rate_bps.map(|rate| Rate(rate as u64));
        settings.endpoints.insert(id, EndpointLimits { rate, files_per_s: limits.files_per_s.map(|it| it as u32) });
    }
    for row in store::endpoints::relays(connection).await? {
        settings.relays.entry(row.tenant_id).or_default().push(End::own(row.id, row.name.0, row.site.0));
    }
    for (name, prices) in store::tariffs::all(connection).await? {
        settings.tariffs.insert(name.clone(), Tariff { name, prices });
    }
    for (link, history) in store::traffic::histories(connection).await? {
        let is_shared = settings.topology.link(&link).is_some_and(|link| link.shared);
        settings.other_traffic.extend(OtherTraffic::learn(&history).filter(|_| is_shared).map(|other| (link, other)));
    }
    Ok(settings)
}
