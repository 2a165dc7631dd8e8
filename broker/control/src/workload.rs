//! How long a volume keeps each end's processors and storage busy. Planning reads this one way, and learning the other.
//!
//! The four stages work side by side, so a copy takes as long as the slowest. Within a stage, the times for bytes and for
//! files add up.

use chrono::TimeDelta;
use spanlease_model::{Rate, Time, capacity::Figure};
use spanlease_planner::{Resource, Traffic};
use uuid::Uuid;

use crate::{
    capacity::Sample,
    context::PlanContext,
    header::{End, Header},
    stored::stored_struct,
};

/// A gateway's time for one transfer, whatever its size: threads, handshakes, heartbeats while it waits, and the journal.
/// That is as much as sending so many bits, within these seconds.
const SET_UP_BITS: f64 = 3e8;
const SET_UP_S: (f64, f64) = (0.02, 0.1);
/// A booking is a rate, so work that sends next to nothing, such as hashing holes, is booked as if it sent this.
const LEAST_PACE: Rate = Rate::mbit(1);
/// A transfer teaches about a figure that accounts for this much of its stage's time.
const TELLING_PART: f64 = 1.0 / 3.0;
/// For the grant to arrive and the agents to meet, beyond their round trips.
const MEET_S: f64 = 0.3;
const ROUND_TRIPS_TO_SCAN: f64 = 6.0;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Volume {
    pub(crate) bytes: u64,
    pub(crate) files: u64,
    pub(crate) hole_bytes: u64,
}

stored_struct!(Volume as Volume { bytes, files, hole_bytes });

impl Volume {
    pub(crate) fn combine(self, other: Self, with: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            bytes: with(self.bytes, other.bytes),
            files: with(self.files, other.files),
            hole_bytes: with(self.hole_bytes, other.hole_bytes),
        }
    }
}

/// One end's processors, or its storage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Stage {
    pub(crate) side: usize,
    pub(crate) endpoint: Uuid,
    pub(crate) is_storage: bool,
    /// Each figure with its value, and the seconds that follow from it.
    terms: [(Figure, u64, f64); 2],
}

impl Stage {
    fn seconds(&self) -> f64 {
        self.terms[0].2 + self.terms[1].2
    }

    /// The one that takes more of its time.
    pub(crate) fn figure(&self) -> Figure {
        self.terms[usize::from(self.terms[1].2 > self.terms[0].2)].0
    }

    /// An endpoint whose agents have not said where they are shares with no other.
    fn resources<'a>(&'a self, context: &'a PlanContext) -> impl Iterator<Item = Resource> + 'a {
        let gateways = context.capacities.get(self.endpoint).gateways().map(|gateway| gateway.resources);
        let unknown = (gateways.len() == 0).then_some(self.endpoint);
        let ids = gateways.map(|it| if self.is_storage { it.volume.unwrap_or(self.endpoint) } else { it.host });
        ids.chain(unknown).map(|id| if self.is_storage { Resource::Volume(id) } else { Resource::Host(id) })
    }
}

/// What held a transfer back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Blame {
    /// Its grant or its path.
    Network,
    /// That of this side.
    Storage(usize),
    /// One of its gateways, for all that is known.
    Gateways,
}

#[derive(Clone, Debug)]
pub(crate) struct Workload {
    volume: Volume,
    wire_bits: u128,
    set_up_s: f64,

    stages: [Stage; 4],
}

impl Workload {
    /// `gateways` is how many share the work at each end.
    pub(crate) fn new(header: &Header, volume: Volume, gateways: [usize; 2], context: &PlanContext) -> Self {
        Self::between(header.ends(), volume, gateways, context)
    }

    pub(crate) fn between(ends: [&End; 2], volume: Volume, gateways: [usize; 2], context: &PlanContext) -> Self {
        Self::with(ends, volume, gateways, context, |endpoint, figure| {
            match context.settings.limits(endpoint).of(figure) {
                // A declared rate is a resource of its own, which reservations share.
                Some(_) if !figure.counts_files() => u64::MAX,
                Some(files) => files,
                None => context.capacities.measured(endpoint, figure),
            }
        })
    }

    /// Whatever an operator has declared.
    pub(crate) fn as_measured(header: &Header, volume: Volume, gateways: [usize; 2], context: &PlanContext) -> Self {
        Self::with(header.ends(), volume, gateways, context, |endpoint, figure| {
            context.capacities.measured(endpoint, figure)
        })
    }

    fn with(
        ends: [&End; 2],
        volume: Volume,
        gateways: [usize; 2],
        context: &PlanContext,
        value_of: impl Fn(Uuid, Figure) -> u64,
    ) -> Self {
        let wire_bits = context.calendar.margins.wire_bits(volume.bytes, volume.files);
        let (bits, files, holes) = (wire_bits as f64, volume.files as f64, volume.hole_bytes as f64 * 8.0);
        let stage = |side: usize, is_storage, amounts: [(Figure, f64); 2]| {
            let endpoint = ends[side].endpoint;
            let term = |(figure, amount): (Figure, f64)| {
                let value = value_of(endpoint, figure);
                (figure, value, amount / value as f64)
            };
            Stage { side, endpoint, is_storage, terms: amounts.map(term) }
        };
        let host = |side: usize| {
            let count = gateways[side].max(1) as f64;
            stage(side, false, [(Figure::Packets, bits / count), (Figure::Hashing, holes / count)])
        };
        let source = stage(0, true, [(Figure::Reading, bits), (Figure::ReadingFiles, files)]);
        let destination = stage(1, true, [(Figure::Writing, bits), (Figure::WritingFiles, files)]);
        let [a, b] = ends.map(|end| context.capacities.measured(end.endpoint, Figure::Packets));
        let set_up_s = (SET_UP_BITS / a.min(b) as f64).clamp(SET_UP_S.0, SET_UP_S.1);
        Self { volume, wire_bits, set_up_s, stages: [host(0), host(1), source, destination] }
    }

    pub(crate) fn volume(&self) -> Volume {
        self.volume
    }

    pub(crate) fn slowest(&self) -> &Stage {
        self.stages
            .iter()
            .fold(&self.stages[0], |slowest, it| if it.seconds() > slowest.seconds() { it } else { slowest })
    }

    pub(crate) fn seconds(&self) -> f64 {
        self.slowest().seconds() + self.set_up_s
    }

    /// What is booked for it.
    pub(crate) fn bits(&self) -> u128 {
        self.wire_bits.max((self.seconds() * LEAST_PACE.0 as f64) as u128)
    }

    /// The stage that takes most of a resource, if any uses it.
    pub(crate) fn stage_on(&self, resource: &Resource, context: &PlanContext) -> Option<&Stage> {
        let users = self.stages.iter().filter(|stage| stage.resources(context).any(|it| it == *resource));
        users.max_by(|a, b| a.seconds().total_cmp(&b.seconds()))
    }

    /// Each resource that it takes time of on a path, with the rate at which it would take all of it.
    pub(crate) fn loads(&self, rtt_us: u64, traffic: Traffic, context: &PlanContext) -> Vec<(Resource, Rate)> {
        self.loads_of(|_| true, (rtt_us, traffic), context)
    }

    /// The same for some of its stages.
    pub(crate) fn loads_of(
        &self,
        counts: impl Fn(&Stage) -> bool,
        (rtt_us, traffic): (u64, Traffic),
        context: &PlanContext,
    ) -> Vec<(Resource, Rate)> {
        let (bits, mut loads) = (self.bits() as f64, Vec::<(Resource, Rate)>::with_capacity(8));
        // The figures are of whole copies, so one with both ends on a resource does not take it twice.
        let mut add = |resource, full: f64| match loads.iter_mut().find(|(known, _)| *known == resource) {
            Some((_, rate)) => *rate = Rate(full as u64).min(*rate),
            None => loads.push((resource, Rate(full as u64))),
        };
        for stage in self.stages.iter().filter(|stage| counts(stage)) {
            let full = bits / (stage.seconds() + if stage.is_storage { 0.0 } else { self.set_up_s });
            stage.resources(context).for_each(|resource| add(resource, full));
            if traffic == Traffic::Floor {
                add(Resource::EndpointFloors(stage.endpoint), full);
            }
            let memory = context.capacities.get(stage.endpoint).gateways().map(|it| it.resources.memory_bytes).min();
            if let Some(bytes) = memory.filter(|_| !stage.is_storage) {
                // As the agents size their windows.
                add(Resource::Memory(stage.endpoint), bytes as f64 * 8.0 / (5.0 * rtt_us as f64 / 1e6 + 0.1));
            }
        }
        loads
    }

    /// What it shows that this took from `since` to `until`. All at its gateways had at most `sharers` times its own part.
    pub(crate) fn samples(&self, (since, until): (Time, Time), blame: Blame, sharers: u32) -> Vec<(usize, Sample)> {
        let (slowest, seconds) = (self.slowest(), (until - since).as_seconds_f64());
        let blamed = match blame {
            Blame::Network => None,
            // A source that is hashing holes has nothing to send, just as if it waited for its disk.
            Blame::Storage(side) if slowest.figure() != Figure::Hashing => Some((side, true)),
            Blame::Storage(_) | Blame::Gateways => Some((slowest.side, slowest.is_storage)),
        };
        let mut samples = Vec::new();
        for stage in &self.stages {
            let (alone, together) = (stage.seconds() / seconds, stage.seconds() / seconds * f64::from(sharers.max(1)));
            let is_limit = blamed == Some((stage.side, stage.is_storage)) && (sharers <= 1 || together < 1.0);
            let telling = stage.terms.iter().filter(|(.., time)| *time >= stage.seconds() * TELLING_PART);
            samples.extend(telling.map(|&(figure, value, _)| {
                let value = (value as f64 * if is_limit { together } else { alone }) as u64;
                (stage.side, Sample { figure, value, is_limit, since })
            }));
        }
        samples
    }
}

/// How long the agents need to meet and to compare so many files.
pub(crate) fn scan_time(header: &Header, files: u64, rtt_us: u64, context: &PlanContext) -> TimeDelta {
    let [source, destination] = header.ends().map(|end| context.figure(end.endpoint, Figure::Listing).planned);
    let seconds = MEET_S + ROUND_TRIPS_TO_SCAN * rtt_us as f64 / 1e6 + files as f64 / source.min(destination) as f64;
    TimeDelta::milliseconds((seconds * 1e3) as i64).min(crate::FURTHEST * 2)
}
