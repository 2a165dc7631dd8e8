//! Submitting schedules. Their runs are submitted by the reconciler.

use spanlease_api_types::{
    schedule::NewSchedule,
    task::{Task as View, TaskKind},
};
use spanlease_control::{Recurrence, ScheduleSpec, check_storage};
use spanlease_model::problem::Failure;
use spanlease_store::Store;

use super::{
    fields,
    files::store_list,
    idempotency::IdempotencyKey,
    submission::{Submission, submit},
    tasks::view,
};
use crate::{Account, Result, plan::Plan};

pub struct Schedules<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Schedules<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewSchedule) -> Result<View> {
        let create = async |submission: &mut Submission| {
            let now = submission.at;
            let recurrence = Recurrence::new(&request.cron, &request.time_zone, now)?;
            fields::deadline(None, request.within_s, None, now)?;
            request.options.check(&request.destination.path, request.files.is_some())?;
            submission.enter_inbox(&request.destination.path, request.options.delete).await?;
            if request.options.atomic {
                let detail = "an atomic copy makes a new directory, so only a schedule's first run could succeed";
                return Err(Failure::invalid("options.atomic", detail).into());
            }
            let file_list =
                store_list(&mut submission.planning.transaction, submission.id, request.files.as_deref()).await?;
            check_storage(&submission.pair(), &submission.agents().await?, now)?;
            let spec = ScheduleSpec {
                paths: [request.source.path.clone(), request.destination.path.clone()],
                recurrence,
                within_s: request.within_s,
                max_rate: fields::rate("max_rate_bps", request.max_rate_bps)?,
                options: request.options.clone(),
                file_list,
            };
            let header = submission.header(account);
            Ok(submission.planning.state.submit_schedule(header, spec, now)?)
        };
        let ends = [&request.source.endpoint, &request.destination.endpoint];
        let record =
            submit(self.store, self.plan, (account, key), &("schedule", &request), (&ends, true), create).await?;
        view(Some(&record), account, Some(TaskKind::Schedule), record.id())
    }
}
