//! The datagram by which a router tells an agent about a link.
//! `docs/how-to/report-link-failures.md` gives the layout.

use std::collections::BTreeMap;

use aws_lc_rs::hmac;
use chrono::TimeDelta;

use crate::{Invalid, Name, Rate, Time, text};

const MAGIC: &[u8; 4] = b"SLN1";
const TAG_LEN: usize = 32;
const MIN_KEY_LEN: usize = 32;
/// How far a notification's time may be from the receiver's clock.
const FRESH_FOR: TimeDelta = TimeDelta::seconds(5);
const MAX_TRACKED_LINKS: usize = 4096;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkEvent {
    Down,
    Up,
    /// A queue is building. The rate, if given, is what the link is draining for this agent.
    Congested(Option<Rate>),
    /// The most that the link now carries for this agent.
    Capacity(Rate),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notification {
    pub sent_at: Time,
    pub link: Name,
    pub event: LinkEvent,
}

/// The secret that an agent shares with its routers.
#[derive(Clone, Debug)]
pub struct NotificationKey(hmac::Key);

impl NotificationKey {
    /// The key is the file's text, less white space at both ends.
    pub fn parse(file: &[u8]) -> Result<Self, Invalid> {
        let text = text::decode(file)?;
        if text.trim().len() < MIN_KEY_LEN {
            return Err(Invalid(format!(
                "a key has at least {MIN_KEY_LEN} characters; make one with `openssl rand -hex 32`"
            )));
        }
        Ok(Self(hmac::Key::new(hmac::HMAC_SHA256, text.trim().as_bytes())))
    }
}

impl Notification {
    pub fn seal(&self, key: &NotificationKey) -> Vec<u8> {
        let (kind, rate) = match self.event {
            LinkEvent::Down => (1, Rate::ZERO),
            LinkEvent::Up => (2, Rate::ZERO),
            LinkEvent::Congested(rate) => (3, rate.unwrap_or_default()),
            LinkEvent::Capacity(rate) => (4, rate),
        };
        let (time, link) = (self.sent_at.timestamp_micros().to_be_bytes(), self.link.as_str().as_bytes());
        let mut datagram = [MAGIC.as_slice(), &time, &rate.0.to_be_bytes(), &[kind, link.len() as u8], link].concat();
        datagram.extend(hmac::sign(&key.0, &datagram).as_ref());
        datagram
    }

    fn parse(body: &[u8]) -> Option<Self> {
        let (time, rest) = body.strip_prefix(MAGIC)?.split_first_chunk()?;
        let (rate, rest) = rest.split_first_chunk()?;
        let ([kind, length], rest) = rest.split_first_chunk()?;
        let rate = Rate(u64::from_be_bytes(*rate));
        let event = match kind {
            1 => LinkEvent::Down,
            2 => LinkEvent::Up,
            3 => LinkEvent::Congested(Some(rate).filter(|rate| !rate.is_zero())),
            4 => LinkEvent::Capacity(rate),
            _ => return None,
        };
        let link = str::from_utf8(rest.get(..usize::from(*length))?).ok()?.parse().ok()?;
        Some(Self { sent_at: Time::from_timestamp_micros(i64::from_be_bytes(*time))?, link, event })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Rejected {
    #[error("it is not signed with this agent's key")]
    Forged,
    #[error("it is not in a format that this agent knows")]
    Unreadable,
    #[error("its time is more than 5 s from this gateway's clock")]
    NotFresh,
    #[error("it is no newer than the last one for its link, or than this agent's start")]
    Replayed,
    #[error("more than {MAX_TRACKED_LINKS} links were named within 5 s")]
    TooManyLinks,
}

/// Opens datagrams, each at most once.
#[derive(Debug)]
pub struct Inbox {
    key: NotificationKey,
    /// Nothing from before the start is taken, since what was seen then is forgotten.
    started: Time,
    newest: BTreeMap<Name, Time>,
}

impl Inbox {
    pub fn new(key: NotificationKey, now: Time) -> Self {
        Self { key, started: now, newest: BTreeMap::new() }
    }

    pub fn open(&mut self, datagram: &[u8], now: Time) -> Result<Notification, Rejected> {
        let (body, tag) = datagram.split_last_chunk::<TAG_LEN>().ok_or(Rejected::Forged)?;
        hmac::verify(&self.key.0, body, tag).map_err(|_| Rejected::Forged)?;
        let notification = Notification::parse(body).ok_or(Rejected::Unreadable)?;
        if (notification.sent_at - now).abs() > FRESH_FOR {
            return Err(Rejected::NotFresh);
        }
        if notification.sent_at <= *self.newest.get(&notification.link).unwrap_or(&self.started) {
            return Err(Rejected::Replayed);
        }
        if self.newest.len() >= MAX_TRACKED_LINKS {
            self.newest.retain(|_, time| now - *time <= FRESH_FOR);
        }
        if self.newest.len() >= MAX_TRACKED_LINKS && !self.newest.contains_key(&notification.link) {
            return Err(Rejected::TooManyLinks);
        }
        self.newest.insert(notification.link.clone(), notification.sent_at);
        Ok(notification)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(seconds: i64) -> Time {
        Time::from_timestamp(1_800_000_000 + seconds, 0).unwrap()
    }

    fn key(fill: u8) -> NotificationKey {
        NotificationKey::parse(&[fill; 32]).unwrap()
    }

    fn north(seconds: i64, event: LinkEvent) -> Notification {
        Notification { sent_at: at(seconds), link: "north".parse().unwrap(), event }
    }

    #[test]
    fn each_kind_opens_once() {
        let mut inbox = Inbox::new(key(b'a'), at(0));
        let rate = Rate::mbit(5);
        let events = [
            LinkEvent::Down,
            LinkEvent::Up,
            LinkEvent::Congested(None),
            LinkEvent::Congested(Some(rate)),
            LinkEvent::Capacity(rate),
        ];
        for (second, event) in (1..).zip(events) {
            let datagram = north(second, event).seal(&key(b'a'));
            assert_eq!(inbox.open(&datagram, at(second)), Ok(north(second, event)));
            assert_eq!(inbox.open(&datagram, at(second)), Err(Rejected::Replayed));
        }
    }

    #[test]
    fn a_changed_cut_or_foreign_datagram_is_refused() {
        let mut inbox = Inbox::new(key(b'a'), at(0));
        let datagram = north(1, LinkEvent::Down).seal(&key(b'a'));
        for index in 0..datagram.len() {
            let mut changed = datagram.clone();
            changed[index] ^= 1;
            assert_eq!(inbox.open(&changed, at(1)), Err(Rejected::Forged));
            assert_eq!(inbox.open(&datagram[..index], at(1)), Err(Rejected::Forged));
        }
        assert_eq!(inbox.open(&north(1, LinkEvent::Down).seal(&key(b'b')), at(1)), Err(Rejected::Forged));
    }

    #[test]
    fn a_recording_is_refused_later_and_after_a_restart() {
        let datagram = north(1, LinkEvent::Down).seal(&key(b'a'));
        assert_eq!(Inbox::new(key(b'a'), at(0)).open(&datagram, at(7)), Err(Rejected::NotFresh));
        assert_eq!(Inbox::new(key(b'a'), at(2)).open(&datagram, at(2)), Err(Rejected::Replayed));
    }

    #[test]
    fn too_many_links_are_dropped_until_the_others_are_stale() {
        let mut inbox = Inbox::new(key(b'a'), at(0));
        let mut open = |link: usize, second| {
            let notification = Notification { link: link.to_string().parse().unwrap(), ..north(second, LinkEvent::Up) };
            inbox.open(&notification.seal(&key(b'a')), at(second)).map(drop)
        };
        assert_eq!((0..4096).try_for_each(|link| open(link, 1)), Ok(()));
        assert_eq!([open(4096, 2), open(0, 2), open(4096, 7)], [Err(Rejected::TooManyLinks), Ok(()), Ok(())]);
    }
}
