//! What a session reports of itself.

use std::time::Duration;

use spanlease_model::progress::Limit;
use spanlease_protocol::message::PathReport;

#[derive(Clone, Debug, Default)]
pub struct SessionStatus {
    pub paths: Vec<PathReport>,
    /// What holds this end's sending back.
    pub limited_by: Option<Limit>,
    pub longest_stall: Duration,
    pub busy_ports: Vec<u16>,
    /// Why no path will ever carry data.
    pub refusal: Option<String>,
    /// Within the last second, data has had to wait for the paths.
    pub wants_more: bool,
    /// The peer has all that may be sent.
    pub settled: bool,
}
