//! Sequences that are too long for memory: kept in order in a file, or sorted through one.
//!
//! The files have no names, so a crash leaves nothing behind. An item is framed as its length in 32 big-endian bits,
//! and then postcard. Journals, reports and the wire use the same frames.

use std::{
    cmp::Reverse,
    collections::BinaryHeap,
    fs::File,
    io::{self, BufReader, BufWriter, Read, Write},
    marker::PhantomData,
    ops::Range,
    os::unix::fs::FileExt,
    path::PathBuf,
    sync::Arc,
};

use serde::{Serialize, de::DeserializeOwned};

/// The longest frame. Two paths, a link's target and a file's extended attributes fit together.
const MAX_FRAME: usize = 256 << 10;
/// In a spill file, the tags of all 10,000 parts of an upload fit too.
const MAX_SPILLED: usize = 16 << 20;
/// How much a sorter holds before it writes a run.
const RUN: usize = 8 << 20;
/// A sorted sequence of no more than this is never written. Each level of a walk may hold one.
const SMALL: usize = 512 << 10;
const READ_AHEAD: usize = 32 << 10;

pub fn write_frame(out: &mut Vec<u8>, item: &impl Serialize) -> io::Result<()> {
    let start = out.len();
    out.extend([0; 4]);
    postcard::to_io(item, &mut *out).map_err(io::Error::other)?;
    let len = (out.len() - start - 4) as u32;
    out[start..start + 4].copy_from_slice(&len.to_be_bytes());
    Ok(())
}

/// `None` at a clean end. `body` is left holding the frame's bytes.
pub fn read_frame<T: DeserializeOwned>(input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<Option<T>> {
    read_up_to(MAX_FRAME, input, body)
}

fn read_up_to<T: DeserializeOwned>(most: usize, input: &mut impl Read, body: &mut Vec<u8>) -> io::Result<Option<T>> {
    let mut word = [0; 4];
    match input.read(&mut word)? {
        0 => return Ok(None),
        read => input.read_exact(&mut word[read..])?,
    }
    let damaged = || io::Error::new(io::ErrorKind::InvalidData, "a record cannot be read");
    body.resize(Some(u32::from_be_bytes(word) as usize).filter(|len| *len <= most).ok_or_else(damaged)?, 0);
    input.read_exact(body)?;
    postcard::from_bytes(body).map(Some).map_err(|_| damaged())
}

/// Where unnamed files go: the agent's own directory.
#[derive(Clone, Default)]
pub struct ScratchDir(pub PathBuf);

/// Marks an error as one of the agent's own directory, and not of the root.
#[derive(Debug, thiserror::Error)]
#[error("the agent's --dir: {0}")]
struct ScratchError(io::Error);

pub fn scratch_error(error: io::Error) -> io::Error {
    io::Error::new(error.kind(), ScratchError(error))
}

pub fn is_scratch_error(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|cause| cause.is::<ScratchError>())
}

/// Items on their way into a file.
pub struct SpillWriter<T> {
    file: BufWriter<File>,
    frame: Vec<u8>,
    len: u64,
    item: PhantomData<T>,
}

/// A finished spill file, which can be read any number of times.
pub struct SpillFile<T> {
    file: Arc<File>,
    len: u64,
    item: PhantomData<T>,
}

impl<T: Serialize> SpillWriter<T> {
    pub fn new(scratch: &ScratchDir) -> io::Result<Self> {
        let file = BufWriter::with_capacity(64 << 10, tempfile::tempfile_in(&scratch.0).map_err(scratch_error)?);
        Ok(Self { file, frame: Vec::new(), len: 0, item: PhantomData })
    }

    pub fn push(&mut self, item: &T) -> io::Result<()> {
        self.frame.clear();
        write_frame(&mut self.frame, item)?;
        self.len += self.frame.len() as u64;
        self.file.write_all(&self.frame).map_err(scratch_error)
    }

    /// Where the next item will be.
    pub fn offset(&self) -> u64 {
        self.len
    }

    /// The item that was pushed at `offset`.
    pub fn get(&mut self, offset: u64) -> io::Result<T>
    where
        T: DeserializeOwned,
    {
        self.file.flush().map_err(scratch_error)?;
        let mut rest = FileRange { file: self.file.get_ref().try_clone()?.into(), left: offset..self.len };
        read_up_to(MAX_SPILLED, &mut rest, &mut self.frame)?.ok_or(io::ErrorKind::UnexpectedEof.into())
    }

    pub fn finish(self) -> io::Result<SpillFile<T>> {
        let file = self.file.into_inner().map_err(|error| scratch_error(error.into()))?;
        Ok(SpillFile { file: Arc::new(file), len: self.len, item: PhantomData })
    }
}

impl<T: DeserializeOwned> SpillFile<T> {
    pub fn read(&self) -> SpillReader<T> {
        self.read_from(0)
    }

    pub fn read_from(&self, offset: u64) -> SpillReader<T> {
        self.part(offset..self.len)
    }

    fn part(&self, left: Range<u64>) -> SpillReader<T> {
        let ahead = (READ_AHEAD as u64).min(left.end.saturating_sub(left.start)) as usize;
        let input = BufReader::with_capacity(ahead, FileRange { file: self.file.clone(), left });
        SpillReader { input, body: Vec::new(), item: PhantomData }
    }
}

/// A part of a file, with a position of its own.
struct FileRange {
    file: Arc<File>,
    left: Range<u64>,
}

impl Read for FileRange {
    #[inline]
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let most = (self.left.end - self.left.start).min(out.len() as u64) as usize;
        let read = self.file.read_at(&mut out[..most], self.left.start)?;
        self.left.start += read as u64;
        if read == 0 && most > 0 { Err(io::ErrorKind::UnexpectedEof.into()) } else { Ok(read) }
    }
}

pub struct SpillReader<T> {
    input: BufReader<FileRange>,
    body: Vec<u8>,
    item: PhantomData<T>,
}

impl<T> SpillReader<T> {
    /// Where the next item is.
    pub fn offset(&self) -> u64 {
        self.input.get_ref().left.start - self.input.buffer().len() as u64
    }
}

impl<T: DeserializeOwned> Iterator for SpillReader<T> {
    type Item = io::Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        read_up_to(MAX_SPILLED, &mut self.input, &mut self.body).map_err(scratch_error).transpose()
    }
}

/// An external merge sort. All its runs share one descriptor.
pub struct ExternalSorter<T> {
    scratch: ScratchDir,
    items: Vec<T>,
    held: usize,
    writer: Option<SpillWriter<T>>,
    runs: Vec<Range<u64>>,
}

pub enum Sorted<T> {
    InMemory(std::vec::IntoIter<T>),
    Merged { runs: Vec<SpillReader<T>>, heads: BinaryHeap<Reverse<(T, usize)>> },
}

impl<T: Ord + Serialize + DeserializeOwned> ExternalSorter<T> {
    pub fn new(scratch: &ScratchDir) -> Self {
        Self { scratch: scratch.clone(), items: Vec::new(), held: 0, writer: None, runs: Vec::new() }
    }

    /// `heap` is about how many bytes the item owns.
    pub fn push(&mut self, item: T, heap: usize) -> io::Result<()> {
        self.items.push(item);
        self.held += size_of::<T>() + heap;
        if self.held >= RUN { self.spill() } else { Ok(()) }
    }

    fn spill(&mut self) -> io::Result<()> {
        let writer = match &mut self.writer {
            Some(writer) => writer,
            none => none.insert(SpillWriter::new(&self.scratch)?),
        };
        let start = writer.len;
        self.items.sort_unstable();
        self.items.drain(..).try_for_each(|item| writer.push(&item))?;
        self.runs.push(start..writer.len);
        self.held = 0;
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted<T>> {
        if self.writer.is_some() || self.held > SMALL {
            self.spill()?;
        }
        let Some(writer) = self.writer else {
            self.items.sort_unstable();
            return Ok(Sorted::InMemory(self.items.into_iter()));
        };
        let file = writer.finish()?;
        let mut runs: Vec<_> = self.runs.into_iter().map(|run| file.part(run)).collect();
        let firsts = runs.iter_mut().enumerate().filter_map(|(run, items)| Some((items.next()?, run)));
        let heads = firsts.map(|(item, run)| Ok(Reverse((item?, run)))).collect::<io::Result<_>>()?;
        Ok(Sorted::Merged { runs, heads })
    }
}

impl<T: Ord + DeserializeOwned> Iterator for Sorted<T> {
    type Item = io::Result<T>;

    fn next(&mut self) -> Option<Self::Item> {
        match self {
            Self::InMemory(items) => items.next().map(Ok),
            Self::Merged { runs, heads } => {
                let Reverse((item, run)) = heads.pop()?;
                let next = runs[run].next().transpose();
                Some(next.map(|next| heads.extend(next.map(|next| Reverse((next, run))))).map(|()| item))
            }
        }
    }
}

/// Reads a sequence with one item of look-ahead.
pub struct Lookahead<T, I> {
    items: I,
    next: Option<T>,
}

impl<T, I: Iterator<Item = io::Result<T>>> Lookahead<T, I> {
    pub fn new(items: I) -> Self {
        Self { items, next: None }
    }

    pub fn peek(&mut self) -> io::Result<Option<&T>> {
        if self.next.is_none() {
            self.next = self.items.next().transpose()?;
        }
        Ok(self.next.as_ref())
    }

    pub fn next_if(&mut self, wanted: impl FnOnce(&T) -> bool) -> io::Result<Option<T>> {
        self.peek()?;
        Ok(self.next.take_if(|next| wanted(next)))
    }

    /// Up to `count` items, and no more after their weight has reached `most`.
    pub fn batch(&mut self, count: usize, most: u64, weight: impl Fn(&T) -> u64) -> io::Result<Vec<T>> {
        let (mut batch, mut total) = (Vec::new(), 0u64);
        while batch.len() < count
            && total < most
            && let Some(item) = self.next_if(|_| true)?
        {
            total = total.saturating_add(weight(&item));
            batch.push(item);
        }
        Ok(batch)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_of_items_comes_back_sorted() {
        for count in [0, 10, 1000, 50_000] {
            let mut items: Vec<u64> = (0..count).map(|index| index * 7919 % 10_007).collect();
            let mut sorter = ExternalSorter::new(&ScratchDir(std::env::temp_dir()));
            items.iter().for_each(|item| sorter.push(*item, 1000).unwrap());
            let sorted = sorter.finish().unwrap();
            assert_eq!(matches!(&sorted, Sorted::Merged { runs, .. } if runs.len() > 1), count == 50_000);
            items.sort();
            assert_eq!(sorted.collect::<io::Result<Vec<_>>>().unwrap(), items);
        }
    }

    #[test]
    fn a_cut_or_oversized_frame_is_not_a_clean_end() {
        let read = |mut bytes: &[u8]| read_frame::<u8>(&mut bytes, &mut Vec::new());
        assert!(read(&[]).unwrap().is_none());
        assert!(read(&[0, 0]).is_err() && read(&[0, 0, 0, 1]).is_err() && read(&[0x7f, 0, 0, 0]).is_err());
    }
}
