//! The verdict on one resource, and its evidence in words.

use std::fmt;

use sledger_model::table::human::{self, count};

use super::evidence::Need;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Resource {
    Memory,
    Time,
    Cpus,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Lower(f64),
    Raise(f64, Ceiling),
    /// The request is as good as any.
    Fits,
    /// It ran out, and may ask for no more.
    AtLimit,
    /// Something other than the runs' figures speaks against a change.
    Unchanged(&'static str),
    /// So many runs go on, the longest for these seconds, which is longer than any that has ended.
    StillRunning(u32, f64),
    /// Each run has a request of its own, which no single one would improve on.
    Varies,
    /// This many are needed.
    TooFewRuns(u32),
    /// No run has a figure, and none lasted the seconds that sacct needs for one.
    TooShort(f64),
    /// In this many runs.
    MayBeCache(u32),
    MayBeLow(u32),
}

/// How a raised request stands to the limit of its partition and QOS.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ceiling {
    Below,
    Reached,
    Unknown,
}

/// Displayed, it gives the evidence.
#[derive(Clone, Copy, Debug)]
pub struct Finding {
    pub(super) resource: Resource,
    pub(super) need: Need,
    pub asked: Option<f64>,
    pub verdict: Verdict,
    /// In GiB hours, hours of time limit, or CPU hours. Below zero if the advice is to ask for more.
    pub saved: Option<f64>,
}

impl Finding {
    pub(super) fn new(resource: Resource, need: Need, asked: Option<f64>, verdict: Verdict) -> Self {
        let finding = Self { resource, need, asked, verdict, saved: None };
        let saved = |_| finding.change().map_or(0.0, |request| need.cost - request * need.unit_cost);
        Self { saved: finding.request().filter(|_| need.unit_cost > 0.0).map(saved), ..finding }
    }

    pub fn change(&self) -> Option<f64> {
        match self.verdict {
            Verdict::Lower(request) | Verdict::Raise(request, _) => Some(request),
            _ => None,
        }
    }

    /// What to ask for, which may be what was asked.
    pub fn request(&self) -> Option<f64> {
        match self.verdict {
            Verdict::Fits | Verdict::AtLimit | Verdict::Unchanged(_) | Verdict::StillRunning(..) => {
                self.asked
            }
            _ => self.change(),
        }
    }

    /// Whether there were enough runs with a figure.
    pub fn is_judged(&self) -> bool {
        self.verdict == Verdict::Varies || self.request().is_some()
    }

    pub fn ran_out(&self) -> bool {
        matches!(self.verdict, Verdict::Raise(..) | Verdict::AtLimit)
    }

    pub fn most_used(&self) -> f64 {
        self.need.most
    }

    pub fn without_saving(self) -> Self {
        Self { saved: None, ..self }
    }

    pub fn show(&self, figure: f64) -> String {
        match self.resource {
            Resource::Memory => human::bytes(figure),
            Resource::Time => human::duration(figure),
            Resource::Cpus if figure.fract() == 0.0 => figure.to_string(),
            Resource::Cpus => format!("{figure:.2}"),
        }
    }

    pub(super) fn use_in_words(&self) -> Option<String> {
        let most = match self.resource {
            Resource::Memory if self.need.is_even_share => "peak, averaged over the nodes,",
            Resource::Memory => "peak",
            Resource::Time => "longest",
            Resource::Cpus => "busiest",
        };
        let asked = match self.need.has_mixed_requests() {
            true => {
                format!(" of {} to {}", self.show(self.need.least_asked), self.show(self.need.most_asked))
            }
            false if self.need.most_asked > 0.0 => format!(" of {}", self.show(self.need.most_asked)),
            false => String::new(),
        };
        (self.need.runs > 0)
            .then(|| format!("{most} {}{asked} in {}", self.show(self.need.most), runs(self.need.runs)))
    }

    fn verdict_in_words(&self) -> Option<String> {
        let need = &self.need;
        Some(match self.verdict {
            Verdict::Lower(_) if need.is_outgrown_by(self.asked) => {
                "no run asked for as much, so keep yours if this one has more to do".into()
            }
            Verdict::Raise(_, Ceiling::Below) if need.too_little >= need.most => {
                "it may need more still".into()
            }
            Verdict::Lower(_) | Verdict::Raise(_, Ceiling::Below) => return None,
            Verdict::Raise(_, Ceiling::Reached) => "this is the most that its partition and QOS allow".into(),
            Verdict::Raise(_, Ceiling::Unknown) => "check that the partition allows this".into(),
            Verdict::Fits => "nothing to gain".into(),
            Verdict::AtLimit if self.resource == Resource::Time => {
                "its partition and QOS allow no more, so split the work or use another partition".into()
            }
            Verdict::AtLimit => {
                "its partition and QOS allow no more, so use a partition with larger nodes".into()
            }
            Verdict::Unchanged(why) => format!("unchanged, since {why}"),
            Verdict::StillRunning(going, longest) => {
                format!("unchanged, with {} still going, for up to {}", runs(going), human::duration(longest))
            }
            Verdict::Varies => "nothing to gain, since the requests already differ from run to run".into(),
            Verdict::MayBeCache(suspects) => {
                format!("in {} sacct's peak is at the limit, and may be page cache", runs(suspects))
            }
            Verdict::MayBeLow(suspects) => {
                format!(
                    "in {} the peak may be low, since a spike may have come between samples",
                    runs(suspects)
                )
            }
            Verdict::TooShort(seconds) => {
                format!("unknown, since sacct cannot measure runs under {seconds} s")
            }
            Verdict::TooFewRuns(_) if need.runs == 0 => "no completed run has a usable figure".into(),
            Verdict::TooFewRuns(due) => format!("too few runs to say: {} of {due}", need.runs),
        })
    }
}

fn runs(runs: u32) -> String {
    count(runs.into(), "run")
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let need = &self.need;
        let unit = ["GiB hours", "hours of limit", "CPU hours"][self.resource as usize];
        let parts = [
            (need.shortages > 0).then(|| {
                let most = if need.shortages > 1 { "up to " } else { "" };
                format!("{} ran out at {most}{}", runs(need.shortages), self.show(need.too_little))
            }),
            self.use_in_words().filter(|_| self.is_judged()),
            self.saved
                .filter(|saved| *saved > 1e-6)
                .map(|saved| format!("saves {} {unit}", human::number(saved))),
            self.verdict_in_words(),
        ];
        f.write_str(&Vec::from_iter(parts.into_iter().flatten()).join("; "))
    }
}
