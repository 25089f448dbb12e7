//! Reads another sledger store, with all the evidence behind its runs, and its facts. Nothing in its folder is changed.

use std::{fs, path::Path};

use anyhow::{Result, ensure};
use sledger_model::{
    accounts::{from_slurm::People, hold::Hold},
    answer::{Answer, Caveat},
    fact::{Body, FactQuery},
    merge::forgotten::ForgottenPerson,
    query::{Ledger, Query, Viewer},
};
use sledger_record::spool::{self, INBOX};
use sledger_site::diagnostics::{fail_afterwards, heed_damage, warn};
use sledger_store::{DATABASE, Store, has_had_database};

use super::sink::{Item, Sink};

/// The store's folder, if the path is a store or its database.
pub fn folder_of(path: &Path) -> Option<&Path> {
    if path.join(DATABASE).is_file() || is_unopened_store(path) || has_lost_database(path) {
        return Some(path);
    }
    let parent = path.parent().filter(|_| path.ends_with(DATABASE))?;
    Some(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}

fn has_lost_database(dir: &Path) -> bool {
    Store::exists(dir) && has_had_database(dir)
}

/// One that only the plugins have written to. A folder of dumps may have an `inbox` too.
fn is_unopened_store(dir: &Path) -> bool {
    let has_records = spool::Spool::at(dir.join(INBOX)).files().is_ok_and(|files| !files.is_empty());
    has_records
        || fs::read_dir(dir).is_ok_and(|entries| entries.flatten().map(|entry| entry.file_name()).eq([INBOX]))
            && fs::read_dir(dir.join(INBOX)).is_ok_and(|mut entries| entries.next().is_none())
}

pub fn read(dir: &Path, own_dir: Option<&Path>, sink: &mut Sink) -> Result<()> {
    ensure!(
        dir.canonicalize().ok().as_deref() != own_dir || own_dir.is_none(),
        "it is the store that is being imported into"
    );
    // Records move from the inbox to the database, so in this order none can slip between the two.
    let newest = Store::temporary()?;
    newest.copy_inbox_of(dir)?.warnings().into_iter().for_each(warn);
    [Store::open_untouched(dir)?, newest].into_iter().try_for_each(|store| {
        let view = store.view(Viewer::Admin);
        // Rights and holds come from Slurm alone: the other store may be old, or of another cluster of the same name.
        let mut facts = view.facts(&FactQuery::default())?;
        facts.retain(|fact| ![People::KIND, Hold::KIND].contains(&fact.kind.as_str()));
        for fact in facts {
            let forgotten = ForgottenPerson::read(&fact)?.map(|person| person.imported().fact());
            sink.put_item(Item::Fact(forgotten.unwrap_or(fact)))?;
        }
        view.scan_details(&Query::default(), &mut |detail| {
            sink.put_item(Item::Run(detail.run.id.clone(), detail.into_records().collect()))
        })
        .map(heed_damage)?;
        // A run that is pruned meanwhile comes twice in this order, which does no harm.
        if !view.store().each_pruned(|runs| sink.put_item(Item::Pruned(runs)))? {
            heed_damage(Answer::new((), vec![Caveat::Damaged]));
        }
        Ok(())
    })
}

/// A restore gets the entries and closings since the backup this way.
pub fn bring_books(dir: &Path, store: &Store, is_dry_run: bool) {
    // Reading its runs has already told of a store that cannot be opened.
    let Ok(other) = Store::open_untouched(dir) else { return };
    let (are_here, were) = match is_dry_run {
        true => (store.compare_books(&other).map(|order| order.is_some()), "would be"),
        false => (store.adopt_books(&other), "were"),
    };
    let left_out = format!("the entries and closed statements of {} {were} left out", dir.display());
    match are_here {
        Ok(true) => {}
        Ok(false) => fail_afterwards(format_args!(
            "{left_out}, since this store has others of its own. So this store bills again the jobs that only that one \
             has billed, without its refunds. If this is a restore, close no month: restore again, import that store \
             before any entry is made, and then repeat the newer entries"
        )),
        Err(error) => fail_afterwards(format_args!("{left_out}: {error:#}")),
    }
}
