//! Copies between two agents in one process, with no broker, over a real session on loopback.

mod any_order;
mod bucket;
mod cases;
mod encodings;
mod model;
mod rig;
mod shared_storage;
mod trees;
