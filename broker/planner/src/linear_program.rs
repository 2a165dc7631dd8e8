//! Plans a group of transfers together as a linear programme. Its answer counts only once it has been checked in
//! integers.

use std::collections::BTreeMap;

use microlp::{ComparisonOp, OptimizationDirection, Problem, Variable};
use spanlease_model::{Rate, Time};
use uuid::Uuid;

use crate::{
    Booking, Calendar, Entry, Layer, Request, booking::Segment, demand::LEAST_RATE, free_profile::FreeProfile,
};

pub(crate) const MAX_MEMBERS: usize = 96;
const MAX_VARIABLES: usize = 3000;
/// Room for the solver's tolerance, and for rounding its rates down.
const SAFETY: f64 = 1e-6;

pub(crate) struct Member {
    pub(crate) key: Uuid,
    pub(crate) request: Request,
    pub(crate) window: (Time, Time),
}

/// One member's rate on one path in one interval, as a part of `scale`.
struct Flow {
    variable: Variable,
    interval: usize,
    path: usize,
    scale: f64,
}

/// Replaces the members' entries with a plan in which they and the `firm` entries all fit, if it finds one.
pub(crate) fn solve(calendar: &mut Calendar, members: &[Member], firm: &[Uuid], now: Time) -> bool {
    let mark = calendar.mark();
    members.iter().for_each(|member| drop(calendar.remove(member.key)));
    let overbooks = |calendar: &Calendar| firm.iter().any(|key| calendar.overbooks(*key, now));
    let bookings = if overbooks(calendar) { None } else { plan(calendar, members) };
    let sound = bookings.is_some_and(|bookings| {
        members.iter().zip(bookings).all(|(member, booking)| {
            let whole = member.request.is_met_by(&booking, &calendar.margins);
            calendar.put(member.key, Entry::elastic(&member.request, booking));
            whole && !calendar.overbooks(member.key, now)
        })
    });
    if !sound {
        calendar.undo(mark);
    }
    sound
}

fn span(member: &Member) -> [i64; 2] {
    [(member.window.0.timestamp_micros() + 999).div_euclid(1000), member.window.1.timestamp_millis()]
}

fn plan(calendar: &Calendar, members: &[Member]) -> Option<Vec<Booking>> {
    let whole = (members.iter().map(|it| it.window.0).min()?, members.iter().map(|it| it.window.1).max()?);
    let edges: Vec<i64> = members.iter().flat_map(span).collect();
    let mut free_profile = calendar.free_profile(
        (members.iter().flat_map(|it| &it.request.paths), Rate(u64::MAX)),
        whole,
        &edges,
        Layer::All,
    );
    let mut problem = Problem::new(OptimizationDirection::Minimize);
    problem.set_time_limit(calendar.solver_limit);
    let mut flows = Vec::new();
    for member in members {
        flows.push(add_member(&mut problem, calendar, &mut free_profile, member)?);
        if flows.iter().map(Vec::len).sum::<usize>() > MAX_VARIABLES {
            return None;
        }
    }
    add_capacities(&mut problem, &free_profile, members, &flows);
    let solution = problem.solve().ok()?.into_solution().ok()?;
    let booking = |(member, flows): (&Member, &Vec<Flow>)| {
        let segment = |flows: &[Flow]| {
            let mut rates = vec![Rate::ZERO; member.request.paths.len()];
            for flow in flows {
                let rate = Rate((solution.var_value(flow.variable).min(1.0) * flow.scale) as u64);
                rates[flow.path] = if rate < LEAST_RATE { Rate::ZERO } else { rate };
            }
            Segment::new(
                free_profile.cuts[flows[0].interval],
                free_profile.cuts[flows[0].interval + 1],
                &member.request.paths,
                &rates,
            )
        };
        flows.chunk_by(|a, b| a.interval == b.interval).filter_map(segment).collect()
    };
    Some(members.iter().zip(&flows).map(booking).collect())
}

/// Adds a member's variables, its volume and its rate limit. `None` if it has no room at all.
fn add_member(
    problem: &mut Problem,
    calendar: &Calendar,
    free_profile: &mut FreeProfile,
    member: &Member,
) -> Option<Vec<Flow>> {
    let (request, [opens, closes]) = (&member.request, span(member));
    let limit = request.rate_limit(&calendar.margins);
    // The programme knows nothing of handovers, so room is left for two to the highest rate.
    let peak = request.paths.iter().map(|path| calendar.bottleneck_rate(path)).sum::<Rate>().min(limit);
    let bits = request.bits as f64 + 2.0 * peak.0 as f64 * request.handover(&calendar.margins).as_seconds_f64();
    let (mut flows, mut volume) = (Vec::new(), Vec::new());
    // A tree is listed with a cap, and again without.
    let comes_again = |index: usize| {
        let own = &request.paths[index];
        request.paths[index + 1..].iter().any(|later| later.cap > own.cap && later.usages == own.usages)
    };
    let paths = Vec::from_iter(request.paths.iter().enumerate().filter(|(index, _)| !comes_again(*index)));
    for interval in free_profile.intervals() {
        let (start, end) = (free_profile.cuts[interval], free_profile.cuts[interval + 1]);
        if start < opens || end > closes {
            continue;
        }
        let first = flows.len();
        for &(index, path) in &paths {
            let most = free_profile.fill(interval, std::slice::from_ref(path), limit).0[0].0 as f64;
            let part = most * (end - start) as f64 / 1000.0 / bits;
            if part > SAFETY {
                // Short paths leave most for others, and after that late times do.
                let earliness = (closes - end) as f64 / (closes - opens) as f64;
                let (scale, part) = (most / part.max(2.0) * 2.0, part.min(2.0));
                let variable = problem.add_var(part * (path.hops as f64 + earliness), (0.0, 1.0));
                volume.push((variable, part));
                flows.push(Flow { variable, interval, path: index, scale });
            }
        }
        add_limit(problem, flows[first..].iter().map(|flow| (flow.variable, flow.scale)).collect(), limit.0, SAFETY);
    }
    (!volume.is_empty()).then(|| {
        problem.add_constraint(volume, ComparisonOp::Ge, 1.0 + SAFETY);
        flows
    })
}

fn add_capacities(problem: &mut Problem, free_profile: &FreeProfile, members: &[Member], flows: &[Vec<Flow>]) {
    let mut rows: BTreeMap<(usize, usize), Vec<(Variable, f64)>> = BTreeMap::new();
    for (member, flows) in members.iter().zip(flows) {
        for flow in flows {
            for (slot, usage) in member.request.paths[flow.path].usages.iter() {
                if let Ok(slot) = free_profile.slots.binary_search(slot) {
                    rows.entry((slot, flow.interval)).or_default().push((flow.variable, flow.scale * usage.slope()));
                }
            }
        }
    }
    rows.into_iter()
        .for_each(|((slot, interval), terms)| add_limit(problem, terms, free_profile.room(slot, interval), SAFETY));
}

/// Keeps a sum `margin` below a limit, as a part of it. Leaves out a limit that the variables' own bounds already keep.
pub(crate) fn add_limit(problem: &mut Problem, terms: Vec<(Variable, f64)>, limit: u64, margin: f64) {
    if terms.iter().map(|(_, taken)| taken).sum::<f64>() > limit as f64 {
        let scaled = terms.into_iter().map(|(variable, taken)| (variable, taken / limit as f64));
        problem.add_constraint(scaled, ComparisonOp::Le, 1.0 - margin);
    }
}
