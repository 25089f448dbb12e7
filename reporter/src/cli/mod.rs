//! The command line. Each command wires a source to a report and the report to an output.

mod advise;
mod backup;
mod balances;
mod batsim;
mod books;
mod confirm;
mod doctor;
mod dump;
mod enforce;
mod export;
mod fields;
mod forget;
mod forward;
mod generate;
mod help;
mod import;
mod job;
mod jobs;
mod lab;
mod metrics;
mod my_jobs;
mod notify;
mod output;
mod personal;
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
mod token;
mod top;
mod watching;
mod web;
mod workflow;

use std::{env, path::Path, process::ExitCode};

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use sledger_features as features;
use sledger_features::jobs::sacct_habits;
use sledger_site::diagnostics;

use self::plain::Plain;

/// Exact job history, efficiency and usage reports for Slurm
#[derive(Parser)]
#[command(name = "sledger", version, max_term_width = 110, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
}

const EXAMPLES: &str = "Examples:
  sledger                      Your running, waiting and lately failed jobs
  sledger job last             Your newest job, and why it failed
  sledger import               Copy your history from sacct, if no admin has set up the plugins
  sledger jobs --me -S 7d      Your jobs of the last week
  sledger usage --by user      Hours and efficiency per user
  sledger help job             The options of a command";

macro_rules! commands {
    ($($audience:literal { $($name:ident($args:ty),)* })*) => {
        // Declaring every command's options would take a tenth of a short command's time.
        #[derive(Subcommand)]
        #[command(defer = true)]
        enum Command {
            $($($name($args),)*)*
        }

        /// Who needs the commands, in their order, and how many each has.
        const AUDIENCES: &[(&str, usize)] = &[$(($audience, [$(stringify!($name)),*].len())),*];

        impl Command {
            fn run(self) -> Result<()> {
                match self {
                    $($(Self::$name(args) => args.run(),)*)*
                }
            }
        }
    };
}

commands! {
    "users" {
        Jobs(jobs::Args),
        Job(job::Args),
        Top(top::Args),
        Advise(advise::Args),
        Web(web::Args),
        Token(token::Args),
        Import(import::Args),
        Fields(fields::Args),
        Completions(generate::CompletionsArgs),
    }
    "labs and researchers" {
        Usage(Plain<features::usage::Question>),
        Waste(Plain<features::waste::Question>),
        Accounts(Plain<features::accounts::Question>),
        Statement(statement::Args),
        Lab(lab::Args),
        Report(report::Args),
        Snakemake(workflow::SnakemakeArgs),
        Nextflow(workflow::NextflowArgs),
        Stats(stats::Args),
        Roofline(roofline::Args),
        Batsim(batsim::Args),
        Export(export::Args),
    }
    "admins" {
        Doctor(doctor::Args),
        Books(books::Args),
        Utilization(Plain<features::utilization::Question>),
        Nodes(Plain<features::nodes::Question>),
        Notify(notify::Args),
        Metrics(metrics::Args),
        Serve(serve::Args),
        Forward(forward::Args),
        Backup(backup::Args),
        Prune(prune::Args),
        Forget(forget::Args),
        Rebuild(rebuild::Args),
        ManPages(generate::ManPagesArgs),
    }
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
    let sledger = Cli::command();
    let may_want_help =
        words.get(1).is_some_and(|first| sledger.find_subcommand(first).is_none() && first != "--version");
    let sledger = if may_want_help { help::grouped(sledger, AUDIENCES) } else { sledger };
    let parsed = sledger.try_get_matches_from(&words);
    let cli = parsed.and_then(|mut found| Cli::from_arg_matches_mut(&mut found)).unwrap_or_else(|mistake| {
        if mistake.use_stderr() {
            job::print_word_for_sbatch(&words, None);
        }
        mistake.exit()
    });
    let result = cli
        .command
        .map_or_else(my_jobs::run, Command::run)
        .inspect_err(|error| job::print_word_for_sbatch(&words, Some(error)));
    diagnostics::exit_status(result.map_err(sledger_store::with_cure_for_damage))
}
