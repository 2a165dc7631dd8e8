//! Fuzzes what the members of a tree send each other.

use std::{collections::HashSet, iter::from_fn};

use bytes::Bytes;
use serde::de::DeserializeOwned;
use spanlease_protocol::grant::HopTerms;

use crate::{
    node::Ask,
    outbox::Outbox,
    parcel::Slot,
    tunnel::state::{Frame, LEAST_WINDOW, Message, State},
};

/// Up to the first that cannot be read.
fn messages<T: DeserializeOwned>(mut input: &[u8]) -> impl Iterator<Item = T> {
    from_fn(move || {
        let message;
        (message, input) = postcard::take_from_bytes(input).ok()?;
        Some(message)
    })
}

/// A child is sent each parcel that it still asks for once, and no other, however little room there is.
pub fn asks(input: &[u8]) {
    const ROOM: u64 = 64 << 10;
    let all_colours = vec![(0, u16::MAX)];
    let terms = HopTerms { colours: all_colours.clone(), late_colours: all_colours, ..HopTerms::default() };
    let (outbox, mut wanted) = (Outbox::default(), HashSet::new());
    let get_more = || {
        while let Some(ticket) = outbox.next_to_get(ROOM, &terms) {
            let slot = Slot::new(ticket);
            slot.bytes.set(Bytes::new()).expect("a new slot");
            outbox.hold(slot);
        }
    };
    for ask in messages(input) {
        match ask {
            Ask::Want(ticket) if outbox.add(ticket).is_ok() => _ = wanted.insert(ticket.key),
            Ask::Want(ticket) => assert!(!ticket.key.is_valid()),
            Ask::Withdraw(key) => {
                outbox.remove(key);
                wanted.remove(&key);
            }
        }
        get_more();
    }
    while let Some((key, _)) = outbox.next_to_send(50) {
        assert!(wanted.remove(&key));
        get_more();
    }
    assert!(wanted.is_empty());
}

/// One end of a tunnel writes a frame for each message that it gets. Every frame that it takes can be read.
pub fn tunnel(input: &[u8]) {
    let (mut state, mut next, mut taken) = (State::new(), 0, Vec::new());
    for message in messages::<Message<Frame>>(input) {
        state.write(0, Frame::Data(Bytes::from_static(b"data")), None);
        let is_accepted = state.take_output(&mut next).is_ok()
            && match message {
                Message::Receipt(receipt) => state.on_receipt(receipt).is_ok(),
                Message::Frame(stream, frame) => {
                    let want = |ticket| Some(Slot::new(ticket));
                    state.on_frame((stream, frame), LEAST_WINDOW, want).map(|()| taken.push(stream)).is_ok()
                }
            };
        if !is_accepted {
            break;
        }
    }
    for &stream in &taken {
        assert!(state.peek(stream).is_some());
        state.advance(stream);
    }
    assert!(taken.iter().all(|stream| state.peek(*stream).is_none()));
}
