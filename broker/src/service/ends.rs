//! Resolves the endpoints that a request names to the ends of a task.

use spanlease_api_types::tree::{MAX_DESTINATIONS, MAX_VIA};
use spanlease_control::{End, Header, TenantRef};
use spanlease_model::{
    EndpointRef, Time,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, PageRange, endpoints::EndpointRow};
use uuid::Uuid;

use super::fields::Checked;
use crate::{Account, Error, Result};

fn end(row: &EndpointRow) -> End {
    End::own(row.id, row.name.0.clone(), row.site.0.clone())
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
/// all but the first may be another's.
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

/// What a request gives as its `destination` or its `destinations`. There is at least one.
pub(super) fn one_or_several<T: Clone>(one: &Option<T>, several: &[T]) -> Checked<Vec<T>> {
    match (one, several.len()) {
        (Some(one), 0) => Ok(vec![one.clone()]),
        (None, 1..=MAX_DESTINATIONS) => Ok(several.into()),
        (None, 0) => Err(Failure::invalid("destination", "give `destination` or `destinations`")),
        (Some(_), _) => Err(Failure::invalid("destinations", "give `destination` or `destinations`, not both")),
        (None, _) => {
            Err(Failure::invalid("destinations", format!("a transfer has at most {MAX_DESTINATIONS} destinations")))
        }
    }
}

/// All the endpoints of a copy, in the order that [`header`] takes.
pub(super) fn of_copy<'a>(
    source: &'a EndpointRef,
    destinations: impl IntoIterator<Item = &'a EndpointRef>,
    via: &'a [EndpointRef],
) -> Checked<Vec<&'a EndpointRef>> {
    if via.len() > MAX_VIA {
        return Err(Failure::invalid("via", format!("a transfer names at most {MAX_VIA} relays")));
    }
    Ok([source].into_iter().chain(destinations).chain(via).collect())
}

/// The last `via` of the ends are relays.
pub(super) fn header(
    (id, tenant): (Uuid, TenantRef),
    account: Account,
    (ends, via): (&[End], usize),
    now: Time,
) -> Checked<Header> {
    let (named, via) = ends.split_at(ends.len() - via);
    if let Some(end) = via.iter().find(|end| end.host.is_some()) {
        return Err(Failure::invalid(
            "via",
            format!("endpoint {} is another tenant's, and only your own may relay", end.name),
        ));
    }
    let header = Header::new(id, tenant, account == Account::Operator, [named[0].clone(), named[1].clone()], now);
    Ok(Header { other_destinations: named[2..].into(), via: via.into(), ..header })
}
