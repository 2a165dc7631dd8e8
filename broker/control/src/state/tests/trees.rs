//! When degraded edges are worth other trees.

use spanlease_protocol::message::Needs;

use super::*;
use crate::fixtures::controlled;

const SIZE: u64 = 1 << 40;

/// For 4 s, every destination lacks everything, and the paths over these links are degraded.
fn run(scene: &mut Scene, degraded: &[&str]) {
    for _ in 0..20 {
        scene.now += TICK;
        scene.run_agents();
        let grants = Vec::from_iter(scene.state.records.iter().flat_map(Record::tasks).filter_map(Task::issued));
        let paths = grants.iter().flat_map(|grant| &grant.paths);
        let slow = paths.filter(|path| path.links.iter().any(|link| degraded.contains(&link.as_str())));
        let slow = BTreeSet::from_iter(slow.map(|path| path.allocation));
        for (report, _) in scene.snapshot.reports.values_mut().filter_map(|last| last.report.as_mut()) {
            if report.paths.is_empty() {
                let needs = Needs { digest: 1, listed_items: 1, listed_bytes: SIZE, listed_bytes_left: SIZE };
                report.stats =
                    CopyStats { needed_files: 1, needed_bytes: SIZE, needs: Some(needs), ..CopyStats::default() };
                report.stage = Stage::Scanned;
            }
            for path in report.paths.iter_mut().filter(|it| slow.contains(&it.allocation)) {
                let (state, usable_bps) = (PathState::Degraded, Some(Rate::mbit(10)));
                path.health = PathHealth { state, usable_bps, rtt_us: Some(4000), ..PathHealth::default() };
            }
        }
        scene.reconcile();
    }
}

/// Copies from a to b and t until these links become degraded. Returns the links that the trees then use,
/// and whether they are the same trees.
fn links_used(degraded: &[&str]) -> (BTreeSet<Name>, bool) {
    let mut scene = Scene::new(controlled(&["ab a b 1000 2", "at a t 1000 2", "tb t b 1000 2"]), 0);
    let (id, root) = (scene.new_id(), "/x".parse::<spanlease_model::RootedPath>().unwrap());
    let header = Header::new(id, tenant(1), false, ["a", "b"].map(end), scene.now);
    let spec =
        TransferSpec { other_paths: [root].into_iter().collect(), stated_bytes: Some(SIZE), ..TransferSpec::default() };
    let header = Header { other_destinations: [end("t")].into_iter().collect(), ..header };
    scene.state.submit_transfer(header, spec, Some(&scene.snapshot.agents), scene.now).unwrap();
    scene.commit();
    run(&mut scene, &[]);
    let before = scene.transfer(id).trees;
    assert!(before.iter().all(|tree| !tree.rate_bps.is_zero()), "{before:?}");
    run(&mut scene, degraded);
    let [before, after] =
        [before, scene.transfer(id).trees].map(|trees| Vec::from_iter(trees.into_iter().flat_map(|it| it.hops)));
    (after.iter().flat_map(|hop| hop.links.clone()).collect(), before == after)
}

#[test]
fn trees_leave_one_degraded_link_and_stay_as_they_are_when_all_are_degraded() {
    assert_eq!(links_used(&["ab"]), (["at", "tb"].map(name).into(), false));
    assert_eq!(links_used(&["ab", "at", "tb"]), (["ab", "at", "tb"].map(name).into(), true));
}
