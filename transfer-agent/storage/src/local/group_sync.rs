//! Makes many small files durable with one `syncfs`, where a sync of each would cost a disk's round trip each.
//!
//! It owns the count of the files that have been closed without a sync. None of them is in the journal or has its name
//! until [`GroupSync::wait`] has returned for it, so a crash loses only what is sent again.

use std::{
    fs::File,
    io,
    sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rustix::io::Errno;

use super::reader::file_system_type;

/// ext4, XFS and Btrfs. On others, such as FUSE and network file systems, `syncfs` may promise less than `fsync`.
const FILE_SYSTEMS: [u32; 3] = [0xef53, 0x5846_5342, 0x9123_683e];
/// Earlier kernels do not report every error of a `syncfs`.
const FIRST_KERNEL: (u32, u32) = (5, 17);
/// `syncfs` waits for everybody's writes, which is not worth it for fewer files than this.
const WORTHWHILE_FROM: u64 = 64;
/// In KiB. With more than this waiting for the host's disks, somebody else is writing a lot.
const MOST_DIRTY: u64 = 512 << 10;
/// A sync that takes longer than both has waited for somebody else.
const SLOW: Duration = Duration::from_secs(1);
const SLOW_PER_FILE: Duration = Duration::from_millis(2);

pub(super) struct GroupSync {
    /// Any file on the file system. It hears of every write error there since it was opened.
    file: File,
    is_on: AtomicBool,
    offered: AtomicU64,
    joined: AtomicU64,
    /// How many of those that have joined are durable, and the error after which no more will be.
    synced: Mutex<(u64, Option<Errno>)>,
}

fn kernel_reports_errors() -> bool {
    let name = rustix::system::uname();
    let release = name.release().to_string_lossy();
    let mut numbers = release.split(|c: char| !c.is_ascii_digit()).map_while(|number| number.parse().ok());
    numbers.next().zip(numbers.next()).is_some_and(|version| version >= FIRST_KERNEL)
}

fn host_is_quiet() -> bool {
    let memory = std::fs::read_to_string("/proc/meminfo").unwrap_or_default();
    let dirty = memory.lines().find_map(|line| line.strip_prefix("Dirty:")?.split_whitespace().next()?.parse().ok());
    dirty.is_some_and(|kibibytes: u64| kibibytes < MOST_DIRTY)
}

impl GroupSync {
    pub(super) fn new(file: File) -> Self {
        Self { file, is_on: false.into(), offered: 0.into(), joined: 0.into(), synced: Mutex::default() }
    }

    fn sync(&self, files: u64) -> rustix::io::Result<()> {
        let began = Instant::now();
        let result = rustix::fs::syncfs(&self.file);
        let was_quick = began.elapsed() < SLOW.max(SLOW_PER_FILE.saturating_mul(files as u32));
        self.is_on.store(result.is_ok() && was_quick, SeqCst);
        result
    }

    /// For a file to which nothing more is done. With a ticket it may be closed, and otherwise it syncs by itself.
    pub(super) fn join(&self) -> Option<u64> {
        if self.offered.fetch_add(1, SeqCst) == WORTHWHILE_FROM
            && FILE_SYSTEMS.contains(&file_system_type(&self.file))
            && kernel_reports_errors()
            && host_is_quiet()
        {
            // A trial, on which no file depends. An error that is somebody else's comes out here.
            let _ = self.sync(0);
        }
        self.is_on.load(SeqCst).then(|| self.joined.fetch_add(1, SeqCst) + 1)
    }

    /// Returns once the file with this ticket is durable.
    pub(super) fn wait(&self, ticket: u64) -> io::Result<()> {
        let (durable, error) = &mut *self.synced.lock();
        if ticket > *durable && error.is_none() {
            let joined = self.joined.load(SeqCst);
            match self.sync(joined - *durable) {
                Ok(()) => *durable = joined,
                // It does not say which file has lost its data, and the next sync would not say it again.
                Err(failure) => *error = Some(failure),
            }
        }
        error.filter(|_| ticket > *durable).map_or(Ok(()), |error| Err(error.into()))
    }
}
