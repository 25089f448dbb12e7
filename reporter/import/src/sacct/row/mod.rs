//! Turns one row of sacct's columns into a job or a step.

mod usage;

use std::{cell::Cell, ops::Range};

use jiff::{civil::Time, tz::TimeZone};
use sledger_model::calendar;
use sledger_record::{
    Association, JobId, JobRecord, MemoryPer, Outcome, Provenance, Request, Resources, Seconds, State,
    StepId, StepRecord, Text, Timestamp, Witness, tres,
};

use super::{
    Column::{self, *},
    Columns,
    entry::{Entry, Step},
    time::{self, Moment},
    value::{self, MemoryRequest},
};

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadValue(String);

pub type Reading<T> = Result<T, BadValue>;

pub struct SacctRow<'a> {
    columns: &'a Columns,
    text: &'a str,
    fields: &'a [Range<usize>],
    zone: &'a TimeZone,
    witness: Cell<Witness>,
    job_above: Option<&'a JobId>,
    has_decimal_id: bool,
}

const COUNT: &str = "a count";
const DURATION: &str = "a duration like 1-02:03:04";

impl<'a> SacctRow<'a> {
    /// `fields` says where in `text` each column's value lies.
    pub fn new(columns: &'a Columns, text: &'a str, fields: &'a [Range<usize>], zone: &'a TimeZone) -> Self {
        Self {
            columns,
            text,
            fields,
            zone,
            witness: Cell::new(Witness::Sacct),
            job_above: None,
            has_decimal_id: false,
        }
    }

    pub fn of(self, witness: Witness) -> Self {
        Self { witness: Cell::new(witness), ..self }
    }

    /// Names the job above, if its row was plainly a job's.
    pub fn below(self, job_above: Option<&'a JobId>) -> Self {
        Self { job_above, ..self }
    }

    /// Says that the dump has its jobs' ids as `7.0`, and no column that tells a job from its first step.
    pub fn with_decimal_id(self, has_decimal_id: bool) -> Self {
        Self { has_decimal_id, ..self }
    }

    pub fn entry(&self) -> Reading<Entry> {
        let (id, printed_step) = self.id()?;
        // Programs that take ids for numbers save the step 7.0 as 7, or the job 7 as 7.0.
        // Only a job's row has a user or a time limit.
        let first_step = (StepId::from_slurm(0), None);
        let is_owned = [User, Timelimit].iter().any(|column| !value::is_blank(self.raw(*column)));
        let is_below_its_job = self.job_above == Some(&id);
        let step = match printed_step {
            None if is_below_its_job && !is_owned => Some(first_step),
            Some(step)
                if step == first_step
                    && (is_owned || self.has_decimal_id)
                    && !is_below_its_job
                    && id.part.is_none() =>
            {
                None
            }
            step => step,
        };
        Ok(match step {
            None => {
                Entry::Job(self.job(id)?.into(), self.has_decimal_id || (is_owned && printed_step.is_none()))
            }
            Some((step, component)) => Entry::Step(Step { component, ..self.step(id, step)? }.into()),
        })
    }

    /// The value as it stands; empty if there is no such column.
    #[inline]
    fn raw(&self, column: Column) -> &'a str {
        self.columns.place(column).map_or("", |place| &self.text[self.fields[place].clone()])
    }

    fn has(&self, column: Column) -> bool {
        self.columns.place(column).is_some()
    }

    /// `None` if the column is absent or blank, and an error if it holds something else than `expected`.
    #[inline]
    fn get<T>(
        &self,
        column: Column,
        expected: &str,
        read: impl FnOnce(&'a str) -> Option<T>,
    ) -> Reading<Option<T>> {
        let text = self.raw(column).trim_ascii();
        if value::is_blank(text) {
            return Ok(None);
        }
        read(text).map(Some).ok_or_else(|| bad(column, text, expected))
    }

    /// A size with decimals has been through `--units`, so a dump with exact sizes is believed first.
    fn note_rounding(&self, sizes: &str) {
        if sizes.bytes().any(|byte| byte == b'.') {
            self.witness.set(self.witness.get().min(Witness::SacctRounded));
        }
    }

    fn word(&self, column: Column) -> Option<Text> {
        Text::non_empty(self.raw(column).trim_ascii())
    }

    fn detail(&self, column: Column) -> Option<Text> {
        self.word(column).filter(|text| !value::is_blank(text))
    }

    fn count(&self, column: Column) -> Reading<Option<u32>> {
        Ok(self.get(column, COUNT, value::count)?.filter(|count| *count > 0))
    }

    fn number(&self, column: Column) -> Reading<Option<u32>> {
        /// Slurm's `NO_VAL`, and above it `INFINITE`.
        const UNSET: u32 = 0xffff_fffe;
        let number = self.get(column, "a whole number", |text| u32::try_from(value::whole(text)?).ok())?;
        Ok(number.filter(|number| *number < UNSET))
    }

    fn moment(&self, column: Column) -> Reading<Option<Moment>> {
        if self.raw(column) == "0" {
            return Ok(None);
        }
        self.get(column, time::EXPECTED, |text| Moment::read(text, self.zone))
    }

    fn id(&self) -> Reading<(JobId, Option<value::StepPart>)> {
        const EXPECTED: &str = "a job id like 123, 123_4 or 123.batch";
        let shown = self.get(Column::JobId, EXPECTED, value::id)?;
        let raw = self.get(JobIdRaw, EXPECTED, value::id)?;
        let own_number = raw.as_ref().and_then(|(id, _)| id.raw);
        let (mut id, step) = shown.or(raw).ok_or_else(|| bad(Column::JobId, "", EXPECTED))?;
        id.raw = own_number.or(id.raw);
        Ok((id, step))
    }

    fn state(&self) -> Reading<(Option<State>, Option<u32>)> {
        if !self.has(Column::State) {
            return Ok((None, None));
        }
        let text = self.raw(Column::State).trim_ascii();
        let (state, by) = value::state(text).ok_or_else(|| bad(Column::State, text, "a job state"))?;
        Ok((Some(state), by))
    }

    fn exit(&self) -> Reading<(Option<u32>, Option<u32>)> {
        Ok(self.get(ExitCode, "an exit code like 1:0", value::exit_code)?.unzip())
    }

    fn elapsed(&self) -> Reading<Option<Seconds>> {
        let seconds = |text| value::whole(text).map(Seconds);
        if let Some(elapsed) = self.get(Elapsed, DURATION, value::seconds)? {
            return Ok(Some(elapsed));
        }
        if self.has(Elapsed) || self.has(ElapsedRaw) {
            // Where Elapsed says INVALID, this is a negative number that has wrapped around.
            let raw = self.get(ElapsedRaw, "a number of seconds", seconds)?;
            return Ok(raw.filter(|elapsed| i32::try_from(elapsed.0).is_ok()));
        }
        let held = self.get(CpuTimeRaw, "a number of seconds", seconds)?.or(self.get(
            CpuTime,
            DURATION,
            value::seconds,
        )?);
        Ok(held.zip(self.count(Cpus)?).map(|(held, cpus)| Seconds(held.0 / u64::from(cpus))))
    }

    fn tres(&self, column: Column) -> Reading<Resources> {
        let list = self.get(column, "a list like cpu=4,mem=8G", |list| {
            if list.as_bytes().contains(&b'.') {
                list.split(',')
                    .filter(|entry| entry.starts_with("mem="))
                    .for_each(|size| self.note_rounding(size));
            }
            tres::parse(list).ok()
        })?;
        Ok(list.unwrap_or_default())
    }

    fn node_list(&self) -> Option<Text> {
        self.detail(NodeList).filter(|list| list.as_str() != value::NO_NODES)
    }

    fn job(&self, id: JobId) -> Reading<JobRecord> {
        let (submit, outcome) = self.outcome()?;
        let request = self.request(submit, &outcome)?;
        let association = Association {
            cluster: self.word(Cluster),
            user: self.word(User),
            uid: self.number(Uid)?,
            group: self.word(Group).filter(|group| group.as_str() != "4294967294"),
            gid: self.number(Gid)?,
            account: self.word(Account),
            partition: self.word(Partition),
            qos: self.word(Qos),
        };
        let usage = usage::of_job(self)?;
        let (witness, provenance) = (self.witness.get(), Some(self.provenance(&outcome)));
        Ok(JobRecord {
            witness,
            id,
            submit,
            association,
            request,
            outcome,
            usage,
            provenance,
            ..JobRecord::default()
        })
    }

    fn provenance(&self, outcome: &Outcome) -> Provenance {
        let has_no_association = self.raw(AssocId).trim_ascii() == "0"
            || (self.has(Account) && self.raw(Account).trim_ascii().is_empty());
        // People end a window at midnight, or a second before it. Every zone's offset is in whole minutes.
        let is_midnight = |time: i64| {
            time % 60 == 0 && calendar::local(Timestamp(time), self.zone).time() == Time::midnight()
        };
        let ends_a_day =
            outcome.end.is_some_and(|end| is_midnight(end.0) || is_midnight(end.0.saturating_add(1)));
        Provenance {
            name_is_looked_up: has_no_association.then_some(true),
            end_may_be_cut: ends_a_day.then_some(true),
            ..Provenance::default()
        }
    }

    fn outcome(&self) -> Reading<(Option<Timestamp>, Outcome)> {
        let ((state, cancelled_by), (exit_code, signal)) = (self.state()?, self.exit()?);
        let (elapsed, suspended) = (self.elapsed()?, self.get(Suspended, DURATION, value::seconds)?);
        let held = elapsed.map(|elapsed| elapsed + suspended.unwrap_or_default());
        let [submit, start, end] =
            time::settle([self.moment(Submit)?, self.moment(Start)?, self.moment(End)?], held);

        let mut allocated = self.tres(AllocTres)?;
        allocated.cpus = allocated.cpus.or(self.count(Cpus)?);
        allocated.nodes = allocated.nodes.or(self.count(AllocNodes)?).or(self.count(Nodes)?);
        if allocated.gpu_count().unwrap_or(0) == 0 {
            let listed = self.get(AllocGres, "a list like gpu:2", |list| value::gres_gpus(list, 1))?;
            allocated.gpus = listed.or(allocated.gpus);
        }
        let node_list = self.node_list();
        let mut outcome = Outcome {
            state,
            start,
            end,
            elapsed,
            allocated,
            node_list,
            exit_code,
            signal,
            suspended,
            cancelled_by,
            canceller: None,
            failed_node: self.detail(FailedNode),
        };
        super::tidy(&mut outcome, submit, self.never_started(state, start.is_some(), elapsed));
        Ok((submit, outcome))
    }

    /// sacct may give such a job a start equal to its end, and the CPUs that it asked for.
    fn never_started(&self, state: Option<State>, has_start: bool, elapsed: Option<Seconds>) -> bool {
        let is_empty = |column| self.has(column) && self.raw(column).trim_ascii().is_empty();
        let lacks_allocation = || {
            (self.has(Start) && !has_start)
                || is_empty(AllocTres)
                || [Cpus, AllocNodes].iter().any(|column| self.raw(*column).trim_ascii() == "0")
        };
        match self.raw(NodeList).trim_ascii() {
            _ if state == Some(State::Pending) => true,
            _ if elapsed > Some(Seconds(0)) => false,
            value::NO_NODES => true,
            "" => state != Some(State::Completed) && lacks_allocation() && (elapsed.is_some() || !has_start),
            _ => false,
        }
    }

    fn request(&self, submit: Option<Timestamp>, outcome: &Outcome) -> Reading<Request> {
        let mut resources = self.tres(ReqTres)?;
        resources.cpus = resources.cpus.or(self.count(ReqCpus)?);
        resources.nodes = resources.nodes.or(self.count(ReqNodes)?);
        if outcome.allocated == Resources::default() {
            resources.cpus = resources.cpus.or(self.count(Cpus)?);
            resources.nodes = resources.nodes.or(self.count(Nodes)?);
        }
        let (cpus, nodes) =
            (outcome.allocated.cpus.or(resources.cpus), outcome.allocated.nodes.or(resources.nodes));
        if resources.memory.is_none() {
            self.note_rounding(self.raw(ReqMem));
            let memory = self.get(ReqMem, "a size like 4G or 500Mc", MemoryRequest::read)?;
            resources.memory = memory.and_then(|memory| memory.total(cpus, nodes));
        }
        if resources.gpu_count().unwrap_or(0) == 0 {
            // ReqGRES counts for each node.
            let listed =
                self.get(ReqGres, "a list like gpu:2", |list| value::gres_gpus(list, nodes.unwrap_or(1)))?;
            resources.gpus = listed.or(resources.gpus);
        }
        let time_limit =
            match self.get(Timelimit, DURATION, |text| value::time_limit(text, value::seconds))? {
                None => self.get(TimelimitRaw, "a number of minutes", |text| {
                    value::time_limit(text, value::minutes)
                })?,
                limit => limit,
            };
        Ok(Request {
            name: Text::non_empty(self.raw(JobName)),
            time_limit: time_limit.flatten(),
            resources,
            restarts: self.number(Restarts)?,
            comment: Text::non_empty(self.raw(Comment)),
            work_dir: Text::non_empty(self.raw(WorkDir)),
            eligible: self.moment(Eligible)?.map(|moment| moment.not_before(submit)),
            // No total depends on it, so one that a spreadsheet has rounded is not worth the row.
            priority: self.number(Priority).unwrap_or_default(),
            reason: self.detail(Reason),
            submit_line: self.detail(SubmitLine),
            held_by: None,
            script_path: None,
            stdout_path: self.detail(StdOut),
            stderr_path: self.has(StdErr).then(|| self.detail(StdErr).unwrap_or_default()),
            wckey: self.detail(WcKey),
            constraints: self.detail(Constraints),
            reservation: self.detail(Reservation),
            // Only releases before 21.08 tell.
            layout: self.raw(ReqMem).ends_with('c').then(|| MemoryPer::Cpu.into()),
        })
    }

    fn step(&self, job: JobId, id: StepId) -> Reading<Step> {
        let (exit_code, signal) = self.exit()?;
        let (mut cpus, mut nodes) = (self.count(Cpus)?, self.count(Nodes)?.or(self.count(AllocNodes)?));
        if cpus.is_none() || nodes.is_none() {
            let allocated = self.tres(AllocTres)?;
            (cpus, nodes) = (cpus.or(allocated.cpus), nodes.or(allocated.nodes));
        }
        let (start, mut elapsed) = (self.moment(Start)?, self.elapsed()?);
        if elapsed.is_none() {
            let [_, start, end] = time::settle([None, start, self.moment(End)?], None);
            elapsed = end.zip(start).and_then(|(end, start)| end.since(start));
        }
        let name = self.raw(JobName);
        let mut record = StepRecord {
            id,
            name: Text::non_empty(name).filter(|_| !super::repeats_id(name, id)),
            state: self.state()?.0,
            elapsed,
            exit_code,
            signal,
            tasks: self.count(Tasks)?,
            cpus,
            nodes,
            node_list: self.node_list(),
            ..StepRecord::default()
        };
        if record.state.is_some_and(|state| !state.is_finished()) {
            (record.exit_code, record.signal) = (None, None);
        }
        record.usage = usage::of_step(self, &record)?;
        Ok(Step {
            job,
            cluster: self.word(Cluster),
            witness: self.witness.get(),
            start,
            component: None,
            record,
        })
    }
}

#[cold]
fn bad(column: Column, text: &str, expected: &str) -> BadValue {
    let shown: String = text.chars().take(60).collect();
    BadValue(format!("{} is {shown:?}, but should be {expected}", column.name()))
}
