//! What operators charge tenants.

use anyhow::Context;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    tariff::{Prices, Tariff},
    tenant::Terms,
};
use spanlease_model::{Name, problem::Code};
use spanlease_store::{self as store, Connection, Store};

use crate::{Account, Error, Result, plan::Plan};

const MAX_TARIFFS: usize = 256;

pub(super) fn not_found(name: &Name) -> Error {
    Error::new(Code::NotFound, format!("there is no tariff named {name}"))
}

/// The one that applies under these terms.
pub(super) async fn of_tenant(connection: &mut Connection, terms: &Terms) -> Result<Option<Tariff>> {
    let name = terms.tariff.clone().map_or_else(|| "default".parse(), Ok).context("a tariff's name")?;
    Ok(store::tariffs::prices(connection, &name).await?.map(|prices| Tariff { name, prices }))
}

pub struct Tariffs<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Tariffs<'_> {
    /// A tenant sees only the one that applies to it.
    pub async fn list(&self, account: Account) -> Result<Vec<Tariff>> {
        let mut connection = self.store.connection().await?;
        if let Some(tenant) = account.scope() {
            let terms = store::tenants::get(&mut connection, tenant).await?.terms;
            return Ok(Vec::from_iter(of_tenant(&mut connection, &terms).await?));
        }
        let mut all = store::tariffs::all(&mut connection).await?;
        all.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(all.into_iter().map(|(name, prices)| Tariff { name, prices }).collect())
    }

    pub async fn get(&self, account: Account, name: &Name) -> Result<Tariff> {
        self.list(account).await?.into_iter().find(|tariff| tariff.name == *name).ok_or_else(|| not_found(name))
    }

    /// Tasks that have been admitted keep their price.
    pub async fn set(&self, account: Account, name: Name, prices: Prices, condition: &Precondition) -> Result<Tariff> {
        account.require_operator()?;
        prices.validate()?;
        let mut planning = self.plan.begin().await?;
        condition.check(planning.state.settings().tariffs.get(&name).map(Tariff::etag))?;
        if planning.state.settings().tariffs.keys().filter(|other| **other != name).count() >= MAX_TARIFFS {
            return Err(Error::new(Code::LimitReached, format!("there are at most {MAX_TARIFFS} tariffs")));
        }
        store::tariffs::upsert(&mut planning.transaction, &name, &prices).await?;
        planning.apply(false).await?;
        Ok(Tariff { name, prices })
    }

    pub async fn remove(&self, account: Account, name: &Name) -> Result<()> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        let settings = planning.state.settings();
        if !settings.tariffs.contains_key(name) {
            return Err(not_found(name));
        }
        if settings.tenants.values().any(|terms| terms.tariff.as_ref() == Some(name)) {
            return Err(Error::new(Code::InUse, format!("a tenant still has tariff {name}")));
        }
        store::tariffs::delete(&mut planning.transaction, name).await?;
        planning.apply(false).await.map(drop)
    }
}
