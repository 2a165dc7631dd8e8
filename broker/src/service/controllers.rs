//! Registering and removing controllers.

use base64::{Engine, prelude::BASE64_STANDARD};
use spanlease_model::{
    Name, Secret,
    context::is_private_channel,
    controller::{Controller, ControllerSettings},
    problem::{Code, Failure},
};
use url::Url;

use crate::{Broker, Error, Result, User, controllers, store};

const MAX_CONTROLLERS: i64 = 256;
const MAX_LEAD_TIME_MS: u64 = 120_000;
const MAX_URL: usize = 2048;

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(try_from = "String")]
    name: Name,
    url: String,
    secret: String,
    lead_time_ms: i64,
    min_interval_ms: i64,
    orphans_released: i64,
    unknown_allocations: Vec<uuid::Uuid>,
    error: Option<String>,
}

impl Row {
    fn view(self, with_secret: bool) -> Controller {
        let secret = with_secret.then(|| Secret::new(self.secret));
        Controller {
            name: self.name,
            url: self.url,
            lead_time_ms: self.lead_time_ms as u64,
            min_interval_ms: self.min_interval_ms as u64,
            orphans_released: self.orphans_released as u64,
            unknown_allocations: self.unknown_allocations,
            error: self.error,
            secret,
        }
    }
}

/// Returns the URL in its usual form.
fn check(settings: &ControllerSettings) -> std::result::Result<Url, Failure> {
    let url = Url::parse(&settings.url).map_err(|error| Failure::invalid("url", error))?;
    if !matches!(url.scheme(), "http" | "https")
        || !url.username().is_empty()
        || url.password().is_some()
        || url.as_str().len() > MAX_URL
    {
        return Err(Failure::invalid(
            "url",
            format!("give an http or https URL of at most {MAX_URL} characters, with no user or password"),
        ));
    }
    if !is_private_channel(&url) && !settings.allow_http {
        return Err(Failure::invalid(
            "url",
            "over plain HTTP a controller's answers can be forged; use https, or allow HTTP explicitly",
        ));
    }
    if settings.lead_time_ms > MAX_LEAD_TIME_MS {
        return Err(Failure::invalid("lead_time_ms", format!("the lead time is at most {MAX_LEAD_TIME_MS} ms")));
    }
    if settings.min_interval_ms > MAX_LEAD_TIME_MS {
        return Err(Failure::invalid("min_interval_ms", format!("the interval is at most {MAX_LEAD_TIME_MS} ms")));
    }
    let key = |secret: &Secret| BASE64_STANDARD.decode(secret.expose().strip_prefix("whsec_")?).ok();
    if settings.secret.as_ref().is_some_and(|secret| !key(secret).is_some_and(|key| (24..=64).contains(&key.len()))) {
        return Err(Failure::invalid("secret", "a secret is whsec_ and 24 to 64 bytes in base64"));
    }
    if let Some(pem) = &settings.ca_pem {
        let usable = if pem.contains('\0') {
            Err(anyhow::anyhow!("it is not text"))
        } else {
            controllers::client(url.as_str(), Some(pem))
        };
        usable.map_err(|error| Failure::invalid("ca_pem", error.root_cause()))?;
    }
    Ok(url)
}

impl Broker {
    /// Creates the controller, or changes its settings.
    pub async fn register_controller(
        &self,
        user: User,
        name: &Name,
        settings: ControllerSettings,
    ) -> Result<Controller> {
        user.must_operate()?;
        let url = check(&settings)?;
        let mut transaction = self.pool().begin().await?;
        store::revise(&mut transaction).await?;
        let row: Option<Row> = sqlx::query_as(
            "INSERT INTO controllers AS old (name, url, secret, lead_time_ms, ca_pem, min_interval_ms)
             SELECT $1, $2, coalesce($3, $4), $5, $6, $8 WHERE (SELECT count(*) FROM controllers WHERE name <> $1) < $7
             ON CONFLICT (name) DO UPDATE SET url = $2, secret = coalesce($3, old.secret), lead_time_ms = $5, ca_pem = $6, min_interval_ms = $8, error = NULL
             RETURNING *",
        )
        .bind(name.as_str())
        .bind(url.as_str())
        .bind(settings.secret.as_ref().map(Secret::expose))
        .bind(format!("whsec_{}", BASE64_STANDARD.encode(rand::random::<[u8; 32]>())))
        .bind(settings.lead_time_ms as i64)
        .bind(&settings.ca_pem)
        .bind(MAX_CONTROLLERS)
        .bind(settings.min_interval_ms as i64)
        .fetch_optional(&mut *transaction)
        .await?;
        transaction.commit().await?;
        row.map(|row| row.view(true))
            .ok_or_else(|| Error::new(Code::LimitReached, format!("there are at most {MAX_CONTROLLERS} controllers")))
    }

    pub async fn controllers(&self, user: User) -> Result<Vec<Controller>> {
        user.must_operate()?;
        let rows: Vec<Row> = sqlx::query_as("SELECT * FROM controllers ORDER BY name").fetch_all(self.pool()).await?;
        Ok(rows.into_iter().map(|row| row.view(false)).collect())
    }

    pub async fn remove_controller(&self, user: User, name: &Name) -> Result<()> {
        user.must_operate()?;
        let mut planning = self.plan().await?;
        if let Some(need) = planning.need_for(name) {
            return Err(Error::new(Code::InUse, need));
        }
        if sqlx::query("DELETE FROM controllers WHERE name = $1")
            .bind(name.as_str())
            .execute(&mut *planning.transaction)
            .await?
            .rows_affected()
            == 0
        {
            return Err(Error::new(Code::NotFound, format!("there is no controller named {name}")));
        }
        planning.commit(&self.0.keys, false).await
    }
}
