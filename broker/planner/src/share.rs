//! Hands out all the capacity that there is now. Work done early on spare capacity frees the calendar for others.

mod packing;

use std::{collections::BTreeMap, time::Duration};

use chrono::TimeDelta;
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use self::packing::pack;
use crate::{
    Calendar, FreeCapacity, Layer, PathDemand, Resource, Slot,
    demand::{UNLIMITED, Usage, slots_of},
};

/// What one tenant cannot use of its part is divided again, this many times in all.
const ROUNDS: usize = 4;
/// Among more claims than this, an equal part is rounded.
const CROWD: u64 = 16;

#[derive(Clone, Debug, PartialEq)]
pub struct Claim {
    pub tenant: Uuid,
    pub weight: u32,
    /// Within a tenant, the earliest goes first. One with none gets an equal part.
    pub deadline: Option<Time>,
    /// Its booking meets its deadline, so it can do without spare capacity that others use better.
    pub on_track: bool,
    /// Best first.
    pub paths: Vec<PathDemand>,
    /// For each path, what is guaranteed now.
    pub due: Vec<Rate>,
    /// For each path, what is needed next: a guarantee that starts within the controllers' lead time, or a probe.
    pub next: Vec<Rate>,
    pub max_rate: Rate,
    /// For each path, the most that it can use of spare capacity.
    pub spare_limit: Vec<Rate>,
}

impl Claim {
    pub fn is_sending(&self) -> bool {
        self.due.iter().chain(&self.spare_limit).any(|rate| !rate.is_zero())
    }
}

struct Shares<'a> {
    claims: &'a [&'a Claim],
    rates: Vec<Vec<Rate>>,
    free: FreeCapacity,
}

/// Each claim's forward rate on each of its paths. Guarantees come first. Tenants then get parts by weight of what they
/// compete for. Claims that are on track are packed into those together, and the rest go by earliest deadline, shortest
/// paths first. Ties go to the earlier claim.
pub fn share(calendar: &Calendar, free: FreeCapacity, claims: &[Claim]) -> Vec<Vec<Rate>> {
    share_out(calendar, free, &Vec::from_iter(claims)).0
}

/// The same, with what is left.
pub fn share_out(calendar: &Calendar, mut free: FreeCapacity, claims: &[&Claim]) -> (Vec<Vec<Rate>>, FreeCapacity) {
    let rates = claims.iter().map(|claim| vec![Rate::ZERO; claim.paths.len()]).collect();
    let unlimit = |free: &mut FreeCapacity, which: &dyn Fn(Slot, &Resource) -> bool| {
        (0..free.0.len())
            .filter(|slot| which(Slot(*slot), calendar.resource(Slot(*slot))))
            .for_each(|slot| free.0[slot] = UNLIMITED);
    };
    // A gateway's figures are cautious, and rise only when a transfer may beat them. So they hold spare capacity back
    // only where that could slow another's guarantee.
    let is_at_stake = at_stake(claims, free.0.len());
    unlimit(&mut free, &|slot, resource| {
        resource.is_for_floors() || (resource.is_time_shared() && !is_at_stake[slot.0])
    });
    let mut shares = Shares { claims, rates, free };
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|&index| claims[index].deadline.unwrap_or(Time::MAX_UTC));

    shares.raise(&order, |claim| &claim.due);
    shares.raise(&order, |claim| &claim.next);
    let mut open = order.clone();
    for _ in 0..ROUNDS {
        open.retain(|&index| shares.open_paths(index).next().is_some());
        shares.divide(&open, calendar.solver_limit);
    }
    shares.raise(&open, |claim| &claim.spare_limit);
    // Every claim has been served, so the room kept for acknowledgements can go too.
    unlimit(&mut shares.free, &|_, resource| matches!(resource, Resource::Data(_)));
    shares.raise(&order, |claim| &claim.spare_limit);
    (shares.rates, shares.free)
}

/// By slot: whether several claims use it, and a promise that still holds depends on it now.
fn at_stake(claims: &[&Claim], slots: usize) -> Vec<bool> {
    let mut users = vec![(0, false); slots];
    for claim in claims.iter().filter(|claim| claim.is_sending()) {
        let is_due = claim.on_track && claim.due.iter().any(|due| !due.is_zero());
        // Every path has the same gateways.
        for slot in claim.paths.iter().take(1).flat_map(PathDemand::slots) {
            users[slot.0] = (users[slot.0].0 + 1, users[slot.0].1 || is_due);
        }
    }
    users.into_iter().map(|(count, is_due)| count > 1 && is_due).collect()
}

/// In a crowd it keeps five bits, so that one more claim seldom changes everyone's grant.
fn equal_part(whole: u64, count: u64) -> u64 {
    let part = whole / count;
    let dropped = if count > CROWD { part.checked_ilog2().unwrap_or(0).saturating_sub(4) } else { 0 };
    part >> dropped << dropped
}

/// What other bookings leave for these claims at one moment. What is due to them must be in the calendar.
pub fn free_for(calendar: &Calendar, claims: &[Claim], now: Time) -> FreeCapacity {
    let (mut free, mut own) = (calendar.capacity.clone(), vec![0; calendar.capacity.0.len()]);
    for (path, due) in claims.iter().flat_map(|it| it.paths.iter().zip(&it.due)).filter(|(_, due)| !due.is_zero()) {
        path.usages.iter().for_each(|(slot, usage)| own[slot.0] += usage.of(*due));
    }
    for slot in slots_of(claims.iter().flat_map(|claim| &claim.paths)) {
        let booked = calendar.peak(slot, now, now + TimeDelta::milliseconds(1), Layer::All).0;
        free.0[slot.0] = free.0[slot.0].saturating_sub(booked.saturating_sub(own[slot.0]));
    }
    free
}

/// Raises the claims' best paths, then their second best, and so on.
fn raise(
    free: &mut FreeCapacity,
    claims: &[&Claim],
    rates: &mut [Vec<Rate>],
    order: &[usize],
    most: impl Fn(usize, usize) -> Rate,
) {
    for rank in 0..order.iter().map(|&index| claims[index].paths.len()).max().unwrap_or(0) {
        for &index in order.iter().filter(|&&index| rank < claims[index].paths.len()) {
            free.raise(&claims[index].paths, &mut rates[index], rank, most(index, rank), claims[index].max_rate);
        }
    }
}

impl Shares<'_> {
    fn raise(&mut self, order: &[usize], most: fn(&Claim) -> &Vec<Rate>) {
        raise(&mut self.free, self.claims, &mut self.rates, order, |index, rank| most(self.claims[index])[rank]);
    }

    /// The paths on which a claim could and would take more.
    fn open_paths(&self, index: usize) -> impl Iterator<Item = &PathDemand> {
        let (claim, rates) = (&self.claims[index], &self.rates[index]);
        let below_limit = rates.iter().copied().sum::<Rate>() < claim.max_rate;
        let paths = claim.paths.iter().zip(rates).zip(&claim.spare_limit);
        paths
            .filter(move |((path, held), most)| {
                below_limit && self.free.highest_rate(path, **held, path.cap.min(**most)) > **held
            })
            .map(|((path, _), _)| path)
    }

    /// The slots on which a claim competes for its data. Acknowledgements need no part of their own, since
    /// `Resource::Data` has left room for them.
    fn contested(&self, index: usize) -> Vec<Slot> {
        let usages = self.open_paths(index).flat_map(|path| path.usages.iter());
        let limited = usages.filter(|(slot, usage)| {
            !matches!(usage, Usage::Acks | Usage::Times(0, _)) && self.free.0[slot.0] != UNLIMITED
        });
        let mut slots = Vec::from_iter(limited.map(|(slot, _)| *slot));
        slots.sort_unstable();
        slots.dedup();
        slots
    }

    /// One round: each tenant spends its part of what is free.
    fn divide(&mut self, order: &[usize], solver_limit: Duration) {
        let mut tenants: BTreeMap<Uuid, (Vec<usize>, BTreeMap<Slot, u64>)> = BTreeMap::new();
        for &index in order {
            let (own, contenders) = tenants.entry(self.claims[index].tenant).or_default();
            own.push(index);
            self.contested(index).into_iter().for_each(|slot| *contenders.entry(slot).or_default() += 1);
        }
        let weight = |own: &[usize]| u128::from(self.claims[own[0]].weight);
        let mut weights = vec![0; self.free.0.len()];
        for (own, contenders) in tenants.values() {
            contenders.keys().for_each(|slot| weights[slot.0] += weight(own));
        }
        let (whole, mut allowed) = (self.free.clone(), self.rates.clone());
        for (own, contenders) in tenants.values() {
            let mut part = whole.clone();
            contenders
                .keys()
                .for_each(|slot| part.0[slot.0] = (u128::from(whole.0[slot.0]) * weight(own) / weights[slot.0]) as u64);
            let mut equal_parts = part.clone();
            contenders.iter().for_each(|(slot, count)| equal_parts.0[slot.0] = equal_part(part.0[slot.0], *count));
            let mut equal = equal_parts.clone();
            for &index in own.iter().filter(|&&index| self.claims[index].deadline.is_none()) {
                let slots = self.claims[index].paths.iter().flat_map(PathDemand::slots);
                slots.for_each(|slot| equal.0[slot.0] = equal_parts.0[slot.0]);
                raise(&mut equal, self.claims, &mut allowed, &[index], |index, rank| {
                    self.claims[index].spare_limit[rank]
                });
                let paths = self.claims[index].paths.iter().zip(&self.rates[index]).zip(&allowed[index]);
                paths.for_each(|((path, held), rate)| part.take(path, *held, *rate));
            }
            let with_deadline = own.iter().filter(|&&index| self.claims[index].deadline.is_some());
            let (on_track, urgent): (Vec<usize>, Vec<usize>) =
                with_deadline.partition(|&&index| self.claims[index].on_track);
            if on_track.len() > 1 {
                raise(&mut part, self.claims, &mut allowed, &urgent, |index, rank| {
                    self.claims[index].spare_limit[rank]
                });
                pack(&mut part, self.claims, &mut allowed, &on_track, solver_limit);
            }
            raise(&mut part, self.claims, &mut allowed, own, |index, rank| self.claims[index].spare_limit[rank]);
        }
        raise(&mut self.free, self.claims, &mut self.rates, order, |index, rank| allowed[index][rank]);
    }
}
