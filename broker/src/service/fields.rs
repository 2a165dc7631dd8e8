//! Checks of the times, rates, sizes, names and prefixes in requests. Each error names its field.

use std::collections::BTreeMap;

use chrono::{SubsecRound, TimeDelta};
use ipnet::IpNet;
use spanlease_api_types::reservation::MAX_PREFIXES;
use spanlease_control::{FURTHEST, timestamp};
use spanlease_model::{
    Name, Rate, Time,
    problem::Failure,
    units::{MAX_BYTES, format_size},
};

pub(super) type Checked<T> = Result<T, Failure>;

/// A start this recent is taken as now, since a request takes time to arrive and clocks differ.
const JUST_NOW: TimeDelta = TimeDelta::seconds(5);

pub(super) const MAX_USER_NAME: usize = 254;

/// A user's name as it is stored, if it can be one.
pub(super) fn user_name(text: &str) -> Option<String> {
    let name = text.trim();
    ((1..=MAX_USER_NAME).contains(&name.len()) && name.bytes().all(|byte| byte.is_ascii_graphic()))
        .then(|| name.to_ascii_lowercase())
}

pub(super) fn rate(field: &str, rate: Option<Rate>) -> Checked<Option<Rate>> {
    rate.map(Rate::checked).transpose().map_err(|error| Failure::invalid(field, error))
}

pub(super) fn size(bytes: Option<u64>) -> Checked<Option<u64>> {
    if bytes.is_some_and(|bytes| !(1..=MAX_BYTES).contains(&bytes)) {
        return Err(Failure::invalid("size_bytes", format!("a size lies between 1 B and {}", format_size(MAX_BYTES))));
    }
    Ok(bytes)
}

pub(super) fn start(start: Option<Time>, now: Time) -> Checked<Option<Time>> {
    match start {
        Some(start) if start < now - JUST_NOW => {
            Err(Failure::invalid("start", format!("the start is in the past: it is now {}", timestamp(now))))
        }
        Some(start) if start > now + FURTHEST => {
            Err(Failure::invalid("start", format!("the start is at most {} days ahead", FURTHEST.num_days())))
        }
        start => Ok(start.map(|start| start.max(now).trunc_subsecs(3))),
    }
}

/// An end that is given as a time or as seconds from `from`. Each comes with its field's name.
pub(super) fn end(
    (name, time): (&str, Option<Time>),
    (other, seconds): (&str, Option<u64>),
    from: Time,
    now: Time,
) -> Checked<Option<Time>> {
    let (field, end) = match (time, seconds) {
        (Some(_), Some(_)) => return Err(Failure::invalid(other, format!("give `{name}` or `{other}`, not both"))),
        (Some(time), None) => (name, time),
        (None, Some(seconds)) => (other, from + TimeDelta::seconds(seconds.min(u32::MAX.into()) as i64)),
        (None, None) => return Ok(None),
    };
    let flaw = if end <= now {
        format!("must be in the future, and it is now {}", timestamp(now))
    } else if end <= from {
        format!("must be after the start, which is {}", timestamp(from))
    } else if end > from + FURTHEST {
        format!("is at most {} days ahead of the start", FURTHEST.num_days())
    } else {
        return Ok(Some(end));
    };
    Err(Failure::invalid(field, format!("the {name} {flaw}")))
}

pub(super) fn deadline(
    deadline: Option<Time>,
    within_s: Option<u64>,
    start: Option<Time>,
    now: Time,
) -> Checked<Option<Time>> {
    end(("deadline", deadline), ("within_s", within_s), start.unwrap_or(now).max(now), now)
}

/// Each endpoint's prefixes must be its own alone, and of the same address families as the others'.
pub(super) fn prefixes(field: &str, by_endpoint: &BTreeMap<Name, Vec<IpNet>>) -> Checked<()> {
    let refused = |cause: String| Err(Failure::invalid(field, cause));
    let all = Vec::from_iter(by_endpoint.values().flat_map(|own| own.iter().take(MAX_PREFIXES)));
    for (index, prefix) in all.iter().enumerate() {
        if prefix.trunc() != **prefix {
            return refused(format!("{prefix} has host bits set; write {}", prefix.trunc()));
        }
        if let Some(other) = all[..index].iter().find(|other| other.contains(*prefix) || prefix.contains(**other)) {
            return refused(format!("{prefix} overlaps {other}"));
        }
    }
    let families = |own: &Vec<IpNet>| [true, false].map(|v4| own.iter().any(|prefix| prefix.addr().is_ipv4() == v4));
    let mut given = by_endpoint.values().filter(|own| !own.is_empty()).map(families);
    let first = given.next();
    if given.any(|own| Some(own) != first) {
        return refused("every endpoint needs prefixes of the same address families".into());
    }
    Ok(())
}
