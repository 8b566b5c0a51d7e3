//! Keeps the helpers off the processor of the thread that they help.
//!
//! Linux often wakes a helper on that processor, if the host's own thread holds the other for a moment longer. It then
//! leaves the two there for milliseconds, while the other processor idles.

#[cfg(target_os = "linux")]
pub use linux::Affinity;

#[cfg(target_os = "linux")]
mod linux {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use parking_lot::Mutex;
    use rustix::thread::{CpuSet, Pid, gettid, sched_getaffinity, sched_setaffinity};

    const NONE: usize = usize::MAX;

    /// rustix's version looks for the vDSO behind the C library's back, which crashes a host under valgrind.
    fn sched_getcpu() -> usize {
        // SAFETY: it has no arguments, and only asks.
        usize::try_from(unsafe { libc::sched_getcpu() }).unwrap_or(NONE)
    }

    pub struct Affinity {
        /// The processors of the thread that started the helpers, unless there is only one.
        allowed: Option<CpuSet>,
        avoided: AtomicUsize,
        helpers: Mutex<Vec<Pid>>,
    }

    impl Default for Affinity {
        fn default() -> Self {
            let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.count() > 1);
            Self { allowed, avoided: NONE.into(), helpers: Mutex::default() }
        }
    }

    impl Affinity {
        /// Counts this thread as a helper during `serve`.
        pub fn of_helper(&self, serve: impl FnOnce()) {
            self.helpers.lock().push(gettid());
            self.avoided.store(NONE, Ordering::Relaxed);
            serve();
            self.helpers.lock().retain(|&helper| helper != gettid());
        }

        pub fn avoid_caller(&self) {
            self.avoid(sched_getcpu());
        }

        /// For a caller that goes to sleep, whose processor may finish a helper's task sooner.
        pub fn avoid_none(&self) {
            self.avoid(NONE);
        }

        fn avoid(&self, processor: usize) {
            if self.avoided.load(Ordering::Relaxed) == processor {
                return;
            }
            let (Some(mut allowed), helpers) = (self.allowed, self.helpers.lock()) else { return };
            self.avoided.store(processor, Ordering::Relaxed);
            if processor < CpuSet::MAX_CPU {
                allowed.unset(processor);
            }
            // Where the system refuses, its own choice stands.
            helpers.iter().for_each(|&helper| _ = sched_setaffinity(Some(helper), &allowed));
        }
    }

    #[cfg(test)]
    mod tests {
        use super::*;

        #[test]
        fn a_helper_may_use_all_processors_but_the_avoided_one() {
            let (affinity, own) = (Affinity::default(), || sched_getaffinity(None).unwrap());
            let (all, first) = (own(), sched_getcpu());
            affinity.of_helper(|| {
                affinity.avoid(first);
                assert!(all.count() == 1 || !own().is_set(first) && own().count() == all.count() - 1);
                affinity.avoid_none();
                assert_eq!(own(), all);
            });
            affinity.avoid(first);
            assert_eq!(own(), all);
        }
    }
}

/// Other systems have no way to ask for it.
#[cfg(not(target_os = "linux"))]
#[derive(Default)]
pub struct Affinity(());

#[cfg(not(target_os = "linux"))]
impl Affinity {
    pub fn of_helper(&self, serve: impl FnOnce()) {
        serve();
    }

    pub fn avoid_caller(&self) {}

    pub fn avoid_none(&self) {}
}
