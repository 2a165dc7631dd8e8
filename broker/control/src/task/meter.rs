//! What a task has had: rates that were reserved for it, and bytes that arrived. The store writes down each change.

use chrono::SubsecRound;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{tariff::Money, timeline::PathSample};
use spanlease_model::{Rate, Time};

use super::{Task, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    /// As quoted: for a transfer's terabyte, or for a reservation's Gbit/s for an hour.
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Money>,
    /// The guaranteed rate, then the spare one.
    #[serde(skip_serializing_if = "is_default")]
    pub spans: [Option<Span>; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub delivered: u64,
    /// For a guest's transfer, the bytes that its spans before these had room for.
    #[serde(skip_serializing_if = "is_default")]
    room: u64,
    /// What a leg's two agents last said that they had received.
    #[serde(skip_serializing_if = "is_default")]
    counts: [u64; 2],
}

/// A rate that is reserved now.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub since: Time,
    /// When it lapses unless a broker renews it, so that no outage is counted beyond that.
    pub until: Time,
    pub rate: Rate,
    pub per_gbps_hour: Option<Money>,
}

impl Span {
    fn room(&self, now: Time) -> u64 {
        (self.rate.bytes_per_second() * (now.min(self.until) - self.since).as_seconds_f64()) as u64
    }
}

impl Meter {
    /// An agent's count starts again when the agent does.
    pub(super) fn hear(&mut self, side: usize, received: u64) {
        let before = std::mem::replace(&mut self.counts[side], received);
        self.delivered = self.delivered.saturating_add(received.saturating_sub(before));
    }

    fn hold(&mut self, layer: usize, new: Span, now: Time) {
        // One that has not begun is simply replaced.
        let goes_on = |old: &Span| {
            old.since <= now
                && (old.rate, &old.per_gbps_hour) == (new.rate, &new.per_gbps_hour)
                && (old.since..=old.until).contains(&new.since)
        };
        let since = self.spans[layer].as_ref().filter(|old| goes_on(old)).map_or(new.since, |old| old.since);
        self.spans[layer] = (!new.rate.is_zero() && new.since < new.until).then_some(Span { since, ..new });
    }
}

impl Task {
    /// A transfer has what its agents have been granted.
    pub fn meter_transfer(&mut self, now: Time) {
        // What a reservation carries is counted there.
        if self.transfer().is_none_or(|spec| spec.dry_run || spec.verify || spec.on_reservation.is_some()) {
            return;
        }
        let before = self.meter.spans.clone();
        self.meter_grant(now);
        self.meter.delivered = self.transferred_bytes();
        if self.destination.host.is_some() {
            // The count is from another tenant's agent, which must not be able to raise the bill at will.
            let (meter, since) = (&mut self.meter, |span: &Option<Span>| span.as_ref().map(|span| span.since));
            let over = before.iter().zip(&meter.spans).filter(|(old, new)| since(old) != since(new));
            meter.room += over.filter_map(|(old, _)| old.as_ref()).map(|old| old.room(now)).sum::<u64>();
            let room = meter.room + meter.spans.iter().flatten().map(|span| span.room(now)).sum::<u64>();
            meter.delivered = meter.delivered.min(room);
        }
    }

    fn meter_grant(&mut self, now: Time) {
        let Some(grant) = self.pairing.issued.as_ref().filter(|_| !self.is_final()) else {
            return self.meter.spans = Default::default();
        };
        let paths = || grant.paths.iter().filter(|path| path.allocated);
        let (all, guaranteed): (Rate, Rate) =
            (paths().map(|path| path.forward_bps).sum(), paths().map(|path| path.guaranteed_bps).sum());
        let kept_until = paths().map(|path| path.guaranteed_until).fold(grant.exp, Time::min).max(grant.spare_until);
        let layers = [(guaranteed, kept_until), (all.saturating_sub(guaranteed), grant.spare_until)];
        for (layer, (rate, until)) in layers.into_iter().enumerate() {
            self.meter.hold(layer, Span { since: now.trunc_subsecs(3), until, rate, per_gbps_hour: None }, now);
        }
    }

    /// While its reservation `holds`, a leg has as much of its booking as is in force, on both paths if it is
    /// protected. While it is paused it has all of it.
    pub fn meter_leg(&mut self, holds: bool, now: Time) {
        let since = now.max(self.start()).trunc_subsecs(3);
        let Some((booked, leg)) = self.booking.at(since).zip(self.leg()).filter(|_| holds) else {
            return self.meter.spans = Default::default();
        };
        // A booking that is split differently later on still has the same rate then.
        let whole = self.booking.least(since, leg.end) == booked.total();
        // A path that is down has only its probe's rate, which carries nothing.
        let working = self.allocations.iter().filter(|it| it.down_since.is_none() || it.carries_data());
        let in_force = working.map(|it| booked.rate(it.id).min(it.in_force(now))).sum();
        let rate = if self.status.held_back { booked.total() } else { in_force };
        let until = if whole { leg.end } else { booked.end };
        self.meter.hold(0, Span { since, until, rate, per_gbps_hour: self.meter.price.clone() }, now);
    }

    pub fn path_samples(&self) -> impl Iterator<Item = PathSample> {
        self.paths().into_iter().map(|path| PathSample {
            allocation_id: path.allocation_id,
            links: path.links,
            granted_bps: path.granted_bps,
            rate_bps: path.health.rate_bps,
            state: path.health.state,
        })
    }
}
