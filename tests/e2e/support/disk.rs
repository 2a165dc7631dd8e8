//! A file system in memory that promises no more than POSIX does. It can lose power, fail its syncs and stall.

use std::{
    collections::BTreeMap,
    ffi::{OsStr, OsString},
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, SystemTime},
};

use fuser::*;

#[derive(Clone)]
struct Contents {
    mode: u32,
    modified: SystemTime,
    data: Vec<u8>,
    children: BTreeMap<OsString, INodeNo>,
}

struct Node {
    kind: FileType,
    now: Contents,
    synced: Contents,
}

/// Says which syncs fail, by the kind and the contents of what is synced.
type Fault = Box<dyn FnMut(FileType, &[u8]) -> bool + Send>;

struct State {
    nodes: Vec<Node>,
    fault: Fault,
    ignores_case: bool,
}

#[derive(Clone)]
struct Memory(Arc<Mutex<State>>);

pub(crate) struct Disk {
    memory: Memory,
    at: PathBuf,
    session: Option<BackgroundSession>,
}

/// What a power cut spares besides all that was synced.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Spared {
    Nothing,
    /// Every new name and rename, whatever became of the data.
    Names,
}

impl Disk {
    pub(crate) fn mount(at: &Path) -> Self {
        let mut state = State { nodes: Vec::new(), fault: Box::new(|_, _| false), ignores_case: false };
        state.add(FileType::Directory, 0o755);
        let mut disk = Self { memory: Memory(Arc::new(Mutex::new(state))), at: at.into(), session: None };
        disk.remount();
        disk
    }

    fn remount(&mut self) {
        self.session = Some(spawn_mount(self.memory.clone(), &self.at, &Config::default()).unwrap());
    }

    fn unmount(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.at).output();
        self.session = None;
    }

    /// Whatever writes to it must be dead by now.
    pub(crate) fn cut_power(&mut self, spared: Spared) {
        self.unmount();
        for node in &mut self.memory.state().nodes {
            if let Spared::Names = spared {
                node.synced.children = node.now.children.clone();
            }
            node.now = node.synced.clone();
        }
        self.remount();
    }

    pub(crate) fn fail_syncs(&self, fault: impl FnMut(FileType, &[u8]) -> bool + Send + 'static) {
        self.memory.state().fault = Box::new(fault);
    }

    /// From now on, a name is found whatever its letter case.
    pub(crate) fn ignore_case(&self) {
        self.memory.state().ignores_case = true;
    }

    /// Nothing is answered meanwhile.
    pub(crate) fn stalled<T>(&self, meanwhile: impl FnOnce() -> T) -> T {
        let _held = self.memory.state();
        meanwhile()
    }
}

impl Drop for Disk {
    fn drop(&mut self) {
        self.unmount();
    }
}

impl State {
    fn add(&mut self, kind: FileType, mode: u32) -> INodeNo {
        let now = Contents { mode, modified: SystemTime::now(), data: Vec::new(), children: BTreeMap::new() };
        self.nodes.push(Node { kind, synced: now.clone(), now });
        INodeNo(self.nodes.len() as u64)
    }

    fn node(&mut self, inode: INodeNo) -> &mut Node {
        &mut self.nodes[inode.0 as usize - 1]
    }

    fn entries(&mut self, directory: INodeNo) -> &mut BTreeMap<OsString, INodeNo> {
        let contents = &mut self.node(directory).now;
        contents.modified = SystemTime::now();
        &mut contents.children
    }

    fn make(&mut self, parent: INodeNo, name: &OsStr, kind: FileType, mode: u32) -> FileAttr {
        let inode = self.add(kind, mode);
        self.entries(parent).insert(name.into(), inode);
        self.attributes(inode)
    }

    fn attributes(&mut self, ino: INodeNo) -> FileAttr {
        let Node { kind, now, .. } = self.node(ino);
        let (size, time) = (now.data.len() as u64, now.modified);
        FileAttr {
            ino,
            size,
            blocks: size.div_ceil(512),
            atime: time,
            mtime: time,
            ctime: time,
            crtime: time,
            kind: *kind,
            perm: (now.mode & 0o7777) as u16,
            nlink: 1,
            uid: 0,
            gid: 0,
            rdev: 0,
            blksize: 4096,
            flags: 0,
        }
    }

    fn sync(&mut self, inode: INodeNo, data_only: bool, reply: ReplyEmpty) {
        let Node { kind, now, synced } = &mut self.nodes[inode.0 as usize - 1];
        if (self.fault)(*kind, &now.data) {
            // As in Linux, what could not be written is gone, and the next sync will not say so.
            now.data.iter_mut().skip(synced.data.len()).for_each(|byte| *byte = 0);
            return reply.error(Errno::EIO);
        }
        let (mode, modified) = if data_only { (synced.mode, synced.modified) } else { (now.mode, now.modified) };
        *synced = Contents { mode, modified, ..now.clone() };
        reply.ok();
    }
}

impl Memory {
    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }
}

const FRESH: &Duration = &Duration::ZERO;

#[rustfmt::skip]
impl Filesystem for Memory {
    fn lookup(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEntry) {
        let mut state = self.state();
        let ignores_case = state.ignores_case;
        let is_it = |known: &OsString| known == name || (ignores_case && known.eq_ignore_ascii_case(name));
        match state.node(parent).now.children.iter().find(|(known, _)| is_it(known)).map(|(_, inode)| *inode) {
            Some(inode) => reply.entry(FRESH, &state.attributes(inode), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        reply.attr(FRESH, &self.state().attributes(inode));
    }

    fn setattr(
        &self, _: &Request, inode: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        _: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>, _: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let mut state = self.state();
        let now = &mut state.node(inode).now;
        now.mode = mode.unwrap_or(now.mode);
        now.data.resize(size.map_or(now.data.len(), |size| size as usize), 0);
        if let Some(TimeOrNow::SpecificTime(time)) = modified {
            now.modified = time;
        }
        reply.attr(FRESH, &state.attributes(inode));
    }

    fn mkdir(&self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: Owner, reply: ReplyEntry) {
        reply.entry(FRESH, &self.state().make(parent, name, FileType::Directory, mode), Generation(0));
    }

    fn create(
        &self, _: &Request, parent: INodeNo, name: &OsStr, mode: u32, _: u32, _: i32, _: bool, _: Owner,
        reply: ReplyCreate,
    ) {
        let attributes = self.state().make(parent, name, FileType::RegularFile, mode);
        reply.created(FRESH, &attributes, Generation(0), FileHandle(0), FopenFlags::empty());
    }

    fn unlink(&self, _: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        let mut state = self.state();
        match state.node(parent).now.children.get(name).copied() {
            None => reply.error(Errno::ENOENT),
            Some(inode) if !state.node(inode).now.children.is_empty() => reply.error(Errno::ENOTEMPTY),
            Some(_) => {
                state.entries(parent).remove(name);
                reply.ok();
            }
        }
    }

    fn rmdir(&self, request: &Request, parent: INodeNo, name: &OsStr, reply: ReplyEmpty) {
        self.unlink(request, parent, name, reply);
    }

    fn rename(
        &self, _: &Request, parent: INodeNo, name: &OsStr, new_parent: INodeNo, new_name: &OsStr, _: RenameFlags,
        _: Option<Owner>, reply: ReplyEmpty,
    ) {
        let mut state = self.state();
        let Some(inode) = state.entries(parent).remove(name) else { return reply.error(Errno::ENOENT) };
        state.entries(new_parent).insert(new_name.into(), inode);
        reply.ok();
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut state = self.state();
        let rest = state.node(inode).now.data.get(offset as usize..).unwrap_or_default();
        reply.data(&rest[..rest.len().min(size as usize)]);
    }

    fn write(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, bytes: &[u8], _: WriteFlags, _: OpenFlags,
        _: Option<LockOwner>, reply: ReplyWrite,
    ) {
        let mut state = self.state();
        let (now, range) = (&mut state.node(inode).now, offset as usize..offset as usize + bytes.len());
        now.data.extend_from_slice(&vec![0; range.end.saturating_sub(now.data.len())]);
        now.data[range].copy_from_slice(bytes);
        now.modified = SystemTime::now();
        reply.written(bytes.len() as u32);
    }

    fn fsync(&self, _: &Request, inode: INodeNo, _: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.state().sync(inode, data_only, reply);
    }

    fn fsyncdir(&self, _: &Request, inode: INodeNo, _: FileHandle, data_only: bool, reply: ReplyEmpty) {
        self.state().sync(inode, data_only, reply);
    }

    /// Entries come in the order of their inodes, which are their offsets, so removing one skips no other.
    fn readdir(&self, _: &Request, inode: INodeNo, _: FileHandle, after: u64, mut reply: ReplyDirectory) {
        let mut state = self.state();
        let mut children = Vec::from_iter(state.node(inode).now.children.clone());
        children.sort_by_key(|(_, child)| child.0);
        for (name, child) in children.into_iter().filter(|(_, child)| child.0 > after) {
            if reply.add(child, child.0, state.node(child).kind, name) {
                break;
            }
        }
        reply.ok();
    }
}
