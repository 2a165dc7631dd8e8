//! How an agent trades its invite for an identity.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::{Name, Secret, pin::Pin};

/// Sent with an invite as the bearer token. Repeating it with the same key gives the same agent.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewAgent {
    pub key: Pin,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Enrolment {
    pub agent_id: Uuid,
    pub endpoint: Name,
    pub token: Secret,
    /// The agent obeys only grants signed by these.
    pub grant_keys: Vec<GrantKey>,
}

/// An Ed25519 key that signs grants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct GrantKey {
    pub kid: String,
    /// The public key in base64url, as in a JWK.
    pub x: String,
}
