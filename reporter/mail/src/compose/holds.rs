//! One mail with all of a person's accounts that were held or released.
//!
//! It has no figures, since its reader may belong only to an account below the one with the budget.

use sledger_model::fact::Fact;

use super::{Mail, Part, Tone};

pub fn headline(Fact { subject: account, until, .. }: &Fact) -> String {
    match until {
        None => format!("The budget of {account} is spent, so its new jobs wait"),
        Some(_) => format!("The budget of {account} no longer holds its jobs"),
    }
}

/// There is at least one hold.
pub fn mail(user: &str, holds: &[&Fact]) -> Mail {
    let section = |hold: &&Fact| {
        let account = &hold.subject;
        let text = match hold.until {
            None => vec![
                format!(
                    "No new job of {account}, or of an account below it, starts until its budget is raised. You can still submit jobs."
                ),
                "If the work needs more, ask the account's coordinator or the cluster's admins.".into(),
            ],
            Some(_) => {
                vec![format!("The waiting jobs of {account} can start. You need not submit them again.")]
            }
        };
        Part { text, ..Part::titled(headline(hold)) }
    };
    let (first, more) = (holds[0], holds.len() - 1);
    let others = if more > 0 { format!(", and {more} more") } else { String::new() };
    Mail {
        kind: "warning",
        subject: format!("Slurm on {}: {}{others}", first.cluster, headline(first)),
        user: user.into(),
        title: format!("About your accounts on {}", first.cluster),
        tone: if holds.iter().all(|hold| hold.until.is_some()) { Tone::Good } else { Tone::Warning },
        sections: holds.iter().map(section).collect(),
        footer: vec![
            "No job was cancelled, and running jobs go on. For your budgets, run: sledger accounts --budgets"
                .into(),
        ],
        ..Mail::default()
    }
}
