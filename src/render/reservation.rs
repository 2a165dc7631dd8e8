//! Reservations as text for people.

use std::time::Duration;

use chrono::Utc;
use spanlease_api_types::{
    reservation::{Pair, Reservation},
    state::State,
    transfer::TransferPath,
};
use spanlease_model::{Rate, units::format_duration};

use super::{
    Sheet, between, path_name, time,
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

pub(super) fn reservation(reservation: &Reservation, state: String) -> String {
    let mut sheet = Sheet::default();
    let would_fit = reservation.dry_run && reservation.state == State::Succeeded;
    sheet.maybe("reserve", (!reservation.dry_run).then_some(reservation.id));
    let names: Vec<&str> = reservation.endpoints.iter().map(|name| name.as_str()).collect();
    sheet.line(
        "between",
        names.join(", ") + &reservation.purpose.map(|purpose| format!(", for {purpose}")).unwrap_or_default(),
    );
    sheet.line("state", if would_fit { "it would be admitted".into() } else { state });
    let each = if reservation.pairs.len() > 1 {
        format!(", for each of {} pairs", reservation.pairs.len())
    } else {
        String::new()
    };
    sheet.line("rate", format!("{} each way{each}", reservation.rate_bps.in_both_units()));
    sheet.maybe("burst", reservation.burst_bps.map(Rate::in_both_units));
    let lasts = format_duration(between(reservation.start, reservation.end));
    sheet.line("window", format!("{lasts}, from {} to {}", time(reservation.start), time(reservation.end)));
    sheet.maybe("max rtt", reservation.max_rtt_us.map(|micros| format_duration(Duration::from_micros(micros))));
    sheet.maybe("protect", reservation.protect.then_some("on two disjoint paths"));
    for (endpoint, prefixes) in &reservation.prefixes {
        sheet.line(
            "prefixes",
            format!("{endpoint}: {}", prefixes.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ")),
        );
    }
    sheet.maybe("dscp", reservation.dscp);
    sheet.maybe("price", reservation.price.as_ref());
    sheet.maybe("notice", reservation.notice.as_ref());
    sheet.transport_notes(reservation.pairs.iter().flat_map(|pair| &pair.paths));
    sheet.refusal(reservation.refusal.as_ref());
    if would_fit || !reservation.state.is_final() {
        sheet.block(pairs(reservation));
    }
    if !reservation.services.is_empty() {
        sheet.block(super::service::services(&reservation.services));
    }
    sheet.text()
}
