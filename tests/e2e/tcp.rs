//! TCP lanes on real sockets: through firewalls, by an operator's choice, and in front of strangers.

use std::{
    fs,
    io::{self, Read, Write},
    net::{SocketAddr, TcpListener, TcpStream},
    thread,
};

use serde_json::Value;

use crate::support::*;

fn paths(task: &Value) -> impl Iterator<Item = &Value> {
    task["paths"].as_array().unwrap().iter()
}

#[test]
fn a_copy_a_forward_and_the_doctor_work_where_all_udp_is_dropped_and_one_end_takes_no_calls() {
    if !is_root("a firewall") {
        return;
    }
    let mut sites = Sites::new();
    [&sites.hq, &sites.edge].iter().for_each(|host| host.drop_arriving("meta l4proto udp"));
    sites.edge.drop_arriving("iifname != lo tcp flags == syn");
    let flags = "--allow-net 10.77.1.0/24";
    sites.daemons.extend([sites.agent(&sites.hq, "hq", flags), sites.agent(&sites.edge, "aidc", flags)]);

    let transfer = sites.tenant("copy hq:/data aidc:/data --within 10m --wait --json").exits(0).json();
    sites.assert_both_links_carried_the_copy();
    assert!(paths(&transfer).all(|path| path["transport"] == "tcp"), "{transfer:#}");
    let id = transfer["id"].as_str().unwrap();
    assert_contains(sites.tenant(&format!("events {id}")).exits(0).stdout, "moved to TCP: no UDP gets through");
    assert_contains(sites.tenant("doctor hq aidc").exits(0).stdout, "but only over TCP");

    let server = sites.edge.enter(|| TcpListener::bind("10.77.1.2:7000")).unwrap();
    thread::spawn(move || server.accept().and_then(|(stream, _)| io::copy(&mut &stream, &mut &stream)));
    let reservation = sites.tenant("reserve hq aidc --rate 50Mbit/s --for 10m -q").exits(0).stdout;
    sites.tenant(&format!("forward {reservation} --listen hq=10.77.1.1:7001 --to aidc=10.77.1.2:7000")).exits(0);
    let client = sites.hq.enter(|| TcpStream::connect("10.77.1.1:7001")).unwrap();
    client.set_read_timeout(Some(PATIENCE)).unwrap();
    let sent = Vec::from_iter((0..3_000_000u32).map(|at| (at % 251) as u8));
    let mut echoed = vec![0; sent.len()];
    thread::scope(|scope| {
        scope.spawn(|| (&client).write_all(&sent).unwrap());
        (&client).read_exact(&mut echoed).unwrap();
    });
    assert!(echoed == sent);
}

#[test]
fn a_copy_on_tcp_outlasts_a_silent_cut_and_finds_the_repair() {
    if !is_root("a cut") {
        return;
    }
    let mut sites = Sites::new();
    let agents =
        [(&sites.hq, "hq"), (&sites.edge, "aidc")].map(|(host, name)| sites.agent(host, name, "--transport tcp"));
    sites.daemons.extend(agents);
    let id = sites.tenant("copy hq:/data aidc:/data --max-rate 2Mbit/s -q").exits(0).stdout;
    let south_is = |state: &str| {
        wait_until(state, || {
            let task = sites.tenant(&format!("show {id} --json")).json();
            paths(&task).any(|it| it["links"][0] == "south" && it["state"] == state && it["transport"] == "tcp")
        })
    };
    south_is("up");
    for host in [&sites.hq, &sites.edge] {
        host.drop_arriving("iifname south");
    }
    south_is("down");
    [&sites.hq, &sites.edge].iter().for_each(|host| drop(host.run("nft delete table ip wall")));
    south_is("up");
    sites.tenant(&format!("change {id} --max-rate 400Mbit/s")).exits(0);
    sites.tenant(&format!("wait {id} --timeout 90s")).exits(0);
    assert_same_tree(&sites.dir.path().join("hq/data"), &sites.dir.path().join("aidc/data"));
}

#[test]
fn one_end_s_choice_of_tcp_is_enough_and_strangers_on_its_port_do_no_harm() {
    let mut cluster = Cluster::direct(100);
    cluster.start_agent("aidc", "--transport tcp");
    write_dataset(&cluster.path("hq-root/data"), 20);
    let id = cluster.submit("--max-rate 1Mbit/s");
    let running = cluster.wait_for_bytes(&id, 1);
    let port = running["paths"][0]["steering"]["destination_port"].as_u64().unwrap();
    let listener = SocketAddr::new(cluster.address(2), port as u16);

    // More than can shake hands at once, so the first is hung up on.
    let silent = Vec::from_iter((0..40).map(|_| TcpStream::connect(listener).unwrap()));
    let mut talker = TcpStream::connect(listener).unwrap();
    talker.write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
    for mut stranger in [&silent[0], &talker] {
        stranger.set_read_timeout(Some(PATIENCE)).unwrap();
        let ended = stranger.read_to_end(&mut Vec::new()).err().map(|error| error.kind());
        assert!(matches!(ended, None | Some(io::ErrorKind::ConnectionReset)), "{ended:?}");
    }
    cluster.tenant(&format!("change {id} --max-rate 100Mbit/s")).exits(0);
    assert!(paths(&cluster.finish(&id)).all(|path| path["transport"] == "tcp"));
}

#[test]
fn too_little_memory_is_refused_and_the_least_is_enough() {
    let mut cluster = Cluster::direct(1000);
    run(&mut cluster.agent_command("hq", "--memory 255MB")).fails(2, "at least 256MB");
    ["hq", "aidc"].iter().for_each(|name| cluster.start_agent(name, "--memory 256MB --transport tcp"));
    write_dataset(&cluster.path("hq-root/data"), 100);
    cluster.finish(&cluster.submit(""));
}

#[test]
fn agents_that_have_no_transport_in_common_fail_a_copy_and_write_nothing() {
    let mut cluster = Cluster::direct(100);
    cluster.start_agent("hq", "--transport quic");
    cluster.start_agent("aidc", "--transport tcp");
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.copy("").fails(1, "and no TCP");
    assert!(!fs::exists(cluster.path("aidc-root/data")).unwrap());
}
