//! The broker's state, a database that keeps what it commits, and the reconciler's loop between them.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use spanlease_api_types::event::Event;
use spanlease_control::{AgentSnapshot, AgentState, BrokerState, EndpointCapacity, Record, Settings};
use spanlease_model::{Name, Time, controller::Allocation};
use spanlease_protocol::{grant::Grant, message::GrantStatus};
use uuid::Uuid;

#[derive(Default)]
pub(crate) struct Database {
    pub(crate) settings: Settings,
    pub(crate) records: BTreeMap<Uuid, (String, Vec<Event>)>,
    capacities: BTreeMap<Uuid, String>,
    /// Each with its record, and whether it is withdrawn.
    pub(crate) grants: BTreeMap<Uuid, (Uuid, Grant, bool)>,
    epoch: u64,
}

pub(crate) struct Broker {
    pub(crate) state: BrokerState,
    snapshot: AgentSnapshot,
    since: Time,
}

impl Broker {
    /// With nothing but what is stored.
    pub(crate) fn start(database: &mut Database, seed: [u8; 32], now: Time) -> Result<Self> {
        database.epoch += 1;
        let mut state = BrokerState::new(seed);
        state.epoch = database.epoch;
        state.set_solver_limit(std::time::Duration::from_secs(60));
        let capacities = database.capacities.iter().map(|(id, json)| Ok((*id, EndpointCapacity::from_json(json)?)));
        let records = database.records.values().map(|(json, _)| Record::from_json(json).context("a record"));
        state.load(
            Some(database.settings.clone()),
            capacities.collect::<Result<_>>()?,
            records.collect::<Result<_>>()?,
            now,
        );
        Ok(Self { state, snapshot: AgentSnapshot::default(), since: now })
    }

    pub(crate) fn commit(&mut self, database: &mut Database, now: Time) -> Result<()> {
        self.state.conclude(now);
        for (_, record) in self.state.changes() {
            let (json, events) = database.records.entry(record.id()).or_default();
            *json = record.to_json()?;
            events.extend(record.events().iter().cloned());
            database.grants.retain(|_, (owner, ..)| *owner != record.id());
            for task in record.tasks() {
                database
                    .grants
                    .extend(task.grants().into_iter().map(|grant| (grant.id, (record.id(), grant, task.is_final()))));
            }
        }
        for (endpoint, capacity) in self.state.capacity_changes() {
            database.capacities.insert(endpoint, capacity.to_json()?);
        }
        self.state.commit(now);
        Ok(())
    }

    pub(crate) fn hear(&mut self, record: Uuid, agent: Uuid, (status, urgent): (GrantStatus, bool), now: Time) {
        self.snapshot.reports.entry((status.grant(), agent)).or_default().update(status, now);
        urgent.then(|| self.state.on_urgent_report(record, now));
    }

    /// Returns the calls that are owed.
    pub(crate) fn step(
        &mut self,
        database: &mut Database,
        agents: Vec<AgentState>,
        now: Time,
    ) -> Result<Vec<(Name, Allocation)>> {
        self.snapshot.agents = agents;
        let calls = self.state.step(&self.state.due(now), &self.snapshot, self.since, now);
        self.commit(database, now).map(|()| calls)
    }
}
