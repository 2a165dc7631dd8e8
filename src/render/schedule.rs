//! Schedules as text for people.

use std::time::Duration;

use spanlease_api_types::schedule::{RunResult, Schedule};
use spanlease_model::units::{format_duration, format_size};

use super::{Fields, list, place, time};

pub(crate) fn run_result(result: &RunResult) -> String {
    let state = if result.transfer_id.is_some() { result.state.to_string() } else { "did not run".into() };
    format!("{state}{}", if result.late { ", late" } else { "" })
}

/// One that a dry run shows `is_stored` nowhere.
pub(crate) fn schedule(schedule: &Schedule, is_stored: bool) -> String {
    let mut fields = Fields::default();
    fields.line(
        "schedule",
        if is_stored { schedule.id.to_string() } else { "it would be taken; nothing is stored".into() },
    );
    fields.line("copy", format!("{} to {}", place(&schedule.source), list(schedule.destinations.iter().map(place))));
    fields.maybe("via", (!schedule.via.is_empty()).then(|| list(&schedule.via)));
    fields.maybe("state", is_stored.then_some(schedule.state));
    fields.labels(&schedule.labels);
    fields.line("when", format!("{} in {}", schedule.cron, schedule.time_zone));
    fields.maybe("within", schedule.within_s.map(|seconds| format_duration(Duration::from_secs(seconds))));
    fields.maybe("by", schedule.by.as_ref());
    fields.options(schedule.options.as_ref(), schedule.has_file_list);
    fields.maybe("max rate", schedule.max_rate_bps.map(|rate| rate.in_both_units()));
    fields.maybe("next run", schedule.next_run_at.map(time));
    if let Some(next) = &schedule.expected {
        let (size, booked) = (format_size(next.size_bytes), if next.booked { ", and booked" } else { "" });
        let runs = if next.runs == 1 { "its last run".into() } else { format!("its last {} runs", next.runs) };
        fields.line("expected", format!("up to {size} in {} files, going by {runs}{booked}", next.files));
        fields.maybe("at risk", next.risk.as_ref());
    }
    if let Some(result) = &schedule.last_result {
        let transfer = result.transfer_id.map(|id| format!(", as {id}")).unwrap_or_default();
        fields.line("last run", format!("{}: {}{transfer}", time(result.scheduled_at), run_result(result)));
        fields.maybe("", result.cause.as_ref());
    }
    let running = schedule.last_run.as_ref().filter(|run| !run.state.is_final());
    fields.maybe("this run", running.map(|run| format!("{}: {}, as {}", time(run.scheduled_at), run.state, run.id)));
    schedule.warnings.iter().for_each(|warning| fields.line("warning", warning));
    fields.text()
}
