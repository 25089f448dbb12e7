//! The logs of Snakemake 5 to 9, with any of its ways to submit to Slurm.
//!
//! Several threads write to a log, so what it says of a job is joined by Snakemake's number for it.

use std::{collections::VecDeque, sync::LazyLock};

use jiff::{civil::DateTime, tz::TimeZone};
use regex::Regex;
use rustc_hash::FxHashMap;
use sledger_model::recurring::workflow_run;
use sledger_record::{JobId, Part, Text, Timestamp};

use super::{
    NoJobId, Submission,
    memory_limit::{Kept, weight},
    pattern,
    snakemake_text::{Messages, external_id},
};

macro_rules! patterns {
    ($($name:ident = $source:literal;)*) => { $(static $name: LazyLock<Regex> = LazyLock::new(|| pattern($source));)* };
}

patterns! {
    STAMP = r"^\[\w{3} (\w{3} +\d+ [\d:]{8} \d{4})\] ?";
    RULE = r"^(Error in )?(?:local)?(?:rule|checkpoint) (\S+):$";
    FIELD = r"^(?:input|output|log|jobid|benchmark|reason|wildcards|threads|resources|(?:cluster|external)_jobid): ";
    GROUP = r"^[Gg]roup job (.+) \(jobs in lexicogr\. order\):$";
    GROUP_ERROR = r"^Error in group (?:job )?(.+):$";
    MESSAGE = r"^Job (\d+): ";
    NAMED_LATER = r"^Finished jobid: (\d+) \(Rule: (\S+)\)";
    CLUSTER = r"(?s)(Submitted (?:group |DRMAA )?|Resuming incomplete )job (\S+) with external jobid '?(.*?)'?\.?$";
    NATIVE = r"(?s)Job (\S+) has been submitted with SLURM jobid (.+?) \(log: (.*)\)\.?$";
    ARRAY = r"Submitted array job with Snakemake IDs ([\d, ]+) and SLURM job ID (\S+?)\.(?: The individual task IDs are (\d+)|$| )";
    FAILED_ID = r"^SLURM-job '([^']+)' failed";
    LOG_FOLDER = r"(?:^|/)(rule|group)_([^/]+)/";
}

const LOG_HINT: &str = " (check log file(s) for error details)";

/// Of one job or group.
const MOST_LOGS: usize = 1000;

/// A longer list of inputs is not kept.
const LONGEST_INPUTS: usize = 4096;

/// What the lines since the last unindented one describe.
#[derive(Default)]
struct Block {
    is_error: bool,
    number: Option<Text>,
    rule: Option<Text>,
    wildcards: Option<Text>,
    inputs: Option<Text>,
    logs: Vec<Text>,
    external_id: Option<Text>,
}

/// What is known of one of Snakemake's jobs or groups.
#[derive(Clone, Default)]
struct Job {
    rule: Option<Text>,
    wildcards: Option<Text>,
    inputs: Option<Text>,
    logs: Vec<Text>,
    /// A group's jobs.
    members: Vec<Text>,
    /// Another group of its name waited beside it, so it may have been taken for that one.
    is_doubtful: bool,
    /// The indices of its submissions.
    tries: Vec<usize>,
}

#[derive(Default)]
pub struct Reader {
    time: Option<Timestamp>,
    run_id: Option<Text>,
    messages: Messages,
    block: Option<Block>,
    is_in_group: bool,
    /// Groups that were announced. Their UUID only comes with their submission.
    waiting_groups: VecDeque<Job>,
    /// Numbers begin again with each run that is appended to a log.
    jobs: FxHashMap<Text, Job>,
    submissions: Vec<Submission>,
    by_slurm_id: FxHashMap<(JobId, Option<Text>), usize>,
    bytes: usize,
}

impl Reader {
    pub fn read(&mut self, whole: &str, zone: &TimeZone) -> Result<(), NoJobId> {
        let mut line = whole.trim();
        if line.is_empty() {
            return Ok(());
        }
        // A system log may drop the indentation.
        let is_indented = whole.starts_with([' ', '\t']) || FIELD.is_match(line);
        if !is_indented {
            self.close_block();
            self.is_in_group = false;
        }
        if let Some(stamp) = STAMP.captures(line) {
            let time =
                DateTime::strptime("%b %e %H:%M:%S %Y", &stamp[1]).and_then(|time| zone.to_timestamp(time));
            self.time = time.ok().map(|time| Timestamp(time.as_second())).or(self.time);
            line = &line[stamp[0].len()..];
        }
        if !is_indented || self.is_in_group {
            self.read_heading(line);
        }
        if is_indented {
            self.read_field(line);
        }
        let (message, broken) = self.messages.add(line);
        let read = message.map_or(Ok(()), |message| self.read_submission(&message));
        broken.map_or(read, Err)
    }

    pub fn kept(&self) -> Kept {
        let described = (self.jobs.len() + self.waiting_groups.len()) * size_of::<Job>();
        Kept { jobs: self.submissions.len(), bytes: self.bytes + described }
    }

    pub fn unfinished_message(&mut self) -> Option<String> {
        self.messages.unfinished()
    }

    fn read_heading(&mut self, line: &str) {
        if let Some(rule) = RULE.captures(line) {
            self.open(Block {
                is_error: rule.get(1).is_some(),
                rule: Some(rule[2].into()),
                ..Block::default()
            });
        } else if let Some(message) = MESSAGE.captures(line) {
            self.open(Block { number: Some(message[1].into()), ..Block::default() });
        } else if let Some(group) = GROUP.captures(line) {
            self.bytes += weight(&group[1]);
            self.waiting_groups.push_back(Job { rule: Some(group[1].into()), ..Job::default() });
            self.is_in_group = true;
        } else if GROUP_ERROR.is_match(line) {
            self.open(Block { is_error: true, ..Block::default() });
        } else if let Some(finished) = NAMED_LATER.captures(line) {
            self.bytes += finished[0].len();
            self.jobs.entry(finished[1].into()).or_default().rule = Some(finished[2].into());
        } else if let Some(id) = line.strip_prefix("SLURM run ID: ") {
            self.run_id = workflow_run(id).map(Text::from);
        } else if line == "Building DAG of jobs..." {
            self.close_run();
        }
    }

    fn open(&mut self, block: Block) {
        self.close_block();
        self.block = Some(block);
    }

    /// The first of each field counts, since a shell command that follows may hold anything.
    fn read_field(&mut self, line: &str) {
        let Some((block, (name, value))) = self.block.as_mut().zip(line.split_once(": ")) else { return };
        let (field, value) = match name {
            "jobid" => (&mut block.number, value),
            "wildcards" => (&mut block.wildcards, value),
            "input" if value.len() <= LONGEST_INPUTS => (&mut block.inputs, value),
            "cluster_jobid" | "external_jobid" => (&mut block.external_id, value),
            "message" => match FAILED_ID.captures(value).and_then(|failed| failed.get(1)) {
                Some(id) => (&mut block.external_id, id.as_str()),
                None => return,
            },
            "log" => {
                let logs = value.trim_end_matches(LOG_HINT).split(", ").take(MOST_LOGS - block.logs.len());
                return block.logs.extend(logs.map(Text::from));
            }
            _ => return,
        };
        field.get_or_insert_with(|| value.into());
    }

    fn close_block(&mut self) {
        let Some(block) = self.block.take() else { return };
        let texts = [&block.number, &block.rule, &block.wildcards, &block.inputs]
            .into_iter()
            .flatten()
            .chain(&block.logs);
        self.bytes += texts.map(|text| weight(text)).sum::<usize>();
        if block.is_error {
            self.note_failure(&block);
        }
        let Some(number) = block.number else { return };
        if let Some(group) = self.waiting_groups.back_mut().filter(|_| self.is_in_group) {
            group.members.push(number.clone());
        }
        let job = self.jobs.entry(number).or_default();
        job.rule = block.rule.or(job.rule.take());
        if !block.is_error {
            (job.wildcards, job.inputs, job.logs) = (block.wildcards, block.inputs, block.logs);
        }
    }

    fn note_failure(&mut self, error: &Block) {
        let named = || self.by_slurm_id.get(&external_id(error.external_id.as_ref()?).ok()?);
        let latest = || self.jobs.get(error.number.as_ref()?)?.tries.last();
        if let Some(&index) = named().or_else(latest) {
            self.submissions[index].has_failed = true;
            add_new(&mut self.submissions[index].logs, &error.logs);
        }
    }

    fn read_submission(&mut self, line: &str) -> Result<(), NoJobId> {
        if let Some(found) = CLUSTER.captures(line) {
            // The thread that announces a group also submits it.
            self.name_group(&found[2], self.waiting_groups.len().checked_sub(1));
            self.submit(&found[2], external_id(&found[3])?).is_resumed = found[1].starts_with("Resuming");
        } else if let Some(found) = NATIVE.captures(line) {
            let folder = LOG_FOLDER.captures_iter(&found[3]).last();
            if let Some(group) = folder.as_ref().filter(|folder| &folder[1] == "group") {
                let waiting = self.waiting_group_in(&group[2]);
                self.name_group(&found[1], waiting);
            }
            let submission = self.submit(&found[1], external_id(&found[2])?);
            submission.rule = folder.map(|folder| folder[2].into());
            // sbatch names the file by the id alone, whatever the executor took for the id.
            let log = found[3].replace(&format!("/{}.log", &found[2]), &format!("/{}.log", submission.job));
            let bytes = weight(&log);
            add_new(&mut submission.logs, &[log.into()]);
            self.bytes += bytes;
        } else if let Some(found) = ARRAY.captures(line) {
            let (array, cluster) = external_id(&found[2])?;
            let first = found.get(3).and_then(|first| first.as_str().parse().ok()).unwrap_or(1);
            for (number, index) in found[1].split(',').zip(first..=u32::MAX) {
                let part = Some(Part::Task { array: array.lead(), index: Some(index) });
                self.submit(number.trim(), (JobId { raw: None, part }, cluster.clone()));
            }
        }
        Ok(())
    }

    /// The Slurm executor names a group's log folder `NAME`, or `NAME_RULE_RULE`.
    fn waiting_group_in(&mut self, folder: &str) -> Option<usize> {
        let fits = |name: &&Text| {
            folder.strip_prefix(name.as_str()).is_some_and(|rest| rest.is_empty() || rest.starts_with('_'))
        };
        let names = self.waiting_groups.iter().filter_map(|group| group.rule.as_ref());
        let name = names.filter(fits).max_by_key(|name| name.len()).cloned();
        let mut alike = self.waiting_groups.iter_mut().enumerate().filter(|(_, group)| group.rule == name);
        let (index, first) = alike.next()?;
        if let Some((_, second)) = alike.next() {
            (first.is_doubtful, second.is_doubtful) = (true, true);
        }
        Some(index)
    }

    fn name_group(&mut self, id: &str, waiting: Option<usize>) {
        if id.parse::<u64>().is_err()
            && let Some(group) = waiting.and_then(|index| self.waiting_groups.remove(index))
        {
            self.jobs.entry(id.into()).or_insert(group);
        }
    }

    /// A line that two handlers wrote to the same file is one submission.
    fn submit(&mut self, number: &str, id: (JobId, Option<Text>)) -> &mut Submission {
        let index = *self.by_slurm_id.entry(id).or_insert_with_key(|(job, cluster)| {
            let tries = &mut self.jobs.entry(number.into()).or_default().tries;
            tries.push(self.submissions.len());
            self.bytes += weight(number) + cluster.as_deref().map_or(0, weight);
            self.submissions.push(Submission {
                job: job.clone(),
                cluster: cluster.clone(),
                run_id: self.run_id.clone(),
                workflow_job_id: Some(number.into()),
                try_number: tries.len().try_into().ok(),
                time: self.time,
                ..Submission::default()
            });
            self.submissions.len() - 1
        });
        &mut self.submissions[index]
    }

    /// A rule's name may come long after its submission, so they are joined at the end.
    fn close_run(&mut self) {
        for job in self.jobs.values() {
            let members: Vec<&Job> = job.members.iter().filter_map(|number| self.jobs.get(number)).collect();
            let parts = || [job].into_iter().chain(members.iter().copied().filter(|_| !job.is_doubtful));
            let pairs = parts().filter_map(|part| part.wildcards.as_deref()).flat_map(|all| all.split(", "));
            let wildcards = Text::non_empty(
                &distinct(pairs.map(Text::from)).iter().map(Text::as_str).collect::<Vec<_>>().join(", "),
            );
            let logs = distinct(parts().flat_map(|part| part.logs.iter().cloned()));
            let rules = distinct(members.iter().filter_map(|member| member.rule.clone()));
            // Each try gets all of this.
            let texts = wildcards.iter().chain(&logs).chain(&rules).chain(&job.rule).chain(&job.inputs);
            self.bytes += job.tries.len().saturating_sub(1) * texts.map(|text| weight(text)).sum::<usize>();
            if !self.kept().is_within_limits() {
                break;
            }
            for index in &job.tries {
                let submission = &mut self.submissions[*index];
                submission.rule = job.rule.clone().or(submission.rule.take());
                submission.wildcards = wildcards.clone();
                submission.inputs = job.inputs.clone();
                submission.group_rules = rules.clone();
                add_new(&mut submission.logs, &logs);
            }
        }
        self.run_id = None;
        self.jobs.clear();
        self.waiting_groups.clear();
        self.by_slurm_id.clear();
    }

    /// `None` if they are beyond the limits.
    pub fn finish(mut self) -> Option<Vec<Submission>> {
        self.close_block();
        self.close_run();
        self.kept().is_within_limits().then_some(self.submissions)
    }
}

fn distinct(items: impl Iterator<Item = Text>) -> Vec<Text> {
    let mut seen = rustc_hash::FxHashSet::default();
    items.filter(|item| seen.insert(item.clone())).collect()
}

fn add_new(list: &mut Vec<Text>, more: &[Text]) {
    *list = distinct(list.iter().chain(more).cloned());
    list.truncate(MOST_LOGS);
}
