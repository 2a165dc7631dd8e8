//! Storage that fails, forgets, stalls, fills up or goes away.

use std::{
    fs,
    time::{Duration, Instant},
};

use fuser::FileType;
use serde_json::json;

use crate::support::*;

#[test]
fn a_file_whose_sync_fails_is_not_reported_as_done_and_gets_no_name() {
    if !is_root("a disk that fails its syncs") {
        return;
    }
    let cluster = Cluster::direct(1000);
    let (disk, copy) = (Disk::mount(&cluster.path("aidc-root")), cluster.path("aidc-root/data"));
    for (name, bytes) in [("fine", 1000), ("large", 40_000_000), ("small", 77_777)] {
        write_noise(&cluster.path("hq-root/data").join(name), bytes);
    }
    // The large file fails only once, in the middle, and would then seem to sync.
    let mut first = true;
    disk.fail_syncs(move |_, data| data.len() == 77_777 || (data.len() > 1 << 20 && std::mem::take(&mut first)));
    let transfer = cluster.copy("").exits(6).json();
    assert_eq!(cluster.with_result(&transfer, "failed"), ["large", "small"]);
    assert_contains(&transfer["problems"], "Input/output error");
    assert_eq!(names_in(&copy), ["fine"]);

    // Now only a directory's sync fails, once a file's has succeeded.
    let mut armed = false;
    disk.fail_syncs(move |kind, data| {
        armed |= data.len() == 77_777;
        armed && kind == FileType::Directory
    });
    let transfer = cluster.copy("--exclude large").exits(6).json();
    assert_eq!(transfer["files"]["copied"], 0);
}

#[test]
fn all_that_is_reported_as_copied_outlasts_a_power_cut() {
    if !is_root("a disk that forgets unsynced writes") {
        return;
    }
    let mut cluster = Cluster::direct(200);
    let (mut disk, source, copy) =
        (Disk::mount(&cluster.path("aidc-root")), cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    (0..60).for_each(|index| write_noise(&source.join(format!("a/{}/{}/{index}", index % 7, index % 2)), 300_000));
    write_noise(&source.join("b/large"), 120_000_000);
    fs::create_dir(source.join("empty")).unwrap();
    let id = cluster.submit("");
    for (spared, bytes) in [(Spared::Nothing, 3_000_000), (Spared::Names, 10_000_000), (Spared::Nothing, 95_000_000)] {
        let counted = cluster.wait_for_bytes(&id, bytes)["files"]["copied"].as_u64().unwrap();
        cluster.agent("aidc").kill();
        disk.cut_power(spared);
        let placed: Vec<String> =
            files_below(&copy).into_iter().filter(|name| !name.starts_with(".spanlease-")).collect();
        assert!(placed.len() as u64 >= counted, "{counted} were counted, and these are left: {placed:?}");
        placed.iter().for_each(|name| assert_same_tree(&source.join(name), &copy.join(name)));
        cluster.start_agent("aidc", "");
    }
    let transfer = cluster.finish(&id);
    assert!(transfer["resent_bytes"].as_u64().unwrap() <= (64 << 20) + 18_000_000, "{transfer}");

    cluster.tenant("copy hq:/data/a aidc:/new/whole --atomic --wait").exits(0);
    fs::remove_dir_all(source.join("a/0")).unwrap();
    cluster.copy("--delete").exits(0);
    cluster.agent("aidc").kill();
    disk.cut_power(Spared::Nothing);
    assert_same_tree(&source, &copy);
    assert_eq!(
        (files_below(&cluster.path("aidc-root/new/whole")).len(), names_in(&cluster.path("aidc-root/new")).len()),
        (60, 1)
    );
    for name in ["a", "a/1/1/1", "b/large", "empty"] {
        let [a, b] = [&source, &copy].map(|dir| fs::metadata(dir.join(name)).unwrap());
        assert_eq!((a.permissions(), a.modified().unwrap()), (b.permissions(), b.modified().unwrap()), "{name}");
    }
}

#[test]
fn a_stalled_disk_slows_the_sender_and_is_named_and_breaks_nothing() {
    if !is_root("a disk that stalls") {
        return;
    }
    let cluster = Cluster::direct(200);
    let disk = Disk::mount(&cluster.path("aidc-root"));
    write_dataset(&cluster.path("hq-root/data"), 100);
    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 1);
    let since = Instant::now();
    let named =
        |it: &serde_json::Value| it["limited_by"] == "destination_disk" && since.elapsed() > Duration::from_secs(2);
    assert_eq!(disk.stalled(|| cluster.wait_for_transfer(&id, "the bottleneck", named))["state"], "running");
    assert_eq!(cluster.finish(&id)["resent_bytes"], 0);
    assert!(!cluster.events(&id).contains("restarted"));
}

#[test]
fn a_full_disk_is_refused_beforehand_and_in_mid_run_pauses_until_there_is_room() {
    if !is_root("a small volume") {
        return;
    }
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 200"]));
    write_noise(&cluster.path("hq-root/data/file"), 20 << 20);
    let small = Volume::mount(&cluster.path("aidc-root"), "10m");
    let refused = cluster.copy("").fails(1, "is missing").json();
    assert_eq!((&refused["error"]["code"], &refused["quote"]), (&json!("no_space"), &json!(null)));
    drop(small);

    let _volume = Volume::mount(&cluster.path("aidc-root"), "40m");
    let id = cluster.submit("--max-rate 2Mbit/s");
    write_noise(&cluster.path("aidc-root/ballast"), 30 << 20);
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    let paused =
        cluster.wait_for_transfer(&id, "the pause", |it| it["state"] == "paused" && it["paths"][0]["held_bps"] == 0);
    // It lacks 10.5 MB, less what the write that failed had brought.
    let missing = paused["notice"].as_str().unwrap().strip_prefix("at aidc, the destination is full; ");
    let megabytes = missing.and_then(|text| text.strip_suffix(" MB is missing")?.parse::<f64>().ok());
    assert!(megabytes.is_some_and(|it| (9.0..11.0).contains(&it)), "{paused}");
    fs::remove_file(cluster.path("aidc-root/ballast")).unwrap();
    cluster.finish(&id);
}

#[test]
fn a_root_that_is_replaced_by_an_empty_mount_point_pauses_the_transfer_and_nothing_is_deleted() {
    let cluster = Cluster::direct(200);
    write_dataset(&cluster.path("hq-root/data"), 3);
    cluster.tenant("copy hq:/ aidc:/ --wait").exits(0);
    let away = cluster.path("away");
    for end in ["hq", "aidc"] {
        let root = cluster.path(&format!("{end}-root"));
        write_noise(&cluster.path("hq-root/data").join(end), 1000);
        let before = files_below(&cluster.path("aidc-root"));
        fs::rename(&root, &away).and(fs::create_dir(&root)).unwrap();
        let id = cluster.tenant("copy hq:/ aidc:/ --delete --allow-empty-source --size 1MB -q").exits(0).stdout;
        let paused = cluster.wait_for_transfer(&id, "the pause", |it| it["state"] == "paused");
        assert_contains(&paused["notice"], &format!("at {end}, the agent's root is empty"));
        assert_eq!(names_in(&root), [""; 0]);
        assert_eq!(files_below(&if end == "hq" { cluster.path("aidc-root") } else { away.clone() }), before);
        fs::rename(&away, &root).unwrap();
        assert_eq!(cluster.finish(&id)["files"]["copied"], 1);
    }
}

#[test]
fn a_disk_that_ignores_letter_case_does_not_lose_a_renamed_file_to_deletion() {
    if !is_root("a disk that ignores letter case") {
        return;
    }
    let cluster = Cluster::direct(1000);
    let (disk, source) = (Disk::mount(&cluster.path("aidc-root")), cluster.path("hq-root/data"));
    disk.set_quirks(Quirks { folds_names: true, ..Quirks::default() });
    write_noise(&source.join("readme"), 100);
    cluster.copy("").exits(0);
    fs::rename(source.join("readme"), source.join("README")).unwrap();
    assert_contains(&cluster.copy("--delete").exits(6).json()["problems"], "takes it for the source's README");
    assert_eq!(names_in(&cluster.path("aidc-root/data")), ["readme"]);
}
