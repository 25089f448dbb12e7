//! One mail with all that one person is warned of.

use std::collections::BTreeSet;

use sledger_features::{advice::Recommendation, warnings::Finding};

use super::{Mail, Part, Tone};

/// Each finding may come with advice on the first of its examples.
pub fn mail(user: &str, findings: &[(&Finding, Option<Recommendation>)]) -> Mail {
    let mut advised = BTreeSet::new();
    let section =
        |(Finding { rule, summary, examples, jobs, .. }, advice): &(&Finding, Option<Recommendation>)| {
            let mut section = Part { text: vec![format!("{summary}.")], ..Part::titled(&rule.finding) };
            for example in examples {
                let name = example.run.rule_or_name().map_or(String::new(), |name| format!("{name}: "));
                section.add_fact(&format!("Job {}", example.run.id), Some(name + &example.evidence), None);
            }
            let more = jobs - examples.len() as u64;
            section.remarks.extend((more > 0).then(|| format!("And {more} more.")));
            section.remarks.extend(rule.cure.clone());
            if let Some(row) =
                advice.as_ref().filter(|row| row.advice.has_any() && advised.insert(row.name.clone()))
            {
                section.remarks.push(format!("For the next run of {}:", row.name));
                section.add_script(row);
            }
            section
        };
    let clusters = findings.iter().flat_map(|(it, _)| &it.examples).map(|it| &it.run.association.cluster);
    let place = match &Vec::from_iter(clusters.collect::<BTreeSet<_>>())[..] {
        [Some(only)] => format!(" on {only}"),
        _ => String::new(),
    };
    let first = findings.first().map_or("", |(finding, _)| &finding.rule.finding);
    let others =
        if findings.len() > 1 { format!(", and {} more", findings.len() - 1) } else { String::new() };
    let has_jobs = findings.iter().any(|(finding, _)| finding.jobs > 0);
    let footer = "No job was changed or cancelled. For a job's figures, run: sledger job ID";
    Mail {
        kind: "warning",
        subject: format!("Slurm{place}: {first}{others}"),
        user: user.into(),
        title: format!("About your {}{place}", if has_jobs { "jobs" } else { "accounts" }),
        tone: Tone::Warning,
        sections: findings.iter().map(section).collect(),
        footer: vec![if has_jobs { footer } else { "No job was changed or cancelled." }.into()],
        ..Mail::default()
    }
}
