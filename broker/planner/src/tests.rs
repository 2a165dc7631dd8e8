//! Admission, re-packing, reservations and sharing, on small topologies.

use std::{collections::BTreeMap, time::Duration};

use chrono::TimeDelta;
use proptest::{prelude::*, test_runner::RngSeed};
use rand::{SeedableRng, rngs::StdRng};
use spanlease_model::{
    Rate,
    rates::reverse_of,
    topology::{Hop, Topology},
};
use uuid::Uuid;

use crate::{booking::Segment, fixtures::*, offers::Offers, *};

struct Wan {
    calendar: Calendar,
    route_table: RouteTable,
    rng: StdRng,
    /// The hops of every path made so far.
    hops: BTreeMap<Uuid, Vec<Hop>>,
}

impl Wan {
    fn with(topology: &Topology, margins: Margins) -> Self {
        let mut calendar = Calendar::new(margins, Duration::from_secs(60));
        calendar.set_capacities(topology.links.iter().map(|link| (link, link.capacity_bps)), []);
        calendar.repacks = u32::MAX;
        Self {
            calendar,
            route_table: RouteTable::new(&topology.links, |_| false),
            rng: StdRng::seed_from_u64(1),
            hops: BTreeMap::new(),
        }
    }

    fn new(links: &[&str]) -> Self {
        Self::with(&controlled(links), Margins::REAL)
    }

    fn request(&mut self, from: &str, to: &str, gigabytes: u64, deadline: Option<i64>) -> Request {
        let routes = self.route_table.routes(&name(from), &name(to));
        let path = |route: &Route| {
            let id = new_id(at(0), &mut self.rng);
            self.hops.insert(id, route.hops.clone());
            self.calendar.path_demand(
                id,
                &route.hops,
                None,
                if deadline.is_some() { Traffic::Transfer } else { Traffic::Floor },
            )
        };
        let (paths, bits) =
            (routes.iter().map(path).collect(), self.calendar.margins.wire_bits(gigabytes * 1_000_000_000, 1));
        Request { paths, bits, max_rate: Rate::MAX, start: at(0), deadline: deadline.map(at), lead: TimeDelta::zero() }
    }

    fn fit(&mut self, request: &Request) -> Option<Booking> {
        fit(&mut self.calendar, new_id(at(0), &mut self.rng), request, at(0))
    }

    fn copy(&mut self, from: &str, to: &str, gigabytes: u64, deadline: Option<i64>) -> Option<Booking> {
        let request = self.request(from, to, gigabytes, deadline);
        self.fit(&request)
    }

    /// The paths that a pair from `a` to `b` gets, or why it gets none.
    fn reserve(
        &mut self,
        mbit: u64,
        (start, end): (i64, i64),
        change: impl Fn(&mut PairRequest),
    ) -> Result<Vec<String>, Shortfall> {
        let id = new_id(at(0), &mut self.rng);
        let mut need = PairRequest {
            key: id,
            sites: ["a", "b"].map(name),
            owner: Owner { tenant: id, source: id, destination: id },
            rate: Rate::mbit(mbit),
            window: (at(start), at(end)),
            lead: TimeDelta::zero(),
            max_rtt_us: None,
            protect: false,
            by_prefix: false,
            known: Vec::new(),
        };
        change(&mut need);
        match reserve(&mut self.calendar, &mut self.route_table, std::slice::from_ref(&need), &mut self.rng, at(0)) {
            Ok(placements) => Ok(placements[0].paths.iter().map(|(route, _)| route.label()).collect()),
            Err(_) => Err(shortfall(&mut self.calendar, &mut self.route_table, &[need], &mut self.rng, at(0))),
        }
    }

    /// In Mbit/s, on all their paths together.
    fn shares(&self, claims: &[Claim]) -> Vec<u64> {
        let rates = share(&self.calendar, self.calendar.capacity(|_| true), claims);
        rates.into_iter().map(|rates| rates.into_iter().sum::<Rate>().0 / 1_000_000).collect()
    }
}

fn labels(topology: &Topology, from: &str, to: &str) -> Vec<String> {
    RouteTable::new(&topology.links, |_| false).routes(&name(from), &name(to)).iter().map(Route::label).collect()
}

fn claim(request: &Request, tenant: u128) -> Claim {
    let nothing = vec![Rate::ZERO; request.paths.len()];
    Claim {
        tenant: Uuid::from_u128(tenant),
        weight: 1,
        deadline: request.deadline,
        on_track: true,
        paths: request.paths.clone(),
        due: nothing.clone(),
        next: nothing,
        max_rate: request.max_rate,
        spare_limit: vec![Rate::MAX; request.paths.len()],
    }
}

#[test]
fn only_routes_that_can_be_steered_count() {
    assert_eq!(labels(&controlled(&TRIANGLE), "a", "b"), ["ab", "at+tb"]);
    assert_eq!(labels(&topology(&["x a b 100 2", "y a b 100 1"]), "a", "b"), ["y"]);
    assert_eq!(labels(&topology(&["at a t 100 2", "tb t b 100 1"]), "b", "a"), ["tb+at"]);
    assert_eq!(labels(&topology(&["at a t 100 2"]), "a", "b"), [""; 0]);
    assert_eq!(labels(&controlled(&TRIANGLE), "a", "a"), ["local"]);

    let addressed = topology(&["x a b 100 2 addresses = ['127.0.1.1', '127.0.1.2']", "y a b 100 1"]);
    let found = RouteTable::new(&addressed.links, |_| false).routes(&name("b"), &name("a"));
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].addresses.unwrap()[0].to_string(), "127.0.1.2");
}

#[test]
fn ten_terabytes_fit_in_three_hours_on_ten_gigabits() {
    let booking = Wan::new(&["ab a b 10000 2"]).copy("a", "b", 10_000, Some(10_800)).unwrap();
    assert!(booking.end().unwrap() < at(9820) && booking.segments()[0].start > at(1000), "{booking:?}");
}

#[test]
fn a_volume_too_large_for_one_path_is_spread_over_two() {
    let mut wan = Wan::new(&TRIANGLE);
    let asked = wan.request("a", "b", 15, Some(100));
    let booking = wan.fit(&asked).unwrap();
    assert!(asked.paths.iter().all(|path| booking.peak_on(path.id, at(0), at(100)) > Rate::mbit(400)));
}

#[test]
fn a_late_guarantee_leaves_the_present_for_an_urgent_request() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    wan.calendar.repacks = 0;
    assert!(wan.copy("a", "b", 50, Some(1000)).is_some() && wan.copy("a", "b", 10, Some(100)).is_some());
}

#[test]
fn a_full_link_still_takes_a_transfer_the_other_way() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    let [there, back] = [("a", "b"), ("b", "a")].map(|(from, to)| wan.request(from, to, 10, Some(100)));
    assert!(wan.fit(&there).is_some() && wan.fit(&back).is_some());
    assert!(wan.shares(&[claim(&there, 1), claim(&back, 1)]).iter().all(|rate| *rate > 960));
}

#[test]
fn a_refusal_names_the_full_link() {
    let mut wan = Wan::new(&["at a t 1000 2", "tb t b 100 2"]);
    let asked = wan.request("a", "b", 10, Some(100));
    let full = Vec::from_iter(bottlenecks(&wan.calendar, &asked, at(0)));
    assert!(
        matches!(full[..], [slot] if matches!(wan.calendar.resource(slot), Resource::Data(hop) if hop.link == name("tb")))
    );

    let capped = Request { max_rate: Rate::mbit(10), ..wan.request("a", "b", 1, Some(100)) };
    assert!(wan.fit(&capped).is_none() && bottlenecks(&wan.calendar, &capped, at(0)).is_empty());
}

#[test]
fn floors_are_small_start_at_once_and_take_at_most_a_tenth_of_a_link() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    let floors: Vec<Booking> = (0..30).map(|_| wan.copy("a", "b", 1, None).unwrap()).collect();
    assert_eq!((floors[0].segments()[0].start, floors[0].peak().0 / 100_000), (at(0), 97));
    assert!(floors.iter().all(|floor| floor.bits_after(at(0)) > 8_000_000_000));
    assert_eq!(wan.reserve(880, (0, 5000), |_| {}), Ok(vec!["ab".into()]));
}

#[test]
fn progress_frees_the_head_of_a_booking_or_the_tail_of_one_that_has_begun() {
    let mut wan = Wan::new(&TRIANGLE);
    let asked = wan.request("a", "b", 10, Some(1000));
    let booking = wan.fit(&asked).unwrap();
    let [ahead, begun] = [at(0), at(1000)].map(|begun_by| booking.trimmed(asked.bits / 2, at(0), begun_by));
    assert_eq!((ahead.end(), begun.segments()[0].start), (booking.end(), booking.segments()[0].start));
    assert!(
        [ahead, begun].iter().all(|half| (asked.bits / 2..asked.bits * 51 / 100).contains(&half.bits_after(at(0))))
    );
}

#[test]
fn a_booked_transfer_moves_to_its_other_path_to_let_a_new_one_in() {
    let mut wan = Wan::new(&["ab a b 1000 2", "at a t 1000 2", "tb t b 1000 2"]);
    wan.copy("a", "b", 10, Some(100)).unwrap();
    let mut direct = wan.request("a", "b", 10, Some(100));
    direct.paths.truncate(1);
    assert!(admit(&wan.calendar, &direct, at(0)).is_none() && wan.fit(&direct).is_some());
}

#[test]
fn the_linear_programme_finds_a_packing_that_filling_paths_in_turn_misses() {
    // The shortest path takes the middle link and so blocks both of the others, which together carry twice as much.
    let links = ["at a t 800 1", "tu t u 800 1", "ub u b 800 1", "au a u 800 9", "tb t b 800 9"];
    let mut wan = Wan::with(&controlled(&links), Margins::IDEAL);
    let mut asked = wan.request("a", "b", 19, Some(100));
    asked.paths.truncate(3);
    // A gateway's time is counted in parts of the whole, and not in bit/s.
    let host = [(Resource::Host(Uuid::nil()), Rate::mbit(1550))];
    asked.paths = asked.paths.iter().map(|path| wan.calendar.with_loads(path, host.clone())).collect();
    assert!(admit(&wan.calendar, &asked, at(0)).is_none());
    assert!(wan.fit(&asked).unwrap().bits_after(at(0)) >= asked.bits);
    assert!(wan.copy("a", "b", 2, Some(100)).is_none());
}

#[test]
fn a_reservation_squeezes_a_transfer_only_as_far_as_its_deadline_allows() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    let (key, asked) = (new_id(at(0), &mut wan.rng), wan.request("a", "b", 50, Some(1000)));
    let before = fit(&mut wan.calendar, key, &asked, at(0)).unwrap();
    assert!(matches!(wan.reserve(600, (0, 1000), |_| {}), Err(Shortfall::Full(..))));
    assert_eq!(wan.calendar.get(key).unwrap().booking, before);
    assert!(wan.reserve(500, (0, 1000), |_| {}).is_ok());
    let after = &wan.calendar.get(key).unwrap().booking;
    assert!(after.peak() < Rate::mbit(490) && after.bits_after(at(0)) >= asked.bits && after.end() <= before.end());
}

#[test]
fn back_to_back_windows_fit_and_an_overlap_is_told_when_there_is_room() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    assert!(wan.reserve(600, (0, 100), |_| {}).is_ok() && wan.reserve(600, (100, 200), |_| {}).is_ok());
    assert!(matches!(wan.reserve(600, (50, 60), |_| {}), Err(Shortfall::Full(_, Some(opening))) if opening == at(200)));
}

#[test]
fn a_reservation_is_split_only_if_it_must_and_may() {
    let mut wan = Wan::new(&TRIANGLE);
    assert!(wan.reserve(1200, (0, 10), |need| need.by_prefix = true).is_err());
    assert!(wan.reserve(1200, (0, 10), |need| need.max_rtt_us = Some(6000)).is_err());
    assert_eq!(wan.reserve(10, (0, 10), |need| need.max_rtt_us = Some(3000)), Err(Shortfall::TooFar(4000)));
    assert_eq!(wan.reserve(1200, (0, 10), |_| {}).unwrap(), ["ab", "at+tb"]);
    assert_eq!(wan.reserve(200, (0, 10), |_| {}).unwrap(), ["at+tb"]);
}

#[test]
fn a_fifth_path_is_found_when_the_best_four_are_full() {
    let mut wan = Wan::new(&["l1 a b 100 1", "l2 a b 100 2", "l3 a b 100 3", "l4 a b 100 4", "l5 a b 100 5"]);
    assert_eq!(
        (0..5).flat_map(|_| wan.reserve(90, (0, 10), |_| {}).unwrap()).collect::<Vec<_>>(),
        ["l1", "l2", "l3", "l4", "l5"]
    );
}

#[test]
fn protection_avoids_a_shared_risk_group_and_a_trap() {
    let protect = |need: &mut PairRequest| need.protect = true;
    let duct = ["north a b 100 1 risk_groups = ['duct']", "south a b 100 2 risk_groups = ['duct']", "far a b 100 9"];
    assert_eq!(Wan::new(&duct).reserve(50, (0, 10), protect).unwrap(), ["north", "far"]);
    assert_eq!(Wan::new(&duct[..2]).reserve(50, (0, 10), protect), Err(Shortfall::NotDisjoint));
    let trap = ["at a t 100 1", "tu t u 100 1", "ub u b 100 1", "au a u 100 8", "tb t b 100 9"];
    assert_eq!(Wan::new(&trap).reserve(50, (0, 10), protect).unwrap(), ["au+ub", "at+tb"]);
}

#[test]
fn spare_capacity_is_split_between_tenants_by_weight_and_then_goes_by_deadline() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    let mut claims = [(1, 900), (1, 100), (2, 5000)]
        .map(|(tenant, deadline)| claim(&wan.request("a", "b", 1, Some(deadline)), tenant));
    assert_eq!(wan.shares(&claims), [0, 504, 485]);
    claims[2].weight = 3;
    assert_eq!(wan.shares(&claims), [0, 262, 727]);
    claims[2].max_rate = Rate::mbit(100);
    assert_eq!(wan.shares(&claims), [0, 890, 100]);
}

#[test]
fn a_transfer_with_no_deadline_gets_an_equal_part_beside_urgent_ones() {
    let mut wan = Wan::new(&["ab a b 1000 2"]);
    let claims = [Some(100), Some(200), None, None].map(|deadline| claim(&wan.request("a", "b", 1, deadline), 1));
    assert_eq!(wan.shares(&claims), [504, 0, 242, 242]);
}

#[test]
fn spare_capacity_goes_where_it_saves_most_links_later_unless_a_transfer_is_at_risk() {
    let mut wan = Wan::with(&controlled(&["at a t 1000 2", "tu t u 1000 2", "ub u b 1000 2"]), Margins::IDEAL);
    let mut claims = [("t", 100), ("b", 900)].map(|(to, deadline)| claim(&wan.request("a", to, 1, Some(deadline)), 1));
    assert_eq!(wan.shares(&claims), [0, 1000]);
    claims[1].max_rate = Rate::mbit(300);
    assert_eq!(wan.shares(&claims), [700, 300]);
    claims[0].on_track = false;
    assert_eq!(wan.shares(&claims), [1000, 0]);
}

#[test]
fn an_urgent_transfer_takes_the_one_of_its_paths_that_leaves_room_for_another() {
    let square = ["at a t 1000 1", "tb t b 1000 1", "au a u 1000 2", "ub u b 1000 2"];
    let mut wan = Wan::with(&controlled(&square), Margins::IDEAL);
    let mut claims = [("b", 100), ("t", 900)].map(|(to, deadline)| claim(&wan.request("a", to, 1, Some(deadline)), 1));
    claims[0].max_rate = Rate::mbit(900);
    claims[1].spare_limit[1] = Rate::ZERO;
    assert_eq!(wan.shares(&claims), [900, 1000]);
}

#[test]
fn transfers_beyond_those_that_are_packed_together_get_what_is_left_by_deadline() {
    let mut wan = Wan::with(&controlled(&["ab a b 1000 2"]), Margins::IDEAL);
    let slow = |deadline| Claim { max_rate: Rate::mbit(10), ..claim(&wan.request("a", "b", 1, Some(deadline)), 1) };
    let claims = Vec::from_iter((100..220).map(slow));
    let shares = wan.shares(&claims);
    assert!(shares[..100].iter().all(|rate| *rate == 10) && shares[100..].iter().all(|rate| *rate == 0), "{shares:?}");
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 96, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn offers_that_are_read_on_demand_agree_with_a_reading_of_everything(
        asks in prop::collection::vec((0..6usize, 1..6u64, 1..600i64), 0..80),
        limit in 1..2000u64,
    ) {
        // Its paths from `a` to `b` share links, so each has to count what the better ones take.
        let mut wan = Wan::new(&["at a t 800 1", "tu t u 800 1", "ub u b 800 1", "au a u 500 9", "tb t b 500 9"]);
        wan.calendar.repacks = 0;
        for (pair, gigabytes, deadline) in asks {
            wan.copy(PAIRS[pair].0, PAIRS[pair].1, gigabytes, Some(deadline));
        }
        let (paths, limit, span) = (wan.request("a", "b", 1, Some(1)).paths, Rate::mbit(limit), (at(10), at(500)));
        let mut offers = Offers::new(&wan.calendar, (&paths, limit), span, Layer::All);
        let mut whole = wan.calendar.free_profile((&paths, limit), span, &[], Layer::All);
        for count in [1, 3, 2, paths.len()] {
            let expected = Vec::from_iter(whole.intervals().filter_map(|interval| {
                let (rates, _) = whole.fill(interval, &paths[..count], limit);
                Segment::new(whole.cuts[interval], whole.cuts[interval + 1], &paths, &rates)
            }));
            prop_assert_eq!(Vec::from_iter(offers.on_best(count)), expected);
        }
    }

    #[test]
    fn promises_hold_through_repacks_and_no_link_is_overbooked(asks in prop::collection::vec((0..6usize, 1..40u64, 1..600i64, 0..3i64), 1..24)) {
        let (topology, mut wan) = (controlled(&TRIANGLE), Wan::new(&TRIANGLE));
        let mut admitted = Vec::new();
        for (pair, gigabytes, deadline, lead) in asks {
            let (key, (from, to)) = (new_id(at(0), &mut wan.rng), PAIRS[pair]);
            let asked = Request { lead: TimeDelta::seconds(lead), ..wan.request(from, to, gigabytes, Some(deadline)) };
            if fit(&mut wan.calendar, key, &asked, at(0)).is_some() {
                admitted.push((key, asked));
            } else {
                let earliest = earliest_deadline(&wan.calendar, &asked, at(0)).unwrap();
                let by = |deadline| admit(&wan.calendar, &Request { deadline: Some(deadline), ..asked.clone() }, at(0));
                prop_assert!(by(earliest).is_some() && by(earliest - (earliest - at(0)) / 20 - TimeDelta::seconds(2)).is_none());
                prop_assert!(!bottlenecks(&wan.calendar, &asked, at(0)).is_empty());
            }
        }
        let within_capacity = |rates: Vec<(Uuid, Rate)>| {
            let mut load: BTreeMap<Hop, u64> = BTreeMap::new();
            for (hop, rate) in rates.iter().flat_map(|(path, rate)| wan.hops[path].iter().map(move |hop| (hop, *rate))) {
                *load.entry(hop.clone()).or_default() += rate.0;
                *load.entry(hop.reversed()).or_default() += reverse_of(rate).0;
            }
            load.iter().all(|(hop, rate)| *rate <= topology.link(&hop.link).unwrap().capacity_bps.0 / 100 * 99)
        };
        let admitted: Vec<_> = admitted.iter().map(|(key, asked)| (asked, &wan.calendar.get(*key).unwrap().booking)).collect();
        prop_assert!(admitted.iter().all(|(asked, booking)| booking.bits_after(booking.segments()[0].start + asked.lead) >= asked.bits && booking.end() < asked.deadline));
        for time in admitted.iter().flat_map(|(_, booking)| booking.segments()).map(|segment| segment.start) {
            let due = |(asked, booking): &(&Request, &Booking)| asked.paths.iter().map(|path| booking.peak_on(path.id, time, time)).collect();
            let claims: Vec<Claim> = admitted.iter().zip(0..).map(|(one, index)| Claim { due: due(one), ..claim(one.0, index % 3) }).collect();
            let shared = share(&wan.calendar, wan.calendar.capacity(|_| true), &claims);
            prop_assert!(within_capacity(claims.iter().zip(&shared).flat_map(|(claim, rates)| claim.paths.iter().map(|path| path.id).zip(rates.clone())).collect()));
            prop_assert!(claims.iter().zip(&shared).all(|(claim, rates)| claim.due.iter().zip(rates).all(|(due, rate)| rate >= due)));
        }
    }
}
