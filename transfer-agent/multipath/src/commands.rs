//! How other threads reach a session's thread: a queue of commands, and a waker that ends its `poll`.

use std::{
    io,
    sync::{Arc, atomic::AtomicUsize, mpsc},
};

use spanlease_model::{Name, Rate, notification::LinkEvent};
use tokio::sync::oneshot;

use crate::{path_spec::PathSpec, stream_io::StreamCommand, waker::Waker};

pub(crate) enum Command {
    /// The sender is dropped once the rates are in force.
    Paths(Vec<PathSpec>, oneshot::Sender<()>),
    /// The sender is dropped once the status is fresh.
    Publish(oneshot::Sender<()>),
    Notify {
        link: Name,
        event: LinkEvent,
        granted: Rate,
    },
    Stream(StreamCommand),
    Stop,
}

/// Dropping it stops the session.
pub(crate) struct CommandSender {
    queue: mpsc::Sender<Command>,
    waker: Waker,
    /// What all the session's writers have sent this way, and no lane has taken yet.
    pub(crate) queued_bytes: Arc<AtomicUsize>,
}

pub(crate) struct CommandReceiver {
    pub(crate) queue: mpsc::Receiver<Command>,
    pub(crate) waker: Waker,
}

pub(crate) fn command_queue() -> io::Result<(CommandSender, CommandReceiver)> {
    let waker = Waker::new()?;
    let (sender, receiver) = mpsc::channel();
    Ok((
        CommandSender { queue: sender, waker: waker.clone(), queued_bytes: Arc::default() },
        CommandReceiver { queue: receiver, waker },
    ))
}

impl CommandSender {
    /// `None` if the session has ended.
    pub(crate) fn send(&self, command: Command) -> Option<()> {
        self.queue.send(command).ok()?;
        self.waker.wake();
        Some(())
    }
}

impl Drop for CommandSender {
    fn drop(&mut self) {
        self.send(Command::Stop);
    }
}
