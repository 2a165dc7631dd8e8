//! What a transfer asks of the planner and of its agents.

use chrono::TimeDelta;
use spanlease_api_types::sharing::Permission;
use spanlease_model::{Rate, Time};
use spanlease_planner::{Claim, PathDemand, Request};
use spanlease_protocol::grant::{CopyTerms, Work};

use super::Transfer;
use crate::{
    context::PlanContext,
    task::{Booked, ClaimState, GrantTerms, Load, Reconcile},
    workload::{Workload, scan_time},
};

/// It goes by the whole volume, so that what a rate takes of the gateways stays the same while the transfer runs.
pub(super) fn load(transfer: &Transfer, context: &PlanContext) -> Load {
    let (whole, traffic) = (transfer.whole(), transfer.traffic());
    let work = whole.map(|volume| Workload::new(transfer.header(), volume, transfer.gateways(), context));
    let trees = transfer.fanout.as_ref().map(|it| it.load(transfer.header(), (whole, traffic), context));
    Load { traffic, work, trees }
}

/// One that is promised a deadline before its scan can send nothing until that is done.
pub(super) fn time_to_scan(transfer: &Transfer, context: &PlanContext) -> TimeDelta {
    let rtt_us = transfer.task.allocations.first().map_or(0, |it| it.route.rtt_us);
    let stated =
        transfer.remaining().filter(|_| transfer.progress.remaining().is_none() && transfer.spec.deadline.is_some());
    stated.map_or(TimeDelta::zero(), |volume| scan_time(transfer.header(), volume.files, rtt_us, context))
}

/// What is left of it, over these paths. `None` until its volume is known.
pub(super) fn request(transfer: &Transfer, paths: Vec<PathDemand>, context: &PlanContext) -> Option<Request> {
    let left = Workload::new(transfer.header(), transfer.remaining()?, transfer.gateways(), context);
    let whole = Workload::new(transfer.header(), transfer.whole()?, transfer.gateways(), context);
    // What is left may be mostly small files or holes. The booking must then last for as long as those take.
    let pace = (whole.bits() as f64 / whole.seconds()).min(transfer.task.booking().peak().0 as f64);
    let scan = time_to_scan(transfer, context);
    Some(Request {
        paths,
        bits: left.bits().max((left.seconds().min(whole.seconds()) * pace) as u128),
        max_rate: transfer.max_rate().min(transfer.throughput.ceiling().map_or(Rate::MAX, |(rate, _)| rate)),
        start: if scan.is_zero() { transfer.start() } else { transfer.began_at() + scan },
        deadline: transfer.open_deadline(),
        lead: transfer.task.allocations.lead(&context.settings),
    })
}

/// The same over the paths on which a promise may be made.
pub(super) fn safe_request(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Option<Request> {
    request(transfer, transfer.task.safe_demands(&load(transfer, context), context, now), context)
}

pub(super) fn claim(transfer: &Transfer, context: &mut PlanContext, now: Time) -> Claim {
    let Transfer { task, progress, waits, .. } = transfer;
    let active = !task.is_final() && !waits.is_stalled();
    let sending = active && transfer.is_booked() && !task.is_paused() && !progress.needs_no_bandwidth();
    let elastic = sending && !waits.is_long_absent() && progress.remaining().is_some() && now >= transfer.start();
    let state = ClaimState { active, sending, scanning: !progress.is_scanned() };
    let load = load(transfer, context);
    let mut claim = task.base_claim(&load, state, context, now);
    claim.spare_limit.fill(if elastic { transfer.throughput.usable_spare() } else { Rate::ZERO });
    transfer.fanout.iter().for_each(|fanout| fanout.claim_express(&mut claim, &load, context));
    Claim {
        deadline: transfer.spec.deadline,
        on_track: transfer.open_deadline().is_some() && task.guarantee.risk().is_none(),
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
        is_branch: spec.part_of.is_some(),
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
        carrier: spec.on_reservation.map(|it| it.carrier).or(spec.part_of),
        ..GrantTerms::new(work, transfer.uses_control_rate())
    }
}
