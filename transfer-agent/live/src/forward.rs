//! A TCP port at one end that reaches an address at the other.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use ipnet::IpNet;
use spanlease_model::problem::Failure;
use tokio::net::TcpStream;

use crate::{
    service::Service,
    splice::{ChannelReader, splice},
};

/// Why a client is not let in.
fn refusal(service: &Service, stream: &TcpStream, allow_from: &[IpNet]) -> Option<String> {
    let Ok(client) = stream.peer_addr().map(|client| client.ip().to_canonical()) else {
        return Some("a client left before it was let in".into());
    };
    let (allowed, prefixes) = match allow_from {
        [] => (service.check_allowed(client).is_ok(), "the agent's --allow-net, and the forward has no --allow-from"),
        nets => (nets.iter().any(|net| net.contains(&client)), "the forward's --allow-from"),
    };
    (!allowed).then(|| format!("a client was refused: {client} is not within {prefixes}"))
}

pub(crate) async fn listen(
    service: &Arc<Service>,
    address: SocketAddr,
    allow_from: &[IpNet],
) -> Result<Infallible, Failure> {
    let listener = service.listen(address)?;
    service.set_outcome(Ok(()));
    let serve = |stream| {
        let refusal = refusal(service, &stream, allow_from);
        let (service, refused) = (service.clone(), refusal.is_some());
        service.set_trouble(refusal);
        async move {
            if refused {
                return Ok(());
            }
            let channel = service.open_channel(&()).await?;
            let reader = ChannelReader::new(&channel)?;
            splice(stream, channel, reader).await
        }
    };
    Ok(service.accept_each_connection(listener, serve).await)
}

pub(crate) async fn dial(service: &Arc<Service>, address: SocketAddr) -> Result<Infallible, Failure> {
    service.check_allowed(address.ip())?;
    service.set_outcome(Ok(()));
    let serve = |channel, ()| {
        let service = service.clone();
        async move {
            let (reader, stream) = (ChannelReader::new(&channel)?, service.connect(address).await);
            service.set_trouble(stream.as_ref().err().map(|error| format!("cannot connect to {address}: {error}")));
            splice(stream?, channel, reader).await
        }
    };
    Ok(service.accept_each_channel(serve).await)
}
