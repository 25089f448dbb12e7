//! `sledger utilization`

use std::{io::Write, sync::Arc};

use anyhow::Result;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::tz::TimeZone;
use sledger_draw::Style;
use sledger_model::{answer::Caveat, books::tariff::Tariff, key::Key, machine::Resource, query::Filter};
use sledger_record::Timestamp;
use sledger_site::diagnostics::WrongUsage;

use super::{Calculation, KEYS, text};
use crate::{
    selection::Selection,
    usage::{self, distinct},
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
pub struct Question {
    /// One row for each combination of these
    #[arg(long, value_name = "KEYS", value_parser = key(), value_delimiter = ',', default_value = "cluster", ignore_case = true)]
    by: Vec<Key>,
    /// Hours of CPUs, of GPUs, or of GiB of memory [default: cpu, and gpu for --by gpu_type]
    #[arg(long, value_enum, ignore_case = true)]
    resource: Option<Resource>,
}

fn key() -> impl TypedValueParser<Value = Key> {
    let names = PossibleValuesParser::new(KEYS.iter().filter_map(clap::ValueEnum::to_possible_value));
    names.try_map(|name| clap::ValueEnum::from_str(&name, true))
}

impl Question {
    fn resource(&self) -> Result<Resource, WrongUsage> {
        match (self.resource, self.by.contains(&Key::GpuType)) {
            (None | Some(Resource::Gpu), true) => Ok(Resource::Gpu),
            (_, true) => Err(WrongUsage("--by gpu_type needs --resource gpu".into())),
            (resource, false) => Ok(resource.unwrap_or(Resource::Cpu)),
        }
    }
}

impl crate::question::Question for Question {
    const COMMAND: &str = "utilization";

    /// As for `usage`, whose hours these are. Wrong rates are no reason to fail here.
    fn zone(tariff: impl FnOnce() -> Result<Arc<Tariff>>) -> Result<Option<TimeZone>> {
        Ok(usage::Question::zone(tariff).unwrap_or_default())
    }

    fn check(&self, _: &Filter) -> Result<()> {
        Ok(distinct(&self.by).and(self.resource()).map(drop)?)
    }

    fn write(&self, selection: &Selection, style: &Style, out: impl Write) -> Result<()> {
        let (Selection { inquiry, filter, zone }, resource) = (selection, self.resource()?);
        let hours = Calculation::new(&self.by, resource, filter, zone)?.ask(*inquiry, Timestamp::now())?;
        if hours.total.allocated().is_none_or(|hours| hours == 0.0) {
            selection.check_columns()?;
        }
        // A table is followed by them.
        inquiry
            .caveats
            .extend(hours.doubts(zone).into_iter().filter(|_| !style.is_table()).map(Caveat::Unknown));
        text::write(out, style, &self.by, resource, &hours)
    }
}
