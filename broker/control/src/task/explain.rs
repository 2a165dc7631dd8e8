//! Says in words what holds a task up, or keeps it out. Operators see these too, so none holds a file's name.

use chrono::TimeDelta;
use spanlease_model::{
    Name, Time,
    controller::Enforcer,
    path_health::PathState,
    problem::{Code, Failure},
};

use super::Task;
use crate::{allocation::Allocation, context::PlanContext};

/// The time that a refusal leaves for submitting one of its alternatives.
pub(crate) const TIME_TO_RESUBMIT: TimeDelta = TimeDelta::seconds(5);

/// Rounds down to what is shown, so that it can be typed back in.
pub(crate) fn three_figures(value: u64) -> u64 {
    let step = 10u64.pow(value.checked_ilog10().unwrap_or(0).saturating_sub(2));
    value / step * step
}

/// An error as operators see it. What an agent says about its storage holds a tenant's file names.
pub(crate) fn without_names(failure: &Failure) -> Failure {
    let detail = match failure.code {
        Code::Unreachable | Code::EndpointOffline | Code::NoCapacity | Code::Internal => return failure.clone(),
        Code::NotFound => "a path does not exist",
        Code::Forbidden => "a path may not be read or written",
        Code::NoSpace => "the destination has too little space",
        _ => "the storage at one end cannot be used",
    };
    Failure::new(failure.code, detail)
}

pub(crate) fn too_many_interruptions(count: u32, end: &Name, reason: &str) -> String {
    format!("{count} attempts in a row were interrupted at {end}: {reason}")
}

/// Why no packet gets through between a task's agents.
pub(crate) fn blocked_ports(task: &Task) -> String {
    if let Some(cause) = task.allocations.iter().find_map(|it| it.health.missing_rdma()) {
        return format!("an agent runs with --transport rdma, and {cause}");
    }
    if !task.allocations.is_empty() && task.allocations.iter().all(|it| it.steering.is_none()) {
        return "its agents have no free port, or no address family in common".into();
    }
    let describe = |it: &Allocation| {
        it.steering
            .map(|steering| format!("{} and {} ({})", steering.destination(), steering.source(), it.route.label()))
    };
    let silent = |it: &&Allocation| !it.retired && it.is_unanswered();
    let sockets: Vec<String> = task.allocations.iter().filter(silent).filter_map(describe).collect();
    let mut message = format!(
        "no UDP gets through between {} and {}, and no TCP: nothing answers at {}",
        task.header.source.name,
        task.header.destination.name,
        sockets.join(", nor at ")
    );
    if let Some(error) = task.allocations.iter().find_map(|allocation| allocation.controller_error()) {
        message += &format!("; {error}");
    } else if task.guarantee.risk().is_some() {
        // No controller steers its packets there, so their loss says nothing about that path.
        let is_full = |it: &&Allocation| it.route.enforced_by == Enforcer::Controller && it.held().is_zero();
        let full = task.allocations.iter().filter(silent).filter(is_full);
        message.extend(full.map(|it| format!("; {} has no bandwidth left for it", it.route.label())));
    }
    message
}

/// What a task's owner should know. Its kind adds the reason for which it is `held_up`, which comes before the paths'.
pub(crate) fn path_notice(task: &Task, held_up: Option<String>) -> Option<String> {
    let mut holding = task.allocations.iter().filter(|it| !task.is_final() || !it.held().is_zero());
    let controller = holding.find_map(Allocation::controller_error).cloned();
    if task.is_final() {
        return controller.map(|error| format!("bandwidth is still held: {error}"));
    }
    let is_cut_off = |pair: u8| {
        let mut tried = task.allocations.iter().filter(|it| !it.retired && it.pair == pair).peekable();
        tried.peek().is_some() && tried.all(|it| it.health.state == PathState::Down)
    };
    let cut_off = || (0..=task.pairing.other_pairs()).any(is_cut_off).then(|| blocked_ports(task));
    task.grants.refusal().cloned().or(held_up).or_else(cut_off).or(task.guarantee.risk().cloned()).or(controller)
}

/// Why a promise is at risk, or `None` if it merely no longer fits. Its kind adds what has `stalled` or `slowed` it.
pub(crate) fn causes_of_risk(
    task: &Task,
    (stalled, slowed): (Vec<String>, Option<String>),
    context: &mut PlanContext,
    now: Time,
) -> Option<String> {
    let (lead, listed) = (task.allocations.lead(&context.settings), context.routes(&task.header));
    let hops = task.allocations.iter().map(|it| &it.route).chain(listed.iter()).flat_map(|route| &route.hops);
    let trouble =
        |link| context.route_table.link(link).map_or(Some("gone".into()), |_| context.settings.trouble(link, now));
    let links = task.guarantee.lost_links().chain(hops.map(|hop| &hop.link));
    let links = links.filter_map(|link| Some(format!("link {link} is {}", trouble(link)?)));
    let in_use = task.allocations.iter().filter(|it| !it.retired);
    let paths = in_use.filter_map(|it| Some(format!("{}: {}", it.route.label(), it.trouble(lead, now)?)));
    let paused = task.paused.then(|| "it is paused".to_owned());
    let mut causes: Vec<String> = Vec::new();
    for cause in paused.into_iter().chain(stalled).chain(links).chain(paths).chain(slowed) {
        if !causes.contains(&cause) {
            causes.push(cause);
        }
    }
    match causes.is_empty() {
        true => listed.is_empty().then(|| "the topology has no path between its sites".into()),
        false => Some(causes.join("; ")),
    }
}
