//! The WAN as a state machine: packets and time go in, and packets and routers' notices come out.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
    net::SocketAddr,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::SmallRng};
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Rate,
    controller::Allocation,
    notification::LinkEvent,
    topology::{Hop, Link, Topology},
};
use uuid::Uuid;

use crate::queue::Queue;

const SHAPER_BURST: Duration = Duration::from_millis(5);
/// A queue this full marks packets, and is announced.
const CONGESTED_AT: f64 = 0.35;
const NOTICE_EVERY: Duration = Duration::from_millis(5);
const MAX_MEMBERS: usize = 64;

/// Packets of one flow, back to back, as segmentation offload hands them over.
#[derive(Clone, Debug)]
pub struct Burst {
    pub from: SocketAddr,
    pub to: SocketAddr,
    /// The packets' payloads, joined. All but the last are `segment` bytes long.
    pub payload: Bytes,
    pub segment: usize,
    /// The IP and transport headers of each packet, in bytes.
    pub overhead: usize,
    /// The two ECN bits.
    pub ecn: u8,
    /// What the attachment needs to rebuild the packets.
    pub(crate) template: Bytes,
    /// Where `payload` starts within the burst as it was injected, and that burst's length.
    pub(crate) part: (usize, usize),
}

impl Burst {
    pub fn udp(from: SocketAddr, to: SocketAddr, payload: Bytes, segment: usize, ecn: u8) -> Self {
        Self { from, to, part: (0, payload.len()), payload, segment, overhead: 28, ecn, template: Bytes::new() }
    }
}

/// Links by index, each with the end that it is entered from, and the allocation that the packets belong to.
#[derive(Clone, Debug)]
pub struct Route {
    hops: Arc<[(usize, usize)]>,
    allocation: Option<(Uuid, bool)>,
}

/// Whatever is given is changed, in both directions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    /// The physical rate, whatever has been booked.
    pub rate_bps: Option<Rate>,
    pub delay_us: Option<u64>,
    pub queue_us: Option<u64>,
    /// The chance that a packet is lost, from 0 to 1.
    pub loss: Option<f64>,
    pub ecn: Option<bool>,
    /// Larger IP packets vanish.
    pub mtu: Option<usize>,
    /// The rate is split over this many ECMP members, chosen by a hash of addresses and ports.
    pub members: Option<usize>,
    pub cut: Option<bool>,
    /// The link's routers tell the agents of cuts, repairs and queues.
    pub announce: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub offered_packets: u64,
    pub dropped_packets: u64,
    /// At the IP level, before any loss.
    pub offered_bytes: u64,
    pub carried_bytes: u64,
    /// What allocations hold now.
    pub booked_bps: Rate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: Name,
    pub cut: bool,
    /// In the order of the link's `between`.
    pub forward: Traffic,
    pub reverse: Traffic,
}

#[derive(Default)]
struct Direction {
    members: BTreeMap<usize, Queue>,
    /// By allocation. Traffic that has none shares the base rate.
    classes: HashMap<Option<Uuid>, Queue>,
    traffic: Traffic,
    last_notice: Option<Instant>,
}

struct Line {
    link: Link,
    rate: Rate,
    delay: Duration,
    queue: Duration,
    loss: f64,
    ecn: bool,
    mtu: usize,
    members: usize,
    cut: bool,
    announce: bool,
    directions: [Direction; 2],
}

enum Due {
    /// The burst has crossed this many of its hops.
    Packets(Route, usize, Burst),
    Notice(Name, Name, LinkEvent),
}

pub struct Wan {
    lines: Vec<Line>,
    allocations: BTreeMap<Uuid, (Allocation, [Route; 2])>,
    default_routes: HashMap<(Name, Name), Option<Route>>,
    agenda: BTreeMap<(Instant, u64), Due>,
    scheduled: u64,
    notices: Vec<(Name, Name, LinkEvent)>,
    random: SmallRng,
    salt: u64,
}

impl Wan {
    pub fn new(topology: &Topology, seed: u64) -> Self {
        let line = |link: &Link| Line {
            rate: link.capacity_bps,
            delay: Duration::from_micros(link.delay_us),
            link: link.clone(),
            queue: Duration::from_millis(20),
            loss: 0.0,
            ecn: false,
            mtu: 1500,
            members: 1,
            cut: false,
            announce: false,
            directions: Default::default(),
        };
        Self {
            lines: topology.links.iter().map(line).collect(),
            allocations: BTreeMap::new(),
            default_routes: HashMap::new(),
            agenda: BTreeMap::new(),
            scheduled: 0,
            notices: Vec::new(),
            random: SmallRng::seed_from_u64(seed),
            salt: seed,
        }
    }

    fn schedule(&mut self, at: Instant, due: Due) {
        self.scheduled += 1;
        self.agenda.insert((at, self.scheduled), due);
    }

    pub fn change(&mut self, link: &Name, change: &Change, now: Instant) -> Result<(), String> {
        let line = self
            .lines
            .iter_mut()
            .find(|line| line.link.name == *link)
            .ok_or_else(|| format!("the lab has no link named {link}"))?;
        if change.loss.is_some_and(|loss| !(0.0..=1.0).contains(&loss)) {
            return Err("loss lies between 0 and 1".into());
        }
        if change.members.is_some_and(|members| !(1..=MAX_MEMBERS).contains(&members)) {
            return Err(format!("a link has 1 to {MAX_MEMBERS} members"));
        }
        if change.delay_us.max(change.queue_us) > Some(2_000_000) {
            return Err("delay and queue are at most 2s".into());
        }
        line.rate = change.rate_bps.unwrap_or(line.rate);
        line.delay = change.delay_us.map_or(line.delay, Duration::from_micros);
        line.queue = change.queue_us.map_or(line.queue, Duration::from_micros);
        line.loss = change.loss.unwrap_or(line.loss);
        line.ecn = change.ecn.unwrap_or(line.ecn);
        line.mtu = change.mtu.unwrap_or(line.mtu);
        line.members = change.members.unwrap_or(line.members);
        line.announce = change.announce.unwrap_or(line.announce);
        line.cut = change.cut.unwrap_or(line.cut);
        if let Some(cut) = change.cut.filter(|_| line.announce) {
            // The break is taken to be half way along, and its news travels at the speed of the link.
            let at = now + line.delay / 2;
            for site in line.link.between.clone() {
                self.schedule(at, Due::Notice(site, link.clone(), if cut { LinkEvent::Down } else { LinkEvent::Up }));
            }
        }
        Ok(())
    }

    /// The route over exactly these hops, outside any allocation.
    pub fn route(&self, hops: &[Hop]) -> Option<Route> {
        let find = |hop: &Hop| {
            let line = self.lines.iter().position(|line| line.link.name == hop.link)?;
            Some((line, self.lines[line].link.hops().iter().position(|own| own == hop)?))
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
                let hops = self.lines.iter().flat_map(|line| line.link.hops().map(|hop| (hop, line.link.delay_us + 1)));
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
                let link = &self.lines[hop.0].link;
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
        for direction in self.lines.iter_mut().flat_map(|line| &mut line.directions) {
            direction.classes.remove(&Some(id));
        }
    }

    pub(crate) fn allocations(&self) -> Vec<Allocation> {
        self.allocations.values().map(|(allocation, _)| allocation.clone()).collect()
    }

    pub fn links(&self) -> Vec<LinkStatus> {
        let status = |(index, line): (usize, &Line)| {
            let [forward, reverse] = [0, 1]
                .map(|way| Traffic { booked_bps: self.booked((index, way), None), ..line.directions[way].traffic });
            LinkStatus { name: line.link.name.clone(), cut: line.cut, forward, reverse }
        };
        self.lines.iter().enumerate().map(status).collect()
    }

    pub fn inject(&mut self, now: Instant, route: Route, burst: Burst) {
        if route.hops.is_empty() {
            self.schedule(now, Due::Packets(route, 0, burst));
        } else {
            self.cross(now, route, 0, burst);
        }
    }

    /// Decides each packet's fate on one link, and keeps together the neighbours whose fate is the same.
    fn cross(&mut self, now: Instant, route: Route, hop: usize, burst: Burst) {
        let (index, way) = route.hops[hop];
        let line = &mut self.lines[index];
        let held = route.allocation.and_then(|(id, forward)| {
            self.allocations.get(&id).map(|(allocation, _)| {
                (Some(id), if forward { allocation.forward_bps } else { allocation.reverse_bps })
            })
        });
        let class =
            line.link.controller.as_ref().map(|_| held.unwrap_or((None, line.link.base_rate_bps.unwrap_or_default())));
        let mut hasher = DefaultHasher::new();
        (self.salt, burst.from, burst.to).hash(&mut hasher);
        let direction = &mut line.directions[way];
        let member = direction.members.entry(hasher.finish() as usize % line.members).or_default();
        let member_rate = Rate(line.rate.0 / line.members as u64);
        let mut shaper = class.map(|(id, rate)| (direction.classes.entry(id).or_default(), rate));

        let mut runs: Vec<(std::ops::Range<usize>, bool, Instant)> = Vec::new();
        let mut congested = false;
        for start in (0..burst.payload.len().max(1)).step_by(burst.segment.max(1)) {
            let end = burst.payload.len().min(start + burst.segment);
            let size = end - start + burst.overhead;
            direction.traffic.offered_packets += 1;
            direction.traffic.offered_bytes += size as u64;
            let survives = !line.cut && size <= line.mtu && !(line.loss > 0.0 && self.random.random_bool(line.loss));
            let shaped = survives.then(|| {
                shaper
                    .as_mut()
                    .map_or(Some(now), |(queue, rate)| queue.admit(now, size, *rate, line.queue, SHAPER_BURST))
            });
            // The two queues drain side by side, and the packet waits for the slower.
            let left = shaped.flatten().and_then(|shaped| {
                Some(shaped.max(member.admit(now, size, member_rate, line.queue, Duration::ZERO)?))
            });
            let Some(left) = left else {
                direction.traffic.dropped_packets += 1;
                continue;
            };
            direction.traffic.carried_bytes += size as u64;
            let long_queue = left - now > line.queue.mul_f64(CONGESTED_AT);
            congested |= long_queue;
            let marked = long_queue && line.ecn && burst.ecn != 0;
            match runs.last_mut() {
                Some(run) if run.0.end == start && run.1 == marked => (run.0.end, run.2) = (end, left),
                _ => runs.push((start..end, marked, left)),
            }
        }

        if congested && line.announce && direction.last_notice.is_none_or(|at| now >= at + NOTICE_EVERY) {
            direction.last_notice = Some(now);
            let drains = class.map_or(line.rate, |(_, rate)| rate.min(line.rate));
            let (link, first) = (line.link.name.clone(), route.hops[0]);
            self.notices.push((
                self.lines[first.0].link.between[first.1].clone(),
                link,
                LinkEvent::Congested(Some(drains)),
            ));
        }
        let delay = self.lines[index].delay;
        for (range, marked, left) in runs {
            let part = (burst.part.0 + range.start, burst.part.1);
            let run = Burst {
                payload: burst.payload.slice(range),
                ecn: if marked { 3 } else { burst.ecn },
                part,
                ..burst.clone()
            };
            self.schedule(left + delay, Due::Packets(route.clone(), hop + 1, run));
        }
    }

    pub fn next_due(&self) -> Option<Instant> {
        self.agenda.first_key_value().map(|((at, _), _)| *at)
    }

    /// The next burst that has arrived by `now`, with the last hop of its route.
    pub fn arrival(&mut self, now: Instant) -> Option<(Burst, Option<(usize, usize)>)> {
        while self.next_due().is_some_and(|at| at <= now) {
            match self.agenda.pop_first()? {
                (_, Due::Notice(site, link, event)) => self.notices.push((site, link, event)),
                // A cut takes what was on the line too.
                (_, Due::Packets(route, crossed, _)) if crossed > 0 && self.lines[route.hops[crossed - 1].0].cut => {}
                (_, Due::Packets(route, crossed, burst)) if crossed == route.hops.len() => {
                    return Some((burst, route.hops.last().copied()));
                }
                ((at, _), Due::Packets(route, crossed, burst)) => self.cross(at, route, crossed, burst),
            }
        }
        None
    }

    /// What routers have to say: to which site, about which link.
    pub fn notices(&mut self) -> Vec<(Name, Name, LinkEvent)> {
        std::mem::take(&mut self.notices)
    }
}
