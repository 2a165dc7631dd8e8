//! Inboxes, through which one tenant writes at another's endpoint, and a tenant's limit on where its data goes.

use std::cmp::Reverse;

use chrono::Utc;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    sharing::{Destinations, Inbox, InboxChange, NewInbox, Permission},
};
use spanlease_control::{End, Record};
use spanlease_model::{
    Name, Page, RootedPath, Time, inert,
    problem::{Code, Failure},
};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{
    IdempotencyKey, Paging,
    tasks::{Submission, missing},
};
use crate::{Action, Broker, Error, Result, User, store::Planning};

/// That one tenant hosts.
const MAX_INBOXES: i64 = 1000;
const MAX_LISTED: usize = 1000;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    endpoint_id: Uuid,
    host_id: Uuid,
    guest_id: Uuid,
    names: Json<[Name; 4]>,
    #[sqlx(try_from = "String")]
    path: RootedPath,
    permission: Json<Permission>,
    created_at: Time,
}

impl Row {
    fn view(&self, user: User) -> Inbox {
        let Json([host, endpoint, site, guest]) = self.names.clone();
        let path = (user != User::Operator).then(|| self.path.clone());
        Inbox { id: self.id, host, endpoint, site, path, guest, allow: self.permission.0, created_at: self.created_at }
    }
}

/// Those that a tenant hosts or may write to.
async fn select(connection: &mut PgConnection, user: User, id: Option<Uuid>, paging: Paging) -> Result<Vec<Row>> {
    let query = sqlx::query_as(
        "SELECT i.*, e.tenant_id AS host_id, json_build_array(h.name, e.name, e.site, g.name) AS names,
                to_json(allow) AS permission FROM inboxes i
         JOIN endpoints e ON e.id = endpoint_id JOIN tenants h ON h.id = e.tenant_id JOIN tenants g ON g.id = guest_id
         WHERE ($1::uuid IS NULL OR $1 IN (h.id, g.id)) AND ($2::uuid IS NULL OR i.id = $2) AND ($3::uuid IS NULL OR i.id > $3)
         ORDER BY i.id LIMIT $4",
    );
    Ok(query.bind(user.scope()).bind(id).bind(paging.after).bind(paging.rows()).fetch_all(connection).await?)
}

async fn find(connection: &mut PgConnection, user: User, id: Uuid) -> Result<Row> {
    select(connection, user, Some(id), Paging::new(None, None)?).await?.pop().ok_or_else(|| missing("inbox", id))
}

/// The paths of the guest's inboxes at one endpoint, and what each allows.
async fn open_to(connection: &mut PgConnection, guest: Uuid, endpoint: Uuid) -> Result<Vec<(RootedPath, Permission)>> {
    let query = sqlx::query_scalar(
        "SELECT json_build_array(path, allow) FROM inboxes WHERE guest_id = $1 AND endpoint_id = $2",
    );
    let open: Vec<Json<(RootedPath, Permission)>> = query.bind(guest).bind(endpoint).fetch_all(connection).await?;
    Ok(open.into_iter().map(|Json(inbox)| inbox).collect())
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
pub(super) async fn check_inbox(
    connection: &mut PgConnection,
    guest: Uuid,
    end: &End,
    path: &RootedPath,
) -> Result<Permission> {
    let Some(host) = &end.host else { return Ok(Permission::Delete) };
    permission(&open_to(connection, guest, end.endpoint).await?, path).ok_or_else(|| {
        Error::new(
            Code::Forbidden,
            format!("{} is in no inbox of yours at {host}/{}", inert(path.to_string()), end.name),
        )
    })
}

impl Submission {
    /// Notes what the host allows, if the destination is an inbox. It is read under the lock that changes to it take.
    pub(super) async fn enter_inbox(&mut self, path: &RootedPath, deletes: bool) -> Result<()> {
        let end = &mut self.ends[1];
        if end.host.is_some() {
            end.allowed = check_inbox(&mut self.planning.transaction, self.tenant.id, end, path).await?;
        }
        Ok(end.check_deletion(deletes)?)
    }
}

/// Holds the guest's unfinished work at the inbox's endpoint to the inboxes as they are now.
async fn enforce(planning: &mut Planning, inbox: &Row) -> Result<()> {
    let open = open_to(&mut planning.transaction, inbox.guest_id, inbox.endpoint_id).await?;
    let (records, now) = (&mut planning.state.records, Utc::now());
    let affected = |record: &Record| {
        let (end, path) = record.destination().filter(|(end, _)| end.endpoint == inbox.endpoint_id)?;
        let allowed = permission(&open, path);
        (allowed != Some(end.allowed)).then_some((record.id(), allowed))
    };
    let guests = records.iter().filter(|record| record.tenant().id == inbox.guest_id && !record.state().is_final());
    for (id, allowed) in Vec::from_iter(guests.filter_map(affected)) {
        match (records.edit(id), allowed) {
            (Some(record), None) => record.act(Action::Cancel, "the removal of its inbox", now),
            (Some(Record::Task(task)), Some(allowed)) => task.follow_inbox(allowed, now),
            (Some(Record::Schedule(schedule)), Some(allowed)) => schedule.ends[1].allowed = allowed,
            _ => {}
        }
    }
    Ok(())
}

async fn destinations(connection: &mut PgConnection, tenant: Uuid) -> Result<Destinations> {
    let query = sqlx::query_scalar::<_, Json<Destinations>>("SELECT destinations FROM tenants WHERE id = $1");
    Ok(query.bind(tenant).fetch_one(connection).await?.0)
}

/// What the limit has against data going to this end.
fn objection(limit: &Destinations, end: &End) -> Option<String> {
    let shuts_out = |allowed: &Option<Vec<Name>>, name: &Name| allowed.as_ref().is_some_and(|it| !it.contains(name));
    match &end.host {
        Some(host) if shuts_out(&limit.tenants, host) => Some(format!("tenant {host}")),
        _ => shuts_out(&limit.sites, &end.site).then(|| format!("site {}", end.site)),
    }
}

/// A submission calls it with the planning lock, under which the limit is changed too.
pub(super) async fn check_destinations(connection: &mut PgConnection, record: &Record) -> Result<()> {
    let limit = destinations(connection, record.tenant().id).await?;
    match record.receivers().into_iter().find_map(|end| objection(&limit, end)) {
        None => Ok(()),
        Some(place) => Err(Error::new(
            Code::Forbidden,
            format!("this tenant's data may not go to {place}, by its limit on destinations"),
        )),
    }
}

impl Broker {
    pub async fn create_inbox(&self, user: User, key: IdempotencyKey, request: NewInbox) -> Result<Inbox> {
        let host = user.must_be_tenant()?;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("inbox", &request)).await? {
            return Ok(earlier);
        }
        let query = sqlx::query_as(
            "SELECT (SELECT id FROM endpoints WHERE tenant_id = $1 AND name = $2), (SELECT id FROM tenants WHERE name = $3),
                    (SELECT count(*) FROM inboxes JOIN endpoints ON endpoints.id = endpoint_id WHERE tenant_id = $1)",
        );
        let query = query.bind(host).bind(request.endpoint.as_str()).bind(request.guest.as_str());
        let (endpoint, guest, count): (Option<Uuid>, Option<Uuid>, i64) = query.fetch_one(&mut *transaction).await?;
        let unknown = |what, name| Error::new(Code::NotFound, format!("there is no {what} named {name}"));
        let endpoint = endpoint.ok_or_else(|| unknown("endpoint", &request.endpoint))?;
        let guest = guest.ok_or_else(|| unknown("tenant", &request.guest))?;
        if guest == host {
            return Err(Failure::invalid("guest", "an inbox is for another tenant").into());
        }
        if count >= MAX_INBOXES {
            return Err(Error::new(Code::LimitReached, format!("a tenant hosts at most {MAX_INBOXES} inboxes")));
        }
        let id = Uuid::now_v7();
        // An inbox inside another may allow less than the guest's tasks were admitted with.
        let mut planning = Planning::within(transaction, &self.0.state).await?;
        let query =
            sqlx::query("INSERT INTO inboxes (id, endpoint_id, guest_id, path, allow) VALUES ($1, $2, $3, $4, $5)");
        let query = query.bind(id).bind(endpoint).bind(guest).bind(request.path.to_string());
        query.bind(request.allow.to_string()).execute(&mut *planning.transaction).await?;
        let inbox = find(&mut planning.transaction, user, id).await?;
        enforce(&mut planning, &inbox).await?;
        let inbox = inbox.view(user);
        key.remember(&mut planning.transaction, user, &inbox).await?;
        planning.commit(&self.0.keys, true).await?;
        Ok(inbox)
    }

    pub async fn inbox(&self, user: User, id: Uuid) -> Result<Inbox> {
        Ok(find(&mut *self.pool().acquire().await?, user, id).await?.view(user))
    }

    /// The guest's transfers that count on what is taken away fail, and so do its schedules' runs.
    pub async fn change_inbox(
        &self,
        user: User,
        id: Uuid,
        change: InboxChange,
        condition: &Precondition,
    ) -> Result<Inbox> {
        let host = user.must_be_tenant()?;
        let mut planning = self.plan().await?;
        let inbox = find(&mut planning.transaction, user, id).await?;
        if host != inbox.host_id {
            return Err(Error::new(Code::Forbidden, "only its host may change an inbox"));
        }
        let before = inbox.view(user);
        condition.check(Some(before.etag()))?;
        let query = sqlx::query("UPDATE inboxes SET allow = $2 WHERE id = $1");
        query.bind(id).bind(change.allow.to_string()).execute(&mut *planning.transaction).await?;
        enforce(&mut planning, &inbox).await?;
        planning.commit(&self.0.keys, true).await?;
        Ok(Inbox { allow: change.allow, ..before })
    }

    pub async fn inboxes(&self, user: User, paging: Paging) -> Result<Page<Inbox>> {
        let rows = select(&mut *self.pool().acquire().await?, user, None, paging).await?;
        Ok(paging.page(rows.into_iter().map(|row| row.view(user)).collect(), |inbox| inbox.id))
    }

    /// Cancels the guest's transfers and schedules that no other inbox covers. What has arrived stays.
    pub async fn remove_inbox(&self, user: User, id: Uuid) -> Result<()> {
        let mut planning = self.plan().await?;
        let inbox = find(&mut planning.transaction, user, id).await?;
        if user.scope().is_some_and(|tenant| tenant != inbox.host_id) {
            return Err(Error::new(Code::Forbidden, "only its host may remove an inbox"));
        }
        sqlx::query("DELETE FROM inboxes WHERE id = $1").bind(id).execute(&mut *planning.transaction).await?;
        enforce(&mut planning, &inbox).await?;
        planning.commit(&self.0.keys, true).await
    }

    pub async fn destinations(&self, user: User) -> Result<Destinations> {
        destinations(&mut *self.pool().acquire().await?, user.must_be_tenant()?).await
    }

    /// It is refused while a task that has not ended would break it.
    pub async fn set_destinations(
        &self,
        user: User,
        limit: Destinations,
        condition: &Precondition,
    ) -> Result<Destinations> {
        let tenant = user.must_be_tenant()?;
        for (field, names) in [("sites", &limit.sites), ("tenants", &limit.tenants)] {
            if names.as_ref().is_some_and(|names| names.len() > MAX_LISTED) {
                return Err(Failure::invalid(field, format!("at most {MAX_LISTED} {field} can be listed")).into());
            }
        }
        let mut planning = self.plan().await?;
        condition.check(Some(destinations(&mut planning.transaction, tenant).await?.etag()))?;
        let own = planning.state.records.iter().filter(|it| it.tenant().id == tenant && !it.state().is_final());
        let breach = |it: &Record| {
            Some((it.kind_name(), it.id(), it.receivers().into_iter().find_map(|end| objection(&limit, end))?))
        };
        if let Some((kind, id, place)) = own.filter_map(breach).next() {
            return Err(Error::new(Code::InUse, format!("{kind} {id} sends data to {place}; cancel it first")));
        }
        let query = sqlx::query("UPDATE tenants SET destinations = $2 WHERE id = $1");
        query.bind(tenant).bind(Json(&limit)).execute(&mut *planning.transaction).await?;
        planning.transaction.commit().await?;
        Ok(limit)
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
