//! Sends the agents their notifications.

use std::{
    collections::BTreeMap,
    net::{IpAddr, Ipv4Addr, Ipv6Addr, UdpSocket},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::Context;
use chrono::Utc;
use spanlease_model::{
    Name,
    notification::{LinkEvent, Notification, NotificationKey},
};
use tokio::{sync::watch, time::timeout};

use crate::{config::Agent, controller::LinkStates};

/// Nothing is acknowledged, so a change is sent this many times, this far apart.
const COPIES: u32 = 3;
const COPY_GAP: Duration = Duration::from_millis(100);
/// An agent holds `down` for 60 s, and one that has just started has not received it.
const REPEAT_DOWN: Duration = Duration::from_secs(10);

pub(crate) struct Recipient {
    pub(crate) agent: Agent,
    key: NotificationKey,
    unreachable: AtomicBool,
}

pub(crate) struct Notifier {
    pub(crate) recipients: Vec<Recipient>,
    /// By whether it is for IPv4.
    sockets: BTreeMap<bool, UdpSocket>,
}

impl Notifier {
    pub(crate) fn new(agents: Vec<(Agent, NotificationKey)>) -> anyhow::Result<Self> {
        let mut sockets = BTreeMap::new();
        for any in [IpAddr::from(Ipv4Addr::UNSPECIFIED), Ipv6Addr::UNSPECIFIED.into()] {
            if agents.iter().any(|(agent, _)| agent.notify.is_ipv4() == any.is_ipv4()) {
                let socket = UdpSocket::bind((any, 0)).context("cannot open a socket for notifications")?;
                socket.set_nonblocking(true)?;
                sockets.insert(any.is_ipv4(), socket);
            }
        }
        let recipient = |(agent, key)| Recipient { agent, key, unreachable: AtomicBool::new(false) };
        Ok(Self { recipients: agents.into_iter().map(recipient).collect(), sockets })
    }

    pub(crate) fn send(&self, recipient: &Recipient, link: &Name, event: LinkEvent) {
        let to = recipient.agent.notify;
        let datagram = Notification { sent_at: Utc::now(), link: link.clone(), event }.seal(&recipient.key);
        let error = self.sockets.get(&to.is_ipv4()).and_then(|socket| socket.send_to(&datagram, to).err());
        let known = recipient.unreachable.swap(error.is_some(), Ordering::Relaxed);
        if let Some(error) = error.filter(|_| !known) {
            tracing::warn!("cannot notify the agent at {to}: {error}");
        }
    }

    /// Tells every agent of each link's state, at the start and whenever it changes.
    pub(crate) async fn announce_links(self: Arc<Self>, mut links: watch::Receiver<LinkStates>) {
        // For each link: the state last sent, how often, and when.
        let mut sent: BTreeMap<Name, (bool, u32, Instant)> = BTreeMap::new();
        loop {
            let current = links.borrow_and_update().clone();
            for (link, up) in current {
                let copies = match sent.get(&link) {
                    Some(&(state, copies, at)) if state == up => {
                        let waited = at.elapsed();
                        if !(copies < COPIES && waited >= COPY_GAP || !up && waited >= REPEAT_DOWN) {
                            continue;
                        }
                        copies
                    }
                    _ => 0,
                };
                let event = if up { LinkEvent::Up } else { LinkEvent::Down };
                self.recipients.iter().for_each(|recipient| self.send(recipient, &link, event));
                sent.insert(link, (up, COPIES.min(copies + 1), Instant::now()));
            }
            if let Ok(Err(_)) = timeout(COPY_GAP, links.changed()).await {
                return;
            }
        }
    }
}
