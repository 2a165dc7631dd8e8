//! The HTB classes and nftables rules that one router should hold, given the allocations and which links are down.
//!
//! nftables marks a packet with the link that it should leave by, and a policy rule for each link routes on the mark.
//! On the way out nftables names the packet's HTB class. Only numbers, addresses and [`SafeName`]s reach a command.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use spanlease_model::{Name, Rate};

use crate::{
    config::{Router, SafeName},
    egress::{Egress, egresses, prefix_pairs},
    instance::{INSTANCE_MASK, Instance, MARK_MASK, UNBOOKED_CLASS},
    ledger::LedgerEntry,
    roce,
};

fn family(ipv4: bool) -> &'static str {
    if ipv4 { "ip" } else { "ip6" }
}

fn agent_matches(egress: &Egress<'_>) -> Vec<String> {
    let Some(steering) = egress.allocation.steering else { return Vec::new() };
    let [from, to] = egress.oriented([steering.source(), steering.destination()]);
    let ip = family(from.is_ipv4());
    let between = format!("{ip} saddr {} {ip} daddr {}", from.ip(), to.ip());
    let ports = [format!("sport {}", from.port()), format!("dport {}", to.port())];
    let roce = steering.roce.then(|| format!("{between} {ip} dscp {} udp dport {}", steering.dscp, roce::PORT));
    ports.iter().map(|port| format!("{between} meta l4proto {{ udp, tcp }} th {port}")).chain(roce).collect()
}

fn prefix_matches(egress: &Egress<'_>) -> Vec<String> {
    let Some(prefixes) = &egress.allocation.prefixes else { return Vec::new() };
    let matches = prefix_pairs(prefixes).map(|(ipv4, ends)| {
        let [from, to] = egress.oriented(ends).map(|end| end.iter().map(IpNet::to_string).collect::<Vec<_>>());
        let ip = family(ipv4);
        let dscp = prefixes.dscp.map(|dscp| format!(" {ip} dscp {dscp}")).unwrap_or_default();
        format!("{ip} saddr {{ {} }} {ip} daddr {{ {} }}{dscp}", from.join(", "), to.join(", "))
    });
    matches.collect()
}

#[derive(Debug, Default, PartialEq)]
pub(crate) struct Ruleset {
    /// By device and class number.
    pub(crate) classes: BTreeMap<(SafeName, u16), Rate>,
    /// The body of the nftables table.
    pub(crate) chains: String,
}

impl Ruleset {
    pub(crate) fn new(router: &Router, instance: Instance, held: &[LedgerEntry], down: &BTreeSet<Name>) -> Self {
        let mut egresses: Vec<(Egress<'_>, u16)> = held
            .iter()
            .flat_map(|held| egresses(router, &held.allocation).map(|egress| (egress, held.class)))
            .collect();
        egresses.sort_by_key(|(egress, _)| egress.allocation.prefixes.as_ref().map(|prefixes| prefixes.preference));
        let is_up = |egress: &Egress<'_>| egress.allocation.hops.iter().all(|hop| !down.contains(&hop.link));
        // The agents' ports name one allocation, so they come before any prefix that holds the agents' addresses.
        let by_port = egresses.iter().map(|(egress, class)| (egress, class, agent_matches(egress)));
        let by_prefix = egresses
            .iter()
            .filter(|(egress, _)| is_up(egress))
            .map(|(egress, class)| (egress, class, prefix_matches(egress)));

        let (mut steer, mut classify) = (String::new(), String::new());
        for (egress, class, matches) in by_port.chain(by_prefix) {
            let arrival = egress.arrives_by.map(|link| format!("iifname \"{}\" ", link.device)).unwrap_or_default();
            let mark = format!("meta mark set meta mark & {:#x} | {:#x}", !MARK_MASK, instance.mark(egress.link_index));
            // A lane that got round its broken path by ordinary routing would look healthy to its agent.
            let action = if is_up(egress) { format!("{mark} accept") } else { "drop".into() };
            for traffic in matches {
                // The kernel ends the allocation on time even if the controller is not running.
                let traffic = format!("{traffic} meta time < {}", egress.allocation.until.timestamp() + 1);
                steer += &format!("{arrival}{traffic} {action}\n");
                let (device, class) = (&egress.link.device, instance.class_id(*class));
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
            unbooked = instance.class_id(UNBOOKED_CLASS),
            instance = instance.mark(0),
            others = !MARK_MASK,
        );
        Self {
            classes: egresses
                .iter()
                .map(|(egress, class)| ((egress.link.device.clone(), *class), egress.rate))
                .collect(),
            chains,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn ruleset(router: usize, down: &[&str]) -> Ruleset {
        let held = [
            LedgerEntry { allocation: allocation(2, DIRECT, 7, 7), class: 0x10 },
            LedgerEntry { allocation: allocation(1, TRANSIT, 30, 2), class: 0x11 },
        ];
        Ruleset::new(
            &config().routers[router],
            Instance(1),
            &held,
            &down.iter().map(|it| it.parse().unwrap()).collect(),
        )
    }

    #[test]
    fn a_transit_router_gives_each_direction_its_own_rate_and_arrival() {
        let ruleset = ruleset(1, &[]);
        let classes: Vec<_> = ruleset.classes.iter().map(|((device, _), rate)| (device.as_str(), *rate)).collect();
        assert_eq!(classes, [("eth1", Rate::mbit(2)), ("eth2", Rate::mbit(30))]);
        assert!(
            ruleset.chains.contains("iifname \"eth2\" ip saddr { 10.2.0.0/16 } ip daddr { 10.1.0.0/16 } ip dscp 26")
        );
    }

    #[test]
    fn prefixes_take_the_lowest_preference_whose_whole_path_is_up() {
        let first_class =
            |down| ruleset(0, down).chains.split("meta priority set ").nth(2).map(|rest| rest[..7].to_owned());
        assert_eq!(first_class(&[]).as_deref(), Some("5301:11"));
        assert_eq!(first_class(&["east"]).as_deref(), Some("5301:10"));
        assert_eq!(first_class(&["east", "direct"]), None);
    }
}
