//! The topology as operators write it, in TOML.

use std::net::IpAddr;

use serde::{Deserialize, Deserializer, de::Error};
use toml::Spanned;

use super::{Link, Site, Topology};
use crate::{Invalid, Name, Rate, inert, text, units};

const VERSION: u32 = 1;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct File {
    version: Option<Spanned<u32>>,
    #[serde(default)]
    site: Vec<Spanned<SiteEntry>>,
    #[serde(default)]
    link: Vec<Spanned<LinkEntry>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct SiteEntry {
    name: Name,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct LinkEntry {
    name: Name,
    #[serde(deserialize_with = "pair")]
    between: [Name; 2],
    #[serde(deserialize_with = "rate")]
    capacity: Rate,
    #[serde(deserialize_with = "microseconds")]
    delay: u64,
    #[serde(default, deserialize_with = "some_pair")]
    addresses: Option<[IpAddr; 2]>,
    #[serde(default)]
    risk_groups: Vec<Name>,
    #[serde(default, deserialize_with = "some_rate")]
    base_rate: Option<Rate>,
    controller: Option<Name>,
    #[serde(default)]
    shared: bool,
}

/// The TOML reader drops what follows the second item of a fixed-size array, so the length is checked here.
fn pair<'de, D: Deserializer<'de>, T: Deserialize<'de>>(input: D) -> Result<[T; 2], D::Error> {
    Vec::deserialize(input)?
        .try_into()
        .map_err(|all: Vec<T>| D::Error::custom(format!("expected 2 items, found {}", all.len())))
}

fn some_pair<'de, D: Deserializer<'de>>(input: D) -> Result<Option<[IpAddr; 2]>, D::Error> {
    pair(input).map(Some)
}

fn with_unit<'de, D: Deserializer<'de>>(input: D, example: &str) -> Result<String, D::Error> {
    String::deserialize(input)
        .map_err(|_| D::Error::custom(format!("expected a quoted value with a unit, like \"{example}\"")))
}

fn rate<'de, D: Deserializer<'de>>(input: D) -> Result<Rate, D::Error> {
    with_unit(input, "10Gbit/s")?.parse().map_err(D::Error::custom)
}

fn some_rate<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Rate>, D::Error> {
    rate(input).map(Some)
}

fn microseconds<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let delay = units::parse_duration(&with_unit(input, "2.5ms")?).map_err(D::Error::custom)?;
    Ok(delay.as_micros().try_into().unwrap_or(u64::MAX))
}

impl From<LinkEntry> for Link {
    fn from(entry: LinkEntry) -> Self {
        let LinkEntry { name, between, capacity, delay, addresses, risk_groups, base_rate, controller, shared } = entry;
        Self {
            name,
            between,
            capacity_bps: capacity,
            delay_us: delay,
            addresses,
            risk_groups,
            base_rate_bps: base_rate,
            controller,
            shared,
        }
    }
}

/// In the largest unit that loses nothing.
fn exact(Rate(bits): Rate) -> String {
    let units = [(1_000_000_000, "G"), (1_000_000, "M"), (1000, "k")];
    let (scale, prefix) = units.into_iter().find(|(scale, _)| bits % scale == 0).unwrap_or((1, ""));
    format!("{}{prefix}bit/s", bits / scale)
}

fn quoted(value: impl ToString) -> toml::Value {
    value.to_string().into()
}

fn link_entry(link: &Link) -> String {
    let Link { name, between, capacity_bps, delay_us, addresses, risk_groups, base_rate_bps, controller, shared } =
        link;
    let keys = [
        ("name", Some(quoted(name))),
        ("between", Some(Vec::from_iter(between.iter().map(quoted)).into())),
        ("capacity", Some(quoted(exact(*capacity_bps)))),
        ("delay", Some(quoted(format!("{}ms", *delay_us as f64 / 1000.0)))),
        ("addresses", addresses.map(|pair| Vec::from(pair.map(quoted)).into())),
        ("risk_groups", (!risk_groups.is_empty()).then(|| Vec::from_iter(risk_groups.iter().map(quoted)).into())),
        ("base_rate", base_rate_bps.map(exact).map(quoted)),
        ("controller", controller.as_ref().map(quoted)),
        ("shared", shared.then_some(true.into())),
    ];
    let lines = keys.into_iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value?)));
    format!("\n[[link]]\n{}", String::from_iter(lines))
}

impl Topology {
    /// A file that [`Topology::from_toml`] reads back unchanged.
    pub fn to_toml(&self) -> String {
        let sites = self.sites.iter().map(|site| format!("[[site]]\nname = {}\n", quoted(&site.name)));
        format!("version = {VERSION}\n\n{}", String::from_iter(sites.chain(self.links.iter().map(link_entry))))
    }

    /// Reads and checks a topology file. An error starts with the line at fault.
    pub fn from_toml(file: &[u8]) -> Result<Self, Invalid> {
        let text = text::decode(file)?.replace("\r\n", "\n").replace('\r', "\n");
        let at = |offset: usize, cause: &str| {
            let line = 1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
            Invalid(format!("line {line}: {}", inert(cause.trim())))
        };
        let file: File =
            toml::from_str(&text).map_err(|error| at(error.span().map_or(0, |span| span.start), error.message()))?;
        if let Some(version) = file.version.filter(|version| *version.get_ref() != VERSION) {
            return Err(at(version.span().start, &format!("this release reads topology files of version {VERSION}")));
        }
        if file.site.is_empty() {
            return Err(at(0, "there is no [[site]] in this file"));
        }
        let site_starts: Vec<usize> = file.site.iter().map(|site| site.span().start).collect();
        let link_starts: Vec<usize> = file.link.iter().map(|link| link.span().start).collect();
        let topology = Self {
            sites: file.site.into_iter().map(|site| Site { name: site.into_inner().name }).collect(),
            links: file.link.into_iter().map(|link| link.into_inner().into()).collect(),
        };
        topology.check().map_err(|flaw| {
            let starts = if flaw.list == "sites" { &site_starts } else { &link_starts };
            at(starts[flaw.index], &flaw.cause)
        })?;
        Ok(topology)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CLEAN: &str = "[[site]]\nname = \"hq\"\n[[site]]\nname = \"aidc\"\n\n[[link]]\nname = \"north\"\n\
        between = [\"hq\", \"aidc\"]\ncapacity = \"10Gbit/s\"\ndelay = \"2.5ms\"\n";

    #[test]
    fn files_as_editors_save_them_read_the_same() {
        let clean = Topology::from_toml(CLEAN.as_bytes()).unwrap();
        assert_eq!((clean.links[0].capacity_bps, clean.links[0].delay_us), (Rate::mbit(10_000), 2500));
        let utf16: Vec<u8> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [
            format!("\u{feff}{CLEAN}").into_bytes(),
            CLEAN.replace('\n', "\r\n").into_bytes(),
            CLEAN.replace("\"hq\"", "\"HQ\"").into_bytes(),
            format!("version = 1\n{CLEAN}").into_bytes(),
            utf16,
        ] {
            assert_eq!(Topology::from_toml(&saved), Ok(clean.clone()));
        }
    }

    proptest::proptest! {
        #[test]
        fn what_is_written_reads_back_exactly(digits in 1..1_000_000u64, power in 0..10u32, delay_us in 0..=2_000_000u64) {
            let rest = "addresses = ['::1', '::2']\nrisk_groups = ['duct']\nbase_rate = '100001bit/s'\ncontroller = 'c'\nshared = true";
            for file in [CLEAN.into(), format!("{CLEAN}{rest}")] {
                let mut topology = Topology::from_toml(file.as_bytes()).unwrap();
                topology.links[0].capacity_bps = Rate((digits * 10u64.pow(power)).max(100_001));
                topology.links[0].delay_us = delay_us;
                assert_eq!(Topology::from_toml(topology.to_toml().as_bytes()), Ok(topology));
            }
        }
    }

    #[test]
    fn a_mistake_is_named_with_its_line() {
        for (from, to, expected) in [
            ("capacity", "capacty", "line 9: unknown field `capacty`"),
            ("10Gbit/s", "10G", "line 9: \"10G\" could be bits or bytes"),
            ("\"2.5ms\"", "2.5", "line 10: expected a quoted value with a unit"),
            ("\"aidc\"]", "\"aidc\", \"hq\"]", "line 8: expected 2 items"),
            ("\"aidc\"]", "\"paris\"]", "line 6: link north: there is no site named paris"),
            ("name = \"aidc\"", "name = \"hq\"", "line 3: site hq appears twice"),
        ] {
            let error = Topology::from_toml(CLEAN.replace(from, to).as_bytes()).unwrap_err().0;
            assert!(error.starts_with(expected), "{error}");
        }
    }
}
