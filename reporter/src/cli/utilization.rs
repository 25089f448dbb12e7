//! `sledger utilization`

use anyhow::{Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use sledger_features::utilization::{KEYS, Question};
use sledger_model::{key::Key, machine::Resource};
use sledger_record::Timestamp;
use sledger_site::diagnostics::{WrongUsage, stdout};

use super::{
    output::{self, FormatArgs},
    selection::SelectionArgs,
    usage::distinct,
};

/// Set the hours allocated, used, reserved, down and idle against the cluster's capacity
#[derive(clap::Args)]
#[command(
    alias = "utilisation",
    after_help = "Examples:
  sledger utilization --by month -S 2026-01-01
  sledger utilization --by partition -S 30d
  sledger utilization --by gpu_type,week --format csv
  sledger utilization -A vision --resource gpu      One account's part; the others' is OTHER"
)]
pub struct Args {
    /// One row for each combination of these
    #[arg(long, value_name = "KEYS", value_parser = key(), value_delimiter = ',', default_value = "cluster", ignore_case = true)]
    by: Vec<Key>,
    /// Hours of CPUs, of GPUs, or of GiB of memory [default: cpu, and gpu for --by gpu_type]
    #[arg(long, value_enum, ignore_case = true)]
    resource: Option<Resource>,
    #[command(flatten)]
    format: FormatArgs,
    #[command(flatten)]
    selection: SelectionArgs,
}

fn key() -> impl TypedValueParser<Value = Key> {
    let names = PossibleValuesParser::new(KEYS.iter().filter_map(clap::ValueEnum::to_possible_value));
    names.try_map(|name| clap::ValueEnum::from_str(&name, true))
}

impl Args {
    pub fn run(self) -> Result<()> {
        let keys = distinct(&self.by)?;
        let resource = match (self.resource, keys.contains(&Key::GpuType)) {
            (None | Some(Resource::Gpu), true) => Resource::Gpu,
            (_, true) => bail!(WrongUsage("--by gpu_type needs --resource gpu".into())),
            (resource, false) => resource.unwrap_or(Resource::Cpu),
        };
        let selection = self.selection.open()?;
        let question = Question::new(keys, resource, &selection.filter, &selection.zone)?;
        let answer = question.ask(&*selection.ledger, Timestamp::now())?;
        if answer.total.allocated().is_none_or(|hours| hours == 0.0) {
            selection.check_columns()?;
        }
        answer.warn_of_gaps();
        let style = output::style(self.format.format, &selection.zone);
        sledger_features::utilization::text::write(stdout(), &style, keys, resource, &answer)
    }
}
