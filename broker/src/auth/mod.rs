//! Authentication: signing keys, tokens and passwords, and the accounts and rights that they stand for.

mod actor;
mod authenticator;
mod issue;
mod keys;
pub(crate) mod password;

pub(crate) use self::{
    actor::Rights,
    issue::Holder,
    keys::{Key, KeyCache, KeyRing},
};
pub use self::{
    actor::{Account, Actor, Caller},
    authenticator::Authenticator,
};
