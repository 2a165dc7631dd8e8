//! The ports on which agents listen.

use std::{
    io::Write,
    net::{TcpStream, UdpSocket},
    process::Command,
};

use crate::support::*;

#[test]
fn any_number_of_tasks_share_one_port_on_each_transport_and_strangers_there_disturb_none() {
    for transport in ["quic", "tcp"] {
        let mut cluster = Cluster::direct(1000);
        write_dataset(&cluster.path("hq-root/data"), 2);
        let flags = format!("--ports 4433 --transport {transport}");
        ["hq", "aidc"].iter().for_each(|name| cluster.start_agent(name, &flags));
        let submit = |number| cluster.tenant(&format!("copy hq:/data aidc:/{number} --max-rate 500kbit/s -q"));
        let ids = Vec::from_iter((0..8).map(|number| submit(number).exits(0).stdout));
        ids.iter().for_each(|id| drop(cluster.wait_for_bytes(id, 1)));

        let (port, stranger) = ((cluster.address(2), 4433), UdpSocket::bind((cluster.address(9), 0)).unwrap());
        [&[][..], &[0x40; 1200], &[0xc0; 1200]].iter().for_each(|bytes| _ = stranger.send_to(bytes, port).unwrap());
        let _silent = (transport == "tcp").then(|| {
            TcpStream::connect(port).unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").unwrap();
            TcpStream::connect(port).unwrap()
        });
        // The port outlasts the task that opened it.
        cluster.tenant(&format!("cancel {}", ids[0])).exits(0);
        for (number, id) in ids.iter().enumerate().skip(1) {
            cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
            let done = cluster.tenant(&format!("wait {id} --json --timeout 90s")).exits(0).json();
            assert_same_tree(&cluster.path("hq-root/data"), &cluster.path(&format!("aidc-root/{number}")));
            assert!(!cluster.events(id).contains("restarted"), "{done:#}");
        }
        cluster.finish(&cluster.submit(""));
    }
}

#[test]
fn a_path_with_a_controller_has_a_port_to_itself() {
    let mut cluster = Cluster::with_lab(&controlled(&["line hq aidc 100"]));
    write_dataset(&cluster.path("hq-root/data"), 1);
    cluster.start_agent("aidc", "--ports 4433");
    let holder = cluster.submit("--max-rate 100kbit/s");
    cluster.tenant("copy hq:/data aidc:/x").fails(5, "no free port: each path with a controller takes one");
    cluster.tenant(&format!("change {holder} --max-rate none")).exits(0);
    cluster.finish(&holder);
}

#[test]
fn ports_that_other_programs_hold_are_avoided() {
    let mut cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let _held: Vec<UdpSocket> = (4433..4436)
        .flat_map(|port| [1, 2].map(|host| UdpSocket::bind((cluster.address(host), port)).unwrap()))
        .collect();
    ["hq", "aidc"].iter().for_each(|name| cluster.start_agent(name, "--ports 4433-4436"));
    cluster.finish(&cluster.submit(""));
}

#[test]
fn an_agent_with_one_port_waits_for_it_and_keeps_it_while_its_peer_moves_on() {
    let mut cluster = Cluster::direct(100);
    write_dataset(&cluster.path("hq-root/data"), 2);
    let [_at_hq, at_aidc] = [1, 2].map(|host| UdpSocket::bind((cluster.address(host), 4433)).unwrap());
    cluster.start_agent("hq", "--ports 4433-4434 --transport quic");
    cluster.start_agent("aidc", "--ports 4433 --transport quic");
    let id = cluster.submit("--max-rate 100kbit/s");
    cluster.wait_for_bytes(&id, 1);
    drop(at_aidc);
    let listens = || run(Command::new("ss").args(["-Hlun", "src", &format!("{}:4433", cluster.address(2))])).stdout;
    wait_until("the agent to take its port", || !listens().is_empty());
    cluster.tenant(&format!("change {id} --max-rate none")).exits(0);
    cluster.finish(&id);
}
