//! Reading and replacing the topology.

use spanlease_model::{
    problem::{Code, Failure},
    topology::Topology,
};
use sqlx::types::Json;

use crate::{Broker, Error, Result, User, hub, store};

impl Broker {
    pub async fn topology(&self, user: User) -> Result<Topology> {
        user.must_operate()?;
        Ok(sqlx::query_scalar::<_, Json<Topology>>("SELECT topology FROM planner").fetch_one(self.pool()).await?.0)
    }

    /// Running transfers follow the new topology, and one that no longer fits becomes at risk.
    pub async fn apply_topology(&self, user: User, topology: Topology) -> Result<Topology> {
        user.must_operate()?;
        topology.validate()?;
        let mut transaction = self.pool().begin().await?;
        store::lock(&mut transaction).await?;
        let registered: Vec<String> =
            sqlx::query_scalar("SELECT name FROM controllers").fetch_all(&mut *transaction).await?;
        for (index, link) in topology.links.iter().enumerate() {
            if let Some(controller) = link.controller.as_ref().filter(|name| !registered.contains(&name.to_string())) {
                let cause = format!(
                    "link {}: controller {controller} is not registered; run `spanlease controller register` first",
                    link.name
                );
                return Err(Failure::invalid(format!("links[{index}].controller"), cause).into());
            }
        }
        let sites: Vec<&str> = topology.sites.iter().map(|site| site.name.as_str()).collect();
        let stranded: Option<(String, String)> =
            sqlx::query_as("SELECT site, name FROM endpoints WHERE site <> ALL($1) LIMIT 1")
                .bind(sites)
                .fetch_optional(&mut *transaction)
                .await?;
        if let Some((site, endpoint)) = stranded {
            return Err(Error::new(
                Code::InUse,
                format!("site {site} cannot be removed while endpoint {endpoint} is there"),
            ));
        }
        sqlx::query("UPDATE planner SET topology = $1, topology_revision = topology_revision + 1 WHERE topology <> $1")
            .bind(Json(&topology))
            .execute(&mut *transaction)
            .await?;
        hub::announce(&mut transaction, &[hub::PLAN]).await?;
        transaction.commit().await?;
        Ok(topology)
    }
}
