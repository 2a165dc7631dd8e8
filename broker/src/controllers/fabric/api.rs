//! The calls of Equinix Fabric v4 that read connections and change their bandwidth.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::{Client, Method, StatusCode, header::CONTENT_TYPE};
use serde::{Deserialize, de::DeserializeOwned};
use serde_json::{Value, json};
use spanlease_model::Rate;
use tokio::time::Instant;
use uuid::Uuid;

use crate::controllers::{Address, transport};

/// The most that Equinix gives in one answer.
const PAGE: usize = 100;
/// A token is renewed this long before it runs out.
const RENEW_AHEAD: Duration = Duration::from_secs(60);
/// The connection is being changed already.
const IN_TRANSIENT_STATE: &str = "EQ-3142510";
/// With status 400, in place of 404.
const NO_SUCH_CONNECTION: &str = "EQ-3142519";

#[derive(Debug, Deserialize)]
pub(super) struct Connection {
    uuid: Option<Uuid>,
    /// In Mbit/s. It may already be that of a change which is under way.
    bandwidth: u32,
    #[serde(default)]
    pub(super) state: String,
    change: Option<Change>,
}

#[derive(Debug, Deserialize)]
struct Change {
    #[serde(default)]
    status: String,
    information: Option<String>,
    #[serde(default)]
    data: Value,
}

impl Connection {
    pub(super) fn bandwidth(&self) -> Rate {
        Rate::mbit(self.bandwidth.into())
    }

    pub(super) fn is_gone(&self) -> bool {
        matches!(self.state.as_str(), "CANCELLED" | "DEPROVISIONED" | "DEPROVISIONING" | "DRAFT" | "FAILED")
    }

    pub(super) fn is_changing(&self) -> bool {
        let is_open = |it: &Change| matches!(it.status.as_str(), "APPROVED" | "REQUESTED" | "SUBMITTED_FOR_APPROVAL");
        self.change.as_ref().is_some_and(is_open)
            || matches!(self.state.as_str(), "PENDING" | "PROVISIONING" | "REPROVISIONING")
    }

    /// The bandwidth that its latest change is about.
    pub(super) fn changing_to(&self) -> Option<Rate> {
        let data = &self.change.as_ref()?.data;
        u32::try_from(data["value"].as_u64().filter(|_| data["path"] == "/bandwidth")?)
            .ok()
            .map(|it| Rate::mbit(it.into()))
    }

    /// Why its latest change has come to nothing.
    pub(super) fn failure(&self) -> Option<String> {
        let change = self.change.as_ref().filter(|it| matches!(it.status.as_str(), "FAILED" | "REJECTED"))?;
        Some(change.information.clone().unwrap_or_else(|| format!("the change is {}", change.status)))
    }
}

pub(super) enum Patched {
    Accepted,
    /// Another change has to finish first.
    Busy,
    Refused(String),
}

struct Reply {
    status: StatusCode,
    body: Value,
}

impl Reply {
    fn has_code(&self, code: &str) -> bool {
        self.body.as_array().is_some_and(|errors| errors.iter().any(|it| it["errorCode"] == code))
    }

    fn problem(&self) -> String {
        match (self.body[0]["errorMessage"].as_str(), self.body[0]["errorCode"].as_str()) {
            (Some(message), Some(code)) => format!("{message} ({code})"),
            _ => format!("it answered {}", self.status),
        }
    }

    fn parse<T: DeserializeOwned>(self) -> anyhow::Result<T> {
        ensure!(self.status.is_success(), self.problem());
        serde_json::from_value(self.body).map_err(|error| anyhow!("its answer is not understood: {error}"))
    }
}

pub(super) struct Api {
    client: Client,
    root: String,
    /// The client's id and secret.
    login: (String, String),
    /// With when to renew it.
    token: Option<(String, Instant)>,
}

pub(super) fn parse_login(text: &str) -> Option<(String, String)> {
    let is_word = |word: &str| (1..=1024).contains(&word.len()) && word.bytes().all(|byte| byte.is_ascii_graphic());
    text.split_once(':')
        .filter(|(id, secret)| is_word(id) && is_word(secret))
        .map(|(id, secret)| (id.into(), secret.into()))
}

async fn reply(request: reqwest::RequestBuilder) -> anyhow::Result<Reply> {
    let response = transport::send(request).await?;
    let status = response.status();
    Ok(Reply { status, body: serde_json::from_slice(&transport::body(response).await?).unwrap_or_default() })
}

impl Api {
    pub(super) fn new(address: &Address) -> anyhow::Result<Self> {
        Ok(Self {
            client: transport::client(&address.url, address.ca_pem.as_deref())?,
            root: address.url.trim_end_matches('/').into(),
            login: address.credentials.as_deref().and_then(parse_login).context("it has no credentials")?,
            token: None,
        })
    }

    async fn token(&mut self) -> anyhow::Result<String> {
        if let Some((token, _)) = self.token.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let login =
            json!({"grant_type": "client_credentials", "client_id": self.login.0, "client_secret": self.login.1});
        let Reply { status, body } =
            reply(self.client.post(format!("{}/oauth2/v1/token", self.root)).json(&login)).await?;
        // Its message could quote the credentials.
        let token = match (status.as_u16(), body["access_token"].as_str()) {
            (200, Some(token)) => token.to_owned(),
            (400 | 401 | 403, _) => {
                bail!("it refuses the credentials ({status}); if they have expired, register it again")
            }
            _ => bail!("it answered {status}, with no token, to the request for one"),
        };
        let lasts =
            body["token_timeout"].as_str().and_then(|it| it.parse().ok()).filter(|it| *it > 0).unwrap_or(3600u32);
        self.token =
            Some((token.clone(), Instant::now() + Duration::from_secs(lasts.into()).saturating_sub(RENEW_AHEAD)));
        Ok(token)
    }

    /// A token that is refused is replaced once.
    async fn call(&mut self, method: Method, path: &str, body: Option<(&str, Value)>) -> anyhow::Result<Reply> {
        for _ in 0..2 {
            let token = self.token().await?;
            let request = self.client.request(method.clone(), format!("{}/fabric/v4/connections/{path}", self.root));
            let request = body
                .iter()
                .fold(request, |request, (kind, body)| request.header(CONTENT_TYPE, *kind).body(body.to_string()));
            let mut reply = reply(request.bearer_auth(&token)).await?;
            if reply.status != StatusCode::UNAUTHORIZED {
                if let Some(Value::String(message)) = reply.body.pointer_mut("/0/errorMessage") {
                    *message = message.replace(&token, "<secret>");
                }
                return Ok(reply);
            }
            self.token = None;
        }
        bail!("it refuses a token that it has just issued (401 Unauthorized)")
    }

    /// Those of these connections that its index has.
    pub(super) async fn search(&mut self, ids: &[Uuid]) -> anyhow::Result<BTreeMap<Uuid, Connection>> {
        #[derive(Deserialize)]
        struct Page {
            data: Vec<Connection>,
            pagination: Pagination,
        }
        #[derive(Deserialize)]
        struct Pagination {
            total: usize,
        }
        let mut found = BTreeMap::new();
        for ids in ids.chunks(PAGE) {
            let (filter, mut offset) = (json!({"and": [{"property": "/uuid", "operator": "IN", "values": ids}]}), 0);
            loop {
                let query = json!({"filter": filter, "pagination": {"offset": offset, "limit": PAGE}});
                let page: Page = self.call(Method::POST, "search", Some(("application/json", query))).await?.parse()?;
                offset += page.data.len();
                let is_last = page.data.is_empty() || offset >= page.pagination.total.min(ids.len());
                found.extend(page.data.into_iter().filter_map(|it| Some((it.uuid?, it))));
                if is_last {
                    break;
                }
            }
        }
        Ok(found)
    }

    /// `None` if Equinix says that there is no such connection, which a bare 404 does not.
    pub(super) async fn get(&mut self, id: Uuid) -> anyhow::Result<Option<Connection>> {
        let reply = self.call(Method::GET, &id.to_string(), None).await?;
        let is_missing =
            reply.has_code(NO_SUCH_CONNECTION) || (reply.status == StatusCode::NOT_FOUND && reply.body.is_array());
        if is_missing { Ok(None) } else { reply.parse().map(Some) }
    }

    pub(super) async fn set_bandwidth(&mut self, id: Uuid, rate: Rate) -> anyhow::Result<Patched> {
        let patch = json!([{"op": "replace", "path": "/bandwidth", "value": rate.0 / Rate::mbit(1).0}]);
        let reply = self.call(Method::PATCH, &id.to_string(), Some(("application/json-patch+json", patch))).await?;
        match reply.status.as_u16() {
            200 | 202 => Ok(Patched::Accepted),
            _ if reply.has_code(IN_TRANSIENT_STATE) => Ok(Patched::Busy),
            400 | 403 if reply.body.is_array() => Ok(Patched::Refused(reply.problem())),
            _ => bail!(reply.problem()),
        }
    }
}
