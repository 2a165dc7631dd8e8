//! The WAN graph.

mod file;
pub mod node_link;

use std::{collections::BTreeSet, net::IpAddr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, Rate, problem::Failure};

const MAX_SITES: usize = 1000;
const MAX_LINKS: usize = 4000;
const MAX_RISK_GROUPS: usize = 32;
const MAX_DELAY_US: u64 = 2_000_000;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Topology {
    pub sites: Vec<Site>,
    pub links: Vec<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Site {
    pub name: Name,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Link {
    pub name: Name,
    #[schema(value_type = Vec<Name>, min_items = 2, max_items = 2)]
    pub between: [Name; 2],
    /// The most that can be booked, each way.
    pub capacity_bps: Rate,
    /// One way.
    pub delay_us: u64,
    /// The gateways' own addresses on this link, in the order of `between`.
    #[serde(default)]
    #[schema(value_type = Option<Vec<String>>, min_items = 2, max_items = 2)]
    pub addresses: Option<[IpAddr; 2]>,
    #[serde(default)]
    pub risk_groups: Vec<Name>,
    /// What the line carries with no booking.
    #[serde(default)]
    pub base_rate_bps: Option<Rate>,
    #[serde(default)]
    pub controller: Option<Name>,
    /// Others use this link too, so no deadline is guaranteed on it.
    #[serde(default)]
    pub shared: bool,
}

/// A link, crossed in one direction.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
pub struct Hop {
    pub link: Name,
    pub from: Name,
    pub to: Name,
}

impl Hop {
    pub fn reversed(&self) -> Self {
        Self { link: self.link.clone(), from: self.to.clone(), to: self.from.clone() }
    }
}

impl Link {
    /// Both directions, the one in the order of `between` first.
    pub fn hops(&self) -> [Hop; 2] {
        let [from, to] = self.between.clone();
        let forward = Hop { link: self.name.clone(), from, to };
        let reverse = forward.reversed();
        [forward, reverse]
    }

    /// The key at fault and the cause, if the link makes no sense among these sites.
    fn check(&self, sites: &BTreeSet<&Name>) -> Result<(), (&'static str, String)> {
        if let Some(site) = self.between.iter().find(|site| !sites.contains(site)) {
            return Err(("between", format!("there is no site named {site}")));
        }
        if self.between[0] == self.between[1] {
            return Err(("between", "a link joins two different sites".into()));
        }
        self.capacity_bps.checked().map_err(|error| ("capacity_bps", error.0))?;
        if self.base_rate_bps.is_some_and(|base| base > self.capacity_bps) {
            return Err(("base_rate_bps", "the base rate is above the capacity".into()));
        }
        if self.delay_us > MAX_DELAY_US {
            return Err(("delay_us", "the one-way delay is at most 2s".into()));
        }
        if self.risk_groups.len() > MAX_RISK_GROUPS {
            return Err(("risk_groups", format!("a link is in at most {MAX_RISK_GROUPS} risk groups")));
        }
        match self.addresses {
            Some([a, b]) if a.is_ipv4() != b.is_ipv4() => Err(("addresses", "the addresses mix IPv4 and IPv6".into())),
            Some(pair) if pair.iter().any(|ip| ip.is_unspecified() || ip.is_multicast()) => {
                Err(("addresses", "each address must be one gateway's own".into()))
            }
            _ => Ok(()),
        }
    }
}

/// What is wrong with a topology, and with which site or link.
struct Flaw {
    list: &'static str,
    index: usize,
    key: &'static str,
    cause: String,
}

impl Topology {
    pub fn link(&self, name: &Name) -> Option<&Link> {
        self.links.iter().find(|link| link.name == *name)
    }

    pub fn has_site(&self, name: &Name) -> bool {
        self.sites.iter().any(|site| site.name == *name)
    }

    pub fn validate(&self) -> Result<(), Failure> {
        self.check().map_err(|flaw| Failure::invalid(format!("{}[{}].{}", flaw.list, flaw.index, flaw.key), flaw.cause))
    }

    fn check(&self) -> Result<(), Flaw> {
        for (list, count, limit) in [("sites", self.sites.len(), MAX_SITES), ("links", self.links.len(), MAX_LINKS)] {
            if count > limit {
                return Err(Flaw {
                    list,
                    index: limit,
                    key: "name",
                    cause: format!("a topology has at most {limit} {list}"),
                });
            }
        }
        let mut sites = BTreeSet::new();
        for (index, site) in self.sites.iter().enumerate() {
            if !sites.insert(&site.name) {
                return Err(Flaw {
                    list: "sites",
                    index,
                    key: "name",
                    cause: format!("site {} appears twice", site.name),
                });
            }
        }
        let mut links = BTreeSet::new();
        for (index, link) in self.links.iter().enumerate() {
            let flaw = |(key, cause)| Flaw { list: "links", index, key, cause: format!("link {}: {cause}", link.name) };
            if !links.insert(&link.name) {
                return Err(flaw(("name", "the name appears twice".into())));
            }
            link.check(&sites).map_err(flaw)?;
        }
        Ok(())
    }
}
