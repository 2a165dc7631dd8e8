//! The fabric of libibverbs, which is loaded when the program starts, if the host has it.
#![allow(unsafe_code)]

mod memory;
mod queue_pair;
#[cfg(test)]
mod tests;

use std::{
    error::Error,
    io,
    net::{IpAddr, Ipv6Addr},
    ops::{Deref, DerefMut},
    os::fd::{AsRawFd, BorrowedFd},
    panic::{AssertUnwindSafe, catch_unwind},
    ptr,
    sync::Arc,
};

use rdma_mummy_sys::{ibv_ack_cq_events, ibv_get_cq_event, ibv_req_notify_cq};
use rustix::{
    process::{Resource, getrlimit},
    thread::{CapabilitySet, capabilities},
};
use sideway::ibverbs::{
    address::GidType,
    completion::{
        BasicCompletionQueue, CompletionChannel, CompletionQueue, PollCompletionQueueError, WorkCompletionStatus,
    },
    device::{DeviceInfo, DeviceList},
    device_context::{DeviceContext, Mtu, PortState},
};
use spanlease_model::gateway::RdmaPort;

use self::queue_pair::VerbsPair;
use super::fabric::{Completion, DEPTH, Fabric, MAX_PAIRS, Outcome, Port, QueuePair, SILENT};

const MTUS: [(u16, Mtu); 5] =
    [(256, Mtu::Mtu256), (512, Mtu::Mtu512), (1024, Mtu::Mtu1024), (2048, Mtu::Mtu2048), (4096, Mtu::Mtu4096)];
/// Room for both directions of every pair, and for as many that have just been replaced.
const COMPLETIONS: usize = 2 * 2 * DEPTH * MAX_PAIRS;
/// Marks a receive request. The pair's serial number is in the bits below.
const RECEIVE: u64 = 1 << 32;

/// sideway names the call, and its source has the cause.
fn explain(error: impl Error + 'static) -> String {
    let chain = std::iter::successors(Some(&error as &dyn Error), |&error| error.source());
    chain.map(ToString::to_string).collect::<Vec<_>>().join(": ")
}

/// sideway panics if an object cannot be destroyed, as when its device has been removed. That must cost only the lane.
struct CatchDropPanic<T>(Vec<T>);

impl<T> CatchDropPanic<T> {
    fn new(object: T) -> Self {
        Self(vec![object])
    }
}

impl<T> Deref for CatchDropPanic<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.0[0]
    }
}

impl<T> DerefMut for CatchDropPanic<T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0[0]
    }
}

impl<T> Drop for CatchDropPanic<T> {
    fn drop(&mut self) {
        let _ = catch_unwind(AssertUnwindSafe(|| self.0.clear()));
    }
}

pub(super) struct Verbs;

/// Every RoCE v2 address of a port that is up. A device that cannot be asked is passed over, unless all are.
fn list_ports() -> Result<Vec<(RdmaPort, Arc<DeviceContext>)>, String> {
    let none = "there is no RDMA device, or libibverbs is not installed";
    let (mut found, mut failure) = (Vec::new(), none.to_string());
    for device in &DeviceList::new().map_err(|_| none)? {
        let name = device.name();
        let opened = device.open().map_err(explain);
        let (gids, context) = match opened.and_then(|it| Ok((it.query_gid_table().map_err(explain)?, it))) {
            Ok(opened) => opened,
            Err(cause) => {
                failure = format!("RDMA device {name} cannot be used: {cause}");
                continue;
            }
        };
        failure = "no RDMA port is up with a RoCE v2 address".into();
        for entry in gids.iter().filter(|it| it.gid_type() == GidType::RoceV2 && !it.gid().is_unicast_link_local()) {
            let (Ok(port), Ok(gid_index)) = (entry.port_num().try_into(), entry.gid_index().try_into()) else {
                continue;
            };
            let Some(state) = context.query_port(port).ok().filter(|it| it.port_state() == PortState::Active) else {
                continue;
            };
            let mtu_bytes = MTUS.iter().find(|(_, mtu)| *mtu == state.active_mtu()).map_or(1024, |(bytes, _)| *bytes);
            let gid = Ipv6Addr::from(entry.gid());
            found.push((RdmaPort { device: name.clone(), port, gid_index, gid, mtu_bytes }, context.clone()));
        }
    }
    if found.is_empty() { Err(failure) } else { Ok(found) }
}

impl Fabric for Verbs {
    fn ports(&self) -> Result<Vec<RdmaPort>, String> {
        Ok(list_ports()?.into_iter().map(|(port, _)| port).collect())
    }

    fn open(&self, address: IpAddr) -> Result<Box<dyn Port>, String> {
        let found = list_ports().map_err(|cause| format!("at {address} {cause}"))?;
        let found = found.into_iter().find(|(port, _)| port.address() == address);
        let (info, context) = found.ok_or_else(|| format!("no RDMA port that is up has the address {address}"))?;
        let channel = CatchDropPanic::new(context.create_comp_channel().map_err(explain)?);
        channel.set_nonblocking(true).map_err(explain)?;
        let mut builder = context.create_cq_builder();
        let queue = builder.setup_cqe(COMPLETIONS as u32).setup_comp_channel(&channel, 0).build().map_err(explain)?;
        let port = VerbsPort { queue: CatchDropPanic::new(queue), channel, context, info };
        port.arm().map_err(explain)?;
        Ok(Box::new(port))
    }

    fn lockable_bytes(&self) -> Option<u64> {
        let exempt = capabilities(None).is_ok_and(|sets| sets.effective.contains(CapabilitySet::IPC_LOCK));
        getrlimit(Resource::Memlock).current.filter(|_| !exempt)
    }
}

struct VerbsPort {
    queue: CatchDropPanic<Arc<BasicCompletionQueue>>,
    channel: CatchDropPanic<Arc<CompletionChannel>>,
    context: Arc<DeviceContext>,
    info: RdmaPort,
}

impl VerbsPort {
    fn arm(&self) -> io::Result<()> {
        // SAFETY: the handle is that of a queue which `self` keeps alive.
        match unsafe { ibv_req_notify_cq(self.queue.cq().as_ptr(), 0) } {
            0 => Ok(()),
            code => Err(io::Error::from_raw_os_error(code)),
        }
    }
}

impl Port for VerbsPort {
    fn mtu(&self) -> u16 {
        self.info.mtu_bytes
    }

    fn create(&self, serial: u32, buffer_len: usize, staging_len: usize) -> Result<Box<dyn QueuePair>, String> {
        Ok(Box::new(VerbsPair::new(self, serial, buffer_len, staging_len)?))
    }

    fn poll(&mut self, completions: &mut Vec<Completion>) -> Result<(), String> {
        const DONE: u32 = WorkCompletionStatus::Success as u32;
        const TIMED_OUT: u32 = WorkCompletionStatus::RetryCounterExceededError as u32;
        const REFUSED: u32 = WorkCompletionStatus::RemoteInvalidRequestError as u32;
        let poller = match self.queue.start_poll() {
            Ok(poller) => poller,
            Err(PollCompletionQueueError::CompletionQueueEmpty) => return Ok(()),
            Err(error) => return Err(explain(error)),
        };
        completions.extend(poller.map(|work| Completion {
            serial: work.wr_id() as u32,
            outcome: match work.status() {
                DONE if work.wr_id() & RECEIVE == 0 => Outcome::Written,
                DONE => Outcome::Arrived(work.byte_len() as usize),
                TIMED_OUT => Outcome::Failed(SILENT.into()),
                REFUSED => Outcome::Failed("the peer's device refused a record".into()),
                status => Outcome::Failed(format!("a queue pair on {} failed with status {status}", self.info.device)),
            },
        }));
        Ok(())
    }

    fn completion_fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the channel owns the descriptor, and outlives the borrow of `self`.
        Some(unsafe { BorrowedFd::borrow_raw(self.channel.as_raw_fd()) })
    }

    fn rearm(&self) -> Result<(), String> {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is alive, and the two pointers are to locals. It does not block.
        if unsafe { ibv_get_cq_event(self.channel.comp_channel().as_ptr(), &mut queue, &mut context) } != 0 {
            let error = io::Error::last_os_error();
            let harmless = matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted);
            return if harmless { Ok(()) } else { Err(format!("RDMA device {} is gone: {error}", self.info.device)) };
        }
        // SAFETY: the event is of this channel's one queue, which could not be destroyed with it unacknowledged.
        unsafe { ibv_ack_cq_events(queue, 1) };
        self.arm().map_err(explain)
    }
}
