//! Keeps the orders of carriers' circuits in step with the calendar.
//!
//! Circuits are stored with the settings. What is worked out here is returned, and takes effect when it has been stored.

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use spanlease_model::{Name, Rate, Time};
use spanlease_planner::{Profile, Traffic};
use uuid::Uuid;

use super::BrokerState;
use crate::{
    circuit::{Circuit, CircuitId, CircuitOrder, CircuitReport},
    header::End,
    record::Record,
};

/// A circuit that is a transfer's only way is booked at least this far ahead, and ends with the transfer. Each extension
/// is a break, at a provider that cannot modify.
const STANDS_FOR: TimeDelta = TimeDelta::hours(1);

/// By circuit, the tiers that a task needs and that the carrier has yet to confirm.
pub type Unbooked = BTreeMap<CircuitId, Profile>;
/// Each circuit that differs from what is stored. `None` stands for one that is to be forgotten.
pub type CircuitChanges = Vec<(CircuitId, Option<Circuit>)>;

impl BrokerState {
    /// What carriers with a calendar must confirm before this transaction's bookings may be promised.
    pub fn unbooked(&mut self, now: Time) -> Unbooked {
        self.context.unbooked(0, now)
    }

    /// Has a request's circuits booked, in place of those that it has awaited so far.
    pub fn await_circuits(&self, by: Uuid, unbooked: &Unbooked, now: Time) -> CircuitChanges {
        let mut circuits = self.context.settings.all_circuits();
        for (id, circuit) in &mut circuits {
            match unbooked.get(id) {
                Some(demand) => circuit.await_booking((by, false), demand, now),
                None => circuit.stop_awaiting(by),
            }
        }
        let stored = &self.context.settings.circuits;
        circuits.into_iter().filter(|(id, it)| stored.get(id) != Some(it)).map(|(id, it)| (id, Some(it))).collect()
    }

    /// Whether the circuits have to be planned before the next step, and cannot wait for their turn.
    pub fn needs_circuits(&self, now: Time) -> bool {
        !self.deferred.is_empty() || self.context.calendar.is_short_of_circuits(now)
    }

    /// The links that must be up because some transfer has no other way, even to compare its listings.
    fn only_ways(&self) -> BTreeSet<Name> {
        let awake = self.agenda.awake().iter().filter_map(|id| self.records.get(*id));
        let tasks = awake
            .filter(|it| it.as_transfer().is_some_and(|it| it.needs_a_way()))
            .flat_map(Record::tasks)
            .filter(|it| !it.is_final());
        let switched = |link: &Name| self.context.settings.is_switched(link);
        let mut links = BTreeSet::new();
        for task in tasks {
            let mut paths = task.allocations.iter().filter(|it| !it.retired).map(|it| it.route.links());
            if paths.clone().all(|path| path.iter().any(switched)) {
                links.extend(paths.next().into_iter().flatten().filter(switched));
            }
        }
        links
    }

    /// Takes in the drivers' reports, and plans the orders again.
    pub fn plan_circuits(&mut self, reports: Vec<(CircuitId, CircuitReport)>, now: Time) -> CircuitChanges {
        let (mut circuits, only_ways) = (self.context.settings.all_circuits(), self.only_ways());
        let Self { context, records, deferred, .. } = self;
        let (settings, calendar, deferred) = (&context.settings, &mut context.calendar, std::mem::take(deferred));
        for (id, report) in reports {
            if let Some((circuit, tiers)) = circuits.get_mut(&id).zip(settings.carriers.get(&id.0)) {
                circuit.on_report(report, tiers, now);
            }
        }
        let mut changes = Vec::new();
        for (id, mut circuit) in circuits {
            let ((controller, link), stored) = (&id, settings.circuits.get(&id));
            let Some(tiers) = settings.carriers.get(controller) else { continue };
            circuit.watch(tiers, |by| records.transfer(by).is_some_and(|it| it.awaits_admission()), now);
            for (by, demand) in deferred.iter().filter_map(|(by, unbooked)| Some((*by, unbooked.get(&id)?))) {
                circuit.await_booking((by, true), demand, now);
            }
            let is_used = settings.topology.link(link).is_some_and(|it| it.controller.as_ref() == Some(controller));
            let orders = if is_used {
                let (from, rate) =
                    (now + tiers.notice(), if only_ways.contains(link) { tiers.lowest() } else { Rate::ZERO });
                let demand = (
                    &circuit.awaited(),
                    &Profile::flat(from, from + STANDS_FOR.max(tiers.notice() * 8).max(tiers.min_period()), rate),
                );
                let backlog = |key| records.transfer(key).is_some_and(|it| it.takes_spare(now));
                calendar.plan_circuit(
                    link,
                    demand,
                    &backlog,
                    (|orders| circuit.orderable(orders, tiers), circuit.given(now)),
                    now,
                )
            } else {
                Some(Profile::default())
            };
            orders.into_iter().for_each(|orders| circuit.set_orders(orders));
            let is_done = !is_used && circuit.is_at_rest(tiers);
            if is_done || stored != Some(&circuit) {
                changes.push((id, (!is_done).then_some(circuit)));
            }
        }
        changes
    }

    /// By controller, what its driver is to bring about.
    pub fn circuit_orders(&mut self, now: Time) -> BTreeMap<Name, Vec<CircuitOrder>> {
        let (settings, mut all) = (&self.context.settings, BTreeMap::<Name, Vec<CircuitOrder>>::new());
        for ((controller, link), circuit) in &settings.circuits {
            let ((orders, in_force), demand) = (circuit.state(), self.context.calendar.circuit_demand(link, now));
            let is_in_use = demand.first().is_some_and(|first| first.start < now + settings.notice([link]));
            let order = CircuitOrder { link: link.clone(), orders: orders.clone(), in_force, is_in_use };
            all.entry(controller.clone()).or_default().push(order);
        }
        all
    }

    /// When the carriers between these pairs can have this rate in force, if they do not have it yet.
    pub(super) fn circuits_ready_at(&mut self, pairs: &[[End; 2]], rate: Rate) -> Option<Time> {
        let (now, context) = (self.context.circuits_at, &mut self.context);
        let ready_at = |[a, b]: &[End; 2]| {
            let routes = context.route_table.routes(&a.site, &b.site);
            let notice = context.settings.notice(routes.iter().flat_map(|it| &it.hops).map(|hop| &hop.link));
            let dedicated = routes.iter().filter(|route| !notice.is_zero() && !route.is_shared());
            let paths =
                dedicated.map(|it| context.calendar.path_demand(Uuid::nil(), &it.hops, None, Traffic::Reservation));
            let paths = Vec::from_iter(paths);
            (!paths.is_empty() && context.calendar.free(&paths, Some((now, now + notice))) < rate).then(|| now + notice)
        };
        pairs.iter().filter_map(ready_at).max()
    }
}
