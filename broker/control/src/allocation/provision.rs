//! What one controller has been asked for one allocation, and what it has confirmed.
//!
//! An unanswered call may have taken effect, so its rate counts as held until a later call is confirmed or it expires.
//! A call is stored before it is made, so a crash loses only its answer, and the call is made again.

use chrono::TimeDelta;
use spanlease_model::{
    Name, Rate, Time,
    controller::{Decision, Steering, Version},
    excerpt,
};

use crate::{settings::ControllerTiming, stored::stored_struct};

/// How long a transfer's allocation lasts at its controller.
const LEASE: TimeDelta = TimeDelta::minutes(20);
/// It is renewed when this much is left, so that it always covers a whole grant.
const RENEW_AT: TimeDelta = TimeDelta::minutes(16);
/// A call with no outcome by then, as after a crash, is made again.
const CALL_AGAIN: TimeDelta = TimeDelta::seconds(12);
/// Beyond its lead time, how long a controller may keep the broker waiting before promises stop counting on it.
const ANSWER_WITHIN: TimeDelta = TimeDelta::seconds(3);
const MAX_REASON: usize = 300;

/// How a call to a controller ended.
#[derive(Clone, Debug)]
pub enum Answer {
    Decided(Decision),
    /// A callback will follow.
    Accepted,
    Failed(String),
}

/// Which packets a controller is to serve.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Classifier {
    pub(super) steering: Option<Steering>,
    /// Set if the reservation's prefixes belong here too.
    pub(super) preference: Option<u8>,
}

/// What a task wants of a controller now.
#[derive(Clone, Copy, Debug)]
pub(super) struct LeaseRequest {
    pub(super) rate: Rate,
    pub(super) classifier: Classifier,
    /// Without one, the lease is short and is renewed.
    pub(super) until: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lease {
    pub(super) version: Version,
    pub(super) rate: Rate,
    pub(super) classifier: Classifier,
    pub(super) until: Time,
}

#[derive(Clone, Debug, PartialEq)]
struct Pending {
    lease: Lease,
    /// Since when some call has been unanswered.
    since: Time,
    call_at: Time,
    /// The ceiling if this call turns out to have changed nothing.
    ceiling_before: Rate,
}

/// One allocation's calls to one controller.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Provision {
    pending: Option<Pending>,
    /// When the last change was asked for.
    changed_at: Time,
    confirmed: Option<Lease>,
    /// The most that the controller may be holding, and until when.
    ceiling: (Rate, Time),
    /// After a refusal: the most to ask for, and when to try for more again.
    refused_above: Option<(Rate, Time)>,
    failures: u32,
    error: Option<String>,
    /// As of its last confirmation.
    steers_tcp: bool,
}

stored_struct!(Classifier as Classifier { steering, preference });
stored_struct!(Lease as Lease { version, rate, until; classifier as aim });
stored_struct!(Pending as Pending { lease, since, call_at, ceiling_before });
stored_struct! { Provision as Provision {
    pending, changed_at, confirmed, ceiling, refused_above, error, steers_tcp; failures as setbacks
}}

impl Provision {
    pub(super) fn error(&self) -> Option<&String> {
        self.error.as_ref()
    }

    pub(super) fn held(&self) -> Rate {
        self.ceiling.0
    }

    pub(super) fn confirmed(&self) -> Option<Lease> {
        self.confirmed
    }

    pub(super) fn is_settled(&self) -> bool {
        self.pending.is_none()
    }

    pub(super) fn steers_tcp(&self) -> bool {
        self.steers_tcp
    }

    /// What is in force for this steering whatever becomes of a call under way.
    pub(super) fn usable(&self, steering: Option<Steering>, now: Time) -> Rate {
        let leases = self
            .confirmed
            .iter()
            .chain(self.pending.as_ref().map(|pending| &pending.lease).filter(|_| self.confirmed.is_some()));
        leases
            .map(
                |lease| {
                    if lease.classifier.steering == steering && now < lease.until { lease.rate } else { Rate::ZERO }
                },
            )
            .min()
            .unwrap_or_default()
    }

    /// The most that is worth asking for now.
    pub(super) fn ask_limit(&self, now: Time) -> Rate {
        self.refused_above.filter(|(_, until)| now < *until).map_or(Rate::MAX, |(rate, _)| rate)
    }

    /// The most that a promise may count on.
    pub(super) fn promise_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        if self.overdue(lead, now).is_some() {
            self.in_force(now)
        } else {
            self.refused_above.map_or(Rate::MAX, |(rate, _)| rate)
        }
    }

    /// What the controller should have given up by now and has not, and when that lapses by itself.
    pub(super) fn unreleased(&self, lead: TimeDelta, now: Time) -> Option<(Rate, Time)> {
        self.overdue(lead, now).map(|lease| (self.held().saturating_sub(lease.rate), self.ceiling.1))
    }

    pub(super) fn overdue(&self, lead: TimeDelta, now: Time) -> Option<Lease> {
        self.pending.as_ref().filter(|pending| now > pending.since + lead + ANSWER_WITHIN).map(|pending| pending.lease)
    }

    pub(super) fn in_force(&self, now: Time) -> Rate {
        self.confirmed.filter(|lease| now < lease.until).map_or(Rate::ZERO, |lease| lease.rate)
    }

    /// Records a call to make, unless the controller is where it should be or on its way there.
    pub(super) fn want(
        &mut self,
        request: LeaseRequest,
        timing: ControllerTiming,
        version: Version,
        now: Time,
    ) -> bool {
        let LeaseRequest { rate, classifier, .. } = request;
        if self.ceiling.1 <= now + RENEW_AT / 2 && timing.never_expires && !self.held().is_zero() {
            self.ceiling.1 = now + LEASE;
        }
        if self.ceiling.1 <= now && rate.is_zero() && !timing.never_expires {
            (self.ceiling.0, self.pending, self.confirmed) = (Rate::ZERO, None, None);
        }
        let runs_out =
            |lease: &Lease, within| request.until.map_or(lease.until < now + within, |until| until != lease.until);
        let needed = match (&self.pending, self.confirmed) {
            // A change waits for the answer to the last call, or a slow controller would never get to confirm one.
            (Some(Pending { lease, .. }), _) => {
                let stuck = self.error.is_some() || self.overdue(timing.lead * 2, now).is_some();
                (rate < lease.rate && (rate.is_zero() || stuck))
                    || lease.version.epoch < version.epoch
                    || (stuck && runs_out(lease, RENEW_AT / 2))
            }
            (None, _) if rate.is_zero() => !self.held().is_zero(),
            (None, Some(lease)) => (lease.rate, lease.classifier) != (rate, classifier) || runs_out(&lease, RENEW_AT),
            (None, None) => true,
        } && (timing.interval.is_zero() || now >= self.changed_at + timing.interval);
        if needed {
            self.changed_at = now;
            if let (Some(confirmed), Some(superseded)) = (&mut self.confirmed, &self.pending) {
                // That call may have taken effect.
                confirmed.rate = if confirmed.classifier.steering == superseded.lease.classifier.steering {
                    confirmed.rate.min(superseded.lease.rate)
                } else {
                    Rate::ZERO
                };
            }
            let (lease, since) = (
                Lease { version, rate, classifier, until: request.until.unwrap_or(now + LEASE) },
                self.pending.as_ref().map_or(now, |pending| pending.since),
            );
            self.pending = Some(Pending { lease, since, call_at: now, ceiling_before: self.held() });
            if !rate.is_zero() {
                self.ceiling = (self.held().max(rate), lease.until.max(self.ceiling.1));
            }
        }
        needed
    }

    /// The call to make now, if one is due.
    pub(super) fn take_call(&mut self, now: Time) -> Option<Lease> {
        let pending = self.pending.as_mut().filter(|pending| pending.call_at <= now)?;
        pending.call_at = now + CALL_AGAIN;
        Some(pending.lease)
    }

    /// The controller holds this and not what it confirmed, so the next call states it afresh.
    pub(super) fn drifted(&mut self, rate: Rate, until: Time) {
        (self.confirmed, self.ceiling) = (None, (self.held().max(rate), self.ceiling.1.max(until)));
    }

    /// Returns the lease if this answer confirms it. An answer to any call but the latest is ignored.
    pub(super) fn answered(
        &mut self,
        controller: &Name,
        version: Version,
        answer: Answer,
        lead: TimeDelta,
        now: Time,
    ) -> Option<Lease> {
        let in_force = self.in_force(now);
        let pending = self.pending.as_mut().filter(|pending| pending.lease.version == version)?;
        let clean = |reason: &str| excerpt(reason, MAX_REASON);
        let error = match answer {
            Answer::Accepted => {
                pending.call_at = now + lead * 2 + CALL_AGAIN / 2;
                return None;
            }
            Answer::Decided(Decision::Confirmed { steering, tcp }) => {
                self.steers_tcp = tcp;
                let lease = Lease {
                    classifier: Classifier {
                        steering: pending.lease.classifier.steering.map(|own| steering.unwrap_or(own)),
                        ..pending.lease.classifier
                    },
                    ..pending.lease
                };
                (self.pending, self.confirmed, self.ceiling) = (None, Some(lease), (lease.rate, lease.until));
                if self.refused_above.is_none_or(|(limit, _)| lease.rate > limit) {
                    (self.refused_above, self.failures, self.error) = (None, 0, None);
                }
                return Some(lease);
            }
            Answer::Decided(Decision::Refused { reason, available_bps }) if pending.lease.rate > in_force => {
                let offered = available_bps.filter(|offered| *offered < pending.lease.rate).unwrap_or_default();
                self.refused_above = Some((offered.max(in_force), now + TimeDelta::seconds(2 << self.failures.min(5))));
                (self.ceiling.0, self.pending) = (pending.ceiling_before, None);
                format!("refused: {}", clean(&reason))
            }
            // A lowering or a release has to happen, so a refusal of one is tried again like any failure.
            Answer::Decided(Decision::Refused { reason, .. }) | Answer::Failed(reason) => {
                pending.call_at = now + TimeDelta::milliseconds(250 << self.failures.min(4));
                format!("failed: {}", clean(&reason))
            }
        };
        self.failures = self.failures.saturating_add(1);
        self.error = Some(format!("controller {controller} {error}"));
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const CONFIRMED: Answer = Answer::Decided(Decision::Confirmed { steering: None, tcp: false });

    struct Fixture {
        provision: Provision,
        timing: ControllerTiming,
        version: Version,
        now: Time,
    }

    impl Fixture {
        fn confirmed_at(mbit: u64) -> Self {
            let mut fixture = Self {
                provision: Provision::default(),
                timing: ControllerTiming::default(),
                version: Version::default(),
                now: Time::UNIX_EPOCH,
            };
            fixture.want(mbit);
            fixture.answer(CONFIRMED);
            fixture
        }

        fn want(&mut self, mbit: u64) -> bool {
            let next = Version { sequence: self.version.sequence + 1, ..self.version };
            let asked = self.provision.want(
                LeaseRequest { rate: Rate::mbit(mbit), classifier: Classifier::default(), until: None },
                self.timing,
                next,
                self.now,
            );
            self.version = if asked { next } else { self.version };
            asked
        }

        fn answer(&mut self, answer: Answer) {
            self.provision.answered(&"c".parse().unwrap(), self.version, answer, TimeDelta::zero(), self.now);
        }

        fn usable_and_held(&self) -> (u64, u64) {
            (self.provision.usable(None, self.now).0 / 1_000_000, self.provision.held().0 / 1_000_000)
        }
    }

    #[test]
    fn a_raise_is_held_at_once_and_usable_only_when_confirmed() {
        let mut fixture = Fixture::confirmed_at(100);
        assert!(!fixture.want(100) && fixture.want(500) && !fixture.want(600));
        assert_eq!(fixture.usable_and_held(), (100, 500));
        fixture.answer(CONFIRMED);
        assert_eq!(fixture.usable_and_held(), (500, 500));
    }

    #[test]
    fn a_failed_release_stays_held_and_visible_until_the_lease_expires() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.want(0);
        fixture.answer(Answer::Failed("status 503".into()));
        assert_eq!(fixture.usable_and_held(), (0, 100));
        assert_eq!(fixture.provision.error.as_deref(), Some("controller c failed: status 503"));
        assert!(
            fixture.provision.take_call(fixture.now).is_none()
                && fixture.provision.take_call(fixture.now + TimeDelta::seconds(1)).is_some()
        );
        fixture.now += LEASE;
        fixture.want(0);
        assert_eq!(fixture.usable_and_held(), (0, 0));
    }

    #[test]
    fn what_cannot_expire_stays_held_until_its_release_is_confirmed() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.timing.never_expires = true;
        fixture.want(0);
        fixture.now += LEASE * 3;
        fixture.want(0);
        assert_eq!(fixture.usable_and_held(), (0, 100));
        fixture.answer(CONFIRMED);
        assert_eq!(fixture.usable_and_held(), (0, 0));
    }

    #[test]
    fn changes_keep_the_least_interval() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.timing.interval = TimeDelta::seconds(30);
        fixture.now += TimeDelta::seconds(29);
        assert!(!fixture.want(500) && !fixture.want(0));
        fixture.now += TimeDelta::seconds(1);
        assert!(fixture.want(500));
    }

    #[test]
    fn a_late_answer_to_a_superseded_call_changes_nothing() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.want(500);
        let raise = fixture.version;
        fixture.want(0);
        assert!(
            fixture
                .provision
                .answered(&"c".parse().unwrap(), raise, CONFIRMED, TimeDelta::zero(), fixture.now)
                .is_none()
        );
        assert_eq!(fixture.usable_and_held(), (0, 500));
    }

    #[test]
    fn after_a_refusal_the_offered_rate_is_the_limit_for_a_while() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.want(500);
        fixture
            .answer(Answer::Decided(Decision::Refused { reason: "full".into(), available_bps: Some(Rate::mbit(300)) }));
        assert_eq!(fixture.usable_and_held(), (100, 100));
        let later = fixture.now + TimeDelta::minutes(2);
        assert_eq!(
            (fixture.provision.ask_limit(fixture.now), fixture.provision.ask_limit(later)),
            (Rate::mbit(300), Rate::MAX)
        );
        assert_eq!(fixture.provision.promise_limit(TimeDelta::zero(), later), Rate::mbit(300));
    }

    #[test]
    fn a_lowering_of_unknown_outcome_is_not_undone_without_a_confirmation() {
        let mut fixture = Fixture::confirmed_at(500);
        fixture.want(100);
        fixture.version.epoch += 1;
        assert!(fixture.want(500));
        assert_eq!(fixture.usable_and_held(), (100, 500));
    }

    #[test]
    fn after_a_lease_has_lapsed_a_refusal_of_the_same_rate_counts_as_one() {
        let mut fixture = Fixture::confirmed_at(500);
        fixture.now += LEASE;
        fixture.want(500);
        fixture
            .answer(Answer::Decided(Decision::Refused { reason: "full".into(), available_bps: Some(Rate::mbit(300)) }));
        assert_eq!(fixture.provision.ask_limit(fixture.now), Rate::mbit(300));
    }

    #[test]
    fn a_lease_is_renewed_while_it_still_covers_a_whole_grant() {
        let mut fixture = Fixture::confirmed_at(100);
        fixture.now += TimeDelta::minutes(3);
        assert!(!fixture.want(100));
        fixture.now += TimeDelta::seconds(90);
        assert!(fixture.want(100));
        assert_eq!(fixture.usable_and_held(), (100, 100));
    }
}
