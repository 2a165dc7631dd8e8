//! The thread that runs one session's engine over real sockets.
//!
//! It is a thread and not a task because pacing and heartbeats need timers finer than a millisecond, and must not
//! wait behind other work.
//!
//! It owns the engine, its lanes' UDP sockets and its hold on the agent's ports. When it ends, the lanes close and every
//! reader and writer fails.

use std::{
    collections::BTreeMap,
    io::{self, IoSliceMut},
    net::SocketAddr,
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::{Duration, Instant},
};

use bytes::BytesMut;
use memmap2::MmapMut;
use quinn_proto::{EcnCodepoint, Transmit};
use quinn_udp::RecvMeta;
use rustix::event::{PollFd, PollFlags, Timespec};
use spanlease_model::progress::Limit;
use tokio::sync::watch;

use crate::{
    commands::{Command, CommandReceiver},
    engine::{Engine, Listen, Output},
    lane::SocketId,
    listeners::{Arrival, INBOX, Subscription},
    path::BATCHES_PER_TURN,
    run_queue::RunQueue,
    socket::LaneSocket,
    status::SessionStatus,
    stream_io::StreamIo,
    tcp::TcpConnector,
};

/// Offload batches read from one socket before the rest gets a turn.
const BATCHES: usize = 8;
const BATCH_BYTES: usize = 1 << 16;
const READ_BYTES: usize = BATCHES * BATCH_BYTES;

/// An iteration that moves more than this many bytes means that there is load, which is then taken to last a while.
const LOAD_ABOVE: usize = 8 << 10;
const LOAD_LASTS: Duration = Duration::from_millis(3);
/// Under load, iterations begin no more often than this, unless messages would wait for them.
const ITERATION_EVERY: Duration = Duration::from_micros(700);

fn read_batches(socket: &LaneSocket, memory: &mut [u8], mut each: impl FnMut(RecvMeta, BytesMut)) {
    let mut buffers = Vec::from_iter(memory.chunks_mut(BATCH_BYTES).take(BATCHES).map(IoSliceMut::new));
    let (mut metas, mut total) = ([RecvMeta::default(); BATCHES], 0);
    // Several rounds, for senders whose packets arrive one by one.
    for _ in 0..BATCHES {
        let Ok(count) = socket.receive(&mut buffers, &mut metas) else { break };
        for (meta, buffer) in metas[..count].iter().zip(&buffers) {
            each(*meta, BytesMut::from(&buffer[..meta.len]));
            total += meta.len;
        }
        if count < BATCHES || total > READ_BYTES / 2 {
            break;
        }
    }
}

#[derive(Default)]
struct Sockets {
    dialled: BTreeMap<SocketId, LaneSocket>,
    /// The accepted lanes' own, by listener and peer. One that could not be opened is not tried again.
    branches: BTreeMap<(SocketId, SocketAddr), Option<LaneSocket>>,
    /// Other sessions may share these, so they are only sent from, and only by lanes that have none of their own.
    listeners: BTreeMap<SocketId, LaneSocket>,
}

impl Sockets {
    fn send(&self, id: SocketId, transmit: &Transmit, contents: &[u8]) {
        let branch = || self.branches.get(&(id, transmit.destination))?.as_ref();
        if let Some(socket) = self.dialled.get(&id).or_else(branch).or_else(|| self.listeners.get(&id)) {
            socket.send(transmit, contents);
        }
    }
}

pub(crate) struct Driver {
    engine: Engine,
    commands: CommandReceiver,
    status: watch::Sender<SessionStatus>,
    published: Instant,
    /// How long the thread has waited since then.
    slept: Duration,
    /// One busy period alone is more often a hiccup than a load.
    was_busy: bool,
    sockets: Sockets,
    ports: Subscription,
    tcp: TcpConnector,
    /// Listeners whose ports were taken, which are tried again with each status.
    unbound: Vec<Listen>,
    stream_io: StreamIo,
}

impl Driver {
    pub(crate) fn new(
        engine: Engine,
        (ports, tcp): (Subscription, TcpConnector),
        stream_io: StreamIo,
        commands: CommandReceiver,
        status: watch::Sender<SessionStatus>,
    ) -> Self {
        Self {
            engine,
            commands,
            status,
            published: Instant::now(),
            slept: Duration::ZERO,
            was_busy: false,
            sockets: Sockets::default(),
            ports,
            tcp,
            unbound: Vec::new(),
            stream_io,
        }
    }

    pub(crate) fn run(mut self) -> io::Result<()> {
        let result = self.serve();
        self.engine.set_paths(Vec::new(), Instant::now());
        let _ = self.handle_outputs();
        result
    }

    fn serve(&mut self) -> io::Result<()> {
        // Mapped, so that a slow session pays only for the pages that it touches.
        let mut incoming = MmapMut::map_anon(READ_BYTES)?;
        let (mut outgoing, mut run_queue) = (Vec::new(), RunQueue::of_this_thread());
        let (mut began, mut loaded_until, mut moved) = (Instant::now(), Instant::now(), 0);
        loop {
            let before = Instant::now();
            // Under load, waking for each packet costs more than handling it, so work is left to gather for a moment.
            if moved > LOAD_ABOVE && !self.engine.carries_messages(before) {
                loaded_until = before + LOAD_LASTS;
            }
            let every =
                self.engine.turn(before).max(if before < loaded_until { ITERATION_EVERY } else { Duration::ZERO });
            if moved < READ_BYTES / 2 {
                std::thread::sleep(every.saturating_sub(before - began));
            }
            let wake = self.engine.next_wake().min(self.published + self.engine.idle_pace());
            let (has_commands, readable) = self.wait(wake.saturating_duration_since(Instant::now()))?;
            began = Instant::now();
            self.slept += began - before;
            if has_commands {
                // Cleared first, so that what is sent from now on ends the next wait.
                self.commands.waker.clear();
            }
            let moved_before = std::mem::replace(&mut moved, self.take_arrivals());
            moved += self.receive(readable, &mut incoming, moved_before > LOAD_ABOVE);
            if has_commands && !self.handle_commands() {
                return Ok(());
            }
            while let Some(new) = self.tcp.next_established() {
                self.engine.add_tcp_lane((new.listener, new.dialled), new.port, new.certificate, Instant::now());
            }
            self.engine.advance(Instant::now());
            self.stream_io.follow_rate(self.engine.likely_rate());
            self.handle_outputs()?;
            self.follow_accepted_lanes();
            moved += self.send(&mut outgoing);
            self.handle_outputs()?;

            if self.published.elapsed() >= self.engine.idle_pace() {
                self.engine.core_wait = run_queue.mean_wait();
                self.publish();
            }
        }
    }

    fn publish(&mut self) {
        let now = Instant::now();
        let mut status = self.engine.status(now);
        for listen in std::mem::take(&mut self.unbound) {
            let _ = self.listen(listen);
        }
        status.busy_ports = self.unbound.iter().map(|listen| listen.ends.local.port()).collect();
        status.busy_ports.dedup();
        let busy = self.slept < (now - self.published) / 5;
        if std::mem::replace(&mut self.was_busy, busy) && busy {
            self.engine.overloaded(now);
            status.limited_by = Some(Limit::Cpu);
        }
        self.status.send_replace(status);
        (self.published, self.slept) = (now, Duration::ZERO);
    }

    /// Whether there are commands, and which sockets have datagrams. RDMA completions end the wait too.
    fn wait(&mut self, timeout: Duration) -> io::Result<(bool, Vec<(SocketId, LaneSocket)>)> {
        let mut polled = vec![PollFd::new(&self.commands.waker, PollFlags::IN)];
        let branches =
            self.sockets.branches.iter().filter_map(|((listener, _), socket)| Some((listener, socket.as_ref()?)));
        let sockets = Vec::from_iter(self.sockets.dialled.iter().chain(branches));
        polled.extend(sockets.iter().map(|(_, socket)| PollFd::new(*socket, PollFlags::IN)));
        let ports = self.engine.rdma_ports().filter_map(|(lane, port)| Some((lane, port.completion_fd()?)));
        let (rdma_lanes, completion_fds): (Vec<_>, Vec<_>) = ports.unzip();
        polled.extend(completion_fds.iter().map(|completion_fd| PollFd::new(completion_fd, PollFlags::IN)));
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        match rustix::event::poll(&mut polled, Some(&timeout)) {
            Ok(_) | Err(rustix::io::Errno::INTR) => {}
            Err(error) => return Err(error.into()),
        }
        let ready: Vec<bool> = polled.iter().map(|fd| !fd.revents().is_empty()).collect();
        for (lane, _) in rdma_lanes.into_iter().zip(&ready[1 + sockets.len()..]).filter(|(_, ready)| **ready) {
            self.engine.on_completion_event(lane);
        }
        let readable = sockets.into_iter().zip(&ready[1..]).filter(|(_, ready)| **ready);
        Ok((ready[0], readable.map(|((id, socket), _)| (*id, socket.clone())).collect()))
    }

    /// Takes what has come to the agent's ports for this session, and returns how many bytes there were.
    fn take_arrivals(&mut self) -> usize {
        let mut total = 0;
        for (listener, arrival) in Vec::from_iter(self.ports.arrivals.try_iter().take(INBOX)) {
            match arrival {
                Arrival::Datagrams(meta, batch) => total += self.take_batch(listener, &meta, batch, Instant::now()),
                Arrival::Connection(hello) => self.tcp.accept(listener, *hello),
            }
        }
        total
    }

    fn follow_accepted_lanes(&mut self) {
        let (lanes, Sockets { branches, listeners, .. }) =
            (Vec::from_iter(self.engine.accepted_lanes()), &mut self.sockets);
        branches.retain(|key, _| lanes.iter().any(|(listener, _, remote)| (*listener, *remote) == *key));
        for (listener, local, remote) in lanes {
            let open = || Some(self.ports.branch(local, remote).ok()?.with_dscp(listeners.get(&listener)?.dscp()));
            branches.entry((listener, remote)).or_insert_with(open);
        }
    }

    fn take_batch(&mut self, id: SocketId, meta: &RecvMeta, mut batch: BytesMut, now: Instant) -> usize {
        let ecn = meta.ecn.and_then(|ecn| EcnCodepoint::from_bits(ecn as u8));
        while !batch.is_empty() {
            let datagram = batch.split_to(meta.stride.clamp(1, batch.len()));
            self.engine.receive(now, id, meta.addr, meta.dst_ip, ecn, datagram);
        }
        meta.len
    }

    /// Returns how many bytes there were.
    fn receive(&mut self, sockets: Vec<(SocketId, LaneSocket)>, memory: &mut MmapMut, is_loaded: bool) -> usize {
        let mut total = 0;
        let (in_parallel, needed) =
            (is_loaded && sockets.len() > 1 && self.engine.config.cores.can_shard(), sockets.len() * READ_BYTES);
        if in_parallel && (memory.len() >= needed || MmapMut::map_anon(needed).map(|more| *memory = more).is_ok()) {
            let read = |((id, socket), memory): (&(SocketId, LaneSocket), &mut [u8])| {
                let mut batches = Vec::new();
                read_batches(socket, memory, |meta, batch| batches.push((*id, meta, batch)));
                batches
            };
            let batches =
                self.engine.config.cores.map(sockets.iter().zip(memory.chunks_mut(READ_BYTES)).collect(), read);
            let now = Instant::now();
            return batches.into_iter().flatten().map(|(id, meta, batch)| self.take_batch(id, &meta, batch, now)).sum();
        }
        for (id, socket) in sockets {
            read_batches(&socket, memory, |meta, batch| total += self.take_batch(id, &meta, batch, Instant::now()));
        }
        total
    }

    /// Returns how many bytes there were.
    fn send(&mut self, buffer: &mut Vec<u8>) -> usize {
        let total = AtomicUsize::new(0);
        let send = |socket, transmit: &Transmit, contents: &[u8]| {
            self.sockets.send(socket, transmit, contents);
            total.fetch_add(contents.len(), Relaxed);
        };
        let mut batches = 0;
        while batches < BATCHES_PER_TURN
            && let sent @ 1.. = self.engine.transmit(Instant::now(), buffer, send)
        {
            batches += sent;
        }
        total.into_inner()
    }

    /// False once told to stop.
    fn handle_commands(&mut self) -> bool {
        while let Ok(command) = self.commands.queue.try_recv() {
            match command {
                Command::Publish(_published) => self.publish(),
                Command::Paths(paths, _applied) => self.engine.set_paths(paths, Instant::now()),
                Command::Notify { link, event, granted } => self.engine.notified(&link, event, granted, Instant::now()),
                Command::Stream(command) => self.stream_io.apply(command, &mut self.engine, Instant::now()),
                Command::Stop => return false,
            }
        }
        true
    }

    fn listen(&mut self, listen @ Listen { listener, ends, is_udp }: Listen) -> io::Result<()> {
        let bound = match is_udp {
            true => (self.ports.listen_udp(listener, ends.path, ends.local))
                .map(|socket| drop(self.sockets.listeners.insert(listener, socket.with_dscp(ends.dscp)))),
            false => self.ports.listen_tcp(listener, &ends).map(|()| self.tcp.expect(listener, ends)),
        };
        bound.inspect_err(|error| self.unbound.extend((error.kind() == io::ErrorKind::AddrInUse).then_some(listen)))
    }

    fn handle_outputs(&mut self) -> io::Result<()> {
        while let Some(output) = self.engine.poll_output() {
            match output {
                Output::OpenSocket { socket, address, dscp } => match LaneSocket::bind((address, 0).into(), dscp) {
                    Ok(bound) => drop(self.sockets.dialled.insert(socket, bound)),
                    Err(error) => tracing::warn!(%error, "cannot open a UDP socket on {address}"),
                },
                Output::Listen(listen) => {
                    if let Err(error) = self.listen(listen) {
                        tracing::warn!(%error, "cannot bind {} {}", if listen.is_udp { "UDP" } else { "TCP" }, listen.ends.local);
                    }
                }
                Output::DialTcp { listener, ends } => self.tcp.dial(listener, ends),
                Output::SendClose { socket, transmit, datagram } => self.sockets.send(socket, &transmit, &datagram),
                Output::CloseSocket(socket) if self.sockets.dialled.remove(&socket).is_some() => {}
                Output::CloseSocket(socket) => {
                    self.sockets.branches.retain(|(listener, _), _| *listener != socket);
                    self.sockets.listeners.remove(&socket);
                    self.ports.close(|listener| listener == socket);
                    self.tcp.close(socket);
                    self.unbound.retain(|listen| listen.listener != socket);
                }
                Output::Data { stream, .. }
                    if self.engine.channel_state(stream.channel).is_none_or(|it| it.released) => {}
                Output::Data { stream, data, end } => self.stream_io.deliver(stream, (data, end)),
                Output::Taken { stream, bytes } => self.stream_io.taken(stream, bytes),
                Output::ChannelOpened(channel) => self.stream_io.on_incoming_channel(channel),
                Output::ChannelClosed { channel, written } => self.stream_io.close(channel, written),
                Output::Broken(violation) => return Err(io::Error::other(violation)),
            }
        }
        Ok(())
    }
}
