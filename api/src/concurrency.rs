//! Keeps one account's flood of requests from taking the database and the planner away from the others.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use spanlease_broker::Account;
use spanlease_model::problem::Code;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{ApiError, Result};

/// A quarter of the broker's connections to its database.
const AT_ONCE: usize = 4;
/// Those that wait for an agent's answer hold no connection meanwhile, and have a limit of their own.
const WAITING_ON_AGENT_AT_ONCE: usize = 32;
/// At work and waiting together.
const MAX_REQUESTS: usize = 512;

struct Queue {
    admitted: Arc<Semaphore>,
    working: Arc<Semaphore>,
    waiting_on_agent: Arc<Semaphore>,
}

static QUEUES: Mutex<BTreeMap<Account, Queue>> = Mutex::new(BTreeMap::new());

/// The request may be worked on for as long as this is kept.
pub(crate) async fn acquire(account: Account, operation: &str) -> Result<[OwnedSemaphorePermit; 2]> {
    let (admitted, limit) = {
        let mut queues = QUEUES.lock();
        let queue = queues.entry(account).or_insert_with(|| {
            let [admitted, working, waiting_on_agent] =
                [MAX_REQUESTS, AT_ONCE, WAITING_ON_AGENT_AT_ONCE].map(|n| Arc::new(Semaphore::new(n)));
            Queue { admitted, working, waiting_on_agent }
        });
        let limit = if matches!(operation, "list_files" | "report_transfer") {
            &queue.waiting_on_agent
        } else {
            &queue.working
        };
        (queue.admitted.clone().try_acquire_owned().ok(), limit.clone())
    };
    let full =
        || ApiError::new(Code::LimitReached, format!("an account has at most {MAX_REQUESTS} requests under way"));
    Ok([admitted.ok_or_else(full)?, limit.acquire_owned().await.map_err(|_| full())?])
}
