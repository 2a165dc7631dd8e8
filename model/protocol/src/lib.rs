//! What the broker and its agents say to each other: messages on the WebSocket, and the signed grants inside them.
#![deny(clippy::disallowed_methods)]

pub mod grant;
pub mod message;
