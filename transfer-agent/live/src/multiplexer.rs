//! Hands each channel that the peer opens to the duty or the copy that it is for.
//!
//! A channel begins with a stream of its own that holds, in postcard, the name of a line and that line's request.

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

/// How many connections each end of a pair may accept, over all its services.
const MAX_CONNECTIONS: usize = 1024;
const OPENING: u8 = 31;
const MAX_OPENING: usize = 16 << 10;
/// The peer may have had its grant first. A call waits this long for its line to open here.
const LINE_OPENS_WITHIN: Duration = Duration::from_secs(10);

type Call = (Channel, Vec<u8>);

pub(crate) struct Switchboard {
    session: Session,
    peer: Pin,
    lines: watch::Sender<HashMap<String, mpsc::UnboundedSender<Call>>>,
    slots: Arc<Semaphore>,
    cut_off: watch::Sender<bool>,
}

/// The calls on one line. Dropping it closes the line.
pub(crate) struct Line {
    board: Arc<Switchboard>,
    name: String,
    calls: mpsc::UnboundedReceiver<Call>,
}

impl Switchboard {
    pub(crate) fn new(session: Session, peer: Pin) -> Self {
        let slots = Arc::new(Semaphore::new(MAX_CONNECTIONS));
        Self { session, peer, lines: watch::Sender::default(), slots, cut_off: watch::Sender::default() }
    }

    /// It does not wait for the peer, so data can follow at once.
    pub(crate) async fn call(&self, line: &str, request: &impl Serialize) -> io::Result<Channel> {
        let (channel, opening) =
            (self.session.open(), postcard::to_stdvec(&(line, request)).map_err(io::Error::other)?);
        let writer = channel.writer(OPENING, true)?;
        writer.write(opening.into()).await?;
        writer.finish()?;
        Ok(channel)
    }

    pub(crate) fn answer(self: &Arc<Self>, name: String) -> Line {
        let (sender, calls) = mpsc::unbounded_channel();
        self.lines.send_modify(|lines| drop(lines.insert(name.clone(), sender)));
        Line { board: self.clone(), name, calls }
    }

    pub(crate) async fn operate(self: Arc<Self>) {
        let mut waiting = JoinSet::new();
        while let Some(channel) = self.session.accept().await {
            while waiting.try_join_next().is_some() {}
            waiting.spawn(self.clone().put_through(channel));
        }
    }

    async fn put_through(self: Arc<Self>, channel: Channel) -> Option<()> {
        let (mut reader, mut opening) = (channel.reader(OPENING).ok()?, Vec::new());
        while let Some(piece) = reader.read().await.ok()? {
            opening.extend(piece);
            (opening.len() <= MAX_OPENING).then_some(())?;
        }
        let (name, request): (String, _) = postcard::take_from_bytes(&opening).ok()?;
        let mut lines = self.lines.subscribe();
        let lines = tokio::time::timeout(LINE_OPENS_WITHIN, lines.wait_for(|lines| lines.contains_key(&name))).await;
        lines.ok()?.ok()?.get(&name)?.send((channel, request.into())).ok()
    }

    /// Leave for one more connection, or the reason why there is none.
    pub(crate) fn slot(&self) -> Result<OwnedSemaphorePermit, String> {
        let full = |_| format!("a connection was refused, since this end of the pair has {MAX_CONNECTIONS} already");
        self.slots.clone().try_acquire_owned().map_err(full)
    }

    pub(crate) fn set_cut_off(&self, cut_off: bool) {
        self.cut_off.send_if_modified(|was| std::mem::replace(was, cut_off) != cut_off);
    }

    /// Returns when no path has worked for too long.
    pub(crate) async fn given_up(&self) {
        let _ = self.cut_off.subscribe().wait_for(|cut_off| *cut_off).await;
    }

    /// Whether the peer has all that was said, or the session has ended.
    pub(crate) async fn is_settled(&self) -> bool {
        self.session.refresh_status().await;
        let status = self.session.status();
        status.has_changed().is_err() || status.borrow().settled
    }
}

impl Line {
    /// A call whose request cannot be read is dropped.
    pub(crate) async fn next<T: DeserializeOwned>(&mut self) -> (Channel, T) {
        loop {
            let Some((channel, request)) = self.calls.recv().await else { return std::future::pending().await };
            if let Ok(request) = postcard::from_bytes(&request) {
                return (channel, request);
            }
        }
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.board.lines.send_modify(|lines| drop(lines.remove(&self.name)));
    }
}

/// The sessions of this agent's reservations, by their grants.
#[derive(Default)]
pub struct Carriers(watch::Sender<HashMap<Uuid, Arc<Switchboard>>>);

impl Carriers {
    pub(crate) fn set(&self, grant: Uuid, board: Option<Arc<Switchboard>>) {
        self.0.send_modify(|boards| match board {
            Some(board) => drop(boards.insert(grant, board)),
            None => drop(boards.remove(&grant)),
        });
    }

    /// Waits for a reservation's session with this peer, and for a channel on it to the other end of `label`.
    pub async fn board(&self, grant: Uuid, peer: Pin, side: Side, label: &str) -> io::Result<(Session, Channel)> {
        let mut boards = self.0.subscribe();
        loop {
            let board = boards.borrow_and_update().get(&grant).filter(|board| board.peer == peer).cloned();
            let met = async {
                let Some(board) = board else { return std::future::pending().await };
                let channel = match side {
                    Side::Source => board.call(label, &()).await?,
                    Side::Destination => board.answer(label.into()).next::<()>().await.0,
                };
                Ok((board.session.clone(), channel))
            };
            tokio::select! {
                biased;
                met = met => return met,
                _ = boards.changed() => {}
            }
        }
    }
}
