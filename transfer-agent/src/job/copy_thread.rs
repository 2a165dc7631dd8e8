//! The thread that does an attempt's copy.

use std::{io, sync::Arc, thread};

use chrono::Utc;
use spanlease_copy::{Attempt, Carrier, CopyContext, Permit, Progress};

use spanlease_protocol::{
    grant::{Grant, Side, Work},
    message::Report,
};
use tokio::sync::watch;

/// Held by an attempt's copy thread, so that the next attempt starts only once the last has stopped writing.
pub(crate) type AttemptLock = Arc<parking_lot::Mutex<()>>;

/// Dropping it stops the thread.
pub(super) struct CopyThread {
    carrier: Carrier,
    admit: watch::Sender<Permit>,
    progress: Arc<Progress>,
}

impl CopyThread {
    /// `None` if the grant has nothing to copy.
    pub(super) fn start(
        context: Arc<CopyContext>,
        grant: Grant,
        side: Side,
        carrier: Carrier,
        attempt_lock: AttemptLock,
    ) -> io::Result<Option<Self>> {
        let Grant { task, attempt: number, work, .. } = grant;
        let Work::Copy { from, to, terms, .. } = work else { return Ok(None) };
        let (admit, permit) = watch::channel(Permit::default());
        let handle = Self { carrier: carrier.clone(), admit, progress: Arc::default() };
        let progress = handle.progress.clone();
        let runtime = tokio::runtime::Handle::current();
        let attempt =
            Attempt { context, runtime, side, task, number, from, to, terms: *terms, carrier, permit, progress };
        thread::Builder::new().name("copy".into()).spawn(move || {
            let _guard = attempt_lock.lock();
            spanlease_copy::run(&attempt);
        })?;
        Ok(Some(handle))
    }

    pub(super) fn update_grant(&self, grant: &Grant) {
        if let Work::Copy { admitted, terms, .. } = &grant.work {
            let paths = grant.paths_at(Utc::now());
            let granted = grant.carrier.is_none().then(|| paths.iter().map(|path| path.forward_bps).sum());
            let guaranteed = paths.iter().map(|path| path.guaranteed_bps.min(path.forward_bps)).sum();
            self.admit.send_replace(Permit { admitted: *admitted, all_stored: terms.all_stored, granted, guaranteed });
        }
        self.carrier.pause(grant.paused);
    }

    pub(super) fn fill_report(&self, report: &mut Report) {
        (report.stage, report.stats) = self.progress.snapshot();
    }

    pub(super) async fn changed(&self) {
        self.progress.stage_changed().await;
    }
}

impl Drop for CopyThread {
    fn drop(&mut self) {
        self.carrier.cancel();
    }
}
