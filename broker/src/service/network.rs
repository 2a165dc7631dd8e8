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

use super::{controllers::check_attachments, fields};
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
    pub async fn apply_topology(&self, account: Account, topology: Topology, dry_run: bool) -> Result<AppliedTopology> {
        account.require_operator()?;
        topology.validate()?;
        let mut planning = self.plan.begin().await?;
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
