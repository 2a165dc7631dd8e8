//! What earlier releases stored and sent, from `tests/formats`, with fields that a later release might add.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, SystemTime},
};

use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use spanlease_protocol::message::{GrantStatus, ToAgent, ToBroker};

use super::database::Database;
use crate::support::*;

const FILES: u64 = 24;
/// One key of each kind of object that is stored. An unknown field is put before each.
const KEYS: &str = "version sites capacity_bps per_tb weight boot_id compare endpoint listen key_pem agent_id";

fn samples(name: &str) -> Vec<PathBuf> {
    let releases = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/formats")).unwrap();
    let found = Vec::from_iter(releases.map(|it| it.unwrap().path().join(name)).filter(|path| path.exists()));
    assert!(!found.is_empty(), "there is no sample of {name}");
    found
}

/// Whether `now` has all that `then` had.
fn covers(now: &Value, then: &Value) -> bool {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            then.iter().all(|(key, then)| now.get(key).is_some_and(|now| covers(now, then)))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| covers(now, then))
        }
        _ => now == then,
    }
}

fn with_added_fields(text: &str) -> String {
    KEYS.split(' ')
        .fold(text.into(), |text, key| text.replace(&format!("\"{key}\":"), &format!("\"later\":[1],\"{key}\":")))
}

fn on(database: &Database) -> Cluster {
    Cluster::configured(|host| {
        format!("listen = '{}:7443'\ndatabase-url-file = '{}'", host(200), database.url_file().display())
    })
}

/// Git keeps no times, so every file has the same one.
fn set_times(dir: &Path) {
    for name in files_below(dir) {
        let time = SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000);
        File::open(dir.join(name)).unwrap().set_modified(time).unwrap();
    }
}

fn write_source(cluster: &Cluster) {
    let dir = cluster.path("hq-root/data");
    fs::create_dir_all(&dir).unwrap();
    (0..FILES).for_each(|n| fs::write(dir.join(format!("{n:02}")), format!("{n:02} ").repeat(600)).unwrap());
    set_times(&dir);
}

fn get(cluster: &Cluster, context: &str, route: &str) -> Value {
    let (status, body) = cluster.curl(context, "GET", route, &[]);
    assert_eq!(status, 200, "{route}: {body}");
    serde_json::from_str(&body).unwrap()
}

fn copy_over(from: &Path, to: &Path) {
    fs::create_dir_all(to.parent().unwrap()).unwrap();
    run(Command::new("cp").arg("-rT").args([from, to])).exits(0);
}

#[test]
#[ignore = "it writes the directory that SAMPLE names"]
fn write_a_sample() {
    let (out, database) = (PathBuf::from(std::env::var_os("SAMPLE").unwrap()), Database::start());
    assert!(!out.exists());
    let mut cluster = on(&database);
    cluster.admin("tariff set default --currency EUR --per-tb 900000000 --per-gbps-hour 90000").exits(0);
    cluster.populate(&topology(&["line hq aidc 10"]));
    ["hq", "aidc"].into_iter().for_each(|name| cluster.start_agent(name, "--allow-net 127.0.0.0/8"));
    write_source(&cluster);
    cluster.admin("tenant create guest").exits(0);
    cluster.admin("tenant set acme --weight 3").exits(0);
    for line in
        ["user add data@acme.example", "inbox create aidc:/in --guest guest", "destinations set --sites hq,aidc"]
    {
        cluster.tenant(line).exits(0);
    }
    let made = |line: &str| cluster.tenant(&format!("{line} -q")).exits(0).stdout.trim().to_owned();

    let schedule = cluster.post(
        "acme.context",
        "/v1/schedules",
        &json!({"source": {"endpoint": "hq", "path": "/data"}, "destination": {"endpoint": "aidc", "path": "/nightly"},
            "cron": "30 2 1 1 *", "time_zone": "Europe/Berlin"}),
    );
    let schedule = schedule.1["id"].as_str().unwrap();
    made(&format!("pause {schedule}"));
    let done = made("copy hq:/data/00 aidc:/one --within 1h --wait");
    let reservation = cluster.reserve("--rate 1Mbit/s --for 1h --wait");
    made(&format!(
        "forward {reservation} --listen hq={}:7100 --to aidc={}:7101",
        cluster.address(1),
        cluster.address(2)
    ));
    let grants = wait_for("the grant", || {
        fs::read_to_string(cluster.path("aidc-agent/grants.json")).ok().filter(|text| text.contains("eyJ"))
    });
    made(&format!("release {reservation}"));
    cluster.wait_for_release(&reservation);
    let paused = cluster.submit("--max-rate 100kbit/s");
    wait_until("some files", || cluster.show(&paused)["files"]["copied"].as_u64() > Some(1));
    made(&format!("pause {paused}"));
    wait_until("its bandwidth to go", || {
        cluster.show(&paused)["paths"].as_array().unwrap().iter().all(|path| path["held_bps"] == 0)
    });

    let month = chrono::Utc::now().format("%Y-%m");
    let own = format!(
        "transfers/{done} transfers/{done}/report reservations/{reservation} schedules/{schedule} \
         statements/{month}/lines users inboxes destinations"
    );
    let routes = [("acme.context", own.as_str()), ("broker/admin.context", "topology tariffs tenants")];
    let routes =
        routes.into_iter().flat_map(|(context, all)| all.split(' ').map(move |it| (context, format!("/v1/{it}"))));
    let answers =
        Vec::from_iter(routes.map(|(context, route)| json!([context, route, get(&cluster, context, &route)])));
    cluster.agents.values_mut().chain([&mut cluster.broker]).for_each(Daemon::kill);

    for name in "broker/admin.context acme.context hq.invite wan.toml hq-agent aidc-agent aidc-root/data".split(' ') {
        copy_over(&cluster.path(name), &out.join(name));
    }
    ["hq-agent/lock", "aidc-agent/lock"].into_iter().for_each(|name| fs::remove_file(out.join(name)).unwrap());
    fs::write(out.join("aidc-agent/grants.json"), grants).unwrap();
    fs::write(out.join("answers.json"), format!("{:#}\n", json!({"paused": paused, "answers": answers}))).unwrap();
    fs::write(out.join("database.sql"), database.dump()).unwrap();
}

#[test]
fn a_stored_cluster_gives_the_same_answers_and_finishes_its_transfer() {
    for sample in samples("cluster") {
        let read = |name: &str| fs::read_to_string(sample.join(name)).unwrap();
        let database = Database::start();
        database.load(&with_added_fields(&read("database.sql")));
        let mut cluster = on(&database);
        let url = |context: Value| context["url"].as_str().unwrap().to_owned();
        let old_url = url(serde_json::from_str(&read("acme.context")).unwrap());
        let new_url = url(cluster.context("broker/admin.context"));
        copy_over(&sample, cluster.dir.path());
        for name in files_below(&sample).iter().filter(|name| name.ends_with(".json") || name.ends_with(".context")) {
            fs::write(cluster.path(name), with_added_fields(&read(name)).replace(&old_url, &new_url)).unwrap();
        }
        write_source(&cluster);
        set_times(&cluster.path("aidc-root"));
        fs::write(cluster.path("notify.key"), "a key that no router has, for this test").unwrap();
        fs::write(cluster.path("hq.invite"), with_added_fields(&read("hq.invite"))).unwrap();
        fs::copy(cluster.path("hq.invite"), cluster.path("aidc.invite")).unwrap();

        let recorded: Value = serde_json::from_str(&read("answers.json")).unwrap();
        let compare = |cluster: &Cluster, reports: bool| {
            for answer in recorded["answers"].as_array().unwrap() {
                let [context, route] = [0, 1].map(|index| answer[index].as_str().unwrap());
                if route.ends_with("/report") == reports {
                    let now = get(cluster, context, route);
                    assert!(covers(&now, &answer[2]), "it was {answer:#}\nand is {now:#}");
                }
            }
        };
        // Reports need the agents, and they count the paused transfer's bytes afresh.
        compare(&cluster, false);
        ["hq", "aidc"].into_iter().for_each(|name| cluster.start_agent(name, ""));
        compare(&cluster, true);
        cluster.admin("topology apply wan.toml").exits(0);
        let (id, arrived) = (recorded["paused"].as_str().unwrap(), names_in(&sample.join("aidc-root/data")).len());
        assert!((3..FILES as usize).contains(&arrived));
        cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
        cluster.tenant(&format!("resume {id}")).exits(0);
        assert_eq!(cluster.finish(id)["files"]["copied"], FILES);
        assert!(!cluster.agent("aidc").log().contains("is not used: "));
    }
}

#[test]
fn the_messages_of_each_release_are_understood_with_added_fields() {
    fn again<T: Serialize + DeserializeOwned>(message: &Value) -> Value {
        let mut later = message.clone();
        later["later"] = json!([1]);
        json!(serde_json::from_str::<T>(&later.to_string()).unwrap())
    }
    for file in samples("messages.jsonl") {
        for line in fs::read_to_string(file).unwrap().lines() {
            let line: Value = serde_json::from_str(line).unwrap();
            let (now, then) = match line.get("to_broker") {
                // These now come in batches.
                Some(status) if status.get("grant").is_some() => (again::<GrantStatus>(status), status),
                Some(message) => (again::<ToBroker>(message), message),
                None => (again::<ToAgent>(&line["to_agent"]), &line["to_agent"]),
            };
            assert!(covers(&now, then), "{then} became {now}");
        }
    }
    let new_kind = json!({"type": "later", "with": {"more": 1}});
    assert_eq!(
        [again::<ToBroker>(&new_kind), again::<ToAgent>(&new_kind)].map(|it| it["type"].clone()),
        ["unknown"; 2]
    );
}

#[test]
fn an_agent_starts_with_the_config_file_of_each_release() {
    let mut cluster = Cluster::direct(10);
    for file in samples("agent.toml") {
        fs::copy(file, cluster.path("agent.toml")).unwrap();
        cluster.start_agent("hq", "--config agent.toml");
        let agents = cluster.tenant("agent list --json").json();
        assert!(agents.as_array().unwrap().iter().any(|it| it["host"]["allowed_nets"] == json!(["192.0.2.0/25"])));
    }
}
