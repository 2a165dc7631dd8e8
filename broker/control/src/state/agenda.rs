//! When the reconciler looks at which record, so that a step's cost follows what has changed.
//!
//! A record is looked at when something happens to it, when its clock says so, and otherwise now and then. The more
//! records are awake, the longer that is. Nothing here is stored: a new leader looks at all that are awake.

use std::collections::{BTreeSet, HashMap};

use chrono::TimeDelta;
use spanlease_model::Time;
use uuid::Uuid;

use crate::{record::Record, settings::Settings};

/// A step looks at no more records than this, so that no request waits long for it.
const PER_STEP: usize = 64;
/// With no more awake than this, every step looks at them all.
const FEW: usize = if cfg!(test) { 4 } else { 16 };
const LEAST_PAUSE_MS: usize = 200;
const LONGEST_PAUSE_MS: usize = 6400;
/// For each record that is awake, how long a steady one is left alone. Others are looked at five times as often.
const PAUSE_FOR_EACH_MS: usize = 5;
/// What has happened goes before what is merely due, unless that has waited this long.
const HEAD_START: TimeDelta = TimeDelta::seconds(5);
/// A booking that is at risk long before its start looks for room again after this long, and up to as long again.
const RETRY_MS: u128 = 10_000;

#[derive(Default)]
pub(super) struct Agenda {
    /// Each record's place in the queue, and since when it is due.
    places: HashMap<Uuid, (Time, Time)>,
    queue: BTreeSet<(Time, Uuid)>,
    awake: BTreeSet<Uuid>,
}

impl Agenda {
    pub(super) fn awake(&self) -> &BTreeSet<Uuid> {
        &self.awake
    }

    /// In steps of two, so that agents are seldom told of a new one.
    pub(super) fn pause(&self) -> TimeDelta {
        let doublings = (self.awake.len() * PAUSE_FOR_EACH_MS).div_ceil(LEAST_PAUSE_MS).next_power_of_two();
        TimeDelta::milliseconds((LEAST_PAUSE_MS * doublings).min(LONGEST_PAUSE_MS) as i64)
    }

    /// Oldest record first.
    pub(super) fn due(&self, now: Time) -> BTreeSet<Uuid> {
        let few = self.awake.iter().copied().filter(|_| self.awake.len() <= FEW);
        self.queue.range(..=(now, Uuid::max())).take(PER_STEP).map(|(_, id)| *id).chain(few).collect()
    }

    /// Since when the first in line has been due, if it is by `now`.
    pub(super) fn due_since(&self, now: Time) -> Option<Time> {
        self.queue.first().filter(|(place, _)| *place <= now).map(|(_, id)| self.places[id].1)
    }

    fn put(&mut self, id: Uuid, place: Time, due: Time) {
        self.places.insert(id, (place, due)).into_iter().for_each(|(old, _)| _ = self.queue.remove(&(old, id)));
        self.queue.insert((place, id));
    }

    /// Does nothing for a record that it does not have.
    pub(super) fn hurry(&mut self, id: Uuid, now: Time) {
        if let Some(&(_, due)) = self.places.get(&id).filter(|(place, _)| *place > now - HEAD_START) {
            self.put(id, now - HEAD_START, due.min(now));
        }
    }

    /// For a record that has been stored or read. Unless a step has just `looked` at it, one that is awake is due.
    pub(super) fn plan(&mut self, record: &Record, looked: bool, settings: &Settings, now: Time) {
        let (id, wakes_at) = (record.id(), record.wakes_at(settings));
        let is_awake = wakes_at <= now && record.as_schedule().is_none();
        _ = if is_awake { self.awake.insert(id) } else { self.awake.remove(&id) };
        let at = if is_awake {
            let is_steady = record.kinds().all(|it| it.is_steady());
            let pause = if is_steady {
                self.pause()
            } else {
                (self.pause() / 5).max(TimeDelta::milliseconds(LEAST_PAUSE_MS as i64))
            };
            // On a grid of its own, so that records which came together do not stay together.
            let (every, offset) = (pause.num_milliseconds(), (id.as_u128() % LONGEST_PAUSE_MS as u128) as i64);
            let next = now + TimeDelta::milliseconds(every - (now.timestamp_millis() + offset).rem_euclid(every));
            record.kinds().filter_map(|it| it.next_change(settings, now)).fold(next, Time::min)
        } else {
            let retry =
                record.risk().map(|_| now + TimeDelta::milliseconds((RETRY_MS + id.as_u128() % RETRY_MS) as i64));
            wakes_at.min(retry.unwrap_or(Time::MAX_UTC)).max(now)
        };
        // An earlier reason to look at it still holds.
        if looked || self.places.get(&id).is_none_or(|(place, _)| *place > now) {
            self.put(id, at, at);
        }
        if !looked && (is_awake || record.as_schedule().is_some()) {
            self.hurry(id, now);
        }
    }

    pub(super) fn remove(&mut self, id: Uuid) {
        self.awake.remove(&id);
        self.places.remove(&id).into_iter().for_each(|(place, _)| _ = self.queue.remove(&(place, id)));
    }
}
