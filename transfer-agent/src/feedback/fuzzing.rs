//! Fuzzes a BFD session.

use std::time::{Duration, Instant};

use super::bfd::{LinkStatus, Packet, Session};

/// The input is a series of packets, each after a byte for the wait before it and a byte for its length.
pub fn bfd(mut input: &[u8]) {
    #[allow(clippy::disallowed_methods)]
    let mut now = Instant::now();
    let (mut session, mut heard) = (Session::new(1, Duration::from_millis(10)), false);
    while let [wait, len, rest @ ..] = input {
        let packet;
        (packet, input) = rest.split_at(rest.len().min(usize::from(*len)));
        now += Duration::from_millis(u64::from(*wait).pow(2));
        session.receive(packet, now);
        heard |= Packet::parse(packet).is_some();
        let sent = Vec::from_iter(std::iter::from_fn(|| session.poll(now, 0.75)).take(3));
        assert!(sent.len() <= 2, "one packet calls for an answer and a periodic packet at most");
        assert!(sent.iter().all(|own| Packet::parse(own).is_some()), "a peer would discard one of {sent:?}");
        assert!(session.next_wake(now) > now, "the timer would spin");
        assert!(heard || session.status() == LinkStatus::Unknown);
    }
    // Longer than any detection time that a packet can state.
    session.poll(now + Duration::from_micros(u32::MAX.into()) * 256, 1.0);
    assert_ne!(session.status(), LinkStatus::Up);
}
