//! The agent's counters, for monitoring. They start from zero with the process.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use spanlease_model::path_health::{PathHealth, PathState};
use spanlease_protocol::message::{PathReport, Report};
use uuid::Uuid;

/// Clones share one record.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<Metrics>>);

#[derive(Clone, Debug, Default)]
pub struct Metrics {
    pub connected: bool,
    pub delivered_bytes: u64,
    pub sent_packets: u64,
    pub lost_packets: u64,
    /// How often a path has gone down.
    pub path_failures: u64,
    /// By grant.
    work: HashMap<Uuid, Vec<PathReport>>,
}

impl Metrics {
    pub fn grants(&self) -> usize {
        self.work.len()
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathHealth> {
        self.work.values().flatten().map(|path| &path.health)
    }
}

impl Monitor {
    pub fn read(&self) -> Metrics {
        self.0.lock().clone()
    }

    /// Returns whether it was.
    pub(crate) fn set_connected(&self, connected: bool) -> bool {
        std::mem::replace(&mut self.0.lock().connected, connected)
    }

    pub(crate) fn record(&self, report: &Report) {
        let mut metrics = self.0.lock();
        let before = metrics.work.insert(report.grant, report.paths.clone()).unwrap_or_default();
        for path in &report.paths {
            let old = before.iter().find(|old| old.allocation == path.allocation);
            let more = |count: fn(&PathReport) -> u64| count(path).saturating_sub(old.map_or(0, count));
            metrics.delivered_bytes += more(|path| path.delivered_bytes);
            metrics.sent_packets += more(|path| path.health.sent_packets);
            metrics.lost_packets += more(|path| path.health.lost_packets);
            metrics.path_failures += more(|path| (path.health.state == PathState::Down).into());
        }
    }

    pub(crate) fn forget(&self, grant: Uuid) {
        self.0.lock().work.remove(&grant);
    }
}
