//! Puts a grant's paths and rates in force on a session.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use chrono::Utc;
use spanlease_model::progress::Limit;
use spanlease_multipath::{PathSpec, Session, SessionStatus, largest_datagram};
use spanlease_protocol::{
    grant::{Grant, PathGrant, Side, Work},
    message::Report,
};
use uuid::Uuid;

use crate::agent::Agent;

/// While it exists, routers' feedback reaches the session.
pub(super) struct PathUpdater {
    agent: Arc<Agent>,
    session: Session,
    grant: Uuid,
    side: Side,
    live: bool,
}

impl PathUpdater {
    pub(super) fn new(agent: &Arc<Agent>, grant: &Grant, side: Side, session: &Session) -> Self {
        let live = matches!(grant.work, Work::Live { .. });
        Self { agent: agent.clone(), session: session.clone(), grant: grant.id, side, live }
    }

    /// Returns how long these rates hold.
    pub(super) async fn apply(&mut self, grant: &Grant) -> Option<Duration> {
        let now = Utc::now();
        let paths = grant.paths_at(now).into_iter().map(|path| spec(&self.agent, &grant.work, path, self.side));
        let paths: Vec<PathSpec> = paths.filter(|path| self.agent.config.ports.contains(&path.local.port())).collect();
        self.session.set_paths(paths.clone()).await;
        self.agent.feedback.subscribe(self.grant, &self.session, &paths);
        grant.next_change(now).and_then(|at| (at - now).to_std().ok())
    }

    pub(super) fn fill_report(&self, status: SessionStatus, report: &mut Report) {
        (report.paths, report.busy_ports) = (status.paths, status.busy_ports);
        report.limited_by = status.limited_by.filter(|limit| self.side == Side::Source || *limit == Limit::Cpu);
        report.longest_stall_us = status.longest_stall.as_micros() as u64;
        report.wants_more = self.live && status.wants_more;
    }
}

impl Drop for PathUpdater {
    fn drop(&mut self) {
        self.agent.feedback.forget(self.grant);
    }
}

fn spec(agent: &Agent, work: &Work, path: PathGrant, side: Side) -> PathSpec {
    let steering = path.steering;
    let (local, remote, send_rate, receive_rate) = match side {
        Side::Source => (steering.source(), steering.destination(), path.forward_bps, path.reverse_bps),
        Side::Destination => (steering.destination(), steering.source(), path.reverse_bps, path.forward_bps),
    };
    // A copy's destination sends only small packets, and its narrow grant is better spent on them than on probes.
    let probes = side == Side::Source || matches!(work, Work::Probe | Work::Live { .. });
    PathSpec {
        id: path.allocation,
        links: path.links,
        local: SocketAddr::new(agent.config.bind.unwrap_or(local.ip()), local.port()),
        remote,
        dscp: steering.dscp,
        rtt: Duration::from_micros(path.rtt_us),
        shared: path.shared,
        by_port: path.controlled && !steering.roce,
        udp_only: path.controlled && !path.tcp,
        allocated: path.allocated,
        backup: path.backup,
        send_rate,
        receive_rate,
        largest_datagram: if probes { largest_datagram(remote) } else { 0 },
    }
}
