//! Takes the driver through a slice's life on a running RESTCONF server that has the IETF's modules.

use std::env;

use serde_json::{Value, json};
use spanlease_model::context::is_private_channel;
use url::Url;
use uuid::Uuid;

use super::{
    Restconf,
    datastore::Edit,
    tests::{UNAUTHORIZED, address_at, allocation, set, shapes},
};
use crate::controllers::{Address, Driver};

const STALE: &str = "refused: a newer version has been set";

/// Each has a name of its own, so that it meets no slice that was there before.
fn new_address() -> Address {
    let variable = |name: &str| env::var(name).unwrap_or_else(|_| panic!("{name} is not set"));
    let url = Url::parse(&variable("RESTCONF_URL")).expect("RESTCONF_URL is not a URL");
    assert!(url.scheme() == "http" && is_private_channel(&url), "this books slices, so it takes only http on loopback");
    Address {
        name: format!("check-{:08x}", Uuid::new_v4().as_fields().0).parse().unwrap(),
        credentials: Some(variable("RESTCONF_LOGIN")),
        ..address_at(url.into())
    }
}

/// Edits a slice behind the driver's back.
async fn edit(carrier: &Restconf, id: &str, wanted: Option<&Value>) -> Edit {
    let found = carrier.datastore.find(id).await.unwrap();
    carrier.datastore.edit(id, found.as_ref(), wanted).await.unwrap()
}

async fn book(driver: &Driver, sequence: u64, mbit: u64) {
    assert_eq!(set(driver, allocation(sequence, mbit)).await, "confirmed", "version {sequence}");
    assert_eq!(driver.list().await.unwrap(), Vec::from_iter((mbit > 0).then(|| allocation(sequence, mbit))));
}

#[tokio::test]
#[ignore = "needs a running RESTCONF server; run `make check-restconf`"]
async fn a_slice_s_life_leaves_the_server_as_it_was() {
    let address = new_address();
    let start = || Driver::new(address.clone()).unwrap();
    let (driver, carrier) = (start(), Restconf::new(&address).unwrap());
    let id = carrier.mapping.slice_id(allocation(1, 100).id);
    let at_first = carrier.datastore.all().await.unwrap();
    assert_eq!(driver.list().await.unwrap(), []);

    println!("wrong credentials");
    let stranger = Driver::new(Address { credentials: Some("Bearer expired".into()), ..address.clone() }).unwrap();
    let answer = set(&stranger, allocation(1, 100)).await;
    assert!(answer.starts_with(&format!("failed: {UNAUTHORIZED}")), "{answer}");

    println!("foreign slices: another controller's, and one with no tags");
    let neighbour = Driver::new(new_address()).unwrap();
    book(&neighbour, 99, 500).await;
    let (untagged_id, mut untagged) = (format!("{id}-voice"), carrier.mapping.slice(&allocation(1, 10)).unwrap());
    untagged["id"] = json!(untagged_id);
    untagged.as_object_mut().unwrap().remove("service-tags");
    assert!(matches!(edit(&carrier, &untagged_id, Some(&untagged)).await, Edit::Done));
    let foreign = carrier.datastore.all().await.unwrap();

    println!("every shape of allocation");
    for shape in shapes() {
        assert_eq!(set(&driver, shape.clone()).await, "confirmed", "{shape:?}");
        assert_eq!(driver.list().await.unwrap(), [shape]);
    }
    book(&driver, 10, 0).await;

    println!("create, repeat, raise, lower");
    for (sequence, mbit) in [(11, 100), (11, 100), (12, 900), (13, 50)] {
        book(&driver, sequence, mbit).await;
    }

    println!("a restart, and stale versions");
    let driver = start();
    assert_eq!(driver.list().await.unwrap(), [allocation(13, 50)]);
    for mbit in [900, 0] {
        assert_eq!(set(&driver, allocation(12, mbit)).await, STALE);
    }
    book(&driver, 13, 50).await;

    println!("slices that break the model's rules");
    for (pointer, value) in [
        ("/sdps/sdp/0/service-match-criteria/match-criterion/0/match-type/2/dscp/0", json!(64)),
        ("/connection-groups/connection-group/0/connectivity-construct/0/p2p-sender-sdp", json!("nowhere")),
        ("", json!({"id": id})),
    ] {
        let mut slice = carrier.mapping.slice(&allocation(14, 100)).unwrap();
        *slice.pointer_mut(pointer).unwrap() = value;
        let Edit::Denied(reason) = edit(&carrier, &id, Some(&slice)).await else { panic!("not denied: {slice}") };
        println!("  denied: {reason:.100}");
        assert_eq!(driver.list().await.unwrap(), [allocation(13, 50)]);
    }

    println!("a slice that the carrier removed");
    let found = carrier.datastore.find(&id).await.unwrap();
    assert!(matches!(edit(&carrier, &id, None).await, Edit::Done));
    assert!(matches!(carrier.datastore.edit(&id, found.as_ref(), None).await.unwrap(), Edit::Raced));
    assert_eq!(driver.list().await.unwrap(), []);
    book(&driver, 13, 50).await;

    println!("release, and release again");
    for driver in [&driver, &driver, &start()] {
        book(driver, 15, 0).await;
    }
    assert_eq!(set(&driver, allocation(13, 50)).await, STALE);
    assert_eq!(carrier.datastore.all().await.unwrap(), foreign);

    book(&neighbour, 100, 0).await;
    edit(&carrier, &untagged_id, None).await;
    assert_eq!(carrier.datastore.all().await.unwrap(), at_first);
}
