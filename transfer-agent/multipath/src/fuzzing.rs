//! Fuzzes what a lane carries.

use std::{collections::BTreeMap, time::Instant};

use bytes::Bytes;

use crate::{
    frame::{End, HEADER_LEN, Header, MAX_FLOWLET, StreamId},
    lane_event::LaneEvent,
    partial_frame::PartialFrame,
    rdma::{FrameReader, Message},
    streams::reorder::Reorder,
};

fn accepted(event: LaneEvent) -> Option<(Header, Bytes)> {
    if let LaneEvent::Frame(header, payload) = event { Some((header, payload)) } else { None }
}

/// What a queue pair makes of these records, if they are one whole frame.
fn over_rdma(records: &[&[u8]]) -> Option<(Header, Bytes)> {
    let (mut reader, mut events) = (FrameReader::default(), Vec::new());
    records.iter().try_for_each(|record| reader.read(Bytes::copy_from_slice(record), &mut events)).ok()?;
    let (header, payload) = match <[LaneEvent; 1]>::try_from(events).ok()? {
        [LaneEvent::Flowlet { stream, offset, end, pieces }] => {
            let payload = pieces.concat();
            (Header::Data { stream, offset, len: payload.len() as u32, end }, payload.into())
        }
        [event] => accepted(event)?,
    };
    (HEADER_LEN + payload.len() == records.concat().len()).then_some((header, payload))
}

/// Both transports must make the same of a frame, however QUIC cuts it up.
pub fn frame(input: &[u8]) {
    let Some((piece, frame)) = input.split_first() else { return };
    let mut partial = PartialFrame::default();
    let gathered = frame.chunks(usize::from(*piece) + 1).try_for_each(|piece| partial.extend(piece));
    let (first, second) = frame.split_at(frame.len().min(HEADER_LEN + usize::from(*piece)));
    let whole = over_rdma(&[first, second]);
    assert_eq!(gathered.ok().and_then(|()| accepted(partial.complete())), whole);
    if let Some(Ok(header)) = frame.first_chunk().map(Header::decode) {
        assert!(header.payload_len() <= MAX_FLOWLET);
        assert_eq!(header.encode().first_chunk().map(Header::decode), Some(Ok(header)));
    }
    if let Some(message) = Message::decode(frame) {
        let encoded = message.encode();
        let (_, payload) = over_rdma(&[&encoded.concat()]).expect("a frame of our own");
        assert_eq!(Message::decode(&payload).map(|again| again.encode()), Some(encoded));
    }
}

/// The input is a series of headers. Whatever their order, each stream comes out without a gap or a repeat.
pub fn flowlets(input: &[u8]) {
    #[allow(clippy::disallowed_methods)]
    let now = Instant::now();
    let bytes_at = |offset: u64, len: usize| Bytes::from_iter((offset..).take(len).map(|at| at as u8));
    let (mut reorder, mut streams) = (Reorder::default(), BTreeMap::<StreamId, (u64, Option<End>)>::new());
    for header in input.as_chunks::<HEADER_LEN>().0.iter().filter_map(|bytes| Header::decode(bytes).ok()) {
        match header {
            Header::Data { stream, offset, len, end } => {
                let (next, ended) = streams.entry(stream).or_default();
                let deliver = |data: Bytes, end| {
                    assert_eq!((&data, *ended), (&bytes_at(*next, data.len()), None));
                    (*next, *ended) = (*next + data.len() as u64, end);
                };
                if reorder.arrived(now, (stream, offset, end), bytes_at(offset, len as usize % 256), deliver).is_err() {
                    return;
                }
            }
            Header::Close { channel, .. } => {
                reorder.discard(channel);
                streams.retain(|stream, _| stream.channel != channel);
            }
            _ => {}
        }
    }
}
