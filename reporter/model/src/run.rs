//! One run of a job, as the reports see it: all evidence merged, and the figures that follow from it.

use std::{borrow::Cow, sync::Arc};

use minicbor::{Decode, Encode};
use sledger_record::{
    Association, Bytes, Gpus, IoProfile, JobId, JobRecord, Method, Millis, NodeRecord, Outcome, Record,
    Request, Seconds, State, Text, TimeLimit, Timestamp, Usage,
};

use super::{
    books::{Books, HasBooks},
    failure::{Ending, Failure},
    gpu_share, recurring,
    sample::Sample,
    signs::Signs,
    waits::places::Place,
};

#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct Run {
    /// Stored and sent apart from the run, since many share it.
    #[cbor(skip)]
    pub association: Arc<Association>,
    /// Filled in by the reports that show a cost, from the rates of that moment.
    #[cbor(skip)]
    pub books: Option<Box<Books>>,
    #[n(0)]
    pub outcome: Outcome,
    #[n(1)]
    pub usage: Usage,
    #[n(2)]
    pub submit: Option<Timestamp>,
    #[n(3)]
    pub marks: Marks,
    #[n(4)]
    pub request: Request,
    #[n(5)]
    pub id: JobId,
    /// How often the job had been requeued before. A resize opens a run but no new attempt.
    #[n(6)]
    pub attempt: u32,
    #[n(7)]
    pub io_profiles: Vec<IoProfile>,
    /// From the first step's start to the last one's end, by the nodes' clocks.
    #[n(8)]
    pub measured_time: Option<Millis>,
    /// Each node's part of the CPU time, for a run that was measured on all of several.
    #[n(9)]
    pub node_cpu: Option<Vec<(Text, Millis)>>,
    /// The failed step that accounts for the run's end.
    #[n(12)]
    pub failure: Option<Failure>,
    /// Present if the usage rests on snapshots.
    #[n(10)]
    pub sample: Option<Box<Sample>>,
    /// For a run that the queue shows as running or suspended: the moment to which its times reach.
    #[n(11)]
    pub counted_at: Option<Timestamp>,
    /// Its MIG slices or shards in millionths of a card, where the nodes have told their size.
    #[n(13)]
    pub measured_gpu_share: Option<u64>,
    /// Of a pending run, at the last poll. It is set as the run is read, and never stored.
    #[n(14)]
    pub place: Option<Place>,
    /// The account whose spent budget keeps it waiting. It is set as the run is read, and never stored.
    #[n(15)]
    pub spent_budget: Option<Text>,
    /// The one that took most of its CPU time.
    #[n(16)]
    pub program: Option<Text>,
    /// Absent for most runs, which have none.
    #[n(17)]
    pub signs: Option<Box<Signs>>,
}

impl HasBooks for Run {
    fn books(&self) -> Option<&Books> {
        self.books.as_deref()
    }
}

/// Where a run's figures came from, and what limits them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(transparent)]
pub struct Marks(#[n(0)] u32);

#[derive(Clone, Copy, Debug)]
pub enum Mark {
    FromSacct = 1,
    FromJobcompLog = 1 << 1,
    FromController = 1 << 2,
    FromNodes = 1 << 3,
    /// Some step or node has not reported, so the usage is a lower bound.
    Incomplete = 1 << 4,
    /// Steps ran on across a resize, so the usage does not belong to this run alone.
    Resized = 1 << 5,
    FromSwf = 1 << 6,
    FromQueue = 1 << 7,
    /// Slurm forgot the run without reporting its end.
    Runaway = 1 << 8,
    /// A record gave it times or nodes that no job can have had, which are unknown instead.
    Impossible = 1 << 9,
    /// It has more steps than an import keeps, so the usage that is added up from them is a lower bound.
    StepsLeftOut = 1 << 10,
    /// Slurm launched it before, and forgot that. What the nodes measured then is a run of its own.
    Relaunched = 1 << 11,
    /// A Nextflow trace gave some or all of its figures. No such run is stored.
    FromTrace = 1 << 21,
    /// Its GPUs have no type, and its nodes have MIG slices of several sizes. It is set as the run is read, and never stored.
    UnknownGpuShare = 1 << 20,
}

impl Marks {
    pub fn set(&mut self, mark: Mark, holds: bool) {
        self.0 |= if holds { mark as u32 } else { 0 };
    }

    pub fn has(self, mark: Mark) -> bool {
        self.0 & mark as u32 != 0
    }
}

/// A run with the evidence that it was merged from.
#[derive(Clone, Debug, Default, PartialEq, Eq, Encode, Decode)]
pub struct RunDetail {
    #[n(0)]
    pub run: Run,
    /// The most believed first.
    #[n(1)]
    pub job_records: Vec<JobRecord>,
    #[n(2)]
    pub node_records: Vec<NodeRecord>,
}

impl RunDetail {
    pub fn into_records(self) -> impl Iterator<Item = Record> {
        let jobs = self.job_records.into_iter().map(Record::Job);
        let nodes = self.node_records.into_iter().map(Record::Node);
        jobs.chain(nodes).chain(self.run.io_profiles.into_iter().map(Record::Io))
    }
}

impl Run {
    pub fn name(&self) -> Option<&str> {
        self.request.name.as_deref()
    }

    pub fn rule(&self) -> Option<&str> {
        recurring::rule(self.name()?, self.request.comment.as_ref()?)
    }

    /// What people know the job by: a Snakemake job's name is only its workflow's UUID.
    pub fn rule_or_name(&self) -> Option<&str> {
        self.rule().or(self.name())
    }

    pub fn state(&self) -> Option<State> {
        self.outcome.state
    }

    /// Pending, running or suspended.
    pub fn goes_on(&self) -> bool {
        self.state().is_some_and(|state| !state.is_finished())
    }

    /// Or suspended.
    pub fn is_running(&self) -> bool {
        matches!(self.state(), Some(State::Running | State::Suspended))
    }

    /// Lets the time pass for a run that the queue shows.
    pub fn count_until(&mut self, moment: Timestamp) {
        let Some(passed) = self.counted_at.and_then(|counted_at| moment.since(counted_at)) else { return };
        let is_suspended = self.state() == Some(State::Suspended);
        let growing = if is_suspended { &mut self.outcome.suspended } else { &mut self.outcome.elapsed };
        (*growing, self.counted_at) = (Some(growing.unwrap_or_default() + passed), Some(moment));
    }

    /// Until the time limit.
    pub fn time_left(&self) -> Option<Seconds> {
        self.is_running().then(|| Some(Seconds(self.time_limit()?.0.saturating_sub(self.elapsed()?.0))))?
    }

    /// Whether the run is over and some of its measurements are missing, so that its usage is a lower bound.
    pub fn is_partial(&self) -> bool {
        self.is_from_slurm() && !self.goes_on() && self.marks.has(Mark::Incomplete)
    }

    /// Whether the run is known never to have had an allocation.
    pub fn never_started(&self) -> bool {
        self.outcome.start.is_none() && self.outcome.elapsed == Some(Seconds(0))
    }

    pub fn elapsed(&self) -> Option<Seconds> {
        self.outcome.elapsed.or_else(|| {
            let held = self.outcome.end?.since(self.outcome.start?)?;
            held.0.checked_sub(self.outcome.suspended.unwrap_or_default().0).map(Seconds)
        })
    }

    /// Like `elapsed`, but finer for a run so short that Slurm's whole seconds would distort a rate.
    pub fn exact_seconds(&self) -> Option<f64> {
        let (whole, measured) =
            (self.elapsed().map(|whole| whole.0 as f64), self.measured_time.map(Millis::seconds));
        measured.filter(|measured| whole.is_none_or(|whole| (whole - measured).abs() < 2.0)).or(whole)
    }

    pub fn wait(&self) -> Option<Seconds> {
        self.outcome.start?.since(self.submit?)
    }

    /// The part of the wait that was the scheduler's doing.
    pub fn queued(&self) -> Option<Seconds> {
        self.outcome.start?.since(self.request.eligible.or(self.submit)?)
    }

    pub fn time_limit(&self) -> Option<Seconds> {
        match self.request.time_limit? {
            TimeLimit::Limited(limit) => Some(limit),
            TimeLimit::Unlimited => None,
        }
    }

    /// From when to when the run held its allocation, as far as is known.
    pub fn span(&self) -> Option<(Timestamp, Timestamp)> {
        let length = || Some(self.outcome.elapsed? + self.outcome.suspended.unwrap_or_default());
        match (self.outcome.start, self.outcome.end) {
            (Some(start), Some(end)) => Some((start, end.max(start))),
            (Some(start), None) => Some((start, start + length()?)),
            (None, Some(end)) => Some((Timestamp(end.0.saturating_sub_unsigned(length()?.0)), end)),
            (None, None) => None,
        }
    }

    /// Where totals place the run in time: its span, or the moment at which it was given up.
    pub fn credited_span(&self) -> Option<(Timestamp, Timestamp)> {
        self.span().or_else(|| self.last_seen().filter(|_| self.never_started()).map(|at| (at, at)))
    }

    /// The earliest moment at which the run is known to have existed.
    pub fn first_seen(&self) -> Option<Timestamp> {
        self.submit.or(self.outcome.start).or_else(|| Some(self.span()?.0)).or(self.outcome.end)
    }

    /// The run's end, or else the latest moment at which it is known to have existed.
    pub fn last_seen(&self) -> Option<Timestamp> {
        self.outcome.end.or_else(|| Some(self.span()?.1)).or(self.outcome.start).or(self.submit)
    }

    /// Like `last_seen`, but a pending or running job goes on for ever, as it does for sacct.
    pub fn active_until(&self) -> Option<Timestamp> {
        self.last_seen().map(|last| if self.goes_on() { Timestamp(i64::MAX) } else { last })
    }

    /// Allocated, else requested; likewise `nodes`, `memory`, `gpus` and `shards`.
    pub fn cpus(&self) -> Option<u32> {
        self.outcome.allocated.cpus.or(self.request.resources.cpus)
    }

    pub fn nodes(&self) -> Option<u32> {
        self.outcome.allocated.nodes.or(self.request.resources.nodes)
    }

    pub fn memory(&self) -> Option<Bytes> {
        self.outcome.allocated.memory.or(self.request.resources.memory)
    }

    /// Without those that Slurm added to fill a core or a node; likewise `asked_memory`.
    pub fn asked_cpus(&self) -> Option<u32> {
        as_asked(self.cpus(), self.request.resources.cpus)
    }

    pub fn asked_memory(&self) -> Option<Bytes> {
        as_asked(self.memory(), self.request.resources.memory)
    }

    /// Also where only one of its steps did, and the script then failed.
    pub fn ran_out_of_memory(&self) -> bool {
        // Without cgroups, Slurm only kills or cancels a run that it finds over its limit.
        let is_over = self.memory_efficiency() > Some(1.0);
        match self.state() {
            Some(State::OutOfMemory) => true,
            Some(State::Failed) => {
                let was_killed =
                    Ending::of(self.outcome.exit_code, self.outcome.signal).is_some_and(Ending::is_sigkill);
                self.failure.as_ref().is_some_and(|failure| failure.ending == Ending::OutOfMemory)
                    || self.usage.oom_kills > Some(0)
                    || (was_killed && is_over)
            }
            Some(State::Cancelled) => self.outcome.cancelled_by == Some(0) && is_over,
            _ => false,
        }
    }

    pub fn gpus_by_type(&self) -> Option<&[Gpus]> {
        self.outcome.allocated.gpus.as_deref().or(self.request.resources.gpus.as_deref())
    }

    pub fn gpus(&self) -> Option<u32> {
        self.outcome.allocated.gpu_count().or_else(|| self.request.resources.gpu_count())
    }

    pub fn shards(&self) -> Option<u32> {
        self.outcome.allocated.shards.or(self.request.resources.shards)
    }

    /// In whole cards. Only a node knows what part of one a shard is.
    pub fn gpu_millionths(&self) -> Option<u64> {
        if self.marks.has(Mark::UnknownGpuShare) {
            return None;
        }
        let by_type = || Some(self.gpus_by_type()?.iter().map(gpu_share::millionths).sum());
        self.measured_gpu_share
            .or_else(|| by_type().filter(|cards| *cards > 0 || self.shards().unwrap_or(0) == 0))
    }

    /// The billing TRES in millionths: with its fraction where that is known, else sacct's whole number.
    /// A request's may be far below the allocation's, so it stands in only for a run that had none.
    pub fn billing_millionths(&self) -> Option<u64> {
        if self.never_started() { &self.request.resources } else { &self.outcome.allocated }.exact_billing()
    }

    /// `a100`, or `a100,v100` for a mix.
    pub fn gpu_type(&self) -> Option<String> {
        let kinds: Vec<&str> = self.gpus_by_type()?.iter().filter_map(|gpus| gpus.kind.as_deref()).collect();
        (!kinds.is_empty()).then(|| kinds.join(","))
    }

    /// Whether the usage covers this run, all of it and nothing else.
    pub fn usage_is_whole(&self) -> bool {
        let goes_on = match self.state() {
            Some(state) => !state.is_finished(),
            None => !self.is_from_slurm(),
        };
        !(goes_on
            || [Mark::Incomplete, Mark::Resized, Mark::Runaway, Mark::StepsLeftOut]
                .iter()
                .any(|mark| self.marks.has(*mark)))
    }

    /// False when only nodes or Darshan have spoken of this run so far.
    pub fn is_from_slurm(&self) -> bool {
        [
            Mark::FromSacct,
            Mark::FromJobcompLog,
            Mark::FromController,
            Mark::FromSwf,
            Mark::FromQueue,
            Mark::FromTrace,
        ]
        .into_iter()
        .any(|mark| self.marks.has(mark))
    }

    /// The time over which the usage was measured, in seconds: a running job's is some seconds behind.
    pub fn measured_elapsed(&self) -> Option<f64> {
        self.elapsed_at_sample().map(Millis::seconds).or(Some(self.elapsed()?.0 as f64))
    }

    fn elapsed_at_sample(&self) -> Option<Millis> {
        self.sample.as_ref()?.elapsed.filter(|_| !self.marks.has(Mark::Resized))
    }

    /// Of a running job, so far; likewise `memory_efficiency`.
    pub fn cpu_efficiency(&self) -> Option<f64> {
        self.used_share(self.usage.cpu?.seconds(), f64::from(self.cpus()?) * self.measured_elapsed()?)
    }

    pub fn memory_efficiency(&self) -> Option<f64> {
        self.used_share(self.usage.peak_memory?.0 as f64, self.memory()?.0 as f64)
    }

    pub fn time_efficiency(&self) -> Option<f64> {
        let (elapsed, limit) = (self.elapsed()?, self.time_limit()?);
        (limit.0 > 0 && !self.never_started()).then(|| elapsed.0 as f64 / limit.0 as f64)
    }

    fn used_share(&self, used: f64, held: f64) -> Option<f64> {
        (held > 0.0 && (self.usage_is_whole() || self.elapsed_at_sample().is_some())).then(|| used / held)
    }

    /// More CPU time than the allocation held, beyond what whole seconds and a slow kill explain.
    pub fn cpu_exceeds_allocation(&self) -> bool {
        let (Some(used), Some(cpus), Some(elapsed)) = (self.usage.cpu, self.cpus(), self.elapsed()) else {
            return false;
        };
        self.usage_is_whole() && used.seconds() > 1.1 * f64::from(cpus) * (elapsed.0 as f64 + 2.0)
    }

    /// Such a figure from sacct is as likely a fault of its accounting, so averages leave it out.
    pub fn cpu_is_implausible(&self) -> bool {
        self.usage.cpu_method.is_none_or(Method::is_from_sacct) && self.cpu_exceeds_allocation()
    }

    /// sacct under cgroups counts file cache, which grows until it meets the job's limit.
    pub fn memory_may_be_cache(&self) -> bool {
        self.usage.memory_method.is_some_and(Method::is_from_sacct)
            && self.state() != Some(State::OutOfMemory)
            && self.memory_efficiency().is_some_and(|share| (0.95..=1.01).contains(&share))
    }

    /// A spike may have come between two samples, and be more than a tenth of the peak.
    pub fn memory_may_be_low(&self) -> bool {
        let peak = self.usage.peak_node_memory.or(self.usage.peak_memory).unwrap_or_default();
        self.usage.memory_doubt.is_some_and(|doubt| doubt.0 > peak.0 / 10)
    }

    /// `plugin`, `sacct`, `jobcomp`, `swf`, `squeue`, `nextflow` or `darshan`, or several of them joined by `+`.
    pub fn source(&self) -> Cow<'static, str> {
        let sources = [
            ("plugin", self.marks.has(Mark::FromController) || self.marks.has(Mark::FromNodes)),
            ("sacct", self.marks.has(Mark::FromSacct)),
            ("jobcomp", self.marks.has(Mark::FromJobcompLog)),
            ("swf", self.marks.has(Mark::FromSwf)),
            ("squeue", self.marks.has(Mark::FromQueue)),
            ("nextflow", self.marks.has(Mark::FromTrace)),
            ("darshan", !self.io_profiles.is_empty()),
        ];
        let names = sources.iter().filter(|(_, holds)| *holds).map(|(name, _)| Cow::Borrowed(*name));
        names.reduce(|names, name| format!("{names}+{name}").into()).unwrap_or_default()
    }

    /// What a reader should know before trusting this run's figures.
    pub fn caveat(&self) -> Option<&'static str> {
        let caveats = [
            (self.marks.has(Mark::Impossible), "impossible: its record has times or nodes that cannot be"),
            (!self.is_from_slurm(), "Slurm has not reported this run yet"),
            (self.marks.has(Mark::Runaway), "runaway: Slurm forgot it, so it ends at its last sign of life"),
            (
                self.is_partial() && self.sample.is_some(),
                "partial: its figures reach only to its last snapshot",
            ),
            (self.is_partial(), "some nodes or steps have not reported"),
            (self.marks.has(Mark::StepsLeftOut), "too many steps: its usage is that of the first ones"),
            (
                self.marks.has(Mark::Relaunched),
                "launched twice: the launch that Slurm forgot is a run of its own",
            ),
            (self.marks.has(Mark::Resized), "resized: its steps span several runs"),
            (self.cpu_is_implausible(), "implausible: more CPU time than was allocated"),
            (self.cpu_exceeds_allocation(), "used more CPUs than were allocated"),
            (self.memory_may_be_cache(), "peak memory may be mostly file cache"),
            (self.memory_may_be_low(), "peak memory may be low: a spike may have come between samples"),
        ];
        caveats.iter().find(|(holds, _)| *holds).map(|(_, caveat)| *caveat)
    }
}

/// A request of nothing, as `--mem=0`, is one for all that was given.
pub fn as_asked<T: Ord + Default>(held: Option<T>, requested: Option<T>) -> Option<T> {
    match (held?, requested) {
        (held, Some(requested)) if requested > T::default() => Some(held.min(requested)),
        (held, _) => Some(held),
    }
}
