//! One end of the session between a parent and a child. Its first channel has the parcels, and each other one a tunnel.

use std::{convert::Infallible, io, pin::pin, sync::Arc};

use spanlease_multipath::{Channel, Session};
use spanlease_protocol::grant::{HopTerms, Side};
use tokio::{
    sync::{
        mpsc::{UnboundedReceiver, unbounded_channel},
        watch,
    },
    task::JoinSet,
};

use crate::{
    dial,
    framing::{MessageReader, append, encode, protocol_error},
    node::{Ask, HopEntry, Node, Nodes},
    outbox::Outbox,
    parcel::{Key, Parcel},
    store::HopNumber,
};

/// From the child, what it asks for. From the parent, each parcel after its key.
const PARCELS: u8 = 0;
const ASKS_AT_ONCE: usize = 1024;
/// Room for every destination's, and for those that are being replaced.
const MAX_TUNNELS: usize = 256;

/// Dropping it takes the hop out of its trees.
pub struct Hop {
    node: Arc<Node>,
    number: HopNumber,
    failure: watch::Receiver<Option<String>>,
    _task: JoinSet<()>,
}

impl Hop {
    /// The parent is the grant's source.
    pub fn start(nodes: &Nodes, session: &Session, side: Side, terms: &HopTerms) -> Self {
        let (node, (asks, asked), (failed, failure)) =
            (nodes.of(terms.transfer), unbounded_channel(), watch::channel(None));
        let number = node.add_hop(HopEntry { side, terms: terms.clone().into(), session: session.clone(), asks });
        let (own, session, mut task) = (node.clone(), session.clone(), JoinSet::new());
        task.spawn(async move {
            let channel = session.first_channel();
            let Err(error) = match side {
                Side::Source => tokio::select! {
                    ended = serve(&own, number, &channel) => ended,
                    ended = accept_tunnels(&own, number, &session) => ended,
                },
                Side::Destination => tokio::select! {
                    ended = send_asks(asked, &channel) => ended,
                    ended = receive(&own, &channel) => ended,
                },
            };
            failed.send_replace(Some(error.to_string()));
        });
        Self { node, number, failure, _task: task }
    }

    pub fn set_terms(&self, terms: &HopTerms) {
        self.node.set_terms(self.number, terms);
    }

    /// Why it carries nothing any more.
    pub fn failure(&self) -> Option<String> {
        self.failure.borrow().clone()
    }
}

impl Drop for Hop {
    fn drop(&mut self) {
        self.node.remove_hop(self.number);
    }
}

async fn accept_tunnels(node: &Arc<Node>, hop: HopNumber, session: &Session) -> io::Result<Infallible> {
    let mut tunnels = JoinSet::new();
    loop {
        let (node, channel) = (node.clone(), session.accept().await.ok_or(io::ErrorKind::ConnectionAborted)?);
        while tunnels.try_join_next().is_some() {}
        if tunnels.len() < MAX_TUNNELS {
            tunnels.spawn(async move { dial::pass_on(&node, hop, channel).await });
        }
    }
}

async fn serve(node: &Node, hop: HopNumber, channel: &Channel) -> io::Result<Infallible> {
    let outbox = Arc::new(Outbox::default());
    let get_more = || {
        let (room, terms) = node.allowance(hop);
        while let Some(ticket) = outbox.next_to_get(room, &terms) {
            outbox.hold(node.want(ticket, Some(&outbox)));
        }
        terms.late_percent
    };
    let read = async {
        let mut asks = MessageReader::new(channel.reader(PARCELS)?);
        loop {
            match asks.next().await? {
                Ask::Want(ticket) => outbox.add(ticket)?,
                Ask::Withdraw(key) => outbox.remove(key),
            }
            if !asks.has_message() {
                get_more();
            }
        }
    };
    let write = async {
        let (writer, mut routes) = (channel.writer(PARCELS, false)?, node.routes_changed.subscribe());
        loop {
            let changed = pin!(outbox.changed.notified());
            let Some((key, bytes)) = outbox.next_to_send(get_more()) else {
                tokio::select! {
                    () = changed => continue,
                    _ = routes.changed() => continue,
                }
            };
            writer.write(encode(&key)?).await?;
            writer.write(bytes).await?;
        }
    };
    tokio::select! {
        ended = read => ended,
        ended = write => ended,
    }
}

async fn send_asks(mut asked: UnboundedReceiver<Ask>, channel: &Channel) -> io::Result<Infallible> {
    let (writer, mut asks) = (channel.writer(PARCELS, true)?, Vec::new());
    while asked.recv_many(&mut asks, ASKS_AT_ONCE).await > 0 {
        let mut out = Vec::new();
        asks.drain(..).try_for_each(|ask| append(&mut out, &ask))?;
        writer.write(out.into()).await?;
    }
    Err(io::ErrorKind::ConnectionAborted.into())
}

/// Nothing is kept or passed on that does not give its hash.
async fn receive(node: &Node, channel: &Channel) -> io::Result<Infallible> {
    let mut parcels = MessageReader::new(channel.reader(PARCELS)?);
    loop {
        let key: Key = parcels.next().await?;
        if !key.is_valid() {
            return Err(protocol_error("a parcel of a size that is not allowed"));
        }
        let parcel = Parcel::new(parcels.exactly(key.len as usize).await?);
        if parcel.id != key.id {
            return Err(protocol_error("a parcel that does not give its hash"));
        }
        node.fill(key, parcel.bytes);
    }
}
