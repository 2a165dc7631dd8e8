//! Transfers whose trees overlap.

use spanlease_api_types::state::State;

use super::*;
use crate::fixtures::{TRIANGLE, controlled};

fn scene() -> Scene {
    Scene::new(controlled(&TRIANGLE), 0)
}

impl Scene {
    fn plain(&mut self, places: [&str; 2], megabytes: u64) -> Uuid {
        self.submit(1, places, megabytes, TransferSpec::default())
    }

    /// With a stated size. `window` is its start, if that is not 0, and its deadline, in seconds from now.
    fn sized(&mut self, owner: u32, places: [&str; 2], megabytes: u64, window: (i64, i64)) -> Uuid {
        let (start, deadline) = (self.later(window.0).filter(|_| window.0 > 0), self.later(window.1));
        let spec = TransferSpec { start, deadline, stated_bytes: Some(megabytes * 1_000_000), ..Default::default() };
        self.submit(owner, places, megabytes, spec)
    }

    fn is_granted(&self, id: Uuid) -> bool {
        self.task(id).issued().is_some()
    }

    /// Runs them to their ends, and checks that each gets its first grant only after the one before has succeeded.
    fn run_in_order(&mut self, ids: &[Uuid]) {
        for _ in 0..500 {
            self.tick();
            for pair in ids.windows(2) {
                assert!(!self.is_granted(pair[1]) || self.record(pair[0]).state() == State::Succeeded);
            }
        }
        assert!(ids.iter().all(|id| self.record(*id).state() == State::Succeeded));
    }
}

#[test]
fn a_transfer_waits_only_where_trees_overlap_and_one_of_the_two_writes() {
    let verify = TransferSpec { verify: true, ..TransferSpec::default() };
    let dry_run = TransferSpec { dry_run: true, ..TransferSpec::default() };
    for (places, spec, waits) in [
        (["t:/y", "b:/d"], TransferSpec::default(), true),
        (["t:/y", "b:/"], TransferSpec::default(), true),
        (["t:/y", "b:/D/Sub/deeper"], TransferSpec::default(), true),
        (["b:/d/sub", "t:/onward"], TransferSpec::default(), true),
        (["t:/y", "a:/x/part"], TransferSpec::default(), true),
        (["a:/x", "b:/d/sub"], verify.clone(), true),
        (["t:/x", "a:/x"], verify, false),
        (["t:/y", "b:/d"], dry_run, false),
        (["a:/x", "b:/d/sub2"], TransferSpec::default(), false),
        (["a:/x", "t:/d/sub"], TransferSpec::default(), false),
    ] {
        let mut scene = scene();
        let first = scene.plain(["a:/x", "b:/d/sub"], 100_000);
        scene.run(1);
        let second = scene.submit(1, places, 100_000, spec);
        scene.tick();
        assert_eq!(scene.is_granted(second), !waits, "{places:?}");
        let Transfer { state, notice, .. } = scene.transfer(second);
        let names_it = notice.is_some_and(|notice| notice.contains(&first.to_string()));
        assert_eq!((state == State::Paused, names_it), (waits, waits), "{places:?}");
    }
}

#[test]
fn transfers_that_come_at_once_run_in_order_through_a_change_of_broker() {
    let mut scene = scene();
    // The third does not overlap the first, and still does not overtake the second.
    let ids = ["b:/d/one", "b:/d", "b:/d/two"].map(|to| scene.plain(["a:/x", to], 1000));
    scene.run(2);
    scene.restart();
    scene.run_in_order(&ids);
    assert!(ids.iter().all(|id| scene.first(*id, EventKind::AtRisk).is_none()));
}

#[test]
fn a_cancelled_transfer_keeps_its_turn_until_its_agents_have_stopped() {
    let mut scene = scene();
    let [first, second] = [0, 1].map(|_| scene.plain(["a:/x", "b:/d"], 100_000));
    scene.run(1);
    scene.act(first, Action::Cancel);
    for _ in 0..10 {
        scene.now += TICK;
        scene.reconcile();
    }
    assert!(!scene.is_granted(second));
    scene.run(1);
    assert!(scene.is_granted(second));
}

#[test]
fn one_that_waits_is_promised_nothing_until_its_turn_and_refused_if_that_comes_too_late() {
    let mut scene = scene();
    let first = scene.plain(["a:/x", "b:/d"], 5000);
    let [hasty, patient, huge] = [(10, 10), (10, 600), (1_000_000, 600)]
        .map(|(megabytes, within)| scene.sized(1, ["a:/y", "b:/d"], megabytes, (0, within)));
    assert_eq!(
        [hasty, patient, huge].map(|id| scene.record(id).state()),
        [State::Paused, State::Paused, State::Refused]
    );
    scene.run(11);
    assert!(scene.transfer(hasty).refusal.unwrap().detail.contains(&format!("while it waited for transfer {first}")));
    assert!(scene.transfer(patient).quote.is_none());
    scene.run_in_order(&[first, patient]);
}

#[test]
fn a_booking_and_a_transfer_that_would_be_in_its_way_are_not_both_promised() {
    let mut scene = scene();
    let booked = scene.sized(1, ["a:/x", "b:/d"], 100, (100, 200));
    for (window, refused) in [
        ((150, 300), true),
        ((50, 120), true),
        ((100, 150), true),
        ((0, 150), true),
        ((0, 40), false),
        ((200, 300), false),
    ] {
        let id = scene.sized(1, ["t:/y", "b:/d/sub"], 100, window);
        let detail = scene.transfer(id).refusal.map(|refusal| refusal.detail);
        assert_eq!(detail.map(|detail| detail.contains(&booked.to_string())), refused.then_some(true), "{window:?}");
    }
    scene.run(200);
    assert!(scene.record(booked).state() == State::Succeeded && scene.first(booked, EventKind::AtRisk).is_none());
}

#[test]
fn a_booking_that_is_held_up_goes_first_and_says_in_time_that_it_is_at_risk() {
    let mut scene = scene();
    let booked = scene.sized(1, ["a:/x", "b:/d"], 1000, (10, 50));
    let [endless, next] = [1_000_000, 100].map(|megabytes| scene.plain(["t:/y", "b:/d"], megabytes));
    scene.run(49);
    assert!(!scene.is_granted(booked));
    assert!(scene.first(booked, EventKind::AtRisk).unwrap().message.contains(&endless.to_string()));
    scene.act(endless, Action::Cancel);
    scene.run_in_order(&[booked, next]);
}

#[test]
fn a_schedule_s_run_and_a_copy_on_a_reservation_wait_too() {
    let mut scene = scene();
    let reservation = scene.reserve(&[("a", "b")], 100, (0, 600), |_| {});
    let first = scene.plain(["t:/x", "b:/d"], 1000);
    scene.run(1);
    let run =
        scene.submit(1, ["a:/y", "b:/d"], 100, TransferSpec { schedule: Some(Uuid::nil()), ..Default::default() });
    let carried = scene.submit(9, ["a:/z", "b:/d"], 0, scene.on_reservation(reservation));
    scene.run_in_order(&[first, run, carried]);
}

#[test]
fn another_tenant_s_transfer_is_not_named() {
    let mut scene = scene();
    let hosts = [scene.plain(["a:/x", "b:/in"], 100_000), scene.sized(1, ["a:/x", "b:/later"], 100, (100, 200))];
    let guests =
        [scene.sized(2, ["t:/y", "b:/in/guest"], 100, (0, 5)), scene.sized(2, ["t:/y", "b:/later"], 100, (150, 300))];
    scene.run(6);
    for guest in guests {
        let seen = format!("{:?}", scene.stored[&guest]);
        assert!(seen.contains("another tenant's transfer") && !hosts.iter().any(|id| seen.contains(&id.to_string())));
        assert_eq!(scene.record(guest).state(), State::Refused);
    }
}
