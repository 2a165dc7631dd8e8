//! A transparent TCP proxy between the hosts behind two gateways.

use std::{
    convert::Infallible,
    io,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use futures_util::future::{pending, select_all};
use ipnet::IpNet;
use spanlease_model::problem::Failure;
use spanlease_multipath::Channel;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{Instant, sleep},
};

use crate::nft::Direction;
use crate::redirect::{Rule, original_destination};
use crate::{
    service::{Service, bind},
    splice::{ChannelReader, splice},
};

/// The proxy has accepted the client already, which can therefore not try again by itself. So the far end does.
const SERVER_STARTS_WITHIN: Duration = Duration::from_secs(600);
/// For a client that has closed without a word, and was most likely only looking.
const SILENT_CLIENT_WAITS: Duration = Duration::from_secs(5);
const RETRY_PAUSES: (Duration, Duration) = (Duration::from_millis(10), Duration::from_millis(250));

fn within(nets: &[IpNet], address: SocketAddr) -> bool {
    nets.iter().any(|net| net.contains(&address.ip()))
}

/// Opens a listener for each direction.
pub(super) fn listen(directions: &[Direction]) -> Result<(Vec<TcpListener>, Vec<Rule>), Failure> {
    let open = |direction: &Direction| {
        // A redirect goes to the address of whichever interface the packet came in by.
        let any = if direction.is_ipv4() { IpAddr::from(Ipv4Addr::UNSPECIFIED) } else { Ipv6Addr::UNSPECIFIED.into() };
        let listener = bind(SocketAddr::new(any, 0))?;
        let port = listener.local_addr().map_or(0, |address| address.port());
        Ok((listener, (direction.clone(), port)))
    };
    directions.iter().map(open).collect()
}

pub(super) async fn run(
    service: &Arc<Service>,
    listeners: Vec<TcpListener>,
    own: &[IpNet],
    far: &[IpNet],
) -> Infallible {
    let accept = |stream: TcpStream| {
        // Anybody can reach the listener's own port, but then was not going to the far hosts.
        let from_own_host = stream.peer_addr().is_ok_and(|client| within(own, client));
        let destination = original_destination(&stream).filter(|server| from_own_host && within(far, *server));
        let service = service.clone();
        async move {
            let channel = service.open_channel(&destination.ok_or(io::ErrorKind::PermissionDenied)?).await?;
            let reader = ChannelReader::new(&channel)?;
            splice(stream, channel, reader).await
        }
    };
    let connect = |channel, server| {
        let (service, allowed) = (service.clone(), within(own, server));
        async move { if allowed { connect_to_server(&service, channel, server).await } else { Ok(()) } }
    };
    let listening = async {
        let each = Vec::from_iter(
            listeners.into_iter().map(|listener| Box::pin(service.accept_each_connection(listener, accept))),
        );
        if each.is_empty() { pending().await } else { select_all(each).await.0 }
    };
    tokio::select! {
        never = listening => never,
        never = service.accept_each_channel(connect) => never,
    }
}

async fn connect_to_server(service: &Service, channel: Channel, server: SocketAddr) -> io::Result<()> {
    let mut reader = ChannelReader::new(&channel)?;
    let client_gone = async {
        tokio::select! {
            () = channel.closed() => {}
            () = reader.ends_empty() => sleep(SILENT_CLIENT_WAITS).await,
        }
    };
    let stream = connect_with_retries(service, server, client_gone).await?;
    splice(stream, channel, reader).await
}

/// The first try is made whatever the client does, since it may have said all that it had to, and left.
async fn connect_with_retries(
    service: &Service,
    server: SocketAddr,
    client_gone: impl Future,
) -> io::Result<TcpStream> {
    let (give_up, mut pause) = (Instant::now() + SERVER_STARTS_WITHIN, RETRY_PAUSES.0);
    let mut client_gone = std::pin::pin!(client_gone);
    loop {
        let connected = service.connect(server).await;
        service.set_trouble(connected.as_ref().err().map(|error| format!("cannot connect to {server}: {error}")));
        match connected {
            Err(error) if error.kind() != io::ErrorKind::PermissionDenied && Instant::now() < give_up => {
                tokio::select! {
                    () = sleep(pause) => pause = RETRY_PAUSES.1.min(pause * 2),
                    _ = &mut client_gone => return Err(error),
                }
            }
            connected => return connected,
        }
    }
}
