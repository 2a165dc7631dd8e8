//! Agents that are not root, among files that are somebody else's.

use std::{
    fs::{self, Permissions},
    os::unix::fs::{PermissionsExt, chown},
    path::Path,
};

use serde_json::json;

use crate::support::*;

fn set_mode(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn with_agents_as_nobody() -> Option<Cluster> {
    is_root("agents that run as another user").then(|| {
        let mut cluster = Cluster::direct(1000);
        ["hq", "aidc"].iter().for_each(|name| cluster.start_agent_as_nobody(name));
        cluster
    })
}

#[test]
fn a_group_writable_destination_of_another_owner_gets_the_data_and_one_notice() {
    let Some(cluster) = with_agents_as_nobody() else { return };
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    ["sub/theirs", "sub/new"].iter().for_each(|name| write_noise(&source.join(name), 10));
    fs::create_dir_all(copy.join("sub")).unwrap();
    run(std::process::Command::new("cp").arg("-p").args([source.join("sub/theirs"), copy.join("sub")])).exits(0);
    for (name, mode) in [("", 0o775), ("sub", 0o775), ("sub/theirs", 0o664)] {
        chown(copy.join(name), None, Some(65534)).unwrap();
        set_mode(&copy.join(name), mode);
    }
    for copied in [1, 0] {
        let transfer = cluster.copy("").exits(0).json();
        assert_eq!(
            transfer["files"],
            json!({"found": 2, "copied": copied, "unchanged": 2 - copied, "skipped": 0, "failed": 0})
        );
        assert_contains(&transfer["notice"], "were not kept");
    }
    assert_same_tree(&source, &copy);
}

#[test]
fn a_dry_run_has_the_failures_and_the_exit_code_of_the_real_run() {
    let Some(cluster) = with_agents_as_nobody() else { return };
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    ["fine", "secret", "shut/new", "shut/sub/new", "sticky/taken"]
        .iter()
        .for_each(|name| write_noise(&source.join(name), 10));
    set_mode(&source.join("secret"), 0o600);
    ["--dry-run", ""].iter().for_each(|flag| drop(cluster.copy(flag).fails(4, "Permission denied")));

    ["extra", "shut/old", "sticky/taken"].iter().for_each(|name| write_noise(&copy.join(name), 20));
    chown(&copy, Some(65534), None).unwrap();
    set_mode(&copy.join("sticky"), 0o1777);
    let both = |flags: &str, failed: &[&str], deleted: &[&str]| {
        for (dry, result) in [("--dry-run", "would_delete"), ("", "deleted")] {
            let transfer = cluster.copy(&format!("{flags} {dry}")).exits(6).json();
            assert_eq!(cluster.with_result(&transfer, "failed"), failed, "{dry}");
            assert_eq!(cluster.with_result(&transfer, result), deleted, "{dry}");
        }
    };
    both("--delete", &["secret", "shut/new", "shut/sub", "shut/sub/new", "sticky/taken"], &[]);
    both("--delete --exclude secret --exclude new --exclude sub --exclude taken", &["shut/old"], &["extra"]);
}
