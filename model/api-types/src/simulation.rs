//! What `spanlease simulate` reads and writes. Times are seconds from any origin.

use std::collections::{HashMap, HashSet};

use serde::{Deserialize, Deserializer, Serialize, de::Error};
use serde_json::Value;
use spanlease_model::{Invalid, Name, Rate, decode, excerpt, topology::Topology, units::MAX_BYTES};

use crate::tree::MAX_DESTINATIONS;

pub const MAX_REQUESTS: usize = 100_000;
const LATEST_S: f64 = 1e10;
const LONGEST_WINDOW_S: f64 = 366.0 * 86_400.0;
const MAX_ID: usize = 256;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Request {
    pub id: String,
    pub from: Name,
    /// One site, or a list of them.
    #[serde(deserialize_with = "one_or_several")]
    pub to: Vec<Name>,
    #[serde(deserialize_with = "whole_bytes")]
    pub size_bytes: u64,
    pub arrive_s: f64,
    pub deadline_s: f64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub id: String,
    pub admitted: bool,
    pub sent: Vec<Sent>,
    /// The paths or trees that it could have used, each as its links.
    pub paths: Vec<Vec<Name>>,
    /// For one that was refused, the links that were full.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub bottlenecks: Vec<Name>,
    /// Whether a circuit service, given the same requests, takes this one.
    pub circuit_admitted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sent {
    pub links: Vec<Name>,
    /// For a tree, the site that sends on each of them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub senders: Vec<Name>,
    pub start_s: f64,
    pub end_s: f64,
    pub rate_bps: Rate,
}

fn one_or_several<'de, D: Deserializer<'de>>(input: D) -> Result<Vec<Name>, D::Error> {
    let sites = match Value::deserialize(input)? {
        Value::Array(sites) => sites,
        site => vec![site],
    };
    sites.into_iter().map(|site| Name::deserialize(site).map_err(D::Error::custom)).collect()
}

/// Many programs write a large whole number as `5e11` or `500000000000.0`.
fn whole_bytes<'de, D: Deserializer<'de>>(input: D) -> Result<u64, D::Error> {
    let number = serde_json::Number::deserialize(input).ok();
    let whole = |number: serde_json::Number| {
        number.as_u64().or(number.as_f64().filter(|bytes| bytes.fract() == 0.0).map(|bytes| bytes as u64))
    };
    number.and_then(whole).ok_or_else(|| D::Error::custom("size_bytes must be a whole number"))
}

impl Request {
    /// Reads one JSON object from each line. An error starts with the line at fault.
    pub fn from_json_lines(file: &[u8], topology: &Topology) -> Result<Vec<Self>, Invalid> {
        let text = decode(file)?.replace("\r\n", "\n").replace('\r', "\n");
        let (mut requests, mut lines) = (Vec::new(), HashMap::new());
        for (line, number) in text.lines().zip(1..).filter(|(line, _)| !line.trim().is_empty()) {
            let at = |cause: String| Invalid(format!("line {number}: {}", excerpt(cause, 300)));
            if requests.len() == MAX_REQUESTS {
                return Err(at(format!("a simulation has at most {MAX_REQUESTS} requests")));
            }
            if !line.trim_start().starts_with('{') {
                return Err(at("each line must be one JSON object, with no array around them".into()));
            }
            let request: Self = serde_json::from_str(line.trim())
                .map_err(|error| at(error.to_string().replace(" at line 1 column ", " at column ")))?;
            request.check(topology).map_err(at)?;
            if let Some(first) = lines.insert(request.id.clone(), number) {
                return Err(at(format!("id \"{}\" is on line {first} too", request.id)));
            }
            requests.push(request);
        }
        if requests.is_empty() { Err(Invalid("there is no request in this file".into())) } else { Ok(requests) }
    }

    fn check(&self, topology: &Topology) -> Result<(), String> {
        if let Some(site) = [&self.from].into_iter().chain(&self.to).find(|site| !topology.has_site(site)) {
            return Err(format!("the topology has no site named {site}"));
        }
        let flaws = [
            (self.id.len() > MAX_ID, format!("an id has at most {MAX_ID} bytes")),
            (self.to.contains(&self.from), "from and to are the same site".into()),
            (!(1..=MAX_DESTINATIONS).contains(&self.to.len()), format!("to has 1 to {MAX_DESTINATIONS} sites")),
            (HashSet::<&Name>::from_iter(&self.to).len() < self.to.len(), "to has a site twice".into()),
            (!(1..=MAX_BYTES).contains(&self.size_bytes), format!("size_bytes lies between 1 and {MAX_BYTES}")),
            (!(0.0..=LATEST_S).contains(&self.arrive_s), format!("arrive_s lies between 0 and {LATEST_S}")),
            (
                self.deadline_s <= self.arrive_s,
                "deadline_s must be after arrive_s; both count from the same origin".into(),
            ),
            (
                self.deadline_s - self.arrive_s > LONGEST_WINDOW_S,
                "deadline_s is at most 366 days after arrive_s".into(),
            ),
        ];
        flaws.into_iter().find(|(flawed, _)| *flawed).map_or(Ok(()), |(_, cause)| Err(cause))
    }
}
