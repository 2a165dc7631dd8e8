//! What every duty needs: its line to the peer, its listener, its bounds, and its report.

use std::{convert::Infallible, io, net::SocketAddr, sync::Arc, time::Duration};

use parking_lot::Mutex;
use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::{
    allow_net::check_allowed,
    problem::{Code, Failure},
};
use spanlease_multipath::Channel;
use spanlease_protocol::message::DutyReport;
use tokio::{
    net::{TcpListener, TcpSocket, TcpStream},
    sync::Notify,
    task::JoinSet,
};
use uuid::Uuid;

use crate::{context::LiveContext, multiplexer::Switchboard, splice};

const BACKLOG: u32 = 1024;
const CONNECT_WITHIN: Duration = Duration::from_secs(10);
/// After a failure to accept, which is most often a lack of descriptors.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Post {
    pub(crate) agent: Arc<LiveContext>,
    pub(crate) service: Uuid,
    board: Arc<Switchboard>,
    /// `None` until the duty has started or failed to.
    report: Mutex<Option<DutyReport>>,
    news: Arc<Notify>,
}

/// Counts a connection while it lasts.
struct Counted(Arc<Post>);

impl Drop for Counted {
    fn drop(&mut self) {
        self.0.edit(|report| report.connections = report.connections.saturating_sub(1));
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

impl Post {
    pub(crate) fn new(agent: Arc<LiveContext>, board: Arc<Switchboard>, service: Uuid, news: Arc<Notify>) -> Self {
        Self { agent, service, board, report: Mutex::new(None), news }
    }

    pub(crate) fn report(&self) -> Option<DutyReport> {
        self.report.lock().clone()
    }

    fn edit(&self, change: impl FnOnce(&mut DutyReport)) {
        change(self.report.lock().get_or_insert_with(|| DutyReport { service: self.service, ..DutyReport::default() }));
    }

    /// Says whether the duty has started.
    pub(crate) fn set_outcome(&self, outcome: Result<(), Failure>) {
        let error = outcome.err();
        self.edit(|report| {
            if let Some(error) = error.as_ref().filter(|_| report.error != error) {
                tracing::warn!(service = %self.service, "{error}");
            }
            report.error = error;
        });
        self.news.notify_one();
    }

    /// Says why the latest connection failed, or that it did not.
    pub(crate) fn set_trouble(&self, trouble: Option<String>) {
        self.edit(|report| report.trouble = trouble);
    }

    pub(crate) fn set_certificate(&self, certificate: String) {
        self.edit(|report| report.certificate = Some(certificate));
    }

    pub(crate) fn check(&self, wanted: impl Into<ipnet::IpNet>) -> Result<(), Failure> {
        check_allowed(&self.agent.allowed_nets, wanted)
    }

    pub(crate) fn listen(&self, address: SocketAddr) -> Result<TcpListener, Failure> {
        self.check(address.ip())?;
        bind(address)
    }

    pub(crate) async fn connect(&self, address: SocketAddr) -> io::Result<TcpStream> {
        // The kernel would take the unspecified address for loopback.
        if address.ip().to_canonical().is_unspecified() || self.check(address.ip()).is_err() {
            return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is not within the agent's --allow-net"));
        }
        let stream = tokio::time::timeout(CONNECT_WITHIN, TcpStream::connect(address)).await??;
        splice::prepare(&stream)?;
        Ok(stream)
    }

    /// Opens a channel to the other end of this duty.
    pub(crate) async fn call(&self, request: &impl Serialize) -> io::Result<Channel> {
        self.board.call(&self.service.to_string(), request).await
    }

    /// Runs `work` beside the others, until it is done or the peer has been out of reach for too long.
    fn spawn<F: Future + Send + 'static>(&self, tasks: &mut JoinSet<()>, held: impl Send + 'static, work: F) {
        while tasks.try_join_next().is_some() {}
        let board = self.board.clone();
        tasks.spawn(async move {
            let _held = held;
            tokio::select! {
                biased;
                () = board.given_up() => {}
                _ = work => {}
            }
        });
    }

    /// Serves each connection. They end when this future is dropped.
    pub(crate) async fn accept_each<F: Future + Send + 'static>(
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
            let slot = splice::prepare(&stream).map_err(|error| error.to_string()).and_then(|()| self.board.slot());
            match slot {
                Ok(slot) => {
                    self.edit(|report| report.connections += 1);
                    self.spawn(&mut connections, (slot, Counted(self.clone())), serve(stream));
                }
                Err(trouble) => self.set_trouble(Some(trouble)),
            }
        }
    }

    /// Serves each call from the other end of this duty. They end when this future is dropped.
    pub(crate) async fn answer_each<T: DeserializeOwned, F: Future + Send + 'static>(
        &self,
        serve: impl Fn(Channel, T) -> F,
    ) -> Infallible {
        let (mut line, mut calls) = (self.board.answer(self.service.to_string()), JoinSet::new());
        loop {
            let (channel, request) = line.next().await;
            self.spawn(&mut calls, (), serve(channel, request));
        }
    }
}
