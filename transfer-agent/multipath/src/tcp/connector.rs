//! Listens, dials and shakes hands for one session. Only a peer with the pinned key and the same label gets a lane.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    net::TcpListener,
    os::fd::{AsFd, BorrowedFd},
    sync::mpsc,
    time::Duration,
};

use bytes::Bytes;
use rustls::pki_types::ServerName;
use tokio::{io::BufReader, net::TcpStream, runtime::Handle, task::AbortHandle, time::timeout};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::{
    connection::{Connection, IO_BYTES, Stream},
    port::{TcpEnds, TcpPort},
    socket,
};
use crate::{lane::SocketId, tls::Tls, waker::Waker};

/// For each path, and each of dialling and accepting. Anybody can start a handshake, so the oldest makes room.
const MAX_HANDSHAKES: usize = 16;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

pub(crate) struct Established {
    /// Names the path.
    pub(crate) listener: SocketId,
    pub(crate) dialled: bool,
    pub(crate) certificate: Bytes,
    pub(crate) port: Box<dyn TcpPort>,
}

#[derive(Default)]
struct PathSockets {
    /// The session's thread holds it, and no task, so that its port is free as soon as the session has stopped.
    listener: Option<TcpListener>,
    /// Those accepted, and those dialled.
    handshakes: [VecDeque<AbortHandle>; 2],
}

impl Drop for PathSockets {
    fn drop(&mut self) {
        self.handshakes.iter().flatten().for_each(AbortHandle::abort);
    }
}

pub(crate) struct TcpConnector {
    runtime: Handle,
    tls: Tls,
    waker: Waker,
    paths: BTreeMap<SocketId, PathSockets>,
    established: (mpsc::Sender<Established>, mpsc::Receiver<Established>),
}

impl TcpConnector {
    pub(crate) fn new(runtime: Handle, tls: Tls, waker: Waker) -> Self {
        Self { runtime, tls, waker, paths: BTreeMap::new(), established: mpsc::channel() }
    }

    pub(crate) fn listen(&mut self, id: SocketId, ends: &TcpEnds) -> io::Result<()> {
        self.paths.entry(id).or_default().listener = Some(socket::listen(ends)?);
        Ok(())
    }

    pub(crate) fn close(&mut self, id: SocketId) {
        self.paths.remove(&id);
    }

    pub(crate) fn listeners(&self) -> impl Iterator<Item = (SocketId, BorrowedFd<'_>)> {
        self.paths.iter().filter_map(|(id, path)| Some((*id, path.listener.as_ref()?.as_fd())))
    }

    /// Takes one connection from a listener that is readable.
    pub(crate) fn accept(&mut self, id: SocketId) {
        let Some(listener) = self.paths.get(&id).and_then(|path| path.listener.as_ref()) else { return };
        let stream = match listener.accept() {
            Ok((stream, _)) => stream,
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::ConnectionAborted) => {
                return;
            }
            Err(error) => {
                // With no descriptor to spare the connection stays in the queue, and the thread would spin on it.
                std::thread::sleep(Duration::from_millis(1));
                return tracing::debug!(%error, "cannot accept a lane");
            }
        };
        let acceptor = TlsAcceptor::from(self.tls.server.clone());
        self.shake_hands(id, false, async move {
            stream.set_nonblocking(true)?;
            let stream = BufReader::with_capacity(IO_BYTES, TcpStream::from_std(stream)?);
            Ok(acceptor.accept_with(stream, |tls| tls.set_buffer_limit(Some(IO_BYTES))).await?.into())
        });
    }

    pub(crate) fn dial(&mut self, id: SocketId, ends: TcpEnds) {
        let connector = TlsConnector::from(self.tls.client.clone());
        self.shake_hands(id, true, async move {
            let stream = BufReader::with_capacity(IO_BYTES, socket::connect(&ends).await?);
            let name = ServerName::from(ends.remote.ip());
            Ok(connector.connect_with(name, stream, |tls| tls.set_buffer_limit(Some(IO_BYTES))).await?.into())
        });
    }

    fn shake_hands(
        &mut self,
        listener: SocketId,
        dialled: bool,
        handshake: impl Future<Output = io::Result<Stream>> + Send + 'static,
    ) {
        let (established, waker) = (self.established.0.clone(), self.waker.clone());
        let connect = async move {
            let stream = timeout(HANDSHAKE_WITHIN, handshake).await??;
            let tls = stream.get_ref().1;
            // Unlike QUIC, TLS lets a peer name no protocol at all, and so no grant.
            let chain = tls.alpn_protocol().and(tls.peer_certificates()).unwrap_or_default();
            let certificate = Bytes::copy_from_slice(chain.first().ok_or(io::ErrorKind::PermissionDenied)?);
            let port = Box::new(Connection::start(stream, waker.clone())?);
            let _ = established.send(Established { listener, dialled, certificate, port });
            waker.wake();
            io::Result::Ok(())
        };
        let task =
            self.runtime.spawn(async { connect.await.inspect_err(|cause| tracing::debug!(%cause, "no TCP lane")) });
        let handshakes = &mut self.paths.entry(listener).or_default().handshakes[usize::from(dialled)];
        handshakes.retain(|task| !task.is_finished());
        if handshakes.len() >= MAX_HANDSHAKES {
            handshakes.pop_front().inspect(AbortHandle::abort);
        }
        handshakes.push_back(task.abort_handle());
    }

    pub(crate) fn next_established(&self) -> Option<Established> {
        self.established.1.try_recv().ok()
    }
}
