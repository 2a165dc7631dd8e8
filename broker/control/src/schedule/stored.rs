//! A schedule's stored form.

use chrono::{NaiveTime, Timelike};

use super::{RunDeadline, Schedule, ScheduleSpec};
use crate::{
    header::Header,
    lifecycle::Lifecycle,
    stored::{Stored, format},
};

impl Schedule {
    pub(crate) fn store(&self) -> format::Schedule {
        let Self { header, spec, lifecycle, next_run, last_run, last_result, earlier_runs, run_count, advance, risk } =
            self;
        format::Schedule {
            id: header.id,
            tenant: header.tenant.store(),
            by_operator: header.by_operator,
            created_at: header.created_at,
            ends: header.ends().map(Stored::store),
            paths: spec.paths.store(),
            other_destinations: header.other_destinations.store(),
            other_paths: spec.other_paths.store(),
            via: header.via.store(),
            recurrence: spec.recurrence.store(),
            within_s: spec.deadline.and_then(RunDeadline::within_s),
            by: spec.deadline.and_then(RunDeadline::time_of_day).map(|time| time.num_seconds_from_midnight() / 60),
            labels: header.labels.clone(),
            max_rate: spec.max_rate,
            options: spec.options.store(),
            file_list: spec.file_list,
            state: lifecycle.state().store(),
            next_run: *next_run,
            last_run: last_run.store(),
            last_result: last_result.store(),
            earlier_runs: earlier_runs.store(),
            run_count: *run_count,
            advance: advance.store(),
            risk: risk.clone(),
        }
    }

    pub(crate) fn restore(form: format::Schedule) -> Self {
        let format::Schedule { id, by_operator, created_at, paths, within_s, max_rate, file_list, next_run, .. } = form;
        let (recurrence, options) = (Stored::restore(form.recurrence), Stored::restore(form.options));
        let by = form.by.and_then(|minutes| NaiveTime::from_hms_opt(minutes / 60, minutes % 60, 0));
        let deadline = within_s.map(RunDeadline::Within).or(by.map(RunDeadline::By));
        let header = Header::new(id, Stored::restore(form.tenant), by_operator, Stored::restore(form.ends), created_at);
        Self {
            header: Header {
                labels: form.labels,
                other_destinations: Stored::restore(form.other_destinations),
                via: Stored::restore(form.via),
                ..header
            },
            spec: ScheduleSpec {
                paths,
                other_paths: form.other_paths,
                recurrence,
                deadline,
                max_rate,
                options,
                file_list,
            },
            lifecycle: Lifecycle::new(Stored::restore(form.state)),
            next_run,
            last_run: Stored::restore(form.last_run),
            last_result: Stored::restore(form.last_result),
            earlier_runs: Stored::restore(form.earlier_runs),
            run_count: form.run_count,
            advance: Stored::restore(form.advance),
            risk: form.risk,
        }
    }
}
