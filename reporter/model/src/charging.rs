//! Enters a run, or a part of one, into the books. A job's page and the totals of millions both come this way.

use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use rustc_hash::FxHashMap;
use sledger_record::{Association, Text, Timestamp};

use super::{
    books::{
        Books,
        amount::{Amount, Exact, ONE, TooCostly},
        rates::{GpuType, RateScope, Schedule},
        summed::Alike,
        tariff::{Basis, Power, Resource, Tariff},
    },
    fields::inner,
    money::Share,
    run::Run,
    totals::Traits,
};

/// All that the books need of a run.
pub struct Holding {
    pub traits: Traits,
    pub is_waived: bool,
    pub span: Option<(i64, i64)>,
    pub elapsed: Option<u64>,
    /// CPUs, millionths of GPUs, bytes, and millionths of billing.
    pub held: [Option<u64>; 4],
    pub nodes: Option<u64>,
    pub shards: Option<u64>,
    pub node_joules: Option<u64>,
    pub cpu_joules: Option<u64>,
    pub gpu_joules: Option<u64>,
}

/// What the runs of one scope, with one mix of GPUs, have in common.
#[derive(Clone, Debug, Default)]
pub struct Terms {
    /// For each type of GPU: where its portion of a run ends, and how that is priced.
    schedules: Vec<(f64, Schedule)>,
    is_exclusive: bool,
}

/// A run's [`inner::GPU_MIX`], and whether its number of GPUs is known.
pub type GpuMix<'a> = (Option<&'a str>, bool);

impl Terms {
    pub fn new(tariff: &Tariff, scope: &RateScope, (mix, is_known): GpuMix) -> Self {
        let is_exclusive = scope[0].as_ref().is_some_and(|partition| tariff.power.is_exclusive(partition));
        let shares = || inner::read_shares(mix.unwrap_or_default()).filter(|(count, _)| *count > 0.0);
        let (all, mut so_far, mut schedules) =
            (shares().map(|(count, _)| count).sum::<f64>(), 0.0, Vec::new());
        for (count, name) in shares() {
            so_far += count;
            let gpus = if name.is_empty() { GpuType::Unknown } else { GpuType::Named(name) };
            schedules.push((so_far / all, Schedule::new(tariff, scope, gpus)));
        }
        if schedules.is_empty() {
            let gpus = if is_known { GpuType::NoGpus } else { GpuType::Unknown };
            schedules.push((1.0, Schedule::new(tariff, scope, gpus)));
        }
        Self { schedules, is_exclusive }
    }

    /// All hours are entered as having no rate.
    pub fn unpriced(is_exclusive: bool) -> Self {
        Self { schedules: vec![(1.0, Schedule::always(Basis::NoRate))], is_exclusive }
    }

    /// For runs with one type of GPUs at most.
    #[inline]
    pub(crate) fn basis_of(&self, Alike { is_waived, time, .. }: Alike) -> Option<Basis> {
        if is_waived { Some(Basis::Waived) } else { Some(self.schedules.first()?.1.at(time)?.0) }
    }

    fn of(run: &Run, tariff: &Tariff) -> Arc<Self> {
        const MOST_KNOWN: usize = 4096;
        let Association { partition, qos, cluster, account, .. } = &*run.association;
        let &[by_gpu_type, by_account] = tariff.memo.depends_on.get_or_init(|| {
            [tariff.depends_on("gpu_type"), tariff.depends_on("account") || tariff.depends_on("under")]
        });
        let mix = by_gpu_type.then(|| inner::gpu_mix(run)).flatten().map(|mix| Text::from(&*mix));
        let scope = [partition, qos, cluster, if by_account { account } else { &None }].map(Clone::clone);
        let mut known = tariff.memo.terms.lock().unwrap_or_else(PoisonError::into_inner);
        if known.len() == MOST_KNOWN {
            known.clear();
        }
        let terms = known.entry((scope, mix, run.gpu_millionths().is_some()));
        Arc::clone(terms.or_insert_with_key(|(scope, mix, is_known)| {
            Self::new(tariff, scope, (mix.as_deref(), *is_known)).into()
        }))
    }
}

/// What follows from a tariff's rates, so that they are not all gone through for each run.
#[derive(Debug, Default)]
pub struct TariffMemo {
    /// On the type of GPU, and on the account.
    depends_on: OnceLock<[bool; 2]>,
    pub(crate) sells_gpus: OnceLock<bool>,
    terms: Mutex<FxHashMap<TermsKey, Arc<Terms>>>,
}

/// A scope and a [`GpuMix`].
type TermsKey = (RateScope, Option<Text>, bool);

/// A tariff is copied in order to be changed, so the copy remembers nothing.
impl Clone for TariffMemo {
    fn clone(&self) -> Self {
        Self::default()
    }
}

/// A stretch of a run's time, and a slice of its nodes or GPUs on a scale from 0 to 1.
#[derive(Clone, Copy)]
pub struct Part {
    pub time: [i64; 2],
    pub portion: [f64; 2],
}

impl Part {
    pub const ALL: Self = Self { time: [i64::MIN, i64::MAX], portion: [0.0, 1.0] };
}

const MILLIONTH: u64 = ONE / 1_000_000;

#[inline]
fn over_time(held: Option<u64>, unit: u64, seconds: u64) -> Option<Amount> {
    Some(Amount::new(u128::from(held?.saturating_mul(unit)) * u128::from(seconds)))
}

impl Holding {
    fn of(run: &Run, tariff: &Tariff) -> Self {
        let count = |count: Option<u32>| count.map(u64::from);
        Self {
            traits: Traits::of(run),
            is_waived: run.state().is_some_and(|state| tariff.waived.contains(&state)),
            span: run.credited_span().map(|(Timestamp(start), Timestamp(end))| (start, end)),
            elapsed: run.elapsed().map(|elapsed| elapsed.0),
            held: [
                count(run.cpus()),
                run.gpu_millionths(),
                run.memory().map(|bytes| bytes.0),
                run.billing_millionths(),
            ],
            nodes: count(run.nodes()),
            shards: count(run.shards()),
            node_joules: run.usage.energy_joules,
            cpu_joules: run.usage.cpu_energy.map(u64::from),
            gpu_joules: run.usage.gpu_energy_joules,
        }
    }

    /// Slurm does not say when a run was suspended, so all that it held is spread evenly over its span.
    #[inline]
    fn share_of(&self, mut whole: Amount, Part { time: [from, to], portion }: Part) -> Amount {
        if let Some((start, end)) =
            self.span.filter(|(start, end)| start < end && (*start < from || to < *end))
        {
            let marks = [from, to].map(|time| time.clamp(start, end).abs_diff(start));
            whole = whole.slice(marks, end.abs_diff(start));
        }
        const SCALE: u64 = 1 << 52;
        let marks = || portion.map(|mark| (mark * SCALE as f64) as u64);
        if portion == Part::ALL.portion { whole } else { whole.slice(marks(), SCALE) }
    }

    /// For each resource, and last for the run itself.
    #[inline]
    fn amounts(&self, elapsed: u64, part: Part) -> [Option<Amount>; 5] {
        let [cpus, gpus, bytes, millionths] = self.held;
        let each = [
            (cpus, ONE),
            (gpus, MILLIONTH),
            (bytes.map(|bytes| bytes.div_ceil(1024)), ONE >> 20),
            (millionths, MILLIONTH),
            (Some(1), ONE),
        ];
        // Without suspension, a part needs no division.
        let unbroken = self.span.filter(|(start, end)| end.abs_diff(*start) == elapsed);
        let (seconds, part) = unbroken.map_or((elapsed, part), |(start, end)| {
            let [from, to] = part.time.map(|time| time.min(end).max(start));
            (to.abs_diff(from), Part { time: Part::ALL.time, ..part })
        });
        each.map(|(held, unit)| Some(self.share_of(over_time(held, unit, seconds)?, part)))
    }

    fn has_whole_nodes(&self, terms: &Terms, power: &Power) -> bool {
        let all = power.node_cpus.zip(self.nodes).map(|(each, nodes)| nodes.saturating_mul(each.into()));
        terms.is_exclusive || all.is_some_and(|all| all > 0 && self.held[Resource::Cpu as usize] >= Some(all))
    }
}

impl Books {
    /// Of one whole run, rounded by itself.
    pub fn of(run: &Run, tariff: &Tariff) -> Result<Self, TooCostly> {
        Self::of_times(run, tariff, [Part::ALL.time])
    }

    /// Of these stretches of a run's time, rounded together.
    pub fn of_times(
        run: &Run,
        tariff: &Tariff,
        times: impl IntoIterator<Item = [i64; 2]>,
    ) -> Result<Self, TooCostly> {
        Self::of_holding((&Holding::of(run, tariff), times), &Terms::of(run, tariff), run.goes_on(), tariff)
    }

    /// Like `enter`, for a stretch of a run's time.
    pub fn enter_run(&mut self, run: &Run, tariff: &Tariff, time: [i64; 2]) -> Exact {
        self.enter(tariff, &Terms::of(run, tariff), &Holding::of(run, tariff), Part { time, ..Part::ALL })
    }

    pub fn of_holding(
        (run, times): (&Holding, impl IntoIterator<Item = [i64; 2]>),
        terms: &Terms,
        goes_on: bool,
        tariff: &Tariff,
    ) -> Result<Self, TooCostly> {
        let (mut books, mut cost) = (Self::default(), Exact::default());
        for time in times {
            cost += books.enter(tariff, terms, run, Part { time, ..Part::ALL });
        }
        books.charge(cost.rounded()?, goes_on);
        books.close(tariff);
        Ok(books)
    }

    /// What `enter` does with a whole run that has no rate and no reading, from its CPUs, GPUs and billing.
    #[inline]
    pub fn enter_plain(&mut self, elapsed: u64, [cpus, gpus, millionths]: [Option<u64>; 3]) {
        self.enter_billing(elapsed, over_time(millionths, MILLIONTH, elapsed));
        if elapsed > 0 {
            self.energy
                .leave_unmeasured([over_time(cpus, ONE, elapsed), over_time(gpus, MILLIONTH, elapsed)]);
        }
    }

    #[inline]
    fn enter_billing(&mut self, elapsed: u64, billing: Option<Amount>) {
        match billing {
            Some(billing) => *self.billing.get_or_insert_default() += billing,
            None => self.lacks_billing |= elapsed > 0,
        }
    }

    /// Gives the part's cost, which is for the caller to round and to `charge`.
    #[inline]
    pub fn enter(&mut self, tariff: &Tariff, terms: &Terms, run: &Holding, part: Part) -> Exact {
        let mut cost = Exact::default();
        let Some(elapsed) = run.elapsed else {
            self.add_charge(tariff.has_rates().then_some(Basis::NoTime), &[None; 5]);
            self.energy.leave_unmeasured([None; 2]);
            return cost;
        };
        let amounts = run.amounts(elapsed, part);
        self.enter_billing(elapsed, amounts[Resource::Billing as usize]);
        if elapsed == 0 {
            return cost;
        }
        self.enter_energy(&tariff.power, terms, run, (part, &amounts));
        let Some(span) = run.span.filter(|_| !run.is_waived) else {
            let basis = if run.is_waived { Basis::Waived } else { Basis::NoTime };
            let has_length = amounts[Resource::ALL.len()] != Some(Amount::default());
            self.add_charge((tariff.has_rates() && has_length).then_some(basis), &amounts);
            return cost;
        };
        let mut begin = 0.0;
        for (end, schedule) in &terms.schedules {
            let portion = [part.portion[0].max(begin), part.portion[1].min(*end)];
            if portion[0] < portion[1] {
                let own = Part { portion, ..part };
                let amounts = if portion == part.portion { amounts } else { run.amounts(elapsed, own) };
                cost += self.enter_by_rate((tariff, schedule), (run, span, elapsed), (own, amounts));
            }
            begin = *end;
        }
        cost
    }

    #[inline]
    fn enter_by_rate(
        &mut self,
        (tariff, schedule): (&Tariff, &Schedule),
        (run, (start, end), elapsed): (&Holding, (i64, i64), u64),
        (part, amounts): (Part, [Option<Amount>; 5]),
    ) -> Exact {
        let mut cost = Exact::default();
        let (first, to) = (part.time[0].max(start), part.time[1].min(end));
        let mut from = first;
        // A run that ends just as a period begins has a part there, of no length.
        while let Some((basis, until)) = schedule.at(from).filter(|_| from < to || start == end) {
            let own = match from == first && to <= until {
                true => amounts,
                false => run.amounts(elapsed, Part { time: [from, until.min(to)], ..part }),
            };
            cost += self.price(tariff, basis, &own);
            if to <= until {
                break;
            }
            from = until;
        }
        cost
    }

    #[inline]
    pub(crate) fn price(&mut self, tariff: &Tariff, basis: Basis, amounts: &[Option<Amount>; 5]) -> Exact {
        let Some((rate, prices)) = tariff.prices(basis) else {
            self.add_charge(Some(basis), amounts);
            return Exact::default();
        };
        let (is_free, mut cost) = (matches!(basis, Basis::Rate(_, Share::NONE)), Exact::default());
        let has_gpus = amounts[Resource::Gpu as usize].is_some_and(|held| held.get() > 0);
        let mut lacking = (has_gpus && !is_free && tariff.forgets_gpus(rate)).then_some(Basis::NoGpuPrice);
        for resource in Resource::ALL {
            match (prices[resource as usize], amounts[resource as usize]) {
                (Some(price), None) if price.0 > 0 => lacking = Some(Basis::Lacking(resource)),
                (Some(price), amount) => cost += amount.unwrap_or_default().at(price),
                (None, _) => {}
            }
        }
        self.add_charge((cost != Exact::default() || lacking.is_none()).then_some(basis), amounts);
        self.add_charge(lacking, amounts);
        cost
    }

    /// A reading counts only if it covers the whole run, and leaves out what other jobs used.
    #[inline]
    fn enter_energy(
        &mut self,
        power: &Power,
        terms: &Terms,
        run: &Holding,
        (part, amounts): (Part, &[Option<Amount>; 5]),
    ) {
        let energy = &mut self.energy;
        let mut measure = |joules: Option<u64>| {
            let joules = joules.filter(|_| run.traits.has(Traits::WHOLE_USAGE))?;
            let whole = Amount::new(u128::from(joules) * u128::from(ONE));
            *energy.measured.get_or_insert_default() += run.share_of(whole, part);
            Some(())
        };
        if run.node_joules.is_some()
            && run.has_whole_nodes(terms, power)
            && measure(run.node_joules).is_some()
        {
            return;
        }
        let has_own_gpus = run.held[Resource::Gpu as usize] > Some(0) && run.shards.unwrap_or(0) == 0;
        let are_gpus_measured = measure(run.gpu_joules.filter(|_| has_own_gpus)).is_some();
        let are_cpus_measured = measure(run.cpu_joules).is_some();
        energy.has_shared_nodes |= run.node_joules.is_some() && !run.has_whole_nodes(terms, power);
        let [cpus, gpus, ..] = *amounts;
        energy.leave_unmeasured([
            if are_cpus_measured { Some(Amount::default()) } else { cpus },
            gpus.filter(|_| !are_gpus_measured),
        ]);
    }
}
