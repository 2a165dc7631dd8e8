//! What routers tell the agent directly: signed notifications, and BFD.

#[deny(clippy::disallowed_methods)]
mod bfd;
mod bfd_socket;
mod dispatch;
#[cfg(feature = "fuzzing")]
pub(crate) mod fuzzing;

use std::{
    net::UdpSocket,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::Context;
use chrono::Utc;
use spanlease_model::notification::Inbox;

use crate::config::Config;

pub(crate) use self::dispatch::Feedback;

/// Listens for notifications and runs BFD, as far as the settings ask for them.
pub(crate) fn start(config: &Config) -> anyhow::Result<Arc<Feedback>> {
    let feedback = Arc::<Feedback>::default();
    if let Some((address, key)) = config.notifications.clone() {
        let socket =
            UdpSocket::bind(address).with_context(|| format!("cannot listen for notifications on {address}"))?;
        tracing::info!("listening for notifications on UDP {}", socket.local_addr()?);
        let (feedback, inbox) = (feedback.clone(), Inbox::new(key, Utc::now()));
        thread::Builder::new().name("notifications".into()).spawn(move || listen(&feedback, &socket, inbox))?;
    }
    bfd_socket::start(&config.bfd, config.bfd_interval, &feedback)?;

    Ok(feedback)
}

fn listen(feedback: &Feedback, socket: &UdpSocket, mut inbox: Inbox) {
    let mut datagram = [0; 512];
    let mut last_warning: Option<Instant> = None;
    loop {
        let Ok((len, from)) = socket.recv_from(&mut datagram) else { continue };
        match inbox.open(&datagram[..len], Utc::now()) {
            Ok(notification) => feedback.publish(&notification.link, notification.event),
            Err(rejected) if last_warning.is_none_or(|at| at.elapsed() > Duration::from_secs(1)) => {
                last_warning = Some(Instant::now());
                tracing::warn!("dropped a notification from {from}: {rejected}");
            }
            Err(_) => {}
        }
    }
}
