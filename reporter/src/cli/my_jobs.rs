//! `sledger` with no arguments.

use std::io::{ErrorKind, Write};

use anyhow::Result;
use sledger_features::{my_jobs::MyJobs, selection::Selection};
use sledger_model::{
    inquiry::Inquiry,
    query::{Filter, Ledger, Viewer},
    table::human::sentence,
};
use sledger_site::{diagnostics::stdout, names};

use super::{
    selection::{SelectionArgs, answer},
    source::{NoStore, unserved_site_store},
    watching,
};

const HELP: &str = "`sledger --help` lists the commands.";

pub fn run() -> Result<()> {
    let mut out = stdout();
    let shown = show(&mut out);
    writeln!(out, "{HELP}")?;
    shown.and(Ok(out.flush()?))
}

fn show(out: &mut impl Write) -> Result<()> {
    let mut args = SelectionArgs::default();
    args.source.wants_newest = true;
    let zone = args.zone();
    let gather = |ledger: &dyn Ledger| {
        let filter = Filter { owner: Some(names::me()), ..Filter::default() };
        answer(&zone, |caveats| {
            MyJobs::gather(&Selection::new(Inquiry::new(ledger, caveats), filter, zone.clone())?)
        })
    };
    let lacks_store = match args.source.store_dir() {
        Ok(dir) => dir.is_some_and(|dir| match dir.read_dir() {
            Ok(mut files) => files.next().is_none(),
            Err(error) => error.kind() == ErrorKind::NotFound,
        }),
        Err(error) => error.is::<NoStore>(),
    };
    if lacks_store {
        // The advice below holds on a host without Slurm too.
        let queued = watching::own_jobs().and_then(|queue| gather(&queue.view(Viewer::Admin)));
        queued.iter().filter(|jobs| !jobs.is_empty()).try_for_each(|jobs| jobs.write(out))?;
        let cause = unserved_site_store().filter(|_| args.source.store.named().is_none());
        let cause = sentence(cause.as_deref().unwrap_or("there is no store of jobs yet"));
        writeln!(out, "{cause} `sledger import` copies your history from sacct.")?;
        return Ok(());
    }
    let jobs = gather(&*args.source.open(&[], &zone)?)?;
    jobs.write(out)?;
    let one = jobs.example().map_or("`sledger job last` shows your newest job".into(), |id| {
        format!("`sledger job {id}` tells more")
    });
    Ok(writeln!(out, "{one}, and `sledger jobs --me` lists your jobs.")?)
}
