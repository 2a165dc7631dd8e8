//! A task's hold on one path.
//!
//! To raise a rate, the controllers go first and the grant follows. To lower one, the grant goes first, and the
//! controllers follow once the agent has obeyed. Until then the old rate counts as held, and no other task gets it.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Rate, Time,
    controller::{self, Decision, Steering, Version},
    grant::reverse_of,
    topology::Topology,
    transfer::{EventKind, PathHealth, PathState, State},
};
use uuid::Uuid;

use super::{Answer, Task, pairing::OBEY_WITHIN, provision::Provision};
use crate::planner::{self, Free, Route, Way};

/// What a path keeps while it is down, so that its heartbeats stay on it and find its repair.
const PROBE_RATE: Rate = Rate::MIN;
/// Beyond the controllers' lead time, how long a path is down before its bandwidth goes back.
const DOWN_FOR: TimeDelta = TimeDelta::milliseconds(300);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Allocation {
    pub(crate) id: Uuid,
    pub(crate) route: Route,
    /// `None` until the agents have ports to spare.
    pub(crate) steering: Option<Steering>,
    /// The topology no longer has this route.
    pub(crate) retired: bool,
    pub(crate) granted: Rate,
    pub(crate) lingering: Option<Lingering>,
    pub(crate) provisions: Vec<Provision>,
    /// The path has been seen down, so it may carry nothing without an allocation.
    pub(crate) needs_probe: bool,
    pub(crate) down_since: Option<Time>,
    pub(crate) health: PathHealth,
    /// Whether the destination's dialling has worked.
    pub(crate) dialled_back: bool,
    /// By earlier attempts, and by this one.
    pub(crate) delivered: (u64, u64),
}

/// A rate above the grant that the source may still be using.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Lingering {
    rate: Rate,
    since: Time,
    /// When it lapses even if the source hears nothing.
    until: Time,
}

impl Allocation {
    /// What should have been given back by now and has not, and when that lapses by itself.
    pub(crate) fn unreleased(&self, lead: TimeDelta, now: Time) -> Option<(Rate, Time)> {
        let by_agent = self
            .lingering
            .filter(|it| now > it.since + OBEY_WITHIN)
            .map(|it| (it.rate.saturating_sub(self.granted), it.until));
        let overdue = self.provisions.iter().filter_map(|provision| provision.unreleased(lead, now)).chain(by_agent);
        overdue.filter(|(rate, _)| !rate.is_zero()).reduce(|a, b| (a.0.max(b.0), a.1.max(b.1)))
    }

    fn new(route: Route) -> Self {
        Self {
            id: Uuid::new_v4(),
            provisions: route.controllers.iter().cloned().map(Provision::new).collect(),
            route,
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

    pub(crate) fn held(&self) -> Rate {
        self.provisions.iter().map(Provision::held).fold(self.in_use(), Rate::max)
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.retired && self.steering.is_some()
    }

    pub(crate) fn carries_data(&self) -> bool {
        !self.granted.is_zero() && (self.granted != PROBE_RATE || self.health.state != PathState::Down)
    }

    pub(crate) fn is_down(&self, lead: TimeDelta, now: Time) -> bool {
        self.down_since.is_some_and(|since| now >= since + lead + DOWN_FOR)
    }

    /// The least that it needs, so that the agents can reach each other over it.
    pub(crate) fn probe_rate(&self, scanning: bool) -> Rate {
        match (self.needs_probe && !self.provisions.is_empty(), scanning && self.down_since.is_none()) {
            (false, _) => Rate::ZERO,
            (true, true) => self.route.control_rate,
            (true, false) => PROBE_RATE,
        }
    }

    /// The most that is worth giving it now.
    pub(crate) fn share_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        let own = match (self.is_usable(), self.is_down(lead, now)) {
            (false, _) => Rate::ZERO,
            (true, true) => self.probe_rate(false),
            (true, false) => Rate::MAX,
        };
        self.provisions.iter().map(|provision| provision.ask_limit(now)).fold(own, Rate::min)
    }

    /// The most that a promise may count on.
    pub(crate) fn promise_limit(&self, lead: TimeDelta, now: Time) -> Rate {
        let own = match self.health.usable_bps {
            _ if !self.is_usable() || self.route.is_shared() || self.is_down(lead, now) => Rate::ZERO,
            Some(usable) if self.health.state == PathState::Degraded => usable,
            _ => Rate::MAX,
        };
        self.provisions.iter().map(|provision| provision.promise_limit(lead, now)).fold(own, Rate::min)
    }

    pub(crate) fn controller_error(&self) -> Option<&String> {
        self.provisions.iter().find_map(|provision| provision.error.as_ref())
    }

    /// When the first of its controllers' leases ends.
    pub(crate) fn confirmed_until(&self) -> Option<Time> {
        self.provisions.iter().filter_map(Provision::confirmed).map(|lease| lease.until).min()
    }
}

impl Task {
    /// One way for each allocation, in order.
    pub(crate) fn ways(&self, cap: impl Fn(&Allocation) -> Rate) -> Vec<Way> {
        let way =
            |it: &Allocation| Way::new(it.id, &it.route.hops, self.source.endpoint, self.destination.endpoint, cap(it));
        self.allocations.iter().map(way).collect()
    }

    /// Keeps the allocations whose routes still exist, retires the others, and adds new ones.
    pub(crate) fn follow_topology(&mut self, topology: &Topology, revision: i64) {
        let mut old = std::mem::take(&mut self.allocations);
        for route in planner::routes(topology, &self.source.site, &self.destination.site) {
            let same = |it: &Allocation| {
                (&it.route.hops, &it.route.controllers, it.route.addresses)
                    == (&route.hops, &route.controllers, route.addresses)
            };
            self.allocations.push(match old.iter().position(same) {
                Some(index) => Allocation { route, retired: false, ..old.remove(index) },
                None => Allocation::new(route),
            });
        }
        let matters = |it: &Allocation| !it.held().is_zero() || it.delivered != (0, 0);
        self.allocations.extend(old.into_iter().filter(matters).map(|it| Allocation { retired: true, ..it }));
        self.topology_revision = revision;
    }

    /// Moves each allocation one step toward its target. `unheld` is what no task holds of each link.
    pub(crate) fn converge(&mut self, targets: &[Rate], unheld: &mut Free, epoch: u64, now: Time) {
        for (index, way) in self.ways(|_| Rate::MAX).iter().enumerate() {
            let allocation = &mut self.allocations[index];
            let Some(steering) = allocation.steering else { continue };
            let held = allocation.held();
            let wanted = unheld.reach(way, held, targets[index]);
            unheld.take(way, held, wanted);

            let granted =
                allocation.provisions.iter().map(|provision| provision.usable(steering, now)).fold(wanted, Rate::min);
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

            let asked = wanted.max(allocation.in_use());
            for provision in &mut allocation.provisions {
                self.sequence +=
                    u64::from(provision.want(asked, steering, Version { epoch, sequence: self.sequence + 1 }, now));
            }
            if granted != before && !self.status.state.is_final() {
                let message = format!("{} is now granted {granted}", allocation.route.label());
                self.note(EventKind::RateChanged, message, now);
            }
        }
    }

    /// The calls that are due, each with its controller.
    pub(crate) fn take_calls(&mut self, now: Time) -> Vec<(Name, controller::Allocation)> {
        let mut calls = Vec::new();
        for allocation in &mut self.allocations {
            for provision in &mut allocation.provisions {
                if let Some(lease) = provision.take_call(now) {
                    let call = controller::Allocation {
                        id: allocation.id,
                        version: lease.version,
                        tenant_number: self.tenant.number,
                        hops: allocation.route.hops.clone(),
                        steering: Some(lease.steering),
                        prefixes: None,
                        forward_bps: lease.rate,
                        reverse_bps: reverse_of(lease.rate),
                        until: lease.until,
                    };
                    calls.push((provision.controller.clone(), call));
                }
            }
        }
        calls
    }

    pub(crate) fn controller_answered(
        &mut self,
        controller: &Name,
        id: Uuid,
        version: Version,
        answer: Answer,
        lead: TimeDelta,
        now: Time,
    ) {
        let Some(allocation) = self.allocations.iter_mut().find(|allocation| allocation.id == id) else { return };
        let Some(provision) = allocation.provisions.iter_mut().find(|provision| provision.controller == *controller)
        else {
            return;
        };
        let (kind, answer) = match answer {
            Answer::Decided(Decision::Confirmed { steering: Some(steering) }) if !self.pairing.can_use(&steering) => (
                EventKind::ControllerFailed,
                Answer::Failed(
                    "its steering mixes address families, or is outside the agents' ports or the DSCP range".into(),
                ),
            ),
            Answer::Decided(Decision::Refused { .. }) => (EventKind::ControllerRefused, answer),
            _ => (EventKind::ControllerFailed, answer),
        };
        let steers = matches!(answer, Answer::Decided(Decision::Confirmed { steering: Some(_) }));
        let earlier = provision.error.clone();
        let confirmed = provision.answered(version, answer, lead, now);
        let news = provision.error.clone().filter(|error| Some(error) != earlier.as_ref());
        if let Some(lease) = confirmed.filter(|_| steers) {
            allocation.steering = Some(lease.steering);
        }
        if let Some(error) = news {
            let message = format!("{}: {error}", allocation.route.label());
            self.note(kind, message, now);
        }
    }

    /// Compares with a controller's own list. `known` says which leases were confirmed before that list was asked for.
    pub(crate) fn audit(
        &mut self,
        controller: &Name,
        listed: &[controller::Allocation],
        known: &[(Uuid, Version)],
        now: Time,
    ) {
        for index in 0..self.allocations.len() {
            let allocation = &mut self.allocations[index];
            let Some(provision) =
                allocation.provisions.iter_mut().find(|it| it.controller == *controller && it.is_settled())
            else {
                continue;
            };
            let Some(lease) = provision
                .confirmed()
                .filter(|lease| !lease.rate.is_zero() && known.contains(&(allocation.id, lease.version)))
            else {
                continue;
            };
            if !listed.iter().any(|it| it.id == allocation.id && it.forward_bps == lease.rate) {
                provision.lost();
                let message = format!(
                    "{}: controller {controller} no longer holds what it confirmed, and is asked again",
                    allocation.route.label()
                );
                self.note(EventKind::ControllerFailed, message, now);
            }
        }
    }
}
