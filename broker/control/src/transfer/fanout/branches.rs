//! What a transfer learns from its branches, and what it gives them.

use chrono::TimeDelta;
use spanlease_api_types::{
    event::{EndedDestination, EventKind},
    quote::Quote,
    state::State,
};
use spanlease_model::{
    Rate, Time,
    problem::{Code, Failure},
    progress::{FileCounts, Limit, MAX_LISTED_PROBLEMS},
    refusal::Refusal,
    units::format_size,
};
use spanlease_protocol::message::CopyStats;
use uuid::Uuid;

use super::{Fanout, volume::shared};
use crate::{
    agents::{Member, add_stats},
    header::End,
    lifecycle::Action,
    stored::stored_struct,
    task::{blocked_ports, without_names},
    transfer::{Transfer, liveness::SCAN_WAITS, view::estimated_finish, waits::Waits},
    workload::Volume,
};

/// Once one destination has been scanned, the transfer is decided within this long, whatever keeps the others.
const OTHERS_SCANNED_WITHIN: TimeDelta = TimeDelta::seconds(60);

/// What a transfer keeps of a branch, whose own record may be gone before it ends.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Branch {
    pub(super) id: Uuid,
    pub(super) state: State,
    /// Over all its attempts. They have its needs only while its present one has been scanned.
    pub(super) stats: CopyStats,
    pub(super) has_size: bool,
    pub(super) rate: Rate,
    /// When it has ended, or is expected to.
    pub(super) finish: Option<Time>,
    pub(super) notice: Option<String>,
    pub(super) error: Option<Failure>,
}

stored_struct!(Branch as Branch { id, state, stats, has_size, rate, finish, notice, error });

pub(crate) struct BranchStatus {
    branch: Branch,
    left: Option<Volume>,
    /// What keeps it from its work, other than a lack of bandwidth.
    hold_up: Option<Waits>,
}

/// What a transfer gives a branch now.
pub(crate) struct ParentOffer {
    members: Option<[Member; 2]>,
    deadline: Option<Time>,
    quote: Option<Quote>,
    absent: Option<End>,
    unreachable: Option<String>,
    has_bandwidth: bool,
    /// It has ended before the branch, and how.
    ending: Option<(State, Option<Refusal>)>,
}

impl Branch {
    pub(super) fn new(id: Uuid) -> Self {
        let (stats, has_size, rate, finish, notice, error) = Default::default();
        Self { id, state: State::Scanning, stats, has_size, rate, finish, notice, error }
    }

    pub(super) fn is_scanned(&self) -> bool {
        self.stats.needs.is_some()
    }

    pub(super) fn wan_bytes(&self) -> u64 {
        self.stats.received_bytes.saturating_sub(self.stats.savings.total())
    }

    /// It names no file.
    fn outcome(&self) -> String {
        let FileCounts { copied, unchanged, skipped, failed, .. } = self.stats.files;
        match (&self.error, self.state) {
            (Some(error), state) => format!("{state}: {}", without_names(error).detail),
            (_, State::Succeeded | State::Partial) => {
                format!("{}: {copied} copied, {unchanged} unchanged, {skipped} skipped, {failed} failed", self.state)
            }
            (_, state) => state.to_string(),
        }
    }
}

impl BranchStatus {
    pub(crate) fn of(transfer: &Transfer) -> Self {
        let (Transfer { task, progress, waits, .. }, state) = (transfer, transfer.task.lifecycle.state());
        let (stats, left) = progress.over_all_attempts(task.header.destination.host.is_some());
        let refused = transfer.promise.refusal.as_ref().map(|it| Failure::new(Code::NoCapacity, &it.detail));
        let branch = Branch {
            id: task.header.id,
            state,
            stats,
            has_size: left.is_some(),
            rate: if state == State::Running { transfer.throughput.rate() } else { Rate::ZERO },
            finish: task.finished_at().or_else(|| estimated_finish(transfer)),
            notice: if task.is_final() {
                progress.stats().not_kept.clone()
            } else {
                task.grants.refusal().cloned().or(waits.stalls().next()).or(waits.pause().cloned())
            },
            error: task.error().cloned().or(refused),
        };
        Self { branch, left, hold_up: (waits.is_stalled() || waits.pause().is_some()).then(|| waits.clone()) }
    }
}

impl Fanout {
    pub(in crate::transfer) fn stated(&self, each: Volume) -> Volume {
        shared(&vec![(each, None); self.branches.len()])
    }

    /// What is charged for. Another tenant's agent cannot make it more than the hops to it have had room for.
    pub(in crate::transfer) fn wan_bytes(&self, now: Time) -> u64 {
        let room = |end: &End| {
            self.hops.iter().filter(|hop| hop.ends()[1] == end.endpoint).map(|hop| hop.task.meter.room(now)).sum()
        };
        let each = self.branches.iter().zip(&self.nodes[1..]).map(|(branch, node)| {
            branch.wan_bytes().min(if node.end.host.is_some() { room(&node.end) } else { u64::MAX })
        });
        each.fold(0, u64::saturating_add)
    }

    /// Each destination with what keeps it from its work.
    pub(in crate::transfer) fn notices(&self) -> impl Iterator<Item = String> {
        let open = self.branches.iter().zip(&self.nodes[1..]).filter(|(branch, _)| !branch.state.is_final());
        open.filter_map(|(branch, node)| Some(format!("for {}, {}", node.end.name, branch.notice.as_ref()?)))
    }

    /// A destination to which the topology has no way.
    pub(in crate::transfer) fn stranded(&self) -> Option<&End> {
        let open = self.branches.iter().zip(&self.nodes[1..]).filter(|(branch, _)| !branch.state.is_final());
        open.map(|(_, node)| &node.end).find(|end| self.trees.tunnel(end.endpoint).next().is_none())
    }

    /// Why nothing gets through to a destination by any way that has been tried.
    fn obstacle(&self, end: &End) -> Option<String> {
        if self.trees.tunnel(end.endpoint).next().is_none() {
            return Some(format!("the topology has no path from site {} to site {}", self.nodes[0].end.site, end.site));
        }
        let failed = self.trees.tunnel(end.endpoint).filter(|edge| self.avoids(edge.ends, &edge.route));
        let hop =
            failed.filter_map(|edge| self.live_hops().find(|hop| hop.ends() == edge.ends && !hop.is_up())).last()?;
        Some(hop.task.grants.refusal().cloned().unwrap_or_else(|| blocked_ports(&hop.task)))
    }

    /// The stats of all together. One that has not been scanned is taken to lack all that is `listed`.
    fn total(&self, listed: Volume) -> CopyStats {
        let mut total = CopyStats::default();
        for (branch, node) in self.branches.iter().zip(&self.nodes[1..]) {
            let mut stats = CopyStats { blocked: None, ..branch.stats.clone() };
            if !branch.has_size && !branch.state.is_final() {
                (stats.needed_bytes, stats.needed_files) = (listed.bytes, listed.files);
            }
            if self.branches.len() > 1 {
                stats.problems.iter_mut().for_each(|it| it.reason = format!("at {}, {}", node.end.name, it.reason));
                let is_common = |warning: &String| self.branches.iter().all(|it| it.stats.warnings.contains(warning));
                let own = stats.warnings.iter_mut().filter(|warning| !is_common(warning));
                own.for_each(|warning| *warning = format!("for {}, {warning}", node.end.reference()));
            }
            add_stats(&mut total, &stats);
        }
        total
    }
}

impl Transfer {
    /// In the order of its branches. `None` is one whose record is not there, as it has ended or cannot be read.
    pub(crate) fn on_branches(&mut self, statuses: Vec<Option<BranchStatus>>, now: Time) {
        let Some(fanout) = &mut self.fanout else { return };
        let (mut open, problems_kept) = (Vec::new(), MAX_LISTED_PROBLEMS / statuses.len().max(1));
        for ((branch, node), status) in
            fanout.branches.iter_mut().zip(&fanout.nodes[1..]).zip(statuses).filter(|((it, _), _)| !it.state.is_final())
        {
            let unreadable = || Some(Failure::new(Code::Internal, "its record cannot be read; tell an operator"));
            *branch = status.as_ref().map_or_else(
                || Branch { state: State::Failed, error: unreadable(), ..branch.clone() },
                |it| it.branch.clone(),
            );
            branch.stats.problems.truncate(problems_kept);
            branch.error.take_if(|_| self.promise.refusal.is_some());
            if !branch.state.is_final() {
                open.extend(status);
            } else if !self.task.is_final() {
                let ended = EndedDestination { id: branch.id, endpoint: node.end.reference(), state: branch.state };
                self.task.lifecycle.note_destination(
                    ended,
                    format!("{} has ended as {}", node.end.reference(), branch.outcome()),
                    now,
                );
            }
        }
        let known = fanout.branches.iter().filter_map(|it| {
            Some(Volume { bytes: it.stats.needs?.listed_bytes, files: it.stats.listed, hole_bytes: 0 })
        });
        let listed = known.reduce(|a, b| a.combine(b, u64::max));
        fanout.first_scanned_at = fanout.first_scanned_at.or(listed.map(|_| now));
        let is_overdue = fanout.first_scanned_at.is_some_and(|at| now > at + OTHERS_SCANNED_WITHIN);
        let is_ready =
            |it: &BranchStatus| it.branch.is_scanned() || (!self.spec.dry_run && (it.hold_up.is_some() || is_overdue));
        let was_scanned = self.progress.is_scanned();
        let is_known = if open.is_empty() { fanout.branches.iter().any(|it| it.has_size) } else { listed.is_some() };
        let is_scanned = was_scanned || (!self.spec.verify && is_known && open.iter().all(is_ready));
        let listed = listed.or(fanout.whole()).unwrap_or_default();
        if is_scanned {
            let left =
                shared(&Vec::from_iter(open.iter().map(|it| (it.left.unwrap_or(listed), it.branch.stats.needs))));
            fanout.volume = Some([fanout.whole().filter(|whole| whole.bytes >= left.bytes).unwrap_or(left), left]);
        }
        self.progress.on_branches(fanout.total(listed), is_scanned);
        if self.task.is_final() {
            return;
        }
        if is_scanned && !was_scanned {
            let CopyStats { needed_files, needed_bytes, files, .. } = *self.progress.stats();
            self.task.lifecycle.note(
                EventKind::Scanned,
                format!("{needed_files} of {} files to copy, {}", files.found, format_size(needed_bytes)),
                now,
            );
        }
        let (rates, granted) = (open.iter().map(|it| it.branch.rate), fanout.trees.rate());
        let limit = rates.clone().any(|rate| rate.0 > granted.0 / 4 * 3).then_some(Limit::Grant);
        self.throughput.on_branches(rates.sum(), limit, now);
        let hold_ups: Option<Vec<Waits>> = open.into_iter().map(|it| it.hold_up).collect();
        match hold_ups.as_deref() {
            Some([]) => self.end_with_branches(now),
            Some([first, ..]) => self.waits = first.clone(),
            None => self.waits = Waits::default(),
        }
    }

    fn end_with_branches(&mut self, now: Time) {
        let Some(Fanout { branches, .. }) = self.fanout.as_deref() else { return };
        let count = |state| branches.iter().filter(|it| it.state == state).count();
        let (succeeded, all) = (count(State::Succeeded), branches.len());
        let message = if let [only] = &branches[..] {
            only.outcome()
        } else {
            format!("{succeeded} of {all} destinations have succeeded")
        };
        match branches.iter().find_map(|it| it.error.clone()) {
            _ if succeeded == all => self.enter(State::Succeeded, message, now),
            _ if succeeded + count(State::Partial) > 0 => self.enter(State::Partial, message, now),
            Some(error) if count(State::Refused) == all => {
                self.refuse(Refusal { detail: error.detail, ..Refusal::default() }, now)
            }
            Some(error) => self.fail(error, now),
            None => self.enter(State::Cancelled, "all its destinations have been cancelled", now),
        }
    }

    /// For each branch that has not ended.
    pub(crate) fn offers(&self) -> Vec<(Uuid, ParentOffer)> {
        let Some(fanout) = &self.fanout else { return Vec::new() };
        let (source, state) = (&fanout.nodes[0], self.task.lifecycle.state());
        let open = fanout.branches.iter().zip(&fanout.nodes[1..]).filter(|(branch, _)| !branch.state.is_final());
        let offer = |node: &super::members::Node| ParentOffer {
            members: source.member.clone().zip(node.member.clone()).map(Into::into),
            deadline: self.spec.deadline,
            quote: self.promise.quote.as_ref().map(|quote| Quote {
                profile: Vec::new(),
                price: None,
                limits: Vec::new(),
                assumptions: Vec::new(),
                ..*quote
            }),
            absent: [source, node].into_iter().find(|it| it.lost_at.is_some()).map(|it| it.end.clone()),
            unreachable: fanout.obstacle(&node.end),
            has_bandwidth: state == State::Running,
            ending: state.is_final().then(|| (state, self.promise.refusal.clone())),
        };
        open.map(|(branch, node)| (branch.id, offer(node))).collect()
    }

    /// For a branch.
    pub(crate) fn follow_parent(&mut self, offer: ParentOffer, now: Time) {
        if self.is_final() {
            return;
        }
        let is_admitted = self.promise.quote.is_none() && offer.quote.is_some();
        (self.spec.deadline, self.promise.quote) = (offer.deadline, offer.quote);
        match offer.ending {
            Some((_, Some(refusal))) => return self.refuse(refusal, now),
            Some((State::Succeeded | State::Partial, _)) if self.spec.dry_run => {
                return self.end_dry_run("nothing was copied", now);
            }
            Some(_) => return self.act(Action::Cancel, "the end of its transfer", now),
            None if is_admitted => self.on_admitted("it is admitted as a part of its transfer".into(), now),
            None => {}
        }
        if let Err(failure) = offer.members.map_or(Ok(()), |members| self.take_agents(members, now)) {
            return self.fail(failure, now);
        }
        self.waits.set_absent(offer.absent.as_ref().map(|end| end.name.clone()));
        self.waits.set_unreachable(offer.unreachable.clone().filter(|_| offer.absent.is_none()));
        self.waits.set_carrier((!offer.has_bandwidth).then(|| "its transfer has no bandwidth now".into()));
        // One that has never been heard of is given up, as a transfer of its own would be, unless it has time.
        let offline =
            |end: End| Failure::new(Code::EndpointOffline, format!("endpoint {} has no agent connected", end.name));
        let failure = match offer.absent {
            Some(end) => (now > self.began_at() + SCAN_WAITS).then(|| offline(end)),
            None => offer.unreachable.map(|cause| Failure::new(Code::Unreachable, cause)),
        };
        if let Some(failure) = failure.filter(|_| self.progress.first_scan().is_none() && !self.has_time(now)) {
            self.fail(failure, now);
        }
    }

    /// Its hops end with it. What they have to say becomes its own events, and what they are granted is metered.
    pub(in crate::transfer) fn conclude_hops(&mut self, now: Time) {
        let (is_final, is_metered) = (self.is_final(), !self.spec.dry_run && !self.spec.verify);
        for hop in self.fanout.iter_mut().flat_map(|it| &mut it.hops) {
            if is_final {
                hop.task.enter(State::Cancelled, "", now);
            }
            if is_metered {
                hop.task.meter_grant(0, now);
            }
            for event in hop.task.lifecycle.take_events().into_iter().filter(|it| it.kind != EventKind::StateChanged) {
                let [from, to] = hop.task.header.ends().map(|end| &end.name);
                self.task.lifecycle.note(event.kind, format!("{from} to {to}: {}", event.message), now);
            }
        }
    }
}
