//! Tenants and their tokens.

use spanlease_api_types::tenant::{NewTenant, Tenant, TenantCredential, Terms};
use spanlease_model::{Name, Page, Time, problem::Code};
use sqlx::{PgConnection, types::Json};
use uuid::Uuid;

use super::{IdempotencyKey, Paging};
use crate::{
    Broker, Error, Result, User,
    auth::{Holder, Rights},
};

#[derive(sqlx::FromRow)]
struct Row {
    id: Uuid,
    #[sqlx(try_from = "String")]
    name: Name,
    number: i32,
    created_at: Time,
    terms: Json<Terms>,
}

impl From<Row> for Tenant {
    fn from(row: Row) -> Self {
        Self { id: row.id, name: row.name, number: row.number as u32, created_at: row.created_at, terms: row.terms.0 }
    }
}

/// A tenant finds only itself.
pub(super) async fn find(connection: &mut PgConnection, user: User, name: &Name) -> Result<Tenant> {
    let query = sqlx::query_as("SELECT * FROM tenants WHERE name = $1 AND ($2::uuid IS NULL OR id = $2)");
    let row: Option<Row> = query.bind(name.as_str()).bind(user.scope()).fetch_optional(connection).await?;
    row.map(Into::into).ok_or_else(|| Error::new(Code::NotFound, format!("there is no tenant named {name}")))
}

pub(super) async fn by_id(connection: &mut PgConnection, id: Uuid) -> Result<Tenant> {
    let row: Row = sqlx::query_as("SELECT * FROM tenants WHERE id = $1").bind(id).fetch_one(connection).await?;
    Ok(row.into())
}

/// The account that a request is about: the caller's own, unless an operator names a tenant.
pub(super) async fn account(connection: &mut PgConnection, user: User, tenant: Option<&Name>) -> Result<User> {
    match tenant {
        Some(name) => Ok(User::Tenant(find(connection, user, name).await?.id)),
        None => Ok(user),
    }
}

impl Broker {
    pub async fn create_tenant(&self, user: User, key: IdempotencyKey, request: NewTenant) -> Result<TenantCredential> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("tenant", &request)).await? {
            return Ok(earlier);
        }
        let query = sqlx::query_as("INSERT INTO tenants (id, name) VALUES ($1, $2) ON CONFLICT DO NOTHING RETURNING *");
        let row: Option<Row> =
            query.bind(Uuid::now_v7()).bind(request.name.as_str()).fetch_optional(&mut *transaction).await?;
        let tenant = row.ok_or_else(|| {
            Error::new(Code::AlreadyExists, format!("there is already a tenant named {}", request.name))
        })?;
        let credential = self.credential(&mut transaction, user, &key, tenant.into()).await?;
        transaction.commit().await?;
        Ok(credential)
    }

    /// Another token for a tenant. Its earlier ones stay valid.
    pub async fn create_tenant_token(&self, user: User, key: IdempotencyKey, name: &Name) -> Result<TenantCredential> {
        user.must_operate()?;
        let mut transaction = self.pool().begin().await?;
        if let Some(earlier) = key.claim(&mut transaction, user, &("token", name)).await? {
            return Ok(earlier);
        }
        let tenant = find(&mut transaction, user, name).await?;
        let credential = self.credential(&mut transaction, user, &key, tenant).await?;
        transaction.commit().await?;
        Ok(credential)
    }

    async fn credential(
        &self,
        connection: &mut PgConnection,
        user: User,
        key: &IdempotencyKey,
        tenant: Tenant,
    ) -> Result<TenantCredential> {
        let (_, token) = self.0.keys.issue(connection, Holder::User(Rights::full(User::Tenant(tenant.id)))).await?;
        let credential = TenantCredential { tenant, token };
        key.remember(connection, user, &credential).await?;
        Ok(credential)
    }

    pub async fn tenant(&self, user: User, name: &Name) -> Result<Tenant> {
        find(&mut *self.pool().acquire().await?, user, name).await
    }

    pub async fn tenants(&self, user: User, paging: Paging) -> Result<Page<Tenant>> {
        let query = sqlx::query_as(
            "SELECT * FROM tenants WHERE ($1::uuid IS NULL OR id = $1) AND ($2::uuid IS NULL OR id > $2) ORDER BY id LIMIT $3",
        );
        let rows: Vec<Row> =
            query.bind(user.scope()).bind(paging.after).bind(paging.rows()).fetch_all(self.pool()).await?;
        Ok(paging.page(rows.into_iter().map(Tenant::from).collect(), |tenant| tenant.id))
    }
}
