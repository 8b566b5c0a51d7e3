//! The one place where a call from C is traced, and where a panic becomes an error.

use std::panic::{AssertUnwindSafe, catch_unwind};

use simtpu_status::{Code, Error, Result};
use simtpu_telemetry::LogLevel;

use super::ambient;

/// Runs the body of an exported function. The caller turns the result into its interface's kind of status.
pub fn attempt<T, F: FnOnce() -> Result<T>>(body: F) -> Result<T> {
    let _log = ambient::log_level().enter();
    trace(std::any::type_name::<F>());
    guarded(body)
}

/// The same for a body that logs nothing, or at a level of its own. Setting up the log would take most of its time.
pub fn attempt_quietly<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    if ambient::log_level() == LogLevel::Trace { attempt(body) } else { guarded(body) }
}

fn guarded<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    // Unwind safety: shared state sits behind locks that do not poison, and is valid between any two statements.
    catch_unwind(AssertUnwindSafe(|| body().inspect_err(report))).unwrap_or_else(|panic| Err(Error::from_panic(panic)))
}

/// Hosts provoke other errors as a matter of course, to find out what is supported.
#[cold]
fn report(error: &Error) {
    if error.code() == Code::ResourceExhausted {
        simtpu_telemetry::report_error(error);
    }
}

/// Runs the body of an exported function that has no status: a failure is logged, and `fallback` returned.
pub fn or_log<T, F: FnOnce() -> Result<T>>(fallback: T, body: F) -> T {
    attempt(body).unwrap_or_else(|error| {
        log(entry_name::<F>(), &error);
        fallback
    })
}

/// The result that a host spells as a code and a message.
pub fn outcome(code: i32, message: &str) -> Result<()> {
    Code::from_number(code).map_or(Ok(()), |code| Err(Error::new(code, message)))
}

/// The name of the exported function that holds the closure `F`, so that no export has to spell its name twice.
pub fn entry_name<F>() -> &'static str {
    enclosing_function(std::any::type_name::<F>())
}

fn enclosing_function(closure: &str) -> &str {
    let function = closure.split(['<', '{']).next().unwrap_or(closure).trim_end_matches(':');
    function.rsplit(':').next().unwrap_or(function)
}

fn trace(closure: &str) {
    tracing::trace!("{}", enclosing_function(closure));
}

/// Logs a failure of the export `entry` that no status can carry.
pub fn log(entry: &str, error: &Error) {
    let _log = ambient::log_level().enter();
    tracing::warn!("{entry}: {error}");
}

#[cfg(test)]
mod tests {
    use simtpu_status::invalid;

    use super::*;

    #[test]
    fn a_panic_becomes_an_error_with_its_text() {
        let error = attempt::<(), _>(|| panic!("slot {}", 7)).unwrap_err();
        assert_eq!(error.code(), Code::Internal);
        assert!(error.message().ends_with("slot 7"));
    }

    #[test]
    fn a_failure_without_a_status_gives_the_fallback() {
        assert_eq!(or_log(-1, || Err(invalid!("no"))), -1);
    }

    #[test]
    fn a_closure_names_its_function() {
        fn name<F: Fn()>(_: F) -> &'static str {
            entry_name::<F>()
        }
        assert_eq!(name(|| ()), "a_closure_names_its_function");
    }
}
