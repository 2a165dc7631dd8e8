//! The WAN as a state machine: packets and time go in, and packets and routers' notifications come out.
//!
//! It owns the routes, the allocations and the packets in flight. It does no I/O and reads no clock, so tests run it on
//! virtual time.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    time::Instant,
};

use rand::{SeedableRng, rngs::SmallRng};
use spanlease_model::{
    Name, Rate,
    controller::Allocation,
    notification::LinkEvent,
    topology::{Hop, Topology},
};
use uuid::Uuid;

use crate::{
    burst::Burst,
    link::{Change, EmulatedLink, Flow, LinkStatus, Run, Traffic},
};

/// Links by index, each with the end that it is entered from, and the allocation that the packets belong to.
#[derive(Clone, Debug)]
pub struct Route {
    hops: Arc<[(usize, usize)]>,
    allocation: Option<(Uuid, bool)>,
}

enum Event {
    /// The burst has crossed this many of its hops.
    Packets(Route, usize, Burst),
    Notice(Name, Name, LinkEvent),
}

pub struct Wan {
    links: Vec<EmulatedLink>,
    allocations: BTreeMap<Uuid, (Allocation, [Route; 2])>,
    default_routes: HashMap<(Name, Name), Option<Route>>,
    events: BTreeMap<(Instant, u64), Event>,
    scheduled: u64,
    notices: Vec<(Name, Name, LinkEvent)>,
    random: SmallRng,
    salt: u64,
}

impl Wan {
    pub fn new(topology: &Topology, seed: u64) -> Self {
        Self {
            links: topology.links.iter().map(EmulatedLink::new).collect(),
            allocations: BTreeMap::new(),
            default_routes: HashMap::new(),
            events: BTreeMap::new(),
            scheduled: 0,
            notices: Vec::new(),
            random: SmallRng::seed_from_u64(seed),
            salt: seed,
        }
    }

    fn schedule(&mut self, at: Instant, due: Event) {
        self.scheduled += 1;
        self.events.insert((at, self.scheduled), due);
    }

    pub fn change(&mut self, link: &Name, change: &Change, now: Instant) -> Result<(), String> {
        let emulated = self
            .links
            .iter_mut()
            .find(|emulated| emulated.link.name == *link)
            .ok_or_else(|| format!("the lab has no link named {link}"))?;
        emulated.change(change)?;
        if let Some(cut) = change.cut.filter(|_| emulated.announce) {
            // The break is taken to be half way along, and its notification travels at the speed of the link.
            let at = now + emulated.delay / 2;
            for site in emulated.link.between.clone() {
                self.schedule(at, Event::Notice(site, link.clone(), if cut { LinkEvent::Down } else { LinkEvent::Up }));
            }
        }
        Ok(())
    }

    /// The route over exactly these hops, outside any allocation.
    pub fn route(&self, hops: &[Hop]) -> Option<Route> {
        let find = |hop: &Hop| {
            let emulated = self.links.iter().position(|emulated| emulated.link.name == hop.link)?;
            Some((emulated, self.links[emulated].link.hops().iter().position(|own| own == hop)?))
        };
        Some(Route { hops: hops.iter().map(find).collect::<Option<_>>()?, allocation: None })
    }

    /// The route of the allocation whose steering matches, if there is one.
    pub(crate) fn steered(&self, from: SocketAddr, to: SocketAddr) -> Option<Route> {
        self.allocations.values().find_map(|(allocation, routes)| {
            [(from, to), (to, from)]
                .iter()
                .position(|&(source, destination)| {
                    allocation.steering.is_some_and(|it| it.matches(source, destination))
                })
                .map(|way| routes[way].clone())
        })
    }

    /// The shortest route. Like static routing, it does not move when a link is cut.
    pub(crate) fn default_route(&mut self, from: &Name, to: &Name) -> Option<Route> {
        let key = (from.clone(), to.clone());
        if !self.default_routes.contains_key(&key) {
            let onward = |(site, _): &(Name, Option<Hop>)| {
                let hops = self
                    .links
                    .iter()
                    .flat_map(|emulated| emulated.link.hops().map(|hop| (hop, emulated.link.delay_us + 1)));
                hops.filter(|(hop, _)| hop.from == *site)
                    .map(|(hop, cost)| ((hop.to.clone(), Some(hop)), cost))
                    .collect::<Vec<_>>()
            };
            let found =
                pathfinding::directed::dijkstra::dijkstra(&(from.clone(), None), onward, |(site, _)| site == to);
            let route = found
                .and_then(|(steps, _)| self.route(&steps.into_iter().filter_map(|(_, hop)| hop).collect::<Vec<_>>()));
            self.default_routes.insert(key.clone(), route);
        }
        self.default_routes[&key].clone()
    }

    fn booked(&self, hop: (usize, usize), except: Option<Uuid>) -> Rate {
        let others = self.allocations.values().filter(|(allocation, _)| Some(allocation.id) != except);
        let rates =
            others.flat_map(|(allocation, routes)| routes.iter().zip([allocation.forward_bps, allocation.reverse_bps]));
        rates.filter(|(route, _)| route.hops.contains(&hop)).map(|(_, rate)| rate).sum()
    }

    /// Puts an allocation in force, or gives the reason why not and the forward rate that would fit.
    pub(crate) fn provision(&mut self, allocation: &Allocation) -> Result<(), (String, Option<Rate>)> {
        let id = allocation.id;
        if allocation.forward_bps.is_zero() && allocation.reverse_bps.is_zero() {
            self.release(id);
            return Ok(());
        }
        let back: Vec<Hop> = allocation.hops.iter().rev().map(Hop::reversed).collect();
        let (Some(forward), Some(reverse)) = (self.route(&allocation.hops), self.route(&back)) else {
            return Err(("the path has a link that this network does not".into(), None));
        };
        for (route, rate, is_forward) in
            [(&forward, allocation.forward_bps, true), (&reverse, allocation.reverse_bps, false)]
        {
            for &hop in route.hops.iter() {
                let link = &self.links[hop.0].link;
                let free = link.capacity_bps.saturating_sub(self.booked(hop, Some(id)));
                if rate > free {
                    return Err((format!("link {} has only {free} free", link.name), is_forward.then_some(free)));
                }
            }
        }
        let routes =
            [Route { allocation: Some((id, true)), ..forward }, Route { allocation: Some((id, false)), ..reverse }];
        self.allocations.insert(id, (allocation.clone(), routes));
        Ok(())
    }

    pub(crate) fn release(&mut self, id: Uuid) {
        self.allocations.remove(&id);
        self.links.iter_mut().for_each(|emulated| emulated.remove_class(id));
    }

    pub(crate) fn allocations(&self) -> Vec<Allocation> {
        self.allocations.values().map(|(allocation, _)| allocation.clone()).collect()
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        let status = |(index, emulated): (usize, &EmulatedLink)| {
            let [forward, reverse] =
                [0, 1].map(|way| Traffic { booked_bps: self.booked((index, way), None), ..emulated.traffic(way) });
            LinkStatus { name: emulated.link.name.clone(), cut: emulated.cut, forward, reverse }
        };
        self.links.iter().enumerate().map(status).collect()
    }

    pub fn inject(&mut self, now: Instant, route: Route, burst: Burst) {
        if route.hops.is_empty() {
            self.schedule(now, Event::Packets(route, 0, burst));
        } else {
            self.cross(now, route, 0, burst);
        }
    }

    /// Sends a burst over one hop, and schedules the arrival of what is not dropped.
    fn cross(&mut self, now: Instant, route: Route, hop: usize, burst: Burst) {
        let (index, way) = route.hops[hop];
        let emulated = &mut self.links[index];
        let allocation = route.allocation.and_then(|(id, forward)| {
            self.allocations
                .get(&id)
                .map(|(allocation, _)| (id, if forward { allocation.forward_bps } else { allocation.reverse_bps }))
        });
        let mut hasher = DefaultHasher::new();
        (self.salt, burst.from, burst.to).hash(&mut hasher);
        let flow = Flow { way, hash: hasher.finish(), allocation };
        let (runs, congested_at) = emulated.transmit(now, &flow, &burst, &mut self.random);
        if let Some(rate) = congested_at {
            let (link, (first, first_way)) = (emulated.link.name.clone(), route.hops[0]);
            let sender = self.links[first].link.between[first_way].clone();
            self.notices.push((sender, link, LinkEvent::Congested(Some(rate))));
        }
        let delay = self.links[index].delay;
        for Run { range, marked, sent_at } in runs {
            let part = (burst.part.0 + range.start, burst.part.1);
            let ecn = if marked { 3 } else { burst.ecn };
            let run = Burst { payload: burst.payload.slice(range), ecn, part, ..burst.clone() };
            self.schedule(sent_at + delay, Event::Packets(route.clone(), hop + 1, run));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.events.first_key_value().map(|((at, _), _)| *at)
    }

    /// The next burst that has arrived by `now`, with the last hop of its route.
    pub fn arrival(&mut self, now: Instant) -> Option<(Burst, Option<(usize, usize)>)> {
        while self.next_due().is_some_and(|at| at <= now) {
            match self.events.pop_first()? {
                (_, Event::Notice(site, link, event)) => self.notices.push((site, link, event)),
                // A cut also drops what was in flight.
                (_, Event::Packets(route, crossed, _)) if crossed > 0 && self.links[route.hops[crossed - 1].0].cut => {}
                (_, Event::Packets(route, crossed, burst)) if crossed == route.hops.len() => {
                    return Some((burst, route.hops.last().copied()));
                }
                ((at, _), Event::Packets(route, crossed, burst)) => self.cross(at, route, crossed, burst),
            }
        }
        None
    }

    /// The routers' notifications: to which site, about which link.
    pub fn notices(&mut self) -> Vec<(Name, Name, LinkEvent)> {
        std::mem::take(&mut self.notices)
    }
}
