//! Checkups, in which two endpoints probe the paths between them.

use spanlease_api_types::checkup::{Checkup, NewCheckup};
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
        let create = async |submission: &mut Submission| {
            let (header, agents) = (submission.header(account, 0, &Default::default())?, submission.agents().await?);
            Ok(submission.planning.state.submit_checkup(header, &agents, submission.at)?)
        };
        let record = submit(
            self.store,
            self.plan,
            (account, key),
            &("checkup", &request),
            (&[&request.source, &request.destination], false),
            create,
        )
        .await?;
        record.as_checkup().map(|it| it.view()).ok_or_else(|| missing("checkup", record.id()))
    }

    pub async fn get(&self, account: Account, id: Uuid) -> Result<Checkup> {
        let record = tasks::find(self.store, account, id).await?;
        record.and_then(|record| Some(record.as_checkup()?.view())).ok_or_else(|| missing("checkup", id))
    }
}
