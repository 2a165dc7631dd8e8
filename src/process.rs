//! What a command that runs until it is stopped needs of its process.

use std::io::IsTerminal;

use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::{filter::Targets, fmt, prelude::*};

/// Takes over both signals now, and completes when one arrives.
fn stop() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// The same, or the closing of the terminal.
pub(crate) fn stop_or_hang_up() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    let (stop, mut hang_up) = (stop()?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            () = stop => {}
            _ = hang_up.recv() => {}
        }
    })
}

/// Each lane, connection and staged file takes a descriptor, and the usual soft limit is low.
fn raise_descriptor_limit() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    limit.current = limit.current.map(|current| current.max(limit.maximum.unwrap_or(u64::MAX).min(1 << 20)));
    let _ = setrlimit(Resource::Nofile, limit);
}

/// RDMA rings are locked in memory.
fn raise_locked_memory_limit() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let maximum = getrlimit(Resource::Memlock).maximum;
    let _ = setrlimit(Resource::Memlock, Rlimit { current: maximum, maximum });
}

/// Sets up logging and limits, and returns [`stop`].
pub(crate) fn become_service() -> std::io::Result<impl Future<Output = ()> + Send + 'static> {
    log_to_stderr();
    raise_descriptor_limit();
    raise_locked_memory_limit();
    stop()
}

fn log_to_stderr() {
    let level =
        std::env::var("SPANLEASE_LOG").ok().and_then(|level| level.parse().ok()).unwrap_or(tracing::Level::INFO);
    // Libraries stay at warnings whatever the level, because some of them trace headers and messages with tokens.
    let filter = Targets::new()
        .with_default(tracing::Level::WARN.min(level))
        .with_target("spanlease", level)
        .with_target("quinn_proto", tracing::Level::ERROR)
        // It calls every key that a share lacks an error.
        .with_target("s3s", tracing::level_filters::LevelFilter::OFF);
    let layer = fmt::layer().with_writer(std::io::stderr).with_target(false);
    let layer = match std::env::var("SPANLEASE_LOG_FORMAT").is_ok_and(|format| format.eq_ignore_ascii_case("json")) {
        true => layer.json().flatten_event(true).with_span_list(false).boxed(),
        false => layer.with_ansi(std::io::stderr().is_terminal()).boxed(),
    };
    tracing_subscriber::registry().with(layer).with(filter).init();
}
