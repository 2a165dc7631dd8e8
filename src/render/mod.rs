//! Tasks as text for people.

mod endpoint;
mod options;
mod reservation;
mod schedule;
mod service;
mod transfer;
mod tree;

use std::time::Duration;

use chrono::Local;
use spanlease_api_types::{
    event::{Event, EventKind},
    network::Impact,
    quote::{Monthly, Quote},
    tariff::{Money, Price},
    task::Task,
    usage::TaskUsage,
};
use spanlease_model::{
    Time, inert,
    labels::Labels,
    refusal::{Constraint, Refusal},
    units::format_duration,
};

pub(crate) use self::{
    endpoint::endpoint,
    reservation::end_of,
    schedule::{run_result, schedule},
    service::service,
    transfer::{fraction, path_name, paths, place, transfer},
};
use crate::output::table;

/// How many steps of a rate profile are shown.
const PROFILE_STEPS: usize = 6;

/// Labelled lines.
#[derive(Default)]
pub(crate) struct Fields(Vec<String>);

impl Fields {
    pub(crate) fn line(&mut self, label: &str, text: impl std::fmt::Display) {
        self.0.push(format!("{label:<11}{}", inert(text.to_string())));
    }

    pub(crate) fn maybe(&mut self, label: &str, text: Option<impl std::fmt::Display>) {
        text.into_iter().for_each(|text| self.line(label, text));
    }

    fn block(&mut self, text: String) {
        self.0.extend([String::new(), text]);
    }

    fn constraint(&mut self, label: &str, Constraint { what, source, remedy }: &Constraint) {
        self.line(label, what);
        self.line("", format!("from: {source}"));
        self.line("", format!("to raise it: {remedy}"));
    }

    /// What limits a promise, and what it takes for granted.
    pub(crate) fn grounds(&mut self, quote: &Quote) {
        quote.limits.iter().for_each(|limit| self.constraint("limit", limit));
        quote.assumptions.iter().for_each(|assumption| self.line("note", assumption));
    }

    pub(crate) fn refusal(&mut self, refusal: Option<&Refusal>) {
        self.maybe("refused", refusal.map(|refusal| &refusal.detail));
        refusal.iter().flat_map(|refusal| &refusal.limits).for_each(|limit| self.constraint("limit", limit));
        refusal.iter().flat_map(|refusal| &refusal.alternatives).for_each(|it| self.line("would fit", &it.description));
    }

    pub(crate) fn promise(&mut self, quote: &Quote, has_deadline: bool) {
        let peak = quote.peak_rate_bps.in_both_units();
        match quote.guaranteed_finish.filter(|_| has_deadline) {
            Some(finish) => self.line("promise", format!("done by {}, on up to {peak}", time(finish))),
            None if quote.peak_rate_bps.is_zero() => self.line("promise", "none; it runs on what is spare"),
            None => self.line("promise", format!("at least {peak}, and all that is spare")),
        }
    }

    pub(crate) fn profile(&mut self, quote: &Quote) {
        for step in quote.profile.iter().take(PROFILE_STEPS) {
            let lasts = format_duration(between(step.start, step.end));
            self.line("booking", format!("{} for {lasts} from {}", step.rate_bps, time(step.start)));
        }
        let more = quote.profile.len().saturating_sub(PROFILE_STEPS);
        self.maybe("booking", (more > 0).then(|| format!("and {more} more steps, which --json shows")));
    }

    pub(crate) fn monthly(&mut self, monthly: Option<&Monthly>) {
        let price =
            |month: &Monthly| month.price.as_ref().map(|price| format!(", for {price} if each is like this one"));
        self.maybe(
            "month",
            monthly.map(|month| format!("{} runs in 30 days{}", month.runs, price(month).unwrap_or_default())),
        );
    }

    fn labels(&mut self, all: &Labels) {
        self.maybe("labels", (!all.is_empty()).then(|| labels(all)));
    }

    /// Once a task has ended, what it is charged takes the place of what it was quoted.
    fn price(&mut self, price: Option<&Price>, usage: Option<&TaskUsage>, has_ended: bool) {
        let charged = usage.filter(|usage| !usage.charges.is_empty()).map(|usage| money(&usage.charges));
        self.maybe("price", price.filter(|_| !has_ended || charged.is_none()));
        self.maybe("charged", charged.map(|sum| if has_ended { sum } else { format!("{sum} so far") }));
    }

    pub(crate) fn text(self) -> String {
        self.0.join("\n")
    }
}

pub(crate) fn time(time: Time) -> String {
    time.with_timezone(&Local).format("%F %T %:z").to_string()
}

pub(crate) fn labels(labels: &Labels) -> String {
    Vec::from_iter(labels.iter().map(|(name, value)| format!("{name}={value}"))).join(",")
}

pub(crate) fn money(charges: &[Money]) -> String {
    charges.iter().map(Money::to_string).reduce(|all, more| format!("{all} + {more}")).unwrap_or("-".into())
}

fn between(from: Time, to: Time) -> Duration {
    (to - from).to_std().unwrap_or_default()
}

pub(crate) fn event(event: &Event) -> String {
    let what = if event.kind == EventKind::StateChanged { event.state.to_string() } else { event.kind.to_string() };
    format!("{} {what}: {}", event.at.with_timezone(&Local).format("%T%.3f"), inert(&event.message))
}

pub(crate) fn state(task: &Task) -> String {
    match task {
        Task::Transfer(it) => transfer::state(it),
        Task::Reservation(it) if it.at_risk => format!("{}, at risk", it.state),
        Task::Schedule(it) if it.expected.as_ref().is_some_and(|next| next.risk.is_some()) => {
            format!("{}, at risk", it.state)
        }
        _ => task.state().to_string(),
    }
}

/// One line on how it is going, how far along it is from 0 to 1, its paths, and what holds it up.
pub(crate) fn progress(task: &Task) -> (String, f64, String, Option<String>) {
    match task {
        Task::Transfer(it) => (transfer::progress(it), fraction(it), paths(&it.paths), it.notice.clone()),
        Task::Reservation(it) => {
            let (line, done) = reservation::progress(it);
            (format!("{}: {line}", state(task)), done, reservation::pairs(it), it.notice.clone())
        }
        Task::Schedule(it) => {
            let next = it.next_run_at.map(|at| format!(": the next run is at {}", time(at)));
            (format!("{}{}", it.state, next.unwrap_or_default()), 0.0, String::new(), None)
        }
    }
}

/// With commas between.
pub(crate) fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    Vec::from_iter(items.into_iter().map(|it| it.to_string())).join(", ")
}

/// All that is worth knowing about a task in its present state.
pub(crate) fn task(task: &Task, usage: Option<&TaskUsage>) -> String {
    match task {
        Task::Transfer(it) => transfer(it, usage),
        Task::Reservation(it) => reservation::reservation(it, state(task), usage),
        Task::Schedule(it) => schedule(it, true),
    }
}

pub(crate) fn impact(impact: &Impact) -> String {
    let would = |verb: &str, done: &str| if impact.dry_run { format!("would {verb}") } else { done.into() };
    let counts = [
        (impact.moved, would("move, with promises kept", "moved, with promises kept")),
        (impact.at_risk, would("be put at risk", "put at risk")),
        (impact.recovered, would("no longer be at risk", "no longer at risk")),
        (impact.still_at_risk, would("still be at risk", "still at risk")),
    ];
    let counted = counts.iter().filter(|(count, _)| *count > 0);
    let mut lines: Vec<String> =
        counted.map(|(count, what)| format!("{count} task{} {what}", if *count == 1 { "" } else { "s" })).collect();
    if lines.is_empty() && impact.effects.is_empty() {
        lines.push(format!("no booking {}", would("be affected", "is affected")));
    }
    lines.splice(..0, impact.effects.iter().map(inert));
    if !impact.risks.is_empty() {
        let rows = impact
            .risks
            .iter()
            .map(|it| [it.id.to_string(), it.kind.to_string(), it.tenant.to_string(), it.reason.clone()]);
        lines.push(table(["ID", "KIND", "TENANT", "WHY"], rows));
    }
    lines.extend(impact.dry_run.then(|| "this was a dry run, and nothing has changed".into()));
    lines.join("\n")
}
