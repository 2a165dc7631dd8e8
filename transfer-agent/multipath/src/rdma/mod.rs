//! Lanes over RoCE v2: several reliable-connected queue pairs for each path, set up and keyed over its QUIC lanes.
//!
//! Only `verbs` touches a device. The rest is built without the `rdma` feature too, since every agent must be able to
//! tell a peer why it declines.
//!
//! A lane owns its queue pairs and their registered memory, which the kernel frees after a crash.

mod cipher;
mod config;
#[cfg_attr(not(feature = "rdma"), allow(dead_code))]
pub(crate) mod fabric;
mod frames;
mod lane;
mod messages;
mod pair;
mod ring;
mod selector;
mod setup;
mod state;
#[cfg(feature = "rdma")]
mod verbs;

pub use self::config::Rdma;
#[cfg(feature = "fuzzing")]
pub(crate) use self::frames::FrameReader;
pub(crate) use self::{
    lane::RdmaLane,
    messages::{Message, Nonce, Proposal, Secret},
    selector::PathSample,
    setup::PairConfig,
    state::RdmaState,
};
