//! `spanlease show`, `watch`, `wait`, `events`, `cancel`, `release`, `pause` and `resume`

use std::time::Duration;

use serde::Serialize;
use spanlease_api_types::{
    state::State,
    task::{Task, TaskKind},
};
use spanlease_model::{
    Invalid, inert,
    labels::Labels,
    problem::{Code, Failure},
    units::{format_duration, parse_duration},
};
use uuid::Uuid;

use crate::{
    client::Client,
    event_stream::{EventStream, Message},
    exit::Exit,
    interrupt,
    output::{Output, print},
    parse,
    progress::Progress,
    render,
};

#[derive(Clone, clap::Args)]
pub(crate) struct Id {
    /// The id of a transfer, reservation or schedule, or enough of its beginning to tell it from the others
    id: String,
}

#[derive(clap::Args)]
pub(crate) struct LabelArgs {
    /// A label to find it by, such as team=vision; repeatable
    #[arg(long, value_parser = parse::label, value_name = "NAME=VALUE")]
    label: Vec<(String, String)>,
}

impl LabelArgs {
    pub(super) fn labels(self) -> Result<Labels, Invalid> {
        let (count, labels) = (self.label.len(), Labels::from_iter(self.label));
        if labels.len() == count { Ok(labels) } else { Err(Invalid("--label: a name is given twice".into())) }
    }
}

impl From<String> for Id {
    fn from(id: String) -> Self {
        Self { id }
    }
}

impl Id {
    pub(super) async fn find(&self, client: &Client) -> anyhow::Result<Task> {
        let id = self.id.trim();
        if id.is_empty() || !id.chars().all(|it| it.is_ascii_hexdigit() || it == '-') {
            let detail =
                format!("there is no transfer, reservation or schedule {}; `spanlease list` shows the ids", inert(id));
            return Err(Failure::new(Code::NotFound, detail).into());
        }
        client.get(&format!("/tasks/{id}")).await
    }

    /// It asks the broker only about one that is not whole.
    pub(super) async fn whole(&self, client: &Client) -> anyhow::Result<Uuid> {
        match self.id.trim().parse() {
            Ok(id) => Ok(id),
            Err(_) => Ok(self.find(client).await?.id()),
        }
    }
}

#[derive(clap::Args)]
pub(crate) struct WaitArgs {
    #[command(flatten)]
    id: Id,
    /// Stop waiting after this long, with exit code 8; the task goes on
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct ReleaseArgs {
    /// The reservation
    id: String,
    /// End it now, and let the copies that it carries fail
    #[arg(long)]
    force: bool,
    /// Stop waiting for its copies after this long, with exit code 8; it is still released after them
    #[arg(long, value_parser = parse_duration, value_name = "DURATION")]
    timeout: Option<Duration>,
}

#[derive(clap::Args)]
pub(crate) struct EventsArgs {
    #[command(flatten)]
    id: Id,
    /// Go on until the task has ended and given its bandwidth back
    #[arg(short, long)]
    follow: bool,
}

pub(super) fn print_task(task: &Task, output: Output) {
    output.result(&task.untagged(), [task.id()], || render::task(task, None));
    echo_warnings(task, output);
}

/// A script that reads only the id or JSON would otherwise never show them.
fn echo_warnings(task: &Task, output: Output) {
    let warnings = match task {
        Task::Transfer(it) => &it.warnings[..],
        Task::Schedule(it) => &it.warnings[..],
        Task::Reservation(_) => &[],
    };
    warnings.iter().for_each(|warning| output.echo(format_args!("warning: {}", inert(warning))));
}

pub(crate) async fn show(client: &Client, id: Id, output: Output) -> anyhow::Result<()> {
    let task = id.find(client).await?;
    let is_text = !output.json && !output.quiet && task.kind() != TaskKind::Schedule;
    let usage = if is_text { Some(client.get(&format!("/tasks/{}/usage", task.id())).await?) } else { None };
    output.result(&task.untagged(), [task.id()], || render::task(&task, usage.as_ref()));
    Ok(())
}

/// `action` is the last part of the route: `cancel`, `pause` or `resume`.
pub(crate) async fn act(client: &Client, id: Id, action: &str, output: Output) -> anyhow::Result<()> {
    let before = id.find(client).await?;
    let (kind, id) = (before.kind(), before.id());
    let task = client.submit(kind, &format!("/{kind}s/{id}/{action}"), &()).await?;
    output.result(&task.untagged(), [id], || match (action, task.state()) {
        ("cancel", State::Cancelled) if kind == TaskKind::Transfer => {
            format!("transfer {id} is cancelled; the files that arrived stay")
        }
        ("cancel", State::Cancelled) => format!("{kind} {id} is cancelled"),
        (_, state) if state.is_final() => format!("{kind} {id} had already ended: {state}"),
        ("pause", State::Scanning) => format!("transfer {id} will pause once its scan is done"),
        ("resume", State::Paused) => format!(
            "{kind} {id} is not paused on request, and waits for something else; `spanlease show {id}` says what"
        ),
        _ => format!("{kind} {id} is {action}d"),
    });
    Ok(())
}

/// Returns once the reservation has ended.
pub(crate) async fn release(client: &Client, args: ReleaseArgs, output: Output) -> anyhow::Result<Exit> {
    let before = Id::from(args.id).find(client).await?;
    let (kind, id) = (before.kind(), before.id());
    if kind != TaskKind::Reservation {
        let detail = format!("{id} is a {kind}, and only a reservation is released; cancel it instead");
        return Err(Failure::new(Code::WrongState, detail).into());
    }
    let task = client.submit(kind, &format!("/reservations/{id}/release?force={}", args.force), &()).await?;
    if !task.state().is_final() {
        output.note(format_args!("reservation {id} is released once its copies have ended; --force ends it now"));
        return wait_and_print(client, task, args.timeout, false, output, |_| false).await;
    }
    output.result(&task.untagged(), [id], || match task.state() {
        State::Succeeded if !before.state().is_final() => format!("reservation {id} is released"),
        state => format!("reservation {id} had already ended: {state}"),
    });
    Ok(Exit::Done)
}

/// Submits a new task, which goes on even if the command is interrupted before the answer.
pub(super) async fn create(
    client: &Client,
    kind: TaskKind,
    request: &impl Serialize,
    output: Output,
) -> anyhow::Result<Task> {
    interrupt::may_leave(&format!("list {kind}s"), output);
    client.submit(kind, &format!("/{kind}s"), request).await
}

fn left_behind(task: &Task) -> String {
    let (kind, id) = (task.kind(), task.id());
    match task {
        _ if task.state().is_final() => format!("{kind} {id} has ended: {}", task.state()),
        Task::Reservation(it) if it.releasing => format!("{kind} {id} is still released once its copies have ended"),
        Task::Reservation(_) => format!("{kind} {id} stays booked; `spanlease cancel {id}` gives it back"),
        _ => format!("{kind} {id} goes on; `spanlease cancel {id}` ends it"),
    }
}

/// With `--json`, each event is one line.
pub(crate) async fn events(client: &Client, args: EventsArgs, output: Output) -> anyhow::Result<()> {
    let task = args.id.find(client).await?;
    let mut stream = EventStream::new(client, task.kind(), task.id(), args.follow);
    while let Some(message) = stream.next().await? {
        match message {
            Message::Event(event) if output.json => print(serde_json::to_string(&event)?),
            Message::Event(event) => output.result(&event, [event.id], || render::event(&event)),
            Message::Lost(cause) => output.note(cause),
            Message::Task(_) => {}
        }
    }
    Ok(())
}

pub(crate) async fn wait(client: &Client, args: WaitArgs, verbose: bool, output: Output) -> anyhow::Result<Exit> {
    wait_and_print(client, args.id.find(client).await?, args.timeout, verbose, output, |_| false).await
}

/// Shows progress until the task ends or is `done`, prints it, and gives the exit code for its state.
/// With `--quiet`, the id comes before the wait.
pub(super) async fn wait_and_print(
    client: &Client,
    mut task: Task,
    timeout: Option<Duration>,
    verbose: bool,
    output: Output,
    done: impl Fn(&Task) -> bool,
) -> anyhow::Result<Exit> {
    let (kind, id, timeout) = (task.kind(), task.id(), timeout.unwrap_or(Duration::MAX));
    interrupt::leaves(left_behind(&task), output);
    let show = |task: &Task| {
        if output.quiet { echo_warnings(task, output) } else { print_task(task, output) }
    };
    if output.quiet {
        print(id);
    }
    if verbose || !(task.state().is_final() || done(&task)) {
        let (mut stream, mut progress) = (EventStream::new(client, kind, id, true), Progress::new(output, verbose));
        let reached = tokio::time::timeout(timeout, progress.until(&mut stream, done)).await;
        drop(progress);
        let Ok(reached) = reached else {
            if let Ok(task) = client.get(&format!("/tasks/{id}")).await {
                show(&task);
            }
            output.warn(format_args!("error: gave up waiting after {}; {kind} {id} goes on", format_duration(timeout)));
            return Ok(Exit::TimedOut);
        };
        task = reached?;
    }
    match task.state().is_final() && !output.json && !output.quiet && kind != TaskKind::Schedule {
        // It is charged for what has happened, which can be less than its quote.
        true => {
            let usage = client.get(&format!("/tasks/{id}/usage")).await.ok();
            output.result(&task.untagged(), [id], || render::task(&task, usage.as_ref()));
            echo_warnings(&task, output);
        }
        false => show(&task),
    }
    let exit = Exit::from(&task);
    if exit != Exit::Done {
        let cause = match &task {
            Task::Transfer(it) if exit == Exit::Partial => {
                it.shortfall().or(Some(format!("{} of {} files failed", it.files.failed, it.files.found)))
            }
            Task::Transfer(it) => it.refusal.clone().map(|it| it.detail).or(it.error.clone().map(|it| it.detail)),
            Task::Reservation(it) => it.refusal.clone().map(|it| it.detail),
            Task::Schedule(_) => None,
        };
        output.echo(format_args!("{}: {}", task.state(), inert(cause.unwrap_or_else(|| id.to_string()))));
    }
    Ok(exit)
}
