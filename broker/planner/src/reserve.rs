//! Chooses the paths on which one pair of a reservation has its rate for a whole window.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use rand::rngs::StdRng;
use spanlease_model::{Name, Rate, Time};
use uuid::Uuid;

use crate::{
    Booking, Calendar, Entry, Layer, Owner, PathDemand, Route, RouteTable, Slot, Traffic, admit::full, new_id,
    offers::Offers, repack::make_room,
};

/// What one pair of a reservation asks for.
#[derive(Clone, Debug)]
pub struct PairRequest {
    /// Its key in the calendar.
    pub key: Uuid,
    pub sites: [Name; 2],
    pub owner: Owner,
    pub rate: Rate,
    /// It opens `lead` before the reservation does, so that the controllers have room to put it in force.
    pub window: (Time, Time),
    pub lead: TimeDelta,
    pub max_rtt_us: Option<u64>,
    pub protect: bool,
    /// The controllers steer it by prefix, so it can neither be split nor cross a link without one.
    pub by_prefix: bool,
    /// The routes that it has allocations on, those that it is booked on first, each with the most to count on.
    pub known: Vec<(Uuid, Route, Rate)>,
}

#[derive(Clone, Debug, Default)]
pub struct Placement {
    pub paths: Vec<(Route, PathDemand)>,
    pub booking: Booking,
}

impl Placement {
    fn entry(&self) -> Entry {
        Entry::firm(self.paths.iter().map(|(_, demand)| demand.clone()).collect(), self.booking.clone())
    }
}

/// Why a pair does not fit.
#[derive(Debug, PartialEq)]
pub enum Shortfall {
    NoPath,
    OnlyShared,
    NoController,
    /// The shortest round trip, in microseconds.
    TooFar(u64),
    NotDisjoint,
    /// The topology has a second path, and nothing can put packets on it.
    NotSteered,
    /// What is full, and the next start at which a full path may have room.
    Full(BTreeSet<Slot>, Option<Time>),
}

type Path = (Route, PathDemand);

impl PairRequest {
    fn allows(&self, route: &Route) -> bool {
        let steered = !self.by_prefix || route.enforced_by == spanlease_model::controller::Enforcer::Controller;
        !route.is_shared() && steered && self.max_rtt_us.is_none_or(|most| route.rtt_us <= most)
    }

    fn path(&self, calendar: &mut Calendar, route: Route, rng: &mut StdRng, now: Time) -> Path {
        let known = self.known.iter().find(|(_, known, _)| known.is_same_as(&route));
        let (id, cap) = known.map_or_else(|| (new_id(now, rng), Rate::MAX), |(id, _, cap)| (*id, *cap));
        let traffic = if self.protect { Traffic::Protected } else { Traffic::Reservation };
        let demand = calendar.path_demand(id, &route.hops, Some(self.owner), traffic).capped(cap);
        (route, demand)
    }

    /// The known routes come first, so that it stays where it is if it can.
    fn candidates(
        &self,
        calendar: &mut Calendar,
        route_table: &mut RouteTable,
        rng: &mut StdRng,
        now: Time,
    ) -> Vec<Path> {
        let mut routes: Vec<Route> = self.known.iter().map(|(_, route, _)| route.clone()).collect();
        let fresh = route_table.routes(&self.sites[0], &self.sites[1]);
        routes.extend(
            fresh.iter().filter(|route| !self.known.iter().any(|(_, known, _)| known.is_same_as(route))).cloned(),
        );
        routes
            .into_iter()
            .filter(|route| self.allows(route))
            .map(|route| self.path(calendar, route, rng, now))
            .collect()
    }

    /// Whether each of these paths can have the whole rate at once.
    fn has_room(&self, calendar: &Calendar, demands: &[&PathDemand], layer: Layer) -> bool {
        let usages = || demands.iter().flat_map(|demand| demand.usages.iter());
        let taken =
            |slot| usages().filter(|(other, _)| *other == slot).map(|(_, usage)| usage.of(self.rate)).sum::<u64>();
        demands.iter().all(|demand| demand.cap >= self.rate)
            && usages().all(|(slot, _)| calendar.has_room(*slot, taken(*slot), self.window, layer))
    }

    /// The shortest route with room that avoids the known troubles, and the fate of `apart`.
    fn detour(
        &self,
        calendar: &Calendar,
        route_table: &RouteTable,
        apart: Option<&Route>,
        layer: Layer,
    ) -> Option<Route> {
        let troubled = self.known.iter().filter(|(.., cap)| *cap < self.rate);
        let avoided: Vec<&Name> = troubled.flat_map(|(_, route, _)| &route.hops).map(|hop| &hop.link).collect();
        let found = route_table.detour(&self.sites[0], &self.sites[1], |link| {
            !avoided.contains(&&link.name)
                && apart.is_none_or(|route| !route_table.shares_fate(route, link))
                && calendar.link_has_room(link, self.rate, self.window.0, self.window.1, layer)
        });
        found.filter(|route| self.allows(route))
    }

    fn flat(&self, paths: Vec<Path>) -> Placement {
        let booking = Booking::flat(paths.iter().map(|(_, demand)| demand.id), self.rate, self.window.0, self.window.1);
        Placement { paths, booking }
    }

    /// As much of the rate as these paths have together, moment by moment.
    fn spread(&self, calendar: &Calendar, mut paths: Vec<Path>, layer: Layer) -> Placement {
        let demands: Vec<PathDemand> = paths.iter().map(|(_, demand)| demand.clone()).collect();
        let booking: Booking = Offers::new(calendar, (&demands, self.rate), self.window, layer).all().collect();
        paths.retain(|(_, demand)| booking.uses(demand.id));
        Placement { paths, booking }
    }
}

/// Books every pair, which must have no entry yet, and moves transfers if it must. On failure nothing has changed,
/// and the error is the index of the first pair that found no room.
pub fn reserve(
    calendar: &mut Calendar,
    route_table: &mut RouteTable,
    needs: &[PairRequest],
    rng: &mut StdRng,
    now: Time,
) -> Result<Vec<Placement>, usize> {
    let (mark, mut placements, mut first_to_repack) = (calendar.mark(), Vec::new(), None);
    for (index, need) in needs.iter().enumerate() {
        let placement = place(calendar, route_table, need, Layer::All, rng, now).or_else(|| {
            first_to_repack.get_or_insert(index);
            (calendar.repacks > 0).then(|| place(calendar, route_table, need, Layer::Firm, rng, now))?
        });
        let Some(placement) = placement else { break };
        calendar.put(need.key, placement.entry());
        placements.push(placement);
    }
    let Some(index) = first_to_repack else { return Ok(placements) };
    let keys: Vec<Uuid> = needs.iter().map(|need| need.key).collect();
    if placements.len() == needs.len() && make_room(calendar, &keys, needs[index].window, now) {
        return Ok(placements);
    }
    calendar.undo(mark);
    Err(index)
}

/// One path with room, or two disjoint ones if it is protected, or else several that add up.
fn place(
    calendar: &mut Calendar,
    route_table: &mut RouteTable,
    need: &PairRequest,
    layer: Layer,
    rng: &mut StdRng,
    now: Time,
) -> Option<Placement> {
    let candidates = need.candidates(calendar, route_table, rng, now);
    let fits = |calendar: &Calendar, (_, demand): &Path| need.has_room(calendar, &[demand], layer);
    let mut detour = |calendar: &mut Calendar, apart: Option<&Route>| {
        let route = need.detour(calendar, route_table, apart, layer)?;
        Some(need.path(calendar, route, rng, now)).filter(|path| fits(calendar, path))
    };
    if !need.protect {
        let whole = candidates.iter().find(|path| fits(calendar, path)).cloned().or_else(|| detour(calendar, None));
        let split = |calendar: &Calendar| {
            let split = (!need.by_prefix && candidates.len() > 1).then(|| need.spread(calendar, candidates, layer));
            split.filter(|split| split.booking.least(need.window.0, need.window.1) >= need.rate)
        };
        return whole.map(|path| need.flat(vec![path])).or_else(|| split(calendar));
    }
    let mut with_room: Vec<Path> = candidates.into_iter().filter(|path| fits(calendar, path)).collect();
    if with_room.is_empty() {
        with_room.extend(detour(calendar, None));
    }
    let both = |calendar: &Calendar, a: &Path, b: &Path| {
        route_table.are_disjoint(&a.0, &b.0) && need.has_room(calendar, &[&a.1, &b.1], layer)
    };
    let listed =
        with_room.iter().find_map(|a| Some([a.clone(), with_room.iter().find(|b| both(calendar, a, b))?.clone()]));
    let pair = listed.or_else(|| {
        with_room.iter().find_map(|a| Some([a.clone(), detour(calendar, Some(&a.0)).filter(|b| both(calendar, a, b))?]))
    });
    pair.map(|pair| need.flat(pair.into()))
}

/// The most that can still be guaranteed to a pair that no longer fits. Protection is the first thing to go.
pub fn best_effort(
    calendar: &mut Calendar,
    route_table: &mut RouteTable,
    need: &PairRequest,
    rng: &mut StdRng,
    now: Time,
) -> Placement {
    let need = PairRequest { protect: false, ..need.clone() };
    place(calendar, route_table, &need, Layer::All, rng, now).unwrap_or_else(|| {
        let candidates = need.candidates(calendar, route_table, rng, now);
        let choices =
            if need.by_prefix { candidates.into_iter().map(|path| vec![path]).collect() } else { vec![candidates] };
        let placements = choices.into_iter().rev().map(|paths| need.spread(calendar, paths, Layer::All));
        placements.max_by_key(|placement| placement.booking.bits_after(now)).unwrap_or_default()
    })
}

/// Why the last of these pairs finds no room beside the others, which do.
pub fn shortfall(
    calendar: &mut Calendar,
    route_table: &mut RouteTable,
    needs: &[PairRequest],
    rng: &mut StdRng,
    now: Time,
) -> Shortfall {
    let Some((need, others)) = needs.split_last() else { return Shortfall::NoPath };
    let mark = calendar.mark();
    let _ = reserve(calendar, route_table, others, rng, now);
    let shortfall = shortfall_of(calendar, route_table, need, rng, now);
    calendar.undo(mark);
    shortfall
}

fn shortfall_of(
    calendar: &mut Calendar,
    route_table: &mut RouteTable,
    need: &PairRequest,
    rng: &mut StdRng,
    now: Time,
) -> Shortfall {
    let routes = route_table.routes(&need.sites[0], &need.sites[1]);
    let candidates = need.candidates(calendar, route_table, rng, now);
    let Some(nearest) = routes.first() else { return Shortfall::NoPath };
    if candidates.is_empty() {
        return match need.max_rtt_us {
            _ if nearest.is_shared() => Shortfall::OnlyShared,
            Some(most) if nearest.rtt_us > most => Shortfall::TooFar(nearest.rtt_us),
            _ => Shortfall::NoController,
        };
    }
    let has_partner = |(route, _): &Path| {
        let apart = route_table.detour(&need.sites[0], &need.sites[1], |link| !route_table.shares_fate(route, link));
        let mut partners = candidates.iter().map(|(other, _)| other).chain(&apart);
        partners.any(|other| need.allows(other) && route_table.are_disjoint(route, other))
    };
    if need.protect && !candidates.iter().any(has_partner) {
        let is_unsteered = |(route, _): &Path| route_table.has_unsteered_partner(route, &need.sites);
        return if candidates.iter().any(is_unsteered) { Shortfall::NotSteered } else { Shortfall::NotDisjoint };
    }
    let demands = || candidates.iter().map(|(_, demand)| demand);
    let full =
        demands().flat_map(|demand| full(calendar, std::slice::from_ref(demand), need.rate, need.window)).collect();
    let opening = |demand| {
        calendar.busy_until(demand, need.rate.min(calendar.bottleneck_rate(demand)), need.window.0, need.window.1)
    };
    Shortfall::Full(full, demands().filter_map(opening).min().filter(|at| *at < Time::MAX_UTC))
}
