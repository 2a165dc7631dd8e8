//! The work between two endpoints: a transfer or one of its hops, a checkup, or one leg of a reservation.

use std::collections::{BTreeMap, BTreeSet};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, RootedPath, Time};
use uuid::Uuid;

use crate::{
    Allocation, Constraint, CopyOptions, End, Failure, Money, Pairing, Price, Refusal, Segment, ServiceGrant, State,
    Tenant, Volume, is_default,
};

words! {
    Limit { Grant, Path, SourceDisk, DestinationDisk, Cpu }
    Check { Reachability, Delay, Mtu, Buffers, Clock, Rdma, LockedMemory, Routing }
    Verdict { Ok, Warning, Failed }
}

#[derive(Serialize, Deserialize)]
pub struct Task {
    pub id: Uuid,
    pub tenant: Tenant,
    pub by_operator: bool,
    pub created_at: Time,
    pub source: End,
    pub destination: End,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_destinations: Vec<End>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<End>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    pub kind: Kind,
    pub status: Status,
    pub booking: Vec<Segment>,
    pub allocations: Vec<Allocation>,
    pub pairing: Pairing,
    #[serde(rename = "duties", default, skip_serializing_if = "Vec::is_empty")]
    pub services: Vec<ServiceGrant>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub meter: Meter,
    pub settings_revision: i64,
    pub sequence: u64,
}

#[derive(Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Kind {
    Transfer(Box<TransferSpec>),
    Leg(LegSpec),
    Hop,
    Checkup { findings: Vec<Finding> },
}

#[derive(Serialize, Deserialize)]
pub struct TransferSpec {
    pub from: RootedPath,
    pub to: RootedPath,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub other_paths: Vec<RootedPath>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub part_of: Option<Uuid>,
    pub start: Option<Time>,
    pub schedule: Option<Uuid>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ride: Option<OnReservation>,
    pub deadline: Option<Time>,
    pub max_rate: Option<Rate>,
    pub stated_bytes: Option<u64>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub stated_files: Option<u64>,
    pub dry_run: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: CopyOptions,
    #[serde(default, skip_serializing_if = "is_default")]
    pub file_list: Option<Uuid>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct OnReservation {
    pub reservation: Uuid,
    pub carrier: Uuid,
}

#[derive(Serialize, Deserialize)]
pub struct LegSpec {
    pub rate: Rate,
    pub burst: Option<Rate>,
    pub start: Time,
    pub end: Time,
    pub max_rtt_us: Option<u64>,
    pub protect: bool,
    pub prefixes: Option<[Vec<IpNet>; 2]>,
    pub dscp: Option<u8>,
}

#[derive(Serialize, Deserialize)]
pub struct Finding {
    pub check: Check,
    pub verdict: Verdict,
    pub subject: String,
    pub detail: String,
    pub fix: Option<String>,
}

/// The fields of every kind of task, side by side. Those of other kinds keep their defaults.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Status {
    pub state: State,
    pub finished_at: Option<Time>,
    pub held_back: bool,
    pub risk: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub lost_links: BTreeSet<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub former_links: BTreeSet<Name>,
    pub estimate: Option<Time>,
    pub late: bool,
    pub quote: Option<Quote>,
    pub refusal: Option<Refusal>,
    pub error: Option<Failure>,
    pub grant_refusal: Option<String>,
    pub waiting_for: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub blocked: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub behind: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub silent: Option<Name>,
    #[serde(skip_serializing_if = "is_default")]
    pub unreachable: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub retry: Option<(Time, String)>,
    pub unattended: bool,
    pub first_scan: Option<Scan>,
    pub scanned: bool,
    #[serde(rename = "tally", skip_serializing_if = "is_default")]
    pub stats: CopyStats,
    pub remaining: Option<(u64, u64)>,
    pub carried: (u64, u64),
    #[serde(skip_serializing_if = "is_default")]
    pub carried_savings: Savings,
    #[serde(skip_serializing_if = "is_default")]
    pub resent_bytes: u64,
    pub rate: Rate,
    pub rate_sample: Option<(Time, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub saving: (Rate, u64),
    pub limited_by: Option<Limit>,
    pub longest_stall_us: u64,
    pub rebooked_at: Option<Time>,
    pub slow_since: Option<Time>,
    pub ceiling: Option<(Rate, Limit)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopwatch: Option<Stopwatch>,
    #[serde(skip_serializing_if = "is_default")]
    pub grant_limit: Option<Constraint>,
    pub short_since: Option<Time>,
    pub busy_until: Option<Time>,
    pub met: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub absent: Option<Name>,
    #[serde(rename = "duties", skip_serializing_if = "is_default")]
    pub services: [Vec<ServiceReport>; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub hold_up: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Quote {
    pub guaranteed_finish: Option<Time>,
    pub earliest_finish: Option<Time>,
    pub peak_rate_bps: Rate,
    pub profile: Vec<RateStep>,
    pub price: Option<Price>,
    pub assumptions: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Constraint>,
}

#[derive(Serialize, Deserialize)]
pub struct Stopwatch {
    pub since: Time,
    pub done_before: Volume,
    #[serde(default, skip_serializing_if = "is_default")]
    pub saved_before: Savings,
    pub granted: (Time, Rate),
    pub granted_bits: u64,
    pub sharers: u32,
    pub votes: [u32; 4],
}

#[derive(Serialize, Deserialize)]
pub struct RateStep {
    pub start: Time,
    pub end: Time,
    pub rate_bps: Rate,
}

#[derive(Serialize, Deserialize)]
pub struct Scan {
    pub found: u64,
    pub needed_bytes: u64,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyStats {
    pub files: FileCounts,
    pub listed: u64,
    pub needed_files: u64,
    pub needed_bytes: u64,
    pub received_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub savings: Savings,
    #[serde(skip_serializing_if = "is_default")]
    pub needed_hole_bytes: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub received_hole_bytes: u64,
    pub discarded_bytes: u64,
    pub space_bytes: (u64, u64),
    pub to_delete: u64,
    pub deleted: u64,
    pub problems: Vec<FileProblem>,
    pub listing_digest: Option<String>,
    pub blocked: Option<String>,
    pub not_kept: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub needs: Option<Needs>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct Savings {
    pub compression_bytes: u64,
    pub delta_bytes: u64,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub struct FileCounts {
    pub found: u64,
    pub copied: u64,
    pub unchanged: u64,
    pub skipped: u64,
    pub failed: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct FileProblem {
    pub path: String,
    pub skipped: bool,
    pub reason: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceReport {
    pub service: Uuid,
    pub error: Option<Failure>,
    pub connections: u32,
    pub trouble: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub certificate: Option<String>,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    #[serde(skip_serializing_if = "is_default")]
    pub price: Option<Money>,
    #[serde(skip_serializing_if = "is_default")]
    pub spans: [Option<Span>; 2],
    #[serde(skip_serializing_if = "is_default")]
    pub delivered: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub room: u64,
    #[serde(skip_serializing_if = "is_default")]
    pub counts: [u64; 2],
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub since: Time,
    pub until: Time,
    pub rate: Rate,
    pub per_gbps_hour: Option<Money>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Needs {
    pub digest: u32,
    pub listed_items: u64,
    pub listed_bytes: u64,
    pub listed_bytes_left: u64,
}
