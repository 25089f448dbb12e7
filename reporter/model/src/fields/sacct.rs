//! Figures as sacct prints them, and those of its fields that we have no figure for.

use sledger_record::{Bytes, Resources, Seconds, TimeLimit, Timestamp};

use crate::{run::Run, table::Value};

/// What sacct prints when no fields are named.
pub const DEFAULT: &str = "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode";

const UNRECORDED: &str = "AdminComment AssocID AveCPU AveCPUFreq AveDiskRead AveDiskWrite AvePages AveRSS AveVMSize \
    BlockID Container DBIndex DerivedExitCode Extra FailedNode Flags Layout Licenses MaxDiskReadNode \
    MaxDiskReadTask MaxDiskWriteNode MaxDiskWriteTask MaxPages MaxPagesNode MaxPagesTask MaxRSSNode MaxRSSTask \
    MaxVMSize MaxVMSizeNode MaxVMSizeTask McsLabel MinCPU MinCPUNode MinCPUTask NTasks QOSRAW QOSREQ \
    ReqCPUFreq ReqCPUFreqGov ReqCPUFreqMax ReqCPUFreqMin ReservationId SLUID StdIn \
    SystemComment TRESUsageInAve TRESUsageInMax TRESUsageInMaxNode TRESUsageInMaxTask TRESUsageInMin \
    TRESUsageInMinNode TRESUsageInMinTask TRESUsageInTot TRESUsageOutAve TRESUsageOutMax TRESUsageOutMaxNode \
    TRESUsageOutMaxTask TRESUsageOutMin TRESUsageOutMinNode TRESUsageOutMinTask TRESUsageOutTot WCKeyID";

pub fn unrecorded(typed: &str) -> Option<&'static str> {
    UNRECORDED.split(' ').find(|name| name.eq_ignore_ascii_case(typed))
}

pub fn state(run: &Run) -> Value<'_> {
    let by = run.outcome.cancelled_by.map_or(String::new(), |uid| format!(" by {uid}"));
    run.state().map(|state| format!("{state}{by}")).into()
}

pub fn exit_code(run: &Run) -> Value<'_> {
    run.outcome.exit_code.map(|code| format!("{code}:{}", run.outcome.signal.unwrap_or(0))).into()
}

pub fn time(time: Option<Timestamp>) -> Value<'static> {
    time.map_or("Unknown".into(), Value::Time)
}

pub fn start(run: &Run) -> Value<'_> {
    if run.never_started() && run.outcome.is_finished() { "None".into() } else { time(run.outcome.start) }
}

pub fn node_list(run: &Run) -> Value<'_> {
    run.outcome.node_list.as_deref().or(run.never_started().then_some("None assigned")).into()
}

/// Our figure stands in the request for a run that had no allocation.
pub fn allocated(run: &Run, count: Option<u32>) -> Option<u32> {
    if run.never_started() { Some(0) } else { count }
}

pub fn or_unlimited(run: &Run, limit: Value<'static>) -> Value<'static> {
    if run.request.time_limit == Some(TimeLimit::Unlimited) { "UNLIMITED".into() } else { limit }
}

pub fn raw(length: Option<Seconds>) -> Value<'static> {
    length.map(|length| length.0).into()
}

/// `2000M`, but `2G` and `1.50G`: the next unit is taken while that loses nothing.
pub fn size(size: Bytes) -> String {
    scaled(size.0 as f64, 0, 1024.0, |figure| figure.trunc() % 512.0 == 0.0)
}

pub fn disk(size: Option<Bytes>) -> Value<'static> {
    let text = |mib| scaled(mib, 2, 1024.0, |figure| figure.trunc() % 512.0 == 0.0);
    size.map(|size| text(size.gib() * 1024.0)).into()
}

pub fn energy(joules: Option<u64>) -> Value<'static> {
    joules.map(|joules| scaled(joules as f64, 0, 1000.0, |_| true)).into()
}

fn scaled(mut figure: f64, mut power: usize, base: f64, may_divide: fn(f64) -> bool) -> String {
    const UNITS: [&str; 6] = ["", "K", "M", "G", "T", "P"];
    while figure >= base && may_divide(figure) && power + 1 < UNITS.len() {
        (figure, power) = (figure / base, power + 1);
    }
    let decimals = if figure.fract() == 0.0 { 0 } else { 2 };
    format!("{figure:.decimals$}{}", if figure == 0.0 { "" } else { UNITS[power] })
}

/// A list says that there were no GPUs by leaving them out, so where that is unknown there is no list.
pub fn tres(resources: &Resources, size: fn(Bytes) -> String) -> Option<String> {
    let count = |name: &str, count: Option<u32>| count.map(|count| format!("{name}={count}"));
    let gpus = resources.gpus.as_ref()?;
    let typed = gpus.iter().map(|gpus| count(&format!("gres/gpu:{}", gpus.kind.as_ref()?), Some(gpus.count)));
    let before = [count("billing", resources.billing), count("cpu", resources.cpus)];
    let entries = before.into_iter().chain(typed).chain([
        count("gres/gpu", resources.gpu_count().filter(|all| *all > 0)),
        count("gres/shard", resources.shards),
        resources.memory.map(|memory| format!("mem={}", size(memory))),
        count("node", resources.nodes),
    ]);
    let others = resources.other_tres.iter().flat_map(|list| list.split(',')).map(str::to_owned);
    let mut entries = Vec::from_iter(entries.flatten().chain(others));
    entries.sort();
    Some(entries.join(","))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// As `convert_num_unit2` and `_print_small_double` in Slurm's source have it.
    #[test]
    fn units_are_chosen_as_slurm_chooses_them() {
        let sizes = [0, 1000, 3028 << 10, 2000 << 20, 1536 << 20, 2 << 30].map(|bytes| size(Bytes(bytes)));
        assert_eq!(sizes, ["0", "1000", "3028K", "2000M", "1.50G", "2G"]);
        let read = [0, 10_486, 3000 << 20, 4 << 30].map(|bytes| disk(Some(Bytes(bytes))));
        assert_eq!(read, ["0", "0.01M", "3000M", "4G"].map(Value::from));
        assert_eq!(
            [999, 1500, 2_000_000].map(|joules| energy(Some(joules))),
            ["999", "1.50K", "2M"].map(Value::from)
        );
    }
}
