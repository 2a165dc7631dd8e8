//! Messages on the WebSocket that each agent opens to the broker.
//!
//! Each message states a whole current condition, so after a lost connection either side just says it again.
//! Unknown fields and unknown message types are ignored.

use serde::{Deserialize, Serialize};
use spanlease_model::{
    RootedPath, Secret, Time,
    capacity::{Resources, SelfTest},
    controller::Version,
    enrolment::GrantKey,
    gateway::Hello,
    path_health::PathHealth,
    problem::Failure,
    progress::{FileCounts, FileProblem, Limit, Savings},
};
use uuid::Uuid;

pub const PROTOCOL: u32 = 7;

/// The largest message, in bytes.
pub const MAX_MESSAGE: usize = 8 << 20;

/// Both sides send something at least this often, and hang up after three times as long a silence.
pub const KEEP_ALIVE: std::time::Duration = std::time::Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToBroker {
    /// Always first.
    Hello {
        #[serde(flatten)]
        hello: Box<Hello>,
        /// An agent that lacks them must still be told that it is too old.
        #[serde(default)]
        resources: Resources,
    },
    Statuses {
        statuses: Vec<GrantStatus>,
        /// The broker should act on them at once.
        urgent: bool,
    },
    /// Answers [`ToAgent::Measure`].
    Measured { figures: SelfTest },
    /// Answers [`ToAgent::Ping`], and lets the broker compare clocks.
    Pong { sent_at: Time, clock: Time },
    /// Answers [`ToAgent::Ask`] with a page.
    Answer { id: Uuid, answer: Result<serde_json::Value, Failure> },
    /// Answers [`ToAgent::Keys`] with the newest key's id, once all of it is on disk.
    KeysStored { kid: String },
    /// The transfers for which this agent keeps staging, and which it is not working on.
    Staged { tasks: Vec<Uuid> },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum ToAgent {
    /// Every grant that the agent holds. Work under any other stops.
    Holds {
        grants: Vec<Uuid>,
    },
    /// Those that are new or have changed.
    Grants {
        grants: Vec<SignedGrant>,
    },
    /// How often to report on a grant, unless something happens that matters. A busier broker asks for fewer reports.
    Pace {
        every_ms: u32,
    },
    /// Asks for a self-test.
    Measure,
    Ping {
        sent_at: Time,
    },
    Ask {
        id: Uuid,
        query: Query,
    },
    /// The keys to obey from now on, the newest last, and the agent's token under that one.
    Keys {
        grant_keys: Vec<GrantKey>,
        token: Secret,
    },
    /// Answers [`ToBroker::Staged`] with those that have ended, whose staging can go.
    Ended {
        tasks: Vec<Uuid>,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct SignedGrant {
    pub id: Uuid,
    /// Absent once the grant is withdrawn, until the agent has answered [`GrantStatus::Stopped`].
    pub token: Option<Secret>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum GrantStatus {
    Report(Box<Report>),
    /// Nothing is being sent or written under this grant any more.
    Stopped {
        grant: Uuid,
    },
    GrantRefused {
        grant: Uuid,
        reason: String,
    },
}

impl GrantStatus {
    pub fn grant(&self) -> Uuid {
        match self {
            Self::Report(report) => report.grant,
            Self::Stopped { grant } | Self::GrantRefused { grant, .. } => *grant,
        }
    }
}

/// How one side's work under a grant stands.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub grant: Uuid,
    pub attempt: u32,
    /// The grant whose rates are in force.
    pub version: Version,
    pub stage: Stage,
    /// Kept by the destination, since only it knows what is safely stored.
    #[serde(rename = "tally")]
    pub stats: CopyStats,
    pub paths: Vec<PathReport>,
    pub limited_by: Option<Limit>,
    pub longest_stall_us: u64,
    /// Listening ports in the grant that another program holds.
    pub busy_ports: Vec<u16>,
    /// The services that have been started, or have failed to.
    #[serde(rename = "duties")]
    pub services: Vec<ServiceReport>,
    /// A reservation's traffic has lately had to wait for its rate.
    pub wants_more: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServiceReport {
    pub service: Uuid,
    /// Why it cannot be started. The agent keeps trying.
    pub error: Option<Failure>,
    pub connections: u32,
    /// Why the latest connection could not be made, or what a share leaves out.
    pub trouble: Option<String>,
    /// What the clients of a share with TLS are to trust, in PEM.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub certificate: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Stage {
    #[default]
    Scanning,
    /// The totals in the stats are final.
    Scanned,
    /// This pair's files are durable, and it waits for the other pairs.
    Stored,
    /// This destination cannot see what the other pairs' destinations have written.
    Unshared,
    /// All stats are final, and what they count as copied is durable.
    Finished,
    /// Another attempt may succeed.
    Interrupted(String),
    Failed(Failure),
}

/// Once its scan is done, an attempt's stats include what the attempts before it have stored.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CopyStats {
    pub files: FileCounts,
    /// How many files the source has listed, for all pairs.
    pub listed: u64,
    pub needed_files: u64,
    pub needed_bytes: u64,
    pub received_bytes: u64,
    /// The part of those that has not crossed the WAN.
    pub savings: Savings,
    /// The holes in the needed files, which take time to hash though they are not sent.
    pub needed_hole_bytes: u64,
    pub received_hole_bytes: u64,
    /// Received in this attempt and thrown away, because the file changed.
    pub discarded_bytes: u64,
    /// The free space that the copy needs at its fullest, and what the scan found free.
    pub space_bytes: (u64, u64),
    pub to_delete: u64,
    pub deleted: u64,
    pub problems: Vec<FileProblem>,
    /// Pairs whose sources saw the same tree, and divided it alike, have the same digest.
    pub listing_digest: Option<String>,
    /// Why this end waits for its storage, in words that name no file.
    pub blocked: Option<String>,
    /// What the destination's storage would not keep, in words that name no file.
    pub not_kept: Option<String>,
    /// What may not be as the user meant it, in words that name no file.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
    /// From the source of a branch, once its scan is done.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needs: Option<Needs>,
}

/// What one destination lacks, as far as it takes to tell how much of that it shares with the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Needs {
    /// The same for destinations that lack the same.
    pub digest: u32,
    pub listed_items: u64,
    /// Of all the files in the listing, and of those from the one that is being sent on.
    pub listed_bytes: u64,
    pub listed_bytes_left: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PathReport {
    pub allocation: Uuid,
    pub health: PathHealth,
    /// Stream bytes that arrived first over this path.
    pub delivered_bytes: u64,
}

impl Stage {
    /// Why its attempt has ended short.
    pub fn trouble(&self) -> Option<&str> {
        match self {
            Self::Interrupted(reason) | Self::Failed(Failure { detail: reason, .. }) => Some(reason),
            _ => None,
        }
    }
}

impl Report {
    /// Whether something has changed that the broker should act on at once.
    pub fn matters_since(&self, earlier: &Self) -> bool {
        let states = |report: &Self| report.paths.iter().map(|path| path.health.state).collect::<Vec<_>>();
        let services =
            |report: &Self| report.services.iter().map(|it| (it.service, it.error.is_some())).collect::<Vec<_>>();
        (self.attempt, &self.stage, &self.busy_ports, states(self))
            != (earlier.attempt, &earlier.stage, &earlier.busy_ports, states(earlier))
            || services(self) != services(earlier)
            || (self.wants_more && !earlier.wants_more)
            || self.stats.blocked != earlier.stats.blocked
    }
}

/// What the broker asks of an agent for a user. The answer is a page.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Query {
    pub target: QueryTarget,
    pub cursor: Option<String>,
    pub limit: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum QueryTarget {
    Directory {
        path: RootedPath,
        /// It is in an inbox, and is asked for by the guest.
        #[serde(default)]
        guest: bool,
    },
    Report {
        task: Uuid,
        pair: u8,
    },
    /// Its page has one item, which says what was done.
    Removal {
        path: RootedPath,
        guest: bool,
        dry_run: bool,
        max_delete: u64,
        /// Nobody waits for the answer after this, so nothing may be begun then.
        not_after: Time,
    },
}
