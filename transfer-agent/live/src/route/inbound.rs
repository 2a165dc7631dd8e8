//! Reads the other gateway's packets, and delivers those that belong to the route and are not too late.

use std::{
    io,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::{Buf, BytesMut};
use parking_lot::Mutex;
use spanlease_multipath::{Channel, StreamReader};
use tokio::{sync::mpsc, task::JoinSet};

use super::{
    inject::{Delivery, Injector},
    outbound::HEADER,
    packet::{Packet, Problem},
    queue::{CLOCK_STREAM, Pacer, Transit, stamp},
};
use crate::nft::Direction;
use crate::service::Service;

/// The timers are no finer.
const SHORTEST_PAUSE: Duration = Duration::from_millis(1);

struct Receiver {
    service: Arc<Service>,
    injector: Arc<Injector>,
    /// From the far hosts to this gateway's.
    directions: Vec<Direction>,
    errors: mpsc::Sender<Vec<u8>>,
    opened: Instant,
    transit: Mutex<Transit>,
}

/// Returns a task for each stream.
pub(super) fn read(
    channel: &Channel,
    (service, injector): (&Arc<Service>, &Arc<Injector>),
    outbound: &[Direction],
    errors: &mpsc::Sender<Vec<u8>>,
) -> JoinSet<io::Result<()>> {
    let receiver = Arc::new(Receiver {
        service: service.clone(),
        injector: injector.clone(),
        directions: outbound.iter().map(|it| Direction { from: it.to.clone(), to: it.from.clone() }).collect(),
        errors: errors.clone(),
        opened: Instant::now(),
        transit: Mutex::default(),
    });
    let readers = (0..=CLOCK_STREAM).filter_map(|number| channel.reader(number).ok());
    readers.map(|reader| receiver.clone().read_stream(reader)).collect()
}

/// The next whole packet, and its stamp.
fn take(buffer: &mut BytesMut) -> Option<(BytesMut, u32)> {
    let len = usize::from(u16::from_be_bytes(*buffer.first_chunk()?));
    let mut record = (buffer.len() >= HEADER + len).then(|| buffer.split_to(HEADER + len))?;
    let (_, sent) = (record.get_u16(), record.get_u32());
    Some((record, sent))
}

impl Receiver {
    fn is_too_late(&self, sent: u32) -> bool {
        let mut transit = self.transit.lock();
        transit.is_too_late(sent, stamp(self.opened, Instant::now()))
    }

    async fn read_stream(self: Arc<Self>, mut reader: StreamReader) -> io::Result<()> {
        let (mut buffer, mut pacer) = (BytesMut::new(), Pacer::default());
        loop {
            let Some(piece) = reader.read().await? else { return Ok(()) };
            buffer.extend_from_slice(&piece);
            let arrived = Instant::now();
            while let Some((mut bytes, sent)) = take(&mut buffer) {
                if self.is_too_late(sent) {
                    pacer = Pacer::default();
                    continue;
                }
                let due = pacer.due(sent, arrived);
                if due > Instant::now() + SHORTEST_PAUSE {
                    tokio::time::sleep_until((due - SHORTEST_PAUSE).into()).await;
                }
                if let Some(packet) = Packet::parse(&mut bytes).filter(|it| it.goes_in(&self.directions)) {
                    self.deliver(packet).await;
                }
            }
        }
    }

    async fn deliver(&self, mut packet: Packet<'_>) {
        let (host, len) = (packet.destination, packet.bytes().len());
        let cause = match self.service.check_allowed(host) {
            Err(refusal) => refusal.detail,
            Ok(()) => match self.injector.deliver(&mut packet).await {
                Ok(Delivery::Sent) => return,
                Ok(Delivery::TooBig { mtu }) => {
                    // From the host's own address, which the sender's gateway lets in.
                    packet.error(host, Problem::TooBig { mtu }).into_iter().for_each(|it| _ = self.errors.try_send(it));
                    format!(
                        "it has {len} bytes, and the MTU there is {mtu}; RoCE needs that MTU on the sender's interface too"
                    )
                }
                Err(error) => error.to_string(),
            },
        };
        self.service.set_trouble(Some(format!("cannot deliver a packet to {host}: {cause}")));
    }
}
