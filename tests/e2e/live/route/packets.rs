//! A route's UDP and ICMP.

use std::{net::UdpSocket, time::Instant};

use rustix::net::sockopt;

use super::*;

impl Wan {
    fn udp(&self, site: usize, v6: bool) -> (UdpSocket, SocketAddr) {
        let socket = self.hosts[site].enter(|| UdpSocket::bind(host(site, v6, 0)).unwrap());
        socket.set_read_timeout(PATIENCE).unwrap();
        sockopt::set_socket_recv_buffer_size_force(&socket, 64 << 20).unwrap();
        let address = socket.local_addr().unwrap();
        (socket, address)
    }

    /// What `ping` says at the first site's host, whether or not it is answered.
    fn ping(&self, flags: &str) -> String {
        let ran = run(&mut self.hosts[0].command(&format!("ping -n -c 1 -W 20 {flags}")));
        ran.stdout + &ran.stderr
    }

    /// How many IPv4 packets the second site's host has had with "congestion experienced".
    fn marked(&self) -> u64 {
        let counters = self.hosts[1].run("nstat -asz IpExtInCEPkts");
        counters.lines().last().unwrap().split_whitespace().nth(1).unwrap().parse().unwrap()
    }
}

#[track_caller]
fn assert_arrives(wan: &Wan, (from, to): (usize, usize), v6: bool, len: usize) {
    let ((sender, source), (receiver, destination)) = (wan.udp(from, v6), wan.udp(to, v6));
    let (sent, mut received) = (noise(len), vec![0; 65_536]);
    sender.send_to(&sent, destination).unwrap();
    assert_eq!(receiver.recv_from(&mut received).unwrap(), (len, source));
    assert!(received[..len] == sent);
}

pub(super) fn assert_carried(wan: &Wan, reservation: &str) {
    for (v6, ends) in [false, true].into_iter().flat_map(|v6| [(0, 1), (1, 0), (2, 0), (1, 2)].map(|ends| (v6, ends))) {
        [0, 1400, 60_000].into_iter().for_each(|len| assert_arrives(wan, ends, v6, len));
    }
    for far in ["10.2.0.2", "fd02::2"] {
        assert_contains(wan.ping(far), &format!("from {far}: icmp_seq=1 ttl=63"));
        assert_contains(wan.ping(&format!("-t 1 {far}")), "xceeded");
    }
    // The far host's own error comes back.
    let ((sender, _), (_, closed)) = (wan.udp(0, false), wan.udp(1, false));
    sender.connect(SocketAddr::new(closed.ip(), 9)).and_then(|()| sender.send(b"anybody?")).unwrap();
    assert_eq!(sender.recv(&mut [0]).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);

    assert_mtu_is_told(wan, reservation);
    assert_marks_before_drops(wan);
}

fn assert_mtu_is_told(wan: &Wan, reservation: &str) {
    let set_mtu = |site: usize, mtu: u16| {
        [&wan.gateways[site], &wan.hosts[site]].map(|it| it.run(&format!("ip link set lan mtu {mtu}")))
    };
    set_mtu(0, 9000);
    set_mtu(2, 9000);
    // The WAN's own MTU is 1500.
    assert_contains(wan.ping("-M do -s 8000 10.3.0.2"), "8008 bytes from");
    assert_contains(wan.ping("-s 20000 10.2.0.2"), "20008 bytes from");
    assert_contains(wan.ping("-M do -s 8000 10.2.0.2"), "mtu = 1500");
    assert_contains(wan.ping("-M do -s 8000 fd02::2"), "mtu=1500");
    wait_until("the notice", || wan.tenant(&format!("show {reservation}")).stdout.contains("the MTU there is 1500"));
}

/// Far more than the reservation carries is sent at once.
fn assert_marks_before_drops(wan: &Wan) {
    let ((sender, _), (receiver, destination)) = (wan.udp(0, false), wan.udp(1, false));
    let flood = |tos| {
        sockopt::set_ip_tos(&sender, tos).unwrap();
        (0u32..4000).for_each(|number| {
            _ = sender.send_to(&[&number.to_be_bytes()[..], &[0; 1200]].concat(), destination).unwrap()
        });
        let (mut numbers, mut buffer) = (Vec::new(), [0; 4]);
        receiver.set_nonblocking(true).unwrap();
        wait_until("the queue to drain", || {
            sender.send_to(&[0xff; 4], destination).unwrap();
            numbers.extend(std::iter::from_fn(|| receiver.recv(&mut buffer).ok().map(|_| u32::from_be_bytes(buffer))));
            numbers.last() == Some(&u32::MAX)
        });
        numbers.retain(|number| *number != u32::MAX);
        assert!(numbers.is_sorted() && (100..4000).contains(&numbers.len()), "{} have arrived", numbers.len());
    };
    flood(0);
    assert_eq!(wan.marked(), 0);
    flood(2);
    assert!(wan.marked() > 50, "{}", wan.marked());
}

/// A packet goes every 2 ms, and `cut` happens among them.
pub(super) fn assert_in_order_across(wan: &Wan, cut: impl FnOnce()) {
    let ((sender, _), (receiver, destination)) = (wan.udp(0, false), wan.udp(1, false));
    thread::scope(|scope| {
        let (go_on, has_cut) = mpsc::channel::<()>();
        let sending = scope.spawn(move || {
            let (mut number, mut until) = (0u32, None);
            while until.is_none_or(|until| Instant::now() < until) {
                sender.send_to(&number.to_be_bytes(), destination).unwrap();
                number += 1;
                thread::sleep(Duration::from_millis(2));
                until = until.or(has_cut.try_recv().ok().map(|()| Instant::now() + Duration::from_millis(200)));
            }
            number
        });
        let next = || {
            let mut buffer = [0; 4];
            receiver.recv(&mut buffer).map(|_| u32::from_be_bytes(buffer)).unwrap()
        };
        (0..20).for_each(|number| assert_eq!(next(), number));
        cut();
        go_on.send(()).unwrap();
        (20..sending.join().unwrap()).for_each(|number| assert_eq!(next(), number));
    });
}

pub(super) fn wait_for_both_ways(wan: &Wan) {
    wait_until("an answer to ping", || {
        run(&mut wan.hosts[0].command("ping -n -c 1 -W 1 10.2.0.2")).stdout.contains("1 received")
    });
}
