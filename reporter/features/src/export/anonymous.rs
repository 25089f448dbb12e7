//! Gives numbers in place of the names and ids in an export, and leaves out what users wrote.

use std::{fs, io::ErrorKind, path::Path, sync::Arc};

use anyhow::{Context, Result, ensure};
use rustc_hash::FxHashMap;
use sledger_draw::{access::Readers, file::write_whole};
use sledger_model::{
    merge::forgotten::erase_texts,
    run::{Run, RunDetail},
};
use sledger_record::{Association, Part, Text};

use crate::batsim::swf::Numbering;

/// Marks a Parquet folder. Spark and Trino pass over a name that begins with an underscore.
const MARK: &str = "_anonymised";

/// Each kind is numbered in the order in which the export meets it, so the numbers tell nothing else.
#[derive(Default)]
pub struct Anonymiser {
    names: FxHashMap<&'static str, Numbering>,
    uids: Ids,
    gids: Ids,
    jobs: Ids,
}

#[derive(Default)]
struct Ids(FxHashMap<u32, u32>);

impl Ids {
    fn renumber(&mut self, id: &mut u32) {
        let next = self.0.len() as u32 + 1;
        *id = *self.0.entry(*id).or_insert(next);
    }
}

impl Anonymiser {
    /// What is unknown stays so.
    fn rename(&mut self, kind: &'static str, name: Option<Text>) -> Option<Text> {
        Some(format!("{kind}{}", self.names.entry(kind).or_default().of(name?)).into())
    }

    /// Price the run first, since rates go by its names.
    pub fn run(&mut self, run: &mut Run) {
        let Association { user, uid, group, gid, account, partition, qos, cluster: _ } =
            Arc::make_mut(&mut run.association);
        let (request, outcome) = (&mut run.request, &mut run.outcome);
        let name = self.rename("job", request.name.take());
        erase_texts(request);
        request.name = name;
        // Slurm may go on in free words.
        request.reason.take_if(|reason| !reason.bytes().all(|byte| byte.is_ascii_alphanumeric()));

        // Root is nobody, and Slurm itself cancels jobs under that uid.
        let is_by_root = outcome.cancelled_by == Some(0);
        outcome.canceller.take_if(|_| is_by_root);
        let cancelled_by = outcome.cancelled_by.iter_mut().filter(|_| !is_by_root);
        uid.iter_mut().chain(cancelled_by).for_each(|uid| self.uids.renumber(uid));
        gid.iter_mut().for_each(|gid| self.gids.renumber(gid));
        for (kind, name) in [
            ("user", user),
            ("user", &mut outcome.canceller),
            ("group", group),
            ("account", account),
            ("partition", partition),
            ("qos", qos),
            ("wckey", &mut request.wckey),
            ("reservation", &mut request.reservation),
        ] {
            *name = self.rename(kind, name.take());
        }

        let lead = run.id.part.as_mut().map(|part| match part {
            Part::Range { array, .. } | Part::Task { array, .. } => array,
            Part::Component { leader, .. } => leader,
        });
        lead.into_iter().chain(&mut run.id.raw).for_each(|id| self.jobs.renumber(id));
        run.program = self.rename("program", run.program.take());
        run.io_profiles.iter_mut().for_each(|profile| profile.program = None);
    }

    /// For the formats that have steps. They take nothing else from the records.
    pub fn detail(&mut self, detail: &mut RunDetail) {
        self.run(&mut detail.run);
        detail.job_records.iter_mut().flat_map(|record| &mut record.steps).for_each(|step| step.name = None);
    }
}

/// A Parquet export adds to its folder, and each anonymous one has numbers of its own. So it shares a folder with no other.
pub fn reserve_folder(folder: &Path, is_anonymous: bool) -> Result<()> {
    let shown = folder.display();
    ensure!(
        !folder.join(MARK).exists(),
        "{shown} holds an anonymised export, which cannot be added to: name a new folder"
    );
    if !is_anonymous {
        return Ok(());
    }
    let is_empty = match fs::read_dir(folder) {
        Err(error) if error.kind() == ErrorKind::NotFound => true,
        entries => entries.with_context(|| format!("cannot read {shown}"))?.next().is_none(),
    };
    ensure!(is_empty, "{shown} is not empty, and its files may name people: --anonymise needs a new folder");
    Readers::Owner.make_folders(folder).with_context(|| format!("cannot write {shown}"))?;
    write_whole(&folder.join(MARK), |_| Ok(()))
}
