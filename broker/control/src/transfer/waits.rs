//! What a transfer is waiting for, other than bandwidth. Each is something that may pass.

use chrono::TimeDelta;
use spanlease_model::{Name, Time};

use crate::{agents::not_connected, lifecycle::timestamp, stored::stored_in_status};

/// The pause before each further attempt doubles, up to this.
const LONGEST_PAUSE: TimeDelta = TimeDelta::seconds(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Waits {
    /// The endpoint whose agent is away.
    absent: Option<Name>,
    /// An agent has been away so long that its spare rate has lapsed.
    long_absent: bool,
    /// The endpoint whose agent has stopped reporting, which explains why its peer hears nothing.
    silent: Option<Name>,
    /// Why its agents have not met. They go on trying.
    unreachable: Option<String>,
    /// Why an agent is waiting for its storage.
    storage: Option<String>,
    /// Which transfer has to end before it can begin, in words.
    queued: Option<String>,
    /// When its next attempt begins after too many were interrupted, and that in words.
    retry: Option<(Time, String)>,
    /// Why its reservation, or the transfer of which it is a branch, is not carrying it now.
    carrier: Option<String>,
}

stored_in_status! { Waits {
    silent, unreachable, retry;
    absent as waiting_for, long_absent as unattended, storage as blocked, queued as behind, carrier as hold_up
}}

pub(super) fn not_answering(end: &Name) -> String {
    format!("the agent of {end} does not answer the broker")
}

impl Waits {
    pub(super) fn absent(&self) -> Option<&Name> {
        self.absent.as_ref()
    }

    pub(super) fn misses_an_agent(&self) -> bool {
        self.absent.is_some() || self.silent.is_some()
    }

    pub(super) fn is_long_absent(&self) -> bool {
        self.long_absent
    }

    pub(super) fn is_queued(&self) -> bool {
        self.queued.is_some()
    }

    pub(super) fn for_storage(&self) -> bool {
        self.storage.is_some()
    }

    pub(super) fn for_carrier(&self) -> bool {
        self.carrier.is_some()
    }

    pub(super) fn retry_at(&self) -> Option<Time> {
        self.retry.as_ref().map(|(at, _)| *at)
    }

    /// It can send nothing, for a reason that is not the network's.
    pub(super) fn is_stalled(&self) -> bool {
        self.absent.is_some() || self.obstacle().is_some()
    }

    /// Such a reason, other than an agent that is away.
    fn obstacle(&self) -> Option<&String> {
        self.queued.as_ref().or(self.storage.as_ref()).or(self.retry.as_ref().map(|(_, cause)| cause))
    }

    /// Why it is stalled, in words.
    pub(super) fn stalls(&self) -> impl Iterator<Item = String> {
        self.absent.iter().map(not_connected).chain(self.obstacle().cloned())
    }

    /// Why it is paused whether or not it has been admitted.
    pub(super) fn pause(&self) -> Option<&String> {
        self.obstacle().or(self.unreachable.as_ref())
    }

    pub(super) fn notice(&self) -> Option<String> {
        let silent = self.silent.as_ref().map(not_answering);
        self.stalls().next().or(self.carrier.clone()).or(silent).or(self.unreachable.clone())
    }

    pub(super) fn set_absent(&mut self, absent: Option<Name>) {
        self.absent = absent;
    }

    pub(super) fn set_liveness(&mut self, absent: Option<Name>, long_absent: bool, silent: Option<Name>) {
        (self.absent, self.long_absent, self.silent) = (absent, long_absent, silent);
    }

    pub(super) fn set_unreachable(&mut self, cause: Option<String>) {
        self.unreachable = cause;
    }

    pub(super) fn set_storage(&mut self, cause: Option<String>) {
        self.storage = cause;
    }

    pub(super) fn set_carrier(&mut self, cause: Option<String>) {
        self.carrier = cause;
    }

    /// `overlap` names the transfer that goes first.
    pub(super) fn set_queued(&mut self, overlap: Option<&str>) {
        self.queued = overlap.map(|overlap| format!("it waits for {overlap}"));
    }

    /// Puts off the next attempt, for longer the more have been interrupted `in_excess`.
    pub(super) fn back_off(&mut self, in_excess: u32, cause: &str, now: Time) {
        let at = now + TimeDelta::seconds(1 << in_excess.min(8)).min(LONGEST_PAUSE);
        self.retry = Some((at, format!("{cause}; the next is at {}", timestamp(at))));
    }

    pub(super) fn on_new_attempt(&mut self) {
        (self.storage, self.retry) = (None, None);
    }
}
