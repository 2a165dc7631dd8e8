//! What users can ask of schedules. After an error, the transaction must be rolled back.

use spanlease_api_types::sharing::Permission;
use spanlease_model::{
    Time,
    labels::Labels,
    problem::{Code, Failure},
};
use uuid::Uuid;

use super::BrokerState;
use crate::{
    agents::AgentState,
    header::Header,
    record::Record,
    schedule::{Schedule, ScheduleSpec},
};

impl BrokerState {
    fn schedule(&self, id: Uuid) -> Option<&Schedule> {
        self.records.get(id)?.as_schedule()
    }

    /// Refuses a schedule if another does the same.
    pub fn check_duplicate(&self, id: Uuid) -> Result<(), Failure> {
        let Some(own) = self.schedule(id) else { return Ok(()) };
        let others = self.records.iter().filter(|it| it.id() != id && it.tenant().id == own.header().tenant.id);
        let same =
            others.filter(|it| !it.state().is_final()).filter_map(Record::as_schedule).find(|it| it.duplicates(own));
        same.map_or(Ok(()), |it| {
            let detail =
                format!("schedule {} does the same copy at the same times; change or resume that", it.header().id);
            Err(Failure::new(Code::AlreadyExists, detail))
        })
    }

    pub fn submit_schedule(&mut self, header: Header, spec: ScheduleSpec, now: Time) -> Result<(), Failure> {
        self.check_count(header.tenant.id)?;
        self.records.add(Record::Schedule(Schedule::new(header, spec, now).into()));
        Ok(())
    }

    /// `allowed` is what the host of an inbox allows, at each of its destinations.
    pub fn amend_schedule(
        &mut self,
        id: Uuid,
        spec: ScheduleSpec,
        labels: Labels,
        (allowed, by_operator): (Vec<Permission>, bool),
        now: Time,
    ) {
        if let Some(schedule) = self.records.edit_schedule(id) {
            schedule.amend(spec, (labels, allowed, by_operator), &mut self.context, now);
        }
    }

    /// Submits the transfer `run` now, as one more of a schedule's runs.
    pub fn run_schedule_now(
        &mut self,
        (id, run): (Uuid, Uuid),
        dry_run: bool,
        agents: &[AgentState],
        now: Time,
    ) -> Result<(), Failure> {
        let Some(schedule) = self.schedule(id) else { return Ok(()) };
        let (header, spec) = schedule.extra_run(run, dry_run, now)?;
        self.submit_transfer(header, spec, Some(agents), now)?;
        if let Some(schedule) = self.records.edit_schedule(id).filter(|_| !dry_run) {
            schedule.on_run_submitted(Ok(run), now, now);
        }
        Ok(())
    }
}
