//! Runs the planner on a virtual clock, with traffic as a fluid, beside a circuit service.

mod carrier;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};

use chrono::TimeDelta;
use spanlease_api_types::{
    simulation::{Outcome, Request, Sent},
    tree::MAX_DESTINATIONS,
};
use spanlease_model::{
    Name, Rate, Time,
    topology::{Hop, Link, Topology},
};
use spanlease_planner::{
    self as planner, Calendar, Claim, Edge, Entry, Margins, Multicast, Packed, PathDemand, Resource, Route, RouteTable,
    Tiers, Traffic,
};
use uuid::Uuid;

pub use self::carrier::Bill;
use self::carrier::{Carried, Line};

/// How a simulation treats the network.
#[derive(Clone, Debug, Default)]
pub struct Conditions {
    /// No overhead, guard, lead time or headroom.
    pub ideal: bool,
    /// How long a controller needs for a change.
    pub lead_time: std::time::Duration,
    /// Every link that names a controller is a circuit on these terms.
    pub carrier: Option<Tiers>,
}

pub struct Simulated {
    /// In the order of the requests.
    pub outcomes: Vec<Outcome>,
    /// One for each of a carrier's links.
    pub bills: Vec<Bill>,
}

/// An admitted request that has not finished.
struct Flow {
    /// Its source, and then its destinations.
    sites: Vec<Name>,
    /// For each path, if they are trees, the site that sends on each link.
    senders: Vec<Vec<Name>>,
    /// How many were admitted before it.
    arrival: usize,
    request: planner::Request,
    /// In thousandths of a bit, as of `since`.
    left: u128,
    /// What it has sent on each path from `since` on.
    rates: Vec<Rate>,
    since: Time,
    /// When it starts or finishes, or its guarantee changes.
    wakes_at: Time,
    /// For each path, where in the outcome its latest stretch is.
    stretches: Vec<Option<usize>>,
}

/// A flow's deadline, arrival and index, which is the order in which flows get spare capacity.
type Place = (Option<Time>, usize, usize);

/// Of the flows between the same sites, the first in line takes all the spare capacity that any of them could. The others
/// send just what they have booked, so they need no attention until they wake.
struct Simulation {
    calendar: Calendar,
    circuits: Calendar,
    route_table: RouteTable,
    lead: TimeDelta,
    lines: Vec<Line>,
    /// By request, the hops of each of its paths. They are kept only if there are lines to bill.
    hops: BTreeMap<usize, Vec<Vec<Hop>>>,
    /// By the request's index.
    flows: BTreeMap<usize, Flow>,
    arrivals: usize,
    /// The flows that have started, by their sites. No queue is empty.
    queues: BTreeMap<Vec<Name>, BTreeSet<Place>>,
    wakes: BTreeSet<(Time, usize)>,
    /// The flows whose rates have to be worked out again.
    stale: BTreeSet<usize>,
    /// When every flow was last brought up to date.
    caught_up: Time,
    outcomes: Vec<Outcome>,
    now: Time,
    /// How often a flow has been looked at.
    #[cfg(test)]
    visits: usize,
}

fn key(index: usize) -> Uuid {
    Uuid::from_u128(index as u128)
}

/// The clock counts milliseconds. An arrival is rounded up and a deadline down, beyond what a float gets wrong.
fn instant(seconds: f64, up: bool) -> Time {
    let milliseconds = if up { (seconds * 1e3 - 1e-3).ceil() } else { (seconds * 1e3 + 1e-3).floor() };
    Time::UNIX_EPOCH + TimeDelta::milliseconds(milliseconds as i64)
}

fn seconds(time: Time) -> f64 {
    time.timestamp_millis() as f64 / 1e3
}

/// The planner learns of each request only when it arrives.
/// Every link is taken to be steerable, as under a controller, and shared links are left out.
pub fn simulate(topology: &Topology, requests: &[Request], conditions: &Conditions) -> Simulated {
    let simulation = run(topology, requests, conditions);
    let window = |request: &Request| (instant(request.arrive_s, true), instant(request.deadline_s, false));
    let whole = requests.iter().map(window).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))).unwrap_or_default();
    let bill = |line: &Line| {
        let directions = topology.link(&line.link).map(Link::hops);
        let carried = |(index, paths): (&usize, &Vec<Vec<Hop>>)| -> Option<Carried> {
            let outcome = &simulation.outcomes[*index];
            let bits = directions.as_ref()?.each_ref().map(|hop| {
                let crosses = |sent: &&Sent| {
                    outcome.paths.iter().zip(paths).any(|(links, hops)| *links == sent.links && hops.contains(hop))
                };
                outcome.sent.iter().filter(crosses).map(|it| it.rate_bps.0 as f64 * (it.end_s - it.start_s)).sum()
            });
            (bits != [0.0; 2]).then(|| (bits, window(&requests[*index])))
        };
        line.bill(simulation.hops.iter().filter_map(carried).collect(), whole.1 - whole.0)
    };
    Simulated { bills: simulation.lines.iter().map(bill).collect(), outcomes: simulation.outcomes }
}

fn run(topology: &Topology, requests: &[Request], conditions: &Conditions) -> Simulation {
    let steerable = |link: &Link| Link { controller: Some(link.name.clone()), addresses: None, ..link.clone() };
    let links: Vec<Link> = topology.links.iter().filter(|link| !link.shared).map(steerable).collect();
    let calendar = || {
        let mut calendar =
            Calendar::new(if conditions.ideal { Margins::IDEAL } else { Margins::REAL }, crate::SOLVER_LIMIT);
        calendar.set_capacities(links.iter().map(|link| (link, link.capacity_bps)), []);
        calendar
    };
    let blank = |request: &Request| Outcome {
        id: request.id.clone(),
        admitted: false,
        sent: Vec::new(),
        paths: Vec::new(),
        bottlenecks: Vec::new(),
        circuit_admitted: false,
    };
    let lead = TimeDelta::from_std(conditions.lead_time).ok().filter(|_| !conditions.ideal).unwrap_or_default();
    let sold = topology.links.iter().filter(|link| link.controller.is_some() && !link.shared);
    let (sold, mut planned) =
        (Vec::from_iter(sold.filter_map(|link| Some((link, conditions.carrier.as_ref()?)))), calendar());
    planned.set_circuits(sold.iter().copied());
    let mut simulation = Simulation {
        calendar: planned,
        lines: sold.iter().map(|(link, tiers)| Line::new(link.name.clone(), tiers)).collect(),
        hops: BTreeMap::new(),
        circuits: calendar(),
        route_table: RouteTable::new(&links, |_| false),
        lead: TimeDelta::milliseconds(3 * lead.num_milliseconds()),
        flows: BTreeMap::new(),
        arrivals: 0,
        queues: BTreeMap::new(),
        wakes: BTreeSet::new(),
        stale: BTreeSet::new(),
        caught_up: Time::UNIX_EPOCH,
        #[cfg(test)]
        visits: 0,
        outcomes: requests.iter().map(blank).collect(),
        now: Time::UNIX_EPOCH,
    };
    let mut order: Vec<usize> = (0..requests.len()).collect();
    order.sort_by(|a, b| requests[*a].arrive_s.total_cmp(&requests[*b].arrive_s));
    for index in order {
        simulation.run_until(instant(requests[index].arrive_s, true));
        simulation.arrive(index, &requests[index]);
    }
    simulation.run_until(Time::MAX_UTC);
    simulation
}

impl Simulation {
    /// What it may take, each with its links: paths to one site, or trees to several, which those relay.
    fn ways(&mut self, sites: &[Name], until: Time) -> Vec<(PathDemand, Vec<Hop>)> {
        let calendar = &mut self.calendar;
        let mut demand = |id, route: &Route| calendar.path_demand(id, &route.hops, None, Traffic::Transfer);
        if let [from, to] = sites {
            let routes = self.route_table.routes(from, to);
            return routes
                .iter()
                .enumerate()
                .map(|(rank, route)| (demand(key(rank), route), route.hops.clone()))
                .collect();
        }
        let routes = planner::possible_edges(&mut self.route_table, &Vec::from_iter(sites), |_| true);
        let edges = Vec::from_iter(routes.iter().map(|(from, to, route)| Edge {
            from: *from,
            to: *to,
            demand: demand(Uuid::nil(), route),
            reluctance: 0,
        }));
        let (terminals, ends) = (Vec::from_iter(1..sites.len()), PathDemand::combined(Uuid::nil(), []));
        let multicast = Multicast { edges: &edges, terminals: &terminals, ends: &ends };
        let trees =
            multicast.pack(calendar, &calendar.mean_free(edges.iter().map(|edge| &edge.demand), (self.now, until)));
        let hops = |(edges, _): &Packed| edges.iter().flat_map(|edge| routes[*edge].2.hops.clone()).collect();
        trees.iter().enumerate().map(|(rank, tree)| (multicast.demand(key(rank), tree), hops(tree))).collect()
    }

    /// A circuit service needs one to each destination.
    fn book_circuits(&mut self, index: usize, asked: &Request, request: &planner::Request) -> bool {
        let admitted = asked.to.iter().enumerate().all(|(number, to)| {
            let routes = self.route_table.routes(&asked.from, to);
            let paths = routes
                .iter()
                .enumerate()
                .map(|(rank, route)| self.circuits.path_demand(key(rank), &route.hops, None, Traffic::Transfer));
            let circuit = planner::Request { paths: paths.collect(), ..request.clone() };
            let booking = planner::circuit(&self.circuits, &circuit, self.now);
            booking
                .map(|it| self.circuits.put(key(index * MAX_DESTINATIONS + number), Entry::firm(circuit.paths, it)))
                .is_some()
        });
        if !admitted {
            self.circuits.undo(0);
        }
        self.circuits.commit();
        admitted
    }

    fn arrive(&mut self, index: usize, asked: &Request) {
        let (sites, deadline) =
            (Vec::from_iter([&asked.from].into_iter().chain(&asked.to).cloned()), instant(asked.deadline_s, false));
        self.lines.iter().for_each(|line| line.limit(&mut self.calendar, self.now));
        let (paths, routes): (Vec<_>, Vec<_>) = self.ways(&sites, deadline).into_iter().unzip();
        let request = planner::Request {
            paths,
            bits: self.calendar.margins.wire_bits(asked.size_bytes, 1),
            max_rate: Rate::MAX,
            start: self.now + self.lead,
            deadline: Some(deadline),
            lead: self.lead,
        };
        let names = |name: fn(&Hop) -> &Name| {
            Vec::from_iter(routes.iter().map(|hops| Vec::from_iter(hops.iter().map(name).cloned())))
        };
        self.outcomes[index].paths = names(|hop| &hop.link);
        self.outcomes[index].circuit_admitted = self.book_circuits(index, asked, &request);
        if self.admit(index, &request) {
            let flow = Flow {
                sites,
                senders: if asked.to.len() > 1 { names(|hop| &hop.from) } else { Vec::new() },
                arrival: self.arrivals,
                left: request.bits * 1000,
                rates: vec![Rate::ZERO; routes.len()],
                since: self.now,
                wakes_at: self.now,
                stretches: vec![None; routes.len()],
                request,
            };
            self.flows.insert(index, flow);
            self.hops.extend((!self.lines.is_empty()).then_some((index, routes)));
            (self.outcomes[index].admitted, self.arrivals) = (true, self.arrivals + 1);
        } else {
            let link = |slot| match self.calendar.resource(slot) {
                Resource::Link(hop) | Resource::Data(hop) | Resource::Circuit(hop) => Some(hop.link.clone()),
                _ => None,
            };
            let full: BTreeSet<Name> =
                planner::bottlenecks(&self.calendar, &request, self.now).into_iter().filter_map(link).collect();
            self.outcomes[index].bottlenecks = Vec::from_iter(full);
        }
    }

    fn admit(&mut self, index: usize, request: &planner::Request) -> bool {
        // A re-pack moves other flows, and has to know how much they have left.
        if self.caught_up < self.now && planner::admit(&self.calendar, request, self.now).is_none() {
            let sending = self.flows.iter().filter(|(_, flow)| flow.is_sending());
            Vec::from_iter(sending.map(|(index, _)| *index)).into_iter().for_each(|index| self.catch_up(index));
            self.caught_up = self.now;
        }
        self.calendar.commit();
        self.calendar.repacks = 1;
        let admitted = planner::fit(&mut self.calendar, key(index), request, self.now).is_some();
        self.stale.extend(self.calendar.changed_since(0).into_iter().map(|key| key.as_u128() as usize));

        admitted
    }

    fn claim(&self, index: usize) -> Claim {
        let (request, entry) = (&self.flows[&index].request, self.calendar.get(key(index)));
        let due = |path: &PathDemand| entry.map_or(Rate::ZERO, |it| it.booking.peak_on(path.id, self.now, self.now));
        Claim {
            tenant: Uuid::nil(),
            weight: 1,
            deadline: request.deadline,
            on_track: true,
            paths: request.paths.clone(),
            due: request.paths.iter().map(due).collect(),
            next: vec![Rate::ZERO; request.paths.len()],
            max_rate: Rate::MAX,
            spare_limit: vec![Rate::MAX; request.paths.len()],
        }
    }

    /// Shares the capacity out again whenever a flow starts or finishes, or a guarantee changes.
    fn run_until(&mut self, until: Time) {
        while self.now < until {
            let has_begun =
                |key: Uuid| self.flows.get(&(key.as_u128() as usize)).is_some_and(|it| self.now >= it.request.start);
            self.lines.iter_mut().for_each(|line| line.advance(&mut self.calendar, &has_begun, self.now));
            let lines_wake_at = self.lines.iter().filter_map(|line| line.wakes_at(self.now)).min();
            if self.flows.is_empty() && lines_wake_at.is_none() {
                break;
            }
            let mut changing = std::mem::take(&mut self.stale);
            for &index in &changing {
                if let Some(flow) = self.flows.get(&index).filter(|flow| self.now >= flow.request.start) {
                    self.queues.entry(flow.sites.clone()).or_default().insert(flow.place(index));
                }
            }
            let first: BTreeSet<Place> = self.queues.values().filter_map(BTreeSet::first).copied().collect();
            let claims: Vec<Claim> = first.iter().map(|&(.., index)| self.claim(index)).collect();
            let shares = planner::share(&self.calendar, planner::free_for(&self.calendar, &claims, self.now), &claims);
            for ((.., index), rates) in first.into_iter().zip(shares) {
                self.set_rates(index, rates);
                self.stale.insert(index);
            }
            changing.retain(|index| self.flows.contains_key(index));
            for index in &changing - &self.stale {
                self.set_rates(index, self.claim(index).due);
            }

            self.now = self.wakes.first().map(|(at, _)| *at).into_iter().chain(lines_wake_at).fold(until, Time::min);
            changing.extend(self.stale.iter().filter(|index| self.flows[index].is_sending()));
            let woken = Vec::from_iter(self.wakes.range(..=(self.now, usize::MAX)).map(|(_, index)| *index));
            self.stale.extend(&woken);
            changing.extend(woken);
            changing.into_iter().for_each(|index| self.catch_up(index));
            self.calendar.commit();
        }
        self.now = self.now.max(until);
    }

    fn set_rates(&mut self, index: usize, rates: Vec<Rate>) {
        self.send(index);
        let (Some(flow), now) = (self.flows.get_mut(&index), self.now) else { return };
        let rate = Some(u128::from(rates.iter().copied().sum::<Rate>().0)).filter(|rate| *rate > 0);
        let finish = rate.and_then(|rate| {
            now.checked_add_signed(TimeDelta::try_milliseconds(flow.left.div_ceil(rate).try_into().ok()?)?)
        });
        let segments = self.calendar.get(key(index)).into_iter().flat_map(|entry| entry.booking.segments());
        let changes = segments.flat_map(|it| [it.start, it.end]).chain([flow.request.start]).chain(finish);
        self.wakes.remove(&(flow.wakes_at, index));
        (flow.rates, flow.wakes_at) = (rates, changes.filter(|at| *at > now).min().unwrap_or(Time::MAX_UTC));
        self.wakes.insert((flow.wakes_at, index));
    }

    /// Gives up what a flow's booking no longer needs, and forgets one that has finished.
    fn catch_up(&mut self, index: usize) {
        self.send(index);
        let Some(flow) = self.flows.get_mut(&index) else { return };
        if flow.left > 0 {
            flow.request.bits = flow.left.div_ceil(1000);
            let trimmed = |entry: &Entry| entry.booking.trimmed(flow.request.bits, self.now, self.now + self.lead);
            let booking = self.calendar.get(key(index)).map(trimmed).unwrap_or_default();
            return self.calendar.put(key(index), Entry::elastic(&flow.request, booking));
        }
        self.wakes.remove(&(flow.wakes_at, index));
        if self.queues.get_mut(&flow.sites).is_some_and(|queue| queue.remove(&flow.place(index)) && queue.is_empty()) {
            self.queues.remove(&flow.sites);
        }
        self.flows.remove(&index);
        self.calendar.remove(key(index));
    }

    /// Writes down what a flow has sent since it was last looked at.
    fn send(&mut self, index: usize) {
        #[cfg(test)]
        {
            self.visits += 1;
        }
        let Some(flow) = self.flows.get_mut(&index).filter(|flow| flow.since < self.now) else { return };
        let since = std::mem::replace(&mut flow.since, self.now);
        let (outcome, start_s, end_s) = (&mut self.outcomes[index], seconds(since), seconds(self.now));
        for (rank, &rate_bps) in flow.rates.iter().enumerate().filter(|(_, rate)| !rate.is_zero()) {
            flow.left =
                flow.left.saturating_sub(u128::from(rate_bps.0) * (self.now - since).num_milliseconds() as u128);
            match flow.stretches[rank].map(|at| &mut outcome.sent[at]) {
                Some(last) if (last.end_s, last.rate_bps) == (start_s, rate_bps) => last.end_s = end_s,
                _ => {
                    flow.stretches[rank] = Some(outcome.sent.len());
                    let senders = flow.senders.get(rank).cloned().unwrap_or_default();
                    outcome.sent.push(Sent { links: outcome.paths[rank].clone(), senders, start_s, end_s, rate_bps });
                }
            }
        }
    }
}

impl Flow {
    fn place(&self, index: usize) -> Place {
        (self.request.deadline, self.arrival, index)
    }

    fn is_sending(&self) -> bool {
        self.rates.iter().any(|rate| !rate.is_zero())
    }
}
