//! The work between two endpoints as it is stored, and the rules by which it changes. Nothing here does I/O or reads a clock.
//!
//! These types are the stored format. A new field needs `#[serde(default)]`, and any other change a migration.

mod allocation;
mod audit;
mod checkup;
mod chorus;
mod claim;
mod grants;
mod inbox;
mod leg;
mod meter;
mod on_reservation;
mod pairing;
mod pairs;
mod patience;
mod promise;
mod provision;
mod refusal;
mod reports;
mod steering;
mod turn;
mod upkeep;
mod view;

use std::collections::BTreeSet;

use chrono::{SecondsFormat, TimeDelta};
use rand::Rng;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{
    checkup::Finding,
    event::{Event, EventKind},
    quote::Quote,
    sharing::Permission,
    state::State,
    transfer::Place,
};
use spanlease_model::{
    Name, Rate, RootedPath, Time, controller::Version, options::CopyOptions, problem::Failure, progress::Limit,
    refusal::Refusal,
};
use spanlease_planner::Booking;
use spanlease_protocol::{
    grant::Duty,
    message::{DutyReport, Tally},
};
use uuid::Uuid;

pub(crate) use self::{
    allocation::Allocation,
    leg::NOT_IN_FORCE,
    pairing::Pairing,
    refusal::{TIME_TO_RESUBMIT, three_figures},
    steering::Ports,
    turn::Tree,
};
pub use self::{
    leg::LegSpec,
    meter::{Meter, Span},
    on_reservation::OnReservation,
    pairing::{AgentState, check_storage},
    provision::Answer,
    reports::LastReport,
};
use crate::context::Settings;

/// Beyond the controllers' lead time, how long before its start a task finds its agents and ports.
const PREPARE: TimeDelta = TimeDelta::seconds(2);

/// Keeps the stored form of a task that has not begun small.
fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub fn timestamp(time: Time) -> String {
    time.to_rfc3339_opts(SecondsFormat::Secs, true)
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Task {
    pub id: Uuid,
    pub tenant: TenantRef,
    pub by_operator: bool,
    pub created_at: Time,
    pub source: End,
    pub destination: End,
    pub kind: Kind,
    pub status: Status,
    pub booking: Booking,
    pub allocations: Vec<Allocation>,
    pub pairing: Pairing,
    /// A leg's part in its reservation's forwards, shares and routes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub duties: Vec<Duty>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meter: Meter,
    /// The revision of the settings that the allocations follow.
    pub settings_revision: i64,
    /// The last sequence number used, for a grant or a controller.
    pub sequence: u64,
    /// Events that are yet to be stored with the task.
    #[serde(skip)]
    pub events: Vec<Event>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TenantRef {
    pub id: Uuid,
    pub name: Name,
    pub number: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct End {
    pub endpoint: Uuid,
    pub name: Name,
    pub site: Name,
    /// The endpoint's tenant, if that is not the task's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<Name>,
    /// What that tenant allows at the task's path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: Permission,
}

impl End {
    pub fn place(&self, path: Option<RootedPath>) -> Place {
        Place { tenant: self.host.clone(), endpoint: self.name.clone(), path }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Kind {
    Transfer(TransferSpec),
    /// One pair of a reservation.
    Leg(LegSpec),
    Checkup {
        findings: Vec<Finding>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TransferSpec {
    pub from: RootedPath,
    pub to: RootedPath,
    pub start: Option<Time>,
    pub schedule: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default")]
    #[serde(rename = "ride")]
    pub on_reservation: Option<OnReservation>,
    pub deadline: Option<Time>,
    pub max_rate: Option<Rate>,
    pub stated_bytes: Option<u64>,
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: CopyOptions,
    /// The task or schedule under whose id its list of files is stored.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_list: Option<Uuid>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub finished_at: Option<Time>,
    /// It is paused on request.
    pub held_back: bool,
    /// Why the promise is no longer guaranteed.
    pub risk: Option<String>,
    /// The links of the paths that it was booked on and has lost, until its promise is whole again.
    #[serde(skip_serializing_if = "is_default")]
    pub lost_links: BTreeSet<Name>,
    /// When a transfer that is at risk can finish.
    pub estimate: Option<Time>,
    pub late: bool,
    /// Set at admission.
    pub quote: Option<Quote>,
    pub refusal: Option<Refusal>,
    pub error: Option<Failure>,
    /// Why an agent will not take the grant.
    pub grant_refusal: Option<String>,
    /// The endpoint whose agent is away.
    pub waiting_for: Option<Name>,
    /// Why an agent is waiting for its storage.
    #[serde(skip_serializing_if = "is_default")]
    pub blocked: Option<String>,
    /// Which transfer has to end before it can begin, in words.
    #[serde(skip_serializing_if = "is_default")]
    pub behind: Option<String>,
    /// The endpoint whose agent has stopped reporting, which explains why its peer hears nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub silent: Option<Name>,
    /// Why its agents have not met. They go on trying.
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: Option<String>,
    /// When its next attempt begins after too many were interrupted, and that in words.
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<(Time, String)>,
    /// An agent has been away so long that its spare rate has lapsed.
    pub unattended: bool,
    /// What the first complete scan found.
    pub first_scan: Option<Scan>,
    /// Whether this attempt's totals are known.
    pub scanned: bool,
    /// This attempt's.
    #[serde(skip_serializing_if = "is_default")]
    pub tally: Tally,
    /// The bytes and files that were left to copy when that was last known.
    pub remaining: Option<(u64, u64)>,
    /// The bytes and files that earlier attempts copied: as last reported, and after the scan, as it has found.
    pub carried: (u64, u64),
    /// What earlier attempts received in vain.
    #[serde(skip_serializing_if = "is_default")]
    pub resent_bytes: u64,
    pub rate: Rate,
    /// When the rate was last measured, and the bytes received by then.
    pub rate_sample: Option<(Time, u64)>,
    pub limited_by: Option<Limit>,
    pub longest_stall_us: u64,
    pub rebooked_at: Option<Time>,
    /// Since when a gateway has been what holds the transfer back.
    pub slow_since: Option<Time>,
    /// The IP-level rate that such a gateway has been seen to manage, and which part of it is the cause.
    pub ceiling: Option<(Rate, Limit)>,
    /// Since when a leg has had less than its booking on paths that work.
    pub short_since: Option<Time>,
    /// Until when a leg counts as busy, and may burst.
    pub busy_until: Option<Time>,
    /// A path on which a leg's agents cannot reach each other counts as down.
    pub met: bool,
    /// An endpoint of a leg whose agent is away. Unlike `waiting_for`, this changes no rate.
    #[serde(skip_serializing_if = "is_default")]
    pub absent: Option<Name>,
    /// What a leg's source and destination say of its duties.
    #[serde(skip_serializing_if = "is_default")]
    pub duties: [Vec<DutyReport>; 2],
    /// Why a reservation is not carrying this transfer now.
    #[serde(skip_serializing_if = "is_default")]
    pub hold_up: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scan {
    pub found: u64,
    pub needed_bytes: u64,
}

impl Task {
    pub fn new(
        id: Uuid,
        (tenant, by_operator): (TenantRef, bool),
        [source, destination]: [End; 2],
        kind: Kind,
        rng: &mut impl Rng,
        now: Time,
    ) -> Self {
        Self {
            id,
            tenant,
            by_operator,
            created_at: now,
            source,
            destination,
            kind,
            status: Status::default(),
            booking: Booking::default(),
            allocations: Vec::new(),
            pairing: Pairing::new(rng, now),
            duties: Vec::new(),
            meter: Meter::default(),
            settings_revision: 0,
            sequence: 0,
            events: Vec::new(),
        }
    }

    pub fn transfer(&self) -> Option<&TransferSpec> {
        if let Kind::Transfer(spec) = &self.kind { Some(spec) } else { None }
    }

    /// It only compares checksums, and so is never admitted.
    pub fn verifies(&self) -> bool {
        self.transfer().is_some_and(|spec| spec.verify)
    }

    /// It can send nothing, for a reason that is not the network's.
    pub fn is_stalled(&self) -> bool {
        self.status.waiting_for.is_some() || self.obstacle().is_some()
    }

    /// Such a reason, other than an agent that is away.
    fn obstacle(&self) -> Option<&String> {
        let Status { behind, blocked, retry, .. } = &self.status;
        behind.as_ref().or(blocked.as_ref()).or(retry.as_ref().map(|(_, cause)| cause))
    }

    pub fn leg(&self) -> Option<&LegSpec> {
        if let Kind::Leg(spec) = &self.kind { Some(spec) } else { None }
    }

    pub fn label(&self) -> String {
        format!("{} - {}", self.source.name, self.destination.name)
    }

    /// It carries nothing before this.
    pub fn start(&self) -> Time {
        self.leg().map(|leg| leg.start).or(self.transfer().and_then(|spec| spec.start)).unwrap_or(Time::UNIX_EPOCH)
    }

    pub fn lead(&self, settings: &Settings) -> TimeDelta {
        settings.lead(self.allocations.iter().map(|allocation| &allocation.route))
    }

    /// Until then it has only a booking, and the reconciler need not look at it.
    pub fn wakes_at(&self, settings: &Settings) -> Time {
        let holds = self.allocations.iter().any(|allocation| !allocation.held().is_zero());
        if holds || self.is_final() { Time::UNIX_EPOCH } else { self.start() - self.lead(settings) - PREPARE }
    }

    /// It has been promised bandwidth of its own.
    pub fn was_booked(&self) -> bool {
        (self.status.quote.is_some() && self.on_reservation().is_none()) || self.leg().is_some()
    }

    /// The same, and it has not ended.
    pub fn is_booked(&self) -> bool {
        !self.is_final() && self.was_booked()
    }

    pub fn deadline(&self) -> Option<Time> {
        self.transfer()?.deadline
    }

    pub fn is_final(&self) -> bool {
        self.status.state.is_final()
    }

    /// Whether the reconciler still has work here.
    pub fn is_live(&self) -> bool {
        !self.is_final()
            || self.pairing.issued.is_some()
            || self.allocations.iter().any(|allocation| !allocation.held().is_zero())
    }

    pub fn next_version(&mut self, epoch: u64) -> Version {
        self.sequence += 1;
        Version { epoch, sequence: self.sequence }
    }

    /// Operators see events too, so a message never holds a file's name.
    pub fn note(&mut self, kind: EventKind, message: impl Into<String>, now: Time) {
        self.events.push(Event { id: 0, at: now, kind, state: self.status.state, message: message.into() });
    }

    /// The one place where the state changes. A final state stays.
    pub fn enter(&mut self, state: State, message: impl Into<String>, now: Time) {
        if self.is_final() || state == self.status.state {
            return;
        }
        self.status.state = state;
        if state.is_final() {
            self.status.finished_at = Some(now);
            self.status.late |= self.status.quote.is_some() && self.deadline().is_some_and(|deadline| now > deadline);
            (self.status.risk, self.status.rate, self.status.limited_by) = (None, Rate::ZERO, None);
        }
        self.note(EventKind::StateChanged, message, now);
    }

    pub fn refuse(&mut self, refusal: Refusal, now: Time) {
        self.enter(State::Refused, refusal.detail.clone(), now);
        self.status.refusal = Some(refusal);
    }

    pub fn fail(&mut self, failure: Failure, now: Time) {
        if !self.is_final() {
            self.enter(State::Failed, view::without_names(&failure).detail, now);
            self.status.error = Some(failure);
        }
    }
}
