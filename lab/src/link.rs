//! One link: its settings, its queues and its counters in each direction.

use std::{
    collections::{BTreeMap, HashMap},
    ops::Range,
    time::{Duration, Instant},
};

use rand::{Rng, rngs::SmallRng};
use serde::{Deserialize, Serialize};
use spanlease_model::{Name, Rate, topology::Link};
use uuid::Uuid;

use crate::{burst::Burst, queue::Queue};

const SHAPER_BURST: Duration = Duration::from_millis(5);
/// A queue this full marks packets, and is announced.
const CONGESTED_AT: f64 = 0.35;
const NOTIFY_EVERY: Duration = Duration::from_millis(5);
const MAX_MEMBERS: usize = 64;

/// Whatever is given is changed, in both directions.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Change {
    /// The physical rate, whatever has been booked.
    pub rate_bps: Option<Rate>,
    pub delay_us: Option<u64>,
    pub queue_us: Option<u64>,
    /// The chance that a packet is lost, from 0 to 1.
    pub loss: Option<f64>,
    pub ecn: Option<bool>,
    /// Larger IP packets vanish.
    pub mtu: Option<usize>,
    /// The rate is split over this many ECMP members, chosen by a hash of addresses and ports.
    pub members: Option<usize>,
    pub cut: Option<bool>,
    /// The link's routers tell the agents of cuts, repairs and queues.
    pub announce: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Traffic {
    pub offered_packets: u64,
    pub dropped_packets: u64,
    /// At the IP level, before any loss.
    pub offered_bytes: u64,
    pub carried_bytes: u64,
    /// What allocations hold now.
    pub booked_bps: Rate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LinkStatus {
    pub name: Name,
    pub cut: bool,
    /// In the order of the link's `between`.
    pub forward: Traffic,
    pub reverse: Traffic,
}

#[derive(Default)]
struct Direction {
    members: BTreeMap<usize, Queue>,
    /// By allocation. Traffic that has none shares the base rate.
    classes: HashMap<Option<Uuid>, Queue>,
    traffic: Traffic,
    last_notice: Option<Instant>,
}

pub(crate) struct EmulatedLink {
    pub(crate) link: Link,
    rate: Rate,
    pub(crate) delay: Duration,
    queue: Duration,
    loss: f64,
    ecn: bool,
    mtu: usize,
    members: usize,
    pub(crate) cut: bool,
    pub(crate) announce: bool,
    directions: [Direction; 2],
}

/// What decides the queues of a burst.
pub(crate) struct Flow {
    /// The end at which it enters the link.
    pub(crate) way: usize,
    /// Of its addresses and ports, for ECMP.
    pub(crate) hash: u64,
    pub(crate) allocation: Option<(Uuid, Rate)>,
}

/// Adjacent packets of a burst that were all sent, with the same ECN mark.
pub(crate) struct Run {
    pub(crate) range: Range<usize>,
    pub(crate) marked: bool,
    pub(crate) sent_at: Instant,
}

impl EmulatedLink {
    pub(crate) fn new(link: &Link) -> Self {
        Self {
            rate: link.capacity_bps,
            delay: Duration::from_micros(link.delay_us),
            link: link.clone(),
            queue: Duration::from_millis(20),
            loss: 0.0,
            ecn: false,
            mtu: 1500,
            members: 1,
            cut: false,
            announce: false,
            directions: Default::default(),
        }
    }

    pub(crate) fn change(&mut self, change: &Change) -> Result<(), String> {
        if change.loss.is_some_and(|loss| !(0.0..=1.0).contains(&loss)) {
            return Err("loss lies between 0 and 1".into());
        }
        if change.members.is_some_and(|members| !(1..=MAX_MEMBERS).contains(&members)) {
            return Err(format!("a link has 1 to {MAX_MEMBERS} members"));
        }
        if change.delay_us.max(change.queue_us) > Some(2_000_000) {
            return Err("delay and queue are at most 2s".into());
        }
        self.rate = change.rate_bps.unwrap_or(self.rate);
        self.delay = change.delay_us.map_or(self.delay, Duration::from_micros);
        self.queue = change.queue_us.map_or(self.queue, Duration::from_micros);
        self.loss = change.loss.unwrap_or(self.loss);
        self.ecn = change.ecn.unwrap_or(self.ecn);
        self.mtu = change.mtu.unwrap_or(self.mtu);
        self.members = change.members.unwrap_or(self.members);
        self.announce = change.announce.unwrap_or(self.announce);
        self.cut = change.cut.unwrap_or(self.cut);
        Ok(())
    }

    pub(crate) fn traffic(&self, way: usize) -> Traffic {
        self.directions[way].traffic
    }

    pub(crate) fn remove_class(&mut self, allocation: Uuid) {
        for direction in &mut self.directions {
            direction.classes.remove(&Some(allocation));
        }
    }

    /// Queues or drops each packet. Also returns the rate at which the queue drains, if a notification of that is due.
    pub(crate) fn transmit(
        &mut self,
        now: Instant,
        flow: &Flow,
        burst: &Burst,
        random: &mut SmallRng,
    ) -> (Vec<Run>, Option<Rate>) {
        let unbooked = (None, self.link.base_rate_bps.unwrap_or_default());
        let class =
            self.link.controller.as_ref().map(|_| flow.allocation.map_or(unbooked, |(id, rate)| (Some(id), rate)));
        let direction = &mut self.directions[flow.way];
        let member = direction.members.entry(flow.hash as usize % self.members).or_default();
        let member_rate = Rate(self.rate.0 / self.members as u64);
        let mut shaper = class.map(|(id, rate)| (direction.classes.entry(id).or_default(), rate));

        let (mut runs, mut congested) = (Vec::<Run>::new(), false);
        for start in (0..burst.payload.len().max(1)).step_by(burst.segment.max(1)) {
            let end = burst.payload.len().min(start + burst.segment);
            let size = end - start + burst.overhead;
            direction.traffic.offered_packets += 1;
            direction.traffic.offered_bytes += size as u64;
            let survives = !self.cut && size <= self.mtu && !(self.loss > 0.0 && random.random_bool(self.loss));
            let shaped = survives.then(|| {
                shaper
                    .as_mut()
                    .map_or(Some(now), |(queue, rate)| queue.admit(now, size, *rate, self.queue, SHAPER_BURST))
            });
            // The two queues drain side by side, and the packet waits for the slower.
            let sent_at = shaped.flatten().and_then(|shaped| {
                Some(shaped.max(member.admit(now, size, member_rate, self.queue, Duration::ZERO)?))
            });
            let Some(sent_at) = sent_at else {
                direction.traffic.dropped_packets += 1;
                continue;
            };
            direction.traffic.carried_bytes += size as u64;
            let long_queue = sent_at - now > self.queue.mul_f64(CONGESTED_AT);
            congested |= long_queue;
            let marked = long_queue && self.ecn && burst.ecn != 0;
            match runs.last_mut() {
                Some(run) if run.range.end == start && run.marked == marked => {
                    (run.range.end, run.sent_at) = (end, sent_at)
                }
                _ => runs.push(Run { range: start..end, marked, sent_at }),
            }
        }

        let notify = congested && self.announce && direction.last_notice.is_none_or(|at| now >= at + NOTIFY_EVERY);
        if notify {
            direction.last_notice = Some(now);
        }
        (runs, notify.then(|| class.map_or(self.rate, |(_, rate)| rate.min(self.rate))))
    }
}
