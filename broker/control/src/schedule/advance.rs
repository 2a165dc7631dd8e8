//! Sizes a schedule's next run from its earlier ones, and books room for that much until the run has been scanned.
//!
//! The booking is no promise. It gives way first when the network changes, and the run is admitted like any transfer.

use std::collections::BTreeSet;

use spanlease_api_types::{event::EventKind, schedule::ExpectedRun};
use spanlease_model::{Name, Rate, Time, units::format_size};
use spanlease_planner::{self as planner, Booking, Entry, PathDemand, Request, Route, Traffic, new_id};
use uuid::Uuid;

use super::Schedule;
use crate::{
    context::PlanContext,
    lifecycle::timestamp,
    stored::stored_struct,
    task::{Load, describe_slots},
    workload::{Volume, Workload, scan_time},
};

/// A week of nightly runs.
pub(super) const RUNS_KEPT: usize = 7;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Advance {
    due: Time,
    paths: Vec<(Uuid, Route)>,
    booking: Booking,
}

stored_struct!(Advance as Advance { due, paths, booking });

impl Schedule {
    /// A fifth more than the largest of its last runs, and how many files it has to list.
    fn expected(&self) -> Option<(Volume, u64)> {
        let largest = self.earlier_runs.iter().copied().reduce(|a, b| (a.0.combine(b.0, u64::max), a.1.max(b.1)))?;
        Some((largest.0.combine(largest.0, |it, _| it.saturating_add(it / 5)), largest.1))
    }

    pub(super) fn expected_run(&self) -> Option<ExpectedRun> {
        let (Volume { bytes: size_bytes, files, .. }, _) = self.expected()?;
        let (runs, booked, risk) = (self.earlier_runs.len() as u32, self.advance.is_some(), self.risk.clone());
        Some(ExpectedRun { size_bytes, files, runs, booked, risk })
    }

    /// The first run copies everything, and so says little of the others.
    pub(super) fn on_run_scanned(&mut self, scanned: (Volume, u64)) {
        let outdated = if self.run_count == 1 {
            self.earlier_runs.len()
        } else {
            (self.earlier_runs.len() + 1).saturating_sub(RUNS_KEPT)
        };
        self.earlier_runs.drain(..outdated);
        self.earlier_runs.push(scanned);
        self.run_count = self.run_count.saturating_add(1);
    }

    fn window(&self, due: Time) -> Option<(Time, Time)> {
        Some((due, self.spec.recurrence.deadline(self.spec.deadline?, due)?))
    }

    /// When the run that it has booked for will need threads and ports, and on which routes.
    pub(crate) fn tenure(&self) -> Option<((Time, Time), Vec<&Route>)> {
        let advance = self.advance.as_ref().filter(|_| self.running().is_none())?;
        Some((self.window(advance.due)?, advance.paths.iter().map(|(_, route)| route).collect()))
    }

    fn demands(&self, paths: &[(Uuid, Route)], context: &mut PlanContext) -> (Load, Vec<PathDemand>) {
        let work = self.expected().map(|(volume, _)| Workload::new(&self.header, volume, [1; 2], context));
        let load = Load { work, ..Traffic::Transfer.into() };
        let demands = paths.iter().map(|(id, route)| load.on(*id, route, &self.header, context)).collect();
        (load, demands)
    }

    /// Puts its booking in the calendar, or takes it out if there is none.
    pub(crate) fn book(&self, context: &mut PlanContext) {
        let Some(Advance { paths, booking, .. }) = &self.advance else {
            return drop(context.calendar.remove(self.header.id));
        };
        let (_, demands) = self.demands(paths, context);
        context.calendar.put(self.header.id, Entry::firm(demands, booking.clone()));
    }

    /// Whether it has a booking that no longer fits.
    pub(crate) fn is_in_the_way(&self, context: &PlanContext, now: Time) -> bool {
        let is_gone = |(_, route): &(Uuid, Route)| context.route_table.refresh(route).is_none();
        self.advance
            .as_ref()
            .is_some_and(|it| it.paths.iter().any(is_gone) || context.calendar.overbooks(self.header.id, now))
    }

    pub(crate) fn crosses(&self, links: &BTreeSet<Name>) -> bool {
        self.advance
            .iter()
            .flat_map(|it| &it.paths)
            .flat_map(|(_, route)| &route.hops)
            .any(|hop| links.contains(&hop.link))
    }

    pub(crate) fn release(&mut self, context: &mut PlanContext) {
        self.advance = None;
        self.book(context);
    }

    /// Books the next run, unless one is under way or the runs go along trees. The caller then checks its [`Self::tenure`].
    pub(crate) fn book_next_run(&mut self, context: &mut PlanContext, now: Time) -> Result<(), String> {
        let is_booked =
            self.advance.as_ref().is_some_and(|it| Some(it.due) == self.next_run) && !self.is_in_the_way(context, now);
        if is_booked || self.running().is_some() || self.header.all_ends().count() > 2 {
            return Ok(());
        }
        self.release(context);
        let (Some((due, deadline)), Some((_, listed))) =
            (self.next_run.and_then(|due| self.window(due)), self.expected())
        else {
            return Ok(());
        };
        let routes = context.routes(&self.header);
        let bookable = routes.iter().filter(|route| context.settings.is_bookable(route));
        let paths = Vec::from_iter(bookable.map(|route| (new_id(now, &mut context.rng), route.clone())));
        let (Load { work, .. }, demands) = self.demands(&paths, context);
        let rtt_us = routes.first().map_or(0, |route| route.rtt_us);
        let request = Request {
            paths: demands,
            bits: work.as_ref().map_or(0, Workload::bits),
            max_rate: self.spec.max_rate.unwrap_or(Rate::MAX),
            start: due + scan_time(&self.header, listed, rtt_us, context),
            deadline: Some(deadline),
            lead: context.settings.lead(routes.iter()),
        };
        // It cannot be moved later, so it is kept as flat as it can be, and leaves room beside it.
        let mean = request.bits as f64 / (deadline - request.start).as_seconds_f64().max(1.0);
        let flat = |times: f64| Request {
            max_rate: Rate((mean * times) as u64).max(Rate::MIN).min(request.max_rate),
            ..request.clone()
        };
        let booking = [1.25, 2.0].into_iter().find_map(|times| planner::admit(&context.calendar, &flat(times), now));
        let Some(booking) = booking.or_else(|| planner::fit(&mut context.calendar, self.header.id, &request, now))
        else {
            let full = describe_slots(
                &planner::bottlenecks(&context.calendar, &request, now),
                (&self.header, work.as_ref()),
                context,
                now,
            );
            let causes = Vec::from_iter(full.into_iter().map(|it| it.what));
            return Err(if causes.is_empty() { "the time allowed".into() } else { causes.join(" and ") });
        };
        self.advance = Some(Advance { due, paths, booking });
        self.book(context);
        Ok(())
    }

    /// `obstacle` is what keeps the next run from being booked.
    pub(crate) fn set_risk(&mut self, obstacle: Option<String>, now: Time) {
        let risk = obstacle.zip(self.next_run).zip(self.expected()).map(|((obstacle, due), (volume, _))| {
            let (due, size) = (timestamp(due), format_size(volume.bytes));
            format!("the run at {due} is expected to copy up to {size}, which does not fit, because of {obstacle}")
        });
        match (std::mem::replace(&mut self.risk, risk), &self.risk) {
            (None, Some(risk)) => self.lifecycle.note(EventKind::AtRisk, risk, now),
            (Some(_), None) if self.advance.is_some() => {
                self.lifecycle.note(EventKind::OnTrack, "the next run is booked", now)
            }
            _ => {}
        }
    }
}
