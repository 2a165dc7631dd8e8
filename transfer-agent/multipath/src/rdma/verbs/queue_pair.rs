//! A reliable-connected queue pair.
//!
//! It allows no remote access, so all that packets can do is to fill the buffers that have been posted for them.

use std::{collections::VecDeque, net::IpAddr, ops::Range, sync::Arc};

use bytes::Bytes;
use sideway::ibverbs::{
    AccessFlags,
    address::AddressHandleAttribute,
    memory_region::MemoryRegion,
    queue_pair::{
        BasicQueuePair, PostSendGuard, QueuePair as _, QueuePairAttribute, QueuePairState, SetScatterGatherEntry,
        WorkRequestFlags,
    },
};

use super::{
    CatchDropPanic, MTUS, RECEIVE, VerbsPort, explain,
    memory::{BufferPool, Pages},
};
use crate::rdma::fabric::{DEPTH, OpenRecord, PairAddress, QueuePair, Route, SPARE_BUFFERS};

/// Seven would mean for ever.
const RETRIES: u8 = 6;
/// 0.64 ms, as verbs encode it. Receipts keep a writer from finding its peer unready, so this only bounds a fault.
const NOT_READY_WAIT: u8 = 12;
const HOP_LIMIT: u8 = 64;
const PACKET_NUMBERS: u32 = 1 << 24;

/// Fields are dropped in order: the queue pair, which stops the device, then the registrations, and then their memory.
pub(super) struct VerbsPair {
    queue: CatchDropPanic<BasicQueuePair>,
    pool_region: Arc<MemoryRegion>,
    staging_region: Arc<MemoryRegion>,
    pool: Arc<BufferPool>,
    staging: Pages,
    /// The receive buffers that the device has, oldest first.
    posted: VecDeque<usize>,
    serial: u32,
    port: u8,
    gid_index: u8,
    first_packet: u32,
}

impl VerbsPair {
    pub(super) fn new(port: &VerbsPort, serial: u32, buffer_len: usize, staging_len: usize) -> Result<Self, String> {
        let domain = port.context.alloc_pd().map_err(explain)?;
        let (pool, staging) = (BufferPool::new(DEPTH + SPARE_BUFFERS, buffer_len)?, Pages::new(staging_len)?);
        // SAFETY: the regions are never cloned, and are dropped before the pages, here as in `Self`.
        let (pool_region, staging_region) = unsafe {
            (pool.pages.register(&domain, AccessFlags::LocalWrite)?, staging.register(&domain, AccessFlags::none())?)
        };
        let mut builder = domain.create_qp_builder();
        builder.setup_send_cq(Arc::clone(&port.queue)).setup_recv_cq(Arc::clone(&port.queue));
        let queue = builder.setup_max_send_wr(DEPTH as u32).setup_max_recv_wr(DEPTH as u32).build().map_err(explain)?;
        let mut pair = Self {
            queue: CatchDropPanic::new(queue),
            pool_region,
            staging_region,
            pool,
            staging,
            posted: VecDeque::new(),
            serial,
            port: port.info.port,
            gid_index: port.info.gid_index,
            first_packet: rand::random_range(0..PACKET_NUMBERS),
        };
        let mut init = QueuePairAttribute::new();
        init.setup_state(QueuePairState::Init).setup_pkey_index(0).setup_port(pair.port);
        pair.queue.modify(init.setup_access_flags(AccessFlags::none())).map_err(explain)?;
        (0..DEPTH).try_for_each(|_| pair.post_receive())?;
        Ok(pair)
    }

    fn post_receive(&mut self) -> Result<(), String> {
        let (index, start, len) = self.pool.next_free().ok_or("no receive buffer is free")?;
        self.posted.push_back(index);
        let mut post = self.queue.start_post_recv();
        // SAFETY: the buffer is inside the registered pool, and nothing else uses it until this receive completes.
        unsafe { post.construct_wr(RECEIVE | u64::from(self.serial)).setup_sge(self.pool_region.lkey(), start, len) };
        post.post().map_err(explain)
    }
}

impl QueuePair for VerbsPair {
    fn address(&self) -> PairAddress {
        PairAddress { number: self.queue.qp_number(), first_packet: self.first_packet }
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
        self.queue.modify(&sending).map_err(explain)
    }

    fn staging(&mut self, range: Range<usize>) -> &mut [u8] {
        // SAFETY: `at` checks the bounds, the pages are initialised, `&mut self` is exclusive, and the device only
        // reads.
        unsafe { std::slice::from_raw_parts_mut(self.staging.at(&range), range.len()) }
    }

    fn write(&mut self, range: Range<usize>) -> Result<(), String> {
        let (from, len) = (self.staging.at(&range) as u64, range.len() as u32);
        let mut post = self.queue.start_post_send();
        let request = post.construct_wr(self.serial.into(), WorkRequestFlags::Signaled).setup_send();
        // SAFETY: the range is inside the registered staging area, which outlives the queue pair.
        unsafe { request.setup_sge(self.staging_region.lkey(), from, len) };
        post.post().map_err(explain)
    }

    fn read(&mut self, len: usize, open: OpenRecord<'_>) -> Result<Bytes, String> {
        let filled = self.posted.pop_front().ok_or("a record came that no buffer was posted for")?;
        // SAFETY: receives complete in the order of posting, and the caller has this one's completion.
        let mut record = unsafe { self.pool.take(filled, len) }?;
        open(record.as_mut())?;
        // A reader that keeps all the spare buffers gets copies, so it can never hold the peer up.
        let record = if self.pool.has_free() { Bytes::from_owner(record) } else { record.into_copy() };
        self.post_receive().map(|()| record)
    }
}
