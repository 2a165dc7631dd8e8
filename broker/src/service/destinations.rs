//! A tenant's limit on the sites and tenants to which its data may go, and the relays that it allows.

use spanlease_api_types::{
    etag::{Editable, Precondition},
    sharing::Destinations,
    tree::MAX_RELAYS,
};
use spanlease_control::{End, Record};
use spanlease_model::{
    EndpointRef, Name,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, Store};
use uuid::Uuid;

use super::ends;
use crate::{Account, Error, Result, plan::Plan};

const MAX_LISTED: usize = 1000;

/// What the limit has against data going to this end.
fn objection(limit: &Destinations, end: &End) -> Option<String> {
    let shuts_out = |allowed: &Option<Vec<Name>>, name: &Name| allowed.as_ref().is_some_and(|it| !it.contains(name));
    match &end.host {
        Some(host) if shuts_out(&limit.tenants, host) => Some(format!("tenant {host}")),
        _ => shuts_out(&limit.sites, &end.site).then(|| format!("site {}", end.site)),
    }
}

/// A submission calls it with the planning lock, under which the limit is changed too.
pub(super) async fn check(connection: &mut Connection, tenant: Uuid, receivers: &[&End]) -> Result<()> {
    let limit = store::tenants::destinations(connection, tenant).await?;
    match receivers.iter().find_map(|end| objection(&limit, end)) {
        None => Ok(()),
        Some(place) => Err(Error::new(
            Code::Forbidden,
            format!("this tenant's data may not go to {place}, by its limit on destinations"),
        )),
    }
}

pub struct DestinationLimits<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl DestinationLimits<'_> {
    pub async fn get(&self, account: Account) -> Result<Destinations> {
        Ok(store::tenants::destinations(&mut *self.store.connection().await?, account.require_tenant()?).await?)
    }

    /// It is refused while a task that has not ended would break it.
    pub async fn set(&self, account: Account, limit: Destinations, condition: &Precondition) -> Result<Destinations> {
        let tenant = account.require_tenant()?;
        for (field, names) in [("sites", &limit.sites), ("tenants", &limit.tenants)] {
            if names.as_ref().is_some_and(|names| names.len() > MAX_LISTED) {
                return Err(Failure::invalid(field, format!("at most {MAX_LISTED} {field} can be listed")).into());
            }
        }
        let mut planning = self.plan.begin().await?;
        let before = store::tenants::destinations(&mut planning.transaction, tenant).await?;
        condition.check(Some(before.etag()))?;
        let added = |new: &Option<Vec<Name>>, old: &Option<Vec<Name>>| {
            Vec::from_iter(new.iter().flatten().filter(|name| !old.iter().flatten().any(|it| it == *name)).cloned())
        };
        let topology = &planning.state.settings().topology;
        if let Some(site) = added(&limit.sites, &before.sites).iter().find(|site| !topology.has_site(site)) {
            return Err(Failure::invalid("sites", format!("there is no site named {site}")).into());
        }
        for name in added(&limit.tenants, &before.tenants) {
            if store::tenants::find_by_name(&mut planning.transaction, None, &name, false).await?.is_none() {
                return Err(Failure::invalid("tenants", format!("there is no tenant named {name}")).into());
            }
        }
        if limit.relays.len() > MAX_RELAYS {
            return Err(Failure::invalid("relays", format!("at most {MAX_RELAYS} relays can be listed")).into());
        }
        for name in &limit.relays {
            let found =
                ends::find(&mut planning.transaction, account, &EndpointRef { tenant: None, name: name.clone() }).await;
            found.map_err(|error| match error {
                Error::Refused(failure) => Failure::invalid("relays", failure.detail).into(),
                error => error,
            })?;
        }
        let own = planning.state.records().filter(|it| it.tenant().id == tenant && !it.state().is_final());
        let breach = |it: &Record| {
            Some((it.kind_name(), it.id(), it.receivers().into_iter().find_map(|end| objection(&limit, end))?))
        };
        if let Some((kind, id, place)) = own.filter_map(breach).next() {
            return Err(Error::new(Code::InUse, format!("{kind} {id} sends data to {place}; cancel it first")));
        }
        store::tenants::set_destinations(&mut planning.transaction, tenant, &limit).await?;
        if before.relays.is_empty() && limit.relays.is_empty() {
            planning.transaction.commit().await?;
        } else {
            planning.apply(false).await?;
        }
        Ok(limit)
    }
}
