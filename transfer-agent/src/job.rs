//! One attempt at the work of one grant.
//!
//! A job owns its session, and the copy or the services on it. It stores nothing: what outlasts a crash is in the
//! copy's journal.

mod copy_thread;
mod paths;
mod reporter;

use std::{io, sync::Arc, time::Duration};

use spanlease_copy::Carrier;
use spanlease_live::Services;
use spanlease_model::problem::{Code, Failure};
use spanlease_multipath::Session;
use spanlease_protocol::{
    grant::{Grant, HopTerms, Side, Work},
    message::{Report, Stage},
};
use spanlease_relay::{Hop, Tunnel};
use tokio::sync::watch;

pub(crate) use self::copy_thread::AttemptLock;
use self::{copy_thread::CopyThread, paths::PathUpdater, reporter::Reporter};
use crate::agent::Agent;

/// How often a copy with no session of its own looks at its progress.
const LOOK_EVERY: Duration = Duration::from_millis(100);

/// What all parts of an attempt know.
struct Job {
    agent: Arc<Agent>,
    grants: watch::Receiver<Grant>,
    side: Side,
    /// Names the grant and the attempt.
    label: String,
    reporter: Reporter,
}

/// Runs until `grants` closes.
pub(crate) async fn run(agent: Arc<Agent>, grants: watch::Receiver<Grant>, side: Side, attempt_lock: AttemptLock) {
    let grant = grants.borrow().clone();
    tracing::info!(task_id = %grant.task, attempt = grant.attempt, "starting as {side:?}");
    let (label, reporter) = (format!("{}-{}", grant.id, grant.attempt), Reporter::new(&agent, &grant));
    let mut job = Job { agent, grants, side, label, reporter };
    let ended = match (&grant.work, grant.carrier) {
        (Work::Live { .. }, _) => job.serve().await,
        (Work::Relay { terms }, _) => job.relay(terms).await,
        (Work::Copy { terms, .. }, Some(transfer)) if terms.is_branch => {
            job.copy_as_branch(transfer, attempt_lock).await
        }
        (_, Some(carrier)) => job.copy_on_reservation(carrier, attempt_lock).await,
        (_, None) => job.copy(attempt_lock).await,
    };
    if let Err(error) = ended {
        tracing::warn!(task_id = %grant.task, "interrupted: {error:#}");
        loop {
            job.reporter.update(|report| report.stage = Stage::Interrupted(format!("{error:#}")));
            if let Ok(Err(_)) = tokio::time::timeout(reporter::REPEAT_EVERY, job.grants.changed()).await {
                break;
            }
        }
    }
    tracing::info!(task_id = %grant.task, "stopped");
}

/// What an attempt does with its session.
enum Activity<'a> {
    Probing,
    Copying(&'a CopyThread),
    Serving(&'a mut Services),
    Relaying(&'a Hop),
}

impl Activity<'_> {
    async fn update_grant(&mut self, grant: &Grant) {
        match self {
            Self::Probing => {}
            Self::Copying(thread) => thread.update_grant(grant),
            Self::Serving(services) => services.update_grant(grant).await,
            Self::Relaying(hop) => {
                if let Work::Relay { terms } = &grant.work {
                    hop.set_terms(terms);
                }
            }
        }
    }

    fn fill_report(&mut self, report: &mut Report) {
        match self {
            Self::Probing => {}
            Self::Copying(thread) => thread.fill_report(report),
            Self::Serving(services) => services.fill_report(report),
            Self::Relaying(hop) => report.stage = hop.failure().map_or(Stage::Scanning, Stage::Interrupted),
        }
    }

    /// Returns when there is news that should not wait for the next status.
    async fn changed(&self) {
        match self {
            Self::Probing | Self::Relaying(_) => std::future::pending().await,
            Self::Copying(thread) => thread.changed().await,
            Self::Serving(services) => services.changed().await,
        }
    }
}

impl Job {
    fn peer(&self) -> spanlease_model::pin::Pin {
        let grant = self.grants.borrow();
        if self.side == Side::Source { grant.destination.key } else { grant.source.key }
    }

    fn start_session(&self) -> anyhow::Result<Session> {
        let mut config = self.agent.sessions.clone();
        if matches!(self.grants.borrow().work, Work::Live { .. }) {
            config.max_channels += 2 * spanlease_live::MAX_CONNECTIONS;
        }
        Session::start(&self.agent.identity.credentials, self.peer(), &self.label, config)
    }

    /// `None` if the grant has nothing to copy.
    fn start_copy(&self, carrier: Carrier, attempt_lock: AttemptLock) -> io::Result<Option<CopyThread>> {
        let grant = self.grants.borrow().clone();
        CopyThread::start(self.agent.copies.clone(), grant, self.side, carrier, attempt_lock)
    }

    /// A copy or a probe, on a session of its own.
    async fn copy(&mut self, attempt_lock: AttemptLock) -> anyhow::Result<()> {
        let session = self.start_session()?;
        let thread = self.start_copy(Carrier::Channel(session.first_channel()), attempt_lock)?;
        self.run_session(&session, thread.as_ref().map_or(Activity::Probing, Activity::Copying)).await;
        // The session ends before the copy, so that the peer hears why from the broker, and not as a broken channel.
        Ok(session.stop().await?)
    }

    /// A copy on the session of a reservation.
    async fn copy_on_reservation(&mut self, carrier: uuid::Uuid, attempt_lock: AttemptLock) -> anyhow::Result<()> {
        let (agent, label, peer, side) = (self.agent.clone(), self.label.clone(), self.peer(), self.side);
        let mut opening = std::pin::pin!(agent.live.sessions.open_copy_channel(carrier, peer, side, &label));
        let (session, channel) = loop {
            tokio::select! {
                opened = &mut opening => break opened?,
                changed = self.grants.changed() => if changed.is_err() { return Ok(()) },
            }
        };
        let thread = self.start_copy(Carrier::Channel(channel), attempt_lock)?;
        self.run_session(&session, thread.as_ref().map_or(Activity::Probing, Activity::Copying)).await;
        anyhow::ensure!(self.grants.has_changed().is_err(), "its reservation's session has ended");
        Ok(())
    }

    /// One destination's part of a transfer that goes along trees. The hops have jobs of their own.
    async fn copy_as_branch(&mut self, transfer: uuid::Uuid, attempt_lock: AttemptLock) -> anyhow::Result<()> {
        let Grant { task, attempt, .. } = *self.grants.borrow();
        let tunnel = Tunnel::start(&self.agent.relays, transfer, (task, attempt), self.side);
        let carrier = Carrier::Tunnel(tunnel, self.agent.copies.shared_blocks.of(transfer));
        let Some(thread) = self.start_copy(carrier, attempt_lock)? else { return Ok(()) };
        loop {
            let grant = self.grants.borrow_and_update().clone();
            thread.update_grant(&grant);
            self.reporter.on_obeyed(&grant);
            loop {
                self.reporter.update(|report| thread.fill_report(report));
                tokio::select! {
                    changed = self.grants.changed() => if changed.is_ok() { break } else { return Ok(()) },
                    _ = tokio::time::timeout(LOOK_EVERY, thread.changed()) => {}
                }
            }
        }
    }

    /// One hop of such a transfer.
    async fn relay(&mut self, terms: &HopTerms) -> anyhow::Result<()> {
        let session = self.start_session()?;
        let hop = Hop::start(&self.agent.relays, &session, self.side, terms);
        self.run_session(&session, Activity::Relaying(&hop)).await;
        drop(hop);
        Ok(session.stop().await?)
    }

    /// A pair of a reservation. It needs no new attempt to start afresh, and so no broker.
    async fn serve(&mut self) -> anyhow::Result<()> {
        while self.grants.has_changed().is_ok() {
            let session = self.start_session()?;
            let id = self.grants.borrow().id;
            let mut services = Services::new(self.agent.live.clone(), (id, self.peer()), session.clone(), self.side);
            self.run_session(&session, Activity::Serving(&mut services)).await;
            services.stop().await;
            if let Err(error) = session.stop().await {
                tracing::warn!(grant = %id, "the session broke, and starts again: {error}");
                let _ = tokio::time::timeout(reporter::REPEAT_EVERY, self.grants.changed()).await;
            }
        }
        Ok(())
    }

    /// Keeps the session at the granted rates, and reports. Returns when the grant is withdrawn or the session breaks.
    async fn run_session(&mut self, session: &Session, mut activity: Activity<'_>) {
        let mut status = session.status();
        let mut paths = {
            let grant = self.grants.borrow();
            grant.carrier.is_none().then(|| PathUpdater::new(&self.agent, &grant, self.side, session))
        };
        loop {
            let grant = self.grants.borrow_and_update().clone();
            let lasts = match &mut paths {
                Some(paths) => paths.apply(&grant).await,
                None => None,
            };
            activity.update_grant(&grant).await;
            self.reporter.on_obeyed(&grant);
            let mut expiry = std::pin::pin!(tokio::time::sleep(lasts.unwrap_or(Duration::from_secs(3600))));
            loop {
                let current = status.borrow_and_update().clone();
                self.reporter.update(|report| {
                    paths.iter().for_each(|paths| paths.fill_report(current.clone(), report));
                    activity.fill_report(report);
                    if let (Activity::Copying(_) | Activity::Relaying(_), Some(cause)) = (&activity, &current.refusal) {
                        report.stage = Stage::Failed(Failure::new(Code::Unreachable, cause));
                    }
                });
                tokio::select! {
                    changed = self.grants.changed() => {
                        if changed.is_ok() {
                            break;
                        }
                        // A hop learns of its end only in this way, and has yet to count its last bytes.
                        if let (Activity::Relaying(_), Some(paths)) = (&activity, &paths) {
                            session.refresh_status().await;
                            let last = status.borrow().clone();
                            self.reporter.send_now(|report| paths.fill_report(last, report));
                        }
                        return;
                    }
                    changed = status.changed() => if changed.is_err() { return },
                    () = &mut expiry => break,
                    // The last report of a copy must count the last bytes.
                    () = activity.changed() => session.refresh_status().await,
                }
            }
        }
    }
}
