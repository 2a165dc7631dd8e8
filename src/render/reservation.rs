//! Reservations as text for people.

use std::time::Duration;

use chrono::Utc;
use spanlease_api_types::{
    reservation::{Pair, Reservation},
    state::State,
    transfer::TransferPath,
    usage::TaskUsage,
};
use spanlease_model::{Rate, Time, units::format_duration};

use super::{
    Fields, between, path_name, time,
    transfer::{enforcer, transport},
};
use crate::output::table;

pub(super) fn progress(reservation: &Reservation) -> (String, f64) {
    let now = Utc::now();
    let (edge, at) = if now < reservation.start { ("starts", reservation.start) } else { ("ends", reservation.end) };
    let done =
        between(reservation.start, now).as_secs_f64() / between(reservation.start, reservation.end).as_secs_f64();
    (format!("{}, {edge} at {}", reservation.rate_bps, time(at)), done.min(1.0))
}

pub(super) fn pairs(reservation: &Reservation) -> String {
    let rate = |rate: Rate| if rate.is_zero() { "-".into() } else { rate.to_string() };
    let row = |pair: &Pair, path: &TransferPath| {
        [
            format!("{} - {}", pair.between[0], pair.between[1]),
            path_name(path),
            rate(path.granted_bps),
            if path.steering.is_some() {
                format!("{}, {}", path.health.state, transport(&path.health))
            } else {
                "-".into()
            },
            path.health.rtt_us.map_or("-".into(), |micros| format_duration(Duration::from_micros(micros))),
            enforcer(path),
        ]
    };
    let rows = reservation.pairs.iter().flat_map(|pair| pair.paths.iter().map(move |path| row(pair, path)));
    table(["PAIR", "PATH", "IN FORCE", "AGENTS' LANES", "RTT", "ENFORCED BY"], rows)
}

/// Its window's, or sooner if it has ended sooner.
pub(crate) fn end_of(reservation: &Reservation) -> Time {
    let ended = reservation
        .finished_at
        .filter(|at| *at > reservation.start && !reservation.dry_run && reservation.refusal.is_none());
    ended.map_or(reservation.end, |at| at.min(reservation.end))
}

pub(super) fn reservation(reservation: &Reservation, state: String, usage: Option<&TaskUsage>) -> String {
    let mut fields = Fields::default();
    let would_fit = reservation.dry_run && reservation.state == State::Succeeded;
    fields.maybe("reserve", (!reservation.dry_run).then_some(reservation.id));
    let names: Vec<&str> = reservation.endpoints.iter().map(|name| name.as_str()).collect();
    fields.line(
        "between",
        names.join(", ") + &reservation.purpose.map(|purpose| format!(", for {purpose}")).unwrap_or_default(),
    );
    fields.line("state", if would_fit { "it would be admitted".into() } else { state });
    let each = if reservation.pairs.len() > 1 {
        format!(", for each of {} pairs", reservation.pairs.len())
    } else {
        String::new()
    };
    fields.line("rate", format!("{} each way{each}", reservation.rate_bps.in_both_units()));
    fields.maybe("burst", reservation.burst_bps.map(Rate::in_both_units));
    let lasts = format_duration(between(reservation.start, end_of(reservation)));
    fields.line("window", format!("{lasts}, from {} to {}", time(reservation.start), time(end_of(reservation))));
    for step in usage.iter().filter(|usage| usage.held.len() > 1).flat_map(|usage| &usage.held) {
        let lasted = format_duration(between(step.start, step.end));
        fields.line("held", format!("{} for {lasted} from {}", step.rate_bps, time(step.start)));
    }
    let seconds = |count| format_duration(Duration::from_secs(count));
    let extends = reservation.extend_s.map(|step| format!(", and is extended by {} at a time", seconds(step)));
    let lease =
        |lease| format!("it lapses unless it is renewed every {}{}", seconds(lease), extends.unwrap_or_default());
    fields.maybe("lease", reservation.lease_s.filter(|_| reservation.lapses_at.is_some()).map(lease));
    fields.labels(&reservation.labels);
    fields.maybe("max rtt", reservation.max_rtt_us.map(|micros| format_duration(Duration::from_micros(micros))));
    fields.maybe("protect", reservation.protect.then_some("on two disjoint paths"));
    for (endpoint, prefixes) in &reservation.prefixes {
        fields.line(
            "prefixes",
            format!("{endpoint}: {}", prefixes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        );
    }
    fields.maybe("dscp", reservation.dscp);
    fields.price(reservation.price.as_ref(), usage, reservation.state.is_final());
    fields.maybe("notice", reservation.notice.as_ref());
    fields.transport_notes(reservation.pairs.iter().flat_map(|pair| &pair.paths));
    fields.refusal(reservation.refusal.as_ref());
    if would_fit || !reservation.state.is_final() {
        fields.block(pairs(reservation));
    }
    if !reservation.services.is_empty() {
        fields.block(super::service::services(&reservation.services));
    }
    fields.text()
}
