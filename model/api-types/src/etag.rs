//! Entity tags and conditional requests (RFC 9110), which keep a write from undoing one that its author has not seen.

use std::fmt;

use serde::Serialize;
use spanlease_model::{
    Secret,
    problem::{Code, Failure},
    topology::Topology,
};

use crate::{
    endpoint::Endpoint,
    network::Drain,
    sharing::{Destinations, Inbox},
    tariff::Tariff,
    task::Task,
    tenant::Terms,
};

/// A digest of what a write can change. Progress and state are left out, or a running task could never be edited.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ETag(String);

impl ETag {
    pub fn of(settings: &impl Serialize) -> Self {
        let digest = Secret::new(serde_json::json!(settings).to_string()).digest();
        Self(format!("\"{}\"", &digest[..22]))
    }
}

/// With its quotes, as in a header.
impl fmt::Display for ETag {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Something that can be changed on condition that it is as it was read.
pub trait Editable {
    fn etag(&self) -> ETag;
}

macro_rules! wholly_editable {
    ($($type:ty),*) => {$(
        impl Editable for $type {
            fn etag(&self) -> ETag {
                ETag::of(self)
            }
        }
    )*};
}
wholly_editable!(Terms, Tariff, Drain, Destinations, Topology);

impl Editable for Endpoint {
    fn etag(&self) -> ETag {
        ETag::of(&(self.id, &self.name, &self.site, self.max_rate_bps, self.max_files_per_s))
    }
}

impl Editable for Inbox {
    fn etag(&self) -> ETag {
        ETag::of(&(self.id, self.allow))
    }
}

impl Editable for Task {
    fn etag(&self) -> ETag {
        match self {
            Self::Transfer(it) => ETag::of(&(it.id, it.deadline, it.max_rate_bps)),
            Self::Reservation(it) => ETag::of(&(it.id, it.rate_bps, it.burst_bps, it.start, it.end)),
            Self::Schedule(it) => ETag::of(&(
                (it.id, &it.source.path, &it.destination.path),
                (&it.cron, &it.time_zone),
                (it.within_s, &it.by, it.max_rate_bps),
                (&it.options, &it.labels),
            )),
        }
    }
}

/// A request's `If-Match` and `If-None-Match`. With neither, it always holds.
#[derive(Clone, Debug, Default)]
pub struct Precondition {
    pub if_match: Option<String>,
    pub if_none_match: Option<String>,
}

impl Precondition {
    /// `current` is `None` for what does not exist. Call it under the lock that the write is made under.
    pub fn check(&self, current: Option<ETag>) -> Result<(), Failure> {
        // A proxy that compresses marks a tag as weak, which says nothing about the settings behind it.
        let names_it = |list: &String| {
            let mut tags = list.split(',').map(|tag| tag.trim().trim_start_matches("W/"));
            current.as_ref().is_some_and(|current| tags.any(|tag| tag == "*" || tag == current.0))
        };
        let cause = if self.if_match.as_ref().is_some_and(|list| !names_it(list)) {
            "it has been changed since you read it"
        } else if self.if_none_match.as_ref().is_some_and(names_it) {
            "it exists already"
        } else {
            return Ok(());
        };
        Err(Failure::new(Code::PreconditionFailed, format!("{cause}, so nothing was saved")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_condition_holds_only_for_the_tags_that_it_lists() {
        let (now, old) = (ETag::of(&2), ETag::of(&1));
        let holds = |if_match: Option<&str>, if_none_match: Option<&str>| {
            let condition =
                Precondition { if_match: if_match.map(Into::into), if_none_match: if_none_match.map(Into::into) };
            [Some(now.clone()), None].map(|current| condition.check(current).is_ok())
        };
        assert_eq!(holds(None, None), [true, true]);
        for list in [now.to_string(), format!("{old} , W/{now}"), "*".into()] {
            assert_eq!(holds(Some(&list), None), [true, false], "{list}");
            assert_eq!(holds(None, Some(&list)), [false, true], "{list}");
        }
        for list in [old.to_string(), String::new(), now.0.replace('"', "")] {
            assert_eq!(holds(Some(&list), None), [false, false], "{list}");
        }
    }
}
