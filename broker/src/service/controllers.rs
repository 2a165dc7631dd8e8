//! Registering and removing controllers.

use std::collections::{BTreeMap, BTreeSet};

use chrono::Utc;
use spanlease_control::{Circuit, CircuitId, Settings};
use spanlease_model::{
    Name, Secret, carrier,
    context::is_private_channel,
    controller::{AttachmentPoint, Controller, ControllerSettings, DriverKind, check_secret},
    problem::{Code, Failure},
    topology::Topology,
};
use spanlease_store::{
    self as store, Connection, Store,
    controllers::{ControllerRow, Registration},
    secrets::Column,
};
use url::Url;

use crate::{
    Account, Error, Result,
    controllers::{self, client},
    plan::{Plan, read_circuits, tiers_of},
    secrets::SecretsKey,
    webhooks::new_secret,
};

const MAX_CONTROLLERS: i64 = 256;
const MAX_LEAD_TIME_MS: u64 = 120_000;
const MAX_URL: usize = 2048;

fn controller(row: ControllerRow, circuits: &BTreeMap<CircuitId, Circuit>, secret: Option<Secret>) -> Controller {
    let (tiers, own) = (tiers_of(&row), circuits.iter().filter(|((controller, _), _)| *controller == row.name.0));
    Controller {
        circuits: own.filter_map(|((_, link), it)| Some(it.view(link.clone(), tiers.as_ref()?, Utc::now()))).collect(),
        carrier: row.carrier.map(|it| it.0),
        name: row.name.0,
        driver: row.driver.0,
        url: row.url,
        attachments: row.attachments.0,
        lead_time_ms: row.lead_time_ms as u64,
        min_interval_ms: row.min_interval_ms as u64,
        orphans_released: row.orphans_released as u64,
        unknown_allocations: row.unknown_allocations,
        error: row.error,
        secret,
    }
}

/// `None` if there is no such controller, or its secret has been discarded.
pub(super) async fn secret_of(connection: &mut Connection, key: &SecretsKey, name: &Name) -> Result<Option<Secret>> {
    let sealed = store::controllers::sealed_secret(connection, name).await?;
    let secret = sealed.map(|it| key.open_text(Column::CONTROLLER_SECRET, name.as_str(), &it));
    Ok(secret.transpose()?.map(Secret::new))
}

/// Returns the URL in its usual form.
fn check(settings: &ControllerSettings) -> std::result::Result<Url, Failure> {
    let url = Url::parse(&settings.url).map_err(|error| Failure::invalid("url", error))?;
    if !matches!(url.scheme(), "http" | "https")
        || !url.username().is_empty()
        || url.password().is_some()
        || url.as_str().len() > MAX_URL
    {
        return Err(Failure::invalid(
            "url",
            format!("give an http or https URL of at most {MAX_URL} characters, with no user or password"),
        ));
    }
    if let Some(pem) = &settings.ca_pem {
        let usable =
            if pem.contains('\0') { Err(anyhow::anyhow!("it is not text")) } else { client(url.as_str(), Some(pem)) };
        usable.map_err(|error| Failure::invalid("ca_pem", error.root_cause()))?;
    }
    controllers::check(&url, settings)?;
    if !is_private_channel(&url) && !settings.allow_http {
        return Err(Failure::invalid(
            "url",
            "over plain HTTP a controller's answers can be forged; use https, or allow HTTP explicitly",
        ));
    }
    let longest = if settings.driver.is_carrier() { carrier::MAX_LEAD_TIME_MS } else { MAX_LEAD_TIME_MS };
    if settings.lead_time_ms > longest {
        return Err(Failure::invalid("lead_time_ms", format!("the lead time is at most {longest} ms")));
    }
    if settings.min_interval_ms > MAX_LEAD_TIME_MS {
        return Err(Failure::invalid("min_interval_ms", format!("the interval is at most {MAX_LEAD_TIME_MS} ms")));
    }
    settings.secret.iter().try_for_each(check_secret).map_err(|why| Failure::invalid("secret", why.0))?;
    Ok(url)
}

/// A driver for another's protocol knows its links by their attachments or connections, and would pass over any other.
pub(super) async fn check_attachments(connection: &mut Connection, topology: &Topology) -> Result<()> {
    let all = store::controllers::all(connection).await?.into_iter().map(|row| controller(row, &BTreeMap::new(), None));
    for Controller { name, driver, attachments, carrier, .. } in all.filter(|it| it.driver != DriverKind::Webhook) {
        for link in topology.links.iter().filter(|link| link.controller.as_ref() == Some(&name)) {
            if driver.is_carrier() && link.shared {
                return Err(Failure::invalid(
                    "links",
                    format!("link {} is a carrier's circuit, and so cannot be shared", link.name),
                )
                .into());
            }
            if driver == DriverKind::Fabric {
                if carrier.as_ref().is_some_and(|it| it.connections.contains_key(&link.name)) {
                    continue;
                }
                return Err(Failure::invalid(
                    "carrier.connections",
                    format!("controller {name} needs a connection for link {}", link.name),
                )
                .into());
            }
            let attached = |site: &&Name| attachments.iter().any(|it| it.link == link.name && it.site == **site);
            if let Some(site) = link.between.iter().find(|site| !attached(site)) {
                let cause = format!("controller {name} needs an attachment for link {} at site {site}", link.name);
                return Err(Failure::invalid("attachments", cause).into());
            }
        }
    }
    Ok(())
}

/// A circuit that is raised or booked could no longer be found, and so never given back, if what names it changed.
fn check_circuits(
    old: &ControllerRow,
    new: &ControllerSettings,
    circuits: &BTreeMap<CircuitId, Circuit>,
) -> Result<()> {
    let (Some(tiers), Some(before), Some(after)) = (tiers_of(old), &old.carrier, &new.carrier) else { return Ok(()) };
    for ((_, link), _) in circuits.iter().filter(|((name, _), it)| *name == old.name.0 && !it.is_at_rest(&tiers)) {
        let ends = |all: &[AttachmentPoint]| {
            BTreeSet::from_iter(all.iter().filter(|it| it.link == *link).map(|it| it.node.clone()))
        };
        if (before.connections.get(link), &before.requester_nsa, ends(&old.attachments))
            != (after.connections.get(link), &after.requester_nsa, ends(&new.attachments))
        {
            let cause = format!(
                "link {link} has a circuit on order, so its connection, its STPs and the requester's NSA must stay"
            );
            return Err(Error::new(Code::InUse, cause));
        }
    }
    Ok(())
}

pub struct Controllers<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) plan: &'a Plan,
}

impl Controllers<'_> {
    /// Creates the controller, or changes its settings.
    pub async fn register(&self, account: Account, name: &Name, settings: ControllerSettings) -> Result<Controller> {
        account.require_operator()?;
        let url = check(&settings)?;
        let mut planning = self.plan.begin().await?;
        let circuits = read_circuits(&mut planning.transaction).await?;
        let all = store::controllers::all(&mut planning.transaction).await?;
        all.iter().filter(|old| old.name.0 == *name).try_for_each(|old| check_circuits(old, &settings, &circuits))?;
        let secret = match settings.secret {
            Some(secret) => secret,
            None => secret_of(&mut planning.transaction, self.secrets, name).await?.unwrap_or_else(new_secret),
        };
        let seal = |column, secret: &Secret| self.secrets.seal(column, name.as_str(), secret.expose());
        let registration = Registration {
            name,
            driver: settings.driver,
            url: url.as_str(),
            sealed_secret: seal(Column::CONTROLLER_SECRET, &secret)?,
            sealed_credentials: settings
                .credentials
                .as_ref()
                .map(|it| seal(Column::CONTROLLER_CREDENTIALS, it))
                .transpose()?,
            attachments: &settings.attachments,
            carrier: settings.carrier.as_ref(),
            ca_pem: settings.ca_pem.as_deref(),
            lead_time_ms: settings.lead_time_ms as i64,
            min_interval_ms: settings.min_interval_ms as i64,
        };
        let row = store::controllers::upsert(&mut planning.transaction, registration, MAX_CONTROLLERS).await?;
        let row = row.ok_or_else(|| {
            Error::new(Code::LimitReached, format!("there are at most {MAX_CONTROLLERS} controllers"))
        })?;
        if row.driver.0 != settings.driver {
            // What it holds could no longer be released.
            let cause = format!("controller {name} has the {} driver; remove it to change that", row.driver.as_str());
            return Err(Failure::invalid("driver", cause).into());
        }
        let topology = store::topology::get(&mut planning.transaction).await?;
        check_attachments(&mut planning.transaction, &topology).await?;
        planning.apply(false).await?;
        Ok(controller(row, &circuits, Some(secret)))
    }

    pub async fn list(&self, account: Account) -> Result<Vec<Controller>> {
        account.require_operator()?;
        let mut connection = self.store.connection().await?;
        let (rows, circuits) = (store::controllers::all(&mut connection).await?, read_circuits(&mut connection).await?);
        Ok(rows.into_iter().map(|row| controller(row, &circuits, None)).collect())
    }

    pub async fn remove(&self, account: Account, name: &Name) -> Result<()> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        let links = &planning.state.settings().topology.links;
        if let Some(link) = links.iter().find(|link| link.controller.as_ref() == Some(name)) {
            return Err(Error::new(Code::InUse, format!("link {} still names controller {name}", link.name)));
        }
        let Settings { carriers, circuits, .. } = planning.state.settings();
        let is_raised = |((owner, _), it): (&CircuitId, &Circuit)| {
            owner == name && !carriers.get(name).is_some_and(|tiers| it.is_at_rest(tiers))
        };
        if !planning.state.holdings(name).is_empty() || circuits.iter().any(is_raised) {
            return Err(Error::new(Code::InUse, format!("controller {name} still holds bandwidth")));
        }
        if !store::controllers::delete(&mut planning.transaction, name).await? {
            return Err(Error::new(Code::NotFound, format!("there is no controller named {name}")));
        }
        planning.apply(false).await.map(drop)
    }
}
