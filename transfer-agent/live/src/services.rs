//! Keeps one task running for each forward, share and route in a pair's grant.
//!
//! It owns those tasks, and through them every listener and connection. Nothing is stored.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use spanlease_model::{
    path_health::PathState,
    pin::Pin,
    problem::{Code, Failure},
};
use spanlease_multipath::Session;
use spanlease_protocol::{
    grant::{Grant, ServiceGrant, ServiceSpec, Side, Work},
    message::Report,
};
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use uuid::Uuid;

use crate::{context::LiveContext, forward, multiplexer::Multiplexer, route, service::Service, share};

/// Connections outlive all of their paths for this long.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// At the end, how long the peer is given to hear that its connections are gone.
const CLOSE_TIMEOUT: Duration = Duration::from_millis(250);

/// Runs the services in one pair's grant, and no others.
pub struct Services {
    context: Arc<LiveContext>,
    grant: Uuid,
    multiplexer: Arc<Multiplexer>,
    side: Side,
    running: BTreeMap<Uuid, (Arc<Service>, JoinSet<Infallible>)>,
    /// Accepts the peer's channels.
    accept_task: JoinSet<()>,
    changed: Arc<Notify>,
    reachable_at: Instant,
}

/// Returns only if the service cannot be started.
async fn run_service(service: &Arc<Service>, terms: &ServiceSpec, side: Side) -> Result<Infallible, Failure> {
    match terms {
        ServiceSpec::Forward { listener, listen, allow_from, .. } if *listener == side => {
            forward::listen(service, *listen, allow_from).await
        }
        ServiceSpec::Forward { to, .. } => forward::dial(service, *to).await,
        ServiceSpec::Share { listener, listen, token_digest, masked_token, tls, .. } if *listener == side => {
            share::serve(service, *listen, (token_digest.clone(), masked_token.clone()), *tls).await
        }
        ServiceSpec::Share { path, links, .. } => share::serve_files(service, path, *links).await,
        ServiceSpec::Route { nets: [own, far] } if side == Side::Source => route::run(service, own, far).await,
        ServiceSpec::Route { nets: [far, own] } => route::run(service, own, far).await,
        ServiceSpec::Unknown => Err(Failure::new(Code::InvalidRequest, "the agent is too old for this; upgrade it")),
    }
}

impl Services {
    pub fn new(context: Arc<LiveContext>, (grant, peer): (Uuid, Pin), session: Session, side: Side) -> Self {
        let (multiplexer, mut accept_task) = (Arc::new(Multiplexer::new(session, peer)), JoinSet::new());
        accept_task.spawn(multiplexer.clone().accept_channels());
        context.sessions.set(grant, Some(multiplexer.clone()));
        let (running, changed, reachable_at) = (BTreeMap::new(), Arc::default(), Instant::now());
        Self { context, grant, multiplexer, side, running, accept_task, changed, reachable_at }
    }

    /// A grant that has expired has no services.
    pub async fn update_grant(&mut self, grant: &Grant) {
        match &grant.work {
            Work::Live { services } if Utc::now() < grant.exp => self.reconcile(services).await,
            _ => self.reconcile(&[]).await,
        }
    }

    /// A service's terms never change, so its id is enough to go by.
    async fn reconcile(&mut self, services: &[ServiceGrant]) {
        let gone = self.running.extract_if(.., |id, _| services.iter().all(|it| it.service != *id));
        for (_, (_, mut task)) in Vec::from_iter(gone) {
            task.shutdown().await;
        }
        for ServiceGrant { service: id, terms } in services.iter().cloned() {
            self.running.entry(id).or_insert_with(|| {
                let service =
                    Arc::new(Service::new(self.context.clone(), self.multiplexer.clone(), id, self.changed.clone()));
                let (own, side, mut task) = (service.clone(), self.side, JoinSet::new());
                task.spawn(async move {
                    loop {
                        let Err(failure) = run_service(&own, &terms, side).await;
                        own.set_outcome(Err(failure));
                        tokio::time::sleep(RETRY_EVERY).await;
                    }
                });
                (service, task)
            });
        }
    }

    /// `report` has the paths' health already.
    pub fn fill_report(&mut self, report: &mut Report) {
        if report.paths.iter().any(|path| !matches!(path.health.state, PathState::Down | PathState::Connecting)) {
            self.reachable_at = Instant::now();
        }
        self.multiplexer.set_unreachable(self.reachable_at.elapsed() > OUTAGE_LIMIT);
        report.services = self.running.values().filter_map(|(service, _)| service.report()).collect();
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// Resets every connection.
    pub async fn stop(mut self) {
        self.context.sessions.set(self.grant, None);
        let had_services = !self.running.is_empty();
        self.reconcile(&[]).await;
        self.accept_task.shutdown().await;
        let acknowledged = async {
            while had_services && !self.multiplexer.is_settled().await {
                tokio::time::sleep(CLOSE_TIMEOUT / 50).await;
            }
        };
        let _ = tokio::time::timeout(CLOSE_TIMEOUT, acknowledged).await;
    }
}
