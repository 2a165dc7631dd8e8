//! Admission control: whether the routers can carry an allocation.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_model::{
    Rate, Time,
    controller::{Allocation, Decision},
};

use crate::{
    config::Router,
    egress::{Egress, egresses, prefix_pairs},
};

const MAX_HOPS: usize = 64;
/// Over all allocations. The time that nftables takes to load a table grows with the square of its sets.
const MAX_PREFIXES: usize = 1024;
const MAX_DAYS: i64 = 800;

pub(crate) fn refusal(reason: impl Into<String>) -> Decision {
    Decision::Refused { reason: reason.into(), available_bps: None }
}

pub(crate) fn is_release(allocation: &Allocation) -> bool {
    allocation.forward_bps.is_zero() && allocation.reverse_bps.is_zero()
}

/// `in_force` may hold an earlier version of the same allocation, whose rates it can always keep.
pub(crate) fn admit(
    requested: &Allocation,
    in_force: &[&Allocation],
    routers: &[Router],
    now: Time,
) -> Result<(), Decision> {
    if requested.until <= now || requested.until > now + TimeDelta::days(MAX_DAYS) {
        return Err(refusal(format!("`until` must lie within the next {MAX_DAYS} days by the controller's clock")));
    }
    let all =
        in_force.iter().filter(|it| it.id != requested.id).chain([&requested]).filter_map(|it| it.prefixes.as_ref());
    if all.map(|it| it.source.len() + it.destination.len()).sum::<usize>() > MAX_PREFIXES {
        return Err(refusal(format!("the controller holds at most {MAX_PREFIXES} prefixes in all")));
    }
    check_path(requested, routers).and_then(|()| check_traffic(requested, routers)).map_err(refusal)?;
    let shortfalls = routers.iter().flat_map(|router| {
        egresses(router, requested).filter_map(move |egress| {
            let free = free_for(&egress, router, in_force);
            // The broker keeps the ratio of the two rates when it asks again.
            let forward = u128::from(free.0) * u128::from(requested.forward_bps.0) / u128::from(egress.rate.0);
            (free < egress.rate).then(|| {
                let (link, site) = (&egress.link.name, &router.site);
                (Rate(forward as u64), format!("link {link} has {free} free from {site}, and {} is asked", egress.rate))
            })
        })
    });
    shortfalls.min().map_or(Ok(()), |(rate, reason)| Err(Decision::Refused { reason, available_bps: Some(rate) }))
}

fn free_for(egress: &Egress<'_>, router: &Router, in_force: &[&Allocation]) -> Rate {
    let (own, others): (Vec<_>, Vec<_>) = in_force
        .iter()
        .flat_map(|allocation| egresses(router, allocation))
        .filter(|other| other.link.name == egress.link.name)
        .partition(|other| other.allocation.id == egress.allocation.id);
    let sum = |egresses: Vec<Egress<'_>>| egresses.iter().map(|egress| egress.rate).sum();
    egress.link.bookable().saturating_sub(sum(others)).max(sum(own))
}

fn check_path(Allocation { hops, .. }: &Allocation, routers: &[Router]) -> Result<(), String> {
    if hops.len() > MAX_HOPS {
        return Err(format!("a path has at most {MAX_HOPS} hops"));
    }
    let sites: BTreeSet<_> = hops.iter().flat_map(|hop| [&hop.from, &hop.to]).collect();
    if sites.len() != hops.len() + 1 || hops.windows(2).any(|pair| pair[0].to != pair[1].from) {
        return Err("the hops do not form a path without loops".into());
    }
    let mut ends =
        hops.iter().flat_map(|hop| routers.iter().filter(|it| it.link(&hop.link).is_some()).map(move |it| (hop, it)));
    if ends.clone().next().is_none() {
        return Err("none of the path's links is in the controller's configuration".into());
    }
    match ends.find(|(hop, router)| router.site != hop.from && router.site != hop.to) {
        Some((hop, router)) => Err(format!(
            "link {} is configured at {}, but the path has it between {} and {}",
            hop.link, router.site, hop.from, hop.to
        )),
        None => Ok(()),
    }
}

fn check_traffic(allocation: &Allocation, routers: &[Router]) -> Result<(), String> {
    let mut families = BTreeSet::new();
    if let Some(steering) = &allocation.steering {
        if steering.source_address.is_ipv4() != steering.destination_address.is_ipv4() {
            return Err("the steering mixes IPv4 and IPv6".into());
        }
        families.insert(steering.source_address.is_ipv4());
    }
    if let Some(prefixes) = &allocation.prefixes {
        if prefixes.dscp.is_some_and(|dscp| dscp > 63) {
            return Err("a DSCP is at most 63".into());
        }
        if prefix_pairs(prefixes).next().is_none() {
            return Err("the prefixes at the two ends have no address family in common".into());
        }
        families.extend(prefix_pairs(prefixes).map(|(ipv4, _)| ipv4));
    }
    for router in routers {
        for Egress { link, .. } in egresses(router, allocation) {
            if let Some(&ipv4) = families.iter().find(|&&ipv4| link.next_hop(ipv4).is_none()) {
                let family = if ipv4 { "IPv4" } else { "IPv6" };
                return Err(format!("link {} has no {family} next hop at {}", link.name, router.site));
            }
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn refused(requested: &Allocation, in_force: &[&Allocation]) -> Option<(String, Option<Rate>)> {
        match admit(requested, in_force, &config().routers, NOW) {
            Err(Decision::Refused { reason, available_bps }) => Some((reason, available_bps)),
            _ => None,
        }
    }

    #[test]
    fn a_refusal_offers_the_forward_rate_that_fits_both_ways() {
        let back = allocation(1, &["metro", "west", "hq"], 94, 1);
        let (reason, available) = refused(&allocation(2, TRANSIT, 100, 10), &[&back]).unwrap();
        assert_eq!(reason, "link west has 5 Mbit/s free from metro, and 10 Mbit/s is asked");
        assert_eq!(available, Some(Rate::mbit(50)));
        assert_eq!(refused(&allocation(2, TRANSIT, 50, 5), &[&back]), None);
    }

    #[test]
    fn a_lowering_is_admitted_on_a_link_that_has_shrunk() {
        let before = allocation(1, TRANSIT, 500, 500);
        assert_eq!(refused(&allocation(1, TRANSIT, 400, 400), &[&before]), None);
        assert_eq!(refused(&allocation(1, TRANSIT, 600, 600), &[&before]).unwrap().1, Some(Rate::mbit(500)));
    }

    #[test]
    fn prefixes_are_limited_over_all_allocations() {
        let mut large = allocation(1, TRANSIT, 1, 1);
        large.prefixes.as_mut().unwrap().source = vec!["10.1.0.0/24".parse().unwrap(); MAX_PREFIXES - 1];
        assert_eq!(refused(&large, &[&large]), None);
        assert!(refused(&allocation(2, TRANSIT, 1, 1), &[&large]).unwrap().0.contains("at most 1024 prefixes"));
    }

    #[test]
    fn a_path_may_cross_other_controllers_links() {
        assert_eq!(refused(&allocation(1, &["lab", "access", "hq", "west", "metro"], 10, 10), &[]), None);
    }

    #[test]
    fn what_cannot_be_carried_is_refused_with_the_cause() {
        let on = |path| allocation(1, path, 1, 1);
        let between = |source: &str, destination: &str| {
            let mut allocation = on(TRANSIT);
            let prefixes = allocation.prefixes.as_mut().unwrap();
            (prefixes.source, prefixes.destination) =
                (vec![source.parse().unwrap()], vec![destination.parse().unwrap()]);
            allocation
        };
        for (allocation, cause) in [
            (on(&["a", "other", "b"]), "none of the path's links"),
            (on(&["hq", "west", "aidc"]), "link west is configured at metro"),
            (on(&["hq", "west", "metro", "west", "hq"]), "without loops"),
            (between("10.1.0.0/16", "fd02::/64"), "no address family in common"),
            (between("fd01::/64", "fd02::/64"), "link east has no IPv6 next hop at metro"),
            (Allocation { until: NOW, ..on(TRANSIT) }, "`until` must lie"),
        ] {
            let (reason, _) = refused(&allocation, &[]).unwrap();
            assert!(reason.contains(cause), "{reason}");
        }
    }
}
