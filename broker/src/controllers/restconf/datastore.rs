//! The slices on a RESTCONF server (RFC 8040), read and edited one at a time.

use anyhow::{Context, anyhow, bail, ensure};
use reqwest::{
    Client, Method, StatusCode,
    header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, ETAG, HeaderValue, IF_MATCH},
};
use serde_json::{Value, json};

use super::settings::Credentials;
use crate::controllers::{Address, transport};

const MEDIA_TYPE: &str = "application/yang-data+json";
const SERVICES: &str = "ietf-network-slice-service:network-slice-services";
const SERVICE: &str = "ietf-network-slice-service:slice-service";

pub(super) struct Datastore {
    client: Client,
    root: String,
    credentials: Credentials,
}

/// A slice as it was read.
#[derive(PartialEq)]
pub(super) struct Found {
    pub(super) slice: Value,
    etag: Option<HeaderValue>,
}

/// How an edit ended, where that is certain.
pub(super) enum Edit {
    Done,
    /// Someone else edited first, and nothing changed.
    Raced,
    /// Nothing changed, for this reason.
    Denied(String),
}

struct Reply {
    status: StatusCode,
    etag: Option<HeaderValue>,
    /// Null unless it was JSON.
    body: Value,
}

impl Reply {
    /// A field of the first error. They are a list, but Clixon sends a single one with no array around it.
    fn error(&self, field: &str) -> Option<&str> {
        let errors = &self.body["ietf-restconf:errors"]["error"];
        errors.get(0).unwrap_or(errors)[field].as_str()
    }
}

impl Datastore {
    pub(super) fn new(address: &Address) -> anyhow::Result<Self> {
        Ok(Self {
            client: transport::client(&address.url, address.ca_pem.as_deref())?,
            root: address.url.trim_end_matches('/').into(),
            credentials: address
                .credentials
                .as_deref()
                .and_then(Credentials::parse)
                .context("it has no credentials")?,
        })
    }

    /// Calls the slice with this id, or else the container of them all.
    async fn call(
        &self,
        method: Method,
        id: Option<&str>,
        over: Option<&Found>,
        slice: Option<&Value>,
    ) -> anyhow::Result<Reply> {
        let slice_path = id.map(|id| format!("/slice-service={id}")).unwrap_or_default();
        self.request(method, &format!("data/{SERVICES}{slice_path}"), over, slice).await
    }

    async fn request(
        &self,
        method: Method,
        path: &str,
        over: Option<&Found>,
        slice: Option<&Value>,
    ) -> anyhow::Result<Reply> {
        let url = format!("{}/{path}", self.root);
        let mut login = HeaderValue::from_str(&self.credentials.header)?;
        login.set_sensitive(true);
        let mut request = self.client.request(method, url).header(AUTHORIZATION, login).header(ACCEPT, MEDIA_TYPE);
        // A weak tag never satisfies If-Match.
        if let Some(etag) = over.and_then(|found| found.etag.as_ref()).filter(|tag| !tag.as_bytes().starts_with(b"W/"))
        {
            request = request.header(IF_MATCH, etag);
        }
        if let Some(slice) = slice {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(json!({SERVICE: [slice]}).to_string());
        }
        let response = transport::send(request).await?;
        let (status, etag) = (response.status(), response.headers().get(ETAG).cloned());
        Ok(Reply { status, etag, body: serde_json::from_slice(&transport::body(response).await?).unwrap_or_default() })
    }

    fn reason(&self, reply: &Reply) -> Option<String> {
        let text = ["error-message", "error-app-tag", "error-tag"].into_iter().find_map(|field| reply.error(field));
        text.map(|text| self.credentials.hide_in(text))
    }

    fn failure(&self, reply: &Reply) -> anyhow::Error {
        let reason = self.reason(reply).map(|reason| format!(": {reason:.300}"));
        let cause = match reply.status {
            StatusCode::UNAUTHORIZED => ", so the credentials are wrong or have expired",
            _ => "",
        };
        anyhow!("it answered {}{cause}{}", reply.status, reason.unwrap_or_default())
    }

    /// A 404 need not have a body (section 7.1). But one from a wrong URL or a proxy has none either, and must not pass
    /// for a slice that is gone, so then the root must show the leaf that every server has (section 3.3.3).
    async fn is_missing(&self, reply: &Reply) -> anyhow::Result<bool> {
        match (reply.status, reply.error("error-tag")) {
            (StatusCode::NOT_FOUND, None) => {
                let root = self.request(Method::GET, "yang-library-version", None, None).await?;
                ensure!(
                    root.status == StatusCode::OK && root.body["ietf-restconf:yang-library-version"].is_string(),
                    "it answered {}, and no RESTCONF root answers at its URL",
                    reply.status
                );
                Ok(true)
            }
            (status, tag) => Ok(status == StatusCode::NOT_FOUND || tag == Some("data-missing")),
        }
    }

    async fn get(&self, id: Option<&str>) -> anyhow::Result<Option<Reply>> {
        let reply = self.call(Method::GET, id, None, None).await?;
        match reply.status {
            StatusCode::OK => Ok(Some(reply)),
            StatusCode::NO_CONTENT => Ok(None),
            _ if self.is_missing(&reply).await? => Ok(None),
            _ => Err(self.failure(&reply)),
        }
    }

    pub(super) async fn all(&self) -> anyhow::Result<Vec<Value>> {
        let Some(Reply { mut body, .. }) = self.get(None).await? else { return Ok(Vec::new()) };
        let empty = body == json!({});
        match body.get_mut(SERVICES).and_then(Value::as_object_mut).map(|services| services.remove("slice-service")) {
            Some(Some(Value::Array(slices))) => Ok(slices),
            Some(None) => Ok(Vec::new()),
            None if empty => Ok(Vec::new()),
            _ => bail!("its answer is not a list of network slices in JSON"),
        }
    }

    pub(super) async fn find(&self, id: &str) -> anyhow::Result<Option<Found>> {
        let Some(Reply { body, etag, .. }) = self.get(Some(id)).await? else { return Ok(None) };
        let slice = Some(&body[SERVICE][0]).filter(|slice| slice["id"] == id);
        Ok(Some(Found { slice: slice.context("its answer is not the slice that was asked for")?.clone(), etag }))
    }

    /// Turns `found` into `wanted`, unless it has changed since it was read.
    pub(super) async fn edit(&self, id: &str, found: Option<&Found>, wanted: Option<&Value>) -> anyhow::Result<Edit> {
        let reply = match (found, wanted) {
            (None, None) => return Ok(Edit::Done),
            // Unlike PUT, this fails if the slice has appeared meanwhile.
            (None, Some(_)) => self.call(Method::POST, None, None, wanted).await?,
            (Some(_), Some(_)) => self.call(Method::PUT, Some(id), found, wanted).await?,
            (Some(_), None) => self.call(Method::DELETE, Some(id), found, None).await?,
        };
        let denied = || Edit::Denied(self.reason(&reply).unwrap_or_else(|| format!("it answered {}", reply.status)));
        match (reply.status.as_u16(), reply.error("error-tag")) {
            (200 | 201 | 204, _) => Ok(Edit::Done),
            (409, Some("data-exists" | "in-use" | "lock-denied")) => Ok(Edit::Raced),
            // These stand for a stale entity tag and a slice that has gone, but also for a slice that breaks a rule of
            // the server's (section 7, and RFC 7950 section 15). Only in a race does the slice or its tag change.
            (412, _) | (409, Some("data-missing")) => {
                Ok(if self.find(id).await?.as_ref() == found { denied() } else { Edit::Raced })
            }
            (_, Some("data-missing")) if found.is_some() => Ok(Edit::Raced),
            // The slice has just gone, or this is how the server denies access (sections 4.4 to 4.7).
            (404, _) if self.is_missing(&reply).await? => {
                Ok(if found.is_some() && self.find(id).await?.is_none() { Edit::Raced } else { denied() })
            }
            // `resource-denied` stands both for a slice that exists and for a lack of capacity.
            (409, _) if found.is_none() && self.find(id).await?.is_some() => Ok(Edit::Raced),
            (400 | 403 | 409, _) => Ok(denied()),
            _ => Err(self.failure(&reply)),
        }
    }
}
