//! Gives spare capacity to the transfers that use it best, as a small linear programme.
//!
//! A bit that is sent now no longer needs each link of its shortest path later. So the packing that saves the most such
//! crossings leaves the most room for requests that have yet to come. In order of deadline alone, one transfer may
//! take the links on which two others could have run side by side.

use std::{collections::BTreeMap, time::Duration};

use microlp::{OptimizationDirection, Problem, Variable};
use spanlease_model::Rate;

use super::Claim;
use crate::{FreeCapacity, PathDemand, Slot, linear_program::add_limit};

/// The programme is solved at every step of the reconciler, so it has to stay small.
const MAX_CLAIMS: usize = 64;
/// A bit of the most urgent claim is worth this many crossings more than one of the least urgent.
const URGENCY: f64 = 1.0;
/// The part of a bit's worth that each link of its path costs. It only settles ties, since spare links are free.
const PER_LINK: f64 = 1e-3;
/// The same for each better path of its claim. With one best answer, a small change does not move flows about.
const PER_RANK: f64 = 1e-4;

/// A path on which a claim could take more.
struct Opening {
    claim: usize,
    rank: usize,
    /// How much more, if it were alone.
    room: Rate,
    /// Of one bit.
    worth: f64,
}

/// Raises the rates of the first few claims in `order`, which is the most urgent first. It may leave capacity free,
/// and leaves all of it if the solver runs out of time.
pub(super) fn pack(
    free: &mut FreeCapacity,
    claims: &[&Claim],
    rates: &mut [Vec<Rate>],
    order: &[usize],
    time_limit: Duration,
) {
    let order = &order[..order.len().min(MAX_CLAIMS)];
    let mut openings = Vec::new();
    for (place, &index) in order.iter().enumerate() {
        let urgency = URGENCY * (1.0 - place as f64 / order.len() as f64);
        openings.extend(openings_of(free, (index, claims[index]), &rates[index], urgency));
    }
    if openings.iter().all(|opening| opening.claim == openings[0].claim) {
        return;
    }
    let Some(gains) = solve(free, claims, rates, &openings, time_limit) else { return };
    // The solver is not exact, so each rate is held to what is really free.
    for (&Opening { claim, rank, .. }, gain) in openings.iter().zip(gains) {
        let most = rates[claim][rank] + gain;
        free.raise(&claims[claim].paths, &mut rates[claim], rank, most, claims[claim].max_rate);
    }
}

fn unused_rate(claim: &Claim, held: &[Rate]) -> Rate {
    claim.max_rate.saturating_sub(held.iter().copied().sum())
}

fn openings_of(
    free: &FreeCapacity,
    (index, claim): (usize, &Claim),
    held: &[Rate],
    urgency: f64,
) -> impl Iterator<Item = Opening> {
    let shortest = claim.paths.iter().filter(|path| !path.cap.is_zero()).map(|path| path.hops).min().unwrap_or(0);
    let opening = move |(rank, path): (usize, &PathDemand)| {
        let most = path.cap.min(claim.spare_limit[rank]).min(held[rank] + unused_rate(claim, held));
        let room = free.highest_rate(path, held[rank], most).saturating_sub(held[rank]);
        let cost = 1.0 + PER_LINK * path.hops as f64 + PER_RANK * rank as f64;
        Opening { claim: index, rank, room, worth: (shortest as f64 + urgency) / cost }
    };
    claim.paths.iter().enumerate().map(opening).filter(|opening| !opening.room.is_zero())
}

/// What each opening gains. A variable is the part of an opening's room that is taken.
fn solve(
    free: &FreeCapacity,
    claims: &[&Claim],
    rates: &[Vec<Rate>],
    openings: &[Opening],
    time_limit: Duration,
) -> Option<Vec<Rate>> {
    let mut problem = Problem::new(OptimizationDirection::Maximize);
    problem.set_time_limit(time_limit);
    let widest = openings.iter().map(|opening| opening.room).max()?.0 as f64;
    let mut variables = Vec::new();
    let mut by_slot: BTreeMap<Slot, Vec<(Variable, f64)>> = BTreeMap::new();
    let mut by_claim: BTreeMap<usize, Vec<(Variable, f64)>> = BTreeMap::new();
    for &Opening { claim, rank, room, worth } in openings {
        let (variable, held) = (problem.add_var(worth * room.0 as f64 / widest, (0.0, 1.0)), rates[claim][rank]);
        for (slot, usage) in claims[claim].paths[rank].usages.iter() {
            by_slot.entry(*slot).or_default().push((variable, (usage.of(held + room) - usage.of(held)) as f64));
        }
        by_claim.entry(claim).or_default().push((variable, room.0 as f64));
        variables.push(variable);
    }
    let slots = by_slot.into_iter().map(|(slot, terms)| (terms, free.0[slot.0]));
    let totals = by_claim.into_iter().map(|(claim, terms)| (terms, unused_rate(claims[claim], &rates[claim]).0));
    slots.chain(totals).for_each(|(terms, limit)| add_limit(&mut problem, terms, limit.max(1), 0.0));
    let solution = problem.solve().ok()?.into_solution().ok()?;
    let gain = |(opening, variable): (&Opening, Variable)| {
        Rate((solution.var_value(variable) * opening.room.0 as f64).round() as u64).min(opening.room)
    };
    Some(openings.iter().zip(variables).map(gain).collect())
}
