//! Transfers whose trees overlap at an endpoint run one after another, unless both only read.
//!
//! A transfer has its turn for as long as it has a grant. Only the reconciler issues grants, so no two brokers can each
//! give a turn to another transfer.

use spanlease_api_types::state::State;
use spanlease_model::{RootedPath, Time, refusal::Refusal};
use uuid::Uuid;

use super::{End, Task};

/// A directory or file that a transfer reads or writes, with all that is below it.
#[derive(Clone, Debug)]
pub struct Tree {
    pub endpoint: Uuid,
    /// In lower case, since the storage may ignore case, and with a slash after each name.
    path: String,
    writes: bool,
}

impl Tree {
    fn new(end: &End, path: &RootedPath, writes: bool) -> Self {
        Self { endpoint: end.endpoint, path: path.components().map(|name| name.to_lowercase() + "/").collect(), writes }
    }

    /// Both must be at the same endpoint.
    pub fn conflicts_with(&self, other: &Self) -> bool {
        (self.writes || other.writes) && (self.path.starts_with(&other.path) || other.path.starts_with(&self.path))
    }
}

impl Task {
    /// Those of a transfer. For a dry run, those that the real run would have.
    pub fn trees(&self) -> Vec<Tree> {
        let Some(spec) = self.transfer() else { return Vec::new() };
        vec![Tree::new(&self.source, &spec.from, false), Tree::new(&self.destination, &spec.to, !spec.verify)]
    }

    /// A dry run changes nothing, so it neither waits nor holds others up.
    pub fn takes_turns(&self) -> bool {
        self.transfer().is_some_and(|spec| !spec.dry_run)
    }

    /// Its agents may be at work. Those of one that was cut short are, until they have said that they have stopped.
    pub fn has_turn(&self) -> bool {
        self.pairing.issued.is_some() && !matches!(self.status.state, State::Succeeded | State::Partial)
    }

    /// Nothing but another transfer keeps it from its first grant.
    pub fn wants_turn(&self, now: Time) -> bool {
        let pairing = &self.pairing;
        self.takes_turns()
            && !self.is_final()
            && pairing.issued.is_none()
            && pairing.members.is_some()
            && now >= self.start()
    }

    /// An inbox brings two tenants' transfers to one endpoint, and neither may learn of the other's.
    fn name_for(&self, reader: &Self) -> String {
        if self.tenant.id == reader.tenant.id {
            format!("transfer {}", self.id)
        } else {
            "another tenant's transfer".into()
        }
    }

    /// Operators see notices and events too, so this holds no path.
    pub fn overlap_with(&self, other: &Self, endpoint: Uuid) -> String {
        let end = if endpoint == self.source.endpoint { &self.source } else { &self.destination };
        format!("{}, whose directory at {} overlaps with its own", other.name_for(self), end.name)
    }

    /// `overlap` names the transfer that goes first. With none, it is this one's turn.
    pub fn wait_behind(&mut self, overlap: Option<String>, now: Time) {
        if overlap.is_none() && self.status.behind.is_some() {
            (self.pairing.attempt_began, self.status.rebooked_at) = (now, None);
        }
        let missed = self.status.quote.is_none() && self.deadline().is_some_and(|deadline| now > deadline);
        if let Some(overlap) = overlap.as_ref().filter(|_| missed) {
            self.refuse(
                Refusal { detail: format!("its deadline passed while it waited for {overlap}"), ..Refusal::default() },
                now,
            );
        }
        self.status.behind = overlap.map(|overlap| format!("it waits for {overlap}"));
    }

    /// Whether it is expected to have its turn still when `booked`, which was promised a deadline, is due to start.
    pub fn may_delay(&self, booked: &Self, now: Time) -> bool {
        let (begins, due) = (self.start().max(now), booked.start());
        let ends = self.deadline().or(self.status.quote.as_ref().and_then(|quote| quote.earliest_finish));
        let promised = booked.deadline().is_some() && booked.on_reservation().is_none();
        promised && due > now && (begins == due || (begins < due && ends > Some(due)))
    }
}
