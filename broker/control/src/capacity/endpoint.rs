//! What is known of one endpoint: its gateways, their self-tests, and what its transfers have shown.

use std::collections::BTreeMap;

use spanlease_api_types::endpoint::{Capacity, CapacitySource};
use spanlease_model::{
    Rate, Time,
    capacity::{Figure, Resources, SelfTest},
};
use uuid::Uuid;

use super::history::History;
use crate::{
    settings::EndpointLimits,
    stored::{Stored, stored_struct},
};

/// A self-test is short and may be served from a cache, so only this many hundredths of it are counted on.
const SELF_TEST_PERCENT: u64 = 50;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct EndpointCapacity {
    /// By agent.
    gateways: BTreeMap<Uuid, Gateway>,
    learned: BTreeMap<Figure, History>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Gateway {
    pub(crate) resources: Resources,
    pub(crate) ports: u32,
    self_test: Option<(Time, SelfTest)>,
}

stored_struct!(EndpointCapacity as EndpointCapacity { gateways, learned });
stored_struct!(Gateway as Gateway { resources, ports, self_test });

/// Low enough for a small virtual machine with a network disk.
fn assumed(figure: Figure) -> u64 {
    match figure {
        Figure::Packets | Figure::Reading | Figure::Writing => Rate::mbit(100).0,
        Figure::Hashing => Rate::mbit(2000).0,
        Figure::ReadingFiles | Figure::WritingFiles => 100,
        Figure::Listing => 1000,
    }
}

/// Agents belong to tenants, so their numbers are never trusted to be sane.
fn bounded(value: u64) -> u64 {
    value.clamp(1, Rate::MAX.0)
}

impl EndpointCapacity {
    pub fn to_json(&self) -> serde_json::Result<String> {
        serde_json::to_string(&self.store())
    }

    pub fn from_json(json: &str) -> serde_json::Result<Self> {
        serde_json::from_str(json).map(Self::restore)
    }

    pub(crate) fn gateways(&self) -> impl ExactSizeIterator<Item = &Gateway> + Clone {
        self.gateways.values()
    }

    /// Of the least of its gateways, since a transfer uses them all.
    pub fn max_tasks(&self) -> Option<u32> {
        self.gateways().map(|gateway| gateway.resources.max_tasks).min()
    }

    /// Whether this is what it has of an agent already.
    pub fn knows(&self, agent: Uuid, resources: Resources, ports: u32) -> bool {
        self.gateways.get(&agent).is_some_and(|it| (it.resources, it.ports) == (resources, ports))
    }

    pub fn figure(&self, figure: Figure, declared: EndpointLimits) -> Capacity {
        let (learned, tests) = (self.learned.get(&figure), self.gateways().filter_map(|it| it.self_test.as_ref()));
        let tested = tests.filter_map(|(at, test)| Some((*at, *test.get(&figure)?))).min_by_key(|(_, value)| *value);
        let by_test = tested.map(|(_, value)| (value * SELF_TEST_PERCENT / 100).max(1));
        let (samples, latest) = (learned.map_or(0, History::samples), learned.and_then(History::latest));
        let files = declared.files_per_s.map_or(0, u64::from);
        let (planned, source, measured) = match (learned.and_then(History::planned), by_test) {
            (Some(planned), _) if samples > 0 => (planned, CapacitySource::Transfers, latest),
            (Some(planned), _) if planned > by_test.unwrap_or(assumed(figure)) => {
                (planned, CapacitySource::Reached, latest)
            }
            (_, Some(planned)) => (planned, CapacitySource::SelfTest, tested),
            // Storage lists files faster than it takes them.
            (_, None) if figure == Figure::Listing && files > assumed(figure) => {
                (files, CapacitySource::Declared, None)
            }
            (_, None) => (assumed(figure), CapacitySource::Assumed, None),
        };
        let (planned, source) = declared.of(figure).map_or((planned, source), |it| (it, CapacitySource::Declared));
        let (measured_at, measured) = measured.unzip();
        Capacity { figure, planned, source, measured, measured_at, samples: samples as u32 }
    }

    pub fn on_connected(&mut self, agent: Uuid, resources: Resources, ports: u32) {
        let gateway = self.gateways.entry(agent).or_default();
        (gateway.resources, gateway.ports) = (resources, ports);
    }

    pub fn on_revoked(&mut self, agent: Uuid) {
        self.gateways.remove(&agent);
    }

    pub fn on_self_test(&mut self, agent: Uuid, figures: &SelfTest, now: Time) {
        if let Some(gateway) = self.gateways.get_mut(&agent) {
            gateway.self_test = Some((now, figures.iter().map(|(figure, value)| (*figure, bounded(*value))).collect()));
        }
        self.learned.values_mut().for_each(|history| history.forget_old(now));
    }

    /// The self-tests stay until new ones replace them.
    pub fn reset(&mut self) {
        self.learned.clear();
    }

    pub(crate) fn learn(&mut self, Sample { figure, value, is_limit, since }: Sample, now: Time) {
        let history = self.learned.entry(figure).or_default();
        history.forget_old(now);
        if is_limit {
            history.on_limit(bounded(value), (since, now))
        } else {
            history.on_reached(bounded(value), (since, now))
        }
    }
}

/// What a transfer has shown of a figure.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sample {
    pub(crate) figure: Figure,
    pub(crate) value: u64,
    /// It held the transfer back. Otherwise it is at least this.
    pub(crate) is_limit: bool,
    /// When the stretch began that has shown it.
    pub(crate) since: Time,
}
