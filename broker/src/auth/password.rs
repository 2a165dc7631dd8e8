//! Passwords, kept as Argon2id hashes.

use anyhow::{Context, anyhow};
use argon2::{
    Argon2,
    password_hash::{PasswordHasher, PasswordVerifier, phc::PasswordHash},
};
use spanlease_model::{Secret, problem::Failure};
use tokio::sync::Semaphore;

use crate::Result;

const LENGTHS: std::ops::RangeInclusive<usize> = 12..=256;
/// Each hash takes 19 MiB and a core, so a flood of them must wait.
static HASHING: Semaphore = Semaphore::const_new(2);

async fn throttled<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    let permit = HASHING.acquire().await.context("hashing")?;
    Ok(tokio::task::spawn_blocking(move || (work(), permit).0).await.context("hashing")?)
}

pub(crate) async fn hash(password: Secret) -> Result<String> {
    if !LENGTHS.contains(&password.expose().chars().count()) {
        let cause = format!("a password has {} to {} characters", LENGTHS.start(), LENGTHS.end());
        return Err(Failure::invalid("password", cause).into());
    }
    let hashed =
        throttled(move || Argon2::default().hash_password(password.expose().as_bytes()).map(|it| it.to_string()));
    Ok(hashed.await?.map_err(|error| anyhow!("cannot hash a password: {error}"))?)
}

/// It takes as long without a hash, so that the time does not tell which users exist.
pub(crate) async fn matches(password: Secret, hash: Option<String>) -> Result<bool> {
    throttled(move || {
        let (argon2, password) = (Argon2::default(), password.expose().as_bytes());
        match hash.and_then(|hash| PasswordHash::new(&hash).ok()) {
            Some(hash) => argon2.verify_password(password, &hash).is_ok(),
            None => argon2.hash_password(password).is_ok_and(|_| false),
        }
    })
    .await
}
