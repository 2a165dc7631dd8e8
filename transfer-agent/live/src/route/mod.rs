//! A route between the hosts behind two gateways. TCP is proxied, and UDP and ICMP are carried as whole packets.
//!
//! ```text
//! TCP:       redirect -> proxy ======= a channel for each connection =======> proxy
//! UDP, ICMP: capture  -> outbound ==== a stream for each pair of hosts =====> inbound -> inject
//! ```

mod capture;
mod inbound;
mod inject;
mod outbound;
mod packet;
mod packets;
mod proxy;
mod queue;

use std::{convert::Infallible, sync::Arc};

use ipnet::IpNet;
use spanlease_model::problem::{Code, Failure};

#[cfg(feature = "fuzzing")]
pub use self::packet::fuzz as fuzz_packet;
use self::packets::Packets;
pub use self::packets::cannot_route_packets;
use crate::{nft::Direction, service::Service};

pub(crate) async fn run(service: &Arc<Service>, own: &[IpNet], far: &[IpNet]) -> Result<Infallible, Failure> {
    own.iter().try_for_each(|net| service.check_allowed(*net))?;
    let directions = Direction::between(own, far);
    let (listeners, rules) = proxy::listen(&directions)?;
    let mut redirects = service.context.redirects.start(service.id, rules).await?;
    let packets = Packets::start(service, &directions).await;
    service.set_outcome(Ok(()));
    tokio::select! {
        never = proxy::run(service, listeners, own, far) => Ok(never),
        never = packets::keep_running(service, packets, &directions) => Ok(never),
        lost = redirects.tables.lost() => Err(Failure::new(Code::Unavailable, lost)),
    }
}
