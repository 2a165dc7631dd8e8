//! One attempt at the work of one grant: keeps its session at the granted rates, and reports to the broker.

use std::{net::SocketAddr, sync::Arc, thread, time::Duration};

use chrono::Utc;
use spanlease_model::{
    control::{Report, Stage, ToBroker},
    grant::{Grant, PathGrant, Side, Work},
    transfer::Limit,
};
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use crate::{
    Agent,
    copy::{self, Permit, Progress},
    multipath::{self, PathSpec, Session},
};

const REPORT_EVERY: Duration = Duration::from_millis(200);
/// An unchanged report is repeated this often, in case it was lost.
const REPEAT_EVERY: Duration = Duration::from_secs(1);

/// Held by an attempt's copy thread, so that the next attempt starts only once the last has cleared its staging away.
pub(crate) type Baton = Arc<parking_lot::Mutex<()>>;

/// Runs until `grants` closes.
pub(crate) async fn run(agent: Arc<Agent>, mut grants: watch::Receiver<Grant>, side: Side, baton: Baton) {
    let grant = grants.borrow().clone();
    tracing::info!(task = %grant.task, attempt = grant.attempt, "starting as {side:?}");
    let peer = if side == Side::Source { grant.destination.key } else { grant.source.key };
    let label = format!("{}-{}", grant.id, grant.attempt);
    let progress = Arc::new(Progress::default());
    let (admit, permit) = Permit::new();
    let started = Session::start(&agent.identity.credentials, peer, &label).and_then(|session| {
        if let Work::Copy { from, to, .. } = grant.work.clone() {
            let (agent, session, progress) = (agent.clone(), session.clone(), progress.clone());
            thread::Builder::new().name("copy".into()).spawn(move || {
                let _turn = baton.lock();
                progress.settle(match side {
                    Side::Source => copy::send(&agent.storage, &from, &session, permit),
                    Side::Destination => copy::receive(&agent.storage, &to, &label, &session, permit, &progress),
                });
            })?;
        }
        Ok(session)
    });
    let mut report = Report { grant: grant.id, attempt: grant.attempt, version: grant.version, ..Report::default() };
    let ended = match started {
        Ok(session) => {
            follow(&agent, &session, &mut grants, side, &admit, &progress, &mut report).await;
            agent.feedback.forget(grant.id);
            drop(admit);
            session.stop().await.map_err(anyhow::Error::from)
        }
        Err(error) => Err(error),
    };
    if let Err(error) = ended {
        tracing::warn!(task = %grant.task, "interrupted: {error:#}");
        report.stage = Stage::Interrupted(format!("{error:#}"));
        loop {
            let _ = agent.uplink.send(ToBroker::Report(Box::new(report.clone())));
            if let Ok(Err(_)) = tokio::time::timeout(REPEAT_EVERY, grants.changed()).await {
                break;
            }
        }
    }
    tracing::info!(task = %grant.task, "stopped");
}

/// Returns when the grant is withdrawn or the session breaks.
async fn follow(
    agent: &Agent,
    session: &Session,
    grants: &mut watch::Receiver<Grant>,
    side: Side,
    admit: &watch::Sender<bool>,
    progress: &Progress,
    report: &mut Report,
) {
    let mut status = session.status();
    let (mut last_said, mut said_at) = (Report::default(), Instant::now());
    loop {
        let (grant, now) = (grants.borrow_and_update().clone(), Utc::now());
        let paths = grant.paths_at(now).into_iter().map(|path| spec(agent, &grant.work, path, side));
        let paths: Vec<PathSpec> = paths.filter(|path| agent.config.ports.contains(&path.local.port())).collect();
        session.set_paths(paths.clone()).await;
        agent.feedback.subscribe(grant.id, session, &paths);
        admit.send_replace(matches!(grant.work, Work::Copy { admitted: true, .. }));
        report.version = grant.version;

        let lapse = grant.next_change(now).and_then(|at| (at - now).to_std().ok());
        let mut lapse = std::pin::pin!(sleep(lapse.unwrap_or(Duration::from_secs(3600))));
        loop {
            let current = status.borrow_and_update().clone();
            (report.stage, report.tally) = progress.snapshot();
            (report.paths, report.busy_ports) = (current.paths, current.busy_ports);
            report.limited_by = current.limited_by.filter(|limit| side == Side::Source || *limit == Limit::Cpu);
            report.longest_stall_us = current.longest_stall.as_micros() as u64;
            if report.matters_since(&last_said)
                || said_at.elapsed() >= if *report == last_said { REPEAT_EVERY } else { REPORT_EVERY }
            {
                let _ = agent.uplink.send(ToBroker::Report(Box::new(report.clone())));
                (last_said, said_at) = (report.clone(), Instant::now());
            }
            tokio::select! {
                changed = grants.changed() => if changed.is_ok() { break } else { return },
                changed = status.changed() => if changed.is_err() { return },
                () = &mut lapse => break,
                () = progress.stage_changed() => if progress.snapshot().0 == Stage::Finished {
                    // The last report must count the last bytes.
                    session.refresh_status().await;
                },
            }
        }
    }
}

fn spec(agent: &Agent, work: &Work, path: PathGrant, side: Side) -> PathSpec {
    let steering = path.steering;
    let (local, remote, send_rate, receive_rate) = match side {
        Side::Source => (steering.source(), steering.destination(), path.forward_bps, path.reverse_bps),
        Side::Destination => (steering.destination(), steering.source(), path.reverse_bps, path.forward_bps),
    };
    // A copy's destination sends only small packets, and its narrow grant is better spent on them than on probes.
    let probes = side == Side::Source || *work == Work::Probe;
    PathSpec {
        id: path.allocation,
        links: path.links,
        local: SocketAddr::new(agent.config.bind.unwrap_or(local.ip()), local.port()),
        remote,
        dscp: steering.dscp,
        rtt: Duration::from_micros(path.rtt_us),
        shared: path.shared,
        allocated: path.allocated,
        send_rate,
        receive_rate,
        largest_datagram: if probes { multipath::largest_datagram(remote) } else { 0 },
    }
}
