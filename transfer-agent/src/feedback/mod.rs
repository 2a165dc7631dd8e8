//! What routers tell the agent directly, passed at once to every session on the link concerned.

#[deny(clippy::disallowed_methods)]
mod bfd;
mod bfd_socket;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;

use std::{
    collections::HashMap,
    net::UdpSocket,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use chrono::Utc;
use parking_lot::Mutex;
use spanlease_model::{
    Name, Rate,
    notification::{Inbox, LinkEvent},
};
use spanlease_multipath::{NOTICE_LIFETIME, PathSpec, Session};
use uuid::Uuid;

use crate::config::Config;

#[derive(Default)]
pub(crate) struct Feedback(Mutex<Subscriptions>);

#[derive(Default)]
struct Subscriptions {
    sessions: HashMap<Uuid, (Session, Vec<PathSpec>)>,
    /// `down` and `capacity` notices, for sessions that start while they last.
    active_notices: Vec<(Name, LinkEvent, Instant)>,
}

impl Subscriptions {
    fn notify(&self, link: &Name, event: LinkEvent) {
        let on_link = |paths: &[PathSpec]| {
            paths.iter().filter(|path| path.links.contains(link)).map(|path| path.send_rate).sum::<Rate>()
        };
        let granted = self.sessions.values().map(|(_, paths)| on_link(paths)).sum();
        for (session, _) in self.sessions.values().filter(|(_, paths)| !on_link(paths).is_zero()) {
            session.notify(link.clone(), event, granted);
        }
    }

    /// Says again what still stands, since a changed grant changes each session's part of a capacity.
    fn repeat_notices(&mut self) {
        self.active_notices.retain(|(.., at)| at.elapsed() < NOTICE_LIFETIME);
        for (link, event, _) in &self.active_notices {
            self.notify(link, *event);
        }
    }
}

impl Feedback {
    pub(crate) fn start(config: &Config) -> anyhow::Result<Arc<Self>> {
        let feedback = Arc::<Self>::default();
        if let Some((address, key)) = config.notifications.clone() {
            let socket =
                UdpSocket::bind(address).with_context(|| format!("cannot listen for notifications on {address}"))?;
            tracing::info!("listening for notifications on UDP {}", socket.local_addr()?);
            let (feedback, inbox) = (feedback.clone(), Inbox::new(key, Utc::now()));
            thread::Builder::new().name("notifications".into()).spawn(move || feedback.listen(&socket, inbox))?;
        }
        bfd_socket::start(&config.bfd, config.bfd_interval, &feedback)?;

        Ok(feedback)
    }

    fn listen(&self, socket: &UdpSocket, mut inbox: Inbox) {
        let mut datagram = [0; 512];
        let mut last_warning: Option<Instant> = None;
        loop {
            let Ok((len, from)) = socket.recv_from(&mut datagram) else { continue };
            match inbox.open(&datagram[..len], Utc::now()) {
                Ok(notification) => self.publish(&notification.link, notification.event),
                Err(rejected) if last_warning.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) => {
                    last_warning = Some(Instant::now());
                    tracing::warn!("dropped a notification from {from}: {rejected}");
                }
                Err(_) => {}
            }
        }
    }

    fn publish(&self, link: &Name, event: LinkEvent) {
        let mut subscriptions = self.0.lock();
        subscriptions.notify(link, event);
        let same_kind = |old: &LinkEvent| std::mem::discriminant(old) == std::mem::discriminant(&event);
        subscriptions.active_notices.retain(|(name, old, at)| {
            at.elapsed() < NOTICE_LIFETIME && !(name == link && (event == LinkEvent::Up || same_kind(old)))
        });
        if matches!(event, LinkEvent::Down | LinkEvent::Capacity(_)) {
            subscriptions.active_notices.push((link.clone(), event, Instant::now()));
        }
        drop(subscriptions);
        if !matches!(event, LinkEvent::Congested(_)) {
            tracing::info!("a router reports link {link}: {event:?}");
        }
    }

    pub(crate) fn subscribe(&self, id: Uuid, session: &Session, paths: &[PathSpec]) {
        let mut subscriptions = self.0.lock();
        subscriptions.sessions.insert(id, (session.clone(), paths.to_vec()));
        subscriptions.repeat_notices();
    }

    pub(crate) fn forget(&self, id: Uuid) {
        let mut subscriptions = self.0.lock();
        subscriptions.sessions.remove(&id);
        subscriptions.repeat_notices();
    }
}
