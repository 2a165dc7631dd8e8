//! Finds the broker's database, or starts a PostgreSQL of its own.

use std::{net::IpAddr, path::Path};

use spanlease_model::Invalid;
use spanlease_store::{ConnectOptions, LocalPostgres, SslMode};

use crate::input::read_secret;

/// The database that the file names, or else `DATABASE_URL` if it is set.
pub(super) fn external(file: Option<&Path>) -> Result<Option<ConnectOptions>, Invalid> {
    let from_file = file.map(read_secret).transpose()?.map(|url| url.expose().to_owned());
    let Some(url) = from_file.or(std::env::var("DATABASE_URL").ok().filter(|url| !url.is_empty())) else {
        return Ok(None);
    };
    // The URL may hold a password, so it is never quoted.
    let source = file.map_or("DATABASE_URL".into(), |file| format!("the URL in {}", file.display()));
    let malformed = || Invalid(format!("{source} is not of the form postgres://USER:PASSWORD@HOST/DATABASE"));
    let options: ConnectOptions =
        Some(&url).filter(|url| url.starts_with("postgres")).and_then(|url| url.parse().ok()).ok_or_else(malformed)?;
    let host = options.get_host().trim_matches(['[', ']']);
    let local = options.get_socket().is_some()
        || host.starts_with('/')
        || host == "localhost"
        || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    // The usual default, `prefer`, verifies nothing, and this database decides who may do what.
    let chosen = url.contains("sslmode=") || url.contains("ssl-mode=") || std::env::var_os("PGSSLMODE").is_some();
    Ok(Some(if local || chosen { options } else { options.ssl_mode(SslMode::VerifyFull) }))
}

/// The given database, or else the broker's own, which runs until it is dropped.
pub(super) async fn start(
    given: Option<ConnectOptions>,
    dir: &Path,
) -> anyhow::Result<(ConnectOptions, Option<LocalPostgres>)> {
    match given {
        Some(options) => Ok((options, None)),
        None => LocalPostgres::start(&dir.join("postgres")).await.map(|postgres| (postgres.options(), Some(postgres))),
    }
}
