//! Parts that several kinds of record have: owners, endpoints, options, prices and outcomes.

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, RootedPath, Time};
use uuid::Uuid;

use crate::is_default;

words! {
    #[derive(Default)]
    State { #[default] Scanning, Scheduled, Running, Paused, Succeeded, Partial, Failed, Refused, Cancelled }
    #[derive(Default)]
    Permission { #[default] Add, Replace, Delete }
    #[derive(Default)]
    Compare { Existence, Size, #[default] SizeAndTime, Checksum }
    #[derive(Default)]
    Overwrite { #[default] Always, UnlessNewer, Never }
    #[derive(Default)]
    Links { #[default] Keep, Outside, Follow }
    #[derive(Default)]
    AutoOrOff { #[default] Auto, Off }
    Code {
        InvalidRequest, Unauthenticated, Forbidden, NotFound, MethodNotAllowed, AlreadyExists, InUse,
        IdempotencyMismatch, PreconditionFailed, TooLarge, LimitReached, EndpointOffline, NoCapacity, WrongState,
        Unreachable, NoSpace, StorageError, Unavailable, #[serde(other)] Internal,
    }
}

#[derive(Serialize, Deserialize)]
pub struct Tenant {
    pub id: Uuid,
    pub name: Name,
    pub number: u32,
}

#[derive(Serialize, Deserialize)]
pub struct End {
    pub endpoint: Uuid,
    pub name: Name,
    pub site: Name,
    #[serde(default, skip_serializing_if = "is_default")]
    pub host: Option<Name>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub allowed: Permission,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyOptions {
    pub compare: Compare,
    pub overwrite: Overwrite,
    pub filters: Vec<Filter>,
    pub files_from: Option<RootedPath>,
    pub min_age_s: Option<u64>,
    pub delete: bool,
    pub max_delete: Option<u64>,
    pub allow_empty_source: bool,
    pub atomic: bool,
    pub owner: bool,
    pub acls: bool,
    pub xattrs: bool,
    pub max_pairs: Option<u8>,
    #[serde(skip_serializing_if = "is_default")]
    pub replace: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub keep: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    pub latest: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub markers: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub links: Links,
    #[serde(skip_serializing_if = "is_default")]
    pub chmod: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub chown: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub compress: AutoOrOff,
    #[serde(skip_serializing_if = "is_default")]
    pub delta: AutoOrOff,
    #[serde(skip_serializing_if = "is_default")]
    pub base: Option<RootedPath>,
    #[serde(skip_serializing_if = "is_default")]
    pub source_base: Option<RootedPath>,
}

#[derive(PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Filter {
    Include(String),
    Exclude(String),
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Money {
    pub amount: Decimal,
    pub currency: String,
}

#[derive(Serialize, Deserialize)]
pub struct Price {
    pub amount: Decimal,
    pub currency: String,
    pub tariff: Name,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Refusal {
    pub detail: String,
    pub bottlenecks: Vec<String>,
    pub earliest_deadline: Option<Time>,
    pub earliest_within_s: Option<u64>,
    pub alternatives: Vec<Alternative>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub limits: Vec<Constraint>,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Constraint {
    pub what: String,
    pub source: String,
    pub remedy: String,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Volume {
    pub bytes: u64,
    pub files: u64,
    pub hole_bytes: u64,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Alternative {
    pub description: String,
    pub change: serde_json::Value,
}

#[derive(PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub code: Code,
    pub detail: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub field: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub refusal: Option<Box<Refusal>>,
}
