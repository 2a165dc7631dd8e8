//! Keeps one account's flood of requests from taking the database and the planner away from the others.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;
use spanlease_broker::User;
use spanlease_model::problem::Code;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::problem::{ApiError, Result};

/// A quarter of the broker's connections to its database.
const AT_ONCE: usize = 4;
/// Those that wait for an agent's answer hold no connection meanwhile, and have turns of their own.
const ASKING_AT_ONCE: usize = 32;
/// At work and waiting together.
const MAX_REQUESTS: usize = 512;

struct Queue {
    places: Arc<Semaphore>,
    working: Arc<Semaphore>,
    asking: Arc<Semaphore>,
}

static QUEUES: Mutex<BTreeMap<User, Queue>> = Mutex::new(BTreeMap::new());

/// The request may be worked on for as long as this is kept.
pub(crate) async fn wait(user: User, operation: &str) -> Result<[OwnedSemaphorePermit; 2]> {
    let (place, turns) = {
        let mut queues = QUEUES.lock();
        let queue = queues.entry(user).or_insert_with(|| {
            let [places, working, asking] =
                [MAX_REQUESTS, AT_ONCE, ASKING_AT_ONCE].map(|n| Arc::new(Semaphore::new(n)));
            Queue { places, working, asking }
        });
        let turns = if matches!(operation, "list_files" | "report_transfer") { &queue.asking } else { &queue.working };
        (queue.places.clone().try_acquire_owned().ok(), turns.clone())
    };
    let full =
        || ApiError::new(Code::LimitReached, format!("an account has at most {MAX_REQUESTS} requests under way"));
    Ok([place.ok_or_else(full)?, turns.acquire_owned().await.map_err(|_| full())?])
}
