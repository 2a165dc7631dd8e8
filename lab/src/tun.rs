//! Attaches network namespaces by TUN devices, so that any IPv4 program can use the lab's links.
//!
//! Segmentation offload stays on, which is what makes gigabit links cheap. A lost packet splits its burst, and the
//! headers of each part are then rewritten.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, IoSlice, Read, Write},
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd},
        unix::fs::OpenOptionsExt,
    },
    thread,
    time::Instant,
};

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use nix::{libc, sched::CloneFlags};
use spanlease_model::{
    Name,
    topology::{Hop, Topology},
};

use crate::{Burst, Wan, forwarder::HostInterface};

/// The length of `virtio_net_hdr`, which precedes each packet.
const VIRTIO: usize = 10;
const TCP: u8 = 6;
const UDP: u8 = 17;

pub(crate) struct Devices {
    /// Two for each link, in the order of its `between`, each with the hop that starts there.
    ends: Vec<(File, Hop)>,
    notification_sockets: BTreeMap<Name, UdpSocket>,
}

/// Runs `job` on a thread that has entered the namespace. What it opens stays there.
fn in_namespace<T: Send>(namespace: &str, job: impl FnOnce() -> io::Result<T> + Send) -> anyhow::Result<T> {
    let entered = || {
        nix::sched::setns(File::open(format!("/run/netns/{namespace}"))?, CloneFlags::CLONE_NEWNET)?;
        job()
    };
    let result = thread::scope(|scope| scope.spawn(entered).join()).map_err(|_| anyhow!("a thread panicked"))?;
    result.with_context(|| format!("in network namespace {namespace}"))
}

#[allow(unsafe_code)]
fn open_device(name: &Name) -> io::Result<File> {
    let device = File::options().read(true).write(true).custom_flags(libc::O_NONBLOCK).open("/dev/net/tun")?;
    let mut request = [0u8; size_of::<libc::ifreq>()];
    request[..name.as_str().len()].copy_from_slice(name.as_str().as_bytes());
    let flags = (libc::IFF_TUN | libc::IFF_NO_PI | libc::IFF_VNET_HDR) as i16;
    request[libc::IFNAMSIZ..][..2].copy_from_slice(&flags.to_ne_bytes());
    let offloads = libc::TUN_F_CSUM | libc::TUN_F_TSO4 | libc::TUN_F_USO4 | libc::TUN_F_USO6;
    // SAFETY: the first call reads and writes one `ifreq`, which `request` is as long as. The second takes an integer.
    let failed = unsafe {
        libc::ioctl(device.as_raw_fd(), libc::TUNSETIFF, request.as_mut_ptr()) != 0
            || libc::ioctl(device.as_raw_fd(), libc::TUNSETOFFLOAD, libc::c_ulong::from(offloads)) != 0
    };
    if failed { Err(io::Error::last_os_error()) } else { Ok(device) }
}

impl Devices {
    pub(crate) fn create(topology: &Topology, sites: &BTreeMap<Name, String>) -> anyhow::Result<Self> {
        let mut ends = Vec::new();
        for hop in topology.links.iter().flat_map(|link| link.hops()) {
            ensure!(hop.link.as_str().len() < libc::IFNAMSIZ, "{} is too long for a device name", hop.link);
            let namespace = sites.get(&hop.from).with_context(|| format!("site {} has no namespace", hop.from))?;
            ends.push((in_namespace(namespace, || open_device(&hop.link))?, hop));
        }
        let notification_socket = |(site, namespace): (&Name, &String)| {
            Ok((site.clone(), in_namespace(namespace, || UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)))?))
        };
        Ok(Self { ends, notification_sockets: sites.iter().map(notification_socket).collect::<anyhow::Result<_>>()? })
    }
}

fn word(bytes: &[u8], at: usize) -> u16 {
    u16::from_be_bytes([bytes[at], bytes[at + 1]])
}

fn set_word(bytes: &mut [u8], at: usize, value: u16) {
    bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
}

/// The Internet checksum's sum, not yet inverted.
fn sum(bytes: &[u8], start: u32) -> u16 {
    let total = (0..bytes.len()).step_by(2).fold(start, |total, at| total + u32::from(word(bytes, at)));
    let folded = (total & 0xffff) + (total >> 16);
    (folded + (folded >> 16)) as u16
}

fn parse(frame: &[u8]) -> Option<Burst> {
    let (virtio, ip) = frame.split_at_checked(VIRTIO)?;
    let ip_len = usize::from(ip.first().filter(|first| *first >> 4 == 4)? & 15) * 4;
    let transport = ip.get(ip_len.max(20)..)?;
    let transport_len = match ip[9] {
        TCP => usize::from(transport.get(12)? >> 4) * 4,
        UDP => 8,
        _ => 0,
    };
    let overhead = ip_len + transport_len;
    let frame = Bytes::copy_from_slice(frame.get(..VIRTIO + overhead).map(|_| frame)?);
    let socket = |address: usize, port: usize| {
        let port = if transport_len == 0 { 0 } else { word(transport, port) };
        SocketAddr::from(([ip[address], ip[address + 1], ip[address + 2], ip[address + 3]], port))
    };
    let payload = frame.slice(VIRTIO + overhead..);
    let segment = if virtio[1] == 0 { payload.len() } else { u16::from_ne_bytes([virtio[4], virtio[5]]).into() };
    Some(Burst {
        overhead,
        template: frame.slice(..VIRTIO + overhead),
        ..Burst::udp(socket(12, 0), socket(16, 2), payload, segment, ip[1] & 3)
    })
}

/// The headers for what is left of a burst.
fn headers(burst: &Burst) -> Vec<u8> {
    let mut headers = burst.template.to_vec();
    let (virtio, packet) = headers.split_at_mut(VIRTIO);
    let (ip, transport) = packet.split_at_mut(usize::from(packet[0] & 15) * 4);
    let ((offset, whole), len) = (burst.part, burst.payload.len());
    if len < whole {
        let transport_len = (transport.len() + len) as u16;
        set_word(ip, 2, (burst.overhead + len) as u16);
        if ip[9] == TCP {
            let sequence =
                (u32::from(word(transport, 4)) << 16 | u32::from(word(transport, 6))).wrapping_add(offset as u32);
            transport[4..8].copy_from_slice(&sequence.to_be_bytes());
            if offset + len < whole {
                const FIN_AND_PUSH: u8 = 0x09;
                transport[13] &= !FIN_AND_PUSH;
            }
        } else {
            set_word(transport, 4, transport_len);
        }
        // With checksum offload, the field holds the sum of the pseudo-header alone.
        set_word(
            transport,
            if ip[9] == TCP { 16 } else { 6 },
            sum(&ip[12..20], u32::from(ip[9]) + u32::from(transport_len)),
        );
        if len <= burst.segment {
            virtio[1] = 0;
            virtio[4..6].fill(0);
        }
    }
    ip[1] = ip[1] & !3 | burst.ecn;
    set_word(ip, 10, 0);
    set_word(ip, 10, !sum(ip, 0));
    headers
}

impl HostInterface for Devices {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>> {
        self.ends.iter().map(|(device, _)| device.as_fd()).collect()
    }

    fn read(&mut self, index: usize, buffer: &mut [u8], wan: &mut Wan) -> io::Result<()> {
        let (device, hop) = &mut self.ends[index];
        let len = device.read(buffer)?;
        if let Some(burst) = parse(&buffer[..len])
            && let Some(route) = wan.steered(burst.from, burst.to).or_else(|| wan.route(std::slice::from_ref(hop)))
        {
            wan.inject(Instant::now(), route, burst);
        }
        Ok(())
    }

    fn deliver(&mut self, burst: &Burst, last_hop: Option<(usize, usize)>) {
        if let Some((link, way)) = last_hop {
            let _ = self.ends[2 * link + 1 - way]
                .0
                .write_vectored(&[IoSlice::new(&headers(burst)), IoSlice::new(&burst.payload)]);
        }
    }

    fn notification_socket(&self, site: &Name) -> Option<&UdpSocket> {
        self.notification_sockets.get(site)
    }
}
