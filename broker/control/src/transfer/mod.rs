//! A transfer: a volume with an elastic rate, and perhaps a deadline.
//!
//! This file has its state and what can be read of it, and `transitions/` has every change to it. The other files
//! are its components, or functions that read a transfer and say what should follow.
//!
//! A crash can lose the latest progress, which the agents report again. It cannot lose a promise, an event or a grant.

mod admission;
mod fanout;
mod limits;
mod liveness;
mod on_reservation;
mod progress;
mod refusal;
mod request;
mod stopwatch;
mod throughput;
mod transitions;
mod tree_lock;
mod view;
mod waits;

use chrono::TimeDelta;
use spanlease_api_types::{
    endpoint::Deadlines,
    quote::{Offer, Quote},
    transfer as api,
};
use spanlease_model::{Rate, RootedPath, Time, options::CopyOptions, refusal::Refusal};
use spanlease_planner::Traffic;
use uuid::Uuid;

pub use self::on_reservation::OnReservation;
pub(crate) use self::{
    fanout::BranchStatus,
    limits::Contention,
    on_reservation::ReservationOffer,
    tree_lock::{TreeAccess, TreeLock},
};
use self::{fanout::Fanout, progress::Progress, throughput::Throughput, waits::Waits};
use crate::{
    agents::StorageNeed,
    header::Header,
    stored::{Stored, StoredInStatus, format, stored_in_status, stored_struct},
    task::{Reconcile, Task},
    workload::Volume,
};

/// Nobody is there to submit a schedule's run or a booking again, so with no deadline it has this long.
const UNATTENDED_WAITS: TimeDelta = TimeDelta::hours(24);
/// For a size that is stated without a count of files.
const ASSUMED_FILE_BYTES: u64 = 16_000_000;

/// What was asked for.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct TransferSpec {
    pub from: RootedPath,
    pub to: RootedPath,
    /// At its other destinations.
    pub other_paths: Vec<RootedPath>,
    /// It is a branch: one destination's part of this transfer.
    pub part_of: Option<Uuid>,
    pub start: Option<Time>,
    pub schedule: Option<Uuid>,
    pub on_reservation: Option<OnReservation>,
    pub deadline: Option<Time>,
    pub max_rate: Option<Rate>,
    pub stated_bytes: Option<u64>,
    pub stated_files: Option<u64>,
    pub dry_run: bool,
    /// It only compares checksums, and so is never admitted.
    pub verify: bool,
    pub options: CopyOptions,
    /// The task or schedule under whose id its list of files is stored.
    pub file_list: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Transfer {
    task: Task,
    spec: TransferSpec,
    promise: Promise,
    progress: Progress,
    throughput: Throughput,
    waits: Waits,
    fanout: Option<Box<Fanout>>,
}

/// What admission has answered, and how that stands.
#[derive(Clone, Debug, Default, PartialEq)]
struct Promise {
    quote: Option<Quote>,
    refusal: Option<Refusal>,
    /// When it can finish, if it is at risk or a reservation carries it.
    estimate: Option<Time>,
    late: bool,
}

stored_struct! { TransferSpec as TransferSpec {
    from, to, other_paths, part_of, start, schedule, deadline, max_rate, stated_bytes, stated_files, dry_run, verify,
    options, file_list;
    on_reservation as ride
}}
stored_in_status!(Promise { quote, refusal, estimate, late });

impl Transfer {
    pub fn header(&self) -> &Header {
        &self.task.header
    }

    pub fn spec(&self) -> &TransferSpec {
        &self.spec
    }

    pub fn is_final(&self) -> bool {
        self.task.is_final()
    }

    pub fn is_late(&self) -> bool {
        self.promise.late
    }

    /// By pair. Each keeps its part of the report of files.
    pub fn destination_agents(&self) -> Vec<Uuid> {
        self.task.pairing.pairs().iter().map(|[_, destination]| destination.party.agent).collect()
    }

    /// From its start to its deadline.
    pub fn seconds_given(&self) -> Option<u64> {
        Some((self.spec.deadline? - self.began_at()).as_seconds_f64().round() as u64)
    }

    /// Operators see names of files only in what an operator submitted.
    pub(crate) fn view(&self, for_operator: bool) -> api::Transfer {
        view::view(self, !for_operator || self.header().by_operator)
    }

    pub(crate) fn view_without_names(&self) -> api::Transfer {
        view::view(self, false)
    }

    pub(crate) fn into_offer(self) -> Offer {
        Offer { quote: self.promise.quote, refusal: self.promise.refusal, monthly: None }
    }

    /// When it was submitted, or its start if that is later.
    pub fn began_at(&self) -> Time {
        self.header().created_at.max(self.start())
    }

    pub(crate) fn transferred_bytes(&self) -> u64 {
        self.progress.transferred_bytes()
    }

    /// It has been promised bandwidth of its own.
    pub(crate) fn was_booked(&self) -> bool {
        self.promise.quote.is_some() && self.has_own_paths()
    }

    /// It is for the planner to admit or refuse, as soon as its volume is known.
    pub(crate) fn awaits_admission(&self) -> bool {
        !self.is_final() && !self.was_booked() && !self.waits.is_queued() && self.has_own_paths()
    }

    pub(crate) fn tree_lock(&self) -> TreeLock<'_> {
        TreeLock(self)
    }

    fn max_rate(&self) -> Rate {
        self.spec.max_rate.unwrap_or(Rate::MAX)
    }

    /// The deadline, until it has passed.
    fn open_deadline(&self) -> Option<Time> {
        self.spec.deadline.filter(|_| !self.promise.late)
    }

    /// What is still to copy, once that is known or stated.
    fn remaining(&self) -> Option<Volume> {
        let stated = |bytes: u64| Volume {
            bytes,
            files: self.spec.stated_files.unwrap_or(bytes.div_ceil(ASSUMED_FILE_BYTES)),
            hole_bytes: 0,
        };
        let stated = self.spec.stated_bytes.map(stated);
        match &self.fanout {
            Some(fanout) => fanout.left().or_else(|| Some(fanout.stated(stated?))),
            None => self.progress.remaining().or(stated),
        }
    }

    /// What its scan has found to copy. For several destinations, that is what they lack together.
    fn needed(&self) -> Option<Volume> {
        self.fanout.as_ref().map_or(self.progress.needed(), |fanout| fanout.whole())
    }

    fn whole(&self) -> Option<Volume> {
        self.needed().or(self.remaining())
    }

    /// Over all its destinations.
    fn stated_total(&self) -> Option<u64> {
        Some(self.spec.stated_bytes?.saturating_mul(self.header().destinations().count() as u64))
    }

    /// What its scan has found to copy, and how many files it has listed.
    pub(crate) fn scanned(&self) -> Option<(Volume, u64)> {
        Some((self.needed()?, self.progress.stats().listed))
    }

    /// By side, how many agents share the work.
    fn gateways(&self) -> [usize; 2] {
        let pairs = self.task.pairing.pairs();
        [0, 1].map(|side| {
            let is_new = |&index: &usize| pairs[..index].iter().all(|it| it[side].party != pairs[index][side].party);
            (0..pairs.len()).filter(is_new).count()
        })
    }

    /// How it has stood by its deadline, if it was promised one and has ended. One that is cancelled in time has no outcome.
    pub fn deadline_outcome(&self) -> Option<Deadlines> {
        view::deadline_outcome(self)
    }

    /// From when until when it may have threads and ports at its agents.
    pub(crate) fn tenure(&self) -> (Time, Time) {
        (self.began_at(), self.open_deadline().unwrap_or(Time::MAX_UTC))
    }

    /// It waits for an agent, its storage or its network, and not for its turn or because it was asked to.
    pub(crate) fn is_stuck(&self) -> bool {
        !self.is_final()
            && !self.task.is_paused()
            && !self.waits.is_queued()
            && (self.waits.is_stalled() || self.waits.pause().is_some())
    }

    /// It cannot send, and so must not keep the present from others.
    fn is_stopped(&self) -> bool {
        self.task.is_paused() || self.waits.is_stalled()
    }

    /// Its agents have reason to meet now.
    pub(crate) fn needs_a_way(&self) -> bool {
        !self.task.is_paused() && !self.waits.is_queued() && !self.waits.is_long_absent()
    }

    /// It has begun, and would send on whatever capacity there is to spare.
    pub(crate) fn takes_spare(&self, now: Time) -> bool {
        !self.is_final() && !self.is_stopped() && self.scanned().is_some() && now >= self.start()
    }

    /// While this holds, nothing that may pass fails it.
    fn has_time(&self, now: Time) -> bool {
        let unattended = self.spec.schedule.is_some() || self.spec.start.is_some();
        let until = self.spec.deadline.or(unattended.then(|| self.began_at() + UNATTENDED_WAITS));
        !self.spec.dry_run && until.is_some_and(|until| now < until)
    }

    fn traffic(&self) -> Traffic {
        if self.open_deadline().is_some() { Traffic::Transfer } else { Traffic::Floor }
    }

    fn storage_needs(&self) -> [StorageNeed; 2] {
        [StorageNeed::Reading, if self.spec.verify { StorageNeed::Reading } else { StorageNeed::Writing }]
    }

    pub(crate) fn store(&self) -> format::Record {
        let (Self { task, spec, promise, progress, throughput, waits, fanout }, mut status) =
            (self, format::Status::default());

        promise.store_in(&mut status);
        progress.store_in(&mut status);
        throughput.store_in(&mut status);
        waits.store_in(&mut status);
        let task = task.store(format::Kind::Transfer(spec.store().into()), status);
        match fanout.store() {
            // The allocations that stand for its trees follow from those.
            Some(fanout) => {
                format::Record::AlongTrees { task: format::Task { allocations: Vec::new(), ..task }.into(), fanout }
            }
            None => format::Record::Task(task.into()),
        }
    }

    pub(crate) fn restore(
        mut task: Task,
        spec: format::TransferSpec,
        (mut status, fanout): (format::Status, Option<Box<format::Fanout>>),
    ) -> Self {
        let fanout: Option<Box<Fanout>> = Stored::restore(fanout);
        fanout.iter().for_each(|fanout| fanout.stand_in(&mut task.allocations));
        Self {
            task,
            fanout,
            spec: Stored::restore(spec),
            promise: Promise::take_from(&mut status),
            progress: Progress::take_from(&mut status),
            throughput: Throughput::take_from(&mut status),
            waits: Waits::take_from(&mut status),
        }
    }
}
