//! What controllers tell the broker.

use chrono::Utc;
use http::HeaderMap;
use spanlease_control::Answer;
use spanlease_model::{
    Name,
    controller::{ControllerCallback, is_signed},
    problem::Code,
};
use spanlease_store::Store;

use super::{controllers::secret_of, network};
use crate::{Error, Result, check_shape, plan::Plan, secrets::SecretsKey, with_integers};

pub struct Callbacks<'a> {
    pub(crate) store: &'a Store,
    pub(crate) secrets: &'a SecretsKey,
    pub(crate) plan: &'a Plan,
}

impl Callbacks<'_> {
    /// A decision about an unknown allocation, or about a call that has been superseded, is taken and ignored.
    pub async fn receive(&self, name: &Name, headers: &HeaderMap, body: &[u8]) -> Result<()> {
        let secret = secret_of(&mut *self.store.connection().await?, self.secrets, name).await?;
        if !secret.is_some_and(|secret| is_signed(&secret, headers, body)) {
            return Err(Error::new(
                Code::Unauthenticated,
                "the signature is missing, wrong, or more than five minutes old",
            ));
        }
        let body = &with_integers(body);
        let callback: ControllerCallback =
            serde_json::from_slice(body).map_err(|error| Error::new(Code::InvalidRequest, error.to_string()))?;
        check_shape(body, &callback)?;
        let mut planning = self.plan.begin().await?;
        match callback {
            ControllerCallback::Decided { allocation_id, version, decision } => {
                planning.state.controllers_answered(
                    vec![(name.clone(), allocation_id, version, Answer::Decided(decision))],
                    Utc::now(),
                );
            }
            ControllerCallback::Usage { allocation_id, rate_bps } => {
                planning.state.allocation_used(name, allocation_id, rate_bps, Utc::now())
            }
            ControllerCallback::LinkChanged { link, up, capacity_bps } => {
                let own = planning
                    .state
                    .settings()
                    .topology
                    .link(&link)
                    .filter(|link| link.controller.as_ref() == Some(name));
                let own = own
                    .ok_or_else(|| Error::new(Code::NotFound, format!("controller {name} has no link named {link}")))?;
                let reported = capacity_bps.filter(|capacity| *capacity < own.capacity_bps);
                if !network::set_condition(&mut planning, &link, |it| {
                    (it.down, it.reported_capacity_bps) = (!up, reported)
                })
                .await?
                {
                    return Ok(());
                }
                let impact = planning.replan().await?;
                tracing::info!(%link, up, impact.moved, impact.at_risk, impact.recovered, "a link has changed");
            }
        }
        planning.commit().await
    }
}
