//! Keeps the bandwidth of each link's Equinix Fabric connection at the tier that is ordered.
//!
//! It never creates or deletes a connection. Each change begins with a read, so one whose answer was lost is found under
//! way, and is not made twice.

mod api;

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use spanlease_control::{CarrierRefusal, CircuitOrder, CircuitReport};
use spanlease_model::{
    Name, Rate, carrier::CarrierSettings, controller::ControllerSettings, problem::Failure, rates::RateStep,
};
use spanlease_planner::Profile;
use uuid::Uuid;

use self::api::{Api, Connection, Patched, parse_login};
use super::{Address, Reports};

const MAX_CONNECTIONS: usize = 1000;

pub(super) fn check(settings: &ControllerSettings, carrier: &CarrierSettings) -> Result<(), Failure> {
    if settings.credentials.as_ref().and_then(|text| parse_login(text.expose())).is_none() {
        return Err(Failure::invalid(
            "credentials",
            "credentials are one line, CLIENT_ID:CLIENT_SECRET, with at most 1024 bytes in each",
        ));
    }
    if !settings.attachments.is_empty()
        || [&carrier.provider_nsa, &carrier.requester_nsa, &carrier.reply_to] != [&None; 3]
    {
        return Err(Failure::invalid("driver", "the fabric driver takes no attachments, NSA or URL for replies"));
    }
    let invalid = |cause: String| Err(Failure::invalid("carrier.connections", cause));
    match carrier.connections.len() {
        count if !(1..=MAX_CONNECTIONS).contains(&count) => {
            invalid(format!("give 1 to {MAX_CONNECTIONS} connections, one for each link"))
        }
        count if BTreeSet::from_iter(carrier.connections.values()).len() < count => {
            invalid("two links have the same connection".into())
        }
        _ => Ok(()),
    }
}

pub(crate) struct Fabric {
    api: Api,
    connections: BTreeMap<Name, Uuid>,
    resting: Rate,
    /// The changes that have been accepted and not yet seen to end. An older one's failure is no answer to an order.
    sent: BTreeMap<Uuid, Rate>,
}

/// Until a change has ended, only the lower of its two rates is certain.
fn in_force(connection: &Connection, before: Rate) -> Rate {
    match connection.is_changing() {
        true => connection.changing_to().into_iter().fold(before.min(connection.bandwidth()), Rate::min),
        false => connection.bandwidth(),
    }
}

impl Fabric {
    pub(super) fn new(address: &Address, carrier: &CarrierSettings) -> anyhow::Result<Self> {
        let resting = carrier.tiers.iter().map(|tier| tier.rate_bps).min().unwrap_or_default();
        Ok(Self { api: Api::new(address)?, connections: carrier.connections.clone(), resting, sent: BTreeMap::new() })
    }

    /// Returns whether a change is under way.
    async fn follow(
        &mut self,
        (id, indexed): (Uuid, Option<Connection>),
        order: &CircuitOrder,
        report: &mut CircuitReport,
    ) -> anyhow::Result<bool> {
        let now = Utc::now();
        let wanted = order.orders.at(now).max(self.resting);
        // The index may lag, so it is believed only where nothing is to be done.
        let is_steady = |it: &Connection| !it.is_changing() && [it.bandwidth(), order.in_force] == [wanted; 2];
        let connection = match indexed.filter(|it| is_steady(it) && !self.sent.contains_key(&id)) {
            Some(connection) => Some(connection),
            None => self.api.get(id).await?,
        };
        let Some(connection) = connection.as_ref().filter(|it| !it.is_gone()) else {
            let state = connection.map_or("unknown to Equinix".into(), |it| it.state);
            (report.found, report.error) = (Some(Default::default()), Some(format!("its connection is {state}")));
            return Ok(false);
        };
        report.found = Some((in_force(connection, order.in_force), Profile::default()));
        if connection.is_changing() {
            return Ok(true);
        }
        let failed = connection.failure().filter(|_| self.sent.get(&id) == Some(&wanted));
        self.sent.remove(&id);
        let reason = match failed {
            _ if connection.bandwidth() == wanted => return Ok(false),
            Some(reason) => reason,
            None => match self.api.set_bandwidth(id, wanted).await? {
                Patched::Refused(reason) => reason,
                Patched::Busy => return Ok(true),
                Patched::Accepted => {
                    self.sent.insert(id, wanted);
                    report.found = Some((wanted.min(connection.bandwidth()), Profile::default()));
                    return Ok(true);
                }
            },
        };
        if wanted > connection.bandwidth() {
            let asked = RateStep { start: now, end: now, rate_bps: wanted };
            report.refusals.push(CarrierRefusal { asked, is_of_rate: true, reason });
        } else {
            report.error = Some(format!("it stays at {}, and is billed for that: {reason}", connection.bandwidth()));
        }
        Ok(false)
    }

    pub(super) async fn converge(&mut self, orders: &[CircuitOrder], reports: &mut Reports) -> anyhow::Result<bool> {
        let orders =
            Vec::from_iter(orders.iter().filter_map(|order| Some((*self.connections.get(&order.link)?, order))));
        // With no link to look at, the credentials are still worth trying.
        let mut indexed = self.api.search(&Vec::from_iter(self.connections.values().copied())).await?;
        let mut is_changing = false;
        for (id, order) in orders {
            let report = reports.entry(order.link.clone()).or_default();
            let followed = self.follow((id, indexed.remove(&id)), order, report).await;
            // A call that has failed may have begun a change.
            is_changing |= !matches!(followed, Ok(false));
            report.error = followed.err().map(|error| error.root_cause().to_string()).or(report.error.take());
        }
        Ok(is_changing)
    }
}
