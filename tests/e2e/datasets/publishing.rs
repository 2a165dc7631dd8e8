//! `--atomic` again and again, with `--replace`, `--keep` and `--latest`.

use std::{
    fs, io,
    os::unix::fs::symlink,
    path::Path,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use crate::support::*;

const SHARDS: usize = 40;

/// Every shard holds the step's number.
fn write_checkpoint(cluster: &Cluster, step: usize) {
    let dir = cluster.path("hq-root/data");
    fs::create_dir_all(&dir).unwrap();
    (0..SHARDS).for_each(|shard| {
        fs::write(dir.join(format!("shard-{shard}")), format!("{step:9}").repeat(500 + step)).unwrap()
    });
}

fn publish(cluster: &Cluster, to: &str, flags: &str) -> Ran {
    cluster.tenant(&format!("copy hq:/data aidc:/{to} --atomic --wait --timeout 90s --json {flags}"))
}

fn visible(dir: &Path) -> Vec<String> {
    names_in(dir).into_iter().filter(|name| !name.starts_with('.')).collect()
}

/// Opens a directory once, as a loader would, and returns the step that it holds.
fn load(path: &Path) -> io::Result<String> {
    let dir = cap_std::fs::Dir::open_ambient_dir(path, cap_std::ambient_authority())?;
    let mut steps = Vec::new();
    for entry in dir.entries()? {
        steps.push(dir.read_to_string(entry?.file_name())?[..9].trim().to_owned());
    }
    assert!(steps.len() == SHARDS && steps.iter().all(|step| *step == steps[0]), "{steps:?}");
    Ok(steps.remove(0))
}

/// Loads `path` without a pause while `work` runs, and returns each step that it has seen.
fn with_reader(path: &Path, work: impl FnOnce()) -> Vec<String> {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Relaxed);
        }
    }
    let done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            let mut seen = Vec::new();
            while !done.load(Relaxed) {
                seen.push(load(path).unwrap());
                seen.dedup();
                std::thread::yield_now();
            }
            seen
        });
        let stop = Stop(&done);
        work();
        drop(stop);
        reader.join().unwrap()
    })
}

#[test]
fn a_reader_of_latest_sees_each_checkpoint_whole_while_only_published_ones_are_pruned() {
    let cluster = Cluster::direct(1000);
    let (runs, flags) = (cluster.path("aidc-root/runs"), "--keep 2 --latest");
    let step = |step: usize| {
        write_checkpoint(&cluster, step);
        publish(&cluster, &format!("runs/step-{step}"), flags).exits(0).json()
    };
    write_noise(&runs.join("by-hand/file"), 10);
    step(8);
    let seen = with_reader(&runs.join("latest"), || (9..=11).for_each(|number| drop(step(number))));
    assert_eq!(seen, ["8", "9", "10", "11"]);
    assert_eq!(visible(&runs), ["by-hand", "latest", "step-10", "step-11"]);

    let again = publish(&cluster, "runs/step-11", flags).exits(0).json();
    assert_eq!((&again["files"]["unchanged"], &again["files_deleted"]), (&SHARDS.into(), &0.into()));
    // A job that is retried late undoes nothing.
    cluster.tenant("copy aidc:/runs/step-10 hq:/step-10 --wait").exits(0);
    for flags in ["--keep 1 --latest", "--latest"] {
        let late = cluster.tenant(&format!("copy hq:/step-10 aidc:/runs/step-10 --atomic {flags} --wait"));
        assert_contains(format!("{}{}", late.stderr, late.stdout), "a newer version has been published since");
        late.exits(0);
        assert_eq!(load(&runs.join("latest")).unwrap(), "11");
    }
    write_checkpoint(&cluster, 12);
    publish(&cluster, "runs/step-11", flags).fails(2, "exists and differs: shard-0: its size differs");
    let preview = publish(&cluster, "runs/step-12", "--keep 2 --latest --dry-run").exits(0).json();
    assert_eq!(cluster.with_result(&preview, "would_delete"), ["../step-10"]);

    // One is linked to, and the other is somebody's own under a published name.
    symlink("step-10", runs.join("best")).and(fs::remove_dir_all(runs.join("step-11"))).unwrap();
    write_noise(&runs.join("step-11/mine"), 10);
    publish(&cluster, "runs/step-12", "--keep 1 --latest").fails(0, "a link beside it leads there");
    assert_eq!(visible(&runs), ["best", "by-hand", "latest", "step-10", "step-11", "step-12"]);
    fs::remove_file(runs.join("best")).unwrap();
    let last = publish(&cluster, "runs/step-12", "--keep 1").exits(0).json();
    assert_eq!(cluster.with_result(&last, "deleted"), ["../step-10"]);
    publish(&cluster, "runs/step-13", "--latest=by-hand").fails(2, "is not a symbolic link");
    assert_eq!(names_in(&runs).len(), 5, "only the ledger is hidden: {:?}", names_in(&runs));
}

#[test]
fn a_directory_is_swapped_in_one_step_and_with_the_guards_of_a_mirror() {
    let cluster = Cluster::direct(1000);
    let model = cluster.path("aidc-root/model");
    write_checkpoint(&cluster, 1);
    publish(&cluster, "model", "--replace").exits(0);
    let replace = |step| {
        write_checkpoint(&cluster, step);
        assert_eq!(publish(&cluster, "model", "--replace").exits(0).json()["files"]["copied"], SHARDS);
    };
    assert_eq!(with_reader(&model, || [2, 3].into_iter().for_each(replace)), ["1", "2", "3"]);
    assert_eq!(publish(&cluster, "model", "--replace").exits(0).json()["transferred_bytes"], 0);

    write_noise(&model.join("notes/mine"), 10);
    publish(&cluster, "model", "").fails(2, "notes: only the destination has it");
    publish(&cluster, "model", "--replace --max-delete 1").fails(2, "2 that the source lacks would be deleted");
    assert_eq!(publish(&cluster, "model", "--replace --dry-run").exits(0).json()["files_to_delete"], 2);
    assert!(model.join("notes/mine").exists());
    let swapped = publish(&cluster, "model", "--replace").exits(0).json();
    assert_eq!(cluster.with_result(&swapped, "deleted"), ["notes", "notes/mine"]);
    assert_eq!(names_in(&cluster.path("aidc-root")), ["model"]);

    symlink("model", cluster.path("aidc-root/alias")).unwrap();
    write_checkpoint(&cluster, 4);
    publish(&cluster, "alias", "--replace").fails(2, "it is a symbolic link or a mount point");
    if is_root("a mount in a directory that is replaced") {
        let _volume = Volume::mount(&model.join("scratch"), "1m");
        publish(&cluster, "model", "--replace").fails(2, "scratch: it is another file system");
    }
}

#[test]
fn a_source_on_the_same_storage_is_neither_replaced_nor_pruned() {
    let mut cluster = Cluster::direct(1000);
    cluster.start_gateway(&Gateway::new("aidc", 0).with_root("hq-root"));
    write_checkpoint(&cluster, 1);
    publish(&cluster, "runs/a", "--keep 1").exits(0);
    cluster.tenant("copy hq:/runs/a aidc:/runs/b --atomic --keep 1 --wait").fails(2, "share their storage");
    cluster.tenant("copy hq:/runs/a aidc:/runs --atomic --replace --wait").fails(2, "share their storage");
    assert_same_tree(&cluster.path("hq-root/data"), &cluster.path("hq-root/runs/a"));
}
