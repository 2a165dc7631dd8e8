//! Decides when the broker hears how an attempt stands.

use std::time::{Duration, Instant};

use spanlease_protocol::{
    grant::Grant,
    message::{Report, ToBroker},
};
use tokio::sync::broadcast;

use crate::{agent::Agent, metrics::Monitor};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// An unchanged report is repeated this often, in case it was lost.
pub(super) const REPEAT_EVERY: Duration = Duration::from_secs(1);

pub(super) struct Reporter {
    uplink: broadcast::Sender<ToBroker>,
    monitor: Monitor,
    report: Report,
    last_said: Report,
    said_at: Instant,
}

impl Drop for Reporter {
    fn drop(&mut self) {
        self.monitor.note(&self.report);
        self.monitor.forget(self.report.grant);
    }
}

impl Reporter {
    pub(super) fn new(agent: &Agent, grant: &Grant) -> Self {
        let report = Report { grant: grant.id, attempt: grant.attempt, version: grant.version, ..Report::default() };
        let (uplink, monitor) = (agent.to_broker.clone(), agent.config.monitor.clone());
        Self { uplink, monitor, report, last_said: Report::default(), said_at: Instant::now() }
    }

    /// Brings the report up to date, and sends it if it matters or is due.
    pub(super) fn say(&mut self, update: impl FnOnce(&mut Report)) {
        update(&mut self.report);
        let pause = if self.report == self.last_said { REPEAT_EVERY } else { REPORT_EVERY };
        if self.report.matters_since(&self.last_said) || self.said_at.elapsed() >= pause {
            self.monitor.note(&self.report);
            let _ = self.uplink.send(ToBroker::Report(Box::new(self.report.clone())));
            (self.last_said, self.said_at) = (self.report.clone(), Instant::now());
        }
    }
}
