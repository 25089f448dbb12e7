//! The I/O roofline: a program can reach neither more operations nor more bytes a second than its system.

mod counts;
pub mod html;
mod question;
pub mod views;

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use sledger_model::{
    inquiry::Inquiry,
    io_point::{Point, Series},
    query::{Filter, JobSelector},
    run::Run,
    table::{Column, Value, human},
};
use sledger_record::Text;

pub use self::{counts::Counts, question::Question};

/// Passes each point to its argument.
pub type EachPoint<'a> = &'a dyn Fn(&mut dyn FnMut(Point) -> Result<()>) -> Result<()>;

/// A fraction of the roof that no longer rounds to 100%.
const ABOVE_ROOF: f64 = 1.005;

/// The plugin's counters, and the Darshan logs that were attached.
pub fn points_of(run: &Run, counts: Counts) -> Vec<Point> {
    let counted = counts.of(&run.usage);
    if counted.is_none() && run.io_profiles.is_empty() {
        return Vec::new();
    }
    let ((operations, bytes), job) = (counted.unwrap_or_default(), Text::from(run.id.to_string()));
    let own = Point {
        name: run.request.name.clone().unwrap_or_else(|| job.clone()),
        system: run.association.cluster.clone(),
        interface: counts.interface(),
        job: Some(job),
        is_peak: false,
        is_partial: !run.usage_is_whole(),
        processes: run.cpus(),
        seconds: run.exact_seconds().unwrap_or(0.0),
        operations,
        bytes,
    };
    let logged = run.io_profiles.iter().map(|profile| Point {
        name: run.request.name.clone().or(profile.program.clone()).unwrap_or_else(|| own.name.clone()),
        interface: profile.interface,
        is_partial: profile.partial,
        processes: Some(profile.processes),
        seconds: profile.runtime.seconds(),
        operations: profile.operations,
        bytes: profile.bytes.0,
        ..own.clone()
    });
    counted.map(|_| own.clone()).into_iter().chain(logged).filter(|point| point.seconds > 0.0).collect()
}

/// A benchmark job's points. Filters choose what is compared with it, so only their clusters apply.
pub fn benchmark(inquiry: Inquiry, filter: &Filter, job: JobSelector, counts: Counts) -> Result<Vec<Point>> {
    let filter = Filter { jobs: [job].into(), clusters: filter.clusters.clone(), ..Filter::default() };
    let (mut points, mut is_recorded) = (Vec::new(), false);
    inquiry.scan(&filter.into(), &mut |run| {
        is_recorded = true;
        let measured = points_of(run, counts).into_iter().filter(|point| point.intensity().is_some());
        points.extend(measured.map(|point| Point { is_peak: true, ..point }));
        Ok(())
    })?;
    match (is_recorded, points.is_empty()) {
        (false, _) => bail!("no job {job} is recorded that you may see"),
        (_, true) if counts == Counts::Storage => {
            bail!("job {job} has no count of requests to storage, so it makes no roof; try --counts syscall")
        }
        (_, true) => bail!("job {job} has no I/O with counts of operations, so it makes no roof"),
        _ => Ok(points),
    }
}

/// From the weakest claim to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Basis {
    BestObserved,
    Benchmark,
    Given,
}

impl Basis {
    pub fn describe(self) -> &'static str {
        ["best observed", "benchmark", "given"][self as usize]
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Roof {
    pub operation_rate: f64,
    pub bandwidth: f64,
    pub basis: Basis,
}

impl Roof {
    /// The intensity at which the slope meets the flat part.
    pub fn ridge(&self) -> f64 {
        self.operation_rate / self.bandwidth
    }

    pub fn height_at(&self, intensity: f64) -> f64 {
        self.operation_rate.min(intensity * self.bandwidth)
    }
}

/// What a first pass over the points finds: the roofs, and how far the axes must reach.
#[derive(Default)]
pub struct Survey {
    given: Option<Roof>,
    roofs: BTreeMap<Series, Roof>,
    /// The point with the most operations a second, and the one with the most bytes.
    fastest: BTreeMap<Series, [Point; 2]>,
    pub points: u64,
    pub undrawable: u64,
    /// The least and the most intensity, and likewise the operations a second.
    pub extent: Option<[[f64; 2]; 2]>,
}

impl Survey {
    pub fn of(each: EachPoint, given: Option<Roof>) -> Result<Self> {
        let mut survey = Self { given, ..Self::default() };
        each(&mut |point| {
            survey.add(&point);
            Ok(())
        })?;
        Ok(survey)
    }

    pub fn add(&mut self, point: &Point) {
        self.points += 1;
        let Some(intensity) = point.intensity() else { return self.undrawable += 1 };
        let (operation_rate, bandwidth) = (point.operation_rate(), point.bandwidth());
        let extent = self.extent.get_or_insert([[f64::MAX, 0.0]; 2]);
        for ([least, most], value) in extent.iter_mut().zip([intensity, operation_rate]) {
            (*least, *most) = (least.min(value), most.max(value));
        }
        let fastest = self.fastest.entry(point.series()).or_insert_with(|| [point.clone(), point.clone()]);
        for (holder, rate) in fastest.iter_mut().zip([Point::operation_rate, Point::bandwidth]) {
            if rate(point) > rate(holder) {
                holder.clone_from(point);
            }
        }
        let basis = if point.is_peak { Basis::Benchmark } else { Basis::BestObserved };
        let own = Roof { operation_rate, bandwidth, basis };
        let roof = self.roofs.entry(point.series()).or_insert(own);
        if basis > roof.basis {
            *roof = own;
        } else if basis == roof.basis {
            roof.operation_rate = roof.operation_rate.max(operation_rate);
            roof.bandwidth = roof.bandwidth.max(bandwidth);
        }
    }

    /// Where either names no system, the only benchmark of an interface serves for it.
    pub fn roof(&self, series: &Series) -> Option<Roof> {
        let own = self.roofs.get(series).copied();
        let mut benchmarks = self.roofs.iter().filter(|((system, interface), roof)| {
            *interface == series.1
                && roof.basis == Basis::Benchmark
                && (system.is_none() || series.0.is_none())
        });
        let borrowed = benchmarks.next().filter(|_| benchmarks.next().is_none()).map(|(_, roof)| *roof);
        self.given.or(own.filter(|roof| roof.basis == Basis::Benchmark)).or(borrowed).or(own)
    }

    /// Those that have a point to draw.
    pub fn series(&self) -> impl Iterator<Item = &Series> {
        self.roofs.keys()
    }

    /// Names the point that lies furthest above its roof, if any does.
    pub fn warning(&self) -> Option<String> {
        let fastest = self.fastest.values().flatten().map(|point| self.place(point.clone()));
        let above =
            fastest.filter_map(|row| Some((row.roof_fraction().filter(|_| row.is_above_roof())?, row)));
        let (fraction, row) = above.max_by(|a, b| a.0.total_cmp(&b.0))?;
        Some(format!(
            "a point reaches {} of its roof, so the roof is too low or the I/O was cached: {}",
            human::percent(fraction),
            row.point.label()
        ))
    }

    pub fn place(&self, point: Point) -> Placed {
        Placed { roof: self.roof(&point.series()), point }
    }
}

pub struct Placed {
    pub point: Point,
    pub roof: Option<Roof>,
}

impl Placed {
    fn roof_fraction(&self) -> Option<f64> {
        Some(self.point.operation_rate() / self.roof?.height_at(self.point.intensity()?))
    }

    pub fn is_above_roof(&self) -> bool {
        self.roof_fraction() >= Some(ABOVE_ROOF)
    }

    fn bound(&self) -> Option<&'static str> {
        // A benchmark lies on its own ridge, and rounding must not decide.
        let is_left = self.point.intensity()? < self.roof?.ridge() * (1.0 - 1e-12);
        Some(if is_left { "bandwidth" } else { "operations" })
    }

    pub fn columns() -> Vec<Column<Self>> {
        let column = Column::<Self>::new;
        vec![
            column("name", "NAME", |row| (&row.point.name).into()),
            column("system", "SYSTEM", |row| row.point.system.as_ref().into()),
            column("interface", "INTERFACE", |row| row.point.interface.name().into()),
            column("peak", "PEAK", |row| row.point.is_peak.into()),
            column("nprocs", "PROCS", |row| row.point.processes.into()),
            column("runtime_s", "TIME", |row| Value::Seconds(row.point.seconds)),
            column("ops", "OPS", |row| row.point.operations.into()),
            column("bytes", "BYTES", |row| Value::Bytes(row.point.bytes)),
            column("ops_per_s", "OPS/S", |row| row.point.operation_rate().into()),
            column("bytes_per_s", "BYTES/S", |row| Value::ByteRate(row.point.bandwidth())),
            column("intensity", "OPS/BYTE", |row| row.point.intensity().into()),
            column("roof_fraction", "OF ROOF", |row| Value::fraction(row.roof_fraction())),
            column("bound", "BOUND", |row| row.bound().into()),
            column("roof", "ROOF", |row| row.roof.map(|roof| roof.basis.describe()).into()),
            column("partial", "PARTIAL", |row| row.point.is_partial.into()),
            column("job_id", "JOB", |row| row.point.job.as_ref().into()),
            column("above_roof", "ABOVE ROOF", |row| row.roof_fraction().map(|_| row.is_above_roof()).into()),
        ]
    }
}

/// Keeps the points that moved the most bytes, and every benchmark.
pub struct Largest {
    room: usize,
    points: Vec<Point>,
}

impl Largest {
    pub fn new(room: usize) -> Self {
        Self { room, points: Vec::new() }
    }

    pub fn add(&mut self, point: &Point) {
        self.points.push(point.clone());
        if self.points.len() > self.room.saturating_mul(2).max(1000) {
            self.trim();
        }
    }

    fn trim(&mut self) {
        if self.points.len() > self.room {
            self.points.sort_by_key(|point| std::cmp::Reverse((point.is_peak, point.bytes)));
            self.points.truncate(self.room);
        }
    }

    /// In their first order if none had to go.
    pub fn into_points(mut self) -> Vec<Point> {
        self.trim();
        self.points
    }
}
