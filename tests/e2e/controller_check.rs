//! `spanlease controller check`, on the example controller as it is and with its rules taken out.

use std::fs;

use serde_json::Value;

use crate::{example, support::*};

/// Each replaces one text with another.
type Edits<'a> = &'a [(&'a str, &'a str)];

/// Returns the exit code, and each rule that was not passed with what happened.
fn check(edits: Edits, flags: &str) -> (i32, Vec<String>) {
    let dir = tempfile::tempdir().unwrap();
    let edit = |source: String, (old, new): &(&str, &str)| {
        assert_contains(&source, old);
        source.replace(old, new)
    };
    fs::write(dir.path().join("edited.py"), edits.iter().fold(fs::read_to_string(example::PROGRAM).unwrap(), edit))
        .unwrap();
    let (_controller, url) = example::start_program("edited.py", dir.path(), flags);
    let ran = run(&mut spanlease(dir.path(), &format!("controller check {url} --secret-file secret --json")));
    let findings: Vec<Value> = serde_json::from_str(&ran.stdout).unwrap();
    assert_eq!(findings.len(), 14);
    let unkept = findings.iter().filter(|it| it["verdict"] != "passed");
    (ran.code, unkept.map(|it| it["detail"].as_str().unwrap_or("skipped").into()).collect())
}

#[test]
fn the_example_keeps_every_rule_and_each_one_that_is_taken_out_is_named() {
    let cases: [(Edits, &str, &[&str]); 6] = [
        (&[], "", &[]),
        (&[], "--later", &[]),
        (
            &[
                ("webhook.verify(self.rfile.read(length), dict(self.headers))", "json.loads(self.rfile.read(length))"),
                ("400", "200"),
                (" and it[\"until\"] > now", ""),
            ],
            "",
            &[
                "200 OK to an allocation.list with no signature",
                "from ten minutes ago",
                "it answered 200 OK",
                "after its until",
            ],
        ),
        (
            &[
                ("(wanted[\"epoch\"], wanted[\"sequence\"])", "(0, wanted[\"sequence\"])"),
                ("version < versions.get(key, version)", "key in versions and version <= versions[key]"),
            ],
            "",
            &["refused the same call again", "confirmed a lower epoch", "refused the same release again"],
        ),
        (
            &[("webhook.sign(message,", "webhook.sign(url,")],
            "--later",
            &["its callback has a missing, wrong or stale signature"; 2],
        ),
        (&[], "--capacity-bps 10", &["it refused 1 Mbit/s on link check, which --link can replace: the link is full"]),
    ];
    std::thread::scope(|scope| {
        for (edits, flags, expected) in cases {
            scope.spawn(move || {
                let (code, mut found) = check(edits, flags);
                found.retain(|detail| detail != "skipped");
                assert_eq!((code, found.len()), (i32::from(!expected.is_empty()), expected.len()), "{found:#?}");
                found.iter().zip(expected).for_each(|(found, expected)| assert_contains(found, expected));
            });
        }
    });
}

#[test]
fn a_controller_that_cannot_be_reached_or_has_another_secret_passes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    let (controller, url) = example::start_program(example::PROGRAM, dir.path(), "");
    let check =
        |flags: &str| run(&mut spanlease(dir.path(), &format!("controller check {url} --secret-file other {flags}")));
    fs::write(dir.path().join("other"), "a password").unwrap();
    check("").fails(2, "a secret is whsec_");
    fs::write(dir.path().join("other"), LAB_SECRET.replace("dGhl", "ZGVm")).unwrap();
    check("--link north").fails(2, "write it like north:hq:aidc");
    assert_contains(check("").exits(1).stdout, "is the secret its own");
    drop(controller);
    let report = check("").exits(1).stdout;
    assert!(
        report.contains("it did not answer") && report.contains("13 could not be tried") && !report.contains("passed"),
        "{report}"
    );
}
