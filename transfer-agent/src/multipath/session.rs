//! The handle through which the rest of the agent uses a session.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    sync::{Arc, mpsc},
    thread::{self, JoinHandle},
    time::Instant,
};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_model::{Name, Rate, notification::LinkEvent, pin::Pin};
use tokio::sync::{
    Semaphore,
    mpsc::{UnboundedReceiver, unbounded_channel},
    oneshot, watch,
};

use super::{
    Credentials, PathSpec, SessionStatus,
    core::frame::StreamId,
    driver::{Command, Driver},
    engine::Engine,
    quic::Connector,
};

/// How much a writer may queue ahead of the lanes.
const WRITE_AHEAD: usize = 8 << 20;
/// A reader tells the session of its progress in steps of this size.
const CONSUMED_STEP: usize = 256 << 10;

fn ended() -> io::Error {
    io::Error::new(io::ErrorKind::ConnectionAborted, "the session ended")
}

/// Ordered, reliable byte streams to one peer, over whatever paths are granted. Clones share the session.
#[derive(Clone)]
pub(crate) struct Session(Arc<Shared>);

struct Shared {
    commands: mpsc::Sender<Command>,
    bell: UnixStream,
    status: watch::Receiver<SessionStatus>,
    thread: Mutex<Option<JoinHandle<io::Result<()>>>>,
}

impl Session {
    /// Only a peer with the pinned key and the same `label` can join. There are no lanes until paths are set.
    pub(crate) fn start(own: &Credentials, peer: Pin, label: &str) -> anyhow::Result<Self> {
        let engine = Engine::new(Connector::new(own, peer, label)?, Instant::now());
        let (commands, inbox) = mpsc::channel();
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let (publish, status) = watch::channel(SessionStatus::default());
        let driver = Driver::new(engine, inbox, ear, publish);
        let thread = thread::Builder::new().name("lanes".into()).spawn(|| driver.run())?;
        Ok(Self(Arc::new(Shared { commands, bell, status, thread: Mutex::new(Some(thread)) })))
    }

    fn tell(&self, command: Command) -> io::Result<()> {
        self.0.commands.send(command).map_err(|_| ended())?;
        // If the pipe is full, the driver has been rung already.
        let _ = (&self.0.bell).write(&[0]);
        Ok(())
    }

    /// Returns once the rates are in force, or the session has ended.
    pub(crate) async fn set_paths(&self, paths: Vec<PathSpec>) {
        let (applied, done) = oneshot::channel();
        let _ = self.tell(Command::Paths(paths, applied));
        let _ = done.await;
    }

    /// Returns once the status is up to date, or the session has ended.
    pub(crate) async fn refresh_status(&self) {
        let (published, done) = oneshot::channel();
        let _ = self.tell(Command::Publish(published));
        let _ = done.await;
    }

    /// `granted` is what all of this agent's sessions may send on the link.
    pub(crate) fn notify(&self, link: Name, event: LinkEvent, granted: Rate) {
        let _ = self.tell(Command::Notify { link, event, granted });
    }

    /// The channel closes when the session ends.
    pub(crate) fn status(&self) -> watch::Receiver<SessionStatus> {
        self.0.status.clone()
    }

    /// An urgent stream goes ahead of the others, and may use paths that have no allocation.
    pub(crate) fn writer(&self, stream: StreamId, urgent: bool) -> io::Result<StreamWriter> {
        let room = Arc::new(Semaphore::new(WRITE_AHEAD));
        self.tell(Command::OpenWriter { stream, urgent, room: room.clone() })?;
        Ok(StreamWriter { session: self.clone(), stream, room })
    }

    pub(crate) fn reader(&self, stream: StreamId) -> io::Result<StreamReader> {
        let (sender, pieces) = unbounded_channel();
        self.tell(Command::OpenReader(stream, sender))?;
        Ok(StreamReader { session: self.clone(), stream, pieces, unreported: 0, ended: false })
    }

    /// Closes the lanes and frees their ports. Fails with the cause if the session had broken.
    pub(crate) async fn stop(&self) -> io::Result<()> {
        let _ = self.tell(Command::Stop);
        let Some(thread) = self.0.thread.lock().take() else { return Ok(()) };
        tokio::task::spawn_blocking(|| thread.join())
            .await?
            .unwrap_or_else(|_| Err(io::Error::other("the session's thread panicked")))
    }
}

pub(crate) struct StreamWriter {
    session: Session,
    stream: StreamId,
    room: Arc<Semaphore>,
}

impl StreamWriter {
    pub(crate) async fn write(&self, mut data: Bytes) -> io::Result<()> {
        while !data.is_empty() {
            let piece = data.split_to(data.len().min(WRITE_AHEAD / 4));
            self.room.acquire_many(piece.len() as u32).await.map_err(|_| ended())?.forget();
            self.session.tell(Command::Write(self.stream, piece))?;
        }
        Ok(())
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        self.session.tell(Command::Finish(self.stream))
    }
}

pub(crate) struct StreamReader {
    session: Session,
    stream: StreamId,
    pieces: UnboundedReceiver<(Bytes, bool)>,
    unreported: usize,
    ended: bool,
}

impl StreamReader {
    /// The next bytes, or `None` at the end of the stream. A session that ends first is an error.
    pub(crate) async fn read(&mut self) -> io::Result<Option<Bytes>> {
        while !self.ended {
            let (data, last) = self.pieces.recv().await.ok_or_else(ended)?;
            self.ended = last;
            self.unreported += data.len();
            if self.unreported >= CONSUMED_STEP {
                self.session.tell(Command::Consumed(self.stream, std::mem::take(&mut self.unreported)))?;
            }
            if !data.is_empty() {
                return Ok(Some(data));
            }
        }
        Ok(None)
    }
}
