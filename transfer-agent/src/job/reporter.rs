//! Decides when an attempt's report goes to the broker.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use spanlease_protocol::{
    grant::Grant,
    message::{GrantStatus, Report},
};

use crate::{agent::Agent, metrics::Monitor, outbox::Outbox};

/// An unchanged report is repeated this often, in case it was lost, unless the broker wants fewer.
pub(super) const REPEAT_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    outbox: Arc<Outbox>,
    monitor: Monitor,
    report: Report,
    /// The grant that is in force.
    grant: Grant,
    last_sent: Report,
    sent_at: Instant,
    /// The connection on which the broker has been told of all that matters. `None` if it has yet to be.
    told_on: Option<u32>,
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.monitor.record(&self.report);
        self.monitor.forget(self.report.grant);
    }
}

impl Reporter {
    pub(super) fn new(agent: &Agent, grant: &Grant) -> Self {
        let report = Report { grant: grant.id, attempt: grant.attempt, version: grant.version, ..Report::default() };
        let (outbox, monitor, grant) = (agent.outbox.clone(), agent.config.monitor.clone(), grant.clone());
        Self { outbox, monitor, report, grant, last_sent: Report::default(), sent_at: Instant::now(), told_on: None }
    }

    /// The broker may be waiting to hear that new rates are in force, but not for a mere renewal.
    pub(super) fn on_obeyed(&mut self, grant: &Grant) {
        self.told_on.take_if(|_| !grant.renews(&self.grant));
        (self.report.version, self.grant) = (grant.version, grant.clone());
    }

    pub(super) fn send_now(&mut self, update: impl FnOnce(&mut Report)) {
        self.told_on = None;
        self.update(update);
    }

    /// Brings the report up to date, and sends it if it matters or is due.
    pub(super) fn update(&mut self, update: impl FnOnce(&mut Report)) {
        update(&mut self.report);
        let connection = Some(self.outbox.connections());
        let urgent = std::mem::replace(&mut self.told_on, connection) != connection
            || self.report.matters_since(&self.last_sent);
        let silent_for = self.sent_at.elapsed();
        if urgent || (silent_for >= self.outbox.pace() && (silent_for >= REPEAT_EVERY || self.report != self.last_sent))
        {
            self.monitor.record(&self.report);
            self.outbox.add(GrantStatus::Report(Box::new(self.report.clone())), urgent);
            (self.last_sent, self.sent_at) = (self.report.clone(), Instant::now());
        }
    }
}
