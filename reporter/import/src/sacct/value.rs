//! Reads single values as sacct prints them, or as a spreadsheet saved them again.

use sledger_record::{Bytes, Gpus, JobId, Millis, Seconds, State, StepId, TimeLimit, cut, tres};

pub const NO_NODES: &str = "None assigned";

/// Whether this is one of the ways to say that there is no value.
pub fn is_blank(text: &str) -> bool {
    match text.as_bytes().first() {
        None => true,
        Some(b'0'..=b'9') => false,
        // Most texts are told by their first letter, without a call for each word.
        Some(first) => ["Unknown", "None", "INVALID", "NaN", "NaT", "NA", "N/A", "<NA>", "NULL", "(null)"]
            .iter()
            .any(|word| word.as_bytes()[0] == first.to_ascii_uppercase() && word.eq_ignore_ascii_case(text)),
    }
}

pub fn is_figure(text: &str) -> bool {
    let is_numeral = |byte: u8| byte.is_ascii_digit() || b".,:-+?KMGTPEecn".contains(&byte);
    (text.starts_with(|first: char| first.is_ascii_digit()) && text.bytes().all(is_numeral))
        || time_limit(text, |_| None).is_some()
}

/// A step, and its place if it is one component of a heterogeneous step.
pub type StepPart = (StepId, Option<u32>);

/// `batch`, `0` or `0+1`
pub fn step(text: &str) -> Option<StepPart> {
    match text.bytes().position(|byte| byte == b'+') {
        Some(at) => Some((StepId::parse(&text[..at])?, Some(text[at + 1..].parse().ok()?))),
        None => Some((StepId::parse(text)?, None)),
    }
}

/// `400_1.batch`
pub fn id(text: &str) -> Option<(JobId, Option<StepPart>)> {
    let Some(at) = text.bytes().position(|byte| byte == b'.' || byte == b'[') else {
        return Some((text.parse().ok()?, None));
    };
    if text.as_bytes()[at] == b'.' {
        return Some((text[..at].parse().ok()?, Some(step(&text[at + 1..])?)));
    }
    // Slurm ends a long list of tasks with dots, and older releases leave out its bracket.
    let closed = if text.ends_with(']') { text.parse() } else { format!("{text}...]").parse() };
    Some((closed.ok()?, None))
}

/// A state, and the uid in `CANCELLED by 7001`.
pub fn state(text: &str) -> Option<(State, Option<u32>)> {
    match cut::once(text, b' ') {
        None => Some((text.parse().ok()?, None)),
        Some((state, by)) => {
            let who = by.strip_prefix("by ").or_else(|| by.strip_prefix("BY "))?;
            Some((state.parse().ok()?, who.parse().ok()))
        }
    }
}

/// A whole number, which pandas writes as `4.0` in a column with gaps.
pub fn whole(text: &str) -> Option<u64> {
    text.parse().ok().or_else(|| text.strip_suffix(".0")?.parse().ok())
}

/// A number of CPUs, nodes or tasks: `2K` is 2048.
pub fn count(text: &str) -> Option<u32> {
    tres::parse_size(text, 1)?.try_into().ok()
}

pub fn size(text: &str) -> Option<Bytes> {
    tres::parse_size(text, 1).map(Bytes)
}

/// Unlike sizes, energy counts in powers of 1000.
pub fn joules(text: &str) -> Option<u64> {
    let Some(power) = "KMGTP".find(text.chars().last()?) else { return whole(text) };
    let joules = text[..text.len() - 1].parse::<f64>().ok()? * 1000_f64.powi(power as i32 + 1);
    (0.0..u64::MAX as f64).contains(&joules).then_some(joules.round() as u64)
}

/// `[DD-][HH:]MM:SS[.mmm]`
pub fn millis(text: &str) -> Option<Millis> {
    let (mut days, mut seconds, mut number, mut colons) = (0_u64, 0_u64, None::<u64>, 0);
    let mut fraction = 0;
    for (at, byte) in text.bytes().enumerate() {
        match byte {
            b'0'..=b'9' => {
                number = Some(number.unwrap_or(0).checked_mul(10)?.checked_add(u64::from(byte - b'0'))?)
            }
            b'-' if colons == 0 && days == 0 => days = number.take()?,
            b':' if colons < 2 => {
                seconds = seconds.checked_add(number.take()?)?.checked_mul(60)?;
                colons += 1;
            }
            b'.' => {
                fraction = thousandths(&text[at + 1..])?;
                break;
            }
            _ => return None,
        }
    }
    let seconds = days.checked_mul(86_400)?.checked_add(seconds)?.checked_add(number?)?;
    (colons > 0).then_some(Millis(seconds.checked_mul(1000)?.checked_add(fraction)?))
}

fn thousandths(digits: &str) -> Option<u64> {
    let padded = digits.bytes().chain([b'0'; 3]).take(3);
    let is_number = digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| padded.fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
}

pub fn seconds(text: &str) -> Option<Seconds> {
    millis(text).map(|millis| Seconds(millis.0 / 1000))
}

pub fn minutes(text: &str) -> Option<Seconds> {
    whole(text)?.checked_mul(60).map(Seconds)
}

/// The inner `None` is `Partition_Limit`: there was a limit, but sacct does not say which.
pub fn time_limit(text: &str, length: fn(&str) -> Option<Seconds>) -> Option<Option<TimeLimit>> {
    if text.eq_ignore_ascii_case("UNLIMITED") {
        return Some(Some(TimeLimit::Unlimited));
    }
    if text.eq_ignore_ascii_case("Partition_Limit") {
        return Some(None);
    }
    length(text).map(|limit| Some(TimeLimit::Limited(limit)))
}

/// The exit code and the signal. A spreadsheet takes `1:0` for a time, and saves `01:00:00`.
pub fn exit_code(text: &str) -> Option<(u32, u32)> {
    let (code, signal) = cut::once(text, b':')?;
    Some((code.parse().ok()?, signal.strip_suffix(":00").unwrap_or(signal).parse().ok()?))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryRequest {
    Total(Bytes),
    PerCpu(Bytes),
    PerNode(Bytes),
    Unknown,
}

impl MemoryRequest {
    pub fn read(text: &str) -> Option<Self> {
        /// Slurm's mark of a request per CPU, which some releases leave in the number.
        const PER_CPU_FLAG: Bytes = Bytes::from_mib(1 << 31);

        let amount = text.trim_end_matches(['c', 'n']);
        if amount.ends_with('?') || is_infinite_mib(amount) {
            return Some(Self::Unknown);
        }
        let bytes = Bytes(tres::parse_size(amount, 1 << 20)?);
        Some(match &text[amount.len()..] {
            _ if bytes.0 == 0 || bytes == PER_CPU_FLAG => Self::Unknown,
            _ if bytes > PER_CPU_FLAG => Self::PerCpu(Bytes(bytes.0 - PER_CPU_FLAG.0)),
            "" => Self::Total(bytes),
            "c" => Self::PerCpu(bytes),
            "n" => Self::PerNode(bytes),
            _ => return None,
        })
    }

    pub fn total(self, cpus: Option<u32>, nodes: Option<u32>) -> Option<Bytes> {
        let (each, count) = match self {
            Self::Total(bytes) => (bytes, 1),
            Self::PerCpu(bytes) => (bytes, cpus?),
            Self::PerNode(bytes) => (bytes, nodes?),
            Self::Unknown => return None,
        };
        each.0.checked_mul(count.into()).map(Bytes)
    }
}

/// For a request without memory, sacct prints Slurm's `INFINITE64` as a number of MiB, in any of its units.
fn is_infinite_mib(amount: &str) -> bool {
    let in_unit = |(unit, power): (char, i32)| {
        Some(amount.strip_suffix(unit)?.parse::<f64>().ok()?.log2() + f64::from(10 * power))
    };
    "KMGTP".chars().zip(-1..).find_map(in_unit).is_some_and(|bits| (bits - 64.0).abs() < 0.001)
}

/// The GPUs in a list of generic resources such as `gpu:k80:4,mic:1`, taken `times` times.
pub fn gres_gpus(list: &str, times: u32) -> Option<Vec<Gpus>> {
    let mut gpus = Vec::new();
    for entry in list.split(',') {
        let entry = entry.trim_start_matches("gres:").trim_start_matches("gres/");
        let entry = entry.split('(').next()?;
        let (kind, count) = match entry.split([':', '=']).collect::<Vec<_>>()[..] {
            ["gpu"] => (None, 1),
            ["gpu", last] => last.parse::<u32>().map_or((Some(last), 1), |count| (None, count)),
            ["gpu", kind, count] => (Some(kind), count.parse().ok()?),
            _ => continue,
        };
        gpus.push(Gpus { count: count.checked_mul(times)?, kind: kind.map(Into::into) });
    }
    Some(tres::gpus_by_type(None, gpus))
}
