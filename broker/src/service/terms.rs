//! What operators allow tenants, and what they charge them.

use spanlease_api_types::{
    etag::{Editable, Precondition},
    network::Impact,
    tariff::{Prices, Tariff},
    tenant::Terms,
};
use spanlease_model::{
    Name,
    problem::{Code, Failure},
};
use sqlx::types::Json;

use super::{fields, tenants};
use crate::{Broker, Error, Result, User};

const MAX_WEIGHT: u32 = 1000;
const MAX_TASKS: u32 = 100_000;
const MAX_PREFIXES: usize = 256;
const MAX_TARIFFS: usize = 256;

fn check(terms: &Terms) -> fields::Checked<()> {
    fields::rate("quota_bps", terms.quota_bps)?;
    let flaws = [
        (!(1..=MAX_WEIGHT).contains(&terms.weight), "weight", format!("a weight lies between 1 and {MAX_WEIGHT}")),
        (terms.max_tasks > MAX_TASKS, "max_tasks", format!("a tenant has at most {MAX_TASKS} unfinished tasks")),
        (terms.prefixes.len() > MAX_PREFIXES, "prefixes", format!("a tenant has at most {MAX_PREFIXES} prefixes")),
        (
            terms.dscps.len() > 64 || terms.dscps.iter().any(|dscp| *dscp > 63),
            "dscps",
            "a DSCP lies between 0 and 63".into(),
        ),
    ];
    if let Some(prefix) = terms.prefixes.iter().find(|prefix| prefix.trunc() != **prefix) {
        return Err(Failure::invalid("prefixes", format!("{prefix} has host bits set; write {}", prefix.trunc())));
    }
    flaws
        .into_iter()
        .find(|(flawed, ..)| *flawed)
        .map_or(Ok(()), |(_, field, cause)| Err(Failure::invalid(field, cause)))
}

fn no_tariff(name: &Name) -> Error {
    Error::new(Code::NotFound, format!("there is no tariff named {name}"))
}

impl Broker {
    /// Gives a tenant the terms that `change` makes of its present ones. A lower quota may put its tasks at risk.
    pub async fn set_terms(
        &self,
        user: User,
        name: &Name,
        change: impl FnOnce(Terms) -> Terms,
        condition: &Precondition,
    ) -> Result<Impact> {
        user.must_operate()?;
        let mut planning = self.plan().await?;
        let tenant = tenants::find(&mut planning.transaction, user, name).await?;
        condition.check(Some(tenant.terms.etag()))?;
        let terms = change(tenant.terms);
        check(&terms)?;
        let settings = &planning.state.context.settings;
        if let Some(tariff) = terms.tariff.as_ref().filter(|tariff| !settings.tariffs.contains_key(tariff)) {
            return Err(no_tariff(tariff));
        }
        let mut taken =
            settings.tenants.iter().filter(|(id, _)| **id != tenant.id).flat_map(|(_, terms)| &terms.prefixes);
        if let Some(other) =
            taken.find(|other| terms.prefixes.iter().any(|own| own.contains(*other) || other.contains(own)))
        {
            return Err(Error::new(Code::InUse, format!("another tenant has {other}, which overlaps these prefixes")));
        }
        let query = sqlx::query("UPDATE tenants SET terms = $2 WHERE id = $1");
        query.bind(tenant.id).bind(Json(&terms)).execute(&mut *planning.transaction).await?;
        planning.apply(&self.0.keys, false).await
    }

    /// A tenant sees only the one that applies to it.
    pub async fn tariffs(&self, user: User) -> Result<Vec<Tariff>> {
        let planning = self.plan().await?;
        let settings = &planning.state.context.settings;
        Ok(match user.scope() {
            Some(tenant) => Vec::from_iter(settings.tariff(tenant).cloned()),
            None => settings.tariffs.values().cloned().collect(),
        })
    }

    pub async fn tariff(&self, user: User, name: &Name) -> Result<Tariff> {
        self.tariffs(user).await?.into_iter().find(|tariff| tariff.name == *name).ok_or_else(|| no_tariff(name))
    }

    /// Tasks that have been admitted keep their price.
    pub async fn set_tariff(&self, user: User, name: Name, prices: Prices, condition: &Precondition) -> Result<Tariff> {
        user.must_operate()?;
        prices.validate()?;
        let mut planning = self.plan().await?;
        condition.check(planning.state.context.settings.tariffs.get(&name).map(Tariff::etag))?;
        if planning.state.context.settings.tariffs.keys().filter(|other| **other != name).count() >= MAX_TARIFFS {
            return Err(Error::new(Code::LimitReached, format!("there are at most {MAX_TARIFFS} tariffs")));
        }
        let query = sqlx::query("INSERT INTO tariffs VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET prices = $2");
        query.bind(name.as_str()).bind(Json(&prices)).execute(&mut *planning.transaction).await?;
        planning.apply(&self.0.keys, false).await?;
        Ok(Tariff { name, prices })
    }

    pub async fn remove_tariff(&self, user: User, name: &Name) -> Result<()> {
        user.must_operate()?;
        let mut planning = self.plan().await?;
        let settings = &planning.state.context.settings;
        if !settings.tariffs.contains_key(name) {
            return Err(no_tariff(name));
        }
        if settings.tenants.values().any(|terms| terms.tariff.as_ref() == Some(name)) {
            return Err(Error::new(Code::InUse, format!("a tenant still has tariff {name}")));
        }
        sqlx::query("DELETE FROM tariffs WHERE name = $1")
            .bind(name.as_str())
            .execute(&mut *planning.transaction)
            .await?;
        planning.apply(&self.0.keys, false).await.map(drop)
    }
}
