//! The command line. Each command wires a source to a report and the report to an output.

mod advise;
mod backup;
mod batsim;
mod doctor;
mod dump;
mod export;
mod fields;
mod forward;
mod generate;
mod import;
mod job;
mod jobs;
mod lab;
mod metrics;
mod notify;
mod output;
mod plain;
mod plot_args;
mod prune;
mod rebuild;
mod report;
mod roofline;
mod selection;
mod serve;
mod source;
mod statement;
mod stats;
mod top;
mod watching;
mod web;
mod workflow;

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{Parser, Subcommand};
use sledger_features as features;
use sledger_features::jobs::sacct_habits;
use sledger_site::diagnostics;

use self::plain::Plain;

/// Exact job history, efficiency and usage reports for Slurm
#[derive(Parser)]
#[command(name = "sledger", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

const EXAMPLES: &str = "Examples:
  sledger import               Copy your history from sacct, if no admin has set up the plugins
  sledger jobs --me -S 7d      Your jobs of the last week
  sledger usage --by user      Hours and efficiency per user";

macro_rules! commands {
    ($($name:ident($args:ty),)*) => {
        #[derive(Subcommand)]
        enum Command {
            $($name($args),)*
        }

        impl Command {
            fn run(self) -> Result<()> {
                match self {
                    $(Self::$name(args) => args.run(),)*
                }
            }
        }
    };
}

commands! {
    Import(import::Args),
    Jobs(jobs::Args),
    Job(job::Args),
    Top(top::Args),
    Usage(Plain<features::usage::Question>),
    Statement(statement::Args),
    Accounts(Plain<features::accounts::Question>),
    Utilization(Plain<features::utilization::Question>),
    Nodes(Plain<features::nodes::Question>),
    Stats(stats::Args),
    Snakemake(workflow::SnakemakeArgs),
    Nextflow(workflow::NextflowArgs),
    Lab(lab::Args),
    Batsim(batsim::Args),
    Roofline(roofline::Args),
    Advise(advise::Args),
    Waste(Plain<features::waste::Question>),
    Report(report::Args),
    Web(web::Args),
    Export(export::Args),
    Notify(notify::Args),
    Metrics(metrics::Args),
    Serve(serve::Args),
    Forward(forward::Args),
    Doctor(doctor::Args),
    Backup(backup::Args),
    Prune(prune::Args),
    Rebuild(rebuild::Args),
    Fields(fields::Args),
    Completions(generate::CompletionsArgs),
    ManPages(generate::ManPagesArgs),
}

pub fn main() -> ExitCode {
    let typed = Vec::from_iter(env::args_os());
    if let Some((program, arguments)) = typed.split_first()
        && Path::new(program).ends_with("sledger-mail")
    {
        return diagnostics::exit_status(sledger_mail::mail_prog(arguments));
    }
    let words = match typed.get(1).and_then(|command| command.to_str()) {
        Some("batsim") => typed.into_iter().map(batsim::spell_out_old_flag).collect(),
        Some("jobs") => sacct_habits::spell_out_noheader(&typed),
        _ => typed,
    };
    let cli = Cli::try_parse_from(&words).unwrap_or_else(|mistake| {
        if mistake.use_stderr() {
            job::print_word_for_sbatch(&words, None);
        }
        mistake.exit()
    });
    let result = cli.command.run().inspect_err(|error| job::print_word_for_sbatch(&words, Some(error)));
    diagnostics::exit_status(result.map_err(sledger_store::with_cure_for_damage))
}
