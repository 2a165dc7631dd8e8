mod cluster;
mod database;
#[cfg(target_os = "linux")]
mod disk;
mod gateways;
mod mesh;
#[cfg(target_os = "linux")]
mod netns;
mod process;
mod s3;
mod signed;
#[cfg(target_os = "linux")]
mod sites;
mod tree;
mod volume;

use std::time::{Duration, Instant};

use spanlease_model::pin::{Pin, client_config};

#[cfg(target_os = "linux")]
pub(crate) use self::disk::{Disk, Quirks, Spared};
pub(crate) use self::{cluster::*, gateways::*, mesh::*, process::*, s3::*, signed::*, tree::*, volume::*};
#[cfg(target_os = "linux")]
pub(crate) use self::{netns::Namespace, sites::Sites};

/// Far longer than anything should take, even on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(90);

#[track_caller]
pub(crate) fn wait_for<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let started = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(started.elapsed() < PATIENCE, "gave up waiting for {what}");
        // Many checks start a process, so a long wait would otherwise take a core from what it waits for.
        std::thread::sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_millis(200)));
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut check: impl FnMut() -> bool) {
    wait_for(what, || check().then_some(()));
}

#[track_caller]
pub(crate) fn assert_contains(text: impl ToString, part: &str) {
    let text = text.to_string();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

/// A client for a broker's URL, which follows no redirect and keeps no connection.
pub(crate) fn http_client(url: &str, pin: Option<Pin>) -> reqwest::ClientBuilder {
    let client = reqwest::Client::builder().tls_backend_preconfigured(client_config(url, pin).unwrap());
    client.no_proxy().redirect(reqwest::redirect::Policy::none()).pool_max_idle_per_host(0)
}

/// False, after saying so loudly, if a test that needs root must be skipped. CI never skips.
pub(crate) fn is_root(test: &str) -> bool {
    use std::io::Write;
    let root = rustix::process::geteuid().is_root();
    assert!(root || std::env::var_os("CI").is_none(), "CI must run as root");
    if !root {
        // Straight to stderr, past the test runner's capture.
        let _ = writeln!(std::io::stderr(), "\n*** SKIPPED, because it needs root: {test} ***");
    }
    root
}
