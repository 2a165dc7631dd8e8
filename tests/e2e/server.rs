//! Starting the broker: its database and its TLS.

use std::{fs, path::Path};

use serde_json::{Value, json};

use crate::support::*;

fn start(dir: &Path, name: &str, flags: &str, database: &str) -> Daemon {
    let mut command = spanlease(dir, &format!("server --dir {name} --listen 127.0.0.1:0 {flags}"));
    let mut server = Daemon::start(command.env("DATABASE_URL", database), dir.join(format!("{name}.log")));
    server.wait_for_log("serving", 1);
    server
}

#[test]
fn a_second_broker_on_database_url_serves_the_same_state() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let url = format!("postgres://spanlease@localhost/postgres?host={}", cluster.path("broker/postgres").display());
    let _second = start(cluster.dir.path(), "second", "", &url);
    assert!(!cluster.path("second/postgres").exists());
    let id = run(&mut cluster.command("second/admin.context", "copy hq:/data aidc:/data --wait -q")).exits(0).stdout;
    assert_eq!(cluster.show(id.trim())["state"], "succeeded");
}

#[test]
fn a_server_that_cannot_start_says_why_without_quoting_the_password() {
    let cluster = Cluster::bare();
    cluster.admin("server --dir broker --listen 127.0.0.1:0").fails(1, "another server is running");
    cluster.admin("server --dir x --listen 127.0.0.1:0 --url http://broker.example").fails(2, "https://");
    for (url, code) in [("mysql://u:canary@localhost/db", 2), ("postgres://u:canary@localhost/db?host=/nonexistent", 1)]
    {
        let ran = run(cluster.command("", "server --dir x --listen 127.0.0.1:0").env("DATABASE_URL", url)).exits(code);
        assert!(!ran.stderr.contains("canary"), "{ran:?}");
    }
}

#[test]
fn over_tls_a_client_trusts_the_pinned_key_and_no_other() {
    let dir = tempfile::tempdir().unwrap();
    let address = format!("127.{}.{}.1:7443", rand::random_range(16..250), rand::random::<u8>());
    let mut server = Daemon::start(
        &mut spanlease(dir.path(), &format!("server --dir d --listen {address} --url https://{address}")),
        dir.path().join("log"),
    );
    server.wait_for_log("serving", 1);
    let context: Value = serde_json::from_slice(&fs::read(dir.path().join("d/admin.context")).unwrap()).unwrap();
    for (pin, code) in
        [(context["pin"].clone(), 0), (json!(format!("sha256//{}=", "A".repeat(43))), 4), (Value::Null, 4)]
    {
        fs::write(
            dir.path().join("context"),
            json!({"version": 1, "url": context["url"], "pin": pin, "token": context["token"]}).to_string(),
        )
        .unwrap();
        run(&mut spanlease(dir.path(), "--context context tenant list")).exits(code);
    }
}

#[test]
fn a_copy_of_the_database_beside_it_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    write_noise(&dir.path().join("d/postgres/data.old/PG_VERSION"), 2);
    let _server = start(dir.path(), "d", "", "");
    assert!(dir.path().join("d/postgres/data.old/PG_VERSION").exists());
}
