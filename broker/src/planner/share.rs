//! Hands out all the capacity that there is now. Work done early on spare capacity frees the calendar for others.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_model::{Rate, Time};
use uuid::Uuid;

use super::calendar::{Free, Resource, Way};

#[derive(Clone, Debug)]
pub(crate) struct Claim {
    pub(crate) tenant: Uuid,
    pub(crate) deadline: Option<Time>,
    /// Best first.
    pub(crate) ways: Vec<Way>,
    /// For each way, what is guaranteed now.
    pub(crate) due: Vec<Rate>,
    /// For each way, what is needed next: a guarantee that starts within the controllers' lead time, or a probe.
    pub(crate) next: Vec<Rate>,
    pub(crate) max_rate: Rate,
    /// Whether it can use more than that.
    pub(crate) elastic: bool,
}

/// Each claim's forward rate on each of its ways. Guarantees come first. Tenants then get equal parts of what they
/// compete for, and what remains goes to the earliest deadline. Ties go to the earlier claim.
pub(crate) fn share(mut free: Free, claims: &[Claim]) -> Vec<Vec<Rate>> {
    let mut rates: Vec<Vec<Rate>> = claims.iter().map(|claim| vec![Rate::ZERO; claim.ways.len()]).collect();
    let mut order: Vec<usize> = (0..claims.len()).collect();
    order.sort_by_key(|&index| claims[index].deadline.unwrap_or(Time::MAX_UTC));

    for wanted in [|claim: &Claim| claim.due.clone(), |claim: &Claim| claim.next.clone()] {
        for &index in &order {
            let claim = &claims[index];
            let ways: Vec<Way> = claim
                .ways
                .iter()
                .zip(wanted(claim))
                .map(|(way, rate)| Way { cap: way.cap.min(rate), ..way.clone() })
                .collect();
            free.fill(&ways, &mut rates[index], claim.max_rate);
        }
    }
    order.retain(|&index| claims[index].elastic);

    let mut contenders: BTreeMap<&Resource, BTreeSet<Uuid>> = BTreeMap::new();
    for claim in order.iter().map(|&index| &claims[index]) {
        for resource in claim.ways.iter().flat_map(|way| &way.forward) {
            contenders.entry(resource).or_default().insert(claim.tenant);
        }
    }
    // Acknowledgements need no part of their own: `Resource::Data` has left room for them.
    let equal_part = |(resource, tenants): (&&Resource, &BTreeSet<Uuid>)| {
        Some(((*resource).clone(), Rate(free.0.get(resource)?.0 / tenants.len() as u64)))
    };
    let part = Free(contenders.iter().filter_map(equal_part).collect());
    let mut parts: BTreeMap<Uuid, Free> = BTreeMap::new();
    for &index in &order {
        let (claim, own) = (&claims[index], parts.entry(claims[index].tenant).or_insert_with(|| part.clone()));
        let mut allowed = rates[index].clone();
        own.fill(&claim.ways, &mut allowed, claim.max_rate);
        let ways: Vec<Way> = claim.ways.iter().zip(allowed).map(|(way, cap)| Way { cap, ..way.clone() }).collect();
        free.fill(&ways, &mut rates[index], claim.max_rate);
    }

    for last_pass in [false, true] {
        if last_pass {
            // Every claim has had its turn, so the room kept for acknowledgements can go too.
            free.0.retain(|resource, _| !matches!(resource, Resource::Data(_)));
        }
        for &index in &order {
            free.fill(&claims[index].ways, &mut rates[index], claims[index].max_rate);
        }
    }
    rates
}
