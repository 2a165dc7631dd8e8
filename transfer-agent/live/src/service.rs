//! What every service needs: its channels to the peer, its listener, its bounds, and its report.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::{
    allow_net::check_allowed,
    problem::{Code, Failure},
};
use spanlease_multipath::Channel;
use spanlease_protocol::message::ServiceReport;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    task::JoinSet,
};
use uuid::Uuid;

use crate::{
    context::LiveContext,
    multiplexer::{Acceptor, Multiplexer},
    splice,
};

/// All of a job's ranks connect at once. The kernel cuts it to `net.core.somaxconn`.
const BACKLOG: u32 = 65_535;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// After a failure to accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Service {
    pub(crate) context: Arc<LiveContext>,
    pub(crate) id: Uuid,
    multiplexer: Arc<Multiplexer>,
    /// `None` until the service has started or failed to.
    report: Mutex<Option<ServiceReport>>,
    /// What it does not do, though it is in force.
    caveat: Mutex<Option<String>>,
    changed: Arc<Notify>,
}

/// Counts a connection while it lasts.
struct ConnectionGuard(Arc<Service>);

impl Drop for ConnectionGuard {
    fn drop(&mut self) {
        self.0.update_report(|report| report.connections = report.connections.saturating_sub(1));
    }
}

pub(crate) fn bind(address: SocketAddr) -> Result<TcpListener, Failure> {
    let listen = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        if address.is_ipv6() {
            // Or `[::]` would take IPv4 too, which `--allow-net` may not cover.
            socket2::SockRef::from(&socket).set_only_v6(true)?;
        }
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    listen().map_err(|error| {
        let code = match error.kind() {
            io::ErrorKind::AddrInUse => Code::InUse,
            io::ErrorKind::PermissionDenied => Code::Forbidden,
            _ => Code::InvalidRequest,
        };
        Failure::new(code, format!("cannot listen on {address}: {error}"))
    })
}

impl Service {
    pub(crate) fn new(
        context: Arc<LiveContext>,
        multiplexer: Arc<Multiplexer>,
        id: Uuid,
        changed: Arc<Notify>,
    ) -> Self {
        Self { context, id, multiplexer, report: Mutex::new(None), caveat: Mutex::new(None), changed }
    }

    pub(crate) fn report(&self) -> Option<ServiceReport> {
        let report = self.report.lock().clone()?;
        Some(ServiceReport { trouble: self.caveat.lock().clone().or(report.trouble), ..report })
    }

    fn update_report(&self, change: impl FnOnce(&mut ServiceReport)) {
        change(
            self.report.lock().get_or_insert_with(|| ServiceReport { service: self.id, ..ServiceReport::default() }),
        );
    }

    /// Says whether the service has started.
    pub(crate) fn set_outcome(&self, outcome: Result<(), Failure>) {
        let error = outcome.err();
        self.update_report(|report| {
            if let Some(error) = error.as_ref().filter(|_| report.error != error) {
                tracing::warn!(service = %self.id, "{error}");
            }
            report.error = error;
        });
        self.changed.notify_one();
    }

    /// Says why the latest connection failed, or that it did not.
    pub(crate) fn set_trouble(&self, error: Option<String>) {
        self.update_report(|report| report.trouble = error);
    }

    /// Unlike trouble, it outlasts the next connection.
    pub(crate) fn set_caveat(&self, caveat: Option<String>) {
        *self.caveat.lock() = caveat;
    }

    pub(crate) fn set_certificate(&self, certificate: String) {
        self.update_report(|report| report.certificate = Some(certificate));
    }

    pub(crate) fn check_allowed(&self, wanted: impl Into<ipnet::IpNet>) -> Result<(), Failure> {
        check_allowed(&self.context.allowed_nets, wanted)
    }

    pub(crate) fn listen(&self, address: SocketAddr) -> Result<TcpListener, Failure> {
        self.check_allowed(address.ip())?;
        bind(address)
    }

    pub(crate) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        // The kernel would take the unspecified address for loopback.
        if address.ip().to_canonical().is_unspecified() || self.check_allowed(address.ip()).is_err() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is not within the agent's --allow-net"));
        }
        let stream = tokio::time::timeout(CONNECT_WITHIN, TcpStream::connect(address)).await??;
        splice::prepare(&stream)?;
        Ok(stream)
    }

    /// Opens a channel to the other end of this service.
    pub(crate) async fn open_channel(&self, request: &impl Serialize) -> io::Result<Channel> {
        self.multiplexer.open_channel(&self.id.to_string(), request).await
    }

    /// The same for a part of it that has channels of its own.
    pub(crate) async fn open_channel_for(&self, part: &str) -> io::Result<Channel> {
        self.multiplexer.open_channel(&format!("{}/{part}", self.id), &()).await
    }

    pub(crate) fn acceptor_for(&self, part: &str) -> Acceptor {
        self.multiplexer.register(format!("{}/{part}", self.id))
    }

    /// Runs `work` beside the others, until it is done or the peer has been out of reach for too long.
    fn spawn<F: Future + Send + 'static>(&self, tasks: &mut JoinSet<()>, held: impl Send + 'static, work: F) {
        while tasks.try_join_next().is_some() {}
        let multiplexer = self.multiplexer.clone();
        tasks.spawn(async move {
            let _held = held;
            tokio::select! {
                biased;
                () = multiplexer.peer_unreachable() => {}
                _ = work => {}
            }
        });
    }

    /// Serves each connection. They end when this future is dropped.
    pub(crate) async fn accept_each_connection<F: Future + Send + 'static>(
        self: &Arc<Self>,
        listener: TcpListener,
        serve: impl Fn(TcpStream) -> F,
    ) -> Infallible {
        let mut connections = JoinSet::new();
        loop {
            let stream = match listener.accept().await {
                Ok((stream, _)) => stream,
                Err(error) => {
                    self.set_trouble(Some(format!("cannot accept a connection: {error}")));
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                    continue;
                }
            };
            let connection_permit = splice::prepare(&stream)
                .map_err(|error| error.to_string())
                .and_then(|()| self.multiplexer.connection_permit());
            match connection_permit {
                Ok(connection_permit) => {
                    self.update_report(|report| report.connections += 1);
                    self.spawn(&mut connections, (connection_permit, ConnectionGuard(self.clone())), serve(stream));
                }
                Err(error) => self.set_trouble(Some(error)),
            }
        }
    }

    /// Serves each channel from the other end of this service. They end when this future is dropped.
    pub(crate) async fn accept_each_channel<T: DeserializeOwned, F: Future + Send + 'static>(
        &self,
        serve: impl Fn(Channel, T) -> F,
    ) -> Infallible {
        let (mut acceptor, mut channels) = (self.multiplexer.register(self.id.to_string()), JoinSet::new());
        loop {
            let (channel, request) = acceptor.next().await;
            self.spawn(&mut channels, (), serve(channel, request));
        }
    }
}
