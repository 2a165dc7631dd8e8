//! One stream of a channel or of a tunnel.

use std::io;

use bytes::Bytes;
use spanlease_multipath::{StreamReader, StreamWriter};
use spanlease_relay::{TunnelReader, TunnelWriter};

pub(crate) enum Output {
    Channel(StreamWriter),
    Tunnel(TunnelWriter),
}

pub(crate) enum Input {
    Channel(StreamReader),
    Tunnel(TunnelReader),
}

impl Output {
    pub(crate) fn likely_rate(&self) -> usize {
        match self {
            Self::Channel(stream) => stream.likely_rate(),
            Self::Tunnel(stream) => stream.likely_rate(),
        }
    }

    pub(crate) fn write_ahead(&self) -> usize {
        match self {
            Self::Channel(stream) => stream.write_ahead(),
            Self::Tunnel(stream) => stream.write_ahead(),
        }
    }

    pub(crate) async fn write(&self, bytes: Bytes) -> io::Result<()> {
        match self {
            Self::Channel(stream) => stream.write(bytes).await,
            Self::Tunnel(stream) => stream.write(bytes).await,
        }
    }

    pub(crate) fn finish(self) -> io::Result<()> {
        match self {
            Self::Channel(stream) => stream.finish()?,
            Self::Tunnel(stream) => stream.finish(),
        }
        Ok(())
    }
}

impl Input {
    pub(crate) fn has_more(&self) -> bool {
        match self {
            Self::Channel(stream) => stream.has_more(),
            Self::Tunnel(stream) => stream.has_more(),
        }
    }

    pub(crate) async fn read(&mut self) -> io::Result<Option<Bytes>> {
        match self {
            Self::Channel(stream) => stream.read().await,
            Self::Tunnel(stream) => stream.read().await,
        }
    }
}
