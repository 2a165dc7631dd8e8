//! A reservation: its pairs are admitted and changed all or none.

use std::collections::BTreeMap;

use ipnet::IpNet;
use rand::Rng;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{
    event::{Event, EventKind},
    reservation::{self as api, Purpose},
    state::State,
    tariff::{Price, Tariff},
};
use spanlease_model::{Name, Time, refusal::Refusal};
use spanlease_planner::{self as planner, PairRequest};
use uuid::Uuid;

use super::services::Service;
use crate::{
    context::PlanContext,
    task::{End, Kind, LegSpec, Task, TenantRef, timestamp},
};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub id: Uuid,
    pub tenant: TenantRef,
    pub created_at: Time,
    pub endpoints: Vec<Name>,
    /// What each pair gets, apart from its prefixes.
    pub terms: LegSpec,
    pub prefixes: BTreeMap<Name, Vec<IpNet>>,
    pub purpose: Option<Purpose>,
    pub dry_run: bool,
    pub state: State,
    pub finished_at: Option<Time>,
    pub price: Option<Price>,
    pub refusal: Option<Refusal>,
    pub legs: Vec<Task>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub(super) services: Vec<Service>,
    /// The end that its services' users have been warned of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) warned_of: Option<Time>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<PendingRelease>,
    #[serde(skip)]
    pub events: Vec<Event>,
}

/// A release that waits for the reservation's copies.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PendingRelease {
    pub asked_by: String,
    /// The oldest of them.
    waits_for: Uuid,
}

impl PendingRelease {
    fn notice(&self) -> String {
        format!("it is released once its copies have ended, and waits for transfer {}", self.waits_for)
    }
}

impl Reservation {
    pub fn new(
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
            Task::new(planner::new_id(now, rng), (tenant.clone(), false), ends, Kind::Leg(spec), rng, now)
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
            dry_run: request.dry_run,
            state: State::Scheduled,
            finished_at: None,
            price: None,
            refusal: None,
            services: Vec::new(),
            warned_of: None,
            release: None,
            events: Vec::new(),
        }
    }

    /// The leg between two endpoints, either way round, or why there is none.
    pub fn pair(&self, a: &Name, b: &Name) -> Result<&Task, String> {
        let joins = |leg: &&Task| [[a, b], [b, a]].contains(&[&leg.source.name, &leg.destination.name]);
        self.legs.iter().find(joins).ok_or_else(|| match a == b {
            true => format!("the same endpoint, {a}, is given twice"),
            false => format!("the reservation has no pair that joins {a} and {b}"),
        })
    }

    pub(super) fn note(&mut self, kind: EventKind, message: String, now: Time) {
        self.events.push(Event { id: 0, at: now, kind, state: self.state, message });
    }

    /// The one place where the state changes. A final state stays.
    pub(super) fn enter(&mut self, state: State, message: String, now: Time) {
        if self.state.is_final() || state == self.state {
            return;
        }
        if state.is_final() {
            self.end_services(now);
        }
        self.state = state;
        if state.is_final() {
            (self.finished_at, self.release) = (Some(now), None);
            // However it ends, its agents may still be sending, and have to be told to stop.
            self.legs.iter_mut().for_each(|leg| leg.enter(State::Cancelled, "", now));
        }
        self.note(EventKind::StateChanged, message, now);
    }

    fn summary(&self) -> String {
        let LegSpec { rate, burst, start, end, .. } = self.terms;
        let burst = burst.map_or("no burst".into(), |burst| format!("bursts to {burst}"));
        format!("{rate} each way, with {burst}, from {} to {}", timestamp(start), timestamp(end))
    }

    pub(super) fn needs(&self, context: &mut PlanContext, now: Time) -> Vec<PairRequest> {
        self.legs.iter().filter_map(|leg| leg.need(context, now)).collect()
    }

    /// The legs must have no entries in the calendar.
    fn book(&mut self, is_change: bool, context: &mut PlanContext, now: Time) -> Result<(), Refusal> {
        let needs = self.needs(context, now);
        let placements =
            planner::reserve(&mut context.calendar, &mut context.route_table, &needs, &mut context.rng, now);
        let placements = placements.map_err(|index| self.explain(index, is_change, context, now))?;
        for (leg, placement) in self.legs.iter_mut().zip(placements) {
            leg.settle_on(placement);
            (leg.settings_revision, leg.status.risk) = (context.settings.revision, None);
            leg.book(context, now);
            leg.meter.price = context.settings.tariff(self.tenant.id).map(Tariff::per_gbps_hour);
        }
        let LegSpec { rate, start, end, protect, .. } = self.terms;
        let (seconds, paths) = ((end - start).num_seconds() as u64, self.legs.len() << u8::from(protect));
        self.price = context.settings.tariff(self.tenant.id).map(|tariff| tariff.of_reservation(rate, seconds, paths));
        Ok(())
    }

    pub fn decide(&mut self, context: &mut PlanContext, now: Time) {
        let names: Vec<&str> = self.endpoints.iter().map(Name::as_str).collect();
        self.note(EventKind::Submitted, format!("between {}", names.join(", ")), now);
        match self.book(false, context, now) {
            Ok(()) if self.dry_run => {
                self.enter(State::Succeeded, "it would be admitted; nothing was booked".into(), now)
            }
            Ok(()) => self.note(EventKind::Admitted, self.summary(), now),
            Err(refusal) => {
                self.enter(State::Refused, refusal.detail.clone(), now);
                self.refusal = Some(refusal);
            }
        }
    }

    /// Gives it another rate or window. After an error, the reservation and the calendar must both be rolled back.
    pub fn amend(&mut self, terms: LegSpec, context: &mut PlanContext, now: Time) -> Result<(), Refusal> {
        let was_at_risk = self.risk().is_some();
        for leg in &mut self.legs {
            leg.follow_topology(context, now);
            context.calendar.remove(leg.id);
            leg.kind = Kind::Leg(LegSpec { prefixes: leg.leg().and_then(|it| it.prefixes.clone()), ..terms.clone() });
        }
        self.terms = terms;
        self.book(true, context, now)?;
        self.note(EventKind::Changed, self.summary(), now);
        if was_at_risk {
            self.note(EventKind::OnTrack, "the promise is guaranteed again".into(), now);
        }
        Ok(())
    }

    /// While it is paused its booking stays, and its rate is spare capacity for others.
    pub(super) fn hold_back(&mut self, paused: bool, now: Time) {
        self.legs.iter_mut().for_each(|leg| leg.status.held_back = paused);
        if paused {
            self.enter(State::Paused, "paused on request; its booking stays".into(), now);
        } else if self.state == State::Paused {
            self.enter(State::Scheduled, "resumed".into(), now);
        }
    }

    pub fn release_after(&mut self, waits_for: Uuid, who: &str, now: Time) {
        let release = PendingRelease { asked_by: who.into(), waits_for };
        if self.release.is_none() {
            self.note(EventKind::Changed, release.notice(), now);
        }
        self.release = Some(release);
    }

    pub fn watch_window(&mut self, now: Time) {
        if now >= self.terms.end {
            self.enter(State::Succeeded, "its window has ended".into(), now);
        }
    }

    /// Takes over the legs' events, and derives the state from theirs.
    pub(super) fn follow_legs(&mut self, now: Time) {
        for leg in &mut self.legs {
            for event in
                std::mem::take(&mut leg.events).into_iter().filter(|event| event.kind != EventKind::StateChanged)
            {
                self.events.push(Event {
                    state: self.state,
                    message: format!("{}: {}", leg.label(), event.message),
                    ..event
                });
            }
        }
        if self.state == State::Scheduled && self.legs.iter().all(|leg| leg.is_in_force(now)) {
            self.enter(State::Running, "bandwidth is in force".into(), now);
        }
        self.follow_services(now);
        for leg in &mut self.legs {
            let early = self.state == State::Scheduled && now >= leg.start();
            leg.meter_leg(early || matches!(self.state, State::Running | State::Paused), now);
        }
    }

    pub(super) fn risk(&self) -> Option<String> {
        self.legs.iter().find_map(|leg| Some(format!("{}: {}", leg.label(), leg.status.risk.as_ref()?)))
    }

    pub(super) fn view(&self, for_operator: bool, now: Time) -> api::Reservation {
        let LegSpec { rate, burst, start, end, max_rtt_us, protect, dscp, .. } = self.terms;
        let notice = || self.legs.iter().find_map(|leg| Some(format!("{}: {}", leg.label(), leg.notice()?)));
        api::Reservation {
            id: self.id,
            tenant: self.tenant.name.clone(),
            state: self.state,
            at_risk: self.risk().is_some(),
            releasing: self.release.is_some(),
            dry_run: self.dry_run,
            purpose: self.purpose,
            endpoints: self.endpoints.clone(),
            rate_bps: rate,
            burst_bps: burst,
            created_at: self.created_at,
            start,
            end,
            finished_at: self.finished_at,
            max_rtt_us,
            protect,
            prefixes: self.prefixes.clone(),
            dscp,
            price: self.price.clone(),
            notice: self.risk().or(self.release.as_ref().map(PendingRelease::notice)).or_else(notice),
            refusal: self.refusal.clone(),
            pairs: self.legs.iter().filter_map(|leg| leg.as_pair(now)).collect(),
            services: self.services.iter().map(|service| service.view(self.id, for_operator)).collect(),
        }
    }
}
