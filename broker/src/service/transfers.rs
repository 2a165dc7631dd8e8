//! Submitting, quoting, scheduling and changing transfers, and checkups.

use anyhow::Context;
use chrono::Utc;
use spanlease_api_types::{
    checkup::{Checkup, NewCheckup},
    etag::Precondition,
    event::EventKind,
    quote::{NewQuote, Offer},
    schedule::NewSchedule,
    state::State,
    task::{Task as View, TaskKind},
    transfer::{Location, NewTransfer, TransferChange},
};
use spanlease_control::{
    BrokerState, End, Kind, Record, Recurrence, Schedule, Task, TransferSpec, check_storage, timestamp,
};
use spanlease_model::{EndpointRef, Rate, RootedPath, Time, options::CopyOptions, problem::Failure};
use uuid::Uuid;

use super::{
    IdempotencyKey, endpoints,
    fields::{self, Checked},
    files::{for_tenants_only, store_list},
    tasks::{Submission, missing, view},
};
use crate::{Broker, Result, User, new_id, store::Planning};

const NOTHING_BOOKED: &str = "a verification books and writes nothing, so it takes no terms for either";

/// What a transfer and a quote both ask for. A deadline is a time, or seconds.
fn promise(
    start: Option<Time>,
    (deadline, within_s): (Option<Time>, Option<u64>),
    max_rate: Option<Rate>,
    size_bytes: Option<u64>,
    now: Time,
) -> Checked<TransferSpec> {
    let start = fields::start(start, now)?;
    if start.is_some() && size_bytes.is_none() {
        return Err(Failure::invalid(
            "size_bytes",
            "a transfer with a start is booked before its scan, and so needs its size",
        ));
    }
    Ok(TransferSpec {
        start,
        deadline: fields::deadline(deadline, within_s, start, now)?,
        max_rate: fields::rate("max_rate_bps", max_rate)?,
        stated_bytes: fields::size(size_bytes)?,
        ..TransferSpec::default()
    })
}

fn spec(request: &NewTransfer, now: Time) -> Checked<TransferSpec> {
    let NewTransfer { start, deadline, within_s, max_rate_bps, size_bytes, dry_run, verify, ref options, .. } =
        *request;
    let promise = promise(start, (deadline, within_s), max_rate_bps, size_bytes, now)?;
    options.check(&request.destination.path, request.files.is_some())?;
    if verify && (promise != TransferSpec::default() || dry_run || options.atomic || request.reservation_id.is_some()) {
        return Err(Failure::invalid("verify", NOTHING_BOOKED));
    }
    let (from, to) = (request.source.path.clone(), request.destination.path.clone());
    Ok(TransferSpec { from, to, dry_run, verify, options: options.clone(), ..promise })
}

impl Submission {
    /// A task that starts at once must find its agents now.
    async fn add(&mut self, user: User, kind: Kind) -> Result<()> {
        let task = Task::new(
            self.id,
            (self.tenant.clone(), user == User::Operator),
            self.pair(),
            kind,
            &mut rand::rng(),
            self.at,
        );
        let endpoints = [task.source.endpoint, task.destination.endpoint];
        let later = task.transfer().is_some_and(|spec| spec.start.is_some());
        let field = if later { None } else { Some(self.planning.agent_snapshot(&endpoints, false).await?) };
        self.planning.state.submit(task, field.as_ref().map(|field| field.agents.as_slice()), self.at)?;
        Ok(())
    }
}

impl Broker {
    pub async fn create_transfer(&self, user: User, key: IdempotencyKey, request: NewTransfer) -> Result<View> {
        let ends = [&request.source.endpoint, &request.destination.endpoint];
        let create = async |submission: &mut Submission| {
            let mut spec = spec(&request, submission.at)?;
            submission.enter_inbox(&spec.to, spec.options.delete && !spec.verify).await?;
            spec.file_list =
                store_list(&mut submission.planning.transaction, submission.id, request.files.as_deref()).await?;
            if let Some(reservation) = request.reservation_id {
                spec.on_reservation = Some(submission.on_reservation(reservation, &spec).await?);
            }
            submission.add(user, Kind::Transfer(spec)).await
        };
        let record = self.submit((user, key), &("transfer", &request), (&ends, true), create).await?;
        view(Some(&record), user, Some(TaskKind::Transfer), record.id())
    }

    /// Submits the same copy again, with as long to run. It takes no start, size or reservation along.
    pub async fn repeat_transfer(
        &self,
        user: User,
        key: IdempotencyKey,
        id: Uuid,
        dry_run: bool,
        max_delete: Option<u64>,
    ) -> Result<View> {
        let Some(Record::Task(task)) = self.record(user, id).await? else { return Err(missing("transfer", id)) };
        let spec = task.transfer().ok_or_else(|| missing("transfer", id))?;
        if user == User::Operator && !task.by_operator {
            return Err(for_tenants_only());
        }
        let location = |end: &End, path: &RootedPath| {
            let tenant = Some(end.host.as_ref().unwrap_or(&task.tenant.name).clone());
            Location { endpoint: EndpointRef { tenant, name: end.name.clone() }, path: path.clone() }
        };
        let query = sqlx::query_scalar("SELECT paths FROM file_lists WHERE task_id = $1").bind(spec.file_list);
        let files: Option<String> = query.fetch_optional(self.pool()).await?;
        let request = NewTransfer {
            within_s: task.seconds_given().map(|seconds| seconds.max(1)),
            max_rate_bps: spec.max_rate,
            dry_run: dry_run || spec.dry_run,
            verify: spec.verify,
            options: CopyOptions { max_delete: max_delete.or(spec.options.max_delete), ..spec.options.clone() },
            files: files.map(|files| serde_json::from_str(&files)).transpose().context("a stored list of files")?,
            ..NewTransfer::new(location(&task.source, &spec.from), location(&task.destination, &spec.to))
        };
        self.create_transfer(user, key, request).await
    }

    pub async fn quote(&self, user: User, request: NewQuote) -> Result<Offer> {
        let (now, NewQuote { start, deadline, within_s, max_rate_bps, size_bytes, .. }) = (Utc::now(), &request);
        let promise = promise(*start, (*deadline, *within_s), *max_rate_bps, Some(*size_bytes), now)?;
        let spec = TransferSpec { dry_run: true, ..promise };
        let mut transaction = self.pool().begin().await?;
        let (tenant, ends) =
            endpoints::find_all(&mut transaction, user, &[&request.source, &request.destination], true).await?;
        let mut task = Task::new(
            new_id(now),
            (tenant, false),
            [ends[0].clone(), ends[1].clone()],
            Kind::Transfer(spec),
            &mut rand::rng(),
            now,
        );
        super::sharing::check_destinations(&mut transaction, &Record::Task(task.clone().into())).await?;
        let mut planning = Planning::within(transaction, &self.0.state).await?;
        task.follow_topology(&mut planning.state.context, now);
        task.decide(&mut planning.state.context, now);
        Ok(Offer { quote: task.status.quote, refusal: task.status.refusal })
    }

    pub async fn change_transfer(
        &self,
        user: User,
        id: Uuid,
        change: TransferChange,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<View> {
        if change == TransferChange::default() {
            return Err(Failure::invalid("deadline", "give a deadline or a rate to change").into());
        }
        let limit = change
            .max_rate_bps
            .map(|rate| fields::rate("max_rate_bps", Some(rate).filter(|rate| !rate.is_zero())))
            .transpose()?;
        let amend = |state: &mut BrokerState, now| {
            let Some(Record::Task(task)) = state.records.edit(id) else { return Ok(()) };
            if task.verifies() {
                return Err(Failure::invalid("deadline", NOTHING_BOOKED));
            }
            if task.on_reservation().is_some() && limit.is_some() {
                return Err(Failure::invalid("max_rate_bps", super::reservations::NO_RATE_OF_ITS_OWN));
            }
            let deadline = fields::deadline(change.deadline, change.within_s, Some(task.start()), now)?;
            task.amend(deadline, limit, &mut state.context, now)?;
            let changed =
                state.records.get(id).and_then(|record| record.tasks().first()).filter(|_| deadline.is_some());
            Ok(changed.map_or(Ok(()), |task| state.check_overlap(task, now))?)
        };
        self.amend_if(user, (TaskKind::Transfer, id), (dry_run, condition), amend).await
    }

    pub async fn create_schedule(&self, user: User, key: IdempotencyKey, request: NewSchedule) -> Result<View> {
        let create = async |submission: &mut Submission| {
            let now = submission.at;
            let recurrence = Recurrence::new(&request.cron, &request.time_zone, now)?;
            fields::deadline(None, request.within_s, None, now)?;
            request.options.check(&request.destination.path, request.files.is_some())?;
            submission.enter_inbox(&request.destination.path, request.options.delete).await?;
            if request.options.atomic {
                let detail = "an atomic copy makes a new directory, so only a schedule's first run could succeed";
                return Err(Failure::invalid("options.atomic", detail).into());
            }
            let file_list =
                store_list(&mut submission.planning.transaction, submission.id, request.files.as_deref()).await?;
            let ends = submission.pair();
            check_storage(
                &ends,
                &submission.planning.agent_snapshot(&ends.each_ref().map(|end| end.endpoint), false).await?.agents,
                now,
            )?;
            let next_run = recurrence.after(now).next();
            let mut schedule = Schedule {
                id: submission.id,
                tenant: submission.tenant.clone(),
                by_operator: user == User::Operator,
                created_at: now,
                ends,
                paths: [request.source.path.clone(), request.destination.path.clone()],
                recurrence,
                within_s: request.within_s,
                max_rate: fields::rate("max_rate_bps", request.max_rate_bps)?,
                options: request.options.clone(),
                file_list,
                state: State::Scheduled,
                next_run,
                last_run: None,
                events: Vec::new(),
            };
            schedule.note(
                EventKind::Submitted,
                format!("its first run is at {}", next_run.map(timestamp).unwrap_or_default()),
                now,
            );
            Ok(submission.planning.state.add(Record::Schedule(Box::new(schedule)), now)?)
        };
        let ends = [&request.source.endpoint, &request.destination.endpoint];
        let record = self.submit((user, key), &("schedule", &request), (&ends, true), create).await?;
        view(Some(&record), user, Some(TaskKind::Schedule), record.id())
    }

    pub async fn create_checkup(&self, user: User, key: IdempotencyKey, request: NewCheckup) -> Result<Checkup> {
        let create =
            async |submission: &mut Submission| submission.add(user, Kind::Checkup { findings: Vec::new() }).await;
        let record = self
            .submit((user, key), &("checkup", &request), (&[&request.source, &request.destination], false), create)
            .await?;
        record.tasks().first().and_then(Task::as_checkup).ok_or_else(|| missing("checkup", record.id()))
    }

    pub async fn checkup(&self, user: User, id: Uuid) -> Result<Checkup> {
        let record = self.record(user, id).await?;
        record.and_then(|record| record.tasks().first()?.as_checkup()).ok_or_else(|| missing("checkup", id))
    }
}
