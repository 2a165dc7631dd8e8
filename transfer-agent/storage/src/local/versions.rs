//! An atomic copy's directory and those beside it: giving it its name, and renaming old ones away.
//!
//! ```text
//! step-100/  step-200/  latest -> step-200
//! .spanlease-00000000-0000-0000-0000-000000000000/     the ledger, with a file for each directory that is kept in turn
//! ```
//!
//! A directory is entered in the ledger before it gets its name, so a crash leaves none that is never removed. An entry
//! counts only for that very directory, and not for another that somebody has made under its name.

use std::{
    io::{self, Read, Write},
    sync::Arc,
};

use rustix::{
    fs::{AtFlags, FileType, RenameFlags, StatxFlags},
    io::Errno,
};
use serde::{Deserialize, Serialize};
use spanlease_model::{RootedPath, Time};
use uuid::Uuid;

use super::{
    destination::staging_parent,
    folder::{Folder, file_type},
    root::Root,
    staged_file::rename_to_new,
    staging_layout::{RETIRED, TREE},
};
use crate::{
    entry::{Timestamp, TreePath},
    error::if_exists,
    staging_name::{CopyTarget, hidden_name},
};

const FORMAT: u32 = 1;
const MAX_ENTRY: u64 = 4096;

/// A directory's inode and its birth time, or on storage that has none, its modification time.
type Identity = (u64, Timestamp);

#[derive(Serialize, Deserialize)]
struct LedgerEntry {
    version: u32,
    identity: Identity,
    /// When its transfer began.
    began_at: Time,
}

/// One directory, as it was found.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub name: String,
    identity: Identity,
}

pub struct Versions {
    root: Arc<Root>,
    parent: RootedPath,
    name: String,
    staging: String,
}

/// `None` for anything but a directory on its parent's file system.
fn identify(parent: &Folder, name: &str) -> io::Result<Option<Identity>> {
    let flags = AtFlags::SYMLINK_NOFOLLOW | AtFlags::STATX_FORCE_SYNC;
    let stat = rustix::fs::statx(parent, name, flags, StatxFlags::BASIC_STATS | StatxFlags::BTIME);
    let is_plain =
        |stat: &rustix::fs::Statx| FileType::from_raw_mode(stat.stx_mode.into()).is_dir() && !parent.is_volume(stat);
    Ok(if_exists(stat.map_err(Into::into))?.filter(is_plain).map(|stat| {
        let time = if stat.stx_mask & StatxFlags::BTIME.bits() != 0 { stat.stx_btime } else { stat.stx_mtime };
        (stat.stx_ino, (time.tv_sec, time.tv_nsec))
    }))
}

fn exchange(a: &Folder, a_name: &str, b: &Folder, b_name: &str) -> io::Result<()> {
    rustix::fs::renameat_with(a, a_name, b, b_name, RenameFlags::EXCHANGE).map_err(|error| match error {
        Errno::INVAL | Errno::NOSYS | Errno::OPNOTSUPP => io::Error::new(
            io::ErrorKind::Unsupported,
            "its file system cannot swap two directories in one step; publish under a new name, with --latest",
        ),
        error => error.into(),
    })
}

impl Versions {
    pub(crate) fn new(root: &Arc<Root>, copy_target: &CopyTarget) -> Self {
        let name = copy_target.destination.components().next_back().unwrap_or_default().into();
        Self { root: root.clone(), parent: staging_parent(copy_target), name, staging: copy_target.staging_name() }
    }

    fn parent(&self) -> io::Result<Folder> {
        self.root.folder(self.parent.relative())
    }

    fn retired(&self, parent: &Folder) -> io::Result<Folder> {
        Ok(parent.create(self.staging.as_bytes(), 0o700)?.0.create(RETIRED, 0o700)?.0)
    }

    /// The directory that has the destination's name.
    pub fn current(&self) -> io::Result<Version> {
        let unfit = || io::Error::new(io::ErrorKind::Unsupported, "it is a symbolic link or a mount point, and stays");
        Ok(Version { name: self.name.clone(), identity: identify(&self.parent()?, &self.name)?.ok_or_else(unfit)? })
    }

    /// Fails unless the storage can swap two directories. It writes in the staging.
    pub fn check_exchange(&self) -> io::Result<()> {
        let (retired, [a, b]) = (self.retired(&self.parent()?)?, [(); 2].map(|()| Uuid::new_v4().to_string()));
        retired.create(a.as_bytes(), 0o700).and(retired.create(b.as_bytes(), 0o700))?;
        exchange(&retired, &a, &retired, &b)
    }

    /// Gives the staged tree its name, in the place of `replaced`. With `kept`, it is entered in the ledger as of then.
    pub fn publish(&self, replaced: Option<&Version>, kept: Option<Time>) -> io::Result<()> {
        let parent = self.parent()?;
        let staging = parent.child(self.staging.as_bytes())?;
        if replaced.is_some_and(|old| self.current().ok().as_ref() != Some(old)) {
            return Err(io::Error::other("another directory has taken its name since the scan"));
        }
        if let Some(began_at) = kept {
            let identity = identify(&staging, TREE)?.ok_or(io::ErrorKind::NotFound)?;
            let (ledger, _) = parent.create(hidden_name(Uuid::nil()).as_bytes(), 0o755)?;
            ledger.remove_file(self.name.as_bytes());
            let mut file = ledger.create_file(self.name.as_bytes())?;
            file.write_all(&serde_json::to_vec(&LedgerEntry { version: FORMAT, identity, began_at })?)?;
            file.sync_all().and(ledger.sync()).and(parent.sync())?;
        }
        if replaced.is_none() {
            rename_to_new(&staging, TREE.as_bytes(), &parent, self.name.as_bytes())?;
            return staging.sync().and(parent.sync());
        }
        // Swapped with the staged tree itself, the old directory would pass for that after a crash.
        let (retired, name) = (self.retired(&parent)?, Uuid::new_v4().to_string());
        rename_to_new(&staging, TREE.as_bytes(), &retired, name.as_bytes())?;
        staging.sync().and(retired.sync())?;
        parent.child(self.name.as_bytes())?.make_writable();
        exchange(&retired, &name, &parent, &self.name)?;
        retired.sync().and(parent.sync())
    }

    /// Fails if something other than a symbolic link has this name.
    pub fn check_link(&self, name: &str) -> io::Result<()> {
        match if_exists(self.parent().and_then(|parent| parent.stat(name.as_bytes())))? {
            Some(stat) if !file_type(&stat).is_symlink() => Err(io::Error::new(
                io::ErrorKind::AlreadyExists,
                "what has the name for --latest is not a symbolic link",
            )),
            _ => Ok(()),
        }
    }

    /// Points a link beside the destination at it, in one step.
    pub fn link(&self, name: &str) -> io::Result<()> {
        self.check_link(name)?;
        let parent = self.parent()?;
        let (retired, staged) = (self.retired(&parent)?, Uuid::new_v4().to_string());
        rustix::fs::symlinkat(&self.name, &retired, &staged)?;
        rustix::fs::renameat(&retired, &staged, &parent, name)?;
        parent.sync()
    }

    /// Those that have to go for `keep` to be left with this one, oldest first.
    pub fn surplus(&self, keep: u32) -> io::Result<Vec<Version>> {
        let Some(parent) = if_exists(self.parent())? else { return Ok(Vec::new()) };
        let Some(ledger) = if_exists(parent.child(hidden_name(Uuid::nil()).as_bytes()))? else { return Ok(Vec::new()) };
        let mut kept = Vec::new();
        for name in ledger.names()? {
            let Some(name) = String::from_utf8(name?).ok().filter(|name| *name != self.name) else { continue };
            let entry = serde_json::from_reader::<_, LedgerEntry>(io::BufReader::new(
                ledger.open_file(name.as_bytes())?.take(MAX_ENTRY),
            ));
            if let Some(LedgerEntry { identity, began_at, .. }) = entry.ok().filter(|it| it.version == FORMAT)
                && identify(&parent, &name)? == Some(identity)
            {
                kept.push((began_at, name, identity));
            }
        }
        kept.sort();
        kept.truncate((kept.len() + 1).saturating_sub(keep as usize));
        Ok(kept.into_iter().map(|(_, name, identity)| Version { name, identity }).collect())
    }

    /// Whether the destination is there, and older than one that is kept in turn or to which the link `latest` leads.
    pub fn is_superseded(&self, latest: Option<&str>) -> io::Result<bool> {
        let Some(parent) = if_exists(self.parent())? else { return Ok(false) };
        let Some((_, born)) = identify(&parent, &self.name)? else { return Ok(false) };
        let linked = latest.and_then(|name| rustix::fs::readlinkat(&parent, name, Vec::new()).ok()?.into_string().ok());
        let linked =
            linked.filter(|name| !name.contains('/') && name != "..").and_then(|name| identify(&parent, &name).ok()?);
        Ok(self.surplus(1)?.into_iter().map(|it| it.identity).chain(linked).any(|(_, other)| other > born))
    }

    /// Whether a symbolic link beside it leads to it or into it. One that is about to be `moved` does not count.
    pub fn is_linked(&self, version: &Version, moved: Option<&str>) -> io::Result<bool> {
        let (parent, at) = (self.parent()?, self.root.resolve(self.parent.relative().as_bytes())?);
        let own = at.join(version.name.as_bytes());
        for name in parent.names()? {
            let name = name?;
            let is_link = Some(&name[..]) != moved.map(str::as_bytes)
                && parent.stat(&name).is_ok_and(|stat| file_type(&stat).is_symlink());
            let leads_there = |real: TreePath| real == own || real.is_below(&own);
            if is_link && self.root.resolve(&at.join(&name)).is_ok_and(leads_there) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Renames a directory into the staging, with which it is deleted. False if another has its name by now.
    pub fn retire(&self, version: &Version) -> io::Result<bool> {
        let (parent, name) = (self.parent()?, version.name.as_bytes());
        if identify(&parent, &version.name)? != Some(version.identity) {
            return Ok(false);
        }
        parent.child(name)?.make_writable();
        rename_to_new(&parent, name, &self.retired(&parent)?, Uuid::new_v4().to_string().as_bytes())?;
        parent.sync()?;
        self.forget(&parent, name);
        Ok(true)
    }

    /// Gives the destination the staging's own name. That takes no space, and so works on a full volume.
    pub fn retire_destination(&self) -> io::Result<()> {
        let parent = self.parent()?;
        rename_to_new(&parent, self.name.as_bytes(), &parent, self.staging.as_bytes())?;
        self.forget(&parent, self.name.as_bytes());
        parent.sync()
    }

    /// The ledger goes with its last entry.
    fn forget(&self, parent: &Folder, name: &[u8]) {
        let ledger = hidden_name(Uuid::nil());
        parent.child(ledger.as_bytes()).iter().for_each(|ledger| ledger.remove_file(name));
        let _ = rustix::fs::unlinkat(parent, ledger, AtFlags::REMOVEDIR);
    }
}
