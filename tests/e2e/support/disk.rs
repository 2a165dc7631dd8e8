//! A file system in memory that promises no more than POSIX does. It can lose power, fail its syncs and stall,
//! and can have the quirks of other storage.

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
    quirks: Quirks,
    opened_files: usize,
    /// Runs before each read, on the bytes that are about to be read.
    before_read: Option<Rewrite>,
    /// Runs once so many more names have been removed.
    countdown: Option<(usize, Box<dyn FnOnce() + Send>)>,
}

type Rewrite = Box<dyn FnMut(&mut [u8], &mut SystemTime) + Send>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Quirks {
    /// A name is found whatever its letter case, and whatever dots it ends with.
    pub(crate) folds_names: bool,
    /// As lowntfs-3g does.
    pub(crate) lists_in_lower_case: bool,
    /// Times are even seconds from 1980 to 2107, as in FAT.
    pub(crate) has_fat_times: bool,
    /// As CIFS does for a user who is not the mount's owner.
    pub(crate) refuses_modes: bool,
    pub(crate) refuses_times: bool,
    /// The kernel may keep attributes for a minute, as an NFS client does.
    pub(crate) caches_attributes: bool,
    /// Files take no blocks, as in Lustre once they are on tape.
    pub(crate) is_released: bool,
    /// Nothing is renamed from elsewhere into a directory with this name, as with a project quota.
    pub(crate) project: Option<&'static str>,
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
        let mut state = State {
            nodes: Vec::new(),
            fault: Box::new(|_, _| false),
            quirks: Quirks::default(),
            opened_files: 0,
            before_read: None,
            countdown: None,
        };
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

    pub(crate) fn set_quirks(&self, quirks: Quirks) {
        self.memory.state().quirks = quirks;
    }

    pub(crate) fn opened_files(&self) -> usize {
        self.memory.state().opened_files
    }

    /// Changes a file's contents and time as another client would, of which this kernel hears nothing.
    pub(crate) fn before_each_read(&self, rewrite: impl FnMut(&mut [u8], &mut SystemTime) + Send + 'static) {
        self.memory.state().before_read = Some(Box::new(rewrite));
    }

    pub(crate) fn after_removals(&self, count: usize, then: impl FnOnce() + Send + 'static) {
        self.memory.state().countdown = Some((count, Box::new(then)));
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

    /// A name as the directory has it, if it has it.
    fn spelling(&mut self, directory: INodeNo, name: &OsStr) -> OsString {
        let fold = |name: &OsStr| name.to_string_lossy().trim_end_matches('.').to_lowercase();
        let (folds, children) = (self.quirks.folds_names, &self.node(directory).now.children);
        children.keys().find(|known| folds && fold(known) == fold(name)).map_or(name.into(), OsString::clone)
    }

    fn holds(&mut self, directory: INodeNo, sought: INodeNo) -> bool {
        directory == sought || self.node(directory).now.children.clone().into_values().any(|it| self.holds(it, sought))
    }

    fn is_in_project(&mut self, directory: INodeNo) -> bool {
        let name = OsStr::new(self.quirks.project.unwrap_or("/"));
        let project = self.nodes.iter().find_map(|node| node.now.children.get(name).copied());
        project.is_some_and(|project| self.holds(project, directory))
    }

    fn lasts(&self) -> Duration {
        Duration::from_secs(if self.quirks.caches_attributes { 60 } else { 0 })
    }

    fn make(&mut self, parent: INodeNo, name: &OsStr, kind: FileType, mode: u32) -> FileAttr {
        let inode = self.add(kind, mode);
        self.entries(parent).insert(name.into(), inode);
        self.attributes(inode)
    }

    fn attributes(&mut self, ino: INodeNo) -> FileAttr {
        let is_released = self.quirks.is_released;
        let Node { kind, now, .. } = self.node(ino);
        let (size, time) = (now.data.len() as u64, now.modified);
        FileAttr {
            ino,
            size,
            blocks: if is_released { 0 } else { size.div_ceil(512) },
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
        let name = state.spelling(parent, name);
        match state.node(parent).now.children.get(&name).copied() {
            Some(inode) => reply.entry(&state.lasts(), &state.attributes(inode), Generation(0)),
            None => reply.error(Errno::ENOENT),
        }
    }

    fn getattr(&self, _: &Request, inode: INodeNo, _: Option<FileHandle>, reply: ReplyAttr) {
        let mut state = self.state();
        reply.attr(&state.lasts(), &state.attributes(inode));
    }

    fn setattr(
        &self, _: &Request, inode: INodeNo, mode: Option<u32>, _: Option<u32>, _: Option<u32>, size: Option<u64>,
        _: Option<TimeOrNow>, modified: Option<TimeOrNow>, _: Option<SystemTime>, _: Option<FileHandle>,
        _: Option<SystemTime>, _: Option<SystemTime>, _: Option<SystemTime>, _: Option<BsdFileFlags>, _: bool,
        reply: ReplyAttr,
    ) {
        let mut state = self.state();
        let quirks = state.quirks;
        if (quirks.refuses_modes && mode.is_some()) || (quirks.refuses_times && modified.is_some()) {
            return reply.error(Errno::EPERM);
        }
        let now = &mut state.node(inode).now;
        now.mode = mode.unwrap_or(now.mode);
        now.data.resize(size.map_or(now.data.len(), |size| size as usize), 0);
        if let Some(TimeOrNow::SpecificTime(time)) = modified {
            let seconds = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
            let in_fat = SystemTime::UNIX_EPOCH + Duration::from_secs(seconds.clamp(315_532_800, 4_354_819_198) & !1);
            now.modified = if quirks.has_fat_times { in_fat } else { time };
        }
        reply.attr(FRESH, &state.attributes(inode));
    }

    fn open(&self, _: &Request, _: INodeNo, _: OpenFlags, _: bool, reply: ReplyOpen) {
        self.state().opened_files += 1;
        reply.opened(FileHandle(0), FopenFlags::empty());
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
        let name = &state.spelling(parent, name);
        match state.node(parent).now.children.get(name).copied() {
            None => reply.error(Errno::ENOENT),
            Some(inode) if !state.node(inode).now.children.is_empty() => reply.error(Errno::ENOTEMPTY),
            Some(_) => {
                state.entries(parent).remove(name);
                state.countdown.iter_mut().for_each(|(left, _)| *left -= 1);
                state.countdown.take_if(|(left, _)| *left == 0).into_iter().for_each(|(_, then)| then());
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
        if state.is_in_project(parent) != state.is_in_project(new_parent) {
            return reply.error(Errno::EXDEV);
        }
        let Some(inode) = state.entries(parent).remove(name) else { return reply.error(Errno::ENOENT) };
        let new_name = state.spelling(new_parent, new_name);
        state.entries(new_parent).insert(new_name, inode);
        reply.ok();
    }

    fn read(
        &self, _: &Request, inode: INodeNo, _: FileHandle, offset: u64, size: u32, _: OpenFlags, _: Option<LockOwner>,
        reply: ReplyData,
    ) {
        let mut state = self.state();
        let State { nodes, before_read, .. } = &mut *state;
        let Contents { data, modified, .. } = &mut nodes[inode.0 as usize - 1].now;
        before_read.iter_mut().for_each(|rewrite| rewrite(data, modified));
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
            let name = if state.quirks.lists_in_lower_case { name.to_ascii_lowercase() } else { name };
            if reply.add(child, child.0, state.node(child).kind, name) {
                break;
            }
        }
        reply.ok();
    }
}
