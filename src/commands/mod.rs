//! One file for each group of commands.

pub(crate) mod agent;
pub(crate) mod controller;
pub(crate) mod copy;
pub(crate) mod doctor;
pub(crate) mod endpoint;
pub(crate) mod lab;
pub(crate) mod notify;
pub(crate) mod router;
pub(crate) mod tenant;
pub(crate) mod topology;
pub(crate) mod topology_import;
pub(crate) mod transfers;
