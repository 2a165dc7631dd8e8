//! The thread that does an attempt's copy.

use std::{io, sync::Arc, thread};

use spanlease_copy::{Attempt, Leave, Progress};
use spanlease_multipath::Channel;
use spanlease_protocol::{
    grant::{Grant, Work},
    message::Report,
};
use tokio::sync::watch;

use super::Job;

/// Held by an attempt's copy thread, so that the next attempt starts only once the last has stopped writing.
pub(crate) type Baton = Arc<parking_lot::Mutex<()>>;

/// Dropping it stops the thread.
pub(super) struct Copying {
    channel: Channel,
    admit: watch::Sender<Leave>,
    progress: Arc<Progress>,
}

impl Copying {
    /// `None` if the grant has nothing to copy.
    pub(super) fn start(job: &Job, channel: Channel, baton: Baton) -> io::Result<Option<Self>> {
        let Grant { task, attempt: number, work, .. } = job.grants.borrow().clone();
        let Work::Copy { from, to, terms, .. } = work else { return Ok(None) };
        let (admit, leave) = watch::channel(Leave::default());
        let copying = Self { channel: channel.clone(), admit, progress: Arc::default() };
        let (context, side, progress) = (job.agent.copies.clone(), job.side, copying.progress.clone());
        let runtime = tokio::runtime::Handle::current();
        let attempt =
            Attempt { context, runtime, side, task, number, from, to, terms: *terms, channel, leave, progress };
        thread::Builder::new().name("copy".into()).spawn(move || {
            let _turn = baton.lock();
            spanlease_copy::run(&attempt);
        })?;
        Ok(Some(copying))
    }

    pub(super) fn regrant(&self, grant: &Grant) {
        if let Work::Copy { admitted, terms, .. } = &grant.work {
            self.admit.send_replace(Leave { admitted: *admitted, all_stored: terms.all_stored });
        }
        self.channel.pause(grant.paused);
    }

    pub(super) fn describe(&self, report: &mut Report) {
        (report.stage, report.tally) = self.progress.snapshot();
    }

    pub(super) async fn changed(&self) {
        self.progress.stage_changed().await;
    }
}

impl Drop for Copying {
    fn drop(&mut self) {
        self.channel.cancel();
    }
}
