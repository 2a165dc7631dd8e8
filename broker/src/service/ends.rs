//! Resolves the endpoints that a request names to the ends of a task.

use spanlease_control::{End, TenantRef};
use spanlease_model::{
    EndpointRef,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, PageRange, endpoints::EndpointRow};
use uuid::Uuid;

use crate::{Account, Error, Result};

fn end(row: &EndpointRow) -> End {
    End {
        endpoint: row.id,
        name: row.name.0.clone(),
        site: row.site.0.clone(),
        host: None,
        allowed: Default::default(),
    }
}

fn tenant_of(row: &EndpointRow) -> TenantRef {
    TenantRef { id: row.tenant_id, name: row.tenant_name.0.clone(), number: row.tenant_number as u32 }
}

/// Another tenant's endpoint gives the same error as one that does not exist.
pub(super) async fn find(connection: &mut Connection, account: Account, wanted: &EndpointRef) -> Result<EndpointRow> {
    let mut found = store::endpoints::list(connection, account.scope(), Some(wanted), PageRange::first(2)).await?;
    match (found.pop(), found.is_empty()) {
        (Some(row), true) => Ok(row),
        (Some(_), false) => Err(Error::new(
            Code::InvalidRequest,
            format!("several tenants have an endpoint named {wanted}; write TENANT/{wanted}"),
        )),
        (None, _) => Err(Error::new(Code::NotFound, format!("there is no endpoint named {wanted}"))),
    }
}

/// One of the tenant's own endpoints, or another's at which it has an inbox.
pub(super) async fn find_destination(
    connection: &mut Connection,
    account: Account,
    tenant: Uuid,
    wanted: &EndpointRef,
) -> Result<End> {
    if let Some(host) = &wanted.tenant
        && store::inboxes::exists(connection, tenant, host, &wanted.name).await?
    {
        return Ok(End { host: wanted.tenant.clone(), ..end(&find(connection, Account::Operator, wanted).await?) });
    }
    let row = find(connection, account, wanted).await?;
    if row.tenant_id == tenant { Ok(end(&row)) } else { Err(of_different_tenants()) }
}

fn of_different_tenants() -> Error {
    Error::new(Code::Forbidden, "the endpoints belong to different tenants")
}

/// The tenant and the ends of a task. They must be different endpoints of one tenant, except that with `to_inbox`
/// the second may be another's.
pub(super) async fn find_all(
    connection: &mut Connection,
    account: Account,
    wanted: &[&EndpointRef],
    to_inbox: bool,
) -> Result<(TenantRef, Vec<End>)> {
    let (mut tenant, mut ends) = (None::<TenantRef>, Vec::new());
    for name in wanted {
        let end = match &tenant {
            Some(tenant) if to_inbox => find_destination(connection, account, tenant.id, name).await?,
            _ => {
                let row = find(connection, account, name).await?;
                if *tenant.get_or_insert_with(|| tenant_of(&row)) != tenant_of(&row) {
                    return Err(of_different_tenants());
                }
                end(&row)
            }
        };
        if ends.contains(&end) {
            return Err(Failure::invalid("destination", format!("the same endpoint, {name}, is given twice")).into());
        }
        ends.push(end);
    }
    Ok((tenant.ok_or_else(|| Failure::invalid("endpoints", "give two endpoints"))?, ends))
}
