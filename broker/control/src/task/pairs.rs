//! The pairs of agents among which a transfer is split. They begin each attempt together.
//!
//! Every pair has a grant of its own, and an allocation of its own on each route, since steering goes by addresses. The
//! planner sees only the first pair's allocations, and what it gives to one of those is spread over its route's pairs.

use chrono::TimeDelta;
use rand::Rng;
use spanlease_model::{Rate, Time, options::MAX_PAIRS, path_health::PathState};
use spanlease_planner::Claim;
use spanlease_protocol::grant::{Grant, Work};
use uuid::Uuid;

use super::{
    AgentState, Allocation, Pairing, Ports, Task,
    pairing::{Member, RECENT, restarted},
};

/// An agent that turns up is worth a new attempt if this much work is left, and the attempt is not itself new.
const JOIN_IF_LEFT: f64 = 60.0;
const JOIN_AFTER: TimeDelta = TimeDelta::seconds(10);

impl Pairing {
    /// Each pair's source and destination.
    pub fn pairs(&self) -> impl Iterator<Item = &[Member; 2]> {
        self.members.iter().chain(&self.partners)
    }

    pub fn grant_of(&self, pair: u8) -> Uuid {
        Uuid::from_u128(self.grant_id.as_u128() ^ u128::from(pair))
    }

    /// It still has files to move. The first pair stays at work until the end.
    fn is_at_work(&self, pair: u8) -> bool {
        let all_stored = self.stored.len() > self.partners.len();
        usize::from(pair) <= self.partners.len() && (!self.stored.contains(&pair) || (pair == 0 && all_stored))
    }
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

impl Task {
    /// Each pair's part of the latest grant.
    pub fn grants(&self) -> Vec<Grant> {
        let Some(issued) = &self.pairing.issued else { return Vec::new() };
        if self.transfer().is_none_or(|spec| spec.on_reservation.is_some()) {
            return vec![issued.clone()];
        }
        let part = |(pair, [source, destination]): (u8, &[Member; 2])| {
            let (source, destination) = (source.party.clone(), destination.party.clone());
            let mut grant = Grant { id: self.pairing.grant_of(pair), source, destination, ..issued.clone() };
            grant.paths.retain(|path| self.allocations.iter().any(|it| (it.id, it.pair) == (path.allocation, pair)));
            if let Work::Copy { terms, .. } = &mut grant.work {
                terms.pair = pair;
            }
            grant
        };
        (0..).zip(self.pairing.pairs()).map(part).collect()
    }

    /// The allocations on the same route as this one, of the pairs that are at work.
    pub(super) fn pool(&self, allocation: &Allocation) -> impl Iterator<Item = &Allocation> {
        self.allocations.iter().filter(|it| self.pairing.is_at_work(it.pair) && it.route.is_same_as(&allocation.route))
    }

    /// What the planner is to see of an allocation: the sum over its route for the first pair's, and otherwise nothing.
    pub(super) fn pooled(&self, allocation: &Allocation, rate: impl Fn(&Allocation) -> Rate) -> Rate {
        match allocation.pair {
            0 if self.pairing.partners.is_empty() => rate(allocation),
            0 => self.pool(allocation).map(rate).sum::<Rate>().min(Rate::MAX),
            _ => Rate::ZERO,
        }
    }

    /// Spreads what the planner has given each route, and what was due on it, over the route's pairs.
    pub fn spread(&self, claim: &mut Claim, targets: &mut [Rate], lead: TimeDelta, now: Time) {
        if self.pairing.partners.is_empty() {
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
    pub(super) fn guarantee(&self, allocation: &Allocation, now: Time) -> Rate {
        let Some(segment) = self.booking.at(now) else { return Rate::ZERO };
        if self.pairing.partners.is_empty() {
            return segment.rate(allocation.id).min(allocation.granted);
        }
        let on_route = self.allocations.iter().filter(|it| it.route.is_same_as(&allocation.route));
        let (booked, granted): (Rate, Rate) =
            (on_route.clone().map(|it| segment.rate(it.id)).sum(), on_route.map(|it| it.granted).sum());
        let part = u128::from(booked.min(granted).0) * u128::from(allocation.granted.0) / u128::from(granted.0.max(1));
        Rate(part as u64)
    }

    /// Gives every pair an allocation on each of the first pair's routes, and retires those of pairs that have gone.
    pub(super) fn match_allocations(&mut self, rng: &mut impl Rng, now: Time) {
        let pairs = self.pairing.partners.len() as u8 + 1;
        if pairs == 1 && self.allocations.iter().all(|it| it.pair == 0) {
            return;
        }
        let routes: Vec<_> =
            self.allocations.iter().filter(|it| it.pair == 0 && !it.retired).map(|it| it.route.clone()).collect();
        self.allocations.iter_mut().filter(|it| it.pair > 0).for_each(|it| it.retired = true);
        for (route, pair) in routes.iter().flat_map(|route| (1..pairs).map(move |pair| (route, pair))) {
            match self.allocations.iter_mut().find(|it| it.pair == pair && it.route.is_same_as(route)) {
                Some(allocation) => (allocation.route, allocation.retired) = (route.clone(), false),
                None => self
                    .allocations
                    .push(Allocation { pair, ..Allocation::new(spanlease_planner::new_id(now, rng), route.clone()) }),
            }
        }
    }

    /// The pairs that the agents now make. Those that have the work already come first.
    fn muster(&self, agents: &[AgentState], watching_since: Time, now: Time) -> Vec<[Member; 2]> {
        let asked = self.transfer().and_then(|spec| spec.options.max_pairs).unwrap_or(MAX_PAIRS);
        let most = usize::from(if self.pairing.alone { 1 } else { asked });
        let [sources, destinations] = [0, 1].map(|side| {
            let end = [&self.source, &self.destination][side];
            let place = |agent: &AgentState| self.pairing.pairs().position(|pair| pair[side].party.agent == agent.id);
            // A broker that was down could not have seen anyone.
            let awaited =
                |agent: &AgentState| place(agent).is_some() && now < agent.last_seen.max(watching_since) + RECENT;
            let own = agents.iter().filter(|agent| agent.endpoint == end.endpoint);
            let able = |agent: &&AgentState| self.needs()[side].check(end, &agent.hello).is_ok();
            let mut present: Vec<_> = own.clone().filter(able).filter(|agent| agent.online || awaited(agent)).collect();
            if present.is_empty() {
                present = own.clone().filter(|agent| place(agent).is_some()).collect();
            }
            present.sort_by_key(|agent| (place(agent).unwrap_or(usize::MAX), agent.id));
            let one_of_several = own.count() > 1;
            present
                .into_iter()
                .take(most)
                .map(|agent| Member { one_of_several, ..Member::of(agent) })
                .collect::<Vec<_>>()
        });
        let pairs = sources.iter().cycle().zip(destinations.iter().cycle()).take(sources.len().max(destinations.len()));
        pairs.map(|(source, destination)| [source.clone(), destination.clone()]).collect()
    }

    /// For a transfer that has just found its first pair.
    pub(super) fn gather_crew(&mut self, agents: &[AgentState], rng: &mut impl Rng, now: Time) {
        let pairs = self.muster(agents, Time::UNIX_EPOCH, now);
        self.set_crew(pairs);
        self.match_allocations(rng, now);
    }

    /// Returns the pairs whose packets will have other addresses.
    fn set_crew(&mut self, mut pairs: Vec<[Member; 2]>) -> Vec<u8> {
        let whereabouts =
            |pair: &[Member; 2]| pair.each_ref().map(|it| (it.party.agent, it.hello.addresses.first().copied()));
        let before: Vec<_> = self.pairing.pairs().map(whereabouts).collect();
        let moved =
            (0..).zip(&pairs).filter(|(pair, members)| before.get(usize::from(*pair)) != Some(&whereabouts(members)));
        let moved = moved.map(|(pair, _)| pair).collect();
        if !pairs.is_empty() {
            (self.pairing.members, self.pairing.partners) = (Some(pairs.remove(0)), pairs);
        }
        moved
    }

    /// Starts a new attempt if an agent has restarted, has gone while others can do its part, or has come to help.
    pub(super) fn follow_crew(
        &mut self,
        agents: &[AgentState],
        ports: &mut Ports,
        rng: &mut impl Rng,
        watching_since: Time,
        now: Time,
    ) {
        let pairs = self.muster(agents, watching_since, now);
        let runs = |pairs: &mut dyn Iterator<Item = &[Member; 2]>, side: usize| {
            pairs
                .map(|pair| (pair[side].party.agent, pair[side].hello.boot_id))
                .collect::<std::collections::BTreeSet<_>>()
        };
        let changes = [0, 1].map(|side| (runs(&mut self.pairing.pairs(), side), runs(&mut pairs.iter(), side)));
        let ends = [&self.source, &self.destination];
        let lost = (0..2).find(|&side| !changes[side].0.is_subset(&changes[side].1));
        let left = self.status.remaining.map_or(0.0, |(bytes, _)| bytes as f64 / self.status.rate.bytes_per_second());
        let worth_it =
            !self.status.rate.is_zero() && left > JOIN_IF_LEFT && now > self.pairing.attempt_began + JOIN_AFTER;
        let why = match (lost, (0..2).find(|&side| changes[side].0 != changes[side].1)) {
            _ if pairs.is_empty() || self.pairing.members.is_none() => return,
            (Some(side), _) => restarted(ends[side]),
            (None, Some(side)) if worth_it => format!("another agent of {} joins in", ends[side].name),
            _ => return,
        };
        let moved = self.set_crew(pairs);
        self.match_allocations(rng, now);
        self.steer_anew(|allocation| moved.contains(&allocation.pair), ports);
        self.restart(why, now);
    }

    /// From now on, one pair does all the work.
    pub(super) fn go_alone(&mut self, pair: usize, why: &str, now: Time) {
        let kept = Vec::from_iter(self.pairing.pairs().nth(pair).cloned());
        self.pairing.alone = true;
        self.allocations.iter_mut().filter(|it| it.pair > 0).for_each(|it| it.retired = true);
        if !self.set_crew(kept).is_empty() {
            self.allocations.iter_mut().filter(|it| it.pair == 0).for_each(|it| it.steering = None);
        }
        self.restart(format!("{why}, so one pair of agents does all the work"), now);
    }

    /// Whether this attempt has yet to get a packet through between a pair's agents, or has lost all its paths.
    pub(super) fn is_out_of_touch(&self, pair: u8) -> bool {
        let mut own = self.allocations.iter().filter(|it| it.pair == pair && !it.retired);
        own.all(|it| it.delivered.1 == 0 && matches!(it.health.state, PathState::Down | PathState::Connecting))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_divided_evenly_within_the_caps_and_never_into_crumbs() {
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
