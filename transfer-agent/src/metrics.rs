//! How the agent is doing, for monitoring.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use spanlease_model::path_health::{PathHealth, PathState};
use spanlease_protocol::message::{PathReport, Report};
use uuid::Uuid;

/// Clones share one record.
#[derive(Clone, Debug, Default)]
pub struct Monitor(Arc<Mutex<Vitals>>);

#[derive(Clone, Debug, Default)]
pub struct Vitals {
    pub connected: bool,
    pub delivered_bytes: u64,
    pub sent_packets: u64,
    pub lost_packets: u64,
    /// How often a path has gone down.
    pub path_failures: u64,
    /// By grant.
    work: HashMap<Uuid, Vec<PathReport>>,
}

impl Vitals {
    pub fn grants(&self) -> usize {
        self.work.len()
    }

    pub fn paths(&self) -> impl Iterator<Item = &PathHealth> {
        self.work.values().flatten().map(|path| &path.health)
    }
}

impl Monitor {
    pub fn read(&self) -> Vitals {
        self.0.lock().clone()
    }

    pub(crate) fn set_connected(&self, connected: bool) {
        self.0.lock().connected = connected;
    }

    pub(crate) fn note(&self, report: &Report) {
        let mut vitals = self.0.lock();
        let before = vitals.work.insert(report.grant, report.paths.clone()).unwrap_or_default();
        for path in &report.paths {
            let old = before.iter().find(|old| old.allocation == path.allocation);
            let more = |count: fn(&PathReport) -> u64| count(path).saturating_sub(old.map_or(0, count));
            vitals.delivered_bytes += more(|path| path.delivered_bytes);
            vitals.sent_packets += more(|path| path.health.sent_packets);
            vitals.lost_packets += more(|path| path.health.lost_packets);
            vitals.path_failures += more(|path| (path.health.state == PathState::Down).into());
        }
    }

    pub(crate) fn forget(&self, grant: Uuid) {
        self.0.lock().work.remove(&grant);
    }
}
