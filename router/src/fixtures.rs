//! The unit tests' WAN. `hq` reaches `aidc` by `direct`, or by `west` and `east` through `metro`.

use std::path::Path;

use chrono::TimeDelta;
use spanlease_model::{
    Rate, Time,
    controller::{Allocation, Prefixes, Version},
    topology::Hop,
};
use uuid::Uuid;

use crate::Config;

pub(crate) const NOW: Time = Time::UNIX_EPOCH;
pub(crate) const TRANSIT: &[&str] = &["hq", "west", "metro", "east", "aidc"];
pub(crate) const DIRECT: &[&str] = &["hq", "direct", "aidc"];

pub(crate) const FILE: &str = "version = 1
secret_file = 'carrier.secret'
state_dir = 'state'
[[router]]
site = 'hq'
link = [
  { name = 'west', device = 'eth1', next_hops = ['10.0.1.2', 'fd00::2'], capacity = '100Mbit/s' },
  { name = 'direct', device = 'eth2', next_hops = ['10.0.3.2'], capacity = '100Mbit/s' },
]
[[router]]
site = 'metro'
command = ['ssh', 'metro']
link = [
  { name = 'west', device = 'eth1', next_hops = ['10.0.1.1'], capacity = '100Mbit/s' },
  { name = 'east', device = 'eth2', next_hops = ['10.0.2.2'], capacity = '100Mbit/s' },
]
";

pub(crate) fn config() -> Config {
    Config::parse(FILE.as_bytes(), Path::new("")).unwrap()
}

/// `path` has sites and links in turn. The rates are in Mbit/s, and the preference is the id.
pub(crate) fn allocation(id: u8, path: &[&str], forward: u64, reverse: u64) -> Allocation {
    let hop =
        |it: &[&str]| Hop { from: it[0].parse().unwrap(), link: it[1].parse().unwrap(), to: it[2].parse().unwrap() };
    Allocation {
        id: Uuid::from_u128(id.into()),
        version: Version { epoch: 1, sequence: 1 },
        tenant_number: 1,
        hops: path.windows(3).step_by(2).map(hop).collect(),
        steering: None,
        prefixes: Some(Prefixes {
            source: vec!["10.1.0.0/16".parse().unwrap()],
            destination: vec!["10.2.0.0/16".parse().unwrap()],
            dscp: Some(26),
            preference: id,
        }),
        forward_bps: Rate::mbit(forward),
        reverse_bps: Rate::mbit(reverse),
        until: NOW + TimeDelta::minutes(20),
    }
}
