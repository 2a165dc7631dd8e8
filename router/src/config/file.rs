//! Reads and checks the configuration file. An error names the line at fault.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
    time::Duration,
};

use serde::Deserialize;
use spanlease_model::{Invalid, Name, Rate, inert, pin::Pin, units::parse_duration};
use toml::Spanned;
use url::Url;

use super::{Agent, Config, Link, Router, SafeName, Tls, check_callback_url};
use crate::roce::Roce;

const VERSION: u32 = 1;
/// The instance and a link's number must fit their bits of the packet mark.
const MAX_INSTANCE: u8 = 15;
const MAX_LINKS_PER_ROUTER: usize = 255;
const MAX_ROUTERS: usize = 64;
const MAX_AGENTS: usize = 1000;
const MAX_DEVICE_NAME: usize = 15;
const MAX_CAPACITY: Rate = Rate::mbit(1_000_000);
const DEFAULT_PORT: u16 = 7500;

/// Read first, so that a later version's keys are not reported as mistakes.
#[derive(Deserialize)]
struct Versioned {
    version: Option<Spanned<u32>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    #[serde(rename = "version")]
    _version: u32,
    listen: Option<Spanned<SocketAddr>>,
    secret_file: PathBuf,
    state_dir: PathBuf,
    tls: Option<Tls>,
    #[serde(default)]
    allow_http: bool,
    callback_url: Option<Spanned<Url>>,
    broker_pin: Option<Pin>,
    instance: Option<Spanned<u8>>,
    poll_interval: Option<Spanned<String>>,
    roce: Option<Spanned<Roce>>,
    #[serde(default)]
    router: Vec<Spanned<RouterEntry>>,
    #[serde(default)]
    agent: Vec<Spanned<Agent>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct RouterEntry {
    site: Name,
    netns: Option<SafeName>,
    command: Option<Vec<String>>,
    #[serde(default)]
    link: Vec<Spanned<Link>>,
}

/// A mistake, and its offset in the file.
struct ParseError(usize, String);

impl From<toml::de::Error> for ParseError {
    fn from(error: toml::de::Error) -> Self {
        Self(error.span().map_or(0, |span| span.start), error.message().into())
    }
}

fn checked<T, U>(value: Spanned<T>, check: impl FnOnce(T) -> Result<U, String>) -> Result<U, ParseError> {
    let offset = value.span().start;
    check(value.into_inner()).map_err(|cause| ParseError(offset, cause))
}

impl Link {
    fn check(&self, router: &Router, others: &[Router]) -> Result<(), String> {
        let families = [true, false].into_iter().filter_map(|ipv4| self.next_hop(ipv4)).count();
        let cause = if router.links.len() == MAX_LINKS_PER_ROUTER {
            format!("a router has at most {MAX_LINKS_PER_ROUTER} links")
        } else if router.link(&self.name).is_some() {
            "it appears twice on this router".into()
        } else if others.iter().filter(|other| other.link(&self.name).is_some()).count() == 2 {
            "it is on two routers already".into()
        } else if self.device.0.len() > MAX_DEVICE_NAME {
            format!("a device's name has at most {MAX_DEVICE_NAME} characters")
        } else if let Some(other) = router.links.iter().find(|other| other.device == self.device) {
            format!("device {} already carries link {}; give each link a VLAN or a tunnel", self.device, other.name)
        } else if families == 0 || families != self.next_hops.len() {
            "next_hops takes one IPv4 address, one IPv6 address, or one of each".into()
        } else if self.next_hops.iter().any(|it| it.is_unspecified() || it.is_multicast() || it.is_loopback()) {
            "a next hop is the address of the link's other end".into()
        } else if self.capacity > MAX_CAPACITY {
            format!("the capacity is at most {MAX_CAPACITY}")
        } else {
            return Ok(());
        };
        Err(format!("link {}: {cause}", self.name))
    }
}

impl Router {
    fn read(entry: Spanned<RouterEntry>, others: &[Self]) -> Result<Self, ParseError> {
        let (offset, RouterEntry { site, netns, command, link }) = (entry.span().start, entry.into_inner());
        let invalid = |cause: &str| Err(ParseError(offset, format!("router {site}: {cause}")));
        let prefix = match (netns, command) {
            (Some(_), Some(_)) => return invalid("give netns or command, not both"),
            (Some(netns), None) => ["ip", "netns", "exec", netns.as_str()].map(String::from).into(),
            (None, Some(command)) if command.is_empty() => return invalid("the command is empty"),
            (None, command) => command.unwrap_or_default(),
        };
        if others.len() == MAX_ROUTERS {
            return invalid(&format!("a controller drives at most {MAX_ROUTERS} routers"));
        }
        if others.iter().any(|other| other.site == site) {
            return invalid("the site appears twice");
        }
        if let Some(other) = others.iter().find(|other| other.prefix == prefix) {
            return invalid(&format!("it is the same machine as router {}; give it a netns or a command", other.site));
        }
        if link.is_empty() {
            return invalid("it has no [[router.link]]");
        }
        let mut router = Self { site, prefix, links: Vec::new() };
        for link in link {
            let link = checked(link, |link| link.check(&router, others).map(|()| link))?;
            router.links.push(link);
        }
        Ok(router)
    }
}

impl Config {
    /// Paths in the file are relative to `dir`. An error starts with the line at fault.
    pub fn parse(file: &[u8], dir: &Path) -> Result<Self, Invalid> {
        let text =
            str::from_utf8(file).map_err(|error| ParseError(error.valid_up_to(), "save the file as UTF-8".into()));
        text.and_then(|text| Self::read(text, dir)).map_err(|ParseError(offset, cause)| {
            let line = 1 + file.iter().take(offset).filter(|&&byte| byte == b'\n').count();
            Invalid(format!("line {line}: {}", inert(cause.trim())))
        })
    }

    fn read(text: &str, dir: &Path) -> Result<Self, ParseError> {
        let version = toml::from_str::<Versioned>(text)?.version;
        checked(
            version.ok_or_else(|| ParseError(0, format!("the file must start with `version = {VERSION}`")))?,
            |it| (it == VERSION).then_some(()).ok_or(format!("this release reads version {VERSION}, not {it}")),
        )?;
        let file: File = toml::from_str(text)?;
        let listen = |address: SocketAddr| {
            let safe = address.ip().is_loopback() || file.tls.is_some() || file.allow_http;
            safe.then_some(address).ok_or("listening off loopback needs [tls], or else allow_http = true".into())
        };
        let callback_url = |url| check_callback_url(&url, file.allow_http).map(|()| url);
        let instance = |number| {
            (1..=MAX_INSTANCE).contains(&number).then_some(number).ok_or(format!("instance is 1 to {MAX_INSTANCE}"))
        };
        let poll_interval = |text: String| {
            let interval = parse_duration(&text).map_err(|error| error.0)?;
            (5..=1000).contains(&interval.as_millis()).then_some(interval).ok_or("poll_interval is 5ms to 1s".into())
        };
        let mut routers = Vec::new();
        for entry in file.router {
            routers.push(Router::read(entry, &routers)?);
        }
        if routers.is_empty() {
            return Err(ParseError(0, "there is no [[router]] in this file".into()));
        }
        if let Some(agent) = file.agent.get(MAX_AGENTS) {
            return Err(ParseError(agent.span().start, format!("a controller notifies at most {MAX_AGENTS} agents")));
        }
        let agents = file.agent.into_iter().map(Spanned::into_inner);
        Ok(Self {
            listen: file.listen.map_or(Ok((Ipv4Addr::LOCALHOST, DEFAULT_PORT).into()), |it| checked(it, listen))?,
            callback_url: file.callback_url.map(|it| checked(it, callback_url)).transpose()?,
            instance: file.instance.map_or(Ok(1), |it| checked(it, instance))?,
            poll_interval: file.poll_interval.map_or(Ok(Duration::from_millis(50)), |it| checked(it, poll_interval))?,
            roce: file.roce.map_or(Ok(Roce::default()), |it| checked(it, Roce::checked))?,
            secret_file: dir.join(file.secret_file),
            state_dir: dir.join(file.state_dir),
            tls: file.tls.map(|tls| Tls { cert_file: dir.join(tls.cert_file), key_file: dir.join(tls.key_file) }),
            agents: agents.map(|agent| Agent { key_file: dir.join(&agent.key_file), ..agent }).collect(),
            allow_http: file.allow_http,
            broker_pin: file.broker_pin,
            routers,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::FILE;

    #[test]
    fn a_windows_file_reads_the_same_with_paths_beside_it() {
        let saved = format!("\u{feff}{}", FILE.replace('\n', "\r\n"));
        let config = Config::parse(saved.as_bytes(), Path::new("/etc/spanlease")).unwrap();
        assert_eq!(config.secret_file, Path::new("/etc/spanlease/carrier.secret"));
        assert_eq!(config.routers[1].prefix, ["ssh", "metro"]);
        assert_eq!(config.routers[0].links[0].capacity, Rate::mbit(100));
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (from, to, expected) in [
            ("version = 1", "", "line 1: the file must start with `version = 1`"),
            ("version = 1", "version = 2\nnew = 1", "line 1: this release reads version 1, not 2"),
            ("state_dir", "listen = '0.0.0.0:1'\nstate_dir", "line 3: listening off loopback needs [tls]"),
            ("state_dir", "callback_url = 'http://b.example'\nstate_dir", "line 3: the callback URL must be https"),
            ("state_dir", "roce = { prefixes = ['10.0.0.0/8'], dscps = [64] }\nstate_dir", "line 3: roce: dscps takes"),
            ("state_dir", "instance = 16\nstate_dir", "line 3: instance is 1 to 15"),
            ("state_dir", "poll_interval = '1ms'\nstate_dir", "line 3: poll_interval is 5ms to 1s"),
            ("'eth1'", "'eth1 root'", "line 7: \"eth1 root\" must start with a letter or digit"),
            ("'eth2'", "'eth1'", "line 8: link direct: device eth1 already carries link west"),
            ("'100Mbit/s'", "100", "line 7: expected a quoted value with a unit"),
            ("'fd00::2'", "'10.0.1.3'", "line 7: link west: next_hops takes one IPv4 address"),
            ("command = ['ssh', 'metro']", "", "line 10: router metro: it is the same machine as router hq"),
            ("site = 'metro'", "site = 'HQ'", "line 10: router hq: the site appears twice"),
        ] {
            let error = Config::parse(FILE.replacen(from, to, 1).as_bytes(), Path::new("")).unwrap_err().0;
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
