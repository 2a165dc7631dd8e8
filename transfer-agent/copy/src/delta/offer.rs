//! The source's end of deltas: what to offer for a block, and what to do about the answer.
//!
//! A block is read again for each step, so that no number of unanswered offers takes memory.

use std::{io, ops::Range, sync::OnceLock};

use bytes::Bytes;
use parking_lot::Mutex;
use spanlease_buffers::Buffer;
use spanlease_codec::{Difference, Encoded, Encoder, Layout, Width, chunks};
use spanlease_storage::{BLOCK, Extent, TreePath};

use super::{
    base::{Base, Found, LEAST_XORED},
    tensors::Tensors,
};
use crate::{
    block_writer::{BlockWriter, Sent},
    digest::Hash,
    range_reader::OpenFiles,
    wire::{BlockRecord, MAX_DELTA_RECORDS, Match, Origin, Piece, Query, Reading, Reply, protocol_error},
};

/// A block with less data has too few chunks to ask about.
const LEAST_QUERIED: u64 = 16 << 10;
/// An XOR of less than this would be mostly its record.
const LEAST_SEGMENT: u64 = 256;

/// What is known of one reading of a file, for all its blocks.
pub(crate) struct FileHints {
    pub(crate) path: TreePath,
    pub(crate) layout: Layout,
    experience: Mutex<Experience>,
}

#[derive(Clone, Copy, Default)]
struct Experience {
    has_basis: bool,
    /// How much further on the basis has had the latest match.
    shift: i64,
    /// The latest block was not all in one place there.
    differs: bool,
    /// How many XORs have been accepted and refused.
    xors: (u64, u64),
    /// The destination has no base for it, or one that has been seen to differ from the source's.
    distrusts_base: bool,
}

/// What to send next for a block.
pub(crate) enum Step {
    First,
    Query,
    Matches(Vec<Match>),
    Plain,
}

/// What has been sent for a block, and awaits its answer.
pub(crate) struct Offer {
    kind: Kind,
    pub(crate) hash: Hash,
    /// What counts as sent once it is accepted.
    pub(crate) sent: Sent,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Xor,
    Guess,
    Query,
    Matches,
}

enum Part {
    Data(u64, Bytes),
    Hole(u64),
    Reuse(Origin, u64),
    Xor(Origin, Encoded),
}

/// What the source's workers share.
pub(crate) struct Offerer {
    base: Option<Base>,
    tensors: OnceLock<Tensors>,
}

fn data_bytes(extents: &[Extent]) -> u64 {
    extents.iter().filter(|it| matches!(it, Extent::Data(_))).map(Extent::size).sum()
}

impl FileHints {
    pub(crate) fn new(path: TreePath, layout: Layout, has_basis: bool) -> Self {
        Self {
            path,
            layout,
            experience: Experience { has_basis, distrusts_base: !has_basis, ..Default::default() }.into(),
        }
    }

    pub(crate) fn may_gain(&self) -> bool {
        let experience = self.experience.lock();
        experience.has_basis || !experience.distrusts_base
    }

    /// The next step for a block with these bytes of the file. `None` if the destination has it now.
    pub(crate) fn on_reply(&self, bytes: Range<u64>, offer: &Offer, reply: Reply) -> io::Result<Option<Step>> {
        let (mut experience, len) = (self.experience.lock(), bytes.end - bytes.start);
        Ok(match (offer.kind, reply) {
            (Kind::Query, Reply::Found(matches)) => {
                let follows = |end: u64, it: &Match| {
                    (end <= it.start.into() && it.len > 0).then(|| u64::from(it.start) + u64::from(it.len))
                };
                if matches.iter().try_fold(0, follows).is_none_or(|end| end > len) {
                    return Err(protocol_error("matches that do not fit their block"));
                }
                let shift = |last: &Match| last.offset.wrapping_sub(bytes.start + u64::from(last.start)).cast_signed();
                experience.shift = matches.last().map_or(experience.shift, shift);
                experience.differs = !matches!(matches[..], [only] if u64::from(only.len) == len);
                Some(if matches.is_empty() { Step::Plain } else { Step::Matches(matches) })
            }
            (Kind::Query, Reply::NoBasis) => {
                experience.has_basis = false;
                Some(Step::Plain)
            }
            (Kind::Xor, reply @ (Reply::Accepted | Reply::Refused)) => {
                let (is_accepted, (accepted, refused)) = (matches!(reply, Reply::Accepted), experience.xors);
                experience.xors = (accepted + u64::from(is_accepted), refused + u64::from(!is_accepted));
                experience.distrusts_base |= experience.xors.1 > 1 + accepted / 4;
                (!is_accepted).then_some(Step::Query)
            }
            (Kind::Guess | Kind::Matches, Reply::Accepted) => None,
            (Kind::Guess, Reply::Refused) => {
                experience.differs = true;
                Some(if len < LEAST_QUERIED { Step::Plain } else { Step::Query })
            }
            (Kind::Matches, Reply::Refused) => Some(Step::Plain),
            _ => return Err(protocol_error("an answer that does not fit its offer")),
        })
    }
}

/// Adds to the last part, if this goes on from that.
fn push_reuse(parts: &mut Vec<Part>, origin: Origin, len: u64) {
    match parts.last_mut() {
        Some(Part::Reuse(last, so_far))
            if last.file == origin.file && last.offset.checked_add(*so_far) == Some(origin.offset) =>
        {
            *so_far += len
        }
        _ => parts.push(Part::Reuse(origin, len)),
    }
}

/// Keeps the holes, and has `each` make the parts for the data at each offset.
fn parts_of(start: u64, extents: &[Extent], mut each: impl FnMut(&mut Vec<Part>, u64, &Bytes)) -> Vec<Part> {
    let (mut parts, mut offset) = (Vec::new(), start);
    for extent in extents {
        match extent {
            Extent::Data(bytes) => each(&mut parts, offset, bytes),
            hole => parts.push(Part::Hole(hole.size())),
        }
        offset += extent.size();
    }
    parts
}

fn matched_parts(start: u64, extents: &[Extent], mut matches: &[Match]) -> Vec<Part> {
    let bounds = |it: &Match| (start + u64::from(it.start), start + u64::from(it.start) + u64::from(it.len));
    parts_of(start, extents, |parts, first, bytes| {
        let (mut at, end) = (first, first + bytes.len() as u64);
        while at < end {
            matches = &matches[matches.partition_point(|it| bounds(it).1 <= at)..];
            let (from, to) = matches.first().map_or((end, end), bounds);
            let until = if from <= at { to } else { from }.min(end);
            match matches.first().filter(|_| from <= at) {
                Some(it) => {
                    push_reuse(parts, Origin { file: None, offset: it.offset.saturating_add(at - from) }, until - at)
                }
                None => parts.push(Part::Data(at, bytes.slice((at - first) as usize..(until - first) as usize))),
            }
            at = until;
        }
    })
}

impl Offerer {
    pub(crate) fn new(found: Found) -> Self {
        Self { base: if let Found::Base(base) = found { Some(base) } else { None }, tensors: OnceLock::new() }
    }

    /// A tensor goes with the base's of its name, and any other file with one of its own path and size. `None` if that
    /// gains too little.
    fn xor_parts(
        &self,
        (hints, size): (&FileHints, u64),
        (start, extents): (u64, &[Extent]),
        encoder: &mut Encoder,
        files: &mut OpenFiles<TreePath>,
    ) -> Option<Vec<Part>> {
        let (base, has_tensors) =
            (self.base.as_ref().filter(|_| size >= LEAST_XORED)?, !hints.layout.tensors().is_empty());
        if !has_tensors && base.file(&hints.path)?.size() != size {
            return None;
        }
        let (tensors, mut gained) = (has_tensors.then(|| self.tensors.get_or_init(|| Tensors::of(base))), 0);
        let mut differ = |piece: &[u8], (file, offset): (&TreePath, u64), width: Option<Width>| {
            let earlier = files.with(file, || base.read(file), |it| it.read_at(offset, piece.len() as u64));
            earlier.map_or(Difference::Unrelated, |earlier| encoder.difference(piece, &earlier, width))
        };
        let parts = parts_of(start, extents, |parts, first, bytes| {
            for (mut segment, tensor) in hints.layout.segments(first..first + bytes.len() as u64) {
                // The file, the offset, and how much of it there is from there on.
                let earlier = match (tensors, tensor) {
                    (None, _) => Some((&hints.path, segment.start, u64::MAX)),
                    (Some(tensors), Some(tensor)) => tensors.find(tensor.name, &hints.path).map(|(file, bytes)| {
                        let offset = bytes.start + (segment.start - tensor.bytes.start);
                        (file, offset, bytes.end.saturating_sub(offset))
                    }),
                    (Some(_), None) => None,
                };
                let slice =
                    |range: Range<u64>| bytes.slice((range.start - first) as usize..(range.end - first) as usize);
                if let Some((file, offset, most)) = earlier
                    && let len @ LEAST_SEGMENT.. = most.min(segment.end - segment.start)
                {
                    let origin = Origin { file: Some(file.clone()), offset };
                    match differ(
                        &slice(segment.start..segment.start + len),
                        (file, offset),
                        tensor.and_then(|it| it.width),
                    ) {
                        Difference::Same => push_reuse(parts, origin, len),
                        Difference::Xor(encoded) => parts.push(Part::Xor(origin, encoded)),
                        Difference::Unrelated => {
                            parts.push(Part::Data(segment.start, slice(segment)));
                            continue;
                        }
                    }
                    (segment.start, gained) = (segment.start + len, gained + len);
                }
                parts.extend((!segment.is_empty()).then(|| Part::Data(segment.start, slice(segment))));
            }
        });
        // In another file, what is left may only have moved.
        (gained > if has_tensors { 0 } else { data_bytes(extents) / 8 * 7 }).then_some(parts)
    }

    /// Writes a delta or a query for a block that has been read. `None` if it is best sent as it is.
    pub(crate) fn offer(
        &self,
        (reading, block, hints): (Reading, u64, &FileHints),
        step: Step,
        (extents, hash): (&[Extent], Hash),
        (writer, files): (&mut BlockWriter<'_>, &mut OpenFiles<TreePath>),
    ) -> io::Result<Option<Offer>> {
        let (start, experience, size) = (block * BLOCK, *hints.experience.lock(), reading.version.size);
        let (near, len) = (start.checked_add_signed(experience.shift), extents.iter().map(Extent::size).sum::<u64>());
        let (is_first, bytes) = (matches!(step, Step::First), data_bytes(extents));
        let tries_xor = is_first && bytes > 0 && !experience.distrusts_base;
        let xor =
            tries_xor.then(|| self.xor_parts((hints, size), (start, extents), &mut writer.encoder, files)).flatten();
        let mut sent = Sent { bytes, saved: true, were_offered: true, ..Sent::default() };
        let (kind, parts) = match (xor, step, near) {
            (Some(parts), ..) => (Kind::Xor, parts),
            (_, Step::Matches(matches), _) => (Kind::Matches, matched_parts(start, extents, &matches)),
            (_, step, _) if matches!(step, Step::Plain) || !experience.has_basis || bytes == 0 => return Ok(None),
            (_, Step::First, Some(offset)) if !experience.differs => {
                (Kind::Guess, matched_parts(start, extents, &[Match { start: 0, len: len as u32, offset }]))
            }
            _ if bytes < LEAST_QUERIED => return Ok(None),
            _ => {
                let mut whole = Buffer::new(len as usize);
                for extent in extents {
                    match extent {
                        Extent::Data(bytes) => _ = whole.append(bytes),
                        hole => whole.append_zeros(hole.size() as usize),
                    }
                }
                let query = Query {
                    file: reading.file,
                    block,
                    near: near.unwrap_or(0),
                    chunks: chunks(whole.as_ref()).collect(),
                };
                return writer
                    .out
                    .record(&BlockRecord::Query(query))
                    .map(|()| Some(Offer { kind: Kind::Query, hash, sent }));
            }
        };
        // Compression may cut a part into several records.
        if parts.len() > MAX_DELTA_RECORDS / 2 {
            return Ok(None);
        }
        writer.out.record(&BlockRecord::Delta(reading, block))?;
        for part in parts {
            match part {
                Part::Data(offset, bytes) => sent.compressing += writer.data(offset, bytes, &hints.layout)?.compressing,
                Part::Hole(len) => writer.out.record(&BlockRecord::Hole(len))?,
                Part::Reuse(origin, len) => writer.out.record(&BlockRecord::Reuse(origin, len))?,
                Part::Xor(origin, encoded) => {
                    writer.out.record(&BlockRecord::Xor(origin, Piece::of(&encoded)))?;
                    writer.out.file_bytes(encoded.bytes)?;
                }
            }
        }
        writer.out.record(&BlockRecord::End(hash)).map(|()| Some(Offer { kind, hash, sent }))
    }
}
