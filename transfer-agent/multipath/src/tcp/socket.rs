//! TCP sockets for lanes: DSCP, congestion control, pacing and the kernel's counters.

use std::{
    io,
    net::{SocketAddr, TcpListener},
    os::fd::AsRawFd,
    time::Duration,
};

use nix::libc;
use socket2::{Domain, Socket, Type};

use super::port::{TcpEnds, TcpInfo};
use crate::socket::bindable;

const BACKLOG: i32 = 1024;

/// What a listener has, the connections that it accepts have too.
fn open(ends: &TcpEnds, local: SocketAddr, reuses_port: bool) -> io::Result<Socket> {
    let socket = Socket::new(Domain::for_address(local), Type::STREAM, None)?;
    socket.set_nonblocking(true)?;
    socket.set_tcp_nodelay(true)?;
    socket.set_reuse_address(local.port() != 0)?;
    socket.set_reuse_port(reuses_port)?;
    // What is unsent when a lane closes goes on another. Here it would only exceed the grant.
    socket.set_linger(Some(Duration::ZERO))?;
    fit_to_path(&socket, ends)?;
    socket.bind(&bindable(local).into())?;
    Ok(socket)
}

pub(super) fn fit_to_path(socket: &Socket, ends: &TcpEnds) -> io::Result<()> {
    if !ends.shared {
        // On reserved bandwidth a loss is seldom congestion. A host that does not offer BBR keeps its default.
        let _ = socket.set_tcp_congestion(b"bbr");
    }
    let class = u32::from(ends.dscp) << 2;
    if ends.local.is_ipv4() { socket.set_tos_v4(class) } else { socket.set_tclass_v6(class) }
}

/// It keeps the host's congestion control, since it may accept connections of other paths too. It is `beside` if
/// this agent listens on that port at another address, and has opened it for the moment.
pub(crate) fn listen(ends: &TcpEnds, beside: bool) -> io::Result<TcpListener> {
    let socket = open(&TcpEnds { shared: true, ..*ends }, ends.local, beside)?;
    socket.listen(BACKLOG).and_then(|()| socket.set_reuse_port(false))?;
    Ok(socket.into())
}

pub(super) async fn connect(ends: &TcpEnds) -> io::Result<tokio::net::TcpStream> {
    let socket = open(ends, SocketAddr::new(ends.local.ip(), 0), false)?;
    crate::socket::keep_unrouted(&socket);
    tokio::net::TcpSocket::from_std_stream(socket.into()).connect(ends.remote).await
}

/// `rate` is in bytes per second. About 4 ms of it may wait in the socket.
#[allow(unsafe_code)]
pub(super) fn set_pace(socket: &Socket, rate: f64) -> io::Result<()> {
    socket.set_tcp_notsent_lowat(((rate * 0.004) as u32).clamp(16 << 10, 1 << 20))?;
    let (rate, len) = (rate as u32, size_of::<u32>() as libc::socklen_t);
    // SAFETY: the option is an integer of this length, which the call only reads.
    let result = unsafe {
        libc::setsockopt(socket.as_raw_fd(), libc::SOL_SOCKET, libc::SO_MAX_PACING_RATE, (&raw const rate).cast(), len)
    };
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

#[allow(unsafe_code)]
pub(super) fn info(socket: &Socket, is_ipv4: bool) -> Option<TcpInfo> {
    const TIMESTAMPS: u8 = 1;
    let mut len = size_of::<libc::tcp_info>() as libc::socklen_t;
    // SAFETY: the structure is all integers, so zeros are valid. The call writes at most `len` bytes of it.
    let (result, info) = unsafe {
        let mut info: libc::tcp_info = std::mem::zeroed();
        let at = (&raw mut info).cast();
        (libc::getsockopt(socket.as_raw_fd(), libc::IPPROTO_TCP, libc::TCP_INFO, at, &raw mut len), info)
    };
    (result == 0).then(|| TcpInfo {
        rtt: Duration::from_micros(info.tcpi_rtt.into()),
        least_rtt: Duration::from_micros(info.tcpi_min_rtt.min(info.tcpi_rtt).into()),
        mss: info.tcpi_snd_mss as usize,
        headers: if is_ipv4 { 40 } else { 60 } + if info.tcpi_options & TIMESTAMPS == 0 { 0 } else { 12 },
        unsent_bytes: info.tcpi_notsent_bytes as usize,
        acked_bytes: info.tcpi_bytes_acked,
        received_bytes: info.tcpi_bytes_received,
        delivered_packets: info.tcpi_delivered,
        sent_packets: info.tcpi_segs_out,
        resent_packets: info.tcpi_total_retrans,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_ends_of_a_connection_mark_their_packets_and_send_at_once() {
        let any_port = "127.0.0.1:0".parse().unwrap();
        let ends = TcpEnds {
            path: crate::addressing::PathTag::of(Default::default()),
            local: any_port,
            remote: any_port,
            dscp: 26,
            shared: false,
        };
        let listener = tokio::net::TcpListener::from_std(listen(&ends, false).unwrap()).unwrap();
        let dialled = connect(&TcpEnds { remote: listener.local_addr().unwrap(), ..ends }).await.unwrap();
        for stream in [&dialled, &listener.accept().await.unwrap().0] {
            let socket = socket2::SockRef::from(stream);
            assert_eq!((socket.tos_v4().unwrap() >> 2, socket.tcp_nodelay().unwrap()), (26, true));
        }
    }
}
