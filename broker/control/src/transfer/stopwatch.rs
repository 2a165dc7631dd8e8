//! Times a stretch of a transfer's run, and finds out what held it back, so that its endpoints' figures can follow.

use chrono::TimeDelta;
use spanlease_model::{
    Rate, Time,
    progress::{Limit, Savings},
};

use crate::{
    stored::stored_struct,
    workload::{Blame, Volume},
};

/// A shorter stretch is mostly its start and its end, and shows no limit.
pub(super) const TELLING_AFTER: TimeDelta = TimeDelta::seconds(1);
/// One hiccup would be most of the time of less than this, unless it has taken [`LONGER_THAN_A_HICCUP`].
const TELLING_VOLUME: (u64, u64) = (32_000_000, 1000);
const LONGER_THAN_A_HICCUP: TimeDelta = TimeDelta::seconds(10);
/// A transfer that has used this much of what it was granted was held back by that.
const GRANT_USED: f64 = 0.8;

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Stopwatch {
    since: Time,
    done_before: Volume,
    saved_before: Savings,
    /// Since when it has had what rate, and the bits that it could have sent until then.
    granted: (Time, Rate),
    granted_bits: u64,
    /// The most that all transfers at its gateways can have had at once, in multiples of its own part.
    sharers: u32,
    /// How many reports have blamed the source's disk, the destination's, and the network, and how many there were.
    votes: [u32; 4],
}

stored_struct!(Stopwatch as Stopwatch { since, done_before, saved_before, granted, granted_bits, sharers, votes });

impl Stopwatch {
    pub(super) fn start((done_before, saved_before): (Volume, Savings), granted: Rate, now: Time) -> Self {
        Self {
            since: now,
            done_before,
            saved_before,
            granted: (now, granted),
            granted_bits: 0,
            sharers: 1,
            votes: [0; 4],
        }
    }

    /// The next stretch.
    pub(super) fn lap(&self, done: (Volume, Savings), at: Time) -> Self {
        Self::start(done, self.granted.1, at)
    }

    pub(super) fn sharers(&self) -> u32 {
        self.sharers
    }

    /// How long it has run, and what has been done meanwhile.
    pub(super) fn read(&self, done: Volume, at: Time) -> (TimeDelta, Volume) {
        (at - self.since, done.combine(self.done_before, u64::saturating_sub))
    }

    pub(super) fn saved(&self, by_now: Savings) -> Savings {
        by_now.combine(self.saved_before, u64::saturating_sub)
    }

    fn granted_bits(&self, at: Time) -> u64 {
        let (since, rate) = self.granted;
        self.granted_bits.saturating_add((rate.0 as f64 * (at - since).as_seconds_f64()) as u64)
    }

    pub(super) fn on_granted(&mut self, rate: Rate, sharers: u32, now: Time) {
        if rate != self.granted.1 {
            (self.granted_bits, self.granted) = (self.granted_bits(now), (now, rate));
        }
        self.sharers = self.sharers.max(sharers);
    }

    /// A busy gateway makes a path look slow too, so a path is blamed only if it shows `trouble` of its own.
    pub(super) fn on_report(&mut self, limit: Option<Limit>, trouble: bool) {
        let blamed = [
            limit == Some(Limit::SourceDisk),
            limit == Some(Limit::DestinationDisk),
            limit == Some(Limit::Grant) || (limit == Some(Limit::Path) && trouble),
            true,
        ];
        self.votes.iter_mut().zip(blamed).for_each(|(votes, blamed)| *votes = votes.saturating_add(blamed.into()));
    }

    pub(super) fn blame(&self, done: Volume, sent_bits: u128, at: Time) -> Blame {
        let is_much = done.bytes.saturating_add(done.hole_bytes) >= TELLING_VOLUME.0 || done.files >= TELLING_VOLUME.1;
        let is_telling = at - self.since >= if is_much { TELLING_AFTER } else { LONGER_THAN_A_HICCUP };
        let [source, destination, network, _] = self.votes.map(|votes| votes > self.votes[3] / 2);
        let used_its_grant = sent_bits as f64 >= GRANT_USED * self.granted_bits(at) as f64;
        match () {
            () if used_its_grant || network || !is_telling => Blame::Network,
            () if source || destination => Blame::Storage(destination.into()),
            () => Blame::Gateways,
        }
    }
}
