//! Test traffic, and what listens for it and for the controller.

use std::{
    net::{IpAddr, SocketAddr, TcpListener, UdpSocket},
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    },
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use axum::{
    Router,
    body::Bytes,
    http::{HeaderMap, StatusCode},
    routing::post,
};
use chrono::Utc;
use rustix::net::sockopt::{set_ip_tos, set_ipv6_tclass};
use serde_json::Value;
use spanlease_model::notification::{Inbox, LinkEvent, NotificationKey};
use standardwebhooks::Webhook;
use tokio::runtime::Runtime;

use super::wan::{NOTIFY_KEY, SECRET};
use crate::support::*;

const PAYLOAD: usize = 1222;
const PACKET_BITS: u64 = 10_000;
const LONGEST_FLOW: Duration = Duration::from_secs(120);

/// Paced UDP, until it is dropped. A sender that was kept from the processor makes up for 10 ms at most.
pub(super) struct Flow {
    sent: Arc<AtomicU64>,
    stop: Arc<AtomicBool>,
    sender: Option<JoinHandle<()>>,
}

impl Flow {
    pub(super) fn start(host: &Namespace, to: &str, port: u16, dscp: u8, mbit: u64) -> Self {
        let to = SocketAddr::new(to.parse::<IpAddr>().unwrap(), port);
        let socket = host.enter(|| UdpSocket::bind(if to.is_ipv4() { "0.0.0.0:0" } else { "[::]:0" })).unwrap();
        if to.is_ipv4() { set_ip_tos(&socket, dscp << 2) } else { set_ipv6_tclass(&socket, u32::from(dscp) << 2) }
            .unwrap();
        let (sent, stop) = (Arc::<AtomicU64>::default(), Arc::<AtomicBool>::default());
        let (count, stopped, started) = (sent.clone(), stop.clone(), Instant::now());
        let sender = thread::spawn(move || {
            let mut due = started;
            while !stopped.load(Relaxed) && started.elapsed() < LONGEST_FLOW {
                count.fetch_add(socket.send_to(&[0; PAYLOAD], to).is_ok().into(), Relaxed);
                due = due.max(Instant::now() - Duration::from_millis(10)) + Duration::from_micros(PACKET_BITS / mbit);
                thread::sleep(due.saturating_duration_since(Instant::now()));
            }
        });
        Self { sent, stop, sender: Some(sender) }
    }

    pub(super) fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    /// Returns how many packets were sent in all.
    pub(super) fn stop(self) -> u64 {
        let sent = self.sent.clone();
        drop(self);
        sent.load(Relaxed)
    }
}

impl Drop for Flow {
    fn drop(&mut self) {
        self.stop.store(true, Relaxed);
        let _ = self.sender.take().map(JoinHandle::join);
    }
}

/// Counts the packets that arrive in a namespace and match an nftables expression.
pub(super) struct Counter<'a>(&'a Namespace, String);

impl<'a> Counter<'a> {
    pub(super) fn new(namespace: &'a Namespace, matching: &str) -> Self {
        let table = format!("inet count{}", rand::random::<u32>());
        namespace.run(&format!(
            "nft add table {table} ; add chain {table} arriving {{ type filter hook prerouting priority 0 ; }} ; \
             add rule {table} arriving {matching} counter"
        ));
        Self(namespace, table)
    }

    pub(super) fn packets(&self) -> u64 {
        let listing = self.0.run(&format!("nft list table {}", self.1));
        listing.split_whitespace().skip_while(|word| *word != "packets").nth(1).unwrap().parse().unwrap()
    }
}

impl Drop for Counter<'_> {
    fn drop(&mut self) {
        run(&mut self.0.command(&format!("nft delete table {}", self.1)));
    }
}

/// Stands in for the broker at `CALLBACK_URL`. It turns each `link.changed` down the first time.
pub(super) struct Callbacks {
    taken: Arc<Mutex<Vec<Value>>>,
    _runtime: Runtime,
}

impl Callbacks {
    pub(super) fn listen(noc: &Namespace) -> Self {
        let listener = noc.enter(|| TcpListener::bind("127.0.0.1:7600")).unwrap();
        listener.set_nonblocking(true).unwrap();
        let [taken, offered] = [(); 2].map(|()| Arc::<Mutex<Vec<Value>>>::default());
        let record = taken.clone();
        let answer = async move |headers: HeaderMap, body: Bytes| {
            Webhook::new(SECRET).unwrap().verify(&body, &headers).unwrap();
            let (callback, mut offered) = (serde_json::from_slice::<Value>(&body).unwrap(), offered.lock().unwrap());
            if callback["type"] == "link.changed" && !offered.contains(&callback) {
                offered.push(callback);
                return StatusCode::SERVICE_UNAVAILABLE;
            }
            record.lock().unwrap().push(callback);
            StatusCode::NO_CONTENT
        };
        let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        runtime.spawn(async {
            axum::serve(tokio::net::TcpListener::from_std(listener)?, Router::new().route("/", post(answer))).await
        });
        Self { taken, _runtime: runtime }
    }

    /// Waits for such a callback, and forgets all up to it.
    #[track_caller]
    pub(super) fn wait_for(&self, what: &str, check: impl Fn(&Value) -> bool) {
        wait_until(what, || {
            let mut taken = self.taken.lock().unwrap();
            taken.iter().position(&check).map(|at| taken.drain(..=at).count()).is_some()
        });
    }
}

/// Stands in for an agent on `noc`'s loopback.
pub(super) struct Notifications(UdpSocket, Inbox);

impl Notifications {
    pub(super) fn listen(noc: &Namespace, port: u16) -> Self {
        let socket = noc.enter(|| UdpSocket::bind(("127.0.0.1", port))).unwrap();
        socket.set_nonblocking(true).unwrap();
        Self(socket, Inbox::new(NotificationKey::parse(NOTIFY_KEY.as_bytes()).unwrap(), Utc::now()))
    }

    /// The next one that is waiting and that an agent would take.
    pub(super) fn next(&mut self) -> Option<(String, LinkEvent)> {
        let mut datagram = [0; 512];
        loop {
            let length = self.0.recv(&mut datagram).ok()?;
            if let Ok(notification) = self.1.open(&datagram[..length], Utc::now()) {
                return Some((notification.link.to_string(), notification.event));
            }
        }
    }

    #[track_caller]
    pub(super) fn wait_for(&mut self, link: &str, check: impl Fn(LinkEvent) -> bool) {
        wait_until("a notification", || std::iter::from_fn(|| self.next()).any(|it| it.0 == link && check(it.1)));
    }
}
