//! The state of a job or a step.

use std::{fmt, str::FromStr};

use minicbor::{Decode, Encode};

macro_rules! states {
    ($($number:tt $variant:ident $name:literal $code:literal,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Encode, Decode)]
        #[cbor(index_only)]
        pub enum State {
            $(#[n($number)] $variant,)*
        }

        impl State {
            const SPELLINGS: &[(Self, &str, &str)] = &[$((Self::$variant, $name, $code),)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }
    };
}

// The first twelve are numbered as in `enum job_states`.
states! {
    0 Pending "PENDING" "PD",
    1 Running "RUNNING" "R",
    2 Suspended "SUSPENDED" "S",
    3 Completed "COMPLETED" "CD",
    4 Cancelled "CANCELLED" "CA",
    5 Failed "FAILED" "F",
    6 Timeout "TIMEOUT" "TO",
    7 NodeFail "NODE_FAIL" "NF",
    8 Preempted "PREEMPTED" "PR",
    9 BootFail "BOOT_FAIL" "BF",
    10 Deadline "DEADLINE" "DL",
    11 OutOfMemory "OUT_OF_MEMORY" "OOM",
    12 Requeued "REQUEUED" "RQ",
    13 Resizing "RESIZING" "RS",
    14 Revoked "REVOKED" "RV",
}

impl State {
    pub fn all() -> impl Iterator<Item = Self> {
        Self::SPELLINGS.iter().map(|(state, ..)| *state)
    }

    /// Every name that Slurm prints for a state. From 25.11, a requeued job that waits with the highest
    /// priority is EXPEDITING.
    pub fn names() -> impl Iterator<Item = (Self, &'static str)> {
        Self::all().map(|state| (state, state.name())).chain([(Self::Pending, "EXPEDITING")])
    }

    /// Whether this run is over, though the job may go on in another.
    pub fn is_finished(self) -> bool {
        !matches!(self, Self::Pending | Self::Running | Self::Suspended)
    }

    /// Whether the run ended without its result, and not because someone stopped or moved it.
    pub fn is_failure(self) -> bool {
        use State::*;
        matches!(self, Failed | Timeout | NodeFail | BootFail | Deadline | OutOfMemory)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid job state: expected one of {names}", names = State::all().map(State::name).collect::<Vec<_>>().join(", "))]
pub struct BadState(String);

impl FromStr for State {
    type Err = BadState;

    /// Reads a state's name or its short code, in any letter case.
    fn from_str(text: &str) -> Result<Self, BadState> {
        Self::SPELLINGS
            .iter()
            .find(|(_, name, code)| name.eq_ignore_ascii_case(text) || code.eq_ignore_ascii_case(text))
            .map(|(state, ..)| *state)
            .or_else(|| Some(Self::names().find(|(_, name)| name.eq_ignore_ascii_case(text))?.0))
            .ok_or_else(|| BadState(text.to_owned()))
    }
}
