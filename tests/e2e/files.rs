//! What arrives, and what must not be touched.

use std::{
    ffi::OsStr,
    fs::{self, File, Permissions},
    os::unix::{
        ffi::OsStrExt,
        fs::{FileExt, MetadataExt, PermissionsExt, symlink},
    },
    process::Command,
    time::{Duration, UNIX_EPOCH},
};

use serde_json::json;

use crate::support::*;

const COPY: &str = "copy hq:/data aidc:/data --wait --json";

#[test]
fn names_modes_times_and_links_arrive_as_they_are_and_a_second_run_copies_nothing() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    let longest = "x".repeat(255);
    let names: [&[u8]; 7] = [
        b"caf\xe9",
        "caf\u{e9}".as_bytes(),
        "cafe\u{301}".as_bytes(),
        b"a\nb\x1b[2J",
        b"-rf",
        b"=1+1 <b>",
        longest.as_bytes(),
    ];
    names.iter().for_each(|name| write_noise(&source.join(OsStr::from_bytes(name)), 1000));
    for (name, bytes) in [("empty", 0), ("locked/inner/file", 3_000_001), ("setuid", 10), ("old", 1)] {
        write_noise(&source.join(name), bytes);
    }
    fs::create_dir(source.join("nothing")).unwrap();
    for (target, name) in [("/etc/passwd", "absolute"), ("loop", "loop"), ("locked", "to-dir")] {
        symlink(target, source.join(name)).unwrap();
    }
    File::open(source.join("old")).unwrap().set_modified(UNIX_EPOCH - Duration::new(86_400, 123_456_789)).unwrap();
    for (name, mode) in [("setuid", 0o6755), ("locked/inner", 0o555), ("locked", 0o500)] {
        fs::set_permissions(source.join(name), Permissions::from_mode(mode)).unwrap();
    }

    assert_eq!(cluster.tenant(COPY).exits(0).json()["files"]["copied"], 14);
    assert_same_tree(&source, &copy);
    for name in ["old", "locked", "locked/inner", "locked/inner/file", "nothing", "loop"] {
        let [a, b] = [&source, &copy].map(|dir| fs::symlink_metadata(dir.join(name)).unwrap());
        assert_eq!((a.mode(), a.modified().unwrap()), (b.mode(), b.modified().unwrap()), "{name}");
    }
    assert_eq!(fs::metadata(copy.join("setuid")).unwrap().mode() & 0o7777, 0o755);

    let again = cluster.tenant("copy hq:/data/ aidc:/data/ --within 1s --wait --json").exits(0).json();
    assert_eq!((&again["files"]["unchanged"], &again["transferred_bytes"]), (&json!(14), &json!(0)));
    fs::write(source.join("locked/inner/file"), "changed").and(fs::write(copy.join("extra"), "kept")).unwrap();
    assert_eq!(cluster.tenant(COPY).exits(0).json()["files"]["copied"], 1);
    assert_eq!(
        [copy.join("locked/inner/file"), copy.join("extra")].map(|path| fs::read_to_string(path).unwrap()),
        ["changed", "kept"]
    );

    cluster.tenant("copy hq:/data/old aidc:/single/dir --wait").exits(0);
    assert_eq!(names_in(&cluster.path("aidc-root/single/dir")), ["old"]);
    run(Command::new("chmod").args(["-R", "u+w"]).args([source, copy])).exits(0);
}

#[test]
fn nothing_outside_the_root_is_read_or_written() {
    let cluster = Cluster::direct(1000);
    write_noise(&cluster.path("outside/secret"), 10);
    write_noise(&cluster.path("hq-root/data/x/f"), 10);
    write_noise(&cluster.path("hq-root/data/g"), 10);
    fs::create_dir(cluster.path("aidc-root/data")).unwrap();
    for (target, link) in [
        ("../../outside", "aidc-root/data/x"),
        ("../../outside/secret", "aidc-root/data/g"),
        ("../outside", "aidc-root/out"),
        ("../outside", "hq-root/out"),
    ] {
        symlink(target, cluster.path(link)).unwrap();
    }
    let before = fs::read(cluster.path("outside/secret")).unwrap();

    assert_eq!(cluster.tenant(COPY).exits(6).json()["files"]["copied"], 0);
    cluster.tenant("copy hq:/data aidc:/out/new --wait").exits(4);
    cluster.tenant("copy hq:/out aidc:/stolen --wait").exits(4);
    cluster.tenant("copy hq:/out/secret aidc:/stolen --wait").exits(4);
    assert_eq!(
        (names_in(&cluster.path("outside")), fs::read(cluster.path("outside/secret")).unwrap()),
        (vec!["secret".to_owned()], before)
    );
    assert!(!cluster.path("aidc-root/stolen").exists());
}

#[test]
fn an_agent_s_own_directory_is_out_of_bounds_even_inside_its_root() {
    let mut cluster = Cluster::direct(1000);
    cluster.agents.remove("hq");
    fs::rename(cluster.path("hq-agent"), cluster.path("hq-root/state"))
        .and(symlink("hq-root/state", cluster.path("hq-agent")))
        .unwrap();
    cluster.start_agent("hq", "");
    for (from, code) in [("/", 6), ("/state", 4), ("/state/agent.json", 4)] {
        cluster.tenant(&format!("copy hq:{from} aidc:/stolen --wait")).exits(code);
    }
    assert_eq!(files_below(&cluster.path("aidc-root/stolen")), [""; 0]);
}

#[test]
fn a_conflict_or_special_file_affects_only_itself_and_is_shown_inertly() {
    let cluster = Cluster::direct(1000);
    write_noise(&cluster.path("hq-root/data/fine"), 10);
    write_noise(&cluster.path("hq-root/data/clash\x1b[31m"), 10);
    write_noise(&cluster.path("aidc-root/data/clash\x1b[31m/precious"), 10);
    run(Command::new("mkfifo").arg(cluster.path("hq-root/data/pipe"))).exits(0);

    let transfer = cluster.tenant(COPY).fails(6, "1 of 3 files failed").json();
    assert_eq!(transfer["files"], json!({"found": 3, "copied": 1, "unchanged": 0, "skipped": 1, "failed": 1}));
    assert!(cluster.path("aidc-root/data/clash\x1b[31m/precious").exists());
    let shown = cluster.tenant(&format!("show {}", transfer["id"].as_str().unwrap())).stdout;
    assert_contains(&shown, "clash\\u{1b}[31m: the destination has a directory where the source has a file");
    assert!(!shown.contains('\x1b'));
}

#[test]
fn files_that_change_in_flight_arrive_as_one_version_or_fail_alone() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    let open = |name: &str| File::options().write(true).open(source.join(name)).unwrap();
    let changes: [fn(File) -> std::io::Result<()>; 3] = [
        |file| file.write_all_at(b"appended", 60_000_000),
        |file| file.write_all_at(b"other first bytes", 0),
        |file| file.set_len(50_000_000),
    ];
    for change in changes {
        write_noise(&source.join("file"), 60_000_000);
        let id = cluster.submit("--max-rate 10Mbit/s");
        cluster.wait_for_bytes(&id, 1);
        assert!(!copy.join("file").exists());
        change(open("file")).unwrap();
        cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
        assert_ne!(cluster.finish(&id)["resent_bytes"], 0);
        fs::remove_file(copy.join("file")).unwrap();
    }

    ["gone", "steady"].iter().for_each(|name| write_noise(&source.join(name), 5_000_000));
    let id = cluster.submit("--max-rate 10Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    fs::remove_file(source.join("gone")).unwrap();
    let (restless, mut waiting) =
        (open("file"), cluster.command("acme.context", &format!("wait {id} -q")).spawn().unwrap());
    // It is larger than all that the agents can buffer, so at this rate no try can end between two changes.
    cluster.tenant(&format!("change {id} --max-rate 100Mbit/s")).exits(0);
    let status = wait_for("the end", || restless.write_all_at(b"again", 0).and(waiting.try_wait()).unwrap());
    assert_eq!((status.code(), names_in(&copy)), (Some(6), vec!["steady".into()]));
    assert_contains(&cluster.show(&id)["problems"], "it changed each of the 3 times");
}

#[test]
fn holes_are_neither_sent_nor_filled_and_hard_links_stay_one_file() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_noise(&source.join("links/0"), 1 << 20);
    (1..100).for_each(|name| fs::hard_link(source.join("links/0"), source.join(format!("links/{name}"))).unwrap());
    let sparse = File::create(source.join("sparse")).unwrap();
    sparse.write_all_at(&[7; 4096], 100 << 20).and(sparse.set_len(300 << 20)).unwrap();
    File::create(source.join("void")).unwrap().set_len(4 << 30).unwrap();

    let transfer = cluster.tenant(COPY).exits(0).json();
    assert_eq!((&transfer["files"]["copied"], &transfer["transferred_bytes"]), (&json!(102), &json!((1 << 20) + 4096)));
    ["links", "sparse"].iter().for_each(|name| assert_same_tree(&source.join(name), &copy.join(name)));
    let [sparse, void, linked] = ["sparse", "void", "links/57"].map(|name| fs::metadata(copy.join(name)).unwrap());
    assert!(sparse.blocks() + void.blocks() < 200 && void.len() == 4 << 30 && linked.nlink() == 100);

    fs::hard_link(source.join("links/0"), source.join("links/new")).unwrap();
    assert_eq!(cluster.tenant(COPY).exits(0).json()["transferred_bytes"], 0);
    assert_eq!(fs::metadata(copy.join("links/new")).unwrap().nlink(), 101);
}

#[test]
fn a_tree_of_many_files_needs_few_descriptors() {
    let mut cluster = Cluster::direct(1000);
    for name in ["hq", "aidc"] {
        let agent = cluster.agent_command(name, "");
        let mut limited = Command::new("prlimit");
        limited.arg("--nofile=256:256").arg(BINARY).args(agent.get_args()).current_dir(cluster.dir.path());
        cluster.start_agent_as(name, limited);
    }
    (0..3000).for_each(|index| write_noise(&cluster.path(&format!("hq-root/data/{}/{index}", index % 600)), 100));
    // Enough in one directory for its names to be sorted through a file.
    (0..4000).for_each(|index| write_noise(&cluster.path(&format!("hq-root/data/flat/{index:0>200}")), 0));
    assert_eq!(cluster.finish(&cluster.submit("--delete"))["files"]["copied"], 7000);
}

#[test]
fn an_unreadable_file_or_directory_makes_the_transfer_partial_and_nothing_is_deleted() {
    let mut cluster = Cluster::direct(1000);
    for name in ["open", "shut", "closed/inner"] {
        write_noise(&cluster.path("hq-root/data").join(name), 10);
    }
    if rustix::process::geteuid().is_root() {
        cluster.start_agent_as_nobody("hq");
    }
    let set_mode = |mode| {
        ["shut", "closed"].map(|name| {
            fs::set_permissions(cluster.path("hq-root/data").join(name), Permissions::from_mode(mode)).unwrap()
        })
    };
    set_mode(0);
    ["closed/inner", "extra"].iter().for_each(|name| write_noise(&cluster.path("aidc-root/data").join(name), 10));
    let transfer = cluster.copy("--delete").exits(6).json();
    set_mode(0o700);
    assert_eq!(files_below(&cluster.path("aidc-root/data")), ["closed/inner", "extra", "open"]);
    assert_eq!(transfer["files"], json!({"found": 3, "copied": 1, "unchanged": 0, "skipped": 0, "failed": 2}));
    assert_contains(&transfer["problems"], "at the source: Permission denied");
}
