//! Equinix Fabric's connections and tokens.
//!
//! With `PRISM` and `FABRIC_DOCUMENT`, each call goes on through Prism, which checks it and its answer against the OpenAPI
//! document, and comes back here.

use std::{
    collections::BTreeMap,
    process::Command,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};

use super::{Fault, Faults};
use crate::support::*;

pub(super) const SECRET: &str = "canary-secret";
/// The first comes on the second page.
pub(super) const CONNECTIONS: [&str; 2] =
    ["9a58dd05-f46d-4b1d-a154-2e85c396ea62", "3a58dd05-f46d-4b1d-a154-2e85c396ea62"];
const CHANGE_TAKES: Duration = Duration::from_millis(300);

#[derive(Default)]
pub(super) struct Connection {
    /// In Mbit/s, as it is in force.
    bandwidth: u64,
    change: Option<(u64, Instant)>,
    pub(super) is_removed: bool,
}

#[derive(Default)]
pub(super) struct Fabric {
    pub(super) connections: BTreeMap<String, Connection>,
    /// Only the latest token is good.
    pub(super) token: u32,
    pub(super) refuses_login: bool,
    /// A change to more is accepted, and then fails.
    pub(super) most: u64,
    pub(super) patches: Vec<u64>,
    pub(super) pages: usize,
    pub(super) faults: Faults,
    prism: Option<String>,
}

fn error(status: StatusCode, code: &str, message: &str) -> (StatusCode, Value) {
    (status, json!([{"errorCode": code, "errorMessage": message}]))
}

impl Fabric {
    pub(super) fn in_force(&mut self) -> u64 {
        self.view(CONNECTIONS[0]);
        self.connections[CONNECTIONS[0]].bandwidth
    }

    /// It shows a new bandwidth from when the change is accepted.
    fn view(&mut self, id: &str) -> Value {
        let connection = self.connections.get_mut(id).unwrap();
        let mut view = json!({"uuid": id, "type": "EVPL_VC", "name": "wan", "bandwidth": connection.bandwidth, "aSide": {}, "zSide": {}});
        view["state"] = json!(if connection.is_removed { "DEPROVISIONED" } else { "ACTIVE" });
        if let Some((to, began)) = connection.change {
            let status = match began.elapsed() < CHANGE_TAKES {
                true => "APPROVED",
                false if to > self.most => "FAILED",
                false => "COMPLETED",
            };
            connection.bandwidth = if status == "COMPLETED" { to } else { connection.bandwidth };
            view["bandwidth"] = json!(if status == "FAILED" { connection.bandwidth } else { to });
            view["change"] = json!({
                "type": "CONNECTION_UPDATE", "status": status, "createdDateTime": "2027-01-01T00:00:00Z",
                "information": "the port is full", "data": {"op": "replace", "path": "/bandwidth", "value": to},
            });
        }
        view
    }

    fn log_in(&mut self, login: &Value) -> (StatusCode, Value) {
        if self.refuses_login
            || *login != json!({"grant_type": "client_credentials", "client_id": "broker", "client_secret": SECRET})
        {
            return (StatusCode::BAD_REQUEST, json!({"error_message": format!("{login} is not valid")}));
        }
        self.token += 1;
        (
            StatusCode::OK,
            json!({"access_token": format!("canary-{}", self.token), "token_timeout": "3600", "token_type": "Bearer", "user_name": "broker"}),
        )
    }

    fn answer(&mut self, method: &Method, id: &str, headers: &HeaderMap, body: &Value) -> (StatusCode, Value) {
        if headers["authorization"] != format!("Bearer canary-{}", self.token) {
            return error(StatusCode::UNAUTHORIZED, "EQ-3222006", "Invalid token");
        }
        if id == "search" {
            let ids = Vec::from_iter(
                self.connections
                    .keys()
                    .filter(|id| body["filter"]["and"][0]["values"].to_string().contains(*id))
                    .cloned(),
            );
            let offset = body["pagination"]["offset"].as_u64().unwrap() as usize;
            self.pages = self.pages.max(offset + 1);
            let data = Vec::from_iter(ids.get(offset).map(|id| self.view(id)));
            return (
                StatusCode::OK,
                json!({"pagination": {"offset": offset, "limit": 1, "total": ids.len()}, "data": data}),
            );
        }
        if method != Method::PATCH {
            return (StatusCode::OK, self.view(id));
        }
        let to = body[0]["value"].as_u64().unwrap();
        if headers["content-type"] != "application/json-patch+json"
            || *body != json!([{"op": "replace", "path": "/bandwidth", "value": to}])
        {
            self.faults.violations.push(format!("{body} is no change of bandwidth"));
        }
        self.patches.push(to);
        if self.view(id)["change"]["status"] == "APPROVED" {
            return error(StatusCode::BAD_REQUEST, "EQ-3142510", "Connection is in a transient state");
        }
        self.connections.get_mut(id).unwrap().change = Some((to, Instant::now()));
        (StatusCode::ACCEPTED, self.view(id))
    }
}

async fn serve(
    State(state): State<Arc<Mutex<Fabric>>>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    text: String,
) -> Response {
    let (body, prism) = (serde_json::from_str(&text).unwrap_or_default(), state.lock().prism.clone());
    let reply = |(status, body): (StatusCode, Value)| (status, Json(body)).into_response();
    let Some(id) = uri.path().strip_prefix("/fabric/v4/connections/") else { return reply(state.lock().log_in(&body)) };
    if headers.contains_key("x-validated") {
        return reply(state.lock().answer(&method, id, &headers, &body));
    }
    let fault = state.lock().faults.take(method.as_str());
    let answer = match prism {
        _ if fault == Some(Fault::Limited) => Default::default(),
        None => state.lock().answer(&method, id, &headers, &body),
        Some(prism) => {
            let request = http_client(&prism, None).build().unwrap().request(method, format!("{prism}{uri}"));
            let response = request.headers(headers).header("x-validated", "1").body(text).send().await.unwrap();
            let (status, violations) = (response.status(), response.headers().get("sl-violations").cloned());
            let body: Value = response.json().await.unwrap();
            // Prism warns of any status that the document does not list, such as 401 to a GET.
            let is_violated =
                violations.as_ref().is_some_and(|it| it.to_str().unwrap().contains("Error")) || status.as_u16() >= 422;
            state.lock().faults.violations.extend(is_violated.then(|| format!("{uri}: {violations:?} {body}")));
            (status, body)
        }
    };
    if let Some(fault) = fault { fault.answer().await } else { reply(answer) }
}

pub(super) struct Mock {
    pub(super) url: String,
    state: Arc<Mutex<Fabric>>,
    _prism: Option<Daemon>,
}

impl Mock {
    pub(super) fn start(cluster: &Cluster) -> Self {
        let connections =
            CONNECTIONS.map(|id| (id.into(), Connection { bandwidth: 1, ..Connection::default() })).into();
        let state = Arc::new(Mutex::new(Fabric { connections, most: 100, ..Fabric::default() }));
        let (host, app) = (cluster.address(202), axum::Router::new().fallback(serve).with_state(state.clone()));
        let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind((host, 8080))).unwrap();
        cluster.runtime.spawn(async { axum::serve(listener, app).await });
        let url = format!("http://{host}:8080");
        let prism = std::env::var("PRISM").ok().map(|program| {
            let mut command = Command::new(program);
            command.args([
                "proxy",
                "--errors",
                "-h",
                &host.to_string(),
                "-p",
                "8081",
                &std::env::var("FABRIC_DOCUMENT").unwrap(),
                &url,
            ]);
            let mut prism = Daemon::start(command.env("no_proxy", "*"), cluster.path("prism.log"));
            prism.wait_for_log("Prism is listening", 1);
            // It is slow the first time on each route, and then no slower than a carrier.
            for (method, path) in [("POST", "search"), ("GET", CONNECTIONS[0]), ("PATCH", CONNECTIONS[0])] {
                let flags = ["-s", "--noproxy", "*", "--oauth2-bearer", "none", "-X", method];
                run(Command::new("curl").args(flags).arg(format!("http://{host}:8081/fabric/v4/connections/{path}")));
            }
            state.lock().prism = Some(format!("http://{host}:8081"));
            prism
        });
        Self { url, state, _prism: prism }
    }

    #[track_caller]
    pub(super) fn fabric(&self) -> MutexGuard<'_, Fabric> {
        let fabric = self.state.lock();
        assert_eq!(fabric.faults.violations, [""; 0]);
        fabric
    }
}
