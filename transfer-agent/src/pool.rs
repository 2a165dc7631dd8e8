//! Does many things to storage at once where each has to wait, and one at a time where threads would only cost.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    thread,
    time::{Duration, Instant},
};

/// A job that takes longer than this is worth a thread.
const SLOW: Duration = Duration::from_micros(150);
const THREADS: usize = 16;

/// Remembers whether its kind of job has been slow.
#[derive(Default)]
pub(crate) struct Pool {
    slow: bool,
}

impl Pool {
    /// The results are in the items' order.
    pub(crate) fn map<T: Sync, R: Send>(&mut self, items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let mut results = Vec::with_capacity(items.len());
        let mut slow_in_a_row = 0;
        for item in items {
            if self.slow {
                break;
            }
            let start = Instant::now();
            results.push(job(item));
            // One slow job may only have lost the processor.
            slow_in_a_row = if start.elapsed() > SLOW { slow_in_a_row + 1 } else { 0 };
            self.slow = slow_in_a_row >= items.len().min(2);
        }
        let (rest, next, slow) = (&items[results.len()..], AtomicUsize::new(0), AtomicUsize::new(0));
        if rest.is_empty() {
            return results;
        }
        let work = || {
            let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            let timed = |index: usize| {
                let start = Instant::now();
                let result = job(&rest[index]);
                slow.fetch_add(usize::from(start.elapsed() > SLOW), Ordering::Relaxed);
                (index, result)
            };
            turns.take_while(|index| *index < rest.len()).map(timed).collect::<Vec<_>>()
        };
        let mut done = thread::scope(|scope| {
            let spawn = |_| thread::Builder::new().spawn_scoped(scope, work).ok();
            let threads: Vec<_> = (1..rest.len().min(THREADS)).filter_map(spawn).collect();
            let mut done = work();
            for thread in threads {
                done.extend(thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            done
        });
        self.slow = slow.into_inner() * 4 > rest.len();
        done.sort_unstable_by_key(|(index, _)| *index);
        results.extend(done.into_iter().map(|(_, result)| result));
        results
    }
}
