//! A reliable-connected queue pair and its registered memory.
//!
//! Each pair has a protection domain of its own. So its ring's key is good only in packets for that pair, and the ring
//! is all that those packets can write. Nothing can be read remotely.

use std::{
    net::IpAddr,
    ops::Range,
    ptr::{self, NonNull},
    sync::{
        Arc,
        atomic::{Ordering, fence},
    },
};

use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use sideway::ibverbs::{
    AccessFlags,
    address::AddressHandleAttribute,
    memory_region::MemoryRegion,
    protection_domain::ProtectionDomain,
    queue_pair::{
        BasicQueuePair, PostSendGuard, QueuePair as _, QueuePairAttribute, QueuePairState, SetScatterGatherEntry,
        WorkRequestFlags,
    },
};

use super::{CatchDropPanic, MTUS, RECEIVE, VerbsPort, explain};
use crate::rdma::fabric::{DEPTH, PairAddress, QueuePair, Route};

/// Seven would mean for ever.
const RETRIES: u8 = 6;
/// 0.64 ms, as verbs encode it. Receipts keep a writer from finding its peer unready, so this only bounds a fault.
const NOT_READY_WAIT: u8 = 12;
const HOP_LIMIT: u8 = 64;
const PACKET_NUMBERS: u32 = 1 << 24;

/// Whole pages of their own, so that a registration exposes nothing else, and nothing is put there afterwards.
struct Pages {
    start: NonNull<u8>,
    len: usize,
}

// SAFETY: the mapping has one owner, and belongs to no thread.
unsafe impl Send for Pages {}

impl Pages {
    fn new(len: usize) -> Result<Self, String> {
        // SAFETY: the kernel chooses the address, so no existing mapping is touched.
        let start =
            unsafe { mmap_anonymous(ptr::null_mut(), len, ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE) };
        let start = start.map_err(|error| format!("no memory for an RDMA ring: {error}"))?;
        Ok(Self { start: NonNull::new(start.cast()).ok_or("no memory for an RDMA ring")?, len })
    }

    fn at(&self, range: &Range<usize>) -> *mut u8 {
        assert!(range.start <= range.end && range.end <= self.len, "{range:?} is outside {} bytes", self.len);
        self.start.as_ptr().wrapping_add(range.start)
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: this is the whole mapping, and nothing borrows from it any more.
        let _ = unsafe { munmap(self.start.as_ptr().cast(), self.len) };
    }
}

/// Fields are dropped in order, so the registration ends before its memory.
struct Buffer {
    region: Arc<MemoryRegion>,
    pages: Pages,
}

impl Buffer {
    fn new(domain: &Arc<ProtectionDomain>, len: usize, access: AccessFlags) -> Result<Self, String> {
        let pages = Pages::new(len)?;
        // SAFETY: the pages are mapped for as long as the region, which is never cloned.
        let region = unsafe { domain.reg_mr(pages.start.as_ptr() as usize, len, access) };
        let region = region.map_err(|error| format!("{}; is the locked-memory limit too low?", explain(error)))?;
        Ok(Self { region, pages })
    }
}

/// The queue pair is dropped first, which stops the device from using the buffers.
pub(super) struct VerbsPair {
    queue: CatchDropPanic<BasicQueuePair>,
    ring: Buffer,
    staging: Buffer,
    serial: u32,
    port: u8,
    gid_index: u8,
    first_packet: u32,
    peer: Option<PairAddress>,
}

impl VerbsPair {
    pub(super) fn new(port: &VerbsPort, serial: u32, ring_len: usize, staging_len: usize) -> Result<Self, String> {
        let domain = port.context.alloc_pd().map_err(explain)?;
        let ring = Buffer::new(&domain, ring_len, AccessFlags::LocalWrite | AccessFlags::RemoteWrite)?;
        let staging = Buffer::new(&domain, staging_len, AccessFlags::none())?;
        let mut builder = domain.create_qp_builder();
        builder.setup_send_cq(Arc::clone(&port.queue)).setup_recv_cq(Arc::clone(&port.queue));
        let queue = builder.setup_max_send_wr(DEPTH as u32).setup_max_recv_wr(DEPTH as u32).build().map_err(explain)?;
        let mut pair = Self {
            queue: CatchDropPanic::new(queue),
            ring,
            staging,
            serial,
            port: port.info.port,
            gid_index: port.info.gid_index,
            first_packet: rand::random_range(0..PACKET_NUMBERS),
            peer: None,
        };
        let mut init = QueuePairAttribute::new();
        init.setup_state(QueuePairState::Init).setup_pkey_index(0).setup_port(pair.port);
        pair.queue.modify(init.setup_access_flags(AccessFlags::RemoteWrite)).map_err(explain)?;
        (0..DEPTH).try_for_each(|_| pair.post_receive())?;
        Ok(pair)
    }
}

impl QueuePair for VerbsPair {
    fn address(&self) -> PairAddress {
        PairAddress {
            number: self.queue.qp_number(),
            first_packet: self.first_packet,
            ring: self.ring.region.get_ptr() as u64,
            ring_key: self.ring.region.rkey(),
        }
    }

    fn connect(&mut self, route: &Route) -> Result<(), String> {
        let gid = match route.host {
            IpAddr::V4(host) => host.to_ipv6_mapped(),
            IpAddr::V6(host) => host,
        };
        let (_, mtu) = MTUS.into_iter().find(|(bytes, _)| *bytes == route.mtu).ok_or("RoCE has no such MTU")?;
        let mut vector = AddressHandleAttribute::new();
        vector.setup_port(self.port);
        vector.setup_grh(&gid.into(), route.flow_label & 0xf_ffff, self.gid_index, HOP_LIMIT, route.dscp << 2);
        let mut receiving = QueuePairAttribute::new();
        receiving
            .setup_state(QueuePairState::ReadyToReceive)
            .setup_address_vector(&vector)
            .setup_path_mtu(mtu)
            .setup_dest_qp_num(route.peer.number)
            .setup_rq_psn(route.peer.first_packet % PACKET_NUMBERS)
            .setup_max_dest_read_atomic(0)
            .setup_min_rnr_timer(NOT_READY_WAIT);
        self.queue.modify(&receiving).map_err(explain)?;

        // The device counts in powers of two of 4.096 microseconds.
        let timeout = route.timeout.as_nanos().div_ceil(4096).next_power_of_two().ilog2().clamp(1, 31);
        let mut sending = QueuePairAttribute::new();
        sending
            .setup_state(QueuePairState::ReadyToSend)
            .setup_sq_psn(self.first_packet)
            .setup_timeout(timeout as u8)
            .setup_retry_cnt(RETRIES)
            .setup_rnr_retry(RETRIES)
            .setup_max_read_atomic(0);
        self.queue.modify(&sending).map_err(explain)?;
        self.peer = Some(route.peer);
        Ok(())
    }

    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: `at` checks the bounds, the pages are initialised, `&mut self` is exclusive, and the device only
        // reads.
        unsafe { std::slice::from_raw_parts_mut(self.staging.pages.at(&range), range.len()) }
    }

    fn write(&mut self, range: Range<usize>) -> Result<(), String> {
        let peer = self.peer.ok_or("the queue pair is not connected")?;
        let (from, len) = (self.staging.pages.at(&range) as u64, range.len() as u32);
        let mut post = self.queue.start_post_send();
        let request = post.construct_wr(self.serial.into(), WorkRequestFlags::Signaled);
        let request = request.setup_write_imm(peer.ring_key, peer.ring.wrapping_add(range.start as u64), len.to_be());
        // SAFETY: the range is inside the registered staging area, which outlives the queue pair.
        unsafe { request.setup_sge(self.staging.region.lkey(), from, len) };
        post.post().map_err(explain)
    }

    fn read(&self, range: Range<usize>, into: &mut Vec<u8>) {
        into.reserve(range.len());
        fence(Ordering::Acquire);
        // SAFETY: `at` checks the bounds, and `into` has room for the bytes that are then counted as set. No reference
        // to the ring is made, so a peer that writes out of turn only garbles the copy, which is what gets checked.
        unsafe {
            ptr::copy_nonoverlapping(self.ring.pages.at(&range), into.as_mut_ptr().add(into.len()), range.len());
            into.set_len(into.len() + range.len());
        }
    }

    fn post_receive(&mut self) -> Result<(), String> {
        let mut post = self.queue.start_post_recv();
        post.construct_wr(RECEIVE | u64::from(self.serial));
        post.post().map_err(explain)
    }
}
