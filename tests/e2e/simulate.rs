//! `spanlease simulate`, judged by adding up what it says was sent.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

fn simulate(links: &[&str], requests: &str, flags: &str) -> Ran {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("wan.toml"), topology(links)).unwrap();
    fs::write(dir.path().join("requests.jsonl"), requests).unwrap();
    run(&mut spanlease(dir.path(), &format!("simulate --topology wan.toml --requests requests.jsonl {flags}")))
}

fn request(id: usize, gigabytes: u64, arrive_s: f64, deadline_s: f64) -> String {
    let request = json!({"id": format!("r{id}"), "from": "hq", "to": "aidc", "size_bytes": gigabytes * 1_000_000_000, "arrive_s": arrive_s, "deadline_s": deadline_s});
    format!("{request}\n")
}

fn outcomes(ran: Ran) -> Vec<Value> {
    ran.exits(0).stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn an_ideal_link_is_filled_to_the_bit_and_a_real_one_keeps_its_margins() {
    let (line, exact) = (["north hq aidc 10000"], request(1, 10_000, 0.0, 8000.0));
    let sent = json!([{"links": ["north"], "start_s": 0.0, "end_s": 8000.0, "rate_bps": 10_000_000_000u64}]);
    assert_eq!(outcomes(simulate(&line, &format!("\u{feff}{exact}\r\n"), "--ideal --json"))[0]["sent"], sent);
    assert_eq!(outcomes(simulate(&line, &exact, "--json"))[0]["bottlenecks"], json!(["north"]));
}

#[test]
fn a_carrier_s_bill_stands_beside_a_fixed_line_and_the_least_possible() {
    let (line, nights) = (
        ["north hq aidc 10000 controller = 'c'"],
        request(1, 4500, 0.0, 28_800.0) + &request(2, 4500, 86_400.0, 115_200.0),
    );
    let report =
        simulate(&line, &nights, "--driver nsi --tier 10Gbit/s=10 --min-period 2h --lead-time 10m").exits(0).stdout;
    let row = Vec::from_iter(report.lines().last().unwrap().split_whitespace());
    assert_eq!(row, ["north", "2", "10", "Gbit/s", "40.00", "320.00", "(0.12x)", "40.00", "(1.00x)"]);
    simulate(&line, &nights, "--min-period 1h").fails(2, "give 1 to 32 tiers");
    simulate(&line, &nights, "--lead-time 10m").fails(2, "at most 2m");
    simulate(&["north hq aidc 10000"], &nights, "--tier 1Gbit/s").fails(2, "the topology has none");
}

#[test]
fn what_is_admitted_arrives_in_time_within_capacity_and_is_more_than_a_circuit_takes() {
    let links = ["line hq aidc 1000", "west hq metro 500", "east metro aidc 500"];
    let asked = |id: usize| {
        (
            1 + id as u64 * 7 % 23,
            (id * 37 % 40) as f64 * 25.5,
            (id * 37 % 40) as f64 * 25.5 + 30.0 + (id * 11 % 9) as f64 * 40.0,
        )
    };
    let file: String = (0..40).map(|id| request(id, asked(id).0, asked(id).1, asked(id).2)).collect();
    for flags in ["--ideal", "--lead-time 2s"] {
        let (outcomes, mut steps) = (outcomes(simulate(&links, &file, &format!("--json {flags}"))), Vec::new());
        for (id, outcome) in outcomes.iter().enumerate() {
            let ((gigabytes, arrive, deadline), mut bits) = (asked(id), 0.0);
            for sent in outcome["sent"].as_array().unwrap() {
                let [start, end, rate] = ["start_s", "end_s", "rate_bps"].map(|key| sent[key].as_f64().unwrap());
                assert!(arrive <= start && end <= deadline, "{outcome}");
                bits += rate * (end - start);
                steps.extend([(sent["links"][0].to_string(), start, rate), (sent["links"][0].to_string(), end, -rate)]);
            }
            assert_eq!(outcome["admitted"], bits + 1.0 >= gigabytes as f64 * 8e9, "{outcome}");
        }
        steps.sort_by(|a, b| a.partial_cmp(b).unwrap());
        steps.iter().fold(0.0, |load, (link, _, step)| {
            assert!(load + step <= if link.contains("line") { 1e9 } else { 5e8 });
            load + step
        });
        let volume = |key: &str| (0..40).filter(|id| outcomes[*id][key] == true).map(|id| asked(id).0).sum::<u64>();
        assert!(volume("admitted") > volume("circuit_admitted") && outcomes.iter().any(|it| it["admitted"] == false));
    }
    assert_contains(simulate(&links, &file, "").exits(0).stdout, "A circuit service");
}

#[test]
fn a_bad_request_is_named_with_its_line() {
    let good = request(1, 1, 0.0, 100.0);
    for (second, cause) in [
        (good.clone(), "line 2: id \"r1\" is on line 1 too"),
        (request(2, 1, 50.0, 20.0), "line 2: deadline_s must be after arrive_s"),
        (good.replace("aidc", "paris"), "line 2: the topology has no site named paris"),
        (good.replace("size_bytes", "size"), "line 2: unknown field `size`"),
    ] {
        simulate(&["north hq aidc 100"], &format!("{good}{second}"), "").fails(2, &format!("requests.jsonl: {cause}"));
    }
}
