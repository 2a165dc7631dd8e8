//! Registering and removing controllers.

use spanlease_model::{
    Name, Secret,
    context::is_private_channel,
    controller::{AttachmentPoint, Controller, ControllerSettings, DriverKind, check_secret},
    problem::{Code, Failure},
    topology::Topology,
};
use sqlx::{PgConnection, types::Json};
use url::Url;

use crate::{Broker, Error, Result, User, controllers, secrets::Column, store};

const MAX_CONTROLLERS: i64 = 256;
const MAX_LEAD_TIME_MS: u64 = 120_000;
const MAX_URL: usize = 2048;

#[derive(sqlx::FromRow)]
struct Row {
    #[sqlx(try_from = "String")]
    name: Name,
    #[sqlx(try_from = "String")]
    driver: DriverKind,
    url: String,
    #[sqlx(json)]
    attachments: Vec<AttachmentPoint>,
    lead_time_ms: i64,
    min_interval_ms: i64,
    orphans_released: i64,
    unknown_allocations: Vec<uuid::Uuid>,
    error: Option<String>,
}

impl Row {
    fn view(self, secret: Option<Secret>) -> Controller {
        Controller {
            name: self.name,
            driver: self.driver,
            url: self.url,
            attachments: self.attachments,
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
    match settings.driver {
        DriverKind::Restconf => controllers::check_restconf(&url, settings)?,
        DriverKind::Webhook if settings.credentials.is_some() || !settings.attachments.is_empty() => {
            return Err(Failure::invalid("driver", "credentials and attachments are for the restconf driver only"));
        }
        DriverKind::Webhook => {}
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
    settings.secret.iter().try_for_each(check_secret).map_err(|why| Failure::invalid("secret", why.0))?;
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

/// A RESTCONF driver knows its links by their attachments alone, so it would pass over a link that has none.
pub(super) async fn check_attachments(connection: &mut PgConnection, topology: &Topology) -> Result<()> {
    let rows: Vec<Row> =
        sqlx::query_as("SELECT * FROM controllers WHERE driver = 'restconf'").fetch_all(connection).await?;
    for Row { name, attachments, .. } in rows {
        for link in topology.links.iter().filter(|link| link.controller.as_ref() == Some(&name)) {
            let attached = |site: &&Name| attachments.iter().any(|it| it.link == link.name && it.site == **site);
            if let Some(site) = link.between.iter().find(|site| !attached(site)) {
                let cause = format!("controller {name} needs an attachment for link {} at site {site}", link.name);
                return Err(Failure::invalid("attachments", cause).into());
            }
        }
    }
    Ok(())
}

impl Broker {
    /// `None` if there is no such controller, or its secret has been discarded.
    pub(super) async fn controller_secret(&self, connection: &mut PgConnection, name: &Name) -> Result<Option<Secret>> {
        let query =
            sqlx::query_scalar("SELECT sealed_secret FROM controllers WHERE name = $1 AND sealed_secret IS NOT NULL");
        let sealed: Option<Vec<u8>> = query.bind(name.as_str()).fetch_optional(connection).await?;
        let secret = sealed.map(|it| self.0.secrets.open_text(Column::CONTROLLER_SECRET, name.as_str(), &it));
        Ok(secret.transpose()?.map(Secret::new))
    }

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
        let secret = match settings.secret {
            Some(secret) => secret,
            None => self.controller_secret(&mut transaction, name).await?.unwrap_or_else(super::webhooks::new_secret),
        };
        let seal = |column, secret: &Secret| self.0.secrets.seal(column, name.as_str(), secret.expose());
        let row: Option<Row> = sqlx::query_as(
            "INSERT INTO controllers
                 (name, url, sealed_secret, lead_time_ms, ca_pem, min_interval_ms, driver, sealed_credentials, attachments, expires)
             SELECT $1, $2, $3, $4, $5, $7, $8, $9, $10, $8 = 'webhook'
             WHERE (SELECT count(*) FROM controllers WHERE name <> $1) < $6
             ON CONFLICT (name) DO UPDATE SET url = $2, sealed_secret = $3, lead_time_ms = $4, ca_pem = $5,
                 min_interval_ms = $7, sealed_credentials = $9, attachments = $10, error = NULL
             RETURNING *",
        )
        .bind(name.as_str())
        .bind(url.as_str())
        .bind(seal(Column::CONTROLLER_SECRET, &secret)?)
        .bind(settings.lead_time_ms as i64)
        .bind(&settings.ca_pem)
        .bind(MAX_CONTROLLERS)
        .bind(settings.min_interval_ms as i64)
        .bind(settings.driver.as_str())
        .bind(settings.credentials.as_ref().map(|it| seal(Column::CONTROLLER_CREDENTIALS, it)).transpose()?)
        .bind(Json(&settings.attachments))
        .fetch_optional(&mut *transaction)
        .await?;
        let row = row.ok_or_else(|| {
            Error::new(Code::LimitReached, format!("there are at most {MAX_CONTROLLERS} controllers"))
        })?;
        if row.driver != settings.driver {
            // What it holds could no longer be released.
            let cause = format!("controller {name} has the {} driver; remove it to change that", row.driver.as_str());
            return Err(Failure::invalid("driver", cause).into());
        }
        let Json(topology) = sqlx::query_scalar("SELECT topology FROM planner").fetch_one(&mut *transaction).await?;
        check_attachments(&mut transaction, &topology).await?;
        transaction.commit().await?;
        Ok(row.view(Some(secret)))
    }

    pub async fn controllers(&self, user: User) -> Result<Vec<Controller>> {
        user.must_operate()?;
        let rows: Vec<Row> = sqlx::query_as("SELECT * FROM controllers ORDER BY name").fetch_all(self.pool()).await?;
        Ok(rows.into_iter().map(|row| row.view(None)).collect())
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
        planning.apply(&self.0.keys, false).await.map(drop)
    }
}
