//! A reservation's forwards, shares and routes: each pair's duties in them, and the state that follows from its reports.

use chrono::TimeDelta;
use serde::{Deserialize, Serialize};
use spanlease_api_types::{
    event::EventKind,
    service::{self as api, MAX_SERVICES, NewForward, NewRoute, NewShare, ServiceKind, ServiceState},
    transfer::Place,
};
use spanlease_model::{
    Name, Secret, Time,
    problem::{Code, Failure},
};
use spanlease_protocol::grant::{Duty, DutyTerms, Side, has_tls, share_without_token};
use uuid::Uuid;

use super::Reservation;
use crate::task::{Task, timestamp};

/// The warning comes this long before the end, or in the last quarter of a short window.
const WARNING: TimeDelta = TimeDelta::minutes(5);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ServiceTerms {
    Forward(NewForward),
    Share { share: NewShare, token_digest: Option<String> },
    Route(NewRoute),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Service {
    pub id: Uuid,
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

impl ServiceTerms {
    /// `None` if this pair has no part in it.
    pub fn duty(&self, leg: &Task) -> Option<DutyTerms> {
        let ends = [&leg.source.name, &leg.destination.name];
        let listener = |listens: &Name, other: &Name| {
            [(Side::Source, [listens, other]), (Side::Destination, [other, listens])]
                .into_iter()
                .find(|(_, pair)| *pair == ends)
                .map(|(side, _)| side)
        };
        Some(match self {
            Self::Forward(NewForward { listen, to, allow_from }) => DutyTerms::Forward {
                listener: listener(&listen.endpoint.name, &to.endpoint.name)?,
                listen: listen.address,
                to: to.address,
                allow_from: allow_from.clone(),
            },
            Self::Share { share: NewShare { source, listen, tls, .. }, token_digest } => DutyTerms::Share {
                listener: listener(&listen.endpoint.name, &source.endpoint.name)?,
                listen: listen.address,
                path: source.path.clone(),
                token_digest: token_digest.clone(),
                tls: *tls,
            },
            Self::Route(NewRoute { nets }) => {
                DutyTerms::Route { nets: [nets.get(ends[0])?.clone(), nets.get(ends[1])?.clone()] }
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

    pub(super) fn view(&self, reservation_id: Uuid, for_operator: bool) -> api::Service {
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
            ServiceTerms::Share { share: NewShare { source, listen, tls, .. }, token_digest } => {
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
    fn observe(&mut self, legs: &[Task], now: Time) -> ServiceState {
        let (mut hold_up, mut trouble) = (None, None);
        (self.connections, self.error) = (0, None);
        if matches!(self.terms, ServiceTerms::Share { token_digest: None, .. }) {
            self.error = Some(share_without_token());
            return ServiceState::Failed;
        }
        for leg in legs.iter().filter(|leg| leg.duties.iter().any(|duty| duty.service == self.id)) {
            hold_up = hold_up.or_else(|| leg.hold_up(now));
            for (end, reports) in [&leg.source.name, &leg.destination.name].into_iter().zip(&leg.status.duties) {
                let Some(report) = reports.iter().find(|report| report.service == self.id) else {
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
}

impl Reservation {
    /// Whether it is the token of one of its shares.
    pub fn is_opened_by(&self, token: &Secret) -> bool {
        let digest = Some(token.digest());
        self.services
            .iter()
            .any(|it| matches!(&it.terms, ServiceTerms::Share { token_digest, .. } if *token_digest == digest))
    }

    fn open_services(&self) -> impl Iterator<Item = &Service> {
        self.services.iter().filter(|service| !service.state.is_final())
    }

    pub fn add_service(&mut self, id: Uuid, terms: ServiceTerms, by_operator: bool, now: Time) -> Result<(), Failure> {
        if self.open_services().count() >= MAX_SERVICES {
            let detail = format!("a reservation has at most {MAX_SERVICES} open forwards, shares and routes");
            return Err(Failure::new(Code::LimitReached, detail));
        }
        if let Some(oldest) =
            self.services.iter().position(|it| it.state.is_final() && self.services.len() >= 2 * MAX_SERVICES)
        {
            self.services.remove(oldest);
        }
        for leg in &mut self.legs {
            let duty = terms.duty(leg).map(|terms| Duty { service: id, terms });
            leg.duties.extend(duty);
        }
        let state = ServiceState::Pending;
        let mut service = Service {
            id,
            created_at: now,
            by_operator,
            terms,
            state,
            has_worked: false,
            connections: 0,
            notice: None,
            certificate: None,
            error: None,
        };
        service.observe(&self.legs, now);
        self.note(EventKind::ServiceChanged, format!("{} is added", service.label()), now);
        self.services.push(service);
        Ok(())
    }

    /// The one place where a service's state changes. A final state stays.
    fn move_service(&mut self, index: usize, state: ServiceState, why: Option<&str>, now: Time) {
        let service = &mut self.services[index];
        if service.state.is_final() || std::mem::replace(&mut service.state, state) == state {
            return;
        }
        if state.is_final() {
            (service.connections, service.notice) = (0, None);
            self.legs.iter_mut().for_each(|leg| leg.duties.retain(|duty| duty.service != service.id));
        }
        let cause = service.error.clone().map(|error| error.detail).or(service.notice.clone());
        let cause = why.map(String::from).or(cause.filter(|_| state != ServiceState::Active));
        let message =
            format!("{} is {state}{}", service.label(), cause.map(|cause| format!(": {cause}")).unwrap_or_default());
        self.note(EventKind::ServiceChanged, message, now);
    }

    pub fn close_service(&mut self, id: Uuid, now: Time) {
        if let Some(index) = self.services.iter().position(|service| service.id == id) {
            self.move_service(index, ServiceState::Closed, Some("on request"), now);
        }
    }

    pub(super) fn follow_services(&mut self, now: Time) {
        for index in 0..self.services.len() {
            if !self.services[index].state.is_final() {
                let state = self.services[index].observe(&self.legs, now);
                self.move_service(index, state, None, now);
            }
        }
        let end = self.terms.end;
        if now >= end - WARNING.min((end - self.terms.start) / 4) {
            self.warn_of_end(end, now);
        }
    }

    fn warn_of_end(&mut self, end: Time, now: Time) {
        if self.open_services().next().is_some() && self.warned_of.replace(end) != Some(end) {
            let message = format!(
                "it ends at {}, which resets the connections of its forwards, shares and routes",
                timestamp(end)
            );
            self.note(EventKind::EndingSoon, message, now);
        }
    }

    /// An early end has no notice period, but is announced all the same.
    pub(super) fn end_services(&mut self, now: Time) {
        self.warn_of_end(self.terms.end.min(now), now);
        for index in 0..self.services.len() {
            self.move_service(index, ServiceState::Closed, Some("its reservation has ended"), now);
        }
    }
}
