//! Keeps the two ends of a tunnel connected, and goes on where the last connection has left off.

use std::{convert::Infallible, io, pin::pin, sync::Arc, time::Duration};

use spanlease_multipath::Channel;
use spanlease_protocol::grant::Side;
use tokio::sync::mpsc::unbounded_channel;

use super::{
    Shared,
    state::{Frame, LEAST_WINDOW, Message, STREAMS},
};
use crate::{
    dial::{self, MESSAGES},
    framing::{MessageReader, encode, protocol_error},
    node::Label,
};

const DIAL_AGAIN_AFTER: Duration = Duration::from_millis(20);

/// It ends only with the other end's breach of the protocol, or its restart.
pub(super) async fn run(shared: Arc<Shared>, label: Label) {
    let failure = if shared.side == Side::Source { listen(&shared, label).await } else { call(&shared, label).await };
    shared.fail(failure.to_string());
}

fn is_final(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

async fn call(shared: &Shared, label: Label) -> io::Error {
    loop {
        let Err(error) = dial::connect(&shared.node, label, |channel| talk(shared, channel)).await;
        if is_final(&error) {
            return error;
        }
        tokio::time::sleep(DIAL_AGAIN_AFTER).await;
    }
}

/// A new connection takes the place of the one before, whose break may never be heard of.
async fn listen(shared: &Shared, label: Label) -> io::Error {
    let ((end, mut connections), mut current) = (unbounded_channel(), None);
    shared.node.add_end(label, end);
    loop {
        let channel = current.take();
        tokio::select! {
            next = connections.recv() => current = next,
            Some(Err(error)) = async { Some(talk(shared, channel?).await) } => if is_final(&error) { return error },
        }
    }
}

async fn talk(shared: &Shared, channel: Channel) -> io::Result<Infallible> {
    let (writer, mut reader) = (channel.prompt_writer(MESSAGES)?, MessageReader::new(channel.reader(MESSAGES)?));
    let receipt = encode(&shared.state.lock().receipt())?;
    writer.write(receipt).await?;
    let Message::<Frame>::Receipt(receipt) = reader.next().await? else {
        return Err(protocol_error("a frame before its receipt"));
    };
    let mut next = shared.state.lock().on_receipt(receipt)?;
    shared.changed.notify_waiters();
    let write = async {
        loop {
            let has_output = pin!(shared.has_output.notified());
            let out = shared.state.lock().take_output(&mut next)?;
            if out.is_empty() { has_output.await } else { writer.write(out.into()).await? }
        }
    };
    tokio::select! {
        ended = write => ended,
        ended = read(shared, reader) => ended,
    }
}

async fn read(shared: &Shared, mut reader: MessageReader) -> io::Result<Infallible> {
    let (node, is_destination) = (&shared.node, shared.side == Side::Destination);
    let most = 2 * STREAMS as u64 * LEAST_WINDOW + if is_destination { node.agent_memory() } else { 0 };
    loop {
        match reader.next().await? {
            Message::Receipt(receipt) => _ = shared.state.lock().on_receipt(receipt)?,
            Message::Frame(stream, frame) => {
                let want = |ticket| is_destination.then(|| node.want(ticket, None));
                shared.state.lock().on_frame((stream, frame), most, want)?;
            }
        }
        if !reader.has_message() {
            shared.changed.notify_waiters();
        }
    }
}
