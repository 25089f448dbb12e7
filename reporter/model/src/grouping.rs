//! The grouped query: totals and other figures for groups of runs, worked out where the runs are.

use std::{collections::BTreeMap, sync::Arc};

use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::{Text, Timestamp};

use super::{
    accounts::Span,
    books::{amount::Exact, tariff::Tariff},
    calendar::{Cycle, Period},
    clock::Clock,
    distribution::Distribution,
    totals::{Gaps, Totals},
};

/// Several groupings of the same runs, answered from one snapshot.
#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Groupings {
    #[n(0)]
    pub each: Vec<Grouping>,
    #[n(1)]
    pub clock: Clock,
    /// With more groups than these, the answer is [`TooManyGroups`].
    #[n(2)]
    pub most_groups: Option<u64>,
    /// The ledger fills this in, so nobody who asks can choose the prices.
    #[cbor(skip)]
    pub pricing: Pricing,
    /// Lets books have one charge for all rates. With hundreds of rates, that is most of their size.
    #[n(3)]
    #[cbor(default)]
    pub lumps_rates: bool,
    /// Lets the stretches of [`Split::Between`] be fewer.
    #[cbor(skip)]
    pub needs: Option<Arc<NeedsByAccount>>,
}

/// By the name in lower case. An account that is not among them needs every stretch.
pub type NeedsByAccount = FxHashMap<Text, Needs>;

#[derive(Debug, Default)]
pub struct Needs {
    /// In order. Stretches that none of these divides may be joined, and labelled as the first of them.
    pub moments: Vec<i64>,
    /// Stretches that are in none of these may be left out. They begin and end at `moments`.
    pub spans: Vec<Span>,
}

/// An account and a user.
pub type Owner = [Option<Text>; 2];

#[derive(Clone, Debug, Default)]
pub struct Pricing {
    pub tariff: Arc<Tariff>,
    /// If the window begins within a month: for each owner, when their running total began, and what it came to.
    pub carried: Arc<BTreeMap<Owner, (i64, Exact)>>,
}

impl Groupings {
    pub fn new(each: Vec<Grouping>, zone: &TimeZone) -> Self {
        let mut splits = each.iter().flat_map(|grouping| &grouping.splits);
        let has_periods = splits.any(|split| matches!(split, Split::Period(_) | Split::Cycle(_)));
        Self { each, clock: if has_periods { Clock::of(zone) } else { Clock::default() }, ..Self::default() }
    }

    /// For all but statements, which list the rates.
    pub fn lumping_rates(self) -> Self {
        Self { lumps_rates: true, ..self }
    }

    pub fn has_books(&self) -> bool {
        self.each.iter().any(|grouping| grouping.hours == Hours::Books)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "the answer has too many groups for the memory that sledger may use here; \
     ask for fewer keys, a shorter period or fewer jobs"
)]
pub struct TooManyGroups;

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Grouping {
    #[n(0)]
    pub splits: Vec<Split>,
    /// Takes each run whole, in the period of this time field. Without it, only what Slurm has reported counts,
    /// and a run's hours are cut to the filter's window and shared among the periods in which it ran.
    #[n(1)]
    pub whole_at: Option<Text>,
    #[n(2)]
    pub hours: Hours,
    #[n(3)]
    pub measures: Vec<Measure>,
}

impl Grouping {
    /// The place of the split that shares runs out among their nodes.
    pub fn split_by_nodes(&self) -> Option<usize> {
        self.splits.iter().position(|split| matches!(split, Split::Node | Split::NodeSet(_)))
    }

    pub fn periods(&self) -> impl Iterator<Item = Period> {
        self.splits
            .iter()
            .filter_map(|split| if let Split::Period(period) = split { Some(*period) } else { None })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Split {
    /// By a field's value.
    #[n(0)]
    Field(#[n(0)] Text),
    #[n(1)]
    Period(#[n(0)] Period),
    /// A run with a mix of GPUs is shared out by their numbers, and counted under the first type.
    #[n(2)]
    GpuType,
    /// A run counts on each of its nodes. They share its hours evenly, and its CPU time as it was measured.
    #[n(3)]
    Node,
    /// Cuts runs at these moments, which are in order, as periods do. The label is how many of them have passed.
    #[n(4)]
    Between(#[n(0)] Vec<Timestamp>),
    /// A run's hours are shared among these lists of hosts, by how many of its nodes each has. The label is a list's place.
    #[n(5)]
    NodeSet(#[n(0)] Vec<Text>),
    /// Cuts runs as periods do.
    #[n(6)]
    Cycle(#[n(0)] Cycle),
}

impl Split {
    pub fn cuts_time(&self) -> bool {
        matches!(self, Self::Period(_) | Self::Between(_) | Self::Cycle(_))
    }
}

/// Where the stretch begins that [`Split::Between`] gave this label.
pub fn stretch_start(label: Option<&Text>, moments: &[Timestamp]) -> Option<i64> {
    Some(moments.get(..label?.parse().ok()?)?.last().map_or(i64::MIN, |last| last.0))
}

/// Which of the totals are wanted besides the number of jobs.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Hours {
    #[default]
    #[n(0)]
    None,
    #[n(1)]
    Usage,
    #[n(2)]
    UsageAndWaste,
    /// Those of `Usage`, and billing hours, cost and energy.
    #[n(3)]
    Books,
}

/// Of a field in whole units, over the runs that have it. A run that is shared among periods counts where it starts.
#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
pub struct Measure {
    #[n(0)]
    pub method: Method,
    #[n(1)]
    pub field: Text,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Method {
    #[n(0)]
    Distribution,
    #[n(1)]
    Least,
    #[n(2)]
    Most,
    /// It wraps around.
    #[n(3)]
    Sum,
}

impl Method {
    pub fn of(self, field: &str) -> Measure {
        Measure { method: self, field: field.into() }
    }

    /// Whether all values must be held at once.
    pub fn gathers(self) -> bool {
        self == Self::Distribution
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Figure {
    #[n(0)]
    Distribution(#[n(0)] Distribution),
    #[n(1)]
    Whole(#[n(0)] i64),
}

#[derive(Clone, Debug, Default, PartialEq, Encode, Decode)]
pub struct Group {
    /// One for each split.
    #[n(0)]
    pub labels: Vec<Option<Text>>,
    #[n(1)]
    pub totals: Totals,
    /// One for each measure.
    #[n(2)]
    pub figures: Vec<Option<Figure>>,
}

impl Group {
    pub fn distribution(&self, measure: usize) -> Option<Distribution> {
        if let Figure::Distribution(found) = (*self.figures.get(measure)?)? { Some(found) } else { None }
    }

    pub fn whole(&self, measure: usize) -> Option<i64> {
        if let Figure::Whole(found) = (*self.figures.get(measure)?)? { Some(found) } else { None }
    }
}

impl AsRef<Totals> for Group {
    fn as_ref(&self) -> &Totals {
        &self.totals
    }
}

/// The totals of coarser groups, which keep the labels at these places.
pub fn roll_up<'a>(groups: impl IntoIterator<Item = &'a Group>, places: &[usize]) -> Vec<Group> {
    let mut coarser = BTreeMap::<Vec<&Option<Text>>, Totals>::new();
    for group in groups {
        coarser
            .entry(places.iter().map(|place| &group.labels[*place]).collect())
            .or_default()
            .add_all(&group.totals);
    }
    let group = |(labels, totals): (Vec<&Option<Text>>, _)| Group {
        labels: labels.into_iter().cloned().collect(),
        totals,
        figures: Vec::new(),
    };
    coarser.into_iter().map(group).collect()
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Grouped {
    /// All that the filter let through.
    pub runs: u64,
    /// Counted if some grouping asks for hours.
    pub gaps: Gaps,
    /// For each grouping, in the order of their labels.
    pub groups: Vec<Vec<Group>>,
}
