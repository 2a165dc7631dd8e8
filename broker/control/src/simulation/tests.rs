use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::{carrier::CarrierSettings, controller::DriverKind};
use spanlease_planner::Profile;

use super::*;
use crate::fixtures::{PAIRS, TRIANGLE, controlled, name};

/// How often a flow is looked at, when `count` requests of `megabytes` arrive at once with about a second for each.
fn visits(count: usize, megabytes: u64) -> usize {
    let request = |index: usize| Request {
        id: index.to_string(),
        from: name(PAIRS[index % 6].0),
        to: vec![name(PAIRS[index % 6].1)],
        size_bytes: megabytes * (500_000 + index as u64 * 7919 % 1000 * 1000),
        arrive_s: 0.0,
        deadline_s: (count + index * 31 % count / 10) as f64,
    };
    let requests: Vec<Request> = (0..count).map(request).collect();
    let simulation = run(&controlled(&TRIANGLE), &requests, &Conditions::default());
    for (request, outcome) in requests.iter().zip(&simulation.outcomes) {
        let bits: f64 = outcome.sent.iter().map(|it| it.rate_bps.0 as f64 * (it.end_s - it.start_s)).sum();
        assert!(outcome.admitted && bits >= request.size_bytes as f64 * 8.0, "{outcome:?}");
        assert!(outcome.sent.iter().all(|it| it.end_s <= request.deadline_s), "{outcome:?}");
    }
    simulation.visits
}

#[test]
fn ten_times_the_requests_at_once_take_about_ten_times_the_work() {
    // Small ones finish on spare capacity. Of large ones, many are sending on their guarantees at any time.
    for megabytes in [10, 200] {
        let (few, many) = (visits(150, megabytes), visits(1500, megabytes));
        assert!(few >= 150 && many < 15 * few, "{few} and {many} visits at {megabytes} MB");
    }
}

const HOUR: f64 = 3600.0;

/// Link `ab` is the carrier's. Each request is its terabytes, and its arrival and deadline in hours.
fn bill(driver: DriverKind, tiers: &str, min_period_h: u64, requests: &[(f64, f64, f64)]) -> Bill {
    let tiers = tiers.split(' ').map(|tier| tier.parse().unwrap()).collect();
    let settings = CarrierSettings { tiers, min_period_ms: min_period_h * 3_600_000, ..CarrierSettings::default() };
    let carrier = Tiers::new(driver, &settings, TimeDelta::minutes(5));
    let request = |(index, (terabytes, arrives, deadline)): (usize, &(f64, f64, f64))| Request {
        id: index.to_string(),
        from: name("a"),
        to: vec![name("b")],
        size_bytes: (terabytes * 1e12) as u64,
        arrive_s: arrives * HOUR,
        deadline_s: deadline * HOUR,
    };
    let requests = Vec::from_iter(requests.iter().enumerate().map(request));
    let conditions = Conditions { carrier: Some(carrier.clone()), ..Conditions::default() };
    let Simulated { outcomes, mut bills } = simulate(&controlled(&["ab a b 10000 2"]), &requests, &conditions);
    let (bill, mut total) = (bills.remove(0), Profile::default());
    for (request, outcome) in requests.iter().zip(&outcomes) {
        let bits: f64 = outcome.sent.iter().map(|it| it.rate_bps.0 as f64 * (it.end_s - it.start_s)).sum();
        assert!(outcome.admitted && bits >= request.size_bytes as f64 * 8.0, "{request:?}");
        for sent in &outcome.sent {
            assert!(sent.end_s <= request.deadline_s, "{request:?} is late");
            let step = Profile::flat(instant(sent.start_s, true), instant(sent.end_s, false), sent.rate_bps);
            total = total.combine(&step, |all, own| all + own);
        }
    }
    let at_rest = Profile::flat(Time::MIN_UTC, Time::MAX_UTC, carrier.resting());
    assert!(bill.raised.max(&at_rest).covers(&total), "more was sent than was in force: {total:?}, {bill:?}");
    assert!(bill.least_cost <= bill.cost, "{bill:?}");
    bill
}

const TIERS: &str = "50Mbit/s=0.1 1Gbit/s=0.6 2Gbit/s=1 5Gbit/s=2 10Gbit/s=3.2";

#[test]
fn a_nightly_transfer_takes_the_tier_that_costs_least_under_the_minimum_period() {
    let nights = Vec::from_iter((0..3).map(|night| (10.0, 24.0 * f64::from(night), 24.0 * f64::from(night) + 8.0)));
    for driver in [DriverKind::Fabric, DriverKind::Nsi] {
        for (min_period_h, tier) in [(1, 10_000), (5, 5000)] {
            let bill = bill(driver, TIERS, min_period_h, &nights);
            assert_eq!((bill.raised.len(), bill.raised.peak()), (3, Rate::mbit(tier)), "{bill:?}");
            assert!(bill.cost < 1.1 * bill.least_cost && bill.cost < bill.fixed_cost / 3.0, "{bill:?}");
        }
    }
}

#[test]
fn one_raise_serves_transfers_whose_deadlines_are_hours_apart() {
    for driver in [DriverKind::Fabric, DriverKind::Nsi] {
        let bill = bill(driver, "50Mbit/s=0.1 10Gbit/s=3.2", 1, &[(2.0, 0.0, 4.0), (3.0, 0.5, 12.0), (1.5, 1.0, 20.0)]);
        assert_eq!(bill.raised.len(), 1, "{bill:?}");
    }
}

#[test]
fn transfers_that_would_each_take_a_low_tier_take_a_high_one_together() {
    let requests = Vec::from_iter((0..10).map(f64::from).map(|task| (1.0, task / 6.0, 8.0 - task / 6.0)));
    let bill = bill(DriverKind::Fabric, TIERS, 1, &requests);
    assert!(bill.raised.peak() == Rate::mbit(10_000) && bill.cost < 1.1 * bill.least_cost, "{bill:?}");
}

#[test]
fn what_the_resting_tier_carries_in_time_raises_nothing() {
    assert!(bill(DriverKind::Fabric, TIERS, 1, &[(0.1, 0.0, 8.0)]).raised.is_empty());
}

#[test]
fn crowds_of_transfers_never_get_ahead_of_their_circuit() {
    let mut rng = StdRng::seed_from_u64(9);
    for round in 0..12 {
        let request = |_| {
            let (terabytes, arrives) = (rng.random_range(0.01..2.0), rng.random_range(0.0..40.0));
            (terabytes, arrives, arrives + rng.random_range(3.0..12.0))
        };
        let driver = [DriverKind::Fabric, DriverKind::Nsi][round % 2];
        bill(driver, TIERS, round as u64 % 3, &Vec::from_iter((0..20).map(request)));
    }
}
