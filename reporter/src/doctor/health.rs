//! What the doctor checks quickly, as metrics.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, Result};
use sledger_model::{
    condition::{Comparison, Condition},
    grouping::{Grouping, Groupings, Method},
    inquiry::Inquiry,
    query::Filter,
    table::metric::Metric,
};
use sledger_record::{
    Seconds, Timestamp,
    spool::{INBOX, Spool},
};
use sledger_site::settings;
use sledger_store::{DATABASE, MailQueue, Store};
use sledger_wire::{Backlog, Destination};

use super::{coverage, transport};

const DAY: Seconds = Seconds(86_400);

fn backlog(spool: &Spool) -> Result<[f64; 2]> {
    let (bytes, age) =
        transport::backlog(spool).with_context(|| format!("cannot read {}", spool.dir().display()))?;
    Ok([bytes as f64, age.as_secs() as f64])
}

/// Call this before the store is opened, which empties the inbox.
pub fn of_inbox(store_dir: &Path) -> Result<Vec<Metric>> {
    let inbox = Spool::at(store_dir.join(INBOX));
    let [bytes, age] = backlog(&inbox)?;
    Ok(vec![
        Metric::single("sledger_inbox_bytes", "Records that wait in the store's inbox.", bytes),
        Metric::single("sledger_inbox_age_seconds", "How long the oldest of them has waited.", age),
        Metric::single(
            "sledger_inbox_refused_records_total",
            "Records that found no room, there or in the controller's memory, or that its plugin failed on.",
            inbox.losses() as f64,
        ),
    ])
}

pub fn of_store(dir: &Path) -> Result<Vec<Metric>> {
    let store = Store::open(dir)?;
    let size = fs::metadata(dir.join(DATABASE)).ok().map(|file| file.len() as f64);
    let (torn, set_aside) = (store.damaged_records()? as f64, store.set_aside()?.len() as f64);
    Ok(vec![
        Metric::single("sledger_store_bytes", "The size of the store's database.", size),
        Metric::single(
            "sledger_inbox_lost_records_total",
            "Records that were torn or damaged in the inbox.",
            torn,
        ),
        Metric::single("sledger_damaged_records", "Stored records that had to be set aside.", set_aside),
    ])
}

/// How many mails of any kind wait, and for how long the oldest has.
pub fn mail_backlog(store_dir: &Path) -> Result<(u64, Duration)> {
    let of_jobs = MailQueue::open(store_dir)?.map(|queue| queue.backlog()).transpose()?;
    let ((mails, age), letters) = (of_jobs.unwrap_or_default(), Store::open(store_dir)?.waiting_letters()?);
    let oldest = letters.first().and_then(|written| Timestamp::now().since(*written)).unwrap_or_default();
    Ok((mails + letters.len() as u64, age.max(Duration::from_secs(oldest.0))))
}

pub fn of_mail(store_dir: &Path) -> Result<Vec<Metric>> {
    let (mails, age) = mail_backlog(store_dir)?;
    Ok(vec![
        Metric::single("sledger_waiting_mails", "Mails that no mail server has taken yet.", mails as f64),
        Metric::single(
            "sledger_waiting_mail_age_seconds",
            "How long the oldest has waited.",
            age.as_secs() as f64,
        ),
    ])
}

/// `None` unless plugstack.conf gives this host a spool.
pub fn of_spool() -> Result<Option<Vec<Metric>>> {
    let destination = settings::plugstack_line().and_then(|line| Destination::parse(&line.arguments).0);
    let Some(Destination::Server(remote)) = destination else { return Ok(None) };
    let spool = Backlog::at(&remote.spool);
    let [bytes, age] = backlog(spool.spool())?;
    Ok(Some(vec![
        Metric::single("sledger_spool_bytes", "Records that wait on this node.", bytes),
        Metric::single("sledger_spool_age_seconds", "How long the oldest of them has waited.", age),
        Metric::single(
            "sledger_spool_lost_records_total",
            "Records that found no room.",
            spool.losses() as f64,
        ),
    ]))
}

pub fn of_ledger(inquiry: Inquiry) -> Result<Vec<Metric>> {
    let since = Timestamp(Timestamp::now().0.saturating_sub_unsigned(DAY.0));
    let recent = Filter { since: Some(since), ..Filter::default() };
    let all = Grouping { measures: vec![Method::Most.of("end")], ..Grouping::default() };
    let all = Groupings { each: vec![all], ..Groupings::default() };
    let with = |flag| {
        let filter = recent.clone().and(Condition::compare(flag, Comparison::Equal, 1.0));
        inquiry.group(&filter, &all).map(|grouped| grouped.runs as f64)
    };
    let last_end = inquiry.group(&recent, &all)?.groups[0].first().and_then(|group| group.whole(0));
    let mut metrics = vec![
        Metric::single(
            "sledger_partial_jobs",
            "Runs of the last day that lack a final record.",
            with("partial")?,
        ),
        Metric::single("sledger_runaway_jobs", "Runs of the last day that Slurm forgot.", with("runaway")?),
        Metric::single(
            "sledger_last_job_end_timestamp_seconds",
            "When the newest run of the last day ended.",
            last_end.map(|time| time as f64),
        ),
        Metric::single(
            "sledger_queue_seen_timestamp_seconds",
            "When Slurm's queue was last seen.",
            inquiry.queue_seen().map(|time| time.0 as f64),
        ),
    ];
    let nodes = coverage::nodes(inquiry, since)?;
    // Without the plugin, no node is meant to speak.
    if settings::plugstack_line().is_some() || nodes.values().any(|node| node.silent < node.runs) {
        let silent = Vec::from_iter(nodes.iter().filter(|(_, node)| node.has_fallen_silent()));
        let each = silent.iter().map(|(name, _)| (vec![("node", (*name).clone())], Some(1.0)));
        metrics.extend([
            Metric::single(
                "sledger_silent_nodes",
                "Nodes that sent nothing of their newest runs.",
                silent.len() as f64,
            ),
            Metric::new("sledger_node_silent", "1 for each of those nodes.", each),
        ]);
    }
    Ok(metrics)
}
