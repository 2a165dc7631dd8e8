//! The state of a session's streams: which channels exist, what is to be sent, and what has arrived out of order.

pub(crate) mod channel_table;
pub(crate) mod reorder;
pub(crate) mod send_buffer;
