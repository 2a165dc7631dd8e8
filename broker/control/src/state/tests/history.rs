//! What is learnt from earlier runs of a schedule, and from the traffic of others.

use spanlease_api_types::{schedule::ExpectedRun, state::State, task::Task as View};

use super::*;
use crate::{
    OtherTraffic, Recurrence, ScheduleSpec,
    fixtures::{controlled, topology},
};

impl Scene {
    /// It runs every minute, with half a minute allowed.
    fn schedule(&mut self) -> Uuid {
        let (id, recurrence) = (self.new_id(), Recurrence::new("* * * * *", "UTC", self.now).unwrap());
        let paths = ["/nightly", "/nightly"].map(|path| path.parse().unwrap());
        let spec = ScheduleSpec {
            paths,
            other_paths: Vec::new(),
            recurrence,
            deadline: Some(crate::RunDeadline::Within(30)),
            max_rate: None,
            options: Default::default(),
            file_list: None,
        };
        self.state
            .submit_schedule(Header::new(id, tenant(1), false, ["a", "b"].map(end), self.now), spec, self.now)
            .unwrap();
        self.commit();
        id
    }

    fn view(&self, schedule: Uuid) -> spanlease_api_types::schedule::Schedule {
        let Some(View::Schedule(view)) = self.record(schedule).view(false, self.now) else { panic!("no schedule") };
        *view
    }

    /// Lets the next run find so much, and returns how it has ended and what is then expected.
    fn next_run(&mut self, schedule: Uuid, megabytes: u64) -> (State, ExpectedRun) {
        self.now = self.view(schedule).next_run_at.unwrap() - TICK;
        self.tick();
        let run = self.view(schedule).last_run.unwrap().id;
        self.bytes.insert(run, (megabytes * 1_000_000, 0.0));
        self.run(31);
        (self.transfer(run).state, self.view(schedule).expected.unwrap())
    }
}

#[test]
fn a_schedule_keeps_room_for_its_next_run_and_the_run_takes_it_over() {
    let mut scene = Scene::new(controlled(&["ab a b 1000 2"]), 0);
    let id = scene.schedule();
    assert_eq!(scene.next_run(id, 2400).1.size_bytes, 2_880_000_000);
    let (_, expected) = scene.next_run(id, 2000);
    assert_eq!((expected.size_bytes, expected.runs, expected.booked), (2_400_000_000, 1, true));
    scene.restart();
    let rival = scene.reserve(&[("a", "b")], 600, (29, 59), |_| {});
    assert_eq!(scene.record(rival).state(), State::Refused);
    assert_eq!(scene.next_run(id, 2300).0, State::Succeeded);
    scene.act(id, Action::Pause);
    let rival = scene.reserve(&[("a", "b")], 600, (29, 59), |_| {});
    assert_eq!(scene.record(rival).state(), State::Scheduled);
}

#[test]
fn a_schedule_says_ahead_of_time_that_its_next_run_will_not_fit_and_gives_way_to_promises() {
    let mut scene = Scene::new(controlled(&["ab a b 1000 2"]), 0);
    let id = scene.schedule();
    scene.next_run(id, 1000);
    let promised = scene.reserve(&[("a", "b")], 300, (29, 59), |_| {});
    assert_eq!(scene.record(promised).state(), State::Scheduled);
    let impact =
        scene.set_link("ab", Condition { reported_capacity_bps: Some(Rate::mbit(400)), ..Condition::default() });
    scene.tick();
    assert!(impact.at_risk == 0 && scene.record(promised).risk().is_none());
    let expected = scene.view(id).expected.unwrap();
    let names_the_link = expected.risk.as_ref().is_some_and(|risk| risk.ends_with("link ab (down to 400 Mbit/s)"));
    assert!(!expected.booked && names_the_link, "{expected:?}");
    scene.set_link("ab", Condition::default());
    scene.run(21);
    assert!(scene.view(id).expected.unwrap().booked && scene.first(id, EventKind::OnTrack).is_some());
}

#[test]
fn a_forecast_lets_a_deadline_be_promised_over_a_shared_link_ahead_of_its_busy_hours() {
    let mut scene = Scene::new(topology(&["ab a b 1000 2 shared = true"]), 0);
    let blind = scene.copy(1, ("a", "b"), 1000, Some(86_400));
    assert_eq!(scene.transfer(blind).state, State::Refused);
    // It is eight in the morning. Others fill the link from two in the afternoon until midnight.
    let is_busy = |hour: i64| (8 + hour).rem_euclid(24) >= 14;
    let history =
        Vec::from_iter((-336..0).map(|hour| (at(hour * 3600), Rate::mbit(if is_busy(hour) { 990 } else { 100 }))));
    let other = OtherTraffic::learn(&history).unwrap();
    scene.configure(true, |settings| _ = settings.other_traffic.insert(name("ab"), other));
    let [fits, too_much] =
        [1_000_000, 2_000_000].map(|megabytes| scene.copy(1, ("a", "b"), megabytes, Some(14 * 3600)));
    let quote = scene.transfer(fits).quote.unwrap();
    assert!(
        quote.guaranteed_finish <= Some(at(6 * 3600)) && quote.assumptions[0].contains("link ab is shared"),
        "{quote:?}"
    );
    assert!(scene.transfer(too_much).refusal.unwrap().limits[0].source.contains("forecast"));
    let reservation = scene.reserve(&[("a", "b")], 10, (0, 60), |_| {});
    assert_eq!(scene.record(reservation).state(), State::Refused);
    assert_eq!(scene.configure(true, |settings| settings.other_traffic.clear()).at_risk, 1);
}
