//! How fast a lane or a path may send, whatever its transport.

pub(crate) mod meter;
mod random_loss;
pub(crate) mod rate_control;
pub(crate) mod token_bucket;
