use std::{convert::Infallible, time::Duration};

use axum::{
    Extension, Json,
    extract::{
        State, WebSocketUpgrade,
        ws::{CloseFrame, Message, WebSocket, close_code, rejection::WebSocketUpgradeRejection},
    },
    response::Response,
};
use chrono::Utc;
use spanlease_broker::{AgentConnection, AuditedRequest, Broker, Caller, Subscription};
use spanlease_model::{
    enrolment::{Enrolment, NewAgent},
    problem::Code,
};
use spanlease_protocol::message::{KEEP_ALIVE, ToAgent, ToBroker};
use tokio::time::{Instant, interval, timeout, timeout_at};
use uuid::Uuid;

use super::Reply;
use crate::{
    extract::{Bearer, LenientBody},
    problem::{ApiError, Result},
};

/// The largest message from an agent, in bytes.
const MAX_INCOMING: usize = 1 << 20;
/// An agent whose first self-test takes longer goes online without it.
const MEASURE_WITHIN: Duration = Duration::from_secs(5);

/// Enrol an agent (with an invite as the token)
#[utoipa::path(post, path = "/v1/agents", tag = "agents", request_body = NewAgent, responses((status = 200, description = "The agent's credential", body = Enrolment)))]
pub(super) async fn enrol_agent(
    State(broker): State<Broker>,
    Bearer(caller): Bearer,
    Extension(audited): Extension<AuditedRequest>,
    LenientBody(request): LenientBody<NewAgent>,
) -> Reply<Enrolment> {
    let Caller::Invite(invite) = caller else {
        return Err(ApiError::new(
            Code::Forbidden,
            "this needs an invite from `spanlease agent invite`, not a context",
        ));
    };
    Ok(Json(broker.agents().enrol(invite, request, audited).await?))
}

/// Open an agent's control connection (agents)
#[utoipa::path(get, path = "/v1/agents/connection", tag = "agents", responses((status = 101, description = "A WebSocket")))]
pub(super) async fn connect_agent(
    State(broker): State<Broker>,
    Bearer(caller): Bearer,
    upgrade: std::result::Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let Caller::Agent(agent) = caller else {
        return Err(ApiError::new(Code::Forbidden, "this needs an agent's token"));
    };
    let upgrade = upgrade.map_err(|error| ApiError::new(Code::InvalidRequest, error.body_text()))?;
    Ok(upgrade.max_message_size(MAX_INCOMING).max_frame_size(MAX_INCOMING).on_upgrade(async move |mut socket| {
        let Err(ApiError(failure)) = serve(&broker, agent, &mut socket).await;
        tracing::info!(%agent, "disconnected: {failure}");
        let reason = &failure.detail[..failure.detail.floor_char_boundary(120)];
        let _ = timeout(
            KEEP_ALIVE,
            socket.send(Message::Close(Some(CloseFrame { code: close_code::AWAY, reason: reason.into() }))),
        )
        .await;
    }))
}

fn disconnected(why: &str) -> ApiError {
    ApiError::new(Code::Unavailable, why)
}

async fn receive(socket: &mut WebSocket, since: Instant) -> Result<ToBroker> {
    match timeout_at(since + 3 * KEEP_ALIVE, socket.recv()).await.map_err(|_| disconnected("it fell silent"))? {
        Some(Ok(Message::Text(text))) => {
            serde_json::from_str(&text).map_err(|_| disconnected("its message is not understood"))
        }
        Some(Ok(Message::Close(_))) | None => Err(disconnected("it hung up")),
        Some(Err(error)) => Err(disconnected(&format!("it broke off: {error}"))),
        Some(Ok(_)) => Ok(ToBroker::Unknown),
    }
}

async fn send(socket: &mut WebSocket, message: &ToAgent) -> Result<()> {
    let sent = timeout(3 * KEEP_ALIVE, socket.send(Message::text(serde_json::json!(message).to_string()))).await;
    sent.ok().and_then(|sent| sent.ok()).ok_or_else(|| disconnected("it takes no messages"))
}

async fn serve(broker: &Broker, agent: Uuid, socket: &mut WebSocket) -> Result<Infallible> {
    let ToBroker::Hello { hello, resources } = receive(socket, Instant::now()).await? else {
        return Err(disconnected("it did not say hello"));
    };
    let mut connection = broker.agents().greet(agent, *hello, resources).await?;
    // Otherwise a transfer could find it online before anything is known of it, and be refused.
    if connection.is_measuring() {
        send(socket, &ToAgent::Measure).await?;
        let asked = Instant::now();
        while connection.is_measuring()
            && let Ok(message) = timeout_at(asked + MEASURE_WITHIN, receive(socket, asked)).await
        {
            connection.on_message(message?).await?;
        }
    }
    let changes = broker.agents().subscribe(agent);
    connection.open().await?;
    tracing::info!(%agent, "connected");
    let beside = broker.clone();
    tokio::spawn(async move {
        if let Err(error) = beside.files().compare_roots(agent).await {
            tracing::debug!(%agent, "its root is not compared with the others': {error}");
        }
    });
    let ended = exchange(&mut connection, changes, socket).await;
    connection.close().await?;
    ended
}

async fn exchange(
    connection: &mut AgentConnection,
    mut changes: Subscription,
    socket: &mut WebSocket,
) -> Result<Infallible> {
    let (mut pings, mut last_received) = (interval(KEEP_ALIVE), Instant::now());
    loop {
        tokio::select! {
            message = receive(socket, last_received) => {
                last_received = Instant::now();
                if let Some(reply) = connection.on_message(message?).await? {
                    send(socket, &reply).await?;
                }
            }
            () = changes.next() => {
                for message in connection.outgoing().await? {
                    send(socket, &message).await?;
                }
            }
            _ = pings.tick() => send(socket, &ToAgent::Ping { sent_at: Utc::now() }).await?,
        }
    }
}
