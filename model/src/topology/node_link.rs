//! Reads the node-link JSON of NetworkX, in which research topologies are published.
//!
//! The format fixes only ids and ends. Whatever else is read from a file rests on a convention, and gets a note.

mod measures;
mod names;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{Link, MAX_LINKS, MAX_SITES, Site, Topology};
use crate::{Invalid, Name, Rate, inert, text};

/// What the file does not say. Error messages name these as the command's flags.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// For edges with no capacity in a known unit.
    pub capacity: Option<Rate>,
    /// Of capacities that are bare numbers, such as `Mbit/s`.
    pub capacity_unit: Option<String>,
    /// For edges whose delay is neither given nor can be derived.
    pub delay: Option<Duration>,
    /// Of delays that are bare numbers: `s`, `ms` or `us`.
    pub delay_unit: Option<String>,
    /// Of distances that are bare numbers: `km`, `m` or `mi`.
    pub distance_unit: Option<String>,
    /// How to read a node's `pos`, which may as well be a place in a drawing.
    pub pos: Option<Axes>,
    pub controller: Option<Name>,
}

#[derive(Clone, Copy, Debug)]
pub enum Axes {
    LonLat,
    LatLon,
}

#[derive(Debug)]
pub struct Imported {
    pub topology: Topology,
    /// What was assumed, renamed or left out.
    pub notes: Vec<String>,
}

type Attributes = Map<String, Value>;

#[derive(Deserialize)]
#[serde(expecting = "an object with nodes and edges")]
struct Graph {
    #[serde(default)]
    directed: bool,
    multigraph: Option<bool>,
    nodes: Vec<Attributes>,
    #[serde(alias = "links")]
    edges: Vec<Attributes>,
}

/// An edge, with its ends as indexes of nodes.
struct Edge {
    ends: [usize; 2],
    capacity: Rate,
    delay_us: u64,
}

/// How many edges each remark holds for.
#[derive(Default)]
struct CopyStats(BTreeMap<String, usize>);

impl CopyStats {
    fn add(&mut self, remark: impl Into<String>) {
        *self.0.entry(remark.into()).or_default() += 1;
    }

    fn notes(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|(remark, count)| format!("{count} edge{}: {remark}", if count == 1 { "" } else { "s" }))
    }
}

/// The first of `keys` that has a value, in any letter case, and its key as the file spells it.
fn find<'a>(attributes: &'a Attributes, keys: &[&str]) -> Option<(&'a str, &'a Value)> {
    let find =
        |wanted: &&str| attributes.iter().find(|(key, value)| key.eq_ignore_ascii_case(wanted) && !value.is_null());
    keys.iter().find_map(find).map(|(key, value)| (key.as_str(), value))
}

/// An id or a label. `7`, `7.0` and `"7"` are the same.
fn label(attributes: &Attributes, keys: &[&str]) -> Option<String> {
    Some(match find(attributes, keys)?.1 {
        Value::String(text) => text.clone(),
        other => other.to_string().trim_end_matches(".0").into(),
    })
}

fn node_ids(nodes: &[Attributes]) -> Result<BTreeMap<String, usize>, String> {
    let mut ids = BTreeMap::new();
    for (index, node) in nodes.iter().enumerate() {
        let id = label(node, &["id"]).ok_or_else(|| format!("node {} has no id", index + 1))?;
        if let Some(first) = ids.insert(id.clone(), index) {
            return Err(format!("nodes {} and {} both have the id \"{id:.80}\"", first + 1, index + 1));
        }
    }
    Ok(ids)
}

fn read_edges(graph: &Graph, sites: &[Name], options: &Options, stats: &mut CopyStats) -> Result<Vec<Edge>, String> {
    let (ids, mut edges, mut seen) = (node_ids(&graph.nodes)?, Vec::new(), BTreeSet::new());
    for (edge, number) in graph.edges.iter().zip(1..) {
        let end = |key| {
            let id = label(edge, &[key]).ok_or_else(|| format!("edge {number} has no {key}"))?;
            ids.get(&id).copied().ok_or_else(|| format!("edge {number}: no node has the id \"{id:.80}\""))
        };
        let [a, b] = [end("source")?, end("target")?];
        if a == b {
            stats.add("left out, for joining a node to itself");
            continue;
        }
        let at = |cause: String| format!("edge {number} ({} to {}): {cause}", sites[a], sites[b]);
        if !seen.insert(if graph.directed { [a, b] } else { [a.min(b), a.max(b)] }) && graph.multigraph == Some(false) {
            return Err(at("it repeats an earlier edge, but multigraph is false".into()));
        }
        let (capacity, delay_us) =
            measures::read(edge, [a, b].map(|end| &graph.nodes[end]), options, stats).map_err(at)?;
        edges.push(Edge { ends: [a, b], capacity, delay_us });
    }
    Ok(edges)
}

/// A link carries traffic both ways, so each directed edge is joined to the next one that runs against it.
fn pair_up(directed: Vec<Edge>, stats: &mut CopyStats) -> Vec<Edge> {
    let (mut links, mut single) = (Vec::<Edge>::new(), BTreeMap::<_, VecDeque<usize>>::new());
    for edge in directed {
        let [a, b] = edge.ends;
        let Some(link) = single.get_mut(&[b, a]).and_then(VecDeque::pop_front).map(|index| &mut links[index]) else {
            single.entry(edge.ends).or_default().push_back(links.len());
            links.push(edge);
            continue;
        };
        stats.add(if (link.capacity, link.delay_us) == (edge.capacity, edge.delay_us) {
            "joined with the opposite edge into one link"
        } else {
            "joined with a differing opposite edge into one link, at the lower capacity and the longer delay"
        });
        (link.capacity, link.delay_us) = (link.capacity.min(edge.capacity), link.delay_us.max(edge.delay_us));
    }
    single.values().flatten().for_each(|_| stats.add("no opposite edge, so assumed to carry as much both ways"));
    links
}

fn convert(graph: &Graph, options: &Options) -> Result<Imported, String> {
    if !(1..=MAX_SITES).contains(&graph.nodes.len()) {
        return Err(format!("a topology has 1 to {MAX_SITES} sites, and this file has {} nodes", graph.nodes.len()));
    }
    let (sites, mut notes) = names::of_sites(&graph.nodes)?;
    let mut stats = CopyStats::default();
    let mut edges = read_edges(graph, &sites, options, &mut stats)?;
    if graph.directed {
        edges = pair_up(edges, &mut stats);
    }
    if edges.len() > MAX_LINKS {
        return Err(format!("a topology has at most {MAX_LINKS} links, and this file makes {}", edges.len()));
    }
    let mut seen = BTreeSet::new();
    for [a, b] in edges.iter().map(|edge| edge.ends) {
        if !seen.insert([a.min(b), a.max(b)]) {
            stats.add("parallel to another, and kept as a link of its own with no common risk group");
        }
    }
    let names =
        names::distinct(edges.iter().map(|it| format!("{}-{}", sites[it.ends[0]], sites[it.ends[1]])).collect())?;
    let link = |(edge, name): (Edge, Name)| Link {
        name,
        between: edge.ends.map(|end| sites[end].clone()),
        capacity_bps: edge.capacity,
        delay_us: edge.delay_us,
        addresses: None,
        risk_groups: Vec::new(),
        base_rate_bps: None,
        controller: options.controller.clone(),
        shared: false,
    };
    let links = edges.into_iter().zip(names).map(link).collect();
    let topology = Topology { sites: sites.into_iter().map(|name| Site { name }).collect(), links };
    topology.check().map_err(|flaw| flaw.cause)?;
    notes.extend(stats.notes());
    Ok(Imported { topology, notes: notes.into_iter().map(inert).collect() })
}

pub fn import(file: &[u8], options: &Options) -> Result<Imported, Invalid> {
    let graph =
        serde_json::from_str(&text::decode(file)?).map_err(|error| format!("this is not node-link JSON: {error}"));
    graph.and_then(|graph| convert(&graph, options)).map_err(|cause| Invalid(inert(cause)))
}
