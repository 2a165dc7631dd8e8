//! Large files across crashes.

use std::{
    fs::{self, File},
    os::unix::fs::FileExt,
};

use serde_json::json;

use crate::support::*;

const MIB: u64 = 1 << 20;

#[test]
fn a_file_goes_on_within_itself_after_each_agent_is_killed_and_its_zeros_are_not_guessed() {
    let mut cluster = Cluster::with_lab(&controlled(&["line hq aidc 250"]));
    let (source, copy) = (cluster.path("hq-root/data/file"), cluster.path("aidc-root/data/file"));
    write_noise(&source, 300 * MIB);
    File::options().write(true).open(&source).unwrap().write_all_at(&vec![0; 32 << 20], 90 * MIB).unwrap();
    let id = cluster.submit("");
    for (name, bytes) in [("aidc", 100 * MIB), ("hq", 220 * MIB)] {
        cluster.wait_for_bytes(&id, bytes);
        cluster.agent(name).kill();
        assert!(!copy.exists());
        cluster.start_agent(name, "");
    }
    let transfer = cluster.finish(&id);
    assert_eq!((&transfer["transferred_bytes"], &transfer["size_bytes"]), (&json!(300 * MIB), &json!(300 * MIB)));
    assert!(transfer["resent_bytes"].as_u64().unwrap() <= 2 * 64 * MIB, "{transfer}");
    let carried = cluster.link("line").forward.carried_bytes;
    assert!(carried < (300 + 2 * 64) * MIB / 100 * 106, "{carried}");
    assert_eq!(cluster.report(&transfer)[0]["blake3"], blake3::hash(&fs::read(source).unwrap()).to_string());
}

#[test]
fn what_was_staged_is_thrown_away_if_the_source_has_changed_by_one_byte() {
    let mut cluster = Cluster::direct(200);
    let source = cluster.path("hq-root/data/file");
    write_noise(&source, 140 * MIB);
    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 70 * MIB);
    cluster.agent("hq").kill();
    let file = File::options().write(true).open(&source).unwrap();
    let time = file.metadata().unwrap().modified().unwrap();
    file.write_all_at(&[!fs::read(&source).unwrap()[0]], 0).and(file.set_modified(time)).unwrap();
    cluster.apply(&topology(&["line hq aidc 1000"])).exits(0);
    cluster.start_agent("hq", "");
    assert!(cluster.finish(&id)["resent_bytes"].as_u64().unwrap() >= 70 * MIB);
}

#[test]
fn a_cancel_leaves_no_staging() {
    let cluster = Cluster::direct(100);
    write_noise(&cluster.path("hq-root/data/file"), 100 * MIB);
    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 1);
    assert_eq!(names_in(&cluster.path("aidc-root/data")).len(), 1);
    cluster.tenant(&format!("cancel {id}")).exits(0);
    wait_until("the clean-up", || names_in(&cluster.path("aidc-root/data")).is_empty());
}
