//! A task's booking, and whether that still keeps its promise.

use std::collections::BTreeSet;

use chrono::TimeDelta;
use spanlease_api_types::event::EventKind;
use spanlease_model::{Name, Time};
use spanlease_planner::Booking;

use crate::stored::{Stored, format};

const REBOOK_EVERY: TimeDelta = TimeDelta::seconds(1);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Guarantee {
    booking: Booking,
    /// Why the promise is no longer guaranteed: the causes, a semicolon, and what can still be expected.
    risk: Option<String>,
    /// The links of the paths that it was booked on and has lost, until its promise is whole again.
    lost_links: BTreeSet<Name>,
    /// Those links from then on, so that operators can find what a failure has moved.
    former_links: BTreeSet<Name>,
    rebooked_at: Option<Time>,
}

impl Guarantee {
    pub(crate) fn booking(&self) -> &Booking {
        &self.booking
    }

    pub(crate) fn risk(&self) -> Option<&String> {
        self.risk.as_ref()
    }

    pub(crate) fn lost_links(&self) -> impl Iterator<Item = &Name> {
        self.lost_links.iter()
    }

    /// Whether or not it has found another way since.
    pub(crate) fn links_ever_lost(&self) -> impl Iterator<Item = &Name> {
        self.lost_links.union(&self.former_links)
    }

    pub(super) fn may_rebook(&self, now: Time) -> bool {
        self.rebooked_at.is_none_or(|at| now >= at + REBOOK_EVERY)
    }

    pub(crate) fn set_booking(&mut self, booking: Booking) {
        self.booking = booking;
    }

    /// Returns the event to raise, if this is news. A change in the figures alone is news only `with_figures`.
    pub(crate) fn set_risk(&mut self, risk: Option<String>, with_figures: bool) -> Option<(EventKind, String)> {
        let outlook =
            |risk: &str| Some(risk.rsplit_once("; ")?.1.replace(|c: char| !with_figures && c.is_ascii_digit(), ""));
        match (std::mem::replace(&mut self.risk, risk), &self.risk) {
            (Some(old), Some(new)) if outlook(new).is_none() || outlook(&old) == outlook(new) => None,
            (_, Some(new)) => Some((EventKind::AtRisk, new.clone())),
            (Some(_), None) => Some((EventKind::OnTrack, "the promise is guaranteed again".into())),
            (None, None) => None,
        }
    }

    /// Without an event.
    pub(crate) fn clear_risk(&mut self) {
        self.risk = None;
    }

    pub(crate) fn on_links_lost(&mut self, links: Vec<Name>) {
        self.lost_links.extend(links);
    }

    pub(super) fn on_promise_kept(&mut self) {
        self.former_links.append(&mut self.lost_links);
    }

    pub(super) fn on_rebooked(&mut self, now: Time) {
        self.rebooked_at = Some(now);
    }

    /// Its circumstances have changed, so the next step need not wait to plan it again.
    pub(crate) fn rebook_soon(&mut self) {
        self.rebooked_at = None;
    }

    /// All but the booking, which has a field of its own.
    pub(super) fn store_in(&self, status: &mut format::Status) {
        (status.risk, status.lost_links, status.rebooked_at) =
            (self.risk.clone(), self.lost_links.clone(), self.rebooked_at);
        status.former_links = self.former_links.clone();
    }

    pub(super) fn restore(booking: Vec<format::Segment>, status: &mut format::Status) -> Self {
        let (risk, lost_links) = (status.risk.take(), std::mem::take(&mut status.lost_links));
        let former_links = std::mem::take(&mut status.former_links);
        Self { booking: Stored::restore(booking), risk, lost_links, former_links, rebooked_at: status.rebooked_at }
    }
}
