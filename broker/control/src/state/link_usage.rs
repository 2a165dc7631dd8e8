//! Links' load, their bookings and free bandwidth, as people are shown them.

use std::collections::{BTreeMap, BTreeSet};

use spanlease_api_types::{
    network::{LinkStatus, Load},
    task::TaskKind,
    timeline::{Availability, CalendarStep, LinkBooking, LinkCalendar},
};
use spanlease_model::{Name, Rate, Time, path_health::PathState, rates::RateStep, topology::Hop};
use spanlease_planner::{Layer, Owner, Traffic};
use uuid::Uuid;

use super::BrokerState;
use crate::{header::End, record::Record};

const MAX_LISTED: usize = 100;

/// What the tasks on one link add up to.
#[derive(Default)]
struct Sum<'a> {
    /// Granted and measured, by the site that sends.
    rates: BTreeMap<&'a Name, (Rate, Rate)>,
    tasks: BTreeSet<Uuid>,
    some_up: bool,
    some_down: bool,
}

impl Sum<'_> {
    fn load(&self) -> Load {
        Load {
            granted_bps: self.rates.values().map(|rates| rates.0).max().unwrap_or_default(),
            rate_bps: self.rates.values().map(|rates| rates.1).max().unwrap_or_default(),
            tasks: self.tasks.len() as u32,
            suspect: self.some_down && !self.some_up,
            answers: self.some_up,
        }
    }
}

fn booking_on(link: &Name, record: &Record, (from, to): (Time, Time)) -> Option<LinkBooking> {
    let uses = |hop: &Hop| hop.link == *link;
    let parts = record.tasks().filter(|task| !task.is_final()).flat_map(|task| {
        let paths: Vec<Uuid> =
            task.allocations.iter().filter(|it| it.route.hops.iter().any(uses)).map(|it| it.id).collect();
        let segments = task.booking().segments().iter().filter(move |it| it.start < to && from < it.end);
        segments.map(move |it| (it.start, it.end, paths.iter().map(|path| it.rate(*path)).sum::<Rate>()))
    });
    let (start, end, peak_rate_bps) =
        parts.filter(|part| !part.2.is_zero()).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1), a.2.max(b.2)))?;
    let kind = if matches!(record, Record::Reservation(_)) { TaskKind::Reservation } else { TaskKind::Transfer };
    Some(LinkBooking { id: record.id(), kind, tenant: record.tenant().name.clone(), start, end, peak_rate_bps })
}

impl BrokerState {
    pub fn links(&mut self, now: Time) -> Vec<LinkStatus> {
        let mut sums: BTreeMap<&Name, Sum> = BTreeMap::new();
        for record in self.records.iter() {
            for (task, is_heard) in
                record.kinds().map(|it| (it.task(), !it.misses_an_agent())).filter(|(task, _)| !task.is_final())
            {
                for (path, hop) in task.allocations.iter().flat_map(|it| it.route.hops.iter().map(move |hop| (it, hop)))
                {
                    let sum = sums.entry(&hop.link).or_default();
                    let (granted, rate) = sum.rates.entry(&hop.from).or_default();
                    let sent = if is_heard && !path.granted.is_zero() {
                        path.health.rate_bps.min(Rate::MAX)
                    } else {
                        Rate::ZERO
                    };
                    (*granted, *rate) = (*granted + path.granted, *rate + sent);
                    if task.allocations.is_symmetric() {
                        let (granted, _) = sum.rates.entry(&hop.to).or_default();
                        *granted = *granted + path.granted;
                    }
                    sum.tasks.extend(path.carries_data().then(|| record.id()));
                    sum.some_up |= is_heard
                        && matches!(path.health.state, PathState::Up | PathState::Degraded | PathState::Recovering);
                    sum.some_down |= is_heard && path.health.state == PathState::Down && !path.retired;
                }
            }
        }
        let loaded =
            |link: LinkStatus| LinkStatus { load: sums.get(&link.name).map(Sum::load).unwrap_or_default(), ..link };
        self.context.links(now).into_iter().map(loaded).collect()
    }

    /// `None` if there is no such link. There is at least one span.
    pub fn link_calendar(&mut self, name: &Name, spans: &[(Time, Time)]) -> Option<LinkCalendar> {
        let link = self.context.settings.topology.link(name)?.clone();
        let whole = (spans.first()?.0, spans.last()?.1);
        let step = |&(start, end): &(Time, Time)| CalendarStep {
            start,
            end,
            drained: self.context.drain(name).is_some_and(|(from, to)| from < end && start < to),
            booked_bps: self.context.booked(&link, (start, end), Layer::All),
            fixed_bps: self.context.booked(&link, (start, end), Layer::Firm),
        };
        let steps = spans.iter().map(step).collect();
        let tasks = self.records.iter().filter_map(|record| booking_on(name, record, whole)).take(MAX_LISTED).collect();
        Some(LinkCalendar { capacity_bps: link.capacity_bps, between: link.between, steps, tasks })
    }

    /// With `protect`, what two disjoint paths each have.
    pub fn availability(
        &mut self,
        tenant: Uuid,
        [from, to]: [&End; 2],
        protect: bool,
        spans: &[(Time, Time)],
    ) -> Availability {
        let owner = Owner { tenant, source: from.endpoint, destination: to.endpoint };
        let (routes, calendar) = (self.context.route_table.routes(&from.site, &to.site), &mut self.context.calendar);
        let dedicated = Vec::from_iter(routes.iter().filter(|route| !route.is_shared()));
        let traffic = if protect { Traffic::Protected } else { Traffic::Reservation };
        let paths = Vec::from_iter(
            dedicated.iter().map(|route| calendar.path_demand(Uuid::nil(), &route.hops, Some(owner), traffic)),
        );
        let pairs = (0..paths.len()).flat_map(|a| (0..a).map(move |b| [a, b]));
        let disjoint =
            Vec::from_iter(pairs.filter(|&[a, b]| self.context.route_table.are_disjoint(dedicated[a], dedicated[b])));
        let free = |span: Option<(Time, Time)>| {
            let each = |&[a, b]: &[usize; 2]| {
                let [alone_a, alone_b] = [a, b].map(|it| calendar.free(&paths[it..=it], span));
                alone_a.min(alone_b).min(Rate(calendar.free(&[paths[a].clone(), paths[b].clone()], span).0 / 2))
            };
            if protect { disjoint.iter().map(each).max().unwrap_or_default() } else { calendar.free(&paths, span) }
        };
        let step = |&(start, end): &(Time, Time)| RateStep { start, end, rate_bps: free(Some((start, end))) };
        Availability { capacity_bps: free(None), steps: spans.iter().map(step).collect() }
    }
}
