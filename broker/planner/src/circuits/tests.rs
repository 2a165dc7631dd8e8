use chrono::TimeDelta;
use proptest::{prelude::*, test_runner::RngSeed};
use spanlease_model::{carrier::CarrierSettings, controller::DriverKind};

use super::*;
use crate::fixtures::at;

/// A change takes 4 s, so that the notice is 10 s without a calendar.
fn tiers(driver: DriverKind, min_period_s: u64) -> Tiers {
    let tiers = ["1Mbit/s=3600", "2Mbit/s=7200", "5Mbit/s=14400"].map(|tier| tier.parse().unwrap()).into();
    let settings = CarrierSettings { tiers, min_period_ms: min_period_s * 1000, ..CarrierSettings::default() };
    Tiers::new(driver, &settings, TimeDelta::seconds(4))
}

fn profile(steps: &[(i64, i64, u64)]) -> Profile {
    steps
        .iter()
        .map(|&(start, end, mbit)| RateStep { start: at(start), end: at(end), rate_bps: Rate::mbit(mbit) })
        .collect()
}

fn orders(tiers: &Tiers, demand: &[(i64, i64, u64)], present: &Profile, now: i64) -> Profile {
    tiers.cover(&tiers.needs(&profile(demand), at(now)), present, at(now))
}

#[test]
fn a_raise_is_ordered_ahead_kept_while_it_is_paid_for_and_shared_where_that_is_cheaper() {
    let (tiers, none) = (tiers(DriverKind::Fabric, 100), Profile::default());
    assert_eq!(orders(&tiers, &[(0, 900, 1)], &none, 0), none);
    assert_eq!(orders(&tiers, &[(50, 60, 5)], &none, 0), profile(&[(40, 140, 5)]));
    assert_eq!(orders(&tiers, &[(50, 60, 5), (170, 178, 5)], &none, 0), profile(&[(40, 180, 5)]));
    assert_eq!(orders(&tiers, &[(50, 60, 5), (170, 398, 5)], &none, 0), profile(&[(40, 140, 5), (160, 400, 5)]));
    assert_eq!(orders(&tiers, &[(50, 398, 2), (200, 210, 5)], &none, 0), profile(&[(40, 400, 2), (190, 290, 5)]));
    assert!((tiers.cost(&profile(&[(40, 400, 2), (190, 200, 5)]), at(0)) - (360.0 + 2.0 * 100.0)).abs() < 1e-3);
}

#[test]
fn a_raise_that_is_no_longer_needed_goes_unless_it_has_been_placed() {
    let (tiers, present) = (tiers(DriverKind::Fabric, 100), profile(&[(40, 500, 5)]));
    assert_eq!(orders(&tiers, &[], &present, 39), Profile::default());
    assert_eq!(orders(&tiers, &[], &present, 41), profile(&[(40, 140, 5)]));
    assert_eq!(orders(&tiers, &[], &present, 200), profile(&[(40, 202, 5)]));
}

#[test]
fn a_circuit_that_is_booked_ahead_has_one_rate_until_its_peak_is_over() {
    let (tiers, demand) = (tiers(DriverKind::Nsi, 0), [(50, 398, 1), (200, 210, 5)]);
    let booked = orders(&tiers, &demand, &Profile::default(), 0);
    assert_eq!(booked, profile(&[(44, 400, 5)]));
    assert_eq!(orders(&tiers, &demand, &booked, 300), profile(&[(44, 302, 5), (302, 400, 1)]));
}

#[test]
fn within_the_notice_only_what_is_on_order_is_promised_and_only_what_is_in_force_once_that_is_overdue() {
    let (tiers, orders) = (tiers(DriverKind::Fabric, 0), profile(&[(40, 500, 5)]));
    let promised = |in_force, now| tiers.within_notice(&orders, Rate::mbit(in_force), at(now));
    assert_eq!(promised(1, 35), profile(&[(35, 45, 1)]));
    assert_eq!(promised(1, 43), profile(&[(43, 50, 1), (50, 53, 5)]));
    assert_eq!(promised(5, 43), profile(&[(43, 53, 5)]));
    assert_eq!((promised(5, 60), promised(2, 60)), (profile(&[(60, 70, 5)]), profile(&[(60, 70, 2)])));
    assert_eq!([497, 498].map(|now| tiers.usable(&orders, Rate::mbit(5), at(now))), [5, 1].map(Rate::mbit));
}

#[test]
fn windows_that_are_near_each_other_can_be_reached_by_one_raise() {
    let windows = profile(&[(0, 8, 2), (24, 32, 2), (48, 56, 2), (72, 80, 5), (500, 508, 1)]);
    let least = |min_period_s| tiers(DriverKind::Fabric, min_period_s).least_cost_to_reach(&windows).round();
    assert_eq!([0, 10, 24, 40].map(least), [0.0, 32.0 + 20.0, 48.0 + 48.0, 64.0 + 80.0]);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() })]

    #[test]
    fn orders_meet_their_demand_and_no_other_grouping_of_raises_is_cheaper(
        spans in prop::collection::vec((20..900i64, 1..80i64), 1..7),
        min_period_s in 0..200u64,
    ) {
        let tiers = tiers(DriverKind::Fabric, min_period_s);
        let demand = Vec::from_iter(spans.iter().map(|&(start, len)| (start, start + len, 5)));
        let (needs, planned) = (tiers.needs(&profile(&demand), at(0)), orders(&tiers, &demand, &Profile::default(), 0));
        prop_assert!(planned.covers(&needs));
        let gaps = Vec::from_iter(needs.windows(2).map(|pair| RateStep { start: pair[0].end, end: pair[1].start, ..pair[0] }));
        // A short gap that a minimum period leaves is bridged on top of these.
        let raises: Profile = tiers.join(&needs).into_iter().collect();
        prop_assert!(planned.covers(&raises) && planned.windows(2).all(|pair| pair[1].start - pair[0].end >= tiers.notice()));
        for chosen in 0..1usize << gaps.len() {
            let is_bridged = |(index, gap): &(usize, &RateStep)| chosen >> index & 1 == 1 || gap.end - gap.start < tiers.notice();
            let other = needs.max(&gaps.iter().enumerate().filter(is_bridged).map(|(_, gap)| *gap).collect());
            prop_assert!(tiers.cost(&raises, at(0)) <= tiers.cost(&other, at(0)) + 1e-6, "{other:?} beats {raises:?}");
        }
    }

    #[test]
    fn the_least_cost_is_that_of_the_best_schedule_of_whole_seconds(megabits in 1..200u64, min_period_s in 0..60u64) {
        let tiers = tiers(DriverKind::Fabric, min_period_s);
        let schedules = (0..=40).flat_map(|raised| (0..=raised).map(move |highest| (raised, highest)));
        let enough = schedules.filter(|(raised, highest)| 40 + raised + 3 * highest >= megabits as i64);
        let cost = |(raised, highest)| tiers.cost(&profile(&[(0, raised, 2), (0, highest, 5)]), at(0));
        let (best, least) = (enough.map(cost).fold(f64::MAX, f64::min), tiers.least_cost(megabits as f64 * 1e6, TimeDelta::seconds(40)));
        prop_assert!(least <= best + 1e-3 && best < least + 3.001, "{least} and {best}");
    }
}
