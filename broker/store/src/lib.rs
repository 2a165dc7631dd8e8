//! All of the broker's SQL, with a module for each resource. It decides nothing, and holds no state but a pool.
//!
//! A function that takes a [`Connection`] runs in the caller's transaction, if there is one. A function that takes the
//! [`Store`] commits by itself. A commit survives a crash of the database, unless the function says that it does not
//! wait for the disk. Where a function takes a `scope`, it sees only that tenant's rows, and with `None` it sees all.
//!
//! Queries are checked at compile time against the descriptions in `.sqlx`, so the build needs no database. Run
//! `make queries` after changing a query or adding a migration. Three things cannot be checked:
//!
//! - `AS "x!"` says that an expression is never null, and `AS "x: T"` which type it decodes to.
//! - A column from the optional side of an outer join needs `AS "x?"`, since sqlx does not always notice.
//! - `SET`, `VACUUM`, `LISTEN` and the like, and the statements of [`plaintext_upgrade`].

pub mod agents;
pub mod audit;
pub mod capacities;
pub mod circuits;
pub mod controllers;
pub mod deadlines;
pub mod deliveries;
pub mod endpoints;
pub mod file_lists;
pub mod grants;
pub mod idempotency_keys;
pub mod inboxes;
pub mod leader_lock;
mod local_postgres;
pub mod meters;
pub mod notifications;
pub mod oidc;
pub mod plaintext_upgrade;
pub mod planner;
mod pool;
pub mod questions;
pub mod retention;
pub mod secrets;
pub mod sign_in_counts;
pub mod signing_keys;
pub mod statements;
pub mod statuses;
pub mod tariffs;
pub mod tasks;
pub mod tenants;
#[cfg(test)]
mod tests;
pub mod tokens;
pub mod topology;
pub mod traffic;
pub mod users;
pub mod webhooks;

pub use sqlx::{
    Error, PgConnection as Connection, Result,
    postgres::{PgConnectOptions as ConnectOptions, PgSslMode as SslMode},
    types::{Json, Text},
};
use uuid::Uuid;

pub use self::{local_postgres::LocalPostgres, pool::Store};

/// It is rolled back unless it is committed.
pub type Transaction = sqlx::Transaction<'static, sqlx::Postgres>;

/// Part of a list that is ordered by id.
#[derive(Clone, Copy, Debug)]
pub struct PageRange {
    /// The last id of the page before.
    pub after: Option<Uuid>,
    pub rows: i64,
}

impl PageRange {
    pub const fn first(rows: i64) -> Self {
        Self { after: None, rows }
    }
}

/// Whether trying again may help: connection trouble, a conflict between transactions, lack of resources, or a
/// server that is shutting down.
pub fn is_transient(error: &Error) -> bool {
    match error {
        Error::Database(error) => {
            error.code().is_some_and(|code| ["08", "40", "53", "57"].iter().any(|class| code.starts_with(class)))
        }
        error => matches!(error, Error::Io(_) | Error::PoolTimedOut | Error::PoolClosed),
    }
}
