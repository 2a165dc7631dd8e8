//! Writes captured packets to the other gateway. Each has its length in 16 bits before it, and a stamp in 32.

use std::{
    hash::{BuildHasher, RandomState},
    io,
    time::Instant,
};

use bytes::BufMut;
use spanlease_multipath::{Channel, StreamWriter};
use tokio::{io::unix::AsyncFd, sync::mpsc};
use tun_rs::SyncDevice;

use super::{
    inject::{Injector, address_toward},
    packet::{Packet, Problem},
    queue::{Backlog, CLOCK_EVERY, CLOCK_STREAM, STREAMS, Verdict, judge, stamp},
};
use crate::nft::Direction;

pub(super) const HEADER: usize = 6;
/// How many packets are read before the streams and other tasks get a turn.
const BATCH: usize = 64;

fn append(batch: &mut Vec<u8>, packet: &[u8], stamp: u32) {
    batch.put_u16(packet.len() as u16);
    batch.put_u32(stamp);
    batch.extend(packet);
}

struct Stream {
    writer: StreamWriter,
    backlog: Backlog,
    batch: Vec<u8>,
}

struct Streams {
    each: Vec<Stream>,
    hasher: RandomState,
    opened: Instant,
}

impl Streams {
    fn open(channel: &Channel) -> io::Result<Self> {
        let open = |number| {
            Ok(Stream { writer: channel.live_writer(number)?, backlog: Backlog::default(), batch: Vec::new() })
        };
        let each = (0..STREAMS).map(open).collect::<io::Result<_>>()?;
        Ok(Self { each, hasher: RandomState::new(), opened: Instant::now() })
    }

    /// They share the rate.
    fn busy(&self) -> usize {
        self.each.iter().filter(|stream| stream.writer.queued() > 0).count().max(1)
    }

    fn add(&mut self, packet: &mut Packet, busy: usize, now: Instant) {
        let number = self.hasher.hash_one((packet.source, packet.destination)) % u64::from(STREAMS);
        let Stream { writer, backlog, batch } = &mut self.each[number as usize];
        let queued = writer.queued();
        let verdict = judge(queued + batch.len(), backlog.age(queued, now), writer.likely_rate() / busy);
        if let Verdict::Send { marking } = verdict {
            if marking > 0.0 && rand::random_bool(marking) {
                packet.mark_congestion();
            }
            append(batch, packet.bytes(), stamp(self.opened, now));
        }
    }

    fn flush(&mut self, now: Instant) -> io::Result<()> {
        self.each.iter_mut().filter(|stream| !stream.batch.is_empty()).try_for_each(|stream| {
            stream.backlog.on_written(stream.batch.len(), now);
            stream.writer.push(std::mem::take(&mut stream.batch).into())
        })
    }
}

pub(super) struct Sender<'a> {
    device: &'a AsyncFd<SyncDevice>,
    injector: &'a Injector,
    directions: &'a [Direction],
    /// This gateway's ICMP errors about the far hosts' packets.
    errors: mpsc::Receiver<Vec<u8>>,
    buffer: Vec<u8>,
}

impl<'a> Sender<'a> {
    pub(super) fn new(
        device: &'a AsyncFd<SyncDevice>,
        injector: &'a Injector,
        directions: &'a [Direction],
        errors: mpsc::Receiver<Vec<u8>>,
    ) -> Self {
        Self { device, injector, directions, errors, buffer: vec![0; u16::MAX.into()] }
    }

    /// Returns when the channel has closed. An error is the device's.
    pub(super) async fn run(&mut self, channel: &Channel) -> io::Result<()> {
        let Ok((mut streams, clock)) =
            Streams::open(channel).and_then(|it| Ok((it, channel.prompt_writer(CLOCK_STREAM)?)))
        else {
            return Ok(());
        };
        let (mut ticks, mut closed) = (tokio::time::interval(CLOCK_EVERY), std::pin::pin!(channel.closed()));
        while streams.flush(Instant::now()).is_ok() {
            tokio::select! {
                biased;
                () = &mut closed => break,
                _ = ticks.tick() => if clock.queued() == 0 {
                    let mut tick = Vec::new();
                    append(&mut tick, &[], stamp(streams.opened, Instant::now()));
                    let _ = clock.push(tick.into());
                },
                Some(mut error) = self.errors.recv() => {
                    Packet::parse(&mut error).into_iter().for_each(|mut it| streams.add(&mut it, 1, Instant::now()));
                }
                ready = self.device.readable() => if !self.read_batch(&mut streams).await? {
                    ready?.clear_ready();
                },
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    /// False once the device has no more.
    async fn read_batch(&mut self, streams: &mut Streams) -> io::Result<bool> {
        let (busy, now) = (streams.busy(), Instant::now());
        for _ in 0..BATCH {
            let len = match self.device.get_ref().recv(&mut self.buffer) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(false),
                read => read?,
            };
            let Some(mut packet) = Packet::parse(&mut self.buffer[..len]).filter(|it| it.goes_in(self.directions))
            else {
                continue;
            };
            packet.restore_flags();
            if !packet.has_expired() {
                streams.add(&mut packet, busy, now);
            } else if let Some(error) =
                address_toward(packet.source).ok().and_then(|own| packet.error(own, Problem::Expired))
            {
                let _ = self.injector.send(&error, packet.source).await;
            }
        }
        Ok(true)
    }
}
