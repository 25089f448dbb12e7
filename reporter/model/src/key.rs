//! What runs can be grouped by.

use sledger_record::{Association, Text};

use super::{
    fields::{inner, user_label},
    grouping::Split,
};
use crate::{
    calendar::{Cycle, Period},
    table::{Heading, Value},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub enum Key {
    User,
    Account,
    Partition,
    Qos,
    Name,
    Rule,
    Program,
    #[value(alias = "slurm-name")]
    SlurmName,
    State,
    Cluster,
    #[value(alias = "gpu-type")]
    GpuType,
    Node,
    Day,
    Week,
    Month,
    Year,
    Size,
    Hour,
    Weekday,
    Group,
    Wckey,
    Reservation,
}

impl Key {
    pub fn heading(self) -> Heading {
        let (name, title) = match self {
            Self::User => ("user", "USER"),
            Self::Account => ("account", "ACCOUNT"),
            Self::Partition => ("partition", "PARTITION"),
            Self::Qos => ("qos", "QOS"),
            Self::Name => ("name", "NAME"),
            Self::Rule => ("rule", "RULE"),
            Self::Program => ("program", "PROGRAM"),
            Self::SlurmName => ("slurm_name", "SLURM NAME"),
            Self::State => ("state", "STATE"),
            Self::Cluster => ("cluster", "CLUSTER"),
            Self::GpuType => ("gpu_type", "GPU TYPE"),
            Self::Node => ("node", "NODE"),
            Self::Day => ("day", "DAY"),
            Self::Week => ("week", "WEEK"),
            Self::Month => ("month", "MONTH"),
            Self::Year => ("year", "YEAR"),
            Self::Size => ("size", "CPUS"),
            Self::Hour => ("hour", "HOUR"),
            Self::Weekday => ("weekday", "WEEKDAY"),
            Self::Group => ("group", "GROUP"),
            Self::Wckey => ("wckey", "WCKEY"),
            Self::Reservation => ("reservation", "RESERVATION"),
        };
        Heading { name, title }
    }

    /// The sacct column that this key is read from.
    pub fn sacct_column(self) -> &'static str {
        match self {
            Self::User => "User",
            Self::Account => "Account",
            Self::Partition => "Partition",
            Self::Qos => "QOS",
            Self::Name | Self::SlurmName => "JobName",
            Self::Rule => "Comment",
            Self::Program => "that only the SPANK plugin fills",
            Self::State => "State",
            Self::Cluster => "Cluster",
            Self::GpuType => "AllocTRES",
            Self::Node => "NodeList",
            Self::Day | Self::Week | Self::Month | Self::Year | Self::Hour | Self::Weekday => "Start or End",
            Self::Size => "AllocCPUS",
            Self::Group => "Group",
            Self::Wckey => "WCKey",
            Self::Reservation => "Reservation",
        }
    }

    /// Whether its rows read best in the order of their labels, though it is no period.
    pub fn is_a_scale(self) -> bool {
        matches!(self, Self::Size | Self::Hour | Self::Weekday)
    }

    /// A group's label as it is printed. Those of scales are numbers until then, so that they sort.
    pub fn value(self, label: Option<&Text>) -> Value<'_> {
        const WEEKDAYS: [&str; 7] =
            ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];
        let number = || label?.parse::<u32>().ok();
        let size = |[fewest, most]: [u64; 2]| match fewest == most {
            true => most.to_string(),
            // A spreadsheet would take 3-4 for a date.
            false => format!("{fewest} to {most}"),
        };
        match self {
            _ if !self.is_a_scale() || number().is_none() => label.into(),
            Self::Size => number().and_then(inner::cpus_of_class).map(size).into(),
            Self::Hour => number().into(),
            _ => number().and_then(|day| WEEKDAYS.get(day.checked_sub(1)? as usize)).copied().into(),
        }
    }

    pub fn period(self) -> Option<Period> {
        match self {
            Self::Day => Some(Period::Day),
            Self::Week => Some(Period::Week),
            Self::Month => Some(Period::Month),
            Self::Year => Some(Period::Year),
            _ => None,
        }
    }

    pub fn split(self) -> Split {
        match (self, self.period()) {
            (_, Some(period)) => Split::Period(period),
            (Self::GpuType, _) => Split::GpuType,
            (Self::Name, _) => Split::Field(inner::RULE_OR_NAME.into()),
            (Self::SlurmName, _) => Split::Field("name".into()),
            (Self::Node, _) => Split::Node,
            (Self::Size, _) => Split::Field(inner::SIZE_CLASS.into()),
            (Self::Hour, _) => Split::Cycle(Cycle::Hour),
            (Self::Weekday, _) => Split::Cycle(Cycle::Weekday),
            _ => Split::Field(self.heading().name.into()),
        }
    }

    pub fn of_association(self, association: &Association) -> Option<Text> {
        match self {
            Self::User => association.user.clone().or_else(|| user_label(association).map(Text::from)),
            Self::Account => association.account.clone(),
            Self::Partition => association.partition.clone(),
            Self::Qos => association.qos.clone(),
            Self::Cluster => association.cluster.clone(),
            _ => None,
        }
    }
}
