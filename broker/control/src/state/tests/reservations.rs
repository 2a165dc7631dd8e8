//! What a cut leaves of a reservation, and its release.

use spanlease_api_types::state::State;

use super::*;
use crate::fixtures::controlled;

const AB: [(&str, &str); 1] = [("a", "b")];

impl Scene {
    /// In Mbit/s: what the network carries, what is said to be in force and booked, and what is billed.
    fn figures(&self, id: Uuid) -> [u64; 4] {
        let (pair, span) = (self.pair(id), self.task(id).meter.spans()[0].clone());
        let billed = span.as_ref().map_or(Rate::ZERO, |span| span.rate);
        let [in_force, booked, billed] = [pair.in_force_bps, pair.booked_bps, billed].map(|rate| rate.0 / 1_000_000);
        [self.in_force(id), in_force, booked, billed]
    }
}

#[test]
fn after_a_silent_cut_what_fits_is_moved_announced_and_billed_and_the_rest_returns_with_the_repair() {
    let mut scene = Scene::new(controlled(&["wide a b 1000 1", "narrow a b 400 2"]), 0);
    let id = scene.reserve(&AB, 500, (0, 600), |_| {});
    scene.run(2);
    assert_eq!(scene.figures(id), [500; 4]);
    scene.cut.insert(name("wide"));
    scene.run(3);
    assert_eq!(scene.figures(id), [396; 4]);
    assert!(scene.record(id).risk().unwrap().ends_with("396 Mbit/s of 500 Mbit/s is still guaranteed"));
    assert_eq!(scene.state.context.links(scene.now)[0].booked_bps, Rate::mbit(104), "nobody else can take the rest");
    let calls = scene.calls.len();
    scene.run(5);
    assert_eq!(scene.calls.len(), calls, "it stays where it is");

    scene.act(id, Action::Pause);
    scene.run(1);
    scene.act(id, Action::Resume);
    scene.run(2);
    assert_eq!((scene.record(id).state(), scene.figures(id)), (State::Running, [396; 4]));

    scene.cut.insert(name("narrow"));
    scene.run(3);
    assert_eq!(scene.figures(id), [0; 4]);
    scene.cut.clear();
    scene.run(3);
    assert_eq!((scene.figures(id), scene.record(id).risk()), ([500; 4], None));
}

#[test]
fn a_cut_reservation_takes_room_that_is_freed_later() {
    let mut scene = Scene::new(controlled(&["wide a b 550 1", "narrow a b 400 2"]), 0);
    let [id, other] = [500, 300].map(|mbit| scene.reserve(&AB, mbit, (0, 600), |_| {}));
    scene.run(2);
    scene.cut.insert(name("wide"));
    scene.run(3);
    assert!((90..=96).contains(&scene.in_force(id)) && scene.figures(id) == [scene.in_force(id); 4]);
    scene.act(other, Action::Cancel);
    scene.run(3);
    assert_eq!(scene.figures(id), [396; 4]);
}

#[test]
fn a_protected_pair_is_not_billed_for_the_path_that_is_cut() {
    let mut scene = Scene::new(controlled(&["x a b 1000 1", "y a b 1000 2"]), 0);
    let id = scene.reserve(&AB, 200, (0, 600), |terms| terms.protect = true);
    scene.run(2);
    assert_eq!(scene.figures(id), [400, 200, 200, 400]);
    scene.cut.insert(name("x"));
    scene.run(3);
    assert_eq!(scene.figures(id), [200; 4]);
}

#[test]
fn a_release_waits_for_every_copy_through_a_change_of_broker_unless_it_is_forced() {
    for forced in [false, true] {
        let mut scene = Scene::new(controlled(&["ab a b 1000 1"]), 0);
        let id = scene.reserve(&AB, 500, (0, 600), |_| {});
        let copies = ["b:/one", "b:/two"].map(|to| scene.submit(9, ["a:/x", to], 100, scene.on_reservation(id)));
        scene.run(2);
        [0, 1].into_iter().for_each(|_| scene.act(id, Action::Release));
        scene.restart();
        scene.bytes.insert(copies[0], (100_000_000, 1e8));
        scene.run(2);
        assert_eq!((scene.record(id).state(), scene.in_force(id)), (State::Running, 500));
        if forced {
            scene.act(id, Action::ForceRelease);
        } else {
            scene.bytes.insert(copies[1], (100_000_000, 1e8));
        }
        scene.run(2);
        let last = if forced { State::Failed } else { State::Succeeded };
        assert_eq!(
            [id, copies[0], copies[1]].map(|id| scene.record(id).state()),
            [State::Succeeded, State::Succeeded, last]
        );
        assert_eq!(scene.in_force(id), 0);
    }
}
