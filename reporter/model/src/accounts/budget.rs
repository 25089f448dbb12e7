//! What an account and all below it may use, what they have used, and when the rest runs out.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use jiff::tz::TimeZone;
use minicbor::{Decode, Encode};
use rustc_hash::FxHashMap;
use sledger_record::{Text, Timestamp};

use super::{ALWAYS, AccountId, LATEST, ROOT, Span, Subtree, Tree};
use crate::{
    books::{
        Charge, HasBooks,
        journal::{EntryKind, Journal},
    },
    calendar::{self, Period},
    grouping::{Group, Grouping, Groupings, Hours, NeedsByAccount, Split, stretch_start},
    money::Money,
    spans::overlap,
    totals::Totals,
};

const DAY: i64 = 86_400;

/// The recent rate is that of this many days.
pub const RECENT_DAYS: i64 = 30;

const MANY_ACCOUNTS: usize = 500;

/// Beyond this, a budget does not run out.
const FARTHEST: f64 = 100.0 * 365.0 * DAY as f64;

#[derive(Clone, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(flat)]
pub enum Unit {
    /// Of this currency.
    #[n(0)]
    Cents(#[n(0)] Option<Text>),
    /// Of this TRES.
    #[n(1)]
    Minutes(#[n(0)] Text),
}

impl Unit {
    fn in_totals(&self, totals: &Totals) -> Option<f64> {
        let Self::Minutes(tres) = self else { return Some(totals.cost()?.0 as f64) };
        let hours = match tres.as_str() {
            "cpu" => totals.cpu_hours(),
            "gres/gpu" => totals.gpu_hours(),
            "billing" => totals.billing_hours(),
            "mem" => totals.memory_gib_hours().map(|gib| gib * 1024.0),
            _ => None,
        };
        Some(hours? * 60.0)
    }

    fn is_lacking_in(&self, totals: &Totals) -> bool {
        let Some(books) = totals.books() else { return false };
        match self {
            Self::Cents(_) => !books.charges.iter().all(Charge::is_priced),
            Self::Minutes(tres) if tres.as_str() == "gres/gpu" => {
                totals.cpu_hours_with_unknown_gpus().is_some()
            }
            Self::Minutes(tres) => tres.as_str() == "billing" && books.lacks_billing,
        }
    }

    fn is_in_totals(&self) -> bool {
        !matches!(self, Self::Minutes(tres) if !["cpu", "gres/gpu", "billing", "mem"].contains(&tres.as_str()))
    }
}

#[derive(Clone, Debug, Encode, Decode)]
pub struct Budget {
    #[n(0)]
    pub account: AccountId,
    #[n(1)]
    pub unit: Unit,
    #[n(2)]
    pub amount: f64,
    #[n(3)]
    pub from: Option<Timestamp>,
    #[n(4)]
    pub until: Option<Timestamp>,
    #[n(5)]
    pub used: Option<f64>,
    /// A day in the site's zone, which may be past. `None` if the budget outlasts its period.
    #[n(6)]
    pub runs_out: Option<Text>,
    /// Whether `used` leaves out hours that have no price, or no billing.
    #[n(7)]
    pub is_short: bool,
    /// What Slurm had counted, and when. It is not sent.
    #[cbor(skip)]
    pub counted: Option<(Timestamp, f64)>,
    /// How many entries the books had. It is not sent.
    #[cbor(skip)]
    pub entries: usize,
}

/// What a refund, a move, a credit or a free amount adds to an account's cost.
pub struct Entered {
    pub account: Text,
    pub time: i64,
    pub cost: Money,
}

#[derive(Clone, Debug, Default, Encode, Decode)]
pub struct Budgets {
    #[n(0)]
    pub each: Vec<Budget>,
    /// Accounts whose `GrpTRESMins` is no budget, since the usage that counts against it decays.
    #[n(1)]
    pub fading: Vec<AccountId>,
}

impl Budgets {
    /// A deposit gives a budget to an account that has none in money.
    pub fn add_deposits(&mut self, journal: &Journal, currency: Option<&Text>) {
        for deposit in journal.in_force().filter(|entry| entry.kind == EntryKind::Deposit) {
            let (account, unit) = (AccountId::new(None, &deposit.account), Unit::Cents(currency.cloned()));
            match self.each.iter_mut().find(|budget| budget.account == account && budget.unit == unit) {
                Some(budget) if budget.from == deposit.budget_from || budget.from <= Some(deposit.time) => {
                    budget.amount += deposit.amount.0 as f64
                }
                Some(_) => {}
                None => self.each.push(Budget::new(account, unit, deposit.amount.0 as f64)),
            }
        }
        self.each.iter_mut().for_each(|budget| budget.entries = journal.entries.len());
    }
}

/// Answers a grouping for everyone's runs in a subtree, from some time on.
pub type Ask<'a> = &'a dyn Fn(Subtree, Option<Timestamp>, &Groupings) -> Result<Vec<Group>>;

/// What one account used in a stretch of time in which none of its budgets begins or ends, and it does not move.
#[derive(Clone, Copy)]
struct Piece<'a> {
    cluster: Option<&'a str>,
    /// `None` for runs of an unknown time.
    from: Option<i64>,
    totals: &'a Totals,
}

impl Budget {
    pub fn new(account: AccountId, unit: Unit, amount: f64) -> Self {
        let (from, until, used, runs_out) = (None, None, None, None);
        Self {
            account,
            unit,
            amount,
            from,
            until,
            used,
            runs_out,
            is_short: false,
            counted: None,
            entries: 0,
        }
    }

    pub fn left(&self) -> Option<f64> {
        Some(self.amount - self.used?)
    }

    /// A budget of nothing is all used.
    pub fn share_used(&self) -> Option<f64> {
        self.used.map(|used| if self.amount > 0.0 { used / self.amount } else { 1.0 })
    }

    pub fn is_open_at(&self, time: Timestamp) -> bool {
        self.period().contains(&time.0)
    }

    fn period(&self) -> Span {
        self.from.map_or(ALWAYS.start, |from| from.0)..self.until.map_or(ALWAYS.end, |until| until.0)
    }

    fn own<'a>(&self, pieces: &'a [Piece], span: Span) -> impl Iterator<Item = &'a Piece<'a>> {
        let is_within = move |piece: &Piece| piece.from.map_or(span == ALWAYS, |from| span.contains(&from));
        pieces.iter().filter(move |piece| self.account.is_on(piece.cluster) && is_within(piece))
    }

    fn sum(&self, pieces: &[Piece], span: Span) -> f64 {
        self.own(pieces, span).filter_map(|piece| self.unit.in_totals(piece.totals)).fold(0.0, |a, b| a + b)
    }

    fn settle(
        &mut self,
        pieces: &[Piece],
        entered: f64,
        &Bookkeeping { now, zone, has_rates, .. }: &Bookkeeping,
    ) {
        let period = self.period();
        let (recorded, counted) = (self.sum(pieces, period.clone()), self.counted);
        let is_short = self.own(pieces, period.clone()).any(|piece| self.unit.is_lacking_in(piece.totals));
        self.is_short = is_short;
        let is_known = match self.unit {
            Unit::Cents(_) => has_rates,
            Unit::Minutes(_) => self.unit.is_in_totals(),
        };
        self.used = match counted.filter(|(at, _)| period.contains(&at.0)) {
            // Slurm counts whole minutes. A larger difference is a usage factor, a reset by hand or a gap in the store.
            Some((at, counted)) => {
                self.is_short = false;
                let missed = counted - self.sum(pieces, period.start..at.0);
                Some(if missed.abs() <= 1.0 && is_known { recorded } else { recorded + missed })
            }
            None => (is_known && (recorded > 0.0 || !self.is_short)).then_some(recorded + entered),
        };
        let recently = period.start.max(now.0 - RECENT_DAYS * DAY);
        let rate = self.sum(pieces, recently..period.end) / (now.0 - recently).max(DAY) as f64;
        let seconds = self.left().map(|left| left / rate).filter(|seconds| (0.0..FARTHEST).contains(seconds));
        let end = seconds.map(|seconds| now.0 + seconds as i64).filter(|end| period.contains(end));
        self.runs_out = end.map(|end| calendar::local(Timestamp(end), zone).date().to_string().into());
    }

    /// The beginning of the stretch in which nothing was left any more, if `left` was after these pieces. It goes
    /// back from there, since Slurm may have counted from another beginning.
    fn when_it_ran_out(&self, pieces: &[Piece], within: Span, mut left: f64) -> Option<i64> {
        let mut stretches = BTreeMap::<i64, f64>::new();
        for piece in self.own(pieces, overlap(&within, &self.period())) {
            if let (Some(from), Some(used)) = (piece.from, self.unit.in_totals(piece.totals)) {
                *stretches.entry(from).or_default() += used;
            }
        }
        let was_then = |(_, used): &(i64, f64)| {
            left += used;
            left > 0.0
        };
        stretches.into_iter().rev().find(was_then).map(|(from, _)| from)
    }
}

/// The time of a budget's pieces, and the moments at which they must be cut besides the budget's own bounds.
type Wanted = (Span, Vec<i64>);

pub struct Bookkeeping<'a> {
    pub tree: &'a Tree,
    pub now: Timestamp,
    pub zone: &'a TimeZone,
    pub has_rates: bool,
    pub ask: Ask<'a>,
    pub entered: &'a [Entered],
}

impl Bookkeeping<'_> {
    /// Fills in what is used, and when each runs out.
    pub fn settle(&self, budgets: &mut [Budget]) -> Result<()> {
        let mut below = BTreeMap::<Text, Vec<&Entered>>::new();
        for entered @ Entered { account, time, .. } in self.entered {
            for name in self.tree.place_at(self.tree.cluster_with(account), account, *time).path_from_root() {
                below.entry(name).or_default().push(entered);
            }
        }
        // The day on which one ran out is looked for only in the month in which it did.
        let (months, recently) = (self.months()?, self.now.0 - RECENT_DAYS * DAY);
        let month_around = |time: i64| {
            let (passed, to_come) = months.split_at(months.partition_point(|start| *start <= time));
            passed.last().copied().unwrap_or(ALWAYS.start)..to_come.first().copied().unwrap_or(ALWAYS.end)
        };
        let by_month = |budget: &Budget| {
            let (period, own) = (budget.period(), [Some(recently), budget.counted.map(|(at, _)| at.0)]);
            let cuts = months.iter().copied().chain(own.into_iter().flatten()).collect();
            (month_around(period.start).start..period.end, cuts)
        };
        let (mut spent, mut left_after) = (Vec::new(), Vec::new());
        self.with_pieces(budgets.iter_mut().map(|it| (by_month(it), it)).collect(), |budget, pieces| {
            let own = below.get(&budget.account.name).filter(|_| matches!(budget.unit, Unit::Cents(_)));
            let own = own.into_iter().flatten().filter(|it| budget.period().contains(&it.time));
            budget.settle(pieces, own.map(|it| it.cost).sum::<Money>().0 as f64, self);
            let Some(left) = budget.left().filter(|left| *left <= 0.0) else { return Ok(()) };
            budget.runs_out = None;
            if let Some(month) = budget.when_it_ran_out(pieces, ALWAYS, left).map(month_around) {
                let days =
                    self.starts(Period::Day, month.start.max(0)..month.end.min(self.now.0 + 366 * DAY))?;
                left_after.push((month.clone(), left + budget.sum(pieces, month.end..budget.period().end)));
                spent.push(((month, days), budget));
            }
            Ok(())
        })?;
        let mut left_after = left_after.into_iter();
        self.with_pieces(spent, |budget, pieces| {
            let time =
                left_after.next().and_then(|(month, left)| budget.when_it_ran_out(pieces, month, left));
            budget.runs_out =
                time.map(|time| calendar::local(Timestamp(time), self.zone).date().to_string().into());
            Ok(())
        })
    }

    /// When the months of the last two years began, and next month, and each year before those.
    fn months(&self) -> Result<Vec<i64>> {
        let first = Period::Year.around(Timestamp(self.now.0 - 366 * DAY), self.zone)?.1.0;
        Ok([self.starts(Period::Year, 0..first)?, self.starts(Period::Month, first..self.now.0 + 32 * DAY)?]
            .concat())
    }

    /// Of the periods that meet this time.
    fn starts(&self, period: Period, mut time: Span) -> Result<Vec<i64>> {
        let mut starts = Vec::new();
        while !time.is_empty() {
            let (_, start, end) = period.around(Timestamp(time.start), self.zone)?;
            starts.push(start.0);
            time.start = end.0.max(time.start + 1);
        }
        Ok(starts)
    }

    /// Visits the budgets in order. Costs are rounded from a month's beginning, so each span must begin with one.
    fn with_pieces<'b>(
        &self,
        budgets: Vec<(Wanted, &'b mut Budget)>,
        mut visit: impl FnMut(&'b mut Budget, &[Piece]) -> Result<()>,
    ) -> Result<()> {
        let Some(since) = budgets.iter().map(|((span, _), _)| span.start).min() else { return Ok(()) };
        let since = (since > ALWAYS.start).then_some(Timestamp(since));
        let (mut moments, mut needed) = (self.tree.moves(), NeedsByAccount::default());
        let moves = if moments.is_empty() { BTreeMap::new() } else { self.tree.moves_by_account() };
        let tops = BTreeSet::from_iter(budgets.iter().map(|(_, budget)| budget.account.clone()));
        for ((span, cuts), budget) in &budgets {
            let (period, bounds) = (budget.period(), [budget.from, budget.until].into_iter().flatten());
            let within = cuts.iter().copied().filter(|cut| period.contains(cut));
            let ends =
                [span.start, span.end].into_iter().filter(|end| ![ALWAYS.start, ALWAYS.end].contains(end));
            let cuts = Vec::from_iter(within.chain(bounds.map(|bound| bound.0)).chain(ends));
            moments.extend(cuts.iter().copied().map(Timestamp));
            let below = match budget.account.name.as_str() {
                ROOT => self.tree.entries().map(|(id, _)| id).chain(&tops).map(|id| &id.name).collect(),
                _ => self.tree.ever_below([&budget.account.name]),
            };
            for name in below {
                let own = needed.entry(name.clone()).or_default();
                own.moments.extend(&cuts);
                own.spans.push(span.clone());
            }
        }
        for (name, own) in &mut needed {
            own.moments.extend(moves.get(name).into_iter().flatten());
            own.moments.sort_unstable();
            own.moments.dedup();
        }
        let moments = Vec::from_iter(moments);
        // Choosing most of the accounts takes longer than adding up the others too.
        let all = BTreeSet::from_iter(self.tree.entries().map(|(id, _)| &id.name));
        let under = if all.len() > MANY_ACCOUNTS && 2 * needed.len() > all.len() {
            all.into_iter().for_each(|name| _ = needed.entry(name.clone()).or_default());
            Subtree::default()
        } else {
            Subtree::new(tops.into_iter().collect(), self.tree)
        };
        let groupings = Groupings::new(vec![by_account(&moments)], self.zone).lumping_rates();
        let groups = (self.ask)(under, since, &Groupings { needs: Some(needed.into()), ..groupings })?;

        let mut pieces =
            FxHashMap::from_iter(budgets.iter().map(|(_, it)| (it.account.name.clone(), Vec::new())));
        for of_account in groups.chunk_by(|a, b| a.labels[..2] == b.labels[..2]) {
            let (cluster, Some(account), _) = account_of(&of_account[0], &moments) else { continue };
            for place in self.tree.places(cluster, account, ALWAYS) {
                let all = of_account.iter().map(|it| Piece {
                    cluster,
                    from: account_of(it, &moments).2,
                    totals: &it.totals,
                });
                let there =
                    Vec::from_iter(all.filter(|piece| place.span.contains(&piece.from.unwrap_or(LATEST))));
                for name in place.path_from_root() {
                    pieces.entry(name).and_modify(|all| all.extend_from_slice(&there));
                }
            }
        }
        budgets.into_iter().try_for_each(|(_, budget)| {
            let own = &pieces[&budget.account.name];
            visit(budget, own)
        })
    }
}

/// By cluster, by account, and by the stretches between the moments.
pub fn by_account(moments: &[Timestamp]) -> Grouping {
    let fields = ["cluster", "account"].map(|field| Split::Field(field.into()));
    let stretches = (!moments.is_empty()).then(|| Split::Between(moments.to_vec()));
    Grouping {
        splits: fields.into_iter().chain(stretches).collect(),
        hours: Hours::Books,
        ..Grouping::default()
    }
}

/// The cluster and account of such a group, and when its stretch begins.
pub fn account_of<'a>(
    group: &'a Group,
    moments: &[Timestamp],
) -> (Option<&'a str>, Option<&'a str>, Option<i64>) {
    let label = |place: usize| group.labels.get(place).and_then(Option::as_ref);
    (label(0).map(Text::as_str), label(1).map(Text::as_str), stretch_start(label(2), moments))
}
