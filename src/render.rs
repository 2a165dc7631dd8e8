//! Transfers as text for people.

use std::time::Duration;

use chrono::{Local, Utc};
use spanlease_model::{
    Rate, Time, inert,
    transfer::{Enforcer, Event, Place, State, Transfer, TransferPath},
    units::{format_duration, format_size},
};

use crate::output::table;

pub(crate) fn time(time: Time) -> String {
    time.with_timezone(&Local).format("%F %T %:z").to_string()
}

fn between(from: Time, to: Time) -> Duration {
    (to - from).to_std().unwrap_or_default()
}

pub(crate) fn place(place: &Place) -> String {
    place
        .path
        .as_ref()
        .map_or(place.endpoint.to_string(), |path| format!("{}:{}", place.endpoint, inert(path.to_string())))
}

pub(crate) fn event(event: &Event) -> String {
    let what = if event.kind == spanlease_model::transfer::EventKind::StateChanged {
        event.state.to_string()
    } else {
        event.kind.to_string()
    };
    format!("{} {what}: {}", event.at.with_timezone(&Local).format("%T%.3f"), inert(&event.message))
}

pub(crate) fn state(transfer: &Transfer) -> String {
    format!(
        "{}{}{}",
        transfer.state,
        if transfer.at_risk { ", at risk" } else { "" },
        if transfer.late { ", late" } else { "" }
    )
}

pub(crate) fn fraction(transfer: &Transfer) -> f64 {
    match transfer.size_bytes {
        Some(0) => f64::from(transfer.state == State::Succeeded),
        size => size.map_or(0.0, |size| (transfer.transferred_bytes as f64 / size as f64).min(1.0)),
    }
}

pub(crate) fn progress(transfer: &Transfer) -> String {
    let Some(size) = transfer.size_bytes else {
        return format!("{}: {} files so far", state(transfer), transfer.files.found);
    };
    let mut parts = vec![format!("{} of {}", format_size(transfer.transferred_bytes), format_size(size))];
    if !transfer.rate_bps.is_zero() {
        parts.push(transfer.rate_bps.to_string());
        parts.extend(
            transfer.estimated_finish.map(|at| {
                format!("{} left", format_duration(Duration::from_secs(between(Utc::now(), at).as_secs() + 1)))
            }),
        );
        parts.extend(transfer.limited_by.map(|limit| format!("limited by {}", limit.to_string().replace('_', " "))));
    }
    format!("{}: {}", state(transfer), parts.join(", "))
}

pub(crate) fn path_name(path: &TransferPath) -> String {
    if path.links.is_empty() {
        "local".into()
    } else {
        path.links.iter().map(ToString::to_string).collect::<Vec<_>>().join("+")
    }
}

fn enforcer(path: &TransferPath) -> String {
    let controllers = path.controllers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match path.enforced_by {
        Enforcer::Controller => controllers,
        Enforcer::Agents if controllers.is_empty() => "agents only".into(),
        Enforcer::Agents => format!("{controllers} in part"),
        Enforcer::None => "nobody".into(),
    }
}

pub(crate) fn paths(paths: &[TransferPath]) -> String {
    let dash = |text: Option<String>| text.unwrap_or_else(|| "-".into());
    let rate = |rate: Rate| dash((!rate.is_zero()).then(|| rate.to_string()));
    let row = |path: &TransferPath| {
        let health = &path.health;
        [
            path_name(path),
            health.state.to_string(),
            rate(path.granted_bps),
            rate(if path.granted_bps.is_zero() { Rate::ZERO } else { health.rate_bps }),
            dash(health.rtt_us.map(|micros| format_duration(Duration::from_micros(micros)))),
            format!("{:.1}%", health.loss * 100.0),
            dash(health.mtu_bytes.map(|mtu| mtu.to_string())),
            format_size(path.delivered_bytes),
            enforcer(path),
        ]
    };
    table(["PATH", "STATE", "GRANTED", "RATE", "RTT", "LOSS", "MTU", "CARRIED", "ENFORCED BY"], paths.iter().map(row))
}

/// All that is worth knowing about a transfer in its present state.
pub(crate) fn transfer(transfer: &Transfer) -> String {
    let mut lines = Vec::new();
    let mut line = |label: &str, text: String| lines.push(format!("{label:<11}{}", inert(text)));
    let (files, booked) = (transfer.files, !transfer.dry_run && transfer.quote.is_some());
    line(if transfer.dry_run { "dry run" } else { "transfer" }, transfer.id.to_string());
    line("copy", format!("{} to {}", place(&transfer.source), place(&transfer.destination)));
    line(
        "state",
        if transfer.dry_run && transfer.state == State::Succeeded {
            "it would be admitted".into()
        } else {
            state(transfer)
        },
    );
    if let Some(size) = transfer.size_bytes {
        line(
            "size",
            if booked {
                format!("{} of {} sent", format_size(transfer.transferred_bytes), format_size(size))
            } else {
                format_size(size)
            },
        );
    }
    if files.found > 0 || transfer.state == State::Succeeded {
        line(
            "files",
            format!(
                "{} found: {} copied, {} unchanged, {} skipped, {} failed",
                files.found, files.copied, files.unchanged, files.skipped, files.failed
            ),
        );
    }
    transfer.deadline.into_iter().for_each(|deadline| line("deadline", time(deadline)));
    transfer.max_rate_bps.into_iter().for_each(|rate| line("max rate", rate.in_both_units()));
    if let Some(finished) = transfer.finished_at.filter(|_| booked) {
        let took = between(transfer.created_at, finished);
        line(
            "took",
            format!("{}, at {}", format_duration(took), Rate::of(transfer.transferred_bytes, took).in_both_units()),
        );
    } else if let Some(quote) = &transfer.quote {
        match quote.guaranteed_finish.filter(|_| transfer.deadline.is_some()) {
            Some(finish) => {
                line("promise", format!("done by {}, on up to {}", time(finish), quote.peak_rate_bps.in_both_units()))
            }
            None if quote.peak_rate_bps.is_zero() => line("promise", "none; it runs on what is spare".into()),
            None => line("promise", format!("at least {}, and all that is spare", quote.peak_rate_bps.in_both_units())),
        }
        let estimate = transfer.estimated_finish.filter(|_| !transfer.rate_bps.is_zero());
        estimate
            .or(quote.earliest_finish.filter(|at| transfer.dry_run || *at > Utc::now()))
            .into_iter()
            .for_each(|at| line("estimate", time(at)));
        quote.assumptions.iter().for_each(|assumption| line("note", assumption.clone()));
    }
    if !transfer.rate_bps.is_zero() {
        let limit = transfer.limited_by.map(|limit| format!(", limited by {}", limit.to_string().replace('_', " ")));
        line("rate", transfer.rate_bps.in_both_units() + &limit.unwrap_or_default());
    }
    transfer.notice.iter().for_each(|notice| line("notice", notice.clone()));
    for problem in &transfer.problems {
        line(if problem.skipped { "skipped" } else { "failed" }, format!("{}: {}", problem.path, problem.reason));
    }
    transfer.refusal.iter().for_each(|refusal| line("refused", refusal.detail.clone()));
    transfer.error.iter().for_each(|error| line("error", error.detail.clone()));
    if transfer.quote.is_some() || !transfer.state.is_final() {
        lines.extend([String::new(), paths(&transfer.paths)]);
    }
    lines.join("\n")
}
