//! Brokers behind the real PgBouncer.

use std::{fs, path::PathBuf};

use rustix::process::Signal;

use super::database::Database;
use crate::support::*;

/// It listens on a Unix socket in the database's directory, and has its defaults but for `settings`.
fn start(database: &Database, settings: &str) -> (Daemon, PathBuf) {
    let dir = database.url_file().with_file_name("");
    configure(database, settings);
    let log = dir.join(format!("pgbouncer-{}.log", rand::random::<u32>()));
    let mut pooler = Daemon::start(database.unprivileged("pgbouncer").arg("pgbouncer.ini"), log);
    pooler.wait_for_log("process up", 1);
    fs::write(dir.join("pooled"), format!("postgres://spanlease@localhost:6432/postgres?host={}", dir.display()))
        .unwrap();
    (pooler, dir.join("pooled"))
}

fn configure(database: &Database, settings: &str) {
    let dir = database.url_file().with_file_name("");
    let config = format!(
        "[databases]\npostgres = host={0}current user=spanlease\n[pgbouncer]\nunix_socket_dir = {0}\nauth_type = any\n{settings}\n",
        dir.display()
    );
    fs::write(dir.join("pgbouncer.ini"), config).unwrap();
}

#[test]
fn in_session_mode_a_transfer_runs_and_one_broker_leads_at_a_time() {
    let database = Database::start();
    let (mut pooler, url) = start(&database, "pool_mode = session\ndefault_pool_size = 34");
    let mut cluster =
        Cluster::configured(|host| format!("listen = '{}:7443'\ndatabase-url-file = '{}'", host(200), url.display()));
    cluster.broker.wait_for_log("planning epoch", 1);
    let line = "server --dir second --config broker.toml --listen 127.0.0.1:0 --secrets-key-file broker/secrets.key";
    let mut second = Daemon::start(&mut cluster.command("", line), cluster.path("second.log"));
    second.wait_for_log("serving", 1);
    cluster.populate(&topology(&["line hq aidc 1000"]));
    write_dataset(&cluster.path("hq-root/data"), 2);
    cluster.finish(&cluster.submit(""));
    assert!(!second.log().contains("planning epoch"));
    cluster.broker.kill();
    second.wait_for_log("planning epoch", 1);

    configure(&database, "pool_mode = transaction");
    pooler.signal(Signal::HUP);
    // A query that meets another session's statement before the broker has noticed can end it. It then refuses to start.
    let cause = "set pool_mode = session";
    wait_until(cause, || second.log().contains(cause) || second.exit_code().is_some());
    if !second.log().contains(cause) {
        run(&mut cluster.command("", line)).fails(2, cause);
    }
}

#[test]
fn a_mode_that_shares_sessions_is_refused_before_anything_is_written() {
    let (database, dir) = (Database::start(), tempfile::tempdir().unwrap());
    for settings in [
        "pool_mode = transaction",
        "pool_mode = transaction\ndefault_pool_size = 1",
        "pool_mode = transaction\nserver_round_robin = 1\nmin_pool_size = 2",
        "pool_mode = statement",
    ] {
        let (_pooler, url) = start(&database, settings);
        let line = format!("server --dir d --listen 127.0.0.1:0 --database-url-file {}", url.display());
        run(&mut spanlease(dir.path(), &line)).fails(2, "set pool_mode = session");
    }
    assert_eq!(database.sql("SELECT to_regclass('_sqlx_migrations')"), "");
}
