//! The panic barrier. Every hook and every thread of a plugin runs behind it.
//!
//! In a debug build, a hook panics for as long as a file `/run/sledger-panic/HOOK` exists, so that
//! tests can watch what Slurm makes of it. A release build has no such code.

use std::{
    any::Any,
    fmt,
    panic::{self, AssertUnwindSafe},
    sync::{Mutex, Once, PoisonError},
};

use crate::log;

/// Where the latest panic was raised, which its payload does not say.
static LOCATION: Mutex<Option<String>> = Mutex::new(None);

#[derive(Debug)]
pub struct Panicked {
    hook: &'static str,
    message: String,
    location: Option<String>,
}

impl fmt::Display for Panicked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "panic in {}: {}", self.hook, self.message)?;
        if let Some(location) = &self.location {
            write!(f, " (at {location})")?;
        }
        f.write_str("; please report this bug")
    }
}

impl std::error::Error for Panicked {}

/// Runs `body`, and logs a panic in it. For hooks that run a few times in a process's life.
pub fn guard<T>(hook: &'static str, body: impl FnOnce() -> T) -> Option<T> {
    catch(hook, body).inspect_err(|panicked| log::error(panicked)).ok()
}

/// Runs `body`, and leaves a panic in it for the caller to tell.
pub fn catch<T>(hook: &'static str, body: impl FnOnce() -> T) -> Result<T, Panicked> {
    let guarded = AssertUnwindSafe(|| {
        silence_panics();
        #[cfg(debug_assertions)]
        assert!(!std::path::Path::new("/run/sledger-panic").join(hook).exists(), "provoked by a test");
        body()
    });
    panic::catch_unwind(guarded).map_err(|payload| Panicked {
        hook,
        message: message_of(&*payload).to_owned(),
        location: LOCATION.lock().unwrap_or_else(PoisonError::into_inner).take(),
    })
}

/// Rust would print to standard error, which may be a job's. Each plugin has its own copy of this setting.
fn silence_panics() {
    static SILENCED: Once = Once::new();
    SILENCED.call_once(|| {
        if log::is_inside_slurm() {
            panic::set_hook(Box::new(|panic| {
                *LOCATION.lock().unwrap_or_else(PoisonError::into_inner) =
                    panic.location().map(ToString::to_string);
            }));
        }
    });
}

fn message_of(payload: &(dyn Any + Send)) -> &str {
    let formatted = payload.downcast_ref::<String>().map(String::as_str);
    formatted.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panic_stops_at_the_barrier_and_is_described() {
        assert_eq!(guard("init", || 7), Some(7));
        let panicked = catch("init", || panic!("no {}", "luck".to_owned())).unwrap_err();
        assert_eq!(panicked.to_string(), "panic in init: no luck; please report this bug");
    }
}
