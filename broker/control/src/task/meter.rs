//! What a task has had: rates that were reserved for it, and bytes that arrived.
//!
//! The store writes down each change in the transaction that stores the task, so a crash neither loses one nor counts
//! it twice.

use chrono::SubsecRound;
use spanlease_api_types::tariff::Money;
use spanlease_model::{Rate, Time};
use spanlease_protocol::grant::Grant;

use crate::stored::stored_struct;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Meter {
    price: Option<Money>,
    spans: [Option<Span>; 2],
    delivered: u64,
    /// For a guest's transfer, the bytes that its spans before these had room for.
    room: u64,
    /// What a leg's two agents last said that they had received.
    counts: [u64; 2],
}

/// A rate that is reserved now.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub since: Time,
    /// When it lapses unless a broker renews it, so that no outage is counted beyond that.
    pub until: Time,
    pub rate: Rate,
    pub per_gbps_hour: Option<Money>,
}

stored_struct!(Meter as Meter { price, spans, delivered, room, counts });
stored_struct!(Span as Span { since, until, rate, per_gbps_hour });

impl Span {
    fn room(&self, now: Time) -> u64 {
        (self.rate.bytes_per_second() * (now.min(self.until) - self.since).as_seconds_f64()) as u64
    }
}

impl Meter {
    /// As quoted: for a transfer's terabyte, or for a reservation's Gbit/s for an hour.
    pub fn price(&self) -> Option<&Money> {
        self.price.as_ref()
    }

    /// The guaranteed rate, then the spare one.
    pub fn spans(&self) -> &[Option<Span>; 2] {
        &self.spans
    }

    /// In bytes.
    pub fn delivered(&self) -> u64 {
        self.delivered
    }

    pub(crate) fn set_price(&mut self, price: Option<Money>) {
        self.price = price;
    }

    /// For a leg. An agent's count starts again when the agent does.
    pub(crate) fn on_received(&mut self, side: usize, received: u64) {
        let before = std::mem::replace(&mut self.counts[side], received);
        self.delivered = self.delivered.saturating_add(received.saturating_sub(before));
    }

    /// A leg has this rate from one time until another, or has nothing.
    pub(crate) fn follow_reservation(&mut self, held: Option<(Time, Time, Rate)>, now: Time) {
        let Some((since, until, rate)) = held else { return self.spans = Default::default() };
        self.hold(0, Span { since, until, rate, per_gbps_hour: self.price.clone() }, now);
    }

    /// A transfer has what its agents have been granted. A `guest`'s count of bytes is from another tenant's agent,
    /// which must not be able to raise the bill at will.
    pub(crate) fn follow_transfer(&mut self, grant: Option<&Grant>, delivered: u64, guest: bool, now: Time) {
        let before = self.spans.clone();
        self.follow_grant(grant, now);
        self.delivered = delivered;
        if guest {
            let since = |span: &Option<Span>| span.as_ref().map(|span| span.since);
            let over = before.iter().zip(&self.spans).filter(|(old, new)| since(old) != since(new));
            self.room += over.filter_map(|(old, _)| old.as_ref()).map(|old| old.room(now)).sum::<u64>();
            self.delivered = delivered.min(self.room(now));
        }
    }

    /// For a guest's, the bytes that it has had room for so far.
    pub(crate) fn room(&self, now: Time) -> u64 {
        self.room + self.spans.iter().flatten().map(|span| span.room(now)).sum::<u64>()
    }

    fn follow_grant(&mut self, grant: Option<&Grant>, now: Time) {
        let Some(grant) = grant else { return self.spans = Default::default() };
        let paths = || grant.paths.iter().filter(|path| path.allocated);
        let (all, guaranteed): (Rate, Rate) =
            (paths().map(|path| path.forward_bps).sum(), paths().map(|path| path.guaranteed_bps).sum());
        let kept_until = paths().map(|path| path.guaranteed_until).fold(grant.exp, Time::min).max(grant.spare_until);
        let layers = [(guaranteed, kept_until), (all.saturating_sub(guaranteed), grant.spare_until)];
        for (layer, (rate, until)) in layers.into_iter().enumerate() {
            self.hold(layer, Span { since: now.trunc_subsecs(3), until, rate, per_gbps_hour: None }, now);
        }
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
