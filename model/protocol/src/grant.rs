//! The broker's signed permission for two agents to work together, and at what rates.
//!
//! Agents store their grants, so a field that is added after a release needs a default.

use std::net::SocketAddr;

use ipnet::IpNet;
use jsonwebtoken::{Algorithm, DecodingKey, Validation, errors::ErrorKind};
use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Rate, RootedPath, Time,
    controller::{Steering, Version},
    enrolment::GrantKey,
    options::{CopyOptions, Links},
    pin::Pin,
    problem::{Code, Failure},
    rates::{STANDBY_RATE, reverse_of},
};
use uuid::Uuid;

/// The `aud` claim of every grant, which keeps grants and API tokens apart.
pub const AUDIENCE: &str = "spanlease:grant:1";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Grant {
    pub aud: String,
    #[serde(with = "chrono::serde::ts_seconds")]
    pub exp: Time,
    /// Stays the same through renewals and attempts.
    pub id: Uuid,
    pub task: Uuid,
    /// Rises when the agents must start afresh. Lanes of different attempts do not connect.
    pub attempt: u32,
    #[serde(flatten)]
    pub version: Version,
    pub source: Party,
    pub destination: Party,
    pub work: Work,
    /// A cap on the sum of the forward rates.
    pub max_rate_bps: Option<Rate>,
    /// From this time each path has only its guarantee.
    pub spare_until: Time,
    pub paths: Vec<PathGrant>,
    /// What carries this work, which then has no paths: a reservation's grant for the same two agents, or a transfer.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub carrier: Option<Uuid>,
    /// Work that has a carrier has no rate to lower, and is told to hold still.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub paused: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Party {
    pub agent: Uuid,
    pub key: Pin,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Side {
    Source,
    Destination,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Work {
    Copy {
        from: RootedPath,
        to: RootedPath,
        /// Until this is set, the agents only compare listings.
        admitted: bool,
        terms: Box<CopyTerms>,
    },
    /// Bring up lanes and report on them.
    Probe,
    /// One hop of a transfer's trees. The parent is the grant's source.
    Relay { terms: Box<HopTerms> },
    /// One pair of a reservation.
    Live {
        #[serde(rename = "duties")]
        services: Vec<ServiceGrant>,
    },
}

/// What a hop carries. Each parcel of file bytes has a colour, and each tree has a range of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct HopTerms {
    pub transfer: Uuid,
    /// The destinations' own tasks, for those that reach the source over it.
    pub branches: Vec<Uuid>,
    /// Ranges, with both ends included. Each is of one tree.
    pub colours: Vec<(u16, u16)>,
    /// The same for parcels that are sent again, to a destination that has fallen behind.
    pub late_colours: Vec<(u16, u16)>,
    /// The part of the hop that those get while others wait too.
    pub late_percent: u8,
    /// Over all trees.
    pub rate_bps: Rate,
    /// How much may be on its way to one destination.
    pub window_bytes: u64,
    /// How much of what has passed a member keeps.
    pub cache_bytes: u64,
}

impl HopTerms {
    pub fn carries(&self, colour: u16, is_late: bool) -> bool {
        let ranges = if is_late { &self.late_colours } else { &self.colours };
        ranges.iter().any(|(first, last)| (first..=last).contains(&&colour))
    }
}

/// One pair's part in a forward, share or route.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceGrant {
    pub service: Uuid,
    #[serde(flatten)]
    pub terms: ServiceSpec,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum ServiceSpec {
    Forward {
        listener: Side,
        listen: SocketAddr,
        to: SocketAddr,
        /// Who may connect. With none, those within the listening agent's `--allow-net`.
        #[serde(default)]
        allow_from: Vec<IpNet>,
    },
    Share {
        listener: Side,
        listen: SocketAddr,
        path: RootedPath,
        /// Only a share from an earlier release lacks it, and is not served.
        token_digest: Option<String>,
        /// For S3 requests. A share from an earlier release lacks it, and takes none.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        masked_token: Option<String>,
        /// Asks for TLS on loopback too.
        #[serde(default)]
        tls: bool,
        #[serde(default)]
        links: Links,
    },
    Route {
        /// The source's, then the destination's.
        nets: [Vec<IpNet>; 2],
    },
    /// From a later release.
    #[serde(other)]
    Unknown,
}

/// What a pair of agents needs to know of a copy, beyond its paths.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CopyTerms {
    pub options: CopyOptions,
    pub dry_run: bool,
    pub verify: bool,
    /// The list of files, which the source fetches from the broker.
    pub file_list: Option<Uuid>,
    /// The time from which a minimum age is counted.
    pub began_at: Time,
    /// This pair's number, from 0, and how many other pairs share the work.
    pub pair: u8,
    pub other_pairs: u8,
    /// How many files an earlier attempt found, if one has finished its scan.
    pub found_before: Option<u64>,
    /// Set once every pair has stored its files, to how many of them failed. Pair 0 then ends the copy.
    pub all_stored: Option<u64>,
    /// The destination is another tenant's inbox.
    pub guest: bool,
    /// The host allows nothing that is there to be replaced, changed or deleted.
    #[serde(default)]
    pub add_only: bool,
    /// It is one destination's part of the transfer that `carrier` names, and goes over that one's hops.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_branch: bool,
}

/// Both agents listen as `steering` says, and both dial.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathGrant {
    pub allocation: Uuid,
    pub links: Vec<Name>,
    pub steering: Steering,
    /// As the topology has it.
    pub rtt_us: u64,
    /// The rates are only a cap over ordinary congestion control.
    pub shared: bool,
    /// The rates come from an allocation. Without one, packets may take another route.
    pub allocated: bool,
    pub forward_bps: Rate,
    pub reverse_bps: Rate,
    /// The part of the forward rate that outlasts `spare_until`.
    pub guaranteed_bps: Rate,
    pub guaranteed_until: Time,
    /// The guarantee holds in reverse too.
    pub symmetric: bool,
    /// Some link has a controller, so only what `steering` describes gets the path and its rate.
    pub controlled: bool,
    /// Those controllers give it to TCP as well as to UDP.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub tcp: bool,
    /// It stands in for the other paths, and adds nothing to their rate.
    pub backup: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum GrantError {
    #[error("the grant is not signed by this agent's broker")]
    Forged,
    #[error("the grant is not of a kind that this agent understands: {0}")]
    Unreadable(String),
    #[error("the grant expired at {expired}, and this gateway's clock says {now}")]
    Expired { expired: Time, now: Time },
    #[error("the grant is for other agents")]
    NotAddressed,
    #[error("the grant is older than the one in force")]
    Stale,
}

impl Grant {
    /// Checks the signature, the expiry, and that `holder` is one of the two parties.
    pub fn verify(token: &str, keys: &[GrantKey], holder: &Party, now: Time) -> Result<(Self, Side), GrantError> {
        let kid = jsonwebtoken::decode_header(token).map_err(|_| GrantError::Forged)?.kid;
        let key = keys.iter().find(|key| Some(&key.kid) == kid.as_ref()).ok_or(GrantError::Forged)?;
        let key = DecodingKey::from_ed_components(&key.x).map_err(|_| GrantError::Forged)?;
        let mut validation = Validation::new(Algorithm::EdDSA);
        validation.set_audience(&[AUDIENCE]);
        // Checked below against the caller's clock, without the library's minute of leeway.
        validation.validate_exp = false;
        let grant = jsonwebtoken::decode::<Self>(token, &key, &validation)
            .map_err(|error| match error.kind() {
                ErrorKind::Json(_) | ErrorKind::InvalidAudience => GrantError::Unreadable(error.to_string()),
                _ => GrantError::Forged,
            })?
            .claims;
        if grant.exp <= now {
            return Err(GrantError::Expired { expired: grant.exp, now });
        }
        let side = match holder {
            holder if *holder == grant.source => Side::Source,
            holder if *holder == grant.destination => Side::Destination,
            _ => return Err(GrantError::NotAddressed),
        };
        Ok((grant, side))
    }

    /// Whether it only makes an earlier one last longer.
    pub fn renews(&self, earlier: &Self) -> bool {
        let version = Version { sequence: earlier.version.sequence, ..self.version };
        *earlier == Self { exp: earlier.exp, spare_until: earlier.spare_until, version, ..self.clone() }
    }

    /// The paths, with the rates that still hold at `now`. An expired grant has none.
    pub fn paths_at(&self, now: Time) -> Vec<PathGrant> {
        let mut left = self.max_rate_bps.unwrap_or(Rate::MAX);
        let mut paths = if now < self.exp { self.paths.clone() } else { Vec::new() };
        for path in &mut paths {
            if now >= self.spare_until {
                let kept = if now < path.guaranteed_until { path.guaranteed_bps } else { Rate::ZERO };
                (path.forward_bps, path.reverse_bps) = (kept, if path.symmetric { kept } else { reverse_of(kept) });
            }
            if path.allocated {
                path.forward_bps = path.forward_bps.min(left);
                left = left.saturating_sub(path.forward_bps);
            }
            path.forward_bps = path.forward_bps.max(STANDBY_RATE);
            path.reverse_bps = path.reverse_bps.max(STANDBY_RATE);
        }
        paths
    }

    /// The next time after `now` at which [`Self::paths_at`] changes.
    pub fn next_change(&self, now: Time) -> Option<Time> {
        let guarantees = self.paths.iter().map(|path| path.guaranteed_until);
        guarantees.chain([self.spare_until, self.exp]).filter(|time| *time > now).min()
    }
}

/// Whether a share that listens here has TLS, if that was `asked` for or not.
pub fn has_tls(listen: SocketAddr, asked: bool) -> bool {
    asked || !listen.ip().is_loopback()
}

/// Why a share that was stored without a token is not served.
pub fn share_without_token() -> Failure {
    Failure::new(Code::Forbidden, "it was made without a token, which every share now needs; share the directory again")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unrenewed_grant_loses_its_spare_rate_then_its_guarantee_then_its_paths() {
        let at = |seconds| Time::from_timestamp(seconds, 0).unwrap();
        let party = Party { agent: Uuid::nil(), key: Pin::of_key(b"") };
        let ip = "127.0.0.1".parse().unwrap();
        let path = PathGrant {
            allocation: Uuid::nil(),
            links: vec![],
            steering: Steering {
                source_address: ip,
                source_port: 1,
                destination_address: ip,
                destination_port: 2,
                dscp: 0,
                roce: false,
            },
            rtt_us: 5000,
            shared: false,
            allocated: true,
            forward_bps: Rate::mbit(900),
            reverse_bps: Rate::mbit(18),
            guaranteed_bps: Rate::mbit(100),
            guaranteed_until: at(600),
            symmetric: false,
            controlled: false,
            tcp: false,
            backup: false,
        };
        let grant = Grant {
            aud: AUDIENCE.into(),
            exp: at(900),
            id: Uuid::nil(),
            task: Uuid::nil(),
            attempt: 1,
            version: Version::default(),
            source: party.clone(),
            destination: party,
            work: Work::Probe,
            max_rate_bps: Some(Rate::mbit(1000)),
            spare_until: at(60),
            paths: vec![path.clone(), path],
            carrier: None,
            paused: false,
        };
        let rates = |seconds| grant.paths_at(at(seconds)).iter().map(|path| path.forward_bps).collect::<Vec<_>>();
        assert_eq!(rates(59), [Rate::mbit(900), Rate::mbit(100)]);
        assert_eq!(rates(60), [Rate::mbit(100); 2]);
        assert_eq!(rates(600), [STANDBY_RATE; 2]);
        assert_eq!(rates(900), []);
        assert_eq!(grant.next_change(at(60)), Some(at(600)));
    }
}
