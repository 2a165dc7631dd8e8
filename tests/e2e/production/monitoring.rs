//! Metrics, health, logs, shutdown, retention and fairness between tenants.

use std::{
    io::{Read, Write},
    net::TcpStream,
    process::Command,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use super::database::Database;
use crate::support::*;

/// The status and the body.
fn fetch(cluster: &Cluster, host: u8, rest: &str) -> (u16, String) {
    let url = format!("http://{}:{rest}", cluster.address(host));
    let output = run(Command::new("curl").args(["-s", "--noproxy", "*", "-w", "%{http_code}", &url])).stdout;
    let (body, status) = output.split_at(output.len() - 3);
    (status.parse().unwrap(), body.into())
}

fn metric(cluster: &Cluster, host: u8, series: &str) -> Option<f64> {
    let (_, text) = fetch(cluster, host, "9100/metrics");
    text.lines().find_map(|line| line.strip_prefix("spanlease_")?.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
}

/// A request that has been begun, and whose body is still to come.
fn begin(cluster: &Cluster, context: &str, route: &str, body: &str) -> TcpStream {
    let mut stream = TcpStream::connect((cluster.address(200), 7443)).unwrap();
    let token = cluster.context(context)["token"].as_str().unwrap().to_owned();
    let head = format!("POST {route} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {token}\r\nconnection: close\r\n");
    write!(stream, "{head}expect: 100-continue\r\ncontent-length: {}\r\n\r\n", body.len()).unwrap();
    stream
}

#[test]
fn metrics_follow_a_transfer_through_a_cut() {
    let cluster = Cluster::configured(|host| format!("listen = '{0}:7443'\nmetrics-listen = '{0}:9100'", host(200)));
    let mut cluster = cluster.and_lab(&controlled(&["north hq aidc 10", "south hq aidc 10"]));
    cluster.start_agent("aidc", &format!("--metrics-listen {}:9100", cluster.address(2)));
    write_dataset(&cluster.path("hq-root/data"), 100);
    let id = cluster.submit("");
    wait_until("load", || metric(&cluster, 200, r#"link_rate_bits_per_second{link="north"}"#) > Some(1e6));
    for (series, value) in [
        (r#"tasks{kind="transfer",state="running"}"#, 1.0),
        (r#"agents{state="online"}"#, 2.0),
        (r#"controller_up{controller="lab"}"#, 1.0),
        (r#"http_requests_total{operation="create_transfer",status="201"}"#, 1.0),
        ("leader", 1.0),
    ] {
        assert_eq!(metric(&cluster, 200, series), Some(value), "{series}");
    }
    assert!(!fetch(&cluster, 200, "9100/metrics").1.contains("acme") && fetch(&cluster, 200, "7443/metrics").0 == 404);
    cluster.cut("north", true);
    wait_until("the cut", || metric(&cluster, 200, r#"link_suspect{link="north"}"#) == Some(1.0));
    wait_until("the agent's count", || metric(&cluster, 2, "agent_path_failures_total") >= Some(1.0));
    let arrived = cluster.wait_for_bytes(&id, 1_000_000)["transferred_bytes"].as_f64();
    // A report reads the paths' counts before the files'.
    wait_until("the agent's bytes", || metric(&cluster, 2, "agent_received_bytes_total") >= arrived);
    cluster.tenant(&format!("cancel {id}")).exits(0);
    wait_until("the grant's end", || metric(&cluster, 2, "agent_grants") == Some(0.0));
    assert!(metric(&cluster, 2, "agent_received_bytes_total") >= arrived);

    assert_eq!(fetch(&cluster, 2, "9100/readyz").0, 200);
    cluster.broker.kill();
    wait_until("the agent to say so", || fetch(&cluster, 2, "9100/readyz").0 == 503);
    assert_eq!(fetch(&cluster, 2, "9100/healthz").0, 200);
}

#[test]
fn a_broker_without_its_database_is_alive_and_not_ready() {
    let mut database = Database::start();
    let cluster = Cluster::configured(|host| {
        let file = database.url_file();
        format!(
            "listen = '{0}:7443'\nmetrics-listen = '{0}:9100'\ndatabase-url-file = '{1}'",
            host(200),
            file.display()
        )
    });
    let health = || {
        (
            fetch(&cluster, 200, "7443/healthz").0,
            fetch(&cluster, 200, "7443/readyz").0,
            metric(&cluster, 200, "database_up"),
        )
    };
    wait_until("readiness", || health() == (200, 200, Some(1.0)));
    database.crash();
    assert_eq!(health(), (200, 503, Some(0.0)));
}

#[test]
fn json_logs_tie_a_task_to_the_request_that_made_it() {
    let mut cluster = Cluster::direct(10);
    cluster.broker.signal(Signal::TERM);
    wait_for("the broker to stop", || cluster.broker.exit_code());
    let mut command = cluster.command("", "server --dir broker --config broker.toml");
    cluster.broker = Daemon::start(command.env("SPANLEASE_LOG_FORMAT", "json"), cluster.path("json.log"));
    cluster.broker.wait_for_log("serving", 1);
    let body = json!({"endpoints": ["hq", "aidc"], "rate_bps": 1_000_000, "duration_s": 60}).to_string();
    let (_, answer) =
        cluster.curl("acme.context", "POST", "/v1/reservations", &["-i", "-H", "X-Request-Id: job-7", "-d", &body]);
    assert_contains(&answer, "x-request-id: job-7");
    let id = serde_json::from_str::<Value>(answer.lines().last().unwrap()).unwrap()["id"].clone();

    let lines: Vec<Value> = cluster.broker.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let own: Vec<&Value> = lines.iter().filter(|line| line["span"]["request_id"] == "job-7").collect();
    assert!(own.iter().any(|line| line["task_id"] == id && line["kind"] == "admitted"), "{lines:#?}");
    assert!(own.iter().any(|line| line["operation"] == "create_reservation" && line["status"] == 201), "{lines:#?}");
}

#[test]
fn a_stopping_broker_answers_what_it_has_begun() {
    let mut cluster = Cluster::direct(10);
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h");
    let mut watch =
        Daemon::start(&mut cluster.command("acme.context", &format!("watch {reservation}")), cluster.path("watch.log"));
    watch.wait_for_log("admitted", 1);
    let body = r#"{"name": "late"}"#;
    let mut request = begin(&cluster, "broker/admin.context", "/v1/tenants", body);
    request.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();

    cluster.broker.signal(Signal::TERM);
    cluster.broker.wait_for_log("stopping", 1);
    request.write_all(body.as_bytes()).unwrap();
    assert_contains(std::io::read_to_string(request).unwrap(), "201 Created");
    assert_eq!(wait_for("its exit", || cluster.broker.exit_code()), 0);
    cluster.restart_broker();
    cluster.tenant(&format!("release {reservation}")).exits(0);
    assert_eq!(wait_for("the watch to end", || watch.exit_code()), 0);
}

#[test]
fn old_events_and_samples_are_dropped_and_their_task_is_kept() {
    let mut cluster = Cluster::direct(10);
    write_dataset(&cluster.path("hq-root/data"), 3);
    let old = cluster.submit("");
    cluster.finish(&old);
    assert!(cluster.holds(
        "WITH e AS (UPDATE events SET body = body || jsonb_build_object('at', now() - interval '91 days') RETURNING 1),
              s AS (UPDATE samples SET slot = slot - interval '31 days' RETURNING 1)
         SELECT EXISTS (SELECT FROM e) AND EXISTS (SELECT FROM s)"
    ));
    let tomorrow = chrono::Utc::now() + chrono::TimeDelta::days(1);
    let new = cluster.reserve(&format!("--rate 1Mbit/s --start {} --for 1h", tomorrow.to_rfc3339()));
    cluster.restart_broker();
    wait_until("the samples to go", || cluster.holds("SELECT NOT EXISTS (SELECT FROM samples)"));
    assert!(!cluster.events(&old).contains("admitted") && cluster.events(&new).contains("admitted"));
    assert_eq!(cluster.show(&old)["state"], "succeeded");
}

#[test]
fn a_tenant_that_fills_its_queue_is_refused_and_another_is_served() {
    let cluster = Cluster::direct(10);
    cluster.admin("tenant create flood").exits(0);
    let mut flood: Vec<TcpStream> = (0..513).map(|_| begin(&cluster, "flood.context", "/v1/quotes", "{}")).collect();
    flood.iter().for_each(|stream| stream.set_nonblocking(true).unwrap());
    let is_refused = |stream: &TcpStream| {
        let mut line = [0; 12];
        stream.peek(&mut line).is_ok() && line.ends_with(b"429")
    };
    wait_until("a refusal", || flood.iter().any(is_refused));
    cluster.reserve("--rate 1Mbit/s --for 1m --wait");
    flood.clear();
    wait_until("the queue to empty", || cluster.curl("flood.context", "GET", "/v1/endpoints", &[]).0 == 200);
}

#[test]
fn a_record_that_cannot_be_read_is_set_aside_and_goes_on_once_it_is_repaired() {
    let cluster = Cluster::configured(|host| format!("listen = '{0}:7443'\nmetrics-listen = '{0}:9100'", host(200)));
    let mut cluster = cluster.and_lab(&controlled(&["line hq aidc 100"]));
    cluster.start_agent("aidc", &format!("--metrics-listen {}:9100", cluster.address(2)));
    write_dataset(&cluster.path("hq-root/data"), 5);
    let id = cluster.submit("--max-rate 200kbit/s");
    cluster.wait_for_bytes(&id, 1);
    // As another broker would write it.
    assert!(cluster.holds(
        "WITH raised AS (UPDATE planner SET revision = revision + 1 RETURNING revision)
         UPDATE tasks SET record = '!' || record, revision = raised.revision FROM raised RETURNING true"
    ));
    wait_until("the alert", || metric(&cluster, 200, "tasks_set_aside") == Some(1.0));
    wait_until("its agent to stop", || metric(&cluster, 2, "agent_grants") == Some(0.0));
    assert!(cluster.broker.log().lines().any(|line| line.contains("set aside") && line.contains(&id)));
    cluster.tenant(&format!("show {id}")).fails(1, "cannot be read");

    cluster.restart_broker();
    let other = wait_for("the agents", || {
        Some(cluster.tenant("copy hq:/data/part-2 aidc:/other --wait -q")).filter(|ran| ran.code != 5)
    });
    assert_eq!(cluster.tenant("list -q").exits(0).stdout, other.exits(0).stdout);
    assert_contains(cluster.tenant("statement --json").exits(0).stdout, &id);
    assert_eq!(metric(&cluster, 200, "tasks_set_aside"), Some(1.0));

    assert!(cluster.holds("UPDATE tasks SET record = substr(record, 2) WHERE record LIKE '!%' RETURNING true"));
    cluster.restart_broker();
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.tenant(&format!("wait {id} --timeout 90s")).exits(0);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
    assert_eq!(metric(&cluster, 200, "tasks_set_aside"), Some(0.0));
}
