//! What people are told: the job mail that Slurm asks for, and our own findings.

use serde::{Deserialize, Serialize};
use sledger_record::{Text, Timestamp};

use crate::table::Column;

/// One call of Slurm's `MailProg`. It is stored as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct MailRequest {
    pub format: u32,
    pub asked_ms: i64,
    /// These two hold what a user typed.
    pub subject: String,
    pub to: String,
    /// Slurm's word, such as `Began`.
    pub event: Option<String>,
    pub cluster: Option<String>,
    pub job: Option<u32>,
    pub array: Option<u32>,
    pub task: Option<u32>,
    pub restarts: Option<u32>,
    pub uid: Option<u32>,
    pub user: Option<String>,
}

impl MailRequest {
    pub const FORMAT: u32 = 1;

    pub fn asked(&self) -> Timestamp {
        Timestamp(self.asked_ms.div_euclid(1000))
    }

    /// No variable tells, but a job's name comes later in the subject.
    pub fn is_of_whole_array(&self) -> bool {
        self.subject.starts_with("Slurm Array Summary ")
    }

    pub fn is_of_an_end(&self) -> bool {
        matches!(self.event.as_deref(), Some("Ended" | "Failed" | "Requeued" | "StageOut/Teardown"))
    }
}

/// One thing that one person was told. A mail can hold several.
#[derive(Clone, Debug, Default)]
pub struct Notice {
    pub time: Timestamp,
    pub user: Text,
    pub to: String,
    pub rule: Text,
    /// The budget or period that it is about, of which nobody is told twice.
    pub topic: Option<String>,
    pub job_ids: Vec<String>,
    pub finding: String,
    pub cure: Option<String>,
    /// What became of its mail.
    pub status: String,
}

impl Notice {
    pub const WAITING: &str = "waiting";
    pub const SENT: &str = "sent";
    pub const NOT_MAILED: &str = "not mailed";
    pub const DRY_RUN: &str = "dry run";

    /// The names that no rule may have.
    pub const DIGEST: &str = "digest";
    pub const JOB_MAIL: &str = "job-mail";
    pub const STATEMENT: &str = "statement";
    pub const HOLD: &str = "budget-hold";

    pub fn columns<R: AsRef<Self>>() -> Vec<Column<R>> {
        let column = Column::<R>::new;
        vec![
            column("user", "USER", |row| (&row.as_ref().user).into()),
            column("to", "TO", |row| row.as_ref().to.as_str().into()),
            column("rule", "RULE", |row| (&row.as_ref().rule).into()),
            column("job_ids", "JOBS", |row| {
                Some(row.as_ref().job_ids.join(",")).filter(|ids| !ids.is_empty()).into()
            }),
            column("finding", "FINDING", |row| row.as_ref().finding.as_str().into()),
            column("cure", "CURE", |row| row.as_ref().cure.as_deref().into()),
            column("time", "TIME", |row| row.as_ref().time.into()),
            column("status", "STATUS", |row| row.as_ref().status.as_str().into()),
        ]
    }
}

impl AsRef<Self> for Notice {
    fn as_ref(&self) -> &Self {
        self
    }
}
