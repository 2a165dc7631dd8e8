//! The agents of a task: which ones do its work, at which ports, and what they have reported.

mod member;
mod pairing;
mod ports;
mod reports;

pub use self::{
    member::{AgentState, check_storage},
    reports::{AgentSnapshot, LastReport},
};
pub(crate) use self::{
    member::{Member, StorageNeed, not_connected},
    pairing::Pairing,
    ports::{PortUse, Ports, data_addresses},
    reports::{Reports, add_stats, merge_reports},
};
