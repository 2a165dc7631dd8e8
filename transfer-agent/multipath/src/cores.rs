//! Threads that help the sessions' own with the work for each packet, a lane each.

use std::sync::{Arc, OnceLock};

use rayon::{ThreadPool, ThreadPoolBuilder};

/// With fewer, the other cores are needed for the files.
const ENOUGH_TO_SHARD: usize = 4;

/// Clones share the threads, which start when they are first needed.
#[derive(Clone)]
pub struct Cores {
    count: usize,
    helpers: Arc<OnceLock<Option<ThreadPool>>>,
}

impl Cores {
    pub fn new(count: usize) -> Self {
        Self { count, helpers: Arc::default() }
    }

    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn can_shard(&self) -> bool {
        self.count >= ENOUGH_TO_SHARD
    }

    /// Returns once all jobs are done, with their results in order.
    pub(crate) fn map<T: Send, R: Send>(&self, items: Vec<T>, job: impl Fn(T) -> R + Sync) -> Vec<R> {
        let start =
            || ThreadPoolBuilder::new().num_threads(self.count - 1).thread_name(|_| "packets".into()).build().ok();
        let Some(helpers) =
            (self.can_shard() && items.len() > 1).then(|| self.helpers.get_or_init(start).as_ref()).flatten()
        else {
            return items.into_iter().map(job).collect();
        };
        let (mut results, job) = (Vec::from_iter(items.iter().map(|_| None)), &job);
        helpers.in_place_scope(|scope| {
            let mut jobs = items.into_iter().zip(&mut results).map(|(item, result)| move || *result = Some(job(item)));
            let own = jobs.next();
            jobs.for_each(|job| scope.spawn(|_| job()));
            own.into_iter().for_each(|job| job());
        });
        results.into_iter().flatten().collect()
    }
}
