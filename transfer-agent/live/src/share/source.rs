//! The end of a share that has the directory.

use std::{
    convert::Infallible, ffi::OsStr, fs::File, io, os::unix::ffi::OsStrExt, path::PathBuf, sync::Arc, time::Duration,
};

use bytes::Bytes;
use rustix::fs::{FileType, Stat};
use spanlease_model::{RootedPath, options::Links, problem::Failure};
use spanlease_multipath::{Channel, StreamWriter};
use spanlease_storage::{Folder, failure, file_type, is_staging};
use tokio::sync::watch;

use super::{
    directory::SharedDirectory,
    wire::{self, ByteRange, Entry, RecordReader, Reply, Request, Version},
};
use crate::service::Service;

const READ_SIZE: u64 = 512 << 10;
/// How often a file that has been read ahead is checked for changes.
const CHECK_EVERY: Duration = Duration::from_millis(100);
/// A listing is sorted in runs of this many entries, which bounds its memory.
const SORTED_ENTRIES: usize = 20_000;
const ENTRIES_PER_RECORD: usize = 1000;

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

pub(crate) async fn serve_files(
    service: &Arc<Service>,
    path: &RootedPath,
    links: Links,
) -> Result<Infallible, Failure> {
    let open = || {
        let (storage, path) = (service.context.storage.clone(), path.clone());
        move || SharedDirectory::open(storage, path, links)
    };
    // Operators see this too, so it does not name the path.
    let opened = open();
    let warning = blocking(move || Ok(opened()?.warning())).await;
    service.set_trouble(warning.map_err(|error| failure("the directory cannot be shared", &error))?);
    service.set_outcome(Ok(()));
    Ok(service.accept_each_channel(|channel, request| reply(channel, request, open())).await)
}

fn version(stat: &Stat) -> Version {
    let identity = (stat.st_ino, stat.st_size, stat.st_mtime, stat.st_mtime_nsec, stat.st_ctime, stat.st_ctime_nsec);
    let tag = blake3::hash(format!("{identity:?}").as_bytes())
        .as_bytes()
        .first_chunk()
        .map_or(0, |it| u128::from_be_bytes(*it));
    Version { size: stat.st_size as u64, modified: stat.st_mtime, tag }
}

struct OpenFile {
    file: File,
    folder: Folder,
    name: Vec<u8>,
    version: Version,
}

impl OpenFile {
    /// Fails if the name no longer stands for the version that was promised, so that no reader gets a mix.
    fn check(&self) -> io::Result<()> {
        let same = version(&self.folder.stat(&self.name)?) == self.version;
        if same { Ok(()) } else { Err(io::Error::other("the file has changed")) }
    }

    fn read(&self, offset: u64, len: u64) -> io::Result<Bytes> {
        let mut buffer = vec![0; len as usize];
        std::os::unix::fs::FileExt::read_exact_at(&self.file, &mut buffer, offset)?;
        self.check().map(|()| buffer.into())
    }
}

struct Listing {
    share: SharedDirectory,
    path: PathBuf,
    folder: Folder,
    entries: rustix::fs::Dir,
}

impl Listing {
    /// Empty at the end. What could not be fetched is left out.
    fn next_run(&mut self) -> io::Result<Vec<Entry>> {
        let mut run = Vec::new();
        while run.len() < SORTED_ENTRIES
            && let Some(entry) = self.entries.read().transpose()?
        {
            let name = entry.file_name().to_bytes();
            let stat = self.folder.stat(name).and_then(|stat| match file_type(&stat) {
                FileType::Symlink => self
                    .share
                    .locate(&self.path.join(OsStr::from_bytes(name)))
                    .and_then(|(folder, name)| folder.stat(&name)),
                _ => Ok(stat),
            });
            if let Ok(stat) = stat
                && let kind @ (FileType::RegularFile | FileType::Directory) = file_type(&stat)
                && !matches!(name, b"." | b"..")
                && !is_staging(name)
            {
                let size = (kind == FileType::RegularFile).then_some(stat.st_size as u64);
                run.push(Entry { name: name.into(), size, modified: stat.st_mtime });
            }
        }
        run.sort_unstable_by(|a, b| a.name.cmp(&b.name));
        Ok(run)
    }
}

enum Found {
    File(OpenFile),
    Directory(Listing),
}

fn find(share: SharedDirectory, path: &[u8]) -> io::Result<Found> {
    let path = PathBuf::from(OsStr::from_bytes(path));
    let (folder, name) = share.locate(&path)?;
    match file_type(&folder.stat(&name)?) {
        FileType::Directory => {
            let folder = folder.child(&name)?;
            Ok(Found::Directory(Listing { entries: rustix::fs::Dir::read_from(&folder)?, share, path, folder }))
        }
        FileType::RegularFile => {
            let file = folder.open_file(&name)?;
            Ok(Found::File(OpenFile { version: version(&rustix::fs::fstat(&file)?), file, folder, name }))
        }
        _ => Err(io::ErrorKind::NotFound.into()),
    }
}

async fn reply(
    channel: Channel,
    Request { path, wanted }: Request,
    open: impl FnOnce() -> io::Result<SharedDirectory> + Send + 'static,
) -> io::Result<()> {
    let writer = channel.live_writer(wire::REPLIES)?;
    // Storage that is not mounted must not pass for a file that is not there.
    let open = || open().map_err(|error| io::Error::other(format!("the shared directory cannot be opened: {error}")));
    match blocking(move || find(open()?, &path)).await {
        Ok(Found::File(file)) => {
            wire::send(&writer, &Reply::File(file.version.clone())).await?;
            send_file(&channel, &writer, Arc::new(file), wanted).await
        }
        Ok(Found::Directory(listing)) => {
            wire::send(&writer, &Reply::Directory).await?;
            if wanted != ByteRange::Nothing {
                send_listing(&writer, listing).await?;
            }
            writer.finish()
        }
        Err(error) => {
            use io::ErrorKind::*;
            let answer = match error.kind() {
                NotFound | NotADirectory | InvalidFilename | InvalidInput => Reply::Missing,
                PermissionDenied => Reply::Forbidden,
                _ if error.raw_os_error() == Some(rustix::io::Errno::LOOP.raw_os_error()) => Reply::Missing,
                _ => Reply::Failed(error.to_string()),
            };
            wire::send(&writer, &answer).await
        }
    }
}

async fn send_listing(writer: &StreamWriter, mut listing: Listing) -> io::Result<()> {
    loop {
        let run;
        (run, listing) = blocking(move || Ok((listing.next_run()?, listing))).await?;
        if run.is_empty() {
            return Ok(());
        }
        for entries in run.chunks(ENTRIES_PER_RECORD) {
            wire::send(writer, &entries).await?;
        }
    }
}

/// Returns when the other end has let go, or the file has changed.
async fn send_file(channel: &Channel, writer: &StreamWriter, file: Arc<OpenFile>, wanted: ByteRange) -> io::Result<()> {
    let range = wanted.of(file.version.size);
    let (ask, mut until) = watch::channel(range.end);
    let read_requests = async {
        let mut records = RecordReader::new(channel.reader(wire::MORE)?);
        loop {
            ask.send_replace(records.record::<u64>().await?.min(file.version.size));
        }
    };
    let send = async {
        let mut offset = range.start;
        loop {
            let (len, file) = (until.borrow_and_update().saturating_sub(offset).min(READ_SIZE), file.clone());
            if len > 0 {
                writer.write(blocking(move || file.read(offset, len)).await?).await?;
                offset += len;
            } else if tokio::time::timeout(CHECK_EVERY, until.changed()).await.is_err() {
                blocking(move || file.check()).await?;
            }
        }
    };
    tokio::select! {
        ended = read_requests => ended,
        ended = send => ended,
    }
}
