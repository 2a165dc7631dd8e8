//! What users can ask for: new records, and changes to those that have not ended.
//!
//! A request about a record that is not there, or is of another kind, changes nothing. After an error, the transaction
//! must be rolled back.

use spanlease_api_types::{quote::Offer, reservation::NewReservation, sharing::Permission};
use spanlease_model::{
    Rate, RootedPath, Time,
    problem::{Code, Failure},
    refusal::Refusal,
};
use uuid::Uuid;

use super::{BrokerState, tree_locks};
use crate::{
    agents::AgentState,
    checkup::Checkup,
    header::{End, Header, Renaming, TenantRef},
    lifecycle::Action,
    record::Record,
    reservation::{LegSpec, Reservation, ServiceTerms},
    task::Reconcile,
    transfer::{Transfer, TransferSpec, TreeAccess},
};

impl BrokerState {
    /// Refuses a tenant that has too many unfinished tasks.
    pub(super) fn check_count(&self, tenant: Uuid) -> Result<(), Failure> {
        let most = self.context.settings.terms(tenant).max_tasks;
        if self.records.count(tenant) < most {
            return Ok(());
        }
        Err(Failure::new(Code::LimitReached, format!("this tenant may have at most {most} unfinished tasks")))
    }

    /// One that states its volume, or has no path, is admitted or refused here. One that has to wait for another is
    /// promised nothing yet. With `agents`, it must find its two among them now.
    pub fn submit_transfer(
        &mut self,
        header: Header,
        spec: TransferSpec,
        agents: Option<&[AgentState]>,
        now: Time,
    ) -> Result<(), Failure> {
        let (id, mut transfer) = (header.id, Transfer::new(header, spec, &mut self.context.rng));
        self.check_count(transfer.header().tenant.id)?;
        transfer.task_mut().note_submission(now);
        if transfer.choose_trees(agents, &mut self.context, now) {
            return self.submit_branches(transfer, agents, now);
        }
        match tree_locks::check_overlap(&self.records, &transfer, now) {
            Err(refusal) => transfer.refuse(refusal, now),
            Ok(()) if transfer.has_own_paths() => self.find_paths(&mut transfer, agents, now)?,
            Ok(()) => agents.map_or(Ok(()), |agents| transfer.find_agents(agents, &mut self.context.rng, now))?,
        }
        self.records.add(Record::Transfer(transfer.into()));
        let room = self.claim_tenure(id);
        let queue = self.records.transfer(id).and_then(|it| tree_locks::first_in_queue(&self.records, it, now));
        match (self.records.edit_transfer(id).filter(|it| !it.is_final()), room, queue) {
            (Some(transfer), Err(refusal), _) => transfer.refuse(refusal, now),
            (Some(transfer), ..) if !transfer.has_own_paths() => self.follow_reservation(id, now),
            (Some(transfer), Ok(()), Some(overlap)) => transfer.decide_queued(&overlap, &mut self.context, now),
            (Some(transfer), Ok(()), None) => transfer.decide(&mut self.context, now),
            (None, ..) => {}
        }
        Ok(())
    }

    fn find_paths(&mut self, transfer: &mut Transfer, agents: Option<&[AgentState]>, now: Time) -> Result<(), Failure> {
        transfer.task_mut().follow_topology(&mut self.context, now);
        let Some(agents) = agents else { return Ok(()) };
        transfer.find_agents(agents, &mut self.context.rng, now)?;
        transfer.task_mut().steer(0, &mut self.ports)
    }

    /// Books a record's room at its agents, if they have it.
    pub(super) fn claim_tenure(&mut self, id: Uuid) -> Result<(), Refusal> {
        let Some(record) = self.records.get(id) else { return Ok(()) };
        self.tenures.check(record, &self.context)?;
        self.tenures.put(record, &self.context);
        Ok(())
    }

    /// What such a transfer would be answered. Nothing is booked.
    pub fn quote(&mut self, header: Header, spec: TransferSpec, now: Time) -> Offer {
        let mut transfer = Transfer::new(header, TransferSpec { dry_run: true, ..spec }, &mut self.context.rng);
        if !transfer.choose_trees(None, &mut self.context, now) {
            transfer.follow_topology(&mut self.context, now);
        }
        match self.tenures.check(&Record::Transfer(transfer.clone().into()), &self.context) {
            Ok(()) => transfer.decide(&mut self.context, now),
            Err(refusal) => transfer.refuse(refusal, now),
        }
        transfer.into_offer()
    }

    /// `max_rate` is `Some(None)` to lift the limit.
    pub fn amend_transfer(
        &mut self,
        id: Uuid,
        deadline: Option<Time>,
        max_rate: Option<Option<Rate>>,
        now: Time,
    ) -> Result<(), Failure> {
        self.records.edit_transfer(id).map_or(Ok(()), |it| it.amend(deadline, max_rate, &mut self.context, now))?;
        self.follow_branches(&[id], now);
        for moved in self.with_relatives(vec![id]).into_iter().filter(|_| deadline.is_some()) {
            let transfer = self.records.transfer(moved).filter(|it| !it.is_final());
            transfer.map_or(Ok(()), |transfer| tree_locks::check_overlap(&self.records, transfer, now))?;
            self.claim_tenure(moved)?;
        }
        Ok(())
    }

    pub fn submit_checkup(&mut self, header: Header, agents: &[AgentState], now: Time) -> Result<(), Failure> {
        self.check_count(header.tenant.id)?;
        let mut checkup = Checkup::submit(header, agents, &mut self.context, now)?;
        checkup.task_mut().steer(0, &mut self.ports)?;
        let id = checkup.task().header().id;
        self.records.add(Record::Checkup(checkup.into()));
        Ok(self.claim_tenure(id)?)
    }

    /// By when the controllers and carriers can have put a rate in force between these pairs.
    pub fn soonest_start(&mut self, pairs: &[[End; 2]], rate: Rate, now: Time) -> Time {
        let routes: Vec<_> = pairs.iter().map(|[a, b]| self.context.route_table.routes(&a.site, &b.site)).collect();
        let lead = self.context.settings.lead(routes.iter().flat_map(|routes| routes.iter()));
        self.circuits_ready_at(pairs, rate).map_or(now, |ready_at| ready_at.max(now)) + lead
    }

    /// It is added whether it is admitted or refused.
    pub fn submit_reservation(
        &mut self,
        (id, tenant): (Uuid, TenantRef),
        request: &NewReservation,
        terms: LegSpec,
        pairs: Vec<[End; 2]>,
        now: Time,
    ) -> Result<(), Failure> {
        self.check_count(tenant.id)?;
        let mut reservation = Reservation::new((id, tenant), request, terms, pairs, &mut self.context.rng, now);
        reservation.decide(&mut self.context, now);
        self.records.add(Record::Reservation(reservation.into()));
        if let (Err(refusal), Some(reservation)) = (self.claim_room_for_legs(id), self.records.edit_reservation(id)) {
            reservation.refuse(refusal, now);
        }
        self.check_prefixes(id)
    }

    pub fn amend_reservation(&mut self, id: Uuid, terms: LegSpec, now: Time) -> Result<(), Failure> {
        self.records.edit_reservation(id).map_or(Ok(()), |it| it.amend(terms, &mut self.context, now))?;
        self.claim_room_for_legs(id)?;
        self.check_prefixes(id)
    }

    pub fn renew_reservation(&mut self, id: Uuid, now: Time) -> Result<(), Failure> {
        self.records.edit_reservation(id).map_or(Ok(()), |it| it.renew(now))
    }

    pub fn on_no_room_to_extend(&mut self, id: Uuid, now: Time) {
        self.records.edit_reservation(id).into_iter().for_each(|it| it.on_no_room_to_extend(now));
    }

    /// A reservation with prefixes works without its agents, and so is never refused for them.
    fn claim_room_for_legs(&mut self, id: Uuid) -> Result<(), Refusal> {
        self.claim_tenure(id)
            .or_else(|refusal| self.records.reservation(id).filter(|it| it.has_prefixes()).map(drop).ok_or(refusal))
    }

    /// Refuses a reservation if a controller could not tell its packets from another's.
    fn check_prefixes(&self, id: Uuid) -> Result<(), Failure> {
        let Some(own) = self.records.reservation(id).filter(|it| it.has_prefixes()) else { return Ok(()) };
        let open = self.records.iter().filter_map(Record::as_reservation).filter(|it| !it.state().is_final());
        let mut others = open.filter(|it| it.id() != id && it.tenant().id == own.tenant().id);
        let Some(other) = others.find(|other| own.collides_with(other)).map(Reservation::id) else { return Ok(()) };
        let cause = format!("reservation {other} serves some of the same packets at that time");
        Err(Failure::invalid("prefixes", format!("{cause}; use other prefixes or another DSCP")))
    }

    pub fn add_service(
        &mut self,
        reservation: Uuid,
        id: Uuid,
        terms: ServiceTerms,
        by_operator: bool,
        now: Time,
    ) -> Result<(), Failure> {
        self.records.edit_reservation(reservation).map_or(Ok(()), |it| it.add_service(id, terms, by_operator, now))
    }

    pub fn close_service(&mut self, reservation: Uuid, id: Uuid, now: Time) {
        if let Some(reservation) = self.records.edit_reservation(reservation) {
            reservation.close_service(id, now);
        }
    }

    /// The oldest unfinished copy that a reservation carries.
    fn oldest_copy_on(&self, reservation: Uuid) -> Option<Uuid> {
        let is_on = |it: &&Transfer| it.spec().on_reservation.is_some_and(|on| on.reservation == reservation);
        let mut carried = self.records.iter().filter_map(Record::as_transfer).filter(is_on);
        carried.find(|it| !it.is_final() && !it.spec().dry_run).map(|it| it.header().id)
    }

    /// A release that is not forced lets the reservation's copies finish first.
    pub fn act(&mut self, id: Uuid, action: Action, who: &str, now: Time) {
        let copy = (action == Action::Release).then(|| self.oldest_copy_on(id)).flatten();
        match (self.records.edit(id), copy) {
            (Some(Record::Reservation(reservation)), Some(copy)) => reservation.release_after(copy, who, now),
            (Some(record), _) => record.act(action, who, now),
            (None, _) => {}
        }
        self.branches_of(id).into_iter().for_each(|branch| self.act(branch, action, who, now));
        self.follow_branches(&[id], now);
    }

    /// Holds a guest's transfer or schedule to what its inbox now allows. `None` is an inbox that has been removed.
    pub fn follow_inbox(&mut self, (id, endpoint): (Uuid, Uuid), allowed: Option<Permission>, now: Time) {
        match (self.records.edit(id), allowed) {
            (Some(record), None) => record.act(Action::Cancel, "the removal of its inbox", now),
            (Some(Record::Transfer(transfer)), Some(allowed)) => transfer.follow_inbox(allowed, now),
            (Some(Record::Schedule(schedule)), Some(allowed)) => schedule.follow_inbox(endpoint, allowed),
            _ => {}
        }
    }

    /// Those that have ended keep the names that they had. Nothing else may depend on the old site, or on the old name of
    /// a reservation's endpoint.
    pub fn rename(&mut self, renaming: &Renaming) -> usize {
        let changes = |header: &Header| {
            let mut renamed = header.clone();
            renamed.rename(renaming);
            renamed != *header
        };
        let open = self.records.iter().filter(|record| !record.state().is_final());
        let ids = Vec::from_iter(open.filter(|record| record.headers().any(changes)).map(Record::id));
        for id in &ids {
            self.records.edit(*id).into_iter().for_each(|record| record.rename(renaming));
            self.records.edit_schedule(*id).into_iter().for_each(|schedule| schedule.release(&mut self.context));
        }
        ids.len()
    }

    /// A transfer that reads or writes at or around this path, or is about to.
    pub fn transfer_at(&self, endpoint: Uuid, path: &RootedPath, now: Time) -> Option<&Header> {
        let tree = TreeAccess::new(endpoint, path, true);
        let at_work = |it: &&Transfer| it.tree_lock().is_held() || (!it.is_final() && now >= it.began_at());
        let id = self.records.in_conflict_with(&tree).find(at_work)?.header().id;
        self.records.transfer(id).map(Transfer::header)
    }

    /// Takes a revoked agent off all its work.
    pub fn on_agent_revoked(&mut self, agent: Uuid, now: Time) {
        let users = self.records.iter().filter(|record| record.kinds().any(|task| task.uses_agent(agent)));
        self.records.edit_tasks(&Vec::from_iter(users.map(Record::id)), |task| task.on_agent_revoked(agent, now));
    }
}
