//! A route's UDP and ICMP, in both directions. A gateway that is not set up for them still carries TCP, and says so.

use std::{convert::Infallible, sync::Arc, time::Duration};

use ipnet::IpNet;
use tokio::{sync::mpsc, task::JoinSet};

use super::{capture::Capture, inbound, inject::Injector, outbound};
use crate::nft::Direction;
use crate::service::Service;

/// The name of the channels.
const PART: &str = "packets";
const RETRY_EVERY: Duration = Duration::from_secs(10);
/// ICMP errors that may wait to go back to the far hosts.
const WAITING_ERRORS: usize = 64;

fn lack(cause: impl std::fmt::Display) -> String {
    format!("a route carries only TCP, since UDP and ICMP need CAP_NET_RAW, /dev/net/tun and nftables' dup: {cause}")
}

/// What this agent lacks for them. It changes nothing, and an agent with no prefixes is not even asked.
pub async fn cannot_route_packets(allowed: &[IpNet]) -> Option<String> {
    let directions = Some(Direction::between(allowed, allowed)).filter(|it| !it.is_empty())?;
    match Injector::open(&directions[..1]) {
        Ok(_) => Capture::check(&directions[..1]).await.err().map(lack),
        Err(error) => Some(lack(error)),
    }
}

pub(super) struct Packets(Capture, Arc<Injector>);

impl Packets {
    /// The service's notice says why there are none.
    pub(super) async fn start(service: &Service, directions: &[Direction]) -> Option<Self> {
        let open = async {
            let injector = Injector::open(directions).map_err(lack)?;
            Ok(Self(Capture::start(service.id, directions).await.map_err(lack)?, injector.into()))
        };
        let opened: Result<Self, String> = open.await;
        service.set_caveat(opened.as_ref().err().cloned());
        opened.ok()
    }

    /// Returns why it has stopped.
    async fn run(self, service: &Arc<Service>, directions: &[Direction]) -> String {
        let Self(Capture { device, mut tables }, injector) = self;
        let (errors, waiting) = mpsc::channel(WAITING_ERRORS);
        let mut acceptor = service.acceptor_for(PART);
        let receive = async {
            let mut _readers = JoinSet::new();
            loop {
                // A new channel means that the peer has let go of the one before.
                let (channel, ()) = acceptor.next().await;
                _readers = inbound::read(&channel, (service, &injector), directions, &errors);
            }
        };
        let mut sender = outbound::Sender::new(&device, &injector, directions, waiting);
        let send = async {
            loop {
                let channel = service.open_channel_for(PART).await?;
                sender.run(&channel).await?;
                // A peer that turns every channel away must not keep this one busy.
                tokio::time::sleep(Duration::from_millis(20)).await;
            }
        };
        tokio::select! {
            never = receive => never,
            failed = send => { let Err(error): std::io::Result<Infallible> = failed; error.to_string() }
            lost = tables.lost() => lost.into(),
        }
    }
}

pub(super) async fn keep_running(
    service: &Arc<Service>,
    mut packets: Option<Packets>,
    directions: &[Direction],
) -> Infallible {
    loop {
        match packets {
            Some(packets) => {
                let cause = packets.run(service, directions).await;
                service.set_caveat(Some(format!("UDP and ICMP have stopped: {cause}")));
                tokio::time::sleep(RETRY_EVERY / 10).await;
            }
            None => tokio::time::sleep(RETRY_EVERY).await,
        }
        packets = Packets::start(service, directions).await;
    }
}
