//! Transfers as the API takes and shows them.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{
    EndpointRef, Name, Rate, RootedPath, Time,
    access::{Role, Scope},
    controller::Steering,
    files::{FileKind, Outcome},
    options::CopyOptions,
    problem::Failure,
    quote::{Quote, Refusal},
    reservation::Purpose,
    service::{ServiceKind, ServiceState},
    task::TaskKind,
    webhook::DeliveryState,
};

/// How many files a transfer lists by name as failed or skipped. All of them are counted.
pub const MAX_LISTED_PROBLEMS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Location {
    pub endpoint: EndpointRef,
    pub path: RootedPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTransfer {
    /// A directory, whose contents are copied, or one file.
    pub source: Location,
    /// A directory, created if it is missing.
    pub destination: Location,
    /// Books it now, and starts it no sooner than this. It needs `size_bytes`.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    /// At most 366 days ahead. Give this, `within_s` or neither.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    /// The deadline, in seconds from submission, or from `start` if that is given.
    pub within_s: Option<u64>,
    pub max_rate_bps: Option<Rate>,
    /// The volume, if known. The transfer is then admitted or refused at once, before the scan.
    pub size_bytes: Option<u64>,
    /// Sends it within this reservation's rate, between one of its pairs, and books nothing more.
    pub reservation_id: Option<Uuid>,
    /// Scan and quote, but book nothing and write nothing.
    #[serde(default)]
    pub dry_run: bool,
    /// Copy nothing: read every file at both ends, and count those that differ as failed.
    #[serde(default)]
    pub verify: bool,
    #[serde(default)]
    pub options: CopyOptions,
    /// Only these paths below the source. A directory brings all that is in it.
    pub files: Option<Vec<String>>,
}

impl NewTransfer {
    /// With no terms and no options.
    pub fn new(source: Location, destination: Location) -> Self {
        Self {
            source,
            destination,
            start: None,
            deadline: None,
            within_s: None,
            max_rate_bps: None,
            reservation_id: None,
            size_bytes: None,
            dry_run: false,
            verify: false,
            options: CopyOptions::default(),
            files: None,
        }
    }
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TransferChange {
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    /// The deadline, in seconds from now, or from the start if that is still to come.
    pub within_s: Option<u64>,
    /// 0 lifts the limit.
    pub max_rate_bps: Option<Rate>,
}

/// Gives an enum's variants their names in the API.
macro_rules! display_as_json {
    ($($type:ty),*) => {$(
        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(serde_json::json!(self).as_str().unwrap_or_default())
            }
        }
    )*};
}
display_as_json!(State, PathState, Limit, Enforcer, EventKind, TaskKind, Purpose, ServiceKind, ServiceState);
display_as_json!(FileKind, Outcome, Transport, Role, Scope, DeliveryState);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// The agents are comparing listings.
    #[default]
    Scanning,
    /// Admitted, and waiting for bandwidth.
    Scheduled,
    Running,
    /// On request, or because an agent or its storage is away, or the destination is full. Progress is kept.
    Paused,
    Succeeded,
    /// Finished, but some files failed.
    Partial,
    Failed,
    Refused,
    Cancelled,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Scanning | Self::Scheduled | Self::Running | Self::Paused)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub id: Uuid,
    pub tenant: Name,
    pub state: State,
    /// The deadline can no longer be guaranteed. `notice` says why.
    pub at_risk: bool,
    /// The deadline passed before the transfer ended.
    pub late: bool,
    pub dry_run: bool,
    /// It only compares checksums.
    #[serde(default)]
    pub verify: bool,
    /// Null wherever the paths are.
    pub options: Option<CopyOptions>,
    /// It was submitted with `files`.
    #[serde(default)]
    pub has_file_list: bool,
    /// How many pairs of agents share the work.
    #[serde(default)]
    pub pair_count: u8,
    pub source: Place,
    pub destination: Place,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    /// The schedule of which it is a run.
    pub schedule_id: Option<Uuid>,
    /// The reservation that carries it. It then has no paths of its own.
    pub reservation_id: Option<Uuid>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub deadline: Option<Time>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Time>,
    pub max_rate_bps: Option<Rate>,
    /// What has to be copied. Null until it is known.
    pub size_bytes: Option<u64>,
    pub transferred_bytes: u64,
    /// What had arrived and was sent again, after a crash or because its file changed.
    #[serde(default)]
    pub resent_bytes: u64,
    pub files: FileCounts,
    /// How many files the scan found missing or different.
    #[serde(default)]
    pub files_to_copy: u64,
    /// How many files and directories it found to delete.
    #[serde(default)]
    pub files_to_delete: u64,
    #[serde(default)]
    pub files_deleted: u64,
    /// File bytes arriving now.
    pub rate_bps: Rate,
    pub limited_by: Option<Limit>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub estimated_finish: Option<Time>,
    /// The longest that in-order delivery has waited while later data had arrived.
    pub longest_stall_us: u64,
    /// What is holding the transfer up, if anything.
    pub notice: Option<String>,
    /// Present once admitted.
    pub quote: Option<Quote>,
    pub refusal: Option<Refusal>,
    pub error: Option<Failure>,
    /// The first 100 files that failed or were skipped.
    pub problems: Vec<FileProblem>,
    pub paths: Vec<TransferPath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Place {
    /// The endpoint's tenant, if the place is in that tenant's inbox.
    #[serde(default)]
    pub tenant: Option<Name>,
    pub endpoint: Name,
    /// Null for an operator, unless an operator submitted the transfer.
    pub path: Option<RootedPath>,
}

/// Everything but directories, plus directories that failed. At the end, `found` is the sum of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileCounts {
    pub found: u64,
    /// Verified and durable under their final names.
    pub copied: u64,
    /// Already there, as far as the comparison goes.
    pub unchanged: u64,
    /// Devices, sockets and FIFOs, files that are too young, and those that may not be overwritten.
    pub skipped: u64,
    pub failed: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct FileProblem {
    /// Below the transfer's directory. Control characters and bytes that are not UTF-8 are spelt out.
    pub path: String,
    pub skipped: bool,
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TransferPath {
    pub allocation_id: Uuid,
    /// Which of the transfer's pairs of agents uses it, from 0.
    #[serde(default)]
    pub pair: u8,
    pub links: Vec<Name>,
    pub enforced_by: Enforcer,
    pub controllers: Vec<Name>,
    pub steering: Option<Steering>,
    /// What the agents may send now.
    pub granted_bps: Rate,
    /// What no other task can have until its release is confirmed.
    pub held_bps: Rate,
    pub delivered_bytes: u64,
    /// The last refusal or error from a controller, until a later call is confirmed.
    pub controller_error: Option<String>,
    #[serde(flatten)]
    pub health: PathHealth,
}

/// Who keeps other traffic out of a booking.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enforcer {
    /// Every link has a controller.
    Controller,
    /// On some link, only the agents' own pacing.
    Agents,
    /// Nobody: a link is shared.
    None,
}

/// A path as the sending agent measures it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct PathHealth {
    pub state: PathState,
    /// IP-level bits being acknowledged.
    pub rate_bps: Rate,
    /// Set while congestion holds the path below its grant.
    pub usable_bps: Option<Rate>,
    pub rtt_us: Option<u64>,
    /// The share of recent packets that were lost, from 0 to 1.
    pub loss: f64,
    /// The largest IP packet known to pass.
    pub mtu_bytes: Option<u16>,
    pub lanes: u32,
    /// Whether dialling out from this end has worked.
    pub dialled: bool,
    pub sent_packets: u64,
    pub lost_packets: u64,
    /// What carries the path's data.
    #[serde(default)]
    pub transport: Transport,
    /// Why RDMA is not in use.
    #[serde(default)]
    pub transport_note: Option<String>,
    /// Present while RDMA is in use.
    #[serde(default)]
    pub rdma: Option<RdmaHealth>,
}

impl PathHealth {
    /// Why a path that may use only RDMA does not have it.
    pub fn missing_rdma(&self) -> Option<&str> {
        self.transport_note.as_deref().filter(|_| self.transport == Transport::Rdma)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Transport {
    #[default]
    Quic,
    Rdma,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct RdmaHealth {
    pub queue_pairs: u32,
    /// False only where both agents run with `--rdma-plaintext` for every link of the path.
    pub encrypted: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum PathState {
    #[default]
    Connecting,
    Up,
    /// Heavy loss, or far less capacity than granted.
    Degraded,
    /// Answering again, but left unused for a while because it failed.
    Recovering,
    Down,
}

/// What keeps a running transfer from going faster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Grant,
    Path,
    SourceDisk,
    DestinationDisk,
    Cpu,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Event {
    /// Rises within a task. Pass it as `Last-Event-ID` to resume.
    pub id: u64,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    pub kind: EventKind,
    /// The task's state after the event.
    pub state: State,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum EventKind {
    Submitted,
    Scanned,
    Admitted,
    StateChanged,
    RateChanged,
    Released,
    PathChanged,
    ControllerRefused,
    ControllerFailed,
    GrantRefused,
    Restarted,
    AtRisk,
    OnTrack,
    Late,
    /// Its terms were changed on request.
    Changed,
    /// A change to the network moved its booking, and the promise holds.
    Replanned,
    /// A forward, share or route has been added, or has changed its state.
    ServiceChanged,
    /// A reservation is about to end, and its forwards, shares and routes with it.
    EndingSoon,
    RunStarted,
    RunSkipped,
    RunRefused,
    RunLate,
    RunFailed,
    RunSucceeded,
    #[serde(other)]
    Other,
}
