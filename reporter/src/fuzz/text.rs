//! The targets that read text.

use std::path::Path;

use jiff::tz::TimeZone;
use sledger_columns::RunTest;
use sledger_features::{
    batsim,
    batsim::{Expression, Rules, Workload},
};
use sledger_import::{
    self as import, Options, queue,
    workflow::{self, Engine, definition},
};
use sledger_model::{
    calendar,
    condition::Condition,
    fields, hosts,
    money::{Money, Price},
    output_path,
    query::Filter,
    recurring,
    run::Run,
};
use sledger_record::{JobId, State, StepId, Timestamp, parameters, tres};
use sledger_site::{input, settings};
use sledger_wire::{Address, Arguments};

use super::{runs, written};

const NOW: Timestamp = Timestamp(1_704_067_200);

/// It has a summer time, whose changes make some times ambiguous.
fn zone() -> TimeZone {
    TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").expect("a valid zone")
}

/// So that whatever the input includes lies in the scratch folder.
fn without_slashes(input: &[u8]) -> Vec<u8> {
    input.iter().map(|byte| if *byte == b'/' { b'_' } else { *byte }).collect()
}

/// sacct's rows, table and JSON, and the log of jobcomp/filetxt: with a header, or with the columns named.
pub fn dumps(input: &[u8], _: &Path) {
    let columns =
        ["JobID", "JobName", "State", "Start", "Elapsed", "AllocTRES", "Comment"].map(String::from).into();
    for options in [Options::in_zone(zone()), Options { columns, ..Options::in_zone(zone()) }] {
        import::records_in(input, &options).into_iter().take(3).for_each(runs::show_alone);
    }
}

pub fn swf(input: &[u8], _: &Path) {
    import::records_in(input, &Options::in_zone(zone())).into_iter().take(3).for_each(runs::show_alone);
    let (partitions, size, keep_only) = Default::default();
    let rules =
        Rules { partitions, size, keep_only, walltime_factor: 2.0, given_walltime_only: false, grain: 1 };
    let mut workload = Workload::default();
    let read =
        import::swf::read(input::text(input), |job, machine| workload.add_from_trace(&rules, job, machine));
    let _ = read.and_then(|trace| workload.resources(trace.machine, None));
}

/// As a log or a trace, and as each file that advice reads beside a log.
pub fn workflows(input: &[u8], scratch: &Path) {
    let log = written(scratch, "run.log", input);
    let _ = workflow::read_logs(&[log], &[Engine::Snakemake, Engine::Nextflow], &zone());
    let of_both = format!(
        "rule all:\n    jobid: 0\n    resources: mem_mb=1\nSubmitted job 0 with external jobid '7'.\n\0\
         Jan-01 00:00:00 [SLURM] submitted process all > jobId: 7; workDir: {}\n",
        scratch.display()
    );
    let profile = ["Snakefile", ".command.run", "config.yaml"]
        .map(|name| written(scratch, name, &without_slashes(input)));
    for log in of_both.split('\0').map(|log| written(scratch, "run.log", log.as_bytes())) {
        let logs = workflow::read_logs(&[log], &[], &zone()).expect("our own log can be read");
        let site = [profile[2].display().to_string()];
        let _ = definition::read(&logs, definition::NamedProfiles { site: &site, workflow: Some("none") });
    }
}

/// Of squeue, sacctmgr and scontrol: as we ask for it, and as people save it.
pub fn slurm_output(input: &[u8], _: &Path) {
    let accounts = queue::read_accounts(input::text(input)).unwrap_or_default();
    let _ = queue::read_queue(input::text(input)).map(|queue| queue.with_whole_names(&accounts));
    for line in String::from_utf8_lossy(input).lines() {
        import::machine::read_as_any_line(line);
        let _ = import::accounts::tres_minutes(line);
        queue::read_as_any_line(line).into_iter().for_each(runs::show_alone);
    }
}

/// All that people type, and the small languages inside Slurm's values.
pub fn expressions(input: &[u8], _: &Path) {
    let (text, mut run) = (&*String::from_utf8_lossy(input), Run { id: JobId::plain(7), ..Run::default() });
    (run.request.name, run.request.stdout_path) = (Some(text.into()), Some(text.into()));
    (run.outcome.node_list, run.outcome.allocated.cpus) = (Some(text.into()), Some(4));
    if let Ok(condition) = Condition::parse(text, NOW, &zone()) {
        let filter = Filter::default().and(condition);
        RunTest::new(&filter).and_then(|test| test.passes(&run)).expect("what parses can be tested");
    }
    if let Ok(expression) = Expression::parse(text, &batsim::VARIABLES) {
        use batsim::Value::{Float, Int, Text};
        let _ = expression.evaluate(&[
            Int(7),
            Int(4),
            Float(1.5),
            Float(0.0),
            Float(9.0),
            Text("7".into()),
            Int(-1),
        ]);
    }
    let _ = (calendar::parse_time(text, NOW, &zone()), fields::choice::of_runs(text).is_ok());
    let _ = (Money::parse(text), Price::parse(text), tres::parse(text), tres::union(text, "gres/fpga=1"));
    let _ = (
        StepId::parse(text),
        text.parse::<State>(),
        text.parse::<Address>(),
        parameters::keep_submit_lines(text),
    );
    let _ = (output_path::resolve(&run), recurring::name_if_over(&run), recurring::from_comment(text));
    let _ = text.parse::<JobId>().map(|id| (id.tasks(), id.to_string()));
    if !hosts::are_too_many(text) {
        assert_ne!(hosts::each(text, |_| ()), Err(hosts::BadHosts::TooMany));
    }
}

/// As sledger.toml, slurm.conf and plugstack.conf.
pub fn settings(input: &[u8], scratch: &Path) {
    let text = String::from_utf8_lossy(input);
    settings::read_every_part(&text);
    let _ = Arguments::parse(&Vec::from_iter(text.split(' ').map(String::from)));
    let file = written(scratch, "slurm.conf", &without_slashes(input));
    settings::SlurmConf::read(&file);
    settings::plugstack_lines_in(&file);
}
