//! Runs the planner on a virtual clock, with traffic as a fluid, beside a circuit service.

use chrono::TimeDelta;
use spanlease_model::{
    Name, Rate, Time,
    simulation::{Outcome, Request, Sent},
    topology::{Link, Topology},
};
use uuid::Uuid;

use crate::planner::{self, Atlas, Booking, Calendar, Claim, Entry, Margins, Resource, Traffic};

/// How a simulation treats the network.
#[derive(Clone, Copy, Debug, Default)]
pub struct Conditions {
    /// No overhead, guard, lead time or headroom.
    pub ideal: bool,
    /// How long a controller needs for a change.
    pub lead_time: std::time::Duration,
}

/// An admitted request that has not finished.
struct Flow {
    index: usize,
    request: planner::Request,
    /// In thousandths of a bit.
    left: u128,
    /// For each way, where in the outcome its latest stretch is.
    stretches: Vec<Option<usize>>,
}

struct Simulation {
    calendar: Calendar,
    circuits: Calendar,
    atlas: Atlas,
    lead: TimeDelta,
    flows: Vec<Flow>,
    outcomes: Vec<Outcome>,
    now: Time,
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

/// The outcomes, in the order of the requests. The planner learns of each request only when it arrives.
/// Every link is taken to be steerable, as under a controller, and shared links are left out.
pub fn simulate(topology: &Topology, requests: &[Request], conditions: Conditions) -> Vec<Outcome> {
    let steerable = |link: &Link| Link { controller: Some(link.name.clone()), addresses: None, ..link.clone() };
    let links: Vec<Link> = topology.links.iter().filter(|link| !link.shared).map(steerable).collect();
    let calendar = || {
        let mut calendar = Calendar::new(if conditions.ideal { Margins::IDEAL } else { Margins::REAL });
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
    let mut simulation = Simulation {
        calendar: calendar(),
        circuits: calendar(),
        atlas: Atlas::new(&links, |_| false),
        lead: TimeDelta::milliseconds(3 * lead.num_milliseconds()),
        flows: Vec::new(),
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
    simulation.outcomes
}

impl Simulation {
    fn arrive(&mut self, index: usize, asked: &Request) {
        let routes = self.atlas.routes(&asked.from, &asked.to);
        let ways = |calendar: &mut Calendar| {
            routes
                .iter()
                .enumerate()
                .map(|(rank, route)| calendar.way(key(rank), &route.hops, None, Traffic::Transfer))
                .collect()
        };
        let request = planner::Request {
            ways: ways(&mut self.calendar),
            bits: self.calendar.margins.wire_bits(asked.size_bytes, 1),
            max_rate: Rate::MAX,
            start: self.now + self.lead,
            deadline: Some(instant(asked.deadline_s, false)),
            lead: self.lead,
        };
        let (outcome, circuit) =
            (&mut self.outcomes[index], planner::Request { ways: ways(&mut self.circuits), ..request.clone() });
        outcome.paths = routes.iter().map(|route| route.links()).collect();
        outcome.circuit_admitted = planner::circuit(&self.circuits, &circuit, self.now)
            .map(|booking| self.circuits.put(key(index), Entry::firm(circuit.ways, booking)))
            .is_some();
        self.calendar.repacks = 1;
        outcome.admitted = planner::fit(&mut self.calendar, key(index), &request, self.now).is_some();
        if outcome.admitted {
            self.flows.push(Flow { index, left: request.bits * 1000, stretches: vec![None; routes.len()], request });
        } else {
            let link = |slot| match self.calendar.resource(slot) {
                Resource::Link(hop) | Resource::Data(hop) => Some(hop.link.clone()),
                _ => None,
            };
            let full: std::collections::BTreeSet<Name> =
                planner::bottlenecks(&self.calendar, &request, self.now).into_iter().filter_map(link).collect();
            outcome.bottlenecks = Vec::from_iter(full);
        }
        self.circuits.settle();
    }

    fn booking(&self, flow: &Flow) -> Booking {
        self.calendar.get(key(flow.index)).map(|entry| entry.booking.clone()).unwrap_or_default()
    }

    fn claim(&self, flow: &Flow, booking: &Booking) -> Claim {
        let ways = &flow.request.ways;
        Claim {
            tenant: Uuid::nil(),
            weight: 1,
            deadline: flow.request.deadline,
            ways: ways.clone(),
            due: ways.iter().map(|way| booking.peak_on(way.id, self.now, self.now)).collect(),
            next: vec![Rate::ZERO; ways.len()],
            max_rate: Rate::MAX,
            appetite: vec![if self.now >= flow.request.start { Rate::MAX } else { Rate::ZERO }; ways.len()],
        }
    }

    /// Shares the capacity out again whenever a flow finishes or a guarantee changes.
    fn run_until(&mut self, until: Time) {
        while self.now < until && !self.flows.is_empty() {
            let bookings: Vec<Booking> = self.flows.iter().map(|flow| self.booking(flow)).collect();
            let claims: Vec<Claim> =
                self.flows.iter().zip(&bookings).map(|(flow, booking)| self.claim(flow, booking)).collect();
            let rates = planner::share(&self.calendar, self.calendar.capacity(|_| true), &claims);
            let finish = |(flow, rates): (&Flow, &Vec<Rate>)| {
                let rate = Some(u128::from(rates.iter().copied().sum::<Rate>().0)).filter(|rate| *rate > 0)?;
                self.now.checked_add_signed(TimeDelta::try_milliseconds(flow.left.div_ceil(rate).try_into().ok()?)?)
            };
            let edges = bookings.iter().flat_map(Booking::segments).flat_map(|segment| [segment.start, segment.end]);
            let changes = edges
                .chain(self.flows.iter().map(|flow| flow.request.start))
                .chain(self.flows.iter().zip(&rates).filter_map(finish));
            let next = changes.filter(|at| *at > self.now).fold(until, Time::min);
            for ((mut flow, booking), rates) in std::mem::take(&mut self.flows).into_iter().zip(bookings).zip(rates) {
                self.send(&mut flow, &rates, next);
                if flow.left == 0 {
                    self.calendar.remove(key(flow.index));
                    continue;
                }
                flow.request.bits = flow.left.div_ceil(1000);
                let booking = booking.trimmed(flow.request.bits, next, next + self.lead);
                self.calendar.put(key(flow.index), Entry::elastic(&flow.request, booking));
                self.flows.push(flow);
            }
            self.calendar.settle();
            self.now = next;
        }
        self.now = self.now.max(until);
    }

    fn send(&mut self, flow: &mut Flow, rates: &[Rate], until: Time) {
        let (outcome, start_s, end_s) = (&mut self.outcomes[flow.index], seconds(self.now), seconds(until));
        for (rank, &rate_bps) in rates.iter().enumerate().filter(|(_, rate)| !rate.is_zero()) {
            flow.left =
                flow.left.saturating_sub(u128::from(rate_bps.0) * (until - self.now).num_milliseconds() as u128);
            match flow.stretches[rank].map(|at| &mut outcome.sent[at]) {
                Some(last) if (last.end_s, last.rate_bps) == (start_s, rate_bps) => last.end_s = end_s,
                _ => {
                    flow.stretches[rank] = Some(outcome.sent.len());
                    outcome.sent.push(Sent { links: outcome.paths[rank].clone(), start_s, end_s, rate_bps });
                }
            }
        }
    }
}
