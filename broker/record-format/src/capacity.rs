//! The JSON in the `capacities.record` column: what is known of one endpoint's gateways and storage.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use spanlease_model::Time;
use uuid::Uuid;

words! {
    #[derive(Eq, PartialOrd, Ord)]
    Figure { Packets, Hashing, Reading, Writing, ReadingFiles, WritingFiles, Listing }
}

#[derive(Serialize, Deserialize)]
pub struct EndpointCapacity {
    pub gateways: BTreeMap<Uuid, Gateway>,
    pub learned: BTreeMap<Figure, History>,
}

#[derive(Serialize, Deserialize)]
pub struct Gateway {
    pub resources: Resources,
    pub ports: u32,
    pub self_test: Option<(Time, BTreeMap<Figure, u64>)>,
}

#[derive(Serialize, Deserialize)]
pub struct Resources {
    pub host: Uuid,
    pub volume: Option<Uuid>,
    pub memory_bytes: u64,
    pub max_tasks: u32,
}

#[derive(Serialize, Deserialize)]
pub struct History {
    pub limits: Vec<(Time, u64)>,
    pub reached: Option<(Time, u64)>,
}
