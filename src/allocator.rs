//! The memory allocator. mimalloc is the faster for the broker's many small objects. But it keeps pages of every size for
//! each thread, and an agent has threads for each task, so an agent takes the system's.

use std::{
    alloc::{GlobalAlloc, Layout, System},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use mimalloc::MiMalloc;

struct Allocator;

#[global_allocator]
static ALLOCATOR: Allocator = Allocator;
static USES_SYSTEM: AtomicBool = AtomicBool::new(false);

/// For the rest of the process's life.
#[allow(unsafe_code)]
pub(crate) fn use_system() {
    // Left to itself, glibc soon keeps large blocks among the small ones, where what a scan has freed stays resident.
    #[cfg(target_env = "gnu")]
    for (option, bytes) in [(nix::libc::M_MMAP_THRESHOLD, 128 << 10), (nix::libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: it takes two integers, and locks what it changes.
        unsafe { nix::libc::mallopt(option, bytes) };
    }
    USES_SYSTEM.store(true, Relaxed);
}

/// Gives the free pages inside glibc's arenas back, now and then. Each task's threads land in other arenas, and each arena
/// would otherwise stay as large as it has ever been.
#[allow(unsafe_code)]
pub(crate) async fn keep_trimming() {
    #[cfg(target_env = "gnu")]
    loop {
        tokio::time::sleep(std::time::Duration::from_secs(30)).await;
        // SAFETY: it takes an integer, and locks each arena in turn.
        let _ = tokio::task::spawn_blocking(|| unsafe { nix::libc::malloc_trim(0) }).await;
    }
}

#[allow(unsafe_code)]
#[inline]
fn is_the_system_s(block: *mut u8) -> bool {
    // SAFETY: the call takes any address, and reads nothing there.
    USES_SYSTEM.load(Relaxed) && !unsafe { libmimalloc_sys::mi_is_in_heap_region(block.cast()) }
}

// SAFETY: each call is passed on as it is, and a block goes back to the allocator that it came from. Whoever holds one of
// the system's has seen the flag set, or has it from a thread that has.
#[allow(unsafe_code, clippy::undocumented_unsafe_blocks)]
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        unsafe { if USES_SYSTEM.load(Relaxed) { System.alloc(layout) } else { MiMalloc.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        unsafe { if USES_SYSTEM.load(Relaxed) { System.alloc_zeroed(layout) } else { MiMalloc.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        unsafe { if is_the_system_s(block) { System.dealloc(block, layout) } else { MiMalloc.dealloc(block, layout) } }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        match is_the_system_s(block) {
            true => unsafe { System.realloc(block, layout, size) },
            false => unsafe { MiMalloc.realloc(block, layout, size) },
        }
    }
}
