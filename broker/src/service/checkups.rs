//! Checkups, in which two endpoints probe the paths between them.

use spanlease_api_types::checkup::{Checkup, NewCheckup};
use spanlease_control::{Kind, Task};
use spanlease_store::Store;
use uuid::Uuid;

use super::{
    idempotency::IdempotencyKey,
    submission::{Submission, submit},
    tasks,
};
use crate::{Account, Result, error::missing, plan::Plan};

pub struct Checkups<'a> {
    pub(crate) store: &'a Store,
    pub(crate) plan: &'a Plan,
}

impl Checkups<'_> {
    pub async fn create(&self, account: Account, key: IdempotencyKey, request: NewCheckup) -> Result<Checkup> {
        let create =
            async |submission: &mut Submission| submission.add(account, Kind::Checkup { findings: Vec::new() }).await;
        let record = submit(
            self.store,
            self.plan,
            (account, key),
            &("checkup", &request),
            (&[&request.source, &request.destination], false),
            create,
        )
        .await?;
        record.tasks().first().and_then(Task::as_checkup).ok_or_else(|| missing("checkup", record.id()))
    }

    pub async fn get(&self, account: Account, id: Uuid) -> Result<Checkup> {
        let record = tasks::find(self.store, account, id).await?;
        record.and_then(|record| record.tasks().first()?.as_checkup()).ok_or_else(|| missing("checkup", id))
    }
}
