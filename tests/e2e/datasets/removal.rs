//! `spanlease rm`

use std::{os::unix::fs::symlink, process::Command};

use crate::support::*;

#[test]
fn rm_counts_first_asks_first_and_deletes_nothing_if_any_guard_objects() {
    let mut cluster = Cluster::direct(1000);
    let root = cluster.path("aidc-root");
    ["old/a", "old/sub/b", "kept/c", "one"].iter().for_each(|name| write_noise(&root.join(name), 100));
    symlink("../kept", root.join("old/link")).and(symlink("kept", root.join("alias"))).unwrap();
    let (before, rm) = (files_below(&root), |cluster: &Cluster, line: &str| cluster.tenant(&format!("rm aidc:{line}")));

    let preview = rm(&cluster, "/old --dry-run --json").exits(0).json();
    assert_eq!((&preview["found"], &preview["size_bytes"], &preview["deleted"]), (&5.into(), &200.into(), &0.into()));
    rm(&cluster, "/old").fails(2, "no terminal to ask at; add --yes");
    rm(&cluster, "/old --yes --max-delete 4").fails(2, "5 would be deleted, and --max-delete is 4");
    rm(&cluster, "/ --yes").fails(2, "the root itself");
    rm(&cluster, "/missing --yes").fails(3, "No such file");
    cluster.admin("rm acme/aidc:/old --yes").fails(4, "operators do not");
    if is_root("a mount in a directory that is removed") {
        let _volume = Volume::mount(&root.join("old/sub/scratch"), "1m");
        rm(&cluster, "/old --yes").fails(2, "old/sub/scratch: it is another file system");
    }
    let _ = std::fs::remove_file(cluster.path("aidc-agent/mounts.json"));
    write_dataset(&cluster.path("hq-root/data"), 5);
    let id = cluster.tenant("copy hq:/data aidc:/old/sub/new --max-rate 100kbit/s -q").id();
    rm(&cluster, "/old --yes").fails(2, &format!("transfer {id} reads or writes there"));
    cluster.tenant(&format!("cancel {id}")).exits(0);
    cluster.wait_for_release(&id);
    cluster.start_agent("aidc", "--read-only");
    rm(&cluster, "/old --yes").fails(4, "--read-only");
    cluster.start_agent("aidc", "");
    // `script` gives it a terminal.
    let answer = |answer: &str| {
        let line = format!("echo {answer} | script -qec '{BINARY} --context acme.context rm aidc:/old' /dev/null");
        run(Command::new("sh").args(["-c", &line]).current_dir(cluster.dir.path()))
    };
    assert_contains(answer("n").exits(9).stdout, "Delete these for good?");
    assert!(before.iter().all(|file| root.join(file).exists()));

    answer("y").exits(0);
    ["/alias", "/one"].iter().for_each(|path| drop(rm(&cluster, &format!("{path} --yes")).exits(0)));
    assert_eq!((names_in(&root), files_below(&root).len()), (vec!["kept".into()], 1));
}

#[test]
fn a_removal_that_was_given_up_on_is_not_made_when_the_agent_wakes() {
    let mut cluster = Cluster::direct(1000);
    write_noise(&cluster.path("aidc-root/old/a"), 100);
    cluster.agent("aidc").signal(rustix::process::Signal::STOP);
    cluster.tenant("rm aidc:/old --yes").fails(5, "so look at what is there");
    cluster.agent("aidc").signal(rustix::process::Signal::CONT);
    wait_until("the agent", || cluster.tenant("ls aidc:/").stdout.contains("old"));
    cluster.tenant("rm aidc:/old --dry-run").exits(0);
    assert!(cluster.path("aidc-root/old/a").exists());
}
