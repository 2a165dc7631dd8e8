//! Submitting and changing reservations.

use chrono::{SubsecRound, TimeDelta};
use spanlease_api_types::{
    etag::Precondition,
    reservation::{MAX_ENDPOINTS, MAX_PREFIXES, NewReservation, ReservationChange, Shape},
    task::{Task, TaskKind},
    tenant::Terms,
};
use spanlease_control::{BrokerState, LegSpec, Record};
use spanlease_model::{
    EndpointRef, Rate, Time,
    problem::{Code, Failure},
};
use spanlease_store::Store;
use uuid::Uuid;

use super::{
    fields::{self, Checked},
    idempotency::IdempotencyKey,
    submission::{Submission, submit},
    tasks::{amend, amend_if, find, view},
};
use crate::{Account, Error, Result, plan::Plan};

const SHORTEST: TimeDelta = TimeDelta::seconds(1);
const LEASE_S: std::ops::RangeInclusive<u64> = 10..=3600;
const EXTEND_S: std::ops::RangeInclusive<u64> = 1..=86_400;

fn check_lease(request: &NewReservation) -> Checked<()> {
    match (request.lease_s, request.extend_s) {
        (Some(lease), _) if !LEASE_S.contains(&lease) => {
            Err(Failure::invalid("lease_s", "a lease lasts from 10 s to 1 h"))
        }
        (None, Some(_)) => Err(Failure::invalid("extend_s", "only a renewal extends it, so give `lease_s` too")),
        (_, Some(step)) if !EXTEND_S.contains(&step) => {
            Err(Failure::invalid("extend_s", "an extension is from 1 s to 24 h"))
        }
        _ => Ok(()),
    }
}

/// The pairs, as indices into the endpoints.
fn pairs(request: &NewReservation) -> Checked<Vec<[usize; 2]>> {
    let count = request.endpoints.len();
    if !(2..=MAX_ENDPOINTS).contains(&count) {
        return Err(Failure::invalid("endpoints", format!("a reservation has 2 to {MAX_ENDPOINTS} endpoints")));
    }
    if let Some(index) =
        (1..count).find(|index| request.endpoints[..*index].iter().any(|it| it.name == request.endpoints[*index].name))
    {
        let cause = format!("the same endpoint, {}, is given twice", request.endpoints[index]);
        return Err(Failure::invalid(format!("endpoints[{index}]"), cause));
    }
    let mesh = (0..count).flat_map(|a| (a + 1..count).map(move |b| [a, b]));
    let named = match (&request.pairs, request.shape) {
        (Some(_), Some(_)) => return Err(Failure::invalid("pairs", "give a shape or pairs, not both")),
        (Some(named), None) => named,
        (None, Some(Shape::Ring)) if count > 2 => return Ok((0..count).map(|a| [a, (a + 1) % count]).collect()),
        (None, _) => return Ok(mesh.collect()),
    };
    let mut pairs: Vec<[usize; 2]> = Vec::new();
    for (place, pair) in named.iter().enumerate() {
        let refused = |cause: String| Failure::invalid(format!("pairs[{place}]"), cause);
        let index = |wanted: &EndpointRef| {
            let index = request.endpoints.iter().position(|endpoint| endpoint.name == wanted.name);
            index.ok_or_else(|| refused(format!("{wanted} is not among the reservation's endpoints")))
        };
        let [a, b] = [index(&pair[0])?, index(&pair[1])?];
        if a == b || pairs.contains(&[a, b]) || pairs.contains(&[b, a]) {
            return Err(refused(format!("{} and {} are the same endpoint, or are paired twice", pair[0], pair[1])));
        }
        pairs.push([a, b]);
    }
    match (0..count).find(|index| !pairs.iter().flatten().any(|paired| paired == index)) {
        Some(index) => Err(Failure::invalid("pairs", format!("{} is in no pair", request.endpoints[index]))),
        None => Ok(pairs),
    }
}

/// Steering stays within what an operator has given the tenant.
fn check_steering(request: &NewReservation, terms: &Terms) -> Checked<()> {
    let forbidden = |field: &str, what: String| Failure {
        field: Some(field.into()),
        ..Failure::new(
            Code::Forbidden,
            format!("{what} has not been given to this tenant; an operator can, with `spanlease tenant set`"),
        )
    };
    if request.dscp.is_some_and(|dscp| dscp > 63) {
        return Err(Failure::invalid("dscp", "a DSCP lies between 0 and 63"));
    }
    if let Some(dscp) = request.dscp.filter(|dscp| *dscp != 0 && !terms.dscps.contains(dscp)) {
        return Err(forbidden("dscp", format!("DSCP {dscp}")));
    }
    let refused = |cause: String| Err(Failure::invalid("prefixes", cause));
    if let Some(name) =
        request.prefixes.keys().find(|name| !request.endpoints.iter().any(|endpoint| endpoint.name == **name))
    {
        return refused(format!("{name} is not among the reservation's endpoints"));
    }

    fields::prefixes("prefixes", &request.prefixes)?;
    for endpoint in request.endpoints.iter().filter(|_| !request.prefixes.is_empty()) {
        let own = request.prefixes.get(&endpoint.name).filter(|own| (1..=MAX_PREFIXES).contains(&own.len()));
        let Some(own) = own else {
            return refused(format!("every endpoint needs 1 to {MAX_PREFIXES} prefixes, and so does {endpoint}"));
        };
        if let Some(prefix) = own.iter().find(|prefix| !terms.prefixes.iter().any(|given| given.contains(*prefix))) {
            return Err(forbidden("prefixes", format!("prefix {prefix}")));
        }
    }
    Ok(())
}

/// A burst at the guaranteed rate is none.
fn rates(rate: Rate, burst: Option<Rate>) -> Checked<(Rate, Option<Rate>)> {
    fields::rate("rate_bps", Some(rate))?;
    match fields::rate("burst_bps", burst)? {
        Some(burst) if burst < rate => Err(Failure::invalid(
            "burst_bps",
            format!("the burst is a total, so it cannot be below the rate of {rate}"),
        )),
        burst => Ok((rate, burst.filter(|burst| *burst > rate))),
    }
}

fn window_end(end: Option<Time>, duration_s: Option<u64>, start: Time, now: Time) -> Checked<Option<Time>> {
    let end = fields::end(("end", end), ("duration_s", duration_s), start, now)?.map(|end| end.trunc_subsecs(3));
    if end.is_some_and(|end| end - start < SHORTEST) {
        Err(Failure::invalid("end", "a reservation lasts at least 1 s"))
    } else {
        Ok(end)
    }
}

fn reserve(submission: &mut Submission, request: &NewReservation) -> Result<()> {
    let (now, state) = (submission.at, &mut *submission.planning.state);
    let pairs: Vec<_> =
        pairs(request)?.into_iter().map(|pair| pair.map(|index| submission.ends[index].clone())).collect();
    check_steering(request, &state.settings().terms(submission.tenant.id))?;
    let (rate, burst) = rates(request.rate_bps, request.burst_bps)?;
    let soonest = state.soonest_start(&pairs, rate, now).trunc_subsecs(3);
    let start = fields::start(request.start, now)?.unwrap_or(soonest);
    let end = window_end(request.end, request.duration_s, start, now)?;
    let end = end.ok_or_else(|| Failure::invalid("duration_s", "give a duration or an end"))?;
    let NewReservation { max_rtt_us, protect, dscp, .. } = *request;
    let terms = LegSpec { rate, burst, start, end, max_rtt_us, protect, prefixes: None, dscp };
    Ok(state.submit_reservation((submission.id, submission.tenant.clone()), request, terms, pairs, now)?)
}

fn changed(old: &LegSpec, change: &ReservationChange, now: Time) -> Checked<LegSpec> {
    let rate = change.rate_bps.unwrap_or(old.rate);
    let (rate, burst) = rates(rate, change.burst_bps.or(old.burst.filter(|burst| *burst > rate)))?;
    if change.start.is_some_and(|start| start != old.start) && old.start <= now {
        return Err(Failure {
            field: Some("start".into()),
            ..Failure::new(Code::WrongState, "it has begun, so its start cannot change")
        });
    }
    let start = fields::start(change.start.filter(|start| *start != old.start), now)?.unwrap_or(old.start);
    let end = window_end(change.end, change.duration_s, start, now)?.unwrap_or(start + (old.end - old.start));
    Ok(LegSpec { rate, burst, start, end, ..old.clone() })
}

pub struct Reservations<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Reservations<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewReservation) -> Result<Task> {
        pairs(&request).and(check_lease(&request))?;
        spanlease_model::labels::check(&request.labels)?;
        let ends: Vec<&EndpointRef> = request.endpoints.iter().collect();
        let create = async |submission: &mut Submission| reserve(submission, &request);
        let known_as = ("reservation", &request);
        let attempt = || submit(self.store, self.plan, (account, key.clone()), &known_as, (&ends, false), create);
        let record = self.plan.with_carriers(attempt).await?;
        view(Some(&record), account, Some(TaskKind::Reservation), record.id())
    }

    /// One that has ended is shown as it is.
    pub async fn renew(&self, account: Account, id: Uuid) -> Result<Task> {
        match self.renew_and_extend(account, id).await {
            Err(Error::Refused(Failure { code: Code::WrongState, .. })) => {
                view(find(self.store, account, id).await?.as_ref(), account, Some(TaskKind::Reservation), id)
            }
            renewed => renewed,
        }
    }

    /// Each try is a transaction, since one that does not fit has to be undone.
    async fn renew_and_extend(&self, account: Account, id: Uuid) -> Result<Task> {
        let later_ends = |state: &BrokerState, now| {
            state.record(id).and_then(Record::as_reservation).map_or(Vec::new(), |it| it.later_ends(now))
        };
        let (task, mut ends) = ((TaskKind::Reservation, id), Vec::new());
        let renew =
            |state: &mut BrokerState, now| state.renew_reservation(id, now).map(|()| ends = later_ends(state, now));
        let renewed = amend(self.plan, account, task, renew).await?;
        for end in &ends {
            let extend = |state: &mut BrokerState, now| {
                // Another renewal, or a change, may have moved it meanwhile.
                let due = state.record(id).and_then(Record::as_reservation).filter(|it| it.later_ends(now) == ends);
                let change = ReservationChange { end: Some(*end), ..ReservationChange::default() };
                due.map(|it| changed(it.terms(), &change, now))
                    .transpose()?
                    .map_or(Ok(()), |terms| state.amend_reservation(id, terms, now))
            };
            match self.plan.with_carriers(|| amend(self.plan, account, task, extend)).await {
                Err(Error::Refused(Failure { code, .. })) if code != Code::WrongState => {}
                Err(Error::AwaitsCarriers(_)) => return Ok(renewed),
                extended => return extended,
            }
        }
        if ends.is_empty() {
            return Ok(renewed);
        }
        let give_up = |state: &mut BrokerState, now| {
            state.on_no_room_to_extend(id, now);
            Ok(())
        };
        amend(self.plan, account, task, give_up).await
    }

    pub async fn change(
        &self,
        account: Account,
        id: Uuid,
        change: ReservationChange,
        dry_run: bool,
        condition: &Precondition,
    ) -> Result<Task> {
        if change == ReservationChange::default() {
            return Err(Failure::invalid("rate_bps", "give a rate or a window to change").into());
        }
        let amend = |state: &mut BrokerState, now| {
            let Some(reservation) = state.record(id).and_then(Record::as_reservation) else { return Ok(()) };
            state.amend_reservation(id, changed(reservation.terms(), &change, now)?, now)
        };
        self.plan
            .with_carriers(|| amend_if(self.plan, account, (TaskKind::Reservation, id), (dry_run, condition), amend))
            .await
    }
}
