//! Passes a router's notice to every session on the link concerned.
//!
//! It owns the notices that still hold. A restart forgets them until the router repeats them.

use std::{collections::HashMap, time::Instant};

use parking_lot::Mutex;
use spanlease_model::{Name, Rate, notification::LinkEvent};
use spanlease_multipath::{NOTICE_LIFETIME, PathSpec, Session};
use uuid::Uuid;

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
    pub(super) fn publish(&self, link: &Name, event: LinkEvent) {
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
