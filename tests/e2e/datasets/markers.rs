//! `_SUCCESS`, `--marker` and symbolic links come last, and not at all for what has failed.

use std::{fs, os::unix::fs::symlink};

use crate::support::*;

fn write_versions(cluster: &Cluster) {
    let source = cluster.path("hq-root/data");
    for version in ["a", "b"] {
        ["part-0", "z/part-1"].iter().for_each(|name| write_noise(&source.join(version).join(name), 300_000));
        ["_SUCCESS", "index.json"].iter().for_each(|name| write_noise(&source.join(version).join(name), 2));
        symlink(version, source.join(format!("0-to-{version}"))).unwrap();
    }
    write_noise(&source.join("_SUCCESS"), 0);
}

#[test]
fn no_marker_is_there_before_what_it_vouches_for_with_one_pair_of_agents_or_two() {
    let mut cluster = Cluster::direct(1000);
    write_versions(&cluster);
    for pairs in [1, 2] {
        if pairs == 2 {
            cluster.start_gateway(&Gateway::new("aidc", 1));
        }
        let copy = cluster.path(&format!("aidc-root/{pairs}"));
        let id =
            cluster.tenant(&format!("copy hq:/data aidc:/{pairs} --marker index.json --max-rate 10Mbit/s -q")).id();
        wait_until("the last marker", || {
            let is_there = |path: &str| copy.join(path).symlink_metadata().is_ok();
            // Each is looked for before what it vouches for.
            let found = ["_SUCCESS", "0-to-a", "a/_SUCCESS", "a/z/part-1"].map(is_there);
            assert!(found.is_sorted() && [is_there("b/index.json"), is_there("b/z/part-1")].is_sorted(), "{found:?}");
            found[0]
        });
        assert_eq!(cluster.tenant(&format!("wait {id} --json")).exits(0).json()["pair_count"], pairs);
        assert_same_tree(&cluster.path("hq-root/data"), &copy);
    }
}

#[test]
fn a_failure_holds_back_just_the_markers_that_vouch_for_it_on_disk_and_in_a_bucket() {
    let mut cluster = Cluster::direct(1000);
    write_versions(&cluster);
    let held_back = ["0-to-a", "_SUCCESS", "a/_SUCCESS", "a/index.json", "a/part-0"];
    let fails = |cluster: &Cluster| {
        for flags in ["--dry-run", ""] {
            let partial = cluster.copy(&format!("--marker index.json {flags}")).exits(6).json();
            assert_eq!(cluster.with_result(&partial, "failed"), held_back, "{flags}");
        }
    };
    write_noise(&cluster.path("aidc-root/data/a/part-0/in-the-way"), 1);
    fails(&cluster);
    let copy = cluster.path("aidc-root/data");
    assert_eq!(
        (names_in(&copy), names_in(&copy.join("a"))),
        (["0-to-b", "a", "b"].map(String::from).into(), ["part-0", "z"].map(String::from).into())
    );
    fs::remove_dir_all(copy.join("a/part-0")).unwrap();
    assert_eq!(cluster.copy("--marker index.json").exits(0).json()["files"]["copied"], 5);
    assert_same_tree(&cluster.path("hq-root/data"), &copy);

    let store = ObjectStore::start(cluster.address(50));
    cluster.start_gateway(&Gateway::new("aidc", 0).on(&store));
    store.put("aidc/data/a/part-0/in-the-way", &copy.join("b/index.json"));
    fails(&cluster);
    assert!(store.get("aidc/data/a/_SUCCESS").is_none() && store.get("aidc/data/b/_SUCCESS").is_some());

    // The same bucket, emptied again.
    cluster.tenant("rm aidc:/data/a --max-delete 1 --yes").fails(2, "2 would be deleted, and --max-delete is 1");
    assert_eq!(cluster.tenant("rm aidc:/data/a --yes --json").exits(0).json()["deleted"], 2);
    assert_eq!((store.keys("aidc/data/a/").len(), store.keys("aidc/data/b/").len()), (0, 4));
}

#[test]
fn the_marker_of_a_mirror_waits_until_the_old_files_have_gone() {
    let cluster = Cluster::direct(1000);
    write_versions(&cluster);
    let copy = cluster.path("aidc-root/data");
    (0..300).for_each(|number| write_noise(&copy.join(format!("a/z/old-{number}")), 1));
    write_noise(&copy.join("b/part-0/in-the-way"), 1);
    for flags in ["--dry-run", ""] {
        let partial = cluster.copy(&format!("--delete {flags}")).exits(6).json();
        assert_eq!(
            cluster.with_result(&partial, "failed"),
            ["0-to-b", "_SUCCESS", "a/_SUCCESS", "b/_SUCCESS", "b/part-0"]
        );
    }
    fs::remove_dir_all(copy.join("b/part-0")).unwrap();
    std::thread::scope(|scope| {
        let mirror = scope.spawn(|| drop(cluster.copy("--delete").exits(0)));
        while !copy.join("a/_SUCCESS").exists() && !mirror.is_finished() {
            std::thread::yield_now();
        }
        assert_eq!(names_in(&copy.join("a/z")), ["part-1"]);
    });
    assert_same_tree(&cluster.path("hq-root/data"), &copy);
}
