//! One mail with all that one person is warned of.

use std::collections::BTreeSet;

use sledger_features::{advice::Recommendation, warnings::Finding};
use sledger_record::Text;

use super::{Mail, Part, Tone};

/// Each finding may come with advice on the first of its examples.
pub fn mail(user: &str, findings: &[(&Finding, Option<Recommendation>)]) -> Mail {
    let mut advised = BTreeSet::new();
    let clusters = BTreeSet::from_iter(findings.iter().flat_map(|(finding, _)| &finding.clusters));
    let on = |cluster: Option<&Text>| cluster.map_or(String::new(), |cluster| format!(" on {cluster}"));
    let place = on(clusters.first().filter(|_| clusters.len() == 1).and_then(|only| only.as_ref()));
    let on_own = |cluster: Option<&Text>| on(cluster.filter(|_| clusters.len() > 1));
    let section =
        |(Finding { rule, summary, examples, jobs, .. }, advice): &(&Finding, Option<Recommendation>)| {
            let mut section = Part { text: vec![format!("{summary}.")], ..Part::titled(&rule.finding) };
            for example in examples {
                let name = example.run.rule_or_name().map_or(String::new(), |name| format!("{name}: "));
                let job =
                    format!("Job {}{}", example.run.id, on_own(example.run.association.cluster.as_ref()));
                section.add_fact(&job, Some(name + &example.evidence), None);
            }
            let more = jobs - examples.len() as u64;
            section.remarks.extend((more > 0).then(|| format!("And {more} more.")));
            section.remarks.extend(rule.cure.clone());
            if let Some(row) = advice.as_ref().filter(|row| {
                row.advice.has_any() && advised.insert((row.name.clone(), row.cluster().cloned()))
            }) {
                section.remarks.push(format!("For the next run of {}{}:", row.name, on_own(row.cluster())));
                section.add_script(row);
            }
            section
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
