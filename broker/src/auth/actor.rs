//! Who is calling, and with which rights.

use spanlease_api_types::access::{Role, Scope, Session};
use spanlease_model::{Time, problem::Code};
use spanlease_store::tokens::TokenKind;
use uuid::Uuid;

use crate::{Error, Result};

/// Whom a valid token stands for.
#[derive(Clone, Debug)]
pub enum Caller {
    User(Actor),
    Agent(Uuid),
    /// The id of the invite's token.
    Invite(Uuid),
}

/// The operators, or one tenant.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Account {
    Operator,
    Tenant(Uuid),
}

impl Account {
    pub(crate) fn of(tenant: Option<Uuid>) -> Self {
        tenant.map_or(Self::Operator, Self::Tenant)
    }

    /// The one tenant whose things it may see. `None` sees all.
    pub(crate) fn scope(self) -> Option<Uuid> {
        match self {
            Self::Operator => None,
            Self::Tenant(id) => Some(id),
        }
    }

    pub(crate) fn require_operator(self) -> Result<()> {
        if self == Self::Operator { Ok(()) } else { Err(Error::new(Code::Forbidden, "only an operator may do this")) }
    }

    pub(crate) fn require_tenant(self) -> Result<Uuid> {
        self.scope().ok_or_else(|| Error::new(Code::Forbidden, "only a tenant may do this; use the tenant's context"))
    }
}

/// A person or a program that acts for an account.
#[derive(Clone, Debug)]
pub struct Actor {
    pub account: Account,
    pub session: Session,
    pub(crate) token: Uuid,
    pub(crate) kind: TokenKind,
    /// The API token that it rests on: its own, or the one whose link signed it in.
    pub(crate) api_token: Option<Uuid>,
}

/// What a new token for an account carries.
#[derive(Clone)]
pub(crate) struct Rights {
    pub(crate) account: Account,
    pub(crate) kind: TokenKind,
    pub(crate) name: String,
    pub(crate) role: Role,
    pub(crate) scopes: Option<Vec<Scope>>,
    pub(crate) user_id: Option<Uuid>,
    /// It ends with this token, and is revoked with it.
    pub(crate) parent: Option<Uuid>,
    pub(crate) until: Option<Time>,
}

impl Rights {
    /// Everything that the account may do, for good.
    pub(crate) fn full(account: Account) -> Self {
        let (kind, name, role) = (TokenKind::Api, "context".into(), Role::Admin);
        Self { account, kind, name, role, scopes: None, user_id: None, parent: None, until: None }
    }
}

impl Actor {
    pub fn has_scope(&self, scope: Scope) -> bool {
        self.session.scopes.as_ref().is_none_or(|scopes| scopes.contains(&scope))
    }

    /// All of its own rights, for a token that is made with it.
    pub(crate) fn delegate(&self, kind: TokenKind, name: String, until: Time) -> Rights {
        let Session { role, user_id, ref scopes, .. } = self.session;
        let (scopes, until) = (scopes.clone(), Some(until));
        Rights { account: self.account, kind, name, role, scopes, user_id, parent: self.api_token, until }
    }
}
