//! Runs and their steps as `sacct -P -D --noconvert` prints them.

use std::{
    fmt::{self, Display},
    io::{self, Write},
};

use jiff::tz::TimeZone;
use sledger_model::{calendar, fields::sacct, merge, run::RunDetail, table::human::printable};
use sledger_record::{Bytes, Millis, Resources, Seconds, StepRecord, TimeLimit, Timestamp, Usage};

/// Users' texts follow the figures, so that a `|` in them moves none. A number keeps the name apart.
/// New columns go last, for scripts that count columns.
pub const HEADER: &str = "JobID|JobIDRaw|Cluster|User|UID|Group|GID|Account|Partition|QOS|Timelimit|\
    Suspended|ReqCPUS|ReqMem|ReqTRES|AllocTRES|State|ExitCode|Submit|Start|End|Elapsed|AllocCPUS|NNodes|NodeList|\
    TotalCPU|UserCPU|SystemCPU|ConsumedEnergyRaw|NTasks|MaxRSS|AveRSS|MaxDiskRead|MaxDiskWrite|TRESUsageInTot|\
    TRESUsageOutTot|Comment|WorkDir|Restarts|JobName|Eligible";

pub fn write(out: &mut impl Write, detail: &RunDetail, zone: &TimeZone) -> io::Result<()> {
    let (run, mut row) = (&detail.run, SacctLine { out, zone });
    let (whose, request, outcome) = (&run.association, &run.request, &run.outcome);
    row.cell(Some(&run.id))?.cell(run.id.raw)?.word(&whose.cluster)?.word(&whose.user)?.cell(whose.uid)?;
    row.word(&whose.group)?
        .cell(whose.gid)?
        .word(&whose.account)?
        .word(&whose.partition)?
        .word(&whose.qos)?;
    row.cell(request.time_limit.map(|limit| match limit {
        TimeLimit::Limited(limit) => Clock::from(limit).to_string(),
        TimeLimit::Unlimited => "UNLIMITED".to_owned(),
    }))?;
    row.cell(outcome.suspended.map(Clock::from))?.cell(request.resources.cpus)?;
    row.cell(request.resources.memory.map(Size))?.tres(&request.resources)?.tres(&outcome.allocated)?;
    let by = outcome.cancelled_by.map_or(String::new(), |uid| format!(" by {uid}"));
    row.cell(outcome.state.map(|state| format!("{state}{by}")))?.exit(outcome.exit_code, outcome.signal)?;
    row.time(run.submit)?.time(outcome.start)?.time(outcome.end)?.cell(outcome.elapsed.map(Clock::from))?;
    let never_started = run.never_started();
    row.cell(outcome.allocated.cpus.or(never_started.then_some(0)))?.cell(run.nodes())?;
    row.word(&outcome.node_list.clone().or(never_started.then(|| "None assigned".into())))?;
    row.totals(&run.usage)?.blanks(7)?.end(
        run.attempt,
        [&request.comment, &request.work_dir, &request.name],
        request.eligible,
    )?;
    merge::steps(detail).iter().try_for_each(|step| write_step(&mut row, detail, step))
}

fn write_step(row: &mut SacctLine<impl Write>, detail: &RunDetail, step: &StepRecord) -> io::Result<()> {
    let (run, usage) = (&detail.run, &step.usage);
    row.cell(Some(format_args!("{}.{}", run.id, step.id)))?
        .cell(run.id.raw.map(|raw| format!("{raw}.{}", step.id)))?;
    row.word(&run.association.cluster)?.blanks(4)?.word(&run.association.account)?.blanks(7)?;
    let gpus = run.gpus().filter(|_| usage.gpu_permille.is_some());
    // The plugin does not learn how a step ended, and every row needs a state.
    row.cell(gpus.map(|gpus| format!("gres/gpu={gpus}")))?.cell(step.state.or(run.state()))?;
    row.exit(step.exit_code, step.signal)?.time(step.start)?.time(step.start)?;
    row.time(step.start.zip(step.elapsed).map(|(start, elapsed)| start + elapsed))?;
    row.cell(step.elapsed.map(Clock::from))?.cell(step.cpus)?.cell(step.nodes)?.word(&step.node_list)?;

    // Only totals are kept, so the largest task is known only where there is one.
    let of_only_task = |size: Option<Bytes>| size.filter(|_| step.tasks.is_none_or(|tasks| tasks == 1));
    let in_mib = |size: Option<Bytes>| of_only_task(size).map(|size| format!("{:.2}M", size.gib() * 1024.0));
    row.totals(usage)?.cell(step.tasks)?.cell(of_only_task(usage.peak_memory).map(|peak| peak.0))?;
    row.cell(usage.peak_memory.map(|peak| peak.0 / u64::from(step.tasks.unwrap_or(1).max(1))))?;
    row.cell(in_mib(usage.read_bytes))?.cell(in_mib(usage.write_bytes))?;
    let size = |name: &str, size: Option<Bytes>| size.map(|size| format!("{name}={}", size.0));
    let busy =
        gpus.zip(usage.gpu_permille).map(|(gpus, permille)| (u64::from(gpus) * u64::from(permille) + 5) / 10);
    row.list([
        usage.cpu.map(|cpu| format!("cpu={}", Clock(Millis(cpu.0 / 1000 * 1000)))),
        size("fs/disk", usage.read_bytes),
        size("gres/gpumem", usage.gpu_peak_memory),
        busy.map(|percent| format!("gres/gpuutil={percent}")),
        size("mem", usage.peak_memory),
    ])?;
    let name = step
        .name
        .clone()
        .or_else(|| Some(step.id.to_string().into()).filter(|_| step.id < Default::default()));
    row.list([size("fs/disk", usage.write_bytes)])?.end(run.attempt, [&None, &None, &name], step.start)
}

type Field = Option<sledger_record::Text>;

struct SacctLine<'a, W> {
    out: &'a mut W,
    zone: &'a TimeZone,
}

impl<W: Write> SacctLine<'_, W> {
    fn cell(&mut self, value: Option<impl Display>) -> io::Result<&mut Self> {
        value.map_or(Ok(()), |value| write!(self.out, "{value}"))?;
        self.blanks(1)
    }

    fn blanks(&mut self, count: usize) -> io::Result<&mut Self> {
        self.out.write_all(&[b'|'; 8][..count]).map(|()| self)
    }

    fn word(&mut self, word: &Field) -> io::Result<&mut Self> {
        self.cell(word.as_ref().map(|word| printable(word).replace('|', "¦")))
    }

    fn list(&mut self, entries: impl IntoIterator<Item = Option<String>>) -> io::Result<&mut Self> {
        self.word(&Some(entries.into_iter().flatten().collect::<Vec<_>>().join(",").into()))
    }

    fn time(&mut self, time: Option<Timestamp>) -> io::Result<&mut Self> {
        match time {
            Some(time) => self.cell(Some(calendar::local(time, self.zone))),
            None => self.cell(Some("Unknown")),
        }
    }

    fn exit(&mut self, code: Option<u32>, signal: Option<u32>) -> io::Result<&mut Self> {
        self.cell(code.map(|code| format!("{code}:{}", signal.unwrap_or(0))))
    }

    fn totals(&mut self, usage: &Usage) -> io::Result<&mut Self> {
        self.cell(usage.cpu.map(Clock))?.cell(usage.user_cpu().map(Clock))?;
        self.cell(usage.system_cpu.map(Clock))?.cell(usage.energy_joules)
    }

    fn tres(&mut self, resources: &Resources) -> io::Result<&mut Self> {
        self.word(&sacct::tres(resources, |size| Size(size).to_string()).map(Into::into))
    }

    /// A line feed in a name could pass for another row, so control characters are spelt out.
    fn end(&mut self, restarts: u32, texts: [&Field; 3], eligible: Option<Timestamp>) -> io::Result<()> {
        let [comment, folder, name] = texts.map(|text| printable(text.as_deref().unwrap_or_default()));
        write!(self.out, "{comment}|{folder}|{restarts}|{name}|")?;
        match eligible {
            Some(time) => writeln!(self.out, "{}", calendar::local(time, self.zone)),
            None => writeln!(self.out, "Unknown"),
        }
    }
}

pub struct Size(pub Bytes);

impl Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.0.div_ceil(1024) {
            kib if kib % 1024 == 0 => write!(f, "{}M", kib / 1024),
            kib => write!(f, "{kib}K"),
        }
    }
}

/// `1-02:03:04`; below an hour with milliseconds, as `03:04.500`.
pub struct Clock(pub Millis);

impl From<Seconds> for Clock {
    fn from(length: Seconds) -> Self {
        Self(Millis(length.0.saturating_mul(1000)))
    }
}

impl Display for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (whole, millis) = (self.0.0 / 1000, self.0.0 % 1000);
        let (hours, minutes, seconds) = (whole / 3600, whole / 60 % 60, whole % 60);
        match hours {
            0 if millis > 0 => write!(f, "{minutes:02}:{seconds:02}.{millis:03}"),
            ..24 => write!(f, "{hours:02}:{minutes:02}:{seconds:02}"),
            _ => write!(f, "{}-{:02}:{minutes:02}:{seconds:02}", hours / 24, hours % 24),
        }
    }
}
