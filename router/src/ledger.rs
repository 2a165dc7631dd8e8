//! What the controller has confirmed, and the newest version that it has seen of each allocation.
//!
//! This is all of the controller's durable state, and it is stored as it is here: a field's name is part of the format.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Time,
    controller::{Allocation, Decision, Version},
};
use url::Url;
use uuid::Uuid;

use crate::{
    admission::{admit, is_release, refusal},
    config::{Config, Router},
    instance::FIRST_CLASS,
};

const MAX_ALLOCATIONS: u16 = 1000;
/// How long a version outlives its allocation. A delayed call's signature is too old after five minutes.
const KEEP_VERSION_FOR: TimeDelta = TimeDelta::hours(1);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LedgerEntry {
    pub(crate) allocation: Allocation,
    /// The number of its HTB class, on every device that it leaves by.
    pub(crate) class: u16,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct LastCall {
    version: Version,
    /// Null if the call could not be carried out, so that it is tried again when repeated.
    decision: Option<Decision>,
    at: Time,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger {
    pub(crate) held: BTreeMap<Uuid, LedgerEntry>,
    seen: BTreeMap<Uuid, LastCall>,
    /// From the broker's latest call.
    pub(crate) callback_url: Option<Url>,
}

impl Ledger {
    /// Decides a call, and records it as if the routers had applied it.
    pub(crate) fn set(&mut self, allocation: &Allocation, config: &Config, now: Time) -> Decision {
        match self.seen.get(&allocation.id) {
            Some(seen) if allocation.version < seen.version => return refusal("a newer version has been seen"),
            Some(LastCall { version, decision: Some(decision), .. }) if allocation.version == *version => {
                return decision.clone();
            }
            _ => {}
        }
        let others =
            self.held.values().filter(|it| it.allocation.id != allocation.id).filter_map(|it| it.allocation.steering);
        let steering =
            allocation.steering.map(|own| if is_release(allocation) { own } else { config.roce.steer(own, others) });
        let confirmed =
            Decision::Confirmed { steering: steering.filter(|_| steering != allocation.steering), tcp: true };
        let decision =
            self.hold(&Allocation { steering, ..allocation.clone() }, &config.routers, now).err().unwrap_or(confirmed);
        self.seen
            .insert(allocation.id, LastCall { version: allocation.version, decision: Some(decision.clone()), at: now });
        decision
    }

    fn hold(&mut self, allocation: &Allocation, routers: &[Router], now: Time) -> Result<(), Decision> {
        if is_release(allocation) {
            self.held.remove(&allocation.id);
            return Ok(());
        }
        let in_force = self.held.values().map(|held| &held.allocation).filter(|it| now < it.until);
        admit(allocation, &in_force.collect::<Vec<_>>(), routers, now)?;
        let taken: BTreeSet<u16> = self.held.values().map(|held| held.class).collect();
        let free = (FIRST_CLASS..FIRST_CLASS + MAX_ALLOCATIONS).find(|class| !taken.contains(class));
        let class = self.held.get(&allocation.id).map(|held| held.class).or(free);
        let class =
            class.ok_or_else(|| refusal(format!("the controller is full, at {MAX_ALLOCATIONS} allocations")))?;
        self.held.insert(allocation.id, LedgerEntry { allocation: allocation.clone(), class });
        Ok(())
    }

    /// Records a call that was rolled back. Its version still makes older ones stale.
    pub(crate) fn failed(&mut self, allocation: &Allocation, now: Time) {
        self.seen.insert(allocation.id, LastCall { version: allocation.version, decision: None, at: now });
    }

    /// Drops the allocations that have expired, and returns their ids.
    pub(crate) fn expire(&mut self, now: Time) -> Vec<Uuid> {
        let expired: Vec<Uuid> =
            self.held.extract_if(.., |_, held| held.allocation.until <= now).map(|(id, _)| id).collect();
        for id in &expired {
            self.seen.entry(*id).and_modify(|seen| (seen.decision, seen.at) = (None, now));
        }
        self.seen.retain(|id, seen| self.held.contains_key(id) || now < seen.at + KEEP_VERSION_FOR);
        expired
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn confirms(ledger: &mut Ledger, id: u8, sequence: u64, mbit: u64) -> bool {
        let allocation = Allocation { version: Version { epoch: 1, sequence }, ..allocation(id, TRANSIT, mbit, mbit) };
        matches!(ledger.set(&allocation, &config(), NOW), Decision::Confirmed { .. })
    }

    #[test]
    fn a_delayed_call_cannot_bring_a_released_allocation_back() {
        let mut ledger = Ledger::default();
        assert!(confirms(&mut ledger, 1, 1, 10) && confirms(&mut ledger, 1, 2, 0));
        ledger.expire(NOW + TimeDelta::minutes(10));
        assert!(!confirms(&mut ledger, 1, 1, 10) && ledger.held.is_empty());
        ledger.expire(NOW + KEEP_VERSION_FOR);
        assert_eq!(ledger, Ledger::default());
    }

    #[test]
    fn a_repeated_call_gets_its_first_answer_though_there_is_room_now() {
        let mut ledger = Ledger::default();
        assert!(confirms(&mut ledger, 1, 1, 90) && !confirms(&mut ledger, 2, 1, 90));
        assert!(confirms(&mut ledger, 1, 2, 0));
        assert!(!confirms(&mut ledger, 2, 1, 90) && confirms(&mut ledger, 2, 2, 90));
    }

    #[test]
    fn an_expired_allocation_is_not_confirmed_again() {
        let (mut ledger, allocation) = (Ledger::default(), allocation(1, TRANSIT, 10, 10));
        assert!(confirms(&mut ledger, 1, 1, 10));
        assert_eq!(ledger.expire(allocation.until), [allocation.id]);
        assert_ne!(
            ledger.set(&allocation, &config(), allocation.until),
            Decision::Confirmed { steering: None, tcp: true }
        );
    }

    #[test]
    fn a_full_controller_still_changes_what_it_holds() {
        let mut ledger = Ledger::default();
        assert!(confirms(&mut ledger, 1, 1, 10));
        for class in FIRST_CLASS + 1..FIRST_CLASS + MAX_ALLOCATIONS {
            let allocation = Allocation { prefixes: None, ..allocation(9, DIRECT, 0, 0) };
            ledger.held.insert(Uuid::new_v4(), LedgerEntry { allocation, class });
        }
        let full = refusal("the controller is full, at 1000 allocations");
        assert_eq!(ledger.set(&allocation(2, TRANSIT, 1, 1), &config(), NOW), full);
        assert!(confirms(&mut ledger, 1, 2, 20));
    }
}
