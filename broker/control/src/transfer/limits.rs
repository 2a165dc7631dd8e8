//! Says what limits a transfer's promise and its rate, and what the promise takes for granted.

use std::collections::BTreeSet;

use spanlease_api_types::endpoint::CapacitySource;
use spanlease_model::{Rate, Time, capacity::Figure, progress::Limit, refusal::Constraint, units::format_size};
use spanlease_planner::{self as planner, Request, Slot};
use uuid::Uuid;

use super::{
    ASSUMED_FILE_BYTES, Transfer,
    request::{load, time_to_scan},
};
use crate::{
    context::PlanContext,
    task::{describe_figure, describe_slots},
};

const MAX_LISTED: usize = 4;

/// A resource that keeps a transfer from more spare capacity.
pub(crate) struct Contention {
    pub(crate) slot: Slot,
    /// The other record that has most of it, and that one's tenant.
    pub(crate) rival: Option<(Uuid, Uuid)>,
}

fn own_limit(rate: Rate) -> Constraint {
    Constraint::new(format!("the transfer's own limit of {rate}"), "its --max-rate", "a higher --max-rate, or none")
}

fn slow_gateway(rate: Rate) -> Constraint {
    Constraint::new(format!("a gateway that manages {rate}"), "measured on this transfer", "faster storage or gateways")
}

/// Where no resource is full.
fn of_request(transfer: &Transfer, request: &Request) -> Constraint {
    match request.max_rate {
        rate if u128::from(rate.0) >= 2 * request.bits => Constraint::new(
            "the time to set up",
            "a fixed allowance, and the controllers' lead time",
            "quicker controllers",
        ),
        rate if rate == transfer.max_rate() => own_limit(rate),
        rate => slow_gateway(rate),
    }
}

/// Its scan, if that takes a fifth as long as its copy or more.
fn of_scan(transfer: &Transfer, context: &PlanContext) -> Option<Constraint> {
    let (files, header) = (transfer.remaining()?.files, transfer.header());
    let slower = header.ends().into_iter().min_by_key(|end| context.figure(end.endpoint, Figure::Listing).planned)?;
    let matters =
        time_to_scan(transfer, context).as_seconds_f64() > 1f64.max(load(transfer, context).work?.seconds() / 5.0);
    let listing = describe_figure(slower, Figure::Listing, context);
    matters.then(|| Constraint { what: format!("the scan of {files} files at {}", listing.what), ..listing })
}

/// What keeps it from an earlier finish, if the network had nothing else to do.
pub(super) fn of_promise(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> Vec<Constraint> {
    let tightest = context.calendar.tightest(&request.paths, request.max_rate);
    let mut limits =
        describe_slots(&tightest, (transfer.header(), load(transfer, context).work.as_ref()), context, now);
    if limits.is_empty() && request.max_rate < Rate::MAX {
        limits.push(of_request(transfer, request));
    }
    limits.truncate(MAX_LISTED);
    limits
}

/// What keeps it out.
pub(super) fn of_refusal(transfer: &Transfer, request: &Request, context: &PlanContext, now: Time) -> Vec<Constraint> {
    let (full, work) = (planner::bottlenecks(&context.calendar, request, now), load(transfer, context).work);
    let describe = |slots: &BTreeSet<Slot>| describe_slots(slots, (transfer.header(), work.as_ref()), context, now);
    let (mut limits, window) = (describe(&full), (request.start.max(now), request.deadline.unwrap_or(Time::MAX_UTC)));
    let is_booked = |slot: &&Slot| {
        window.0 < window.1 && !context.calendar.peak(**slot, window.0, window.1, planner::Layer::All).is_zero()
    };
    let booked = describe(&full.iter().filter(is_booked).copied().collect());
    for limit in limits.iter_mut().filter(|limit| booked.contains(limit)) {
        limit.source += ", less what is booked already";
        limit.remedy = format!("another time, or {}", limit.remedy);
    }
    if limits.is_empty() {
        limits.push(of_request(transfer, request));
    }
    limits.extend(of_scan(transfer, context));
    limits
}

pub(super) fn assumptions(transfer: &Transfer, context: &PlanContext) -> Vec<String> {
    let figures = [[Figure::Reading, Figure::ReadingFiles], [Figure::Writing, Figure::WritingFiles]];
    let of_end = |(end, figures): (&crate::End, [Figure; 2])| {
        let assumed = figures
            .into_iter()
            .map(|it| context.figure(end.endpoint, it))
            .filter(|it| it.source == CapacitySource::Assumed);
        let parts = Vec::from_iter(assumed.map(|it| it.figure.format(it.planned)));
        (!parts.is_empty()).then(|| format!("endpoint {} is assumed to manage {}", end.name, parts.join(" and ")))
    };
    let uncounted = transfer.progress.remaining().is_none() && transfer.spec.stated_files.is_none();
    let files = uncounted.then(|| {
        format!("a file is assumed for every {}; if there are more, give --file-count", format_size(ASSUMED_FILE_BYTES))
    });
    let hops = transfer.task.allocations.iter().filter(|it| it.is_bookable()).flat_map(|it| &it.route.hops);
    let forecast = BTreeSet::from_iter(
        hops.map(|hop| &hop.link).filter(|link| context.settings.other_traffic.contains_key(*link)),
    );
    let links = forecast
        .into_iter()
        .map(|link| format!("link {link} is shared, and others are assumed to send no more on it than is forecast"));
    let (header, held_up) = (transfer.header(), transfer.fanout.iter().flat_map(|it| it.notices()));
    let ends = [(&header.source, figures[0])].into_iter().chain(header.destinations().map(|end| (end, figures[1])));
    let held_up = held_up.map(|notice| format!("{notice}, and that is assumed to pass in time"));
    ends.filter_map(of_end).chain(links).chain(files).chain(held_up).collect()
}

/// Why it is granted no more. It never names another tenant's task.
pub(super) fn of_grant(
    transfer: &Transfer,
    full: &[Contention],
    context: &PlanContext,
    now: Time,
) -> Option<Constraint> {
    let granted =
        transfer.fanout.as_ref().map_or(transfer.task.allocations.iter().map(|it| it.granted).sum(), |it| it.rate());
    if granted.0 >= transfer.max_rate().0 / 50 * 49 {
        return Some(own_limit(transfer.max_rate()));
    }
    let Some(Contention { slot, rival }) = full.iter().min_by_key(|it| it.rival.is_none()) else {
        return transfer.throughput.ceiling().map(|(rate, _)| slow_gateway(rate));
    };
    let work = load(transfer, context).work;
    let limit = describe_slots(&[*slot].into(), (transfer.header(), work.as_ref()), context, now).pop()?;
    let (others, remedy) = match *rival {
        None => return Some(limit),
        Some((id, tenant)) if tenant == transfer.header().tenant.id => {
            (format!("task {id} has the largest other part"), "an earlier deadline than that task's, or pausing it")
        }
        Some(_) => (
            "another tenant has the largest other part".into(),
            "an earlier deadline, or a higher weight for the tenant",
        ),
    };
    Some(Constraint { what: format!("{}, of which {others}", limit.what), remedy: remedy.into(), ..limit })
}

/// What its agents say holds it back.
pub(super) fn of_rate(transfer: &Transfer, limit: Limit) -> Option<Constraint> {
    let [source, destination] = transfer.header().ends().map(|end| &end.name);
    let (what, remedy) = match limit {
        Limit::Grant if transfer.spec.on_reservation.is_some() => {
            ("its reservation's rate".into(), "a higher rate for the reservation")
        }
        Limit::Grant => return transfer.throughput.grant_limit().cloned(),
        Limit::Path => (
            "a path that carries less than is granted".into(),
            "less loss or congestion; `spanlease doctor` looks for causes",
        ),
        Limit::SourceDisk => (format!("reading at {source}"), "faster storage, or larger files"),
        Limit::DestinationDisk => (format!("writing at {destination}"), "faster storage, or larger files"),
        Limit::Cpu => ("a gateway's processors".into(), "faster or more gateways"),
    };
    Some(Constraint::new(what, "what its agents report", remedy))
}
