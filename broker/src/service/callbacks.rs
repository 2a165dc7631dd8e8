//! What controllers tell the broker.

use chrono::Utc;
use http::HeaderMap;
use spanlease_model::{Name, controller::ControllerCallback, problem::Code};

use crate::{Broker, Error, Result, task::Answer};

impl Broker {
    /// A decision about an unknown allocation, or about a call that has been superseded, is taken and ignored.
    pub async fn controller_callback(&self, name: &Name, headers: &HeaderMap, body: &[u8]) -> Result<()> {
        let secret: Option<String> = sqlx::query_scalar("SELECT secret FROM controllers WHERE name = $1")
            .bind(name.as_str())
            .fetch_optional(self.pool())
            .await?;
        if secret.is_none_or(|secret| {
            standardwebhooks::Webhook::new(&secret).and_then(|webhook| webhook.verify(body, headers)).is_err()
        }) {
            return Err(Error::new(
                Code::Unauthenticated,
                "the signature is missing, wrong, or more than five minutes old",
            ));
        }
        let ControllerCallback::Decided { allocation_id, version, decision } =
            serde_json::from_slice(body).map_err(|error| Error::new(Code::InvalidRequest, error.to_string()))?
        else {
            return Ok(());
        };
        let mut planning = self.plan().await?;
        planning.world.controller_answered(name, allocation_id, version, Answer::Decided(decision), Utc::now());
        planning.commit(&self.0.keys, true).await
    }
}
