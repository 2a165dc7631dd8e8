//! A task's guaranteed rates over time.

use chrono::{SubsecRound, TimeDelta};
use spanlease_model::{Rate, Time, rates::RateStep};
use uuid::Uuid;

use crate::PathDemand;

#[derive(Clone, Debug, PartialEq)]
pub struct Segment {
    pub start: Time,
    pub end: Time,
    /// Forward rates by allocation. None is zero.
    pub rates: Vec<(Uuid, Rate)>,
}

impl Segment {
    /// `None` if every rate is zero.
    pub(crate) fn new(start: i64, end: i64, paths: &[PathDemand], rates: &[Rate]) -> Option<Self> {
        let rates: Vec<_> =
            paths.iter().zip(rates).filter(|(_, rate)| !rate.is_zero()).map(|(path, rate)| (path.id, *rate)).collect();
        if rates.is_empty() {
            return None;
        }
        Some(Self { start: Time::from_timestamp_millis(start)?, end: Time::from_timestamp_millis(end)?, rates })
    }

    pub fn rate(&self, path: Uuid) -> Rate {
        self.rates.iter().find(|(id, _)| *id == path).map_or(Rate::ZERO, |(_, rate)| *rate)
    }

    pub fn total(&self) -> Rate {
        self.rates.iter().map(|(_, rate)| *rate).sum()
    }

    /// In thousandths of a bit, so that no rounding is lost between segments.
    fn volume_after(&self, time: Time) -> u128 {
        u128::from(self.total().0) * (self.end - self.start.max(time)).num_milliseconds().max(0) as u128
    }

    fn time_for(&self, volume: u128) -> TimeDelta {
        TimeDelta::milliseconds(volume.div_ceil(u128::from(self.total().0)) as i64)
    }
}

/// Segments in order.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Booking(Vec<Segment>);

impl FromIterator<Segment> for Booking {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        let mut joined: Vec<Segment> = Vec::new();
        for segment in segments.into_iter().filter(|segment| segment.start < segment.end) {
            match joined.last_mut() {
                Some(last) if (last.end, &last.rates) == (segment.start, &segment.rates) => last.end = segment.end,
                _ => joined.push(segment),
            }
        }
        Self(joined)
    }
}

impl Booking {
    pub fn flat(paths: impl IntoIterator<Item = Uuid>, rate: Rate, start: Time, end: Time) -> Self {
        let rates = paths.into_iter().map(|path| (path, rate)).collect();
        [Segment { start: start.trunc_subsecs(3), end: end.trunc_subsecs(3), rates }].into_iter().collect()
    }

    /// As much of the offers as `bits` need. An error holds them all.
    pub(crate) fn earliest(earliest_first: impl Iterator<Item = Segment>, bits: u128) -> Result<Self, Self> {
        let (taken, enough) = take(earliest_first, bits, |segment, time| segment.end = segment.start + time);
        if enough { Ok(taken.into_iter().collect()) } else { Err(taken.into_iter().collect()) }
    }

    pub(crate) fn latest(latest_first: impl Iterator<Item = Segment>, bits: u128) -> Option<Self> {
        let (taken, enough) = take(latest_first, bits, |segment, time| segment.start = segment.end - time);
        enough.then(|| taken.into_iter().rev().collect())
    }

    pub fn segments(&self) -> &[Segment] {
        &self.0
    }

    pub(crate) fn between(&self, from: Time, to: Time) -> impl Iterator<Item = &Segment> {
        self.0.iter().filter(move |segment| segment.start < to && from < segment.end)
    }

    /// One path's rates from a time on, each with its start and end. All are in milliseconds.
    pub(crate) fn runs(&self, path: Uuid, from: i64) -> impl Iterator<Item = (i64, i64, Rate)> {
        let runs = self.0.chunk_by(move |a, b| a.end == b.start && a.rate(path) == b.rate(path));
        runs.map(move |run| {
            (run[0].start.timestamp_millis().max(from), run[run.len() - 1].end.timestamp_millis(), run[0].rate(path))
        })
        .filter(|(start, end, rate)| start < end && !rate.is_zero())
    }

    pub fn at(&self, time: Time) -> Option<&Segment> {
        self.0.iter().find(|segment| (segment.start..segment.end).contains(&time))
    }

    pub fn end(&self) -> Option<Time> {
        self.0.last().map(|segment| segment.end)
    }

    pub fn peak(&self) -> Rate {
        self.0.iter().map(Segment::total).max().unwrap_or_default()
    }

    /// The lowest total rate in a span, which is zero if there is a gap.
    pub fn least(&self, from: Time, to: Time) -> Rate {
        let (mut covered, mut least) = (from, Rate::MAX);
        for segment in self.between(from, to) {
            (least, covered) =
                (if segment.start > covered { Rate::ZERO } else { least.min(segment.total()) }, segment.end);
        }
        if covered < to { Rate::ZERO } else { least }
    }

    /// The highest rate booked on a path at any time from `from` to `to`, both included.
    pub fn peak_on(&self, path: Uuid, from: Time, to: Time) -> Rate {
        let touched = self.0.iter().filter(|segment| segment.start <= to && from < segment.end);
        touched.map(|segment| segment.rate(path)).max().unwrap_or_default()
    }

    pub fn uses(&self, path: Uuid) -> bool {
        self.0.iter().any(|segment| !segment.rate(path).is_zero())
    }

    /// Whether all that is still to come lies on these paths, within their caps.
    pub fn fits(&self, paths: &[PathDemand], now: Time) -> bool {
        let mut rates = self.between(now, Time::MAX_UTC).flat_map(|segment| &segment.rates);
        rates.all(|(id, rate)| paths.iter().any(|path| path.id == *id && *rate <= path.cap))
    }

    pub fn bits_after(&self, time: Time) -> u128 {
        self.0.iter().map(|segment| segment.volume_after(time)).sum::<u128>() / 1000
    }

    /// The most bits that it fails to carry if each rise in a rate comes this much late.
    pub fn lost_to(&self, delay: TimeDelta) -> u128 {
        let rises = self.0.iter().enumerate().flat_map(|(index, segment)| {
            let before = index.checked_sub(1).map(|index| &self.0[index]).filter(|before| before.end == segment.start);
            segment
                .rates
                .iter()
                .map(move |(path, rate)| rate.saturating_sub(before.map_or(Rate::ZERO, |it| it.rate(*path))))
        });
        u128::from(rises.sum::<Rate>().0) * delay.num_milliseconds() as u128 / 1000
    }

    /// Gives up what `bits` no longer need. One that starts after `begun_by` loses its head, which frees the near
    /// future. One that has begun loses its tail, or it would stop and start with every report.
    pub fn trimmed(&self, bits: u128, now: Time, begun_by: Time) -> Self {
        let left = || {
            let clip =
                |segment: &Segment| Segment { start: segment.start.max(now.trunc_subsecs(3)), ..segment.clone() };
            self.between(now, Time::MAX_UTC).map(clip).collect::<Vec<_>>().into_iter()
        };
        let trimmed = match left().next() {
            Some(first) if first.start <= begun_by => Self::earliest(left(), bits).ok(),
            _ => Self::latest(left().rev(), bits),
        };
        trimmed.unwrap_or_else(|| self.clone())
    }

    /// What is left of it if each path carries no more than its `cap`.
    pub fn capped(&self, cap: impl Fn(Uuid) -> Rate) -> Self {
        let capped = |segment: &Segment| {
            let rates = segment.rates.iter().map(|(path, rate)| (*path, cap(*path).min(*rate)));
            Segment { rates: rates.filter(|(_, rate)| !rate.is_zero()).collect(), ..*segment }
        };
        self.0.iter().map(capped).filter(|segment| !segment.rates.is_empty()).collect()
    }

    /// Adds what it lacks of `total` at each moment, as far as `source` has more on a path than it has itself.
    pub fn topped_up(&self, source: &Self, total: Rate) -> Self {
        let mut cuts: Vec<Time> = self.0.iter().chain(&source.0).flat_map(|it| [it.start, it.end]).collect();
        cuts.sort_unstable();
        cuts.dedup();
        let top_up = |span: &[Time]| {
            let rates = self.at(span[0]).map(|own| own.rates.clone()).unwrap_or_default();
            let mut segment = Segment { start: span[0], end: span[1], rates };
            for &(path, most) in source.at(span[0]).into_iter().flat_map(|it| &it.rates) {
                let more = total.saturating_sub(segment.total()).min(most.saturating_sub(segment.rate(path)));
                match segment.rates.iter_mut().find(|(id, _)| *id == path) {
                    Some((_, rate)) => *rate = *rate + more,
                    None => segment.rates.extend((!more.is_zero()).then_some((path, more))),
                }
            }
            segment
        };
        cuts.windows(2).map(top_up).filter(|segment| !segment.rates.is_empty()).collect()
    }

    pub fn until(self, end: Time) -> Self {
        self.0.into_iter().map(|segment| Segment { end: segment.end.min(end.trunc_subsecs(3)), ..segment }).collect()
    }

    /// The total rate over time.
    pub fn profile(&self) -> Vec<RateStep> {
        let flattened = self.0.iter().map(|it| Segment { rates: vec![(Uuid::nil(), it.total())], ..*it });
        let step = |it: Segment| RateStep { start: it.start, end: it.end, rate_bps: it.total() };
        flattened.collect::<Self>().0.into_iter().map(step).collect()
    }
}

/// Takes offers until they hold `bits`, and has the last one shortened. Says whether that was reached.
fn take(
    offers: impl Iterator<Item = Segment>,
    bits: u128,
    shorten: fn(&mut Segment, TimeDelta),
) -> (Vec<Segment>, bool) {
    let (mut taken, mut volume) = (Vec::new(), bits * 1000);
    for mut segment in offers {
        let holds = segment.volume_after(segment.start);
        if holds >= volume {
            let time = segment.time_for(volume);
            shorten(&mut segment, time);
            taken.push(segment);
            return (taken, true);
        }
        volume -= holds;
        taken.push(segment);
    }
    (taken, false)
}
