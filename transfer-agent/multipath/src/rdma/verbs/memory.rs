//! Memory that is registered with a device.
//!
//! A receive buffer has one owner at a time: the pool, then the device, and then whoever holds its record. The device is
//! done with it once the receive has completed, so the record is decrypted, hashed and written to its file from there.

use std::{
    ops::Range,
    ptr::{self, NonNull},
    slice,
    sync::Arc,
};

use bytes::Bytes;
use parking_lot::Mutex;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use sideway::ibverbs::{AccessFlags, memory_region::MemoryRegion, protection_domain::ProtectionDomain};

use super::explain;

/// Whole pages of their own, so that a registration exposes nothing else, and nothing is put there afterwards.
pub(super) struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping has one owner, and belongs to no thread.
unsafe impl Send for Pages {}
// SAFETY: a shared reference gives out only raw pointers.
unsafe impl Sync for Pages {}

impl Pages {
    pub(super) fn new(len: usize) -> Result<Self, String> {
        // SAFETY: the kernel chooses the address, so no existing mapping is touched.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
        let start = start.map_err(|error| format!("no memory for RDMA buffers: {error}"))?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or("no memory for RDMA buffers")?, len })
    }

    pub(super) fn at(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside {} bytes", self.len);
        self.start.as_ptr().wrapping_add(range.start)
    }

    /// # Safety
    /// The region must be dropped first.
    pub(super) unsafe fn register(
        &self,
        domain: &Arc<ProtectionDomain>,
        access: AccessFlags,
    ) -> Result<Arc<MemoryRegion>, String> {
        // SAFETY: the caller keeps the pages mapped for as long as the region.
        let region = unsafe { domain.reg_mr(self.start.as_ptr() as usize, self.len, access) };
        region.map_err(|error| format!("{}; is the locked-memory limit too low?", explain(error)))
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// One queue pair's receive buffers. It outlives the queue pair for as long as any record is in use.
pub(super) struct BufferPool {
    pub(super) pages: Pages,
    buffer_len: usize,
    free: Mutex<Vec<usize>>,
}

impl BufferPool {
    pub(super) fn new(count: usize, buffer_len: usize) -> Result<Arc<Self>, String> {
        Ok(Arc::new(Self {
            pages: Pages::new(count * buffer_len)?,
            buffer_len,
            free: Mutex::new((0..count).collect()),
        }))
    }

    fn start_of(&self, index: usize) -> *mut u8 {
        self.pages.at(&(index * self.buffer_len..(index + 1) * self.buffer_len))
    }

    pub(super) fn has_free(&self) -> bool {
        !self.free.lock().is_empty()
    }

    /// One for the device: its index, address and length.
    pub(super) fn next_free(&self) -> Option<(usize, u64, u32)> {
        self.free.lock().pop().map(|index| (index, self.start_of(index) as u64, self.buffer_len as u32))
    }

    /// # Safety
    /// `index` must have come from [`Self::next_free`], be taken only once, and no longer be the device's.
    pub(super) unsafe fn take(self: &Arc<Self>, index: usize, len: usize) -> Result<Received, String> {
        let received = (len <= self.buffer_len).then(|| Received { pool: self.clone(), index, len });
        received.ok_or_else(|| "a record is longer than its buffer".into())
    }
}

/// A record, in the buffer into which it came. Dropping it frees that.
pub(super) struct Received {
    pool: Arc<BufferPool>,
    index: usize,
    len: usize,
}

impl Received {
    pub(super) fn into_copy(self) -> Bytes {
        Bytes::copy_from_slice(self.as_ref())
    }
}

impl AsRef<[u8]> for Received {
    fn as_ref(&self) -> &[u8] {
        // SAFETY: the buffer is initialised, has at least `len` bytes, and belongs to `self` alone.
        unsafe { slice::from_raw_parts(self.pool.start_of(self.index), self.len) }
    }
}

impl AsMut<[u8]> for Received {
    fn as_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `&mut self` is exclusive.
        unsafe { slice::from_raw_parts_mut(self.pool.start_of(self.index), self.len) }
    }
}

impl Drop for Received {
    fn drop(&mut self) {
        self.pool.free.lock().push(self.index);
    }
}
