//! Books what an agent has a fixed number of: room for tasks, and ports.
//!
//! A task holds its own from its start until its deadline or its window's end, since it may run at any time between. One
//! with no deadline holds them until it has ended.

use std::collections::{BTreeMap, HashMap, HashSet};

use chrono::TimeDelta;
use spanlease_model::{
    Time,
    options::MAX_PAIRS,
    refusal::{Constraint, Refusal},
};
use spanlease_planner::Route;
use uuid::Uuid;

use crate::{
    context::PlanContext,
    header::{End, Header},
    record::Record,
    task::Reconcile,
};

/// Beyond the controllers' lead time, how long before and after that it may have them.
const MARGIN: TimeDelta = TimeDelta::seconds(2);

#[derive(Clone, Copy)]
struct Tenure {
    from: Time,
    until: Time,
    /// At each of the endpoint's agents.
    tasks: i64,
    own_ports: i64,
    /// It has a path on the port that those with no controller share.
    shares_a_port: bool,
}

/// By endpoint and record. Every live record that involves an endpoint is there, if only with no tenure.
#[derive(Default)]
pub(super) struct Tenures {
    at: HashMap<Uuid, BTreeMap<Uuid, Vec<Tenure>>>,
    /// By record, since a transfer's relays come and go.
    endpoints: HashMap<Uuid, Vec<Uuid>>,
}

/// Each once.
fn ends(record: &Record) -> impl Iterator<Item = &End> {
    let relays = record.as_transfer().into_iter().flat_map(|it| it.planned_hops()).flat_map(|(ends, _)| ends);
    let all = record.headers().flat_map(Header::all_ends).chain(relays);
    let mut seen = HashSet::new();
    all.filter(move |end| seen.insert(end.endpoint))
}

/// At the source, and at the destination.
fn at_ends(
    ends: [&End; 2],
    (from, until): (Time, Time),
    routes: &[&Route],
    most_pairs: u8,
    context: &PlanContext,
) -> [(Uuid, Tenure); 2] {
    let margin = MARGIN + context.settings.lead(routes.iter().copied());
    let agents = ends.map(|end| context.capacities.get(end.endpoint).gateways().len().max(1));
    let (pairs, steered) =
        (agents[0].max(agents[1]).min(most_pairs.into()), routes.iter().filter(|it| it.is_steered()).count());
    [0, 1].map(|side| {
        let (tasks, until) = (pairs.div_ceil(agents[side]) as i64, until.checked_add_signed(margin).unwrap_or(until));
        let tenure = Tenure {
            from: from - margin,
            until,
            tasks,
            own_ports: tasks * steered as i64,
            shares_a_port: steered < routes.len(),
        };
        (ends[side].endpoint, tenure)
    })
}

fn of(record: &Record, context: &PlanContext) -> Vec<(Uuid, Tenure)> {
    let of_task = |it: &dyn Reconcile, window, most_pairs| {
        let routes = Vec::from_iter(it.task().allocations.iter().filter(|it| !it.retired).map(|it| &it.route));
        at_ends(it.task().header().ends(), window, &routes, most_pairs, context)
    };
    match record {
        _ if record.state().is_final() => Vec::new(),
        Record::Transfer(it) if !it.branch_ids().is_empty() => it
            .planned_hops()
            .into_iter()
            .flat_map(|(ends, routes)| at_ends(ends, it.tenure(), &routes, 1, context))
            .collect(),
        Record::Transfer(it) => of_task(&**it, it.tenure(), it.spec().options.max_pairs.unwrap_or(MAX_PAIRS)).into(),
        Record::Checkup(it) => of_task(&**it, (it.task().header().created_at, Time::MAX_UTC), 1).into(),
        Record::Reservation(it) => {
            it.legs().iter().flat_map(|leg| of_task(leg, (it.terms().start, it.terms().end), 1)).collect()
        }
        Record::Schedule(it) => {
            let most_pairs = it.spec().options.max_pairs.unwrap_or(MAX_PAIRS);
            it.tenure()
                .into_iter()
                .flat_map(|(window, routes)| at_ends(it.header().ends(), window, &routes, most_pairs, context))
                .collect()
        }
    }
}

/// The most that they need at once.
fn peak<'a>(tenures: impl Iterator<Item = &'a Tenure>, amount: fn(&Tenure) -> i64) -> i64 {
    let mut changes = Vec::from_iter(tenures.flat_map(|it| [(it.from, amount(it)), (it.until, -amount(it))]));
    changes.sort_unstable();
    changes.iter().fold((0, 0), |(level, peak), (_, change)| (level + change, peak.max(level + change))).1
}

impl Tenures {
    pub(super) fn records_at(&self, endpoint: Uuid) -> impl Iterator<Item = Uuid> {
        self.at.get(&endpoint).into_iter().flat_map(BTreeMap::keys).copied()
    }

    pub(super) fn put(&mut self, record: &Record, context: &PlanContext) {
        self.remove(record);
        for endpoint in
            self.endpoints.entry(record.id()).insert_entry(ends(record).map(|end| end.endpoint).collect()).get()
        {
            self.at.entry(*endpoint).or_default().insert(record.id(), Vec::new());
        }
        for (endpoint, tenure) in of(record, context) {
            self.at.entry(endpoint).or_default().entry(record.id()).or_default().push(tenure);
        }
    }

    pub(super) fn remove(&mut self, record: &Record) {
        for endpoint in self.endpoints.remove(&record.id()).unwrap_or_default() {
            self.at.entry(endpoint).or_default().remove(&record.id());
        }
    }

    /// Refuses a record whose agents would run out. A schedule's run takes the place that its schedule has held.
    pub(super) fn check(&self, record: &Record, context: &PlanContext) -> Result<(), Refusal> {
        let (own, schedule) = (of(record, context), record.as_transfer().and_then(|it| it.spec().schedule));
        for end in ends(record) {
            let (gateways, name) = (context.capacities.get(end.endpoint).gateways(), &end.name);
            let own = Vec::from_iter(own.iter().filter(|(endpoint, _)| *endpoint == end.endpoint).map(|(_, it)| it));
            let (Some(mine), Some(ports)) = (own.first(), gateways.clone().map(|it| it.ports).min()) else { continue };
            let others = self
                .at
                .get(&end.endpoint)
                .into_iter()
                .flatten()
                .filter(|(id, _)| **id != record.id() && Some(**id) != schedule);
            let beside =
                others.flat_map(|(_, tenures)| tenures).filter(|it| it.from < mine.until && mine.from < it.until);
            let all = Vec::from_iter(beside.chain(own.iter().copied()));
            let tasks = gateways.map(|it| it.resources.max_tasks).min().unwrap_or(0);
            let limit = if peak(all.iter().copied(), |it| it.tasks) > tasks.into() {
                let what = format!("endpoint {name} ({tasks} tasks at once)");
                Constraint::new(
                    what,
                    "its agent's --memory and its limit on open files",
                    "another time, or more of those",
                )
            } else if peak(all.iter().copied(), |it| it.own_ports) + i64::from(all.iter().any(|it| it.shares_a_port))
                > ports.into()
            {
                let what = format!("endpoint {name} ({ports} ports, of which each path with a controller takes one)");
                Constraint::new(what, "its agent's --ports", "another time, or a wider --ports")
            } else {
                continue;
            };
            let detail = format!("too many tasks are booked for that time at {}", limit.what);
            return Err(Refusal {
                detail,
                bottlenecks: vec![limit.what.clone()],
                limits: [limit].into(),
                ..Refusal::default()
            });
        }
        Ok(())
    }
}
