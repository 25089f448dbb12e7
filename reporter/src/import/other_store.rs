//! Reads another sledger store, with all the evidence behind its runs.

use std::{path::Path, time::Duration};

use anyhow::{Result, bail};

use super::sink::{Item, Sink};
use crate::{
    model::query::{Ledger, Query, Viewer},
    store::{DATABASE, Store},
    system::diagnostics::warn,
};

const FOLD_PATIENCE: Duration = Duration::from_secs(60);

/// The store's folder, if the path is a store or its database.
pub fn folder_of(path: &Path) -> Option<&Path> {
    if Store::exists(path) {
        return Some(path);
    }
    let parent = path.parent().filter(|_| path.ends_with(DATABASE))?;
    Some(if parent.as_os_str().is_empty() { Path::new(".") } else { parent })
}

pub fn read(dir: &Path, own_dir: Option<&Path>, is_dry_run: bool, sink: &mut Sink) -> Result<()> {
    let store = Store::open(dir)?;
    if store.dir() == own_dir {
        bail!("it is the store that is being imported into");
    }
    if store.is_writable() && !is_dry_run {
        store.fold_inbox(FOLD_PATIENCE)?.warnings().into_iter().for_each(warn);
    } else if store.inbox().is_some_and(|inbox| inbox.files().is_ok_and(|files| !files.is_empty())) {
        let why = if is_dry_run { "this is a dry run" } else { "you may not write to it" };
        warn(format_args!("{}: the records in its inbox are left out, as {why}", dir.display()));
    }
    store.view(Viewer::Admin).scan_details(&Query::default(), &mut |detail| {
        sink.put_item(Item::Run(detail.run.id.clone(), detail.into_records().collect()))
    })
}
