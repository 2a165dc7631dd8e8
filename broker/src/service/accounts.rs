//! Finds the tenant that a request is about.

use spanlease_api_types::tenant::Tenant;
use spanlease_model::{Name, problem::Code};
use spanlease_store::{self as store, Connection, tenants::TenantRow};
use uuid::Uuid;

use crate::{Account, Error, Result};

pub(super) fn tenant(row: TenantRow) -> Tenant {
    Tenant { id: row.id, name: row.name.0, number: row.number as u32, created_at: row.created_at, terms: row.terms.0 }
}

/// A tenant finds only itself.
pub(super) async fn find(connection: &mut Connection, account: Account, name: &Name) -> Result<Tenant> {
    named(store::tenants::find_by_name(connection, account.scope(), name, false).await?, name)
}

/// For its history.
pub(super) async fn find_even_removed(connection: &mut Connection, account: Account, name: &Name) -> Result<Tenant> {
    named(store::tenants::find_by_name(connection, account.scope(), name, true).await?, name)
}

fn named(row: Option<TenantRow>, name: &Name) -> Result<Tenant> {
    row.map(tenant).ok_or_else(|| Error::new(Code::NotFound, format!("there is no tenant named {name}")))
}

pub(super) async fn by_id(connection: &mut Connection, id: Uuid) -> Result<Tenant> {
    Ok(tenant(store::tenants::get(connection, id).await?))
}

/// The account that a request is about: the caller's own, unless an operator names a tenant.
pub(super) async fn target_account(
    connection: &mut Connection,
    account: Account,
    tenant: Option<&Name>,
) -> Result<Account> {
    match tenant {
        Some(name) => Ok(Account::Tenant(find(connection, account, name).await?.id)),
        None => Ok(account),
    }
}
