//! Removes a path at a user's request, with the guards of a mirror. It counts everything first, and then deletes.
//!
//! A directory in a file system is renamed away, and is then deleted like a transfer's staging, also after a crash.

use std::{
    io,
    sync::{Arc, mpsc},
    time::{Duration, Instant, SystemTime},
};

use spanlease_model::{
    RootedPath, Time,
    files::Removal,
    inert,
    problem::{Code, Failure},
    progress::{FileProblem, MAX_LISTED_PROBLEMS},
};
use spanlease_storage::{
    AttemptId, BatchRunner, CopyTarget, Destination, Entry, EntryKind, Lookahead, SpillFile, SpillWriter, TreePath,
    WriteOptions,
};
use uuid::Uuid;

use crate::{attempt::CopyContext, marker_names::MarkerNames};

/// The broker waits 15 s for an answer, so nothing is begun after this.
const COUNT_WITHIN: Duration = Duration::from_secs(8);
const DELETE_WITHIN: Duration = Duration::from_secs(11);
const LISTED_PATHS: usize = 20;
const BATCH: usize = 64;

/// All that is at and below `name`. Anything that could not go is an error.
fn find(
    context: &CopyContext,
    destination: &dyn Destination,
    name: &TreePath,
    began: Instant,
) -> io::Result<(Removal, SpillFile<Entry>, Option<Entry>)> {
    let (tree, mut entries, mut found) =
        (destination.tree(), SpillWriter::new(&context.storage.scratch)?, Removal::default());
    let mut take = |entry: Entry| {
        let about =
            |kind, why: &dyn std::fmt::Display| io::Error::new(kind, format!("{}: {why}", inert(&entry.path.0)));
        match &entry.kind {
            EntryKind::Prefix => return Ok(true),
            EntryKind::Unreadable(reason) => return Err(about(io::ErrorKind::Other, reason)),
            _ if entry.file_id.is_volume => {
                return Err(about(io::ErrorKind::Unsupported, &"it is another file system"));
            }
            _ if began.elapsed() > COUNT_WITHIN => {
                let why = format!(
                    "it holds more than the {} entries that there was time to count; remove it in parts",
                    found.found
                );
                return Err(io::Error::new(io::ErrorKind::Unsupported, why));
            }
            _ => destination.check_writable(&entry.path).map_err(|error| about(error.kind(), &error))?,
        }
        (found.found, found.size_bytes) = (found.found + 1, found.size_bytes.saturating_add(entry.size()));
        if found.paths.len() < LISTED_PATHS {
            found.paths.push(inert(&entry.path.0));
        }
        entries.push(&entry).map(|()| true)
    };
    let top = tree.stat(name)?;
    top.iter().try_for_each(|top| take(top.clone()).map(drop))?;
    if top.as_ref().is_some_and(Entry::is_directory) || tree.has_prefix(name)? {
        tree.walk(name, &mut take)??;
    }
    if found.found == 0 {
        return Err(io::Error::new(io::ErrorKind::NotFound, "No such file or directory"));
    }
    Ok((found, entries.finish()?, top))
}

/// Returns whether all of its space is free by the time of the answer.
fn remove_directory(context: &Arc<CopyContext>, copy_target: CopyTarget, began: Instant) -> io::Result<bool> {
    let _active = context.staging_registry.mark_active(copy_target.task);
    context.staging_registry.register(&copy_target)?;
    context.storage.versions(&copy_target)?.retire_destination()?;
    let ((done, answer), context) = (mpsc::channel(), context.clone());
    let delete = move || {
        let _active = context.staging_registry.mark_active(copy_target.task);
        let _ = done.send(context.staging_registry.remove(copy_target.task, &context.storage));
    };
    let _ = std::thread::Builder::new().name("remove".into()).spawn(delete);
    Ok(answer.recv_timeout(DELETE_WITHIN.saturating_sub(began.elapsed())) == Ok(true))
}

/// Markers go first, so that none is left to vouch for what has gone.
fn remove_each(
    destination: &dyn Destination,
    entries: &SpillFile<Entry>,
    removal: &mut Removal,
    began: Instant,
) -> io::Result<()> {
    let staging = destination.begin(WriteOptions::default())?;
    let (mut runner, names) = (BatchRunner::of(staging.tree()), MarkerNames::usual());
    for markers in [true, false] {
        let is_due = |entry: &io::Result<Entry>| entry.as_ref().map_or(true, |it| names.is_marker(it) == markers);
        let mut due = Lookahead::new(entries.read().filter(is_due));
        while due.peek()?.is_some() && began.elapsed() < DELETE_WITHIN {
            let batch = due.batch(BATCH, 1, |_| 0)?;
            for (entry, removed) in batch.iter().zip(runner.map(&batch, |entry| staging.remove(entry))) {
                let reason = match removed {
                    Ok(true) => {
                        removal.deleted += 1;
                        continue;
                    }
                    Ok(false) => "it has changed since it was counted".into(),
                    Err(error) => inert(error.to_string()),
                };
                removal.failed += 1;
                if removal.problems.len() < MAX_LISTED_PROBLEMS {
                    removal.problems.push(FileProblem { path: inert(&entry.path.0), skipped: false, reason });
                }
            }
        }
    }
    removal.remaining = removal.found - removal.deleted - removal.failed;
    staging.sync_directories()
}

/// It blocks.
pub fn remove(
    context: &Arc<CopyContext>,
    path: &RootedPath,
    dry_run: bool,
    (max_delete, not_after): (u64, Time),
) -> Result<Removal, Failure> {
    let (storage, task, began) = (&context.storage, Uuid::new_v4(), Instant::now());
    let about = |error: io::Error| storage.path_failure("", path, &error);
    let (parent, name) =
        path.split_last().ok_or_else(|| Failure::invalid("path", "the root itself is never removed"))?;
    let name = Some(TreePath(name.into())).filter(TreePath::is_valid);
    let name = name.ok_or_else(|| Failure::new(Code::Forbidden, "that is a transfer's staging"))?;
    let in_parent = CopyTarget { task, destination: parent, atomic: false };
    let destination = storage.destination(&in_parent, AttemptId { attempt: 1, pair: 0 }, true).map_err(about)?;
    destination.tree().avoid_other_writers(task);
    let (mut removal, entries, top) = find(context, &*destination, &name, began).map_err(about)?;
    if removal.found > max_delete {
        let cause = format!("{} would be deleted, and `max_delete` is {max_delete}", removal.found);
        return Err(Failure::invalid("max_delete", cause));
    }
    removal.dry_run = dry_run;
    if dry_run {
        return Ok(removal);
    }
    if Time::from(SystemTime::now()) > not_after {
        let cause = "the request has reached the agent too late, or the agent's clock is ahead; nothing is removed";
        tracing::warn!("{cause}");
        return Err(Failure::new(Code::EndpointOffline, cause));
    }
    if top.is_some_and(|top| top.kind == EntryKind::Directory) {
        let copy_target = CopyTarget { task, destination: path.clone(), atomic: true };
        (removal.freeing, removal.deleted) =
            (!remove_directory(context, copy_target, began).map_err(about)?, removal.found);
    } else {
        remove_each(&*destination, &entries, &mut removal, began).map_err(about)?;
    }
    Ok(removal)
}
