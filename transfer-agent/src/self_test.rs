//! Says what this gateway has, and measures how fast it is. That takes about a second, and sends nothing off the host.

use std::{
    fs,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use spanlease_model::{
    Rate,
    capacity::{Figure, Resources, SelfTest},
};
use spanlease_multipath::{Credentials, PathSpec, Session, SessionConfig};
use spanlease_protocol::message::ToBroker;
use tokio::{sync::Mutex, task::spawn_blocking, time::timeout};
use uuid::Uuid;

use crate::agent::Agent;

/// What a slow task takes, in threads' stacks and small buffers.
const BYTES_FOR_A_TASK: u64 = 1_000_000;
const DESCRIPTORS_FOR_A_TASK: u64 = 16;
const MAX_TASKS: u64 = 4096;
const SEND_FOR: Duration = Duration::from_millis(300);
const HASH_FOR: Duration = Duration::from_millis(30);

fn id_of(parts: &[&[u8]]) -> Uuid {
    let hash = parts.iter().fold(blake3::Hasher::new(), |mut hasher, part| hasher.update(part).clone()).finalize();
    Uuid::from_u128(u128::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index])))
}

pub(crate) fn resources(agent: &Agent) -> Resources {
    // Every container on a machine sees the same one, and no two machines do.
    let boot = fs::read("/proc/sys/kernel/random/boot_id")
        .unwrap_or_else(|_| agent.identity.party().agent.into_bytes().into());
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile).current.unwrap_or(u64::MAX);
    let memory_bytes = agent.config.memory_bytes;
    Resources {
        host: id_of(&[&boot]),
        volume: agent
            .copies
            .storage
            .volume_name()
            .map(|(name, is_local)| id_of(&[if is_local { &boot } else { &[] }, name.as_bytes()])),
        memory_bytes,
        max_tasks: (memory_bytes / BYTES_FOR_A_TASK).min(descriptors / DESCRIPTORS_FOR_A_TASK).clamp(1, MAX_TASKS)
            as u32,
    }
}

/// Sends the figures to the broker. Storage that hangs holds up only the next self-test.
pub(crate) async fn answer(agent: Arc<Agent>) {
    static ONE_AT_A_TIME: Mutex<()> = Mutex::const_new(());
    let Ok(_running) = ONE_AT_A_TIME.try_lock() else { return };
    let (for_storage, mut figures) = (agent.clone(), SelfTest::new());
    let hashing = spawn_blocking(hashing).await.unwrap_or_default();
    figures.extend((hashing > 0.0).then_some((Figure::Hashing, hashing as u64)));
    match timeout(SEND_FOR * 5, packets(&agent)).await.map_err(anyhow::Error::from).flatten() {
        // A copy hashes what it sends, on the same processors.
        Ok(rate) => _ = figures.insert(Figure::Packets, (1.0 / (1.0 / rate + 1.0 / hashing)) as u64),
        Err(error) => tracing::warn!("the self-test cannot send to itself: {error:#}"),
    }
    match spawn_blocking(move || for_storage.copies.staging_registry.test_storage(&for_storage.copies.storage))
        .await
        .map_err(Into::into)
        .flatten()
    {
        Ok(of_storage) => figures.extend(of_storage),
        Err(error) => tracing::warn!("the self-test cannot measure the storage: {error}"),
    }
    let shown = Vec::from_iter(figures.iter().map(|(figure, value)| format!("{figure} {}", figure.format(*value))));
    tracing::info!("self-test: {}", shown.join(", "));
    let _ = agent.to_broker.send(ToBroker::Measured { figures });
}

/// In bit/s, on one core.
fn hashing() -> f64 {
    let (zeros, mut hasher, began) = (vec![0; 64 << 10], blake3::Hasher::new(), Instant::now());
    while began.elapsed() < HASH_FOR {
        hasher.update(&zeros);
    }
    std::hint::black_box(hasher.finalize());
    hasher.count() as f64 * 8.0 / began.elapsed().as_secs_f64()
}

/// In bit/s, between two sessions on loopback. This host is both ends, so a real copy can only be faster.
async fn packets(agent: &Agent) -> anyhow::Result<f64> {
    let new_key = || rcgen::KeyPair::generate_for(&rcgen::PKCS_ED25519).map(Credentials::new);
    let (keys, sockets) = (
        [new_key()?, new_key()?],
        [UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?, UdpSocket::bind((Ipv4Addr::LOCALHOST, 0))?],
    );
    let (addresses, id): ([SocketAddr; 2], _) = ([sockets[0].local_addr()?, sockets[1].local_addr()?], Uuid::new_v4());
    drop(sockets);
    let config = || SessionConfig { cores: agent.sessions.cores.clone(), ..SessionConfig::default() };
    let start = |own: usize| Session::start(&keys[own], keys[1 - own].pin, "self-test", config());
    let sessions = [start(0)?, start(1)?];
    for (own, session) in sessions.iter().enumerate() {
        let path = PathSpec {
            id,
            links: Vec::new(),
            local: addresses[own],
            remote: addresses[1 - own],
            dscp: 0,
            rtt: Duration::from_millis(1),
            shared: false,
            by_port: false,
            udp_only: false,
            allocated: true,
            backup: false,
            send_rate: Rate::mbit(100_000),
            receive_rate: Rate::mbit(100_000),
            largest_datagram: 1472,
        };
        session.set_paths(vec![path]).await;
    }
    let channels = sessions.each_ref().map(Session::first_channel);
    let (writer, mut reader, block) =
        (channels[0].writer(0, false)?, channels[1].reader(0)?, Bytes::from(vec![0; 1 << 20]));
    let send = async { while writer.write(block.clone()).await.is_ok() {} };
    let receive = async {
        reader.read().await?;
        let (began, mut bytes) = (Instant::now(), 0);
        while began.elapsed() < SEND_FOR {
            bytes += reader.read().await?.map_or(0, |data| data.len());
        }
        anyhow::Ok(bytes as f64 * 8.0 / began.elapsed().as_secs_f64())
    };
    let rate = tokio::select! {
        () = send => Err(anyhow::anyhow!("its session has ended")),
        rate = receive => rate,
    };
    for session in &sessions {
        session.stop().await?;
    }
    rate
}
