//! Says of a resource that is full what it is, where its figure comes from, and what would raise it.

use std::collections::BTreeSet;

use spanlease_api_types::endpoint::CapacitySource;
use spanlease_model::{
    Time,
    capacity::Figure,
    refusal::Constraint,
    units::{format_duration, format_size},
};
use spanlease_planner::{Resource, Slot};

use crate::{
    context::PlanContext,
    header::{End, Header},
    lifecycle::timestamp,
    workload::Workload,
};

pub(crate) fn describe_figure(end: &End, figure: Figure, context: &PlanContext) -> Constraint {
    let capacity = context.figure(end.endpoint, figure);
    let (name, value, at) =
        (&end.name, figure.format(capacity.planned), capacity.measured_at.map(timestamp).unwrap_or_default());
    let (work, upgrade) = match figure {
        Figure::Packets => ("its gateway carries", "faster or more gateways"),
        Figure::Hashing => ("its gateway hashes holes at", "faster or more gateways"),
        Figure::Reading | Figure::ReadingFiles => ("its storage reads", "faster storage"),
        Figure::Writing | Figure::WritingFiles => ("its storage writes", "faster storage"),
        Figure::Listing => ("its storage lists", "faster storage"),
    };
    let declaration = match figure {
        Figure::Hashing | Figure::Listing => String::new(),
        _ => {
            let flag = if figure.counts_files() { "--max-files-per-s" } else { "--max-rate" };
            format!(", or an operator's `spanlease endpoint set {name} {flag}`")
        }
    };
    let learning = "a copy with no deadline that goes faster";
    let (source, remedy) = match capacity.source {
        CapacitySource::Declared => ("declared by an operator".into(), upgrade),
        CapacitySource::Assumed => ("assumed, since nothing has been measured yet".into(), learning),
        CapacitySource::SelfTest => (format!("half of what its agent measured at {at}"), learning),
        CapacitySource::Reached => (format!("a little under what a transfer reached at {at}"), learning),
        CapacitySource::Transfers if capacity.samples == 1 => {
            (format!("a little under what held a transfer back at {at}"), upgrade)
        }
        CapacitySource::Transfers => {
            (format!("a low quantile of {} measurements of transfers, the last at {at}", capacity.samples), upgrade)
        }
    };
    Constraint::new(format!("endpoint {name} ({work} {value})"), source, format!("{remedy}{declaration}"))
}

fn describe(
    resource: &Resource,
    header: &Header,
    work: Option<&Workload>,
    context: &PlanContext,
    now: Time,
) -> Option<Constraint> {
    let ends = || header.all_ends().chain(context.settings.relays_of(header.tenant.id));
    let end = |id| ends().find(|end| end.endpoint == id).unwrap_or(&header.destination);
    Some(match resource {
        Resource::Link(hop) | Resource::Data(hop) | Resource::Floors(hop) => {
            let trouble = context.settings.trouble(&hop.link, now).map(|trouble| format!(" ({trouble})"));
            let others = if context.settings.other_traffic.contains_key(&hop.link) {
                ", less the traffic that is forecast"
            } else {
                ""
            };
            let source = format!("{} in the topology{others}", context.route_table.link(&hop.link)?.capacity_bps);
            Constraint::new(
                format!("link {}{}", hop.link, trouble.unwrap_or_default()),
                source,
                "a faster link, or another path",
            )
        }
        Resource::Circuit(hop) => {
            let (tiers, notice) =
                (context.settings.tiers(&hop.link)?, context.settings.notice([&hop.link]).to_std().ok()?);
            let terms = format!("its carrier sells up to {}, at {} notice", tiers.highest(), format_duration(notice));
            let what = format!("link {} ({})", hop.link, context.settings.trouble(&hop.link, now).unwrap_or(terms));
            Constraint::new(what, "its controller's tiers and lead time", "a later time, or another path")
        }
        Resource::Gateway(id, _) => Constraint {
            what: format!("endpoint {} ({})", end(*id).name, context.settings.limits(*id).rate?),
            ..describe_figure(end(*id), Figure::Packets, context)
        },
        Resource::Host(_) | Resource::Volume(_) | Resource::EndpointFloors(_) => {
            let elsewhere = |other: &End| {
                let work = Workload::between([&header.source, other], work?.volume(), [1; 2], context);
                work.stage_on(resource, context).copied()
            };
            let stage = work?
                .stage_on(resource, context)
                .copied()
                .or_else(|| ends().find_map(elsewhere))
                .unwrap_or(*work?.slowest());
            describe_figure(end(stage.endpoint), stage.figure(), context)
        }
        Resource::Memory(id) => {
            let bytes = context.capacities.get(*id).gateways().map(|it| it.resources.memory_bytes).min()?;
            let what = format!("endpoint {} ({} for data in flight)", end(*id).name, format_size(bytes));
            Constraint::new(what, "its agent's --memory", "a larger --memory")
        }
        Resource::Quota(id) => Constraint::new(
            format!("the tenant's quota of {}", context.settings.terms(*id).quota_bps?),
            "the tenant's terms",
            "an operator's `spanlease tenant set --quota`",
        ),
    })
}

/// Each once.
pub(crate) fn describe_slots(
    full: &BTreeSet<Slot>,
    (header, work): (&Header, Option<&Workload>),
    context: &PlanContext,
    now: Time,
) -> Vec<Constraint> {
    let described =
        full.iter().filter_map(|slot| describe(context.calendar.resource(*slot), header, work, context, now));
    let mut described = Vec::from_iter(described.collect::<BTreeSet<_>>());
    described.dedup_by(|a, b| a.what == b.what);
    described
}
