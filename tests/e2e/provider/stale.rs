//! Writes that were made from an old reading, and changes that are only tried out.

use serde_json::json;

use super::*;

impl Cluster {
    fn call_if(&self, name: &str, line: &str, condition: (&str, &str), body: &Value) -> Answer {
        let token = self.context(&format!("{name}.context"))["token"].clone();
        self.http(line, &[("authorization", &format!("Bearer {}", token.as_str().unwrap())), condition], body)
    }

    fn etag(&self, name: &str, route: &str) -> String {
        self.call(name, &format!("GET {route}"), &Value::Null).headers["etag"].to_str().unwrap().into()
    }
}

#[test]
fn of_writes_from_one_reading_only_one_is_made() {
    let cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 50);
    let drain = format!("link drain line --start {} --for 1h", in_days(20));
    for line in ["tenant create guest", "tariff set gold --currency EUR", &drain] {
        cluster.admin(line).exits(0);
    }
    let made =
        |line: &str| cluster.tenant(&format!("{line} --json")).exits(0).json()["id"].as_str().unwrap().to_owned();
    let user = format!("/v1/users/{}", made("user add ann@acme.example --role admin"));
    let inbox = format!("/v1/inboxes/{}", made("inbox create aidc:/in --guest guest"));
    let transfer = format!("/v1/transfers/{}", cluster.submit("--max-rate 1Mbit/s"));
    let reservation = format!("/v1/reservations/{}", cluster.reserve("--rate 1Mbit/s --for 1h"));
    let endpoint =
        format!("/v1/endpoints/{}", cluster.get("acme", "/v1/endpoints")["items"][0]["id"].as_str().unwrap());
    let rates = |field: &str| [2, 3, 4].map(|mbit| json!({field: mbit * 1_000_000}));
    let (admin, password) = ("broker/admin", json!({"password": PASSWORD}));
    let cases = [
        ("acme", "PATCH", user.as_str(), [json!({"role": "viewer"}), password.clone(), password.clone()]),
        ("acme", "PATCH", &user, [password.clone(), password.clone(), password]),
        ("acme", "PATCH", &inbox, ["replace", "delete", "delete"].map(|allow| json!({"allow": allow}))),
        ("acme", "PATCH", &transfer, rates("max_rate_bps")),
        ("acme", "PATCH", &reservation, rates("rate_bps")),
        ("acme", "PUT", "/v1/destinations", [["guest"], ["acme"], ["guest"]].map(|names| json!({"tenants": names}))),
        (admin, "PATCH", &endpoint, [5, 6, 7].map(|files| json!({"max_files_per_s": files * 1000}))),
        (admin, "PATCH", "/v1/tenants/acme/terms", [2, 3, 4].map(|weight| json!({"weight": weight}))),
        (admin, "PUT", "/v1/tenants/acme/terms", [5, 6, 7].map(|weight| json!({"weight": weight}))),
        (admin, "PUT", "/v1/tariffs/gold", ["1", "2", "3"].map(|price| json!({"currency": "EUR", "per_tb": price}))),
        (admin, "PUT", "/v1/links/line/drain", [21, 22, 23].map(|days| json!({"start": in_days(days)}))),
    ];
    for (name, method, route, bodies) in cases {
        let (line, read) = (format!("{method} {route}"), cluster.etag(name, route));
        let write = |body: &Value| cluster.call_if(name, &line, ("if-match", &read), body);
        let mut statuses = std::thread::scope(|scope| {
            bodies.each_ref().map(|body| scope.spawn(|| write(body).status)).map(|writer| writer.join().unwrap())
        });
        statuses.sort();
        assert_eq!(statuses, [200, 412, 412], "{line}");
        let written = cluster.etag(name, route);
        for body in &bodies {
            assert_eq!(write(body).body["code"], "precondition_failed", "{line}");
        }
        assert_eq!(cluster.etag(name, route), written, "{line}");
    }

    let create = |name| {
        cluster.call_if(admin, &format!("PUT /v1/tariffs/{name}"), ("if-none-match", "*"), &json!({"currency": "USD"}))
    };
    assert_eq!(["gold", "silver"].map(|name| create(name).status), [412, 200]);
    assert_eq!(cluster.get(admin, "/v1/tariffs/gold")["prices"]["currency"], "EUR");
    let lift = |etag: &str| cluster.call_if(admin, "DELETE /v1/links/line/drain", ("if-match", etag), &Value::Null);
    assert_eq!([lift("\"old\"").status, lift(&cluster.etag(admin, "/v1/links/line/drain")).status], [412, 200]);

    // Progress is no change of settings.
    let (read, id) = (cluster.etag("acme", &transfer), transfer.rsplit('/').next().unwrap());
    cluster.wait_for_bytes(id, cluster.show(id)["transferred_bytes"].as_u64().unwrap() + 1);
    assert_eq!(cluster.etag("acme", &transfer), read);
}

fn in_days(days: i64) -> String {
    (chrono::Utc::now() + chrono::TimeDelta::days(days)).to_rfc3339_opts(chrono::SecondsFormat::Secs, true)
}

#[test]
fn a_change_s_dry_run_shows_its_price_and_changes_nothing() {
    let cluster = Cluster::direct(100);
    cluster.admin("tariff set default --currency EUR --per-deadline-gbps 9000 --per-gbps-hour 1000").exits(0);
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h");
    let transfer = cluster.submit(&format!("--start {} --size 450MB --within 1h", in_days(1)));
    for (id, flags, price, [before, after]) in [
        (reservation, "--rate 5Mbit/s", "/price/amount", ["1.00", "5.00"]),
        (transfer, "--within 6m", "/quote/price/amount", ["9.00", "90.00"]),
    ] {
        let price = |task: Value| task.pointer(price).unwrap().clone();
        let change = |more: &str| cluster.tenant(&format!("change {id} {flags} --json {more}")).exits(0).json();
        assert_eq!(price(change("--dry-run")), after);
        assert_eq!(price(cluster.show(&id)), before);
        assert!(!cluster.events(&id).contains(" changed: "));
        assert_eq!([price(change("")), price(cluster.show(&id))], [after; 2]);
        assert_contains(cluster.events(&id), " changed: ");
    }
}
