//! A TCP port at one end that reaches an address at the other.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use ipnet::IpNet;
use spanlease_model::problem::Failure;
use tokio::net::TcpStream;

use crate::{
    service::Post,
    splice::{Inflow, splice},
};

/// Why a client is not let in.
fn refusal(post: &Post, stream: &TcpStream, allow_from: &[IpNet]) -> Option<String> {
    let Ok(client) = stream.peer_addr().map(|client| client.ip().to_canonical()) else {
        return Some("a client left before it was let in".into());
    };
    let (allowed, prefixes) = match allow_from {
        [] => (post.check(client).is_ok(), "the agent's --allow-net, and the forward has no --allow-from"),
        nets => (nets.iter().any(|net| net.contains(&client)), "the forward's --allow-from"),
    };
    (!allowed).then(|| format!("a client was refused: {client} is not within {prefixes}"))
}

pub(crate) async fn listen(post: &Arc<Post>, address: SocketAddr, allow_from: &[IpNet]) -> Result<Infallible, Failure> {
    let listener = post.listen(address)?;
    post.set_outcome(Ok(()));
    let serve = |stream| {
        let refusal = refusal(post, &stream, allow_from);
        let (post, refused) = (post.clone(), refusal.is_some());
        post.set_trouble(refusal);
        async move {
            if refused {
                return Ok(());
            }
            let channel = post.call(&()).await?;
            let inflow = Inflow::new(&channel)?;
            splice(stream, channel, inflow).await
        }
    };
    Ok(post.accept_each(listener, serve).await)
}

pub(crate) async fn dial(post: &Arc<Post>, address: SocketAddr) -> Result<Infallible, Failure> {
    post.check(address.ip())?;
    post.set_outcome(Ok(()));
    let serve = |channel, ()| {
        let post = post.clone();
        async move {
            let (inflow, stream) = (Inflow::new(&channel)?, post.connect(address).await);
            post.set_trouble(stream.as_ref().err().map(|error| format!("cannot connect to {address}: {error}")));
            splice(stream?, channel, inflow).await
        }
    };
    Ok(post.answer_each(serve).await)
}
