//! Finds the frames in one queue pair's records. A record holds a part of one frame, and then perhaps whole ones.
//!
//! A flowlet's payload stays where the device put it, as slices of its records.

use bytes::{Buf, Bytes};

use crate::{
    frame::{HEADER_LEN, Header, MAX_FLOWLET, ProtocolViolation},
    lane_event::LaneEvent,
};

/// A smaller piece is copied, as is one that is a small part of its record, since a slice keeps all of that in memory.
const LEAST_SLICE: usize = 4096;
const MOST_PIECES: usize = MAX_FLOWLET / 512;

#[derive(Default)]
pub(crate) struct FrameReader {
    /// The frame that goes on in the next record: its pieces so far, and how many bytes it lacks.
    begun: Option<(Header, Vec<Bytes>, usize)>,
}

impl FrameReader {
    pub(crate) fn read(&mut self, mut record: Bytes, events: &mut Vec<LaneEvent>) -> Result<(), ProtocolViolation> {
        let least_slice = LEAST_SLICE.max(record.len() / 4);
        while !record.is_empty() {
            let (header, mut pieces, missing) = match self.begun.take() {
                Some(begun) => begun,
                None => {
                    let header = record.first_chunk().ok_or(ProtocolViolation("sent a frame with no header"))?;
                    let header = Header::decode(header)?;
                    record.advance(HEADER_LEN);
                    (header, Vec::new(), header.payload_len())
                }
            };
            if pieces.len() == MOST_PIECES {
                return Err(ProtocolViolation("sent a frame in too many parts"));
            }
            let piece = record.split_to(missing.min(record.len()));
            let missing = missing - piece.len();
            if !piece.is_empty() {
                pieces.push(if piece.len() < least_slice { Bytes::copy_from_slice(&piece) } else { piece });
            }
            match header {
                _ if missing > 0 => self.begun = Some((header, pieces, missing)),
                Header::Data { stream, offset, end, .. } if !pieces.is_empty() => {
                    events.push(LaneEvent::Flowlet { stream, offset, end, pieces })
                }
                _ => events.push(LaneEvent::Frame(header, pieces.concat().into())),
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::frame::StreamId;

    fn flowlet(len: usize) -> Vec<u8> {
        let header = Header::Data { stream: StreamId::default(), offset: 0, len: len as u32, end: None };
        header.encode().into_iter().chain((0..len).map(|at| at as u8)).collect()
    }

    #[test]
    fn a_large_payload_stays_in_its_records_and_a_small_one_lets_its_record_go() {
        let all = Bytes::from([flowlet(50_000), Header::Busy.encode().into(), flowlet(10)].concat());
        let (mut reader, mut events) = (FrameReader::default(), Vec::new());
        reader.read(all.slice(..30_000), &mut events).unwrap();
        assert!(events.is_empty());
        reader.read(all.slice(30_000..), &mut events).unwrap();
        let [
            LaneEvent::Flowlet { pieces: large, .. },
            LaneEvent::Frame(Header::Busy, _),
            LaneEvent::Flowlet { pieces: small, .. },
        ] = &events[..]
        else {
            panic!("{events:?}")
        };
        assert_eq!([large.concat(), small.concat()], [50_000, 10].map(|len| flowlet(len).split_off(HEADER_LEN)));
        let is_in_place = |piece: &Bytes| all.as_ptr_range().contains(&piece.as_ptr());
        assert!(large.len() == 2 && large.iter().all(is_in_place) && !small.iter().any(is_in_place));
    }

    #[test]
    fn a_frame_in_crumbs_and_a_torn_header_are_refused() {
        let (mut reader, frame) = (FrameReader::default(), Bytes::from(flowlet(MAX_FLOWLET)));
        reader.read(frame.slice(..HEADER_LEN), &mut vec![]).unwrap();
        let refused = (0..=MOST_PIECES).position(|_| reader.read(frame.slice(..1), &mut vec![]).is_err());
        assert_eq!(refused, Some(MOST_PIECES));
        assert!(FrameReader::default().read(frame.slice(..HEADER_LEN - 1), &mut vec![]).is_err());
    }
}
