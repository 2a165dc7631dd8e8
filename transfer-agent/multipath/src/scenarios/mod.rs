//! Whole sessions, with real QUIC, across the lab's links on a virtual clock.

mod failure;
mod live;
mod network;
mod rate;
mod rdma;
mod rig;
mod roce;
mod sharding;
mod tcp;
mod tcp_model;

/// The scenarios allocate for every packet, and the system's allocator is slower at that.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;
