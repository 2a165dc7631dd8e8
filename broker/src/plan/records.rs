//! Turns records into rows, and back.

use anyhow::{Context, ensure};
use spanlease_control::{EndpointCapacity, FORMAT, Record};
use spanlease_model::problem::Code;
use spanlease_store::{
    self as store, Connection,
    statements::Subject,
    tasks::{RecordRow, RecordUpdate},
};
use uuid::Uuid;

use crate::{Account, Error, Result};

pub(super) fn encode(record: &Record) -> Result<RecordUpdate<'_>> {
    Ok(RecordUpdate {
        id: record.id(),
        tenant_id: record.tenant().id,
        kind: record.kind_name(),
        state: record.state(),
        dry_run: record.is_dry_run(),
        live: record.is_live(),
        record: record.to_json().context("a record")?,
        tags: Vec::from_iter(record.tags().iter().map(ToString::to_string)).join("\n"),
        new_events: record.events(),
    })
}

fn decode(row: &RecordRow) -> anyhow::Result<Record> {
    ensure!(row.format == FORMAT, "it is stored in format {}, and this release reads format {FORMAT}", row.format);
    Ok(Record::from_json(&row.record)?)
}

/// The error is fit to be shown to the record's tenant.
pub(crate) fn read_record(row: &RecordRow) -> Result<Record> {
    decode(row).map_err(|error| {
        tracing::warn!(task_id = %row.id, "its record cannot be read: {error}");
        Error::new(Code::Internal, format!("the record of task {} cannot be read; tell an operator", row.id))
    })
}

/// A tenant finds only its own.
pub(crate) async fn find_record(connection: &mut Connection, account: Account, id: Uuid) -> Result<Option<Record>> {
    store::tasks::find(connection, account.scope(), id).await?.as_ref().map(read_record).transpose()
}

/// Those that have changed after a revision, or without one, all that are live. Then the ids of the unreadable ones.
pub(super) async fn since(connection: &mut Connection, revision: Option<i64>) -> Result<(Vec<Record>, Vec<Uuid>)> {
    let rows = match revision {
        Some(revision) => store::tasks::changed_after(connection, revision).await?,
        None => store::tasks::live(connection).await?,
    };
    let (mut records, mut unreadable) = (Vec::new(), Vec::new());
    for row in rows {
        match decode(&row) {
            Ok(record) => records.push(record),
            Err(error) => {
                tracing::error!(task_id = %row.id, "the task is set aside, because its record cannot be read: {error}");
                unreadable.push(row.id);
            }
        }
    }
    Ok((records, unreadable))
}

/// One that cannot be read counts as unknown, and is replaced when an agent next connects.
pub(crate) fn read_capacities(rows: Vec<(Uuid, String)>) -> Vec<(Uuid, EndpointCapacity)> {
    let read = |(endpoint, json): (Uuid, String)| {
        let capacity = EndpointCapacity::from_json(&json);
        (
            endpoint,
            capacity
                .inspect_err(|error| tracing::warn!(%endpoint, "its capacity cannot be read: {error}"))
                .unwrap_or_default(),
        )
    };
    rows.into_iter().map(read).collect()
}

/// `None` for a record that has no usage.
pub(crate) fn subject_of(row: &RecordRow, kind: &str) -> Option<Subject> {
    let (endpoints, started_at) = match read_record(row) {
        // It is still charged for, so it still has its line.
        Err(_) => (Vec::new(), None),
        Ok(Record::Reservation(it)) => (it.endpoints().to_vec(), Some(it.terms().start)),
        Ok(Record::Transfer(it)) => (it.header().endpoint_names(), Some(it.began_at())),
        Ok(Record::Checkup(_) | Record::Schedule(_)) => return None,
    };
    Some(Subject { is_reservation: kind == "reservation", endpoints, started_at })
}
