//! A path's recent delivery and loss.

use std::time::{Duration, Instant};

use spanlease_model::Rate;

/// Older packets count half as much for each such time.
const HALF_LIFE: f64 = 0.3;
/// Keeps a few lost heartbeats or probes on an idle path from passing for heavy loss.
const PRIOR_BYTES: f64 = 30_000.0;

#[derive(Debug, Default)]
pub(crate) struct Meter {
    total: f64,
    unreported: f64,
    acked: f64,
    lost: f64,
    updated: Option<Instant>,
}

impl Meter {
    pub(crate) fn acked(&mut self, bytes: f64, now: Instant) {
        let age = self.updated.replace(now).map_or(0.0, |at| (now - at).as_secs_f64());
        let weight = (-age / HALF_LIFE).exp2();
        (self.acked, self.lost) = (self.acked * weight + bytes, self.lost * weight);
        (self.total, self.unreported) = (self.total + bytes, self.unreported + bytes);
    }

    /// All the bytes ever acknowledged.
    pub(crate) fn total(&self) -> f64 {
        self.total
    }

    pub(crate) fn lost(&mut self, bytes: f64) {
        self.lost += bytes;
    }

    /// In bytes per second. It trails a change by about a second.
    pub(crate) fn rate(&self) -> f64 {
        self.acked * std::f64::consts::LN_2 / HALF_LIFE
    }

    /// From 0 to 1.
    pub(crate) fn loss(&self) -> f64 {
        self.lost / (self.acked + self.lost).max(PRIOR_BYTES)
    }

    /// The rate since the last call, which was `elapsed` ago.
    pub(crate) fn take_rate(&mut self, elapsed: Duration) -> Rate {
        Rate::of(std::mem::take(&mut self.unreported) as u64, elapsed)
    }
}
