//! The real binary on real verbs, in a guest with two Soft-RoCE links.
//!
//! One test boots the guest and runs the ignored ones there. `GUEST_TESTS` picks some of them by name.
#![cfg(all(target_os = "linux", target_arch = "x86_64"))]
#![allow(clippy::unwrap_used)]

mod copies;
mod hosts;
mod services;
mod steering;
#[allow(dead_code, unused_imports)]
#[path = "../e2e/support/mod.rs"]
mod support;
mod wan;

use std::{
    io::{BufRead, BufReader},
    process::{Command, Stdio},
};

use support::*;

#[test]
fn the_ignored_tests_pass_in_the_guest() {
    let prepared = wan::prepare();
    let mut guest = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/tools/scripts/run-in-guest.sh"));
    guest.arg("env").arg(format!("{}={}", wan::PREPARED, prepared.path().display()));
    guest.arg(std::env::current_exe().unwrap()).args(["--ignored", "--test-threads=1", "--nocapture"]);
    guest.args(std::env::var("GUEST_TESTS").unwrap_or_default().split_whitespace());
    // Line by line, so that a guest which times out has said why its tests failed.
    let mut guest = guest.stdout(Stdio::piped()).spawn().unwrap();
    let lines = BufReader::new(guest.stdout.take().unwrap()).lines().map(Result::unwrap);
    let said: String = lines.inspect(|line| println!("{line}")).collect();
    assert!(guest.wait().unwrap().success() && !said.contains(" 0 passed"));
}

#[test]
fn the_binary_is_not_linked_to_an_rdma_library() {
    let libraries = run(Command::new("ldd").arg(BINARY)).exits(0).stdout;
    assert!(libraries.contains("libc.so") && !["verbs", "rdma", "mlx"].iter().any(|it| libraries.contains(it)));
}
