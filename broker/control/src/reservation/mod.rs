//! A reservation: a fixed rate for a window, between each of some pairs of endpoints. Each pair is a leg, and the legs
//! are admitted and changed all or none.
//!
//! It is stored as one record with its legs and services, so a crash never leaves a part of a change.

mod alternatives;
mod lease;
mod leg;
mod services;
mod stored;
mod view;

use std::collections::BTreeMap;

use ipnet::IpNet;
use rand::Rng;
use rust_decimal::Decimal;
use spanlease_api_types::{
    event::EventKind,
    reservation::{self as api, Purpose},
    state::State,
    tariff::Price,
};
use spanlease_model::{
    Name, Rate, Secret, Time,
    gateway::Hello,
    labels::Labels,
    problem::{Code, Failure},
    refusal::Refusal,
};
use spanlease_planner::{PairRequest, new_id};
use spanlease_protocol::grant::{ServiceSpec, Side};
use uuid::Uuid;

pub(crate) use self::leg::{Leg, NOT_IN_FORCE};
use self::{lease::Lease, services::Services};
pub use self::{leg::LegSpec, services::ServiceTerms};
use crate::{
    agents::AgentState,
    context::PlanContext,
    header::{End, Header, Renaming, TenantRef},
    lifecycle::{Action, Lifecycle, timestamp},
    task::{Booked, Reconcile},
    transfer::ReservationOffer,
};

#[derive(Clone, Debug, PartialEq)]
pub struct Reservation {
    id: Uuid,
    tenant: TenantRef,
    created_at: Time,
    endpoints: Vec<Name>,
    /// What each pair gets, apart from its prefixes.
    terms: LegSpec,
    prefixes: BTreeMap<Name, Vec<IpNet>>,
    purpose: Option<Purpose>,
    labels: Labels,
    dry_run: bool,
    lifecycle: Lifecycle,
    finished_at: Option<Time>,
    price: Option<Price>,
    refusal: Option<Refusal>,
    legs: Vec<Leg>,
    services: Services,
    release: Option<PendingRelease>,
    lease: Option<Lease>,
}

/// A release that waits for the reservation's copies.
#[derive(Clone, Debug, PartialEq)]
struct PendingRelease {
    asked_by: String,
    /// The oldest of them.
    waits_for: Uuid,
}

impl PendingRelease {
    fn notice(&self) -> String {
        format!("it is released once its copies have ended, and waits for transfer {}", self.waits_for)
    }
}

fn in_hundredths(amount: Decimal) -> Decimal {
    let mut amount = amount.max(Decimal::ZERO);
    amount.rescale(2);
    amount
}

/// What can be read of it.
impl Reservation {
    pub fn tenant(&self) -> &TenantRef {
        &self.tenant
    }

    pub fn endpoints(&self) -> &[Name] {
        &self.endpoints
    }

    pub(crate) fn labels(&self) -> &Labels {
        &self.labels
    }

    pub fn terms(&self) -> &LegSpec {
        &self.terms
    }

    pub fn state(&self) -> State {
        self.lifecycle.state()
    }

    /// Who has asked for a release that waits for its copies.
    pub fn releasing_for(&self) -> Option<&str> {
        self.release.as_ref().map(|release| release.asked_by.as_str())
    }

    /// The ends to which a renewal should try to extend it, the latest first.
    pub fn later_ends(&self, now: Time) -> Vec<Time> {
        self.lease_in_force().map_or(Vec::new(), |lease| lease.later_ends(&self.terms, now))
    }

    pub(crate) fn lapses_at(&self) -> Option<Time> {
        self.lease_in_force().map(|lease| lease.lapses_at)
    }

    /// One that has been released waits for its copies, whether or not anybody is there.
    fn lease_in_force(&self) -> Option<&Lease> {
        self.lease.as_ref().filter(|_| self.release.is_none() && !self.lifecycle.is_final())
    }

    /// Whether it is the token of one of its shares.
    pub fn is_opened_by(&self, token: &Secret) -> bool {
        self.services.have_token(token)
    }

    /// The grant of the leg between two endpoints, either way round, or why there is none.
    pub fn grant_between(&self, a: &Name, b: &Name) -> Result<Uuid, String> {
        let joins = |leg: &&Leg| [[a, b], [b, a]].contains(&leg.header().ends().map(|end| &end.name));
        self.legs.iter().find(joins).map(|leg| leg.task().grant_id(0)).ok_or_else(|| match a == b {
            true => format!("the same endpoint, {a}, is given twice"),
            false => format!("the reservation has no pair that joins {a} and {b}"),
        })
    }

    /// Has `check` judge each agent's part in a new service. Until the reservation begins, an agent may be away.
    pub fn check_agents(
        &self,
        terms: &ServiceTerms,
        agents: &[AgentState],
        check: impl Fn(&ServiceSpec, Side, &Hello) -> Result<(), Failure>,
        now: Time,
    ) -> Result<(), Failure> {
        for (leg, spec) in self.legs.iter().filter_map(|leg| Some((leg, terms.spec_for(leg)?))) {
            for (index, side) in [Side::Source, Side::Destination].into_iter().enumerate() {
                let end = &leg.header().ends()[index].name;
                match leg.agent_at(index, agents, now) {
                    Ok(hello) => check(&spec, side, &hello)
                        .map_err(|lack| Failure::new(lack.code, format!("at {end}, {}", lack.detail)))?,
                    Err(away) if now >= self.terms.start => return Err(away),
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    pub(crate) fn id(&self) -> Uuid {
        self.id
    }

    pub(crate) fn is_dry_run(&self) -> bool {
        self.dry_run
    }

    pub(crate) fn lifecycle(&self) -> &Lifecycle {
        &self.lifecycle
    }

    pub(crate) fn legs(&self) -> &[Leg] {
        &self.legs
    }

    pub(crate) fn has_prefixes(&self) -> bool {
        !self.prefixes.is_empty()
    }

    /// Whether some packet would belong to both.
    pub(crate) fn collides_with(&self, other: &Self) -> bool {
        self.legs.iter().any(|own| other.legs.iter().any(|leg| own.spec().collides_with(leg.spec())))
    }

    /// What the leg with this grant offers a transfer from `source`. `None` once it has ended.
    pub(crate) fn offer(&self, grant: Uuid, source: &End, now: Time) -> Option<ReservationOffer> {
        let leg = self.legs.iter().find(|leg| leg.is_booked() && leg.task().grant_id(0) == grant)?;
        Some(leg.offer(source, now))
    }

    pub(crate) fn risk(&self) -> Option<String> {
        self.legs.iter().find_map(|leg| Some(format!("{}: {}", leg.header().label(), leg.task().guarantee.risk()?)))
    }

    /// What its window costs from `now` on, at the present rate and the price that it was admitted at.
    fn cost_of_rest(&self, now: Time) -> Option<Decimal> {
        let (LegSpec { rate, start, end, protect, .. }, leg) = (&self.terms, self.legs.first()?);
        let left = Decimal::from((*end - now.clamp(*start, *end)).num_milliseconds()) / Decimal::from(3_600_000);
        let gbps =
            Decimal::from(rate.0) / Decimal::from(1_000_000_000) * Decimal::from(self.legs.len() << u8::from(*protect));
        leg.task().meter().price()?.amount.checked_mul(gbps)?.checked_mul(left)
    }

    /// The part of its price that is for the time before `now`.
    fn price_so_far(&self, now: Time) -> Option<Price> {
        let price = self.price.clone()?;
        let spent = if now <= self.terms.start { Decimal::ZERO } else { price.amount - self.cost_of_rest(now)? };
        Some(Price { amount: in_hundredths(spent), ..price })
    }

    fn requests(&self, context: &mut PlanContext, now: Time) -> Vec<PairRequest> {
        self.legs.iter().map(|leg| leg.request(context, now)).collect()
    }

    fn summary(&self) -> String {
        let LegSpec { rate, burst, start, end, .. } = self.terms;
        let burst = burst.map_or("no burst".into(), |burst| format!("bursts to {burst}"));
        format!("{rate} each way, with {burst}, from {} to {}", timestamp(start), timestamp(end))
    }
}

/// Every change to it.
impl Reservation {
    pub(crate) fn new(
        (id, tenant): (Uuid, TenantRef),
        request: &api::NewReservation,
        terms: LegSpec,
        pairs: Vec<[End; 2]>,
        rng: &mut impl Rng,
        now: Time,
    ) -> Self {
        let leg = |ends: [End; 2]| {
            let [source, destination] = ends.each_ref().map(|end| request.prefixes.get(&end.name).cloned());
            let spec = LegSpec { prefixes: source.zip(destination).map(Into::into), ..terms.clone() };
            Leg::new(Header::new(new_id(now, rng), tenant.clone(), false, ends, now), spec, rng)
        };
        Self {
            id,
            legs: pairs.into_iter().map(leg).collect(),
            tenant,
            created_at: now,
            endpoints: request.endpoints.iter().map(|endpoint| endpoint.name.clone()).collect(),
            terms,
            prefixes: request.prefixes.clone(),
            purpose: request.purpose,
            labels: request.labels.clone(),
            dry_run: request.dry_run,
            lifecycle: Lifecycle::new(State::Scheduled),
            finished_at: None,
            price: None,
            refusal: None,
            services: Services::default(),
            release: None,
            lease: request.lease_s.map(|lasts_s| Lease::new(lasts_s, request.extend_s, now)),
        }
    }

    pub(crate) fn rename_tenant(&mut self, renaming: &Renaming) {
        self.tenant.rename(renaming);
    }

    /// For its events, and for the step, which drives each leg by itself.
    pub(crate) fn parts_mut(&mut self) -> (&mut Lifecycle, &mut [Leg]) {
        (&mut self.lifecycle, &mut self.legs)
    }

    fn end(&mut self, state: State, message: impl Into<String>, now: Time) {
        if !self.lifecycle.is_final() {
            self.services.close_all(self.terms.end, &mut self.legs, &mut self.lifecycle, now);
            (self.finished_at, self.release) = (Some(now), None);
            if !self.dry_run {
                self.price = self.price_so_far(now).or(self.price.take());
            }
            self.legs.iter_mut().for_each(|leg| leg.stop(now));
            self.lifecycle.enter(state, message, now);
        }
    }

    /// The legs must have no entries in the calendar.
    fn book(&mut self, is_change: bool, context: &mut PlanContext, now: Time) -> Result<(), Refusal> {
        let requests = self.requests(context, now);
        let placements = context.reserve(&requests, now);
        let placements = placements.map_err(|index| alternatives::explain(self, index, is_change, context, now))?;
        self.legs.iter_mut().zip(placements).for_each(|(leg, placement)| leg.on_admitted(placement, context, now));
        let LegSpec { rate, start, end, protect, .. } = self.terms;
        let (seconds, paths) = ((end - start).num_seconds() as u64, self.legs.len() << u8::from(protect));
        self.price = context.settings.tariff(self.tenant.id).map(|tariff| tariff.of_reservation(rate, seconds, paths));
        Ok(())
    }

    /// Admits or refuses a new one.
    pub(crate) fn decide(&mut self, context: &mut PlanContext, now: Time) {
        let names: Vec<&str> = self.endpoints.iter().map(Name::as_str).collect();
        self.lifecycle.note(EventKind::Submitted, format!("between {}", names.join(", ")), now);
        match self.book(false, context, now) {
            Ok(()) if self.dry_run => self.end(State::Succeeded, "it would be admitted; nothing was booked", now),
            Ok(()) => self.lifecycle.note(EventKind::Admitted, self.summary(), now),
            Err(refusal) => self.refuse(refusal, now),
        }
    }

    pub(crate) fn refuse(&mut self, refusal: Refusal, now: Time) {
        self.end(State::Refused, refusal.detail.clone(), now);
        (self.price, self.refusal) = (None, Some(refusal));
    }

    /// Gives it another rate or window. After an error, it and the calendar must both be rolled back.
    pub(crate) fn amend(&mut self, terms: LegSpec, context: &mut PlanContext, now: Time) -> Result<(), Refusal> {
        let (was_at_risk, so_far) = (self.risk().is_some(), self.price_so_far(now).filter(|_| now > self.terms.start));
        self.legs.iter_mut().for_each(|leg| leg.amend(&terms, context, now));
        self.terms = terms;
        self.book(true, context, now)?;
        if let Some(((so_far, rest), price)) = so_far.zip(self.cost_of_rest(now)).zip(self.price.as_mut())
            && so_far.currency == price.currency
        {
            price.amount = in_hundredths(so_far.amount.saturating_add(rest));
        }
        self.lifecycle.note(EventKind::Changed, self.summary(), now);
        if was_at_risk {
            self.lifecycle.note(EventKind::OnTrack, "the promise is guaranteed again", now);
        }
        Ok(())
    }

    /// Asking twice changes nothing. While it is paused its booking stays, and its rate is spare capacity for others.
    pub(crate) fn act(&mut self, action: Action, who: &str, now: Time) {
        match action {
            Action::Cancel => self.end(State::Cancelled, format!("cancelled by {who}"), now),
            Action::Release | Action::ForceRelease => {
                self.end(State::Succeeded, format!("released early by {who}"), now)
            }
            Action::Pause | Action::Resume => {
                self.legs.iter_mut().for_each(|leg| leg.set_paused(action == Action::Pause));
                if action == Action::Pause {
                    self.lifecycle.enter(State::Paused, "paused on request; its booking stays", now);
                } else if self.state() == State::Paused {
                    self.lifecycle.enter(State::Scheduled, "resumed", now);
                }
            }
        }
    }

    pub(crate) fn release_after(&mut self, waits_for: Uuid, who: &str, now: Time) {
        let release = PendingRelease { asked_by: who.into(), waits_for };
        if self.release.is_none() {
            self.lifecycle.note(EventKind::Changed, release.notice(), now);
        }
        self.release = Some(release);
    }

    pub(crate) fn add_service(
        &mut self,
        id: Uuid,
        terms: ServiceTerms,
        by_operator: bool,
        now: Time,
    ) -> Result<(), Failure> {
        self.services.add((id, terms, by_operator), &mut self.legs, &mut self.lifecycle, now)
    }

    pub(crate) fn close_service(&mut self, id: Uuid, now: Time) {
        self.services.close(id, &mut self.legs, &mut self.lifecycle, now);
    }

    /// A controller has measured one of its allocations.
    pub(crate) fn on_usage(&mut self, controller: &Name, allocation: Uuid, rate: Rate, now: Time) {
        for leg in &mut self.legs {
            if leg.task().allocations.iter().any(|it| it.id == allocation && it.route.controllers.contains(controller))
            {
                leg.on_usage(rate, now);
            }
        }
    }

    pub(crate) fn renew(&mut self, now: Time) -> Result<(), Failure> {
        let unleased = || Failure::new(Code::InvalidRequest, "it was made without `lease_s`, and needs no renewing");
        self.lease.as_mut().map(|lease| lease.renew(now)).ok_or_else(unleased)
    }

    pub(crate) fn on_no_room_to_extend(&mut self, now: Time) {
        if let Some(notice) = self.lease.as_mut().and_then(|lease| lease.on_no_room(self.terms.end)) {
            self.lifecycle.note(EventKind::Changed, notice, now);
        }
    }

    pub(crate) fn watch_window(&mut self, leading_since: Time, now: Time) {
        if now >= self.terms.end {
            self.end(State::Succeeded, "its window has ended", now);
        } else if let Some(lease) = self.lease_in_force().filter(|lease| lease.has_lapsed(leading_since, now)) {
            self.end(State::Cancelled, format!("its lease has lapsed, with no renewal for {} s", lease.lasts_s), now);
        }
    }

    /// Takes over the legs' events, and derives its state, its services' and its meters from theirs. Call this after
    /// each change, before it is stored.
    pub(crate) fn follow_legs(&mut self, now: Time) {
        for leg in &mut self.legs {
            for event in leg.take_events() {
                self.lifecycle.note(event.kind, format!("{}: {}", leg.header().label(), event.message), event.at);
            }
        }
        if self.state() == State::Scheduled && self.legs.iter().all(|leg| leg.is_in_force(now)) {
            self.lifecycle.enter(State::Running, "bandwidth is in force", now);
        }
        self.services.follow((self.terms.start, self.terms.end), &mut self.legs, &mut self.lifecycle, now);
        let holds = !self.lifecycle.is_final() && (self.state() != State::Scheduled || now >= self.terms.start);
        self.legs.iter_mut().for_each(|leg| leg.update_meter(holds, now));
    }
}
