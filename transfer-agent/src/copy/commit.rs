//! Makes verified files durable under their final names: sync, rename, sync the directory, and then count.

use std::{
    fs::File,
    io,
    sync::{Arc, mpsc},
    thread,
    time::{Duration, Instant},
};

use rustix::fs::{AtFlags, Mode};

use super::{Permit, Progress, wire::Attributes};
use crate::storage::Folder;

/// Changes per round of syncs. Twice this many may hold descriptors at once.
pub(super) const BATCH: usize = 32;
/// Storage that takes longer than this for a sync gets several at once, which it can merge into one commit.
const SLOW_SYNC: Duration = Duration::from_micros(150);
const SYNC_THREADS: usize = 8;

pub(super) struct Staged {
    /// The open file and its size, or `None` for a symbolic link.
    pub(super) file: Option<(File, u64)>,
    /// Its name in the staging directory.
    pub(super) temporary: Vec<u8>,
    pub(super) parent: Arc<Folder>,
    pub(super) name: Vec<u8>,
    pub(super) path: Vec<u8>,
    pub(super) attributes: Attributes,
}

pub(super) enum Change {
    Place(Staged),
    /// Everything in this directory has been queued, so it can have its mode and time.
    Close {
        folder: Arc<Folder>,
        path: Vec<u8>,
        attributes: Attributes,
    },
}

/// Runs until the queue closes or the grant is withdrawn.
pub(super) fn run(queue: &mpsc::Receiver<Change>, area: Option<&Folder>, permit: &Permit, progress: &Progress) {
    while let Ok(first) = queue.recv() {
        let (mut files, mut closing) = (Vec::new(), Vec::new());
        for change in [first].into_iter().chain(queue.try_iter()).take(BATCH) {
            match change {
                Change::Place(staged) => files.push(staged),
                Change::Close { folder, path, attributes } => closing.push((folder, path, attributes)),
            }
        }
        if let Some(area) = area {
            let sealed = each(&files, |staged| staged.seal(area));
            if permit.is_withdrawn() {
                return;
            }
            place(&files, sealed, area, progress);
        }
        for ((_, path, _), result) in
            closing.iter().zip(each(&closing, |(folder, _, attributes)| close(folder, attributes)))
        {
            if let Err(error) = result {
                progress.directory_failed(path, error);
            }
        }
    }
}

fn place(files: &[Staged], sealed: Vec<io::Result<()>>, area: &Folder, progress: &Progress) {
    let renamed: Vec<_> =
        files.iter().zip(sealed).map(|(staged, sealed)| sealed.and_then(|()| staged.rename(area))).collect();
    let mut parents: Vec<&Arc<Folder>> = files.iter().map(|staged| &staged.parent).collect();
    parents.dedup_by(|a, b| Arc::ptr_eq(a, b));
    let synced = each(&parents, |parent| parent.sync());
    for (staged, renamed) in files.iter().zip(renamed) {
        let unsynced = parents
            .iter()
            .zip(&synced)
            .find_map(|(parent, synced)| synced.as_ref().err().filter(|_| Arc::ptr_eq(parent, &staged.parent)));
        match renamed.as_ref().err().or(unsynced) {
            Some(error) => {
                area.remove_file(&staged.temporary);
                progress.failed(&staged.path, error);
            }
            None => progress.count(|tally| {
                tally.files.copied += 1;
                tally.copied_bytes += staged.file.as_ref().map_or(0, |(_, size)| *size);
            }),
        }
    }
}

/// Runs `job` on every item, in parallel if the first was slow.
fn each<T: Sync>(items: &[T], job: impl Fn(&T) -> io::Result<()> + Sync) -> Vec<io::Result<()>> {
    let Some((first, rest)) = items.split_first() else { return Vec::new() };
    let start = Instant::now();
    let mut results = vec![job(first)];
    if start.elapsed() < SLOW_SYNC || rest.len() < 2 {
        results.extend(rest.iter().map(job));
        return results;
    }
    let job = &job;
    thread::scope(|scope| {
        let parts = rest.chunks(rest.len().div_ceil(SYNC_THREADS));
        let threads: Vec<_> = parts
            .map(|part| {
                (part, thread::Builder::new().spawn_scoped(scope, move || part.iter().map(job).collect::<Vec<_>>()))
            })
            .collect();
        for (part, thread) in threads {
            match thread {
                Ok(thread) => results.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))),
                Err(_) => results.extend(part.iter().map(job)),
            }
        }
    });
    results
}

/// Set-user-id and set-group-id are dropped: the file now belongs to the agent's user.
fn seal_file(file: &File, attributes: &Attributes) -> io::Result<()> {
    rustix::fs::fchmod(file, Mode::from_raw_mode((attributes.mode & 0o1777) as _))?;
    rustix::fs::futimens(file, &attributes.timestamps())?;
    file.sync_all()
}

fn close(folder: &Folder, attributes: &Attributes) -> io::Result<()> {
    let (wanted, current) =
        (Attributes { mode: attributes.mode & 0o3777, ..*attributes }, Attributes::of(&rustix::fs::fstat(folder)?));
    if current.mode != wanted.mode {
        rustix::fs::fchmod(folder, Mode::from_raw_mode(wanted.mode as _))?;
    }
    if current.modified != wanted.modified {
        rustix::fs::futimens(folder, &wanted.timestamps())?;
    }
    // Even if nothing changed: an interrupted attempt may have renamed files here that now count as unchanged.
    folder.sync()
}

impl Staged {
    fn seal(&self, area: &Folder) -> io::Result<()> {
        match &self.file {
            Some((file, _)) => seal_file(file, &self.attributes),
            None => Ok(rustix::fs::utimensat(
                area,
                &self.temporary,
                &self.attributes.timestamps(),
                AtFlags::SYMLINK_NOFOLLOW,
            )?),
        }
    }

    fn rename(&self, area: &Folder) -> io::Result<()> {
        match rustix::fs::renameat(area, &self.temporary, &self.parent, &self.name) {
            Err(rustix::io::Errno::XDEV) => Err(io::Error::other(
                "its directory is another file system; copy into that directory by a transfer of its own",
            )),
            renamed => Ok(renamed?),
        }
    }
}
