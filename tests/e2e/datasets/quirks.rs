//! Storage that folds names, rounds times, refuses modes, caches attributes or keeps files on tape. FUSE stands in for it.

use std::{
    fs::{self, File},
    path::Path,
    time::{Duration, SystemTime},
};

use serde_json::{Value, json};

use crate::support::*;

fn with_disk(at: &str, quirks: Quirks) -> Option<(Disk, Cluster)> {
    is_root("storage with quirks").then(|| {
        let cluster = Cluster::direct(1000);
        let disk = Disk::mount(&cluster.path(at));
        disk.set_quirks(quirks);
        (disk, cluster)
    })
}

fn write_dated(path: &Path, text: &str, milliseconds: u64) {
    fs::create_dir_all(path.parent().unwrap()).and(fs::write(path, text)).unwrap();
    File::open(path).unwrap().set_modified(SystemTime::UNIX_EPOCH + Duration::from_millis(milliseconds)).unwrap();
}

fn counts(transfer: &Value) -> [u64; 4] {
    ["found", "copied", "unchanged", "failed"].map(|count| transfer["files"][count].as_u64().unwrap())
}

#[test]
fn of_two_names_that_the_destination_takes_for_one_the_second_fails_and_names_the_first() {
    let Some((disk, mut cluster)) = with_disk("aidc-root", Quirks::default()) else { return };
    // They have one size and one time, so each would pass for the other.
    for name in ["A.jpg", "a.jpg", "dot", "dot.", "Dir/x", "dir/x"] {
        write_dated(&cluster.path("hq-root/data").join(name), &format!("{name:8}"), 0);
    }
    for (to, lists_in_lower_case) in [("kept", false), ("lowered", true), ("split", false)] {
        disk.set_quirks(Quirks { folds_names: true, lists_in_lower_case, ..Quirks::default() });
        if to == "split" {
            ["hq", "aidc"].iter().for_each(|end| cluster.start_gateway(&Gateway::new(end, 1)));
        }
        for flags in ["--max-pairs 1", "", "--checksum", "--no-clobber"] {
            let transfer = cluster.tenant(&format!("copy hq:/data aidc:/{to} --wait --json {flags}")).exits(6).json();
            assert_eq!(cluster.with_result(&transfer, "failed"), ["a.jpg", "dir", "dir/x", "dot."], "{to} {flags}");
            for first in ["A.jpg", "dot", "Dir"] {
                assert_contains(&transfer["problems"], &format!("takes it for the source's {first};"));
            }
            for name in ["A.jpg", "dot", "Dir/x"] {
                assert_eq!(fs::read_to_string(cluster.path("aidc-root").join(to).join(name)).unwrap().trim(), name);
            }
        }
    }
}

#[test]
fn times_are_compared_as_precisely_as_the_destination_keeps_them() {
    let Some((disk, cluster)) = with_disk("aidc-root", Quirks::default()) else { return };
    let (source, ten_o_clock) = (cluster.path("hq-root/data"), 1_790_000_000_000);
    write_dated(&source.join("file"), "old", ten_o_clock);
    cluster.copy("").exits(0);
    write_dated(&source.join("file"), "new", ten_o_clock + 700);
    assert_eq!(counts(&cluster.copy("").exits(0).json()), [1, 1, 0, 0]);

    disk.set_quirks(Quirks { has_fat_times: true, ..Quirks::default() });
    for (name, time) in [("file", ten_o_clock + 3700), ("early", 1000), ("late", 7_000_000_000_000)] {
        write_dated(&source.join(name), "fat", time);
    }
    assert_eq!(counts(&cluster.copy("").exits(0).json()), [3, 3, 0, 0]);
    assert_eq!(counts(&cluster.copy("").exits(0).json()), [3, 0, 3, 0]);
    // Both of its times are past the range, so only its contents can tell.
    write_dated(&source.join("late"), "new", 7_100_000_000_000);
    assert_eq!(cluster.with_result(&cluster.copy("").exits(0).json(), "copied"), ["late"]);
    assert_same_tree(&source, &cluster.path("aidc-root/data"));
}

#[test]
fn storage_that_refuses_modes_and_times_gets_the_data_once_and_one_notice() {
    let quirks = Quirks { refuses_modes: true, refuses_times: true, ..Quirks::default() };
    let Some((_disk, cluster)) = with_disk("aidc-root", quirks) else { return };
    ["a", "sub/b"].iter().for_each(|name| write_dated(&cluster.path("hq-root/data").join(name), "old", 1000));
    for expected in [[2, 2, 0, 0], [2, 0, 2, 0]] {
        let transfer = cluster.copy("").exits(0).json();
        assert_eq!((counts(&transfer), &transfer["problems"]), (expected, &json!([])));
        assert_contains(&transfer["notice"], "some modes and modification times were not kept");
    }
    write_dated(&cluster.path("hq-root/data/a"), "new", 2000);
    assert_eq!(counts(&cluster.copy("").exits(0).json()), [2, 1, 1, 0]);
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("aidc-root/data"));
}

#[test]
fn a_write_by_another_client_is_noticed_though_attributes_are_cached() {
    let Some((disk, cluster)) = with_disk("hq-root", Quirks { caches_attributes: true, ..Quirks::default() }) else {
        return;
    };
    // It is too old for a second reading.
    write_dated(&cluster.path("hq-root/data/file"), &"a".repeat(3 << 20), 1000);
    let mut reads = 0;
    disk.before_each_read(move |bytes, modified| {
        reads += 1;
        if reads == 3 {
            bytes.fill(b'b');
            *modified += Duration::from_secs(1);
        }
    });
    cluster.copy("").exits(0);
    assert!(fs::read(cluster.path("aidc-root/data/file")).unwrap() == [b'b'; 3 << 20]);
}

#[test]
fn a_listing_and_a_dry_run_open_no_file_and_a_file_on_tape_is_booked_whole() {
    let Some((disk, cluster)) = with_disk("hq-root", Quirks { is_released: true, ..Quirks::default() }) else { return };
    write_noise(&cluster.path("hq-root/data/file"), 1_000_000);
    let before = disk.opened_files();
    cluster.tenant("ls hq:/ -R").exits(0);
    assert_eq!(cluster.copy("--dry-run").exits(0).json()["size_bytes"], 1_000_000);
    assert_eq!(disk.opened_files(), before);
    cluster.copy("").exits(0);
    let after = disk.opened_files();
    cluster.copy("--delete").exits(0);
    assert!(after > before && disk.opened_files() == after);
}

#[test]
fn a_directory_with_a_project_quota_takes_its_files() {
    let Some((_disk, cluster)) = with_disk("aidc-root", Quirks { project: Some("team"), ..Quirks::default() }) else {
        return;
    };
    ["a", "team/b", "team/sub/c", "z"]
        .iter()
        .for_each(|name| write_noise(&cluster.path("hq-root/data").join(name), 1000));
    cluster.finish(&cluster.submit(""));
}
