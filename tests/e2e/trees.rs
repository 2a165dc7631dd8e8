//! One source and several destinations, and relays.

use std::{fs, time::Duration};

use rand::{Rng, SeedableRng, rngs::StdRng, seq::IndexedRandom};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::*;

/// One narrow uplink, behind which the destinations reach each other.
const STAR: [&str; 4] = ["hq hub 200", "hub a 1000", "hub b 1000", "hub c 1000"];
const ALL: &str = "hq:/data a:/data b:/data c:/data";

fn each(transfer: &Value, field: &str) -> Value {
    transfer["destinations"].as_array().unwrap().iter().map(|it| it.pointer(field).unwrap().clone()).collect()
}

/// In millions of bytes.
fn carried(transfer: &Value, link: &str) -> f64 {
    let paths = transfer["paths"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|it| it["links"].as_array().unwrap().contains(&json!(link)));
    paths.map(|it| it["delivered_bytes"].as_f64().unwrap()).sum::<f64>() / 1e6
}

fn copy(mesh: &Mesh, line: &str) -> Ran {
    mesh.tenant(&format!("copy {line} --wait --timeout 90s --json"))
}

fn submit(mesh: &Mesh, line: &str) -> String {
    mesh.tenant(&format!("copy {line} -q")).exits(0).stdout.trim().into()
}

fn finish(mesh: &Mesh, id: &str) -> Ran {
    let ran = mesh.tenant(&format!("wait {id} --json --timeout 90s"));
    mesh.wait_for_release(id);
    ran
}

/// The destination that the source feeds.
fn first_relay(transfer: &Value) -> String {
    transfer["trees"][0]["hops"][0]["to"].as_str().unwrap().into()
}

#[test]
fn three_destinations_are_one_task_whose_bytes_cross_the_uplink_once() {
    let mesh = Mesh::new(&STAR);
    mesh.admin("tariff set default --currency EUR --per-tb 1000000").exits(0);
    write_dataset(&mesh.path("hq-root/data"), 10);
    write_noise(&mesh.path("hq-root/data/large"), 30_000_000);
    let quote = |to: &str| mesh.tenant(&format!("quote hq {to} --size 10GB --within 10m --json"));
    let [one, three] = ["a", "a b c"].map(|to| quote(to).exits(0).json()["quote"].clone());
    assert_eq!([&one["price"]["amount"], &three["price"]["amount"]], ["10000.00", "30000.00"]);
    assert!(three["peak_rate_bps"].as_u64() <= Some(200_000_000), "{three}");
    mesh.tenant("quote hq a b c --size 10GB --within 5m").fails(7, "link hq-hub");
    let dry_run = copy(&mesh, &format!("{ALL} --dry-run")).exits(0).json();
    assert_eq!(each(&dry_run, "/size_bytes"), json!([40_000_000, 40_000_000, 40_000_000]));
    assert!(!mesh.path("b-root/data").exists());

    let id = submit(&mesh, &format!("{ALL} --within 1m"));
    let transfer = finish(&mesh, &id).exits(0).json();
    mesh.assert_has_the_data(&["a", "b", "c"]);
    let (ended, sent) = (mesh.show(&id), transfer["destinations"][0]["wan_bytes"].as_f64().unwrap() / 1e6);
    assert!(sent >= 30.0 && (sent..41.0).contains(&carried(&ended, "hq-hub")), "{ended:#}");
    assert_eq!((&transfer["transferred_bytes"], &transfer["late"]), (&json!(120_000_000), &json!(false)));
    assert_eq!(mesh.tenant("list -q").stdout.trim(), id);
    let lines =
        mesh.tenant(&format!("statement {} --json", &transfer["finished_at"].as_str().unwrap()[..7])).json()["lines"]
            .clone();
    assert_eq!((lines.as_array().unwrap().len(), &lines[0]["endpoints"]), (1, &json!(["hq", "a", "b", "c"])));
    assert_eq!(
        (&lines[0]["delivered_bytes"], &transfer["quote"]["price"]["amount"]),
        (&json!(120_000_000), &json!("120.00"))
    );
    assert_eq!(mesh.events(&id).matches("has ended as succeeded").count(), 3);
    mesh.tenant(&format!("report {id}")).fails(2, "--destination with one of a, b, c");
    assert_eq!(mesh.tenant(&format!("report {id} --destination b")).exits(0).stdout.matches(",copied,").count(), 11);

    // Each is compared by itself.
    fs::remove_file(mesh.path("b-root/data/large")).and(fs::remove_file(mesh.path("c-root/data/part-0/0"))).unwrap();
    write_noise(&mesh.path("a-root/data/extra"), 10);
    mesh.tenant(&format!("verify {id}")).fails(6, "2 of 3 destinations");
    let again = copy(&mesh, &format!("{ALL} --delete")).exits(0).json();
    assert_eq!(each(&again, "/transferred_bytes"), json!([0, 30_000_000, 1_000_000]));
    mesh.assert_has_the_data(&["a", "b", "c"]);
}

#[test]
fn many_small_files_are_scanned_with_no_booking_and_then_copied_mirrored_and_verified() {
    let (mesh, mut rng) = (Mesh::new(&STAR), StdRng::seed_from_u64(1));
    for _ in 0..1500 {
        let name = format!("hq-root/data/{}/{:x}", rng.random_range(0..20), rng.random::<u128>());
        write_noise(&mesh.path(&name), rng.random_range(0..3000));
    }
    let counts = |ran: Ran, field| each(&ran.json(), field);
    assert_eq!(counts(copy(&mesh, &format!("{ALL} --dry-run")).exits(0), "/files/found"), json!([1500, 1500, 1500]));
    assert_eq!(counts(copy(&mesh, ALL).exits(0), "/files/copied"), json!([1500, 1500, 1500]));
    mesh.assert_has_the_data(&["a", "b", "c"]);

    fs::remove_dir_all(mesh.path("a-root/data")).unwrap();
    fs::write(mesh.path("b-root/data/extra"), "x").unwrap();
    let mirrored = copy(&mesh, &format!("{ALL} --delete --checksum")).exits(0);
    assert_eq!(counts(mirrored, "/files/copied"), json!([1500, 0, 0]));
    mesh.assert_has_the_data(&["a", "b", "c"]);
    let verified = mesh.tenant(&format!("verify {ALL} --timeout 90s --json")).exits(0);
    assert_eq!(counts(verified, "/files/unchanged"), json!([1500, 1500, 1500]));
}

#[test]
fn those_behind_a_relay_that_dies_or_freezes_go_on_and_it_catches_up() {
    let mut mesh = Mesh::new(&STAR);
    write_noise(&mesh.path("hq-root/data/file"), 90_000_000);
    for is_killed in [true, false] {
        let id = submit(&mesh, ALL);
        let victim = first_relay(&mesh.wait_for_bytes(&id, 30_000_000));
        if is_killed {
            mesh.kill(&victim)
        } else {
            mesh.cluster.agent(&victim).signal(Signal::STOP)
        }
        let is_done =
            |it: &Value| each(it, "/state").as_array().unwrap().iter().filter(|it| *it == "succeeded").count() == 2;
        let waiting = mesh.wait_for_transfer(&id, "the others' end", |it| is_done(it) && it["state"] == "paused");
        assert_contains(&waiting["notice"], &format!("the agent of {victim} is not connected"));
        assert!(!mesh.events(&id).contains("restarted"), "{}", mesh.events(&id));
        if is_killed {
            mesh.start(&victim, &[])
        } else {
            mesh.cluster.agent(&victim).signal(Signal::CONT)
        }
        finish(&mesh, &id).exits(0);
        mesh.assert_has_the_data(&["a", "b", "c"]);
        ["a", "b", "c"].iter().for_each(|site| fs::remove_dir_all(mesh.path(&format!("{site}-root/data"))).unwrap());
    }
}

#[test]
fn one_that_fails_is_paused_or_has_a_slow_link_holds_no_other_back() {
    let mesh = Mesh::new(&["hq a 400", "a b 400", "hq slow 2", "hq bad 400"]);
    write_noise(&mesh.path("hq-root/data/file"), 60_000_000);
    write_noise(&mesh.path("bad-root/data"), 1);
    let id = submit(&mesh, "hq:/data a:/data b:/data slow:/data bad:/data --max-rate 200Mbit/s");
    let branch = |index: usize| mesh.show(&id)["destinations"][index]["id"].as_str().unwrap().to_owned();
    mesh.tenant(&format!("pause {}", branch(0))).exits(0);
    let transfer = mesh.wait_for_transfer(&id, "b's end", |it| it["destinations"][1]["state"] == "succeeded");
    assert_eq!(each(&transfer, "/state"), json!(["paused", "succeeded", "running", "failed"]));
    assert!(transfer["destinations"][2]["transferred_bytes"].as_u64() < Some(30_000_000), "{transfer:#}");
    assert_contains(&transfer["destinations"][3]["notice"], "it is not a directory");
    mesh.tenant(&format!("change {} --within 1h", branch(0))).fails(2, "has that one's terms");
    mesh.tenant(&format!("resume {}", branch(0))).exits(0);
    mesh.admin("endpoint remove acme/slow --yes").fails(2, &branch(2));
    mesh.admin("endpoint remove acme/slow --force --yes").exits(0);
    assert_eq!(
        each(&finish(&mesh, &id).exits(6).json(), "/state"),
        json!(["succeeded", "succeeded", "cancelled", "failed"])
    );
    assert_contains(
        mesh.tenant(&format!("show {id}")).stdout,
        "partial: 2 of 4 destinations did not succeed: slow, bad",
    );
    mesh.assert_has_the_data(&["a", "b"]);
    copy(&mesh, "hq:/none a:/x b:/x").exits(3);
}

#[test]
fn data_passes_only_through_relays_that_are_named_or_allowed_and_they_store_nothing() {
    let mesh = Mesh::new(&["hq a 40", "hq r 200", "r a 200"]);
    write_dataset(&mesh.path("hq-root/data"), 8);
    let relayed = |flags: &str| {
        let _ = fs::remove_dir_all(mesh.path("a-root/data"));
        let transfer = copy(&mesh, &format!("hq:/data a:/data {flags}")).exits(0).json();
        mesh.assert_has_the_data(&["a"]);
        assert_eq!(mesh.report(&transfer).len(), 8);
        transfer["paths"].as_array().unwrap().iter().any(|path| path["from"] == "r")
    };
    assert!(!relayed("") && relayed("--via r"));
    mesh.tenant("destinations set --relays nobody").fails(2, "there is no endpoint named nobody");
    mesh.tenant("destinations set --relays r").exits(0);
    assert!(relayed(""));
    mesh.tenant("destinations set --sites hq,a").exits(0);
    assert!(!relayed(""));
    copy(&mesh, "hq:/data a:/data --via r").fails(4, "may not go to site r");
    assert_eq!(files_below(&mesh.path("r-root")), [""; 0]);

    // One that is no longer allowed is left at once.
    mesh.tenant("destinations set --any-site").exits(0);
    write_noise(&mesh.path("hq-root/data/large"), 90_000_000);
    let id = submit(&mesh, "hq:/data a:/data --max-rate 60Mbit/s");
    let uses_it =
        |it: &Value| it["paths"].as_array().unwrap().iter().any(|path| path["to"] == "r" && path["held_bps"] != 0);
    mesh.wait_for_transfer(&id, "the relay", uses_it);
    mesh.tenant("destinations set --relays").exits(0);
    mesh.wait_for_transfer(&id, "the direct path alone", |it| !uses_it(it) && it["state"] == "running");
    mesh.tenant(&format!("cancel {id}"));
    assert_eq!(each(&finish(&mesh, &id).exits(9).json(), "/state"), json!(["cancelled"]));

    // So is one whose agent is revoked.
    mesh.tenant("destinations set --relays r").exits(0);
    let id = submit(&mesh, "hq:/data a:/data --max-rate 60Mbit/s");
    mesh.wait_for_transfer(&id, "the relay", uses_it);
    let agents = mesh.tenant("agent list --json").json();
    let relay = agents.as_array().unwrap().iter().find(|it| it["endpoint"] == "r").unwrap();
    mesh.tenant(&format!("agent revoke {}", relay["id"].as_str().unwrap())).exits(0);
    mesh.wait_for_transfer(&id, "trees without it", |it| !it["trees"].to_string().contains("\"r\""));

    for (line, cause) in
        [("a:/x a:/y", "is given twice"), ("a:/x --via a", "is given twice"), ("a:/x r:/ --atomic", "root")]
    {
        copy(&mesh, &format!("hq:/data {line}")).fails(2, cause);
    }
    let place = json!({"endpoint": "a", "path": "/x"});
    let (status, problem) =
        mesh.post("acme.context", "/v1/transfers", &json!({"source": place, "destinations": vec![&place; 33]}));
    assert_eq!((status, &problem["field"]), (400, &json!("destinations")));
}

#[test]
fn a_checkpoint_is_published_everywhere_as_a_delta_and_a_schedule_has_trees_too() {
    let mut mesh = Mesh::new(&STAR);
    let store = ObjectStore::start(mesh.address(50));
    mesh.start("c", &store.environment());
    write_noise(&mesh.path("hq-root/run/1/weights"), 20_000_000);
    let mut weights = fs::read(mesh.path("hq-root/run/1/weights")).unwrap();
    make_weights(&mut weights);
    fs::write(mesh.path("hq-root/run/1/weights"), &weights).unwrap();
    let first = copy(&mesh, "hq:/run/1 a:/run/1 b:/run/1 --atomic --keep 1").exits(0).json();
    assert!(first["wan_bytes"].as_u64() < Some(32_000_000) && carried(&first, "hq-hub") < 16.0, "{first:#}");

    weights.iter_mut().step_by(400).for_each(|byte| *byte ^= 1);
    fs::create_dir(mesh.path("hq-root/run/2")).and(fs::write(mesh.path("hq-root/run/2/weights"), &weights)).unwrap();
    let second = copy(&mesh, "hq:/run/2 a:/run/2 b:/run/2 --atomic --keep 1 --base /run/1").exits(0).json();
    assert!(second["wan_bytes"].as_u64() < Some(1_000_000), "{second:#}");
    for site in ["a", "b"] {
        assert_same_tree(&mesh.path("hq-root/run/2"), &mesh.path(&format!("{site}-root/run/2")));
        assert!(!mesh.path(&format!("{site}-root/run/1")).exists());
    }

    let schedule =
        mesh.tenant("schedule hq:/run/2 a:/nightly c:/nightly --cron @yearly --within 1h -q").exits(0).stdout;
    let run = mesh.tenant(&format!("trigger {schedule} --wait --json")).exits(0).json();
    assert_eq!(each(&run, "/endpoint"), json!(["a", "c"]));
    assert!(store.get("c/nightly/weights") == Some(weights));
    assert_eq!(mesh.show(schedule.trim())["last_result"]["state"], "succeeded");
    copy(&mesh, "c:/nightly a:/back b:/back").exits(0);
    assert_same_tree(&mesh.path("hq-root/run/2"), &mesh.path("b-root/back"));
}

#[test]
fn another_tenant_s_inbox_only_ever_receives() {
    let mut mesh = Mesh::new(&["hq hub 200", "hub a 400", "hub b 400"]);
    mesh.admin("tenant create cloud --out cloud.context").exits(0);
    mesh.admin(&format!("agent invite gpu --site hub --tenant cloud --out gpu.invite {DECLARED}")).exits(0);
    fs::create_dir_all(mesh.path("gpu-root/in")).unwrap();
    let line = format!(
        "agent run --dir gpu-agent --invite gpu.invite --root gpu-root --bind {0} --advertise {0}",
        mesh.address(20)
    );
    let agent = Daemon::start(&mut spanlease(mesh.dir.path(), &line), mesh.path("gpu.log"));
    mesh.cluster.agents.insert("gpu".into(), agent);
    let as_host = |line: &str| run(&mut mesh.command("cloud.context", line));
    wait_until("the host's agent", || as_host("endpoint list --json").json()[0]["online"] == true);
    as_host("inbox create gpu:/in --guest acme").exits(0);
    write_dataset(&mesh.path("hq-root/data"), 4);
    copy(&mesh, "hq:/data a:/data --via cloud/gpu").fails(2, "only your own may relay");
    copy(&mesh, "hq:/data a:/data cloud/gpu:/elsewhere").fails(4, "in no inbox of yours");
    let transfer = copy(&mesh, "hq:/data cloud/gpu:/in a:/data b:/data").exits(0).json();
    assert!(transfer["paths"].as_array().unwrap().iter().all(|path| path["from"] != "cloud/gpu"), "{transfer:#}");
    assert_same_tree(&mesh.path("hq-root/data"), &mesh.path("gpu-root/in"));
    as_host(&format!("show {}", transfer["destinations"][0]["id"].as_str().unwrap())).exits(3);
}

/// `CRASH_ROUNDS` and `CRASH_SEED` are as for the other crash tests.
#[test]
fn any_member_or_the_broker_is_killed_at_any_point() {
    let number = |name, default| std::env::var(name).map_or(default, |text| text.parse().unwrap());
    let mut mesh = Mesh::new(&["hq a 120", "hq r 80", "r b 150", "a b 150", "a c 100", "b c 150"]);
    for seed in (number("CRASH_SEED", 0)..).take(number("CRASH_ROUNDS", 1) as usize) {
        let (mut random, source) = (StdRng::seed_from_u64(seed), mesh.path("hq-root/data"));
        (0..20).for_each(|index| {
            write_noise(&source.join(format!("{}/{index}", index % 3)), random.random_range(0..300_000))
        });
        ["x", "y"].iter().for_each(|name| write_noise(&source.join(name), random.random_range(17 << 20..40 << 20)));
        write_noise(&mesh.path("b-root/data/extra"), 1);
        let id = submit(&mesh, &format!("{ALL} --via r --delete --size 90MB"));
        for _ in 0..random.random_range(3..6) {
            let longest = if random.random_bool(0.3) { 100 } else { 1500 };
            std::thread::sleep(Duration::from_millis(random.random_range(0..longest)));
            let victim = *["hq", "a", "b", "c", "r", "the broker"].choose(&mut random).unwrap();
            println!("seed {seed}: killing {victim}");
            if victim == "the broker" {
                mesh.cluster.restart_broker();
                continue;
            }
            mesh.kill(victim);
            let root = mesh.path(&format!("{victim}-root/data"));
            for name in files_below(&root).iter().filter(|name| !name.starts_with(".spanlease-") && *name != "extra") {
                assert!(
                    fs::read(root.join(name)).unwrap() == fs::read(source.join(name)).unwrap(),
                    "seed {seed}: {name} is wrong"
                );
            }
            std::thread::sleep(Duration::from_millis(random.random_range(0..longest)));
            mesh.start(victim, &[]);
        }
        assert_eq!(each(&finish(&mesh, &id).exits(0).json(), "/files/found"), json!([22, 22, 22]), "seed {seed}");
        for site in ["a", "b", "c"] {
            let root = mesh.path(&format!("{site}-root/data"));
            wait_until("the end of the staging", || files_below(&root).len() == 22);
            mesh.assert_has_the_data(&[site]);
            fs::remove_dir_all(root).unwrap();
        }
    }
}
