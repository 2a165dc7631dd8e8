//! Shows a task's progress on stderr.

use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressStyle};
use spanlease_api_types::{event::EventKind, state::State, task::Task, transfer::Transfer};
use spanlease_model::inert;

use crate::{
    event_stream::{EventStream, Message},
    output::Output,
    render,
};

/// Where stderr is not a terminal, progress is a line this often.
const LINE_EVERY: Duration = Duration::from_secs(5);

pub(crate) struct Progress {
    bar: ProgressBar,
    output: Output,
    /// Shows every event, and not just those that a waiting user should know of.
    verbose: bool,
    last_line: Option<Instant>,
    /// Why the transfer is paused, as last said.
    pause: Option<String>,
}

impl Progress {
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

    /// Shows the stream until the task is as `done` wants it, or has ended.
    pub(crate) async fn until(
        &mut self,
        stream: &mut EventStream<'_>,
        done: impl Fn(&Task) -> bool,
    ) -> anyhow::Result<Task> {
        while let Some(message) = stream.next().await? {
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

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
