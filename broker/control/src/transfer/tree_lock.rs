//! Transfers whose directory trees overlap at an endpoint run one after another, unless both only read.
//!
//! A transfer holds the lock on its trees for as long as it has a grant. Grants are stored, so a crash loses no lock,
//! and only the reconciler issues them, so no two brokers can each give the lock to another transfer.

use spanlease_api_types::state::State;
use spanlease_model::{RootedPath, Time};
use uuid::Uuid;

use super::Transfer;
use crate::task::Reconcile;

/// A directory or file that a transfer reads or writes, with all that is below it.
#[derive(Clone, Debug)]
pub(crate) struct TreeAccess {
    pub(crate) endpoint: Uuid,
    /// In lower case, since the storage may ignore case, and with a slash after each name.
    path: String,
    writes: bool,
}

impl TreeAccess {
    pub(crate) fn new(endpoint: Uuid, path: &RootedPath, writes: bool) -> Self {
        Self { endpoint, path: path.components().map(|name| name.to_lowercase() + "/").collect(), writes }
    }

    /// Both must be at the same endpoint.
    pub(crate) fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && (self.path.starts_with(&other.path) || other.path.starts_with(&self.path))
    }
}

/// A transfer's part in the locking.
#[derive(Clone, Copy)]
pub(crate) struct TreeLock<'a>(pub(super) &'a Transfer);

impl TreeLock<'_> {
    pub(crate) fn id(self) -> Uuid {
        self.0.header().id
    }

    /// For a dry run, those that the real run would have.
    pub(crate) fn trees(self) -> [TreeAccess; 2] {
        let (header, spec) = (self.0.header(), &self.0.spec);
        let parent = spec.to.split_last().filter(|_| spec.options.changes_siblings()).map(|(parent, _)| parent);
        [
            TreeAccess::new(header.source.endpoint, &spec.from, false),
            TreeAccess::new(header.destination.endpoint, parent.as_ref().unwrap_or(&spec.to), !spec.verify),
        ]
    }

    /// A dry run changes nothing, so it neither waits nor holds others up. Branches have locks of their own.
    pub(crate) fn is_needed(self) -> bool {
        !self.0.spec.dry_run && self.0.fanout.is_none()
    }

    /// Its agents may be at work. Those of one that was cut short are, until they have said that they have stopped.
    pub(crate) fn is_held(self) -> bool {
        self.0.task.issued().is_some() && !matches!(self.0.task.lifecycle.state(), State::Succeeded | State::Partial)
    }

    /// Nothing but another transfer keeps it from its first grant.
    pub(crate) fn is_wanted(self, now: Time) -> bool {
        let task = &self.0.task;
        self.is_needed()
            && !task.is_final()
            && task.issued().is_none()
            && task.pairing.is_paired()
            && now >= self.0.start()
    }

    /// Its place in the queue: those that were promised a deadline go first, and otherwise the older ones.
    pub(crate) fn rank(self) -> (bool, Uuid) {
        let is_booked = self.0.promise.quote.is_some() && !self.0.is_final() && self.0.spec.on_reservation.is_none();
        (!(is_booked && self.0.spec.deadline.is_some()), self.id())
    }

    /// One that is paused while it waits keeps nobody else waiting.
    pub(crate) fn is_ahead_of(self, rank: (bool, Uuid), now: Time) -> bool {
        self.is_wanted(now) && self.rank() < rank && !(self.0.task.is_paused() && self.0.waits.is_queued())
    }

    /// Operators see notices and events too, so this holds no path. An inbox brings two tenants' transfers to one
    /// endpoint, and neither may learn of the other's.
    pub(crate) fn describe_overlap(self, other: Self, endpoint: Uuid) -> String {
        let header = self.0.header();
        let end = if endpoint == header.source.endpoint { &header.source } else { &header.destination };
        let name = match other.0.header().tenant.id == header.tenant.id {
            true => format!("transfer {}", other.id()),
            false => "another tenant's transfer".into(),
        };
        format!("{name}, whose directory at {} overlaps with its own", end.name)
    }

    /// Whether it is expected to hold the lock still when `booked`, which was promised a deadline, is due to start.
    pub(crate) fn may_delay(self, Self(booked): Self, now: Time) -> bool {
        let (begins, due) = (self.0.start().max(now), booked.start());
        let ends = self.0.spec.deadline.or(self.0.promise.quote.as_ref().and_then(|quote| quote.earliest_finish));
        let promised = booked.spec.deadline.is_some() && booked.spec.on_reservation.is_none();
        promised && due > now && (begins == due || (begins < due && ends > Some(due)))
    }
}
