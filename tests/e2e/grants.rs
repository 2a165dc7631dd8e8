//! Two real agents under a stand-in broker that hands them bad grants.

use std::{
    fs,
    sync::{Arc, Mutex},
};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use axum::{
    Json, Router,
    extract::{State, WebSocketUpgrade, ws::Message},
    http::HeaderMap,
    response::Response,
    routing::{get, post},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use chrono::{TimeDelta, Utc};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use spanlease_protocol::grant::CopyTerms;
use tokio::sync::watch;
use uuid::Uuid;

use crate::support::*;

const GRANT: Uuid = Uuid::from_u128(7);

/// Index 0 is the source, and 1 the destination.
struct StandIn {
    key: Ed25519KeyPair,
    pins: Mutex<[Value; 2]>,
    tokens: watch::Sender<[Option<String>; 2]>,
    heard: Mutex<[Vec<String>; 2]>,
}

fn side(headers: &HeaderMap) -> usize {
    usize::from(headers["authorization"] == "Bearer 1")
}

async fn enrol(State(broker): State<Arc<StandIn>>, headers: HeaderMap, Json(request): Json<Value>) -> Json<Value> {
    let side = side(&headers);
    broker.pins.lock().unwrap()[side] = request["key"].clone();
    let keys = [json!({"kid": "1", "x": BASE64_URL_SAFE_NO_PAD.encode(broker.key.public_key())})];
    Json(
        json!({"agent_id": Uuid::from_u128(side as u128), "endpoint": "e", "token": side.to_string(), "grant_keys": keys}),
    )
}

async fn connect(State(broker): State<Arc<StandIn>>, headers: HeaderMap, upgrade: WebSocketUpgrade) -> Response {
    let (side, mut tokens) = (side(&headers), broker.tokens.subscribe());
    tokens.mark_changed();
    upgrade.on_upgrade(async move |mut socket| {
        let _ = socket.send(Message::text(json!({"type": "holds", "grants": []}).to_string())).await;
        loop {
            tokio::select! {
                message = socket.recv() => match message {
                    Some(Ok(Message::Text(text))) => broker.heard.lock().unwrap()[side].push(text.to_string()),
                    _ => return,
                },
                _ = tokens.changed() => {
                    let grants = json!({"type": "grants", "grants": [{"id": GRANT, "token": tokens.borrow()[side]}]});
                    let _ = socket.send(Message::text(grants.to_string())).await;
                }
            }
        }
    })
}

fn sign(claims: &Value, key: &Ed25519KeyPair) -> String {
    let mut header = Header::new(Algorithm::EdDSA);
    header.kid = Some("1".into());
    jsonwebtoken::encode(&header, claims, &EncodingKey::from_ed_der(key.to_pkcs8().unwrap().as_ref())).unwrap()
}

#[test]
fn each_end_refuses_a_forged_expired_misaddressed_or_stale_grant() {
    let (dir, runtime) = (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
    let broker = Arc::new(StandIn {
        key: Ed25519KeyPair::generate().unwrap(),
        pins: Mutex::default(),
        tokens: watch::Sender::default(),
        heard: Mutex::default(),
    });
    let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let app = Router::new()
        .route("/v1/agents", post(enrol))
        .route("/v1/agents/connection", get(connect))
        .with_state(broker.clone());
    runtime.spawn(axum::serve(listener, app).into_future());
    write_dataset(&dir.path().join("root-0/data"), 1);
    fs::create_dir(dir.path().join("root-1")).unwrap();
    let _agents = [0, 1].map(|side| {
        fs::write(dir.path().join("invite"), json!({"version": 1, "url": url, "token": side.to_string()}).to_string())
            .unwrap();
        let line = format!("agent run --dir agent-{side} --invite invite --root root-{side}");
        let mut agent = Daemon::start(&mut spanlease(dir.path(), &line), dir.path().join(format!("{side}.log")));
        agent.wait_for_log("is connected", 1);
        agent
    });

    let (network, until) =
        (format!("127.{}.{}", rand::random_range(16..250), rand::random::<u8>()), Utc::now() + TimeDelta::minutes(10));
    let party = |side: usize| json!({"agent": Uuid::from_u128(side as u128), "key": broker.pins.lock().unwrap()[side]});
    let good = json!({
        "aud": "spanlease:grant:1", "exp": until.timestamp(), "id": GRANT, "task": GRANT, "attempt": 1, "epoch": 5, "sequence": 5,
        "source": party(0), "destination": party(1), "spare_until": until,
        "work": {"kind": "copy", "from": "/data", "to": "/data", "admitted": true, "terms": CopyTerms::default()},
        "paths": [{
            "allocation": GRANT, "links": [], "rtt_us": 0, "shared": false, "allocated": true,
            "forward_bps": 100_000_000, "reverse_bps": 2_000_000, "guaranteed_bps": 0, "guaranteed_until": until,
            "symmetric": false, "controlled": false, "backup": false,
            "steering": {"source_address": format!("{network}.1"), "source_port": 4433, "destination_address": format!("{network}.2"), "destination_port": 4433, "dscp": 0},
        }],
    });
    let changed = |changes: Value| {
        let mut claims = good.clone();
        claims.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
        sign(&claims, &broker.key)
    };
    let hear = |side: usize, part: &str| {
        wait_until(part, || broker.heard.lock().unwrap()[side].iter().any(|message| message.contains(part)))
    };
    let offer = |tokens: [Option<String>; 2]| {
        *broker.heard.lock().unwrap() = Default::default();
        broker.tokens.send_replace(tokens);
    };
    let valid = sign(&good, &broker.key);
    let stranger = json!({"agent": GRANT, "key": party(0)["key"]});
    let raised = format!(
        "{}.{}",
        changed(json!({"max_rate_bps": 1u64 << 40})).rsplit_once('.').unwrap().0,
        valid.rsplit_once('.').unwrap().1
    );
    let bad = [
        (sign(&good, &Ed25519KeyPair::generate().unwrap()), "not signed by this agent's broker"),
        (raised, "not signed by this agent's broker"),
        (changed(json!({"exp": Utc::now().timestamp() - 2})), "the grant expired"),
        (changed(json!({"source": stranger, "destination": stranger})), "for other agents"),
        (changed(json!({"aud": "spanlease:api"})), "not of a kind"),
    ];
    for (token, reason) in bad {
        for wary in [0, 1] {
            // The other end holds a valid grant and is trying, so this end's refusal is all that stops the copy.
            offer([None, None]);
            [0, 1].into_iter().for_each(|side| hear(side, "stopped"));
            // An agent never runs an attempt for which it has a report.
            let _ = fs::remove_dir_all(dir.path().join("agent-1/reports"));
            offer([0, 1].map(|side| Some(if side == wary { token.clone() } else { valid.clone() })));
            hear(wary, reason);
            hear(1 - wary, "connecting");
            assert_eq!(names_in(&dir.path().join("root-1")), [""; 0]);
        }
    }

    offer([Some(valid.clone()), Some(valid)]);
    hear(1, "finished");
    assert_same_tree(&dir.path().join("root-0"), &dir.path().join("root-1"));
    offer([0, 1].map(|_| Some(changed(json!({"epoch": 4, "sequence": 99})))));
    [0, 1].into_iter().for_each(|side| hear(side, "older than the one in force"));
}
