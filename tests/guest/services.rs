//! A reservation's forward and share.

use std::{
    fs,
    io::{Read, Write},
    net::{TcpListener, TcpStream},
    thread,
    time::Duration,
};

use crate::{support::*, wan::Wan};

/// More than the buffers between the two ends can hold, so that some of it must cross after the cut.
const BYTES: usize = 30_000_000;
const BEFORE_CUT: usize = 3_000_000;

/// Protected, so that it has both links. It is cancelled when dropped.
struct Reservation<'a>(&'a Wan, String);

impl<'a> Reservation<'a> {
    fn new(wan: &'a Wan) -> Self {
        let id = wan.tenant("reserve hq aidc --rate 45Mbit/s --for 1h --protect --wait -q").exits(0).stdout;
        Self(wan, id.trim().into())
    }

    fn add(&self, command: &str, flags: &str) {
        self.0.tenant(&format!("{command} {} {flags} --timeout 90s", self.1)).exits(0);
    }
}

impl Drop for Reservation<'_> {
    fn drop(&mut self) {
        self.0.tenant(&format!("cancel {}", self.1));
    }
}

/// Reads what `hq` sends, and on the way cuts the link that RDMA has carried it on.
fn read_across_a_cut(wan: &Wan, open: impl FnOnce() -> TcpStream) -> Vec<u8> {
    let counters = || [0, 1].map(|link| wan.rdma_bytes(link));
    let (start, mut received) = (counters(), vec![0; BEFORE_CUT]);
    let mut stream = open();
    stream.set_read_timeout(Some(Duration::from_secs(90))).unwrap();
    stream.read_exact(&mut received).unwrap();
    let carried = [0, 1].map(|link| counters()[link] - start[link]);
    let busy = usize::from(carried[1] > carried[0]);
    wan.cut(busy);
    let at_cut = counters();
    stream.read_to_end(&mut received).unwrap();
    let after = counters()[1 - busy] - at_cut[1 - busy];
    assert!(carried[busy] > 500_000 && after > 500_000, "RDMA carried {carried:?}, and then {after}");
    received
}

fn sample(wan: &Wan) -> Vec<u8> {
    write_noise(&wan.path("hq-root/data/sample"), BYTES as u64);
    fs::read(wan.path("hq-root/data/sample")).unwrap()
}

#[test]
#[ignore = "needs the guest"]
fn a_forwarded_connection_survives_a_cut() {
    let wan = Wan::with_agents("--transport rdma --allow-net 127.0.0.0/8");
    let (sample, server) = (sample(&wan), TcpListener::bind("127.0.0.1:7101").unwrap());
    let reservation = Reservation::new(&wan);
    reservation.add("forward", "--listen aidc=127.0.0.1:7100 --to hq=127.0.0.1:7101");
    let served = sample.clone();
    thread::spawn(move || server.accept()?.0.write_all(&served));
    assert!(read_across_a_cut(&wan, || TcpStream::connect("127.0.0.1:7100").unwrap()) == sample);
}

#[test]
#[ignore = "needs the guest"]
fn a_read_from_a_share_survives_a_cut() {
    let wan = Wan::with_agents("--transport rdma --allow-net 127.0.0.0/8");
    let (sample, reservation) = (sample(&wan), Reservation::new(&wan));
    reservation.add("share", "hq:/data --listen aidc=127.0.0.1:7200 --token-out share.token");
    let token = fs::read_to_string(wan.path("share.token")).unwrap();
    let head = format!("Host: 127.0.0.1:7200\r\nAuthorization: Bearer {}\r\nConnection: close", token.trim());
    let response = read_across_a_cut(&wan, || {
        let mut stream = TcpStream::connect("127.0.0.1:7200").unwrap();
        stream.write_all(format!("GET /sample HTTP/1.1\r\n{head}\r\n\r\n").as_bytes()).unwrap();
        stream
    });
    assert!(response.starts_with(b"HTTP/1.1 200") && response.ends_with(&sample));
}
