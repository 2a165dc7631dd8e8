//! Runs BFD sessions over a single hop (RFC 5881), with one thread for each local address.

use std::{
    collections::BTreeMap,
    io::{self, IoSliceMut},
    net::{IpAddr, SocketAddr, UdpSocket},
    os::fd::AsRawFd,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use nix::sys::socket::{ControlMessageOwned, MsgFlags, SockaddrStorage, recvmsg, setsockopt, sockopt};
use rustix::event::{PollFd, PollFlags, Timespec};
use spanlease_model::{Name, notification::LinkEvent};
use spanlease_multipath::NOTICE_LIFETIME;

use super::{
    bfd::{LinkStatus, Session},
    dispatch::Feedback,
};
use crate::config::BfdPeer;

const PORT: u16 = 3784;
/// Only a neighbour's packet can arrive with this hop limit.
const HOP_LIMIT: i32 = 255;

struct Neighbour {
    address: IpAddr,
    links: Vec<Name>,
    session: Session,
    sender: UdpSocket,
    reported: (LinkStatus, Instant),
}

pub(super) fn start(peers: &[BfdPeer], interval: Duration, feedback: &Arc<Feedback>) -> anyhow::Result<()> {
    let mut grouped: BTreeMap<IpAddr, BTreeMap<IpAddr, Vec<Name>>> = BTreeMap::new();
    for peer in peers {
        grouped.entry(peer.local).or_default().entry(peer.peer).or_default().push(peer.link.clone());
    }
    for (local, peers) in grouped {
        let failed = || format!("cannot run BFD on {}", SocketAddr::new(local, PORT));
        let listener = listener(local).with_context(failed)?;
        let mut neighbours = Vec::new();
        for (address, links) in peers {
            let session = Session::new(rand::random_range(1..=u32::MAX), interval);
            neighbours.push(Neighbour {
                address,
                links,
                session,
                sender: sender(local).with_context(failed)?,
                reported: (LinkStatus::Unknown, Instant::now()),
            });
        }
        let feedback = feedback.clone();
        thread::Builder::new().name("bfd".into()).spawn(move || serve(&listener, &mut neighbours, &feedback))?;
    }
    Ok(())
}

fn listener(local: IpAddr) -> io::Result<UdpSocket> {
    let socket = UdpSocket::bind((local, PORT))?;
    socket.set_nonblocking(true)?;
    if local.is_ipv4() {
        setsockopt(&socket, sockopt::Ipv4RecvTtl, &true)
    } else {
        setsockopt(&socket, sockopt::Ipv6RecvHopLimit, &true)
    }?;
    Ok(socket)
}

fn sender(local: IpAddr) -> io::Result<UdpSocket> {
    let ports: Vec<SocketAddr> =
        (0..64).map(|_| SocketAddr::new(local, rand::random_range(49152..=u16::MAX))).collect();
    let socket = UdpSocket::bind(ports.as_slice())?;
    socket.set_nonblocking(true)?;
    if local.is_ipv4() {
        setsockopt(&socket, sockopt::Ipv4Ttl, &HOP_LIMIT)
    } else {
        setsockopt(&socket, sockopt::Ipv6Ttl, &HOP_LIMIT)
    }?;
    Ok(socket)
}

/// The packet's length, and its sender if that is one hop away.
fn receive(listener: &UdpSocket, packet: &mut [u8]) -> io::Result<(usize, Option<IpAddr>)> {
    let (mut buffers, mut control) = ([IoSliceMut::new(packet)], [0; 64]);
    let message =
        recvmsg::<SockaddrStorage>(listener.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty())?;
    let adjacent = message
        .cmsgs()?
        .any(|it| matches!(it, ControlMessageOwned::Ipv4Ttl(HOP_LIMIT) | ControlMessageOwned::Ipv6HopLimit(HOP_LIMIT)));
    let from = message.address.and_then(|from| {
        from.as_sockaddr_in().map(|v4| v4.ip().into()).or(from.as_sockaddr_in6().map(|v6| v6.ip().into()))
    });
    Ok((message.bytes, from.filter(|_| adjacent)))
}

fn serve(listener: &UdpSocket, neighbours: &mut [Neighbour], feedback: &Feedback) {
    let mut packet = [0; 256];
    loop {
        // Read first, so that a pause of this thread does not look like the router's silence.
        for _ in 0..256 {
            let Ok((len, from)) = receive(listener, &mut packet) else { break };
            if let Some(neighbour) = neighbours.iter_mut().find(|neighbour| Some(neighbour.address) == from) {
                neighbour.session.receive(&packet[..len], Instant::now());
                neighbour.publish_status(feedback);
            }
        }
        let now = Instant::now();
        for neighbour in neighbours.iter_mut() {
            while let Some(packet) = neighbour.session.poll(now, rand::random_range(0.75..1.0)) {
                let _ = neighbour.sender.send_to(&packet, (neighbour.address, PORT));
            }
            neighbour.publish_status(feedback);
        }
        let wake = neighbours.iter().map(|neighbour| neighbour.session.next_wake(now)).min().unwrap_or(now);
        let timeout = Timespec::try_from(wake.saturating_duration_since(Instant::now())).unwrap_or_default();
        let _ = rustix::event::poll(&mut [PollFd::new(listener, PollFlags::IN)], Some(&timeout));
    }
}

impl Neighbour {
    fn publish_status(&mut self, feedback: &Feedback) {
        let (status, (reported, at)) = (self.session.status(), self.reported);
        if status == reported && (status != LinkStatus::Down || at.elapsed() < NOTICE_LIFETIME / 3) {
            return;
        }
        self.reported = (status, Instant::now());
        if status == LinkStatus::Down || reported == LinkStatus::Down {
            for link in &self.links {
                feedback.publish(link, if status == LinkStatus::Down { LinkEvent::Down } else { LinkEvent::Up });
            }
        }
        if status != reported {
            tracing::info!("BFD with {} is {status:?}", self.address);
        }
    }
}
