//! Keeps one task running for each forward, share and route in a pair's grant.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use chrono::Utc;
use spanlease_model::{
    path_health::PathState,
    pin::Pin,
    problem::{Code, Failure},
};
use spanlease_multipath::Session;
use spanlease_protocol::{
    grant::{Duty, DutyTerms, Grant, Side, Work},
    message::Report,
};
use tokio::{sync::Notify, task::JoinSet, time::Instant};
use uuid::Uuid;

use crate::{context::LiveContext, forward, multiplexer::Switchboard, route, service::Post, share};

/// Connections outlive all of their paths for this long.
const OUTAGE_LIMIT: Duration = Duration::from_secs(60);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// At the end, how long the peer is given to hear that its connections are gone.
const FAREWELL: Duration = Duration::from_millis(250);

/// Runs the duties in one pair's grant, and no others.
pub struct Duties {
    agent: Arc<LiveContext>,
    grant: Uuid,
    board: Arc<Switchboard>,
    side: Side,
    running: BTreeMap<Uuid, (Arc<Post>, JoinSet<Infallible>)>,
    /// Takes the peer's calls.
    operator: JoinSet<()>,
    news: Arc<Notify>,
    reachable_at: Instant,
}

/// Returns only if the duty cannot be started.
async fn perform(post: &Arc<Post>, terms: &DutyTerms, side: Side) -> Result<Infallible, Failure> {
    match terms {
        DutyTerms::Forward { listener, listen, allow_from, .. } if *listener == side => {
            forward::listen(post, *listen, allow_from).await
        }
        DutyTerms::Forward { to, .. } => forward::dial(post, *to).await,
        DutyTerms::Share { listener, listen, token_digest, tls, .. } if *listener == side => {
            share::serve(post, *listen, token_digest.clone(), *tls).await
        }
        DutyTerms::Share { path, .. } => share::supply(post, path).await,
        DutyTerms::Route { nets: [own, far] } if side == Side::Source => route::run(post, own, far).await,
        DutyTerms::Route { nets: [far, own] } => route::run(post, own, far).await,
        DutyTerms::Unknown => Err(Failure::new(Code::InvalidRequest, "the agent is too old for this; upgrade it")),
    }
}

impl Duties {
    pub fn new(agent: Arc<LiveContext>, (grant, peer): (Uuid, Pin), session: Session, side: Side) -> Self {
        let (board, mut operator) = (Arc::new(Switchboard::new(session, peer)), JoinSet::new());
        operator.spawn(board.clone().operate());
        agent.carriers.set(grant, Some(board.clone()));
        let (running, news, reachable_at) = (BTreeMap::new(), Arc::default(), Instant::now());
        Self { agent, grant, board, side, running, operator, news, reachable_at }
    }

    /// A grant that has expired has no duties.
    pub async fn regrant(&mut self, grant: &Grant) {
        match &grant.work {
            Work::Live { duties } if Utc::now() < grant.exp => self.keep(duties).await,
            _ => self.keep(&[]).await,
        }
    }

    /// A service's terms never change, so its id is enough to go by.
    async fn keep(&mut self, duties: &[Duty]) {
        let gone = self.running.extract_if(.., |id, _| duties.iter().all(|duty| duty.service != *id));
        for (_, (_, mut task)) in Vec::from_iter(gone) {
            task.shutdown().await;
        }
        for Duty { service, terms } in duties.iter().cloned() {
            self.running.entry(service).or_insert_with(|| {
                let post = Arc::new(Post::new(self.agent.clone(), self.board.clone(), service, self.news.clone()));
                let (own, side, mut task) = (post.clone(), self.side, JoinSet::new());
                task.spawn(async move {
                    loop {
                        let Err(failure) = perform(&own, &terms, side).await;
                        own.set_outcome(Err(failure));
                        tokio::time::sleep(RETRY_EVERY).await;
                    }
                });
                (post, task)
            });
        }
    }

    /// `report` has the paths' health already.
    pub fn describe(&mut self, report: &mut Report) {
        if report.paths.iter().any(|path| !matches!(path.health.state, PathState::Down | PathState::Connecting)) {
            self.reachable_at = Instant::now();
        }
        self.board.set_cut_off(self.reachable_at.elapsed() > OUTAGE_LIMIT);
        report.duties = self.running.values().filter_map(|(post, _)| post.report()).collect();
    }

    pub async fn changed(&self) {
        self.news.notified().await;
    }

    /// Resets every connection.
    pub async fn stop(mut self) {
        self.agent.carriers.set(self.grant, None);
        let had_duties = !self.running.is_empty();
        self.keep(&[]).await;
        self.operator.shutdown().await;
        let heard = async {
            while had_duties && !self.board.is_settled().await {
                tokio::time::sleep(FAREWELL / 50).await;
            }
        };
        let _ = tokio::time::timeout(FAREWELL, heard).await;
    }
}
