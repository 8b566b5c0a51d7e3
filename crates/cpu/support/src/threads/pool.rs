//! Helper threads that join a caller's work if they come in time.
//!
//! The caller starts at once and never waits for a helper that has not begun, so offering work costs about as much as
//! a lock. Helpers stay awake for a moment after each job, because waking one takes longer than many ops do.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};

use super::affinity::Affinity;
use crate::FloatMode;

/// How long a thread polls before it offers its processor to others between polls, and before it sleeps.
const BUSY: Duration = Duration::from_micros(20);
const AWAKE: Duration = Duration::from_micros(250);

/// Takes the number of the thread that runs it: 0 for the caller, and from 1 on for helpers.
type Work<'a> = dyn Fn(usize) + Sync + 'a;

struct Job<'a> {
    work: &'a Work<'a>,
    flush: bool,
    /// The helpers that are at work on it.
    inside: AtomicUsize,
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

struct Offer {
    /// Alive while it is on offer, and then until no helper is inside.
    job: *const Job<'static>,
    seats: usize,
}

// SAFETY: a job is `Sync`.
unsafe impl Send for Offer {}

#[derive(Default)]
struct Board {
    offers: Vec<Offer>,
    is_closed: bool,
}

#[derive(Default)]
pub struct Pool {
    board: Mutex<Board>,
    /// How many offers the board has, for polling without the lock.
    offer_count: AtomicUsize,
    offered: Condvar,
    left: Condvar,
    helpers: Mutex<Vec<JoinHandle<()>>>,
    affinity: Affinity,
    /// How many jobs are running.
    jobs: AtomicUsize,
}

impl Pool {
    /// Starts as many of `count` helpers as the system allows.
    pub fn start(count: usize) -> Arc<Self> {
        let pool = Arc::new(Self::default());
        let spawn = |number: usize| {
            let pool = pool.clone();
            let serve = move || pool.affinity.of_helper(|| pool.serve(number));
            thread::Builder::new().name(format!("simtpu-compute-{number}")).spawn(serve).ok()
        };
        *pool.helpers.lock() = (1..=count).map_while(spawn).collect();
        pool
    }

    /// Waits for the helpers to finish their jobs and end.
    pub fn close(&self) {
        self.board.lock().is_closed = true;
        self.offered.notify_all();
        // A task's panic has gone to its caller already.
        self.helpers.lock().drain(..).for_each(|helper| _ = helper.join());
    }

    /// Runs `work` on this thread, and on up to `seats` helpers that arrive before that call returns.
    pub fn share(&self, seats: usize, work: &Work) {
        let job = Job { work, flush: FloatMode::is_flushing(), inside: AtomicUsize::new(0), panic: Mutex::new(None) };
        let address = (&raw const job).cast::<Job<'static>>();
        if self.jobs.fetch_add(1, Ordering::Relaxed) == 0 {
            self.affinity.avoid_caller();
        }
        self.edit(|offers| offers.push(Offer { job: address, seats }));
        _ = (0..seats).all(|_| self.offered.notify_one());
        let outcome = catch_unwind(AssertUnwindSafe(|| work(0)));
        self.edit(|offers| offers.retain(|offer| offer.job != address));

        let is_deserted = || job.inside.load(Ordering::Acquire) == 0;
        if !poll(is_deserted) {
            self.affinity.avoid_none();
            self.left.wait_while(&mut self.board.lock(), |_| !is_deserted());
        }
        self.jobs.fetch_sub(1, Ordering::Relaxed);
        if let Some(panic) = outcome.err().or(job.panic.lock().take()) {
            resume_unwind(panic);
        }
    }

    fn edit<R>(&self, change: impl FnOnce(&mut Vec<Offer>) -> R) -> R {
        let mut board = self.board.lock();
        let result = change(&mut board.offers);
        self.offer_count.store(board.offers.len(), Ordering::Relaxed);
        result
    }

    fn serve(&self, number: usize) {
        loop {
            if !poll(|| self.offer_count.load(Ordering::Relaxed) > 0) {
                let mut board = self.board.lock();
                if board.is_closed {
                    return;
                }
                if board.offers.is_empty() {
                    self.offered.wait(&mut board);
                }
            }
            let Some(job) = self.edit(take_seat) else { continue };
            // SAFETY: the job stays alive while this helper is counted as inside.
            let (Job { work, flush, panic, .. }, inside) = unsafe { (&*job, &(*job).inside) };
            let _mode = FloatMode::enter(*flush);
            if let Err(payload) = catch_unwind(AssertUnwindSafe(|| work(number))) {
                *panic.lock() = Some(payload);
            }
            inside.fetch_sub(1, Ordering::Release);
            // A caller that has seen the old count holds the lock until it sleeps.
            drop(self.board.lock());
            self.left.notify_all();
        }
    }
}

/// Enters the oldest job, which is the outermost where jobs nest.
fn take_seat(offers: &mut Vec<Offer>) -> Option<*const Job<'static>> {
    let offer = offers.first_mut()?;
    let job = offer.job;
    offer.seats -= 1;
    if offer.seats == 0 {
        offers.remove(0);
    }
    // SAFETY: the job was on offer under the lock that is still held.
    unsafe { &*job }.inside.fetch_add(1, Ordering::Relaxed);
    Some(job)
}

/// Whether `holds` comes true soon.
fn poll(holds: impl Fn() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..16 {
            if holds() {
                return true;
            }
            std::hint::spin_loop();
        }
        match start.get_or_insert_with(Instant::now).elapsed() {
            waited if waited > AWAKE => return false,
            waited if waited > BUSY => thread::yield_now(),
            _ => {}
        }
    }
}
