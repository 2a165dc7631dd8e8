//! Follows a task's event stream through broker restarts, and shows its progress on stderr.

use std::time::{Duration, Instant};

use eventsource_stream::Eventsource;
use futures_util::{StreamExt, stream::BoxStream};
use indicatif::{ProgressBar, ProgressStyle};
use reqwest::Method;
use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
    task::{Task, TaskKind},
    transfer::Transfer,
};
use spanlease_model::{inert, problem::Code};
use uuid::Uuid;

use crate::{client::Client, output::Output, render};

const RECONNECT_EVERY: Duration = Duration::from_millis(500);
/// Where stderr is not a terminal, progress is a line this often.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub(crate) enum Message {
    Event(Event),
    Task(Task),
    /// The broker has gone away, and is being tried again.
    Lost(String),
}

pub(crate) struct Feed<'a> {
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

impl<'a> Feed<'a> {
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

/// The live display.
pub(crate) struct Display {
    bar: ProgressBar,
    output: Output,
    /// Shows every event, and not just those that a waiting user should know of.
    verbose: bool,
    last_line: Option<Instant>,
    /// Why the transfer is paused, as last said.
    pause: Option<String>,
}

impl Display {
    pub(crate) fn new(output: Output, verbose: bool) -> Self {
        let bar = if output.quiet { ProgressBar::hidden() } else { ProgressBar::new(1000) };
        if let Ok(style) = ProgressStyle::with_template("{prefix}\n[{wide_bar}]\n{msg}") {
            bar.set_style(style.progress_chars("=> "));
        }
        Self { bar, output, verbose, last_line: (!verbose).then(Instant::now), pause: None }
    }

    pub(crate) fn say(&self, text: impl std::fmt::Display) {
        self.bar.suspend(|| self.output.note(text));
    }

    /// A pause can last until the deadline, so its cause is said at once, and with `--quiet` too.
    fn explain_pause(&mut self, transfer: &Transfer) {
        let pause = transfer.notice.clone().filter(|_| transfer.state == State::Paused);
        if let Some(cause) = pause.as_ref().filter(|_| pause != self.pause && self.bar.is_hidden()) {
            self.output.warn(format_args!("transfer {} is paused: {}", transfer.id, inert(cause)));
        }
        self.pause = pause;
    }

    pub(crate) fn show(&mut self, message: &Message) {
        if let Message::Task(Task::Transfer(transfer)) = message {
            self.explain_pause(transfer);
        }
        match message {
            Message::Lost(cause) => self.say(format_args!("{cause}; the task goes on, and so does this wait")),
            Message::Event(event) => {
                let routine = [
                    EventKind::Submitted,
                    EventKind::Scanned,
                    EventKind::Admitted,
                    EventKind::StateChanged,
                    EventKind::RateChanged,
                    EventKind::Released,
                ];
                if self.verbose || !routine.contains(&event.kind) {
                    self.say(render::event(event));
                }
            }
            Message::Task(task) if task.state().is_final() => {}
            Message::Task(task) if !self.bar.is_hidden() => {
                let (line, done, paths, notice) = render::progress(task);
                self.bar.set_position((done * 1000.0) as u64);
                self.bar.set_prefix(line);
                self.bar.set_message(paths + &notice.map(|notice| format!("\n{}", inert(notice))).unwrap_or_default());
            }
            Message::Task(task) if self.last_line.is_none_or(|at| at.elapsed() >= LINE_EVERY) => {
                self.last_line = Some(Instant::now());
                let (line, _, paths, notice) = render::progress(task);
                let lines =
                    [Some(line), Some(paths).filter(|paths| self.verbose && !paths.is_empty()), notice.map(inert)];
                lines.into_iter().flatten().for_each(|line| self.say(line));
            }
            Message::Task(_) => {}
        }
    }

    /// Shows the feed until the task is as `done` wants it, or has ended.
    pub(crate) async fn until(&mut self, feed: &mut Feed<'_>, done: impl Fn(&Task) -> bool) -> anyhow::Result<Task> {
        while let Some(message) = feed.next().await? {
            self.show(&message);
            if let Message::Task(task) = message
                && (task.state().is_final() || done(&task))
            {
                return Ok(task);
            }
        }
        anyhow::bail!("the event stream ended early")
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
