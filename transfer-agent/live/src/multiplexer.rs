//! Hands each channel that the peer opens to the service or the copy that it is for.
//!
//! A channel begins with a stream of its own that holds, in postcard, the name of an acceptor and its request.
//!
//! It owns the names that are registered, and the count of a pair's connections.

use std::{collections::HashMap, io, sync::Arc, time::Duration};

use serde::{Serialize, de::DeserializeOwned};
use spanlease_model::pin::Pin;
use spanlease_multipath::{Channel, Session};
use spanlease_protocol::grant::Side;
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore, mpsc, watch},
    task::JoinSet,
};
use uuid::Uuid;

/// How many connections each end of a pair may accept, over all its services. That is four from each of 128 ranks to each
/// of 128 others.
pub const MAX_CONNECTIONS: usize = 65_536;
const HEADER: u8 = 31;
const MAX_HEADER: usize = 16 << 10;
/// The peer may have had its grant first. A channel waits this long for its acceptor here.
const REGISTERS_WITHIN: Duration = Duration::from_secs(10);

type IncomingChannel = (Channel, Vec<u8>);

pub(crate) struct Multiplexer {
    session: Session,
    peer: Pin,
    acceptors: watch::Sender<HashMap<String, mpsc::UnboundedSender<IncomingChannel>>>,
    permits: Arc<Semaphore>,
    max_connections: usize,
    unreachable: watch::Sender<bool>,
}

/// The channels that the peer opens under one name. Dropping it frees the name.
pub(crate) struct Acceptor {
    multiplexer: Arc<Multiplexer>,
    name: String,
    incoming: mpsc::UnboundedReceiver<IncomingChannel>,
}

impl Multiplexer {
    pub(crate) fn new(session: Session, peer: Pin) -> Self {
        // Lanes and copies need descriptors too.
        let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
        let max_connections = (descriptors / 8 * 7).min(MAX_CONNECTIONS as u64) as usize;
        let (permits, (acceptors, unreachable)) = (Arc::new(Semaphore::new(max_connections)), Default::default());
        Self { session, peer, acceptors, permits, max_connections, unreachable }
    }

    /// It does not wait for the peer, so data can follow at once.
    pub(crate) async fn open_channel(&self, name: &str, request: &impl Serialize) -> io::Result<Channel> {
        let (channel, header) = (self.session.open(), postcard::to_stdvec(&(name, request)).map_err(io::Error::other)?);
        let writer = channel.writer(HEADER, true)?;
        writer.write(header.into()).await?;
        writer.finish()?;
        Ok(channel)
    }

    pub(crate) fn register(self: &Arc<Self>, name: String) -> Acceptor {
        let (sender, incoming) = mpsc::unbounded_channel();
        self.acceptors.send_modify(|acceptors| drop(acceptors.insert(name.clone(), sender)));
        Acceptor { multiplexer: self.clone(), name, incoming }
    }

    pub(crate) async fn accept_channels(self: Arc<Self>) {
        let mut waiting = JoinSet::new();
        while let Some(channel) = self.session.accept().await {
            while waiting.try_join_next().is_some() {}
            waiting.spawn(self.clone().dispatch(channel));
        }
    }

    async fn dispatch(self: Arc<Self>, channel: Channel) -> Option<()> {
        let (mut reader, mut header) = (channel.reader(HEADER).ok()?, Vec::new());
        while let Some(piece) = reader.read().await.ok()? {
            header.extend(piece);
            (header.len() <= MAX_HEADER).then_some(())?;
        }
        let (name, request): (String, _) = postcard::take_from_bytes(&header).ok()?;
        let mut acceptors = self.acceptors.subscribe();
        let acceptors =
            tokio::time::timeout(REGISTERS_WITHIN, acceptors.wait_for(|acceptors| acceptors.contains_key(&name))).await;
        acceptors.ok()?.ok()?.get(&name)?.send((channel, request.into())).ok()
    }

    /// A permit for one more connection, or the reason why there is none.
    pub(crate) fn connection_permit(&self) -> Result<OwnedSemaphorePermit, String> {
        let most = self.max_connections;
        let cause =
            if most < MAX_CONNECTIONS { ", which is all that the agent's limit on open files allows" } else { "" };
        let full = |_| format!("a connection was refused, since this end of the pair has {most} already{cause}");
        self.permits.clone().try_acquire_owned().map_err(full)
    }

    pub(crate) fn set_unreachable(&self, unreachable: bool) {
        self.unreachable.send_if_modified(|was| std::mem::replace(was, unreachable) != unreachable);
    }

    /// Returns when no path has worked for too long.
    pub(crate) async fn peer_unreachable(&self) {
        let _ = self.unreachable.subscribe().wait_for(|unreachable| *unreachable).await;
    }

    /// Whether the peer has all that was said, or the session has ended.
    pub(crate) async fn is_settled(&self) -> bool {
        self.session.refresh_status().await;
        let status = self.session.status();
        status.has_changed().is_err() || status.borrow().settled
    }
}

impl Acceptor {
    /// A channel whose request cannot be read is dropped.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> (Channel, T) {
        loop {
            let Some((channel, request)) = self.incoming.recv().await else { return std::future::pending().await };
            if let Ok(request) = postcard::from_bytes(&request) {
                return (channel, request);
            }
        }
    }
}

impl Drop for Acceptor {
    fn drop(&mut self) {
        self.multiplexer.acceptors.send_modify(|acceptors| drop(acceptors.remove(&self.name)));
    }
}

/// The sessions of this agent's reservations, by their grants.
#[derive(Default)]
pub struct ReservationSessions(watch::Sender<HashMap<Uuid, Arc<Multiplexer>>>);

impl ReservationSessions {
    pub(crate) fn set(&self, grant: Uuid, multiplexer: Option<Arc<Multiplexer>>) {
        self.0.send_modify(|multiplexers| match multiplexer {
            Some(multiplexer) => drop(multiplexers.insert(grant, multiplexer)),
            None => drop(multiplexers.remove(&grant)),
        });
    }

    /// Waits for a reservation's session with this peer, and for a channel on it to the other end of `label`.
    pub async fn open_copy_channel(
        &self,
        grant: Uuid,
        peer: Pin,
        side: Side,
        label: &str,
    ) -> io::Result<(Session, Channel)> {
        let mut multiplexers = self.0.subscribe();
        loop {
            let multiplexer =
                multiplexers.borrow_and_update().get(&grant).filter(|multiplexer| multiplexer.peer == peer).cloned();
            let opened = async {
                let Some(multiplexer) = multiplexer else { return std::future::pending().await };
                let channel = match side {
                    Side::Source => multiplexer.open_channel(label, &()).await?,
                    Side::Destination => multiplexer.register(label.into()).next::<()>().await.0,
                };
                Ok((multiplexer.session.clone(), channel))
            };
            tokio::select! {
                biased;
                opened = opened => return opened,
                _ = multiplexers.changed() => {}
            }
        }
    }
}
