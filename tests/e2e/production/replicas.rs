//! Two brokers behind a balancer on one database, with a transfer running and bookings arriving through each fault.

use std::{
    net::SocketAddr,
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
    time::{Duration, Instant},
};

use chrono::{TimeDelta, Utc};
use rustix::process::Signal;
use serde_json::{Value, json};
use tokio::net::{TcpListener, TcpStream};

use super::database::Database;
use crate::support::*;

/// A window has room for two of the bookings that ask for it, beside the transfer's floor.
const ASKING: usize = 4;

struct Replicas {
    cluster: Cluster,
    second: Daemon,
    /// The balancer leaves the first broker out, as its health check would.
    first_is_out: Arc<AtomicBool>,
    database: Database,
}

/// Takes turns, and tries the other broker if one refuses.
async fn balance(listener: TcpListener, brokers: [SocketAddr; 2], first_is_out: Arc<AtomicBool>) {
    for turn in 0.. {
        let (mut client, _) = listener.accept().await.unwrap();
        let order =
            if first_is_out.load(SeqCst) { [brokers[1]; 2] } else { [brokers[turn % 2], brokers[1 - turn % 2]] };
        tokio::spawn(async move {
            tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(&order[..]).await?).await
        });
    }
}

impl Replicas {
    fn start() -> Self {
        let database = Database::start();
        let mut cluster = Cluster::configured(|host| {
            let (listen, front, file) = (host(202), host(200), database.url_file());
            format!("listen = '{listen}:7443'\nurl = 'http://{front}:7443'\ndatabase-url-file = '{}'", file.display())
        });
        cluster.broker.wait_for_log("planning epoch", 1);
        let [front, brokers @ ..] = [200, 202, 203].map(|host| SocketAddr::new(cluster.address(host), 7443));
        let line = "server --dir second --config broker.toml --secrets-key-file broker/secrets.key";
        let mut command = cluster.command("", &format!("{line} --listen {}", brokers[1]));
        let mut second = Daemon::start(&mut command, cluster.path("second.log"));
        second.wait_for_log("serving", 1);
        let (listener, first_is_out) =
            (cluster.runtime.block_on(TcpListener::bind(front)).unwrap(), Arc::<AtomicBool>::default());
        cluster.runtime.spawn(balance(listener, brokers, first_is_out.clone()));
        Self { cluster: cluster.and_lab(&controlled(&["line hq aidc 100"])), second, first_is_out, database }
    }

    fn epoch(&self) -> String {
        self.database.sql("SELECT epoch FROM planner")
    }

    /// Books until told to stop, repeating each request under its key until it is answered. Returns the answers.
    fn keep_booking(&self, stop: Arc<AtomicBool>, answered: Arc<AtomicUsize>) -> tokio::task::JoinHandle<Vec<Value>> {
        let context = self.cluster.context("acme.context");
        let [url, token] = ["url", "token"].map(|field| context[field].as_str().unwrap().to_owned());
        let client = http_client(&url, None).timeout(Duration::from_secs(5)).build().unwrap();
        let first = Utc::now() + TimeDelta::days(30);
        self.cluster.runtime.spawn(async move {
            let mut answers = Vec::new();
            for window in (0..2000).take_while(|_| !stop.load(SeqCst)) {
                let start = first + TimeDelta::hours(window);
                let body =
                    json!({"endpoints": ["hq", "aidc"], "rate_bps": 40_000_000, "start": start, "duration_s": 600});
                let ask = async |asker: usize| {
                    for _ in 0..600 {
                        let request = client.post(format!("{url}/v1/reservations")).bearer_auth(&token).json(&body);
                        let sent = request.header("idempotency-key", format!("{window}-{asker}")).send().await;
                        if let Ok(answer) = async { sent?.error_for_status()?.json::<Value>().await }.await {
                            return answer;
                        }
                        tokio::time::sleep(Duration::from_millis(100)).await;
                    }
                    panic!("a booking was never answered");
                };
                answers.extend(futures_util::future::join_all((0..ASKING).map(ask)).await);
                answered.fetch_add(1, SeqCst);
                tokio::time::sleep(Duration::from_millis(50)).await;
            }
            answers
        })
    }

    /// `afterwards` runs once another epoch has begun.
    fn survives(mut self, fault: impl FnOnce(&mut Self), afterwards: impl FnOnce(&mut Self)) {
        write_dataset(&self.cluster.path("hq-root/data"), 40);
        let id = self.cluster.submit("--max-rate 2Mbit/s --within 1h");
        self.cluster.wait_for_bytes(&id, 1);
        let (stop, answered) = (Arc::<AtomicBool>::default(), Arc::<AtomicUsize>::default());
        let booking = self.keep_booking(stop.clone(), answered.clone());
        let more_bookings = || {
            let so_far = answered.load(SeqCst);
            wait_until("more bookings", || answered.load(SeqCst) > so_far + 3);
        };
        more_bookings();

        let (epoch, began) = (self.epoch(), Instant::now());
        fault(&mut self);
        wait_until("a new leader", || self.epoch() != epoch);
        println!("a broker was planning again {:.2?} after the fault began", began.elapsed());
        more_bookings();
        afterwards(&mut self);
        more_bookings();
        stop.store(true, SeqCst);

        let answers = self.cluster.runtime.block_on(booking).unwrap();
        for window in answers.chunks(ASKING) {
            assert_eq!(window.iter().filter(|it| it["state"] == "scheduled").count(), 2, "{window:#?}");
        }
        let mut told: Vec<String> =
            answers.iter().map(|it| format!("{}|{}", it["id"], it["state"]).replace('"', "")).collect();
        told.sort();
        assert_eq!(
            self.database.sql("SELECT id, state FROM tasks WHERE kind = 'reservation' ORDER BY id"),
            told.join("\n")
        );
        self.cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
        assert_eq!(self.cluster.finish(&id)["resent_bytes"], 0);
        let events = self.cluster.events(&id);
        assert!(!events.contains("paused") && !events.contains("restarted"), "{events}");
    }
}

#[test]
fn another_broker_takes_over_from_one_that_is_killed() {
    Replicas::start().survives(|it| it.cluster.broker.kill(), |it| it.second.wait_for_log("planning epoch", 1));
}

#[test]
fn a_leader_that_stalls_is_replaced_and_plans_no_more_when_it_wakes() {
    let stall = |it: &mut Replicas| {
        it.cluster.broker.signal(Signal::STOP);
        it.first_is_out.store(true, SeqCst);
    };
    let wake = |it: &mut Replicas| {
        it.cluster.broker.signal(Signal::CONT);
        it.first_is_out.store(false, SeqCst);
        let has_noticed = |log: String| log.contains("not planning") || log.contains("has taken over");
        wait_until("it to notice", || has_noticed(it.cluster.broker.log()));
        it.second.wait_for_log("planning epoch", 1);
    };
    Replicas::start().survives(stall, wake);
}

#[test]
fn a_new_leader_ends_the_transaction_that_a_stalled_one_left_open() {
    let Replicas { mut cluster, mut second, database, .. } = Replicas::start();
    // Unlike a broker's, this session has no timeout of its own.
    let url = std::fs::read_to_string(database.url_file()).unwrap() + "&application_name=spanlease";
    let _stalled = cluster.runtime.block_on(async {
        let mut connection = <sqlx::PgConnection as sqlx::Connection>::connect(&url).await.unwrap();
        sqlx::raw_sql("BEGIN; SELECT FROM planner FOR UPDATE").execute(&mut connection).await.unwrap();
        connection
    });
    cluster.broker.signal(Signal::STOP);
    second.wait_for_log("planning epoch", 1);
}

#[test]
fn brokers_go_on_after_the_database_crashes() {
    Replicas::start().survives(|it| it.database.restart(), |_| {});
}

#[test]
fn brokers_go_on_with_the_promoted_standby() {
    let mut replicas = Replicas::start();
    replicas.database.add_synchronous_standby();
    let fail_over = |it: &mut Replicas| {
        it.database.crash();
        it.database.promote();
    };
    replicas.survives(fail_over, |_| {});
}

#[test]
fn a_broker_that_has_seen_commits_which_the_database_then_loses_misses_no_booking() {
    let Replicas { cluster, second: _second, database, .. } = Replicas::start();
    let (context, start) = (cluster.context("acme.context"), Utc::now() + TimeDelta::days(30));
    let book = |host: u8, dry_run: bool| {
        let url = format!("http://{}:7443", cluster.address(host));
        let body = json!({
            "endpoints": ["hq", "aidc"], "rate_bps": 60_000_000, "start": start, "duration_s": 600, "dry_run": dry_run,
        });
        let request = http_client(&url, None).build().unwrap().post(format!("{url}/v1/reservations"));
        let request = request.bearer_auth(context["token"].as_str().unwrap()).json(&body);
        cluster.runtime.block_on(async { request.send().await?.json::<Value>().await }).unwrap()["state"].clone()
    };
    // A step that only notes progress does not wait for the disk. The second broker sees it, and then it is lost.
    database.sql("UPDATE planner SET revision = revision + 1");
    assert_eq!(book(203, true), "succeeded");
    database.sql("UPDATE planner SET revision = revision - 1");
    assert_eq!([book(202, false), book(203, false)], ["scheduled", "refused"]);
}

#[test]
fn after_a_restore_an_allocation_that_is_newer_than_the_backup_is_reported_and_left_alone() {
    let Replicas { mut cluster, second, database, .. } = Replicas::start();
    drop(second);
    let older = cluster.reserve("--rate 10Mbit/s --for 1h --wait");
    database.run("pg_dump --format=custom --file=backup.dump");
    let newer = cluster.reserve("--rate 20Mbit/s --for 1h --wait");
    let allocation = cluster.show(&newer)["pairs"][0]["paths"][0]["allocation_id"].clone();

    cluster.broker.kill();
    database.run("pg_restore --clean --if-exists --single-transaction --dbname=postgres backup.dump");
    cluster.restart_broker();
    let controller = || cluster.admin("controller list --json").json()[0].clone();
    wait_until("the report", || controller()["unknown_allocations"] == json!([allocation]));
    assert_eq!((cluster.booked("line"), &controller()["orphans_released"]), ([30, 30], &json!(0)));
    cluster.tenant(&format!("show {newer}")).exits(3);
    cluster.tenant(&format!("release {older}")).exits(0);
    wait_until("the older one's release", || cluster.booked("line") == [20, 20]);
}
