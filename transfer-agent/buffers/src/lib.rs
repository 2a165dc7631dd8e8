//! Large buffers that are used again and again. One thread fills each and another frees it, and an allocator would give
//! such memory back to the kernel, which clears every page the next time.
//!
//! It owns the buffers that are not in use, and frees each after a second or two.

use std::{collections::BTreeMap, thread, time::Duration};

use bytes::Bytes;
use parking_lot::Mutex;

/// The allocator does well with smaller ones.
const LEAST_POOLED: usize = 16 << 10;
const MOST_IDLE_BYTES: usize = 256 << 20;
const SWEEP_EVERY: Duration = Duration::from_secs(1);

static POOL: Mutex<Pool> = Mutex::new(Pool::new());

struct Pool {
    /// By size. The one that was used last comes last, and each has the number of the sweep before which it came back.
    idle: BTreeMap<usize, Vec<(Vec<u8>, u64)>>,
    bytes: usize,
    sweeps: u64,
    has_sweeper: bool,
}

impl Pool {
    const fn new() -> Self {
        Self { idle: BTreeMap::new(), bytes: 0, sweeps: 0, has_sweeper: false }
    }

    fn take(&mut self, len: usize) -> Option<Vec<u8>> {
        let (memory, _) = self.idle.range_mut(len..=len + len / 2).find_map(|(_, stack)| stack.pop())?;
        self.bytes -= memory.len();
        Some(memory)
    }

    fn put(&mut self, memory: Vec<u8>) {
        if self.bytes + memory.len() <= MOST_IDLE_BYTES {
            self.bytes += memory.len();
            self.idle.entry(memory.len()).or_default().push((memory, self.sweeps));
        }
    }

    /// Returns those that have been idle since before the last sweep.
    fn sweep(&mut self) -> Vec<Vec<u8>> {
        let stale = self.idle.values_mut().flat_map(|stack| stack.extract_if(.., |(_, since)| *since < self.sweeps));
        let stale = Vec::from_iter(stale.map(|(memory, _)| memory));
        self.bytes -= stale.iter().map(Vec::len).sum::<usize>();
        self.sweeps += 1;
        stale
    }
}

fn sweep_until_empty() {
    loop {
        thread::sleep(SWEEP_EVERY);
        let _freed_without_the_lock = {
            let mut pool = POOL.lock();
            if pool.bytes == 0 {
                return pool.has_sweeper = false;
            }
            pool.sweep()
        };
    }
}

/// Room for a fixed number of bytes, filled from the front. It may hold another transfer's old data beyond what has
/// been filled, and never shows that to a reader.
#[derive(Default)]
pub struct Buffer {
    memory: Vec<u8>,
    filled: usize,
    len: usize,
}

impl Buffer {
    pub fn new(len: usize) -> Self {
        let memory = match len >= LEAST_POOLED {
            // In four sizes for each doubling, so that it fits the next one too.
            true => { POOL.lock().take(len) }.unwrap_or_else(|| vec![0; len.next_multiple_of(1 << (len.ilog2() - 2))]),
            false => vec![0; len],
        };
        Self { memory, filled: 0, len }
    }

    pub fn room(&self) -> usize {
        self.len - self.filled
    }

    /// To write into. [`Self::advance`] then says how much has been written.
    pub fn unfilled(&mut self) -> &mut [u8] {
        &mut self.memory[self.filled..self.len]
    }

    pub fn advance(&mut self, written: usize) {
        self.filled += written.min(self.room());
    }

    /// `None` if they do not fit.
    pub fn append(&mut self, bytes: &[u8]) -> Option<()> {
        self.unfilled().get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.filled += bytes.len();
        Some(())
    }

    /// As many as fit.
    pub fn append_zeros(&mut self, len: usize) {
        let len = len.min(self.room());
        self.unfilled()[..len].fill(0);
        self.filled += len;
    }

    /// What has been filled. The memory goes back to the pool with the last slice of it.
    pub fn freeze(self) -> Bytes {
        if self.filled == 0 { Bytes::new() } else { Bytes::from_owner(self) }
    }
}

impl AsRef<[u8]> for Buffer {
    fn as_ref(&self) -> &[u8] {
        &self.memory[..self.filled]
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        if self.memory.len() >= LEAST_POOLED {
            let mut pool = POOL.lock();
            pool.has_sweeper =
                pool.has_sweeper || thread::Builder::new().name("buffers".into()).spawn(sweep_until_empty).is_ok();
            if pool.has_sweeper {
                pool.put(std::mem::take(&mut self.memory));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_buffer_shows_only_what_was_put_in_it_whatever_it_held_before() {
        let mut first = Buffer::new(100_000);
        first.append(&[7; 100_000]).unwrap();
        assert_eq!((first.append(&[7]), first.freeze().len()), (None, 100_000));
        let mut second = Buffer::new(90_000);
        assert_eq!((second.unfilled().len(), second.as_ref()), (90_000, &[][..]));
        second.unfilled()[0] = 1;
        second.advance(1);
        second.append(&[2]).unwrap();
        assert_eq!(second.freeze(), [1, 2][..]);
    }

    #[test]
    fn the_pool_gives_out_what_fits_and_frees_what_a_whole_period_has_not_used() {
        let mut pool = Pool::new();
        [100, 100, 400].into_iter().for_each(|len| pool.put(vec![0; len]));
        assert_eq!([101, 50, 200].map(|len| pool.take(len)), [None, None, None]);
        assert_eq!(pool.sweep().len(), 0);
        let used = pool.take(70).unwrap();
        pool.put(used);
        assert_eq!((pool.sweep().len(), pool.bytes), (2, 100));
        assert_eq!((pool.sweep().len(), pool.bytes), (1, 0));

        (0..3).for_each(|_| pool.put(vec![0; MOST_IDLE_BYTES / 2]));
        assert_eq!(pool.bytes, MOST_IDLE_BYTES);
    }
}
