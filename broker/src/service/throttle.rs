//! Limits failed sign-ins, by the user's name and by the client's address.

use std::net::IpAddr;

use spanlease_model::{Name, problem::Code};
use spanlease_store::{self as store, Store};

use super::fields::user_name;
use crate::{Error, Result, secrets::SecretsKey};

/// Failures are counted for this many minutes from the first.
const WINDOW_MINUTES: i32 = 15;
const TRIES_FOR_A_NAME: i32 = 10;
const TRIES_FROM_AN_ADDRESS: i32 = 100;

/// The counts that a sign-in has raised. They stay raised unless it succeeds.
pub(super) struct Tries(Vec<String>);

impl From<Option<IpAddr>> for Tries {
    fn from(address: Option<IpAddr>) -> Self {
        Self(Vec::from_iter(address.map(|address| client_network(address).to_string())))
    }
}

/// One site has a whole /64 of IPv6 to draw from.
fn client_network(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => IpAddr::V6((address.to_bits() >> 64 << 64).into()),
        address => address,
    }
}

/// A digest, since what is typed as a name may be a password.
fn subject(key: &SecretsKey, tenant: Option<&Name>, name: &str) -> String {
    key.digest(&format!("{}/{}", tenant.map_or("", Name::as_str), user_name(name).unwrap_or_default()))
}

/// For a user whose password has been reset, so that the guesses at the old one no longer count.
pub(super) async fn lift(store: &Store, key: &SecretsKey, tenant: Option<&Name>, name: &str) -> Result<()> {
    Ok(store::sign_in_counts::clear(store, &subject(key, tenant, name)).await?)
}

/// Counts a sign-in as failed before it is checked, so that many at once get no more guesses than one after another.
pub(super) async fn count(
    store: &Store,
    key: &SecretsKey,
    who: Option<(Option<&Name>, &str)>,
    from: Option<IpAddr>,
) -> Result<Tries> {
    let from = from.map(|address| (client_network(address).to_string(), TRIES_FROM_AN_ADDRESS));
    let who = who.map(|(tenant, name)| (subject(key, tenant, name), TRIES_FOR_A_NAME));
    let mut counted = Vec::new();
    for (subject, most) in from.into_iter().chain(who) {
        if store::sign_in_counts::increment(store, &subject, WINDOW_MINUTES).await? > most {
            let cause = format!("too many sign-ins have failed; try again in {WINDOW_MINUTES} minutes");
            return Err(Error::new(Code::LimitReached, cause));
        }
        counted.push(subject);
    }
    Ok(Tries(counted))
}

pub(super) async fn refund(store: &Store, tries: Tries) -> Result<()> {
    for subject in tries.0 {
        store::sign_in_counts::decrement(store, &subject).await?;
    }
    Ok(())
}
