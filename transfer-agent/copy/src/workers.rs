//! What the threads of one end of a copy share: the first error, and waits that it ends.

use std::io;

use futures_executor::block_on;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;

use crate::{
    attempt::Attempt,
    error::{CopyError, stopped},
};

#[derive(Default)]
pub(crate) struct Workers {
    pub(crate) stop: CancellationToken,
    error: Mutex<Option<CopyError>>,
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.stop.cancel();
    }
}

impl Workers {
    /// They stop when the grant is withdrawn, whatever they are waiting for.
    pub(crate) fn of(attempt: &Attempt) -> Self {
        let (workers, mut permit) = (Self::default(), attempt.permit.clone());
        let stop = workers.stop.clone();
        attempt.runtime.spawn(async move {
            stop.run_until_cancelled(permit.wait_for(|_| false)).await;
            stop.cancel();
        });
        workers
    }

    /// An error or a panic stops all the others.
    pub(crate) fn run(&self, work: impl FnOnce() -> Result<(), CopyError>) {
        let stop = self.stop.clone().drop_guard();
        match work() {
            Ok(()) => drop(stop.disarm()),
            Err(error) => _ = self.error.lock().get_or_insert(error),
        }
    }

    pub(crate) fn check_stopped(&self) -> io::Result<()> {
        if self.stop.is_cancelled() { Err(stopped()) } else { Ok(()) }
    }

    pub(crate) fn result(&self) -> Result<(), CopyError> {
        self.error.lock().take().map_or(Ok(()), Err)
    }

    pub(crate) fn monitor<T>(&self, state: T) -> Monitor<T> {
        Monitor { state: state.into(), changed: Notify::new(), stop: self.stop.clone() }
    }
}

/// A state that workers change and wait for.
pub(crate) struct Monitor<T> {
    state: Mutex<T>,
    changed: Notify,
    stop: CancellationToken,
}

impl<T> Monitor<T> {
    /// For what nobody waits for.
    pub(crate) fn with<R>(&self, job: impl FnOnce(&mut T) -> R) -> R {
        job(&mut self.state.lock())
    }

    pub(crate) fn change<R>(&self, job: impl FnOnce(&mut T) -> R) -> R {
        let result = self.with(job);
        self.changed.notify_waiters();
        result
    }

    /// Tries after each change, until there is an answer or the workers stop.
    pub(crate) fn wait_for<R>(&self, mut answer: impl FnMut(&mut T) -> Option<R>) -> io::Result<R> {
        while !self.stop.is_cancelled() {
            let changed = self.changed.notified();
            match self.with(&mut answer) {
                Some(answer) => return Ok(answer),
                None => _ = block_on(self.stop.run_until_cancelled(changed)),
            }
        }
        Err(stopped())
    }
}
