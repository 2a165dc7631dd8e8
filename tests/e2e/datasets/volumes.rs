//! File systems that are mounted below a root, and that fill up or are unmounted.

use std::{fs, process::Command};

use serde_json::Value;

use crate::support::*;

fn wait_for_pause(cluster: &Cluster, id: &str, cause: &str) -> Value {
    let is_paused =
        |it: &Value| it["state"] == "paused" && it["notice"].as_str().is_some_and(|notice| notice.contains(cause));
    cluster.wait_for_transfer(id, "the pause", is_paused)
}

#[test]
fn a_directory_that_is_another_file_system_has_its_own_staging_and_space_and_outlasts_a_crash() {
    if !is_root("a volume within a destination") {
        return;
    }
    let mut cluster = Cluster::direct(200);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    let _volumes = [Volume::mount(&copy, "1m"), Volume::mount(&copy.join("big"), "60m")];
    write_noise(&source.join("small"), 1000);
    write_noise(&source.join("big/sub/large"), 70 << 20);
    cluster.copy("").fails(1, "10.5 MB is missing");

    write_noise(&source.join("big/sub/large"), 50 << 20);
    let cancelled = cluster.submit("");
    cluster.wait_for_bytes(&cancelled, 1 << 20);
    cluster.agent("aidc").kill();
    cluster.tenant(&format!("cancel {cancelled}")).exits(0);
    cluster.start_agent("aidc", "");
    wait_until("the clean-up", || !files_below(&copy).iter().any(|name| name.contains(".spanlease-")));

    let id = cluster.submit("");
    cluster.wait_for_bytes(&id, 25 << 20);
    cluster.agent("aidc").kill();
    cluster.start_agent("aidc", "");
    cluster.finish(&id);
    let [a, b] = [&source, &copy].map(|dir| fs::metadata(dir.join("big")).unwrap().modified().unwrap());
    assert_eq!(a, b);
}

#[test]
fn small_files_that_are_synced_in_groups_survive_a_power_cut_at_the_moment_of_success() {
    if !is_root("ext4 on a loop device") {
        return;
    }
    let mut cluster = Cluster::direct(1000);
    let [source, image, snapshot] = ["hq-root/data", "disk", "snapshot"].map(|name| cluster.path(name));
    (0..2000).for_each(|index| write_noise(&source.join(format!("{}/{index}", index / 300)), 1000 + 4 * index));
    run(Command::new("mkfs.ext4").args(["-q", "-N", "4000"]).arg(&image).arg("64M")).exits(0);
    let _disk = Volume::of_image(&image, &cluster.path("aidc-root/data"));
    fs::remove_dir(cluster.path("aidc-root/data/lost+found")).unwrap();
    cluster.copy("").exits(0);
    // The image has only what has left the file system's cache.
    fs::copy(&image, &snapshot).unwrap();
    cluster.agent("aidc").kill();
    let _after_the_cut = Volume::of_image(&snapshot, &cluster.path("recovered"));
    assert_same_tree(&source, &cluster.path("recovered"));
}

#[test]
fn a_mirror_stays_out_of_a_file_system_that_the_source_lacks() {
    if !is_root("a volume within a mirror") {
        return;
    }
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    let _volumes = ["gone/foreign", "bare", "mirrored"].map(|name| Volume::mount(&copy.join(name), "1m"));
    ["gone/foreign/a", "gone/extra", "bare/b", "mirrored/extra"]
        .iter()
        .for_each(|name| write_noise(&copy.join(name), 10));
    write_noise(&source.join("mirrored/file"), 10);
    fs::create_dir(source.join("bare")).unwrap();
    for (flags, result) in [("--delete --dry-run", "would_delete"), ("--delete", "deleted")] {
        let transfer = cluster.copy(flags).exits(0).json();
        assert_eq!(cluster.with_result(&transfer, result), ["gone/extra", "mirrored/extra"]);
        assert_contains(&transfer["problems"], "it is another file system");
    }
    assert_eq!(files_below(&copy), ["bare/b", "gone/foreign/a", "mirrored/file"]);
}

#[test]
fn a_file_system_that_is_unmounted_at_the_source_pauses_a_mirror_even_after_a_restart() {
    if !is_root("a source's volume that is unmounted") {
        return;
    }
    let mut cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_noise(&source.join("my disk/NOT MOUNTED"), 0);
    let disk = Volume::mount(&cluster.path("disk"), "1m");
    let mounted = disk.bind(&source.join("my disk"));
    ["my disk/precious", "other"].iter().for_each(|name| write_noise(&source.join(name), 10));
    cluster.copy("--delete").exits(0);

    drop(mounted);
    cluster.start_agent("hq", "");
    cluster.copy("--delete --exclude my?disk").exits(0);
    let id = cluster.submit("--delete --size 1MB");
    wait_for_pause(&cluster, &id, "at hq, a file system that was mounted");
    assert_eq!(files_below(&copy), ["my disk/precious", "other"]);
    let mounted = disk.bind(&source.join("my disk"));
    cluster.finish(&id);

    drop(mounted);
    fs::remove_file(cluster.path("hq-agent/mounts.json")).unwrap();
    assert_eq!(cluster.copy("--delete").exits(0).json()["files_deleted"], 1);
}

#[test]
fn nothing_is_written_beneath_a_file_system_that_is_unmounted_during_a_copy() {
    if !is_root("a destination's volume that is unmounted") {
        return;
    }
    let cluster = Cluster::direct(200);
    write_dataset(&cluster.path("hq-root/data/inner"), 12);
    // The volume holds the destination, or lies within it.
    for at in ["aidc-root/data", "aidc-root/data/inner"] {
        let disk = Volume::mount(&cluster.path("disk"), "40m");
        let mounted = disk.bind(&cluster.path(at));
        let id = cluster.submit("--max-rate 10Mbit/s");
        cluster.wait_for_bytes(&id, 1);
        drop(mounted);
        cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
        wait_for_pause(&cluster, &id, "at aidc, a file system that was mounted");
        assert_eq!(names_in(&cluster.path(at)), [""; 0]);
        let _mounted = disk.bind(&cluster.path(at));
        cluster.finish(&id);
        fs::remove_file(cluster.path("aidc-agent/mounts.json")).unwrap();
    }
}

#[test]
fn a_crash_leaves_no_draft_in_the_way_and_small_files_are_counted_in_blocks() {
    if !is_root("a small volume") {
        return;
    }
    let mut cluster = Cluster::direct(100);
    let _volume = Volume::mount(&cluster.path("aidc-root"), "20m");
    write_noise(&cluster.path("hq-root/data/file"), 14_000_000);
    let id = cluster.submit("--max-rate 30Mbit/s");
    cluster.wait_for_bytes(&id, 8_000_000);
    cluster.agent("aidc").kill();
    cluster.start_agent("aidc", "");
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);

    // 3,000 blocks of 4 KiB are 12.3 MB, and 6.97 MB are free.
    (0..3000).for_each(|index| write_noise(&cluster.path(&format!("hq-root/data/{index}")), 10));
    cluster.copy("").fails(1, "5.32 MB is missing");
}
