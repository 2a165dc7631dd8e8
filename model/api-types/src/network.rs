//! The WAN's present condition, changes to it, and what they do to the tasks on it.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};
use spanlease_model::{
    Name, Rate, Time,
    topology::{Link, Site, Topology},
    units::format_duration,
};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::task::TaskKind;

/// How many tasks an impact lists. All of them are counted.
pub const MAX_LISTED_RISKS: usize = 100;
/// In one request.
pub const MAX_READINGS: usize = 5000;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct LinkStatus {
    pub name: Name,
    pub capacity_bps: Rate,
    #[serde(flatten)]
    pub condition: Condition,
    /// What is guaranteed now, in the busier direction.
    pub booked_bps: Rate,
    /// The most that is guaranteed at any time from now on.
    pub peak_booked_bps: Rate,
    /// On a shared link with enough history, what others are expected to send now. It counts as booked.
    #[serde(default)]
    pub forecast_bps: Option<Rate>,
    #[serde(flatten)]
    pub load: Load,
}

/// What is going on over a link now. Rates are for the busier direction.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Load {
    /// Guarantees and spare capacity together.
    pub granted_bps: Rate,
    /// As the agents measure it.
    pub rate_bps: Rate,
    /// How many transfers and reservations have bandwidth on it.
    pub tasks: u32,
    /// Agents find a path over it down, and none up.
    pub suspect: bool,
    /// Agents find a path over it up. With neither this nor `suspect`, nobody is trying it, and nothing is known.
    pub answers: bool,
}

/// What holds for a link beside its entry in the topology.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct Condition {
    /// Its controller has reported it down.
    pub down: bool,
    /// What its controller says that it can carry.
    pub reported_capacity_bps: Option<Rate>,
    pub drain: Option<Drain>,
}

/// What others have sent on shared links. A reading takes the place of an earlier one for the same link and minute.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TrafficReadings {
    #[schema(max_items = 5000)]
    pub readings: Vec<TrafficReading>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct TrafficReading {
    pub link: Name,
    #[schema(value_type = String, format = DateTime)]
    pub at: Time,
    /// In the busier direction, without Spanlease's own. It may be 0.
    pub rate_bps: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct TrafficHistory {
    /// Those that the readings were for.
    pub links: Vec<LinkHistory>,
    pub impact: Impact,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct LinkHistory {
    pub name: Name,
    /// How many whole hours of the last four weeks have a reading.
    pub hours: u32,
    /// That takes 168 such hours, and one in the last week.
    pub has_forecast: bool,
}

/// A time in which nothing is planned on a link.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Drain {
    /// Null for now.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub start: Option<Time>,
    /// Null for as long as the drain is not lifted.
    #[schema(value_type = Option<String>, format = DateTime)]
    pub end: Option<Time>,
}

/// What a change did, or would do, to the tasks that were admitted before it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Impact {
    /// Nothing was changed.
    pub dry_run: bool,
    /// Tasks whose promise holds, on other paths or at other times.
    pub moved: u64,
    /// Tasks whose promise no longer holds, or that were at risk and have lost more.
    pub at_risk: u64,
    /// Tasks that were at risk, and no longer are.
    pub recovered: u64,
    /// The first 100 that are put at risk.
    pub risks: Vec<Risk>,
    /// Tasks that were at risk before, and still are.
    #[serde(default)]
    pub still_at_risk: u64,
    /// What else follows from it, in words.
    #[serde(default)]
    pub effects: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Risk {
    pub id: Uuid,
    pub kind: TaskKind,
    pub tenant: Name,
    pub reason: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct AppliedTopology {
    pub sites: Vec<Site>,
    pub links: Vec<Link>,
    pub changes: Vec<Difference>,
    pub impact: Impact,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
pub struct Difference {
    pub change: Edit,
    /// `site` or `link`.
    pub kind: String,
    pub name: Name,
    /// For a changed link, each setting with its old and new value.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Edit {
    Added,
    Removed,
    Changed,
}

type Settings = Vec<(&'static str, String)>;

/// A link's settings as the topology file names them.
fn settings(link: &Link) -> Settings {
    let or_none = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or_else(|| "none".into());
    let groups: Vec<&str> = link.risk_groups.iter().map(Name::as_str).collect();
    // Three figures would hide a small change.
    let exact =
        |rate: Rate| if rate.to_string().parse() == Ok(rate) { rate.to_string() } else { format!("{} bit/s", rate.0) };
    let delay = format_duration(Duration::from_micros(link.delay_us));
    let rounded = spanlease_model::units::parse_duration(&delay) != Ok(Duration::from_micros(link.delay_us));
    vec![
        ("between", format!("{} and {}", link.between[0], link.between[1])),
        ("capacity", exact(link.capacity_bps)),
        ("delay", if rounded { format!("{}us", link.delay_us) } else { delay }),
        ("addresses", or_none(link.addresses.map(|[a, b]| format!("{a} and {b}")))),
        ("risk_groups", or_none(Some(groups.join(" ")))),
        ("base_rate", or_none(link.base_rate_bps.map(exact))),
        ("controller", or_none(link.controller.as_ref().map(Name::to_string))),
        ("shared", link.shared.to_string()),
    ]
}

impl Difference {
    /// Sites first, each kind by name.
    pub fn between(old: &Topology, new: &Topology) -> Vec<Self> {
        let sites = |it: &Topology| it.sites.iter().map(|site| (site.name.clone(), Settings::new())).collect();
        let links = |it: &Topology| it.links.iter().map(|link| (link.name.clone(), settings(link))).collect();
        [compare("site", sites(old), sites(new)), compare("link", links(old), links(new))].concat()
    }
}

fn compare(kind: &str, old: BTreeMap<Name, Settings>, new: BTreeMap<Name, Settings>) -> Vec<Difference> {
    let difference =
        |change, name: &Name, details| Difference { change, kind: kind.into(), name: name.clone(), details };
    let removed =
        old.keys().filter(|name| !new.contains_key(name)).map(|name| difference(Edit::Removed, name, Vec::new()));
    let others = new.iter().filter_map(|(name, now)| {
        let Some(before) = old.get(name) else { return Some(difference(Edit::Added, name, Vec::new())) };
        let changed = before.iter().zip(now).filter(|(before, now)| before != now);
        let details: Vec<String> =
            changed.map(|((key, before), (_, now))| format!("{key} from {before} to {now}")).collect();
        (!details.is_empty()).then(|| difference(Edit::Changed, name, details))
    });
    let mut all: Vec<Difference> = removed.chain(others).collect();
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// A new name for a site or a tenant.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Rename {
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct TopologyFile {
    /// What `spanlease topology apply` reads.
    pub toml: String,
}
