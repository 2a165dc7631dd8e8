//! Has a request wait for the carriers that book ahead, so that their refusal is its refusal.
//!
//! The planning lock is never held while a carrier is asked. A try that needs a circuit is rolled back, and leaves only
//! its demand, which the reconciler books like any other. The next try finds it booked, or plans around the refusal.

use std::time::Duration;

use chrono::Utc;
use spanlease_control::Unbooked;
use spanlease_store as store;
use tokio::time::{Instant, timeout_at};
use uuid::Uuid;

use super::Plan;
use crate::{Error, Result};

/// Longer than a carrier may fail before it counts as a refusal, and shorter than clients wait.
const ANSWER_WITHIN: Duration = Duration::from_secs(15);

impl Plan {
    /// Returns the revision of the settings that has this.
    async fn await_circuits(&self, by: Uuid, unbooked: &Unbooked) -> Result<i64> {
        let mut planning = self.begin().await?;
        let changes = planning.state.await_circuits(by, unbooked, Utc::now());
        let (has_changed, revision) = (planning.save_circuits(changes).await?, planning.state.settings().revision);
        if has_changed {
            planning.commit().await?;
        }
        Ok(revision)
    }

    /// Waits until the settings have another revision.
    async fn settings_after(&self, revision: i64) -> Result<()> {
        let mut changes = self.feed.subscribe(store::notifications::SETTINGS);
        loop {
            changes.next().await;
            if store::planner::revisions(&mut *self.store.connection().await?).await?.settings != revision {
                return Ok(());
            }
        }
    }

    pub(crate) async fn with_carriers<T, F: Future<Output = Result<T>>>(
        &self,
        mut attempt: impl FnMut() -> F,
    ) -> Result<T> {
        let (by, give_up_at, mut has_waited) = (Uuid::new_v4(), Instant::now() + ANSWER_WITHIN, false);
        loop {
            let unbooked = match attempt().await {
                Err(Error::AwaitsCarriers(unbooked)) if Instant::now() < give_up_at => unbooked,
                // Its demand stays for a while, so that a slow carrier has answered by the time that it is sent again.
                late @ Err(Error::AwaitsCarriers(_)) => return late,
                outcome => {
                    if has_waited {
                        // It lapses by itself if this fails.
                        let _ = self.await_circuits(by, &Unbooked::new()).await;
                    }
                    return outcome;
                }
            };
            let revision = self.await_circuits(by, &unbooked).await?;
            has_waited = true;
            timeout_at(give_up_at, self.settings_after(revision)).await.unwrap_or(Ok(()))?;
        }
    }
}
