//! What TCP promises, kept through a forward.

use rustix::net::sockopt::set_socket_linger;

use super::*;

fn reset(stream: TcpStream) {
    set_socket_linger(&stream, Some(Duration::ZERO)).unwrap();
}

#[test]
fn a_protected_connection_outlives_a_cut_of_each_path_with_the_broker_down() {
    let mut cluster = Cluster::with_lab(&controlled(&TWINS)).allowing_loopback();
    let id = cluster.reserve("--rate 50Mbit/s --for 1h --protect --wait");
    let (_, front, server) = cluster.forward(&id, 7100);
    echo(server);
    let idle = connect(front);
    ping(&idle).unwrap();
    wait_until("both paths", || {
        cluster.show(&id)["pairs"][0]["paths"].as_array().unwrap().iter().all(|path| path["state"] == "up")
    });
    cluster.broker.kill();

    for (link, other) in [("north", "south"), ("south", "north")] {
        let before = cluster.link(other).forward.offered_bytes;
        assert_echoes(&connect(front), 8_000_000, || cluster.cut(link, true));
        assert!(cluster.link(other).forward.offered_bytes > before + 4_000_000);
        ping(&idle).unwrap();
        cluster.cut(link, false);
    }
}

#[test]
fn an_unprotected_connection_is_moved_to_another_path() {
    let cluster = Cluster::with_lab(&controlled(&TWINS)).allowing_loopback();
    let id = cluster.reserve("--rate 50Mbit/s --for 1h --wait");
    let (_, front, server) = cluster.forward(&id, 7100);
    echo(server);
    let (link, other) = if cluster.booked("north") == [50, 50] { ("north", "south") } else { ("south", "north") };
    assert_echoes(&connect(front), 8_000_000, || cluster.cut(link, true));
    assert!(cluster.link(other).forward.offered_bytes > 4_000_000);
}

#[test]
fn a_half_close_and_a_reset_each_arrive_as_what_they_were() {
    let cluster = Cluster::direct(200).allowing_loopback();
    let id = cluster.reserve("--rate 100Mbit/s --for 1h --wait");
    let (forward, front, server) = cluster.forward(&id, 7100);

    for flipped in [false, true] {
        let ends = || {
            let (mut client, mut server) = pair(front, &server);
            // A reset that comes before the far agent has seen its connect succeed makes that connect fail.
            client.write_all(b"?").and_then(|()| server.read_exact(&mut [0])).unwrap();
            if flipped { (server, client) } else { (client, server) }
        };
        let ((mut a, mut b), mut heard) = (ends(), String::new());
        a.write_all(b"question").and_then(|()| a.shutdown(Shutdown::Write)).unwrap();
        b.read_to_string(&mut heard).unwrap();
        b.write_all(b", answer").unwrap();
        drop(b);
        a.read_to_string(&mut heard).unwrap();
        assert_eq!(heard, "question, answer");

        let (mut a, b) = ends();
        a.write_all(b"last words").unwrap();
        reset(a);
        assert_eq!(assert_reset(&b), b"last words");

        // One that has half-closed, and then dies, is not left for its peer to write to for ever.
        let (a, mut b) = ends();
        a.shutdown(Shutdown::Write).unwrap();
        assert_eq!(b.read(&mut [0]).unwrap(), 0);
        reset(a);
        wait_until("a write to fail", || b.write_all(b"anyone?").is_err());
    }

    let address = server.local_addr().unwrap();
    drop(server);
    // A process that another test is starting holds a copy of the socket until it executes.
    wait_until("the server to close", || std::net::TcpStream::connect(address).is_err());
    assert_reset(&connect(front));
    wait_until("the cause", || {
        let service = cluster.service(&id, &forward);
        service["notice"].as_str().is_some_and(|it| it.contains("at aidc, cannot connect"))
            && service["connections"] == 0
    });
}

#[test]
fn stalled_readers_hold_back_their_own_writers_and_nobody_else() {
    let cluster = Cluster::direct(1000).allowing_loopback();
    let id = cluster.reserve("--rate 400Mbit/s --for 1h --wait");
    let (_, front, server) = cluster.forward(&id, 7100);
    let block = noise(1 << 20);
    let stall = |_| {
        let ((mut writer, reader), mut written) = (pair(front, &server), 0);
        writer.set_write_timeout(Some(Duration::from_secs(1))).unwrap();
        while let Ok(count) = writer.write(&block[written % block.len()..]) {
            written += count;
            assert!(written < 100 << 20, "nothing pushes back");
        }
        (writer, reader, written)
    };
    let stalled: Vec<_> = (0..5).map(stall).collect();

    echo(server);
    assert_echoes(&connect(front), 10_000_000, || ());
    let crowd: Vec<TcpStream> = (0..300).map(|_| connect(front)).collect();
    crowd.iter().for_each(|stream| ping(stream).unwrap());

    let mut stalled = stalled.into_iter();
    let (writer, mut reader, written) = stalled.next().unwrap();
    drop(writer);
    let mut all = Vec::new();
    reader.read_to_end(&mut all).unwrap();
    assert!(all.len() == written && all.chunks(block.len()).all(|chunk| block.starts_with(chunk)));

    // A reset gets through, in either direction, however much is waiting.
    let (writer, reader, _) = stalled.next().unwrap();
    reset(reader);
    wait_until("the writer's reset", || writer.take_error().unwrap().is_some());
    let (writer, reader, _) = stalled.next().unwrap();
    reset(writer);
    wait_until("the reader's reset", || reader.take_error().unwrap().is_some());
}

#[test]
fn traffic_in_either_direction_raises_an_elastic_reservation_to_its_burst() {
    let cluster = Cluster::with_lab(&controlled(&TWINS[..1])).allowing_loopback();
    for (port, upstream) in [(7100, true), (7101, false)] {
        let id = cluster.reserve("--rate 10Mbit/s --burst 80Mbit/s --for 1h --wait");
        let (_, front, server) = cluster.forward(&id, port);
        let (client, server) = pair(front, &server);
        let (mut from, mut to) = if upstream { (client, server) } else { (server, client) };
        assert_eq!(cluster.booked("north"), [10, 10]);
        thread::spawn(move || io::copy(&mut io::repeat(7).take(2 << 30), &mut from));
        thread::spawn(move || io::copy(&mut to, &mut io::sink()));
        wait_until("the burst", || cluster.booked("north") == [80, 80]);
        cluster.tenant(&format!("release {id}")).exits(0);
        cluster.wait_for_release(&id);
    }
}
