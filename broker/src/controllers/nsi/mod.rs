//! A requester of the NSI Connection Service, which keeps one reservation for each stretch in which a link is ordered.
//!
//! It finds its own by their description, and begins each round with a query. So whatever a lost answer or a crash has left
//! half done is finished or removed in the next. A reservation is provisioned as soon as it is committed, and the
//! provider then starts and ends it on time, whether or not the broker is there.

mod callbacks;
mod circuit;
mod messages;
mod provider;
mod settings;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use anyhow::bail;
use chrono::{SubsecRound, TimeDelta, Utc};
use spanlease_control::{CarrierRefusal, CircuitOrder, CircuitReport};
use spanlease_model::{Name, Rate, Time, carrier::CarrierSettings, rates::RateStep};
use spanlease_planner::Profile;
use tokio::{sync::Notify, time::Instant};

pub(super) use self::settings::check;
use self::{
    circuit::Circuit,
    messages::{Message, Request, ServiceException, Terms},
    provider::Provider,
};
use super::{Address, Reports};

/// A provider may refuse a start that has passed by its own clock, so one that is this near is left out.
const AT_ONCE: TimeDelta = TimeDelta::seconds(1);
/// A query for everything also lists all that has ended, so in between only the known circuits are asked for.
const QUERY_ALL_EVERY: Duration = Duration::from_secs(600);
/// The most changes to one link in a round, so that its report is not held up for long.
const CHANGES_AT_ONCE: usize = 8;

/// What is ordered from now on, in whole seconds. Whatever has begun begins now.
fn wanted(orders: &Profile, now: Time) -> Vec<RateStep> {
    let rounded = |run: RateStep| {
        let end = (run.end + TimeDelta::milliseconds(999)).trunc_subsecs(0);
        RateStep { start: run.start.trunc_subsecs(0).max(now), end, ..run }
    };
    orders.between(now, Time::MAX_UTC).runs(Rate(1)).into_iter().map(rounded).collect()
}

/// Too near to be worth a change.
fn is_near(start: Time, now: Time) -> bool {
    start <= now + AT_ONCE * 3
}

fn terms(span: RateStep) -> Terms {
    Terms { start: Some(span.start).filter(|start| *start > Utc::now() + AT_ONCE), end: span.end, rate: span.rate_bps }
}

/// The provider's no, as against a failure to get its answer.
fn exception(outcome: anyhow::Result<()>) -> anyhow::Result<Option<ServiceException>> {
    outcome.err().map(anyhow::Error::downcast).transpose()
}

/// Returns whether some circuit has yet to come up.
fn report_found(orders: &[CircuitOrder], circuits: &BTreeMap<Name, Vec<Circuit>>, reports: &mut Reports) -> bool {
    let mut is_waiting = false;
    for order in orders {
        let own = || circuits.get(&order.link).into_iter().flatten();
        let certain = |it: &Circuit| if it.is_behind { it.in_force.min(order.in_force) } else { it.in_force };
        let in_force = own().map(certain).max().unwrap_or_default();
        is_waiting |= in_force < order.orders.at(Utc::now());
        let booked = own().filter(|it| it.is_provisioned).filter_map(|it| it.span).collect();
        reports.entry(order.link.clone()).or_default().found = Some((in_force, booked));
    }
    is_waiting
}

pub(crate) struct Nsi {
    provider: Provider,
    controller: Name,
    stps: BTreeMap<Name, [String; 2]>,
    /// The ids of its circuits, and until when no others are looked for.
    known: Option<(Vec<String>, Instant)>,
    /// Those that the provider has shown that it cannot modify.
    unmodifiable: BTreeSet<String>,
}

impl Nsi {
    pub(super) fn new(address: &Address, carrier: &CarrierSettings, notified: Arc<Notify>) -> anyhow::Result<Self> {
        let mut ends = BTreeMap::<Name, Vec<String>>::new();
        address.attachments.iter().for_each(|it| ends.entry(it.link.clone()).or_default().push(it.node.clone()));
        Ok(Self {
            provider: Provider::new(address, carrier, notified)?,
            controller: address.name.clone(),
            stps: ends.into_iter().filter_map(|(link, stps)| Some((link, stps.try_into().ok()?))).collect(),
            known: None,
            unmodifiable: BTreeSet::new(),
        })
    }

    fn description(&self, link: &Name) -> String {
        format!("spanlease {} {link}", self.controller)
    }

    /// By link. After a failure, the next query is for everything.
    async fn query(&mut self) -> anyhow::Result<BTreeMap<Name, Vec<Circuit>>> {
        let known = self.known.take().filter(|(ids, until)| !ids.is_empty() && Instant::now() < *until);
        let (ids, until) = known.unwrap_or_else(|| (Vec::new(), Instant::now() + QUERY_ALL_EVERY));
        let (found, now) = (self.provider.query(&ids).await?, Utc::now());
        let links = BTreeMap::from_iter(self.stps.keys().map(|link| (self.description(link), link)));
        let mut circuits = BTreeMap::<Name, Vec<Circuit>>::new();
        for found in found.into_iter().filter(|it| !it.connection_states.lifecycle_state.starts_with("Terminat")) {
            if let Some(&link) = links.get(found.description.trim()) {
                circuits.entry(link.clone()).or_default().push(Circuit::new(found, now));
            }
        }
        let ids = Vec::from_iter(circuits.values().flatten().map(|it| it.id.clone()));
        self.unmodifiable.retain(|id| ids.contains(id));
        self.known = Some((ids, until));
        Ok(circuits)
    }

    async fn remove(&mut self, circuit: &Circuit) -> anyhow::Result<()> {
        if !circuit.in_force.is_zero() {
            // Terminating takes it down too, so a provider that will not release it is no obstacle.
            exception(self.provider.order("release", &circuit.id).await)?;
        }
        self.provider.order("terminate", &circuit.id).await
    }

    async fn reserve(&mut self, link: &Name, span: RateStep) -> anyhow::Result<()> {
        let Some(stps) = self.stps.get(link) else { bail!("the link has no attachments") };
        let request = Request::Reserve { description: &self.description(link), stps, terms: terms(span) };
        self.known = None;
        let (Message::ReserveResponse { connection_id: id }, held) = self.provider.ask(request).await? else {
            bail!("it answered reserve with no connection's id")
        };
        let Message::ReserveConfirmed { .. } = held? else { bail!("it answered reserve with no confirmation") };
        self.provider.order("reserveCommit", &id).await?;
        self.provider.order("provision", &id).await
    }

    /// After the provider's no, the circuit is as it was.
    async fn modify(&mut self, circuit: &Circuit, terms: Terms) -> anyhow::Result<()> {
        let request = Request::Modify { id: &circuit.id, version: circuit.version + 1, terms };
        let outcome = match self.provider.ask(request).await?.1 {
            // A provider may hold something else than was asked for.
            Ok(Message::ReserveConfirmed { criteria })
                if (criteria.rate(), criteria.schedule.end_time) == (terms.rate, Some(terms.end)) =>
            {
                return self.provider.order("reserveCommit", &circuit.id).await;
            }
            Ok(_) => ServiceException { text: "it does not modify a circuit as asked".into(), ..Default::default() },
            Err(error) => error.downcast()?,
        };
        self.provider.order("reserveAbort", &circuit.id).await?;
        Err(outcome.into())
    }

    /// Makes one circuit of those that overlap with what is wanted. If that is refused, they are as they were.
    async fn change(
        &mut self,
        order: &CircuitOrder,
        wanted: RateStep,
        (first, others): (&Circuit, &[&Circuit]),
    ) -> anyhow::Result<Option<ServiceException>> {
        let (mut removed, has_begun) = (others.to_vec(), first.span.is_some_and(|it| it.start <= Utc::now()));
        for other in others {
            self.remove(other).await?;
        }
        let cannot =
            ServiceException { text: "it cannot modify a circuit that is in use".into(), ..Default::default() };
        // A circuit that has begun keeps its start, and one that is to begin at once has to be told so.
        let start = (!has_begun).then(|| wanted.start.max((Utc::now() + AT_ONCE * 2).trunc_subsecs(0)));
        let must_stop = has_begun && !is_near(wanted.start, Utc::now());
        let mut refusal = match must_stop || self.unmodifiable.contains(&first.id) {
            true => Some(cannot.clone()),
            false => exception(self.modify(first, Terms { start, ..terms(wanted) }).await)?,
        };
        let suffices = first.covers(wanted);
        if refusal.as_ref().is_some_and(|it| suffices || !it.is_refusal()) {
            self.unmodifiable.insert(first.id.clone());
            refusal = match (has_begun && !must_stop, suffices) {
                (true, true) => None,
                (true, false) if order.is_in_use => Some(cannot),
                _ => {
                    self.remove(first).await?;
                    removed.push(first);
                    exception(self.reserve(&order.link, wanted).await)?
                }
            };
        }
        for span in removed.iter().filter_map(|it| it.span).filter(|_| refusal.is_some()) {
            exception(self.reserve(&order.link, span).await)?;
        }
        Ok(refusal)
    }

    /// Returns whether anything was done.
    async fn follow(
        &mut self,
        order: &CircuitOrder,
        mut circuits: Vec<Circuit>,
        report: &mut CircuitReport,
    ) -> anyhow::Result<bool> {
        let (now, mut changes) = (Utc::now(), 0);
        let wanted = wanted(&order.orders, now);
        circuits.sort_by_key(|it| it.span.map(|span| span.start));
        // One that cannot be shortened would be in the way of a later stretch, and so counts as a part of the first it meets.
        let stretch_of = |circuit: &Circuit| wanted.iter().position(|span| circuit.overlaps(span));
        for circuit in &circuits {
            match stretch_of(circuit) {
                None => self.remove(circuit).await?,
                Some(_) if circuit.is_open => self.provider.order("reserveAbort", &circuit.id).await?,
                Some(_) if !circuit.is_provisioned => self.provider.order("provision", &circuit.id).await?,
                Some(_) => continue,
            }
            changes += 1;
        }
        for (index, span) in wanted.iter().copied().enumerate() {
            let own = Vec::from_iter(circuits.iter().filter(|it| stretch_of(it) == Some(index)));
            let is_covered = own.is_empty()
                && circuits
                    .iter()
                    .any(|it| stretch_of(it).is_some() && it.covers(span) && self.unmodifiable.contains(&it.id));
            let refusal = match own.split_first() {
                _ if changes >= CHANGES_AT_ONCE || is_covered => continue,
                None => exception(self.reserve(&order.link, span).await)?,
                Some((only, [])) if self.satisfies(only, span, now) => continue,
                Some((first, others)) => self.change(order, span, (first, others)).await?,
            };
            changes += 1;
            match refusal {
                Some(refusal) if own.is_empty() && !refusal.is_refusal() => return Err(refusal.into()),
                Some(refusal) => {
                    let is_of_rate = own.is_empty() && refusal.is_of_rate();
                    report.refusals.push(CarrierRefusal { asked: span, is_of_rate, reason: refusal.to_string() });
                }
                None => {}
            }
        }
        Ok(changes > 0)
    }

    /// It is what is wanted, or more and cannot be changed without a break.
    fn satisfies(&self, circuit: &Circuit, wanted: RateStep, now: Time) -> bool {
        let from_now =
            |span: RateStep| RateStep { start: if is_near(span.start, now) { now } else { span.start }, ..span };
        let is_stuck = self.unmodifiable.contains(&circuit.id) && circuit.span.is_some_and(|it| it.start <= now);
        circuit.span.map(from_now) == Some(from_now(wanted))
            || (is_stuck && circuit.covers(wanted) && is_near(wanted.start, now))
    }

    pub(super) async fn converge(&mut self, orders: &[CircuitOrder], reports: &mut Reports) -> anyhow::Result<bool> {
        let (mut circuits, mut has_changed) = (self.query().await?, false);
        let mut is_waiting = report_found(orders, &circuits, reports);
        for order in orders {
            let (own, report) =
                (circuits.remove(&order.link).unwrap_or_default(), reports.entry(order.link.clone()).or_default());
            let followed = self.follow(order, own, report).await;
            has_changed |= !matches!(followed, Ok(false));
            report.error = followed.err().map(|error| error.root_cause().to_string());
        }
        if has_changed {
            is_waiting = report_found(orders, &self.query().await?, reports);
        }
        Ok(has_changed || is_waiting)
    }
}
