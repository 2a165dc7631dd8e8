//! Takes the agents' RDMA into allocations. RoCE cannot choose its ports, so each gets a DSCP that no other between the same two
//! gateways has.

use std::net::IpAddr;

use ipnet::IpNet;
use serde::Deserialize;
use spanlease_model::controller::Steering;

pub(crate) const PORT: u16 = 4791;
const MAX_PREFIXES: usize = 1024;

/// By default it covers no gateway.
#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Roce {
    /// Of the gateways that have RoCE cards.
    prefixes: Vec<IpNet>,
    dscps: Vec<u8>,
}

fn gateways(steering: &Steering) -> [IpAddr; 2] {
    let (a, b) = (steering.source_address, steering.destination_address);
    [a.min(b), a.max(b)]
}

impl Roce {
    pub(crate) fn checked(self) -> Result<Self, String> {
        match self.prefixes.iter().find(|net| net.trunc() != **net) {
            Some(net) => Err(format!("roce: {net} has host bits set; write {}", net.trunc())),
            None if !(1..=MAX_PREFIXES).contains(&self.prefixes.len()) => {
                Err(format!("roce: give 1 to {MAX_PREFIXES} prefixes"))
            }
            None if self.dscps.is_empty() || self.dscps.iter().any(|dscp| !(1..64).contains(dscp)) => {
                Err("roce: dscps takes one or more values from 1 to 63".into())
            }
            None => Ok(self),
        }
    }

    /// A DSCP that a reservation has asked for is never changed. With none free, the agents keep to QUIC and TCP.
    pub(crate) fn steer(&self, own: Steering, others: impl Iterator<Item = Steering>) -> Steering {
        if !gateways(&own).iter().all(|address| self.prefixes.iter().any(|net| net.contains(address))) {
            return own;
        }
        let taken = Vec::from_iter(others.filter(|it| it.roce && gateways(it) == gateways(&own)).map(|it| it.dscp));
        let is_chosen_here = own.dscp == 0 || (own.roce && self.dscps.contains(&own.dscp));
        let mut choices = Some(own.dscp)
            .filter(|dscp| *dscp != 0)
            .into_iter()
            .chain(self.dscps.iter().copied().filter(|_| is_chosen_here));
        match choices.find(|dscp| !taken.contains(dscp)) {
            Some(dscp) => Steering { dscp, roce: true, ..own },
            None => Steering { dscp: if is_chosen_here { 0 } else { own.dscp }, roce: false, ..own },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_allocations_between_the_same_gateways_get_one_dscp() {
        let roce = Roce { prefixes: vec!["10.0.0.0/29".parse().unwrap()], dscps: vec![26, 27] };
        let between = |a: u8, b: u8, dscp, roce| {
            let [source_address, destination_address] = [a, b].map(|host| [10, 0, 0, host].into());
            Steering { source_address, destination_address, source_port: 1, destination_port: 2, dscp, roce }
        };
        let held = [between(1, 2, 26, true), between(2, 1, 27, true), between(1, 3, 26, true), between(1, 3, 40, true)];
        for (own, expected) in [
            (between(1, 4, 0, false), (26, true)),
            (between(3, 1, 0, false), (27, true)),
            (between(1, 3, 26, true), (27, true)),
            (between(1, 4, 27, true), (27, true)),
            (between(1, 2, 26, true), (0, false)),
            (between(1, 2, 40, false), (40, true)),
            (between(1, 3, 40, false), (40, false)),
            (between(1, 9, 0, false), (0, false)),
        ] {
            let steered = roce.steer(own, held.into_iter());
            assert_eq!((steered.dscp, steered.roce), expected, "{own:?}");
        }
    }
}
