//! Tenants, their first tokens, and the terms that operators give them.

use spanlease_api_types::{
    etag::{Editable, Precondition},
    network::Impact,
    tenant::{NewTenant, Tenant, TenantCredential, Terms},
};
use spanlease_model::{
    Name, Page,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, PageRange, Store, tenants::Removed};

use super::{
    accounts::{find, tenant},
    fields,
    idempotency::IdempotencyKey,
    paging::Paging,
    removals, renames, tariffs,
};
use crate::{
    Account, Error, Result,
    auth::{Holder, KeyCache, Rights},
    plan::Plan,
};

const MAX_WEIGHT: u32 = 1000;
const MAX_TASKS: u32 = 100_000;
const MAX_PREFIXES: usize = 256;

fn check_terms(terms: &Terms) -> fields::Checked<()> {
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

pub struct Tenants<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a KeyCache,
    pub(crate) plan: &'a Plan,
}

impl Tenants<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewTenant) -> Result<TenantCredential> {
        account.require_operator()?;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("tenant", &request)).await? {
            return Ok(earlier);
        }
        let row = store::tenants::insert(&mut transaction, &request.name).await?.ok_or_else(|| {
            Error::new(
                Code::AlreadyExists,
                format!(
                    "there is already a tenant named {}, or a removed one whose statements have that name",
                    request.name
                ),
            )
        })?;
        let credential = self.credential(&mut transaction, account, &key, tenant(row)).await?;
        transaction.commit().await?;
        Ok(credential)
    }

    /// Another token for a tenant. Its earlier ones stay valid.
    pub async fn create_token(&self, account: Account, key: IdempotencyKey, name: &Name) -> Result<TenantCredential> {
        account.require_operator()?;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("token", name)).await? {
            return Ok(earlier);
        }
        let tenant = find(&mut transaction, account, name).await?;
        let credential = self.credential(&mut transaction, account, &key, tenant).await?;
        transaction.commit().await?;
        Ok(credential)
    }

    async fn credential(
        &self,
        connection: &mut Connection,
        account: Account,
        key: &IdempotencyKey,
        tenant: Tenant,
    ) -> Result<TenantCredential> {
        let (_, token) = self.keys.issue(connection, Holder::User(Rights::full(Account::Tenant(tenant.id)))).await?;
        let credential = TenantCredential { tenant, token };
        key.remember(connection, account, &credential).await?;
        Ok(credential)
    }

    pub async fn get(&self, account: Account, name: &Name) -> Result<Tenant> {
        find(&mut *self.store.connection().await?, account, name).await
    }

    pub async fn list(&self, account: Account, paging: Paging) -> Result<Page<Tenant>> {
        let rows = store::tenants::list(self.store, account.scope(), paging.range()).await?;
        Ok(paging.page(rows.into_iter().map(tenant).collect(), |tenant| tenant.id))
    }

    /// Gives a tenant the terms that `change` makes of its present ones. A lower quota may put its tasks at risk.
    pub async fn set_terms(
        &self,
        account: Account,
        name: &Name,
        change: impl FnOnce(Terms) -> Terms,
        (dry_run, condition): (bool, &Precondition),
    ) -> Result<Impact> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        let tenant = find(&mut planning.transaction, account, name).await?;
        condition.check(Some(tenant.terms.etag()))?;
        let terms = change(tenant.terms);
        check_terms(&terms)?;
        let settings = planning.state.settings();
        if let Some(tariff) = terms.tariff.as_ref().filter(|tariff| !settings.tariffs.contains_key(tariff)) {
            return Err(tariffs::not_found(tariff));
        }
        let mut taken =
            settings.tenants.iter().filter(|(id, _)| **id != tenant.id).flat_map(|(_, terms)| &terms.prefixes);
        if let Some(other) =
            taken.find(|other| terms.prefixes.iter().any(|own| own.contains(*other) || other.contains(own)))
        {
            return Err(Error::new(Code::InUse, format!("another tenant has {other}, which overlaps these prefixes")));
        }
        store::tenants::set_terms(&mut planning.transaction, tenant.id, &terms).await?;
        planning.apply(dry_run).await
    }

    pub async fn rename(&self, account: Account, name: &Name, new: &Name, dry_run: bool) -> Result<Impact> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        let tenant = find(&mut planning.transaction, account, name).await?;
        let effects = renames::tenant(&mut planning, &tenant, new).await?;
        Ok(Impact { effects, ..planning.apply(dry_run).await? })
    }

    /// Its statements, tasks and audit log stay, for operators.
    pub async fn remove(&self, account: Account, name: &Name, (dry_run, force): (bool, bool)) -> Result<Impact> {
        account.require_operator()?;
        let mut planning = self.plan.begin().await?;
        let id = find(&mut planning.transaction, account, name).await?.id;
        let endpoints =
            store::endpoints::list(&mut planning.transaction, Some(id), None, PageRange::first(i64::MAX)).await?;
        let endpoints = Vec::from_iter(endpoints.iter().map(|endpoint| endpoint.id));
        let mut effects = removals::cancel_tasks(&mut planning, &endpoints, "the removal of a tenant", force)?;
        effects.extend(removals::remove_endpoints(&mut planning, &endpoints).await?);
        let Removed { users, tokens, webhooks, inboxes } =
            store::tenants::remove(&mut planning.transaction, id).await?;
        let counts = [
            ("users removed", users),
            ("tokens revoked", tokens),
            ("webhooks removed", webhooks),
            ("inboxes at other tenants removed", inboxes),
        ];
        effects.extend(counts.into_iter().filter_map(|(what, count)| removals::counted(what, count)));
        effects.push("its statements, tasks and audit log stay, and so its name stays taken".into());
        Ok(Impact { effects, ..planning.apply(dry_run).await? })
    }
}
