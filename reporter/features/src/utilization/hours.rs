//! How capacity divides into allocated, reserved, down and idle time. All is kept in seconds of the resource.

use sledger_model::{
    machine::{Purgeable, Resource},
    table::{Column, Value},
    totals::{Term, Totals},
};

/// What runs held, and what is known of their use.
#[derive(Clone, Copy, Debug, Default)]
pub struct Use {
    pub allocated: f64,
    /// The part of that which was held by the runs that `used` covers.
    measured: f64,
    used: f64,
    /// Some runs do not say how much they held.
    pub is_short: bool,
}

impl Use {
    pub fn of(totals: &Totals, resource: Resource) -> Self {
        let seconds = |term| totals.hours(term).map(|hours| hours * 3600.0);
        let (allocated, measured, used) = match resource {
            Resource::Cpu => (Term::Cpu, seconds(Term::MeasuredCpu), Term::MeasuredCpuUsed),
            Resource::Mem => (Term::Memory, seconds(Term::MeasuredMemory), Term::MeasuredMemoryUsed),
            Resource::Gpu => {
                let both = seconds(Term::GpuUsed).zip(seconds(Term::GpuIdle));
                (Term::Gpu, both.map(|(used, idle)| used + idle), Term::GpuUsed)
            }
        };
        let is_short = (seconds(allocated).is_none() && seconds(Term::Cpu) > Some(0.0))
            || (resource == Resource::Gpu && totals.cpu_hours_with_unknown_gpus().is_some());
        let [allocated, measured, used] =
            [seconds(allocated), measured, seconds(used)].map(Option::unwrap_or_default);
        Self { allocated, measured, used, is_short }
    }

    pub fn add(&mut self, other: &Self) {
        self.allocated += other.allocated;
        self.measured += other.measured;
        self.used += other.used;
        self.is_short |= other.is_short;
    }
}

/// What ordinary jobs could not have.
#[derive(Clone, Copy, Debug, Default)]
pub struct Withheld {
    pub down: f64,
    /// Down by plan.
    pub off: f64,
    pub maintenance: f64,
    pub reserved: f64,
}

impl Withheld {
    pub fn add(&mut self, other: &Self, times: f64) {
        self.down += other.down * times;
        self.off += other.off * times;
        self.maintenance += other.maintenance * times;
        self.reserved += other.reserved * times;
    }
}

/// One pool in one stretch of time.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cell {
    pub capacity: f64,
    /// Less what runs held inside the reservations.
    pub withheld: Withheld,
    /// By all runs.
    pub taken: Use,
    /// By those that the row is about.
    pub own: Use,
}

impl Cell {
    /// Runs come first. Each further part gets at most what those before it have left.
    pub fn parts(&self, is_purged: impl Fn(Purgeable) -> bool) -> Parts {
        let Self { capacity, withheld, taken, mut own } = *self;
        let [lacks_outages, lacks_reservations, lacks_jobs] = Purgeable::ALL.map(is_purged);
        own.is_short |= lacks_jobs;
        let mut left = (capacity - taken.allocated).max(0.0);
        let claims = [withheld.down, withheld.off + withheld.maintenance.max(0.0), withheld.reserved];
        let [down, planned_down, reserved] = claims.map(|claim| {
            let part = claim.clamp(0.0, left);
            left -= part;
            part
        });
        let (other, excess) =
            ((taken.allocated - own.allocated).max(0.0), (taken.allocated - capacity).max(0.0));
        Parts {
            capacity,
            own,
            other,
            reserved,
            down,
            planned_down,
            idle: left,
            excess,
            is_short: taken.is_short,
            lacks_jobs,
            // Maintenance counts as down, and an outage goes before a reservation.
            lacks_down: lacks_outages || lacks_reservations,
            lacks_reserved: lacks_reservations || (lacks_outages && reserved > 0.0),
        }
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Parts {
    capacity: f64,
    own: Use,
    other: f64,
    reserved: f64,
    down: f64,
    planned_down: f64,
    idle: f64,
    excess: f64,
    /// More was held than is known, so what was left is unknown.
    is_short: bool,
    /// slurmdbd may have purged what these need.
    lacks_jobs: bool,
    lacks_down: bool,
    lacks_reserved: bool,
}

impl Parts {
    fn add(&mut self, other: &Self) {
        self.capacity += other.capacity;
        self.own.add(&other.own);
        self.other += other.other;
        self.reserved += other.reserved;
        self.down += other.down;
        self.planned_down += other.planned_down;
        self.idle += other.idle;
        self.excess += other.excess;
        self.lacks_jobs |= other.lacks_jobs;
        self.lacks_down |= other.lacks_down;
        self.lacks_reserved |= other.lacks_reserved;
        self.is_short |= other.is_short;
    }
}

/// The figures of a row. They are of the time whose capacity is known; if there is none, only the runs' are given.
#[derive(Clone, Copy, Debug, Default)]
pub struct Hours {
    pub known: Option<Parts>,
    pub while_unknown: Use,
    pub unknown_s: u64,
}

/// Rounding hides the noise of fractions, and still tells one MiB second from the next.
fn hours(seconds: f64) -> f64 {
    (seconds * 1e4).round() / 3.6e7
}

impl Hours {
    pub fn add(&mut self, other: &Self) {
        other.known.iter().for_each(|parts| self.known.get_or_insert_default().add(parts));
        self.while_unknown.add(&other.while_unknown);
        self.unknown_s += other.unknown_s;
    }

    fn own(&self) -> &Use {
        self.known.as_ref().map_or(&self.while_unknown, |parts| &parts.own)
    }

    fn left(&self) -> Option<&Parts> {
        self.known.as_ref().filter(|parts| !parts.is_short && !parts.lacks_jobs)
    }

    pub fn is_short(&self) -> bool {
        self.known.is_some_and(|parts| parts.is_short)
    }

    pub fn capacity(&self) -> Option<f64> {
        Some(hours(self.known?.capacity))
    }

    pub fn allocated(&self) -> Option<f64> {
        let is_unknown = self.own().allocated == 0.0 && (self.own().is_short || self.known.is_none());
        (!is_unknown).then(|| hours(self.own().allocated))
    }

    pub fn measured(&self) -> Option<f64> {
        self.allocated().map(|_| hours(self.own().measured))
    }

    pub fn used(&self) -> Option<f64> {
        (self.own().measured > 0.0 || self.allocated() == Some(0.0)).then(|| hours(self.own().used))
    }

    pub fn other(&self) -> Option<f64> {
        Some(hours(self.left()?.other))
    }

    pub fn reserved(&self) -> Option<f64> {
        Some(hours(self.left().filter(|parts| !parts.lacks_reserved)?.reserved))
    }

    pub fn down(&self) -> Option<f64> {
        self.known.filter(|parts| !parts.lacks_down).map(|parts| hours(parts.down + parts.planned_down))
    }

    fn planned_down(&self) -> Option<f64> {
        self.known.filter(|parts| !parts.lacks_down).map(|parts| hours(parts.planned_down))
    }

    pub fn idle(&self) -> Option<f64> {
        Some(hours(self.left().filter(|parts| !parts.lacks_down)?.idle))
    }

    pub fn excess(&self) -> Option<f64> {
        Some(hours(self.known?.excess))
    }

    pub fn allocated_share(&self) -> Option<f64> {
        Some(self.allocated()? / self.capacity().filter(|capacity| *capacity > 0.0)?)
    }

    /// Of any row that has hours.
    pub fn columns<R: AsRef<Self>>() -> Vec<Column<R>> {
        let column = Column::<R>::new;
        vec![
            column("capacity_hours", "CAPACITY", |row| row.as_ref().capacity().into()),
            column("allocated_hours", "ALLOCATED", |row| row.as_ref().allocated().into()),
            column("used_hours", "USED", |row| row.as_ref().used().into()),
            column("reserved_hours", "RESERVED", |row| row.as_ref().reserved().into()),
            column("down_hours", "DOWN", |row| row.as_ref().down().into()),
            column("idle_hours", "IDLE", |row| row.as_ref().idle().into()),
            column("allocated_share", "ALLOC%", |row| Value::fraction(row.as_ref().allocated_share())),
            column("measured_hours", "MEASURED", |row| row.as_ref().measured().into()),
            column("other_hours", "OTHER", |row| row.as_ref().other().into()),
            column("planned_down_hours", "PLANNED", |row| row.as_ref().planned_down().into()),
            column("excess_hours", "EXCESS", |row| row.as_ref().excess().into()),
            column("unknown_s", "UNKNOWN", |row| Value::Seconds(row.as_ref().unknown_s as f64)),
        ]
    }
}
