//! The configuration: which link is on which device of which router.

mod file;

use std::{
    fmt,
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    time::Duration,
};

use serde::{Deserialize, Deserializer, de::Error};
use spanlease_model::{Name, Rate, context::is_private_channel, pin::Pin};
use url::Url;

/// A name that means nothing special to a exec, `ip`, `tc` or `nft`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub(crate) struct SafeName(String);

impl SafeName {
    pub(crate) fn as_str(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for SafeName {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(legal) {
            return Ok(Self(text));
        }
        Err(format!("\"{text}\" must start with a letter or digit, and hold only those, '-', '_' and '.'"))
    }
}

impl fmt::Display for SafeName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// One end of a link.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Link {
    pub(crate) name: Name,
    pub(crate) device: SafeName,
    pub(crate) next_hops: Vec<IpAddr>,
    #[serde(deserialize_with = "rate")]
    pub(crate) capacity: Rate,
}

#[derive(Clone, Debug)]
pub(crate) struct Router {
    pub(crate) site: Name,
    /// What is put before each command to run it on this router.
    pub(crate) prefix: Vec<String>,
    pub(crate) links: Vec<Link>,
}

/// An agent that takes notifications.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Agent {
    pub(crate) notify: SocketAddr,
    pub key_file: PathBuf,
    /// Where its lanes send from, if not from the address of `notify`.
    #[serde(default)]
    pub(crate) addresses: Vec<IpAddr>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tls {
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

#[derive(Debug)]
pub struct Config {
    pub secret_file: PathBuf,
    pub tls: Option<Tls>,
    pub agents: Vec<Agent>,
    pub(crate) listen: SocketAddr,
    pub(crate) allow_http: bool,
    pub(crate) state_dir: PathBuf,
    pub(crate) callback_url: Option<Url>,
    pub(crate) broker_pin: Option<Pin>,
    pub(crate) instance: u8,
    pub(crate) poll_interval: Duration,
    pub(crate) roce: crate::roce::Roce,
    pub(crate) routers: Vec<Router>,
}

fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<Rate, D::Error> {
    let unitless = |_| D::Error::custom("expected a quoted value with a unit, like \"10Gbit/s\"");
    String::deserialize(input).map_err(unitless)?.parse().map_err(D::Error::custom)
}

impl Link {
    pub(crate) fn next_hop(&self, ipv4: bool) -> Option<IpAddr> {
        self.next_hops.iter().copied().find(|address| address.is_ipv4() == ipv4)
    }

    /// All but the 1% that the broker never books, which is what unbooked traffic is sure of.
    pub(crate) fn bookable(&self) -> Rate {
        Rate(self.capacity.0 - self.capacity.0 / 100)
    }
}

impl Router {
    pub(crate) fn link(&self, name: &Name) -> Option<&Link> {
        self.links.iter().find(|link| link.name == *name)
    }
}

impl Agent {
    pub(crate) fn sends_from(&self, address: IpAddr) -> bool {
        self.notify.ip() == address || self.addresses.contains(&address)
    }
}

/// Callbacks are signed, but an answer over plain HTTP could be forged, and the callback lost unnoticed.
pub(crate) fn check_callback_url(url: &Url, allow_http: bool) -> Result<(), String> {
    if is_private_channel(url) || (allow_http && url.scheme() == "http") {
        return Ok(());
    }
    Err("the callback URL must be https, or http on loopback, unless allow_http is set".into())
}
