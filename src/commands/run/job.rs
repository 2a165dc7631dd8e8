//! The job's process: its signals, and how it ends.

use std::{ffi::OsString, io, os::unix::process::ExitStatusExt};

use rustix::process::{Pid, Signal, kill_process, set_parent_process_death_signal};
use signal_hook::{
    consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2},
    iterator::{SignalsInfo, exfiltrator::WithRawSiginfo},
};
use spanlease_model::inert;
use tokio::{process::Command, sync::mpsc};

use super::environment::Environment;
use crate::output::Output;

pub(super) enum Ending {
    Code(i32),
    /// By this signal.
    Interrupted(i32),
}

impl Ending {
    pub(super) fn exit(self) -> ! {
        // A shell goes on with its script after a command that only exits, whatever the code.
        if matches!(self, Self::Interrupted(SIGINT)) {
            let _ = signal_hook::low_level::emulate_default_handler(SIGINT);
        }
        std::process::exit(match self {
            Self::Code(code) => code,
            Self::Interrupted(signal) => 128 + signal,
        })
    }
}

/// Each with whether the terminal has sent it to the job too.
pub(super) struct Signals(mpsc::UnboundedReceiver<(i32, bool)>);

/// One bit for each signal, from the lowest.
fn ignored_signals() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    u64::from_str_radix(status.lines().find_map(|line| line.strip_prefix("SigIgn:"))?.trim(), 16).ok()
}

impl Signals {
    /// One that is ignored, as under `nohup`, stays so, for the job too.
    pub(super) fn take_over() -> io::Result<Self> {
        let (ignored, all) = (ignored_signals().unwrap_or(0), [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2]);
        let mut signals =
            SignalsInfo::<WithRawSiginfo>::new(all.into_iter().filter(|it| ignored >> (it - 1) & 1 == 0))?;
        let (sender, receiver) = mpsc::unbounded_channel();
        std::thread::Builder::new().name("signals".into()).spawn(move || {
            // The kernel's own have a positive code, and those of `kill` do not.
            signals.forever().try_for_each(|it| sender.send((it.si_signo, it.si_code > 0 && it.si_signo != SIGHUP)))
        })?;
        Ok(Self(receiver))
    }

    pub(super) async fn next(&mut self) -> i32 {
        match self.0.recv().await {
            Some((signal, _)) => signal,
            None => std::future::pending().await,
        }
    }
}

/// Call this on the main thread, whose end the job is told of.
#[allow(unsafe_code)]
pub(super) async fn run(
    words: &[OsString],
    environment: &Environment,
    signals: &mut Signals,
    output: Output,
) -> anyhow::Result<Ending> {
    let mut command = Command::new(&words[0]);
    environment.apply(command.args(&words[1..]));
    // Without this process it is about to lose its network.
    // SAFETY: the closure makes one system call, which is safe between `fork` and `exec`.
    unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::TERM))?)) };
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            output.warn(format_args!("error: cannot run {}: {error}", inert(words[0].as_encoded_bytes())));
            return Ok(Ending::Code(if error.kind() == io::ErrorKind::NotFound { 127 } else { 126 }));
        }
    };
    let pid = child.id().and_then(|id| Pid::from_raw(id as i32));
    loop {
        tokio::select! {
            status = child.wait() => {
                let status = status?;
                return Ok(status.signal().map_or(Ending::Code(status.code().unwrap_or(1)), Ending::Interrupted));
            }
            Some((signal, job_has_it)) = signals.0.recv() => {
                if let Some((pid, signal)) = pid.zip(Signal::from_named_raw(signal)).filter(|_| !job_has_it) {
                    let _ = kill_process(pid, signal);
                }
            }
        }
    }
}
