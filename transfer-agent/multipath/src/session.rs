//! The handle through which the rest of the agent uses a session.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    thread::{self, JoinHandle},
    time::Instant,
};

use parking_lot::Mutex;
use spanlease_model::{Name, Rate, notification::LinkEvent, pin::Pin};
use tokio::runtime::Handle;
use tokio::sync::{
    mpsc::{UnboundedReceiver, unbounded_channel},
    oneshot, watch,
};

use crate::{
    channel::Channel,
    commands::{Command, CommandSender, command_queue},
    config::SessionConfig,
    driver::Driver,
    engine::Engine,
    frame::ChannelId,
    path_spec::PathSpec,
    quic::Connector,
    status::SessionStatus,
    stream_io::{StreamCommand, StreamIo},
    streams::channel_table::FIRST_CHANNEL,
    tcp::TcpConnector,
    tls::Credentials,
};

/// Channels to one peer, over whatever paths are granted. Clones share the session.
#[derive(Clone)]
pub struct Session(Arc<Shared>);

struct Shared {
    commands: Arc<CommandSender>,
    status: watch::Receiver<SessionStatus>,
    thread: Mutex<Option<JoinHandle<io::Result<()>>>>,
    incoming_channels: tokio::sync::Mutex<UnboundedReceiver<ChannelId>>,
    /// It starts at random, so that no id is one that the peer or an earlier session has used.
    next_channel: AtomicU64,
}

impl Session {
    /// Only a peer with the pinned key and the same `label` can join. There are no lanes until paths are set.
    /// TCP lanes run on the current Tokio runtime.
    pub fn start(own: &Credentials, peer: Pin, label: &str, config: SessionConfig) -> anyhow::Result<Self> {
        let (commands, receiver) = command_queue()?;
        let ports = config.listeners.subscribe(receiver.waker.clone())?;
        let connector = Connector::new(own, peer, label, ports.session())?;
        let tcp = TcpConnector::new(Handle::try_current()?, connector.tls.clone(), receiver.waker.clone());
        let engine = Engine::new(connector, config, Instant::now());
        let (publish, status) = watch::channel(SessionStatus::default());
        let (on_incoming, incoming_channels) = unbounded_channel();
        let driver = Driver::new(engine, (ports, tcp), StreamIo::new(on_incoming), receiver, publish);
        let thread = thread::Builder::new().name("lanes".into()).spawn(|| driver.run())?;
        let (thread, incoming_channels, next_channel) =
            (Some(thread).into(), incoming_channels.into(), rand::random_range(1..1 << 55).into());
        Ok(Self(Arc::new(Shared { commands: commands.into(), status, thread, incoming_channels, next_channel })))
    }

    /// Returns once the rates are in force, or the session has ended.
    pub async fn set_paths(&self, paths: Vec<PathSpec>) {
        let (applied, done) = oneshot::channel();
        self.0.commands.send(Command::Paths(paths, applied));
        let _ = done.await;
    }

    /// Returns once the status is up to date, or the session has ended.
    pub async fn refresh_status(&self) {
        let (published, done) = oneshot::channel();
        self.0.commands.send(Command::Publish(published));
        let _ = done.await;
    }

    /// `granted` is what all of this agent's sessions may send on the link.
    pub fn notify(&self, link: Name, event: LinkEvent, granted: Rate) {
        self.0.commands.send(Command::Notify { link, event, granted });
    }

    /// The channel closes when the session ends.
    pub fn status(&self) -> watch::Receiver<SessionStatus> {
        self.0.status.clone()
    }

    /// The channel that both ends have without opening it. Take it once.
    pub fn first_channel(&self) -> Channel {
        Channel::new(self.0.commands.clone(), FIRST_CHANNEL)
    }

    /// The peer learns of it with the first write.
    pub fn open(&self) -> Channel {
        let id = self.0.next_channel.fetch_add(1, Ordering::Relaxed);
        self.0.commands.send(Command::Stream(StreamCommand::Open(id)));
        Channel::new(self.0.commands.clone(), id)
    }

    /// The next channel that the peer opens. `None` once the session has ended.
    pub async fn accept(&self) -> Option<Channel> {
        let id = self.0.incoming_channels.lock().await.recv().await?;
        Some(Channel::new(self.0.commands.clone(), id))
    }

    /// Closes the lanes and frees their ports. Fails with the cause if the session had broken.
    pub async fn stop(&self) -> io::Result<()> {
        self.0.commands.send(Command::Stop);
        let Some(thread) = self.0.thread.lock().take() else { return Ok(()) };
        tokio::task::spawn_blocking(|| thread.join())
            .await?
            .unwrap_or_else(|_| Err(io::Error::other("the session's thread panicked")))
    }
}
