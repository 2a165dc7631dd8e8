//! The controller for Linux routers, on the kernel's own queues and routes.

mod traffic;
mod wan;

use std::fs;

use chrono::{TimeDelta, Utc};
use serde_json::{Value, json};
use spanlease_model::{Rate, notification::LinkEvent};

use self::{traffic::*, wan::*};
use crate::support::*;

fn running() -> Wan {
    let mut wan = Wan::new();
    wan.start_controller();
    wan
}

fn steering([source, destination]: [&str; 2]) -> Value {
    json!({"source_address": source, "source_port": 4440, "destination_address": destination, "destination_port": 4450, "dscp": 0})
}

fn listeners(wan: &Wan) -> [Notifications; 2] {
    let agent = |port, address| {
        format!("[[agent]]\nnotify = '127.0.0.1:{port}'\nkey_file = 'notify.key'\naddresses = ['{address}']\n")
    };
    wan.configure(&(agent(4401, HOSTS[0]) + &agent(4402, HOSTS[1])));
    [4401, 4402].map(|port| Notifications::listen(&wan.noc, port))
}

#[test]
fn a_booked_transfer_takes_the_planned_path_and_loses_nothing_to_a_flood() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::with_broker();
    let (idle, flood) = (wan.snapshot(), wan.flood());
    write_dataset(&wan.path("a/data"), 3);
    let lanes = format!("ip daddr {} udp length > 1000", HOSTS[1]);
    let [planned, ordinary] =
        ["east", "direct"].map(|it| Counter::new(&wan.router_b, &format!("iifname {it} {lanes}")));
    let flood_drops = wan.drops_on_west(true);
    let id = wan.tenant("copy a:/data b:/data --max-rate 6Mbit/s -q").exits(0).stdout;
    wait_until("most of the data", || {
        assert_eq!(wan.drops_on_west(false), 0);
        planned.packets() + ordinary.packets() > 200
            && wan.tenant(&format!("show {id} --json")).json()["transferred_bytes"].as_u64() > Some(2_000_000)
    });
    wan.tenant(&format!("wait {id} --timeout 90s")).exits(0);
    assert_same_tree(&wan.path("a/data"), &wan.path("b/data"));
    // Only the lanes' first packets, before the booking, go by ordinary routing.
    assert!(planned.packets() > 3 * ordinary.packets(), "{} and {}", planned.packets(), ordinary.packets());
    assert!(wan.drops_on_west(true) > flood_drops + 200);
    drop((planned, ordinary, flood));
    wait_until("the release", || wan.held().is_empty() && wan.snapshot() == idle);

    wan.metro.run("ip link set east down");
    wan.wait_for_log("the broker knows that link east is down");
    let heard = |agent| fs::read_to_string(wan.path(agent)).unwrap().contains("a router reports link east: Down");
    wait_until("both agents to hear", || heard("a.log") && heard("b.log"));
}

#[test]
fn a_booked_transfer_takes_the_planned_path_on_tcp_too() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = Wan::with_broker();
    wan.b.drop_arriving("meta l4proto udp");
    write_dataset(&wan.path("a/data"), 3);
    let lanes = format!("ip daddr {} meta l4proto tcp meta length > 1000", HOSTS[1]);
    let [planned, ordinary] =
        ["east", "direct"].map(|it| Counter::new(&wan.router_b, &format!("iifname {it} {lanes}")));
    let transfer = wan.tenant("copy a:/data b:/data --max-rate 6Mbit/s --wait --json").exits(0).json();
    assert_same_tree(&wan.path("a/data"), &wan.path("b/data"));
    assert!(planned.packets() > 3 * ordinary.packets(), "{} and {}", planned.packets(), ordinary.packets());
    assert!(!transfer.to_string().contains("not reserved"), "{transfer:#}");
}

#[test]
fn booked_prefixes_take_the_planned_path_and_lose_nothing_to_a_flood() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = running();
    wan.book(&allocation(TRANSIT, 4));
    wan.assert_roce_survives_a_flood();
    wan.wait_for_roce_on("direct", 10);
}

#[test]
fn ports_and_prefixes_are_steered_both_ways_in_both_families() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = running();
    wan.book(&allocation(TRANSIT, 2));
    for hosts in [HOSTS, HOSTS_V6] {
        let mut lanes = allocation(TRANSIT, 2);
        (lanes["steering"], lanes["prefixes"]) = (steering(hosts), Value::Null);
        wan.book(&lanes);
        for (from, to, last_router, port, dscp, link) in [
            (&wan.a, hosts[1], &wan.router_b, 4791, 26, "east"),
            (&wan.b, hosts[0], &wan.router_a, 4791, 26, "west"),
            (&wan.a, hosts[1], &wan.router_b, 4450, 0, "east"),
            (&wan.b, hosts[0], &wan.router_a, 4440, 0, "west"),
            (&wan.a, hosts[1], &wan.router_b, 4440, 0, "direct"),
        ] {
            let ip = if hosts == HOSTS { "ip" } else { "ip6" };
            let counter = Counter::new(last_router, &format!("iifname {link} {ip} daddr {to} udp dport {port}"));
            let _flow = Flow::start(from, to, port, dscp, 1);
            wait_until(&format!("port {port} of {to} on {link}"), || counter.packets() >= 3);
        }
    }
}

#[test]
fn the_agents_roce_is_steered_by_a_dscp_for_each_allocation() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::new();
    wan.configure(&format!("[roce]\nprefixes = ['{}/32', '{}/32']\ndscps = [26, 27]", HOSTS[0], HOSTS[1]));
    wan.start_controller();
    let book = |path, port: u16| {
        let mut lanes = allocation(path, 1);
        (lanes["steering"], lanes["prefixes"]) = (steering(HOSTS), Value::Null);
        (lanes["steering"]["source_port"], lanes["steering"]["destination_port"]) = (port.into(), port.into());
        wan.set(&lanes)["steering"].clone()
    };
    let [direct, transit, third] = [book(DIRECT, 4440), book(TRANSIT, 4441), book(TRANSIT, 4442)];
    assert_eq!(json!([direct["dscp"], transit["dscp"], transit["roce"], third]), json!([26, 27, true, null]));
    for (from, to, last_router, dscp, link) in [
        (&wan.a, HOSTS[1], &wan.router_b, 27, "east"),
        (&wan.b, HOSTS[0], &wan.router_a, 27, "west"),
        (&wan.a, HOSTS[1], &wan.router_b, 26, "direct"),
    ] {
        let counter = Counter::new(last_router, &format!("iifname {link} ip daddr {to} ip dscp {dscp} udp dport 4791"));
        let _flow = Flow::start(from, to, 4791, dscp, 1);
        wait_until(&format!("DSCP {dscp} on {link}"), || counter.packets() >= 3);
    }
}

#[test]
fn a_router_s_own_packets_are_steered_too() {
    if !is_root("Linux routers") {
        return;
    }
    let (wan, mut lanes) = (running(), allocation(TRANSIT, 2));
    lanes["steering"] = steering(["10.77.3.1", HOSTS[1]]);
    wan.book(&lanes);
    let counter = Counter::new(&wan.router_b, "iifname east udp dport 4450");
    let _flow = Flow::start(&wan.router_a, HOSTS[1], 4450, 0, 1);
    wait_until("packets on east", || counter.packets() >= 3);
}

#[test]
fn a_cut_beyond_the_first_router_moves_prefixes_to_the_next_path_and_is_reported() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::new();
    let (mut agents, callbacks) = (listeners(&wan), Callbacks::listen(&wan.noc));
    wan.start_controller();
    // Without its ordinary route, a packet takes `direct` only by the second allocation.
    wan.router_a.run(&format!("ip route del {}", PREFIXES[1]));
    let mut standby = allocation(DIRECT, 2);
    standby["prefixes"]["preference"] = 1.into();
    wan.book(&standby);
    wan.book(&allocation(TRANSIT, 2));
    wan.wait_for_roce_on("east", 26);

    for (state, event, link) in [("down", LinkEvent::Down, "direct"), ("up", LinkEvent::Up, "east")] {
        wan.metro.run(&format!("ip link set east {state}"));
        agents.iter_mut().for_each(|agent| agent.wait_for("east", |it| it == event));
        callbacks.wait_for(state, |it| it["link"] == "east" && it["up"] == (state == "up"));
        wan.wait_for_roce_on(link, 26);
        wan.start_controller();
        wan.wait_for_roce_on(link, 26);
    }
}

#[test]
fn an_overfull_queue_is_reported_to_its_sender_and_as_usage() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::new();
    let ([mut sender, mut receiver], callbacks) = (listeners(&wan), Callbacks::listen(&wan.noc));
    wan.start_controller();
    let (prefixes, mut lanes) = (allocation(TRANSIT, 1), allocation(TRANSIT, 1));
    (lanes["steering"], lanes["prefixes"]) = (steering(HOSTS), Value::Null);
    wan.book(&prefixes);
    wan.book(&lanes);

    let flows = [(4450, 0), (4791, 26)].map(|(port, dscp)| Flow::start(&wan.a, HOSTS[1], port, dscp, 5));
    let near_its_rate = |rate| (Rate(500_000)..Rate(1_500_000)).contains(&rate);
    sender.wait_for("west", |event| matches!(event, LinkEvent::Congested(Some(rate)) if near_its_rate(rate)));
    callbacks.wait_for("usage above the allocation", |it| {
        assert_ne!(it["allocation_id"], lanes["id"]);
        it["allocation_id"] == prefixes["id"] && (2_000_000..8_000_000).contains(&it["rate_bps"].as_u64().unwrap())
    });
    drop(flows);
    callbacks.wait_for("the end of usage", |it| it["allocation_id"] == prefixes["id"] && it["rate_bps"] == 0);
    assert!(std::iter::from_fn(|| receiver.next()).all(|(_, event)| event == LinkEvent::Up));
}

#[test]
fn calls_are_signed_ordered_and_bounded_by_capacity() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = running();
    let (idle, first) = (wan.snapshot(), allocation(TRANSIT, 6));
    assert_eq!(wan.post(URL, LAB_SECRET, &json!({"type": "allocation.list"})).0, 401);
    assert_eq!(wan.post(URL, SECRET, &json!({"type": "allocation.set"})).0, 400);
    wan.book(&first);
    wan.book(&first);
    assert_eq!(wan.set(&allocation(TRANSIT, 6))["available_bps"], 3_900_000);
    wan.book(&changed(&first, 3, 9));
    assert_contains(wan.metro.run("tc class show dev east"), "rate 9Mbit");
    assert_contains(&wan.set(&changed(&first, 2, 1))["reason"], "a newer version");
    assert_eq!(wan.held(), [changed(&first, 3, 9)]);
    wan.book(&changed(&first, 4, 0));
    assert_eq!((wan.held(), wan.snapshot()), (Vec::new(), idle));
}

#[test]
fn allocations_and_versions_outlive_kill_9_and_what_expired_meanwhile_is_removed() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = running();
    let (lasting, released, mut brief) = (allocation(TRANSIT, 4), allocation(DIRECT, 1), allocation(TRANSIT, 1));
    [&lasting, &released, &changed(&released, 2, 0)].into_iter().for_each(|it| wan.book(it));
    let before = wan.snapshot();
    (brief["until"], brief["prefixes"]["dscp"]) = (json!(Utc::now() + TimeDelta::seconds(8)), 10.into());
    wan.book(&brief);
    wan.kill_controller();

    wan.assert_roce_survives_a_flood();
    // The kernel stops steering at `until` by itself.
    wan.wait_for_roce_on("direct", 10);
    assert_ne!(wan.snapshot(), before);
    wan.start_controller();
    assert_eq!((wan.held(), wan.snapshot()), (vec![lasting], before.clone()));
    assert_contains(&wan.set(&released)["reason"], "a newer version");

    brief["until"] = json!(Utc::now() + TimeDelta::seconds(5));
    wan.book(&changed(&brief, 2, 1));
    wait_until("the expiry", || wan.held().len() == 1 && wan.snapshot() == before);
}

#[test]
fn a_change_that_one_router_fails_is_rolled_back_and_the_router_is_mended() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = running();
    let first = allocation(TRANSIT, 2);
    wan.book(&first);
    let on_metro = |line: &String| line.starts_with(wan.metro.name());
    let others = || wan.snapshot().into_iter().filter(|line| !on_metro(line)).collect::<Vec<_>>();
    let before = others();
    wan.metro.run("tc qdisc replace dev east root handle 7: pfifo");
    assert_eq!(wan.set(&changed(&first, 2, 5))["reason"], "the router at metro could not be configured");
    assert_eq!((wan.held(), others()), (vec![first.clone()], before));
    assert_contains(wan.metro.run("tc qdisc show dev east"), "pfifo 7:");
    wan.book(&allocation(DIRECT, 1));

    wan.metro.run("nft flush ruleset");
    wan.metro.run("tc qdisc del dev east root");
    wan.wait_for_log("the router at metro is in order again");
    assert!(["west", "east"].iter().all(|it| wan.metro.run(&format!("tc class show dev {it}")).contains("rate 2Mbit")));
    assert_contains(wan.metro.run("nft list ruleset"), PREFIXES[0]);
    wan.book(&changed(&first, 2, 5));
}

#[test]
fn what_belongs_to_others_is_left_alone_and_clean_removes_the_rest() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::new();
    for line in [
        "nft add table inet firewall",
        "ip rule add priority 5301 fwmark 7 table 7",
        "ip route add default via 10.77.1.2 table 5302000 proto 83",
        "tc qdisc add dev lan root handle 1: htb",
        "tc qdisc add dev west root handle 1: htb",
    ] {
        wan.router_a.run(line);
    }
    run(&mut wan.controller_command("")).fails(2, "run `tc qdisc del dev west root`");
    wan.router_a.run("tc qdisc del dev west root");
    let untouched = wan.snapshot();
    assert_eq!(run(&mut wan.controller_command("--check --json")).exits(0).json()[5]["device"], "direct");
    assert_eq!(wan.snapshot(), untouched);

    wan.start_controller();
    wan.book(&allocation(TRANSIT, 2));
    run(&mut wan.controller_command("--clean")).fails(1, "another controller is running");
    wan.kill_controller();
    run(&mut wan.controller_command("--clean")).exits(0);
    assert_eq!(wan.snapshot(), untouched);
}

#[test]
fn off_loopback_it_serves_tls_and_calls_back_only_the_pinned_broker() {
    if !is_root("Linux routers") {
        return;
    }
    let mut wan = Wan::new();
    wan.configure("listen = '10.9.1.1:7500'");
    run(&mut wan.controller_command("")).fails(2, "line 4: listening off loopback needs [tls]");

    let identity = rcgen::generate_simple_self_signed(["10.9.1.1".to_owned()]).unwrap();
    fs::write(wan.path("tls.crt"), identity.cert.pem()).unwrap();
    fs::write(wan.path("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    // Its own listener serves as a broker with the wrong key.
    wan.configure(&format!(
        "listen = '10.9.1.1:7500'\ncallback_url = 'https://10.9.1.1:7500/'\nbroker_pin = 'sha256//{}='\n\
         [tls]\ncert_file = 'tls.crt'\nkey_file = 'tls.key'",
        "A".repeat(43)
    ));
    wan.start_controller();
    let listed = wan.post("--cacert tls.crt https://10.9.1.1:7500/", SECRET, &json!({"type": "allocation.list"}));
    assert_eq!(listed, (200, r#"{"allocations":[]}"#.into()));
    wan.wait_for_log("the peer's key is not the pinned one");
}

#[test]
fn a_reservation_s_roce_traffic_takes_the_planned_path_through_a_flood() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = Wan::with_broker();
    wan.admin(&format!("tenant set acme --prefixes {} --dscps 26", PREFIXES.join(","))).exits(0);
    let prefixes = format!("--prefix a={} --prefix b={} --dscp 26", PREFIXES[0], PREFIXES[1]);
    let id = wan.tenant(&format!("reserve a b --rate 4Mbit/s --for 10m {prefixes} --wait -q")).exits(0).stdout;
    wan.assert_roce_survives_a_flood();
    wan.metro.run("ip link set east down");
    wait_until("the risk", || wan.tenant(&format!("show {id}")).stdout.contains("link east is down"));
    wan.tenant(&format!("release {id}")).exits(0);
    wait_until("the release", || wan.held().is_empty());
}

#[test]
fn it_passes_the_check_of_the_contract() {
    if !is_root("Linux routers") {
        return;
    }
    let wan = running();
    let idle = wan.snapshot();
    fs::write(wan.path("check.secret"), SECRET).unwrap();
    wan.admin(&format!("controller check {URL} --secret-file check.secret --link direct:a:b")).exits(0);
    wait_until("the routers to be as they were", || wan.snapshot() == idle);
}
