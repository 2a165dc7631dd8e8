//! Secrets at rest: what a dump or the database's files give away, and what happens without the key.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::Path,
    process::Command,
    sync::{Arc, Mutex},
};

use axum::{
    Json, Router,
    body::Bytes,
    http::HeaderMap,
    routing::{get, post},
};
use serde_json::{Value, json};

use super::database::{Database, programs};
use crate::support::*;

/// How every Ed25519 key in PKCS #8 goes on after its length and version.
const PKCS8: &[u8] = b"\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";
const LOGIN: &str = "Bearer restconf-canary";
const CLIENT_SECRET: &str = "oidc-canary";
const HOOK: &str = "url-canary";

/// A webhook's receiver, a RESTCONF server that holds nothing, and an OIDC provider's discovery.
struct Neighbour {
    url: String,
    calls: Arc<Mutex<Vec<(HeaderMap, Bytes)>>>,
}

impl Neighbour {
    fn start(cluster: &Cluster) -> Self {
        let listener = cluster.runtime.block_on(tokio::net::TcpListener::bind((cluster.address(201), 0))).unwrap();
        let neighbour = Self { url: format!("http://{}", listener.local_addr().unwrap()), calls: Arc::default() };
        let (url, calls) = (&neighbour.url, neighbour.calls.clone());
        let metadata = json!({
            "issuer": url, "authorization_endpoint": url, "jwks_uri": format!("{url}/keys"),
            "response_types_supported": ["code"], "subject_types_supported": ["public"],
            "id_token_signing_alg_values_supported": ["RS256"],
        });
        let note = async move |headers: HeaderMap, body: Bytes| {
            calls.lock().unwrap().push((headers, body));
            Json(json!({}))
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(async move || Json(metadata)))
            .route("/keys", get(async || Json(json!({"keys": []}))))
            .route(&format!("/{HOOK}"), post(note.clone()))
            .route("/data/{module}", get(note));
        cluster.runtime.spawn(axum::serve(listener, routes).into_future());
        neighbour
    }

    /// Waits for the RESTCONF login, and for a test of the only webhook that is signed with this secret.
    fn gets_the_secrets(&self, cluster: &Cluster, secret: &str) {
        self.calls.lock().unwrap().clear();
        let webhook = cluster.tenant("webhook list --json").json()[0].clone();
        assert_eq!(webhook["url"], format!("{}/{HOOK}", self.url));
        cluster.tenant(&format!("webhook test {}", webhook["id"].as_str().unwrap())).exits(0);
        let verifier = standardwebhooks::Webhook::new(secret).unwrap();
        wait_until("both calls", || {
            let calls = self.calls.lock().unwrap();
            calls.iter().any(|(headers, body)| verifier.verify(body, headers).is_ok())
                && calls.iter().any(|(headers, _)| headers.get("authorization").is_some_and(|it| it == LOGIN))
        });
    }

    /// Sets one secret of each kind.
    fn register(&self, cluster: &Cluster) {
        let url = &self.url;
        fs::write(cluster.path("login"), LOGIN).unwrap();
        fs::write(cluster.path("client.secret"), CLIENT_SECRET).unwrap();
        let attach = "--attach spare:hq=a --attach spare:aidc=b";
        cluster
            .admin(&format!("controller register nsc --driver restconf --url {url} --credentials-file login {attach}"))
            .exits(0);
        cluster
            .admin(&format!("oidc set --issuer {url} --client-id broker --client-secret-file client.secret"))
            .exits(0);
        let _ = fs::remove_file(cluster.path("hook.secret"));
        cluster.tenant(&format!("webhook add {url}/{HOOK} --secret-file hook.secret")).exits(0);
    }
}

fn text(cluster: &Cluster, file: &str) -> String {
    fs::read_to_string(cluster.path(file)).unwrap().trim().into()
}

fn token(cluster: &Cluster, file: &str) -> String {
    cluster.context(file)["token"].as_str().unwrap().into()
}

/// Runs one of PostgreSQL's clients on the broker's own database.
#[track_caller]
fn client(cluster: &Cluster, program: &str, arguments: &[&str]) -> String {
    let mut command = Command::new(programs().join(program));
    command.args(arguments).env("PGHOST", cluster.path("broker/postgres")).env("PGUSER", "spanlease");
    run(command.env("PGDATABASE", "postgres").current_dir(cluster.dir.path())).exits(0).stdout
}

/// The files below `path` that hold one of these, as it is or in hexadecimal.
fn holding(path: &Path, secrets: &[&[u8]]) -> String {
    let hex = |secret: &&[u8]| secret.iter().map(|byte| format!("{byte:02x}")).collect::<String>().into_bytes();
    let patterns = tempfile::NamedTempFile::new().unwrap();
    let all = Vec::from_iter(secrets.iter().flat_map(|secret| [secret.to_vec(), hex(secret)]));
    fs::write(&patterns, all.join(&b'\n')).unwrap();
    let mut grep = Command::new("grep");
    let ran = run(grep.env("LC_ALL", "C").args(["-rlaF", "--devices=skip", "-f"]).args([patterns.path(), path]));
    assert!(ran.code < 2, "{ran:?}");
    ran.stdout
}

/// Dumps the database, stops it, and searches the dump, its files and the logs.
#[track_caller]
fn assert_nowhere(cluster: &mut Cluster, secrets: &[&[u8]]) {
    client(cluster, "pg_dump", &["--file=now.sql"]);
    cluster.broker.signal(rustix::process::Signal::TERM);
    assert_eq!(wait_for("the broker to stop", || cluster.broker.exit_code()), 0);
    for place in ["now.sql", "broker/postgres", "broker/postgres.log", "broker.log"] {
        assert_eq!(holding(&cluster.path(place), secrets), "");
    }
    for place in ["now.sql", "broker/postgres"] {
        assert_ne!(holding(&cluster.path(place), &[b"acme"]), "", "the search finds nothing at all");
    }
}

#[test]
fn neither_a_dump_nor_the_database_s_files_hold_a_secret() {
    let mut cluster = Cluster::with_lab(&controlled(&["line hq aidc 10"]));
    let neighbour = Neighbour::start(&cluster);
    neighbour.register(&cluster);
    let once = |cluster: &Cluster| {
        cluster.curl("acme.context", "POST", "/v1/tokens", &["-H", "Idempotency-Key: 1", "-d", r#"{"name":"job"}"#])
    };
    let first = once(&cluster);
    let issued: Value = serde_json::from_str(&first.1).unwrap();
    let mistyped = json!({"name": "password-canary", "password": "ops@acme.example"}).to_string();
    assert_eq!(cluster.curl("", "POST", "/v1/session", &["--json", &mistyped]).0, 401);
    assert_eq!(fs::metadata(cluster.path("broker/secrets.key")).unwrap().permissions().mode() & 0o777, 0o600);

    cluster.restart_broker();
    assert_eq!(once(&cluster), first);
    neighbour.gets_the_secrets(&cluster, &text(&cluster, "hook.secret"));
    let made = [
        text(&cluster, "hook.secret"),
        text(&cluster, "broker/secrets.key"),
        token(&cluster, "acme.context"),
        token(&cluster, "hq.invite"),
        issued["token"].as_str().unwrap().into(),
    ];
    let texts = made.iter().map(String::as_str).chain([LAB_SECRET, LOGIN, CLIENT_SECRET, HOOK, "password-canary"]);
    assert_nowhere(&mut cluster, &Vec::from_iter(texts.map(str::as_bytes).chain([PKCS8])));
}

#[test]
fn the_secrets_of_the_first_release_are_sealed_and_leave_no_trace() {
    let mut cluster = Cluster::bare();
    let neighbour = Neighbour::start(&cluster);
    let (sample, url) = (Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats/1/cluster"), &neighbour.url);
    let broker_url = cluster.context("broker/admin.context")["url"].clone();
    let mut context: Value = serde_json::from_slice(&fs::read(sample.join("acme.context")).unwrap()).unwrap();
    context["url"] = broker_url;
    fs::write(cluster.path("acme.context"), context.to_string()).unwrap();

    // The sample gets the kinds of secret that it lacks, dead rows, statistics, and segments of WAL kept for reuse.
    let old = format!(
        "DROP SCHEMA public CASCADE; CREATE SCHEMA public;
         {}
         SET search_path = public;
         INSERT INTO controllers (name, driver, url, secret, credentials, lead_time_ms, min_interval_ms)
             VALUES ('lab', 'restconf', '{url}', '{LAB_SECRET}', '{LOGIN}', 0, 0);
         INSERT INTO oidc_provider (issuer, client_id, client_secret) VALUES ('{url}', 'broker', 'former-canary');
         UPDATE oidc_provider SET client_secret = '{CLIENT_SECRET}';
         INSERT INTO webhooks (id, tenant_id, url, secret, after_event)
             SELECT gen_random_uuid(), id, '{url}/{HOOK}', '{LAB_SECRET}', 0 FROM tenants WHERE name = 'acme';
         UPDATE idempotency_keys SET created_at = now();
         ANALYZE; SELECT pg_switch_wal(); UPDATE controllers SET error = 'x'; SELECT pg_switch_wal(); CHECKPOINT;",
        fs::read_to_string(sample.join("database.sql")).unwrap()
    );
    fs::write(cluster.path("old.sql"), old).unwrap();
    cluster.broker.kill();
    fs::remove_file(cluster.path("broker/secrets.key")).unwrap();
    let postgres = cluster.runtime.block_on(spanlease_store::LocalPostgres::start(&cluster.path("broker/postgres")));
    client(&cluster, "psql", &["-X", "--set=ON_ERROR_STOP=1", "--file=old.sql"]);
    drop(postgres);
    let tenant_token = token(&cluster, "acme.context");
    let secrets = [LAB_SECRET, LOGIN, CLIENT_SECRET, "former-canary", HOOK, &tenant_token].map(str::as_bytes);
    let secrets = [&secrets[..], &[PKCS8]].concat();
    for secret in &secrets {
        assert_contains(holding(&cluster.path("broker/postgres/data/base"), &[secret]), "base/");
    }
    assert_ne!(holding(&cluster.path("broker/postgres/data/pg_wal"), &secrets), "");

    cluster.restart_broker();
    assert_contains(cluster.broker.log(), "Earlier backups still hold them");
    neighbour.gets_the_secrets(&cluster, LAB_SECRET);
    assert_eq!(cluster.call_back(&json!({"type": "link.changed", "link": "none", "up": true})), 404);
    cluster.admin("oidc show").exits(0);
    let key = "Idempotency-Key: 2cce3e4d-a016-4742-beb1-09c5b457edbb";
    let (_, again) =
        cluster.curl("broker/admin.context", "POST", "/v1/tenants", &["-H", key, "-d", r#"{"name":"acme"}"#]);
    assert_contains(again, &tenant_token);
    assert_nowhere(&mut cluster, &secrets);
}

#[test]
fn of_replicas_that_start_at_once_one_makes_the_key_and_the_others_ask_for_it() {
    let (database, dir) = (Database::start(), tempfile::tempdir().unwrap());
    let path = |name: &str| dir.path().join(name);
    let server = |name: &str, flags: &str| {
        let file = database.url_file();
        spanlease(
            dir.path(),
            &format!("server --dir {name} --listen 127.0.0.1:0 --database-url-file {} {flags}", file.display()),
        )
    };
    fs::write(path("short.key"), "secret").unwrap();
    run(&mut server("a", "--secrets-key-file short.key")).fails(2, "64 hexadecimal digits");
    run(&mut server("a", "--secrets-key-file mistyped.key")).fails(2, "mistyped.key is missing");
    assert_eq!(database.sql("SELECT to_regclass('planner')"), "");

    let mut replicas =
        Vec::from(["a", "b", "c"].map(|it| (it, Daemon::start(&mut server(it, ""), path(&format!("{it}.log"))))));
    for (_, replica) in &mut replicas {
        wait_until("it to serve or stop", || replica.log().contains("serving") || replica.exit_code().is_some());
    }
    replicas.sort_by_key(|(name, _)| !path(name).join("secrets.key").exists());
    let key = format!("{}/secrets.key", replicas[0].0);
    assert_eq!(replicas[0].1.exit_code(), None);
    for (name, replica) in &mut replicas[1..] {
        assert_eq!(replica.exit_code(), Some(2));
        assert_contains(replica.log(), &format!("{name}/secrets.key is missing; copy the key from another replica"));
        assert!(!path(name).join("secrets.key").exists());
    }

    fs::write(path("other.key"), "5a".repeat(32)).unwrap();
    run(&mut server("d", "--secrets-key-file other.key")).fails(2, "other.key is another key");
    replicas[0].1.wait_for_log("planning epoch", 1);
    run(&mut server("d", "--discard-secrets --yes")).fails(2, "a broker is running");
    let mut second = Daemon::start(&mut server("d", &format!("--secrets-key-file {key}")), path("d.log"));
    second.wait_for_log("serving", 1);
    assert_eq!(run(&mut spanlease(dir.path(), "--context d/admin.context key list -q")).exits(0).stdout, "1\n");
}

#[test]
fn without_the_key_the_secrets_can_be_discarded_and_tasks_tokens_and_agents_go_on() {
    let mut cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    let neighbour = Neighbour::start(&cluster);
    neighbour.register(&cluster);
    write_dataset(&cluster.path("hq-root/data"), 20);
    let id = cluster.submit("--max-rate 1Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    cluster.broker.kill();
    let server = |flags: &str| cluster.admin(&format!("server --dir broker --config broker.toml {flags}"));
    server("--discard-secrets --yes").fails(2, "the secrets key is the right one");

    fs::remove_file(cluster.path("broker/secrets.key")).unwrap();
    let preview = server("--discard-secrets").fails(2, "nothing has been changed").stdout;
    for part in ["controller lab:", "controller nsc:", "client broker:", "tenant acme (1):"] {
        assert_contains(&preview, part);
    }
    server("").fails(2, "--discard-secrets");
    assert_contains(server("--discard-secrets --yes").exits(0).stdout, &preview);
    server("--discard-secrets --yes").fails(2, "no sealed secrets");

    cluster.restart_broker();
    assert_eq!(cluster.admin("key list -q").exits(0).stdout, "1\n2\n");
    assert_eq!(cluster.tenant("webhook list --json").json(), json!([]));
    cluster.admin("oidc show").exits(3);
    wait_until("the advice", || cluster.admin("controller list").stdout.matches("register it again").count() == 2);
    assert_eq!(cluster.call_back(&json!({"type": "link.changed", "link": "line", "up": false})), 401);
    let url = cluster.lab(spanlease_lab::LabCommand::Status).controller_url;
    cluster.admin(&format!("controller register lab --url {url} --secret-file lab.secret")).exits(0);
    neighbour.register(&cluster);
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);
    wait_until("the agents to store the new key", || cluster.admin("key list --json").json()[1]["agents"] == 2);
    neighbour.gets_the_secrets(&cluster, &text(&cluster, "hook.secret"));
}
