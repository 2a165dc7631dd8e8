//! Ordered, reliable streams between the source and one destination, over whichever hops lie between them at the time.

mod connection;
pub(crate) mod state;

use std::{io, pin::pin, sync::Arc};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_protocol::grant::Side;
use tokio::{sync::Notify, task::JoinSet};
use uuid::Uuid;

use self::state::{Frame, Item, LEAST_WINDOW, State};
use crate::{
    node::{Label, Node, Nodes},
    parcel::Parcel,
};

const MAX_DATA: usize = 64 << 10;

/// Its streams are numbered from 0 to 31 in each direction. Clones, readers and writers share it.
#[derive(Clone)]
pub struct Tunnel {
    shared: Arc<Shared>,
    _connection: Arc<JoinSet<()>>,
}

struct Shared {
    node: Arc<Node>,
    side: Side,
    state: Mutex<State>,
    /// For readers and writers.
    changed: Notify,
    has_output: Notify,
}

impl Shared {
    fn fail(&self, cause: String) {
        self.state.lock().failure.get_or_insert(cause);
        self.changed.notify_waiters();
    }

    /// Tries after each change, until there is an answer or the tunnel has failed.
    async fn wait_for<T>(&self, mut answer: impl FnMut(&mut State) -> Option<T>) -> io::Result<T> {
        loop {
            let changed = pin!(self.changed.notified());
            {
                let mut state = self.state.lock();
                if let Some(cause) = &state.failure {
                    return Err(io::Error::new(io::ErrorKind::ConnectionAborted, cause.clone()));
                }
                if let Some(answer) = answer(&mut state) {
                    return Ok(answer);
                }
            }
            changed.await;
        }
    }
}

impl Tunnel {
    /// For one attempt of one `branch` of a transfer. It connects once there are hops for it.
    pub fn start(nodes: &Nodes, transfer: Uuid, (branch, attempt): (Uuid, u32), side: Side) -> Self {
        let (node, (changed, has_output), mut task) = (nodes.of(transfer), Default::default(), JoinSet::new());
        let shared = Arc::new(Shared { node, side, state: State::new().into(), changed, has_output });
        task.spawn(connection::run(shared.clone(), Label { branch, attempt }));
        Self { shared, _connection: task.into() }
    }

    pub fn writer(&self, stream: u8) -> TunnelWriter {
        TunnelWriter { tunnel: self.clone(), stream }
    }

    pub fn reader(&self, stream: u8) -> TunnelReader {
        TunnelReader { tunnel: self.clone(), stream }
    }

    /// While it is paused, writers wait.
    pub fn pause(&self, paused: bool) {
        self.shared.state.lock().is_paused = paused;
        self.shared.changed.notify_waiters();
    }

    /// Its readers and writers fail from now on.
    pub fn cancel(&self) {
        self.shared.fail("the grant was withdrawn".into());
    }

    /// How far one destination may be behind another, and still be sent the same parcels.
    pub fn cache_bytes(&self) -> u64 {
        self.shared.node.sizes().cache_bytes
    }
}

pub struct TunnelWriter {
    tunnel: Tunnel,
    stream: u8,
}

impl TunnelWriter {
    /// How much is worth reading ahead for it.
    pub fn write_ahead(&self) -> usize {
        (self.tunnel.shared.node.sizes().window_bytes / 8).max(LEAST_WINDOW) as usize
    }

    /// In bytes per second.
    pub fn likely_rate(&self) -> usize {
        self.tunnel.shared.node.sizes().bytes_per_s as usize
    }

    async fn when_open(&self, write: impl Fn(&mut State)) -> io::Result<()> {
        let shared = &self.tunnel.shared;
        let is_open = |state: &State| state.may_write(self.stream, shared.node.sizes().window_bytes);
        shared.wait_for(|state| is_open(state).then(|| write(state))).await?;
        shared.has_output.notify_waiters();
        Ok(())
    }

    pub async fn write(&self, bytes: Bytes) -> io::Result<()> {
        for piece in bytes.chunks(MAX_DATA) {
            self.when_open(|state| state.write(self.stream, Frame::Data(bytes.slice_ref(piece)), None)).await?;
        }
        Ok(())
    }

    /// Only from the source, and of [`crate::LEAST_PARCEL`] bytes or more. A lower `rank` is sent first.
    pub async fn write_parcel(&self, parcel: &Parcel, rank: u32) -> io::Result<()> {
        self.when_open(|state| {
            let slot = self.tunnel.shared.node.publish(parcel, rank, &mut state.repeats);
            state.write(self.stream, Frame::Parcel(slot.ticket), Some(slot));
        })
        .await
    }

    pub fn finish(self) {
        self.tunnel.shared.state.lock().write(self.stream, Frame::Finish, None);
        self.tunnel.shared.has_output.notify_waiters();
    }
}

pub struct TunnelReader {
    tunnel: Tunnel,
    stream: u8,
}

impl TunnelReader {
    /// Whether more has arrived than has been read.
    pub fn has_more(&self) -> bool {
        let has_arrived = |item: &Item| !matches!(item, Item::Parcel(slot) if !slot.bytes.initialized());
        self.tunnel.shared.state.lock().peek(self.stream).is_some_and(has_arrived)
    }

    /// The next bytes, or `None` at the end of the stream.
    pub async fn read(&mut self) -> io::Result<Option<Bytes>> {
        let shared = &self.tunnel.shared;
        let bytes = match shared.wait_for(|state| state.peek(self.stream).cloned()).await? {
            Item::End => return Ok(None),
            Item::Data(bytes) => bytes,
            Item::Parcel(slot) => tokio::select! {
                biased;
                bytes = slot.bytes.wait() => bytes.clone(),
                failed = shared.wait_for(|_| None) => failed?,
            },
        };
        if shared.state.lock().advance(self.stream) {
            shared.has_output.notify_waiters();
        }
        Ok(Some(bytes))
    }
}
