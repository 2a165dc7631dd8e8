//! The kernel's own network, with no lab: two hosts, two links, NAT, and a router that speaks BFD.

use std::fs;

use serde_json::{Value, json};

use crate::support::*;

#[test]
fn curl_alone_moves_a_tree_between_two_hosts_over_both_links() {
    if !is_root("two namespaces") {
        return;
    }
    let mut sites = Sites::new();
    sites.daemons.extend([sites.agent(&sites.hq, "hq", "--read-only"), sites.agent(&sites.edge, "aidc", "")]);
    let context: Value = serde_json::from_slice(&fs::read(sites.dir.path().join("acme.context")).unwrap()).unwrap();
    let [url, pin, token] = ["url", "pin", "token"].map(|key| context[key].as_str().unwrap());
    let curl = |rest: String| {
        sites.edge.run(&format!(
            "curl -sS --fail-with-body --noproxy * --insecure --pinnedpubkey {pin} --oauth2-bearer {token} {rest}"
        ))
    };

    let request = json!({"source": {"endpoint": "hq", "path": "/data"}, "destination": {"endpoint": "aidc", "path": "/data"}, "within_s": 600});
    let created: Value = serde_json::from_str(&curl(format!("-d {request} {url}/v1/transfers"))).unwrap();
    assert_contains(
        curl(format!("{url}/v1/transfers/{}/events", created["id"].as_str().unwrap())),
        r#""state":"succeeded""#,
    );
    sites.assert_both_links_carried_the_copy();
}

#[test]
fn an_agent_behind_masquerading_nat_both_receives_and_sends() {
    if !is_root("NAT") {
        return;
    }
    let (gateway, mut sites) = (Namespace::new(), Sites::new());
    sites.edge.join(&gateway, "lan", "10.77.9");
    gateway.run("ip route add 10.77.0.0/16 via 10.77.9.1");
    sites.edge.run("sysctl -qw net.ipv4.ip_forward=1");
    sites.edge.run("nft add table ip nat ; add chain ip nat out { type nat hook postrouting priority 100 ; } ; add rule ip nat out oifname != lan masquerade random");
    sites.daemons.extend([sites.agent(&sites.hq, "hq", ""), sites.agent(&gateway, "aidc", "")]);

    sites.tenant("copy hq:/data aidc:/data --within 10m --wait").exits(0);
    sites.assert_both_links_carried_the_copy();
    sites.tenant("copy aidc:/data hq:/back --within 10m --wait").exits(0);
    assert_same_tree(&sites.dir.path().join("hq/data"), &sites.dir.path().join("hq/back"));
    assert_contains(sites.tenant("doctor hq aidc").exits(0).stdout, "aidc can dial 10.77.2.1");
}

#[test]
fn bfd_with_bird_takes_a_link_down_and_brings_it_back() {
    if !is_root("BFD") {
        return;
    }
    let mut sites = Sites::new();
    let config = "router id 10.77.2.2;\nprotocol device {}\nprotocol bfd { interface \"south\" { interval 100 ms; }; neighbor 10.77.2.1 dev \"south\"; }\n";
    fs::write(sites.dir.path().join("bird.conf"), config).unwrap();
    let _bird = Daemon::start(
        sites.edge.command("bird -f -c bird.conf -s bird.sock").current_dir(sites.dir.path()),
        sites.dir.path().join("bird.log"),
    );
    let mut agent = sites.agent(&sites.hq, "hq", "--bfd south=10.77.2.1,10.77.2.2 --bfd-interval 100ms");
    sites.daemons.push(sites.agent(&sites.edge, "aidc", ""));
    agent.wait_for_log("BFD with 10.77.2.2 is Up", 1);
    let socket = sites.dir.path().join("bird.sock");
    wait_until("BIRD to agree", || {
        sites.edge.run(&format!("birdc -s {} show bfd sessions", socket.display())).contains(" Up ")
    });

    let id = sites.tenant("copy hq:/data aidc:/data --max-rate 1Mbit/s -q").exits(0).stdout;
    let south_is = |state: &str| {
        wait_until(state, || {
            sites.tenant(&format!("show {id} --json")).json()["paths"]
                .as_array()
                .unwrap()
                .iter()
                .any(|it| it["links"][0] == "south" && it["state"] == state)
        })
    };
    south_is("up");
    // Only BFD is dropped, so the lanes' own heartbeats cannot be what finds the fault.
    sites.edge.run("nft add table ip drop_bfd ; add chain ip drop_bfd out { type filter hook output priority 0 ; } ; add rule ip drop_bfd out udp dport 3784 drop");
    south_is("down");
    sites.edge.run("nft delete table ip drop_bfd");
    south_is("up");
}
