//! How a broker is reached, and whom it may call.

use chrono::TimeDelta;
use ipnet::IpNet;
use spanlease_model::{Secret, context::Context, pin::Pin};

#[derive(Clone, Debug)]
pub struct Config {
    /// Where clients, agents and controllers reach it.
    pub url: String,
    /// The key of its certificate, if that is self-signed.
    pub pin: Option<Pin>,
    /// Every request comes through a proxy, which says in `X-Forwarded-For` whose it is.
    pub behind_proxy: bool,
    /// The private addresses that webhooks may have.
    pub webhook_nets: Vec<IpNet>,
    pub retention: Retention,
}

/// How long things are kept. `None` is for ever.
#[derive(Clone, Copy, Debug)]
pub struct Retention {
    pub ended_tasks: Option<TimeDelta>,
    pub usage: Option<TimeDelta>,
    pub audit_entries: Option<TimeDelta>,
}

impl Config {
    /// Without a trailing slash.
    pub fn url(&self) -> &str {
        self.url.trim_end_matches('/')
    }

    /// What a client needs to use this token.
    pub fn context(&self, token: &Secret) -> Context {
        Context::new(self.url(), self.pin, token.clone())
    }
}
