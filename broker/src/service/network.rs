//! Reading and replacing the topology, and taking links out of use.

use chrono::Utc;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    network::{AppliedTopology, Condition, Difference, Drain, Impact, LinkStatus},
};
use spanlease_model::{
    Name, Time,
    problem::{Code, Failure},
    topology::Topology,
};
use spanlease_store::{self as store, Store};

use super::{controllers::check_attachments, fields, renames};
use crate::{
    Account, Error, Result,
    plan::{Plan, PlanTransaction},
};

/// Returns whether that changed anything.
pub(super) async fn set_condition(
    planning: &mut PlanTransaction,
    link: &Name,
    change: impl FnOnce(&mut Condition),
) -> Result<bool> {
    if planning.state.settings().topology.link(link).is_none() {
        return Err(Error::new(Code::NotFound, format!("the topology has no link named {link}")));
    }
    let before = planning.state.settings().conditions.get(link).cloned().unwrap_or_default();
    let mut condition = before.clone();
    change(&mut condition);
    store::topology::set_condition(&mut planning.transaction, link, &condition).await?;
    Ok(condition != before)
}

/// One that has run out counts as none.
fn current_drain(condition: Option<&Condition>, now: Time) -> Option<Drain> {
    condition?.drain.filter(|drain| drain.end.is_none_or(|end| end > now))
}

async fn check_topology(planning: &mut PlanTransaction, topology: &Topology) -> Result<()> {
    for (index, link) in topology.links.iter().enumerate() {
        if let Some(controller) =
            link.controller.as_ref().filter(|name| !planning.state.settings().timings.contains_key(name))
        {
            let cause = format!(
                "link {}: controller {controller} is not registered; run `spanlease controller register` first",
                link.name
            );
            return Err(Failure::invalid(format!("links[{index}].controller"), cause).into());
        }
    }
    check_attachments(&mut planning.transaction, topology).await?;
    let sites = Vec::from_iter(topology.sites.iter().map(|site| site.name.to_string()));
    match store::endpoints::find_outside(&mut planning.transaction, &sites).await? {
        Some((site, endpoint)) => {
            Err(Error::new(Code::InUse, format!("site {site} cannot be removed while endpoint {endpoint} is there")))
        }
        None => Ok(()),
    }
}

async fn replace_topology(mut planning: PlanTransaction, topology: Topology, dry_run: bool) -> Result<AppliedTopology> {
    check_topology(&mut planning, &topology).await?;
    let (old, mut conditions) = (&planning.state.settings().topology, planning.state.settings().conditions.clone());
    let changes = Difference::between(old, &topology);
    conditions.retain(|name, condition| {
        // Only a link's own controller can take back what it has reported.
        let new = topology.link(name);
        if new.map(|link| &link.controller) != old.link(name).map(|link| &link.controller) {
            *condition = Condition { drain: condition.drain, ..Condition::default() };
        }
        new.is_some()
    });
    store::topology::replace(&mut planning.transaction, &topology, &conditions).await?;
    let impact = planning.apply(dry_run).await?;
    Ok(AppliedTopology { sites: topology.sites, links: topology.links, changes, impact })
}

pub struct Network<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Network<'_> {
    pub async fn topology(&self, account: Account) -> Result<Topology> {
        account.require_operator()?;
        Ok(store::topology::get(&mut *self.store.connection().await?).await?)
    }

    /// Tasks follow the new topology, and one that no longer fits becomes at risk.
    pub async fn apply_topology(
        &self,
        account: Account,
        topology: Topology,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<AppliedTopology> {
        account.require_operator()?;
        topology.validate()?;
        let planning = self.plan.begin().await?;
        condition.check(Some(planning.state.settings().topology.etag()))?;
        replace_topology(planning, topology, dry_run).await
    }

    /// The planning lock, for a change to a site that exists.
    async fn begin_at(&self, account: Account, site: &Name) -> Result<PlanTransaction> {
        account.require_operator()?;
        let planning = self.plan.begin().await?;
        match planning.state.settings().topology.has_site(site) {
            true => Ok(planning),
            false => Err(Error::new(Code::NotFound, format!("the topology has no site named {site}"))),
        }
    }

    pub async fn rename_site(&self, account: Account, site: &Name, new: &Name, dry_run: bool) -> Result<Impact> {
        let mut planning = self.begin_at(account, site).await?;
        let (topology, effects) = renames::site(&mut planning, site, new).await?;
        Ok(Impact { effects, ..replace_topology(planning, topology, dry_run).await?.impact })
    }

    /// Its links go with it. It is refused while an endpoint is there.
    pub async fn remove_site(&self, account: Account, site: &Name, dry_run: bool) -> Result<Impact> {
        let planning = self.begin_at(account, site).await?;
        let mut topology = planning.state.settings().topology.clone();
        topology.sites.retain(|it| it.name != *site);
        topology.links.retain(|link| !link.between.contains(site));
        let AppliedTopology { changes, impact, .. } = replace_topology(planning, topology, dry_run).await?;
        Ok(Impact {
            effects: changes.iter().map(|it| format!("{} {} is removed", it.kind, it.name)).collect(),
            ..impact
        })
    }

    pub async fn links(&self, account: Account) -> Result<Vec<LinkStatus>> {
        account.require_operator()?;
        Ok(self.plan.snapshot().await?.links(Utc::now()))
    }

    pub async fn drain(&self, account: Account, link: &Name) -> Result<Drain> {
        account.require_operator()?;
        let conditions = store::topology::conditions(&mut *self.store.connection().await?).await?;
        let drain = current_drain(conditions.iter().find(|(name, _)| name == link).map(|(_, it)| it), Utc::now());
        drain.ok_or_else(|| Error::new(Code::NotFound, format!("there is no drain of a link named {link}")))
    }

    /// Replaces the link's drain. `None` lifts it.
    pub async fn drain_link(
        &self,
        account: Account,
        link: &Name,
        drain: Option<Drain>,
        dry_run: bool,
        precondition: &Precondition,
    ) -> Result<Impact> {
        account.require_operator()?;
        let now = Utc::now();
        let check = |drain: Drain| {
            let start = fields::start(drain.start, now)?.filter(|start| *start > now);
            fields::end(("end", drain.end), ("end", None), start.unwrap_or(now), now).map(|end| Drain { start, end })
        };
        let drain = drain.map(check).transpose()?;
        let mut planning = self.plan.begin().await?;
        let old = current_drain(planning.state.settings().conditions.get(link), now);
        precondition.check(old.as_ref().map(Drain::etag))?;
        set_condition(&mut planning, link, |condition| condition.drain = drain).await?;
        planning.apply(dry_run).await
    }
}
