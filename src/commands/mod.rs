//! One file for each group of commands.

pub(crate) mod agent;
pub(crate) mod change;
pub(crate) mod controller;
pub(crate) mod copy;
pub(crate) mod doctor;
pub(crate) mod endpoint;
pub(crate) mod lab;
pub(crate) mod link;
pub(crate) mod ls;
pub(crate) mod notify;
pub(crate) mod quote;
pub(crate) mod report;
pub(crate) mod reserve;
pub(crate) mod router;
pub(crate) mod schedule;
mod selection;
pub(crate) mod services;
pub(crate) mod simulate;
pub(crate) mod tariff;
pub(crate) mod tasks;
pub(crate) mod tenant;
pub(crate) mod topology;
pub(crate) mod topology_import;
pub(crate) mod verify;
