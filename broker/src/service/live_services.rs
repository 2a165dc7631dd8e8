//! Adding, showing and closing a reservation's forwards, shares and routes.

use std::net::SocketAddr;

use chrono::Utc;
use ipnet::IpNet;
use serde::Serialize;
use spanlease_api_types::{
    reservation::MAX_PREFIXES,
    service::{NewForward, NewRoute, NewShare, S3Access, Service, Socket},
    task::{Task as View, TaskKind},
};
use spanlease_control::{BrokerState, Record, Reservation, ServiceTerms};
use spanlease_model::{
    EndpointRef, Name, Secret,
    allow_net::check_allowed,
    gateway::Hello,
    problem::{Code, Failure},
    share_key,
};
use spanlease_planner::new_id;
use spanlease_protocol::grant::{ServiceSpec, Side};
use spanlease_store::Store;
use uuid::Uuid;

use super::{
    fields::{self, Checked},
    idempotency::IdempotencyKey,
    tasks::{self, amend, view},
};
use crate::{
    Account, Error, Result,
    auth::KeyCache,
    error::missing,
    plan::{Plan, find_record},
};

/// A request for a service of any kind.
#[derive(Clone, Debug, Serialize)]
pub enum NewService {
    Forward(NewForward),
    Share(NewShare),
    Route(NewRoute),
}

fn check_socket(field: &str, socket: &Socket, listens: bool) -> Checked<()> {
    let (address, ip) = (socket.address, socket.address.ip());
    let scoped = matches!(address, SocketAddr::V6(address) if address.scope_id() != 0);
    let cause = if address.port() == 0 {
        "a port lies between 1 and 65535".into()
    } else if ip != ip.to_canonical() {
        format!("write {ip} as {}", ip.to_canonical())
    } else if ip.is_multicast() || scoped || (ip.is_unspecified() && !listens) {
        format!("{address} is not one host's address")
    } else {
        return Ok(());
    };
    Err(Failure::invalid(format!("{field}.address"), cause))
}

fn check_clients(nets: &[IpNet]) -> Checked<()> {
    let cause = match nets.iter().find(|net| net.trunc() != **net) {
        _ if nets.len() > MAX_PREFIXES => format!("a forward names at most {MAX_PREFIXES} prefixes"),
        Some(net) => format!("{net} has host bits set; write {}", net.trunc()),
        None => return Ok(()),
    };
    Err(Failure::invalid("allow_from", cause))
}

fn check_pair(reservation: &Reservation, ends: [(&str, &EndpointRef); 2]) -> Checked<()> {
    for (field, end) in ends {
        let own = end.tenant.as_ref().is_none_or(|tenant| *tenant == reservation.tenant().name);
        if !own || !reservation.endpoints().contains(&end.name) {
            return Err(Failure::invalid(field, format!("{end} is not among the reservation's endpoints")));
        }
    }
    let [a, b] = ends.map(|(_, end)| &end.name);
    reservation.grant_between(a, b).map(drop).map_err(|cause| Failure::invalid(ends[1].0, cause))
}

fn check_route(reservation: &Reservation, route: &NewRoute) -> Checked<()> {
    let refused = |cause: String| Err(Failure::invalid("nets", cause));
    if route.nets.len() < 2 {
        return refused("a route needs the prefixes of two or more endpoints".into());
    }
    let named = |name: &Name| EndpointRef { tenant: None, name: name.clone() };
    for (index, (name, nets)) in route.nets.iter().enumerate() {
        if !(1..=MAX_PREFIXES).contains(&nets.len()) {
            return refused(format!("each endpoint has 1 to {MAX_PREFIXES} prefixes, and {name} has {}", nets.len()));
        }
        for other in route.nets.keys().take(index) {
            check_pair(reservation, [("nets", &named(other)), ("nets", &named(name))])?;
        }
    }
    let special = |net: &&IpNet| net.addr().is_loopback() || net.addr().is_multicast() || net.addr().is_unspecified();
    match route.nets.values().flatten().find(special) {
        Some(net) => refused(format!("{net} is not a prefix of hosts behind a gateway")),
        None => fields::prefixes("nets", &route.nets),
    }
}

/// Refuses a service that the agent would. The agent decides, but this answer is quicker and books nothing.
fn check_service(spec: &ServiceSpec, side: Side, hello: &Hello) -> Checked<()> {
    let allowed = |wanted: IpNet| check_allowed(&hello.allowed_nets, wanted);
    match spec {
        ServiceSpec::Forward { listener, listen, .. } | ServiceSpec::Share { listener, listen, .. }
            if *listener == side =>
        {
            allowed(listen.ip().into())
        }
        ServiceSpec::Forward { to, .. } => allowed(to.ip().into()),
        ServiceSpec::Share { .. } if !hello.has_root => {
            Err(Failure::new(Code::Forbidden, "the agent runs without --root"))
        }
        ServiceSpec::Route { nets } => {
            nets[usize::from(side == Side::Destination)].iter().copied().try_for_each(allowed)?;
            hello.cannot_route.as_ref().map_or(Ok(()), |lack| Err(Failure::new(Code::Forbidden, lack)))
        }
        ServiceSpec::Share { .. } | ServiceSpec::Unknown => Ok(()),
    }
}

fn shown(task: View, id: Uuid) -> Result<Service> {
    let View::Reservation(reservation) = task else { return Err(missing("reservation", task.id())) };
    reservation.services.into_iter().find(|it| it.id == id).ok_or_else(|| missing("forward, share or route", id))
}

pub struct LiveServices<'a> {
    pub(crate) store: &'a Store,
    pub(crate) keys: &'a KeyCache,
    pub(crate) plan: &'a Plan,
}

impl LiveServices<'_> {
    fn terms(reservation: &Reservation, token: &Secret, request: NewService) -> Checked<ServiceTerms> {
        Ok(match request {
            NewService::Forward(forward) => {
                let NewForward { listen, to, allow_from } = &forward;
                check_socket("listen", listen, true)
                    .and(check_socket("to", to, false))
                    .and(check_clients(allow_from))?;
                check_pair(reservation, [("listen.endpoint", &listen.endpoint), ("to.endpoint", &to.endpoint)])?;
                ServiceTerms::Forward(forward)
            }
            NewService::Share(share) => {
                let NewShare { source, listen, .. } = &share;
                check_socket("listen", listen, true)?;
                check_pair(
                    reservation,
                    [("source.endpoint", &source.endpoint), ("listen.endpoint", &listen.endpoint)],
                )?;
                ServiceTerms::Share {
                    token_digest: Some(token.digest()),
                    masked_token: Some(share_key::mask(token)),
                    share,
                }
            }
            NewService::Route(route) => {
                check_route(reservation, &route)?;
                ServiceTerms::Route(route)
            }
        })
    }

    /// The service starts as pending. Only this answer has a share's token.
    pub async fn create(
        &self,
        account: Account,
        key: IdempotencyKey,
        owner: Uuid,
        request: NewService,
    ) -> Result<Service> {
        let mut transaction = self.store.begin().await?;
        let earlier = key.claim(&mut transaction, account, &("service", owner, &request)).await?;
        let id = earlier.unwrap_or_else(|| new_id(Utc::now(), &mut rand::rng()));
        key.remember(&mut transaction, account, &id).await?;
        let mut planning = self.plan.begin_within(transaction).await?;
        let stored = find_record(&mut planning.transaction, account, owner).await?;
        let mut task = view(stored.as_ref(), account, Some(TaskKind::Reservation), owner)?;
        let ring = self.keys.current(&mut planning.transaction).await?;
        let mut token = Some(ring.newest().share_token(id));
        if earlier.is_none() {
            let ends = Vec::from_iter(planning.state.endpoints_of(&[owner]));
            let (agents, now) = (planning.agents(&ends).await?, Utc::now());
            let (Some(Record::Reservation(reservation)), false) =
                (planning.state.record(owner), task.state().is_final())
            else {
                return Err(Error::new(
                    Code::WrongState,
                    format!("reservation {owner} has already ended: {}", task.state()),
                ));
            };
            let terms = Self::terms(reservation, &ring.newest().share_token(id), request)?;
            reservation.check_agents(&terms, &agents, check_service, now)?;
            planning.state.add_service(owner, id, terms, account == Account::Operator, now)?;
            task = view(planning.state.record(owner), account, None, owner)?;
            planning.commit().await?;
        } else if let Some(Record::Reservation(reservation)) = stored {
            // The key may have been rotated since.
            token = ring.iter().map(|key| key.share_token(id)).find(|token| reservation.is_opened_by(token));
        }
        let service = shown(task, id)?;
        let token = token.filter(|_| service.requires_token);
        let s3 = token.as_ref().map(|token| S3Access {
            bucket: share_key::BUCKET.into(),
            region: share_key::REGION.into(),
            access_key_id: share_key::access_key_id(token),
        });
        Ok(Service { token, s3, ..service })
    }

    pub async fn get(&self, account: Account, owner: Uuid, id: Uuid) -> Result<Service> {
        let record = tasks::find(self.store, account, owner).await?;
        shown(view(record.as_ref(), account, Some(TaskKind::Reservation), owner)?, id)
    }

    /// Closing one that has ended changes nothing, and shows how it ended.
    pub async fn close(&self, account: Account, owner: Uuid, id: Uuid) -> Result<Service> {
        let close = |state: &mut BrokerState, now| {
            state.close_service(owner, id, now);
            Ok(())
        };
        match amend(self.plan, account, (TaskKind::Reservation, owner), close).await {
            Err(Error::Refused(Failure { code: Code::WrongState, .. })) => self.get(account, owner, id).await,
            amended => shown(amended?, id),
        }
    }
}
