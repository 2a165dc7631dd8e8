//! What a transfer asks of the planner and of its agents.

use spanlease_api_types::sharing::Permission;
use spanlease_model::{Rate, Time};
use spanlease_planner::{Claim, PathDemand, Request};
use spanlease_protocol::grant::{CopyTerms, Work};

use super::Transfer;
use crate::{
    context::PlanContext,
    settings::ASSUMED_FILES_PER_S,
    task::{Booked, ClaimState, GrantTerms, Reconcile},
};

/// What is left of it, over these paths. `None` until its volume is known.
pub(super) fn request(transfer: &Transfer, paths: Vec<PathDemand>, context: &PlanContext) -> Option<Request> {
    let (bytes, files) = transfer.remaining()?;
    let bits = context.calendar.margins.wire_bits(bytes, files);
    let declared = transfer.header().ends().map(|end| context.settings.limits(end.endpoint).files_per_s);
    let files_per_s = declared.into_iter().map(|files| files.unwrap_or(ASSUMED_FILES_PER_S)).min()?;
    // No promise is faster than the endpoints can open and sync files.
    let by_files = Rate((bits * u128::from(files_per_s) / u128::from(files.max(1))).try_into().unwrap_or(u64::MAX));
    let measured = transfer.throughput.ceiling().map_or(Rate::MAX, |(rate, _)| rate);
    Some(Request {
        paths,
        bits,
        max_rate: transfer.max_rate().min(by_files.max(Rate::MIN)).min(measured),
        start: transfer.start(),
        deadline: transfer.open_deadline(),
        lead: transfer.task.allocations.lead(&context.settings),
    })
}

/// The same over the paths on which a promise may be made.
pub(super) fn safe_request(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Option<Request> {
    request(transfer, transfer.task.safe_demands(transfer.traffic(), context, now), context)
}

pub(super) fn claim(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Claim {
    let Transfer { task, progress, waits, .. } = transfer;
    let active = !task.is_final() && !waits.is_stalled();
    let sending = active && transfer.is_booked() && !task.is_paused() && !progress.needs_no_bandwidth();
    let elastic = sending && !waits.is_long_absent() && progress.remaining().is_some() && now >= transfer.start();
    let state = ClaimState { active, sending, scanning: !progress.is_scanned() };
    let mut claim = task.base_claim(transfer.traffic(), state, context, now);
    claim.spare_limit.fill(if elastic { Rate::MAX } else { Rate::ZERO });
    Claim {
        deadline: transfer.spec.deadline,
        max_rate: transfer.max_rate().min(transfer.throughput.usable_rate()),
        ..claim
    }
}

pub(super) fn grant_terms(transfer: &Transfer) -> GrantTerms {
    let (Transfer { task, spec, progress, .. }, destination) = (transfer, &transfer.header().destination);
    let terms = CopyTerms {
        options: spec.options.clone(),
        dry_run: spec.dry_run,
        verify: spec.verify,
        file_list: spec.file_list,
        began_at: transfer.began_at(),
        guest: destination.host.is_some(),
        add_only: destination.host.is_some() && destination.allowed < Permission::Replace,
        pair: 0,
        other_pairs: task.pairing.other_pairs(),
        found_before: progress.first_scan().map(|scan| scan.found),
        all_stored: task.pairing.all_have_stored().then_some(progress.stats().files.failed),
    };
    // File contents must not start on the control rate, which is booked nowhere.
    let admitted = transfer.promise.quote.is_some() && progress.is_scanned();
    let work = Work::Copy { from: spec.from.clone(), to: spec.to.clone(), admitted, terms: Box::new(terms) };
    GrantTerms {
        max_rate: spec.max_rate,
        carrier: spec.on_reservation.map(|it| it.carrier),
        ..GrantTerms::new(work, transfer.uses_control_rate())
    }
}
