use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Extension,
    extract::State,
    http::HeaderMap,
    response::{
        IntoResponse,
        sse::{Event, KeepAlive, Sse},
    },
};
use futures_util::{Stream, StreamExt, stream};
use serde::Deserialize;
use spanlease_api_types::task::{Task, TaskKind};
use spanlease_broker::{Account, Actor, Broker, Subscription, TaskUpdate};
use spanlease_model::problem::{Code, Failure};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore};
use utoipa::IntoParams;
use uuid::Uuid;

use crate::{
    Stopping,
    extract::{Id, Options},
    problem::{ApiError, Result},
};

/// For each tenant, and for the operators together.
const MAX_STREAMS: usize = 256;
/// A stream ends this soon after its token.
const CHECK_EVERY: Duration = Duration::from_secs(2);
const KEEP_ALIVE: Duration = Duration::from_secs(5);
static STREAMS: Mutex<BTreeMap<Account, Arc<Semaphore>>> = Mutex::const_new(BTreeMap::new());

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(super) struct Following {
    /// With `false`, the stream ends after what has happened so far.
    #[param(default = true)]
    follow: Option<bool>,
}

struct Follower {
    broker: Broker,
    actor: Actor,
    checked_at: Instant,
    kind: TaskKind,
    id: Uuid,
    follow: bool,
    changes: Subscription,
    after: u64,
    shown: Option<Task>,
    /// The update to send next. `None` means that one must be waited for.
    ready: Option<TaskUpdate>,
    _slot: OwnedSemaphorePermit,
}

impl Follower {
    /// The next messages, and this follower again unless they are the last. An error ends the stream, and the
    /// client resumes.
    async fn step(mut self) -> Option<(Vec<std::result::Result<Event, axum::Error>>, Option<Self>)> {
        let update = match self.ready.take() {
            Some(update) => update,
            None => {
                self.changes.next().await;
                if self.checked_at.elapsed() > CHECK_EVERY {
                    self.checked_at = self.broker.auth().is_still_valid(&self.actor).await.ok()?.then(Instant::now)?;
                }
                self.broker.tasks().update(self.actor.account, self.kind, self.id, self.after).await.ok()?
            }
        };
        let mut messages: Vec<_> = update
            .events
            .iter()
            .map(|event| Event::default().event("event").id(event.id.to_string()).json_data(event))
            .collect();
        self.after = update.events.last().map_or(self.after, |event| event.id);
        if update.more {
            self.ready =
                Some(self.broker.tasks().update(self.actor.account, self.kind, self.id, self.after).await.ok()?);
        } else if self.shown.as_ref() != Some(&update.task) {
            messages.push(
                Event::default().event(self.kind.to_string()).json_data(self.shown.insert(update.task).untagged()),
            );
        }
        let goes_on = update.more || (self.follow && !update.last);
        Some((messages, goes_on.then_some(self)))
    }
}

macro_rules! follow {
    ($(#[doc = $doc:tt])* $name:ident, $kind:ident, $path:tt, $tag:tt) => {
        $(#[doc = $doc])*
        #[utoipa::path(
            get, path = $path, tag = $tag,
            params(("id" = Uuid, Path), ("Last-Event-ID" = Option<u64>, Header, description = "Only later events are sent."), Following),
            responses((status = 200, description = "The stream", content(("text/event-stream")))),
        )]
        pub(super) async fn $name(
            State(broker): State<Broker>,
            Extension(actor): Extension<Actor>,
            Id(id): Id<Uuid>,
            Options(options): Options<Following>,
            Extension(stopping): Extension<Stopping>,
            headers: HeaderMap,
        ) -> impl IntoResponse {
            let stream = stream_of(broker, actor, (TaskKind::$kind, id), options, headers).await;
            let keep_alive = KeepAlive::new().interval(KEEP_ALIVE);
            // A proxy such as nginx would otherwise hold the events back until its buffer is full.
            let unbuffered = [("x-accel-buffering", "no")];
            stream.map(|stream| (unbuffered, Sse::new(stream.take_until(stopping)).keep_alive(keep_alive)))
        }
    };
}

follow!(
    /// Follow a transfer
    ///
    /// Server-sent events. An `event` message holds an `Event`, and has an id from which the stream can resume. A
    /// `transfer` message holds the whole `Transfer` whenever it changes. The stream ends once the transfer has ended
    /// and its bandwidth has been given back.
    follow_transfer, Transfer, "/v1/transfers/{id}/events", "transfers"
);
follow!(
    /// Follow a reservation
    ///
    /// As for a transfer, with `reservation` messages that hold the whole `Reservation`.
    follow_reservation, Reservation, "/v1/reservations/{id}/events", "reservations"
);
follow!(
    /// Follow a schedule
    ///
    /// As for a transfer, with `schedule` messages that hold the whole `Schedule`.
    follow_schedule, Schedule, "/v1/schedules/{id}/events", "schedules"
);

async fn stream_of(
    broker: Broker,
    actor: Actor,
    (kind, id): (TaskKind, Uuid),
    options: Following,
    headers: HeaderMap,
) -> Result<impl Stream<Item = std::result::Result<Event, axum::Error>>> {
    let after =
        headers.get("last-event-id").map_or(Some(0), |value| value.to_str().ok()?.parse::<i64>().ok()?.try_into().ok());
    let after = after.ok_or_else(|| ApiError(Failure::invalid("Last-Event-ID", "pass the id of an event")))?;
    let slots =
        STREAMS.lock().await.entry(actor.account).or_insert_with(|| Arc::new(Semaphore::new(MAX_STREAMS))).clone();
    let slot = slots.try_acquire_owned().map_err(|_| {
        ApiError::new(Code::LimitReached, format!("a broker serves each tenant at most {MAX_STREAMS} event streams"))
    })?;
    let changes = broker.tasks().subscribe(id);
    let ready = Some(broker.tasks().update(actor.account, kind, id, after).await?);
    let follower = Follower {
        broker,
        actor,
        checked_at: Instant::now(),
        kind,
        id,
        follow: options.follow.unwrap_or(true),
        changes,
        after,
        shown: None,
        ready,
        _slot: slot,
    };
    let batches = stream::unfold(Some(follower), |follower| async { follower?.step().await });
    Ok(batches.flat_map(stream::iter))
}
