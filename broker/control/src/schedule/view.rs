//! A schedule as the API shows it.

use spanlease_api_types::schedule::{self as api, Run, RunResult};

use super::{RunDeadline, Schedule};

impl Schedule {
    pub(crate) fn view(&self, for_operator: bool) -> api::Schedule {
        let named = !for_operator || self.header.by_operator;
        let place = |side: usize| self.header.ends()[side].place(named.then(|| self.spec.paths[side].clone()));
        api::Schedule {
            id: self.header.id,
            tenant: self.header.tenant.name.clone(),
            state: self.lifecycle.state(),
            source: place(0),
            destination: place(1),
            destinations: self
                .header
                .destinations()
                .zip(self.spec.destination_paths())
                .map(|(end, path)| end.place(named.then(|| path.clone())))
                .collect(),
            via: self.header.via.iter().map(|end| end.name.clone()).collect(),
            cron: self.spec.recurrence.cron.clone(),
            time_zone: self.spec.recurrence.zone.name().into(),
            within_s: self.spec.deadline.and_then(RunDeadline::within_s),
            by: self.spec.deadline.and_then(RunDeadline::time_of_day).map(|time| time.format("%R").to_string()),
            labels: self.header.labels.clone(),
            max_rate_bps: self.spec.max_rate,
            options: named.then(|| self.spec.options.clone()),
            created_at: self.header.created_at,
            next_run_at: self.next_run,
            last_run: self.last_run.clone(),
            last_result: self.last_result.clone().or_else(|| {
                let Run { id, scheduled_at, state, late } = self.last_run.clone().filter(|run| run.state.is_final())?;
                Some(RunResult { transfer_id: Some(id), scheduled_at, state, late, cause: None })
            }),
            has_file_list: self.spec.file_list.is_some(),
            warnings: Vec::new(),
            expected: self.expected_run(),
        }
    }
}
