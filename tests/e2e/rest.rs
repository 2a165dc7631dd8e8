//! The API as a program uses it, through curl.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::*;

fn request(extra: Value) -> Value {
    let mut request =
        json!({"source": {"endpoint": "hq", "path": "/data"}, "destination": {"endpoint": "aidc", "path": "/data"}});
    request.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    request
}

#[test]
fn the_committed_spec_is_the_one_that_is_served() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("openapi/spanlease.json");
    let generated = spanlease_api::openapi().to_pretty_json().unwrap() + "\n";
    if std::env::var_os("UPDATE_OPENAPI").is_some() {
        fs::write(&path, &generated).unwrap();
    }
    assert!(fs::read_to_string(&path).unwrap() == generated, "the spec has drifted; run `make openapi`");

    let (cluster, spec): (_, Value) = (Cluster::bare(), serde_json::from_str(&generated).unwrap());
    assert_eq!(serde_json::from_str::<Value>(&cluster.curl("", "GET", "/openapi.json", &[]).1).unwrap(), spec);
    assert_contains(cluster.curl("", "GET", "/docs/", &[]).1, "swagger-ui-bundle.js");
    for reference in generated.split("\"#/components/schemas/").skip(1).map(|rest| rest.split('"').next().unwrap()) {
        assert!(spec["components"]["schemas"][reference].is_object(), "{reference} is not defined");
    }
}

#[test]
fn a_repeated_create_makes_one_transfer_whose_stream_can_be_resumed() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let create = |body: Value| {
        cluster.curl(
            "acme.context",
            "POST",
            "/v1/transfers",
            &["-H", "Idempotency-Key: nightly", "-d", &body.to_string()],
        )
    };
    let ids: Vec<Value> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..4).map(|_| scope.spawn(|| create(request(json!({"within_s": 600}))))).collect();
        threads
            .into_iter()
            .map(|thread| serde_json::from_str::<Value>(&thread.join().unwrap().1).unwrap()["id"].clone())
            .collect()
    });
    assert!(ids.iter().all(|id| id.is_string() && *id == ids[0]));
    assert_eq!(create(request(json!({"within_s": 601}))).0, 422);

    let route = format!("/v1/transfers/{}/events", ids[0].as_str().unwrap());
    let event_ids = |stream: String| {
        stream.lines().filter_map(|line| line.strip_prefix("id: ")).map(str::to_owned).collect::<Vec<_>>()
    };
    let (_, stream) = cluster.curl("acme.context", "GET", &route, &[]);
    assert_contains(&stream, r#""kind":"released""#);
    let all = event_ids(stream);
    assert_eq!(
        event_ids(cluster.curl("acme.context", "GET", &route, &["-H", &format!("Last-Event-ID: {}", all[1])]).1),
        all[2..]
    );
    assert_eq!(cluster.tenant("list -q").stdout.lines().count(), 1);
}

#[test]
fn lists_come_in_pages() {
    let cluster = Cluster::direct(10);
    let mut made: Vec<Value> = (0..5)
        .map(|_| {
            cluster.post("acme.context", "/v1/transfers", &request(json!({"size_bytes": 1u64 << 40, "within_s": 5}))).1
                ["id"]
                .clone()
        })
        .collect();
    let (mut listed, mut query) = (Vec::new(), Some(String::new()));
    while let Some(cursor) = query {
        let page: Value = serde_json::from_str(
            &cluster.curl("acme.context", "GET", &format!("/v1/transfers?state=refused&limit=2{cursor}"), &[]).1,
        )
        .unwrap();
        listed.extend(page["items"].as_array().unwrap().iter().map(|item| item["id"].clone()));
        query = page["next_cursor"].as_str().map(|cursor| format!("&cursor={cursor}"));
    }
    made.reverse();
    assert_eq!(listed, made);
}

#[test]
fn bad_input_gets_a_problem_with_a_code_and_the_field() {
    let cluster = Cluster::direct(10);
    for (extra, field) in [
        (json!({"within_s": 0}), "within_s"),
        (json!({"within_s": u64::MAX}), "within_s"),
        (json!({"within_s": 5, "deadline": "2999-01-01T00:00:00Z"}), "within_s"),
        (json!({"deadline": "tomorrow"}), "deadline"),
        (json!({"max_rate_bps": -1}), "max_rate_bps"),
        (json!({"max_rate_bps": 1}), "max_rate_bps"),
        (json!({"size_bytes": u64::MAX}), "size_bytes"),
        (json!({"dry-run": true}), "dry-run"),
        (json!({"source": {"endpoint": "hq", "path": "a\0b"}}), "source.path"),
        (json!({"source": {"endpoint": "hq'; --", "path": "/"}}), "source.endpoint"),
    ] {
        let (status, problem) = cluster.post("acme.context", "/v1/transfers", &request(extra));
        assert_eq!(
            (status, &problem["code"], &problem["field"]),
            (400, &json!("invalid_request"), &json!(field)),
            "{problem}"
        );
    }
    fs::write(cluster.path("huge"), vec![b' '; 3 << 20]).unwrap();
    for (method, route, extra, status) in [
        ("POST", "/v1/transfers", ["-d", "@huge"], 413),
        ("POST", "/v1/transfers", ["-d", "{"], 400),
        ("GET", "/v1/transfers?limit=9999", ["-d", ""], 400),
        ("GET", "/v1/transfers?state=odd", ["-d", ""], 400),
        ("GET", "/v1/transfers/nonsense", ["-d", ""], 404),
        ("GET", "/v2", ["-d", ""], 404),
        ("DELETE", "/v1/topology", ["-d", ""], 405),
    ] {
        let answer = cluster.curl("acme.context", method, route, &[&extra[..], &["-i"]].concat());
        assert_eq!(answer.0, status, "{route}");
        assert_contains(answer.1, "content-type: application/problem+json");
    }
    let (status, largest) = cluster.post(
        "acme.context",
        "/v1/transfers",
        &request(json!({"size_bytes": 1_000_000_000_000_000_000u64, "within_s": 60})),
    );
    assert_eq!(
        (status, &largest["state"], &largest["refusal"]["earliest_deadline"]),
        (201, &json!("refused"), &Value::Null)
    );
}
