//! Members on real sessions over loopback, with the broker's part played by hand.

use std::{net::SocketAddr, time::Duration};

use bytes::Bytes;
use rand::{Rng, SeedableRng, rngs::StdRng};
use spanlease_model::Rate;
use spanlease_multipath::{Credentials, PathSpec, Session, SessionConfig};
use spanlease_protocol::grant::{HopTerms, Side};
use tokio::{task::JoinHandle, time::timeout};
use uuid::Uuid;

use crate::{
    Hop, Nodes, Parcel, Tunnel, TunnelReader,
    framing::encode,
    outbox::Outbox,
    parcel::{Key, Slot, Ticket},
};

const TRANSFER: Uuid = Uuid::from_u128(1);
const ALL: (u16, u16) = (0, u16::MAX);
const MIB: usize = 1 << 20;
const PATIENCE: Duration = Duration::from_secs(60);

/// Member 0 is the source, and each other one's branch has its number.
struct Members(Vec<Nodes>);

struct Link {
    sessions: [Session; 2],
    hops: Vec<Hop>,
}

fn branch(member: usize) -> Uuid {
    Uuid::from_u128(100 + member as u128)
}

fn terms(behind: &[usize], colours: (u16, u16)) -> HopTerms {
    HopTerms {
        transfer: TRANSFER,
        branches: behind.iter().copied().map(branch).collect(),
        colours: vec![colours],
        late_colours: vec![colours],
        window_bytes: 2 << 20,
        cache_bytes: 8 << 20,
        ..HopTerms::default()
    }
}

async fn sessions() -> [Session; 2] {
    let keys = [(); 2].map(|()| Credentials::new(rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).unwrap()));
    let ([b, c], id) = ([rand::random_range(16..250), rand::random()], Uuid::new_v4());
    let addresses = [1, 2].map(|host| SocketAddr::from(([127, b, c, host], 4700)));
    let sessions =
        [0, 1].map(|own| Session::start(&keys[own], keys[1 - own].pin, "test", SessionConfig::default()).unwrap());
    for (own, session) in sessions.iter().enumerate() {
        let path = PathSpec {
            id,
            links: Vec::new(),
            local: addresses[own],
            remote: addresses[1 - own],
            dscp: 0,
            rtt: Duration::from_millis(1),
            shared: false,
            by_port: false,
            udp_only: false,
            allocated: true,
            backup: false,
            send_rate: Rate::mbit(1000),
            receive_rate: Rate::mbit(1000),
            largest_datagram: 1400,
        };
        session.set_paths(vec![path]).await;
    }
    sessions
}

impl Members {
    fn new(count: usize) -> Self {
        Self((0..count).map(|_| Nodes::new(256 << 20)).collect())
    }

    async fn link(&self, [parent, child]: [usize; 2], terms: HopTerms) -> Link {
        let sessions = sessions().await;
        let ends = [(parent, Side::Source), (child, Side::Destination)].into_iter().zip(&sessions);
        let hops = ends.map(|((member, side), session)| Hop::start(&self.0[member], session, side, &terms)).collect();
        Link { sessions, hops }
    }

    fn end(&self, member: usize, side: Side) -> Tunnel {
        Tunnel::start(&self.0[if side == Side::Source { 0 } else { member }], TRANSFER, (branch(member), 1), side)
    }

    /// Each 100 kB of the data is a parcel, and a few bytes through the tunnel.
    fn send(&self, member: usize, data: &Bytes) -> (JoinHandle<Tunnel>, TunnelReader) {
        let (source, data) = (self.end(member, Side::Source), data.clone());
        let sending = tokio::spawn(async move {
            let writer = source.writer(2);
            for (rank, chunk) in (0..).zip(data.chunks(100_000)) {
                writer.write(data.slice_ref(&chunk[..10])).await.unwrap();
                writer.write_parcel(&Parcel::new(data.slice_ref(&chunk[10..])), rank).await.unwrap();
            }
            writer.finish();
            source
        });
        (sending, self.end(member, Side::Destination).reader(2))
    }
}

impl Link {
    /// In multiples of the data.
    async fn carried(&self, data: &Bytes) -> f64 {
        self.sessions[1].refresh_status().await;
        self.sessions[1].status().borrow().paths[0].delivered_bytes as f64 / data.len() as f64
    }

    async fn cut(self) {
        drop(self.hops);
        for session in self.sessions {
            session.stop().await.unwrap();
        }
    }
}

fn data(len: usize) -> Bytes {
    let mut bytes = vec![0; len];
    StdRng::seed_from_u64(1).fill(&mut bytes[..]);
    bytes.into()
}

async fn read(reader: &mut TunnelReader, into: &mut Vec<u8>, len: usize) {
    while into.len() < len {
        into.extend_from_slice(&timeout(PATIENCE, reader.read()).await.unwrap().unwrap().unwrap());
    }
}

/// They take turns, so that none falls behind.
async fn read_in_step(readers: &mut [(TunnelReader, Vec<u8>)], len: usize) {
    for goal in (0..len + MIB).step_by(MIB) {
        for (reader, got) in readers.iter_mut() {
            read(reader, got, goal.min(len)).await;
        }
    }
}

#[tokio::test]
async fn a_parcel_crosses_each_hop_once_on_the_tree_of_its_colour() {
    let (members, data, (first, rest)) = (Members::new(3), data(16 * MIB), ((0, 0x3fff), (0x4000, u16::MAX)));
    let links = [
        members.link([0, 1], terms(&[1, 2], first)).await,
        members.link([1, 2], terms(&[2], first)).await,
        members.link([0, 2], terms(&[], rest)).await,
        members.link([2, 1], terms(&[], rest)).await,
    ];
    let [(_one, one), (_two, two)] = [1, 2].map(|member| members.send(member, &data));
    let mut readers = [(one, Vec::new()), (two, Vec::new())];
    read_in_step(&mut readers, data.len()).await;
    for (reader, got) in &mut readers {
        assert!(*got == data && reader.read().await.unwrap().is_none());
    }
    for (link, part) in links.iter().zip([0.25, 0.25, 0.75, 0.75]) {
        let carried = link.carried(&data).await;
        assert!((carried - part).abs() < 0.02, "{carried} and not {part}");
    }
}

#[tokio::test]
async fn a_relay_that_reads_nothing_holds_nobody_back_and_catches_up() {
    let (members, data) = (Members::new(3), data(24 * MIB));
    let links = [members.link([0, 1], terms(&[1, 2], ALL)).await, members.link([1, 2], terms(&[2], ALL)).await];
    let [(_one, mut one), (_two, mut two)] = [1, 2].map(|member| members.send(member, &data));
    let (mut first, mut second) = (Vec::new(), Vec::new());
    read(&mut two, &mut second, data.len()).await;
    assert!(links[0].carried(&data).await < 1.02);
    read(&mut one, &mut first, data.len()).await;
    assert!(first == data && second == data);
    assert!(links[0].carried(&data).await > 1.5, "more has been kept than the cache may hold");
}

#[tokio::test]
async fn a_tunnel_goes_on_through_every_change_of_its_relay() {
    let (members, data) = (Members::new(4), data(12 * MIB));
    let ((_sending, mut reader), mut got) = (members.send(3, &data), Vec::new());
    for round in 1..=6 {
        let relay = 1 + round % 2;
        let links =
            [members.link([0, relay], terms(&[3], ALL)).await, members.link([relay, 3], terms(&[3], ALL)).await];
        read(&mut reader, &mut got, round * 2 * MIB).await;
        for link in links {
            link.cut().await;
        }
    }
    assert!(got == data);
}

#[tokio::test]
async fn a_child_reaches_only_the_tunnels_that_its_hop_lists() {
    let (members, data) = (Members::new(3), data(MIB));
    let link = members.link([0, 1], terms(&[1], ALL)).await;
    let other = members.end(2, Side::Source);
    other.writer(2).write(data.slice(..100)).await.unwrap();
    // Its own agent claims more than the parent was told.
    link.hops[1].set_terms(&terms(&[1, 2], ALL));
    let mut stolen = Tunnel::start(&members.0[1], TRANSFER, (branch(2), 1), Side::Destination).reader(2);
    let (_sending, mut own) = members.send(1, &data);
    read(&mut own, &mut Vec::new(), data.len()).await;
    assert!(!stolen.has_more());
    link.hops[0].set_terms(&terms(&[1, 2], ALL));
    read(&mut stolen, &mut Vec::new(), 100).await;
}

#[tokio::test]
async fn an_end_that_has_restarted_is_not_taken_for_the_old_one() {
    let members = Members::new(2);
    let _link = members.link([0, 1], terms(&[1], ALL)).await;
    let (source, destination) = (members.end(1, Side::Source), members.end(1, Side::Destination));
    destination.writer(0).write("old".into()).await.unwrap();
    read(&mut source.reader(0), &mut Vec::new(), 3).await;
    drop(destination);
    let destination = members.end(1, Side::Destination);
    for word in ["new", "newer"] {
        destination.writer(0).write(word.into()).await.unwrap();
    }
    let error = timeout(PATIENCE, source.reader(0).read()).await.unwrap().unwrap_err();
    assert_eq!(error.to_string(), "the other agent has restarted");
}

#[tokio::test]
async fn a_parcel_that_does_not_give_its_hash_ends_the_hop() {
    let (members, [parent, child], data) = (Members::new(2), sessions().await, data(4096));
    let hop = Hop::start(&members.0[1], &child, Side::Destination, &terms(&[1], ALL));
    let key = Key { id: Parcel::new(data.clone()).id, colour: 0, len: 4096 };
    let slot = members.0[1].of(TRANSFER).want(Ticket { key, is_late: false, rank: 0 }, None);
    let writer = parent.first_channel().writer(0, false).unwrap();
    writer.write([encode(&key).unwrap(), data.slice(1..), "!".into()].concat().into()).await.unwrap();
    let mut status = child.status();
    while hop.failure().is_none() {
        timeout(PATIENCE, status.changed()).await.unwrap().unwrap();
    }
    assert_eq!(hop.failure().unwrap(), "the peer sent a parcel that does not give its hash");
    assert!(!slot.bytes.initialized());
}

#[test]
fn late_parcels_get_their_part_of_a_hop_and_no_more() {
    for percent in [0, 30, 100] {
        let outbox = Outbox::default();
        for number in 0..200u8 {
            let key = Key { id: [number; 16], colour: 0, len: 2000 };
            outbox.add(Ticket { key, is_late: number % 2 == 1, rank: (200 - number).into() }).unwrap();
        }
        while let Some(ticket) = outbox.next_to_get(u64::MAX, &HopTerms::default()) {
            let slot = Slot::new(ticket);
            slot.bytes.set(Bytes::new()).unwrap();
            outbox.hold(slot);
        }
        let sent = Vec::from_iter((0..100).map(|_| outbox.next_to_send(percent).unwrap().0.id[0]));
        let (late, current): (Vec<u8>, Vec<u8>) = sent.into_iter().partition(|number| number % 2 == 1);
        assert!(late.len().abs_diff(percent.into()) <= 1, "{} of 100 at {percent}%", late.len());
        assert!(late.is_sorted_by(|a, b| a > b) && current.is_sorted_by(|a, b| a > b));
    }
}

#[test]
fn parcels_of_one_tree_that_do_not_arrive_leave_room_for_those_of_another() {
    let (outbox, terms) =
        (Outbox::default(), HopTerms { colours: vec![(0, 0x7fff), (0x8000, u16::MAX)], ..HopTerms::default() });
    for number in 0..200u8 {
        let key = Key { id: [number; 16], colour: if number < 100 { 0 } else { 0x9000 }, len: 100_000 };
        outbox.add(Ticket { key, is_late: false, rank: 0 }).unwrap();
    }
    let got = Vec::from_iter(std::iter::from_fn(|| {
        outbox.next_to_get(2_000_000, &terms).inspect(|it| outbox.hold(Slot::new(*it)))
    }));
    let numbers = Vec::from_iter(got.iter().map(|ticket| ticket.key.id[0]));
    assert_eq!(numbers, Vec::from_iter((0..10).chain(100..105)));
}
