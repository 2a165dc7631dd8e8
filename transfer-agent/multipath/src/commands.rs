//! How other threads reach a session's thread: a queue of commands, and an eventfd that ends its `poll`.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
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

/// Readable from a wake-up until it is cleared.
#[derive(Clone)]
pub(crate) struct Waker(Arc<OwnedFd>);

impl Waker {
    pub(crate) fn wake(&self) {
        let _ = rustix::io::write(self, &1u64.to_ne_bytes());
    }

    pub(crate) fn clear(&self) {
        let _ = rustix::io::read(self, &mut [0; 8]);
    }
}

impl AsFd for Waker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// Dropping it stops the session.
pub(crate) struct CommandSender {
    queue: mpsc::Sender<Command>,
    waker: Waker,
}

pub(crate) struct CommandReceiver {
    pub(crate) queue: mpsc::Receiver<Command>,
    pub(crate) waker: Waker,
}

pub(crate) fn command_queue() -> io::Result<(CommandSender, CommandReceiver)> {
    let waker = Waker(eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?.into());
    let (sender, receiver) = mpsc::channel();
    Ok((CommandSender { queue: sender, waker: waker.clone() }, CommandReceiver { queue: receiver, waker }))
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
