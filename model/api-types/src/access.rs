//! Who is calling and what they may do: users, tokens, sessions, signing keys and the audit log.
//!
//! An account is a tenant or, wherever `tenant` is null, the operators.

use std::str::FromStr;

use serde::{Deserialize, Serialize};
use spanlease_model::{Invalid, Name, Secret, Time, context::Context, inert};
use utoipa::ToSchema;
use uuid::Uuid;

/// Each may do all that the one before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// Reads, and asks for quotes.
    Viewer,
    /// Also submits and steers tasks and, as an operator, drains links.
    Member,
    /// Also manages the account and, as an operator, the network and its tenants.
    Admin,
}

/// A part of the API to which a token can be limited.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    /// Transfers, schedules, quotes, checkups and listings of files.
    Transfers,
    /// Reservations with their forwards, shares and routes.
    Reservations,
    /// Invites, agents, inboxes and the limit on destinations.
    Endpoints,
    /// Statements and tariffs.
    Usage,
    /// Tokens, webhooks, the list of users and the audit log.
    Access,
    /// The topology, links, controllers and tenants' terms.
    Network,
}

fn word<T: for<'a> Deserialize<'a>>(text: &str, choices: &str) -> Result<T, Invalid> {
    serde_json::from_value(text.into()).map_err(|_| Invalid(format!("\"{}\" is not {choices}", inert(text))))
}

impl FromStr for Role {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        word(text, "viewer, member or admin")
    }
}

impl TryFrom<String> for Role {
    type Error = Invalid;

    fn try_from(text: String) -> Result<Self, Invalid> {
        text.parse()
    }
}

impl FromStr for Scope {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        word(text, "transfers, reservations, endpoints, usage, access or network")
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewUser {
    /// Up to 254 ASCII characters without spaces; case is ignored. OIDC finds a user by this as an e-mail address.
    pub name: String,
    pub role: Role,
    /// 12 to 256 characters. Without one, the user signs in only by OIDC.
    pub password: Option<Secret>,
    /// Lets an operator add a user to a tenant.
    pub tenant: Option<Name>,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct UserChange {
    pub role: Option<Role>,
    /// It also ends the user's sessions.
    pub password: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct User {
    pub id: Uuid,
    pub tenant: Option<Name>,
    pub name: String,
    pub role: Role,
    pub has_password: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_sign_in_at: Option<Time>,
}

/// A token never has more than the caller has.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: Name,
    /// The default is the caller's.
    pub role: Option<Role>,
    /// The default is the caller's.
    pub scopes: Option<Vec<Scope>>,
    /// At most 732 days, and 90 by default. It ends sooner if the token that makes it does.
    pub expires_in_s: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Token {
    pub id: Uuid,
    pub tenant: Option<Name>,
    pub name: String,
    pub role: Role,
    /// Null for all.
    pub scopes: Option<Vec<Scope>>,
    /// Whose it is. It has no higher role than that user has now, and is revoked with the user.
    pub user: Option<String>,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    /// To within a minute.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub last_used_at: Option<Time>,
    /// This request rests on it.
    pub current: bool,
}

/// A new token with its secret, which is not shown again.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct IssuedToken {
    #[serde(flatten)]
    pub about: Token,
    pub token: Secret,
    /// The contents of a context file with this token.
    #[schema(value_type = Object)]
    pub context: Context,
}

/// How users can sign in, beside passwords and links.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInMethods {
    pub oidc: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignIn {
    /// Null for an operator.
    pub tenant: Option<Name>,
    pub name: String,
    pub password: Secret,
}

/// It signs one browser in, with the rights of the token that made it.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignInLink {
    pub url: Secret,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Time,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct LinkCode {
    /// The last part of a sign-in link.
    pub code: Secret,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PasswordChange {
    pub current_password: Secret,
    pub password: Secret,
}

/// Whom a request stands for.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Session {
    pub tenant: Option<Name>,
    /// The user's name, or `token NAME`.
    pub name: String,
    pub user_id: Option<Uuid>,
    pub role: Role,
    /// Null for all.
    pub scopes: Option<Vec<Scope>>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub expires_at: Option<Time>,
    pub has_password: bool,
    /// A request with the cookie that changes anything must have this as `X-CSRF-Token`.
    pub csrf_token: Option<Secret>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewOidcProvider {
    /// Exactly as the provider's tokens have it.
    pub issuer: String,
    pub client_id: String,
    pub client_secret: Option<Secret>,
    /// The authority to trust for the provider, in place of the system's.
    pub ca_pem: Option<String>,
}

/// What is left out stays as it is.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct OidcProviderChange {
    /// Another issuer needs `client_secret` too, so that the stored one never goes elsewhere.
    pub issuer: Option<String>,
    pub client_id: Option<String>,
    /// Empty for none.
    pub client_secret: Option<Secret>,
    /// Empty for the system's authorities.
    pub ca_pem: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct OidcProvider {
    pub issuer: String,
    pub client_id: String,
    /// Register this with the provider.
    pub redirect_uri: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SigningKey {
    pub id: u32,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Time,
    /// It signs all that is issued now.
    pub current: bool,
    /// The API tokens and unused invites that would end with it.
    pub tokens: u64,
    /// The agents that have not stored a later key.
    pub agents: u64,
    /// The portal's sessions and unused sign-in links that would end with it.
    #[serde(default)]
    pub sessions: u64,
    /// Whose those tokens, agents and sessions are: the first 200, the operators' first. Empty for the current key.
    #[serde(default)]
    pub dependents: Vec<KeyDependent>,
    /// Why it cannot be retired now, even by force.
    pub obstacle: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum DependentKind {
    Agent,
    Invite,
    Session,
    Token,
}

/// Who is cut off when a signing key is retired.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyDependent {
    pub kind: DependentKind,
    /// Null for the operators.
    pub tenant: Option<Name>,
    /// The token's name, the session's user or token, or the endpoint of the agent or invite.
    pub name: String,
    /// How many have this kind, tenant and name.
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AuditEntry {
    pub id: Uuid,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// The actor's account.
    pub tenant: Option<Name>,
    pub actor: String,
    /// The token or session that was used.
    pub token_id: Option<Uuid>,
    /// Its name, if that is an API token.
    #[serde(default)]
    pub token_name: Option<String>,
    /// The operation's id in this document.
    pub action: String,
    /// The route, followed by the id of what was created.
    pub target: String,
    /// The name that the user, token, endpoint, agent, invite or inbox in the route had at the time.
    #[serde(default)]
    pub subject: Option<String>,
    /// Those of the request's fields that hold no secret and no file's name, in JSON.
    pub detail: Option<String>,
    pub address: Option<String>,
    /// The answer's HTTP status. Null if the broker stopped, or the client left, before it.
    pub status: Option<u16>,
    /// Set if it was turned down: an error's `code`, or why a task that was made is `refused`.
    #[serde(default)]
    pub refusal: Option<String>,
}

spanlease_model::display_as_json!(Role, Scope);
