//! Joins the two ends of a tunnel: the destination opens a channel to its parent, and each member splices it to its own.

use std::{convert::Infallible, io};

use serde::{Deserialize, Serialize};
use spanlease_multipath::{Channel, Session};

use crate::{
    framing::{MessageReader, encode},
    node::{Label, Node, Onward},
    store::HopNumber,
};

pub(crate) const MESSAGES: u8 = 0;
const HEADER: u8 = 1;
/// Members hear of new trees one by one, so for a moment their parents may form a circle.
const MAX_HOPS: u8 = 64;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Header {
    label: Label,
    hops_left: u8,
}

async fn open(session: &Session, header: Header) -> io::Result<Channel> {
    let channel = session.open();
    channel.writer(HEADER, true)?.write(encode(&header)?).await?;
    Ok(channel)
}

/// Waits until `found` gives something for the way onward.
async fn wait_for<T>(
    node: &Node,
    (label, from): (Label, Option<HopNumber>),
    found: impl Fn(Option<Onward>) -> Option<T>,
) -> T {
    let mut changes = node.routes_changed.subscribe();
    loop {
        if let Some(found) = found(node.onward(label, from)) {
            return found;
        }
        let _ = changes.changed().await;
    }
}

async fn rerouted(node: &Node, way: (Label, Option<HopNumber>), hop: HopNumber) -> io::Result<Infallible> {
    let is_same = |onward| matches!(onward, Some(Onward::Parent(number, _)) if number == hop);
    wait_for(node, way, |onward| (!is_same(onward)).then_some(())).await;
    Err(io::ErrorKind::ConnectionReset.into())
}

/// For the destination's end. It `talks` on a channel towards the source, until that breaks or the way changes.
pub(crate) async fn connect<F: Future<Output = io::Result<Infallible>>>(
    node: &Node,
    label: Label,
    talk: impl FnOnce(Channel) -> F,
) -> io::Result<Infallible> {
    let parent = |onward| if let Some(Onward::Parent(hop, session)) = onward { Some((hop, session)) } else { None };
    let (hop, session) = wait_for(node, (label, None), parent).await;
    let channel = open(&session, Header { label, hops_left: MAX_HOPS }).await?;
    tokio::select! {
        ended = talk(channel) => ended,
        ended = rerouted(node, (label, None), hop) => ended,
    }
}

async fn pump(from: &Channel, to: &Channel) -> io::Result<()> {
    let (mut reader, writer) = (from.reader(MESSAGES)?, to.prompt_writer(MESSAGES)?);
    while let Some(bytes) = reader.read().await? {
        writer.write(bytes).await?;
    }
    Ok(())
}

/// Takes a channel that a child has opened to the source's end, or one hop nearer to it.
pub(crate) async fn pass_on(node: &Node, from: HopNumber, child: Channel) -> io::Result<()> {
    let Header { label, hops_left } = MessageReader::new(child.reader(HEADER)?).next().await?;
    let way = (label, Some(from));
    let onward = tokio::select! {
        onward = wait_for(node, way, |onward| onward) => onward,
        () = child.closed() => return Ok(()),
    };
    match (onward, hops_left.min(MAX_HOPS).checked_sub(1)) {
        (Onward::End(end), _) => drop(end.send(child)),
        (Onward::Parent(..), None) => {}
        (Onward::Parent(hop, session), Some(hops_left)) => {
            let parent = open(&session, Header { label, hops_left }).await?;
            tokio::select! {
                _ = pump(&child, &parent) => {}
                _ = pump(&parent, &child) => {}
                _ = rerouted(node, way, hop) => {}
            }
        }
    }
    Ok(())
}
