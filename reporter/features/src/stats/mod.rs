//! How the jobs' sizes are distributed in each group, and how they depend on each other.

mod census;
mod fit;
mod groups;
pub mod lines;
pub mod plots;
mod replay;
pub mod text;

pub use sledger_model::distribution::Distribution;
use sledger_model::{calendar, key::Key, run::Run, table::Value};
use sledger_record::{Text, Timestamp};

pub use self::{
    census::{Census, Jobs},
    fit::{Relation, Scale, relations},
    groups::Groups,
    replay::Replay,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Metric {
    Cpus,
    Elapsed,
    PeakMemory,
    Read,
    Written,
}

impl Metric {
    pub const ALL: [Self; 5] = [Self::Cpus, Self::Elapsed, Self::PeakMemory, Self::Read, Self::Written];

    /// The name in the describe CSV and in the plots' file names.
    pub fn sacct_name(self) -> &'static str {
        ["AllocCPUS", "Elapsed", "MaxRSS", "MaxDiskRead", "MaxDiskWrite"][self as usize]
    }

    /// The field of `sledger jobs` that holds the same figure.
    pub fn field(self) -> &'static str {
        ["cpus", "elapsed_s", "peak_mem_bytes", "read_bytes", "write_bytes"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["CPUs", "Run time", "Peak memory", "Data read", "Data written"][self as usize]
    }

    /// A figure in this metric's unit.
    pub fn value(self, figure: f64) -> Value<'static> {
        match self {
            Self::Cpus if figure.fract() == 0.0 => Value::Count(figure as u64),
            Self::Cpus => Value::Number(figure),
            Self::Elapsed => Value::Seconds(figure),
            Self::PeakMemory | Self::Read | Self::Written => Value::Bytes(figure.round() as u64),
        }
    }
}

/// One run's figure for each of `Metric::ALL`.
pub type Sample = [Option<u64>; 5];

pub fn sample(run: &Run) -> Sample {
    let usage = &run.usage;
    let [memory, read, written] =
        [usage.peak_memory, usage.read_bytes, usage.write_bytes].map(|size| size.map(|size| size.0));
    [run.cpus().map(u64::from), run.elapsed().map(|elapsed| elapsed.0), memory, read, written]
}

/// The group that a run is counted in. Of periods, it is the one in which the run ended.
pub fn group_of(run: &Run, key: Key, zone: &jiff::tz::TimeZone) -> Option<Text> {
    let day = |time: Timestamp| calendar::local(time, zone).date();
    match (key, key.period()) {
        (_, Some(period)) => Some(period.label(day(run.last_seen()?)).into()),
        (Key::Name, _) => run.rule_or_name().map(Text::from),
        (Key::Program, _) => run.program.clone(),
        (Key::Rule, _) => run.rule().map(Text::from),
        (Key::State, _) => Some(run.state()?.name().into()),
        (Key::GpuType, _) => run.gpu_type().map(Text::from),
        _ => key.of_association(&run.association),
    }
}

pub struct Group {
    pub label: Option<Text>,
    pub jobs: u64,
    /// For each of `Metric::ALL`; absent where no job has the figure.
    pub metrics: [Option<Distribution>; 5],
}
