//! Making, changing and triggering schedules. Their scheduled runs are submitted by the reconciler.

use std::iter::repeat;

use chrono::Utc;
use spanlease_api_types::{
    etag::{Editable, Precondition},
    quote::NewQuote,
    schedule::{NewSchedule, ScheduleChange},
    task::{Task as View, TaskKind},
    transfer::Location,
};
use spanlease_control::{End, Record, Recurrence, RunDeadline, Schedule, ScheduleSpec, check_storage};
use spanlease_model::{
    RootedPath, Time, labels,
    problem::{Code, Failure},
};
use spanlease_planner::new_id;
use spanlease_store::{self as store, Connection, Store};
use uuid::Uuid;

use super::{
    ends,
    fields::{self, Checked},
    files::{Files, for_tenants_only, list_range, store_list},
    idempotency::IdempotencyKey,
    inboxes,
    submission::{Submission, submit},
    tasks::view,
};
use crate::{
    Account, Error, Result,
    error::missing,
    plan::{Plan, find_record, overloaded},
};

const UNCHECKED: &str = "if it is yet to come, set `unchecked`";

fn run_deadline(within_s: Option<u64>, by: Option<&str>, now: Time) -> Checked<Option<RunDeadline>> {
    match (within_s, by) {
        (Some(_), Some(_)) => Err(Failure::invalid("by", "give `within_s` or `by`, not both")),
        (None, Some(by)) => RunDeadline::by(by).map(Some),
        (_, None) => fields::deadline(None, within_s, None, now).map(|_| within_s.map(RunDeadline::Within)),
    }
}

/// For a quote that has a pattern: how many runs a month has, and how many seconds each.
pub(super) fn month_of_runs(request: &NewQuote, now: Time) -> Checked<Option<(u32, Option<u64>)>> {
    let Some(cron) = &request.cron else {
        let stray = request.by.as_ref().map(|_| "by").or(request.time_zone.as_ref().map(|_| "time_zone"));
        return stray.map_or(Ok(None), |field| Err(Failure::invalid(field, format!("`{field}` goes with `cron`"))));
    };
    let recurrence = Recurrence::new(cron, request.time_zone.as_deref().unwrap_or("UTC"), now)?;
    let deadline = run_deadline(request.within_s, request.by.as_deref(), now)?;
    let allowance = deadline.and_then(|deadline| recurrence.allowance(deadline, now));
    Ok(Some((recurrence.runs_in_a_month(now)?, allowance.map(|it| it.num_seconds() as u64))))
}

fn check(spec: &ScheduleSpec) -> Checked<()> {
    spec.destination_paths().try_for_each(|path| spec.options.check(path, spec.file_list.is_some()))?;
    if spec.options.atomic && !spec.options.replace {
        let detail = "every run has the same destination, so an atomic one needs `replace`";
        return Err(Failure::invalid("options.atomic", detail));
    }
    Ok(())
}

fn with_warnings(mut task: View, warnings: Vec<String>) -> View {
    if let View::Schedule(schedule) = &mut task {
        schedule.warnings = warnings;
    }
    task
}

/// One that has not ended.
async fn find(connection: &mut Connection, account: Account, id: Uuid) -> Result<Box<Schedule>> {
    match find_record(connection, account, id).await? {
        Some(record @ Record::Schedule(_)) if record.state().is_final() => {
            Err(Error::new(Code::WrongState, format!("schedule {id} has already ended: {}", record.state())))
        }
        Some(Record::Schedule(schedule)) => Ok(schedule),
        _ => Err(missing(TaskKind::Schedule, id)),
    }
}

/// `places` is empty if its destinations stay as they are.
fn changed(old: &ScheduleSpec, change: &ScheduleChange, places: &[Location], now: Time) -> Checked<ScheduleSpec> {
    let path = |side: usize, new: Option<&Location>| new.map_or(&old.paths[side], |it| &it.path).clone();
    let cron = change.cron.as_deref().unwrap_or(old.recurrence.cron());
    let deadline = match (change.within_s, change.by.as_deref()) {
        (None, None) => old.deadline,
        (within_s, by) => run_deadline(within_s.filter(|seconds| *seconds > 0), by, now)?,
    };
    let spec = ScheduleSpec {
        paths: [path(0, change.source.as_ref()), path(1, places.first())],
        other_paths: places
            .get(1..)
            .map_or(old.other_paths.clone(), |others| others.iter().map(|it| it.path.clone()).collect()),
        recurrence: Recurrence::new(cron, change.time_zone.as_deref().unwrap_or(old.recurrence.zone()), now)?,
        deadline,
        max_rate: fields::rate("max_rate_bps", change.max_rate_bps.or(old.max_rate).filter(|rate| !rate.is_zero()))?,
        options: change.options.clone().unwrap_or_else(|| old.options.clone()),
        file_list: old.file_list,
    };
    check(&spec).map(|()| spec)
}

pub struct Schedules<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
    pub(crate) files: Files<'a>,
}

impl Schedules<'_> {
    /// Refuses what would make every run fail, and returns what could not be checked. It waits for an agent, and so must
    /// not be called with the planning lock.
    async fn check_ends(&self, ends: &[End], source: &RootedPath) -> Result<Vec<String>> {
        let endpoints = Vec::from_iter(ends.iter().map(|it| it.endpoint));
        let agents = store::agents::of_endpoints(&mut *self.store.connection().await?, &endpoints).await?;
        let mut warnings = Vec::new();
        for (end, field) in ends.iter().zip(["source.endpoint"].into_iter().chain(repeat("destination.endpoint"))) {
            let own = Vec::from_iter(agents.iter().filter(|agent| agent.endpoint_id == end.endpoint));
            if own.is_empty() {
                return Err(Failure::invalid(field, format!("endpoint {} has no agent; {UNCHECKED}", end.name)).into());
            }
            warnings
                .extend((!own.iter().any(|it| it.online)).then(|| format!("no agent of {} is connected", end.name)));
        }
        match self.files.list_at(&ends[0], source.clone(), None, Some(1)).await {
            Ok(page) => warnings.extend(page.items.is_empty().then(|| "the source is empty".into())),
            Err(Error::Refused(failure)) if failure.code == Code::NotFound => {
                let detail = format!("at {}, {}; {UNCHECKED}", ends[0].name, failure.detail);
                return Err(Failure { detail, ..failure }.about("source.path").into());
            }
            Err(Error::Refused(failure)) => {
                warnings.push(format!("the source could not be checked: {}", failure.detail))
            }
            Err(error) => return Err(error),
        }
        Ok(warnings)
    }

    pub async fn create(&self, account: Account, key: IdempotencyKey, mut request: NewSchedule) -> Result<View> {
        list_range(&mut request.source.path, &mut request.files);
        let places = ends::one_or_several(&request.destination, &request.destinations)?;
        let names = ends::of_copy(&request.source.endpoint, places.iter().map(|it| &it.endpoint), &request.via)?;
        let check_ends = async {
            let (_, ends) = ends::find_all(&mut *self.store.connection().await?, account, &names, true).await?;
            self.check_ends(&ends, &request.source.path).await
        };
        // It counts only for a request that is new.
        let (checked, mut warnings) = (if request.unchecked { Ok(Vec::new()) } else { check_ends.await }, Vec::new());
        let create = async |submission: &mut Submission| {
            let now = submission.at;
            let spec = ScheduleSpec {
                paths: [request.source.path.clone(), places[0].path.clone()],
                other_paths: places[1..].iter().map(|place| place.path.clone()).collect(),
                recurrence: Recurrence::new(&request.cron, &request.time_zone, now)?,
                deadline: run_deadline(request.within_s, request.by.as_deref(), now)?,
                max_rate: fields::rate("max_rate_bps", request.max_rate_bps)?,
                options: request.options.clone(),
                file_list: store_list(&mut submission.planning.transaction, submission.id, request.files.as_deref())
                    .await?,
            };
            check(&spec).and(labels::check(&request.labels))?;
            submission.enter_inboxes(&places, &request.options, false).await?;
            let (header, agents) =
                (submission.header(account, request.via.len(), &request.labels)?, submission.agents().await?);
            header.destinations().try_for_each(|end| check_storage([&header.source, end], &agents, now))?;
            (warnings, submission.dry_run) = (checked?, request.dry_run);

            submission.planning.state.submit_schedule(header, spec, now)?;
            Ok(submission.planning.state.check_duplicate(submission.id)?)
        };
        let record =
            submit(self.store, self.plan, (account, key), &("schedule", &request), (&names, true), create).await?;
        view(Some(&record), account, Some(TaskKind::Schedule), record.id()).map(|task| with_warnings(task, warnings))
    }

    pub async fn change(
        &self,
        account: Account,
        id: Uuid,
        change: ScheduleChange,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<View> {
        if change == ScheduleChange::default() {
            return Err(Failure::invalid("cron", "give something to change").into());
        }
        change.labels.iter().try_for_each(labels::check)?;
        let before = find(&mut *self.store.connection().await?, account, id).await?;
        let (header, is_moved) = (before.header(), change.destination.is_some() || !change.destinations.is_empty());
        let places =
            if is_moved { ends::one_or_several(&change.destination, &change.destinations)? } else { Vec::new() };
        if account == Account::Operator
            && !header.by_operator
            && (is_moved || change.source.is_some() || change.options.is_some())
        {
            return Err(for_tenants_only());
        }
        if is_moved && places.len() != header.destinations().count() {
            let cause = format!(
                "it keeps its {} destinations; make another schedule for others",
                header.destinations().count()
            );
            return Err(Failure::invalid("destinations", cause).into());
        }
        let source = change.source.iter().map(|place| ((place, &header.source), "source"));
        for ((place, end), field) in source.chain(places.iter().zip(header.destinations()).zip(repeat("destination"))) {
            let owner = end.host.as_ref().unwrap_or(&header.tenant.name);
            if place.endpoint.name != end.name || place.endpoint.tenant.iter().any(|it| it != owner) {
                let cause = format!("its {field} stays at endpoint {}; make another schedule for another", end.name);
                return Err(Failure::invalid(format!("{field}.endpoint"), cause).into());
            }
        }
        if change.source.as_ref().is_some_and(|it| it.path.split_range().is_some()) {
            return Err(
                Failure::invalid("source.path", "a change takes no range; make another schedule for that").into()
            );
        }
        let moved = change.source.as_ref().filter(|it| it.path != before.spec().paths[0] && !change.unchecked);
        let warnings = match moved {
            Some(source) => self.check_ends(&Vec::from_iter(header.all_ends().cloned()), &source.path).await?,
            None => Vec::new(),
        };

        let (mut planning, now) = (self.plan.begin().await?, Utc::now());
        let schedule = find(&mut planning.transaction, account, id).await?;
        condition.check(Some(view(planning.state.record(id), account, None, id)?.etag()))?;
        let (header, spec) = (schedule.header(), changed(schedule.spec(), &change, &places, now)?);
        let (mut allowed, labels) = (Vec::new(), change.labels.unwrap_or_else(|| header.labels.clone()));
        for (mut end, path) in header.destinations().cloned().zip(spec.destination_paths()) {
            inboxes::enter(&mut planning.transaction, header.tenant.id, &mut end, path, (&spec.options, false)).await?;
            allowed.push(end.allowed);
        }
        planning.state.amend_schedule(id, spec, labels, (allowed, account == Account::Operator), now);
        planning.state.check_duplicate(id)?;
        let task = view(planning.state.record(id), account, Some(TaskKind::Schedule), id)?;
        if !dry_run {
            planning.commit().await?;
        }
        Ok(with_warnings(task, warnings))
    }

    /// One more run, now. Returns its transfer.
    pub async fn run(&self, account: Account, key: IdempotencyKey, id: Uuid, dry_run: bool) -> Result<View> {
        let (_turn, mut transaction) = (self.plan.queue_submission().await?, self.store.begin().await?);
        if let Some(run) = key.claim(&mut transaction, account, &("run", id, dry_run)).await? {
            return view(find_record(&mut transaction, account, run).await?.as_ref(), account, None, run);
        }
        let run = new_id(Utc::now(), &mut rand::rng());
        key.remember(&mut transaction, account, &run).await?;
        let mut planning = self.plan.begin_within(transaction).await?;
        if planning.is_overloaded {
            return Err(overloaded());
        }
        let schedule = find(&mut planning.transaction, account, id).await?;
        let agents = planning
            .agents_for(schedule.header().tenant.id, &Vec::from_iter(schedule.header().all_ends().cloned()))
            .await?;
        planning.state.run_schedule_now((id, run), dry_run, &agents, Utc::now())?;
        let task = view(planning.state.record(run), account, None, run)?;
        planning.commit().await.map(|()| task)
    }
}
