//! Decides when an attempt's report goes to the broker.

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
    to_broker: broadcast::Sender<ToBroker>,
    monitor: Monitor,
    report: Report,
    last_sent: Report,
    sent_at: Instant,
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
        let (to_broker, monitor) = (agent.to_broker.clone(), agent.config.monitor.clone());
        Self { to_broker, monitor, report, last_sent: Report::default(), sent_at: Instant::now() }
    }

    /// Brings the report up to date, and sends it if it matters or is due.
    pub(super) fn update(&mut self, update: impl FnOnce(&mut Report)) {
        update(&mut self.report);
        let pause = if self.report == self.last_sent { REPEAT_EVERY } else { REPORT_EVERY };
        if self.report.matters_since(&self.last_sent) || self.sent_at.elapsed() >= pause {
            self.monitor.record(&self.report);
            let _ = self.to_broker.send(ToBroker::Report(Box::new(self.report.clone())));
            (self.last_sent, self.sent_at) = (self.report.clone(), Instant::now());
        }
    }
}
