//! A reservation's forwards, shares and routes: each pair's part in them, and the state that follows from its
//! reports.

use chrono::TimeDelta;
use spanlease_api_types::{
    event::EventKind,
    service::{self as api, MAX_SERVICES, NewForward, NewRoute, NewShare, ServiceKind, ServiceState},
    transfer::Place,
};
use spanlease_model::{
    Name, Secret, Time,
    problem::{Code, Failure},
};
use spanlease_protocol::grant::{ServiceGrant, ServiceSpec, Side, has_tls, share_without_token};
use uuid::Uuid;

use super::leg::Leg;
use crate::{
    lifecycle::{Lifecycle, timestamp},
    stored::{Stored, format, stored_enum, stored_struct},
};

/// The warning comes this long before the end, or in the last quarter of a short window.
const WARNING: TimeDelta = TimeDelta::minutes(5);

pub(super) fn warning_at(start: Time, end: Time) -> Time {
    end - WARNING.min((end - start) / 4)
}

#[derive(Clone, Debug, PartialEq)]
pub enum ServiceTerms {
    Forward(NewForward),
    Share { share: NewShare, token_digest: Option<String>, masked_token: Option<String> },
    Route(NewRoute),
}

#[derive(Clone, Debug, PartialEq)]
struct Service {
    id: Uuid,
    created_at: Time,
    by_operator: bool,
    terms: ServiceTerms,
    state: ServiceState,
    /// From then on, an agent's error is something to wait out.
    has_worked: bool,
    connections: u32,
    notice: Option<String>,
    /// The latest that a share's agent has reported.
    certificate: Option<String>,
    error: Option<Failure>,
}

/// An open service is granted on each leg that it concerns, and one that has ended on none.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Services {
    list: Vec<Service>,
    /// The end that their users have been warned of.
    warned_of: Option<Time>,
}

stored_enum!(ServiceTerms as ServiceTerms { Forward(forward), Share { share, token_digest, masked_token }, Route(route) });
stored_struct! { Service as Service {
    id, created_at, by_operator, terms, state, has_worked, connections, notice, certificate, error
}}

impl ServiceTerms {
    /// `None` if this pair has no part in it.
    pub(super) fn spec_for(&self, leg: &Leg) -> Option<ServiceSpec> {
        let ends = leg.header().ends().map(|end| &end.name);
        let listener = |listens: &Name, other: &Name| {
            [(Side::Source, [listens, other]), (Side::Destination, [other, listens])]
                .into_iter()
                .find(|(_, pair)| *pair == ends)
                .map(|(side, _)| side)
        };
        Some(match self {
            Self::Forward(NewForward { listen, to, allow_from }) => ServiceSpec::Forward {
                listener: listener(&listen.endpoint.name, &to.endpoint.name)?,
                listen: listen.address,
                to: to.address,
                allow_from: allow_from.clone(),
            },
            Self::Share { share: NewShare { source, listen, tls, links, .. }, token_digest, masked_token } => {
                ServiceSpec::Share {
                    links: *links,
                    listener: listener(&listen.endpoint.name, &source.endpoint.name)?,
                    listen: listen.address,
                    path: source.path.clone(),
                    token_digest: token_digest.clone(),
                    masked_token: masked_token.clone(),
                    tls: *tls,
                }
            }
            Self::Route(NewRoute { nets }) => {
                ServiceSpec::Route { nets: [nets.get(ends[0])?.clone(), nets.get(ends[1])?.clone()] }
            }
        })
    }

    fn kind(&self) -> ServiceKind {
        match self {
            Self::Forward(_) => ServiceKind::Forward,
            Self::Share { .. } => ServiceKind::Share,
            Self::Route(_) => ServiceKind::Route,
        }
    }
}

impl Service {
    /// Operators see events too, so this holds no path.
    fn label(&self) -> String {
        format!("{} {}", self.terms.kind(), self.id)
    }

    fn view(&self, reservation_id: Uuid, for_operator: bool) -> api::Service {
        let named = !for_operator || self.by_operator;
        let error = self.error.clone();
        let mut view = api::Service {
            id: self.id,
            reservation_id,
            kind: self.terms.kind(),
            state: self.state,
            created_at: self.created_at,
            listen: None,
            to: None,
            allow_from: Vec::new(),
            source: None,
            url: None,
            certificate: self.certificate.clone(),
            nets: Default::default(),
            requires_token: false,
            token: None,
            s3: None,
            connections: self.connections,
            notice: error
                .as_ref()
                .filter(|_| !self.state.is_final())
                .map(|it| it.detail.clone())
                .or(self.notice.clone()),
            error: error.filter(|_| self.state == ServiceState::Failed),
        };
        match self.terms.clone() {
            ServiceTerms::Forward(NewForward { listen, to, allow_from }) => {
                (view.listen, view.to, view.allow_from) = (Some(listen), Some(to), allow_from);
            }
            ServiceTerms::Share { share: NewShare { source, listen, tls, .. }, token_digest, .. } => {
                let scheme = if has_tls(listen.address, tls) { "https" } else { "http" };
                view.url = Some(format!("{scheme}://{}/", listen.address));
                view.source =
                    Some(Place { tenant: None, endpoint: source.endpoint.name, path: named.then_some(source.path) });
                (view.listen, view.requires_token) = (Some(listen), token_digest.is_some());
            }
            ServiceTerms::Route(NewRoute { nets }) => view.nets = nets,
        }
        view
    }

    /// Takes in what the agents say, and returns the state that follows.
    fn observe(&mut self, legs: &[Leg], now: Time) -> ServiceState {
        let (mut hold_up, mut trouble) = (None, None);
        (self.connections, self.error) = (0, None);
        if matches!(self.terms, ServiceTerms::Share { token_digest: None, .. }) {
            self.error = Some(share_without_token());
            return ServiceState::Failed;
        }
        let id = self.id;
        for (leg, reports) in legs.iter().filter_map(|leg| Some((leg, leg.service_reports(id)?))) {
            hold_up = hold_up.or_else(|| leg.hold_up(now));
            for (end, report) in leg.header().ends().map(|end| &end.name).into_iter().zip(reports) {
                let Some(report) = report else {
                    hold_up.get_or_insert_with(|| format!("the agent of {end} has yet to start it"));
                    continue;
                };
                let at = |detail: &String| format!("at {end}, {detail}");
                self.connections = self.connections.saturating_add(report.connections);
                self.error =
                    self.error.take().or(report.error.as_ref().map(|it| Failure::new(it.code, at(&it.detail))));
                trouble = trouble.or(report.trouble.as_ref().map(at));
                // The other end's agent could otherwise choose whom the clients trust.
                if matches!(&self.terms, ServiceTerms::Share { share, .. } if share.listen.endpoint.name == *end) {
                    self.certificate = report.certificate.clone().or(self.certificate.take());
                }
            }
        }
        let state = match (&self.error, &hold_up) {
            (Some(_), _) if !self.has_worked => ServiceState::Failed,
            (None, None) => ServiceState::Active,
            _ => ServiceState::Pending,
        };
        self.has_worked |= state == ServiceState::Active;
        self.notice = hold_up.or(trouble);
        state
    }

    /// The one place where its state changes. A final state stays.
    fn enter(
        &mut self,
        state: ServiceState,
        why: Option<&str>,
        legs: &mut [Leg],
        lifecycle: &mut Lifecycle,
        now: Time,
    ) {
        if self.state.is_final() || std::mem::replace(&mut self.state, state) == state {
            return;
        }
        if state.is_final() {
            (self.connections, self.notice) = (0, None);
            legs.iter_mut().for_each(|leg| leg.remove_service(self.id));
        }
        let cause = self.error.clone().map(|error| error.detail).or(self.notice.clone());
        let cause = why.map(String::from).or(cause.filter(|_| state != ServiceState::Active));
        let cause = cause.map(|cause| format!(": {cause}")).unwrap_or_default();
        lifecycle.note(EventKind::ServiceChanged, format!("{} is {state}{cause}", self.label()), now);
    }
}

impl Services {
    pub(super) fn views(&self, reservation: Uuid, for_operator: bool) -> Vec<api::Service> {
        self.list.iter().map(|service| service.view(reservation, for_operator)).collect()
    }

    /// Whether it is the token of one of the shares.
    pub(super) fn have_token(&self, token: &Secret) -> bool {
        let digest = Some(token.digest());
        self.list
            .iter()
            .any(|it| matches!(&it.terms, ServiceTerms::Share { token_digest, .. } if *token_digest == digest))
    }

    fn open_count(&self) -> usize {
        self.list.iter().filter(|service| !service.state.is_final()).count()
    }

    pub(super) fn add(
        &mut self,
        (id, terms, by_operator): (Uuid, ServiceTerms, bool),
        legs: &mut [Leg],
        lifecycle: &mut Lifecycle,
        now: Time,
    ) -> Result<(), Failure> {
        if self.open_count() >= MAX_SERVICES {
            let detail = format!("a reservation has at most {MAX_SERVICES} open forwards, shares and routes");
            return Err(Failure::new(Code::LimitReached, detail));
        }
        if let Some(oldest) = self.list.iter().position(|it| it.state.is_final() && self.list.len() >= 2 * MAX_SERVICES)
        {
            self.list.remove(oldest);
        }
        for leg in legs.iter_mut() {
            if let Some(terms) = terms.spec_for(leg) {
                leg.add_service(ServiceGrant { service: id, terms });
            }
        }
        let (state, (has_worked, connections, notice, certificate, error)) =
            (ServiceState::Pending, Default::default());
        let mut service = Service {
            id,
            created_at: now,
            by_operator,
            terms,
            state,
            has_worked,
            connections,
            notice,
            certificate,
            error,
        };
        service.observe(legs, now);
        lifecycle.note(EventKind::ServiceChanged, format!("{} is added", service.label()), now);
        self.list.push(service);
        Ok(())
    }

    pub(super) fn close(&mut self, id: Uuid, legs: &mut [Leg], lifecycle: &mut Lifecycle, now: Time) {
        if let Some(service) = self.list.iter_mut().find(|service| service.id == id) {
            service.enter(ServiceState::Closed, Some("on request"), legs, lifecycle, now);
        }
    }

    /// Takes in what the legs' agents say, and warns as the reservation's window draws to its end.
    pub(super) fn follow(
        &mut self,
        (start, end): (Time, Time),
        legs: &mut [Leg],
        lifecycle: &mut Lifecycle,
        now: Time,
    ) {
        for service in self.list.iter_mut().filter(|service| !service.state.is_final()) {
            let state = service.observe(legs, now);
            service.enter(state, None, legs, lifecycle, now);
        }
        if now >= warning_at(start, end) && !lifecycle.is_final() {
            self.warn_of_end(end, lifecycle, now);
        }
    }

    /// An early end has no notice period, but is announced all the same if it closes something.
    pub(super) fn close_all(&mut self, end: Time, legs: &mut [Leg], lifecycle: &mut Lifecycle, now: Time) {
        if self.open_count() > 0 {
            self.warn_of_end(end.min(now), lifecycle, now);
        }
        for service in &mut self.list {
            service.enter(ServiceState::Closed, Some("its reservation has ended"), legs, lifecycle, now);
        }
    }

    fn warn_of_end(&mut self, end: Time, lifecycle: &mut Lifecycle, now: Time) {
        if self.warned_of.replace(end) != Some(end) {
            let resets = if self.open_count() > 0 {
                ", which resets the connections of its forwards, shares and routes"
            } else {
                ""
            };
            lifecycle.note(EventKind::EndingSoon, format!("it ends at {}{resets}", timestamp(end)), now);
        }
    }

    pub(super) fn store(&self) -> (Vec<format::Service>, Option<Time>) {
        (self.list.store(), self.warned_of)
    }

    pub(super) fn restore(list: Vec<format::Service>, warned_of: Option<Time>) -> Self {
        Self { list: Stored::restore(list), warned_of }
    }
}
