//! Adds pieces of runs to their groups' hours, without rounding.

use anyhow::Result;
use sledger_model::{
    charging::Part,
    fields::inner,
    grouping::Hours,
    totals::{Facts, Gaps, TERMS, Term, Totals, Traits, in_cards},
};

use crate::{catalog::ColumnId, chunk::Chunk};

/// All of a run, or a part of it, in one group.
#[derive(Clone, Copy)]
pub struct Piece {
    pub row: u32,
    pub group: u32,
    /// Its place in `Pieces::shares`, if there is one.
    share: u32,
}

impl Piece {
    pub fn whole(row: u32, group: u32) -> Self {
        Self { row, group, share: u32::MAX }
    }
}

/// Each part is a numerator and a denominator.
#[derive(Clone, Copy)]
pub struct Share {
    pub held: [f64; 2],
    /// Of the CPU time.
    pub used: [f64; 2],
    /// Whether the run counts as a job here.
    pub is_counted: bool,
    pub has_start: bool,
    /// Which part it is, for the books.
    pub part: Part,
    /// Where it begins and ends in the run's time, and where that ends.
    marks: [u64; 3],
}

impl Share {
    pub const ALL: Self = Self {
        held: [1.0; 2],
        used: [1.0; 2],
        is_counted: true,
        has_start: true,
        part: Part::ALL,
        marks: [0, 1, 1],
    };

    /// Of a run from `start` to `end`, what lies in `from..until`. `None` if that is all of it.
    #[inline]
    pub fn of_time((start, end): (i64, i64), (from, until): (i64, i64)) -> Option<Self> {
        let (is_counted, has_start, to) = (end < until, from == start, end.min(until));
        let (held, part) = ([to.abs_diff(from), end.abs_diff(start)], Part { time: [from, to], ..Part::ALL });
        let (held, marks) =
            (held.map(|length| length as f64), [from, to, end].map(|time| time.abs_diff(start)));
        (!(is_counted && has_start)).then_some(Self { held, used: held, is_counted, has_start, part, marks })
    }

    /// `before` is what the earlier members hold, in the unit of `held`.
    pub fn part(&self, before: f64, held: [f64; 2], used: [f64; 2], counts: bool) -> Self {
        let times = |a: [f64; 2], b: [f64; 2]| [a[0] * b[0], a[1] * b[1]];
        let (is_counted, has_start) = (self.is_counted && counts, self.has_start && counts);
        let [from, to] = self.part.portion;
        let portion =
            [before, before + held[0]].map(|mark| mark / held[1]).map(|at| from * (1.0 - at) + to * at);
        let part = Part { portion, ..self.part };
        Self {
            held: times(self.held, held),
            used: times(self.used, used),
            is_counted,
            has_start,
            part,
            ..*self
        }
    }
}

#[derive(Default)]
pub struct Pieces {
    pub each: Vec<Piece>,
    pub shares: Vec<Share>,
}

impl Pieces {
    pub fn push(&mut self, row: u32, group: u32, share: Share) {
        self.each.push(Piece { row, group, share: self.shares.len() as u32 });
        self.shares.push(share);
    }

    /// `None` for a whole run.
    #[inline]
    pub fn share(&self, piece: &Piece) -> Option<&Share> {
        self.shares.get(piece.share as usize)
    }
}

#[derive(Default)]
pub struct Sum {
    pub(super) jobs: u64,
    pub(super) failed_jobs: u64,
    /// A bit for each term that some run had.
    pub(super) known: u32,
    pub(super) whole: [u128; TERMS],
    /// Of [`TYPICAL`], from runs that were added in the quick way. `add` enters them into `whole`.
    typical: [u128; TYPICAL.len()],
    /// In 2^-64ths. Only parts of runs have any.
    pub(super) fractions: Option<Box<[u64; TERMS]>>,
}

/// Most runs are measured in full and have no GPUs. For them each of these pairs is the same, and is added up once.
const TYPICAL: [[Term; 2]; 3] = [
    [Term::Cpu, Term::MeasuredCpu],
    [Term::CpuUsed, Term::MeasuredCpuUsed],
    [Term::Memory, Term::MeasuredMemory],
];

const ONE: f64 = (1_u128 << 64) as f64;

#[inline]
fn add_with_fraction((own_whole, own_fraction): (&mut u128, &mut u64), (whole, fraction): (u128, u64)) {
    let carries;
    (*own_fraction, carries) = own_fraction.overflowing_add(fraction);
    *own_whole = own_whole.wrapping_add(whole).wrapping_add(carries.into());
}

impl Sum {
    pub fn is_touched(&self) -> bool {
        self.jobs > 0 || self.fractions.is_some()
    }

    #[inline]
    fn add_term(&mut self, term: usize, whole: u128, fraction: u64) {
        add_with_fraction(
            (&mut self.whole[term], &mut self.fractions.get_or_insert_default()[term]),
            (whole, fraction),
        );
    }

    /// `of_term` gives the whole and the fraction.
    #[inline]
    pub(super) fn add_terms(&mut self, of_term: impl Fn(usize) -> (u128, u64)) {
        let own = self.whole.iter_mut().zip(self.fractions.get_or_insert_default().iter_mut());
        own.enumerate().for_each(|(term, own)| add_with_fraction(own, of_term(term)));
    }

    pub fn add(&mut self, other: &Self) {
        self.jobs += other.jobs;
        self.failed_jobs += other.failed_jobs;
        self.known |= other.known;
        let fractions = other.fractions.as_deref().unwrap_or(&[0; TERMS]);
        self.add_terms(|term| (other.whole[term], fractions[term]));
        for (pair, amount) in TYPICAL.into_iter().zip(other.typical) {
            pair.into_iter().for_each(|term| self.add_term(term as usize, amount, 0));
        }
    }

    /// Like `add_piece` for a whole run. Says whether it was typical, and else does nothing.
    #[inline(always)]
    fn add_if_typical(&mut self, facts: Facts, with_waste: bool) -> bool {
        let is_typical = facts.traits.0 & (Traits::WHOLE_USAGE | Traits::IMPLAUSIBLE_CPU)
            == Traits::WHOLE_USAGE
            && matches!(
                facts,
                Facts {
                    elapsed: Some(1..),
                    cpus: Some(1..),
                    memory: Some(1..),
                    cpu_millis: Some(_),
                    peak_memory: Some(_),
                    gpus: Some(0),
                    shards: None | Some(0),
                    ..
                }
            );
        if is_typical {
            let mut known = 0;
            facts.terms(with_waste, |term, amount| {
                known |= 1 << term as u32;
                let sum = match term {
                    Term::Cpu => &mut self.typical[0],
                    Term::CpuUsed => &mut self.typical[1],
                    Term::Memory => &mut self.typical[2],
                    Term::MeasuredCpu | Term::MeasuredCpuUsed | Term::MeasuredMemory | Term::Shard => return,
                    _ => &mut self.whole[term as usize],
                };
                *sum = sum.wrapping_add(amount);
            });
            self.known |= known;
            self.jobs += 1;
            self.failed_jobs += u64::from(facts.traits.has(Traits::FAILED));
        }
        is_typical
    }

    pub fn totals(&self) -> Totals {
        let mut totals = Totals::default();
        (totals.jobs, totals.failed_jobs) = (self.jobs, self.failed_jobs);
        let fractions = self.fractions.as_deref().unwrap_or(&[0; TERMS]);
        for term in (0..TERMS).filter(|term| self.known & 1 << term != 0) {
            totals.add_term(term, in_cards(term, self.whole[term] as f64 + fractions[term] as f64 / ONE));
        }
        totals
    }

    #[inline(never)]
    fn add_part(&mut self, facts: Option<Facts>, with_waste: bool, share: &Share) {
        self.fractions.get_or_insert_default();
        let Some(facts) = facts else { return };
        if share.part.portion == Part::ALL.portion {
            return self.add_time(facts, with_waste, share.marks);
        }
        let part = |amount: u128, [part, whole]: [f64; 2]| amount as f64 * part / whole;
        let mut measured_cpu = [0.0; 2];
        facts.terms(with_waste, |term, amount| {
            let is_use = matches!(term, Term::CpuUsed | Term::MeasuredCpuUsed);
            let mut amount = part(amount, if is_use { share.used } else { share.held });
            match term {
                Term::MeasuredCpu | Term::MeasuredCpuUsed => measured_cpu[usize::from(is_use)] = amount,
                Term::UnusedCpu if share.used != share.held => {
                    amount = (measured_cpu[0] * 1e3 - measured_cpu[1]).max(0.0)
                }
                _ => {}
            }
            self.known |= 1 << term as u32;
            self.add_term(term as usize, amount as u128, (amount.fract() * ONE) as u64);
        });
    }

    /// The parts of a run's time add up to exactly the run, however it was cut.
    fn add_time(&mut self, facts: Facts, with_waste: bool, marks: [u64; 3]) {
        let [from, to, all] = marks.map(u128::from);
        let fraction = (to << 64) / all - (from << 64) / all;
        facts.terms(with_waste, |term, amount| {
            let rest = amount % all * fraction;
            self.known |= 1 << term as u32;
            self.add_term(term as usize, amount / all * (to - from) + (rest >> 64), rest as u64);
        });
    }

    /// Without `facts`, only the jobs are counted.
    #[inline(always)]
    pub(super) fn add_piece(
        &mut self,
        (traits, facts): (Traits, Option<Facts>),
        with_waste: bool,
        share: Option<&Share>,
    ) {
        let is_counted = share.is_none_or(|share| share.is_counted);
        self.jobs += u64::from(is_counted);
        self.failed_jobs += u64::from(is_counted & traits.has(Traits::FAILED));
        if let Some(share) = share {
            self.add_part(facts, with_waste, share);
        } else if let Some(facts) = facts {
            let mut known = 0;
            facts.terms(with_waste, |term, amount| {
                known |= 1 << term as u32;
                self.whole[term as usize] = self.whole[term as usize].wrapping_add(amount);
            });
            self.known |= known;
        }
    }
}

/// The columns that totals are made of.
pub struct Inputs<'a> {
    traits: &'a [i64],
    /// In the order of `FIGURES`, if hours are wanted.
    figures: Option<[&'a [i64]; 8]>,
    /// Requested CPUs and memory. Empty unless waste is wanted.
    requests: [&'a [i64]; 2],
}

const FIGURES: [&str; 8] = [
    "elapsed_s",
    "cpus",
    "gpu_share",
    "shards",
    "mem_bytes",
    "cpu_used_s",
    "peak_mem_bytes",
    "gpu_utilization",
];

impl<'a> Inputs<'a> {
    pub fn read(chunk: &'a Chunk, has_hours: bool) -> Result<Self> {
        let mut figures = has_hours.then_some([&[][..]; 8]);
        for (numbers, name) in figures.iter_mut().flatten().zip(FIGURES) {
            *numbers = chunk.numbers(ColumnId::named(name)?)?;
        }
        Ok(Self { traits: chunk.numbers(ColumnId::named(inner::TRAITS)?)?, figures, requests: [&[]; 2] })
    }

    pub fn for_waste(self, chunk: &'a Chunk) -> Result<Self> {
        let [cpus, memory] = ["req_cpus", "req_mem_bytes"].map(|name| chunk.numbers(ColumnId::named(name)?));
        Ok(Self { requests: [cpus?, memory?], ..self })
    }

    #[inline]
    pub fn traits(&self, row: u32) -> Traits {
        Traits(self.traits[row as usize] as u32)
    }

    /// Only if hours are wanted.
    #[inline]
    pub fn facts(&self, row: u32) -> Facts {
        facts(
            self.traits(row),
            self.figures.as_ref().expect("books come with hours"),
            self.requests,
            row as usize,
        )
    }

    pub fn count_gaps(&self, rows: &[u32], gaps: &mut Gaps) {
        let Some([elapsed, cpus, ..]) = self.figures else { return };
        // Mostly there are none, which one quick look at the whole chunk shows.
        let has_unknown = |numbers: &[i64]| numbers.iter().fold(0, |all, number| all | number) < 0;
        let traits = self.traits.iter().fold(0, |all, traits| all | (traits ^ i64::from(Traits::FROM_SLURM)));
        if has_unknown(elapsed)
            || has_unknown(cpus)
            || Traits(traits as u32).has(Traits::FROM_SLURM | Traits::IMPLAUSIBLE_CPU)
        {
            let mut here = Gaps::default();
            rows.iter().for_each(|&row| {
                here.count(self.traits(row), elapsed[row as usize] >= 0, cpus[row as usize] >= 0)
            });
            gaps.add(here);
        }
    }

    pub fn add_up(&self, hours: Hours, pieces: &Pieces, sums: &mut [Sum]) {
        match hours {
            Hours::None => self.add_each::<false, false>(pieces, sums),
            Hours::Usage | Hours::Books => self.add_each::<true, false>(pieces, sums),
            Hours::UsageAndWaste => self.add_each::<true, true>(pieces, sums),
        }
    }

    fn add_each<const HOURS: bool, const WASTE: bool>(&self, pieces: &Pieces, sums: &mut [Sum]) {
        // Of one length, they need one check of bounds.
        let figures = self
            .figures
            .filter(|_| HOURS)
            .map(|figures| figures.map(|numbers| &numbers[..self.traits.len()]));
        for piece in &pieces.each {
            let traits = self.traits(piece.row);
            let facts =
                figures.as_ref().map(|figures| facts(traits, figures, self.requests, piece.row as usize));
            let (sum, share) = (&mut sums[piece.group as usize], pieces.share(piece));
            if !(share.is_none() && facts.is_some_and(|facts| sum.add_if_typical(facts, WASTE))) {
                sum.add_piece((traits, facts), WASTE, share);
            }
        }
    }
}

#[inline(always)]
fn facts(traits: Traits, figures: &[&[i64]; 8], requests: [&[i64]; 2], row: usize) -> Facts {
    let requested = |index: usize| u64::try_from(*requests[index].get(row)?).ok();
    let figure = |index: usize| u64::try_from(figures[index][row]).ok();
    Facts {
        traits,
        elapsed: figure(0),
        cpus: figure(1),
        gpus: figure(2),
        shards: figure(3),
        memory: figure(4),
        cpu_millis: figure(5),
        peak_memory: figure(6),
        gpu_permille: figure(7),
        requested_cpus: requested(0),
        requested_memory: requested(1),
    }
}
