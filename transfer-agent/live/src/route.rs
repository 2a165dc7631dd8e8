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
    net::TcpStream,
    time::{Instant, sleep},
};

use crate::{
    redirect::{Rule, original_destination},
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

pub(crate) async fn run(service: &Arc<Service>, own: &[IpNet], far: &[IpNet]) -> Result<Infallible, Failure> {
    own.iter().try_for_each(|net| service.check_allowed(*net))?;
    let (mut listeners, mut rules) = (Vec::new(), Vec::new());
    for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
        let family =
            |nets: &[IpNet]| Vec::from_iter(nets.iter().copied().filter(|net| net.addr().is_ipv4() == any.is_ipv4()));
        let (from, to) = (family(own), family(far));
        if !from.is_empty() && !to.is_empty() {
            // A redirect goes to the address of whichever interface the packet came in by.
            let listener = bind(SocketAddr::new(any, 0))?;
            rules.push(Rule { from, to, port: listener.local_addr().map_or(0, |address| address.port()) });
            listeners.push(listener);
        }
    }
    let mut table = service.context.redirects.start(service.id, rules).await?;
    service.set_outcome(Ok(()));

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
        never = listening => Ok(never),
        never = service.accept_each_channel(connect) => Ok(never),
        lost = table.lost() => Err(lost),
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
