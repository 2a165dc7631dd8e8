//! An agent's listening ports. Any number of paths and sessions may share one.
//!
//! A handshake names its path, and one thread hands it to that path's session. Every later QUIC packet names its session.
//! Those seldom come this way, since a session reads the lanes that it has accepted from sockets of their own.
//!
//! It owns the listening sockets, and closes each as soon as its last path has gone.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    io::{self, IoSliceMut},
    net::{SocketAddr, TcpListener},
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    sync::{Arc, mpsc},
    thread,
    time::Duration,
};

use bytes::BytesMut;
use parking_lot::Mutex;
use quinn_udp::RecvMeta;
use rustix::{
    buffer::spare_capacity,
    event::{Timespec, epoll},
};
use tokio::{runtime::Handle, task::AbortHandle};

use crate::{
    addressing::{Addressee, PathTag, SessionTag},
    lane::SocketId,
    socket::{LaneSocket, bindable},
    tcp::{self, Hello, TcpEnds},
    waker::Waker,
};

/// Anybody can connect and then say nothing, so beyond this many the oldest makes room.
const MAX_SILENT_CONNECTIONS: usize = 512;
/// Batches of datagrams, or connections, that wait for one session. Any more are dropped.
pub(crate) const INBOX: usize = 128;
/// What is read from one socket before the others get a turn.
const READ_AT_ONCE: usize = 16;
/// The thread ends this long after the last port has closed.
const IDLE: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// Clones share the ports.
#[derive(Clone, Default)]
pub struct Listeners(Arc<Mutex<Registry>>);

#[derive(Default)]
struct Registry {
    ports: BTreeMap<u64, Port>,
    last_port: u64,
    sessions: BTreeSet<SessionTag>,
    /// Set while the thread runs.
    poller: Option<Arc<OwnedFd>>,
    silent_connections: VecDeque<AbortHandle>,
}

struct Port {
    address: SocketAddr,
    socket: Listener,
    /// The last of a path's recipients is its latest attempt.
    recipients: Vec<Recipient>,
}

enum Listener {
    Udp(LaneSocket),
    Tcp(TcpListener),
}

struct Recipient {
    path: PathTag,
    listener: SocketId,
    inbox: Inbox,
}

pub(crate) enum Arrival {
    Datagrams(Box<RecvMeta>, BytesMut),
    Connection(Box<Hello>),
}

/// Where a session gets what arrives for it.
#[derive(Clone)]
struct Inbox {
    session: SessionTag,
    queue: mpsc::SyncSender<(SocketId, Arrival)>,
    waker: Waker,
}

/// One session's hold on the ports. Dropping it takes all its paths off them.
pub(crate) struct Subscription {
    listeners: Listeners,
    runtime: Handle,
    inbox: Inbox,
    pub(crate) arrivals: mpsc::Receiver<(SocketId, Arrival)>,
}

impl AsFd for Listener {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Udp(socket) => socket.as_fd(),
            Self::Tcp(socket) => socket.as_fd(),
        }
    }
}

impl Port {
    /// Strangers get no answer.
    fn deliver(&self, to: Option<Addressee>, arrival: impl FnOnce() -> Arrival) {
        let is_it =
            |it: &&Recipient| [Addressee::Path(it.path), Addressee::Session(it.inbox.session)].map(Some).contains(&to);
        if let Some(Recipient { listener, inbox, .. }) = self.recipients.iter().rfind(is_it) {
            let _ = inbox.queue.try_send((*listener, arrival()));
            inbox.waker.wake();
        }
    }

    fn forward_datagrams(&self, socket: &LaneSocket, buffer: &mut [u8]) -> io::Result<()> {
        let mut meta = [RecvMeta::default()];
        socket.receive(&mut [IoSliceMut::new(buffer)], &mut meta)?;
        // A batch is from one sender's port, and so of one lane.
        let batch = &buffer[..meta[0].len];
        self.deliver(Addressee::of_datagram(batch), || Arrival::Datagrams(meta[0].into(), batch.into()));
        Ok(())
    }
}

impl Listeners {
    pub(crate) fn subscribe(&self, waker: Waker) -> anyhow::Result<Subscription> {
        let (runtime, sessions) = (Handle::try_current()?, &mut self.0.lock().sessions);
        // From a random start, so that what is still on its way to a session that has ended finds no other.
        let start: u16 = rand::random();
        let mut tags = (0..=u16::MAX).map(|offset| SessionTag(start.wrapping_add(offset)));
        let session = tags.find(|tag| sessions.insert(*tag)).ok_or_else(|| anyhow::anyhow!("too many sessions"))?;
        let (queue, arrivals) = mpsc::sync_channel(INBOX);
        Ok(Subscription { listeners: self.clone(), runtime, inbox: Inbox { session, queue, waker }, arrivals })
    }

    fn serve(&self, poller: &OwnedFd, runtime: &Handle) {
        let (mut ready, mut buffer) = (Vec::with_capacity(64), vec![0; 1 << 16]);
        loop {
            let _ = epoll::wait(poller, spare_capacity(&mut ready), Some(&IDLE));
            let (mut registry, mut is_short_of_descriptors) = (self.0.lock(), false);
            let Registry { ports, silent_connections, poller, .. } = &mut *registry;
            if poller.take_if(|_| ports.is_empty()).is_some() {
                return;
            }
            for (key, port) in ready.drain(..).filter_map(|event| ports.get_key_value(&event.data.u64())) {
                let read = (0..READ_AT_ONCE).try_for_each(|_| match &port.socket {
                    Listener::Udp(socket) => port.forward_datagrams(socket, &mut buffer),
                    Listener::Tcp(socket) => {
                        let greeting = runtime.spawn(self.clone().await_hello(*key, socket.accept()?.0));
                        silent_connections.retain(|task| !task.is_finished());
                        if silent_connections.len() >= MAX_SILENT_CONNECTIONS {
                            silent_connections.pop_front().inspect(AbortHandle::abort);
                        }
                        silent_connections.push_back(greeting.abort_handle());
                        Ok(())
                    }
                });
                is_short_of_descriptors |= read.is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock);
            }
            drop(registry);
            // The connection then stays in the queue, and the thread would spin on it.
            if is_short_of_descriptors {
                thread::sleep(Duration::from_millis(1));
            }
        }
    }

    async fn await_hello(self, port: u64, stream: std::net::TcpStream) {
        let Ok(hello) = tcp::read_hello(stream).await else { return };
        let to = hello.client_hello().server_name().and_then(Addressee::of_server_name);
        self.0.lock().ports.get(&port).inspect(|port| port.deliver(to, || Arrival::Connection(hello.into())));
    }
}

impl Subscription {
    pub(crate) fn session(&self) -> SessionTag {
        self.inbox.session
    }

    /// Returns the socket, from which the lanes that it accepts send.
    pub(crate) fn listen_udp(&self, listener: SocketId, path: PathTag, local: SocketAddr) -> io::Result<LaneSocket> {
        let address = bindable(local);
        let pick = |socket: &Listener| if let Listener::Udp(socket) = socket { Some(socket.clone()) } else { None };
        self.listen((listener, path, address), pick, || LaneSocket::bind(address, 0).map(Listener::Udp))
    }

    pub(crate) fn listen_tcp(&self, listener: SocketId, ends: &TcpEnds) -> io::Result<()> {
        let pick = |socket: &Listener| matches!(socket, Listener::Tcp(_)).then_some(());
        self.listen((listener, ends.path, bindable(ends.local)), pick, || tcp::listen(ends).map(Listener::Tcp))
    }

    /// `pick` answers for a socket of the right kind.
    fn listen<T>(
        &self,
        (listener, path, address): (SocketId, PathTag, SocketAddr),
        pick: impl Fn(&Listener) -> Option<T>,
        bind: impl FnOnce() -> io::Result<Listener>,
    ) -> io::Result<T> {
        let registry = &mut *self.listeners.0.lock();
        let is_it = |port: &Port| port.address == address && pick(&port.socket).is_some();
        if !registry.ports.values().any(is_it) {
            let (socket, poller) = (bind()?, self.poller(&mut registry.poller)?);
            registry.last_port += 1;
            epoll::add(poller, &socket, epoll::EventData::new_u64(registry.last_port), epoll::EventFlags::IN)?;
            registry.ports.insert(registry.last_port, Port { address, socket, recipients: Vec::new() });
        }
        let port = registry.ports.values_mut().find(|port| is_it(port)).ok_or(io::ErrorKind::NotFound)?;
        port.recipients.push(Recipient { path, listener, inbox: self.inbox.clone() });
        Ok(pick(&port.socket).ok_or(io::ErrorKind::NotFound)?)
    }

    /// Starts the thread if need be.
    fn poller(&self, running: &mut Option<Arc<OwnedFd>>) -> io::Result<Arc<OwnedFd>> {
        if let Some(poller) = running {
            return Ok(poller.clone());
        }
        let poller = Arc::new(epoll::create(epoll::CreateFlags::CLOEXEC)?);
        let (listeners, own, runtime) = (self.listeners.clone(), poller.clone(), self.runtime.clone());
        thread::Builder::new().name("ports".into()).spawn(move || listeners.serve(&own, &runtime))?;
        Ok(running.insert(poller).clone())
    }

    /// A socket on a listener's port that gets one remote port's datagrams in its place.
    pub(crate) fn branch(
        &self,
        listener: &LaneSocket,
        local: SocketAddr,
        remote: SocketAddr,
    ) -> io::Result<LaneSocket> {
        let _one_at_a_time = self.listeners.0.lock();
        listener.branch(local, remote)
    }

    /// The session must have dropped its own sockets on that port.
    pub(crate) fn close(&self, is_closed: impl Fn(SocketId) -> bool) {
        self.listeners.0.lock().ports.retain(|_, port| {
            port.recipients.retain(|it| it.inbox.session != self.session() || !is_closed(it.listener));
            !port.recipients.is_empty()
        });
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.close(|_| true);
        self.listeners.0.lock().sessions.remove(&self.session());
    }
}
