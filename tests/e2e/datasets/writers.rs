//! Files that other programs are using, and files with several names.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::{FileExt, MetadataExt, PermissionsExt},
    process::Command,
};

use crate::support::*;

fn python(cluster: &Cluster, script: &str) -> Daemon {
    let mut command = Command::new("python3");
    let log = cluster.path(&format!("python-{}.log", rand::random::<u32>()));
    let mut program = Daemon::start(command.args(["-u", "-c", script]).current_dir(cluster.dir.path()), log);
    program.wait_for_log("ready", 1);
    program
}

#[test]
fn a_file_that_is_rewritten_through_a_memory_map_never_arrives_as_a_mix() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data/file"), cluster.path("aidc-root/data/file"));
    write_noise(&source, 40 << 20);
    // Both pages are dirty from the start, so no later write changes the file's times.
    let mut writer = python(
        &cluster,
        "import mmap, signal
file = open('hq-root/data/file', 'r+b')
pages = mmap.mmap(file.fileno(), 0)
pages[:3] = pages[-3:] = b'old'
def rewrite(*_):
    pages[:3] = pages[-3:] = b'new'
    print('rewritten')
signal.signal(signal.SIGUSR1, rewrite)
print('ready')
while True: signal.pause()",
    );
    let id = cluster.submit("--max-rate 5Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    writer.signal(rustix::process::Signal::USR1);
    writer.wait_for_log("rewritten", 1);
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);
    assert!(fs::read(copy).unwrap().starts_with(b"new"));
}

#[test]
fn a_file_under_a_write_lease_is_waited_for() {
    let cluster = Cluster::direct(1000);
    write_noise(&cluster.path("hq-root/data/file"), 1000);
    // Like a file server, it writes what its client had cached before it lets go.
    let _server = python(
        &cluster,
        "import fcntl, os, signal, time
file = os.open('hq-root/data/file', os.O_RDWR)
def flush(*_):
    time.sleep(0.3)
    os.write(file, b'cached')
    fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_UNLCK)
signal.signal(signal.SIGIO, flush)
fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
print('ready')
while True: signal.pause()",
    );
    cluster.copy("").exits(0);
    assert!(fs::read(cluster.path("aidc-root/data/file")).unwrap().starts_with(b"cached"));
}

#[test]
fn an_update_spares_a_file_that_is_edited_after_the_scan() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    write_noise(&copy.join("z-edited"), 10);
    File::open(copy.join("z-edited")).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    [("large", 5_000_000), ("z-edited", 20), ("z-new", 20)]
        .iter()
        .for_each(|(name, size)| write_noise(&source.join(name), *size));
    let id = cluster.submit("--update --max-rate 1Mbit/s");
    cluster.wait_for_bytes(&id, 1);
    ["z-edited", "z-new"].iter().for_each(|name| fs::write(copy.join(name), "an edit").unwrap());
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    let transfer = cluster.tenant(&format!("wait {id} --json")).exits(0).json();
    assert_eq!(cluster.with_result(&transfer, "skipped"), ["z-edited", "z-new"]);
    assert_eq!(["z-edited", "z-new"].map(|name| fs::read_to_string(copy.join(name)).unwrap()), ["an edit"; 2]);
}

#[test]
fn a_link_is_made_only_to_verified_bytes_and_a_mode_reaches_no_other_name() {
    let cluster = Cluster::direct(1000);
    let (source, copy) = (cluster.path("hq-root/data"), cluster.path("aidc-root/data"));
    (0..300).for_each(|index| write_noise(&source.join(format!("v2/{index}")), 1000));
    cluster.copy("").exits(0);
    let changed = File::options().write(true).open(source.join("v2/7")).unwrap();
    let time = changed.metadata().unwrap().modified().unwrap();
    changed.write_all_at(b"other", 0).and(changed.set_modified(time)).unwrap();
    run(Command::new("cp").args(["-al", "v2", "v10"]).current_dir(&source)).exits(0);
    assert_eq!(cluster.copy("").exits(0).json()["transferred_bytes"], 1000);
    assert_same_tree(&source, &copy);
    assert!(files_below(&copy).iter().all(|name| fs::metadata(copy.join(name)).unwrap().nlink() == 2));

    run(Command::new("cp").args(["-p", "--remove-destination"]).args([copy.join("v2/0"), source.join("v10/0")]))
        .exits(0);
    fs::set_permissions(source.join("v10/0"), Permissions::from_mode(0o600)).unwrap();
    for copied in [1, 0] {
        assert_eq!(cluster.copy("").exits(0).json()["files"]["copied"], copied);
        assert_eq!(["v10/0", "v2/0"].map(|name| fs::metadata(copy.join(name)).unwrap().mode() & 0o777), [0o600, 0o644]);
    }
}

#[test]
fn a_mirror_never_deletes_its_own_source() {
    let mut cluster = Cluster::direct(1000);
    cluster.start_gateway(&Gateway::new("aidc", 0).with_root("hq-root"));
    write_noise(&cluster.path("hq-root/p/raw/only"), 10);
    cluster.tenant("copy hq:/p/raw aidc:/p --delete --wait").fails(2, "share their storage");
    assert_eq!(files_below(&cluster.path("hq-root")), ["p/raw/only"]);
}

#[test]
fn a_mirror_deletes_nothing_where_a_copy_is_arriving_by_another_path() {
    let cluster = Cluster::direct(1000);
    write_dataset(&cluster.path("hq-root/data"), 10);
    ["hq-root/other/file", "hq-root/back/data/old"].iter().for_each(|name| write_noise(&cluster.path(name), 10));
    fs::create_dir_all(cluster.path("aidc-root/real/data")).unwrap();
    std::os::unix::fs::symlink("real/data", cluster.path("aidc-root/data")).unwrap();
    let id = cluster.submit("--max-rate 5Mbit/s");
    cluster.wait_for_transfer(&id, "a file", |it| it["files"]["copied"] != 0);
    cluster.tenant(&format!("pause {id}")).exits(0);
    for ends in ["hq:/other aidc:/real", "aidc:/real hq:/back"] {
        let mirror = cluster.tenant(&format!("copy {ends} --delete --wait --json")).exits(6).json();
        assert_contains(&mirror["problems"], "another transfer is writing in it");
        assert_eq!(mirror["files_deleted"], 0);
    }
    cluster.tenant(&format!("cancel {id}")).exits(0);
    cluster.wait_for_release(&id);
    wait_until("the clean-up", || {
        !files_below(&cluster.path("aidc-root/real")).iter().any(|it| it.contains(".spanlease-"))
    });
    cluster.tenant("copy hq:/other aidc:/real --delete --wait").exits(0);
}
