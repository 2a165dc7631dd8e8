//! Where an allocation's traffic leaves a router.

use ipnet::IpNet;
use spanlease_model::{
    Rate,
    controller::{Allocation, Prefixes},
};

use crate::config::{Link, Router};

/// One direction of an allocation, where it leaves a router.
pub(crate) struct Egress<'a> {
    pub(crate) allocation: &'a Allocation,
    pub(crate) forward: bool,
    pub(crate) rate: Rate,
    pub(crate) link: &'a Link,
    pub(crate) link_index: usize,
    /// The path's previous link, if this controller has it.
    pub(crate) arrives_by: Option<&'a Link>,
}

impl Egress<'_> {
    /// Turns the source's and the destination's into the sender's and the receiver's.
    pub(crate) fn oriented<T>(&self, [source, destination]: [T; 2]) -> [T; 2] {
        if self.forward { [source, destination] } else { [destination, source] }
    }
}

pub(crate) fn egresses<'a>(router: &'a Router, allocation: &'a Allocation) -> impl Iterator<Item = Egress<'a>> {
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
        Some(Egress { allocation, forward, rate, link, link_index, arrives_by })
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
