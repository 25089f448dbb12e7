//! sacct's columns: their names, and what their values look like.

use anyhow::{Result, bail};

use super::{advice, time, value};

/// What a column's values look like, which tells where a row with stray delimiters divides.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shape {
    Id,
    State,
    Time,
    /// A count, size, duration or exit code.
    Figure,
    /// A user, account or the like: no spaces.
    Word,
    /// Nodes or flags, with commas.
    List,
    Tres,
    /// Typed by users, so it may hold delimiters and line feeds.
    Text,
    /// Likewise, but it starts with a slash.
    Path,
    /// Likewise, but it is a command line.
    Command,
    /// What follows the last delimiter of `sacct -p`.
    Empty,
    Other,
}

impl Shape {
    pub fn is_free(self) -> bool {
        matches!(self, Self::Text | Self::Path | Self::Command)
    }

    /// Whether a value can start with, or be, this piece.
    pub fn admits(self, piece: &str) -> bool {
        let trimmed = piece.trim_ascii();
        match self {
            Self::Id => value::id(trimmed).is_some(),
            Self::State => value::state(trimmed).is_some(),
            Self::Text | Self::Other => true,
            _ if value::is_blank(trimmed) => true,
            Self::Time => time::read(trimmed).is_some(),
            Self::Figure => value::is_figure(trimmed),
            Self::Word => !piece.contains(char::is_whitespace),
            Self::List => !piece.contains(char::is_whitespace) || trimmed == value::NO_NODES,
            Self::Tres => piece.contains('='),
            Self::Path => piece.trim_start_matches('"').starts_with('/'),
            Self::Command => piece.contains([' ', '/']) || ["sbatch", "srun", "salloc"].contains(&piece),
            Self::Empty => false,
        }
    }
}

macro_rules! columns {
    ($($shape:ident: $($column:ident $($name:literal)|+),+;)+) => {
        /// The columns that a record takes something from.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Column {
            $($($column,)+)+
        }

        const USED: &[(Column, Shape, &[&str])] = &[$($((Column::$column, Shape::$shape, &[$($name),+]),)+)+];
    };
}

columns! {
    Id: JobId "JobID", JobIdRaw "JobIDRaw";
    State: State "State";
    Time: Submit "Submit", Eligible "Eligible", Start "Start", End "End";
    Word: Cluster "Cluster", User "User", Account "Account", Qos "QOS", FailedNode "FailedNode";
    List: Partition "Partition", NodeList "NodeList", AllocGres "AllocGRES", ReqGres "ReqGRES";
    Tres: AllocTres "AllocTRES", ReqTres "ReqTRES", UsageIn "TRESUsageInTot", UsageOut "TRESUsageOutTot",
        UsageInAve "TRESUsageInAve", UsageInMax "TRESUsageInMax";
    Text: JobName "JobName", Comment "Comment", Constraints "Constraints", WcKey "WCKey", StdOut "StdOut",
        StdErr "StdErr";
    Command: SubmitLine "SubmitLine";
    Path: WorkDir "WorkDir";
    Other: Group "Group", Reservation "Reservation", Reason "Reason";
    Figure: AssocId "AssocID", Uid "UID", Gid "GID", ExitCode "ExitCode", Restarts "Restarts", Priority "Priority",
        Elapsed "Elapsed", ElapsedRaw "ElapsedRaw", Suspended "Suspended",
        Timelimit "Timelimit", TimelimitRaw "TimelimitRaw", CpuTime "CPUTime", CpuTimeRaw "CPUTimeRAW",
        Cpus "AllocCPUS" | "NCPUS", Nodes "NNodes", AllocNodes "AllocNodes", Tasks "NTasks",
        ReqCpus "ReqCPUS", ReqNodes "ReqNodes", ReqMem "ReqMem",
        TotalCpu "TotalCPU", UserCpu "UserCPU", SystemCpu "SystemCPU", AveCpu "AveCPU",
        MaxRss "MaxRSS", AveRss "AveRSS", MaxDiskRead "MaxDiskRead", AveDiskRead "AveDiskRead",
        MaxDiskWrite "MaxDiskWrite", AveDiskWrite "AveDiskWrite",
        Energy "ConsumedEnergy", EnergyRaw "ConsumedEnergyRaw";
}

/// Columns that are passed over, but whose shape helps to divide a row.
const UNUSED: &[(Shape, &str)] = &[
    (Shape::Text, "AdminComment SystemComment Container Extra Licenses StdIn"),
    (Shape::List, "Flags"),
    (Shape::Word, "Layout MaxRSSNode MaxVMSizeNode MaxPagesNode MinCPUNode MaxDiskReadNode MaxDiskWriteNode"),
    (Shape::Figure, "AveCPUFreq AvePages AveVMSize DBIndex DerivedExitCode MaxPages MaxVMSize MinCPU"),
    (Shape::Figure, "Planned PlannedCPU PlannedCPURAW QOSRAW Reserved ResvCPU ResvCPURAW WCKeyID"),
];

impl Column {
    pub fn name(self) -> &'static str {
        USED[self as usize].2[0]
    }
}

fn look_up(name: &str) -> (Option<Column>, Shape) {
    let name = name.replace(' ', "");
    let is_named = |known: &str| known.eq_ignore_ascii_case(&name);
    if let Some((column, shape, _)) = USED.iter().find(|(.., names)| names.iter().copied().any(is_named)) {
        return (Some(*column), *shape);
    }
    let listed = UNUSED.iter().find(|(_, names)| names.split(' ').any(is_named)).map(|(shape, _)| *shape);
    let is_usage = name.get(..9).is_some_and(|start| start.eq_ignore_ascii_case("TRESUsage"));
    (None, listed.unwrap_or(if is_usage { Shape::Tres } else { Shape::Other }))
}

/// The columns of one dump, in its order.
#[derive(Clone, Debug)]
pub struct Columns {
    names: Vec<String>,
    shapes: Vec<Shape>,
    places: [Option<usize>; USED.len()],
}

impl Columns {
    /// Twice what `sacct -o ALL` has.
    pub const MAX: usize = 256;

    /// Takes names as a header or sacct's `--format` has them: `jobname%30` is JobName.
    pub fn new<'a>(names: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let mut columns = Self { names: Vec::new(), shapes: Vec::new(), places: [None; USED.len()] };
        for (place, name) in names.into_iter().enumerate() {
            if place == Self::MAX {
                bail!("it has more than the limit of {} columns", Self::MAX);
            }
            let name = name.split('%').next().unwrap_or(name).trim();
            let (column, shape) = look_up(name);
            if let Some(column) = column {
                columns.places[column as usize].get_or_insert(place);
            }
            columns.names.push(name.to_owned());
            columns.shapes.push(shape);
        }
        let unnamed_at_end = columns.names.iter().rev().take_while(|name| name.is_empty()).count();
        columns.shapes[columns.names.len() - unnamed_at_end..].fill(Shape::Empty);
        if !columns.shapes.contains(&Shape::Id) {
            bail!("there is no JobID or JobIDRaw column. {}", advice());
        }
        Ok(columns)
    }

    pub fn place(&self, column: Column) -> Option<usize> {
        self.places[column as usize]
    }

    /// `None` for a name that we do not know.
    pub fn shape_of(name: &str) -> Option<Shape> {
        let (column, shape) = look_up(name);
        (column.is_some() || shape != Shape::Other).then_some(shape)
    }

    pub fn is_used(&self, place: usize) -> bool {
        self.places.contains(&Some(place))
    }

    pub fn name(&self, place: usize) -> &str {
        &self.names[place]
    }

    pub fn shapes(&self) -> &[Shape] {
        &self.shapes
    }
}
