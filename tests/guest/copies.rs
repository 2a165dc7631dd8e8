//! Brokered transfers.

use std::{fs, process::Command};

use crate::{
    support::*,
    wan::{MBIT, Wan, links, path, shell},
};

#[test]
#[ignore = "needs the guest"]
fn rdma_carries_a_transfer_on_both_paths_and_its_buffers_end_with_the_grant() {
    let wan = Wan::with_agents("--transport rdma");
    let before = [0, 1].map(|link| wan.rdma_bytes(link));
    write_dataset(&wan.path("hq-root/data"), 24);
    let transfer = wan.finish(&wan.submit(""));
    for link in [0, 1] {
        let (counted, path) = (wan.rdma_bytes(link) - before[link], path(&transfer, link));
        let delivered = path["delivered_bytes"].as_i64().unwrap();
        assert!(delivered > 2_000_000 && counted > delivered / 2, "the link counted {counted}: {path:#}");
        assert_eq!(path["transport"], "rdma");
    }
    wait_until("the queue pairs to go", || {
        (shell("rdma resource show qp; rdma resource show mr")).matches(" pid ").count() == 0
    });
}

#[test]
#[ignore = "needs the guest"]
fn a_transfer_verifies_across_a_cut_path_and_takes_it_back_on_new_queue_pairs() {
    let wan = Wan::with_agents("--transport rdma");
    write_dataset(&wan.path("hq-root/data"), 24);
    // Slow, so that it outlasts the cut and the repair however long they take.
    let id = wan.submit("--max-rate 2Mbit/s");
    wan.wait_for_transfer(&id, "RDMA on both", |it| [0, 1].iter().all(|&n| path(it, n)["rdma"].is_object()));
    wan.wait_for_rdma(&[0], 100_000);
    wan.cut(0);
    wan.wait_for_transfer(&id, "the cut", |it| path(it, 0)["state"] == "down" && path(it, 0)["rdma"].is_null());
    wan.wait_for_rdma(&[1], 100_000);
    wan.repair(0);
    wan.wait_for_transfer(&id, "the repair", |it| path(it, 0)["state"] == "up" && path(it, 0)["rdma"].is_object());

    wan.tenant(&format!("change {id} --max-rate 100Mbit/s")).exits(0);
    wan.wait_for_rdma(&[0, 1], 500_000);
    shell("ip link set a1 down");
    wan.finish(&id);
    // Taking a link down took its route away.
    shell("ip link set a1 up; ip route replace 10.77.1.2 dev a1 table 10");
}

#[test]
#[ignore = "needs the guest"]
fn a_transfer_mixes_both_transports_and_finishes_over_quic_when_all_rdma_is_lost() {
    let wan = Wan::with_agents("");
    write_dataset(&wan.path("hq-root/data"), 50);
    // Narrow, so that RDMA fills them in a busy guest too. QUIC would otherwise be tried, and might win.
    wan.apply(&links(4, "")).exits(0);
    let id = wan.submit("");
    wan.wait_for_rdma(&[0, 1], 500_000);
    wan.block_roce(0);
    wan.wait_for_rdma(&[1], 2_000_000);
    wan.block_roce(1);
    let counted = [0, 1].map(|link| wan.rdma_bytes(link));
    wan.apply(&links(MBIT, "")).exits(0);
    wan.finish(&id);
    for (link, name) in ["north", "south"].into_iter().enumerate() {
        assert!(wan.rdma_bytes(link) <= counted[link] + 100_000);
        // In a busy guest, a trial of QUIC can be the first reason to move. The cause is then logged after it.
        assert_contains(wan.events(&id), &format!("{name} moved to QUIC: "));
        let cause = format!("no RDMA to 10.77.{link}.2: RoCE packets, on UDP port 4791, get no answer");
        assert_contains(wan.agents["hq"].log(), &cause);
    }
}

#[test]
#[ignore = "needs the guest"]
fn a_capture_holds_none_of_a_known_plaintext_unless_both_operators_allow_it() {
    const SECRET: &str = "the-only-copy-of-a-dataset\n";
    const PLAINTEXT: &str = "--transport rdma --rdma-plaintext north --rdma-plaintext south";
    let mut wan = Wan::with_agents("--transport rdma");
    for (unsealed, readable) in [(None, false), (Some("hq"), false), (Some("aidc"), true)] {
        unsealed.into_iter().for_each(|name| wan.start_agent(name, "", PLAINTEXT));
        let _ = fs::remove_dir_all(wan.path("aidc-root/data"));
        fs::create_dir_all(wan.path("hq-root/data")).unwrap();
        fs::write(wan.path("hq-root/data/secret"), SECRET.repeat(100_000)).unwrap();

        let (capture, log) = (wan.path("capture"), wan.path(&format!("tcpdump-{unsealed:?}.log")));
        let mut tcpdump = Command::new("tcpdump");
        tcpdump.args("-Z root -B 65536 -U -i any -Q in -w".split(' ')).arg(&capture).arg("udp and net 10.77.0.0/16");
        let mut tcpdump = Daemon::start(&mut tcpdump, log);
        tcpdump.wait_for_log("listening", 1);
        wan.finish(&wan.submit("--compress off"));
        wait_until("the whole capture", || fs::metadata(&capture).unwrap().len() > 100_000 * SECRET.len() as u64);
        drop(tcpdump);
        let found = run(Command::new("grep").args(["-qaF", SECRET.trim()]).arg(&capture));
        found.exits(if readable { 0 } else { 1 });
    }
}
