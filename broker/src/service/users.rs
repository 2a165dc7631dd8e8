//! The people of an account.

use spanlease_api_types::{
    access::{self, NewUser, PasswordChange, Role, UserChange},
    etag::{ETag, Precondition},
};
use spanlease_model::{
    Name, Page, Time, inert,
    problem::{Code, Failure},
};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{IdempotencyKey, Paging, tasks::missing, tenants};
use crate::{Actor, Broker, Error, Result, User, auth::password};

const MAX_NAME: usize = 254;
const MAX_USERS: i64 = 10_000;

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    tenant: Option<Json<Name>>,
    name: String,
    #[sqlx(try_from = "String")]
    role: Role,
    password_hash: Option<String>,
    created_at: Time,
    last_sign_in_at: Option<Time>,
}

impl Row {
    /// A new password changes it too. The hash is salted, so the tag says nothing about the password.
    fn etag(&self) -> ETag {
        ETag::of(&(self.id, self.role, &self.password_hash))
    }

    fn tagged(self) -> (ETag, access::User) {
        (self.etag(), self.into())
    }
}

impl From<Row> for access::User {
    fn from(row: Row) -> Self {
        let Row { id, name, role, created_at, last_sign_in_at, .. } = row;
        let (tenant, has_password) = (row.tenant.map(|name| name.0), row.password_hash.is_some());
        Self { id, tenant, name, role, has_password, created_at, last_sign_in_at }
    }
}

/// A user's name as it is stored, if it can be one.
pub(super) fn user_name(text: &str) -> Option<String> {
    let name = text.trim();
    ((1..=MAX_NAME).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| name.to_ascii_lowercase())
}

/// An operator finds any account's user.
async fn find(connection: &mut PgConnection, user: User, id: Uuid) -> Result<Row> {
    let query = sqlx::query_as(
        "SELECT u.*, to_json(t.name) AS tenant FROM users u LEFT JOIN tenants t ON t.id = tenant_id
         WHERE u.id = $1 AND ($2::uuid IS NULL OR tenant_id = $2)",
    );
    query.bind(id).bind(user.scope()).fetch_optional(connection).await?.ok_or_else(|| missing("user", id))
}

/// The session that asks for it stays.
async fn set_password(connection: &mut PgConnection, actor: &Actor, id: Uuid, hash: String) -> Result<()> {
    let query = sqlx::query(
        "WITH changed AS (UPDATE users SET password_hash = $2 WHERE id = $1)
         DELETE FROM tokens WHERE user_id = $1 AND kind <> 'api' AND id <> $3",
    );
    query.bind(id).bind(hash).bind(actor.token).execute(connection).await?;
    Ok(())
}

/// This keeps an account from losing its last admin by mistake.
fn check_not_self(actor: &Actor, id: Uuid) -> Result<()> {
    match actor.session.user_id == Some(id) {
        true => Err(Error::new(Code::InUse, "you cannot remove yourself or lower your own role; ask another admin")),
        false => Ok(()),
    }
}

impl Broker {
    pub async fn create_user(&self, user: User, key: IdempotencyKey, mut request: NewUser) -> Result<access::User> {
        let name = user_name(&request.name).ok_or_else(|| {
            Failure::invalid("name", format!("a user's name is 1 to {MAX_NAME} ASCII characters without spaces"))
        })?;
        // The password is taken out, since the request's fingerprint is a quick hash.
        let hash = match request.password.take() {
            Some(password) => Some(password::hash(password).await?),
            None => None,
        };
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("user", &request)).await? {
            return Ok(earlier);
        }
        let account = tenants::account(&mut transaction, user, request.tenant.as_ref()).await?.scope();
        let query = sqlx::query_scalar("SELECT count(*) FROM users WHERE tenant_id IS NOT DISTINCT FROM $1");
        let count: i64 = query.bind(account).fetch_one(&mut *transaction).await?;
        if count >= MAX_USERS {
            return Err(Error::new(Code::LimitReached, format!("an account has at most {MAX_USERS} users")));
        }
        let query = sqlx::query(
            "INSERT INTO users (id, tenant_id, name, role, password_hash) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
        );
        let id = Uuid::now_v7();
        let query = query.bind(id).bind(account).bind(&name).bind(request.role.to_string()).bind(hash);
        if query.execute(&mut *transaction).await?.rows_affected() == 0 {
            return Err(Error::new(Code::AlreadyExists, format!("there is already a user named {}", inert(name))));
        }
        let created: access::User = find(&mut transaction, user, id).await?.into();
        key.remember(&mut transaction, user, &created).await?;
        transaction.commit().await?;
        Ok(created)
    }

    pub async fn users(&self, user: User, tenant: Option<&Name>, paging: Paging) -> Result<Page<access::User>> {
        let mut connection = self.pool().acquire().await?;
        let account = tenants::account(&mut connection, user, tenant).await?;
        let query = sqlx::query_as(
            "SELECT u.*, to_json(t.name) AS tenant FROM users u LEFT JOIN tenants t ON t.id = tenant_id
             WHERE tenant_id IS NOT DISTINCT FROM $1 AND ($2::uuid IS NULL OR u.id > $2) ORDER BY u.id LIMIT $3",
        );
        let rows: Vec<Row> =
            query.bind(account.scope()).bind(paging.after).bind(paging.rows()).fetch_all(&mut *connection).await?;
        Ok(paging.page(rows.into_iter().map(access::User::from).collect(), |user| user.id))
    }

    pub async fn user(&self, user: User, id: Uuid) -> Result<(ETag, access::User)> {
        Ok(find(&mut *self.pool().acquire().await?, user, id).await?.tagged())
    }

    pub async fn change_user(
        &self,
        actor: &Actor,
        id: Uuid,
        change: UserChange,
        condition: &Precondition,
    ) -> Result<(ETag, access::User)> {
        let hash = match change.password {
            Some(password) => Some(password::hash(password).await?),
            None => None,
        };
        let mut transaction = self.pool().begin().await?;
        let lock =
            sqlx::query("SELECT FROM users WHERE id = $1 AND ($2::uuid IS NULL OR tenant_id = $2) FOR NO KEY UPDATE");
        lock.bind(id).bind(actor.user.scope()).execute(&mut *transaction).await?;
        let before = find(&mut transaction, actor.user, id).await?;
        condition.check(Some(before.etag()))?;
        if let Some(role) = change.role.filter(|role| *role != before.role) {
            check_not_self(actor, id)?;
            let query = sqlx::query("UPDATE users SET role = $2 WHERE id = $1");
            query.bind(id).bind(role.to_string()).execute(&mut *transaction).await?;
        }
        if let Some(hash) = hash {
            set_password(&mut transaction, actor, id, hash).await?;
        }
        let changed = find(&mut transaction, actor.user, id).await?;
        transaction.commit().await?;
        Ok(changed.tagged())
    }

    /// Its sessions and tokens go with it. Its tasks are the account's, and stay.
    pub async fn remove_user(&self, actor: &Actor, id: Uuid) -> Result<()> {
        check_not_self(actor, id)?;
        let mut connection = self.pool().acquire().await?;
        find(&mut connection, actor.user, id).await?;
        sqlx::query("DELETE FROM users WHERE id = $1").bind(id).execute(&mut *connection).await?;
        Ok(())
    }

    pub async fn change_password(&self, actor: &Actor, change: PasswordChange) -> Result<()> {
        let id = actor.session.user_id.ok_or_else(|| Error::new(Code::WrongState, "a token has no password"))?;
        let known = find(&mut *self.pool().acquire().await?, actor.user, id).await?;
        let tries = self.count_try(Some((actor.session.tenant.as_ref(), &known.name)), None).await?;
        if !password::matches(change.current_password, known.password_hash).await? {
            return Err(Failure::invalid("current_password", "this is not your password").into());
        }
        self.forgive(tries).await?;
        let hash = password::hash(change.password).await?;
        set_password(&mut *self.pool().acquire().await?, actor, id, hash).await
    }
}
