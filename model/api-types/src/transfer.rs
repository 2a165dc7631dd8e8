//! Transfers as the API takes and shows them.

use serde::{Deserialize, Serialize};
use spanlease_model::{
    EndpointRef, Name, Rate, RootedPath, Time,
    controller::{Enforcer, Steering},
    labels::Labels,
    options::CopyOptions,
    path_health::PathHealth,
    problem::Failure,
    progress::{FileCounts, FileProblem, Limit, Savings},
    refusal::{Constraint, Refusal},
};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{quote::Quote, state::State, tree::Tree};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Location {
    pub endpoint: EndpointRef,
    pub path: RootedPath,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewTransfer {
    /// A directory, whose contents are copied, one file, or a range of them such as `/set/shard-{000..123}.tar`.
    pub source: Location,
    /// A directory, created if it is missing. Give this or `destinations`.
    pub destination: Option<Location>,
    /// Up to 32 such directories, each at another endpoint. They pass the data on to each other.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub destinations: Vec<Location>,
    /// Up to 8 more endpoints of the tenant's own, which may pass the data on. They store none of it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub via: Vec<EndpointRef>,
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
    /// With `size_bytes`, how many files that is. Without it, one is assumed for every 16 MB.
    pub file_count: Option<u64>,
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
    /// Up to 16, such as `{"team": "vision"}`. Lists filter by them, and operators see them.
    #[serde(default, skip_serializing_if = "Labels::is_empty")]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,
}

impl NewTransfer {
    /// With no terms and no options.
    pub fn new(source: Location, destinations: Vec<Location>) -> Self {
        Self {
            source,
            destination: None,
            destinations,
            via: Vec::new(),
            start: None,
            deadline: None,
            within_s: None,
            max_rate_bps: None,
            reservation_id: None,
            size_bytes: None,
            file_count: None,
            dry_run: false,
            verify: false,
            options: CopyOptions::default(),
            files: None,
            labels: Labels::new(),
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Transfer {
    pub id: Uuid,
    pub tenant: Name,
    pub state: State,
    /// The deadline can no longer be guaranteed. `notice` says why.
    pub at_risk: bool,
    /// The deadline passed before the transfer ended.
    pub late: bool,
    /// It is paused on request, and so can be resumed.
    #[serde(default)]
    pub paused_on_request: bool,
    #[serde(default)]
    #[schema(value_type = BTreeMap<String, String>)]
    pub labels: Labels,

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
    /// The first, if there are several.
    pub destination: Place,
    /// Each destination of a transfer that goes along trees. Its own sizes, files and rate are then their sums.
    #[serde(default)]
    pub destinations: Vec<Branch>,
    /// The relays that were named.
    #[serde(default)]
    pub via: Vec<Name>,
    /// Each carries a part of the data to all destinations that have not ended. `paths` keeps what each hop has carried.
    #[serde(default)]
    pub trees: Vec<Tree>,
    /// It is one destination's part of this transfer, and has no paths of its own.
    #[serde(default)]
    pub part_of: Option<Uuid>,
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
    /// The part of `transferred_bytes` that has crossed the WAN, which is what usage counts.
    #[serde(default)]
    pub wan_bytes: u64,
    /// The rest of it.
    #[serde(default)]
    pub savings: Savings,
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
    /// The same in words.
    #[serde(default)]
    pub rate_limit: Option<Constraint>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub estimated_finish: Option<Time>,
    /// The longest that in-order delivery has waited while later data had arrived.
    pub longest_stall_us: u64,
    /// What is holding the transfer up, if anything.
    pub notice: Option<String>,
    /// What may not be as it was meant, such as a filter that selects nothing.
    #[serde(default)]
    pub warnings: Vec<String>,
    /// Present once admitted.
    pub quote: Option<Quote>,
    pub refusal: Option<Refusal>,
    pub error: Option<Failure>,
    /// The first 100 files that failed or were skipped.
    pub problems: Vec<FileProblem>,
    pub paths: Vec<TransferPath>,
}

/// One destination's part of a transfer.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Branch {
    /// Under this id it is a transfer of its own, with its events and its report, and can be paused or cancelled.
    pub id: Uuid,
    #[serde(flatten)]
    pub place: Place,
    pub state: State,
    /// What it lacks. Null until that is known.
    pub size_bytes: Option<u64>,
    pub transferred_bytes: u64,
    pub wan_bytes: u64,
    pub files: FileCounts,
    pub rate_bps: Rate,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub finished_at: Option<Time>,
    /// What is holding it up, or why it has failed.
    pub notice: Option<String>,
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

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TransferPath {
    pub allocation_id: Uuid,
    /// Which of the transfer's pairs of agents uses it, from 0.
    #[serde(default)]
    pub pair: u8,
    /// For a transfer that goes along trees, the endpoints of its hop.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<EndpointRef>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub to: Option<EndpointRef>,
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

impl Place {
    pub fn endpoint_ref(&self) -> EndpointRef {
        EndpointRef { tenant: self.tenant.clone(), name: self.endpoint.clone() }
    }
}

impl Transfer {
    /// Those of all its destinations.
    pub fn places(&self) -> Vec<&Place> {
        if self.destinations.is_empty() {
            vec![&self.destination]
        } else {
            self.destinations.iter().map(|it| &it.place).collect()
        }
    }

    /// In one line, why it has not done all that was asked.
    pub fn cause(&self) -> Option<String> {
        let first =
            self.problems.iter().find(|it| !it.skipped).map(|it| format!(", such as {}: {}", it.path, it.reason));
        let FileCounts { failed, found, .. } = self.files;
        let files = (failed > 0).then(|| format!("{failed} of {found} files failed{}", first.unwrap_or_default()));
        self.refusal
            .as_ref()
            .map(|it| it.detail.clone())
            .or(self.error.as_ref().map(|it| it.detail.clone()))
            .or(self.shortfall())
            .or(files)
    }

    /// Which of several destinations have ended without all that was asked.
    pub fn shortfall(&self) -> Option<String> {
        let short = self
            .destinations
            .iter()
            .filter(|it| matches!(it.state, State::Partial | State::Failed | State::Refused | State::Cancelled));
        let names = Vec::from_iter(short.map(|it| it.place.endpoint_ref().to_string()));
        let (count, all) = (names.len(), self.destinations.len());
        (count > 0 && all > 1 && self.state != State::Cancelled)
            .then(|| format!("{count} of {all} destinations did not succeed: {}", names.join(", ")))
    }
}
