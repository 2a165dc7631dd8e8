//! Checks what the driver sends, and what the mock answers, against the IETF's modules.

use std::{env, fs, path::PathBuf, process::Command};

use serde_json::{Value, json};

use super::{
    mock::SERVICES,
    tests::{set, shapes, start},
};

/// `kind` is `config` for a slice that is sent, and `get` for one that is read. An error is yanglint's message.
fn lint(kind: &str, slice: &Value) -> Result<(), String> {
    let modules = PathBuf::from(env::var_os("YANG_DIR").expect("YANG_DIR is not set"));
    let file = env::temp_dir().join(format!("spanlease-{}.json", uuid::Uuid::new_v4()));
    fs::write(&file, json!({SERVICES: {"slice-service": [slice]}}).to_string()).unwrap();
    let output = Command::new("yanglint")
        .current_dir(modules)
        .args(["-p", ".", "-t", kind, "ietf-vpn-common@2022-02-11.yang", "ietf-network-slice-service@2026-05-27.yang"])
        .arg(&file)
        .output();
    fs::remove_file(file).unwrap();
    let output = output.expect("cannot run yanglint");
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[tokio::test]
#[ignore = "needs the IETF's YANG modules; run `make check-yang`"]
async fn payloads_fit_the_model_and_spoilt_ones_do_not() {
    let (mock, driver) = start();
    for shape in shapes() {
        assert_eq!(set(&driver, shape).await, "confirmed");
        let carrier = mock.carrier();
        for (kind, slice) in [("config", carrier.written.last()), ("get", carrier.slices.values().next())] {
            assert_eq!(lint(kind, slice.unwrap()), Ok(()), "{slice:#?}");
        }
    }
    let good = mock.carrier().written[0].to_string();
    for (from, to, complaint) in [
        (r#""400000000000""#, "400000000000", "uint64"),
        ("one-way-bandwidth", "bandwidth", "identityref"),
        (r#""p2p-sender-sdp":"north:hq""#, r#""p2p-sender-sdp":"nowhere""#, "leafref"),
        ("ac-tp-id", "ac-port", "ac-port"),
        ("[26]", "[64]", "range"),
    ] {
        let error = lint("config", &serde_json::from_str(&good.replace(from, to)).unwrap()).expect_err(to);
        assert!(error.contains(complaint), "{error}");
        println!("rejected as it should be: {}", error.lines().next().unwrap());
    }
}
