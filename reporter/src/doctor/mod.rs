//! The checks of `sledger doctor`. Each says what it found and, if that is bad, the cure.

pub mod coverage;
pub mod plugins;
pub mod store;
pub mod transport;

use std::fmt::Display;

use crate::table::Column;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Ok,
    /// It does not apply to this host or this user.
    Skipped,
    Warning,
    Problem,
}

impl Status {
    pub fn name(self) -> &'static str {
        ["ok", "skipped", "warning", "problem"][self as usize]
    }
}

pub struct Finding {
    pub check: &'static str,
    pub status: Status,
    pub found: String,
    pub cure: Option<String>,
}

impl Finding {
    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("check", "CHECK", |finding| finding.check.into()),
            column("status", "STATUS", |finding| finding.status.name().into()),
            column("finding", "FINDING", |finding| finding.found.as_str().into()),
            column("cure", "CURE", |finding| finding.cure.as_deref().into()),
        ]
    }
}

/// A check's name.
#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

impl Check {
    pub fn ok(self, found: impl Display) -> Finding {
        Finding { check: self.0, status: Status::Ok, found: found.to_string(), cure: None }
    }

    pub fn skipped(self, why: impl Display) -> Finding {
        Finding { status: Status::Skipped, ..self.ok(why) }
    }

    pub fn warning(self, found: impl Display, cure: impl Display) -> Finding {
        Finding { status: Status::Warning, cure: Some(cure.to_string()), ..self.ok(found) }
    }

    pub fn problem(self, found: impl Display, cure: impl Display) -> Finding {
        Finding { status: Status::Problem, ..self.warning(found, cure) }
    }
}
