//! The lab's network controller. It takes the broker's real calls, and changes what the links carry.

use std::{collections::HashMap, net::Ipv4Addr, sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
    response::{IntoResponse, Response},
    routing::post,
};
use chrono::Utc;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Secret,
    controller::{Allocation, ControllerCall, ControllerCallback, Decision, Holdings, Version, signature_headers},
    pin,
};
use standardwebhooks::Webhook;
use tokio::{net::TcpListener, task::JoinSet};
use uuid::Uuid;

use crate::Wan;

const CALLBACK_TRIES: usize = 5;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Behaviour {
    /// Decides in its answer.
    #[default]
    Prompt,
    /// Answers 202, and decides by callback this many milliseconds later.
    Slow(u64),
    /// Refuses everything but releases.
    Refusing,
    /// Answers 503.
    Down,
}

struct Shared {
    wan: Arc<Mutex<Wan>>,
    secret: Secret,
    behaviour: Mutex<Behaviour>,
    /// Kept after a release too, so that a delayed call cannot bring an allocation back.
    versions: Mutex<HashMap<Uuid, Version>>,
}

pub(crate) struct Controller {
    pub(crate) url: String,
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

impl Controller {
    pub(crate) async fn start(wan: Arc<Mutex<Wan>>, secret: Secret) -> anyhow::Result<Self> {
        Webhook::new(secret.expose())?;
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/", listener.local_addr()?);
        let shared =
            Arc::new(Shared { wan: wan.clone(), secret, behaviour: Mutex::default(), versions: Mutex::default() });
        let app = Router::new().route("/", post(handle_call)).with_state(shared.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(async move { drop(axum::serve(listener, app).await) });
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(Duration::from_millis(250)).await;
                let mut wan = wan.lock();
                for expired in wan.allocations().iter().filter(|allocation| allocation.until <= Utc::now()) {
                    wan.release(expired.id);
                }
            }
        });
        Ok(Self { url, shared, _tasks: tasks })
    }

    pub(crate) fn set_behaviour(&self, behaviour: Behaviour) {
        *self.shared.behaviour.lock() = behaviour;
    }
}

impl Shared {
    fn decide(&self, allocation: &Allocation) -> Decision {
        let refused = |reason: &str| Decision::Refused { reason: reason.into(), available_bps: None };
        let mut versions = self.versions.lock();
        let newest = versions.entry(allocation.id).or_default();
        if allocation.version < *newest {
            return refused("a newer version has been seen");
        }
        *newest = allocation.version;
        if *self.behaviour.lock() == Behaviour::Refusing && !allocation.forward_bps.is_zero() {
            return refused("the lab's controller is set to refuse");
        }
        match self.wan.lock().provision(allocation) {
            Ok(()) => Decision::Confirmed { steering: None, tcp: true },
            Err((reason, available_bps)) => Decision::Refused { reason, available_bps },
        }
    }

    async fn call_back(&self, url: &str, allocation: &Allocation) -> anyhow::Result<()> {
        let callback = ControllerCallback::Decided {
            allocation_id: allocation.id,
            version: allocation.version,
            decision: self.decide(allocation),
        };
        let (id, body) = (Uuid::new_v4().to_string(), serde_json::to_vec(&callback)?);
        let client =
            reqwest::Client::builder().tls_backend_preconfigured(pin::client_config(url, None)?).no_proxy().build()?;
        for _ in 0..CALLBACK_TRIES {
            let headers = signature_headers(&self.secret, &id, Utc::now(), &body)?;
            let request =
                headers.into_iter().fold(client.post(url), |request, (name, value)| request.header(name, value));
            if request.body(body.clone()).send().await.is_ok_and(|response| response.status().is_success()) {
                return Ok(());
            }
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        anyhow::bail!("the broker did not take it")
    }
}

async fn handle_call(State(shared): State<Arc<Shared>>, headers: HeaderMap, body: Bytes) -> Response {
    if Webhook::new(shared.secret.expose()).and_then(|webhook| webhook.verify(&body, &headers)).is_err() {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    let behaviour = *shared.behaviour.lock();
    match (serde_json::from_slice(&body), behaviour) {
        (Err(_), _) => StatusCode::BAD_REQUEST.into_response(),
        (_, Behaviour::Down) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        (Ok(ControllerCall::List), _) => {
            Json(Holdings { allocations: shared.wan.lock().allocations() }).into_response()
        }
        (Ok(ControllerCall::Set { allocation, callback_url }), Behaviour::Slow(milliseconds)) => {
            tokio::spawn(async move {
                tokio::time::sleep(Duration::from_millis(milliseconds)).await;
                if let Err(error) = shared.call_back(&callback_url, &allocation).await {
                    tracing::warn!("a callback failed: {error:#}");
                }
            });
            StatusCode::ACCEPTED.into_response()
        }
        (Ok(ControllerCall::Set { allocation, .. }), _) => Json(shared.decide(&allocation)).into_response(),
    }
}
