//! Inboxes, through which one tenant writes at another's endpoint.

use std::cmp::Reverse;

use chrono::Utc;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    sharing::{Inbox, InboxChange, NewInbox, Permission},
};
use spanlease_control::{End, Record};
use spanlease_model::{
    Page, RootedPath, inert,
    options::CopyOptions,
    problem::{Code, Failure},
};
use spanlease_store::{
    self as store, Connection, PageRange, Store,
    inboxes::{InboxRow, Parties},
};
use uuid::Uuid;

use super::{idempotency::IdempotencyKey, paging::Paging};
use crate::{
    Account, Error, Result,
    error::missing,
    plan::{Plan, PlanTransaction},
};

/// That one tenant hosts.
const MAX_INBOXES: i64 = 1000;

/// Operators do not see the path.
fn describe(row: &InboxRow, account: Account) -> Inbox {
    let [host, endpoint, site, guest] = [&row.host, &row.endpoint, &row.site, &row.guest].map(|name| name.0.clone());
    let path = (account != Account::Operator).then(|| row.path.0.clone());
    Inbox { id: row.id, host, endpoint, site, path, guest, allow: row.allow.0, created_at: row.created_at }
}

async fn find(connection: &mut Connection, account: Account, id: Uuid) -> Result<InboxRow> {
    store::inboxes::list(connection, account.scope(), Some(id), PageRange::first(1))
        .await?
        .pop()
        .ok_or_else(|| missing("inbox", id))
}

/// What a copy to `path` may do, or `None` outside every inbox. The innermost inbox around the path decides. A copy
/// also reaches the inboxes below its path, and so may do no more than any of those allows.
fn permission(open: &[(RootedPath, Permission)], path: &RootedPath) -> Option<Permission> {
    let around = open.iter().filter(|(inbox, _)| path.is_within(inbox));
    let (_, innermost) = around.max_by_key(|(inbox, allow)| (inbox.components().count(), Reverse(*allow)))?;
    let below = open.iter().filter(|(inbox, _)| inbox.is_within(path));
    Some(below.map(|(_, allow)| *allow).fold(*innermost, Permission::min))
}

/// Refuses a path at another tenant's endpoint that lies in none of the guest's inboxes there.
pub(super) async fn check_path(
    connection: &mut Connection,
    guest: Uuid,
    end: &End,
    path: &RootedPath,
) -> Result<Permission> {
    let Some(host) = &end.host else { return Ok(Permission::Delete) };
    permission(&store::inboxes::of_guest(connection, guest, end.endpoint).await?, path).ok_or_else(|| {
        Error::new(
            Code::Forbidden,
            format!("{} is in no inbox of yours at {host}/{}", inert(path.to_string()), end.name),
        )
    })
}

/// Notes in `end` what its host allows a copy to `path`, and refuses one that needs more. Call it under the planning lock,
/// which changes to inboxes take too.
pub(super) async fn enter(
    connection: &mut Connection,
    guest: Uuid,
    end: &mut End,
    path: &RootedPath,
    (options, verifies): (&CopyOptions, bool),
) -> Result<()> {
    if end.host.is_none() {
        return Ok(());
    }
    end.allowed = check_path(connection, guest, end, path).await?;
    // An atomic copy is staged beside its destination.
    if let Some((parent, _)) = path.split_last().filter(|_| options.atomic) {
        let beside = End { allowed: check_path(connection, guest, end, &parent).await?, ..end.clone() };
        beside.check_deletion(options.keep.is_some())?;
    }
    Ok(end.check_deletion(options.deletes() && !verifies)?)
}

/// Holds the guest's unfinished work at the inbox's endpoint to the inboxes as they are now.
async fn enforce(planning: &mut PlanTransaction, inbox: &InboxRow) -> Result<()> {
    let open = store::inboxes::of_guest(&mut planning.transaction, inbox.guest_id, inbox.endpoint_id).await?;
    let (state, now) = (&mut planning.state, Utc::now());
    let affected = |record: &Record| {
        let (end, path) = record.destinations().into_iter().find(|(end, _)| end.endpoint == inbox.endpoint_id)?;
        let (own, options) = (permission(&open, path), record.options()?);
        let allowed = match path.split_last().map(|(parent, _)| permission(&open, &parent)) {
            Some(beside) if options.keep.is_some() || (options.atomic && beside.is_none()) => own.min(beside),
            _ => own,
        };
        (allowed != Some(end.allowed)).then_some((record.id(), allowed))
    };
    let guests = state.records().filter(|record| record.tenant().id == inbox.guest_id && !record.state().is_final());
    for (id, allowed) in Vec::from_iter(guests.filter_map(affected)) {
        state.follow_inbox((id, inbox.endpoint_id), allowed, now);
    }
    Ok(())
}

pub struct Inboxes<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Inboxes<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewInbox) -> Result<Inbox> {
        let host = account.require_tenant()?;
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("inbox", &request)).await? {
            return Ok(earlier);
        }
        let Parties { endpoint_id, guest_id, hosted } =
            store::inboxes::parties(&mut transaction, host, &request.endpoint, &request.guest).await?;
        let unknown = |what, name| Error::new(Code::NotFound, format!("there is no {what} named {name}"));
        let endpoint = endpoint_id.ok_or_else(|| unknown("endpoint", &request.endpoint))?;
        let guest = guest_id.ok_or_else(|| unknown("tenant", &request.guest))?;
        if guest == host {
            return Err(Failure::invalid("guest", "an inbox is for another tenant").into());
        }
        if hosted >= MAX_INBOXES {
            return Err(Error::new(Code::LimitReached, format!("a tenant hosts at most {MAX_INBOXES} inboxes")));
        }

        // An inbox inside another may allow less than the guest's tasks were admitted with.
        let mut planning = self.plan.begin_within(transaction).await?;
        let open = store::inboxes::of_guest(&mut planning.transaction, guest, endpoint).await?;
        if open.iter().any(|(path, _)| *path == request.path) {
            let detail = format!("{} has an inbox at that path already; change what that allows", request.guest);
            return Err(Failure::new(Code::AlreadyExists, detail).about("path").into());
        }
        let hosts = Vec::from_iter(planning.agents(&[endpoint]).await?.into_iter().map(|agent| agent.hello));
        if !hosts.is_empty() && hosts.iter().all(|host| host.read_only || !host.has_root) {
            let cause = format!(
                "nothing can be written at {}: its agents run with --read-only, or without --root",
                request.endpoint
            );
            return Err(Failure::invalid("endpoint", cause).into());
        }
        let id =
            store::inboxes::insert(&mut planning.transaction, endpoint, guest, &request.path, request.allow).await?;
        let inbox = find(&mut planning.transaction, account, id).await?;
        enforce(&mut planning, &inbox).await?;
        let inbox = describe(&inbox, account);
        key.remember(&mut planning.transaction, account, &inbox).await?;
        planning.commit().await?;
        Ok(inbox)
    }

    pub async fn get(&self, account: Account, id: Uuid) -> Result<Inbox> {
        Ok(describe(&find(&mut *self.store.connection().await?, account, id).await?, account))
    }

    /// The guest's transfers that count on what is taken away fail, and so do its schedules' runs.
    pub async fn change(
        &self,
        account: Account,
        id: Uuid,
        change: InboxChange,
        condition: &Precondition,
    ) -> Result<Inbox> {
        let host = account.require_tenant()?;
        let mut planning = self.plan.begin().await?;
        let inbox = find(&mut planning.transaction, account, id).await?;
        if host != inbox.host_id {
            return Err(Error::new(Code::Forbidden, "only its host may change an inbox"));
        }
        let before = describe(&inbox, account);
        condition.check(Some(before.etag()))?;
        store::inboxes::set_permission(&mut planning.transaction, id, change.allow).await?;
        enforce(&mut planning, &inbox).await?;
        planning.commit().await?;
        Ok(Inbox { allow: change.allow, ..before })
    }

    pub async fn list(&self, account: Account, paging: Paging) -> Result<Page<Inbox>> {
        let rows =
            store::inboxes::list(&mut *self.store.connection().await?, account.scope(), None, paging.range()).await?;
        Ok(paging.page(rows.iter().map(|row| describe(row, account)).collect(), |inbox| inbox.id))
    }

    /// Cancels the guest's transfers and schedules that no other inbox covers. What has arrived stays.
    pub async fn remove(&self, account: Account, id: Uuid) -> Result<()> {
        let mut planning = self.plan.begin().await?;
        let inbox = find(&mut planning.transaction, account, id).await?;
        if account.scope().is_some_and(|tenant| tenant != inbox.host_id) {
            return Err(Error::new(Code::Forbidden, "only its host may remove an inbox"));
        }
        store::inboxes::delete(&mut planning.transaction, id).await?;
        enforce(&mut planning, &inbox).await?;
        planning.commit().await
    }
}

#[cfg(test)]
mod tests {
    use super::{Permission::*, *};

    #[test]
    fn the_innermost_inbox_decides_and_those_below_the_path_limit_it() {
        let open =
            [("/in", Add), ("/in/mirror", Delete), ("/in/mirror/a/keep", Replace), ("/twice", Delete), ("/twice", Add)];
        let open = open.map(|(path, allow)| (path.parse().unwrap(), allow));
        for (path, expected) in [
            ("/", None),
            ("/inn", None),
            ("/in", Some(Add)),
            ("/in/mirror2", Some(Add)),
            ("/in/mirror", Some(Replace)),
            ("/in/mirror/b", Some(Delete)),
            ("/in/mirror/a/keep/x", Some(Replace)),
            ("/twice/x", Some(Add)),
        ] {
            assert_eq!(permission(&open, &path.parse().unwrap()), expected, "{path}");
        }
    }
}
