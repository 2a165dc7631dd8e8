//! Agents that obey their grants, move a fluid between their disks, and report as the real ones do.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use chrono::TimeDelta;
use spanlease_control::AgentState;
use spanlease_model::{Time, path_health::PathHealth, progress::Limit};
use spanlease_protocol::{
    grant::{Grant, PathGrant, Work},
    message::{CopyStats, GrantStatus, Needs, PathReport, Report, Stage},
};
use uuid::Uuid;

use crate::{
    controller::Controller,
    network::{Hop, Lane, Network, Offer, STEP},
    trees::{self, LiveHop},
};

const STEPS_TO_SCAN: u32 = 8;
/// IP bytes for each byte of a file.
const OVERHEAD: f64 = 1.04;

pub(crate) struct Agent {
    /// As the broker knows it.
    pub(crate) state: AgentState,
    /// Its process is running.
    pub(crate) is_up: bool,
    /// In IP bytes per second.
    pub(crate) disk: f64,
    pub(crate) jobs: BTreeMap<Uuid, Job>,
}

pub(crate) struct Job {
    pub(crate) grant: Grant,
    /// It has been restarted during this attempt, and so waits for the next.
    is_orphan: bool,
    last_sent: Option<(Report, Time)>,
    has_news: bool,
}

/// One attempt of one grant.
#[derive(Default)]
struct Session {
    attempt: u32,
    steps_together: u32,
    lanes: BTreeMap<Uuid, Lane>,
    limit: Option<Limit>,
}

#[derive(Default)]
pub(crate) struct Agents {
    pub(crate) all: Vec<Agent>,
    sessions: BTreeMap<Uuid, Session>,
    /// Each transfer's size, and how much of it is stored.
    pub(crate) files: BTreeMap<Uuid, (u64, f64)>,
}

impl Agent {
    pub(crate) fn accept(&mut self, grant: &Grant) {
        match self.jobs.get_mut(&grant.id) {
            Some(job) if job.grant.version >= grant.version => {}
            Some(job) if job.grant.attempt == grant.attempt => {
                job.has_news |= !grant.renews(&job.grant);
                job.grant = grant.clone();
            }
            _ => {
                _ = self
                    .jobs
                    .insert(grant.id, Job { grant: grant.clone(), is_orphan: false, last_sent: None, has_news: true })
            }
        }
    }
}

impl Agents {
    fn of(&self, id: Uuid) -> Option<&Agent> {
        self.all.iter().find(|agent| agent.state.id == id && agent.is_up)
    }

    /// It loses its jobs, and their peers cannot go on with those attempts.
    pub(crate) fn kill(&mut self, index: usize) {
        self.all[index].is_up = false;
        for id in std::mem::take(&mut self.all[index].jobs).into_keys() {
            let peers = self.all.iter_mut().filter_map(|agent| agent.jobs.get_mut(&id));
            peers
                .filter(|job| matches!(job.grant.work, Work::Copy { .. } | Work::Relay { .. }))
                .for_each(|job| job.is_orphan = true);
        }
    }

    /// Sends for one step. Returns how many lanes their rate control has held below their grants.
    pub(crate) fn send(
        &mut self,
        network: &mut Network,
        controller: &Controller,
        hops: impl Fn(&Grant, &[spanlease_model::Name]) -> Vec<Hop>,
        (now, clock): (Time, Instant),
    ) -> u64 {
        let mut sessions = std::mem::take(&mut self.sessions);
        sessions.retain(|id, _| self.all.iter().any(|agent| agent.jobs.contains_key(id)));
        // `demand` is what all would take of each disk, which is shared in proportion.
        let (mut active, mut demand) = (BTreeMap::new(), BTreeMap::new());
        for (agent, job) in self.all.iter().flat_map(|agent| agent.jobs.values().map(move |job| (agent, job))) {
            let session = sessions.entry(job.grant.id).or_default();
            if session.attempt < job.grant.attempt {
                *session = Session { attempt: job.grant.attempt, ..Session::default() };
            }
            let peer = self.of(job.grant.destination.agent).filter(|_| job.grant.source.agent == agent.state.id);
            let together = |it: &Job| it.grant.attempt == session.attempt && !it.is_orphan;
            if let Some(peer) = peer.filter(|peer| together(job) && peer.jobs.get(&job.grant.id).is_some_and(together))
            {
                let (grant, paths) = (&job.grant, job.grant.paths_at(now));
                let has_data = matches!(grant.work, Work::Copy { admitted: true, .. })
                    && self.files.get(&grant.task).is_some_and(|(size, stored)| *stored < *size as f64);
                let relays = matches!(grant.work, Work::Relay { .. });
                let wanted: f64 = paths
                    .iter()
                    .filter(|it| (has_data || relays) && it.allocated)
                    .map(|it| it.forward_bps.bytes_per_second())
                    .sum();
                [agent, peer]
                    .iter()
                    .for_each(|end| *demand.entry(end.state.id).or_insert(1.0) += if relays { 0.0 } else { wanted });
                active.insert(grant.id, (grant, [agent, peer], paths, wanted));
            }
        }
        let (mut offers, mut owners) = (Vec::new(), Vec::new());
        for (id, session) in &mut sessions {
            let Some((grant, ends, paths, wanted)) = active.get(id) else {
                session.steps_together = session.steps_together.min(STEPS_TO_SCAN);
                session.lanes.clear();
                continue;
            };
            let [source, destination] = ends.map(|agent| (agent.disk / demand[&agent.state.id]).min(1.0));
            session.lanes.retain(|id, _| paths.iter().any(|path| path.allocation == *id));
            for path in paths {
                session.lanes.entry(path.allocation).or_insert_with(|| Lane::new(hops(grant, &path.links), clock));
            }
            session.steps_together += u32::from(session.lanes.values().any(|lane| !lane.is_down()));
            let part = if *wanted > 0.0 { source.min(destination) } else { 0.0 };
            session.limit = Some(match () {
                () if part < 0.8 => {
                    if source < destination {
                        Limit::SourceDisk
                    } else {
                        Limit::DestinationDisk
                    }
                }
                () => Limit::Grant,
            });
            for (allocation, lane) in &mut session.lanes {
                let Some(path) = paths.iter().find(|path| path.allocation == *allocation) else { continue };
                let granted = path.forward_bps.bytes_per_second();
                session.limit =
                    session.limit.filter(|_| !lane.is_throttled(granted) && !lane.is_down()).or(Some(Limit::Path));
                offers.push(Offer {
                    lane,

                    rtt: Duration::from_micros(path.rtt_us),
                    grant: granted,
                    supply: if path.allocated { granted * part } else { 0.0 },
                    policed: if path.controlled { controller.rate(path.allocation, now) } else { f64::MAX },
                    arrived: 0.0,
                });
                owners.push(grant.task);
            }
        }
        network.carry(&mut offers, clock);
        let throttled = offers.iter().filter(|offer| offer.lane.is_throttled(offer.grant)).count();
        let mut arrived = BTreeMap::<Uuid, f64>::new();
        for (offer, task) in offers.iter().zip(owners).filter(|(offer, _)| !offer.lane.is_down()) {
            *arrived.entry(task).or_default() += offer.arrived;
        }
        let hop = |(grant, [_, child], ..): &(&Grant, [&'_ Agent; 2], _, _)| {
            let child = self.of(child.state.id)?;
            let Work::Relay { terms } = &child.jobs.get(&grant.id)?.grant.work else { return None };
            Some(LiveHop {
                parent: grant.source.agent,
                child: child.state.id,
                terms,
                arrived: *arrived.get(&grant.task)?,
            })
        };
        let hops = Vec::from_iter(active.values().filter_map(hop));
        for (grant, ends, ..) in active.values() {
            let Some((transfer, session)) = grant.carrier.zip(sessions.get_mut(&grant.id)) else { continue };
            let Some(bytes) = trees::arrived(&hops, (transfer, grant.task), ends.map(|it| it.state.id)) else {
                continue;
            };
            session.steps_together += 1;
            let disks = ends[0].disk.min(ends[1].disk) * STEP.as_secs_f64();
            arrived.extend(
                matches!(grant.work, Work::Copy { admitted: true, .. }).then(|| (grant.task, bytes.min(disks))),
            );
        }
        for (task, bytes) in arrived {
            self.files.entry(task).and_modify(|(_, stored)| *stored += bytes / OVERHEAD);
        }
        self.sessions = sessions;
        throttled as u64
    }

    fn report(&self, job: &Job, is_source: bool, now: Time) -> Report {
        let Grant { id, task, attempt, version, .. } = job.grant;
        let session = self.sessions.get(&id).filter(|it| it.attempt == attempt);
        let path = |path: PathGrant| {
            let (lane, has_met) = (
                session.and_then(|it| it.lanes.get(&path.allocation)),
                session.is_some_and(|it| it.steps_together > 0),
            );
            let state = if has_met { spanlease_model::path_health::PathState::Down } else { Default::default() };
            let health = lane.map_or(PathHealth { state, ..PathHealth::default() }, |lane| {
                lane.health(path.forward_bps.bytes_per_second())
            });
            PathReport { allocation: path.allocation, health, delivered_bytes: lane.map_or(0, Lane::delivered) }
        };
        let mut report = Report {
            grant: id,
            attempt,
            version,
            paths: job.grant.paths_at(now).into_iter().map(path).collect(),
            ..Report::default()
        };
        if let Some((size, stored)) =
            self.files.get(&task).filter(|_| session.is_some_and(|it| it.steps_together >= STEPS_TO_SCAN))
        {
            let (received_bytes, is_done) = ((*stored as u64).min(*size), *stored >= *size as f64);
            report.stage = if is_done && !is_source { Stage::Finished } else { Stage::Scanned };
            report.stats = CopyStats { needed_files: 1, needed_bytes: *size, received_bytes, ..CopyStats::default() };
            report.stats.needs = job.grant.carrier.map(|_| Needs {
                digest: 0,
                listed_items: 1,
                listed_bytes: *size,
                listed_bytes_left: size - received_bytes,
            });
            (report.stats.files.copied, report.limited_by) =
                (is_done.into(), session.and_then(|it| it.limit).filter(|_| is_source));
        }
        report
    }

    /// The reports of one agent that are due, each with whether it is urgent.
    pub(crate) fn take_reports(&mut self, index: usize, pace: TimeDelta, now: Time) -> Vec<(GrantStatus, bool)> {
        let agent = &self.all[index];
        let reports = Vec::from_iter(
            agent.jobs.values().map(|job| self.report(job, job.grant.source.agent == agent.state.id, now)),
        );
        let due = |(job, report): (&mut Job, Report)| {
            let urgent = std::mem::take(&mut job.has_news)
                || job.last_sent.as_ref().is_none_or(|(last, _)| report.matters_since(last));
            (urgent || job.last_sent.as_ref().is_some_and(|(_, at)| now + STEP > *at + pace)).then(|| {
                job.last_sent = Some((report.clone(), now));
                (GrantStatus::Report(report.into()), urgent)
            })
        };
        self.all[index].jobs.values_mut().zip(reports).filter_map(due).collect()
    }
}
