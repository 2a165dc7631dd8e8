//! What a transfer has that goes along trees. Each of its destinations is a record of its own too.

use serde::{Deserialize, Serialize};
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use crate::{CopyStats, End, Failure, HopTerms, Member, Route, Segment, State, Task, Volume};

words! {
    Contact { Awaited, Up, Down }
}

#[derive(Serialize, Deserialize)]
pub struct Fanout {
    pub branches: Vec<Branch>,
    pub nodes: Vec<Node>,
    pub trees: Trees,
    pub avoided: Vec<Avoided>,
    pub hops: Vec<Hop>,
    pub volume: Option<[Volume; 2]>,
    pub first_scanned_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct Branch {
    pub id: Uuid,
    pub state: State,
    pub stats: CopyStats,
    pub has_size: bool,
    pub rate: Rate,
    pub finish: Option<Time>,
    pub notice: Option<String>,
    pub error: Option<Failure>,
}

#[derive(Serialize, Deserialize)]
pub struct Node {
    pub end: End,
    pub member: Option<Member>,
    pub is_online: bool,
    pub lost_at: Option<Time>,
}

#[derive(Serialize, Deserialize)]
pub struct Trees {
    pub edges: Vec<Edge>,
    pub list: Vec<Tree>,
    pub packed_at: Time,
    pub memory_bytes: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Edge {
    pub ends: [Uuid; 2],
    pub route: Route,
    pub is_bookable: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Tree {
    pub id: Uuid,
    pub edges: Vec<u16>,
    pub cap: Rate,
    pub is_express: bool,
    pub rate: Rate,
}

#[derive(Serialize, Deserialize)]
pub struct Avoided {
    pub ends: [Uuid; 2],
    pub route: Route,
    pub until: Option<Time>,
    pub times: u32,
}

#[derive(Serialize, Deserialize)]
pub struct Hop {
    pub task: Task,
    pub start: Time,
    pub terms: HopTerms,
    pub rates: Vec<(Uuid, Rate)>,
    pub guarantee: Vec<Segment>,
    pub scans: bool,
    pub contact: [Contact; 2],
    pub contact_since: Time,
}
