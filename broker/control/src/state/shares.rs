//! Every awake task's claim to the capacity of this moment, and what it has been given.
//!
//! A step works out the claims of the records that it looks at. The capacity is shared out again only if one has changed.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use spanlease_model::{Name, Rate, Time};
use spanlease_planner::{self as planner, Claim, FreeCapacity, Resource, Slot};
use uuid::Uuid;

use super::records::Records;
use crate::{allocation::Targets, context::PlanContext, record::Record, task::Reconcile, transfer::Contention};

/// One task's. The rates are by allocation.
struct Share {
    claim: Claim,
    target: Vec<Rate>,
    held: Vec<Rate>,
    /// Those on which it uses the control rate.
    control_links: Vec<Name>,
}

#[derive(Default)]
struct Users {
    senders: u32,
    total: Rate,

    /// The two records that have most, each with its rate and its tenant.
    largest: [Option<(Rate, Uuid, Uuid)>; 2],
}

#[derive(Default)]
pub(super) struct Shares {
    by_record: BTreeMap<Uuid, Vec<Share>>,
    /// Records that have changed since their claims were worked out.
    stale: BTreeSet<Uuid>,
    /// What there was to share out last time, and what was left. `None` if a claim has changed since.
    outcome: Option<(FreeCapacity, FreeCapacity)>,
    users: HashMap<Slot, Users>,
    /// Some task holds less than it did.
    released: bool,
}

impl Shares {
    pub(super) fn on_changed(&mut self, id: Uuid) {
        self.stale.insert(id);
    }

    pub(super) fn remove(&mut self, id: Uuid) {
        self.stale.remove(&id);
        if self.by_record.remove(&id).is_some() {
            (self.outcome, self.released) = (None, true);
        }
    }

    /// Shares the capacity out among the records that are `due` or `awake`. Returns those whose part has changed.
    pub(super) fn update(
        &mut self,
        (due, awake): (&[Uuid], &BTreeSet<Uuid>),
        records: &Records,
        context: &mut PlanContext,
        now: Time,
    ) -> Vec<Uuid> {
        self.stale.extend(due);
        for id in std::mem::take(&mut self.stale) {
            let record = records.get(id).filter(|_| awake.contains(&id) || due.binary_search(&id).is_ok());
            self.refresh(id, record, context, now);
        }
        let capacity = context.capacity(now);
        if self.outcome.as_ref().is_some_and(|(before, _)| *before == capacity) {
            return Vec::new();
        }
        let claims = Vec::from_iter(self.by_record.values().flatten().map(|share| &share.claim));
        let (rates, left) = planner::share_out(&context.calendar, capacity.clone(), &claims);
        let (mut rates, mut moved) = (rates.into_iter(), Vec::new());
        (self.outcome, self.users) = (Some((capacity, left)), HashMap::new());
        for (id, shares) in &mut self.by_record {
            for (share, target) in shares.iter_mut().zip(&mut rates) {
                moved.extend((target != share.target).then_some(*id));
                share.target = target;
                share.count(*id, &mut self.users);
            }
        }
        moved
    }

    fn refresh(&mut self, id: Uuid, record: Option<&Record>, context: &mut PlanContext, now: Time) {
        let mut old = self.by_record.remove(&id).unwrap_or_default().into_iter();
        let mut shares = Vec::new();
        for task in record.into_iter().flat_map(Record::kinds) {
            let (claim, before) = (task.claim(context, now), old.next());
            self.outcome.take_if(|_| before.as_ref().is_none_or(|before| before.claim != claim));
            let hops = task.task().allocations.iter().flat_map(|it| &it.route.hops);
            let control_links =
                hops.filter(|_| task.uses_control_rate() && now >= task.start()).map(|hop| hop.link.clone()).collect();
            let (target, held) = before.map(|it| (it.target, it.held)).unwrap_or_default();
            let mut share = Share { claim, target, held, control_links };
            self.released |= share.follow(task);
            shares.push(share);
        }
        self.outcome.take_if(|_| old.next().is_some());
        self.by_record.extend((!shares.is_empty()).then_some((id, shares)));
    }

    /// What no task holds of each link.
    pub(super) fn unheld(&self, context: &PlanContext) -> FreeCapacity {
        let mut unheld =
            context.calendar.capacity(|resource| matches!(resource, Resource::Link(_) | Resource::Circuit(_)));
        context.calendar.keep_to_circuits(&mut unheld);
        for share in self.by_record.values().flatten() {
            share.claim.paths.iter().zip(&share.held).for_each(|(path, held)| unheld.take(path, Rate::ZERO, *held));
        }
        unheld
    }

    pub(super) fn control_links(&self) -> impl Iterator<Item = &Name> {
        self.by_record.values().flatten().flat_map(|share| &share.control_links)
    }

    /// For each of a record's tasks.
    pub(super) fn targets(&self, id: Uuid, context: &PlanContext) -> Vec<Targets> {
        let targets = |share: &Share| {
            let slots = share.claim.paths.iter().take(1).flat_map(|path| path.slots());
            let gateways = slots
                .filter(|slot| matches!(context.calendar.resource(*slot), Resource::Host(_) | Resource::Volume(_)));
            // A busy gateway is shared equally, or by what each is granted, or in some way between.
            let own = share.target.iter().copied().sum::<Rate>().0;
            let like_its_own = |users: &Users| {
                users.senders.max(users.total.0.checked_div(own).unwrap_or(1).try_into().unwrap_or(u32::MAX))
            };
            let sharers = gateways.filter_map(|slot| self.users.get(&slot)).map(like_its_own).max();
            Targets { claim: share.claim.clone(), rates: share.target.clone(), sharers: sharers.unwrap_or(1) }
        };
        self.by_record.get(&id).into_iter().flatten().map(targets).collect()
    }

    /// What keeps a transfer from more.
    pub(super) fn contention(&self, id: Uuid) -> Vec<Contention> {
        let (Some([share, ..]), Some((_, left))) = (self.by_record.get(&id).map(Vec::as_slice), &self.outcome) else {
            return Vec::new();
        };
        let open = share.claim.paths.iter().zip(&share.target).filter(|(path, rate)| **rate < path.cap);
        let contention = |slot| {
            let mut largest = self.users.get(&slot).into_iter().flat_map(|users| users.largest).flatten();
            Contention { slot, rival: largest.find(|(_, other, _)| *other != id).map(|(_, id, tenant)| (id, tenant)) }
        };
        open.flat_map(|(path, rate)| left.blockers(path, *rate)).map(contention).collect()
    }

    /// A record has been moved toward its targets.
    pub(super) fn on_converged(&mut self, record: &Record) {
        let shares = self.by_record.get_mut(&record.id()).into_iter().flatten();
        shares.zip(record.kinds()).for_each(|(share, task)| self.released |= share.follow(task));
    }

    /// The records that hold less than their part, and can have more of it now that others have let go.
    pub(super) fn could_rise(&mut self, context: &PlanContext) -> Vec<Uuid> {
        if !std::mem::take(&mut self.released) {
            return Vec::new();
        }
        let (mut unheld, mut found) = (self.unheld(context), Vec::new());
        for (id, share) in self.by_record.iter().flat_map(|(id, shares)| shares.iter().map(move |share| (id, share))) {
            let paths = share.claim.paths.iter().zip(&share.held).zip(&share.target);
            for ((path, held), target) in paths.filter(|((_, held), target)| target.0 > held.0 + held.0 / 50) {
                let rate = unheld.highest_rate(path, *held, *target);
                unheld.take(path, *held, rate);
                found.extend((rate.0 > held.0 + held.0 / 50).then_some(*id));
            }
        }
        found
    }
}

impl Share {
    /// Returns whether the task holds less than before on some path.
    fn follow(&mut self, task: &dyn Reconcile) -> bool {
        let before = std::mem::replace(&mut self.held, task.task().allocations.iter().map(|it| it.held()).collect());
        before.iter().zip(&self.held).any(|(before, now)| now < before)
    }

    fn count(&self, id: Uuid, users: &mut HashMap<Slot, Users>) {
        for (index, (path, rate)) in self.claim.paths.iter().zip(&self.target).enumerate() {
            // Every path has the same gateways, so the first one counts for them.
            let sends = index == 0 && self.target.iter().any(|rate| !rate.is_zero()) && self.claim.is_sending();
            for slot in path.slots().filter(|_| sends || !rate.is_zero()) {
                let Users { senders, total, largest } = users.entry(slot).or_default();
                (*senders, *total) = (*senders + u32::from(sends), *total + *rate);
                let own = Some((*rate, id, self.claim.tenant)).filter(|_| largest[0].is_none_or(|it| it.1 != id));
                *largest = if own > largest[0] { [own, largest[0]] } else { [largest[0], own.max(largest[1])] };
            }
        }
    }
}
