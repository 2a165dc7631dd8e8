//! Where a tenant's data may go: into other tenants' inboxes, and no further than it allows itself.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use spanlease_model::{Invalid, Name, RootedPath, Time, inert};
use utoipa::ToSchema;
use uuid::Uuid;

/// What a guest may do in an inbox, beside listing it. Each allows all that the one before it does.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Permission {
    /// Add files. What is there stays as it is.
    #[default]
    Add,
    /// Also replace files, whoever wrote them.
    Replace,
    /// Also delete, as a mirror does.
    Delete,
}

impl fmt::Display for Permission {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(serde_json::json!(self).as_str().unwrap_or_default())
    }
}

impl FromStr for Permission {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        serde_json::from_value(text.into())
            .map_err(|_| Invalid(format!("\"{}\" is not add, replace or delete", inert(text))))
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewInbox {
    /// One of the caller's own.
    pub endpoint: Name,
    pub path: RootedPath,
    /// The tenant that may list and write under the path.
    pub guest: Name,
    /// The default is `add`.
    #[serde(default)]
    pub allow: Permission,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct InboxChange {
    pub allow: Permission,
}

/// A directory at one tenant's endpoint that another may copy into, as `HOST/ENDPOINT:PATH`.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Inbox {
    pub id: Uuid,
    pub host: Name,
    pub endpoint: Name,
    pub site: Name,
    /// Null for an operator.
    pub path: Option<RootedPath>,
    pub guest: Name,
    #[serde(default)]
    pub allow: Permission,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
}

/// A tenant's limit on its transfers' destinations and its reservations' endpoints.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Destinations {
    /// Null for any site.
    pub sites: Option<Vec<Name>>,
    /// The other tenants whose inboxes may be used. Null for any.
    pub tenants: Option<Vec<Name>>,
    /// Up to 16 of the tenant's own endpoints, through which any of its transfers may pass. One at a site that is not allowed is not used.
    pub relays: Vec<Name>,
}
