use std::collections::BTreeMap;

use chrono::TimeDelta;
use proptest::{prelude::*, test_runner::RngSeed};
use spanlease_model::{
    Rate, Time,
    grant::reverse_of,
    topology::{Hop, Topology},
};
use uuid::Uuid;

use super::*;

/// Each link is `name from to Mbit/s delay-ms`, then any other lines of its entry.
fn topology(links: &[&str]) -> Topology {
    let mut file: String = ["a", "b", "t"].map(|site| format!("[[site]]\nname = '{site}'\n")).concat();
    for link in links {
        let [name, from, to, rate, delay, rest] = link.splitn(6, ' ').chain([""]).take(6).collect::<Vec<_>>()[..]
        else {
            panic!("{link}")
        };
        file += &format!(
            "[[link]]\nname = '{name}'\nbetween = ['{from}', '{to}']\ncapacity = '{rate}Mbit/s'\ndelay = '{delay}ms'\n{rest}\n"
        );
    }
    Topology::from_toml(file.as_bytes()).unwrap()
}

const CONTROLLED: &str = "controller = 'c'";

fn triangle() -> Topology {
    topology(
        &["ab a b 1000 2", "at a t 500 2", "tb t b 500 2"]
            .map(|link| format!("{link} {CONTROLLED}"))
            .each_ref()
            .map(String::as_str),
    )
}

fn at(seconds: i64) -> Time {
    Time::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
}

fn site_id(site: &str) -> Uuid {
    Uuid::from_u128(site.as_bytes()[0].into())
}

fn calendar(topology: &Topology) -> Calendar {
    let mut calendar = Calendar::new(topology);
    topology.sites.iter().for_each(|site| calendar.add_endpoint(site_id(site.name.as_str()), Rate::mbit(100_000)));
    calendar
}

fn labels(topology: &Topology, from: &str, to: &str) -> Vec<String> {
    routes(topology, &from.parse().unwrap(), &to.parse().unwrap()).iter().map(Route::label).collect()
}

fn request(topology: &Topology, from: &str, to: &str, gigabytes: u64, deadline: Option<i64>) -> Request {
    let way = |route: &Route| Way::new(Uuid::new_v4(), &route.hops, site_id(from), site_id(to), Rate::MAX);
    Request {
        ways: routes(topology, &from.parse().unwrap(), &to.parse().unwrap()).iter().map(way).collect(),
        bits: wire_bits(gigabytes * 1_000_000_000, 1),
        max_rate: Rate::MAX,
        deadline: deadline.map(at),
        lead: TimeDelta::zero(),
    }
}

fn claim(request: &Request, tenant: u128) -> Claim {
    let nothing = vec![Rate::ZERO; request.ways.len()];
    Claim {
        tenant: Uuid::from_u128(tenant),
        deadline: request.deadline,
        ways: request.ways.clone(),
        due: nothing.clone(),
        next: nothing,
        max_rate: request.max_rate,
        elastic: true,
    }
}

#[test]
fn only_routes_that_can_be_steered_count() {
    assert_eq!(labels(&triangle(), "a", "b"), ["ab", "at+tb"]);
    assert_eq!(labels(&topology(&["x a b 100 2", "y a b 100 1"]), "a", "b"), ["y"]);
    assert_eq!(labels(&topology(&["at a t 100 2", "tb t b 100 1"]), "b", "a"), ["tb+at"]);
    assert_eq!(labels(&topology(&["at a t 100 2"]), "a", "b"), [""; 0]);
    assert_eq!(labels(&triangle(), "a", "a"), ["local"]);

    let addressed = topology(&["x a b 100 2 addresses = ['127.0.1.1', '127.0.1.2']", "y a b 100 1"]);
    let found = routes(&addressed, &"b".parse().unwrap(), &"a".parse().unwrap());
    assert_eq!(found.len(), 1);
    assert_eq!(found[0].addresses.unwrap()[0].to_string(), "127.0.1.2");
}

#[test]
fn ten_terabytes_fit_in_three_hours_on_ten_gigabits() {
    let wan = topology(&["ab a b 10000 2"]);
    let booking = admit(&calendar(&wan), &request(&wan, "a", "b", 10_000, Some(10_800)), at(0)).unwrap();
    assert!(booking.end().unwrap() < at(9820) && booking.segments()[0].start > at(1000), "{booking:?}");
}

#[test]
fn a_volume_too_large_for_one_path_is_spread_over_two() {
    let (wan, asked) = (triangle(), request(&triangle(), "a", "b", 15, Some(100)));
    let booking = admit(&calendar(&wan), &asked, at(0)).unwrap();
    assert!(asked.ways.iter().all(|way| booking.peak_on(way.id, at(0), at(100)) > Rate::mbit(400)));
}

#[test]
fn a_late_guarantee_leaves_the_present_for_an_urgent_request() {
    let wan = topology(&["ab a b 1000 2"]);
    let (mut calendar, relaxed) = (calendar(&wan), request(&wan, "a", "b", 50, Some(1000)));
    calendar.add(&relaxed.ways, &admit(&calendar, &relaxed, at(0)).unwrap());
    assert!(admit(&calendar, &request(&wan, "a", "b", 10, Some(100)), at(0)).is_ok());
}

#[test]
fn a_full_link_still_takes_a_transfer_the_other_way() {
    let wan = topology(&["ab a b 1000 2"]);
    let (mut calendar, there) = (calendar(&wan), request(&wan, "a", "b", 10, Some(100)));
    calendar.add(&there.ways, &admit(&calendar, &there, at(0)).unwrap());
    let back = request(&wan, "b", "a", 10, Some(100));
    assert!(admit(&calendar, &back, at(0)).is_ok());
    assert!(
        share(calendar.capacity(), &[claim(&there, 1), claim(&back, 1)]).iter().all(|rates| rates[0] > Rate::mbit(960))
    );
}

#[test]
fn a_refusal_names_the_full_link() {
    let wan = topology(&["at a t 1000 2", "tb t b 100 2"]);
    let refusal = admit(&calendar(&wan), &request(&wan, "a", "b", 10, Some(100)), at(0)).unwrap_err();
    assert_eq!(Vec::from_iter(refusal.bottlenecks), [Resource::Data(wan.links[1].hops()[0].clone())]);

    let capped = Request { max_rate: Rate::mbit(10), ..request(&wan, "a", "b", 1, Some(100)) };
    assert!(admit(&calendar(&wan), &capped, at(0)).unwrap_err().bottlenecks.is_empty());
}

#[test]
fn with_no_deadline_a_small_floor_is_booked_from_now() {
    let wan = topology(&["ab a b 1000 2"]);
    let booking = admit(&calendar(&wan), &request(&wan, "a", "b", 1, None), at(0)).unwrap();
    assert_eq!((booking.segments()[0].start, booking.peak().0 / 100_000), (at(0), 97));
}

#[test]
fn progress_frees_the_earliest_part_of_a_booking() {
    let (wan, asked) = (triangle(), request(&triangle(), "a", "b", 10, Some(1000)));
    let booking = admit(&calendar(&wan), &asked, at(0)).unwrap();
    let half = booking.trimmed(asked.bits / 2);
    assert_eq!(half.end(), booking.end());
    assert!((asked.bits / 2..asked.bits * 51 / 100).contains(&half.bits_after(at(0))));
}

#[test]
fn spare_capacity_is_split_between_tenants_and_then_goes_by_deadline() {
    let wan = topology(&["ab a b 1000 2"]);
    let claims = [(1, 900), (1, 100), (2, 5000)]
        .map(|(tenant, deadline)| claim(&request(&wan, "a", "b", 1, Some(deadline)), tenant));
    let rates: Vec<u64> =
        share(calendar(&wan).capacity(), &claims).iter().map(|rates| rates[0].0 / 1_000_000).collect();
    assert_eq!(rates, [0, 504, 485]);
}

/// Adds up, link by link, what a set of forward rates takes in both directions.
fn load<'a>(rates: impl Iterator<Item = (&'a Way, Rate)>) -> BTreeMap<Hop, u64> {
    let mut load = BTreeMap::new();
    for (way, rate) in rates {
        for resource in &way.forward {
            if let Resource::Link(hop) = resource {
                *load.entry(hop.clone()).or_default() += rate.0;
                *load.entry(hop.reversed()).or_default() += reverse_of(rate).0;
            }
        }
    }
    load
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 128, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Default::default() })]

    #[test]
    fn promises_hold_and_no_link_is_overbooked(asks in prop::collection::vec((0..6usize, 1..40u64, 1..600i64, 0..3i64), 1..24)) {
        let wan = triangle();
        let within_capacity = |load: BTreeMap<Hop, u64>| load.iter().all(|(hop, rate)| *rate <= wan.link(&hop.link).unwrap().capacity_bps.0 / 100 * 99);
        let mut calendar = calendar(&wan);
        let mut admitted = Vec::new();
        for (pair, gigabytes, deadline, lead) in asks {
            let (from, to) = [("a", "b"), ("b", "a"), ("a", "t"), ("t", "a"), ("t", "b"), ("b", "t")][pair];
            let asked = Request { lead: TimeDelta::seconds(lead), ..request(&wan, from, to, gigabytes, Some(deadline)) };
            match admit(&calendar, &asked, at(0)) {
                Ok(booking) => {
                    prop_assert!(booking.bits_after(at(lead)) >= asked.bits && booking.end() < asked.deadline);
                    calendar.add(&asked.ways, &booking);
                    admitted.push((asked, booking));
                }
                Err(refusal) => {
                    let earliest = at(0) + refusal.needs.unwrap();
                    let by = |deadline| admit(&calendar, &Request { deadline: Some(deadline), ..asked.clone() }, at(0));
                    prop_assert!(by(earliest).is_ok() && by(earliest - TimeDelta::milliseconds(50)).is_err());
                    prop_assert!(!refusal.bottlenecks.is_empty());
                }
            }
        }
        for time in admitted.iter().flat_map(|(_, booking)| booking.segments()).map(|segment| segment.start) {
            let due = |(asked, booking): &(Request, Booking)| asked.ways.iter().map(|way| booking.peak_on(way.id, time, time)).collect();
            let claims: Vec<Claim> = admitted.iter().zip(0..).map(|(one, index)| Claim { due: due(one), ..claim(&one.0, index % 3) }).collect();
            prop_assert!(within_capacity(load(claims.iter().flat_map(|claim| claim.ways.iter().zip(claim.due.clone())))));
            let shared = share(calendar.capacity(), &claims);
            prop_assert!(within_capacity(load(claims.iter().zip(&shared).flat_map(|(claim, rates)| claim.ways.iter().zip(rates.clone())))));
            prop_assert!(claims.iter().zip(&shared).all(|(claim, rates)| claim.due.iter().zip(rates).all(|(due, rate)| rate >= due)));
        }
    }
}
