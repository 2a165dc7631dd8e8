//! A task's hold on one path.
//!
//! To raise a rate, the controllers go first and the grant follows. To lower one, the grant goes first, and the
//! controllers follow once the agent has obeyed. Until then the old rate counts as held, and no other task gets it.

use std::collections::BTreeMap;

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{event::EventKind, state::State};
use spanlease_model::rates::reverse_of;
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Decision, Steering, Version},
    path_health::{PathHealth, PathState},
};
use spanlease_planner::{Claim, FreeCapacity, Route};
use uuid::Uuid;

use super::{
    Answer, Task, is_default,
    pairing::OBEY_WITHIN,
    provision::{Aim, Provision, Wish},
};
use crate::context::Settings;

/// What a path keeps while it is down, so that its heartbeats stay on it and find its repair.
const PROBE_RATE: Rate = Rate::MIN;
/// A raise of spare capacity by less than this part of the rate is not worth a controller's time.
const TRIFLE: u64 = 100;
/// Beyond the controllers' lead time, how long a path is down before its bandwidth goes back.
const DOWN_FOR: TimeDelta = TimeDelta::milliseconds(300);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Allocation {
    pub id: Uuid,
    pub route: Route,
    /// Which of a transfer's pairs of agents it is for.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pair: u8,
    /// `None` until there are agents with ports to spare.
    pub steering: Option<Steering>,
    /// The topology no longer has this route.
    pub retired: bool,
    pub granted: Rate,
    pub lingering: Option<Lingering>,
    /// One for each of the route's controllers, from the first time that they are asked for something.
    pub provisions: BTreeMap<Name, Provision>,
    /// It may carry nothing without an allocation, since it has been seen down or is a standby.
    pub needs_probe: bool,
    pub down_since: Option<Time>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub health: PathHealth,
    /// Whether the destination's dialling has worked.
    pub dialled_back: bool,
    /// By earlier attempts, and by this one.
    pub delivered: (u64, u64),
}

/// A rate above the grant that the source may still be using.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lingering {
    rate: Rate,
    since: Time,
    /// When it lapses even if the source hears nothing.
    until: Time,
}

impl Allocation {
    /// What should have been given back by now and has not, and when that lapses by itself.
    pub fn unreleased(&self, lead: TimeDelta, now: Time) -> Option<(Rate, Time)> {
        let by_agent = self
            .lingering
            .filter(|it| now > it.since + OBEY_WITHIN)
            .map(|it| (it.rate.saturating_sub(self.granted), it.until));
        let overdue = self.provisions.values().filter_map(|provision| provision.unreleased(lead, now)).chain(by_agent);
        overdue.filter(|(rate, _)| !rate.is_zero()).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
    }

    pub(super) fn new(id: Uuid, route: Route) -> Self {
        Self {
            id,
            provisions: BTreeMap::new(),
            route,
            pair: 0,
            steering: None,
            retired: false,
            granted: Rate::ZERO,
            lingering: None,
            needs_probe: false,
            down_since: None,
            health: PathHealth::default(),
            dialled_back: false,
            delivered: (0, 0),
        }
    }

    /// What the source may be sending.
    fn in_use(&self) -> Rate {
        self.granted.max(self.lingering.map_or(Rate::ZERO, |lingering| lingering.rate))
    }

    pub fn held(&self) -> Rate {
        self.provisions.values().map(Provision::held).fold(self.in_use(), Rate::max)
    }

    /// What the network carries for it now, whether or not the agents have been told.
    pub fn in_force(&self, now: Time) -> Rate {
        self.provisions.values().map(|provision| provision.in_force(now)).min().unwrap_or(self.granted)
    }

    pub fn carries_data(&self) -> bool {
        !self.granted.is_zero() && (self.granted != PROBE_RATE || self.health.state != PathState::Down)
    }

    pub fn is_down(&self, lead: TimeDelta, now: Time) -> bool {
        self.down_since.is_some_and(|since| now >= since + lead + DOWN_FOR)
    }

    /// The least that it needs, so that the agents can reach each other over it.
    pub fn probe_rate(&self, scanning: bool) -> Rate {
        match (self.needs_probe && !self.route.controllers.is_empty(), scanning && self.down_since.is_none()) {
            (false, _) => Rate::ZERO,
            (true, true) => self.route.control_rate,
            (true, false) => PROBE_RATE,
        }
    }

    /// The most that is worth giving it now.
    pub fn share_limit(&self, lead: TimeDelta, now: Time) -> Rate {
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

    /// The most that a promise may count on.
    pub fn promise_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        let own = match self.health.usable_bps {
            _ if self.retired || self.route.is_shared() || self.is_down(lead, now) => Rate::ZERO,
            Some(usable) if self.health.state == PathState::Degraded => usable,
            _ => Rate::MAX,
        };
        self.provisions.values().map(|provision| provision.promise_limit(lead, now)).fold(own, Rate::min)
    }

    pub fn controller_error(&self) -> Option<&String> {
        self.provisions.values().find_map(|provision| provision.error.as_ref())
    }

    /// Why less than usual can be promised on it.
    pub fn trouble(&self, lead: TimeDelta, now: Time) -> Option<String> {
        Some(match self.controller_error() {
            Some(error) => error.clone(),
            None if self.route.is_shared() => "shared".into(),
            None if self.down_since.is_some() => "down".into(),
            None if self.health.state == PathState::Degraded => "degraded".into(),
            None if self.provisions.values().any(|it| it.overdue(lead, now).is_some()) => {
                "its controller has not confirmed".into()
            }
            None => return None,
        })
    }

    /// When the first of its controllers' leases ends.
    pub fn confirmed_until(&self) -> Option<Time> {
        self.provisions.values().filter_map(Provision::confirmed).map(|lease| lease.until).min()
    }
}

impl Task {
    /// Moves each allocation one step toward its target. `unheld` is what no task holds of each link.
    pub fn converge(
        &mut self,
        (claim, targets): (&Claim, &[Rate]),
        unheld: &mut FreeCapacity,
        settings: &Settings,
        epoch: u64,
        now: Time,
    ) {
        let (lead, until) = (self.lead(settings), self.leg().map(|leg| leg.lease_end()));
        for (index, way) in claim.paths.iter().enumerate() {
            let aim = Aim { steering: self.allocations[index].steering, preference: self.preference(index, lead, now) };
            let allocation = &mut self.allocations[index];
            let held = allocation.held();
            let (wanted, needed) =
                (unheld.highest_rate(way, held, targets[index]), claim.due[index].max(claim.next[index]));
            let trifling =
                allocation.granted >= needed && wanted.0 < allocation.granted.0 + allocation.granted.0 / TRIFLE;
            // A part of a guarantee would use up a slow controller's turn, just before the rest has been given back.
            let premature = !lead.is_zero() && wanted < needed.min(targets[index]);
            let wanted = if premature {
                wanted.min(held)
            } else if trifling {
                wanted.min(allocation.granted)
            } else {
                wanted
            };
            unheld.take(way, held, wanted);

            for controller in allocation.route.controllers.iter().filter(|_| !wanted.is_zero()) {
                allocation.provisions.entry(controller.clone()).or_default();
            }
            let granted = allocation
                .provisions
                .values()
                .map(|provision| provision.usable(aim.steering, now))
                .fold(wanted, Rate::min);
            let before = allocation.granted;
            // A destination that has finished has nothing more coming, so there is no need to wait for the source.
            if granted < before && !matches!(self.status.state, State::Succeeded | State::Partial) {
                let until = self.pairing.usable_until(allocation, now);
                let (since, until) =
                    allocation.lingering.map_or((now, until), |earlier| (earlier.since, earlier.until.max(until)));
                allocation.lingering = Some(Lingering { rate: allocation.in_use(), since, until });
            }
            allocation.granted = granted;
            allocation.lingering.take_if(|lingering| lingering.until <= now);

            let wish = Wish { rate: wanted.max(allocation.in_use()), aim, until };
            for (controller, provision) in &mut allocation.provisions {
                let version = Version { epoch, sequence: self.sequence + 1 };
                self.sequence += u64::from(provision.want(wish, settings.timing(controller), version, now));
            }
            if granted != before && !self.status.state.is_final() {
                let message = format!("{} is now granted {granted}", allocation.route.label());
                self.note(EventKind::RateChanged, message, now);
            }
        }
    }

    /// The calls that are due, each with its controller.
    pub fn take_calls(&mut self, now: Time) -> Vec<(Name, controller::Allocation)> {
        let (mut calls, leg) = (Vec::new(), self.leg().cloned());
        for allocation in &mut self.allocations {
            for (controller, provision) in &mut allocation.provisions {
                if let Some(lease) = provision.take_call(now) {
                    let call = controller::Allocation {
                        id: allocation.id,
                        version: lease.version,
                        tenant_number: self.tenant.number,
                        hops: allocation.route.hops.clone(),
                        steering: lease.aim.steering,
                        prefixes: leg.as_ref().zip(lease.aim.preference).and_then(|(leg, rank)| leg.prefixes(rank)),
                        forward_bps: lease.rate,
                        reverse_bps: if leg.is_some() { lease.rate } else { reverse_of(lease.rate) },
                        until: lease.until,
                    };
                    calls.push((controller.clone(), call));
                }
            }
        }
        calls
    }

    pub fn controller_answered(
        &mut self,
        controller: &Name,
        id: Uuid,
        version: Version,
        answer: Answer,
        lead: TimeDelta,
        now: Time,
    ) {
        let Some(allocation) = self.allocations.iter_mut().find(|allocation| allocation.id == id) else { return };
        let Some(provision) = allocation.provisions.get_mut(controller) else {
            return;
        };
        let (kind, answer) = match answer {
            Answer::Decided(Decision::Confirmed { steering: Some(steering) })
                if !self.pairing.can_use(allocation.pair, &steering) =>
            {
                (
                    EventKind::ControllerFailed,
                    Answer::Failed(
                        "its steering mixes address families, or is outside the agents' ports or the DSCP range".into(),
                    ),
                )
            }
            Answer::Decided(Decision::Refused { .. }) => (EventKind::ControllerRefused, answer),
            _ => (EventKind::ControllerFailed, answer),
        };
        let steers = matches!(answer, Answer::Decided(Decision::Confirmed { steering: Some(_) }));
        let earlier = provision.error.clone();
        let confirmed = provision.answered(controller, version, answer, lead, now);
        let news = provision.error.clone().filter(|error| Some(error) != earlier.as_ref());
        if let Some(steering) = confirmed.filter(|_| steers).and_then(|lease| lease.aim.steering) {
            allocation.steering = Some(steering);
        }
        if let Some(error) = news {
            let message = format!("{}: {error}", allocation.route.label());
            self.note(kind, message, now);
        }
    }
}
