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
use socket2::SockRef;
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
    ports: Ports,
    last_port: u64,
    sessions: BTreeSet<SessionTag>,
    /// Set while the thread runs.
    poller: Option<Arc<OwnedFd>>,
    silent_connections: VecDeque<AbortHandle>,
}

#[derive(Default)]
struct Ports(BTreeMap<u64, Port>);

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

impl Listener {
    fn is_udp(&self) -> bool {
        matches!(self, Self::Udp(_))
    }

    fn let_others_bind(&self, may: bool) -> io::Result<()> {
        if self.is_udp() { SockRef::from(self).set_reuse_address(may) } else { SockRef::from(self).set_reuse_port(may) }
    }
}

impl Ports {
    /// Behind NAT an agent listens on all its addresses, and may have the same port number on one of them too.
    fn with_number(&self, is_udp: bool, number: u16) -> impl DoubleEndedIterator<Item = &Port> {
        self.0.values().filter(move |port| (port.socket.is_udp(), port.address.port()) == (is_udp, number))
    }

    /// Its port can be bound again only during `bind`, so that no other program takes a share of it.
    fn opened<T>(&self, is_udp: bool, number: u16, bind: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        let let_others_bind = |may| self.with_number(is_udp, number).try_for_each(|it| it.socket.let_others_bind(may));
        let bound = let_others_bind(true).and_then(|()| bind());
        let_others_bind(false).and(bound)
    }

    /// Strangers get no answer.
    fn deliver(&self, at: &Port, to: Option<Addressee>, arrival: impl FnOnce() -> Arrival) {
        let is_it =
            |it: &&Recipient| [Addressee::Path(it.path), Addressee::Session(it.inbox.session)].map(Some).contains(&to);
        let mut recipients = self.with_number(at.socket.is_udp(), at.address.port()).flat_map(|port| &port.recipients);
        if let Some(Recipient { listener, inbox, .. }) = recipients.rfind(is_it) {
            let _ = inbox.queue.try_send((*listener, arrival()));
            inbox.waker.wake();
        }
    }

    fn forward_datagrams(&self, at: &Port, socket: &LaneSocket, buffer: &mut [u8]) -> io::Result<()> {
        let mut meta = [RecvMeta::default()];
        socket.receive(&mut [IoSliceMut::new(buffer)], &mut meta)?;
        // A batch is from one sender's port, and so of one lane.
        let batch = &buffer[..meta[0].len];
        self.deliver(at, Addressee::of_datagram(batch), || Arrival::Datagrams(meta[0].into(), batch.into()));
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
            if poller.take_if(|_| ports.0.is_empty()).is_some() {
                return;
            }
            for (key, port) in ready.drain(..).filter_map(|event| ports.0.get_key_value(&event.data.u64())) {
                let read = (0..READ_AT_ONCE).try_for_each(|_| match &port.socket {
                    Listener::Udp(socket) => ports.forward_datagrams(port, socket, &mut buffer),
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
        let ports = &self.0.lock().ports;
        ports.0.get(&port).inspect(|port| ports.deliver(port, to, || Arrival::Connection(hello.into())));
    }
}

impl Subscription {
    pub(crate) fn session(&self) -> SessionTag {
        self.inbox.session
    }

    /// Returns the socket, from which it answers handshakes.
    pub(crate) fn listen_udp(&self, listener: SocketId, path: PathTag, local: SocketAddr) -> io::Result<LaneSocket> {
        let address = bindable(local);
        let bind = |beside| if beside { LaneSocket::bind_beside(address, None) } else { LaneSocket::bind(address, 0) };
        Ok(self
            .listen((listener, path), (true, address), |beside| bind(beside).map(Listener::Udp))?
            .ok_or(io::ErrorKind::NotFound)?)
    }

    pub(crate) fn listen_tcp(&self, listener: SocketId, ends: &TcpEnds) -> io::Result<()> {
        let bind = |beside| tcp::listen(ends, beside).map(Listener::Tcp);
        self.listen((listener, ends.path), (false, bindable(ends.local)), bind).map(drop)
    }

    fn listen(
        &self,
        (listener, path): (SocketId, PathTag),
        (is_udp, address): (bool, SocketAddr),
        bind: impl FnOnce(bool) -> io::Result<Listener>,
    ) -> io::Result<Option<LaneSocket>> {
        let Registry { ports, last_port, poller, .. } = &mut *self.listeners.0.lock();
        let is_it = |port: &Port| (port.socket.is_udp(), port.address) == (is_udp, address);
        if !ports.0.values().any(is_it) {
            let beside = ports.with_number(is_udp, address.port()).next().is_some();
            let socket = ports.opened(is_udp, address.port(), || bind(beside))?;
            *last_port += 1;
            epoll::add(self.poller(poller)?, &socket, epoll::EventData::new_u64(*last_port), epoll::EventFlags::IN)?;
            ports.0.insert(*last_port, Port { address, socket, recipients: Vec::new() });
        }
        let port = ports.0.values_mut().find(|port| is_it(port)).ok_or(io::ErrorKind::NotFound)?;
        port.recipients.push(Recipient { path, listener, inbox: self.inbox.clone() });
        Ok(if let Listener::Udp(socket) = &port.socket { Some(socket.clone()) } else { None })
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

    /// A socket on a listener's port, for one remote port's datagrams alone.
    pub(crate) fn branch(&self, local: SocketAddr, remote: SocketAddr) -> io::Result<LaneSocket> {
        self.listeners.0.lock().ports.opened(true, local.port(), || LaneSocket::bind_beside(local, Some(remote)))
    }

    /// The session must have dropped its own sockets on that port.
    pub(crate) fn close(&self, is_closed: impl Fn(SocketId) -> bool) {
        self.listeners.0.lock().ports.0.retain(|_, port| {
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

#[cfg(test)]
mod tests {
    use std::net::{IpAddr, Ipv4Addr, UdpSocket};

    use rustix::event::{PollFd, PollFlags, poll};
    use socket2::{Domain, Socket, Type};
    use uuid::Uuid;

    use super::*;

    const A_MINUTE: Duration = Duration::from_secs(60);

    /// The test's own, on loopback.
    fn free_address() -> SocketAddr {
        let own = Ipv4Addr::new(127, rand::random_range(16..250), rand::random(), 1);
        TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap().local_addr().map(|it| (own, it.port()).into()).unwrap()
    }

    fn initial(path: PathTag) -> Vec<u8> {
        [&[0xc0, 0, 0, 0, 1, 16][..], &path.first_connection_id()].concat()
    }

    fn is_taken(address: SocketAddr) -> bool {
        let other = Socket::new(Domain::IPV4, Type::DGRAM, None).unwrap();
        other.set_reuse_address(true).and(other.bind(&address.into())).is_err()
    }

    #[tokio::test]
    async fn sessions_get_only_their_own_on_one_address_or_all_and_the_port_closes_with_the_last() {
        let (listeners, local) = (Listeners::default(), free_address());
        let [first, second] = [(); 2].map(|()| listeners.subscribe(Waker::new().unwrap()).unwrap());
        let [one, other] = [1, 2].map(|id| PathTag::of(Uuid::from_u128(id)));
        // As for an address that only a NAT has.
        let any = SocketAddr::new(IpAddr::V4(Ipv4Addr::UNSPECIFIED), local.port());
        for (session, path, local) in [(&first, one, local), (&second, other, any)] {
            session.listen_udp(7, path, local).unwrap();
            session.listen_tcp(7, &TcpEnds { path, local, remote: local, dscp: 0, shared: true }).unwrap();
        }
        let peer = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
        for (session, path) in [(&second, other), (&first, one)] {
            let datagram = initial(path);
            peer.send_to(&initial(PathTag::of(Uuid::max())), local).and(peer.send_to(&datagram, local)).unwrap();
            let (7, Arrival::Datagrams(_, arrived)) = session.arrivals.recv_timeout(A_MINUTE).unwrap() else {
                panic!()
            };
            assert_eq!(arrived, datagram);
        }

        let branch = first.branch(local, peer.local_addr().unwrap()).unwrap();
        peer.send_to(&initial(other), local).unwrap();
        assert_eq!(poll(&mut [PollFd::new(&branch, PollFlags::IN)], Some(&A_MINUTE.try_into().unwrap())), Ok(1));
        assert!(is_taken(local));
        drop((branch, first));
        assert!(is_taken(local));
        drop(second);
        assert!(!is_taken(local) && TcpListener::bind(local).is_ok());
    }
}
