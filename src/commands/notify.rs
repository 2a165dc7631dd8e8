//! `spanlease notify`

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket},
    path::PathBuf,
};

use anyhow::Context;
use chrono::Utc;
use spanlease_model::{
    Invalid, Name, Rate,
    notification::{LinkEvent, Notification, NotificationKey},
};

use crate::input::read_file;

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// The link is down; believed for 60 s, or until `up`
    Down,
    /// The link is whole again
    Up,
    /// A queue is building; the rate, if given, is what it drains at
    Congested,
    /// The link now carries only this rate; believed for 60 s, or until `up`
    Capacity,
}

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The link's name in the topology
    link: Name,
    kind: Kind,
    /// For `capacity` and `congested`
    rate: Option<Rate>,
    /// An agent's --notify-listen address; repeatable
    #[arg(long, required = true, value_name = "ADDR:PORT")]
    to: Vec<SocketAddr>,
    /// The same key as the agents' --notify-key-file
    #[arg(long, value_name = "FILE")]
    key_file: PathBuf,
}

pub(crate) fn run(args: Args) -> anyhow::Result<()> {
    let event = match (args.kind, args.rate) {
        (Kind::Down, None) => LinkEvent::Down,
        (Kind::Up, None) => LinkEvent::Up,
        (Kind::Congested, rate) => LinkEvent::Congested(rate),
        (Kind::Capacity, Some(rate)) => LinkEvent::Capacity(rate),
        (Kind::Capacity, None) => return Err(Invalid("`capacity` needs a rate, such as 400Mbit/s".into()).into()),
        (Kind::Down | Kind::Up, Some(_)) => return Err(Invalid("`down` and `up` take no rate".into()).into()),
    };
    let datagram = Notification { sent_at: Utc::now(), link: args.link, event }
        .seal(&read_file(&args.key_file, NotificationKey::parse)?);
    // Every agent is tried, even if one cannot be reached.
    let results = args.to.iter().map(|agent| {
        let any: IpAddr = if agent.is_ipv4() { Ipv4Addr::UNSPECIFIED.into() } else { Ipv6Addr::UNSPECIFIED.into() };
        UdpSocket::bind((any, 0))
            .and_then(|socket| socket.send_to(&datagram, agent))
            .with_context(|| format!("cannot send to {agent}"))
    });
    results.collect::<Vec<_>>().into_iter().try_for_each(|result| result.map(drop))
}
