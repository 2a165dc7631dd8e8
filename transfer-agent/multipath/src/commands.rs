//! How other threads reach a session's thread: a queue of commands, and an eventfd that ends its `poll`.

use std::{
    io,
    os::fd::OwnedFd,
    sync::{Arc, mpsc},
};

use rustix::event::{EventfdFlags, eventfd};
use spanlease_model::{Name, Rate, notification::LinkEvent};
use tokio::sync::oneshot;

use crate::{path_spec::PathSpec, stream_io::StreamCommand};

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
    wakeup: Arc<OwnedFd>,
}

pub(crate) struct CommandReceiver {
    pub(crate) queue: mpsc::Receiver<Command>,
    /// Readable once a command has been sent, until it is read.
    pub(crate) wakeup: Arc<OwnedFd>,
}

pub(crate) fn command_queue() -> io::Result<(CommandSender, CommandReceiver)> {
    let wakeup = Arc::new(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?);
    let (sender, receiver) = mpsc::channel();
    Ok((CommandSender { queue: sender, wakeup: wakeup.clone() }, CommandReceiver { queue: receiver, wakeup }))
}

impl CommandSender {
    /// `None` if the session has ended.
    pub(crate) fn send(&self, command: Command) -> Option<()> {
        self.queue.send(command).ok()?;
        let _ = rustix::io::write(&self.wakeup, &1u64.to_ne_bytes());
        Some(())
    }
}

impl Drop for CommandSender {
    fn drop(&mut self) {
        self.send(Command::Stop);
    }
}
