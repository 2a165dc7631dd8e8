//! Trouble that may pass.

use spanlease_api_types::state::State;
use spanlease_model::problem::Code;
use spanlease_protocol::grant::PathGrant;

use super::*;
use crate::fixtures::controlled;

const PLACES: [&str; 2] = ["a:/x", "b:/y"];

fn scene() -> Scene {
    Scene::new(controlled(&["ab a b 1000 2"]), 0)
}

impl Scene {
    fn within(&mut self, seconds: Option<i64>) -> Uuid {
        let deadline = seconds.and_then(|seconds| self.later(seconds));
        self.submit(1, PLACES, 100, TransferSpec { deadline, ..TransferSpec::default() })
    }

    /// For so long, only these agents report: that they are at `stage`, and that no path answers.
    fn struggle(&mut self, id: Uuid, sites: &[&str], stage: &Stage, seconds: i64) -> Transfer {
        for _ in 0..seconds * 5 {
            self.now += TICK;
            for grant in self.task(id).grants() {
                let health = PathHealth { state: PathState::Down, ..PathHealth::default() };
                let path = |it: &PathGrant| PathReport {
                    allocation: it.allocation,
                    health: health.clone(),
                    delivered_bytes: 0,
                };
                let (attempt, version, paths) = (grant.attempt, grant.version, grant.paths.iter().map(path).collect());
                let report = Report { attempt, version, paths, stage: stage.clone(), ..Report::default() };
                for site in sites {
                    let last = LastReport { report: Some((report.clone(), self.now)), ..LastReport::default() };
                    self.snapshot.reports.insert((grant.id, end(site).endpoint), last);
                }
            }
            self.reconcile();
        }
        self.transfer(id)
    }

    fn recovers(&mut self, id: Uuid, seconds: i64) {
        self.run(seconds);
        assert_eq!(self.record(id).state(), State::Succeeded, "{:#?}", self.stored[&id].1);
    }
}

#[test]
fn an_agent_that_stalls_at_the_start_is_named_and_waited_for() {
    for (within, stalled, other) in [(Some(3600), "b", "a"), (None, "b", "a"), (None, "a", "b")] {
        let mut scene = scene();
        let id = scene.within(within);
        let notice = scene.struggle(id, &[other], &Stage::Scanning, 8).notice;
        assert_eq!(notice, Some(format!("the agent of {stalled} does not answer the broker")));
        assert!(!scene.struggle(id, &["a", "b"], &Stage::Scanning, 3).state.is_final(), "they get their time afresh");
        scene.recovers(id, 5);
    }
}

#[test]
fn with_no_deadline_an_agent_that_never_answers_is_given_up_on_after_a_minute() {
    let mut scene = scene();
    let id = scene.within(None);
    assert!(!scene.struggle(id, &["a"], &Stage::Scanning, 55).state.is_final());
    assert_eq!(scene.struggle(id, &["a"], &Stage::Scanning, 10).error.unwrap().code, Code::EndpointOffline);
}

#[test]
fn agents_that_cannot_meet_say_so_at_once_and_try_until_the_deadline() {
    for repaired in [true, false] {
        let mut scene = scene();
        let id = scene.within(Some(120));
        for seconds in [8, 100] {
            let waiting = scene.struggle(id, &["a", "b"], &Stage::Scanning, seconds);
            assert!(waiting.state == State::Paused && waiting.notice.unwrap().starts_with("no UDP gets through"));
        }
        if repaired {
            scene.recovers(id, 5);
        } else {
            assert_eq!(scene.struggle(id, &["a", "b"], &Stage::Scanning, 13).error.unwrap().code, Code::Unreachable);
        }
    }
}

#[test]
fn interrupted_attempts_go_on_ever_more_slowly_while_there_is_time() {
    let broken = Stage::Interrupted("reset".into());
    let mut scene = scene();
    let id = scene.within(None);
    let error = scene.struggle(id, &["a", "b"], &broken, 3).error.unwrap();
    assert_eq!(error.detail, "6 attempts in a row were interrupted at a: reset");

    let id = scene.within(Some(3600));
    let waiting = scene.struggle(id, &["a", "b"], &broken, 300);
    assert!(waiting.state == State::Paused && waiting.notice.unwrap().contains("at a: reset; the next is at"));
    let attempt = scene.task(id).pairing.attempt();
    assert!((12..=16).contains(&attempt), "{attempt}");
    while scene.task(id).pairing.attempt() == attempt {
        scene.now += TICK;
        scene.reconcile();
    }
    scene.recovers(id, 5);
}

#[test]
fn a_schedule_s_run_waits_for_its_agent_until_its_deadline() {
    for (within, returns) in [(Some(600), true), (None, true), (Some(600), false)] {
        let mut scene = scene();
        scene.run(10);
        scene.snapshot.agents[1].online = false;
        let deadline = within.and_then(|seconds| scene.later(seconds));
        let id =
            scene.submit(1, PLACES, 100, TransferSpec { schedule: Some(Uuid::nil()), deadline, ..Default::default() });
        scene.run(590);
        let waiting = scene.transfer(id);
        assert_eq!(
            (waiting.state, waiting.notice.unwrap().as_str()),
            (State::Paused, "the agent of b is not connected")
        );
        scene.snapshot.agents[1].online = returns;
        scene.run(11);
        let ended = scene.transfer(id);
        assert_eq!(
            (ended.state.is_final(), ended.error.map(|it| it.code)),
            (true, (!returns).then_some(Code::EndpointOffline))
        );
        assert_eq!(ended.state == State::Succeeded, returns);
    }
}

#[test]
fn an_agent_that_is_lost_during_the_scan_is_waited_for_until_the_deadline() {
    let mut scene = scene();
    let id = scene.within(Some(600));
    scene.snapshot.agents[1].online = false;
    assert_eq!(scene.struggle(id, &["a"], &Stage::Scanning, 300).state, State::Paused);
    scene.snapshot.agents[1].online = true;
    scene.recovers(id, 5);
}

#[test]
fn a_schedule_s_run_waits_for_its_only_link() {
    let mut scene = scene();
    scene.set_link("ab", Condition { down: true, ..Condition::default() });
    let spec = TransferSpec { schedule: Some(Uuid::nil()), deadline: scene.later(600), ..TransferSpec::default() };
    let id = scene.submit(1, PLACES, 100, spec);
    let waiting = scene.struggle(id, &["a", "b"], &Stage::Scanning, 100);
    assert_eq!(waiting.state, State::Paused);
    scene.set_link("ab", Condition::default());
    scene.recovers(id, 5);
}
