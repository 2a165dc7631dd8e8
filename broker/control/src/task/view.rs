//! A task as the API shows it.

use chrono::TimeDelta;
use spanlease_api_types::{
    checkup::Checkup,
    state::State,
    transfer::{Transfer, TransferPath},
};
use spanlease_model::{
    Name, Time,
    path_health::PathState,
    problem::{Code, Failure},
    progress::FileCounts,
};

use super::{Kind, Task, patience::not_answering};

/// An error as operators see it. What an agent says about its storage holds a tenant's file names.
pub(super) fn without_names(failure: &Failure) -> Failure {
    let detail = match failure.code {
        Code::Unreachable | Code::EndpointOffline | Code::NoCapacity | Code::Internal => return failure.clone(),
        Code::NotFound => "a path does not exist",
        Code::Forbidden => "a path may not be read or written",
        Code::NoSpace => "the destination has too little space",
        _ => "the storage at one end cannot be used",
    };
    Failure::new(failure.code, detail)
}

pub(super) fn not_connected(end: &Name) -> String {
    format!("the agent of {end} is not connected")
}

impl Task {
    /// Until a scan is done, the source has listed more than has been compared, and earlier attempts have copied more.
    pub(super) fn files(&self) -> FileCounts {
        let (tally, carried) = (&self.status.tally, self.status.carried);
        match self.status.scanned {
            true => tally.files,
            false => FileCounts {
                found: tally.files.found.max(tally.listed),
                copied: tally.files.copied.max(carried.1),
                ..tally.files
            },
        }
    }

    pub fn transferred_bytes(&self) -> u64 {
        if self.status.scanned { self.status.tally.received_bytes } else { self.status.carried.0 }
    }

    pub fn paths(&self) -> Vec<TransferPath> {
        let path = |allocation: &super::Allocation| {
            let mut health = allocation.health.clone();
            if self.is_final() {
                (health.rate_bps, health.usable_bps, health.lanes) = (Default::default(), None, 0);
            }
            TransferPath {
                allocation_id: allocation.id,
                pair: allocation.pair,
                links: allocation.route.links(),
                enforced_by: allocation.route.enforced_by,
                controllers: allocation.route.controllers.clone(),
                steering: allocation.steering,
                granted_bps: allocation.granted,
                held_bps: allocation.held(),
                delivered_bytes: allocation.delivered.0.saturating_add(allocation.delivered.1),
                controller_error: allocation.controller_error().cloned(),
                health,
            }
        };
        self.allocations.iter().map(path).collect()
    }

    pub fn notice(&self) -> Option<String> {
        let status = &self.status;
        let holding = self.allocations.iter().filter(|it| !self.is_final() || !it.held().is_zero());
        let controller = holding.filter_map(|allocation| allocation.controller_error()).next().cloned();
        if self.is_final() {
            return controller
                .map(|error| format!("bandwidth is still held: {error}"))
                .or(status.tally.not_kept.clone());
        }
        let away = status.waiting_for.as_ref().map(not_connected);
        let is_cut_off = |pair: usize| {
            let mut tried = self.allocations.iter().filter(|it| !it.retired && usize::from(it.pair) == pair).peekable();
            tried.peek().is_some() && tried.all(|it| it.health.state == PathState::Down)
        };
        let cut_off = (0..=self.pairing.partners.len()).any(is_cut_off).then(|| self.blocked_ports());
        status
            .grant_refusal
            .clone()
            .or(away)
            .or(self.obstacle().cloned())
            .or(status.hold_up.clone())
            .or(status.silent.as_ref().map(not_answering))
            .or(status.unreachable.clone())
            .or(cut_off)
            .or(status.risk.clone())
            .or(controller)
    }

    fn estimated_finish(&self) -> Option<Time> {
        let (bytes, _) = self.remaining().filter(|_| !self.is_final())?;
        // A limit that was just lowered does not yet show in the measured rate.
        let rate = self.status.rate.min(self.max_rate());
        match self.status.rate_sample {
            Some((at, _)) if self.status.state == State::Running && !rate.is_zero() => at.checked_add_signed(
                TimeDelta::try_milliseconds((bytes as f64 / rate.bytes_per_second() * 1e3).min(3e11) as i64)?,
            ),
            _ if self.status.risk.is_some() || self.on_reservation().is_some() => self.status.estimate,
            _ => self.booking.end(),
        }
    }

    /// `None` for another kind of task. Operators see names of files only in what an operator submitted.
    pub fn as_transfer(&self, for_operator: bool) -> Option<Transfer> {
        let (spec, status) = (self.transfer()?, &self.status);
        let named = !for_operator || self.by_operator;
        let size_bytes = match status.scanned {
            true => Some(status.tally.needed_bytes),
            false => self.remaining().map(|(bytes, _)| bytes.saturating_add(status.carried.0)),
        };
        Some(Transfer {
            id: self.id,
            tenant: self.tenant.name.clone(),
            state: status.state,
            at_risk: status.risk.is_some(),
            late: status.late,
            dry_run: spec.dry_run,
            verify: spec.verify,
            options: named.then(|| spec.options.clone()),
            has_file_list: spec.file_list.is_some(),
            pair_count: self.pairing.pairs().count() as u8,
            source: self.source.place(named.then(|| spec.from.clone())),
            destination: self.destination.place(named.then(|| spec.to.clone())),
            created_at: self.created_at,
            start: spec.start,
            schedule_id: spec.schedule,
            reservation_id: spec.on_reservation.map(|on_reservation| on_reservation.reservation),
            deadline: spec.deadline,
            finished_at: status.finished_at,
            max_rate_bps: spec.max_rate,
            size_bytes,
            transferred_bytes: self.transferred_bytes(),
            resent_bytes: status.resent_bytes.saturating_add(status.tally.discarded_bytes),
            files_to_copy: status.tally.needed_files,
            files_to_delete: status.tally.to_delete,
            files_deleted: status.tally.deleted,
            files: self.files(),
            rate_bps: status.rate,
            limited_by: status.limited_by.filter(|_| status.state == State::Running && status.scanned),
            estimated_finish: self.estimated_finish(),
            longest_stall_us: status.longest_stall_us,
            notice: self.notice(),
            quote: status.quote.clone(),
            refusal: status.refusal.clone(),
            error: status.error.as_ref().map(|error| if named { error.clone() } else { without_names(error) }),
            problems: if named { status.tally.problems.clone() } else { Vec::new() },
            paths: self.paths(),
        })
    }

    pub fn as_checkup(&self) -> Option<Checkup> {
        let Kind::Checkup { findings } = &self.kind else { return None };
        Some(Checkup { id: self.id, done: self.is_final(), findings: findings.clone(), paths: self.paths() })
    }
}
