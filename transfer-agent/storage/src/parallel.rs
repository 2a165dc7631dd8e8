//! Overlaps blocking storage calls where each has to wait, and makes them one by one where threads would only cost.
//!
//! Threads are kept between batches, but a batch has its pool to itself. So a disk that stalls holds up only the
//! transfers that use it, and a batch never waits for a thread.

use std::{
    thread,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use rayon::{ThreadPool, ThreadPoolBuilder, prelude::*};

use crate::traits::Tree;

/// A job that takes longer than this is worth a thread.
const SLOW: Duration = Duration::from_micros(150);
/// For one batch. The threads wait for storage, so their number has nothing to do with the cores.
const MAX_THREADS: usize = 16;
/// An object store answers each request in tens of milliseconds, however many there are.
const MAX_REQUESTS: usize = 64;
/// Enough for the stages of one copy at both its ends. Any more end with their batches.
const MAX_IDLE_THREADS: usize = 256;

/// The one that was used last comes last.
static IDLE_POOLS: Mutex<Vec<ThreadPool>> = Mutex::new(Vec::new());

/// Runs batches of one kind of job, and remembers whether that kind has been slow.
#[derive(Default)]
pub struct BatchRunner {
    slow: bool,
    is_remote: bool,
}

impl BatchRunner {
    /// For jobs that use this tree.
    pub fn of(tree: &dyn Tree) -> Self {
        Self { slow: !tree.is_file_system(), is_remote: !tree.is_file_system() }
    }

    /// The results are in the items' order.
    pub fn map<T: Sync, R: Send>(&mut self, items: &[T], job: impl Fn(&T) -> R + Sync) -> Vec<R> {
        let timed = |item: &T| {
            let start = Instant::now();
            (job(item), start.elapsed() > SLOW)
        };
        let (mut results, mut slow_in_a_row) = (Vec::with_capacity(items.len()), 0);
        while !self.slow && results.len() < items.len() {
            let (result, was_slow) = timed(&items[results.len()]);
            results.push(result);
            // One slow job may only have lost the processor.
            slow_in_a_row = if was_slow { slow_in_a_row + 1 } else { 0 };
            self.slow = slow_in_a_row >= items.len().min(2);
        }
        let rest = &items[results.len()..];
        if !rest.is_empty() {
            let done = map_in_parallel(rest, if self.is_remote { MAX_REQUESTS } else { MAX_THREADS }, timed);
            self.slow = self.is_remote || done.iter().filter(|(_, was_slow)| *was_slow).count() * 4 > rest.len();
            results.extend(done.into_iter().map(|(result, _)| result));
        }
        results
    }
}

/// `None` if the process can start no more threads.
fn take_pool(jobs: usize, most: usize) -> Option<ThreadPool> {
    let threads = jobs.next_power_of_two().min(most);
    let mut idle = IDLE_POOLS.lock();
    if let Some(index) = idle.iter().rposition(|pool| (threads..=most).contains(&pool.current_num_threads())) {
        return Some(idle.remove(index));
    }
    drop(idle);
    ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "storage".into()).build().ok()
}

fn return_pool(pool: ThreadPool) {
    let mut idle = IDLE_POOLS.lock();
    idle.push(pool);
    while idle.iter().map(ThreadPool::current_num_threads).sum::<usize>() > MAX_IDLE_THREADS {
        idle.remove(0);
    }
}

fn map_in_parallel<T: Sync, R: Send>(items: &[T], most: usize, job: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let one_by_one = || items.iter().map(&job).collect();
    let Some(pool) = (items.len() > 1).then(|| take_pool(items.len(), most)).flatten() else { return one_by_one() };
    let run = || pool.install(|| items.par_iter().with_max_len(1).map(&job).collect());
    let results = match rayon::current_thread_index() {
        None => run(),
        // While a pool's thread waits for another pool, it runs more jobs of its own batch. One of those may want a
        // lock that the waiting job holds, so a plain thread does the waiting.
        Some(_) => thread::scope(|scope| match thread::Builder::new().spawn_scoped(scope, run) {
            Ok(waiter) => waiter.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            Err(_) => one_by_one(),
        }),
    };
    return_pool(pool);
    results
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier, mpsc};

    use super::*;

    fn slow_runner() -> BatchRunner {
        BatchRunner { slow: true, is_remote: false }
    }

    fn within_a_minute<R: Send + 'static>(work: impl FnOnce() -> R + Send + 'static) -> R {
        let (sender, result) = mpsc::channel();
        thread::spawn(move || sender.send(work()).is_ok());
        result.recv_timeout(Duration::from_secs(60)).expect("the batch is stuck")
    }

    #[test]
    fn slow_jobs_overlap_and_their_results_keep_the_order() {
        let results = within_a_minute(|| {
            let (items, half_have_begun) = (Vec::from_iter(0..MAX_THREADS), Barrier::new(MAX_THREADS / 2));
            slow_runner().map(&items, |item| (half_have_begun.wait(), item * 2).1)
        });
        assert_eq!(results, Vec::from_iter((0..MAX_THREADS).map(|item| item * 2)));
    }

    #[test]
    fn stalled_batches_do_not_hold_up_another() {
        let (disk, (begun, has_begun)) = (Arc::new(Mutex::new(())), mpsc::channel());
        let stall = disk.lock();
        for _ in 0..=MAX_IDLE_THREADS / MAX_THREADS {
            let (disk, begun) = (disk.clone(), begun.clone());
            thread::spawn(move || {
                slow_runner().map(&[(); 100], |()| {
                    let _ = begun.send(());
                    drop(disk.lock());
                })
            });
        }
        within_a_minute(move || has_begun.iter().nth(MAX_IDLE_THREADS));
        assert_eq!(within_a_minute(|| slow_runner().map(&[1, 2, 3], |item| item + 1)), [2, 3, 4]);
        drop(stall);
    }

    #[test]
    fn a_job_may_run_a_batch_while_it_holds_a_lock_that_other_jobs_want() {
        let results = within_a_minute(|| {
            let inner = Mutex::new(slow_runner());
            slow_runner().map(&[(); 100], |()| inner.lock().map(&[SLOW * 2; 4], |time| thread::sleep(*time)).len())
        });
        assert_eq!(results, [4; 100]);
    }
}
