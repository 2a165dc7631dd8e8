//! How a packet or a connection says which path or session it is for, so that they can share a port.
//!
//! None of this is secret or trusted. It only picks the session whose keys the handshake must then match.

use std::time::Duration;

use quinn_proto::{ConnectionId, ConnectionIdGenerator};
use uuid::Uuid;

/// A session has a few dozen connections at most, and each byte here is paid on every packet.
const SESSION_ID_LEN: usize = 4;
const FIRST_ID_LEN: usize = 16;
const LONG_HEADER: u8 = 0x80;
const SERVER_NAME_END: &str = ".spanlease.invalid";

/// Both ends know it from the grant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct PathTag(u64);

/// One end's own, among its agent's sessions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct SessionTag(pub(crate) u16);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressee {
    Path(PathTag),
    Session(SessionTag),
}

impl PathTag {
    pub(crate) fn of(allocation: Uuid) -> Self {
        let (time, random) = allocation.as_u64_pair();
        Self(time ^ random)
    }

    /// The connection id that a QUIC lane dials, until the peer has chosen one.
    pub(crate) fn first_connection_id(self) -> ConnectionId {
        ConnectionId::new([self.0, rand::random()].map(u64::to_be_bytes).as_flattened())
    }

    /// The name that a TCP lane asks for in TLS.
    pub(crate) fn server_name(self) -> String {
        format!("{:016x}{SERVER_NAME_END}", self.0)
    }
}

impl ConnectionIdGenerator for SessionTag {
    fn generate_cid(&mut self) -> ConnectionId {
        ConnectionId::new([self.0, rand::random()].map(u16::to_be_bytes).as_flattened())
    }

    fn cid_len(&self) -> usize {
        SESSION_ID_LEN
    }

    fn cid_lifetime(&self) -> Option<Duration> {
        None
    }
}

impl Addressee {
    /// Reads only what RFC 8999 fixes for every version of QUIC.
    pub(crate) fn of_datagram(datagram: &[u8]) -> Option<Self> {
        let id = match datagram {
            [first, id @ ..] if first & LONG_HEADER == 0 => id.get(..SESSION_ID_LEN)?,
            [_, _, _, _, _, len, id @ ..] => id.get(..usize::from(*len))?,
            _ => return None,
        };
        match id.len() {
            SESSION_ID_LEN => Some(Self::Session(SessionTag(u16::from_be_bytes(*id.first_chunk()?)))),
            FIRST_ID_LEN => Some(Self::Path(PathTag(u64::from_be_bytes(*id.first_chunk()?)))),
            _ => None,
        }
    }

    pub(crate) fn of_server_name(name: &str) -> Option<Self> {
        u64::from_str_radix(name.strip_suffix(SERVER_NAME_END)?, 16).ok().map(|tag| Self::Path(PathTag(tag)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_of_header_names_its_addressee_unless_it_is_cut_short() {
        let (path, mut session) = (PathTag::of(Uuid::from_u128(7 << 70 | 9)), SessionTag(513));
        let long = |id: ConnectionId| [&[0xc0, 0, 0, 0, 1, id.len() as u8][..], &id].concat();
        for (datagram, addressee) in [
            (long(path.first_connection_id()), Addressee::Path(path)),
            (long(session.generate_cid()), Addressee::Session(session)),
            ([&[0x40][..], &session.generate_cid()].concat(), Addressee::Session(session)),
        ] {
            assert_eq!(Addressee::of_datagram(&[&datagram[..], b"payload"].concat()), Some(addressee));
            assert!((0..datagram.len()).all(|len| Addressee::of_datagram(&datagram[..len]).is_none()));
        }
        assert_eq!(Addressee::of_datagram(&long(ConnectionId::new(&[0; 20]))), None);
        assert_eq!(Addressee::of_server_name(&path.server_name()), Some(Addressee::Path(path)));
        assert_eq!(Addressee::of_server_name("example.org"), None);
    }
}
