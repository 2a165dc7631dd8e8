//! Which files a run takes, and what it does to those that are there.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    path::Path,
    time::{Duration, SystemTime},
};

use serde_json::json;

use crate::support::*;

fn write_all(dir: &Path, names: &[&str]) {
    names.iter().for_each(|name| write_noise(&dir.join(name), 100));
}

fn set_time(path: &Path, time: SystemTime) {
    File::open(path).unwrap().set_modified(time).unwrap();
}

#[test]
fn each_comparison_copies_and_books_only_what_it_finds_different() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_all(&source, &["missing", "resized", "touched", "rotten", "same", "chmodded"]);
    cluster.copy("").exits(0);
    fs::remove_file(copy.join("missing")).unwrap();
    write_noise(&source.join("resized"), 1000);
    set_time(&source.join("touched"), SystemTime::UNIX_EPOCH);
    let rotten = File::options().write(true).open(copy.join("rotten")).unwrap();
    let time = rotten.metadata().unwrap().modified().unwrap();
    rotten.write_all_at(b"rot", 50).and(rotten.set_modified(time)).unwrap();
    fs::set_permissions(source.join("chmodded"), Permissions::from_mode(0o600)).unwrap();

    for (compare, bytes, files) in [
        ("existence", 100, &["missing"][..]),
        ("size", 1100, &["missing", "resized"]),
        ("size-and-time", 1200, &["missing", "resized", "touched"]),
        ("checksum", 1200, &["missing", "resized", "rotten"]),
    ] {
        let dry = cluster.copy(&format!("--dry-run --compare {compare}")).exits(0).json();
        assert_eq!(dry["size_bytes"], bytes, "{compare}");
        assert_eq!(cluster.with_result(&dry, "would_copy"), files, "{compare}");
    }
    assert_eq!(cluster.copy("--checksum").exits(0).json()["transferred_bytes"], 1200);
    assert_same_tree(&source, &copy);
    let [touched, chmodded] = ["touched", "chmodded"].map(|name| fs::metadata(copy.join(name)).unwrap());
    assert_eq!((touched.mtime(), chmodded.mode() & 0o777), (0, 0o600));
}

#[test]
fn a_newer_file_is_replaced_unless_that_is_forbidden() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_all(&source, &["new", "newer-there", "older-there"]);
    write_all(&copy, &["newer-there", "older-there"]);
    set_time(&copy.join("newer-there"), SystemTime::now() + Duration::from_secs(60));
    set_time(&copy.join("older-there"), SystemTime::UNIX_EPOCH);
    for (flag, copied, skipped) in [("--no-clobber", "new", 2), ("--update", "older-there", 1), ("", "newer-there", 0)]
    {
        let transfer = cluster.copy(flag).exits(0).json();
        assert_eq!(
            (cluster.with_result(&transfer, "copied"), &transfer["files"]["skipped"]),
            (vec![copied.into()], &json!(skipped))
        );
        let same = |name: &&str| fs::read(source.join(name)).unwrap() == fs::read(copy.join(name)).unwrap();
        assert_eq!(["newer-there", "older-there"].into_iter().filter(|name| !same(name)).count(), skipped);
    }
}

#[test]
fn filters_a_list_and_a_minimum_age_choose_the_files() {
    let cluster = Cluster::direct(1000);
    let source = cluster.path("hq-root/data");
    let old = ["a.jpg", "cache/c.jpg", "docs/d.txt", "docs/keep.tmp", "docs/x.tmp", "pics/deep/b.jpg"];
    write_all(&source, &old);
    old.iter().for_each(|name| set_time(&source.join(name), SystemTime::now() - Duration::from_secs(7200)));
    write_all(&source, &["young.txt"]);
    fs::write(cluster.path("list.txt"), "\u{feff}# today\r\n./docs/d.txt\r\n\r\n/pics/\r\npics/deep/b.jpg\r\n")
        .unwrap();
    fs::write(cluster.path("hq-root/list"), "docs/x.tmp\0gone/file\0a.jpg\0").unwrap();
    fs::write(cluster.path("hq-root/old-mac"), "# today\ra.jpg\r").unwrap();
    fs::write(cluster.path("junk.txt"), "*.tmp \r\n*.jpg\r\n").unwrap();
    fs::write(cluster.path("rules.txt"), "- /cache/\n+ *.jpg\n- *\n").unwrap();

    for (run, (flags, code, files)) in [
        ("--exclude /cache/ --include *.jpg", 0, &["a.jpg", "pics/deep/b.jpg"][..]),
        ("--include keep.tmp --exclude-from junk.txt", 0, &["docs/d.txt", "docs/keep.tmp", "young.txt"]),
        ("--exclude-from junk.txt --include keep.tmp --include *.txt --min-age 1h", 0, &["docs/d.txt"]),
        ("--exclude-from rules.txt", 0, &["a.jpg", "pics/deep/b.jpg"]),
        ("--files-from list.txt", 0, &["docs/d.txt", "pics/deep/b.jpg"]),
        ("--source-list /list --exclude *.tmp", 6, &["a.jpg"]),
        ("--source-list /old-mac", 0, &["a.jpg"]),
    ]
    .into_iter()
    .enumerate()
    {
        cluster.tenant(&format!("copy hq:/data aidc:/{run} --wait {flags}")).exits(code);
        assert_eq!(files_below(&cluster.path(&format!("aidc-root/{run}"))), files, "{flags}");
    }
    assert_eq!(
        names_in(&cluster.path("aidc-root/0")),
        ["a.jpg", "pics"],
        "directories with nothing taken are left out"
    );

    fs::write(cluster.path("list.txt"), "a.jpg \n").unwrap();
    assert_contains(&cluster.copy("--files-from list.txt").exits(6).json()["problems"], "mind the spaces");
    fs::write(cluster.path("list.txt"), "a.jpg\n../secret\n").unwrap();
    cluster.copy("--files-from list.txt").fails(2, "list.txt: line 2");
    for (rules, cause) in [("*.tmp\n!keep.tmp", "line 2: to take"), ("'*.tmp'", "quotes"), ("# none", "no patterns")] {
        fs::write(cluster.path("rules.txt"), rules).unwrap();
        cluster.copy("--include-from rules.txt").fails(2, cause);
    }
    for rules in ["*.log\n*.tmp  # scratch", "*.log\nsub\\b.txt"] {
        fs::write(cluster.path("rules.txt"), rules).unwrap();
        cluster.copy("--delete --exclude-from rules.txt").fails(2, "rules.txt: line 2");
    }
    let utf16: Vec<u8> = "docs/d.txt\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (list, cause) in [(&utf16[..], "UTF-16"), (b"a.jpg\n./\n", "would take the whole source")] {
        fs::write(cluster.path("hq-root/odd"), list).unwrap();
        cluster.copy("--files-from hq-root/odd").fails(2, cause);
        cluster.copy("--source-list /odd").fails(2, cause);
    }
    cluster.copy("--exclude [a").fails(2, "is not a glob");
    cluster.copy("--source-list /list --delete").fails(2, "cannot go with deletion");
    cluster.copy("--source-list /nothing").fails(3, "the file list /nothing");
    cluster.tenant("copy hq:/data/a.jpg aidc:/0 --delete --wait").fails(2, "needs a directory");
    cluster.tenant("copy hq:/data/a.jpg aidc:/0/a.jpg --wait").fails(2, "goes into a directory");
}

#[test]
fn a_schedule_s_runs_have_its_options_and_its_list() {
    let cluster = Cluster::direct(1000);
    write_all(&cluster.path("hq-root/data"), &["in/a", "in/b.tmp", "out"]);
    fs::write(cluster.path("list.txt"), "in").unwrap();
    let line = "schedule hq:/data aidc:/data --files-from list.txt --exclude *.tmp -q --cron";
    let id = run(cluster.command("acme.context", line).arg("*/5 * * * * *")).exits(0).stdout;
    wait_until("a run", || cluster.events(&id).contains("has succeeded"));
    assert_eq!(files_below(&cluster.path("aidc-root/data")), ["in/a"]);
    assert_eq!(cluster.admin(&format!("show {id} --json")).json()["options"], json!(null));
}

#[test]
fn deletion_is_asked_for_capped_and_spares_what_the_filters_leave() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    let extras = ["dir/extra", "gone/deep/extra", "kept/x.log"];
    write_all(&source, &["dir/file"]);
    write_all(&copy, &extras);
    std::os::unix::fs::symlink("../../hq-root/data", copy.join("link")).unwrap();
    let flags = "--delete --exclude *.log";

    let dry = cluster.copy(&format!("{flags} --dry-run")).exits(0).json();
    assert_eq!(
        cluster.with_result(&dry, "would_delete"),
        ["dir/extra", "gone", "gone/deep", "gone/deep/extra", "link"]
    );
    let capped = cluster.copy(&format!("{flags} --max-delete 4")).exits(6).json();
    assert_contains(&capped["problems"], "5 would be deleted, and --max-delete is 4");
    assert_eq!(files_below(&copy), ["dir/extra", "dir/file", "gone/deep/extra", "kept/x.log", "link"]);

    assert_eq!(cluster.copy(flags).exits(0).json()["files_deleted"], 5);
    assert_eq!(
        (files_below(&copy), names_in(&copy)),
        (vec!["dir/file".into(), "kept/x.log".into()], vec!["dir".into(), "kept".into()])
    );
    assert_eq!(files_below(&source), ["dir/file"]);

    fs::remove_file(source.join("dir/file")).unwrap();
    cluster.copy("--delete").fails(2, "--allow-empty-source");
    assert_eq!(files_below(&copy).len(), 2);
    cluster.copy("--delete --allow-empty-source").exits(0);
    assert_same_tree(&source, &copy);
}

#[test]
fn deletion_comes_after_the_last_byte_and_spares_what_has_changed_since_the_scan() {
    let cluster = Cluster::direct(100);
    let copy = cluster.path("aidc-root/data");
    write_dataset(&cluster.path("hq-root/data"), 30);
    write_all(&copy, &["extra", "revived"]);
    let id = cluster.submit("--delete --max-rate 10Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    assert!(copy.join("extra").exists());
    fs::write(copy.join("revived"), "somebody needs this").unwrap();
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.tenant(&format!("wait {id}")).exits(0);
    assert_eq!(names_in(&copy), ["part-0", "part-1", "part-2", "revived"]);
}

#[test]
fn an_atomic_copy_appears_whole_or_not_at_all() {
    let mut cluster = Cluster::direct(200);
    let (source, root) = (cluster.path("hq-root/data"), cluster.path("aidc-root"));
    write_dataset(&source, 30);
    let slow = "--atomic --max-rate 10Mbit/s";
    let copied_some =
        |cluster: &Cluster, id: &str| cluster.wait_for_transfer(id, "a file", |it| it["files"]["copied"] != 0);

    let cancelled = cluster.submit(slow);
    copied_some(&cluster, &cancelled);
    cluster.tenant(&format!("cancel {cancelled}")).exits(0);
    wait_until("the clean-up", || names_in(&root).is_empty());

    let id = cluster.submit(slow);
    copied_some(&cluster, &id);
    cluster.agent("aidc").kill();
    assert!(!root.join("data").exists());
    cluster.start_agent("aidc", "");
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    assert_eq!(cluster.finish(&id)["files"]["copied"], 30);
    assert_eq!(names_in(&root), ["data"]);
    assert_eq!(cluster.copy("--atomic").exits(0).json()["files"]["unchanged"], 30);

    fs::write(cluster.path("list.txt"), "part-0\nmisspelt").unwrap();
    cluster
        .tenant("copy hq:/data aidc:/new --atomic --files-from list.txt --wait")
        .fails(1, "the atomic copy is not made");
    set_time(&source.join("part-0/0"), SystemTime::UNIX_EPOCH);
    for (flags, code) in [("--min-age 10m", 1), ("--include *.nothing", 2)] {
        for dry in ["--dry-run", ""] {
            cluster
                .tenant(&format!("copy hq:/data aidc:/new --atomic --wait {flags} {dry}"))
                .fails(code, "the atomic copy is not made");
        }
    }
    assert_eq!(names_in(&root), ["data"]);
}

#[test]
fn two_transfers_into_one_directory_never_mix_their_files() {
    let cluster = Cluster::direct(400);
    let sources = ["one", "two"].map(|name| cluster.path("hq-root").join(name));
    sources.iter().for_each(|source| write_dataset(source, 20));
    let ids =
        ["one", "two"].map(|name| cluster.tenant(&format!("copy hq:/{name} aidc:/data --delete -q")).exits(0).stdout);
    ids.iter().for_each(|id| drop(cluster.tenant(&format!("wait {id}")).exits(0)));
    let copy = cluster.path("aidc-root/data");
    assert_eq!(files_below(&copy), files_below(&sources[0]));
    for name in files_below(&copy) {
        let arrived = fs::read(copy.join(&name)).unwrap();
        assert!(sources.iter().any(|source| fs::read(source.join(&name)).unwrap() == arrived), "{name}");
    }
}
