//! The rate that a task holds on one path.
//!
//! To raise a rate, the controllers go first and the grant follows. To lower one, the grant goes first, and the
//! controllers follow once the agent has obeyed. Until then the old rate counts as held, and no other task gets it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use spanlease_api_types::{event::EventKind, transfer::TransferPath};
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Decision, Enforcer, Steering, Version},
    path_health::{PathHealth, PathState, Transport},
};
use spanlease_planner::{FreeCapacity, PathDemand, Route};
use spanlease_protocol::grant::Grant;
use uuid::Uuid;

use super::provision::{Answer, Classifier, Lease, LeaseRequest, Provision};
use crate::{lifecycle::Lifecycle, settings::Settings, stored::stored_struct};

/// How long an agent gets to obey a lower rate. Then a controller enforces it, or else the old rate stays booked.
const OBEY_WITHIN: TimeDelta = TimeDelta::seconds(2);
/// In characters.
const LONGEST_NOTE: usize = 300;
/// What a path keeps while it is down, so that its heartbeats stay on it and find its repair.
const PROBE_RATE: Rate = Rate::MIN;
/// A raise of spare capacity by less than this part of the rate is not worth a controller's time.
const LEAST_RAISE: u64 = 100;
/// Beyond the controllers' lead time, how long a path is down before its bandwidth goes back.
const DOWN_FOR: TimeDelta = TimeDelta::milliseconds(300);

/// Only [`super::Allocations`] changes one. Others are lent it to read.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Allocation {
    pub(crate) id: Uuid,
    pub(crate) route: Route,
    /// Which of a transfer's pairs of agents it is for.
    pub(crate) pair: u8,
    /// `None` until there are agents with ports to spare.
    pub(crate) steering: Option<Steering>,
    /// The topology no longer has this route.
    pub(crate) retired: bool,
    /// Its route is shared, and what others send on it has been forecast.
    is_forecast: bool,
    /// It crosses a circuit that is not ordered for now.
    pub(crate) is_dark: bool,
    pub(crate) granted: Rate,
    pub(super) lingering: Option<Lingering>,
    /// One for each of the route's controllers, from the first time that they are asked for something.
    provisions: BTreeMap<Name, Provision>,
    /// It may carry nothing without an allocation, since it has been seen down or is a standby.
    pub(crate) needs_probe: bool,
    pub(crate) down_since: Option<Time>,
    pub(crate) health: PathHealth,
    /// Whether the destination's dialling has worked.
    pub(crate) dialled_back: bool,
    /// By earlier attempts, and by this one.
    pub(crate) delivered: (u64, u64),
}

/// A rate above the grant that the source may still be using.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct Lingering {
    rate: Rate,
    since: Time,
    /// When it lapses even if the source hears nothing.
    until: Time,
}

stored_struct! { Allocation as Allocation {
    id, route, pair, steering, retired, is_forecast, is_dark, granted, lingering, provisions, needs_probe, down_since, health,
    dialled_back, delivered
}}
stored_struct!(Lingering as Lingering { rate, since, until });

/// A path's first choice of transport is no news, unless it had to fall back on TCP.
fn transport_change(before: &PathHealth, after: &PathHealth) -> Option<String> {
    match (before.transport, after.transport) {
        (Transport::Rdma, Transport::Quic) => {
            Some(format!("QUIC: {}", after.transport_note.as_ref()?.chars().take(LONGEST_NOTE).collect::<String>()))
        }
        (Transport::Quic | Transport::Rdma, Transport::Tcp) => {
            Some(format!("TCP: {}", after.tcp_note.as_ref()?.chars().take(LONGEST_NOTE).collect::<String>()))
        }
        (Transport::Quic | Transport::Tcp, Transport::Rdma) => {
            after.rdma.and(before.transport_note.as_ref()).map(|_| "RDMA".into())
        }
        (Transport::Tcp, Transport::Quic) => before.tcp_note.as_ref().map(|_| "QUIC".into()),
        (Transport::Quic, Transport::Quic) | (Transport::Tcp, Transport::Tcp) | (Transport::Rdma, Transport::Rdma) => {
            None
        }
    }
}

impl Allocation {
    /// What should have been given back by now and has not, and when that lapses by itself.
    pub(crate) fn unreleased(&self, lead: TimeDelta, now: Time) -> Option<(Rate, Time)> {
        let by_agent = self
            .lingering
            .filter(|it| now > it.since + OBEY_WITHIN)
            .map(|it| (it.rate.saturating_sub(self.granted), it.until));
        let overdue = self.provisions.values().filter_map(|provision| provision.unreleased(lead, now)).chain(by_agent);
        overdue.filter(|(rate, _)| !rate.is_zero()).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
    }

    pub(super) fn new(id: Uuid, route: Route, pair: u8) -> Self {
        Self {
            id,
            provisions: BTreeMap::new(),
            route,
            pair,
            steering: None,
            retired: false,
            is_forecast: false,
            is_dark: false,
            granted: Rate::ZERO,
            lingering: None,
            needs_probe: false,
            down_since: None,
            health: PathHealth::default(),
            dialled_back: false,
            delivered: (0, 0),
        }
    }

    /// A new one on the same route.
    pub(super) fn for_pair(&self, id: Uuid, pair: u8) -> Self {
        Self { is_forecast: self.is_forecast, ..Self::new(id, self.route.clone(), pair) }
    }

    /// Its id begins with that.
    pub(crate) fn created_at(&self) -> Time {
        Time::from_timestamp_millis((self.id.as_u128() >> 80) as i64).unwrap_or_default()
    }

    /// What the source may be sending.
    fn in_use(&self) -> Rate {
        self.granted.max(self.lingering.map_or(Rate::ZERO, |lingering| lingering.rate))
    }

    pub(crate) fn held(&self) -> Rate {
        self.provisions.values().map(Provision::held).fold(self.in_use(), Rate::max)
    }

    /// What the network carries for it now, whether or not the agents have been told.
    pub(crate) fn in_force(&self, now: Time) -> Rate {
        self.provisions.values().map(|provision| provision.in_force(now)).min().unwrap_or(self.granted)
    }

    pub(super) fn is_steady(&self) -> bool {
        let settled = |it: &Provision| it.is_settled() && it.error().is_none() && it.held() == self.granted;
        self.lingering.is_none() && self.down_since.is_none() && self.provisions.values().all(settled)
    }

    pub(crate) fn carries_data(&self) -> bool {
        !self.granted.is_zero() && (self.granted != PROBE_RATE || self.health.state != PathState::Down)
    }

    pub(crate) fn is_down(&self, lead: TimeDelta, now: Time) -> bool {
        self.down_since.is_some_and(|since| now >= since + lead + DOWN_FOR)
    }

    /// The least that it needs, so that the agents can reach each other over it.
    pub(crate) fn probe_rate(&self, scanning: bool) -> Rate {
        match (self.needs_probe && !self.route.controllers.is_empty(), scanning && self.down_since.is_none()) {
            (false, _) => Rate::ZERO,
            (true, true) => self.route.control_rate,
            (true, false) => PROBE_RATE,
        }
    }

    /// The most that is worth giving it now.
    pub(crate) fn share_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        let own = match (!self.retired, self.is_down(lead, now)) {
            (false, _) => Rate::ZERO,
            (true, true) => self.probe_rate(false),
            (true, false) => Rate::MAX,
        };
        // A path is provisioned on all its controllers or on none, so one that stays silent sets the others back.
        let silent = self.provisions.values().filter(|it| self.provisions.len() > 1 && it.overdue(lead, now).is_some());
        let asks = self.provisions.values().map(|provision| provision.ask_limit(now));
        asks.chain(silent.map(|provision| provision.in_force(now))).fold(own, Rate::min)
    }

    pub(crate) fn is_bookable(&self) -> bool {
        !self.retired && (self.is_forecast || !self.route.is_shared())
    }

    pub(super) fn follow_forecasts(&mut self, settings: &Settings) {
        self.is_forecast = self.route.is_shared() && settings.is_bookable(&self.route);
    }

    pub(super) fn follow_circuits(&mut self, settings: &Settings, now: Time) {
        self.is_dark = self.route.hops.iter().any(|hop| settings.is_dark(&hop.link, now));
    }

    /// The most that a promise may count on.
    pub(crate) fn promise_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        let own = match self.health.usable_bps {
            _ if !self.is_bookable() || self.is_down(lead, now) => Rate::ZERO,
            Some(usable) if self.health.state == PathState::Degraded => usable,
            _ => Rate::MAX,
        };
        self.provisions.values().map(|provision| provision.promise_limit(lead, now)).fold(own, Rate::min)
    }

    pub(crate) fn controller_error(&self) -> Option<&String> {
        self.provisions.values().find_map(Provision::error)
    }

    /// Why less than usual can be promised on it.
    pub(crate) fn trouble(&self, lead: TimeDelta, now: Time) -> Option<String> {
        Some(match self.controller_error() {
            Some(error) => error.clone(),
            None if self.route.is_shared() && !self.is_forecast => "shared".into(),
            None if self.down_since.is_some() => "down".into(),
            None if self.health.state == PathState::Degraded => "degraded".into(),
            None if self.provisions.values().any(|it| it.overdue(lead, now).is_some()) => {
                "its controller has not confirmed".into()
            }
            None => return None,
        })
    }

    /// When the first of its controllers' leases ends.
    pub(crate) fn confirmed_until(&self) -> Option<Time> {
        self.provisions.values().filter_map(Provision::confirmed).map(|lease| lease.until).min()
    }

    /// No packet has come through yet, or none does any more.
    pub(crate) fn is_unanswered(&self) -> bool {
        matches!(self.health.state, PathState::Down | PathState::Connecting)
    }

    /// Once its task has `ended`, it shows no traffic.
    pub(crate) fn view(&self, ended: bool) -> TransferPath {
        let mut health = self.health.clone();
        if ended {
            (health.rate_bps, health.usable_bps, health.lanes) = (Rate::ZERO, None, 0);
        }
        TransferPath {
            allocation_id: self.id,
            pair: self.pair,
            from: None,
            to: None,
            links: self.route.links(),
            enforced_by: self.route.enforced_by,
            controllers: self.route.controllers.clone(),
            steering: self.steering,
            granted_bps: self.granted,
            held_bps: self.held(),
            delivered_bytes: self.delivered.0.saturating_add(self.delivered.1),
            controller_error: self.controller_error().cloned(),
            health,
        }
    }

    /// Until when an agent that has this grant, and hears nothing more, could go on using the present rate.
    fn usable_until(&self, issued: Option<&Grant>, now: Time) -> Time {
        let Some(grant) = issued else { return now };
        let guaranteed = grant.paths.iter().filter(|path| path.allocation == self.id && !path.guaranteed_bps.is_zero());
        let lapses = guaranteed.map(|path| path.guaranteed_until).fold(grant.spare_until, Time::max).min(grant.exp);
        if self.route.enforced_by == Enforcer::Controller { lapses.min(now + OBEY_WITHIN) } else { lapses }
    }

    /// Takes as much of `target` from `unheld` as is worth asking for now. `needed` is the guaranteed part.
    pub(super) fn next_rate(
        &self,
        demand: &PathDemand,
        (target, needed): (Rate, Rate),
        unheld: &mut FreeCapacity,
        lead: TimeDelta,
    ) -> Rate {
        let held = self.held();
        let wanted = unheld.highest_rate(demand, held, target);
        // A part of a guarantee would use up a slow controller's interval, just before the rest has been given back.
        let wanted = if !lead.is_zero() && wanted < needed.min(target) {
            wanted.min(held)
        } else if self.granted >= needed && wanted.0 < self.granted.0 + self.granted.0 / LEAST_RAISE {
            wanted.min(self.granted)
        } else {
            wanted
        };
        unheld.take(demand, held, wanted);
        wanted
    }

    /// Grants as much of `wanted` as the controllers have confirmed. If that is a lowering and `may_send` is set, the
    /// old rate stays held for as long as the `issued` grant allows it. Returns whether the granted rate has changed.
    pub(super) fn grant(&mut self, wanted: Rate, issued: Option<&Grant>, may_send: bool, now: Time) -> bool {
        for controller in self.route.controllers.iter().filter(|_| !wanted.is_zero()) {
            self.provisions.entry(controller.clone()).or_default();
        }
        let granted = self.provisions.values().map(|it| it.usable(self.steering, now)).fold(wanted, Rate::min);
        if granted < self.granted && may_send {
            let until = self.usable_until(issued, now);
            let (since, until) =
                self.lingering.map_or((now, until), |earlier| (earlier.since, earlier.until.max(until)));
            self.lingering = Some(Lingering { rate: self.in_use(), since, until });
        }
        self.lingering.take_if(|lingering| lingering.until <= now);
        std::mem::replace(&mut self.granted, granted) != granted
    }

    /// Records the calls that bring the controllers to `wanted`, or to what the source may still be sending.
    pub(super) fn ask_controllers(
        &mut self,
        wanted: Rate,
        (preference, until): (Option<u8>, Option<Time>),
        settings: &Settings,
        last: &mut Version,
        now: Time,
    ) {
        let classifier = Classifier { steering: self.steering, preference };
        let request = LeaseRequest { rate: wanted.max(self.in_use()), classifier, until };
        for (controller, provision) in &mut self.provisions {
            let next = Version { sequence: last.sequence + 1, ..*last };
            if provision.want(request, settings.timing(controller), next, now) {
                *last = next;
            }
        }
    }

    /// The calls that are due, each with its controller.
    pub(super) fn take_calls(&mut self, now: Time) -> Vec<(Name, Lease)> {
        self.provisions
            .iter_mut()
            .filter_map(|(name, it)| it.take_call(now).map(|lease| (name.clone(), lease)))
            .collect()
    }

    /// Returns the event to raise if the answer brings a new error. `can_use` judges a steering that it has changed.
    pub(super) fn on_answer(
        &mut self,
        controller: &Name,
        (version, answer): (Version, Answer),
        can_use: impl Fn(&Steering) -> bool,
        lead: TimeDelta,
        now: Time,
    ) -> Option<(EventKind, String)> {
        let provision = self.provisions.get_mut(controller)?;
        let (kind, answer) = match answer {
            Answer::Decided(Decision::Confirmed { steering: Some(steering), .. }) if !can_use(&steering) => {
                let cause = "its steering mixes address families, or is outside the agents' ports or the DSCP range";
                (EventKind::ControllerFailed, Answer::Failed(cause.into()))
            }
            Answer::Decided(Decision::Refused { .. }) => (EventKind::ControllerRefused, answer),
            _ => (EventKind::ControllerFailed, answer),
        };
        let steers = matches!(answer, Answer::Decided(Decision::Confirmed { steering: Some(_), .. }));
        let earlier = provision.error().cloned();
        let confirmed = provision.answered(controller, version, answer, lead, now);
        self.steering = confirmed.filter(|_| steers).and_then(|lease| lease.classifier.steering).or(self.steering);
        let error = provision.error().filter(|error| Some(*error) != earlier.as_ref())?;
        Some((kind, format!("{}: {error}", self.route.label())))
    }

    /// Whether every controller has said that it gives TCP the path too.
    pub(crate) fn steers_tcp(&self) -> bool {
        self.provisions.values().all(Provision::steers_tcp)
    }

    /// `None` unless the controller may be holding it. Then its version, if no call is under way.
    pub(super) fn holding(&self, controller: &Name) -> Option<Option<Version>> {
        let provision = self.provisions.get(controller).filter(|it| !it.held().is_zero())?;
        Some(provision.confirmed().filter(|_| provision.is_settled()).map(|lease| lease.version))
    }

    pub(super) fn confirmed_rate(&self, controller: &Name, now: Time) -> Option<Rate> {
        let lease = self.provisions.get(controller).filter(|it| !it.held().is_zero()).and_then(Provision::confirmed);
        lease.filter(|it| now < it.until).map(|it| it.rate)
    }

    /// A controller lists something else than it has confirmed, and is asked again. Returns how they differ.
    pub(super) fn on_drift(
        &mut self,
        controller: &Name,
        found: Option<&controller::Allocation>,
        now: Time,
    ) -> &'static str {
        let wanted = self.confirmed_rate(controller, now);
        let (rate, until) = found.map_or((Rate::ZERO, now), |it| (it.forward_bps.clamp(Rate(1), Rate::MAX), it.until));
        self.route.controllers.iter().for_each(|name| _ = self.provisions.entry(name.clone()).or_default());
        self.provisions.entry(controller.clone()).or_default().drifted(rate, until);
        if wanted.is_some() { "no longer holds what it confirmed" } else { "holds what was not asked for" }
    }

    pub(super) fn on_health(&mut self, health: &PathHealth, lifecycle: &mut Lifecycle, now: Time) {
        if self.is_dark && health.state == PathState::Down {
            return (self.health, self.down_since) = (PathHealth::default(), None);
        }
        let (before, state) = (self.health.state, health.state);
        if state != before
            && !matches!((before, state), (PathState::Connecting, PathState::Up) | (_, PathState::Connecting))
        {
            lifecycle.note(EventKind::PathChanged, format!("{} is {state}", self.route.label()), now);
        }
        if let Some(change) = transport_change(&self.health, health) {
            lifecycle.note(EventKind::PathChanged, format!("{} moved to {change}", self.route.label()), now);
        }
        self.health = health.clone();
        self.needs_probe |= state == PathState::Down;
        self.down_since = (state == PathState::Down).then(|| self.down_since.unwrap_or(now));
    }
}
