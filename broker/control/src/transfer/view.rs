//! A transfer as the API shows it.

use chrono::TimeDelta;
use spanlease_api_types::{endpoint::Deadlines, state::State, transfer as api};
use spanlease_model::{Rate, Time};

use super::{Transfer, limits};
use crate::{
    allocation::Allocation,
    task::{Reconcile, path_notice, without_names},
};

/// The state that follows from what holds a transfer up and what it has been granted, with the reason.
pub(super) fn derive_state(transfer: &Transfer, now: Time) -> (State, String) {
    let Transfer { task, progress, waits, .. } = transfer;
    let admitted = transfer.promise.quote.is_some();
    let carries = match &transfer.fanout {
        _ if !transfer.has_own_paths() => !waits.for_carrier(),
        _ if progress.needs_no_bandwidth() => true,
        Some(fanout) => fanout.carries_data(),
        None => task.allocations.iter().any(Allocation::carries_data),
    };
    match (waits.pause(), waits.absent()) {
        (Some(cause), _) => (State::Paused, cause.clone()),
        _ if admitted && task.is_paused() => (State::Paused, "paused on request".into()),
        (_, Some(end)) => (State::Paused, format!("waiting for the agent of {end}")),
        _ if !admitted => (State::Scanning, "nothing holds it up any more".into()),
        _ if carries && now >= transfer.start() => (State::Running, "bandwidth is in force".into()),
        _ => (State::Scheduled, "waiting for bandwidth".into()),
    }
}

/// It counts as one of the three.
pub(super) fn deadline_outcome(transfer: &Transfer) -> Option<Deadlines> {
    let (deadline, finished) = transfer
        .spec
        .deadline
        .zip(transfer.task.finished_at())
        .filter(|_| transfer.was_booked() && !transfer.spec.dry_run)?;
    let (state, late) = (transfer.task.lifecycle.state(), transfer.is_late());
    let since_start = |until: Time| (until - transfer.began_at()).num_milliseconds().max(0) as u64;
    let delivered = match state {
        State::Cancelled if !late => return None,
        State::Succeeded => Deadlines {
            delivered_bytes: transfer.transferred_bytes(),
            promised_ms: since_start(deadline),
            taken_ms: since_start(finished),
            ..Deadlines::default()
        },
        _ => Deadlines::default(),
    };
    let succeeded = state == State::Succeeded;
    Some(Deadlines {
        kept: (succeeded && !late).into(),
        missed: late.into(),
        failed: (!succeeded && !late).into(),
        ..delivered
    })
}

pub(super) fn estimated_finish(transfer: &Transfer) -> Option<Time> {
    let Transfer { task, throughput, .. } = transfer;
    let bytes = transfer.remaining().filter(|_| !task.is_final())?.bytes;
    // A limit that was just lowered does not yet show in the measured rate.
    let rate = throughput.rate().min(transfer.max_rate());
    match throughput.measured_at() {
        Some(at) if task.lifecycle.state() == State::Running && !rate.is_zero() => at.checked_add_signed(
            TimeDelta::try_milliseconds((bytes as f64 / rate.bytes_per_second() * 1e3).min(3e11) as i64)?,
        ),
        _ if task.guarantee.risk().is_some() || !transfer.has_own_paths() => transfer.promise.estimate,
        _ => task.booking().end(),
    }
}

/// Files are `named` only to those who may see their names.
pub(super) fn view(transfer: &Transfer, named: bool) -> api::Transfer {
    let Transfer { task, spec, promise, progress, throughput, waits, .. } = transfer;
    let (header, state, stats) = (&task.header, task.lifecycle.state(), progress.stats());
    let size_bytes = match progress.is_scanned() {
        true => Some(stats.needed_bytes),
        false => transfer.remaining().map(|left| left.bytes.saturating_add(progress.transferred_bytes())),
    };
    let limited_by = throughput.limited_by().filter(|_| state == State::Running && progress.is_scanned());
    let mut view = api::Transfer {
        id: header.id,
        tenant: header.tenant.name.clone(),
        state,
        at_risk: task.guarantee.risk().is_some(),
        late: promise.late,
        paused_on_request: task.is_paused() && !task.is_final(),
        labels: header.labels.clone(),
        dry_run: spec.dry_run,
        verify: spec.verify,
        options: named.then(|| spec.options.clone()),
        has_file_list: spec.file_list.is_some(),
        pair_count: task.pairing.pairs().len() as u8,
        source: header.source.place(named.then(|| spec.from.clone())),
        destination: header.destination.place(named.then(|| spec.to.clone())),
        destinations: Vec::new(),
        via: header.via.iter().map(|end| end.name.clone()).collect(),
        trees: Vec::new(),
        part_of: spec.part_of,
        created_at: header.created_at,
        start: spec.start,
        schedule_id: spec.schedule,
        reservation_id: spec.on_reservation.map(|it| it.reservation),
        deadline: spec.deadline,
        finished_at: task.finished_at(),
        max_rate_bps: spec.max_rate,
        size_bytes,
        transferred_bytes: progress.transferred_bytes(),
        wan_bytes: progress.wan_bytes(),
        savings: progress.savings(),
        resent_bytes: progress.resent_bytes(),
        files_to_copy: stats.needed_files,
        files_to_delete: stats.to_delete,
        files_deleted: stats.deleted,
        files: progress.files(),
        rate_bps: if state == State::Running && !waits.misses_an_agent() { throughput.rate() } else { Rate::ZERO },
        limited_by,
        rate_limit: limited_by.and_then(|limit| limits::of_rate(transfer, limit)),
        estimated_finish: estimated_finish(transfer),
        longest_stall_us: throughput.longest_stall_us(),
        notice: path_notice(task, waits.notice()).or(stats.not_kept.clone().filter(|_| task.is_final())),
        warnings: stats.warnings.clone(),
        quote: promise.quote.clone(),
        refusal: promise.refusal.clone(),
        error: task.error().map(|error| if named { error.clone() } else { without_names(error) }),
        problems: if named { stats.problems.clone() } else { Vec::new() },
        paths: task.path_views(waits.misses_an_agent()),
    };
    transfer.show_branches(&mut view, named);
    view
}
