//! A carrier that offers IETF network slices over RESTCONF, behind TLS.

// The driver's own tests use the rest of it.
#[allow(dead_code)]
#[path = "../../broker/src/controllers/restconf/mock.rs"]
mod mock;

use std::{fs, sync::Arc};

use rustls::{ServerConfig, ServerConnection, StreamOwned, pki_types::PrivateKeyDer};
use serde_json::{Value, json};

use self::mock::{AUTHORIZATION, LOGIN, Mock};
use crate::support::*;

const ATTACHED: &str = "--attach line:hq=pe1,ge-0/0/1 --attach line:aidc=pe2";

/// Writes `ca.pem` and `login`.
fn carrier(cluster: &Cluster) -> Mock {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    fs::write(cluster.path("ca.pem"), identity.cert.pem()).unwrap();
    fs::write(cluster.path("login"), format!("\u{feff}{LOGIN}\r\n")).unwrap();
    let key = PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = ServerConfig::builder_with_provider(spanlease_model::pin::provider())
        .with_safe_default_protocol_versions()
        .unwrap()
        .with_no_client_auth()
        .with_single_cert(vec![identity.cert.into()], key);
    let config = Arc::new(config.unwrap());
    Mock::start(move |stream| StreamOwned::new(ServerConnection::new(config.clone()).unwrap(), stream))
}

fn register(cluster: &Cluster, mock: &Mock, flags: &str) -> Ran {
    let url = format!("https://{}/restconf", mock.address);
    cluster.admin(&format!("controller register lab --driver restconf --url {url} --credentials-file login {flags}"))
}

#[test]
fn a_transfer_waits_out_a_refusal_gets_its_slice_and_gives_it_back() {
    let mut cluster = Cluster::bare();
    let mock = carrier(&cluster);
    mock.carrier().store(json!({"id": "voice"}));
    mock.carrier().deny = Some((409, "resource-denied"));
    let registered = register(&cluster, &mock, &format!("--ca ca.pem --json {ATTACHED}")).exits(0);
    assert!(!cluster.holds("SELECT expires FROM controllers"));
    cluster.populate(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 5);

    let id = cluster.submit("--within 10m");
    cluster
        .wait_for_transfer(&id, "the refusal", |it| it["notice"].to_string().contains("refused: the carrier says no"));
    mock.carrier().deny = None;
    cluster.finish(&id);
    assert_eq!(Vec::from_iter(mock.carrier().slices.keys()), ["voice"]);
    let written = Value::from(mock.carrier().written.clone());
    for part in [r#""bound":"99000000""#, r#""ac-tp-id":"ge-0/0/1""#, &format!("{}/32", cluster.address(2))] {
        assert_contains(&written, part);
    }

    let listed = cluster.curl("broker/admin.context", "GET", "/v1/controllers", &[]).1;
    assert_contains(&listed, r#""node":"pe2""#);
    for text in [registered.stdout, registered.stderr, listed, cluster.events(&id), cluster.broker.log()] {
        assert!(!text.contains("canary") && !text.contains(&AUTHORIZATION[6..]), "{text}");
    }
}

#[test]
fn a_server_whose_certificate_is_not_trusted_is_not_called() {
    let cluster = Cluster::bare();
    let mock = carrier(&cluster);
    register(&cluster, &mock, ATTACHED).exits(0);
    let error = wait_for("the error", || {
        cluster.admin("controller list --json").json()[0]["error"].as_str().map(str::to_owned)
    });
    assert_contains(error, "certificate");
}

#[test]
fn settings_that_cannot_work_are_refused_with_the_cause() {
    let cluster = Cluster::bare();
    let mock = carrier(&cluster);
    for (flags, cause) in [
        ("", "give 2 to 2000 attachments"),
        ("--attach hq=pe1", "write it like north:hq=pe1"),
        ("--attach line:hq=pe1 --attach line:hq=pe2", "attached twice"),
        ("--attach line:hq=pe1 --attach other:aidc=pe2", "exactly two sites"),
        ("--attach line:hq= --attach line:aidc=pe2", "1 to 255 bytes"),
    ] {
        register(&cluster, &mock, flags).fails(2, cause);
    }
    for (flags, cause) in [
        ("--driver restconf --url https://127.0.0.1:1/", "needs --credentials-file"),
        ("--driver restconf --url http://carrier.invalid/ --allow-http --credentials-file login", "needs https"),
        ("--url https://127.0.0.1:1/ --secret-file secret", "takes no credentials or attachments"),
        ("--url https://127.0.0.1:1/", "needs --secret-file"),
    ] {
        cluster.admin(&format!("controller register lab {flags} {ATTACHED}")).fails(2, cause);
    }

    register(&cluster, &mock, ATTACHED).exits(0);
    cluster.apply(&controlled(&["line hq aidc 100"])).exits(0);
    register(&cluster, &mock, &ATTACHED.replace("aidc", "metro")).fails(2, "an attachment for link line at site aidc");
    cluster.admin("controller register lab --url https://127.0.0.1:1/ --secret-file secret").fails(2, "remove it");
    for login in ["canary", "broker:canary\nsecond line", "Bearer can ary"] {
        fs::write(cluster.path("login"), login).unwrap();
        assert!(!register(&cluster, &mock, ATTACHED).fails(2, "USER:PASSWORD").stderr.contains("canary"));
    }
    assert_eq!(cluster.admin("controller list --json").json()[0]["attachments"][1]["site"], "aidc");
}

#[test]
fn the_list_shows_the_driver_the_orphans_and_the_unknown_allocations() {
    let cluster = Cluster::bare();
    register(&cluster, &carrier(&cluster), &format!("--min-interval 2s {ATTACHED}")).exits(0);
    // The certificate is not trusted, so no audit overwrites these.
    let sql = "UPDATE controllers SET orphans_released = 41, \
        unknown_allocations = '{5d0c7c0e-3f0b-4a53-9d53-0a5b1f6f2a11}' RETURNING true";
    assert!(cluster.holds(sql));
    let list = cluster.admin("controller list").exits(0).stdout;
    let row: Vec<&str> = list.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!((row[1], &row[4..7]), ("restconf", &["2s", "41", "1"][..]));
    assert_contains(list, "lab holds unknown allocation 5d0c7c0e-3f0b-4a53-9d53-0a5b1f6f2a11");
}
