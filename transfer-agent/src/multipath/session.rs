//! The handle through which the rest of the agent uses a session.

use std::{
    io::{self, Write},
    os::unix::net::UnixStream,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
        mpsc,
    },
    thread::{self, JoinHandle},
    time::Instant,
};

use parking_lot::Mutex;
use spanlease_model::{Name, Rate, notification::LinkEvent, pin::Pin};
use tokio::sync::{
    mpsc::{UnboundedReceiver, unbounded_channel},
    oneshot, watch,
};

use super::{
    Channel, Credentials, PathSpec, Rdma, SessionStatus,
    core::{channels::FIRST_CHANNEL, frame::ChannelId},
    driver::{Command, Driver},
    engine::Engine,
    handles::{Handles, StreamCommand},
    quic::Connector,
};

/// Channels to one peer, over whatever paths are granted. Clones share the session.
#[derive(Clone)]
pub(crate) struct Session(Arc<Shared>);

struct Shared {
    commands: mpsc::Sender<Command>,
    bell: UnixStream,
    status: watch::Receiver<SessionStatus>,
    thread: Mutex<Option<JoinHandle<io::Result<()>>>>,
    offers: tokio::sync::Mutex<UnboundedReceiver<ChannelId>>,
    /// It starts at random, so that no id is one that the peer or an earlier session has used.
    next_channel: AtomicU64,
}

impl Session {
    /// Only a peer with the pinned key and the same `label` can join. There are no lanes until paths are set.
    pub(crate) fn start(own: &Credentials, peer: Pin, label: &str, rdma: Rdma) -> anyhow::Result<Self> {
        let mut engine = Engine::new(Connector::new(own, peer, label)?, Instant::now());
        engine.rdma = rdma;
        let (commands, inbox) = mpsc::channel();
        let (bell, ear) = UnixStream::pair()?;
        bell.set_nonblocking(true)?;
        let (publish, status) = watch::channel(SessionStatus::default());
        let (offer, offers) = unbounded_channel();
        let driver = Driver::new(engine, Handles::new(offer), inbox, ear, publish);
        let thread = thread::Builder::new().name("lanes".into()).spawn(|| driver.run())?;
        let (thread, offers, next_channel) =
            (Some(thread).into(), offers.into(), rand::random_range(1..1 << 55).into());
        Ok(Self(Arc::new(Shared { commands, bell, status, thread, offers, next_channel })))
    }

    /// `None` if the session has ended.
    pub(super) fn tell(&self, command: Command) -> Option<()> {
        self.0.commands.send(command).ok()?;
        // If the pipe is full, the driver has been rung already.
        let _ = (&self.0.bell).write(&[0]);
        Some(())
    }

    /// Returns once the rates are in force, or the session has ended.
    pub(crate) async fn set_paths(&self, paths: Vec<PathSpec>) {
        let (applied, done) = oneshot::channel();
        self.tell(Command::Paths(paths, applied));
        let _ = done.await;
    }

    /// Returns once the status is up to date, or the session has ended.
    pub(crate) async fn refresh_status(&self) {
        let (published, done) = oneshot::channel();
        self.tell(Command::Publish(published));
        let _ = done.await;
    }

    /// `granted` is what all of this agent's sessions may send on the link.
    pub(crate) fn notify(&self, link: Name, event: LinkEvent, granted: Rate) {
        self.tell(Command::Notify { link, event, granted });
    }

    /// The channel closes when the session ends.
    pub(crate) fn status(&self) -> watch::Receiver<SessionStatus> {
        self.0.status.clone()
    }

    /// The channel that both ends have without opening it. Take it once.
    pub(crate) fn first_channel(&self) -> Channel {
        Channel::new(self.clone(), FIRST_CHANNEL)
    }

    /// The peer learns of it with the first write.
    pub(crate) fn open(&self) -> Channel {
        let id = self.0.next_channel.fetch_add(1, Ordering::Relaxed);
        self.tell(Command::Stream(StreamCommand::Open(id)));
        Channel::new(self.clone(), id)
    }

    /// The next channel that the peer opens. `None` once the session has ended.
    pub(crate) async fn accept(&self) -> Option<Channel> {
        let id = self.0.offers.lock().await.recv().await?;
        Some(Channel::new(self.clone(), id))
    }

    /// Closes the lanes and frees their ports. Fails with the cause if the session had broken.
    pub(crate) async fn stop(&self) -> io::Result<()> {
        self.tell(Command::Stop);
        let Some(thread) = self.0.thread.lock().take() else { return Ok(()) };
        tokio::task::spawn_blocking(|| thread.join())
            .await?
            .unwrap_or_else(|_| Err(io::Error::other("the session's thread panicked")))
    }
}
