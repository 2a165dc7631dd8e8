//! Follows a task's event stream. After a lost connection it resumes from the last event, so none is missed.

use std::time::Duration;

use eventsource_stream::Eventsource;
use futures_util::{StreamExt, stream::BoxStream};
use reqwest::Method;
use spanlease_api_types::{
    event::Event,
    task::{Task, TaskKind},
};
use spanlease_model::problem::Code;
use uuid::Uuid;

use crate::client::Client;

const RECONNECT_EVERY: Duration = Duration::from_millis(500);

pub(crate) enum Message {
    Event(Event),
    Task(Task),
    /// The broker has gone away, and is being tried again.
    Lost(String),
}

pub(crate) struct EventStream<'a> {
    client: &'a Client,
    kind: TaskKind,
    id: Uuid,
    follow: bool,
    last_event: u64,
    messages: Option<BoxStream<'static, Result<eventsource_stream::Event, String>>>,
    /// The last `Task` was the end of what was asked for.
    complete: bool,
    lost: bool,
}

impl<'a> EventStream<'a> {
    /// For a task that is known to exist. Without `follow`, it ends after what has happened so far.
    pub(crate) fn new(client: &'a Client, kind: TaskKind, id: Uuid, follow: bool) -> Self {
        Self { client, kind, id, follow, last_event: 0, messages: None, complete: false, lost: false }
    }

    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Message>> {
        loop {
            let Some(messages) = &mut self.messages else {
                let request = self
                    .client
                    .request(Method::GET, &format!("/{}s/{}/events?follow={}", self.kind, self.id, self.follow));
                match self.client.send(request.header("last-event-id", self.last_event)).await {
                    Ok(response) => {
                        self.messages = Some(
                            response
                                .bytes_stream()
                                .eventsource()
                                .map(|message| message.map_err(|error| error.to_string()))
                                .boxed(),
                        );
                        self.lost = false;
                    }
                    Err(failure) if matches!(failure.code, Code::Unavailable | Code::LimitReached) => {
                        if !std::mem::replace(&mut self.lost, true) {
                            return Ok(Some(Message::Lost(failure.detail)));
                        }
                        tokio::time::sleep(RECONNECT_EVERY).await;
                    }
                    Err(failure) => return Err(failure.into()),
                }
                continue;
            };
            match messages.next().await {
                Some(Ok(message)) if message.event == "event" => {
                    let event: Event = serde_json::from_str(&message.data)?;
                    self.last_event = event.id;
                    return Ok(Some(Message::Event(event)));
                }
                Some(Ok(message)) if message.event == self.kind.to_string() => {
                    let task = self.kind.parse(&message.data)?;
                    self.complete = !self.follow || task.state().is_final();
                    return Ok(Some(Message::Task(task)));
                }
                Some(Ok(_)) => {}
                None if self.complete => return Ok(None),
                None | Some(Err(_)) => {
                    self.messages = None;
                    tokio::time::sleep(RECONNECT_EVERY).await;
                }
            }
        }
    }
}
