//! The parts of a session that know no transport. They do no I/O and take the time as an argument.

pub(super) mod bucket;
pub(super) mod channels;
pub(super) mod frame;
pub(super) mod liveness;
pub(super) mod meter;
mod noise;
pub(super) mod outbox;
pub(super) mod rate;
pub(super) mod reorder;
pub(super) mod scheduler;
