//! Three years of invented jobs, with their steps, in the columns that slurm2sql asks sacct for.

use std::{
    fmt::{self, Display},
    io::{self, Write},
};

use crate::population::{Program, Random, User, users};

const HEADER: &str = "JobName|User|Group|Account|SubmitLine|State|Timelimit|Elapsed|Submit|Start|End|Partition|\
    ExitCode|NodeList|Priority|ReqNodes|NNodes|AllocNodes|ReqTRES|NTasks|AllocTRES|TRESUsageInTot|TRESUsageOutTot|\
    NCPUS|ReqCPUS|AllocCPUS|CPUTime|TotalCPU|UserCPU|SystemCPU|MinCPU|MinCPUNode|MinCPUTask|ReqMem|AveRSS|MaxRSS|\
    MaxRSSNode|MaxRSSTask|MaxPages|MaxVMSize|AveDiskRead|AveDiskWrite|MaxDiskRead|MaxDiskWrite|Comment|JobID|\
    JobIDRaw|ConsumedEnergyRaw|TRESUsageInAve|TRESUsageOutTot";

/// 2023-01-01
pub const BEGINNING: u64 = 1_672_531_200;
pub const SPAN: u64 = 3 * 365 * 86_400;
const FIRST_ID: u64 = 1_000_001;
const LIMITS: [u64; 7] = [600, 3600, 14_400, 43_200, 86_400, 259_200, 604_800];

pub fn write(mut out: impl Write, jobs: u64) -> io::Result<()> {
    let mut random = Random(fastrand::Rng::with_seed(1));
    let (users, mut done) = (users(&mut random), 0);
    writeln!(out, "{HEADER}")?;
    while done < jobs {
        let drawn = random.0.f64() * users[users.len() - 1].weight_so_far;
        let user = &users[users.partition_point(|user| user.weight_so_far < drawn)];
        let program = &user.programs[random.0.usize(..user.programs.len())];
        let pareto = (1.0 - random.0.f64()).powf(-1.0 / 1.3);
        let tasks = if program.is_array { ((2.0 * pareto) as u64).min(500).min(jobs - done) } else { 1 };
        for task in 0..tasks {
            let first = FIRST_ID + done;
            let id = if program.is_array { format!("{first}_{task}") } else { first.to_string() };
            let job = Job { user, program, id, raw: first + task, submit: BEGINNING + SPAN * done / jobs };
            job.write(&mut out, &mut random)?;
        }
        done += tasks;
    }
    out.flush()
}

struct Job<'a> {
    user: &'a User,
    program: &'a Program,
    id: String,
    raw: u64,
    submit: u64,
}

struct Step<'a> {
    id: &'a str,
    name: &'a str,
    ending: (&'a str, &'a str),
    nodes: u64,
    node_list: &'a str,
    tasks: u64,
    start: u64,
    elapsed: u64,
    cpu: f64,
    memory: u64,
}

impl Job<'_> {
    fn write(&self, out: &mut impl Write, random: &mut Random) -> io::Result<()> {
        let (Self { id, raw, .. }, User { name: user, account, uid, .. }) = (self, self.user);
        let Program { name, cpus, nodes, gpus, memory_mib, typical_seconds, .. } = self.program;
        let limit =
            LIMITS.into_iter().find(|limit| *limit as f64 > typical_seconds * 4.0).unwrap_or(LIMITS[6]);
        let start = self.submit + random.log_normal(3.5, 2.3) as u64 % 400_000;
        let (wanted, fate) = (random.log_normal(typical_seconds.ln(), 0.8) as u64 + 1, random.0.f64());
        let (elapsed, state, exit) = match fate {
            _ if wanted >= limit => (limit + random.0.u64(..30), "TIMEOUT", "0:0"),
            ..0.09 => (wanted / 10, "FAILED", "1:0"),
            ..0.15 => (wanted / 2, "CANCELLED", "0:0"),
            ..0.165 => (wanted, "OUT_OF_MEMORY", "0:125"),
            _ => (wanted, "COMPLETED", "0:0"),
        };
        let by = if state == "CANCELLED" { format!(" by {uid}") } else { String::new() };
        let partition = if *gpus > 0 {
            "gpu"
        } else if *nodes > 1 {
            "mpi"
        } else {
            "batch"
        };
        let gres = if *gpus > 0 { format!("gres/gpu={gpus},") } else { String::new() };
        let billing = cpus + 16 * gpus;
        let request = format!("billing={billing},cpu={cpus},{gres}mem={memory_mib}M,node={nodes}");
        let (submit, priority) = (Time(self.submit), random.0.u32(1..99_999));
        write!(out, "{name}|{user}|{account}|{account}|sbatch {name}.sh|{state}{by}|{}|", Length(limit))?;
        if state == "CANCELLED" && fate < 0.11 {
            let (end, zero) = (Time(start), Length(0));
            return writeln!(
                out,
                "{zero}|{submit}|None|{end}|{partition}|0:0|None assigned|{priority}|{nodes}|{nodes}|0|{request}|||||\
                 0|{cpus}|0|{zero}|{zero}|{zero}|{zero}||||{memory_mib}M||||||||||||{id}|{raw}|||"
            );
        }

        let number = random.0.u64(1..400);
        let host = format!("{}{number:03}", if *gpus > 0 { 'g' } else { 'c' });
        let node_list =
            if *nodes == 1 { host.clone() } else { format!("c[{number:03}-{:03}]", number + nodes - 1) };
        let cpu = (elapsed * cpus) as f64 * (self.program.cpu_share * (0.8 + 0.3 * random.0.f64())).min(1.0);
        let full =
            if exit == "0:125" { 1.0 } else { self.program.memory_share * random.log_normal(0.0, 0.3) };
        let memory = (*memory_mib as f64 * 256.0 * full.min(1.0)) as u64 * 4096;
        writeln!(
            out,
            "{}|{submit}|{}|{}|{partition}|{exit}|{node_list}|{priority}|{nodes}|{nodes}|{nodes}|{request}||\
             billing={billing},{}|||{cpus}|{cpus}|{cpus}|{}|{}||||{memory_mib}M||||||||||||{id}|{raw}|0||",
            Length(elapsed),
            Time(start),
            Time(start + elapsed),
            self.allocation(*nodes),
            Length(elapsed * cpus),
            CpuTimes(cpu)
        )?;

        let ending = (if state == "TIMEOUT" { "CANCELLED" } else { state }, exit);
        let sruns = if self.program.uses_srun { random.pick(&[1, 1, 1, 2, 3, 8]) } else { 0 };
        let whole = Step {
            id: "",
            name: "",
            ending,
            nodes: *nodes,
            node_list: &node_list,
            tasks: 1,
            start,
            elapsed,
            cpu,
            memory,
        };
        let (own_cpu, own_memory) = if sruns > 0 { (0.0, 4 << 20) } else { (cpu, memory) };
        let batch = Step {
            id: "batch",
            name: "batch",
            nodes: 1,
            node_list: &host,
            cpu: own_cpu,
            memory: own_memory,
            ..whole
        };
        let idle = Step {
            id: "extern",
            name: "extern",
            ending: ("COMPLETED", "0:0"),
            tasks: *nodes,
            cpu: 0.0,
            memory: 0,
            ..whole
        };
        [batch, idle].iter().try_for_each(|step| self.write_step(out, random, step, &host))?;
        (0..sruns).try_for_each(|index| {
            let (elapsed, tasks) = (elapsed / sruns, if *nodes > 1 { *cpus } else { 1 });
            let (id, start, cpu) = (&index.to_string(), start + elapsed * index, cpu / sruns as f64);
            let step = Step { id, name: &name[..name.len().min(5)], tasks, start, elapsed, cpu, ..whole };
            self.write_step(out, random, &step, &host)
        })
    }

    fn allocation(&self, nodes: u64) -> String {
        let Program { cpus, gpus, gpu_type, memory_mib, nodes: all, .. } = self.program;
        let gres =
            if *gpus > 0 { format!("gres/gpu:{gpu_type}={gpus},gres/gpu={gpus},") } else { String::new() };
        format!("cpu={},{gres}mem={}M,node={nodes}", cpus / all * nodes, memory_mib / all * nodes)
    }

    fn write_step(
        &self,
        out: &mut impl Write,
        random: &mut Random,
        step: &Step,
        host: &str,
    ) -> io::Result<()> {
        let Step { id, name, ending: (state, exit), nodes, node_list, tasks, elapsed, cpu, memory, .. } =
            *step;
        let (cpus, gpus) = (self.program.cpus / self.program.nodes * nodes, self.program.gpus);
        let mut moved = |mean, idle| if cpu > 0.0 { random.log_normal(mean, 2.5) as u64 } else { idle };
        let (read, written) = (moved(19.0, 2012), moved(17.0, 1));
        let on_gpus = match gpus > 0 && cpu > 0.0 {
            true => format!(
                "gres/gpumem={},gres/gpuutil={},",
                (random.0.u64(500..40_000) * gpus) << 20,
                random.0.u64(..101) * gpus
            ),
            false => String::new(),
        };
        let usage = |parts: u64| {
            let (cpu, read, memory) = (Length(cpu as u64 / parts), read / parts, memory / parts);
            format!("cpu={cpu},energy=0,fs/disk={read},{on_gpus}mem={memory},pages=0,vmem={}", 2 * memory)
        };
        let [read_mib, written_mib] =
            [read, written].map(|bytes| format!("{:.2}M", (bytes / tasks) as f64 / 1048576.0));
        let command = if id == name { String::new() } else { format!("srun {name}") };
        let (start, rss) = (Time(step.start), memory / tasks);
        writeln!(
            out,
            "{name}|||{}|{command}|{state}||{}|{start}|{start}|{}||{exit}|{node_list}||{nodes}|{nodes}|{nodes}||{tasks}|\
             {}|{}|energy=0,fs/disk={written}|{cpus}|{cpus}|{cpus}|{}|{}|{}|{host}|0||{rss}|{rss}|{host}|0|0|{}|\
             {read_mib}|{written_mib}|{read_mib}|{written_mib}||{}.{id}|{}.{id}|0|{}|energy=0,fs/disk={written}",
            self.user.account,
            Length(elapsed),
            Time(step.start + elapsed),
            self.allocation(nodes),
            usage(1),
            Length(elapsed * cpus),
            CpuTimes(cpu),
            Length(cpu as u64 / tasks),
            2 * rss,
            self.id,
            self.raw,
            usage(tasks),
        )
    }
}

struct Time(u64);

impl Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let instant = jiff::Timestamp::from_second(self.0.cast_signed()).map_err(|_| fmt::Error)?;
        jiff::tz::Offset::UTC.to_datetime(instant).fmt(f)
    }
}

struct Length(u64);

impl Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.0 >= 86_400 {
            write!(f, "{}-", self.0 / 86_400)?;
        }
        write!(f, "{:02}:{:02}:{:02}", self.0 / 3600 % 24, self.0 / 60 % 60, self.0 % 60)
    }
}

/// TotalCPU, UserCPU and SystemCPU.
struct CpuTimes(f64);

impl Display for CpuTimes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        [(1000.0, "|"), (950.0, "|"), (50.0, "")].into_iter().try_for_each(|(permille, end)| {
            match (self.0 * permille) as u64 {
                millis @ 1..3_600_000 => {
                    write!(f, "{:02}:{:02}.{:03}{end}", millis / 60_000, millis / 1000 % 60, millis % 1000)
                }
                millis => write!(f, "{}{end}", Length(millis / 1000)),
            }
        })
    }
}
