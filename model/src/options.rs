//! Which files a transfer takes, and what it may do to those that are already there.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{
    Invalid, RootedPath,
    chmod::Chmod,
    filter::{Filter, Filters},
    problem::Failure,
};

pub const DEFAULT_MAX_DELETE: u64 = 1000;
/// The most pairs of agents among which one transfer is split.
pub const MAX_PAIRS: u8 = 8;
const MAX_KEPT: u32 = 10_000;
const MAX_MARKERS: usize = 16;
const MAX_MIN_AGE_S: u64 = 100 * 366 * 86_400;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct CopyOptions {
    pub compare: Compare,
    pub overwrite: Overwrite,
    /// The first that matches decides. What none matches is taken, unless the last one is an `include`.
    pub filters: Vec<Filter>,
    /// A file at the source endpoint that lists the paths to take, one on each line.
    pub files_from: Option<RootedPath>,
    /// Files that were modified less than this many seconds before the transfer's start are skipped.
    pub min_age_s: Option<u64>,
    /// Deletes what the source does not have: last, and only if nothing failed. A verification counts it as failed.
    pub delete: bool,
    /// If more than this would be deleted, nothing is. The default is 1,000.
    pub max_delete: Option<u64>,
    /// Lets `delete` go ahead although the source has no files.
    pub allow_empty_source: bool,
    /// The destination appears only when it is complete. One that exists must be identical, unless `replace` is set.
    pub atomic: bool,
    /// With `atomic`, swaps a destination that differs for the new one, in one step. `max_delete` holds for what goes.
    pub replace: bool,
    /// With `atomic`, then removes the oldest directories beside it that `keep` has published, until this many are left.
    #[schema(minimum = 1, maximum = 10_000)]
    pub keep: Option<u32>,
    /// With `atomic`, then points a symbolic link of this name, beside the destination, at it.
    pub latest: Option<String>,
    /// Patterns of files that are placed last, and only if nothing in their directory failed. `_SUCCESS` always is.
    pub markers: Vec<String>,
    pub links: Links,
    /// Changes the modes on the way, such as `644`, `a+rX` or `D750,F640`.
    pub chmod: Option<String>,
    /// `USER:GROUP`, or `USER` with its login group, as the destination knows them. Its agent must run with
    /// `--allow-metadata owner`.
    pub chown: Option<String>,
    /// Keeps the numeric owner and group. The destination's agent must run with `--allow-metadata owner`.
    pub owner: bool,
    /// Keeps POSIX and NFSv4 ACLs. The destination's agent must run with `--allow-metadata acls`.
    pub acls: bool,
    /// Keeps extended attributes of the `user` namespace. The destination's agent must run with `--allow-metadata xattrs`.
    pub xattrs: bool,
    /// Splits the transfer among no more than this many pairs of agents. The default, and the most, is 8.
    #[schema(minimum = 1, maximum = 8)]
    pub max_pairs: Option<u8>,
    /// Compresses what a sample shows to be worth it, as long as that is no slower.
    pub compress: AutoOrOff,
    /// Sends only what differs from the destination's own copy of a file, as long as reading that is no slower.
    pub delta: AutoOrOff,
    /// An earlier version at the destination's endpoint, such as the last checkpoint. Only what differs from it is sent.
    pub base: Option<RootedPath>,
    /// Where the source's endpoint has the same version as `base`, if that is neither at the same path nor beside the source.
    pub source_base: Option<RootedPath>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum AutoOrOff {
    #[default]
    Auto,
    Off,
}

/// What makes a file at the destination count as unchanged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Compare {
    Existence,
    Size,
    #[default]
    SizeAndTime,
    /// Both ends read every file.
    Checksum,
}

/// When a file that differs is replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Overwrite {
    #[default]
    Always,
    UnlessNewer,
    Never,
}

/// Which symbolic links are replaced by what they lead to. Nothing outside the endpoint's root is ever read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Links {
    /// None.
    #[default]
    Keep,
    /// Those that leave the source's directory.
    Outside,
    /// All.
    Follow,
}

impl Links {
    pub fn follows(self, leaves: bool) -> bool {
        self == Self::Follow || (self == Self::Outside && leaves)
    }
}

/// What a file has beyond its contents, mode and time, and is kept only on request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MetadataKind {
    Owner,
    Acls,
    Xattrs,
}

impl MetadataKind {
    /// As in the flags.
    pub fn name(self) -> &'static str {
        match self {
            Self::Owner => "owner",
            Self::Acls => "acls",
            Self::Xattrs => "xattrs",
        }
    }
}

impl std::str::FromStr for MetadataKind {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let named = [Self::Owner, Self::Acls, Self::Xattrs].into_iter().find(|kind| kind.name() == text.trim());
        named.ok_or_else(|| Invalid("write owner, acls or xattrs".into()))
    }
}

impl CopyOptions {
    pub fn metadata(&self) -> Vec<MetadataKind> {
        let asked = [
            (self.owner || self.chown.is_some(), MetadataKind::Owner),
            (self.acls, MetadataKind::Acls),
            (self.xattrs, MetadataKind::Xattrs),
        ];
        asked.into_iter().filter_map(|(asked, kind)| asked.then_some(kind)).collect()
    }

    /// Those that choose the same files for a verification, `since` the copy's start.
    pub fn for_verification(self, since: TimeDelta) -> Self {
        let Self { filters, files_from, min_age_s, max_pairs, links, .. } = self;
        // What was too young then is still left out.
        let min_age_s = min_age_s.map(|age| age + since.num_seconds().max(0).unsigned_abs() + 1);
        Self { filters, files_from, min_age_s, max_pairs, links, ..Self::default() }
    }

    /// Whether it may remove something that the source does not bring anew.
    pub fn deletes(&self) -> bool {
        self.delete || self.replace || self.keep.is_some()
    }

    /// Whether it changes more than its destination in the directory that holds that.
    pub fn changes_siblings(&self) -> bool {
        self.keep.is_some() || self.latest.is_some()
    }

    pub fn marker_filters(&self) -> Result<Filters, Invalid> {
        Filters::new(&Vec::from_iter(self.markers.iter().cloned().map(Filter::Include)))
    }

    /// `listed` is whether the request comes with a list of files.
    pub fn check(&self, destination: &RootedPath, listed: bool) -> Result<(), Failure> {
        Filters::new(&self.filters)
            .and_then(|_| self.filters.iter().try_for_each(Filter::check_intent))
            .map_err(|error| Failure::invalid("options.filters", error))?;
        if self.markers.len() > MAX_MARKERS {
            return Err(Failure::invalid("options.markers", format!("give at most {MAX_MARKERS} markers")));
        }
        self.marker_filters().map_err(|error| Failure::invalid("options.markers", error))?;
        self.chmod
            .as_deref()
            .map(str::parse::<Chmod>)
            .transpose()
            .map_err(|error| Failure::invalid("options.chmod", error))?;
        let is_link_name = |name: &String| {
            let is_taken = destination.components().next_back() == Some(name) || name.starts_with(".spanlease-");
            (1..=255).contains(&name.len())
                && !name.contains(['/', '\0'])
                && !matches!(name.as_str(), "." | "..")
                && !is_taken
        };
        let is_owner = |text: &String| {
            let (user, group) = text.split_once(':').unwrap_or((text, ""));
            let is_name = |name: &str| name.len() <= 64 && name.chars().all(|it| it.is_ascii_graphic() && it != ':');
            is_name(user) && is_name(group) && !user.is_empty()
        };
        let flaws = [
            (!self.atomic && self.replace, "replace", "`replace` needs `atomic`"),
            (!self.atomic && self.keep.is_some(), "keep", "`keep` needs `atomic`"),
            (!self.atomic && self.latest.is_some(), "latest", "`latest` needs `atomic`"),
            (self.keep.is_some_and(|keep| !(1..=MAX_KEPT).contains(&keep)), "keep", "1 to 10,000 versions are kept"),
            (
                !self.latest.iter().all(is_link_name),
                "latest",
                "give one name, such as latest, other than the destination's",
            ),
            (
                self.replace && self.overwrite != Overwrite::Always,
                "replace",
                "`replace` swaps the whole directory, and so cannot spare some files",
            ),
            (self.base.is_some() && self.delta == AutoOrOff::Off, "base", "a base is for deltas, which are turned off"),
            (
                self.source_base.is_some() && self.delta == AutoOrOff::Off,
                "source_base",
                "a base is for deltas, which are turned off",
            ),
            (!self.chown.iter().all(is_owner), "chown", "write it as USER or USER:GROUP, by name or number"),
            (self.owner && self.chown.is_some(), "chown", "give `owner` or `chown`, not both"),
            (listed && self.files_from.is_some(), "files_from", "give `files` or `files_from`, not both"),
            (self.min_age_s > Some(MAX_MIN_AGE_S), "min_age_s", "a minimum age is at most 100 years"),
            (
                self.delete && (listed || self.files_from.is_some()),
                "delete",
                "a file list does not say what the source lacks, so it cannot go with deletion",
            ),
            (
                !self.delete && !self.replace && self.max_delete.is_some(),
                "max_delete",
                "`max_delete` needs `delete` or `replace`",
            ),
            (!self.delete && self.allow_empty_source, "allow_empty_source", "`allow_empty_source` needs `delete`"),
            (
                self.atomic && self.delete,
                "atomic",
                "an atomic copy makes a new directory, and has nothing to delete; `replace` swaps one that is there",
            ),
            (
                self.atomic && destination.components().next().is_none(),
                "atomic",
                "an atomic copy makes a new directory, so its destination cannot be the root",
            ),
        ];
        if let Some((_, field, flaw)) = flaws.into_iter().find(|(found, ..)| *found) {
            return Err(Failure::invalid(format!("options.{field}"), flaw));
        }
        if self.max_pairs.is_some_and(|pairs| !(1..=MAX_PAIRS).contains(&pairs)) {
            return Err(Failure::invalid("options.max_pairs", format!("a transfer has 1 to {MAX_PAIRS} pairs")));
        }
        Ok(())
    }
}
