//! The host threads that share one op's work.

mod affinity;
mod pool;

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::Mutex;

use self::pool::Pool;

/// The least work worth a task, in cheap operations on one element: about ten microseconds.
const TASK_COST: usize = 1 << 17;

/// A private pool, started when an op first has more than one task.
///
/// The caller works too, and a single task never leaves it. Tasks run in the caller's [`FloatMode`], and must not
/// block. An op gives the same bits on any number of threads if it cuts its work by the sizes of its arrays alone,
/// as [`Threads::chunk_len`] does.
pub struct Threads {
    count: usize,
    helpers: Mutex<Option<Arc<Pool>>>,
}

impl Threads {
    /// Up to `count` threads work on an op, its caller among them.
    pub const fn new(count: usize) -> Self {
        Self { count: if count == 0 { 1 } else { count }, helpers: Mutex::new(None) }
    }

    pub fn count(&self) -> usize {
        self.count
    }

    /// How many items make a task, if each costs as much as `item_cost` cheap operations on one element.
    pub fn chunk_len(item_cost: usize) -> usize {
        TASK_COST.div_ceil(item_cost.max(1))
    }

    /// Runs `task` on each item, in any order.
    pub fn for_each<T: Send>(&self, items: impl IntoIterator<Item = T>, task: impl Fn(T) + Sync) {
        self.for_each_with(items, || (), |(), item| task(item));
    }

    /// Like [`Threads::for_each`], with scratch space that each thread makes once.
    ///
    /// Each thread starts on its own run of the items, so that from one op to the next it finds the same part of
    /// an array in its cache. Then it takes from the ends of the others' runs.
    pub fn for_each_with<T: Send, S>(
        &self,
        items: impl IntoIterator<Item = T>,
        scratch: impl Fn() -> S + Sync,
        task: impl Fn(&mut S, T) + Sync,
    ) {
        let work = |items: &mut dyn Iterator<Item = T>| {
            let mut state = None;
            items.for_each(|item| task(state.get_or_insert_with(&scratch), item));
        };
        let mut items = items.into_iter();
        if self.count == 1 || items.size_hint().1.is_some_and(|most| most <= 1) {
            return work(&mut items);
        }
        let runs = Runs::new(items.collect(), self.count);
        self.share(runs.0.len(), &|thread| work(&mut std::iter::from_fn(|| runs.next(thread))));
    }

    /// Runs `task(start, chunk)` on each run of `chunk_len` elements of `data`, where `start` is the run's offset.
    pub fn for_each_chunk<T: Send>(&self, data: &mut [T], chunk_len: usize, task: impl Fn(usize, &mut [T]) + Sync) {
        let chunk_len = chunk_len.max(1);
        self.for_each(data.chunks_mut(chunk_len).enumerate(), |(index, chunk)| task(index * chunk_len, chunk));
    }

    /// The results of `task(0)` to `task(count - 1)`, in that order.
    pub fn map<R: Send>(&self, count: usize, task: impl Fn(usize) -> R + Sync) -> Vec<R> {
        let mut results: Vec<Option<R>> = (0..count).map(|_| None).collect();
        self.for_each(results.iter_mut().enumerate(), |(index, result)| *result = Some(task(index)));
        results.into_iter().flatten().collect()
    }

    /// Waits for the threads to finish their tasks and end. A later op starts them again.
    pub fn shut_down(&self) {
        let pool = self.helpers.lock().take();
        pool.inspect(|pool| pool.close());
    }

    /// Runs `work` on up to `threads` threads, the caller among them.
    fn share(&self, threads: usize, work: &(dyn Fn(usize) + Sync)) {
        if threads <= 1 {
            return work(0);
        }
        let pool = self.helpers.lock().get_or_insert_with(|| Pool::start(self.count - 1)).clone();
        pool.share(threads - 1, work);
    }
}

impl Drop for Threads {
    fn drop(&mut self) {
        self.shut_down();
    }
}

/// Items in one run per thread.
struct Runs<T>(Vec<Mutex<VecDeque<T>>>);

impl<T> Runs<T> {
    fn new(mut items: VecDeque<T>, threads: usize) -> Self {
        let (len, count) = (items.len(), threads.min(items.len()));
        let mut runs: Vec<_> = (0..count).rev().map(|run| Mutex::new(items.split_off(run * len / count))).collect();
        runs.reverse();
        Self(runs)
    }

    fn next(&self, thread: usize) -> Option<T> {
        let (before, after) = self.0.split_at(thread % self.0.len().max(1));
        let own = after.first()?.lock().pop_front();
        own.or_else(|| after[1..].iter().chain(before).find_map(|run| run.lock().pop_back()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;
    use crate::FloatMode;

    #[test]
    fn one_task_starts_no_thread() {
        let threads = Threads::new(4);
        assert_eq!(threads.map(1, |_| std::thread::current().id()), [std::thread::current().id()]);
        assert!(threads.helpers.lock().is_none());
    }

    #[test]
    fn chunks_cover_the_data_once() {
        let mut data = vec![0; 1000];
        Threads::new(3).for_each_chunk(&mut data, 64, |start, chunk| {
            chunk.iter_mut().zip(start..).for_each(|(element, index)| *element += index);
        });
        assert!(data.into_iter().eq(0..1000));
    }

    #[test]
    fn helpers_take_the_callers_float_mode() {
        let (threads, both) = (Threads::new(2), Barrier::new(2));
        for flush in [true, false] {
            let _mode = FloatMode::enter(flush);
            let modes = threads.map(2, |_| {
                both.wait();
                FloatMode::is_flushing()
            });
            assert_eq!(modes, [flush; 2]);
        }
    }

    #[test]
    fn a_helpers_panic_reaches_the_caller() {
        let (threads, both, caller) = (Threads::new(2), Barrier::new(2), std::thread::current().id());
        let task = |_| {
            both.wait();
            assert_eq!(std::thread::current().id(), caller);
        };
        assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| threads.map(2, task))).is_err());
        assert_eq!(threads.map(2, |index| index), [0, 1]);
    }

    #[test]
    fn jobs_nest_and_come_from_many_callers() {
        let threads = Threads::new(3);
        let sum = |count: usize| threads.map(count, |i| threads.map(4, |j| i * j).iter().sum::<usize>());
        std::thread::scope(|scope| {
            for _ in 0..3 {
                scope.spawn(|| (0..200).for_each(|n| assert!(sum(n % 7).into_iter().eq((0..n % 7).map(|i| 6 * i)))));
            }
        });
    }

    #[test]
    fn threads_start_again_after_a_shut_down() {
        let threads = Threads::new(3);
        for _ in 0..2 {
            assert_eq!(threads.map(3, |index| index), [0, 1, 2]);
            threads.shut_down();
            assert!(threads.helpers.lock().is_none());
        }
    }
}
