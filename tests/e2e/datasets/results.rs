//! `ls`, `verify` and `report`

use std::{
    ffi::OsStr,
    fs::{self, File},
    os::unix::{ffi::OsStrExt, fs::FileExt},
    process::Command,
};

use serde_json::{Value, json};

use crate::support::*;

const NAMES: [&[u8]; 7] =
    [b"-", b"=1+1", b"a\nb\x1b[2J", b"back\\slash", b"caf\xe9", b"comma, \"quote\" ", b"sub/large"];

fn with_odd_names() -> Cluster {
    let cluster = Cluster::direct(1000);
    for name in NAMES {
        let bytes = if name == b"sub/large" { 20_000_000 } else { 1000 };
        write_noise(&cluster.path("hq-root/data").join(OsStr::from_bytes(name)), bytes);
    }
    cluster
}

#[test]
fn a_report_has_every_file_and_passes_b3sum_and_steers_no_display() {
    let mut cluster = with_odd_names();
    let transfer = cluster.copy("").exits(0).json();
    let id = transfer["id"].as_str().unwrap();

    let sums =
        cluster.tenant(&format!("report {id} --format b3sum")).fails(0, "1 files have names that b3sum cannot check");
    fs::write(cluster.path("sums"), sums.stdout).unwrap();
    let check =
        || run(Command::new("b3sum").args(["--check", "../../sums"]).current_dir(cluster.path("aidc-root/data")));
    assert_eq!(check().exits(0).stdout.matches(": OK").count(), 6);
    fs::write(cluster.path("aidc-root/data/=1+1"), "other").unwrap();
    check().exits(1);

    let rows = cluster.report(&transfer);
    let latin = rows.iter().find(|row| row["path_base64"] == "Y2Fm6Q==").unwrap();
    let hash = blake3::hash(&fs::read(cluster.path("hq-root/data").join(OsStr::from_bytes(NAMES[4]))).unwrap());
    assert_eq!((rows.len(), &latin["blake3"], &latin["result"]), (7, &json!(hash.to_string()), &json!("copied")));

    let csv = cluster.tenant(&format!("report {id}")).exits(0).stdout;
    let paths: Vec<String> =
        csv::Reader::from_reader(csv.as_bytes()).records().map(|row| row.unwrap()[0].into()).collect();
    assert_eq!(
        paths,
        ["./-", "./=1+1", "a\\nb\\u{1b}[2J", "back\\slash", "caf\\xe9", "comma, \"quote\" ", "sub/large"]
    );

    cluster.admin(&format!("report {id}")).fails(4, "operators do not see");
    cluster.admin("ls hq:/data").fails(4, "operators do not see");
    cluster.admin("tenant create other --out other.context").exits(0);
    for line in [format!("report {id}"), "ls acme/hq:/data".into()] {
        run(&mut cluster.command("other.context", &line)).exits(3);
    }
    cluster.agents.remove("aidc");
    wait_until("the agent to be missed", || cluster.tenant(&format!("report {id}")).code == 5);
    cluster.start_agent("aidc", "");
    assert_eq!(cluster.report(&transfer), rows);
}

#[test]
fn verify_reads_both_sides_and_changes_nothing() {
    let mut cluster = with_odd_names();
    let copy = cluster.path("aidc-root/data");
    let id = cluster.copy("--exclude back*").exits(0).json()["id"].as_str().unwrap().to_owned();
    cluster.start_agent("aidc", "--read-only");
    let sound = cluster.tenant(&format!("verify {id} --json")).exits(0).json();
    assert_eq!((&sound["files"]["unchanged"], &sound["quote"]), (&json!(6), &json!(null)));
    assert!(cluster.report(&sound).iter().all(|row| row["blake3"].is_string()));

    let large = File::options().write(true).open(copy.join("sub/large")).unwrap();
    let time = large.metadata().unwrap().modified().unwrap();
    large.write_all_at(b"rot", 19_000_000).and(large.set_modified(time)).unwrap();
    fs::write(copy.join("extra"), "").unwrap();
    let verified = cluster.tenant("verify hq:/data aidc:/data --exact --json").fails(6, "3 of 8 files failed").json();
    assert_eq!(cluster.with_result(&verified, "failed"), ["back\\slash", "extra", "sub/large"]);
    assert_contains(&verified["problems"], "its contents differ");
    assert!(copy.join("extra").exists() && !copy.join("back\\slash").exists());
    cluster.tenant("verify hq:/misspelt aidc:/data").exits(3);
}

#[test]
fn a_transfer_with_a_list_of_files_is_verified_by_its_id() {
    let cluster = with_odd_names();
    fs::write(cluster.path("list"), "sub/large\n").unwrap();
    let id = cluster.copy("--files-from list").exits(0).json()["id"].as_str().unwrap().to_owned();
    assert_eq!(cluster.tenant(&format!("verify {id} --json")).exits(0).json()["files"]["unchanged"], 1);
    fs::write(cluster.path("aidc-root/data/sub/large"), "damaged").unwrap();
    cluster.tenant(&format!("verify {id}")).fails(6, "1 of 1 file");
    cluster.tenant(&format!("verify {id} --exclude x")).fails(2, "give it again with --files-from");
    let both =
        cluster.curl("acme.context", "POST", &format!("/v1/transfers/{id}/repeat?verify=true&dry_run=true"), &[]);
    assert_contains(both.1, "neither `dry_run` nor `max_delete`");
}

#[test]
fn a_verification_leaves_out_what_was_too_young_and_is_safe_to_ask_for_twice() {
    let cluster = with_odd_names();
    let id = cluster.copy("--min-age 1h").exits(0).json()["id"].as_str().unwrap().to_owned();
    let ask = |key: &str| {
        let (route, key) = (format!("/v1/transfers/{id}/repeat?verify=true"), format!("Idempotency-Key: {key}"));
        let answer: Value =
            serde_json::from_str(&cluster.curl("acme.context", "POST", &route, &["-H", &key]).1).unwrap();
        (answer["id"].clone(), answer["options"]["min_age_s"].as_u64().unwrap())
    };
    let first = ask("first");
    assert!(first.1 > 3600);
    let mut keys = 0..;
    wait_until("a later one to leave out more", || ask(&keys.next().unwrap().to_string()).1 > first.1);
    assert_eq!(ask("first"), first);
}

#[test]
fn ls_pages_through_a_large_directory_and_shows_names_inertly() {
    let cluster = with_odd_names();
    let names: Vec<String> = (0..4500).map(|index| format!("{index:0>250}")).collect();
    fs::create_dir(cluster.path("hq-root/many")).unwrap();
    names.iter().for_each(|name| drop(File::create(cluster.path("hq-root/many").join(name)).unwrap()));
    assert!(cluster.tenant("ls hq:/many -q").exits(0).stdout.lines().eq(&names));

    let shown = cluster.tenant("ls hq:/data -R").exits(0).stdout;
    for part in ["a\\nb\\u{1b}[2J", "sub/\n", "20000000", "sub/large"] {
        assert_contains(&shown, part);
    }
    let one = cluster.tenant("ls hq:/data/sub/large --json").exits(0).json();
    assert_eq!((&one[0]["path"], &one[0]["size_bytes"]), (&json!("large"), &json!(20_000_000)));
    assert_eq!(cluster.tenant("ls aidc:/ --json").exits(0).json(), json!([]));
    cluster.tenant("ls hq:/misspelt").exits(3);
    std::os::unix::fs::symlink("..", cluster.path("hq-root/out")).unwrap();
    cluster.tenant("ls hq:/out").exits(4);
}

#[test]
fn a_scan_shows_how_far_it_has_come() {
    let cluster = Cluster::direct(1000);
    let name = || (0..7).map(|_| format!("{:032x}", rand::random::<u128>())).collect::<String>();
    (0..3000).for_each(|_| write_noise(&cluster.path("hq-root/data").join(name()), 0));
    // At this rate the listing takes half a minute, since these names cannot be compressed much.
    let mut copy = cluster.command("acme.context", "copy hq:/data aidc:/data --max-rate 100kbit/s");
    let _waiting = Daemon::start(&mut copy, cluster.path("copy.log"));
    wait_until("a count", || {
        let listed = cluster.tenant("list --state scanning --json").exits(0).json();
        listed[0]["files"]["found"].as_u64() > Some(0)
    });
}

#[test]
fn a_listing_takes_a_fraction_of_its_names_bytes() {
    let cluster = Cluster::with_lab(&controlled(&["line hq aidc 250"]));
    (0..3000).for_each(|index| write_noise(&cluster.path(&format!("hq-root/data/{index:x<250}")), 0));
    assert_eq!(cluster.copy("--dry-run").exits(0).json()["files"]["found"], 3000);
    let carried = cluster.link("line").forward.carried_bytes;
    assert!(carried < 3000 * 250 / 3, "{carried}");
}
