//! Joins a TCP connection to a channel. An end of data passes as an end, and anything else as a reset.

use std::{
    cell::RefCell,
    io,
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use bytes::Bytes;
use socket2::{SockRef, TcpKeepalive};
use spanlease_multipath::{Channel, StreamReader};
use tokio::{
    io::{AsyncWriteExt, Interest},
    net::TcpStream,
    sync::SetOnce,
    time::{sleep, timeout},
};

const DATA: u8 = 0;
/// The least and the most.
const READ_SIZE: (usize, usize) = (16 << 10, 128 << 10);
/// After a reset, how long what was sent before it may wait for a reader that is stalled.
const GRACE: Duration = Duration::from_secs(2);
/// Finds a host that has died while its connection was idle.
const KEEP_ALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(60));

/// Until [`allow_close`], closing the socket resets it, even if this process is killed. A cut never looks like an end.
pub(crate) fn prepare(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    let socket = SockRef::from(stream);
    socket.set_tcp_keepalive(&KEEP_ALIVE)?;
    socket.set_linger(Some(Duration::ZERO))
}

pub(crate) fn allow_close(stream: &TcpStream) -> io::Result<()> {
    SockRef::from(stream).set_linger(None)
}

/// Empty at the end of the data. A connection that waits holds no buffer, since there may be tens of thousands.
async fn read(stream: &TcpStream, wanted: usize) -> io::Result<Bytes> {
    thread_local!(static BUFFER: RefCell<Vec<u8>> = RefCell::new(vec![0; READ_SIZE.1]));
    let read = |buffer: &mut Vec<u8>| {
        let len = stream.try_read(&mut buffer[..wanted.clamp(READ_SIZE.0, READ_SIZE.1)])?;
        io::Result::Ok(Bytes::copy_from_slice(&buffer[..len]))
    };
    loop {
        tokio::task::coop::consume_budget().await;
        stream.readable().await?;
        match BUFFER.with_borrow_mut(read) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
            read => return read,
        }
    }
}

/// The far end's data, with what has been read ahead of a connection to write it to.
pub(crate) struct ChannelReader {
    reader: StreamReader,
    early: Option<Bytes>,
}

impl ChannelReader {
    pub(crate) fn new(channel: &Channel) -> io::Result<Self> {
        Ok(Self { reader: channel.reader(DATA)?, early: None })
    }

    /// Returns if the far end closes without having sent anything.
    pub(crate) async fn ends_empty(&mut self) {
        if self.early.is_none() {
            self.early = self.reader.read().await.unwrap_or_default();
        }
        if self.early.is_some() {
            std::future::pending().await
        }
    }

    async fn next(&mut self) -> io::Result<Option<Bytes>> {
        match self.early.take() {
            Some(early) => Ok(Some(early)),
            None => self.reader.read().await,
        }
    }
}

pub(crate) async fn splice(mut stream: TcpStream, channel: Channel, mut reader: ChannelReader) -> io::Result<()> {
    // An owned half would send an end of data when dropped, ahead of the reset.
    let (from, mut to) = stream.split();
    let (sent_all, was_reset) = (SetOnce::new(), AtomicBool::new(false));
    let reset = || io::Error::from(io::ErrorKind::ConnectionReset);

    let outward = async {
        let writer = channel.live_writer(DATA)?;
        loop {
            let data = tokio::select! {
                data = read(from.as_ref(), writer.room()) => data?,
                () = channel.closed() => return Ok(()),
            };
            if data.is_empty() {
                break;
            }
            let mut write = std::pin::pin!(writer.write(data));
            let written = tokio::select! {
                biased;
                written = &mut write => written,
                _ = from.ready(Interest::ERROR) => Ok(timeout(GRACE, write).await??),
            };
            if written.is_err() {
                return Ok(());
            }
        }
        // The kernel tells of a reset once. If a write has heard it, a read finds only an end.
        if was_reset.load(Ordering::Relaxed) {
            return Err(reset());
        }
        writer.finish()?;
        let _ = sent_all.set(());
        Ok(())
    };

    let inward = async {
        let abandoned = || async {
            channel.closed().await;
            if sent_all.initialized() { std::future::pending().await } else { sleep(GRACE).await }
        };
        let failed = loop {
            let next = tokio::select! {
                biased;
                next = reader.next() => next?,
                // After its end of data, nothing else would notice that the client has gone.
                _ = async { sent_all.wait().await; to.ready(Interest::ERROR).await } => return Err(reset()),
            };
            let Some(data) = next else {
                allow_close(to.as_ref())?;
                return to.shutdown().await;
            };
            tokio::select! {
                biased;
                written = to.write_all(&data) => if let Err(error) = written { break error },
                () = abandoned() => return Err(reset()),
            }
        };
        was_reset.store(failed.kind() != io::ErrorKind::BrokenPipe, Ordering::Relaxed);
        // What it said before it left is still passed on.
        let _ = timeout(GRACE, sent_all.wait()).await;
        Err(failed)
    };

    tokio::try_join!(outward, inward).map(drop)
}
