//! Dials and shakes hands for one session. Only a peer with the pinned key and the same label gets a lane.

use std::{
    collections::{BTreeMap, VecDeque},
    io,
    sync::mpsc,
    time::Duration,
};

use bytes::Bytes;
use rustls::{pki_types::ServerName, server::Acceptor};
use socket2::SockRef;
use tokio::{io::BufReader, net::TcpStream, runtime::Handle, task::AbortHandle, time::timeout};
use tokio_rustls::{LazyConfigAcceptor, StartHandshake, TlsConnector};

use super::{
    connection::{Connection, IO_BYTES, Stream},
    port::{TcpEnds, TcpPort},
    socket,
};
use crate::{lane::SocketId, tls::Tls, waker::Waker};

/// For each path, and each of dialling and accepting. Anybody can start a handshake, so the oldest makes room.
const MAX_HANDSHAKES: usize = 16;
const HANDSHAKE_WITHIN: Duration = Duration::from_secs(10);

/// A connection whose peer has said which path it is for.
pub(crate) type Hello = StartHandshake<BufReader<TcpStream>>;

pub(crate) async fn read_hello(stream: std::net::TcpStream) -> io::Result<Hello> {
    stream.set_nonblocking(true)?;
    let stream = BufReader::with_capacity(IO_BYTES, TcpStream::from_std(stream)?);
    timeout(HANDSHAKE_WITHIN, LazyConfigAcceptor::new(Acceptor::default(), stream)).await?
}

pub(crate) struct Established {
    /// Names the path.
    pub(crate) listener: SocketId,
    pub(crate) dialled: bool,
    pub(crate) certificate: Bytes,
    pub(crate) port: Box<dyn TcpPort>,
}

#[derive(Default)]
struct PathSockets {
    /// Set if it listens.
    ends: Option<TcpEnds>,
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

    pub(crate) fn expect(&mut self, id: SocketId, ends: TcpEnds) {
        self.paths.entry(id).or_default().ends = Some(ends);
    }

    pub(crate) fn close(&mut self, id: SocketId) {
        self.paths.remove(&id);
    }

    pub(crate) fn accept(&mut self, id: SocketId, hello: Hello) {
        let (Some(ends), config) = (self.paths.get(&id).and_then(|path| path.ends), self.tls.server.clone()) else {
            return;
        };
        self.shake_hands(id, false, async move {
            socket::fit_to_path(&SockRef::from(hello.io.get_ref()), &ends)?;
            Ok(hello.into_stream_with(config, |tls| tls.set_buffer_limit(Some(IO_BYTES))).await?.into())
        });
    }

    pub(crate) fn dial(&mut self, id: SocketId, ends: TcpEnds) {
        let connector = TlsConnector::from(self.tls.client.clone());
        self.shake_hands(id, true, async move {
            let stream = BufReader::with_capacity(IO_BYTES, socket::connect(&ends).await?);
            let name = ServerName::try_from(ends.path.server_name()).map_err(io::Error::other)?;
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
