//! `sledger batsim`

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
};

use anyhow::{Result, bail};
use sledger_draw::file::{is_same_output, write_whole};
use sledger_features::batsim::{
    Expression, Rules, VARIABLES, Workload,
    files::{Layout, Version, files_of_other_users, write_counts, write_platform},
    swf::Processors,
};
use sledger_import::swf::{self, Trace};
use sledger_model::{
    swf::Machine,
    table::human::{self, count},
};
use sledger_record::Timestamp;
use sledger_site::{
    diagnostics::{WrongUsage, note, stdout, warn},
    input,
};

use super::{export::TraceArgs, selection::SelectionArgs};

/// clap knows no options of one dash and several letters.
const OLD_FLAGS: [(&str, &str); 5] = [
    ("-sp", "--partitions_to_select"),
    ("-jsf", "--job_size_function"),
    ("-jwf", "--job_walltime_factor"),
    ("-gwo", "--given_walltime_only"),
    ("-jg", "--job_grain"),
];

pub fn spell_out_old_flag(argument: OsString) -> OsString {
    let text = argument.to_string_lossy();
    let (flag, value) = text.split_at(text.find('=').unwrap_or(text.len()));
    let long = OLD_FLAGS.iter().find(|(short, _)| *short == flag).map(|(_, long)| format!("{long}{value}"));
    long.map_or(argument, OsString::from)
}

/// Turn the history, or a trace in the Standard Workload Format, into workloads for the Batsim simulator
#[derive(clap::Args)]
#[command(override_usage = "sledger batsim [OPTIONS] [IN.swf] <OUT_DIR | -o FILE>")]
#[command(
    after_help = "Expressions are Python's, over job_id, nb_res, run_time, submit_time, walltime, user_id \
(a string) and partition_id.

Examples:
  sledger batsim -S 30d -o workload.json --platform platform.xml
  sledger batsim trace.swf.gz users -jsf 'nb_res / 32' --keep_only 'run_time > 60'"
)]
pub struct Args {
    /// The trace, unless the jobs come from the store; then the folder for one file a user, unless -o is given
    #[arg(value_name = "PATH", num_args = 0..=2)]
    paths: Vec<PathBuf>,
    /// Write one workload that Batsim can run
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Give the users' files profiles too
    #[arg(long)]
    profiles: bool,
    /// The Batsim that will read the profiles
    #[arg(long, value_name = "N", value_enum, default_value = "4")]
    batsim_version: Version,
    /// Also write a SimGrid platform with a host for each resource
    #[arg(long, value_name = "FILE")]
    platform: Option<PathBuf>,
    /// The resources of the machine [default: the trace's MaxProcs, the nodes seen, or the most CPUs or GPUs held at once]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..=i32::MAX as i64))]
    platform_size: Option<u32>,
    #[command(flatten)]
    rules: RuleArgs,
    /// Count submit times from this second of the trace [default: the earliest job's]
    #[arg(long = "start_time", alias = "start-time", value_name = "SECONDS", value_parser = finite)]
    start_time: Option<f64>,
    /// Indent the JSON by this many spaces
    #[arg(short, long, value_name = "N")]
    indent: Option<u8>,
    /// Name each file that is written
    #[arg(short, long)]
    verbose: bool,
    /// Print no counts
    #[arg(short, long, conflicts_with = "verbose")]
    quiet: bool,
    #[command(flatten)]
    trace: TraceArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

#[derive(clap::Args)]
#[command(rename_all = "snake_case")]
struct RuleArgs {
    /// Only these partitions, by their numbers in the trace; also -sp
    #[arg(long, alias = "partitions-to-select", value_name = "N", num_args = 1.., value_delimiter = ',')]
    #[arg(allow_negative_numbers = true)]
    partitions_to_select: Vec<i64>,
    /// The resources that a job gets, rounded up; also -jsf [default: nb_res]
    #[arg(long, alias = "job-size-function", value_name = "EXPRESSION", allow_hyphen_values = true)]
    job_size_function: Option<String>,
    /// Only the jobs for which this is true
    #[arg(long, alias = "keep-only", value_name = "EXPRESSION", allow_hyphen_values = true)]
    keep_only: Option<String>,
    /// The walltime is at least this many times the run time; also -jwf
    #[arg(long, alias = "job-walltime-factor", value_name = "FACTOR", default_value = "2", value_parser = finite)]
    job_walltime_factor: f64,
    /// The walltime is the requested time; also -gwo
    #[arg(long, alias = "given-walltime-only")]
    given_walltime_only: bool,
    /// Run times become the next multiple of this, so that jobs share profiles; also -jg
    #[arg(long, alias = "job-grain", value_name = "SECONDS", default_value_t = 1)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    job_grain: u32,
}

fn finite(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|number| (0.0..1e15).contains(number)).ok_or("expected a number from 0 to 1e15")
}

impl RuleArgs {
    fn rules(&self) -> Result<Rules, WrongUsage> {
        let parse = |flag: &str, source: &Option<String>| {
            let parsed = source.as_ref().map(|source| Expression::parse(source, &VARIABLES)).transpose();
            parsed.map_err(|error| WrongUsage(format!("{flag}: {error}")))
        };
        Ok(Rules {
            partitions: self.partitions_to_select.clone(),
            size: parse("--job_size_function", &self.job_size_function)?,
            keep_only: parse("--keep_only", &self.keep_only)?,
            walltime_factor: self.job_walltime_factor,
            given_walltime_only: self.given_walltime_only,
            grain: self.job_grain,
        })
    }
}

impl Args {
    pub fn run(self) -> Result<()> {
        let (input, folder) = self.input_and_folder()?;
        if self
            .output
            .as_ref()
            .zip(self.platform.as_ref())
            .is_some_and(|(one, other)| is_same_output(one, other))
        {
            bail!(WrongUsage("-o and --platform name the same file".into()));
        }
        let (rules, mut workload) = (self.rules.rules()?, Workload::default());
        let (trace, processors) = match input {
            Some(path) => (self.read_trace(path, &rules, &mut workload)?, Processors::Cpus),
            None => self.read_history(&rules, &mut workload)?,
        };
        let resources = workload.resources(trace.machine, self.platform_size)?;
        if let early @ 1.. = workload.start_at(self.start_time) {
            let what =
                format!("{} would be submitted before 0, which Batsim cannot run", count(early, "job"));
            let what = format!("{what}: lower --start_time, or add --keep_only 'submit_time >= START'");
            if self.output.is_some() { bail!(what) } else { warn(what) }
        }
        if let Some(folder) = folder
            && let others = files_of_other_users(folder, &workload)
            && let Some(first) = others.first()
        {
            let (folder, others) = (folder.display(), count(others.len() as u64, "file"));
            let what = format!("{folder} has {others} of another workload, such as {first}");
            let what = format!("{what}: empty it, or name another folder");
            // The folder would be passed on as anonymous, with names in it.
            if self.trace.anonymise { bail!(what) } else { warn(what) }
        }
        self.write(&workload, input, folder, resources)?;
        let lines = input.map(|_| (trace.malformed, trace.lines));
        if self.quiet { Ok(()) } else { write_counts(stdout(), &workload, &rules, processors, lines) }
    }

    fn input_and_folder(&self) -> Result<(Option<&Path>, Option<&Path>), WrongUsage> {
        let is_trace =
            |path: &Path| path.is_file() || input::is_stdin(path) || path.extension() == Some("swf".as_ref());
        match (self.paths.as_slice(), &self.output) {
            ([], Some(_)) => Ok((None, None)),
            ([input], Some(_)) => Ok((Some(input), None)),
            ([input, folder], _) => Ok((Some(input), Some(folder))),
            ([folder], None) if !is_trace(folder) => Ok((None, Some(folder))),
            _ => Err(WrongUsage("name a folder for one file a user, or one workload with -o FILE".into())),
        }
    }

    fn read_trace(&self, path: &Path, rules: &Rules, workload: &mut Workload) -> Result<Trace> {
        if self.selection.is_given()? || self.trace.is_given() {
            let mistake = "sources, filters, --resources and --anonymise are for the store; \
                a trace takes --keep_only and --job_size_function";
            bail!(WrongUsage(mistake.into()));
        }
        swf::read_file(path, |job, machine| workload.add_from_trace(rules, job, machine))
    }

    fn read_history(&self, rules: &Rules, workload: &mut Workload) -> Result<(Trace, Processors)> {
        let mut converter = self.selection.ask(|selection| {
            self.trace.convert(selection, |job, run| {
                workload.add(rules, job, Some(run).filter(|_| !self.trace.anonymise))
            })
        })?;
        let headers = self.selection.source.data.iter().filter_map(|path| swf::header_of(path));
        let stated = headers.filter_map(|header| header.machine.processors).max();
        let stated = stated.filter(|_| converter.processors == Processors::Cpus);
        let size = stated.unwrap_or_else(|| converter.machine_size());
        if converter.processors == Processors::Nodes && size == 0 && workload.jobs.is_empty() {
            bail!(
                "no job ran on a known number of nodes (an SWF trace has only CPUs): leave out --resources nodes"
            );
        }
        let machine = Machine { processors: Some(size), nodes: None };
        Ok((Trace { machine, ..Trace::default() }, converter.processors))
    }

    fn write(
        &self,
        workload: &Workload,
        input: Option<&Path>,
        folder: Option<&Path>,
        resources: u32,
    ) -> Result<()> {
        // The filters may name the very users that are to stay anonymous.
        let words = env::args_os().skip(1).take(if self.trace.anonymise { 1 } else { usize::MAX });
        let layout = Layout {
            command: words.fold("sledger".to_owned(), |line, word| line + " " + &word.to_string_lossy()),
            date: human::time(Timestamp::now(), &self.selection.zone.zone()),
            description: format!(
                "Made by sledger from {}",
                input.map_or("Slurm's history".into(), input::name)
            ),
            indent: self.indent,
            version: self.batsim_version,
            profiles: self.profiles,
        };
        let verbose = self.verbose;
        let wrote = |path: &Path| {
            if verbose {
                note(format_args!("Wrote {}", path.display()));
            }
        };
        folder.map_or(Ok(()), |folder| layout.write_users(folder, workload, wrote))?;
        if let Some(path) = &self.output {
            layout.write_workload(path, workload, resources)?;
            wrote(path);
        }
        if let Some(path) = &self.platform {
            write_whole(path, |out| write_platform(out, resources))?;
            wrote(path);
        }
        Ok(())
    }
}
