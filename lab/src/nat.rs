//! Attaches hosts on loopback by holding their outside addresses, as a one-to-one NAT does.

use std::{
    io::{self, IoSliceMut},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::fd::{AsFd, BorrowedFd},
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use bytes::Bytes;
use quinn_udp::{EcnCodepoint, RecvMeta, Transmit, UdpSocketState};
use spanlease_model::Name;

use crate::{Burst, Gateway, Wan, forwarder::HostInterface};

/// How long the mapping of a port that a host sent from outlives its traffic.
const MAPPING_TIMEOUT: Duration = Duration::from_secs(10);

struct Port {
    outside: SocketAddr,
    socket: UdpSocket,
    state: UdpSocketState,
    /// `None` for a listening port, which is always mapped.
    last_used: Option<Instant>,
}

impl Port {
    fn bind(outside: SocketAddr, last_used: Option<Instant>) -> io::Result<Self> {
        let socket = UdpSocket::bind(outside)?;
        let state = UdpSocketState::new((&socket).into())?;
        state.set_recv_buffer_size((&socket).into(), 8 << 20)?;
        Ok(Self { outside, socket, state, last_used })
    }
}

pub(crate) struct Nat {
    gateways: Vec<Gateway>,
    ports: Vec<Port>,
    notification_socket: UdpSocket,
}

impl Nat {
    pub(crate) fn bind(gateways: Vec<Gateway>) -> anyhow::Result<Self> {
        let mut ports = Vec::new();
        for gateway in &gateways {
            ensure!(
                gateway.inside.is_loopback() && gateway.outside.is_loopback(),
                "the lab's gateways must be on loopback"
            );
            for port in gateway.first_port..=gateway.last_port {
                let outside = SocketAddr::new(gateway.outside, port);
                ports.push(Port::bind(outside, None).with_context(|| format!("cannot bind UDP {outside}"))?);
            }
        }
        Ok(Self { gateways, ports, notification_socket: UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))? })
    }
}

impl HostInterface for Nat {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ports.iter().map(|port| port.socket.as_fd()).collect()
    }

    fn read(&mut self, index: usize, buffer: &mut [u8], wan: &mut Wan) -> io::Result<()> {
        let (port, mut metas) = (&self.ports[index], [RecvMeta::default()]);
        port.state.recv((&port.socket).into(), &mut [IoSliceMut::new(buffer)], &mut metas)?;
        let [meta] = metas;
        let sender = self.gateways.iter().find(|gateway| gateway.inside == meta.addr.ip());
        let receiver = self.gateways.iter().find(|gateway| gateway.outside == port.outside.ip());
        if let (Some(sender), Some(receiver)) = (sender, receiver) {
            let from = SocketAddr::new(sender.outside, meta.addr.port());
            if let Some(route) =
                wan.steered(from, port.outside).or_else(|| wan.default_route(&sender.site, &receiver.site))
            {
                let payload = Bytes::copy_from_slice(&buffer[..meta.len]);
                wan.inject(
                    Instant::now(),
                    route,
                    Burst::udp(from, port.outside, payload, meta.stride, meta.ecn.map_or(0, |ecn| ecn as u8)),
                );
            }
        }
        Ok(())
    }

    fn deliver(&mut self, burst: &Burst, _: Option<(usize, usize)>) {
        let now = Instant::now();
        if !self.ports.iter().any(|port| port.outside == burst.from) {
            self.ports.retain(|port| port.last_used.is_none_or(|at| now < at + MAPPING_TIMEOUT));
            self.ports.extend(Port::bind(burst.from, Some(now)));
        }
        let port = self.ports.iter_mut().find(|port| port.outside == burst.from);
        let (Some(port), Some(receiver)) =
            (port, self.gateways.iter().find(|gateway| gateway.outside == burst.to.ip()))
        else {
            return;
        };
        port.last_used = port.last_used.map(|_| now);
        let transmit = Transmit {
            destination: SocketAddr::new(receiver.inside, burst.to.port()),
            ecn: EcnCodepoint::from_bits(burst.ecn),
            contents: &burst.payload,
            segment_size: (burst.payload.len() > burst.segment).then_some(burst.segment),
            src_ip: None,
        };
        let _ = port.state.send((&port.socket).into(), &transmit);
    }

    fn notification_socket(&self, _: &Name) -> Option<&UdpSocket> {
        Some(&self.notification_socket)
    }
}
