//! Where object stores differ. What AWS and MinIO do is emulated by a proxy in front of SeaweedFS.

mod proxy;

use std::{fs, sync::Arc};

use serde_json::Value;

use self::proxy::{Act, BACKSLASH, Proxy};
use crate::support::*;

/// Enough for two parts.
const LARGE: u64 = 9 << 20;

struct Rig {
    cluster: Cluster,
    store: ObjectStore,
    proxy: Arc<Proxy>,
}

impl Rig {
    /// `aidc` has the bucket.
    fn new(environment: &[(&'static str, &str)]) -> Self {
        let cluster = Cluster::direct(1000);
        let store = ObjectStore::start(cluster.address(50));
        let mut rig = Self { proxy: Proxy::start(&cluster, &store), cluster, store };
        rig.restart(environment);
        rig
    }

    fn restart(&mut self, environment: &[(&'static str, &str)]) {
        let gateway = Gateway::new("aidc", 0).on(&self.store).with_variable("AWS_ENDPOINT_URL", &self.proxy.url);
        let gateway = environment.iter().fold(gateway, |gateway, (name, value)| gateway.with_variable(name, value));
        self.cluster.start_gateway(&gateway);
    }

    /// As another tool would.
    fn put(&self, key: &str, contents: &str) {
        fs::write(self.cluster.path("object"), contents).unwrap();
        self.store.put(&format!("aidc/{key}"), &self.cluster.path("object"));
    }

    fn write(&self, path: &str, size: u64) {
        write_noise(&self.cluster.path("hq-root").join(path), size);
    }

    fn copy(&self, line: &str) -> Ran {
        self.cluster.tenant(&format!("copy {line} --wait --timeout 90s --json"))
    }

    #[track_caller]
    fn comes_back(&self, directory: &str) {
        self.copy(&format!("aidc:/{directory} hq:/{directory}-back")).exits(0);
        let [source, back] = ["", "-back"].map(|end| self.cluster.path(&format!("hq-root/{directory}{end}")));
        assert_same_tree(&source, &back);
    }
}

#[track_caller]
fn assert_only_problem(transfer: &Value, path: &str, reason: &str) {
    let [problem] = &transfer["problems"].as_array().unwrap()[..] else { panic!("{transfer:#}") };
    assert_eq!(problem["path"], path);
    assert_contains(&problem["reason"], reason);
}

#[test]
fn a_name_that_the_store_would_change_or_hide_is_escaped_or_fails() {
    let rig = Rig::new(&[]);
    ["data/a\\b", "data/d\\e/f", "data/x\\y", "data/x/y"]
        .into_iter()
        .zip(1..)
        .for_each(|(it, size)| rig.write(it, size));
    // Where SeaweedFS has put the first of them, if it was sent as it is.
    rig.put("data/a/b", "1");
    assert_eq!(rig.copy("hq:/data aidc:/data --delete").exits(0).json()["files"]["copied"], 4);
    let again = rig.copy("hq:/data aidc:/data --delete").exits(0).json();
    assert_eq!((&again["files"]["unchanged"], &again["files_deleted"]), (&4.into(), &0.into()));
    assert_eq!(rig.store.keys("aidc/data/"), ["a‛5Cb", "d‛5Ce/f", "x/y", "x‛5Cy"].map(|it| format!("aidc/data/{it}")));
    rig.comes_back("data");

    rig.write("hidden/model.versions/1", 1);
    for _ in 0..2 {
        assert_only_problem(&rig.copy("hq:/hidden aidc:/hidden").exits(6).json(), "model.versions/1", "hides");
    }
}

#[test]
fn a_backslash_stays_in_a_key_that_has_one_already() {
    let rig = Rig::new(&[]);
    rig.proxy.behave(|_| Act::KeepBackslashes);
    let stored = |key: &str| key.replace('\\', BACKSLASH.1);
    ["old/a\\b", "old/d\\e/f"].into_iter().for_each(|key| rig.put(&stored(key), key));
    let keys = rig.store.keys("aidc/old/");
    rig.copy("aidc:/old hq:/old").exits(0);
    rig.copy("aidc:/old/d\\e hq:/part").exits(0);
    for (path, contents) in [("old/a\\b", "old/a\\b"), ("old/d\\e/f", "old/d\\e/f"), ("part/f", "old/d\\e/f")] {
        assert_eq!(fs::read_to_string(rig.cluster.path("hq-root").join(path)).unwrap(), contents);
    }

    rig.write("old/a\\b", 100);
    let mirror = rig.copy("hq:/old aidc:/old --delete").exits(0).json();
    assert_eq!([&mirror["files"]["copied"], &mirror["files"]["unchanged"], &mirror["files_deleted"]], [1, 1, 0]);
    assert_eq!(rig.store.keys("aidc/old/"), keys);
    assert!(keys[0].contains(BACKSLASH.0));
    rig.comes_back("old");

    rig.put("old/a%E2%80%9B5Cb", "the same name");
    assert_contains(&rig.copy("aidc:/old hq:/twice").exits(6).json()["problems"], "this name twice");
}

#[test]
fn what_cannot_be_read_from_a_bucket_is_named_at_the_scan() {
    let rig = Rig::new(&[]);
    // SeaweedFS cannot hold an object `both` beside `both/x`, so the proxy answers for it.
    ["both/x", "cold/frozen", "cold/restored", "cold/tiered", "accents/a"]
        .into_iter()
        .for_each(|key| rig.put(key, "1"));
    rig.proxy.behave(|seen| match seen.target.strip_prefix("/bucket/aidc/").unwrap_or_default() {
        "both" => Act::Refuse(200, "an object"),
        "cold/frozen" | "cold/tiered" if seen.method == "GET" => Act::Refuse(403, "InvalidObjectState"),
        "cold/frozen" | "cold/restored" => Act::AddHeader("x-amz-storage-class", b"GLACIER"),
        "cold/tiered" => Act::AddHeader("x-amz-archive-status", b"ARCHIVE_ACCESS"),
        "accents/a" if seen.method == "GET" => Act::AddHeader("content-disposition", b"attachment; filename=caf\xe9"),
        "accents/a" => Act::AddHeader("x-amz-meta-author", "Zoë".as_bytes()),
        _ => Act::Pass,
    });

    assert_only_problem(&rig.copy("aidc:/both hq:/both").exits(6).json(), ".", "an object has this directory's path");
    assert_eq!(files_below(&rig.cluster.path("hq-root/both")), ["x"]);
    fs::write(rig.cluster.path("list.txt"), "both").unwrap();
    assert_only_problem(
        &rig.copy("aidc:/ hq:/listed --files-from list.txt").exits(6).json(),
        "both",
        "directory's path",
    );

    // A dry run reads nothing, so what it names was found by the scan.
    for flags in ["--dry-run", ""] {
        let cold = rig.copy(&format!("aidc:/cold hq:/cold {flags}")).json();
        assert_eq!(rig.cluster.with_result(&cold, "failed"), ["frozen", "tiered"]);
        assert_contains(&cold["problems"], "restore it first");
    }
    assert_eq!(files_below(&rig.cluster.path("hq-root/cold")), ["restored"]);

    rig.copy("aidc:/accents hq:/accents").exits(0);
    assert_eq!(fs::read(rig.cluster.path("hq-root/accents/a")).unwrap(), b"1");
}

#[test]
fn a_bucket_with_object_lock_whose_requester_pays_takes_any_key() {
    let mut rig = Rig::new(&[]);
    rig.proxy.behave(|seen| {
        let has = |name: &str| seen.headers.contains_key(name);
        if seen.headers.get("x-amz-request-payer").is_none_or(|payer| payer != "requester") {
            Act::Refuse(403, "AccessDenied")
        } else if seen.method == "PUT" && !has("content-md5") && !has("x-amz-checksum-sha256") {
            Act::Refuse(400, "InvalidRequest")
        } else if seen.is("POST", "?uploads") && !has("x-amz-checksum-algorithm") {
            // AWS would refuse the checksums of its parts.
            Act::Refuse(400, "InvalidRequest")
        } else {
            Act::Pass
        }
    });
    rig.restart(&[("AWS_REQUEST_PAYER", "requester")]);
    [("data/small", 10), ("data/SlowDown/InternalError", LARGE)].into_iter().for_each(|(it, size)| rig.write(it, size));
    rig.copy("hq:/data aidc:/data").exits(0);
    assert_eq!(rig.proxy.count("POST", "InternalError?uploadId"), 1);
    assert_eq!(rig.store.keys("aidc/"), ["aidc/data/SlowDown/InternalError", "aidc/data/small"]);
    rig.comes_back("data");
}

#[test]
fn a_request_that_stalls_is_repeated_and_no_upload_stays_open() {
    let mut rig = Rig::new(&[("SPANLEASE_S3_TIMEOUT", "2s")]);
    let once = |mut acts: Vec<(&'static str, &'static str, Act)>| {
        move |seen: &proxy::Seen| {
            let due = acts.iter().position(|(method, part, _)| seen.is(method, part));
            due.map_or(Act::Pass, |index| acts.remove(index).2)
        }
    };
    [("data/large", LARGE), ("data/small", 1000)].into_iter().for_each(|(path, size)| rig.write(path, size));
    rig.proxy.behave(once(vec![
        ("POST", "large?uploads", Act::LoseAnswer),
        ("PUT", "partNumber=2", Act::Stall),
        ("POST", "large?uploadId", Act::LoseAnswer),
        ("POST", "large?uploadId", Act::Refuse(404, "NoSuchUpload")),
        ("PUT", "/small", Act::LoseAnswer),
    ]));
    let transfer = rig.copy("hq:/data aidc:/data --no-clobber").exits(0).json();
    assert_eq!((&transfer["files"]["copied"], &transfer["resent_bytes"]), (&2.into(), &0.into()));
    assert!(rig.proxy.count("PUT", "partNumber=2") >= 2);
    wait_until("the clean-up", || rig.store.open_uploads() == 0 && rig.store.keys("aidc/").len() == 2);
    rig.proxy.behave(once(vec![("GET", "/large", Act::StallInBody)]));
    rig.comes_back("data");

    // A crash before the agent has heard the name of its upload.
    rig.restart(&[]);
    rig.proxy.behave(once(vec![("POST", "large?uploads", Act::LoseAnswer)]));
    let id = rig.cluster.tenant("copy hq:/data aidc:/crash -q").exits(0).stdout;
    wait_until("the upload", || rig.store.open_uploads() == 1);
    rig.cluster.agent("aidc").kill();
    rig.cluster.tenant(&format!("cancel {}", id.trim())).exits(0);
    rig.restart(&[]);
    wait_until("the clean-up", || rig.store.open_uploads() == 0 && rig.store.keys("aidc/crash/").is_empty());
}

#[test]
fn no_object_is_asked_about_where_a_listing_says_enough() {
    let rig = Rig::new(&[]);
    (0..40).for_each(|number| rig.write(&format!("data/shard-{number}"), 5000));
    std::os::unix::fs::symlink("shard-0", rig.cluster.path("hq-root/data/latest")).unwrap();
    let time = |path: &str| fs::metadata(rig.cluster.path(path)).unwrap().modified().unwrap();
    rig.put("data/shard-7", "an older one");

    rig.proxy.behave(|_| Act::Pass);
    assert_eq!(rig.copy("hq:/data aidc:/data").exits(0).json()["files"]["copied"], 41);
    // What a link leads to says when it may be placed.
    assert_eq!(rig.proxy.count("HEAD", "shard-"), rig.proxy.count("HEAD", "shard-7") + 1);
    assert!(rig.proxy.count("GET", "list-type") < 40, "{}", rig.proxy.count("GET", "list-type"));

    rig.proxy.behave(|_| Act::Pass);
    rig.comes_back("data");
    assert_eq!(rig.proxy.count("HEAD", "shard-"), 0);
    assert_eq!(time("hq-root/data-back/shard-1"), time("hq-root/data/shard-1"));
    assert!(rig.cluster.path("hq-root/data-back/latest").is_symlink());
    assert_eq!(rig.copy("aidc:/data hq:/data-back").exits(0).json()["files"]["unchanged"], 41);
}
