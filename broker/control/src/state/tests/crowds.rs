//! With many tasks running, a step looks at what has changed.

use spanlease_api_types::state::State;

use super::*;
use crate::fixtures::controlled;

/// So many transfers are running steadily, with no limit of their own.
fn crowd(count: usize) -> (Scene, Vec<Uuid>) {
    let mut scene = Scene::new(controlled(&["ab a b 10000 2"]), 0);
    scene.snapshot.agents.iter_mut().for_each(|agent| agent.hello.last_port = 2000);
    let ids = Vec::from_iter((0..count).map(|_| scene.copy(1, ("a", "b"), 1_000_000, None)));
    scene.run(4);
    assert!(ids.iter().all(|id| scene.transfer(*id).state == State::Running));
    (scene, ids)
}

#[test]
fn four_times_the_transfers_are_looked_at_no_more_often_in_all() {
    let looks = |count| {
        let (mut scene, _) = crowd(count);
        (0..16)
            .map(|_| {
                let due = scene.state.due(scene.now + TICK).len();
                scene.tick();
                due
            })
            .sum::<usize>()
    };
    let (few, many) = (looks(80), looks(320));
    assert!(few > 0 && many <= few * 5 / 4, "{few} and {many}");
}

#[test]
fn one_more_in_a_crowd_changes_few_grants_and_an_urgent_one_does_not_wait_its_turn() {
    let (mut scene, ids) = crowd(200);
    let calls = scene.calls.len();
    let new = scene.copy(1, ("a", "b"), 1_000_000, None);
    scene.run(1);
    assert!(scene.in_force(new) > 40);
    assert!((1..10).contains(&(scene.calls.len() - calls)), "{}", scene.calls.len() - calls);
    scene.bytes.get_mut(&ids[7]).unwrap().1 = 1e12;
    scene.run_agents();
    scene.state.on_urgent_report(ids[7], scene.now);
    scene.reconcile();
    assert_eq!(scene.transfer(ids[7]).state, State::Succeeded);
}
