//! Sends packets to the hosts behind this gateway, as they are, through raw sockets.

use std::{
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
};

use rustix::{io::Errno, net::sockopt};
use socket2::{Domain, Protocol, Socket, Type};
use spanlease_multipath::keep_unrouted;
use tokio::io::{Interest, unix::AsyncFd};

use super::packet::Packet;
use crate::nft::Direction;

/// `IPPROTO_RAW`: the packets bring their own headers, and the socket receives nothing.
const WHOLE_PACKETS: i32 = 255;

/// Connecting it sends nothing, but has the kernel look the route up.
fn route_to(host: IpAddr) -> io::Result<UdpSocket> {
    let any = if host.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
    let socket = UdpSocket::bind((any, 0))?;
    socket.connect((host, 9)).map(|()| socket)
}

/// This gateway's address, as the host sees it.
pub(super) fn address_toward(host: IpAddr) -> io::Result<IpAddr> {
    Ok(route_to(host)?.local_addr()?.ip())
}

fn mtu_toward(host: IpAddr) -> io::Result<u16> {
    let socket = route_to(host)?;
    let mtu = if host.is_ipv4() { sockopt::ip_mtu(socket) } else { sockopt::ipv6_mtu(socket) }?;
    Ok(mtu.try_into().unwrap_or(u16::MAX))
}

pub(super) enum Delivery {
    Sent,
    TooBig { mtu: u16 },
}

/// For IPv6 and for IPv4.
pub(super) struct Injector([Option<AsyncFd<Socket>>; 2]);

impl Injector {
    #[allow(unsafe_code)]
    pub(super) fn open(directions: &[Direction]) -> io::Result<Self> {
        let mut sockets = [None, None];
        for is_ipv4 in directions.iter().map(Direction::is_ipv4) {
            let domain = if is_ipv4 { Domain::IPV4 } else { Domain::IPV6 };
            let socket = Socket::new(domain, Type::RAW.nonblocking(), Some(Protocol::from(WHOLE_PACKETS)))
                .map_err(|error| io::Error::new(error.kind(), format!("cannot open a raw socket: {error}")))?;
            keep_unrouted(&socket);
            // Packets that wait for a host that does not answer ARP or NDP count against it.
            sockopt::set_socket_send_buffer_size_force(&socket, 16 << 20).ok();
            // SAFETY: the socket owns its descriptor, and keeps it until it is dropped.
            sockets[usize::from(is_ipv4)] =
                Some(unsafe { AsyncFd::register_with_interest(socket, Interest::WRITABLE) }?);
        }
        Ok(Self(sockets))
    }

    pub(super) async fn send(&self, bytes: &[u8], host: IpAddr) -> io::Result<()> {
        let socket = self.0[usize::from(host.is_ipv4())].as_ref().ok_or(io::ErrorKind::Unsupported)?;
        let address = SocketAddr::new(host, 0).into();
        socket.async_io(Interest::WRITABLE, |socket| socket.send_to(bytes, &address)).await.map(drop)
    }

    /// In fragments, if it has to be and may be.
    pub(super) async fn deliver(&self, packet: &mut Packet<'_>) -> io::Result<Delivery> {
        packet.avoid_id_zero();
        match self.send(packet.bytes(), packet.destination).await {
            Err(error) if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) => {
                let mtu = mtu_toward(packet.destination)?;
                let Some(fragments) = packet.fragments(mtu) else { return Ok(Delivery::TooBig { mtu }) };
                for fragment in fragments {
                    self.send(&fragment, packet.destination).await?;
                }
                Ok(Delivery::Sent)
            }
            sent => sent.map(|()| Delivery::Sent),
        }
    }
}
