//! Says what stays behind at the broker when a command is interrupted.

use std::sync::Once;

use parking_lot::Mutex;
use tokio::signal::unix::{SignalKind, signal};

use crate::output::Output;

static LEFT_BEHIND: Mutex<String> = Mutex::new(String::new());

async fn watch(mut signals: tokio::signal::unix::Signal, kind: SignalKind, output: Output) {
    signals.recv().await;
    output.warn(format_args!("interrupted: {}", LEFT_BEHIND.lock()));
    // A shell goes on with its script after a command that only exits, whatever the code.
    let _ = signal_hook::low_level::emulate_default_handler(kind.as_raw_value());
}

/// From now on, SIGINT and SIGTERM print this on stderr before they end the process, with `--quiet` too.
pub(crate) fn leaves(what: String, output: Output) {
    static WATCH: Once = Once::new();
    *LEFT_BEHIND.lock() = what;
    WATCH.call_once(|| {
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            if let Ok(signals) = signal(kind) {
                tokio::spawn(watch(signals, kind, output));
            }
        }
    });
}

/// For a request that has no answer yet. `command` shows what it may have made.
pub(crate) fn may_leave(command: &str, output: Output) {
    leaves(format!("the request may have reached the broker; `spanlease {command}` shows whether it did"), output);
}
