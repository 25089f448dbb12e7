//! Finds a forgotten name where it is part of something that is not the person's, so that the admin hears of it.

use std::collections::BTreeSet;

use anyhow::Result;
use sledger_model::{
    accounts::from_slurm::Placement,
    books::journal::Journal,
    fact::Body,
    machine::{Outage, Reservation},
    merge::forgotten::mentions,
    table::human::count,
    user_name,
};
use sledger_record::{Association, JobRecord, Request, Text};

use crate::{Batch, associations, facts, packs, rows::RunRow};

impl Batch<'_> {
    /// Each in a few words.
    pub(super) fn mentions_of(&mut self, name: &str, journal: &Journal) -> Result<Vec<String>> {
        let mut found = BTreeSet::new();
        let mut look = |what: &str, text: Option<&Text>| {
            found.extend(text.filter(|text| mentions(text, name)).map(|text| format!("the {what} {text}")));
        };
        associations::ids_where(
            &self.transaction,
            |Association { account, group, partition, qos, .. }| {
                let labels = [("account", account), ("group", group), ("partition", partition), ("QOS", qos)];
                labels.into_iter().for_each(|(what, text)| look(what, text.as_ref()));
                false
            },
        )?;
        for kind in [Placement::KIND, Reservation::KIND] {
            facts::readable(&self.transaction, kind)?.iter().for_each(|fact| look(kind, Some(&fact.subject)));
        }
        for fact in facts::readable(&self.transaction, Outage::KIND)? {
            look("outage's reason", fact.read::<Outage>()?.and_then(|outage| outage.reason).as_ref());
        }

        let entries = journal.entries.iter().filter(|entry| mentions(&entry.reason, name));
        found.extend(entries.map(|entry| format!("the reason of entry {}", entry.number)));

        let mut runs = 0;
        for id in packs::ids_with(&self.transaction, user_name::key(name).as_bytes())? {
            let Some(row) = RunRow::read(&self.transaction, id)? else { continue };
            let jobs = row.evidence(self.associations.get(&self.transaction, row.association)?)?.jobs;
            runs += u64::from(jobs.iter().flat_map(texts).any(|text| mentions(text, name)));
        }
        found.extend(
            (runs > 0).then(|| format!("a name, path, comment or the like in {}", count(runs, "run"))),
        );
        Ok(found.into_iter().collect())
    }
}

fn texts(JobRecord { request, steps, .. }: &JobRecord) -> impl Iterator<Item = &Text> {
    let Request { name, comment, work_dir, submit_line, script_path, stdout_path, stderr_path, .. } = request;
    let own = [name, comment, work_dir, submit_line, script_path, stdout_path, stderr_path];
    own.into_iter()
        .chain([&request.wckey, &request.reservation])
        .chain(steps.iter().map(|step| &step.name))
        .flatten()
}
