//! Divides a route's rate among the pairs of agents that a transfer is split over.
//!
//! Every pair has an allocation of its own on each route, since steering goes by addresses. The planner sees only the
//! first pair's allocations, and what it gives to one of those is spread over its route's pairs.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};
use spanlease_planner::{Booking, Claim};

use super::path::Allocation;
use crate::agents::Pairing;

pub(crate) struct Split<'a> {
    pub(crate) allocations: &'a [Allocation],
    pub(crate) pairing: &'a Pairing,
}

/// Divides `total` as evenly as the caps allow. No part is too small to be granted.
fn divide(mut total: Rate, caps: &[Rate]) -> Vec<Rate> {
    let mut order: Vec<usize> = (0..caps.len()).filter(|&index| !caps[index].is_zero()).collect();
    order.truncate((total.0 / Rate::MIN.0).max(1) as usize);
    order.sort_by_key(|&index| caps[index]);
    let mut parts = vec![Rate::ZERO; caps.len()];
    for (served, &index) in order.iter().enumerate() {
        parts[index] = caps[index].min(Rate(total.0 / (order.len() - served) as u64));
        total = total.saturating_sub(parts[index]);
    }
    parts
}

impl Split<'_> {
    /// The allocations on the same route as this one, of the pairs that are at work.
    fn pool(&self, allocation: &Allocation) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|it| self.pairing.is_at_work(it.pair) && it.route.is_same_as(&allocation.route))
    }

    /// What the planner is to see of an allocation: the sum over its route for the first pair's, and otherwise nothing.
    pub(crate) fn pooled(&self, allocation: &Allocation, rate: impl Fn(&Allocation) -> Rate) -> Rate {
        match allocation.pair {
            0 if self.pairing.other_pairs() == 0 => rate(allocation),
            0 => self.pool(allocation).map(rate).sum::<Rate>().min(Rate::MAX),
            _ => Rate::ZERO,
        }
    }

    /// Spreads what the planner has given each route, and what was due on it, over the route's pairs.
    pub(crate) fn spread(&self, claim: &mut Claim, targets: &mut [Rate], lead: TimeDelta, now: Time) {
        if self.pairing.other_pairs() == 0 {
            return;
        }
        for (index, first) in self.allocations.iter().enumerate().filter(|(_, it)| it.pair == 0) {
            let pool: Vec<usize> = (0..self.allocations.len())
                .filter(|&other| self.allocations[other].steering.is_some())
                .filter(|&other| self.pool(first).any(|it| it.id == self.allocations[other].id))
                .collect();
            let caps: Vec<Rate> = pool.iter().map(|&other| self.allocations[other].share_limit(lead, now)).collect();
            for rates in [&mut *targets, &mut claim.due, &mut claim.next] {
                let parts = divide(std::mem::take(&mut rates[index]), &caps);
                pool.iter().zip(parts).for_each(|(&other, part)| rates[other] = part);
            }
        }
    }

    /// An allocation's part of what is booked on its route now.
    pub(crate) fn guarantee(&self, allocation: &Allocation, booking: &Booking, now: Time) -> Rate {
        let Some(segment) = booking.at(now) else { return Rate::ZERO };
        if self.pairing.other_pairs() == 0 {
            return segment.rate(allocation.id).min(allocation.granted);
        }
        let on_route = self.allocations.iter().filter(|it| it.route.is_same_as(&allocation.route));
        let (booked, granted): (Rate, Rate) =
            (on_route.clone().map(|it| segment.rate(it.id)).sum(), on_route.map(|it| it.granted).sum());
        let part = u128::from(booked.min(granted).0) * u128::from(allocation.granted.0) / u128::from(granted.0.max(1));
        Rate(part as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_divided_evenly_within_the_caps_and_never_into_parts_too_small_to_grant() {
        let parts = |total: u64, caps: &[u64]| {
            let caps: Vec<Rate> = caps.iter().map(|kbit| Rate(kbit * 1000)).collect();
            divide(Rate(total * 1000), &caps).iter().map(|part| part.0 / 1000).collect::<Vec<_>>()
        };
        assert_eq!(parts(900, &[9000, 9000, 9000]), [300, 300, 300]);
        assert_eq!(parts(900, &[9000, 100, 0, 9000]), [400, 100, 0, 400]);
        assert_eq!(parts(250, &[9000, 9000, 9000]), [125, 125, 0]);
        assert_eq!(parts(0, &[9000, 9000]), [0, 0]);
    }
}
