//! What one router should hold, given the allocations and which links are down.
//!
//! nftables marks a packet with the link that it should leave by, and a policy rule for each link routes on the mark.
//! On the way out nftables names the packet's HTB class. Only numbers, addresses and [`Word`]s reach a command.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use spanlease_model::{
    Name, Rate,
    controller::{Allocation, Prefixes},
};

use crate::{
    config::{Link, Router, Word},
    ledger::Held,
};

/// The bits of the packet mark that are used: 4 for the instance and 8 for the link.
pub(crate) const MARK_MASK: u32 = 0x0fff_0000;
const INSTANCE_MASK: u32 = 0x0f00_0000;
/// Frames that are not IP, and the router's own packets. A flood must not cost it ARP or its routing sessions.
pub(crate) const OWN_CLASS: u16 = 2;
pub(crate) const UNBOOKED_CLASS: u16 = 3;

/// The names and numbers by which a controller knows its own objects on a router.
#[derive(Clone, Copy)]
pub(crate) struct Owner(pub(crate) u8);

impl Owner {
    pub(crate) fn nft_table(self) -> String {
        format!("inet spanlease{}", self.0)
    }

    /// The root qdisc's handle, such as `5301:`.
    pub(crate) fn handle(self) -> String {
        format!("53{:02x}:", self.0)
    }

    pub(crate) fn class_id(self, class: u16) -> String {
        format!("{}{class:x}", self.handle())
    }

    pub(crate) fn class_of(self, id: &str) -> Option<u16> {
        u16::from_str_radix(id.strip_prefix(&self.handle())?, 16).ok()
    }

    pub(crate) fn rule_priority(self) -> u32 {
        5300 + u32::from(self.0)
    }

    pub(crate) fn mark(self, link_index: usize) -> u32 {
        u32::from(self.0) << 24 | (link_index as u32) << 16
    }

    pub(crate) fn routing_table(self, link_index: usize) -> u32 {
        self.rule_priority() * 1000 + link_index as u32
    }

    pub(crate) fn owns_table(self, table: u32) -> bool {
        table / 1000 == self.rule_priority()
    }
}

/// One direction of an allocation, where it leaves a router.
pub(crate) struct Leg<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) forward: bool,
    pub(crate) rate: Rate,
    pub(crate) link: &'a Link,
    link_index: usize,
    /// The path's previous link, if this controller has it.
    arrives_by: Option<&'a Link>,
}

pub(crate) fn legs<'a>(router: &'a Router, allocation: &'a Allocation) -> impl Iterator<Item = Leg<'a>> {
    let toward_destination = allocation.hops.iter().find(|hop| hop.from == router.site);
    let toward_source = allocation.hops.iter().find(|hop| hop.to == router.site);
    let directions = [
        (true, allocation.forward_bps, toward_destination, toward_source),
        (false, allocation.reverse_bps, toward_source, toward_destination),
    ];
    directions.into_iter().filter(|(_, rate, ..)| !rate.is_zero()).filter_map(move |(forward, rate, next, previous)| {
        let next = next?;
        let (link_index, link) = router.links.iter().enumerate().find(|(_, link)| link.name == next.link)?;
        let arrives_by = previous.and_then(|hop| router.link(&hop.link));
        Some(Leg { allocation, forward, rate, link, link_index, arrives_by })
    })
}

/// For each family that both ends have: whether it is IPv4, and the two ends' prefixes without overlaps.
pub(crate) fn prefix_pairs(prefixes: &Prefixes) -> impl Iterator<Item = (bool, [Vec<IpNet>; 2])> {
    [true, false].into_iter().filter_map(|ipv4| {
        let ends = [&prefixes.source, &prefixes.destination]
            .map(|end| IpNet::aggregate(&end.iter().copied().filter(|net| net.addr().is_ipv4() == ipv4).collect()));
        ends.iter().all(|end| !end.is_empty()).then_some((ipv4, ends))
    })
}

fn family(ipv4: bool) -> &'static str {
    if ipv4 { "ip" } else { "ip6" }
}

impl Leg<'_> {
    /// Turns the source's and the destination's into the sender's and the receiver's.
    pub(crate) fn oriented<T>(&self, [source, destination]: [T; 2]) -> [T; 2] {
        if self.forward { [source, destination] } else { [destination, source] }
    }

    fn agent_matches(&self) -> Vec<String> {
        let Some(steering) = self.allocation.steering else { return Vec::new() };
        let [from, to] = self.oriented([steering.source(), steering.destination()]);
        let ip = family(from.is_ipv4());
        let between = format!("{ip} saddr {} {ip} daddr {}", from.ip(), to.ip());
        vec![format!("{between} udp sport {}", from.port()), format!("{between} udp dport {}", to.port())]
    }

    fn prefix_matches(&self) -> Vec<String> {
        let Some(prefixes) = &self.allocation.prefixes else { return Vec::new() };
        let matches = prefix_pairs(prefixes).map(|(ipv4, ends)| {
            let [from, to] = self.oriented(ends).map(|end| end.iter().map(IpNet::to_string).collect::<Vec<_>>());
            let ip = family(ipv4);
            let dscp = prefixes.dscp.map(|dscp| format!(" {ip} dscp {dscp}")).unwrap_or_default();
            format!("{ip} saddr {{ {} }} {ip} daddr {{ {} }}{dscp}", from.join(", "), to.join(", "))
        });
        matches.collect()
    }
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Plan {
    /// By device and class number.
    pub(crate) classes: BTreeMap<(Word, u16), Rate>,
    /// The body of the nftables table.
    pub(crate) chains: String,
}

impl Plan {
    pub(crate) fn new(router: &Router, owner: Owner, held: &[Held], down: &BTreeSet<Name>) -> Self {
        let mut legs: Vec<(Leg<'_>, u16)> =
            held.iter().flat_map(|held| legs(router, &held.allocation).map(|leg| (leg, held.class))).collect();
        legs.sort_by_key(|(leg, _)| leg.allocation.prefixes.as_ref().map(|prefixes| prefixes.preference));
        let is_up = |leg: &Leg<'_>| leg.allocation.hops.iter().all(|hop| !down.contains(&hop.link));
        // The agents' ports name one allocation, so they come before any prefix that holds the agents' addresses.
        let by_port = legs.iter().map(|(leg, class)| (leg, class, leg.agent_matches()));
        let by_prefix =
            legs.iter().filter(|(leg, _)| is_up(leg)).map(|(leg, class)| (leg, class, leg.prefix_matches()));

        let (mut steer, mut classify) = (String::new(), String::new());
        for (leg, class, matches) in by_port.chain(by_prefix) {
            let arrival = leg.arrives_by.map(|link| format!("iifname \"{}\" ", link.device)).unwrap_or_default();
            let mark = format!("meta mark set meta mark & {:#x} | {:#x}", !MARK_MASK, owner.mark(leg.link_index));
            // A lane that got round its broken path by ordinary routing would look healthy to its agent.
            let action = if is_up(leg) { format!("{mark} accept") } else { "drop".into() };
            for traffic in matches {
                // The kernel ends the allocation on time even if the controller is not running.
                let traffic = format!("{traffic} meta time < {}", leg.allocation.until.timestamp() + 1);
                steer += &format!("{arrival}{traffic} {action}\n");
                let (device, class) = (&leg.link.device, owner.class_id(*class));
                classify += &format!("oifname \"{device}\" {traffic} meta priority set {class} accept\n");
            }
        }
        let devices: Vec<String> = router.links.iter().map(|link| format!("\"{}\"", link.device)).collect();
        let chains = format!(
            "chain steer {{\n{steer}}}\n\
             chain arriving {{\ntype filter hook prerouting priority mangle\njump steer\n}}\n\
             chain local {{\ntype route hook output priority mangle\njump steer\n}}\n\
             chain unbooked {{\ntype filter hook forward priority mangle\n\
             oifname {{ {devices} }} meta priority set {unbooked}\n}}\n\
             chain classify {{\ntype filter hook postrouting priority mangle\n\
             meta mark & {INSTANCE_MASK:#x} == {instance:#x} meta mark set meta mark & {others:#x}\n{classify}}}\n",
            devices = devices.join(", "),
            unbooked = owner.class_id(UNBOOKED_CLASS),
            instance = owner.mark(0),
            others = !MARK_MASK,
        );
        Self {
            classes: legs.iter().map(|(leg, class)| ((leg.link.device.clone(), *class), leg.rate)).collect(),
            chains,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn plan(router: usize, down: &[&str]) -> Plan {
        let held = [
            Held { allocation: allocation(2, DIRECT, 7, 7), class: 0x10 },
            Held { allocation: allocation(1, TRANSIT, 30, 2), class: 0x11 },
        ];
        Plan::new(&config().routers[router], Owner(1), &held, &down.iter().map(|it| it.parse().unwrap()).collect())
    }

    #[test]
    fn a_transit_router_gives_each_direction_its_own_rate_and_arrival() {
        let plan = plan(1, &[]);
        let classes: Vec<_> = plan.classes.iter().map(|((device, _), rate)| (device.as_str(), *rate)).collect();
        assert_eq!(classes, [("eth1", Rate::mbit(2)), ("eth2", Rate::mbit(30))]);
        assert!(plan.chains.contains("iifname \"eth2\" ip saddr { 10.2.0.0/16 } ip daddr { 10.1.0.0/16 } ip dscp 26"));
    }

    #[test]
    fn prefixes_take_the_lowest_preference_whose_whole_path_is_up() {
        let first_class =
            |down| plan(0, down).chains.split("meta priority set ").nth(2).map(|rest| rest[..7].to_owned());
        assert_eq!(first_class(&[]).as_deref(), Some("5301:11"));
        assert_eq!(first_class(&["east"]).as_deref(), Some("5301:10"));
        assert_eq!(first_class(&["east", "direct"]), None);
    }
}
