//! Calls a controller as the broker would, or wrongly on purpose, and takes its callbacks.
//!
//! An error here is a sentence about what the controller did.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use anyhow::Context;
use axum::{
    body::Bytes,
    extract::State,
    http::{HeaderMap, StatusCode},
};
use chrono::Utc;
use serde_json::{Value, json};
use spanlease_model::{
    Secret, Time,
    controller::{Allocation, ControllerCallback, Decision, Holdings, is_signed, signature_headers},
};
use tokio::{net::TcpListener, sync::watch, task::JoinSet, time::timeout};
use url::Url;
use uuid::Uuid;

/// Beyond twice its lead time, how long the broker waits for a callback.
const DECIDE_WITHIN: Duration = Duration::from_secs(6);
const MAX_CALLBACKS: usize = 1000;

pub(super) type Outcome<T> = Result<T, String>;
/// Each callback so far, or what was wrong with it.
type Callbacks = watch::Sender<Vec<Outcome<ControllerCallback>>>;

pub(super) struct Caller {
    client: reqwest::Client,
    url: Url,
    pub(super) secret: Secret,
    callback_url: String,
    callbacks: Callbacks,
    patience: Duration,
    _server: JoinSet<()>,
}

pub(super) fn briefly(text: impl ToString) -> String {
    spanlease_model::excerpt(text.to_string(), 200)
}

async fn receive(State(state): State<Arc<(Secret, Callbacks)>>, headers: HeaderMap, body: Bytes) -> StatusCode {
    let (status, callback) = match serde_json::from_slice(&body) {
        _ if !is_signed(&state.0, &headers, &body) => {
            (StatusCode::UNAUTHORIZED, Err("its callback has a missing, wrong or stale signature".into()))
        }
        Ok(callback) => (StatusCode::NO_CONTENT, Ok(callback)),
        Err(error) => (StatusCode::BAD_REQUEST, Err(format!("its callback is not understood: {}", briefly(error)))),
    };
    state.1.send_modify(|all| all.extend((all.len() < MAX_CALLBACKS).then_some(callback)));
    status
}

impl Caller {
    pub(super) async fn start(
        (client, url): (reqwest::Client, Url),
        secret: Secret,
        listen: SocketAddr,
        lead_time: Duration,
    ) -> anyhow::Result<Self> {
        let listener = TcpListener::bind(listen).await.with_context(|| format!("cannot listen on {listen}"))?;
        let (callback_url, callbacks) =
            (format!("http://{}/v1/controllers/check/callbacks", listener.local_addr()?), Callbacks::default());
        let app = axum::Router::new()
            .fallback(axum::routing::post(receive))
            .with_state(Arc::new((secret.clone(), callbacks.clone())));
        let server = JoinSet::from_iter([async move { drop(axum::serve(listener, app).await) }]);
        Ok(Self {
            client,
            url,
            secret,
            callback_url,
            callbacks,
            patience: lead_time * 2 + DECIDE_WITHIN,
            _server: server,
        })
    }

    pub(super) fn set_call(&self, allocation: &Allocation) -> Value {
        json!({"type": "allocation.set", "allocation": allocation, "callback_url": self.callback_url})
    }

    /// The signature is made with this secret at this time, over the `signed` message.
    pub(super) async fn post_signed(
        &self,
        (id, call): (&str, &Value),
        signature: Option<(&Secret, Time, &Value)>,
    ) -> Outcome<(StatusCode, Vec<u8>)> {
        let sign = |(secret, at, signed): (_, _, &Value)| {
            signature_headers(secret, id, at, signed.to_string().as_bytes()).ok()
        };
        let headers = signature.and_then(sign).map_or(vec![("content-type", "application/json".into())], Vec::from);
        let request = headers
            .into_iter()
            .fold(self.client.post(self.url.clone()), |request, (name, value)| request.header(name, value));
        let answer = async {
            let response = request.body(call.to_string()).send().await?;
            anyhow::Ok((response.status(), spanlease_broker::controller_answer(response).await?))
        };
        answer.await.map_err(|error| format!("it did not answer: {}", briefly(error.root_cause())))
    }

    pub(super) async fn post(&self, id: &str, call: &Value) -> Outcome<(StatusCode, Vec<u8>)> {
        self.post_signed((id, call), Some((&self.secret, Utc::now(), call))).await
    }

    pub(super) async fn list(&self) -> Outcome<Vec<Allocation>> {
        match self.post(&Uuid::new_v4().to_string(), &json!({"type": "allocation.list"})).await? {
            (StatusCode::OK, body) => serde_json::from_slice::<Holdings>(&body)
                .map(|holdings| holdings.allocations)
                .map_err(|error| format!("its list is not understood: {}", briefly(error))),
            (status @ (StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN), _) => {
                Err(format!("it answered {status} to a signed list; is the secret its own, and is its clock right?"))
            }
            (status, _) => Err(format!("it answered {status} to a list")),
        }
    }

    /// `call` is the allocation's, perhaps with more fields.
    pub(super) async fn decide(&self, allocation: &Allocation, call: &Value) -> Outcome<Decision> {
        let (mut callbacks, Allocation { id, version, .. }) = (self.callbacks.subscribe(), allocation);
        let earlier = callbacks.borrow().len();
        match self.post(&format!("{id}_{}_{}", version.epoch, version.sequence), call).await? {
            (StatusCode::OK, body) => {
                return serde_json::from_slice(&body)
                    .map_err(|error| format!("its answer is not a decision: {}", briefly(error)));
            }
            (StatusCode::ACCEPTED, _) => {}
            (status, _) => return Err(format!("it answered {status}, where a decision needs 200 or 202")),
        }
        let decision = |callback: &Outcome<ControllerCallback>| match callback {
            Ok(ControllerCallback::Decided { allocation_id, version: decided, decision })
                if (allocation_id, decided) == (id, version) =>
            {
                Some(Ok(decision.clone()))
            }
            other => other.clone().err().map(Err),
        };
        let find = |all: &[Outcome<ControllerCallback>]| all[earlier..].iter().find_map(decision);
        let _ = timeout(self.patience, callbacks.wait_for(|all| find(all).is_some())).await;
        let silence = || {
            Err(format!(
                "it answered 202, and no decision with this id and version came to {} within {:?}",
                self.callback_url, self.patience
            ))
        };
        find(&callbacks.borrow()).unwrap_or_else(silence)
    }

    pub(super) async fn set(&self, allocation: &Allocation) -> Outcome<Decision> {
        self.decide(allocation, &self.set_call(allocation)).await
    }
}
