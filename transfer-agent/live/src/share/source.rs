//! The end of a share that has the files.

use std::{convert::Infallible, io, ops::Range, sync::Arc, time::Duration};

use bytes::Bytes;
use spanlease_model::{RootedPath, options::Links, problem::Failure};
use spanlease_multipath::{Channel, StreamWriter};
use spanlease_storage::{SharedObject, SharedPrefix, failure};
use tokio::sync::watch;

use super::{
    bucket,
    directory::SharedDirectory,
    files,
    keys::{self, RecentRuns},
    wire::{self, ByteRange, Entry, KeyQuery, MAX_KEYS, RecordReader, Reply, Request},
};
use crate::service::Service;

const READ_SIZE: u64 = 512 << 10;
/// How often a file that has been read ahead is checked for changes. For an object that takes a request.
const CHECK_EVERY: Duration = Duration::from_millis(100);
const CHECK_OBJECT_EVERY: Duration = Duration::from_secs(1);
const ENTRIES_PER_RECORD: usize = 1000;
const LEFT_OUT: &str =
    "an S3 listing has left out what may not be read, or has a path that is not UTF-8 or is over 1,024 bytes";

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

enum File {
    Local(files::OpenFile),
    Object(SharedObject),
}

impl File {
    /// Some of the first bytes of `wanted`. It fails if they are of another version.
    fn read(&mut self, wanted: Range<u64>) -> io::Result<Bytes> {
        match self {
            Self::Local(file) => file.read(wanted.start, (wanted.end - wanted.start).min(READ_SIZE)),
            Self::Object(object) => object.read(wanted, READ_SIZE as usize),
        }
    }

    fn check(&self) -> io::Result<()> {
        match self {
            Self::Local(file) => file.check(),
            Self::Object(object) => object.check(),
        }
    }
}

/// Gives a directory's entries in runs, and an empty one at the end.
type Listing = Box<dyn FnMut() -> io::Result<Vec<Entry>> + Send>;

/// What follows a reply.
enum Content {
    File(Box<File>, Range<u64>, u64),
    Directory(Listing),
    Nothing,
}

struct Source {
    service: Arc<Service>,
    path: RootedPath,
    links: Links,
    prefix: Option<SharedPrefix>,
    recent: RecentRuns,
}

pub(crate) async fn serve_files(
    service: &Arc<Service>,
    path: &RootedPath,
    links: Links,
) -> Result<Infallible, Failure> {
    let (own, path) = (service.clone(), path.clone());
    // Operators see this too, so it does not name the path.
    let source = blocking(move || Source::open(own, path, links)).await;
    let source = Arc::new(source.map_err(|error| failure("the directory cannot be shared", &error))?);
    service.set_outcome(Ok(()));
    Ok(service.accept_each_channel(|channel, request| reply(channel, request, source.clone())).await)
}

impl Source {
    fn open(service: Arc<Service>, path: RootedPath, links: Links) -> io::Result<Self> {
        let (storage, is_root) = (service.context.storage.clone(), path.split_last().is_none());
        let prefix = storage.shared_prefix(&path)?;
        match &prefix {
            Some(prefix) if prefix.is_directory(b"")? || is_root => service.set_trouble(None),
            Some(_) => return Err(io::Error::new(io::ErrorKind::NotFound, "no key starts with that")),
            None => service.set_trouble(SharedDirectory::open(storage, path.clone(), links)?.warning()),
        }
        Ok(Self { service, path, links, prefix, recent: RecentRuns::default() })
    }

    /// Storage that is not mounted must not pass for a file that is not there.
    fn directory(&self) -> io::Result<SharedDirectory> {
        SharedDirectory::open(self.service.context.storage.clone(), self.path.clone(), self.links)
            .map_err(|error| io::Error::other(format!("the shared directory cannot be opened: {error}")))
    }

    fn read(&self, path: &[u8], wanted: ByteRange) -> io::Result<(Reply, Content)> {
        let file = |version: wire::Version, file| {
            let content = Content::File(Box::new(file), wanted.of(version.size), version.size);
            (Reply::File(version), content)
        };
        let directory = |listing| {
            (
                Reply::Directory,
                if wanted == ByteRange::Nothing { Content::Nothing } else { Content::Directory(listing) },
            )
        };
        let Some(prefix) = &self.prefix else {
            return Ok(match files::find(self.directory()?, path)? {
                files::Found::File(open) => file(open.version.clone(), File::Local(open)),
                files::Found::Directory(mut listing) => directory(Box::new(move || listing.next_run())),
            });
        };
        match if path.is_empty() { None } else { prefix.object(path)? } {
            Some(object) => Ok(file(bucket::version(&object.version), File::Object(object))),
            None if path.is_empty() || prefix.is_directory(path)? => {
                let mut listing = bucket::Listing::new(prefix.clone(), path);
                Ok(directory(Box::new(move || listing.next_run())))
            }
            None => Err(io::ErrorKind::NotFound.into()),
        }
    }

    fn keys(&self, mut query: KeyQuery) -> io::Result<Reply> {
        query.most = query.most.clamp(1, MAX_KEYS);
        let page = match &self.prefix {
            Some(prefix) => bucket::keys(prefix, &query)?,
            None => keys::keys(&self.directory()?, &self.recent, &query)?,
        };
        if page.is_incomplete {
            self.service.set_trouble(Some(LEFT_OUT.into()));
        }
        Ok(Reply::Keys(page))
    }
}

fn refusal(error: io::Error) -> Reply {
    match error.kind() {
        _ if keys::is_gone(&error) => Reply::Missing,
        io::ErrorKind::PermissionDenied => Reply::Forbidden,
        _ => Reply::Failed(error.to_string()),
    }
}

async fn reply(channel: Channel, request: Request, source: Arc<Source>) -> io::Result<()> {
    let writer = channel.live_writer(wire::REPLIES)?;
    let answered = blocking(move || match request {
        Request::Read { path, wanted } => source.read(&path, wanted),
        Request::Keys(query) => Ok((source.keys(query)?, Content::Nothing)),
    });
    let (reply, content) = answered.await.unwrap_or_else(|error| (refusal(error), Content::Nothing));
    wire::send(&writer, &reply).await?;
    match content {
        Content::File(file, range, size) => send_file(&channel, &writer, *file, range, size).await,
        Content::Directory(listing) => send_listing(&writer, listing).await.and_then(|()| writer.finish()),
        Content::Nothing => writer.finish(),
    }
}

async fn send_listing(writer: &StreamWriter, mut listing: Listing) -> io::Result<()> {
    loop {
        let run;
        (run, listing) = blocking(move || Ok((listing()?, listing))).await?;
        if run.is_empty() {
            return Ok(());
        }
        for entries in run.chunks(ENTRIES_PER_RECORD) {
            wire::send(writer, &entries).await?;
        }
    }
}

/// Returns when the other end has let go, or the file has changed.
async fn send_file(
    channel: &Channel,
    writer: &StreamWriter,
    mut file: File,
    range: Range<u64>,
    size: u64,
) -> io::Result<()> {
    let (ask, mut until) = watch::channel(range.end);
    let check_every = if matches!(file, File::Object(_)) { CHECK_OBJECT_EVERY } else { CHECK_EVERY };
    let read_requests = async {
        let mut records = RecordReader::new(channel.reader(wire::MORE)?);
        loop {
            ask.send_replace(records.record::<u64>().await?.min(size));
        }
    };
    let send = async {
        let mut offset = range.start;
        loop {
            let wanted = offset..*until.borrow_and_update();
            if !wanted.is_empty() {
                let bytes;
                (bytes, file) = blocking(move || Ok((file.read(wanted)?, file))).await?;
                offset += bytes.len() as u64;
                writer.write(bytes).await?;
            } else if offset <= range.end {
                // Nothing has been read ahead, so nothing can be out of date.
                let _ = until.changed().await;
            } else if tokio::time::timeout(check_every, until.changed()).await.is_err() {
                file = blocking(move || file.check().map(|()| file)).await?;
            }
        }
    };
    tokio::select! {
        ended = read_requests => ended,
        ended = send => ended,
    }
}
