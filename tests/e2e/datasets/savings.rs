//! Compression and deltas: what crosses the link, and what is shown, counted and given back.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

const MIB: u64 = 1 << 20;

/// A safetensors file with one tensor, of which every 200th byte says the step.
fn write_checkpoint(cluster: &Cluster, directory: &str, step: u8, size: u64) {
    let mut weights = vec![0; size as usize];
    blake3::Hasher::new().finalize_xof().fill(&mut weights);
    make_weights(&mut weights);
    weights.iter_mut().step_by(200).for_each(|byte| *byte ^= step);
    let header = json!({"w": {"dtype": "BF16", "shape": [size / 2], "data_offsets": [0, size]}}).to_string();
    let file = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &weights].concat();
    fs::create_dir_all(cluster.path(directory))
        .and(fs::write(cluster.path(directory).join("model.safetensors"), file))
        .unwrap();
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// Returns the percentage that has crossed the WAN.
fn check_sums(cluster: &Cluster, transfer: &Value) -> u64 {
    let saved = number(&transfer["savings"]["compression_bytes"]) + number(&transfer["savings"]["delta_bytes"]);
    let (on_wan, all) = (number(&transfer["wan_bytes"]), number(&transfer["transferred_bytes"]));
    let reported: u64 = cluster.report(transfer).iter().map(|row| number(&row["saved_bytes"])).sum();
    assert_eq!((on_wan + saved, all, reported), (all, number(&transfer["size_bytes"]), saved), "{transfer:#}");
    let route = format!("/v1/tasks/{}/usage", transfer["id"].as_str().unwrap());
    let usage: Value = serde_json::from_str(&cluster.curl("acme.context", "GET", &route, &[]).1).unwrap();
    assert_eq!(usage["delivered_bytes"], on_wan);
    100 * on_wan / all
}

#[test]
fn checkpoints_are_compressed_and_then_sent_as_deltas_and_the_link_agrees() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 60"]));
    let publish = |step: u8, flags: &str| {
        write_checkpoint(&cluster, &format!("hq-root/run/{step}"), step, 12 * MIB);
        let before = cluster.link("line").forward.carried_bytes;
        let line = format!("copy hq:/run/{step} aidc:/models/{step} --atomic --keep 1 --latest --wait --json {flags}");
        let transfer = cluster.tenant(&line).exits(0).json();
        assert_same_tree(
            &cluster.path(&format!("hq-root/run/{step}")),
            &cluster.path(&format!("aidc-root/models/{step}")),
        );
        let (carried, said) = (cluster.link("line").forward.carried_bytes - before, number(&transfer["wan_bytes"]));
        assert!((said..said + said / 10 + 300_000).contains(&carried), "{carried} {transfer:#}");
        (check_sums(&cluster, &transfer), cluster.tenant(&format!("show {}", transfer["id"].as_str().unwrap())).stdout)
    };
    let (sent, shown) = publish(1, "--base /models/latest");
    assert_eq!(sent, 62);
    assert_contains(&shown, "37% less: saved 4.7");
    assert_contains(&shown, "the base is not at the destination");
    let (sent, shown) = publish(2, "--base /models/latest");
    assert_eq!(sent, 0);
    assert_contains(shown, "by deltas");
    assert_eq!(publish(3, "--compress off --delta off").0, 100);

    cluster.copy("--base aidc:/models/3").fails(2, "leave the endpoint out, and write /models/3");
    cluster.copy("--base /models/3 --delta off").fails(2, "a base is for deltas");
}

#[test]
fn savings_are_counted_once_through_a_crash_and_two_pairs_into_a_bucket() {
    let mut cluster = Cluster::direct(120);
    let store = ObjectStore::start(cluster.address(50));
    let gateways = [Gateway::new("hq", 1), Gateway::new("aidc", 0).on(&store), Gateway::new("aidc", 1).on(&store)];
    gateways.iter().for_each(|gateway| cluster.start_gateway(gateway));
    let arrived = |cluster: &Cluster, step| {
        let own = fs::read(cluster.path(&format!("hq-root/run/{step}/model.safetensors"))).unwrap();
        store.get(&format!("aidc/{step}/model.safetensors")) == Some(own)
    };
    (1..=2).for_each(|step| write_checkpoint(&cluster, &format!("hq-root/run/{step}"), step, 80 * MIB));
    let id = cluster.tenant("copy hq:/run/1 aidc:/1 -q").exits(0).stdout;
    cluster.wait_for_bytes(id.trim(), 40 * MIB);
    cluster.agent("aidc1").kill();
    cluster.start_gateway(&gateways[2]);
    let first = cluster.tenant(&format!("wait {id} --json --timeout 90s")).exits(0).json();
    assert!((62..90).contains(&check_sums(&cluster, &first)) && arrived(&cluster, 1));

    let second = cluster.tenant("copy hq:/run/2 aidc:/2 --base /1 --wait --json").exits(0).json();
    assert!(check_sums(&cluster, &second) == 0 && second["pair_count"] == 2 && arrived(&cluster, 2), "{second:#}");
}

#[test]
fn a_schedule_sends_what_differs_from_its_last_run() {
    let cluster = Cluster::direct(60);
    let link = |step: u8| {
        write_checkpoint(&cluster, &format!("hq-root/run/{step}"), step, 4 * MIB);
        let _ = fs::remove_file(cluster.path("hq-root/run/latest"));
        std::os::unix::fs::symlink(step.to_string(), cluster.path("hq-root/run/latest")).unwrap();
    };
    link(1);
    let schedule =
        cluster.tenant("schedule hq:/run/latest aidc:/model --cron @yearly --atomic --replace -q").exits(0).stdout;
    let run = || {
        let id = wait_for("its last run to end", || {
            Some(cluster.tenant(&format!("trigger {schedule} -q"))).filter(|it| it.code == 0)
        });
        check_sums(&cluster, &cluster.tenant(&format!("wait {} --json", id.stdout)).exits(0).json())
    };
    assert_eq!(run(), 62);
    link(2);
    assert_eq!(run(), 0);
    assert_same_tree(&cluster.path("hq-root/run/2"), &cluster.path("aidc-root/model"));
}
