//! Turning node-link JSON into a topology file.

use std::fs;

use crate::support::*;

const GRAPH: &str = r#"{
  "directed": true,
  "nodes": [{"id": 0, "name": "New York"}, {"id": 1, "name": "Boston"}],
  "links": [
    {"source": 0, "target": 1, "capacity": 2500.0, "dist": 306.1},
    {"source": 1, "target": 0, "capacity": 2500.0, "dist": 306.1}
  ]
}"#;

#[test]
fn what_is_imported_without_a_broker_is_what_the_broker_then_holds() {
    let cluster = Cluster::bare();
    fs::write(cluster.path("graph.json"), format!("\u{feff}{}", GRAPH.replace('\n', "\r\n"))).unwrap();
    let import = |flags: &str| {
        run(&mut spanlease(cluster.dir.path(), &format!("topology import graph.json --capacity-unit Mbit/s {flags}")))
            .exits(0)
    };
    let printed = import("");
    assert_contains(
        &printed.stdout,
        "between = [\"new-york\", \"boston\"]\ncapacity = \"2500Mbit/s\"\ndelay = \"1.531ms\"\n",
    );
    assert_contains(&printed.stderr, "note: node \"New York\" (id 0) is named new-york");
    assert_contains(import("--out wan.toml -q").stderr, "assumed to be in km");
    assert_eq!(fs::read_to_string(cluster.path("wan.toml")).unwrap(), printed.stdout);
    cluster.admin("topology apply wan.toml").exits(0);
    assert_eq!(cluster.admin("topology show --json").exits(0).json(), import("--json").json());
    assert_eq!(import("--json --controller carrier").json()["links"][0]["controller"], "carrier");
}

#[test]
fn an_import_that_fails_says_why_and_writes_nothing() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("graph.json"), GRAPH).unwrap();
    fs::write(dir.path().join("cut.json"), &GRAPH[..60]).unwrap();
    for (line, cause) in [
        ("graph.json --out wan.toml", "graph.json: edge 1 (new-york to boston): capacity 2500 has no unit"),
        ("graph.json --out wan.toml --capacity-unit M", "clearly bits or bytes"),
        ("cut.json --out wan.toml", "at line 3"),
        ("missing.json --out wan.toml", "missing.json: No such file"),
        ("graph.json --capacity 1Gbit/s --out ./graph.json", "the file being imported"),
        ("graph.json --capacity 1Gbit/s --out no/wan.toml", "cannot write no/wan.toml"),
    ] {
        assert_eq!(run(&mut spanlease(dir.path(), &format!("topology import {line}"))).fails(2, cause).stdout, "");
    }
    assert_eq!(names_in(dir.path()), ["cut.json", "graph.json"]);
    assert_eq!(fs::read_to_string(dir.path().join("graph.json")).unwrap(), GRAPH);
}
