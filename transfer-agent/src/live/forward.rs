//! A TCP port at one end that reaches an address at the other.

use std::{convert::Infallible, net::SocketAddr, sync::Arc};

use spanlease_model::problem::Failure;

use super::{
    post::Post,
    splice::{Inflow, splice},
};

pub(super) async fn listen(post: &Arc<Post>, address: SocketAddr) -> Result<Infallible, Failure> {
    let listener = post.listen(address)?;
    post.set_outcome(Ok(()));
    let serve = |stream| {
        let post = post.clone();
        async move {
            let channel = post.call(&()).await?;
            let inflow = Inflow::new(&channel)?;
            splice(stream, channel, inflow).await
        }
    };
    Ok(post.accept_each(listener, serve).await)
}

pub(super) async fn dial(post: &Arc<Post>, address: SocketAddr) -> Result<Infallible, Failure> {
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
