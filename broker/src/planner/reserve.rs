//! Chooses the paths on which one pair of a reservation has its rate for a whole window.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_model::{Name, Rate, Time};
use uuid::Uuid;

use super::{Atlas, Booking, Calendar, Entry, Layer, Owner, Route, Slot, Traffic, Way, admit::full, repack::make_room};

#[derive(Clone, Debug)]
pub(crate) struct Need {
    /// Its key in the calendar.
    pub(crate) key: Uuid,
    pub(crate) sites: [Name; 2],
    pub(crate) owner: Owner,
    pub(crate) rate: Rate,
    /// It opens `lead` before the reservation does, so that the controllers have room to put it in force.
    pub(crate) window: (Time, Time),
    pub(crate) lead: TimeDelta,
    pub(crate) max_rtt_us: Option<u64>,
    pub(crate) protect: bool,
    /// The controllers steer it by prefix, so it can neither be split nor cross a link without one.
    pub(crate) by_prefix: bool,
    /// The routes that it has allocations on, those that it is booked on first, each with the most to count on.
    pub(crate) known: Vec<(Uuid, Route, Rate)>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Placement {
    pub(crate) paths: Vec<(Route, Way)>,
    pub(crate) booking: Booking,
}

impl Placement {
    pub(crate) fn entry(&self) -> Entry {
        Entry::firm(self.paths.iter().map(|(_, way)| way.clone()).collect(), self.booking.clone())
    }
}

/// Why a pair does not fit.
#[derive(Debug, PartialEq)]
pub(crate) enum Shortfall {
    NoPath,
    OnlyShared,
    NoController,
    /// The shortest round trip, in microseconds.
    TooFar(u64),
    NotDisjoint,
    /// What is full, and the next start at which a full path may have room.
    Full(BTreeSet<Slot>, Option<Time>),
}

type Path = (Route, Way);

impl Need {
    fn allows(&self, route: &Route) -> bool {
        let steered = !self.by_prefix || route.enforced_by == spanlease_model::transfer::Enforcer::Controller;
        !route.is_shared() && steered && self.max_rtt_us.is_none_or(|most| route.rtt_us <= most)
    }

    fn path(&self, calendar: &mut Calendar, route: Route, now: Time) -> Path {
        let known = self.known.iter().find(|(_, known, _)| known.is_same_as(&route));
        let (id, cap) = known.map_or_else(|| (crate::new_id(now), Rate::MAX), |(id, _, cap)| (*id, *cap));
        let traffic = if self.protect { Traffic::Protected } else { Traffic::Reservation };
        let way = calendar.way(id, &route.hops, Some(self.owner), traffic).capped(cap);
        (route, way)
    }

    /// The known routes come first, so that it stays where it is if it can.
    fn candidates(&self, calendar: &mut Calendar, atlas: &mut Atlas, now: Time) -> Vec<Path> {
        let mut routes: Vec<Route> = self.known.iter().map(|(_, route, _)| route.clone()).collect();
        let fresh = atlas.routes(&self.sites[0], &self.sites[1]);
        routes.extend(
            fresh.iter().filter(|route| !self.known.iter().any(|(_, known, _)| known.is_same_as(route))).cloned(),
        );
        routes.into_iter().filter(|route| self.allows(route)).map(|route| self.path(calendar, route, now)).collect()
    }

    /// Whether each of these ways can have the whole rate at once.
    fn has_room(&self, calendar: &Calendar, ways: &[&Way], layer: Layer) -> bool {
        let draws = || ways.iter().flat_map(|way| way.draws.iter());
        let taken = |slot| draws().filter(|(other, _)| *other == slot).map(|(_, draw)| draw.of(self.rate)).sum::<u64>();
        ways.iter().all(|way| way.cap >= self.rate)
            && draws().all(|(slot, _)| calendar.has_room(*slot, taken(*slot), self.window, layer))
    }

    /// The shortest route with room that avoids the known troubles, and the fate of `apart`.
    fn detour(&self, calendar: &Calendar, atlas: &Atlas, apart: Option<&Route>, layer: Layer) -> Option<Route> {
        let troubled = self.known.iter().filter(|(.., cap)| *cap < self.rate);
        let avoided: Vec<&Name> = troubled.flat_map(|(_, route, _)| &route.hops).map(|hop| &hop.link).collect();
        let found = atlas.detour(&self.sites[0], &self.sites[1], |link| {
            !avoided.contains(&&link.name)
                && apart.is_none_or(|route| !atlas.shares_fate(route, link))
                && calendar.link_has_room(link, self.rate, self.window.0, self.window.1, layer)
        });
        found.filter(|route| self.allows(route))
    }

    fn flat(&self, paths: Vec<Path>) -> Placement {
        let booking = Booking::flat(paths.iter().map(|(_, way)| way.id), self.rate, self.window.0, self.window.1);
        Placement { paths, booking }
    }

    /// As much of the rate as these paths have together, moment by moment.
    fn spread(&self, calendar: &Calendar, mut paths: Vec<Path>, layer: Layer) -> Placement {
        let ways: Vec<Way> = paths.iter().map(|(_, way)| way.clone()).collect();
        let booking: Booking =
            Booking::from_iter(calendar.outlook((&ways, self.rate), self.window, &[], layer).offers(&ways, self.rate));
        paths.retain(|(_, way)| booking.uses(way.id));
        Placement { paths, booking }
    }
}

/// Books every pair, which must have no entry yet, and moves transfers if it must. On failure nothing has changed,
/// and the error is the index of the first pair that found no room.
pub(crate) fn reserve(
    calendar: &mut Calendar,
    atlas: &mut Atlas,
    needs: &[Need],
    now: Time,
) -> Result<Vec<Placement>, usize> {
    let (mark, mut placements, mut squeezes) = (calendar.mark(), Vec::new(), None);
    for (index, need) in needs.iter().enumerate() {
        let placement = place(calendar, atlas, need, Layer::All, now).or_else(|| {
            squeezes.get_or_insert(index);
            (calendar.repacks > 0).then(|| place(calendar, atlas, need, Layer::Firm, now))?
        });
        let Some(placement) = placement else { break };
        calendar.put(need.key, placement.entry());
        placements.push(placement);
    }
    let Some(index) = squeezes else { return Ok(placements) };
    let keys: Vec<Uuid> = needs.iter().map(|need| need.key).collect();
    if placements.len() == needs.len() && make_room(calendar, &keys, needs[index].window, now) {
        return Ok(placements);
    }
    calendar.undo(mark);
    Err(index)
}

/// One path with room, or two disjoint ones if it is protected, or else several that add up.
fn place(calendar: &mut Calendar, atlas: &mut Atlas, need: &Need, layer: Layer, now: Time) -> Option<Placement> {
    let candidates = need.candidates(calendar, atlas, now);
    let fits = |calendar: &Calendar, (_, way): &Path| need.has_room(calendar, &[way], layer);
    let detour = |calendar: &mut Calendar, apart: Option<&Route>| {
        let route = need.detour(calendar, atlas, apart, layer)?;
        Some(need.path(calendar, route, now)).filter(|path| fits(calendar, path))
    };
    if !need.protect {
        let whole = candidates.iter().find(|path| fits(calendar, path)).cloned().or_else(|| detour(calendar, None));
        let split = |calendar: &Calendar| {
            let split = (!need.by_prefix && candidates.len() > 1).then(|| need.spread(calendar, candidates, layer));
            split.filter(|split| split.booking.least(need.window.0, need.window.1) >= need.rate)
        };
        return whole.map(|path| need.flat(vec![path])).or_else(|| split(calendar));
    }
    let mut roomy: Vec<Path> = candidates.into_iter().filter(|path| fits(calendar, path)).collect();
    if roomy.is_empty() {
        roomy.extend(detour(calendar, None));
    }
    let both = |calendar: &Calendar, a: &Path, b: &Path| {
        atlas.are_disjoint(&a.0, &b.0) && need.has_room(calendar, &[&a.1, &b.1], layer)
    };
    let listed = roomy.iter().find_map(|a| Some([a.clone(), roomy.iter().find(|b| both(calendar, a, b))?.clone()]));
    let pair = listed.or_else(|| {
        roomy.iter().find_map(|a| Some([a.clone(), detour(calendar, Some(&a.0)).filter(|b| both(calendar, a, b))?]))
    });
    pair.map(|pair| need.flat(pair.into()))
}

/// The most that can still be guaranteed to a pair that no longer fits. Protection is the first thing to go.
pub(crate) fn salvage(calendar: &mut Calendar, atlas: &mut Atlas, need: &Need, now: Time) -> Placement {
    let need = Need { protect: false, ..need.clone() };
    place(calendar, atlas, &need, Layer::All, now).unwrap_or_else(|| {
        let candidates = need.candidates(calendar, atlas, now);
        let choices =
            if need.by_prefix { candidates.into_iter().map(|path| vec![path]).collect() } else { vec![candidates] };
        let placements = choices.into_iter().rev().map(|paths| need.spread(calendar, paths, Layer::All));
        placements.max_by_key(|placement| placement.booking.bits_after(now)).unwrap_or_default()
    })
}

/// Why the last of these pairs finds no room beside the others, which do.
pub(crate) fn shortfall(calendar: &mut Calendar, atlas: &mut Atlas, needs: &[Need], now: Time) -> Shortfall {
    let Some((need, others)) = needs.split_last() else { return Shortfall::NoPath };
    let mark = calendar.mark();
    let _ = reserve(calendar, atlas, others, now);
    let shortfall = shortfall_of(calendar, atlas, need, now);
    calendar.undo(mark);
    shortfall
}

fn shortfall_of(calendar: &mut Calendar, atlas: &mut Atlas, need: &Need, now: Time) -> Shortfall {
    let routes = atlas.routes(&need.sites[0], &need.sites[1]);
    let candidates = need.candidates(calendar, atlas, now);
    let Some(nearest) = routes.first() else { return Shortfall::NoPath };
    if candidates.is_empty() {
        return match need.max_rtt_us {
            _ if nearest.is_shared() => Shortfall::OnlyShared,
            Some(most) if nearest.rtt_us > most => Shortfall::TooFar(nearest.rtt_us),
            _ => Shortfall::NoController,
        };
    }
    let has_partner = |(route, _): &Path| {
        let apart = atlas.detour(&need.sites[0], &need.sites[1], |link| !atlas.shares_fate(route, link));
        let mut partners = candidates.iter().map(|(other, _)| other).chain(&apart);
        partners.any(|other| need.allows(other) && atlas.are_disjoint(route, other))
    };
    if need.protect && !candidates.iter().any(has_partner) {
        return Shortfall::NotDisjoint;
    }
    let ways = || candidates.iter().map(|(_, way)| way);
    let full = ways().flat_map(|way| full(calendar, std::slice::from_ref(way), need.rate, need.window)).collect();
    let opening = |way| calendar.busy_until(way, need.rate.min(calendar.width(way)), need.window.0, need.window.1);
    Shortfall::Full(full, ways().filter_map(opening).min().filter(|at| *at < Time::MAX_UTC))
}
