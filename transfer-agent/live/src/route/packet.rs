//! One UDP or ICMP packet, or a fragment of one, and the little that a router does to it.

use std::net::IpAddr;

use etherparse::{
    Icmpv4Type, Icmpv6Type, IpNumber, IpSlice, PacketBuilder,
    icmpv4::{DestUnreachableHeader, TimeExceededCode},
    icmpv6,
};

use crate::nft::Direction;

// In the seventh and eighth bytes of an IPv4 header.
const DONT_FRAGMENT: u16 = 0x4000;
const MORE_FRAGMENTS: u16 = 0x2000;
const OFFSET: u16 = 0x1fff;
/// How much of a packet an ICMP error quotes. The error then fits the least MTU.
const QUOTED: usize = 548;
const HOP_LIMIT: u8 = 64;

pub(super) enum Problem {
    TooBig { mtu: u16 },
    Expired,
}

pub(super) struct Packet<'a> {
    bytes: &'a mut [u8],
    pub(super) source: IpAddr,
    pub(super) destination: IpAddr,
    /// It is an ICMP error, or may be a part of one, and so none is sent about it.
    is_unanswerable: bool,
}

impl<'a> Packet<'a> {
    /// `None` for anything that is not UDP or ICMP between two hosts, or whose length is not what it says.
    pub(super) fn parse(bytes: &'a mut [u8]) -> Option<Self> {
        let ip = IpSlice::from_slice(bytes).ok()?;
        let (source, destination, payload) = (ip.source_addr(), ip.destination_addr(), ip.payload());
        let kind = payload.payload.first();
        let is_unanswerable = match (source, payload.ip_number) {
            (_, IpNumber::UDP) => false,
            (IpAddr::V4(_), IpNumber::ICMP) => !matches!(kind, Some(0 | 8)),
            (IpAddr::V6(_), IpNumber::IPV6_ICMP) => !matches!(kind, Some(128 | 129)),
            _ => return None,
        };
        let is_host =
            |it: IpAddr| it == it.to_canonical() && !(it.is_loopback() || it.is_multicast() || it.is_unspecified());
        let is_whole = payload.payload.as_ptr_range().end == bytes.as_ptr_range().end;
        (is_whole && is_host(source) && is_host(destination)).then_some(Self {
            bytes,
            source,
            destination,
            is_unanswerable,
        })
    }

    pub(super) fn bytes(&self) -> &[u8] {
        self.bytes
    }

    pub(super) fn goes_in(&self, directions: &[Direction]) -> bool {
        let within = |nets: &[ipnet::IpNet], address: IpAddr| nets.iter().any(|net| net.contains(&address));
        directions.iter().any(|it| within(&it.from, self.source) && within(&it.to, self.destination))
    }

    fn word(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.bytes[at], self.bytes[at + 1]])
    }

    /// The kernel works out an IPv4 header's checksum again when it sends the packet.
    fn set_word(&mut self, at: usize, value: u16) {
        self.bytes[at..at + 2].copy_from_slice(&value.to_be_bytes());
    }

    /// Capturing it has set "don't fragment", which a fragment cannot have meant.
    pub(super) fn restore_flags(&mut self) {
        if self.source.is_ipv4() && self.word(6) & (MORE_FRAGMENTS | OFFSET) != 0 {
            self.set_word(6, self.word(6) & !DONT_FRAGMENT);
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.bytes[if self.source.is_ipv4() { 8 } else { 7 }] == 0
    }

    /// Sets "congestion experienced", if its sender understands that.
    pub(super) fn mark_congestion(&mut self) {
        let ecn = if self.source.is_ipv4() { 0b11 } else { 0b11 << 4 };
        if self.bytes[1] & ecn != 0 {
            self.bytes[1] |= ecn;
        }
    }

    fn may_be_fragmented(&self) -> bool {
        self.source.is_ipv4() && self.word(6) & DONT_FRAGMENT == 0
    }

    /// A raw socket would give each fragment whose id is 0 another id, and they could not be put together again.
    pub(super) fn avoid_id_zero(&mut self) {
        if self.may_be_fragmented() && self.word(4) == 0 {
            self.set_word(4, 0x8000);
        }
    }

    /// `None` if its sender has forbidden that.
    pub(super) fn fragments(&self, mtu: u16) -> Option<Vec<Vec<u8>>> {
        let (header, payload) =
            self.may_be_fragmented().then(|| self.bytes.split_at(usize::from(self.bytes[0] & 0xf) * 4))?;
        let size = usize::from(mtu).checked_sub(header.len()).map(|room| room & !7).filter(|size| *size > 0)?;
        let fragment = |(index, part): (usize, &[u8])| {
            let offset =
                Some(usize::from(self.word(6) & OFFSET) + index * size / 8).filter(|it| *it <= OFFSET.into())?;
            let more = if (index + 1) * size < payload.len() { MORE_FRAGMENTS } else { self.word(6) & MORE_FRAGMENTS };
            let mut bytes = [header, part].concat();
            bytes[2..4].copy_from_slice(&((header.len() + part.len()) as u16).to_be_bytes());
            bytes[6..8].copy_from_slice(&(more | offset as u16).to_be_bytes());
            Some(bytes)
        };
        payload.chunks(size).enumerate().map(fragment).collect()
    }

    /// The ICMP error that tells its sender, if one may be sent.
    pub(super) fn error(&self, from: IpAddr, problem: Problem) -> Option<Vec<u8>> {
        if self.is_unanswerable || (self.source.is_ipv4() && self.word(6) & OFFSET != 0) {
            return None;
        }
        let (quoted, mut error) = (&self.bytes[..self.bytes.len().min(QUOTED)], Vec::new());
        match (from, self.source) {
            (IpAddr::V4(from), IpAddr::V4(to)) => {
                let kind = match problem {
                    Problem::TooBig { mtu } => {
                        Icmpv4Type::DestinationUnreachable(DestUnreachableHeader::FragmentationNeeded {
                            next_hop_mtu: mtu,
                        })
                    }
                    Problem::Expired => Icmpv4Type::TimeExceeded(TimeExceededCode::TtlExceededInTransit),
                };
                PacketBuilder::ipv4(from.octets(), to.octets(), HOP_LIMIT)
                    .icmpv4(kind)
                    .write(&mut error, quoted)
                    .ok()?;
            }
            (IpAddr::V6(from), IpAddr::V6(to)) => {
                let kind = match problem {
                    Problem::TooBig { mtu } => Icmpv6Type::PacketTooBig { mtu: mtu.into() },
                    Problem::Expired => Icmpv6Type::TimeExceeded(icmpv6::TimeExceededCode::HopLimitExceeded),
                };
                PacketBuilder::ipv6(from.octets(), to.octets(), HOP_LIMIT)
                    .icmpv6(kind)
                    .write(&mut error, quoted)
                    .ok()?;
            }
            _ => return None,
        }
        Some(error)
    }
}

/// Whatever a host or the other agent sends, what is made of it is a packet too.
#[cfg(feature = "fuzzing")]
pub fn fuzz(input: &[u8]) {
    let mut bytes = input.to_vec();
    let Some(mut packet) = Packet::parse(&mut bytes) else { return };
    packet.restore_flags();
    packet.mark_congestion();
    packet.avoid_id_zero();
    let problem = if packet.has_expired() { Problem::Expired } else { Problem::TooBig { mtu: 68 } };
    if let Some(mut error) = packet.error(packet.destination, problem) {
        assert!(Packet::parse(&mut error).is_some_and(|it| it.is_unanswerable && it.destination == packet.source));
    }
    assert!(packet.fragments(68).into_iter().flatten().all(|fragment| fragment.len() <= 68));
}

#[cfg(test)]
mod tests {
    use super::*;

    fn udp(from: &str, to: &str) -> Vec<u8> {
        let (mut bytes, payload) = (Vec::new(), [7; 100]);
        let builder = match (from.parse().unwrap(), to.parse().unwrap()) {
            (IpAddr::V4(from), IpAddr::V4(to)) => PacketBuilder::ipv4(from.octets(), to.octets(), 9),
            (IpAddr::V6(from), IpAddr::V6(to)) => PacketBuilder::ipv6(from.octets(), to.octets(), 9),
            _ => unreachable!(),
        };
        builder.udp(1, 4791).write(&mut bytes, &payload).unwrap();
        bytes
    }

    #[test]
    fn only_whole_udp_and_icmp_between_the_route_s_hosts_passes() {
        let directions = Direction::between(&["10.1.0.0/24".parse().unwrap()], &["64.0.0.0/2".parse().unwrap()]);
        let passes = |mut bytes: Vec<u8>| Packet::parse(&mut bytes).is_some_and(|it| it.goes_in(&directions));
        let good = udp("10.1.0.2", "100.64.0.2");
        assert!(passes(good.clone()));
        let tcp = [&good[..9], &[6], &good[10..]].concat();
        let others = [
            ("10.1.1.2", "100.64.0.2"),
            ("10.1.0.2", "10.2.0.2"),
            ("10.1.0.2", "127.0.0.1"),
            ("100.64.0.2", "10.1.0.2"),
        ];
        let cut = [good[..good.len() - 1].into(), [&good[..], &[0]].concat(), Vec::new(), tcp];
        assert!(!others.map(|(from, to)| udp(from, to)).into_iter().chain(cut).any(passes));
        assert!(Packet::parse(&mut udp("fd01::2", "::ffff:10.2.0.2")).is_none());
    }

    #[test]
    fn no_error_is_sent_about_an_error() {
        for (from, to) in [("10.1.0.2", "10.2.0.2"), ("fd01::2", "fd02::2")] {
            let answer =
                |bytes: &mut [u8]| Packet::parse(bytes).and_then(|it| it.error(it.destination, Problem::Expired));
            let mut error = answer(&mut udp(from, to)).unwrap();
            assert_eq!(Packet::parse(&mut error).unwrap().destination.to_string(), from);
            assert_eq!(answer(&mut error), None);
        }
    }
}
