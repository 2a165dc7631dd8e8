//! One pair of a reservation's endpoints: its state, and every change to it.
//!
//! A leg needs no agents. Where it has them, they carry its services and say which paths work.

mod paths;

use chrono::{SubsecRound, TimeDelta};
use ipnet::IpNet;
use rand::Rng;
use spanlease_api_types::{
    event::{Event, EventKind},
    state::State,
    tariff::Tariff,
};
use spanlease_model::{Name, Rate, Time, controller::Prefixes, path_health::PathState};
use spanlease_planner::{self as planner, Claim, Entry, Placement};
use spanlease_protocol::{
    grant::{ServiceGrant, Work},
    message::{Report, ServiceReport, Stage},
};
use uuid::Uuid;

use crate::{
    agents::{AgentSnapshot, Reports, StorageNeed},
    allocation::{LeaseTerms, Round, Targets},
    context::PlanContext,
    header::Header,
    stored::{Stored, StoredInStatus, format, stored_in_status, stored_struct},
    task::{Booked, GrantTerms, Observation, Reconcile, Task},
};

/// A controller keeps a reservation this long past its window, if it is not told to release it.
const LEASE_OUTLASTS: TimeDelta = TimeDelta::seconds(5);
/// A pair may burst for this long after it was last seen using nine tenths of its guarantee.
const BUSY_FOR: TimeDelta = TimeDelta::seconds(10);
/// A pair whose rate is out of force for this long is at risk.
const SHORT_FOR: TimeDelta = TimeDelta::seconds(1);
pub(crate) const NOT_IN_FORCE: &str =
    "its rate is booked, but the controllers have yet to put it in force on a path that works";

/// What one pair of a reservation gets.
#[derive(Clone, Debug, PartialEq)]
pub struct LegSpec {
    pub rate: Rate,
    pub burst: Option<Rate>,
    pub start: Time,
    pub end: Time,
    pub max_rtt_us: Option<u64>,
    pub protect: bool,
    /// The source's, then the destination's.
    pub prefixes: Option<[Vec<IpNet>; 2]>,
    pub dscp: Option<u8>,
}

impl LegSpec {
    fn prefixes(&self, preference: u8) -> Option<Prefixes> {
        self.prefixes.clone().map(|[source, destination]| Prefixes { source, destination, dscp: self.dscp, preference })
    }

    /// What is left of the window.
    fn window(&self, now: Time) -> (Time, Time) {
        (self.start.max(now.trunc_subsecs(3)), self.end)
    }

    /// Whether some packet would belong to both.
    pub(super) fn collides_with(&self, other: &Self) -> bool {
        let overlap = |a: &[IpNet], b: &[IpNet]| a.iter().any(|a| b.iter().any(|b| a.contains(b) || b.contains(a)));
        let (Some([a, b]), Some([c, d])) = (&self.prefixes, &other.prefixes) else { return false };
        (self.start < other.end && other.start < self.end)
            && self.dscp.zip(other.dscp).is_none_or(|(own, other)| own == other)
            && ((overlap(a, c) && overlap(b, d)) || (overlap(a, d) && overlap(b, c)))
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Leg {
    task: Task,
    spec: LegSpec,
    /// Its part in the reservation's forwards, shares and routes.
    services: Vec<ServiceGrant>,
    observed: Observed,
}

/// What has been seen of a leg's agents and traffic.
#[derive(Clone, Debug, Default, PartialEq)]
struct Observed {
    /// Since when it has had less than its booking on paths that work.
    short_since: Option<Time>,
    /// Until when it counts as busy, and may burst.
    busy_until: Option<Time>,
    /// A path on which its agents cannot reach each other counts as down.
    met: bool,
    /// An endpoint whose agent is away. This changes no rate.
    absent: Option<Name>,
    /// What the source and the destination say of its services.
    services: [Vec<ServiceReport>; 2],
}

stored_struct!(LegSpec as LegSpec { rate, burst, start, end, max_rtt_us, protect, prefixes, dscp });
stored_in_status!(Observed { short_since, busy_until, met, absent, services });

impl Leg {
    pub(super) fn new(header: Header, spec: LegSpec, rng: &mut impl Rng) -> Self {
        Self { task: Task::new(header, true, rng), spec, services: Vec::new(), observed: Observed::default() }
    }

    pub(super) fn header(&self) -> &Header {
        &self.task.header
    }

    pub(super) fn spec(&self) -> &LegSpec {
        &self.spec
    }

    /// What the source and the destination say of a service. `None` if this leg has no part in it.
    pub(super) fn service_reports(&self, service: Uuid) -> Option<[Option<&ServiceReport>; 2]> {
        let reports = self.observed.services.each_ref().map(|reports| reports.iter().find(|it| it.service == service));
        self.services.iter().any(|it| it.service == service).then_some(reports)
    }

    pub(super) fn add_service(&mut self, service: ServiceGrant) {
        self.services.push(service);
    }

    pub(super) fn remove_service(&mut self, service: Uuid) {
        self.services.retain(|it| it.service != service);
    }

    /// Takes new terms, but for its prefixes, and leaves the calendar to be booked again.
    pub(super) fn amend(&mut self, terms: &LegSpec, context: &mut PlanContext, now: Time) {
        self.task.follow_topology(context, now);
        context.calendar.remove(self.header().id);
        self.spec = LegSpec { prefixes: self.spec.prefixes.take(), ..terms.clone() };
    }

    /// Its whole reservation has been admitted.
    pub(super) fn on_admitted(&mut self, placement: Placement, context: &mut PlanContext, now: Time) {
        self.place(placement);
        self.task.allocations.set_settings_revision(context.settings.revision);
        self.task.guarantee.clear_risk();
        self.book(context, now);
        self.task.meter.set_price(context.settings.tariff(self.header().tenant.id).map(Tariff::per_gbps_hour));
    }

    pub(super) fn set_paused(&mut self, paused: bool) {
        self.task.set_paused(paused);
    }

    /// However its reservation ends, its agents may still be sending, and have to be told to stop.
    pub(super) fn stop(&mut self, now: Time) {
        self.task.enter(State::Cancelled, "", now);
    }

    /// They are stored as its reservation's, which has a state of its own.
    pub(super) fn take_events(&mut self) -> impl Iterator<Item = Event> + use<> {
        self.task.lifecycle.take_events().into_iter().filter(|event| event.kind != EventKind::StateChanged)
    }

    /// Call this after each change, before it is stored. It is metered only while its reservation `holds`.
    pub(super) fn update_meter(&mut self, holds: bool, now: Time) {
        self.task.meter.follow_reservation(self.metered(now).filter(|_| holds), now);
    }

    /// An agent or a controller has measured its traffic.
    pub(super) fn on_usage(&mut self, rate: Rate, now: Time) {
        if self.spec.burst.is_some() && rate.0 >= self.spec.rate.0 / 10 * 9 {
            // In whole seconds, so that it is not stored again at every report.
            self.observed.busy_until = Some((now + BUSY_FOR).trunc_subsecs(0));
        }
    }

    fn place(&mut self, placement: Placement) {
        self.task.guarantee.set_booking(placement.booking);
        self.task.allocations.put_first(placement.paths.into_iter().map(|(route, demand)| (demand.id, route)));
    }

    /// Keeps one healthy path beside the booked ones as a standby for the agents, and drops the rest.
    fn keep_standby(&mut self, context: &mut PlanContext, now: Time) {
        let wanted = self.task.pairing.is_paired() && self.booked_paths().count() == 1;
        let Task { header, allocations, guarantee, .. } = &mut self.task;
        if allocations.prune(guarantee.booking(), wanted, allocations.lead(&context.settings), now) {
            let (routes, max_rtt_us) = (context.routes(header), self.spec.max_rtt_us.unwrap_or(u64::MAX));
            let mut allowed = routes.iter().filter(|route| !route.is_shared() && route.rtt_us <= max_rtt_us);
            if let Some(route) = allowed.find(|route| !allocations.iter().any(|it| it.route.is_same_as(route))) {
                allocations.add_standby(route.clone(), &mut context.rng, now);
            }
        }
    }

    /// Enters its booking as if all its paths worked, and says whether it could then keep it.
    fn book_as_repaired(&self, context: &mut PlanContext, now: Time) -> bool {
        let paths =
            self.task.demands(&self.traffic().into(), context, |it| if it.retired { Rate::ZERO } else { Rate::MAX });
        let (id, calendar, booking) = (self.header().id, &mut context.calendar, self.task.booking());
        let fits = booking.fits(&paths, now);
        calendar.put(id, Entry::firm(paths, booking.clone()));
        fits && !calendar.overbooks(id, now) && self.keeps_its_terms(context)
    }

    /// Takes in the agents' view, unless one is `absent`, which says nothing about the paths. With prefixes, neither
    /// does a firewall between them.
    fn on_paths_reported(&mut self, reports: &Reports, absent: Option<Name>, now: Time) {
        let reports = reports.current().map(|report| report.filter(|_| absent.is_none()));
        self.observed.absent = absent;
        self.observed.services = reports.map(|report| report.map(|it| it.services.clone()).unwrap_or_default());
        for (side, report) in (0..2).filter_map(|side| Some((side, reports[side]?))) {
            let (bytes, rates) =
                (report.paths.iter().map(|it| it.delivered_bytes), report.paths.iter().map(|it| it.health.rate_bps.0));
            self.task.meter.on_received(side, bytes.fold(0, u64::saturating_add));
            self.on_usage(if report.wants_more { Rate::MAX } else { Rate(rates.fold(0, u64::saturating_add)) }, now);
        }
        let any_up = |report: &Report| report.paths.iter().any(|path| path.health.state == PathState::Up);
        let source = reports[0].filter(|report| self.spec.prefixes.is_none() || self.observed.met || any_up(report));
        self.observed.met = source.is_some();
        let Some(source) = source else { return self.task.allocations.forget_health() };
        self.task.allocations.on_health(source, &mut self.task.lifecycle, now);
        if let Some(destination) = reports[1] {
            self.task.allocations.on_both_directions(source, destination);
        }
    }

    pub(super) fn store(&self) -> format::Task {
        let mut status = format::Status::default();
        self.observed.store_in(&mut status);
        format::Task {
            services: self.services.store(),
            ..self.task.store(format::Kind::Leg(self.spec.store()), status)
        }
    }

    /// `None` if it is another kind of task.
    pub(super) fn restore(mut form: format::Task) -> Option<Self> {
        let services = Stored::restore(std::mem::take(&mut form.services));
        let (task, format::Kind::Leg(spec), mut status) = Task::restore(form) else { return None };
        Some(Self { task, spec: Stored::restore(spec), services, observed: Observed::take_from(&mut status) })
    }
}

impl Reconcile for Leg {
    fn task(&self) -> &Task {
        &self.task
    }

    fn task_mut(&mut self) -> &mut Task {
        &mut self.task
    }

    fn start(&self) -> Time {
        self.spec.start
    }

    fn uses_control_rate(&self) -> bool {
        false
    }

    fn misses_an_agent(&self) -> bool {
        self.observed.absent.is_some()
    }

    fn is_steady(&self) -> bool {
        self.task.is_steady() && self.observed.short_since.is_none() && self.observed.absent.is_none()
    }

    /// Only its tenant or its window ends a reservation, so no report fails it.
    fn on_reports(&mut self, snapshot: &AgentSnapshot, now: Time) {
        let reports = self.task.reports(snapshot);
        if !self.task.is_final() {
            self.task.on_refusals(&reports, now);
            if let Some((destination, _)) = reports.timed(1) {
                self.task.allocations.on_delivery(destination);
            }
            if let Some((side, Stage::Interrupted(reason))) = reports.ending() {
                self.task.pairing.count_interruption(true);
                self.restart(&format!("interrupted at {}: {reason}", self.header().ends()[side].name), now);
            }
        }
        self.task.on_obedience(&reports, false);
    }

    fn follow_agents(&mut self, seen: &mut Observation) {
        let (dscp, now) = (self.spec.dscp.unwrap_or(0), seen.now);
        if !self.task.pairing.is_paired()
            && self.task.pair([StorageNeed::Nothing; 2], seen.agents(), self.spec.start, now).is_err()
        {
            self.observed.absent = self.task.offline_end(seen.agents());
        }
        for side in 0..2 {
            let Some(replaced) = self.task.follow_agent(side, dscp, seen) else { continue };
            match (replaced, self.task.agent_restarted(side)) {
                (true, message) => self.restart(&message, now),
                // Its agents find each other again by themselves, maybe long before the broker hears of it.
                (false, message) => self.task.lifecycle.note(EventKind::Restarted, message, now),
            }
        }
        self.keep_standby(seen.context, now);
        let _ = self.task.steer(dscp, seen.ports);
        if self.task.pairing.is_paired() {
            let away = self.task.pairing.absence(seen.agents(), seen.watching_since, now);
            let absent = (0..2).find(|&side| !away[side].is_zero()).map(|side| self.header().ends()[side].name.clone());
            self.on_paths_reported(&self.task.reports(seen.snapshot), absent, now);
        }
    }

    fn claim(&self, context: &mut PlanContext, now: Time) -> Claim {
        self.claim_with_burst(context, now)
    }

    fn converge(&mut self, targets: Targets, snapshot: &AgentSnapshot, round: &mut Round) {
        let preferences = self.preferences(self.task.allocations.lead(round.settings), round.now);
        self.task.converge(targets, &LeaseTerms { until: Some(self.spec.end + LEASE_OUTLASTS), preferences }, round);
        if self.task.is_final() {
            self.task.drop_grant(snapshot, round.now);
        } else if round.now >= self.spec.start {
            let terms = GrantTerms::new(Work::Live { services: self.services.clone() }, false);
            self.task.renew_grant(GrantTerms { until: Some(self.spec.end), backups: self.backups(), ..terms }, round);
        }
        self.task.allocations.take_calls(&self.task.header, |preference| self.spec.prefixes(preference), round);
    }

    fn restart(&mut self, why: &str, now: Time) {
        self.observed.met = false;
        self.task.next_attempt(why, now);
    }
}

impl Booked for Leg {
    fn is_booked(&self) -> bool {
        !self.task.is_final()
    }

    fn book(&self, context: &mut PlanContext, now: Time) {
        if !self.is_booked() {
            return drop(context.calendar.remove(self.header().id));
        }
        let paths = self.task.safe_demands(&self.traffic().into(), context, now);
        context.calendar.put(self.header().id, Entry::firm(paths, self.task.booking().clone()));
    }

    fn is_sound(&self, context: &mut PlanContext, now: Time) -> bool {
        self.task.booking_fits(&self.traffic().into(), context, now) && self.keeps_its_terms(context)
    }

    fn maintain(&mut self, context: &mut PlanContext, now: Time) {
        self.task.adopt_booking(&context.calendar);
        self.book(context, now);
        if !self.repair(false, context, now) {
            self.set_risk(self.task.guarantee.risk().cloned(), now);
        }
    }

    fn find_booking(&mut self, context: &mut PlanContext, now: Time) -> bool {
        let request = self.request(context, now);
        let placed = context.reserve(&[request], now);
        placed.map(|placements| placements.into_iter().for_each(|placement| self.place(placement))).is_ok()
    }

    /// Moves as much as fits to paths that work.
    fn find_best_effort(&mut self, context: &mut PlanContext, now: Time) -> String {
        let (cause, request) = (self.cause_of_risk(context, now), self.request(context, now));
        let ((from, to), rate) = (request.window, request.rate);
        let placement =
            planner::best_effort(&mut context.calendar, &mut context.route_table, &request, &mut context.rng, now);
        let mut sure = self.sure_part(&request, now);
        // Paths that are only failing keep what cannot move, or others would take it before they are repaired.
        let intact = self.book_as_repaired(context, now) && self.task.booking().least(from, to) >= rate;
        if !intact || placement.booking.bits_after(from) > sure.bits_after(from) {
            let before = self.task.booking().clone();
            sure = placement.booking.clone();
            self.place(placement);
            if intact && !request.protect && !request.by_prefix {
                self.task.guarantee.set_booking(sure.topped_up(&before, rate));
                if !self.book_as_repaired(context, now) {
                    self.task.guarantee.set_booking(sure.clone());
                }
            }
        }
        match sure.least(from, to) {
            left if left >= rate => format!("{cause}; {left} is still guaranteed, but with no protection"),
            Rate::ZERO if sure.bits_after(from) > 0 => format!("{cause}; nothing is guaranteed for part of its window"),
            Rate::ZERO => format!("{cause}; nothing is guaranteed until a path has capacity again"),
            left => format!("{cause}; {left} of {rate} is still guaranteed"),
        }
    }

    /// It adds a risk that no booking can mend: the rate is due, and for a while has not been there.
    fn set_risk(&mut self, risk: Option<String>, now: Time) {
        let due = now >= self.spec.start && !self.task.is_paused();
        let short = due && (!self.is_in_force(now) || self.booked_paths().any(|it| it.down_since.is_some()));
        self.observed.short_since = short.then(|| self.observed.short_since.unwrap_or(now));
        let overdue = self.observed.short_since.is_some_and(|since| now >= since + SHORT_FOR);
        if let Some((kind, message)) = self.task.guarantee.set_risk(risk.or(overdue.then(|| NOT_IN_FORCE.into())), true)
        {
            self.task.lifecycle.note(kind, message, now);
        }
    }
}
