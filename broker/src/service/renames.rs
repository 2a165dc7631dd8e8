//! New names for endpoints, sites and tenants. Each returns what follows from it, in words.
//!
//! Tasks that have not ended take the new name. Those that have, their statements and the audit log keep the old one.

use spanlease_api_types::{endpoint::Endpoint, tenant::Tenant};
use spanlease_control::{Record, Renaming, Tag};
use spanlease_model::{
    EndpointRef, Name,
    problem::{Code, Failure},
    topology::Topology,
};
use spanlease_store::{self as store, PageRange};

use super::removals::counted;
use crate::{Error, Result, plan::PlanTransaction};

const FOLLOWING: &str = "tasks that have not ended, and follow";
const LIMITS: &str = "limits on destinations that follow";

fn taken(what: &str, name: &Name) -> Error {
    let failure = Failure::new(Code::AlreadyExists, format!("there is already {what} named {name}"));
    failure.about("name").into()
}

/// Allocations and services are made for the names that they began with.
fn check_unused(planning: &PlanTransaction, until_then: &str, depends: impl Fn(&Record) -> bool) -> Result<()> {
    let users = Vec::from_iter(planning.state.records().filter(|it| it.as_schedule().is_none() && depends(it)));
    users.first().map_or(Ok(()), |it| {
        let (count, kind, id) = (users.len(), it.kind_name(), it.id());
        Err(Error::new(Code::InUse, format!("{until_then} while tasks use it ({count}), such as {kind} {id}")))
    })
}

pub(super) async fn endpoint(
    planning: &mut PlanTransaction,
    old: &Endpoint,
    name: Option<Name>,
    site: Option<Name>,
) -> Result<Vec<String>> {
    let (id, name, site) = (old.id, name.unwrap_or(old.name.clone()), site.unwrap_or(old.site.clone()));
    let (uses, mut effects) = (|record: &Record| record.tags().contains(&Tag::Endpoint(id)), Vec::new());
    if site != old.site {
        if !planning.state.settings().topology.has_site(&site) {
            return Err(Failure::invalid("site", format!("the topology has no site named {site}")).into());
        }
        check_unused(planning, "the endpoint cannot be moved", uses)?;
        // Tenants rely on their limits, so a schedule must not start to send where they forbid it.
        let receives = |it: &&Record| it.receivers().iter().any(|end| end.endpoint == id);
        for (schedule, tenant) in
            Vec::from_iter(planning.state.records().filter(receives).map(|it| (it.id(), it.tenant().id)))
        {
            let limit = store::tenants::destinations(&mut planning.transaction, tenant).await?;
            if limit.sites.is_some_and(|sites| !sites.contains(&site)) {
                let detail =
                    format!("schedule {schedule} sends to it, and its tenant's data may not go to site {site}");
                return Err(Error::new(Code::InUse, detail));
            }
        }
        effects.push(format!("it is at site {site}, and no longer at {}", old.site));
    }
    if name != old.name {
        let wanted = EndpointRef { tenant: Some(old.tenant.clone()), name: name.clone() };
        if !store::endpoints::list(&mut planning.transaction, None, Some(&wanted), PageRange::first(1))
            .await?
            .is_empty()
        {
            return Err(taken("an endpoint", &name));
        }
        check_unused(planning, "the endpoint cannot be renamed", |it| it.as_reservation().is_some() && uses(it))?;
        effects.push(format!("commands and programs that name {} must name {name}", old.name));
    }
    store::tenants::replace_relay(&mut planning.transaction, id, Some(&name)).await?;
    store::endpoints::set_place(&mut planning.transaction, id, &name, &site).await?;
    effects.extend(counted(FOLLOWING, planning.state.rename(&Renaming::Endpoint { id, name, site })));
    Ok(effects)
}

/// Returns the topology that is to be applied too.
pub(super) async fn site(planning: &mut PlanTransaction, old: &Name, new: &Name) -> Result<(Topology, Vec<String>)> {
    let mut topology = planning.state.settings().topology.clone();
    if topology.has_site(new) {
        return Err(taken("a site", new));
    }
    let links = Vec::from_iter(topology.links.iter().filter(|it| it.between.contains(old)).map(|it| it.name.clone()));
    check_unused(planning, "the site cannot be renamed", |record| {
        let tags = record.tags();
        record.headers().flat_map(|it| it.all_ends()).any(|end| end.site == *old)
            || links.iter().any(|link| tags.contains(&Tag::Link(link)))
    })?;
    let names = topology.sites.iter_mut().map(|site| &mut site.name);
    names
        .chain(topology.links.iter_mut().flat_map(|link| &mut link.between))
        .filter(|it| *it == old)
        .for_each(|it| *it = new.clone());
    let effects = [
        counted("links that follow", links.len()),
        counted("endpoints that follow", store::topology::rename_site(&mut planning.transaction, old, new).await?),
        counted(LIMITS, store::tenants::rename_destination(&mut planning.transaction, "sites", old, new).await?),
        counted(FOLLOWING, planning.state.rename(&Renaming::Site { old: old.clone(), new: new.clone() })),
        Some(format!("topology files and controllers' own settings that name {old} must name {new}")),
    ];
    Ok((topology, effects.into_iter().flatten().collect()))
}

pub(super) async fn tenant(
    planning: &mut PlanTransaction,
    Tenant { id, name: old, .. }: &Tenant,
    new: &Name,
) -> Result<Vec<String>> {
    if store::tenants::find_by_name(&mut planning.transaction, None, new, true).await?.is_some() {
        return Err(taken("a tenant, perhaps a removed one,", new));
    }
    store::tenants::set_name(&mut planning.transaction, *id, new).await?;
    let effects = [
        Some(format!(
            "its users sign in to {new}, and its guests write {new}/ENDPOINT; its tokens and agents go on working"
        )),
        counted(LIMITS, store::tenants::rename_destination(&mut planning.transaction, "tenants", old, new).await?),
        counted(FOLLOWING, planning.state.rename(&Renaming::Tenant { old: old.clone(), new: new.clone() })),
    ];
    Ok(effects.into_iter().flatten().collect())
}
