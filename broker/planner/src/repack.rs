//! Makes room by moving transfers within their deadlines: first a few in turn, then all nearby by linear programming.

use std::{cmp::Reverse, collections::BTreeSet, sync::Arc};

use spanlease_model::Time;
use uuid::Uuid;

use crate::{
    Booking, Calendar, Entry, Layer, PathDemand, Request, Slot,
    admit::{admit, bottlenecks, latest, room_for},
    linear_program::{self, Member},
    orders::cheapest,
};

/// How many transfers are taken out and booked again, in each try.
const EVICTIONS: [usize; 3] = [2, 6, 16];

/// In a crowded calendar, finding every blocker would take longer than moving enough of them.
const MOST_CONSIDERED: usize = 384;
/// How many blockers are moved one at a time, and after how many that cannot move that is given up.
const MOST_MOVED: usize = 32;
const MOST_STUCK: usize = 6;

/// The window within which a booked transfer may be moved. It never has less than it was given.
fn movable_window(calendar: &Calendar, entry: &Entry, request: &Request, now: Time) -> (Time, Time) {
    let (opens, closes) = request.window(&calendar.margins, now);
    (opens, entry.booking.end().map_or(closes, |end| end.max(closes)))
}

/// The movable entries that use these slots in a window, those that take most of them first.
fn blockers(calendar: &Calendar, full: &BTreeSet<Slot>, (from, to): (Time, Time)) -> Vec<Uuid> {
    let Some(last) = full.last() else { return Vec::new() };
    let mut wanted = vec![false; last.0 + 1];
    full.iter().for_each(|slot| wanted[slot.0] = true);
    let is_full = |slot: Slot| wanted.get(slot.0) == Some(&true);
    let blocks = |path: &&PathDemand| path.slots().any(is_full);
    let mut found: Vec<(bool, u128, Uuid)> = Vec::new();
    for (key, entry, request) in
        calendar.movable().filter(|(_, entry, _)| entry.booking.between(from, to).next().is_some())
    {
        let runs = entry.used().filter(blocks).flat_map(|path| entry.booking.runs(path.id, from.timestamp_millis()));
        let taken = runs
            .map(|(start, end, rate)| u128::from(rate.0) * (end.min(to.timestamp_millis()) - start).max(0) as u128)
            .sum();
        let elsewhere = || entry.paths.iter().any(|path| !path.cap.is_zero() && !blocks(&path));
        found.extend(
            (taken > 0).then(|| (request.deadline > Some(to) || request.start < from || elsewhere(), taken, key)),
        );
        if found.len() == MOST_CONSIDERED {
            break;
        }
    }
    found.sort_by_key(|&(can_leave, taken, key)| Reverse((can_leave, taken, key)));
    found.into_iter().map(|(.., key)| key).collect()
}

/// Books an entry that has been taken out into what is free now.
fn rebook(calendar: &mut Calendar, key: Uuid, entry: &Entry, now: Time) -> bool {
    let Some(request) = &entry.request else { return false };
    let booking = latest(calendar, request, movable_window(calendar, entry, request, now), Layer::All);
    booking.map(|booking| calendar.put(key, Entry::elastic(request, booking))).is_some()
}

/// Takes out ever more blockers, until `place` succeeds and they all fit again.
fn evict_and_rebook(
    calendar: &mut Calendar,
    blockers: &[Uuid],
    now: Time,
    mut place: impl FnMut(&mut Calendar) -> bool,
) -> bool {
    let mark = calendar.mark();
    for count in EVICTIONS {
        let mut evicted: Vec<(Uuid, Arc<Entry>)> =
            blockers.iter().take(count).filter_map(|key| Some((*key, calendar.remove(*key)?))).collect();
        evicted.sort_by_key(|(_, entry)| entry.request.as_ref().map(|request| request.deadline));
        if place(calendar) && evicted.iter().all(|(key, entry)| rebook(calendar, *key, entry, now)) {
            return true;
        }
        calendar.undo(mark);
        if count >= blockers.len() {
            break;
        }
    }
    false
}

/// The blockers and, while the programme stays small, the other transfers that they could trade room with.
fn group(calendar: &Calendar, blockers: &[Uuid], added: Option<Member>, now: Time) -> Option<Vec<Member>> {
    let member = |key: Uuid| {
        let entry = calendar.get(key)?;
        let request = entry.request.as_ref()?;
        Some(Member { key, window: movable_window(calendar, entry, request, now), request: request.clone() })
    };
    if blockers.len() >= linear_program::MAX_MEMBERS {
        return None;
    }
    let mut members: Vec<Member> = blockers.iter().copied().filter_map(member).collect();
    let slots: BTreeSet<Slot> = members.iter().flat_map(|it| &it.request.paths).flat_map(|path| path.slots()).collect();
    if let Some(window) = members.iter().map(|it| it.window).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1))) {
        let others: Vec<Uuid> =
            self::blockers(calendar, &slots, window).into_iter().filter(|key| !blockers.contains(key)).collect();
        if members.len() + others.len() < linear_program::MAX_MEMBERS {
            members.extend(others.into_iter().filter_map(member));
        }
    }
    // One that is already behind cannot be planned afresh, and stays where it is.
    members.retain(|it| latest(calendar, &it.request, it.window, Layer::Firm).is_some());
    members.extend(added);
    Some(members)
}

fn may_repack(calendar: &mut Calendar) -> bool {
    let left = calendar.repacks.checked_sub(1);
    calendar.repacks = left.unwrap_or(0);
    left.is_some()
}

/// Books a transfer under `key`, which must have no entry, and moves others if it must. On failure nothing has changed.
pub fn fit(calendar: &mut Calendar, key: Uuid, request: &Request, now: Time) -> Option<Booking> {
    let place = |calendar: &mut Calendar| {
        let booking = cheapest(calendar, request, now).or_else(|| admit(calendar, request, now));
        booking.map(|booking| calendar.put(key, Entry::elastic(request, booking))).is_some()
    };
    let window = request.window(&calendar.margins, now);
    // An upper bound, since the paths may share links.
    let could_fit = |calendar: &Calendar| {
        let alone = |path: &PathDemand| {
            room_for(calendar, &Request { paths: vec![path.clone()], ..request.clone() }, Layer::Firm, now)
        };
        request.paths.iter().map(alone).sum::<u128>() >= request.bits
    };
    let repack = |calendar: &mut Calendar| {
        let blockers = blockers(calendar, &bottlenecks(calendar, request, now), window);
        let added = Member { key, window, request: request.clone() };
        (latest(calendar, request, window, Layer::Firm).is_some() && evict_and_rebook(calendar, &blockers, now, place))
            || group(calendar, &blockers, Some(added), now)
                .is_some_and(|members| linear_program::solve(calendar, &members, &[], now))
    };
    let placed =
        place(calendar) || (calendar.repacks > 0 && could_fit(calendar) && may_repack(calendar) && repack(calendar));
    calendar.get(key).filter(|_| placed).map(|entry| entry.booking.clone())
}

/// Moves transfers out from under firm entries that have just been put. On failure nothing has been moved.
pub(crate) fn make_room(calendar: &mut Calendar, keys: &[Uuid], window: (Time, Time), now: Time) -> bool {
    let full: BTreeSet<Slot> = keys.iter().flat_map(|key| calendar.overbooked(*key, now)).collect();
    full.is_empty()
        || may_repack(calendar) && {
            let blockers = blockers(calendar, &full, window);
            move_blockers(calendar, &blockers, keys, now)
                || group(calendar, &blockers, None, now)
                    .is_some_and(|members| linear_program::solve(calendar, &members, keys, now))
        }
}

/// Moves the blockers one at a time, until the firm entries fit.
fn move_blockers(calendar: &mut Calendar, blockers: &[Uuid], keys: &[Uuid], now: Time) -> bool {
    let (mark, mut tried, mut stuck) = (calendar.mark(), 0, 0);
    for &key in blockers {
        let before = calendar.mark();
        let Some(entry) = calendar.overbooks(key, now).then(|| calendar.remove(key)).flatten() else { continue };
        if !rebook(calendar, key, &entry, now) {
            calendar.undo(before);
            stuck += 1;
        } else if !keys.iter().any(|key| calendar.overbooks(*key, now)) {
            return true;
        }
        tried += 1;
        if stuck == MOST_STUCK || tried == MOST_MOVED {
            break;
        }
    }
    calendar.undo(mark);
    false
}
