//! Inboxes, through which one tenant writes at another's endpoint, and a tenant's limit on where its data goes.

use chrono::Utc;
use spanlease_model::{
    Name, Page, RootedPath, Time, inert,
    problem::{Code, Failure},
    sharing::{Destinations, Inbox, NewInbox},
};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{IdempotencyKey, Paging, tasks::missing};
use crate::{Action, Broker, Error, Result, User, record::Record, task::End};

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
    created_at: Time,
}

impl Row {
    fn view(self, user: User) -> Inbox {
        let Json([host, endpoint, site, guest]) = self.names;
        let path = (user != User::Operator).then_some(self.path);
        Inbox { id: self.id, host, endpoint, site, path, guest, created_at: self.created_at }
    }
}

/// Those that a tenant hosts or may write to.
async fn select(connection: &mut PgConnection, user: User, id: Option<Uuid>, paging: Paging) -> Result<Vec<Row>> {
    let query = sqlx::query_as(
        "SELECT i.*, e.tenant_id AS host_id, json_build_array(h.name, e.name, e.site, g.name) AS names FROM inboxes i
         JOIN endpoints e ON e.id = endpoint_id JOIN tenants h ON h.id = e.tenant_id JOIN tenants g ON g.id = guest_id
         WHERE ($1::uuid IS NULL OR $1 IN (h.id, g.id)) AND ($2::uuid IS NULL OR i.id = $2) AND ($3::uuid IS NULL OR i.id > $3)
         ORDER BY i.id LIMIT $4",
    );
    Ok(query.bind(user.scope()).bind(id).bind(paging.after).bind(paging.rows()).fetch_all(connection).await?)
}

async fn find(connection: &mut PgConnection, user: User, id: Uuid) -> Result<Row> {
    select(connection, user, Some(id), Paging::new(None, None)?).await?.pop().ok_or_else(|| missing("inbox", id))
}

/// Refuses a path at another tenant's endpoint that lies in none of the guest's inboxes there.
pub(super) async fn check_inbox(
    connection: &mut PgConnection,
    guest: Uuid,
    end: &End,
    path: &RootedPath,
) -> Result<()> {
    let Some(host) = &end.host else { return Ok(()) };
    let query = sqlx::query_scalar("SELECT to_json(path) FROM inboxes WHERE guest_id = $1 AND endpoint_id = $2");
    let open: Vec<Json<RootedPath>> = query.bind(guest).bind(end.endpoint).fetch_all(connection).await?;
    if open.iter().any(|inbox| path.is_within(inbox)) {
        return Ok(());
    }
    let cause = format!("{} is in no inbox of yours at {host}/{}", inert(path.to_string()), end.name);
    Err(Error::new(Code::Forbidden, cause))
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
        let query = sqlx::query("INSERT INTO inboxes (id, endpoint_id, guest_id, path) VALUES ($1, $2, $3, $4)");
        query.bind(id).bind(endpoint).bind(guest).bind(request.path.to_string()).execute(&mut *transaction).await?;
        let inbox = find(&mut transaction, user, id).await?.view(user);
        key.remember(&mut transaction, user, &inbox).await?;
        transaction.commit().await?;
        Ok(inbox)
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
        let mut shut_out = Vec::new();
        for record in planning.world.records.iter().filter(|record| record.tenant().id == inbox.guest_id) {
            let Some((end, path)) = record.destination().filter(|(end, _)| end.endpoint == inbox.endpoint_id) else {
                continue;
            };
            match check_inbox(&mut planning.transaction, inbox.guest_id, end, path).await {
                Err(Error::Refused(_)) => shut_out.push(record.id()),
                checked => checked?,
            }
        }
        for id in shut_out {
            let record = planning.world.records.edit(id);
            record.into_iter().for_each(|record| record.act(Action::Cancel, "the removal of its inbox", Utc::now()));
        }
        planning.commit(&self.0.keys, true).await
    }

    pub async fn destinations(&self, user: User) -> Result<Destinations> {
        destinations(&mut *self.pool().acquire().await?, user.must_be_tenant()?).await
    }

    /// It is refused while a task that has not ended would break it.
    pub async fn set_destinations(&self, user: User, limit: Destinations) -> Result<Destinations> {
        let tenant = user.must_be_tenant()?;
        for (field, names) in [("sites", &limit.sites), ("tenants", &limit.tenants)] {
            if names.as_ref().is_some_and(|names| names.len() > MAX_LISTED) {
                return Err(Failure::invalid(field, format!("at most {MAX_LISTED} {field} can be listed")).into());
            }
        }
        let mut planning = self.plan().await?;
        let own = planning.world.records.iter().filter(|it| it.tenant().id == tenant && !it.state().is_final());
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
