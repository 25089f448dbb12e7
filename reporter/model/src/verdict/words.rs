//! A verdict in words: what happened, with its evidence, and what to do about it.

use sledger_record::Millis;

use super::{Evidence, Verdict, unused_nodes};
use crate::{
    run::Run,
    signs::NodeLoad,
    table::human::{bytes, count, duration, fixed, percent},
};

impl Verdict {
    /// The cause in a few words, a colon, and its cure.
    pub fn hint(self) -> Option<&'static str> {
        Some(match self {
            Self::Nothing | Self::Undecided => return None,
            Self::Swapping => "it was swapping: ask for more memory with --mem",
            Self::Memory => {
                "it was short of memory: ask for more with --mem, which also makes room to cache files"
            }
            Self::Io => {
                "it waited for I/O: read and write less, in larger pieces, or on faster storage. More CPUs would not help"
            }
            Self::UnusedNodes => {
                "some nodes did nothing: start the program on all of them with srun, or ask for fewer nodes"
            }
            Self::UnequalNodes => "its nodes had unequal work: share it out evenly, or ask for fewer nodes",
            Self::TooManyThreads => {
                "it had more threads than CPUs: start $SLURM_CPUS_PER_TASK threads or processes; for OpenMP, set OMP_NUM_THREADS"
            }
            Self::OneThread => {
                "one thread did the work: tell the program to start $SLURM_CPUS_PER_TASK threads, or ask for fewer CPUs"
            }
            Self::Contention => {
                "its threads waited for CPUs: unless the job binds several to one CPU, tell the admins"
            }
            Self::IdleGpu => "GPUs were idle: check that the program uses each of them, or ask for fewer",
            Self::StarvedGpu => "the GPUs waited: load data ahead, from faster storage or with more CPUs",
            Self::ThrottledGpu => "a GPU was throttled: tell the admins, since that is the node's doing",
            Self::HungGpu => {
                "it looks hung: check whether its output still grows, and whether one rank has died"
            }
        })
    }

    pub fn cure(self) -> Option<&'static str> {
        Some(self.hint()?.split_once(": ")?.1)
    }
}

/// With a capital and a full stop. `None` where there is no verdict.
pub fn sentence(run: &Run) -> Option<String> {
    let evidence = Evidence::of(run)?;
    let words = match evidence.is_whole() {
        true => evidence.in_words(evidence.verdict())?,
        false => {
            "Its measurements do not cover one unbroken run, so they cannot tell what held it back".into()
        }
    };
    Some(words + ".")
}

impl Evidence<'_> {
    fn cpus_busy(&self) -> String {
        format!("{} of its {} busy", fixed(self.busy, 1), count(self.cpus as u64, "CPU"))
    }

    fn gpus_busy(&self) -> Option<String> {
        let they = if self.run.gpus() == Some(1) { "its GPU was" } else { "its GPUs were" };
        Some(format!("{they} {} busy", percent(self.run.usage.gpu_utilization()?)))
    }

    fn in_words(&self, verdict: Verdict) -> Option<String> {
        let (usage, signs, cpus_busy) = (&self.run.usage, self.signs, self.cpus_busy());
        let (of_time, length) =
            (|time| self.share(time).map(percent), |time: Millis| duration(time.seconds().round()));
        let load = |load: &NodeLoad| {
            let busy = fixed(load.cpu.seconds() / self.seconds, 1);
            format!("{} kept {busy} CPUs busy on {}", load.node, count(load.cores.into(), "core"))
        };
        Some(match verdict {
            Verdict::Nothing => {
                let asked = self.run.asked_cpus().filter(|asked| f64::from(*asked) < self.cpus);
                let asked = asked.map_or(String::new(), |asked| format!(", and had asked for {asked}"));
                let busy = self.gpus_busy().unwrap_or(format!("it kept {cpus_busy}{asked}"));
                format!("Nothing that is measured held it back: {busy}")
            }
            Verdict::Undecided => {
                let gpus = self.gpus_busy().map_or(String::new(), |busy| busy + ", ");
                let io = self.io_wait().map_or(String::new(), |share| {
                    format!(" and waited for I/O {} of the time", percent(share))
                });
                let opening = match self.has_gpus() && gpus.is_empty() {
                    true => "Its GPUs were not measured, and its CPUs alone do not show",
                    false => "The measurements do not show",
                };
                format!("{opening} what held it back, if anything did: {gpus}it kept {cpus_busy}{io}")
            }
            Verdict::Swapping => format!(
                "Swapping held it back: it had up to {} in swap, and waited for memory {} of the time",
                bytes(usage.peak_swap?.0 as f64),
                of_time(usage.memory_stall)?
            ),
            Verdict::Memory => {
                format!(
                    "A lack of memory held it back: it waited for memory {} of the time",
                    of_time(usage.memory_stall)?
                )
            }
            Verdict::Io => format!(
                "I/O held it back: it waited for that {} of the time, and kept {cpus_busy}",
                percent(self.io_wait()?)
            ),
            Verdict::UnusedNodes => format!(
                "It left nodes unused: no step worked on {} of its {}",
                unused_nodes(self.run)?,
                count(self.run.nodes()?.into(), "node")
            ),
            Verdict::UnequalNodes => {
                let [least, most] = signs.unequal_nodes.as_ref()?;
                format!("Its nodes had unequal work: {}, and {}", load(most), load(least))
            }
            Verdict::TooManyThreads => format!(
                "It had more threads than CPUs: on average {} wanted to run on its {}",
                fixed(self.runnable()?, 1),
                count(self.cpus as u64, "CPU")
            ),
            Verdict::OneThread => format!(
                "One busy thread held it back: for {} of the time only one had work{}, so it kept {cpus_busy}",
                of_time(usage.one_thread)?,
                if self.steps > 1.5 { " in each step on each node" } else { "" }
            ),
            Verdict::Contention => format!(
                "Its threads waited for CPUs that other processes took, or that they were bound to together: \
                 on average {} wanted to run, and it kept {cpus_busy}",
                fixed(self.runnable()?, 1)
            ),
            Verdict::IdleGpu => match signs.idle_gpus.filter(|idle| Some(*idle) < self.run.gpus()) {
                Some(idle) => format!("It left GPUs unused: {idle} of its {} did nothing", self.run.gpus()?),
                None => format!("It left GPUs unused: {}", self.gpus_busy()?),
            },
            Verdict::StarvedGpu if self.waits_for_io() => format!(
                "Its GPUs waited for data: {}, and it waited for I/O {} of the time",
                self.gpus_busy()?,
                percent(self.io_wait()?)
            ),
            Verdict::StarvedGpu => {
                format!(
                    "Its GPUs probably waited for its CPUs: {}, while it kept {cpus_busy}",
                    self.gpus_busy()?
                )
            }
            Verdict::ThrottledGpu => {
                let (time, card) = signs.throttled.as_ref()?;
                format!("A GPU was throttled: heat or the power supply slowed {card} for {}", length(*time))
            }
            Verdict::HungGpu => {
                let (time, card) = signs.spinning.as_ref()?;
                format!(
                    "It looks hung: for {}, {card} read as fully busy, with an idle memory and at low power",
                    length(*time)
                )
            }
        })
    }
}
