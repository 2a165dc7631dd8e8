//! The task that moves a lane's frames through TLS, and the lane's handle on it.
//!
//! It owns the frames that are on their way between the engine and the socket. None of them has been confirmed, so when
//! the connection ends they are sent again on another lane.

use std::{
    io::{self, IoSlice},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst},
    },
};

use bytes::Bytes;
use socket2::{SockRef, Socket};
use spanlease_buffers::Buffer;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::TcpStream,
    sync::mpsc,
    task::AbortHandle,
};
use tokio_rustls::TlsStream;

use super::{
    port::{TcpInfo, TcpPort},
    socket,
};
use crate::{
    frame::{HEADER_LEN, Header},
    lane_event::LaneEvent,
    waker::Waker,
};

/// What one system call reads or writes. rustls alone would move a record at a time.
pub(super) const IO_BYTES: usize = 256 << 10;
/// Frames that have been read and not taken. Beyond that the socket fills, and the peer waits.
const READ_AHEAD: usize = 16;

pub(super) type Stream = TlsStream<BufReader<TcpStream>>;

#[derive(Default)]
struct Unwritten {
    bytes: AtomicUsize,
    /// The engine waits for it to fall.
    is_awaited: AtomicBool,
}

pub(super) struct Connection {
    socket: Socket,
    is_ipv4: bool,
    outgoing: mpsc::UnboundedSender<Vec<Bytes>>,
    unwritten: Arc<Unwritten>,
    incoming: mpsc::Receiver<LaneEvent>,
    task: AbortHandle,
}

impl Connection {
    pub(super) fn start(stream: Stream, waker: Waker) -> io::Result<Self> {
        let tcp = stream.get_ref().0.get_ref();
        let (socket, is_ipv4) = (SockRef::from(tcp).try_clone()?, tcp.peer_addr()?.is_ipv4());
        let ((outgoing, frames), (events, incoming)) = (mpsc::unbounded_channel(), mpsc::channel(READ_AHEAD));
        let unwritten = Arc::<Unwritten>::default();
        let task = tokio::spawn(serve(stream, frames, unwritten.clone(), events, waker)).abort_handle();
        Ok(Self { socket, is_ipv4, outgoing, unwritten, incoming, task })
    }
}

async fn serve(
    stream: Stream,
    frames: mpsc::UnboundedReceiver<Vec<Bytes>>,
    unwritten: Arc<Unwritten>,
    events: mpsc::Sender<LaneEvent>,
    waker: Waker,
) {
    let (reader, writer) = tokio::io::split(stream);
    let ended =
        tokio::try_join!(read_frames(reader, &events, &waker), write_frames(writer, frames, &unwritten, &waker));
    if let Err(reason) = ended {
        tracing::debug!(%reason, "lane closed");
    }
    let _ = events.send(LaneEvent::Closed).await;
    waker.wake();
}

async fn read_frames(
    mut reader: impl AsyncRead + Unpin,
    events: &mpsc::Sender<LaneEvent>,
    waker: &Waker,
) -> io::Result<()> {
    loop {
        let mut header = [0; HEADER_LEN];
        reader.read_exact(&mut header).await?;
        let event = match Header::decode(&header) {
            Ok(header) => {
                let mut payload = Buffer::new(header.payload_len());
                let read = reader.read_exact(payload.unfilled()).await?;
                payload.advance(read);
                LaneEvent::Frame(header, payload.freeze())
            }
            Err(violation) => LaneEvent::Violated(violation),
        };
        events.send(event).await.map_err(|_| io::ErrorKind::BrokenPipe)?;
        waker.wake();
    }
}

async fn write_frames(
    mut writer: impl AsyncWrite + Unpin,
    mut frames: mpsc::UnboundedReceiver<Vec<Bytes>>,
    unwritten: &Unwritten,
    waker: &Waker,
) -> io::Result<()> {
    while let Some(frame) = frames.recv().await {
        let mut slices: Vec<IoSlice<'_>> = frame.iter().map(|chunk| IoSlice::new(chunk)).collect();
        let mut rest = &mut slices[..];
        while !rest.is_empty() {
            match writer.write_vectored(rest).await? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => IoSlice::advance_slices(&mut rest, written),
            }
        }
        writer.flush().await?;
        unwritten.bytes.fetch_sub(frame.iter().map(Bytes::len).sum(), SeqCst);
        if unwritten.is_awaited.swap(false, SeqCst) {
            waker.wake();
        }
    }
    Ok(())
}

impl TcpPort for Connection {
    fn write(&mut self, frame: Vec<Bytes>) {
        self.unwritten.bytes.fetch_add(frame.iter().map(Bytes::len).sum(), SeqCst);
        let _ = self.outgoing.send(frame);
    }

    fn has_room(&self, bytes: usize) -> bool {
        let has_room = || self.unwritten.bytes.load(SeqCst) < bytes;
        has_room() || {
            self.unwritten.is_awaited.store(true, SeqCst);
            has_room()
        }
    }

    fn unsent(&self) -> usize {
        self.unwritten.bytes.load(SeqCst) + self.info().map_or(0, |info| info.unsent_bytes)
    }

    fn read(&mut self) -> Option<LaneEvent> {
        self.incoming.try_recv().ok()
    }

    fn info(&self) -> Option<TcpInfo> {
        socket::info(&self.socket, self.is_ipv4)
    }

    fn set_pace(&mut self, rate: f64) {
        if let Err(error) = socket::set_pace(&self.socket, rate) {
            tracing::debug!(%error, "the kernel does not pace a lane");
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}
