//! Users, their sessions, and the audit log. The browser tests sign in by OIDC.

use std::fs;

use serde_json::{Value, json};

use super::*;

const JSON: (&str, &str) = ("content-type", "application/json");

struct Browser {
    cookie: String,
    csrf: String,
}

impl From<Answer> for Browser {
    #[track_caller]
    fn from(answer: Answer) -> Self {
        assert_eq!(answer.status, 200, "{answer:?}");
        let cookie = answer.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().into();
        Self { cookie, csrf: answer.body["csrf_token"].as_str().unwrap().into() }
    }
}

impl Browser {
    fn send(&self, cluster: &Cluster, line: &str, body: &Value) -> Answer {
        cluster.http(line, &[("cookie", &self.cookie), ("x-csrf-token", &self.csrf)], body)
    }

    fn is_signed_in(&self, cluster: &Cluster) -> bool {
        self.send(cluster, "GET /v1/session", &Value::Null).status == 200
    }
}

/// Tenant `acme` with the admin `ann@acme.example`.
fn with_user() -> Cluster {
    let cluster = Cluster::bare();
    cluster.admin("tenant create acme").exits(0);
    fs::write(cluster.path("password"), format!("{PASSWORD}\r\n")).unwrap();
    cluster.admin("user add Ann@acme.example --tenant acme --role admin --password-file password").exits(0);
    cluster
}

fn sign_in(cluster: &Cluster, name: &str, password: &str) -> Answer {
    cluster.http("POST /v1/session", &[JSON], &json!({"tenant": "acme", "name": name, "password": password}))
}

#[test]
fn a_cookie_is_hidden_from_scripts_and_changes_nothing_without_its_csrf_token() {
    let cluster = with_user();
    let answer = sign_in(&cluster, "ANN@acme.example", PASSWORD);
    let [cookie, policy] = ["set-cookie", "content-security-policy"].map(|name| answer.headers[name].to_str().unwrap());
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"), "{cookie}");
    assert!(policy.starts_with("default-src 'none'; script-src 'self';") && !policy.contains("unsafe"), "{policy}");
    let (ann, other) = (Browser::from(answer), Browser::from(sign_in(&cluster, "ann@acme.example", PASSWORD)));

    let token = json!({"name": "ci"});
    for headers in [&[("cookie", &*ann.cookie)][..], &[("cookie", &ann.cookie), ("x-csrf-token", &other.csrf)]] {
        assert_eq!(cluster.http("POST /v1/tokens", headers, &token).status, 403);
    }
    assert_eq!(ann.send(&cluster, "POST /v1/tokens", &token).body["user"], "ann@acme.example");
    let as_bearer = format!("Bearer {}", ann.cookie.split_once('=').unwrap().1);
    assert_eq!(cluster.http("GET /v1/session", &[("authorization", &as_bearer)], &Value::Null).status, 401);
    let form = json!({"tenant": "acme", "name": "ann@acme.example", "password": PASSWORD});
    assert_eq!(cluster.http("POST /v1/session", &[("content-type", "text/plain")], &form).status, 400);
    let as_operator = json!({"name": "ann@acme.example", "password": PASSWORD});
    assert_eq!(cluster.http("POST /v1/session", &[JSON], &as_operator).status, 401);

    assert_eq!(ann.send(&cluster, "DELETE /v1/session", &Value::Null).status, 204);
    assert!(!ann.is_signed_in(&cluster) && other.is_signed_in(&cluster));
    assert!(!cluster.broker.log().contains(PASSWORD) && !cluster.broker.log().contains("eyJ"));
}

#[test]
fn over_tls_the_cookie_is_bound_to_its_host_and_a_proxy_names_the_client() {
    let dir = tempfile::tempdir().unwrap();
    let listen = format!("127.{}.{}.200:7443", rand::random_range(16..250), rand::random::<u8>());
    let line = format!("server --dir broker --listen {listen} --behind-proxy --url https://broker.example");
    let mut server = Daemon::start(&mut spanlease(dir.path(), &line), dir.path().join("log"));
    server.wait_for_log("serving", 1);
    let context: Value = serde_json::from_slice(&fs::read(dir.path().join("broker/admin.context")).unwrap()).unwrap();
    let curl = |route: &str, more: &[&str]| {
        let mut curl = std::process::Command::new("curl");
        run(curl.args(["-sS", "--noproxy", "*"]).args(more).arg(format!("http://{listen}/v1{route}"))).exits(0)
    };
    let bearer = ["--oauth2-bearer", context["token"].as_str().unwrap()];
    let link = curl("/sign-in-links", &[bearer[0], bearer[1], "-d", ""]).json();
    let code = link["url"].as_str().unwrap().strip_prefix("https://broker.example/portal/#/link/").unwrap();
    let (body, via) = (json!({"code": code}).to_string(), "X-Forwarded-For: 198.51.100.1, 203.0.113.9");
    let head = curl("/session/link", &["-i", "-H", "content-type: application/json", "-H", via, "-d", &body]).stdout;
    ["set-cookie: __Host-spanlease", "; Secure", "strict-transport-security"]
        .iter()
        .for_each(|it| assert_contains(&head, it));
    assert_eq!(curl("/audit", &bearer).json()["items"][0]["address"], "203.0.113.9");
}

#[test]
fn guessing_is_stopped_for_that_name_alone_and_does_not_tell_who_exists() {
    let cluster = with_user();
    cluster.tenant("user add bob@acme.example --password-file password").exits(0);
    let unknown = sign_in(&cluster, "nobody", "guess");
    for _ in 0..10 {
        let wrong = sign_in(&cluster, "ann@acme.example", "guess");
        assert_eq!((wrong.status, &wrong.body), (401, &unknown.body));
    }
    assert_eq!(sign_in(&cluster, "ann@acme.example", PASSWORD).status, 429);
    assert_eq!(sign_in(&cluster, "bob@acme.example", PASSWORD).status, 200);
    assert!(cluster.holds("UPDATE sign_in_counts SET since = now() - interval '16 minutes' RETURNING true"));
    assert_eq!(sign_in(&cluster, "ann@acme.example", PASSWORD).status, 200);

    // A header that the client has written is no other address.
    let guess = |n: u32| {
        let headers = [JSON, ("x-forwarded-for", &format!("192.0.2.{n}"))];
        cluster.http("POST /v1/session/link", &headers, &json!({"code": "guess"})).status
    };
    assert_eq!((0..110).position(|n| guess(n) == 429), Some(100));
}

#[test]
fn a_change_to_a_user_reaches_its_sessions_and_tokens_at_once() {
    let cluster = with_user();
    let [ann, elsewhere] = [0, 1].map(|_| Browser::from(sign_in(&cluster, "ann@acme.example", PASSWORD)));
    let issued = ann.send(&cluster, "POST /v1/tokens", &json!({"name": "laptop"})).body;
    fs::write(cluster.path("ann.context"), issued["context"].to_string()).unwrap();
    let reader = ann.send(&cluster, "POST /v1/tokens", &json!({"name": "reader", "role": "viewer"})).body;
    fs::write(cluster.path("reader.context"), reader["context"].to_string()).unwrap();
    cluster.with("reader", &format!("token revoke {}", issued["id"].as_str().unwrap())).exits(3);
    cluster.with("ann", "user list").exits(0);
    cluster.with("ann", "user remove ann@acme.example").fails(2, "cannot remove yourself");

    let change = |current: &str, new: &str| {
        ann.send(&cluster, "PUT /v1/session/password", &json!({"current_password": current, "password": new})).status
    };
    assert_eq!([change("not the password", "another long password"), change(PASSWORD, "short")], [400, 400]);
    assert_eq!(change(PASSWORD, "another long password"), 204);
    assert!(ann.is_signed_in(&cluster) && !elsewhere.is_signed_in(&cluster));
    assert_eq!(sign_in(&cluster, "ann@acme.example", PASSWORD).status, 401);

    cluster.tenant("user set ann@acme.example --role viewer").exits(0);
    cluster.with("ann", "user list").fails(4, "needs the role admin");
    assert_eq!(cluster.with("ann", "token list --json").json().as_array().unwrap().len(), 1);
    assert_eq!(ann.send(&cluster, "POST /v1/tokens", &json!({"name": "x", "role": "member"})).status, 403);
    cluster.tenant("user remove ann@acme.example").exits(0);
    cluster.with("ann", "endpoint list").fails(4, "revoked");
    assert!(!ann.is_signed_in(&cluster));
}

#[test]
fn a_link_signs_in_once_with_its_token_s_rights_and_ends_with_it() {
    let cluster = with_user();
    let id = cluster.tenant("token create kiosk --role viewer -q").id();
    let open = |link: &str| cluster.http("POST /v1/session/link", &[JSON], &json!({"code": link.rsplit('/').next()}));
    let [link, late] = [0, 1].map(|_| cluster.with("kiosk", "portal -q").id());
    let answer = open(&link);
    assert_eq!((&answer.body["name"], &answer.body["role"]), (&json!("token kiosk"), &json!("viewer")));
    let browser = Browser::from(answer);
    assert!(cluster.holds("UPDATE tokens SET expires_at = now() WHERE kind = 'link' RETURNING true"));
    assert_eq!([open(&link).status, open(&late).status], [401, 401]);
    cluster.tenant(&format!("token revoke {id}")).exits(0);
    assert!(!browser.is_signed_in(&cluster));
}

#[test]
fn the_audit_log_has_each_change_and_refusal_but_no_secret_and_cannot_be_rewritten() {
    let cluster = Cluster::direct(10);
    fs::write(cluster.path("password"), PASSWORD).unwrap();
    cluster.tenant("user add ann@acme.example --role viewer --password-file password").exits(0);
    let ann = Browser::from(sign_in(&cluster, "ann@acme.example", PASSWORD));
    sign_in(&cluster, "my-password-in-the-wrong-field", "");
    ann.send(&cluster, "POST /v1/users?dry_run=true", &json!({"name": "mole", "role": "admin", "dry_run": true}));
    let transfer = cluster.tenant("copy hq:/merger-plans aidc:/x -q").exits(3).stdout;
    cluster.tenant("quote hq aidc --size 1GB").exits(0);

    let own = cluster.tenant("audit --json").json();
    let summary = |it: &Value| format!("{} {} {}", it["actor"], it["action"], it["status"]).replace('"', "");
    let expected = [
        "token context create_transfer 201",
        "ann@acme.example create_user 403",
        "ann@acme.example sign_in 200",
        "token context create_user 201",
        "invite for aidc enrol_agent 200",
        "invite for hq enrol_agent 200",
    ];
    assert_eq!(own.as_array().unwrap().iter().map(summary).collect::<Vec<_>>(), expected);
    assert_eq!(own[0]["target"], format!("/v1/transfers/{}", transfer.trim()));
    let all = cluster.admin("audit").exits(0).stdout;
    assert!(all.contains("apply_topology") && all.contains("an unknown user") && all.contains("mole"), "{all}");
    assert!(["merger", PASSWORD, "wrong-field"].iter().all(|secret| !all.contains(secret)), "{all}");
    for statement in
        ["UPDATE audit_entries SET actor = ''", "DELETE FROM audit_outcomes", "TRUNCATE audit_entries CASCADE"]
    {
        assert_contains(cluster.sql(statement).unwrap_err(), "append-only");
    }
}
