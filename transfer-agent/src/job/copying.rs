//! The thread that does an attempt's copy.

use std::{io, sync::Arc, thread};

use spanlease_model::{
    control::Report,
    grant::{Grant, Side, Work},
};
use tokio::sync::watch;

use super::Job;
use crate::{
    copy::{self, Permit, Progress},
    multipath::Channel,
};

/// Held by an attempt's copy thread, so that the next attempt starts only once the last has cleared its staging away.
pub(crate) type Baton = Arc<parking_lot::Mutex<()>>;

/// Dropping it stops the thread.
pub(super) struct Copying {
    channel: Channel,
    admit: watch::Sender<bool>,
    progress: Arc<Progress>,
}

impl Copying {
    /// `None` if the grant has nothing to copy.
    pub(super) fn start(job: &Job, channel: Channel, baton: Baton) -> io::Result<Option<Self>> {
        let Work::Copy { from, to, .. } = job.grants.borrow().work.clone() else { return Ok(None) };
        let (admit, permit) = Permit::new();
        let copying = Self { channel: channel.clone(), admit, progress: Arc::default() };
        let (agent, side, label, progress) = (job.agent.clone(), job.side, job.label.clone(), copying.progress.clone());
        thread::Builder::new().name("copy".into()).spawn(move || {
            let _turn = baton.lock();
            progress.settle(match side {
                Side::Source => copy::send(&agent.storage, &from, &channel, permit),
                Side::Destination => copy::receive(&agent.storage, &to, &label, &channel, permit, &progress),
            });
        })?;
        Ok(Some(copying))
    }

    pub(super) fn regrant(&self, grant: &Grant) {
        self.admit.send_replace(matches!(grant.work, Work::Copy { admitted: true, .. }));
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
