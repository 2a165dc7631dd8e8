//! A proxy in front of SeaweedFS that emulates what AWS and MinIO do and SeaweedFS does not.

use std::{
    future::pending,
    sync::{Arc, Mutex},
};

use aws_lc_rs::{digest, hmac};
use axum::{
    body::{Body, to_bytes},
    extract::{Request, State},
    http::{HeaderMap, HeaderValue, Method, StatusCode},
    response::{IntoResponse, Response},
};

use crate::support::*;

/// What SeaweedFS is given for a backslash, and that as it stands in a URL.
pub(super) const BACKSLASH: (&str, &str) = ("¦", "%C2%A6");

#[derive(Clone)]
pub(super) struct Seen {
    pub(super) method: Method,
    /// The path and the query.
    pub(super) target: String,
    pub(super) headers: HeaderMap,
}

pub(super) enum Act {
    Pass,
    Refuse(u16, &'static str),
    AddHeader(&'static str, &'static [u8]),
    /// The store never sees it, and it is never answered.
    Stall,
    /// The store acts on it, and the answer never comes.
    LoseAnswer,
    /// Half of the answer comes.
    StallInBody,
    KeepBackslashes,
}

type Rule = Box<dyn FnMut(&Seen) -> Act + Send>;

pub(super) struct Proxy {
    pub(super) url: String,
    upstream: String,
    client: reqwest::Client,
    rule: Mutex<Rule>,
    seen: Mutex<Vec<Seen>>,
}

impl Seen {
    pub(super) fn is(&self, method: &str, part: &str) -> bool {
        self.method == method && self.target.contains(part)
    }
}

fn hex(bytes: impl AsRef<[u8]>) -> String {
    bytes.as_ref().iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Signature version 4, over the same headers as before.
fn sign_again(Seen { method, target, headers }: &mut Seen) {
    let header = |name: &str| headers[name].to_str().unwrap();
    let names = header("authorization").split_once("SignedHeaders=").unwrap().1.split(',').next().unwrap();
    let lines: String = names.split(';').map(|name| format!("{name}:{}\n", header(name))).collect();
    let (path, query) = target.split_once('?').unwrap_or((target, ""));
    let mut pairs: Vec<&str> = query.split('&').collect();
    pairs.sort();
    let request =
        format!("{method}\n{path}\n{}\n{lines}\n{names}\n{}", pairs.join("&"), header("x-amz-content-sha256"));
    let (time, hash) = (header("x-amz-date"), hex(digest::digest(&digest::SHA256, request.as_bytes())));
    let scope = format!("{}/us-east-1/s3/aws4_request", &time[..8]);
    let text = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{hash}");
    let signature = scope.split('/').chain([&*text]).fold(format!("AWS4{S3_SECRET}").into_bytes(), |key, part| {
        hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), part.as_bytes()).as_ref().into()
    });
    let value =
        format!("AWS4-HMAC-SHA256 Credential={S3_KEY_ID}/{scope}, SignedHeaders={names}, Signature={}", hex(signature));
    headers.insert("authorization", value.parse().unwrap());
}

async fn relay(State(proxy): State<Arc<Proxy>>, request: Request) -> Response {
    let (head, body) = request.into_parts();
    let Ok(body) = to_bytes(body, 64 << 20).await else { return StatusCode::BAD_REQUEST.into_response() };
    let mut seen = Seen { method: head.method, target: head.uri.to_string(), headers: head.headers };
    let act = proxy.rule.lock().unwrap()(&seen);
    proxy.seen.lock().unwrap().push(seen.clone());
    match act {
        Act::Refuse(status, code) => {
            let body = format!("<Error><Code>{code}</Code></Error>");
            return (StatusCode::from_u16(status).unwrap(), body).into_response();
        }
        Act::Stall => pending().await,
        Act::KeepBackslashes if seen.target.contains("%5C") => {
            seen.target = seen.target.replace("%5C", BACKSLASH.1);
            sign_again(&mut seen);
        }
        _ => {}
    }
    let request = proxy.client.request(seen.method, format!("{}{}", proxy.upstream, seen.target));
    let Ok(answer) = request.headers(seen.headers).body(body).send().await else {
        return StatusCode::BAD_GATEWAY.into_response();
    };
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    let mut body = answer.bytes().await.unwrap_or_default();
    headers.remove("transfer-encoding");
    match act {
        Act::AddHeader(name, value) => drop(headers.insert(name, HeaderValue::from_bytes(value).unwrap())),
        Act::LoseAnswer => pending().await,
        Act::StallInBody => {
            use futures_util::{StreamExt, stream};
            let half = stream::iter([std::io::Result::Ok(body.slice(..body.len() / 2))]);
            return (status, headers, Body::from_stream(half.chain(stream::pending()))).into_response();
        }
        Act::KeepBackslashes if seen.target.contains("list-type") => {
            body = String::from_utf8_lossy(&body).replace(BACKSLASH.1, "%5C").into();
            headers.remove("content-length");
        }
        _ => {}
    }
    (status, headers, Body::from(body)).into_response()
}

impl Proxy {
    pub(super) fn start(cluster: &Cluster, store: &ObjectStore) -> Arc<Self> {
        let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind((cluster.address(51), 0))).unwrap();
        let proxy = Arc::new(Self {
            url: format!("http://{}", listener.local_addr().unwrap()),
            upstream: store.environment().into_iter().find(|(name, _)| *name == "AWS_ENDPOINT_URL").unwrap().1,
            client: reqwest::Client::builder().no_proxy().build().unwrap(),
            rule: Mutex::new(Box::new(|_| Act::Pass)),
            seen: Mutex::default(),
        });
        let router = axum::Router::new().fallback(relay).with_state(proxy.clone());
        cluster.runtime.spawn(axum::serve(listener, router).into_future());
        proxy
    }

    /// Replaces the rule, and forgets the requests so far.
    pub(super) fn behave(&self, rule: impl FnMut(&Seen) -> Act + Send + 'static) {
        *self.rule.lock().unwrap() = Box::new(rule);
        self.seen.lock().unwrap().clear();
    }

    pub(super) fn count(&self, method: &str, part: &str) -> usize {
        self.seen.lock().unwrap().iter().filter(|seen| seen.is(method, part)).count()
    }
}
