//! What carries a copy's streams: a channel to the other agent, or a tunnel through a transfer's trees.

use std::{io, sync::Arc};

use spanlease_multipath::Channel;
use spanlease_relay::Tunnel;

use crate::{
    shared_blocks::SharedBlocks,
    stream::{Input, Output},
};

#[derive(Clone)]
pub enum Carrier {
    Channel(Channel),
    /// With the blocks that the source has read for any of the transfer's destinations.
    Tunnel(Tunnel, Arc<SharedBlocks>),
}

impl Carrier {
    pub(crate) fn is_tunnel(&self) -> bool {
        matches!(self, Self::Tunnel(..))
    }

    /// All of a tunnel's streams go ahead of file bytes.
    pub(crate) fn writer(&self, number: u8, urgent: bool) -> io::Result<Output> {
        match self {
            Self::Channel(channel) => channel.writer(number, urgent).map(Output::Channel),
            Self::Tunnel(tunnel, _) => Ok(Output::Tunnel(tunnel.writer(number))),
        }
    }

    pub(crate) fn reader(&self, number: u8) -> io::Result<Input> {
        match self {
            Self::Channel(channel) => channel.reader(number).map(Input::Channel),
            Self::Tunnel(tunnel, _) => Ok(Input::Tunnel(tunnel.reader(number))),
        }
    }

    pub fn pause(&self, paused: bool) {
        match self {
            Self::Channel(channel) => channel.pause(paused),
            Self::Tunnel(tunnel, _) => tunnel.pause(paused),
        }
    }

    pub fn cancel(&self) {
        match self {
            Self::Channel(channel) => channel.cancel(),
            Self::Tunnel(tunnel, _) => tunnel.cancel(),
        }
    }
}
