//! Whole sessions, with real QUIC, across the lab's links on a virtual clock.

mod failure;
mod live;
mod network;
mod rate;
mod rdma;
mod rig;
mod roce;
