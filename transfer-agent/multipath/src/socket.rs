//! UDP sockets for lanes: large buffers, segmentation offload, ECN and DSCP.

use std::{
    io::{self, IoSliceMut},
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    os::fd::{AsFd, BorrowedFd},
    sync::Arc,
};

use quinn_proto::Transmit;
use quinn_udp::{EcnCodepoint, RecvMeta, UdpSocketState};
use socket2::{Domain, Socket, Type};

use crate::path_spec::PathSpec;

/// The buffer that is asked for, each way. The kernel may give less.
const BUFFER: usize = 32 << 20;

/// Clones share the socket.
#[derive(Clone)]
pub(crate) struct LaneSocket {
    socket: Arc<UdpSocket>,
    state: Arc<UdpSocketState>,
    dscp: u8,
}

fn unspecified(like: IpAddr) -> IpAddr {
    if like.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() }
}

/// Behind NAT, the address in the grant is the router's, and any of the host's own will do.
pub(crate) fn bindable(local: SocketAddr) -> SocketAddr {
    match UdpSocket::bind((local.ip(), 0)) {
        Err(error) if error.kind() == io::ErrorKind::AddrNotAvailable => (unspecified(local.ip()), local.port()).into(),
        _ => local,
    }
}

fn buffered(domain: Domain) -> io::Result<Socket> {
    let socket = Socket::new(domain, Type::DGRAM, None)?;
    let _ = socket.set_recv_buffer_size(BUFFER);
    let _ = socket.set_send_buffer_size(BUFFER);
    // With CAP_NET_ADMIN the system's ceiling does not apply.
    let _ = rustix::net::sockopt::set_socket_recv_buffer_size_force(&socket, BUFFER);
    let _ = rustix::net::sockopt::set_socket_send_buffer_size_force(&socket, BUFFER);
    Ok(socket)
}

/// The firewall mark of what no route of this agent's may capture.
pub const UNROUTED: u32 = 0x5350_4c00;

pub fn keep_unrouted(socket: &socket2::Socket) {
    // Without the privilege for this, there can be no route either.
    let _ = socket.set_mark(UNROUTED);
}

/// The receive and send buffers that a lane gets on this host.
pub fn buffer_sizes() -> io::Result<(usize, usize)> {
    let socket = buffered(Domain::IPV4)?;
    // Linux reports twice what was set, the other half being its own bookkeeping.
    Ok((socket.recv_buffer_size()? / 2, socket.send_buffer_size()? / 2))
}

/// The largest UDP payload that this host's route to `remote` takes. Nothing is sent.
pub fn largest_datagram(remote: SocketAddr) -> u16 {
    let mtu = route_mtu(remote).unwrap_or(1500);
    mtu.saturating_sub(if remote.is_ipv4() { 28 } else { 48 }).min(PathSpec::LARGEST_DATAGRAM.into()) as u16
}

fn route_mtu(remote: SocketAddr) -> io::Result<u32> {
    let probe = UdpSocket::bind((unspecified(remote.ip()), 0))?;
    probe.connect(remote)?;
    Ok(if remote.is_ipv4() { rustix::net::sockopt::ip_mtu(&probe)? } else { rustix::net::sockopt::ipv6_mtu(&probe)? })
}

impl LaneSocket {
    pub(crate) fn bind(local: SocketAddr, dscp: u8) -> io::Result<Self> {
        let socket = buffered(Domain::for_address(local))?;
        socket.bind(&bindable(local).into())?;
        Self::new(socket, dscp)
    }

    fn new(socket: Socket, dscp: u8) -> io::Result<Self> {
        Ok(Self { state: UdpSocketState::new((&socket).into())?.into(), socket: Arc::new(socket.into()), dscp })
    }

    pub(crate) fn dscp(&self) -> u8 {
        self.dscp
    }

    pub(crate) fn with_dscp(self, dscp: u8) -> Self {
        Self { dscp, ..self }
    }

    /// On a port that this agent listens on already, and has opened for the moment. With a `remote`, the kernel prefers
    /// it for what comes from there.
    pub(crate) fn bind_beside(local: SocketAddr, remote: Option<SocketAddr>) -> io::Result<Self> {
        let socket = buffered(Domain::for_address(local))?;
        socket.set_reuse_address(true)?;
        socket.bind(&local.into())?;
        // Only a listener's refusal is needed to keep other programs off the port.
        remote.map_or_else(|| socket.set_reuse_address(false), |remote| socket.connect(&remote.into()))?;
        Self::new(socket, 0)
    }

    pub(crate) fn receive(&self, buffers: &mut [IoSliceMut<'_>], metas: &mut [RecvMeta]) -> io::Result<usize> {
        self.state.recv((&*self.socket).into(), buffers, metas)
    }

    /// A datagram that cannot be sent is simply lost, which QUIC and the rate control then notice.
    pub(crate) fn send(&self, transmit: &Transmit, contents: &[u8]) {
        let whole = quinn_udp::Transmit {
            destination: transmit.destination,
            ecn: transmit.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8)),
            contents,
            segment_size: transmit.segment_size,
            src_ip: transmit.src_ip,
        };
        let offload = self.state.max_gso_segments() > 1;
        match transmit.segment_size {
            Some(size)
                if !offload
                    || self.send_batch(&whole).is_err_and(|error| error.kind() != io::ErrorKind::WouldBlock) =>
            {
                for contents in contents.chunks(size) {
                    let _ = self.send_batch(&quinn_udp::Transmit { contents, segment_size: None, ..whole });
                }
            }
            Some(_) => {}
            None => drop(self.send_batch(&whole)),
        }
    }

    fn send_batch(&self, transmit: &quinn_udp::Transmit<'_>) -> io::Result<()> {
        if self.dscp != 0 {
            return self.send_marked(transmit);
        }
        self.state.try_send((&*self.socket).into(), transmit)
    }

    /// quinn-udp writes the whole traffic class byte with only the ECN bits set, which clears the DSCP.
    fn send_marked(&self, transmit: &quinn_udp::Transmit<'_>) -> io::Result<()> {
        use std::os::fd::AsRawFd;

        use nix::sys::socket::{ControlMessage, MsgFlags, SockaddrStorage, sendmsg};

        let class = self.dscp << 2 | transmit.ecn.map_or(0, |ecn| ecn as u8);
        let wide = i32::from(class);
        let segment = transmit.segment_size.map(|size| size as u16);
        let mut control = vec![if transmit.destination.is_ipv4() {
            ControlMessage::Ipv4Tos(&class)
        } else {
            ControlMessage::Ipv6TClass(&wide)
        }];
        control.extend(segment.as_ref().map(ControlMessage::UdpGsoSegments));
        let to = SockaddrStorage::from(transmit.destination);
        sendmsg(
            self.socket.as_raw_fd(),
            &[io::IoSlice::new(transmit.contents)],
            &control,
            MsgFlags::empty(),
            Some(&to),
        )?;
        Ok(())
    }
}

impl AsFd for LaneSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::AsRawFd;

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg};

    use super::*;

    #[test]
    fn every_packet_of_a_batch_carries_the_dscp_and_the_ecn_bits() {
        let receiver = UdpSocket::bind("127.0.0.1:0").unwrap();
        socket2::SockRef::from(&receiver).set_recv_tos_v4(true).unwrap();
        let sender = LaneSocket::bind("127.0.0.1:0".parse().unwrap(), 26).unwrap();
        let ecn = Some(quinn_proto::EcnCodepoint::Ect0);
        sender.send(
            &Transmit {
                destination: receiver.local_addr().unwrap(),
                ecn,
                size: 200,
                segment_size: Some(100),
                src_ip: None,
            },
            &[7; 200],
        );
        for _ in 0..2 {
            let (mut data, mut control) = ([0; 300], [0; 64]);
            let mut buffers = [IoSliceMut::new(&mut data)];
            let message =
                recvmsg::<()>(receiver.as_raw_fd(), &mut buffers, Some(&mut control), MsgFlags::empty()).unwrap();
            assert_eq!(message.bytes, 100);
            assert_eq!(message.cmsgs().unwrap().next(), Some(ControlMessageOwned::Ipv4Tos(26 << 2 | 2)));
        }
    }
}
