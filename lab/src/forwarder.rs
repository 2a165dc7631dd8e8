//! The thread that moves real packets between the hosts and the WAN.

use std::{
    collections::BTreeMap,
    io,
    net::{SocketAddr, UdpSocket},
    os::fd::BorrowedFd,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use chrono::Utc;
use parking_lot::Mutex;
use rustix::event::{PollFd, PollFlags, Timespec};
use spanlease_model::{
    Name,
    notification::{Notification, NotificationKey},
};

use crate::{Burst, Wan};

/// Shorter sleeps would cost more processor time than their precision is worth.
const SHORTEST_SLEEP: Duration = Duration::from_micros(100);
const LONGEST_SLEEP: Duration = Duration::from_millis(20);
/// Reads from one descriptor before the others get a turn.
const READS_PER_TURN: usize = 32;

/// Where packets enter and leave the lab.
pub(crate) trait HostInterface: Send + 'static {
    fn descriptors(&self) -> Vec<BorrowedFd<'_>>;

    /// Injects one burst from the descriptor at `index`. Fails when there is none.
    fn read(&mut self, index: usize, buffer: &mut [u8], wan: &mut Wan) -> io::Result<()>;

    /// `last_hop` is a link's index and the end at which the burst entered it.
    fn deliver(&mut self, burst: &Burst, last_hop: Option<(usize, usize)>);

    /// A socket from which a router reaches the site's agent.
    fn notification_socket(&self, site: &Name) -> Option<&UdpSocket>;
}

pub(crate) struct Forwarder {
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl Forwarder {
    pub(crate) fn start(
        mut hosts: impl HostInterface,
        wan: Arc<Mutex<Wan>>,
        key: Option<NotificationKey>,
        listeners: BTreeMap<Name, SocketAddr>,
    ) -> io::Result<Self> {
        let stop = Arc::new(AtomicBool::new(false));
        let stopped = stop.clone();
        let thread = thread::Builder::new().name("wan".into()).spawn(move || {
            let mut buffer = vec![0; 1 << 17];
            while !stopped.load(Relaxed) {
                let due = wan.lock().next_due();
                let sleep = due.map_or(LONGEST_SLEEP, |at| {
                    at.saturating_duration_since(Instant::now()).clamp(SHORTEST_SLEEP, LONGEST_SLEEP)
                });
                let ready = readable(&hosts, sleep);
                let mut wan = wan.lock();
                for index in ready {
                    let _ = (0..READS_PER_TURN).try_for_each(|_| hosts.read(index, &mut buffer, &mut wan));
                }
                let now = Instant::now();
                while let Some((burst, last_hop)) = wan.arrival(now) {
                    hosts.deliver(&burst, last_hop);
                }
                for (site, link, event) in wan.notices() {
                    if let (Some(key), Some(socket), Some(agent)) =
                        (&key, hosts.notification_socket(&site), listeners.get(&site))
                    {
                        let _ = socket.send_to(&Notification { sent_at: Utc::now(), link, event }.seal(key), agent);
                    }
                }
            }
        })?;
        Ok(Self { stop, thread: Some(thread) })
    }
}

fn readable(hosts: &impl HostInterface, timeout: Duration) -> Vec<usize> {
    let mut polled: Vec<PollFd<'_>> =
        hosts.descriptors().into_iter().map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
    let _ = rustix::event::poll(&mut polled, Some(&Timespec::try_from(timeout).unwrap_or_default()));
    polled.iter().enumerate().filter(|(_, fd)| fd.revents().contains(PollFlags::IN)).map(|(index, _)| index).collect()
}

impl Drop for Forwarder {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.thread.take().map(JoinHandle::join);
    }
}
