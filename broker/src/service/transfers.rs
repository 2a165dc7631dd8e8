//! Submitting, quoting and changing transfers.

use anyhow::Context;
use chrono::{TimeDelta, Utc};
use serde::Serialize;
use spanlease_api_types::{
    etag::Precondition,
    quote::{Monthly, NewQuote, Offer},
    tariff::Price,
    task::{Task as View, TaskKind},
    transfer::{Location, NewTransfer, TransferChange},
};
use spanlease_control::{BrokerState, End, OnReservation, Record, TransferSpec};
use spanlease_model::{
    EndpointRef, Rate, RootedPath, Time, labels,
    options::CopyOptions,
    problem::{Code, Failure},
};
use spanlease_planner::new_id;
use spanlease_store::{self as store, Store};
use uuid::Uuid;

use super::{
    destinations, ends,
    fields::{self, Checked},
    files::{for_tenants_only, list_range, store_list},
    idempotency::IdempotencyKey,
    schedules,
    submission::{Submission, submit},
    tasks::{self, amend_if, view},
};
use crate::{
    Account, Error, Result,
    error::missing,
    plan::{Plan, find_record},
};

/// How long a transfer may wait for its reservation to begin, and so for its scan and its admission.
const SCAN_WAITS: TimeDelta = TimeDelta::seconds(60);
const MAX_FILE_COUNT: u64 = 1_000_000_000_000;
const NO_RATE_OF_ITS_OWN: &str = "a transfer within a reservation has the reservation's rate, and no limit of its own";
const NOTHING_BOOKED: &str = "a verification books and writes nothing, so it takes no terms for either";

/// What a transfer and a quote both ask for. A deadline is a time, or seconds.
fn promise(
    start: Option<Time>,
    (deadline, within_s): (Option<Time>, Option<u64>),
    max_rate: Option<Rate>,
    (size_bytes, file_count): (Option<u64>, Option<u64>),
    now: Time,
) -> Checked<TransferSpec> {
    let start = fields::start(start, now)?;
    if start.is_some() && size_bytes.is_none() {
        return Err(Failure::invalid(
            "size_bytes",
            "a transfer with a start is booked before its scan, and so needs its size",
        ));
    }
    if file_count.is_some() && size_bytes.is_none() {
        return Err(Failure::invalid(
            "file_count",
            "this goes with `size_bytes`; without both, the scan counts the files",
        ));
    }
    if file_count.is_some_and(|count| !(1..=MAX_FILE_COUNT).contains(&count)) {
        return Err(Failure::invalid("file_count", format!("this lies between 1 and {MAX_FILE_COUNT}")));
    }
    Ok(TransferSpec {
        stated_files: file_count,
        start,
        deadline: fields::deadline(deadline, within_s, start, now)?,
        max_rate: fields::rate("max_rate_bps", max_rate)?,
        stated_bytes: fields::size(size_bytes)?,
        ..TransferSpec::default()
    })
}

fn spec(request: &NewTransfer, places: &[Location], now: Time) -> Checked<TransferSpec> {
    let NewTransfer { start, deadline, within_s, max_rate_bps, size_bytes, dry_run, verify, ref options, .. } =
        *request;
    let promise = promise(start, (deadline, within_s), max_rate_bps, (size_bytes, request.file_count), now)?;
    places.iter().try_for_each(|place| options.check(&place.path, request.files.is_some()))?;
    labels::check(&request.labels)?;
    if verify && (promise != TransferSpec::default() || dry_run || options.atomic || request.reservation_id.is_some()) {
        return Err(Failure::invalid("verify", NOTHING_BOOKED));
    }
    let (from, to) = (request.source.path.clone(), places[0].path.clone());
    let other_paths = places[1..].iter().map(|place| place.path.clone()).collect();
    Ok(TransferSpec { from, to, other_paths, dry_run, verify, options: options.clone(), ..promise })
}

/// The pair of this reservation that can carry a transfer between the two endpoints.
async fn on_reservation(submission: &mut Submission, id: Uuid, spec: &TransferSpec) -> Result<OnReservation> {
    let stored = find_record(&mut submission.planning.transaction, Account::Tenant(submission.tenant.id), id).await?;
    let Some(Record::Reservation(reservation)) = stored else { return Err(missing("reservation", id)) };
    if reservation.state().is_final() {
        return Err(Error::new(
            Code::WrongState,
            format!("reservation {id} has already ended: {}", reservation.state()),
        ));
    }
    if reservation.releasing_for().is_some() {
        return Err(Error::new(Code::WrongState, format!("reservation {id} is being released, and takes no new copy")));
    }
    if submission.ends.len() > 2 {
        return Err(Failure::invalid(
            "reservation_id",
            "a reservation carries a copy to one destination, with no relay",
        )
        .into());
    }
    if submission.ends[1].host.is_some() {
        return Err(Failure::invalid("reservation_id", "a reservation does not reach another tenant's inbox").into());
    }
    let carrier = reservation.grant_between(&submission.ends[0].name, &submission.ends[1].name);
    let carrier = carrier.map_err(|cause| Failure::invalid("reservation_id", cause))?;
    if spec.max_rate.is_some() {
        return Err(Failure::invalid("max_rate_bps", NO_RATE_OF_ITS_OWN).into());
    }
    if spec.stated_bytes.is_none() && reservation.terms().start > submission.at + SCAN_WAITS {
        let cause = "its reservation has not begun, so it is admitted before its scan, and needs its size";
        return Err(Failure::invalid("size_bytes", cause).into());
    }
    Ok(OnReservation { reservation: id, carrier })
}

pub struct Transfers<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Transfers<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, mut request: NewTransfer) -> Result<View> {
        list_range(&mut request.source.path, &mut request.files);
        self.admit(account, key, &request, &("transfer", &request)).await
    }

    /// A second call with the `key` must be `known_as` the same.
    async fn admit(
        &self,
        account: Account,
        key: IdempotencyKey,
        request: &NewTransfer,
        known_as: &(impl Serialize + Sync),
    ) -> Result<View> {
        let places = ends::one_or_several(&request.destination, &request.destinations)?;
        let ends = ends::of_copy(&request.source.endpoint, places.iter().map(|it| &it.endpoint), &request.via)?;
        let create = async |submission: &mut Submission| {
            let mut spec = spec(request, &places, submission.at)?;
            submission.enter_inboxes(&places, &spec.options, spec.verify).await?;
            spec.file_list =
                store_list(&mut submission.planning.transaction, submission.id, request.files.as_deref()).await?;
            if let Some(reservation) = request.reservation_id {
                spec.on_reservation = Some(on_reservation(submission, reservation, &spec).await?);
            }
            // One that starts at once must find its agents now.
            let agents = if spec.start.is_none() { Some(submission.agents().await?) } else { None };
            let header = submission.header(account, request.via.len(), &request.labels)?;
            Ok(submission.planning.state.submit_transfer(header, spec, agents.as_deref(), submission.at)?)
        };
        let attempt = || submit(self.store, self.plan, (account, key.clone()), known_as, (&ends, true), create);
        let record = self.plan.with_carriers(attempt).await?;
        view(Some(&record), account, Some(TaskKind::Transfer), record.id())
    }

    /// Submits the same copy again, with as long to run, or its verification. It takes no start, size or reservation along.
    pub async fn repeat(
        &self,
        account: Account,
        key: IdempotencyKey,
        id: Uuid,
        (dry_run, verify): (bool, bool),
        max_delete: Option<u64>,
    ) -> Result<View> {
        if verify && (dry_run || max_delete.is_some()) {
            return Err(Failure::invalid("verify", "this goes with neither `dry_run` nor `max_delete`").into());
        }
        let Some(Record::Transfer(transfer)) = tasks::find(self.store, account, id).await? else {
            return Err(missing("transfer", id));
        };
        let (header, spec) = (transfer.header(), transfer.spec());
        if account == Account::Operator && !header.by_operator {
            return Err(for_tenants_only());
        }
        // By id, since an endpoint may have been renamed, and another may have its old name.
        let location = async |end: &End, path: &RootedPath| {
            let row = store::endpoints::find(&mut *self.store.connection().await?, None, end.endpoint).await?;
            let row =
                row.ok_or_else(|| Error::new(Code::NotFound, format!("endpoint {} has been removed", end.name)))?;
            Ok::<_, Error>(Location {
                endpoint: EndpointRef { tenant: Some(row.tenant_name.0), name: row.name.0 },
                path: path.clone(),
            })
        };
        let files = match spec.file_list {
            Some(list) => Some(store::file_lists::find(self.store, list).await?.ok_or_else(|| {
                Error::new(Code::NotFound, "its list of files has been deleted with its schedule; submit it anew")
            })?),
            None => None,
        };
        let (mut destinations, mut via) = (Vec::new(), Vec::new());
        for (end, path) in header.destinations().zip([&spec.to].into_iter().chain(&spec.other_paths)) {
            destinations.push(location(end, path).await?);
        }
        for end in &header.via {
            via.push(location(end, &spec.to).await?.endpoint);
        }
        let same_files = NewTransfer {
            via,
            files: files.map(|files| serde_json::from_str(&files)).transpose().context("a stored list of files")?,
            labels: header.labels.clone(),
            ..NewTransfer::new(location(&header.source, &spec.from).await?, destinations)
        };
        if verify {
            let since = Utc::now() - spec.start.unwrap_or(header.created_at);
            let request = NewTransfer { verify, options: spec.options.clone().for_verification(since), ..same_files };
            // Its options change with the time, so they cannot tell a second call from another request.
            return self.admit(account, key, &request, &("verification", id)).await;
        }
        let request = NewTransfer {
            within_s: transfer.seconds_given().map(|seconds| seconds.max(1)),
            max_rate_bps: spec.max_rate,
            dry_run: dry_run || spec.dry_run,
            verify: spec.verify,
            options: CopyOptions { max_delete: max_delete.or(spec.options.max_delete), ..spec.options.clone() },
            ..same_files
        };
        self.create(account, key, request).await
    }

    pub async fn quote(&self, account: Account, request: NewQuote) -> Result<Offer> {
        let (now, NewQuote { start, deadline, within_s, max_rate_bps, size_bytes, .. }) = (Utc::now(), &request);
        let month = schedules::month_of_runs(&request, now)?;
        let within_s = month.and_then(|(_, seconds)| seconds).or(*within_s);
        let spec = promise(*start, (*deadline, within_s), *max_rate_bps, (Some(*size_bytes), request.file_count), now)?;
        let named = ends::one_or_several(&request.destination, &request.destinations)?;
        let (named, mut connection) =
            (ends::of_copy(&request.source, &named, &request.via)?, self.store.connection().await?);
        let (tenant, ends) = ends::find_all(&mut connection, account, &named, true).await?;
        destinations::check(&mut connection, tenant.id, &Vec::from_iter(&ends[1..])).await?;
        // The snapshot takes a connection too, and waiting for it while holding one could exhaust the pool.
        drop(connection);
        let header = ends::header((new_id(now, &mut rand::rng()), tenant), account, (&ends, request.via.len()), now)?;
        let offer = self.plan.snapshot().await?.quote(header, spec, now);
        let monthly = month.map(|(runs, _)| {
            let each = offer.quote.as_ref().and_then(|quote| quote.price.clone());
            Monthly {
                runs,
                within_s,
                price: each.map(|it| Price { amount: it.amount.saturating_mul(runs.into()), ..it }),
            }
        });
        Ok(Offer { monthly, ..offer })
    }

    pub async fn change(
        &self,
        account: Account,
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
            let Some(spec) = state.record(id).and_then(Record::as_transfer).map(|it| it.spec()) else { return Ok(()) };
            if spec.verify {
                return Err(Failure::invalid("deadline", NOTHING_BOOKED));
            }
            if let Some(parent) = spec.part_of {
                return Err(Failure::invalid(
                    "deadline",
                    format!("it is one destination of transfer {parent}, and has that one's terms"),
                ));
            }
            if spec.on_reservation.is_some() && limit.flatten().is_some() {
                return Err(Failure::invalid("max_rate_bps", NO_RATE_OF_ITS_OWN));
            }
            let deadline = fields::deadline(change.deadline, change.within_s, spec.start, now)?;
            state.amend_transfer(id, deadline, limit.filter(|_| spec.on_reservation.is_none()), now)
        };
        self.plan
            .with_carriers(|| amend_if(self.plan, account, (TaskKind::Transfer, id), (dry_run, condition), amend))
            .await
    }
}
