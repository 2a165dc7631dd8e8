//! `spanlease simulate`

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use chrono::TimeDelta;
use spanlease_api_types::simulation::{Outcome, Request};
use spanlease_broker::{Bill, Conditions, Simulated, Tiers, simulate};
use spanlease_model::{
    Invalid, Name, Rate,
    carrier::{self, CarrierSettings},
    controller::DriverKind,
    inert,
    topology::Topology,
    units::{format_duration, format_size, parse_duration},
};

use super::tiers::TierArgs;
use crate::{
    input::{read_file, read_up_to},
    output::{Output, print, table},
};

const MAX_REQUESTS_FILE: u64 = 64 << 20;
const MAX_LEAD_TIME: Duration = Duration::from_secs(120);
const LINKS_SHOWN: usize = 10;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// A topology file, as for `topology apply`
    #[arg(long, value_name = "FILE")]
    topology: PathBuf,
    /// One request on each line: {"id": "r1", "from": "hq", "to": "aidc", "size_bytes": 1000000000, "arrive_s": 0, "deadline_s": 600}; "to" may be a list
    #[arg(long, value_name = "FILE")]
    requests: PathBuf,
    /// Allow nothing for overhead, guard, lead time or headroom
    #[arg(long)]
    ideal: bool,
    /// How long a controller or a carrier needs for a change
    #[arg(long, value_parser = parse_duration, default_value = "0s", value_name = "DURATION", conflicts_with = "ideal")]
    lead_time: Duration,
    #[command(flatten)]
    tiers: TierArgs,
    /// With --tier: fabric for links that rest at the lowest tier, or nsi for circuits that are booked ahead
    #[arg(long, default_value = "fabric", requires = "tier", value_parser = |text: &str| DriverKind::try_from(text.to_owned()))]
    driver: DriverKind,
}

fn conditions(args: &Args, topology: &Topology) -> anyhow::Result<Conditions> {
    let (terms, ideal) = (args.tiers.settings(), args.ideal);
    let is_sold = terms != CarrierSettings::default();
    let longest = if is_sold { Duration::from_millis(carrier::MAX_LEAD_TIME_MS) } else { MAX_LEAD_TIME };
    let invalid = |cause: String| Err(Invalid(cause).into());
    if args.lead_time > longest {
        return invalid(format!("the lead time is at most {}", format_duration(longest)));
    }
    if !is_sold {
        return Ok(Conditions { ideal, lead_time: args.lead_time, carrier: None });
    }
    terms.check_terms().map_err(|failure| Invalid(failure.detail))?;
    if !args.driver.is_carrier() {
        return invalid("tiers are for --driver nsi or fabric".into());
    }
    if !topology.links.iter().any(|link| link.controller.is_some() && !link.shared) {
        return invalid("the tiers are for the links that name a controller, and the topology has none".into());
    }
    let carrier = Some(Tiers::new(args.driver, &terms, TimeDelta::from_std(args.lead_time)?));
    Ok(Conditions { ideal, lead_time: Duration::ZERO, carrier })
}

/// The dearest links, and all together.
fn costs(bills: &[Bill]) -> String {
    let row = |name: String, bills: &[Bill]| {
        let [cost, fixed, least] = [|it: &Bill| it.cost, |it: &Bill| it.fixed_cost, |it: &Bill| it.least_cost]
            .map(|part| bills.iter().map(part).sum::<f64>());
        let beside =
            |other: f64| if other >= 0.005 { format!("{other:.2} ({:.2}x)", cost / other) } else { "0.00".into() };
        let raises: usize = bills.iter().map(|it| it.raised.runs(Rate(1)).len()).sum();
        let peak = bills.iter().map(|it| it.raised.peak()).max().filter(|peak| !peak.is_zero());
        [
            name,
            raises.to_string(),
            peak.map_or("-".into(), |peak| peak.to_string()),
            format!("{cost:.2}"),
            beside(fixed),
            beside(least),
        ]
    };
    let mut dearest = bills.to_vec();
    dearest.sort_by(|a, b| b.cost.total_cmp(&a.cost));
    let rows = dearest.chunks(1).take(LINKS_SHOWN).map(|one| row(one[0].link.to_string(), one));
    let total = (bills.len() > 1).then(|| row("all together".into(), bills));
    table(["CARRIER'S LINKS", "RAISES", "UP TO", "COST", "FIXED AT THE PEAK", "LEAST POSSIBLE"], rows.chain(total))
}

fn percent(part: f64, whole: f64) -> String {
    format!("{:.1}%", 100.0 * part / whole)
}

/// The links that refused most and then carried most, with the load of each one's busier direction.
fn links(topology: &Topology, runs: &[(&Request, &Outcome)], span: f64) -> String {
    let by_name: BTreeMap<&Name, _> = topology.links.iter().map(|link| (&link.name, link)).collect();
    let mut stats: BTreeMap<&Name, ([f64; 2], usize)> = BTreeMap::new();
    for (request, outcome) in runs {
        outcome.bottlenecks.iter().for_each(|link| stats.entry(link).or_default().1 += 1);
        for sent in &outcome.sent {
            let mut site = &request.from;
            for (index, link) in sent.links.iter().filter_map(|link| by_name.get(link)).enumerate() {
                let end = usize::from(link.between[1] == *sent.senders.get(index).unwrap_or(site));
                stats.entry(&link.name).or_default().0[end] +=
                    sent.rate_bps.0 as f64 * (sent.end_s - sent.start_s) / link.capacity_bps.0 as f64;
                site = &link.between[1 - end];
            }
        }
    }
    let mut rows: Vec<(usize, f64, &Name)> =
        stats.into_iter().map(|(name, ([a, b], refused))| (refused, a.max(b), name)).collect();
    rows.sort_by(|a, b| b.0.cmp(&a.0).then(b.1.total_cmp(&a.1)));
    let row = |&(refused, busy, name): &(usize, f64, &Name)| {
        [name.to_string(), by_name[name].capacity_bps.to_string(), percent(busy, span), refused.to_string()]
    };
    table(["BUSIEST LINKS", "CAPACITY", "MEAN LOAD", "FULL FOR REFUSALS"], rows.iter().take(LINKS_SHOWN).map(row))
}

fn summary(topology: &Topology, requests: &[Request], Simulated { outcomes, bills }: &Simulated) -> String {
    let runs: Vec<(&Request, &Outcome)> = requests.iter().zip(outcomes).collect();
    let volume = |taken: fn(&Outcome) -> bool| {
        runs.iter().filter(|(_, it)| taken(it)).fold(0.0, |sum, (it, _)| sum + it.size_bytes as f64)
    };
    let (offered, first) = (volume(|_| true), requests.iter().map(|it| it.arrive_s).fold(f64::INFINITY, f64::min));
    let span = requests.iter().map(|it| it.deadline_s).fold(first, f64::max) - first;
    let size = |bytes: f64| {
        if bytes < u64::MAX as f64 { format_size(bytes as u64) } else { format!("{:.0} EB", bytes / 1e18) }
    };
    let row = |name: &str, taken: fn(&Outcome) -> bool| {
        let count = outcomes.iter().filter(|it| taken(it)).count();
        let volume = format!("{} ({})", size(volume(taken)), percent(volume(taken), offered));
        [name.into(), format!("{count} ({})", percent(count as f64, outcomes.len() as f64)), volume]
    };
    let rows = [row("Spanlease", |it| it.admitted), row("A circuit service", |it| it.circuit_admitted)];
    let mut lines = vec![
        format!(
            "{} requests for {} over {}",
            requests.len(),
            size(offered),
            format_duration(Duration::from_secs_f64(span))
        ),
        table(["ADMITTED BY", "REQUESTS", "VOLUME"], rows),
    ];
    let used = |(request, outcome): &(&Request, &Outcome)| {
        let finish = outcome.sent.iter().map(|sent| sent.end_s).reduce(f64::max)?;
        Some((finish - request.arrive_s) / (request.deadline_s - request.arrive_s))
    };
    let mut used: Vec<f64> = runs.iter().filter_map(used).collect();
    used.sort_by(f64::total_cmp);
    lines.extend(
        used.get(used.len() / 2)
            .map(|median| format!("The median transfer finished after {} of its time.", percent(*median, 1.0))),
    );
    let pathless = outcomes.iter().filter(|it| it.paths.is_empty()).count();
    lines
        .extend((pathless > 0).then(|| format!("{pathless} requests have no path, apart from any over shared links.")));
    lines.push(links(topology, &runs, span));
    lines.extend((!bills.is_empty()).then(|| costs(bills)));
    lines.join("\n\n")
}

/// With `--json`, each outcome is one line, and the summary goes to stderr. `--quiet` prints the admitted ids.
pub(crate) fn run(args: Args, output: Output) -> anyhow::Result<()> {
    let topology = read_file(&args.topology, Topology::from_toml)?;
    let conditions = conditions(&args, &topology)?;
    let requests = read_up_to(&args.requests, MAX_REQUESTS_FILE, |file| Request::from_json_lines(file, &topology))?;
    let simulated = simulate(&topology, &requests, &conditions);
    let outcomes = &simulated.outcomes;
    if output.json {
        outcomes.iter().try_for_each(|outcome| serde_json::to_string(outcome).map(print))?;
        output.note(summary(&topology, &requests, &simulated));
    } else {
        let admitted = outcomes.iter().filter(|it| it.admitted).map(|it| inert(&it.id));
        output.result(&(), admitted, || summary(&topology, &requests, &simulated));
    }
    Ok(())
}
