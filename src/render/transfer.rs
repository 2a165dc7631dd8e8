//! Transfers as text for people.

use std::{collections::BTreeMap, time::Duration};

use chrono::Utc;
use spanlease_api_types::{
    state::State,
    transfer::{Place, Transfer, TransferPath},
    usage::TaskUsage,
};
use spanlease_model::{
    Rate,
    controller::Enforcer,
    inert,
    path_health::PathHealth,
    units::{format_duration, format_size},
};

use super::{Fields, between, list, time};
use crate::output::table;

pub(crate) fn place(place: &Place) -> String {
    let endpoint = place.endpoint_ref();
    place.path.as_ref().map_or(endpoint.to_string(), |path| format!("{endpoint}:{}", inert(path.to_string())))
}

pub(super) fn state(transfer: &Transfer) -> String {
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

/// `None` unless it has saved a hundredth or more.
fn saving(transfer: &Transfer) -> Option<String> {
    let Transfer { savings, transferred_bytes, wan_bytes, .. } = *transfer;
    let percent =
        Some(u128::from(savings.total()) * 100 / u128::from(transferred_bytes.max(1))).filter(|it| *it > 0)?;
    let ways = [(savings.compression_bytes, "compression"), (savings.delta_bytes, "deltas")].into_iter();
    let ways = Vec::from_iter(
        ways.filter(|(bytes, _)| *bytes > 0).map(|(bytes, way)| format!("{} by {way}", format_size(bytes))),
    );
    Some(format!("{}, {percent}% less: saved {}", format_size(wan_bytes), ways.join(" and ")))
}

pub(super) fn progress(transfer: &Transfer) -> String {
    let Some(size) = transfer.size_bytes else {
        return format!("{}: {} files so far", state(transfer), transfer.files.found);
    };
    let mut parts = vec![format!("{} of {}", format_size(transfer.transferred_bytes), format_size(size))];
    parts.extend(saving(transfer).map(|_| format!("{} on the WAN", format_size(transfer.wan_bytes))));
    let done = transfer.destinations.iter().filter(|it| it.state == State::Succeeded).count();
    parts.extend(
        (transfer.destinations.len() > 1)
            .then(|| format!("{done} of {} destinations done", transfer.destinations.len())),
    );
    parts.extend((transfer.files.failed > 0).then(|| format!("{} failed", transfer.files.failed)));
    if !transfer.rate_bps.is_zero() {
        parts.push(transfer.rate_bps.to_string());
        parts.extend(
            transfer.estimated_finish.map(|at| {
                format!("{} left", format_duration(Duration::from_secs(between(Utc::now(), at).as_secs() + 1)))
            }),
        );
        parts.extend(transfer.rate_limit.as_ref().map(|limit| format!("limited by {}", inert(&limit.what))));
    }
    format!("{}: {}", state(transfer), parts.join(", "))
}

pub(crate) fn path_name(path: &TransferPath) -> String {
    let links = path.links.iter().map(ToString::to_string).collect::<Vec<_>>().join("+");
    let links = if links.is_empty() { "local".into() } else { links };
    match path.from.as_ref().zip(path.to.as_ref()) {
        Some((from, to)) => format!("{from} to {to}: {links}"),
        None if path.pair == 0 => links,
        None => format!("{links} (pair {})", path.pair),
    }
}

pub(super) fn enforcer(path: &TransferPath) -> String {
    let controllers = path.controllers.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    match path.enforced_by {
        Enforcer::Controller => controllers,
        Enforcer::Agents if controllers.is_empty() => "agents only".into(),
        Enforcer::Agents => format!("{controllers} in part"),
        Enforcer::None => "nobody".into(),
    }
}

pub(super) fn transport(health: &PathHealth) -> String {
    let unsealed = health.rdma.is_some_and(|rdma| !rdma.encrypted);
    format!("{}{}", health.transport, if unsealed { ", plaintext" } else { "" })
}

impl Fields {
    /// Why paths are on TCP, or not on RDMA, with each reason once.
    pub(super) fn transport_notes<'a>(&mut self, paths: impl IntoIterator<Item = &'a TransferPath>) {
        let mut notes = BTreeMap::<_, Vec<String>>::new();
        for path in paths {
            for (label, note) in [("no rdma", &path.health.transport_note), ("on tcp", &path.health.tcp_note)] {
                note.iter().for_each(|note| notes.entry((label, note)).or_default().push(path_name(path)));
            }
        }
        for ((label, note), names) in notes {
            self.line(label, format!("{}: {note}", names.join(", ")));
        }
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
            transport(health),
            rate(path.granted_bps),
            rate(if path.granted_bps.is_zero() { Rate::ZERO } else { health.rate_bps }),
            dash(health.rtt_us.map(|micros| format_duration(Duration::from_micros(micros)))),
            format!("{:.1}%", health.loss * 100.0),
            dash(health.mtu_bytes.map(|mtu| mtu.to_string())),
            format_size(path.delivered_bytes),
            enforcer(path),
        ]
    };
    table(
        ["PATH", "STATE", "OVER", "GRANTED", "RATE", "RTT", "LOSS", "MTU", "CARRIED", "ENFORCED BY"],
        paths.iter().map(row),
    )
}

/// All that is worth knowing about a transfer in its present state.
pub(crate) fn transfer(transfer: &Transfer, usage: Option<&TaskUsage>) -> String {
    let mut fields = Fields::default();
    let (files, booked) = (transfer.files, !transfer.dry_run && transfer.quote.is_some());
    let has_paths = transfer.reservation_id.or(transfer.part_of).is_none()
        && (transfer.trees.is_empty() || !transfer.paths.is_empty());
    fields.line(if transfer.dry_run { "dry run" } else { "transfer" }, transfer.id);
    fields.line(
        if transfer.verify { "verify" } else { "copy" },
        format!("{} to {}", place(&transfer.source), list(transfer.places().into_iter().map(place))),
    );
    fields.maybe("via", (!transfer.via.is_empty()).then(|| list(&transfer.via)));
    fields.maybe("part of", transfer.part_of);
    let state = match transfer.state {
        State::Succeeded if transfer.dry_run => "it would be admitted".into(),
        State::Partial if transfer.dry_run => "it would be admitted, and some files would fail".into(),
        State::Partial if let Some(shortfall) = transfer.shortfall() => format!("{}: {shortfall}", state(transfer)),
        _ if files.failed > 0 => format!("{}: {} of {} files failed", state(transfer), files.failed, files.found),
        _ => state(transfer),
    };
    fields.line("state", state);
    fields.labels(&transfer.labels);
    fields.options(transfer.options.as_ref().filter(|_| !transfer.verify), transfer.has_file_list);
    fields.maybe("schedule", transfer.schedule_id);
    fields.maybe("within", transfer.reservation_id.map(|id| format!("reservation {id}")));
    let sent = |size| if booked { format!("{} of {size} sent", format_size(transfer.transferred_bytes)) } else { size };
    fields.maybe("size", transfer.size_bytes.filter(|_| !transfer.verify).map(format_size).map(sent));
    fields.maybe("on the WAN", saving(transfer));
    fields.maybe("sent again", Some(transfer.resent_bytes).filter(|bytes| *bytes > 0).map(format_size));
    if files.found > 0 || transfer.state == State::Succeeded {
        let counts = match (transfer.verify, transfer.dry_run) {
            (true, _) => format!("{} identical", files.unchanged),
            (_, true) => format!("{} to copy, {} unchanged", transfer.files_to_copy, files.unchanged),
            _ => format!("{} copied, {} unchanged", files.copied, files.unchanged),
        };
        fields.line(
            "files",
            format!("{} found: {counts}, {} skipped, {} failed", files.found, files.skipped, files.failed),
        );
    }
    if transfer.files_to_delete > 0 {
        let done = if transfer.dry_run { String::new() } else { format!(", {} deleted", transfer.files_deleted) };
        fields.line("delete", format!("{} found{done}", transfer.files_to_delete));
    }
    fields.maybe("agents", (transfer.pair_count > 1).then(|| format!("{} pairs", transfer.pair_count)));
    fields.maybe("start", transfer.start.map(time));
    fields.maybe("deadline", transfer.deadline.map(time));
    fields.maybe("max rate", transfer.max_rate_bps.map(Rate::in_both_units));
    if let Some(finished) = transfer.finished_at.filter(|_| booked) {
        let took = between(transfer.start.unwrap_or(transfer.created_at), finished);
        fields.line(
            "took",
            format!("{}, at {}", format_duration(took), Rate::of(transfer.transferred_bytes, took).in_both_units()),
        );
    } else if let Some(quote) = &transfer.quote {
        if transfer.reservation_id.is_none() {
            fields.promise(quote, transfer.deadline.is_some());
        }
        let estimate = transfer.estimated_finish.filter(|_| !transfer.rate_bps.is_zero());
        let quoted = quote.earliest_finish.filter(|at| transfer.dry_run || (*at > Utc::now() && !transfer.at_risk));
        fields.maybe("estimate", estimate.or(quoted).map(time));
        if transfer.dry_run {
            fields.profile(quote);
        }
        fields.grounds(quote);
    }
    fields.price(transfer.quote.as_ref().and_then(|quote| quote.price.as_ref()), usage, transfer.state.is_final());
    if !transfer.rate_bps.is_zero() {
        fields.line("rate", transfer.rate_bps.in_both_units());
        transfer.rate_limit.iter().for_each(|limit| fields.constraint("limited by", limit));
    }
    fields.maybe("notice", transfer.notice.as_ref());
    transfer.warnings.iter().for_each(|warning| fields.line("warning", warning));
    fields.transport_notes(&transfer.paths);
    for problem in &transfer.problems {
        fields
            .line(if problem.skipped { "skipped" } else { "failed" }, format!("{}: {}", problem.path, problem.reason));
    }
    fields.refusal(transfer.refusal.as_ref());
    fields.maybe("error", transfer.error.as_ref());
    fields.destinations(transfer);
    if (transfer.quote.is_some() || !transfer.state.is_final()) && has_paths {
        fields.block(paths(&transfer.paths));
    }
    fields.text()
}
