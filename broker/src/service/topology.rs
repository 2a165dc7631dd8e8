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
use sqlx::types::Json;

use super::fields;
use crate::{Broker, Error, Result, User, store::Planning};

impl Planning {
    /// Returns whether that changed anything.
    pub(super) async fn set_condition(&mut self, link: &Name, change: impl FnOnce(&mut Condition)) -> Result<bool> {
        if self.state.context.route_table.link(link).is_none() {
            return Err(Error::new(Code::NotFound, format!("the topology has no link named {link}")));
        }
        let before = self.state.context.settings.conditions.get(link).cloned().unwrap_or_default();
        let mut condition = before.clone();
        change(&mut condition);
        let query =
            sqlx::query("INSERT INTO link_conditions VALUES ($1, $2) ON CONFLICT (link) DO UPDATE SET condition = $2");
        query.bind(link.as_str()).bind(Json(&condition)).execute(&mut *self.transaction).await?;
        Ok(condition != before)
    }

    /// One that has run out counts as none.
    fn drain(&self, link: &Name, now: Time) -> Option<Drain> {
        self.state.context.settings.conditions.get(link)?.drain.filter(|drain| drain.end.is_none_or(|end| end > now))
    }

    async fn check_topology(&mut self, topology: &Topology) -> Result<()> {
        for (index, link) in topology.links.iter().enumerate() {
            if let Some(controller) =
                link.controller.as_ref().filter(|name| !self.state.context.settings.timings.contains_key(name))
            {
                let cause = format!(
                    "link {}: controller {controller} is not registered; run `spanlease controller register` first",
                    link.name
                );
                return Err(Failure::invalid(format!("links[{index}].controller"), cause).into());
            }
        }
        super::controllers::check_attachments(&mut self.transaction, topology).await?;
        let sites: Vec<&str> = topology.sites.iter().map(|site| site.name.as_str()).collect();
        let query =
            sqlx::query_as::<_, (String, String)>("SELECT site, name FROM endpoints WHERE site <> ALL($1) LIMIT 1");
        match query.bind(sites).fetch_optional(&mut *self.transaction).await? {
            Some((site, endpoint)) => Err(Error::new(
                Code::InUse,
                format!("site {site} cannot be removed while endpoint {endpoint} is there"),
            )),
            None => Ok(()),
        }
    }
}

impl Broker {
    pub async fn topology(&self, user: User) -> Result<Topology> {
        user.must_operate()?;
        Ok(sqlx::query_scalar::<_, Json<Topology>>("SELECT topology FROM planner").fetch_one(self.pool()).await?.0)
    }

    /// Tasks follow the new topology, and one that no longer fits becomes at risk.
    pub async fn apply_topology(&self, user: User, topology: Topology, dry_run: bool) -> Result<AppliedTopology> {
        user.must_operate()?;
        topology.validate()?;
        let mut planning = self.plan().await?;
        planning.check_topology(&topology).await?;
        let (old, mut conditions) =
            (&planning.state.context.settings.topology, planning.state.context.settings.conditions.clone());
        let changes = Difference::between(old, &topology);
        conditions.retain(|name, condition| {
            // Only a link's own controller can take back what it has reported.
            let new = topology.link(name);
            if new.map(|link| &link.controller) != old.link(name).map(|link| &link.controller) {
                *condition = Condition { drain: condition.drain, ..Condition::default() };
            }
            new.is_some()
        });
        sqlx::query("DELETE FROM link_conditions").execute(&mut *planning.transaction).await?;
        let query = sqlx::query(
            "WITH kept AS (INSERT INTO link_conditions SELECT * FROM jsonb_each($2)) UPDATE planner SET topology = $1",
        );
        query.bind(Json(&topology)).bind(Json(&conditions)).execute(&mut *planning.transaction).await?;
        let impact = planning.apply(&self.0.keys, dry_run).await?;
        Ok(AppliedTopology { sites: topology.sites, links: topology.links, changes, impact })
    }

    pub async fn links(&self, user: User) -> Result<Vec<LinkStatus>> {
        user.must_operate()?;
        Ok(self.plan().await?.state.links(Utc::now()))
    }

    pub async fn drain(&self, user: User, link: &Name) -> Result<Drain> {
        user.must_operate()?;
        let drain = self.plan().await?.drain(link, Utc::now());
        drain.ok_or_else(|| Error::new(Code::NotFound, format!("there is no drain of a link named {link}")))
    }

    /// Replaces the link's drain. `None` lifts it.
    pub async fn drain_link(
        &self,
        user: User,
        link: &Name,
        drain: Option<Drain>,
        dry_run: bool,
        precondition: &Precondition,
    ) -> Result<Impact> {
        user.must_operate()?;
        let now = Utc::now();
        let check = |drain: Drain| {
            let start = fields::start(drain.start, now)?.filter(|start| *start > now);
            fields::end(("end", drain.end), ("end", None), start.unwrap_or(now), now).map(|end| Drain { start, end })
        };
        let drain = drain.map(check).transpose()?;
        let mut planning = self.plan().await?;
        precondition.check(planning.drain(link, now).as_ref().map(Drain::etag))?;
        planning.set_condition(link, |condition| condition.drain = drain).await?;
        planning.apply(&self.0.keys, dry_run).await
    }
}
