//! The WebSocket that the agent keeps open to its broker.
//!
//! Nothing is queued while it is down. Jobs repeat their reports, and the broker sends all grants again when it is
//! back.

use std::{convert::Infallible, net::IpAddr, sync::Arc, time::Duration};

use anyhow::{Context as _, bail};
use chrono::Utc;
use futures_util::{SinkExt, StreamExt};
use spanlease_live::{cannot_route, cannot_route_packets, connect_unrouted};
use spanlease_model::{
    gateway::Hello,
    problem::{Code, Failure},
};
use spanlease_multipath::buffer_sizes;
use spanlease_protocol::message::{KEEP_ALIVE, MAX_MESSAGE, PROTOCOL, ToAgent, ToBroker};
use tokio::{
    net::TcpStream,
    time::{Instant, timeout, timeout_at},
};
use tokio_tungstenite::{
    Connector, MaybeTlsStream, WebSocketStream,
    tungstenite::{self, Message, client::IntoClientRequest, protocol::WebSocketConfig},
};
use uuid::Uuid;

use crate::{agent::Agent, queries, self_test, supervisor::Supervisor};

type Socket = WebSocketStream<MaybeTlsStream<TcpStream>>;

const LONGEST_PAUSE: Duration = Duration::from_secs(2);
const MAX_ADDRESSES: usize = 16;

/// Reconnects for ever. Returns only if the broker refuses this agent's credential.
pub(crate) async fn serve(agent: &Arc<Agent>, supervisor: &mut Supervisor) -> anyhow::Error {
    let boot_id = Uuid::new_v4();
    let lacks =
        [cannot_route(&agent.config.allowed_nets).await, cannot_route_packets(&agent.config.allowed_nets).await];
    let mut pause = Duration::ZERO;
    let mut last_warning = String::new();
    loop {
        let error = match timeout(3 * KEEP_ALIVE, connect(agent)).await.context("no answer").flatten() {
            Ok((socket, local)) => {
                let Err(error) =
                    exchange_messages(agent, supervisor, socket, hello(agent, boot_id, local, lacks.clone())).await;
                if agent.config.monitor.set_connected(false) {
                    (pause, last_warning) = (Duration::ZERO, String::new());
                }
                error
            }
            Err(error) => error,
        };
        if matches!(error.downcast_ref(), Some(tungstenite::Error::Http(response)) if response.status() == 401) {
            return Failure::new(
                Code::Unauthenticated,
                "the broker does not know this agent, or has revoked it; enrol again in an empty --dir",
            )
            .into();
        }
        let message = format!("{error:#}");
        if message != last_warning {
            tracing::warn!("no connection to the broker ({message}); work goes on while its grants last");
            last_warning = message;
        }
        pause = (pause * 2).clamp(Duration::from_millis(100), LONGEST_PAUSE);
        tokio::time::sleep(pause.mul_f64(rand::random_range(0.5..1.0))).await;
    }
}

async fn connect(agent: &Agent) -> anyhow::Result<(Socket, IpAddr)> {
    let broker = &agent.identity.enrolled().broker;
    let mut request = format!("{}/v1/agents/connection", broker.url.replacen("http", "ws", 1)).into_client_request()?;
    request.headers_mut().insert("authorization", format!("Bearer {}", broker.token.expose()).parse()?);
    let uri = request.uri();
    let port = uri.port_u16().unwrap_or(if uri.scheme_str() == Some("wss") { 443 } else { 80 });
    let stream = connect_unrouted(&format!("{}:{port}", uri.host().unwrap_or_default())).await?;
    stream.set_nodelay(true)?;
    let local = stream.local_addr()?.ip();
    let limits = WebSocketConfig::default().max_message_size(Some(MAX_MESSAGE));
    let tls = Connector::Rustls(Arc::new(broker.tls_config()?));
    let (socket, _) = tokio_tungstenite::client_async_tls_with_config(request, stream, Some(limits), Some(tls)).await?;
    Ok((socket, local))
}

fn hello(
    agent: &Agent,
    boot_id: Uuid,
    toward_broker: IpAddr,
    [cannot_route, cannot_route_packets]: [Option<String>; 2],
) -> Hello {
    let config = &agent.config;
    let addresses = match config.advertise.or(config.bind) {
        Some(address) => vec![address],
        None => {
            let interfaces = if_addrs::get_if_addrs().unwrap_or_default();
            let others = interfaces.iter().filter(|it| !it.is_loopback() && !it.is_link_local()).map(|it| it.ip());
            [toward_broker].into_iter().chain(others.filter(|ip| *ip != toward_broker)).take(MAX_ADDRESSES).collect()
        }
    };
    let (receive, send) = buffer_sizes().unwrap_or_default();
    Hello {
        protocol: PROTOCOL,
        release: env!("CARGO_PKG_VERSION").into(),
        boot_id,
        addresses,
        first_port: *config.ports.start(),
        last_port: *config.ports.end(),
        has_root: config.root.is_some(),
        read_only: config.read_only,
        receive_buffer_bytes: receive as u64,
        send_buffer_bytes: send as u64,
        rdma: agent.sessions.rdma.describe(),
        allowed_nets: config.allowed_nets.clone(),
        cannot_route,
        cannot_route_packets,
    }
}

async fn send(socket: &mut Socket, message: &ToBroker) -> anyhow::Result<()> {
    Ok(timeout(3 * KEEP_ALIVE, socket.send(Message::text(serde_json::to_string(message)?))).await??)
}

async fn exchange_messages(
    agent: &Arc<Agent>,
    supervisor: &mut Supervisor,
    mut socket: Socket,
    hello: Hello,
) -> anyhow::Result<Infallible> {
    let mut outgoing = agent.to_broker.subscribe();
    send(&mut socket, &ToBroker::Hello { hello: hello.into(), resources: self_test::resources(agent) }).await?;
    let (mut last_heard, mut is_heard) = (Instant::now(), false);
    loop {
        tokio::select! {
                    // A message lost to an overflow is said again by its job.
                    message = outgoing.recv() => if let Ok(message) = message {
                        send(&mut socket, &message).await?;
                    },
                    messages = agent.outbox.next() => for message in messages {
                        send(&mut socket, &message).await?;
                    },
                    frame = timeout_at(last_heard + 3 * KEEP_ALIVE, socket.next()) => {
                        last_heard = Instant::now();
                        match frame.context("the broker fell silent")?.context("the broker hung up")?? {
                            Message::Text(text) => match serde_json::from_str(&text).ok().context("the broker's message is not understood")? {
                                ToAgent::Holds { grants } => {
                                    supervisor.keep_only(grants).await;
                                    agent.copies.staging_registry.ask_broker();
                                    // Only now does the broker count it as online, and take reports on them.
                                    if !std::mem::replace(&mut is_heard, true) {
                                        let enrolled = agent.identity.enrolled();
        tracing::info!("endpoint {} is connected to {}", enrolled.endpoint, enrolled.broker.url);
        agent.config.monitor.set_connected(true);
        agent.outbox.on_connected();
                                    }
                                }
                                ToAgent::Grants { grants } => supervisor.apply_grants(grants).await,
                                ToAgent::Pace { every_ms } => agent.outbox.set_pace(every_ms),
                                ToAgent::Measure => _ = tokio::spawn(self_test::answer(agent.clone())),
                                ToAgent::Ping { sent_at } => {
                                    send(&mut socket, &ToBroker::Pong { sent_at, clock: Utc::now() }).await?;
                                    supervisor.repeat().await;
                                    agent.copies.staging_registry.ask_broker();
                                }
                                ToAgent::Keys { grant_keys, token } => {
                                    let kid = grant_keys.last().context("the broker has no key")?.kid.clone();
                                    let agent = agent.clone();
                                    match tokio::task::spawn_blocking(move || agent.identity.renew(grant_keys, token)).await? {
                                        Ok(()) => send(&mut socket, &ToBroker::KeysStored { kid }).await?,
                                        Err(error) => tracing::warn!("the broker's new key is not stored: {error:#}"),
                                    }
                                }
                                ToAgent::Ask { id, query } => queries::answer(agent, id, query),
                                ToAgent::Ended { tasks } => {
                                    let agent = agent.clone();
                                    tokio::task::spawn_blocking(move || agent.copies.staging_registry.remove_ended(&tasks, &agent.copies.storage));
                                }
                                ToAgent::Unknown => {}
                            },
                            Message::Close(Some(frame)) => bail!("the broker hung up: {}", spanlease_model::inert(&frame.reason)),
                            _ => {}
                        }
                    }
                }
    }
}
