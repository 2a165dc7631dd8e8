use std::time::Duration;

use serde_json::{Value, json};
use spanlease_control::Answer;
use spanlease_model::{
    Rate,
    controller::{Allocation, Decision, DriverKind},
};
use tokio::time::sleep;

use super::mock::{LOGIN, Mock};
use crate::controllers::{Address, Driver};

const BOUND: &str = "/connection-groups/connection-group/0/connectivity-construct/1/service-slo-sle-policy/slo-policy/metric-bound/0/bound";
pub(super) const UNAUTHORIZED: &str = "it answered 401 Unauthorized, so the credentials are wrong or have expired";

fn address(mock: &Mock) -> Address {
    address_at(format!("http://{}/restconf/", mock.address))
}

pub(super) fn address_at(url: String) -> Address {
    let attachments = json!([
        {"link": "north", "site": "hq", "node": "pe1", "port": "ge-0/0/1"},
        {"link": "north", "site": "metro", "node": "pe2", "port": "ge-0/0/2"},
        {"link": "east", "site": "edge", "node": "pe3"},
        {"link": "east", "site": "aidc", "node": "pe4"},
    ]);
    Address {
        name: "carrier".parse().unwrap(),
        driver: DriverKind::Restconf,
        url,
        secret: String::new(),
        credentials: Some(LOGIN.into()),
        attachments: serde_json::from_value(attachments).unwrap(),
        carrier: None,
        lead_time: Default::default(),
        ca_pem: None,
    }
}

/// Each one remembers nothing, like a broker that has just taken over.
fn new_driver(mock: &Mock) -> Driver {
    Driver::new(address(mock)).unwrap()
}

pub(super) fn start() -> (Mock, Driver) {
    let mock = Mock::start(|stream| stream);
    let driver = new_driver(&mock);
    (mock, driver)
}

pub(super) fn allocation(sequence: u64, mbit: u64) -> Allocation {
    let allocation = json!({
        "id": "5d0c7c0e-3f0b-4a53-9d53-0a5b1f6f2a11", "epoch": 7, "sequence": sequence, "tenant_number": 3,
        "hops": [{"link": "north", "from": "hq", "to": "metro"}],
        "steering": {
            "source_address": "10.0.0.1", "source_port": 4433,
            "destination_address": "10.0.0.2", "destination_port": 4434, "dscp": 26,
        },
        "forward_bps": mbit * 1_000_000, "reverse_bps": mbit * 20_000, "until": "2027-01-31T02:20:00.123456789Z",
    });
    serde_json::from_value(allocation).unwrap()
}

/// Allocations of every shape, in rising versions.
pub(super) fn shapes() -> Vec<Allocation> {
    let prefixes = |source: Value, dscp: Value| {
        let prefixes =
            json!({"source": source, "destination": ["10.2.0.0/16", "2001:db8:2::/48"], "dscp": dscp, "preference": 1});
        serde_json::from_value(prefixes).unwrap()
    };
    let hops = json!([
        {"link": "north", "from": "hq", "to": "metro"},
        {"link": "foreign", "from": "metro", "to": "edge"},
        {"link": "east", "from": "edge", "to": "aidc"},
    ]);
    let untidy = json!(["10.1.0.9/16", "10.1.0.0/16", "2001:db8:1::/48"]);
    vec![
        allocation(1, 400_000),
        Allocation { steering: None, ..allocation(2, 100) },
        Allocation { steering: None, prefixes: prefixes(untidy.clone(), json!(0)), ..allocation(3, 100) },
        Allocation { prefixes: prefixes(untidy, Value::Null), ..allocation(4, 100) },
        Allocation { steering: None, prefixes: prefixes(json!([]), json!(8)), ..allocation(5, 100) },
        Allocation { reverse_bps: Rate::ZERO, ..allocation(6, 100) },
        Allocation { hops: serde_json::from_value(hops).unwrap(), ..allocation(7, 100) },
    ]
}

pub(super) async fn set(driver: &Driver, allocation: Allocation) -> String {
    match driver.set(allocation, String::new()).await {
        Answer::Decided(Decision::Confirmed { steering: None, tcp: true }) => "confirmed".into(),
        Answer::Decided(Decision::Refused { reason, .. }) => format!("refused: {reason}"),
        Answer::Failed(reason) => format!("failed: {reason}"),
        other => panic!("{other:?}"),
    }
}

fn only_slice(mock: &Mock) -> Value {
    let carrier = mock.carrier();
    assert_eq!(carrier.slices.len(), 1);
    carrier.slices.values().next().unwrap().clone()
}

#[tokio::test]
async fn every_shape_of_allocation_is_listed_as_it_was_set_and_can_be_released_from_the_list() {
    let (mock, driver) = start();
    assert_eq!(driver.list().await.unwrap(), []);
    for shape in shapes() {
        assert_eq!(set(&driver, shape.clone()).await, "confirmed");
        assert_eq!(new_driver(&mock).list().await.unwrap(), [shape]);
    }
    let mut orphan = driver.list().await.unwrap().remove(0);
    (orphan.forward_bps, orphan.reverse_bps, orphan.version.epoch) = (Rate::ZERO, Rate::ZERO, 8);
    for _ in 0..2 {
        assert_eq!(set(&driver, orphan.clone()).await, "confirmed");
        assert!(mock.carrier().slices.is_empty());
    }
}

#[tokio::test]
async fn a_slice_holds_this_carrier_s_links_and_each_direction_s_own_rate_and_traffic() {
    let (mock, driver) = start();
    for shape in shapes() {
        set(&driver, shape).await;
    }
    let written = mock.carrier().written.clone();
    let each = |list: &Value, pointer: &str| -> Value {
        list.as_array().unwrap().iter().map(|it| it.pointer(pointer).cloned().unwrap_or_default()).collect()
    };
    let constructs =
        |shape: usize| &written[shape]["connection-groups"]["connection-group"][0]["connectivity-construct"];
    let sdps = |shape: usize| &written[shape]["sdps"]["sdp"];
    let matches = |shape| each(sdps(shape), "/service-match-criteria/match-criterion/0/match-type");

    assert_eq!(each(constructs(0), "/p2p-sender-sdp"), json!(["north:hq", "north:metro"]));
    let bounds = each(constructs(0), "/service-slo-sle-policy/slo-policy/metric-bound/0/bound");
    assert_eq!(bounds, json!(["400000000000", "8000000000"]));
    assert_eq!(each(sdps(0), "/attachment-circuits/attachment-circuit/0/ac-tp-id"), json!(["ge-0/0/1", "ge-0/0/2"]));
    assert_eq!(each(&matches(0), "/0/ip-prefix"), json!([["10.0.0.1/32"], ["10.0.0.2/32"]]));
    assert_eq!(each(&matches(0), "/2/dscp"), json!([[26], [26]]));
    assert_eq!(matches(2)[0][0]["ip-prefix"], json!(["10.1.0.0/16", "2001:db8:1::/48"]));
    assert_eq!(each(&sdps(3)[0]["service-match-criteria"]["match-criterion"], "/index"), json!([1, 2]));
    assert_eq!([matches(1), matches(4)], [json!([null, null]), json!([null, null])]);
    assert_eq!(each(constructs(5), "/id"), json!(["forward"]));
    assert_eq!(each(sdps(6), "/node-id"), json!(["pe1", "pe2", "pe3", "pe4"]));
}

#[tokio::test]
async fn an_older_version_neither_overwrites_nor_releases_nor_revives() {
    let (mock, driver) = start();
    assert_eq!(set(&driver, allocation(5, 100)).await, "confirmed");
    for stale in [allocation(4, 900), allocation(4, 0)] {
        assert_eq!(set(&new_driver(&mock), stale).await, "refused: a newer version has been set");
    }
    assert_eq!(set(&driver, allocation(5, 100)).await, "confirmed");
    assert_eq!(set(&driver, allocation(6, 0)).await, "confirmed");
    assert_eq!(set(&driver, allocation(5, 100)).await, "refused: a newer version has been set");
    assert_eq!(driver.list().await.unwrap(), []);
    assert_eq!(mock.carrier().written.len(), 1);
}

#[tokio::test]
async fn a_newer_version_that_lands_between_the_read_and_the_edit_stays() {
    let (elsewhere, leader) = start();
    set(&leader, allocation(9, 500)).await;
    for (exists, mbit) in [(false, 100), (true, 100), (true, 0)] {
        let (mock, driver) = start();
        if exists {
            set(&driver, allocation(1, 50)).await;
        }
        mock.carrier().rival = Some(only_slice(&elsewhere));
        assert_eq!(set(&driver, allocation(2, mbit)).await, "refused: a newer version has been set");
        assert_eq!(driver.list().await.unwrap(), [allocation(9, 500)]);
    }
}

#[tokio::test]
async fn other_clients_slices_are_neither_listed_nor_in_the_way() {
    let (mock, driver) = start();
    let neighbour = Driver::new(Address { name: "carrier-2".parse().unwrap(), ..address(&mock) }).unwrap();
    assert_eq!(set(&neighbour, allocation(9, 500)).await, "confirmed");
    mock.carrier().store(json!({"id": "spanlease-carrier-by-hand", "service-tags": 5}));
    set(&driver, allocation(1, 100)).await;
    mock.carrier().rival = Some(json!({"id": "voice"}));
    assert_eq!(set(&driver, allocation(2, 200)).await, "confirmed");
    assert_eq!(driver.list().await.unwrap(), [allocation(2, 200)]);
    assert_eq!(set(&driver, allocation(3, 0)).await, "confirmed");
    assert_eq!(mock.carrier().slices.len(), 3);
}

#[tokio::test]
async fn an_altered_slice_is_listed_with_what_it_provides_and_can_be_mended() {
    let (mock, driver) = start();
    set(&driver, allocation(1, 100)).await;
    for (pointer, value, mbit) in [
        (BOUND, "30000000", 30),
        ("/sdps/sdp/0/node-id", "pe9", 0),
        ("/status/admin-status/status", "ietf-vpn-common:admin-down", 0),
    ] {
        let mut slice = only_slice(&mock);
        *slice.pointer_mut(pointer).unwrap() = json!(value);
        mock.carrier().store(slice);
        assert_eq!(driver.list().await.unwrap()[0].forward_bps, Rate::mbit(mbit));
        assert_eq!(set(&driver, allocation(1, 100)).await, "confirmed");
        assert_eq!(driver.list().await.unwrap(), [allocation(1, 100)]);
    }
}

#[tokio::test]
async fn only_an_edit_that_surely_changed_nothing_is_a_refusal() {
    let (mock, driver) = start();
    for (deny, expected) in [
        ((409, "resource-denied"), "refused: the carrier says no"),
        ((400, "invalid-value"), "refused: the carrier says no"),
        ((409, "lock-denied"), "failed: its datastore was locked or changed 5 times in a row"),
        ((500, "partial-operation"), "failed: it answered 500 Internal Server Error: the carrier says no"),
    ] {
        mock.carrier().deny = Some(deny);
        assert_eq!(set(&driver, allocation(1, 100)).await, expected);
    }
    mock.carrier().deny = None;
    mock.carrier().status = Some(json!({"admin-status": {"status": "ietf-ac-common:rejected"}}));
    assert_eq!(set(&driver, allocation(1, 100)).await, "failed: the slice is rejected");
    mock.carrier().deny = Some((409, "resource-denied"));
    assert_eq!(set(&driver, allocation(1, 100)).await, "failed: the carrier says no");
}

#[tokio::test]
async fn a_slice_is_confirmed_only_once_it_is_up() {
    let (mock, driver) = start();
    mock.carrier().status = Some(json!({"oper-status": {"status": "ietf-vpn-common:op-down"}}));
    assert_eq!(set(&driver, allocation(1, 100)).await, "failed: the slice is still op-down");
    let mut slice = only_slice(&mock);
    slice["status"]["oper-status"]["status"] = json!("ietf-vpn-common:op-up");
    mock.carrier().store(slice);
    assert_eq!(set(&driver, allocation(1, 100)).await, "confirmed");
    assert_eq!(mock.carrier().written.len(), 1);
}

#[tokio::test]
async fn something_else_at_the_url_confirms_no_release_and_lists_nothing() {
    let (mock, driver) = start();
    for response in [(404, Value::Null), (200, Value::Null), (200, json!({"hello": 1})), (302, Value::Null)] {
        mock.carrier().impostor = Some(response);
        assert!(set(&driver, allocation(1, 0)).await.starts_with("failed"));
        assert!(driver.list().await.is_err());
    }
}

#[tokio::test]
async fn a_server_whose_errors_have_no_body_is_understood() {
    let (mock, driver) = start();
    mock.carrier().terse = true;
    assert_eq!(driver.list().await.unwrap(), []);
    for (sequence, mbit) in [(1, 100), (2, 200), (3, 0)] {
        let before = driver.list().await.unwrap();
        for (status, words) in [(403, "403 Forbidden"), (404, "404 Not Found"), (400, "400 Bad Request")] {
            mock.carrier().deny = Some((status, "access-denied"));
            assert_eq!(set(&driver, allocation(sequence, mbit)).await, format!("refused: it answered {words}"));
            assert_eq!(driver.list().await.unwrap(), before);
        }
        mock.carrier().deny = None;
        assert_eq!(set(&driver, allocation(sequence, mbit)).await, "confirmed");
        assert_eq!(mock.carrier().slices.len(), usize::from(mbit > 0));
    }
    let astray = Driver::new(Address { url: format!("http://{}/api", mock.address), ..address(&mock) }).unwrap();
    let expected = "failed: it answered 404 Not Found, and no RESTCONF root answers at its URL";
    assert_eq!(set(&astray, allocation(4, 0)).await, expected);
}

#[tokio::test]
async fn a_path_without_attachments_fails() {
    let (mock, driver) = start();
    for (hop, expected) in [
        (json!({"link": "south", "from": "hq", "to": "metro"}), "failed: none of the path's links has an attachment"),
        (json!({"link": "north", "from": "hq", "to": "aidc"}), "failed: link north has no attachment at site aidc"),
    ] {
        let hops = vec![serde_json::from_value(hop).unwrap()];
        assert_eq!(set(&driver, Allocation { hops, ..allocation(1, 100) }).await, expected);
    }
    assert!(mock.carrier().written.is_empty());
}

#[tokio::test]
async fn a_token_works_and_credentials_that_the_server_quotes_are_hidden() {
    let (mock, _) = start();
    let with = |login: &str| Driver::new(Address { credentials: Some(login.into()), ..address(&mock) }).unwrap();
    assert_eq!(set(&with("Bearer canary"), allocation(1, 100)).await, "confirmed");
    for (login, scheme) in [("Bearer stale", "Bearer"), ("broker:stale", "Basic")] {
        let error = with(login).list().await.unwrap_err().to_string();
        assert_eq!(error, format!("{UNAUTHORIZED}: {scheme} <secret> is not known"));
    }
}

async fn release(mock: &Mock, driver: &Driver, sequence: u64) {
    assert_eq!(set(driver, allocation(sequence, 0)).await, "confirmed");
    assert!(mock.carrier().slices.is_empty());
}

#[tokio::test]
async fn an_error_that_is_in_no_array_is_understood() {
    let (mock, driver) = start();
    mock.carrier().like_clixon = true;
    set(&driver, allocation(1, 100)).await;
    for (deny, expected) in [
        ((400, "bad-element"), "refused: the carrier says no"),
        ((409, "lock-denied"), "failed: its datastore was locked or changed 5 times in a row"),
    ] {
        mock.carrier().deny = Some(deny);
        assert_eq!(set(&driver, allocation(2, 200)).await, expected);
    }
    mock.carrier().deny = None;
    release(&mock, &driver, 3).await;
}

#[tokio::test]
async fn a_slice_that_breaks_the_server_s_rules_is_refused_and_not_taken_for_a_race() {
    for like_clixon in [false, true] {
        let (mock, driver) = start();
        mock.carrier().like_clixon = like_clixon;
        for (sequence, mbit) in [(1, 100), (2, 200)] {
            let before = driver.list().await.unwrap();
            for deny in [(412, "operation-failed"), (409, "data-missing")] {
                mock.carrier().deny = Some(deny);
                assert_eq!(set(&driver, allocation(sequence, mbit)).await, "refused: the carrier says no");
                assert_eq!(driver.list().await.unwrap(), before);
            }
            mock.carrier().deny = None;
            assert_eq!(set(&driver, allocation(sequence, mbit)).await, "confirmed");
        }
        release(&mock, &driver, 3).await;
    }
}

#[tokio::test]
async fn expired_credentials_are_named_and_new_ones_release_the_slice() {
    let (mock, driver) = start();
    set(&driver, allocation(1, 100)).await;
    mock.carrier().expired = true;
    for (sequence, mbit) in [(2, 200), (3, 0)] {
        assert_eq!(set(&driver, allocation(sequence, mbit)).await, format!("failed: {UNAUTHORIZED}: log in again"));
    }
    mock.carrier().terse = true;
    assert_eq!(driver.list().await.unwrap_err().to_string(), UNAUTHORIZED);

    let renewed = Driver::new(Address { credentials: Some("Bearer canary".into()), ..address(&mock) }).unwrap();
    assert_eq!(renewed.list().await.unwrap(), [allocation(1, 100)]);
    mock.carrier().deny = Some((401, "access-denied"));
    assert_eq!(set(&renewed, allocation(3, 0)).await, format!("failed: {UNAUTHORIZED}"), "between read and edit");
    mock.carrier().deny = None;
    release(&mock, &renewed, 3).await;
}

#[tokio::test]
async fn a_server_that_limits_the_rate_gets_no_call_until_the_time_that_it_names() {
    let (mock, driver) = start();
    set(&driver, allocation(1, 100)).await;
    mock.carrier().retry_after = Some(2);
    let answer = set(&driver, allocation(2, 0)).await;
    assert!(answer.starts_with("failed") && answer.contains("429"), "{answer}");
    let requests = mock.carrier().requests;
    assert_eq!(set(&new_driver(&mock), allocation(2, 0)).await, answer);
    assert!(driver.list().await.is_err());
    assert_eq!(mock.carrier().requests, requests);
    sleep(Duration::from_secs(2)).await;
    release(&mock, &driver, 2).await;
}

#[tokio::test]
async fn a_lost_edit_or_answer_is_no_refusal_and_the_repeat_books_once() {
    for made in [false, true] {
        let (mock, driver) = start();
        let lose = || {
            let mut carrier = mock.carrier();
            (carrier.lose_answer, carrier.lose_edit) = (made, !made);
        };
        for (sequence, mbit) in [(1, 100), (2, 200), (3, 0)] {
            lose();
            assert!(set(&driver, allocation(sequence, mbit)).await.starts_with("failed"));
            assert_eq!(set(&driver, allocation(sequence, mbit)).await, "confirmed");
            assert_eq!(driver.list().await.unwrap(), Vec::from_iter((mbit > 0).then(|| allocation(sequence, mbit))));
        }
        assert_eq!(mock.carrier().written.len(), 2);
        // The broker may also give up on a slice that it never saw confirmed.
        lose();
        assert!(set(&driver, allocation(4, 100)).await.starts_with("failed"));
        release(&mock, &driver, 5).await;
    }
}

#[tokio::test]
async fn a_driver_that_restarts_in_mid_call_finds_what_it_had_done() {
    let (mock, _) = start();
    for (sequence, mbit) in [(1, 100), (2, 200), (3, 0)] {
        let (doomed, wanted) = (new_driver(&mock), allocation(sequence, mbit));
        mock.carrier().hang = true;
        let edited = async {
            while mock.carrier().hang {
                sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::select! {
            answer = set(&doomed, wanted.clone()) => panic!("{answer}"),
            () = edited => {}
        }
        let successor = new_driver(&mock);
        assert_eq!(successor.list().await.unwrap(), Vec::from_iter((mbit > 0).then(|| wanted.clone())));
        assert_eq!(set(&successor, wanted).await, "confirmed");
    }
    assert_eq!(mock.carrier().written.len(), 2);
    assert!(mock.carrier().slices.is_empty());

    // A call from before the restart may land even after the release.
    let (late, successor) = (mock.carrier().written[0].clone(), new_driver(&mock));
    mock.carrier().store(late);
    assert_eq!(successor.list().await.unwrap(), [allocation(1, 100)]);
    release(&mock, &successor, 4).await;
}

#[tokio::test]
async fn a_slice_that_the_carrier_removed_is_missed_and_can_be_booked_again_or_released() {
    let (mock, driver) = start();
    set(&driver, allocation(1, 100)).await;
    for (sequence, mbit) in [(1, 100), (2, 200)] {
        mock.carrier().slices.clear();
        assert_eq!(driver.list().await.unwrap(), []);
        assert_eq!(set(&driver, allocation(sequence, mbit)).await, "confirmed");
        assert_eq!(driver.list().await.unwrap(), [allocation(sequence, mbit)]);
    }
    mock.carrier().slices.clear();
    release(&mock, &driver, 3).await;
}
