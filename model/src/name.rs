//! Names and paths that users type, checked once on the way in.

use std::{fmt, str::FromStr, sync::Arc};

use serde::{Deserialize, Serialize};
use utoipa::{
    PartialSchema, ToSchema,
    openapi::{ObjectBuilder, RefOr, Schema, Type},
};

use crate::{Invalid, inert};

const MAX_NAME: usize = 63;
const MAX_PATH: usize = 4096;

/// Serde and `Display` for a type that is parsed from text.
#[macro_export]
macro_rules! text_form {
    ($type:ty) => {
        impl TryFrom<String> for $type {
            type Error = $crate::Invalid;
            fn try_from(text: String) -> Result<Self, Self::Error> {
                text.parse()
            }
        }
        impl From<$type> for String {
            fn from(value: $type) -> String {
                value.to_string()
            }
        }
    };
}
text_form!(Name);
text_form!(EndpointRef);
text_form!(RootedPath);

/// Up to 63 letters, digits, `-`, `_` and `.`, starting with a letter or digit. Letter case is ignored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, pattern = "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$")]
pub struct Name(Arc<str>);

impl Name {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl FromStr for Name {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_NAME {
            return Err(Invalid(format!("a name has at most {MAX_NAME} characters, and this one has {}", text.len())));
        }
        let legal = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        if !text.starts_with(|c: char| c.is_ascii_alphanumeric()) || !text.chars().all(legal) {
            return Err(Invalid(format!(
                "\"{}\" is not a name: start with a letter or digit, then use a-z, 0-9, '-', '_' and '.', as in acme-corp",
                inert(text)
            )));
        }
        Ok(Self(text.to_ascii_lowercase().into()))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// An endpoint as `name`, or as `tenant/name`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct EndpointRef {
    pub tenant: Option<Name>,
    pub name: Name,
}

impl ToSchema for EndpointRef {}

impl PartialSchema for EndpointRef {
    fn schema() -> RefOr<Schema> {
        let text = ObjectBuilder::new().schema_type(Type::String).examples(["hq", "acme/hq"]);
        text.description(Some("An endpoint as `name`, or as `tenant/name`.")).into()
    }
}

impl FromStr for EndpointRef {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        Ok(match text.split_once('/') {
            Some((tenant, name)) => Self { tenant: Some(tenant.parse()?), name: name.parse()? },
            None => Self { tenant: None, name: text.parse()? },
        })
    }
}

impl fmt::Display for EndpointRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.tenant {
            Some(tenant) => write!(f, "{tenant}/{}", self.name),
            None => self.name.fmt(f),
        }
    }
}

/// A path below an endpoint's root, of at most 4,096 bytes and without `..`. `/` is the root itself.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(try_from = "String", into = "String")]
#[schema(value_type = String, example = "/samples")]
pub struct RootedPath(String);

impl RootedPath {
    pub fn components(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/').filter(|part| !part.is_empty())
    }

    /// The directory that holds it, and its name there.
    pub fn split_last(&self) -> Option<(Self, &str)> {
        let (parent, name) = self.0.rsplit_once('/').unwrap_or(("", &self.0));
        (!name.is_empty()).then(|| (Self(parent.into()), name))
    }

    /// For one that ends in a name with a range, such as `shard-{000..123}.tar`: its directory, and that name.
    pub fn split_range(&self) -> Option<(Self, &str)> {
        self.split_last().filter(|(_, name)| crate::ranges::has_range(name))
    }

    /// Whether this is `directory`, or below it.
    pub fn is_within(&self, directory: &Self) -> bool {
        let mut own = self.components();
        directory.components().all(|part| own.next() == Some(part))
    }

    /// The path as it is opened from the root.
    pub fn relative(&self) -> &str {
        if self.0.is_empty() { "." } else { &self.0 }
    }
}

impl FromStr for RootedPath {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if text.len() > MAX_PATH {
            return Err(Invalid(format!("a path has at most {MAX_PATH} bytes, and this one has {}", text.len())));
        }
        if text.contains('\0') {
            return Err(Invalid("a path cannot contain a NUL character".into()));
        }
        let parts: Vec<&str> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if parts.contains(&"..") {
            return Err(Invalid(format!("\"{}\" contains \"..\"; paths stay below the endpoint's root", inert(text))));
        }
        Ok(Self(parts.join("/")))
    }
}

impl fmt::Display for RootedPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "/{}", self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_ignore_case_and_refuse_the_rest() {
        assert_eq!("HQ-1".parse::<Name>().unwrap().as_str(), "hq-1");
        for bad in ["", "-x", "a b", "a/b", "é", &"x".repeat(64)] {
            assert!(bad.parse::<Name>().is_err(), "{bad:?}");
        }
    }

    #[test]
    fn a_path_is_within_a_directory_only_by_whole_names() {
        let within = |path: &str, dir: &str| path.parse::<RootedPath>().unwrap().is_within(&dir.parse().unwrap());
        assert!(within("/in/a", "/in/a/") && within("/in/a/b", "in/a") && within("/in", "/"));
        assert!(!within("/in/ab", "/in/a") && !within("/in", "/in/a") && !within("/", "/in"));
    }

    #[test]
    fn spellings_of_one_path_are_equal_and_none_leaves_the_root() {
        for text in ["/a/b", "a/b/", "//a/./b//"] {
            assert_eq!(text.parse::<RootedPath>().unwrap().to_string(), "/a/b");
        }
        assert_eq!("".parse::<RootedPath>().unwrap().relative(), ".");
        for bad in ["..", "/a/../b", "a\0b"] {
            assert!(bad.parse::<RootedPath>().is_err(), "{bad:?}");
        }
    }
}
