//! The example controller in Python, and the contract as the docs and the spec give it.

use std::{fs, path::Path, process::Command};

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use spanlease_model::controller::{ControllerCall, ControllerCallback};

use crate::support::*;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");
pub(crate) const PROGRAM: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/controller.py");

fn start(dir: &Path, flags: &str) -> (Daemon, String) {
    start_program(PROGRAM, dir, flags)
}

/// Returns the process and its URL.
pub(crate) fn start_program(program: &str, dir: &Path, flags: &str) -> (Daemon, String) {
    let python = Path::new(ROOT).join("target/tools/python/bin/python");
    assert!(python.exists(), "run `tools/scripts/install-tools.sh test` first");
    fs::write(dir.join("secret"), LAB_SECRET).unwrap();
    let mut command = Command::new(python);
    command.arg(program).current_dir(dir).env("no_proxy", "*");
    command.args(["--secret-file", "secret", "--port", "0"]).args(flags.split_whitespace());
    let mut example = Daemon::start(&mut command, dir.join("example.log"));
    example.wait_for_log("/\n", 1);
    let url = example.log().split_whitespace().find(|word| word.starts_with("http:")).unwrap().to_owned();
    (example, url)
}

fn documented_messages() -> Vec<Value> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/reference/controller-api.md")).unwrap();
    page.split("```json").skip(1).map(|rest| serde_json::from_str(rest.split("```").next().unwrap()).unwrap()).collect()
}

/// Moves a dataset over a link of 100 Mbit/s. Returns the forward rates that the example set, and its log.
fn transfer(flags: &str) -> (Vec<u64>, String) {
    let mut cluster = Cluster::bare();
    let (example, url) = start(cluster.dir.path(), flags);
    cluster.admin(&format!("controller register lab --url {url} --secret-file secret")).exits(0);
    cluster.populate(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 5);
    cluster.finish(&cluster.submit("--within 10m"));
    assert_eq!(post_signed(&url, LAB_SECRET, &json!({"type": "allocation.list"})), (200, json!({"allocations": []})));
    let log = example.log();
    let rates = log.lines().filter_map(|line| line.split_once(" bit/s forward")?.0.rsplit(' ').next()?.parse().ok());
    (rates.collect(), log)
}

#[test]
fn a_transfer_runs_at_the_rate_that_the_example_offers() {
    let (rates, _) = transfer("--capacity-bps 60000000");
    assert_eq!((rates.iter().max(), rates.last()), (Some(&60_000_000), Some(&0)));
}

#[test]
fn a_transfer_runs_on_the_example_s_callbacks() {
    let (rates, log) = transfer("--later");
    assert_eq!((rates.iter().max(), rates.last()), (Some(&99_000_000), Some(&0)));
    assert_contains(log, "\" 202 ");
}

#[test]
fn the_example_keeps_the_rules_on_signatures_order_and_expiry() {
    let dir = tempfile::tempdir().unwrap();
    let (_example, url) = start(dir.path(), "");
    let set = |secret: &str, sequence: u64, rate: u64, minutes: i64| {
        let mut call = documented_messages().into_iter().find(|it| it["type"] == "allocation.set").unwrap();
        let it = &mut call["allocation"];
        (it["sequence"], it["forward_bps"], it["reverse_bps"]) = (json!(sequence), json!(rate), json!(rate));
        it["until"] = json!(Utc::now() + TimeDelta::minutes(minutes));
        let (status, answer) = post_signed(&url, secret, &call);
        let held = post_signed(&url, LAB_SECRET, &json!({"type": "allocation.list"})).1["allocations"]
            .as_array()
            .unwrap()
            .len();
        format!("{status} {}, holding {held}", answer["status"].as_str().unwrap_or("-"))
    };
    assert_eq!(set(&format!("whsec_{}", "A".repeat(32)), 1, 1000, 20), "401 -, holding 0");
    assert_eq!(set(LAB_SECRET, 1, 1000, 20), "200 confirmed, holding 1");
    assert_eq!(set(LAB_SECRET, 1, 1000, 20), "200 confirmed, holding 1");
    assert_eq!(set(LAB_SECRET, 2, 0, 20), "200 confirmed, holding 0");
    assert_eq!(set(LAB_SECRET, 1, 1000, 20), "200 refused, holding 0");
    assert_eq!(set(LAB_SECRET, 3, 1000, -1), "200 confirmed, holding 0");
}

#[test]
fn the_docs_show_every_message_of_the_spec_with_all_its_fields() {
    let spec = serde_json::to_value(spanlease_api::openapi()).unwrap();
    let call = &spec["webhooks"]["controller_call"]["post"];
    assert_eq!(
        call["requestBody"]["content"]["application/json"]["schema"]["$ref"],
        "#/components/schemas/ControllerCall"
    );
    assert_eq!(call["security"], json!([]));
    let messages = documented_messages();
    for message in &messages {
        let read = serde_json::from_value::<ControllerCall>(message.clone())
            .map(|call| json!(call))
            .or_else(|_| serde_json::from_value::<ControllerCallback>(message.clone()).map(|callback| json!(callback)));
        assert_eq!(&read.unwrap(), message);
    }
    let kinds = |schema: &str| spec["components"]["schemas"][schema]["oneOf"].as_array().unwrap().len();
    let shown: std::collections::BTreeSet<_> = messages.iter().map(|it| it["type"].as_str()).collect();
    assert_eq!(shown.len(), kinds("ControllerCall") + kinds("ControllerCallback"));
}
