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
    let _second = start(cluster.dir.path(), "second", "--secrets-key-file broker/secrets.key", &url);
    assert!(!cluster.path("second/postgres").exists());
    assert!(cluster.holds("SELECT count(*) = 1 FROM tokens WHERE role = 'operator'"));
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
fn a_renewed_certificate_is_served_once_its_key_has_come_too() {
    let dir = tempfile::tempdir().unwrap();
    let host = format!("127.{}.{}.1", rand::random_range(16..250), rand::random::<u8>());
    let write = |name: &str, pem: String| fs::write(dir.path().join(name), pem).unwrap();
    let [old, new] = [(); 2].map(|()| rcgen::generate_simple_self_signed([host.clone()]).unwrap());
    [("old.crt", &old), ("tls.crt", &old), ("new.crt", &new)]
        .into_iter()
        .for_each(|(name, it)| write(name, it.cert.pem()));
    write("tls.key", old.signing_key.serialize_pem());
    let line = format!("server --dir d --listen {host}:7443 --tls-cert tls.crt --tls-key tls.key");
    let mut server = Daemon::start(&mut spanlease(dir.path(), &line), dir.path().join("log"));
    server.wait_for_log("serving", 1);
    let is_served = |certificate: &str| {
        let flags = ["-s", "--noproxy", "*", "--cacert", certificate, &format!("https://{host}:7443/healthz")];
        run(std::process::Command::new("curl").args(flags).current_dir(dir.path())).code == 0
    };
    write("tls.crt", new.cert.pem());
    wait_until("the warning", || {
        assert!(is_served("old.crt"));
        server.log().contains("stays in use")
    });
    write("tls.key", new.signing_key.serialize_pem());
    wait_until("the new certificate", || is_served("new.crt"));
    assert!(!is_served("old.crt"));
}

#[test]
fn a_copy_of_the_database_beside_it_is_left_alone() {
    let dir = tempfile::tempdir().unwrap();
    write_noise(&dir.path().join("d/postgres/data.old/PG_VERSION"), 2);
    let _server = start(dir.path(), "d", "", "");
    assert!(dir.path().join("d/postgres/data.old/PG_VERSION").exists());
}
