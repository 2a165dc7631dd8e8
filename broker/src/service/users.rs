//! The people of an account.

use spanlease_api_types::{
    access::{NewUser, PasswordChange, User, UserChange},
    etag::{ETag, Precondition},
};
use spanlease_model::{
    Name, Page, inert,
    problem::{Code, Failure},
};
use spanlease_store::{self as store, Connection, Store, users::UserRow};
use uuid::Uuid;

use super::{
    accounts,
    fields::{MAX_USER_NAME, user_name},
    idempotency::IdempotencyKey,
    paging::Paging,
    throttle,
};
use crate::{Account, Actor, Error, Result, auth::password, error::missing, secrets::SecretsKey};

const MAX_USERS: i64 = 10_000;

/// A new password changes it too. The hash is salted, so the tag says nothing about the password.
fn etag(row: &UserRow) -> ETag {
    ETag::of(&(row.id, row.role.0, &row.password_hash))
}

fn user(row: UserRow) -> User {
    let UserRow { id, name, created_at, last_sign_in_at, .. } = row;
    let (tenant, has_password) = (row.tenant.map(|name| name.0), row.password_hash.is_some());
    User { id, tenant, name, role: row.role.0, has_password, created_at, last_sign_in_at }
}

fn tagged(row: UserRow) -> (ETag, User) {
    (etag(&row), user(row))
}

/// An operator finds any account's user.
async fn find(connection: &mut Connection, account: Account, id: Uuid) -> Result<UserRow> {
    store::users::find(connection, account.scope(), id).await?.ok_or_else(|| missing("user", id))
}

/// This keeps an account from losing its last admin by mistake.
fn check_not_self(actor: &Actor, id: Uuid) -> Result<()> {
    match actor.session.user_id == Some(id) {
        true => Err(Error::new(Code::InUse, "you cannot remove yourself or lower your own role; ask another admin")),
        false => Ok(()),
    }
}

pub struct Users<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
}

impl Users<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, mut request: NewUser) -> Result<User> {
        let name = user_name(&request.name).ok_or_else(|| {
            Failure::invalid("name", format!("a user's name is 1 to {MAX_USER_NAME} ASCII characters without spaces"))
        })?;
        // The password is taken out, since the request's fingerprint is a quick hash.
        let hash = match request.password.take() {
            Some(password) => Some(password::hash(password).await?),
            None => None,
        };
        let mut transaction = self.store.begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, account, &("user", &request)).await? {
            return Ok(earlier);
        }
        let tenant = accounts::target_account(&mut transaction, account, request.tenant.as_ref()).await?.scope();
        if store::users::count(&mut transaction, tenant).await? >= MAX_USERS {
            return Err(Error::new(Code::LimitReached, format!("an account has at most {MAX_USERS} users")));
        }
        let id = store::users::insert(&mut transaction, tenant, &name, request.role, hash.as_deref()).await?;
        let id = id
            .ok_or_else(|| Error::new(Code::AlreadyExists, format!("there is already a user named {}", inert(name))))?;
        let created = user(find(&mut transaction, account, id).await?);
        key.remember(&mut transaction, account, &created).await?;
        transaction.commit().await?;
        Ok(created)
    }

    pub async fn list(&self, account: Account, tenant: Option<&Name>, paging: Paging) -> Result<Page<User>> {
        let mut connection = self.store.connection().await?;
        let account = accounts::target_account(&mut connection, account, tenant).await?;
        let rows = store::users::list(&mut connection, account.scope(), paging.range()).await?;
        Ok(paging.page(rows.into_iter().map(user).collect(), |user| user.id))
    }

    pub async fn get(&self, account: Account, id: Uuid) -> Result<(ETag, User)> {
        find(&mut *self.store.connection().await?, account, id).await.map(tagged)
    }

    pub async fn change(
        &self,
        actor: &Actor,
        id: Uuid,
        change: UserChange,
        condition: &Precondition,
    ) -> Result<(ETag, User)> {
        let hash = match change.password {
            Some(password) => Some(password::hash(password).await?),
            None => None,
        };
        let mut transaction = self.store.begin().await?;
        store::users::lock(&mut transaction, actor.account.scope(), id).await?;
        let before = find(&mut transaction, actor.account, id).await?;
        condition.check(Some(etag(&before)))?;
        if let Some(role) = change.role.filter(|role| *role != before.role.0) {
            check_not_self(actor, id)?;
            store::users::set_role(&mut transaction, id, role).await?;
        }
        if let Some(hash) = &hash {
            store::users::set_password(&mut transaction, id, hash, actor.token).await?;
        }
        let changed = find(&mut transaction, actor.account, id).await?;
        transaction.commit().await?;
        if hash.is_some() {
            throttle::lift(self.store, self.secrets, changed.tenant.as_ref().map(|name| &name.0), &changed.name)
                .await?;
        }
        Ok(tagged(changed))
    }

    /// Its sessions and tokens go with it. Its tasks are the account's, and stay.
    pub async fn remove(&self, actor: &Actor, id: Uuid) -> Result<()> {
        check_not_self(actor, id)?;
        let mut connection = self.store.connection().await?;
        find(&mut connection, actor.account, id).await?;
        Ok(store::users::delete(&mut connection, id).await?)
    }

    pub async fn change_password(&self, actor: &Actor, change: PasswordChange) -> Result<()> {
        let id = actor.session.user_id.ok_or_else(|| Error::new(Code::WrongState, "a token has no password"))?;
        let known = find(&mut *self.store.connection().await?, actor.account, id).await?;
        let tries =
            throttle::count(self.store, self.secrets, Some((actor.session.tenant.as_ref(), &known.name)), None).await?;
        if !password::matches(change.current_password, known.password_hash).await? {
            return Err(Failure::invalid("current_password", "this is not your password").into());
        }
        throttle::refund(self.store, tries).await?;
        let hash = password::hash(change.password).await?;
        Ok(store::users::set_password(&mut *self.store.connection().await?, id, &hash, actor.token).await?)
    }
}
