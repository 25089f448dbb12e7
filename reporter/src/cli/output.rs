//! The options that say how rows are written.

use std::{env, io::IsTerminal};

use jiff::tz::TimeZone;
use sledger_draw::{Format, Style};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = None)]
pub struct FormatArgs {
    /// A table for people, or every row in base units for programs
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    pub format: Format,
}

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = None)]
pub struct ZoneArgs {
    /// Time zone for reading, printing and grouping times, such as Europe/Berlin [default: the site's for
    /// `statement` and `web`, and with rates for `usage` and `accounts`; else the system's]
    #[arg(long, value_name = "ZONE", value_parser = named_zone)]
    tz: Option<TimeZone>,
}

fn named_zone(name: &str) -> Result<TimeZone, &'static str> {
    TimeZone::get(name).map_err(|_| "unknown time zone: expected a name such as Europe/Berlin or UTC")
}

impl ZoneArgs {
    pub fn zone(&self) -> TimeZone {
        self.zone_or(|| None)
    }

    /// The option as it was given.
    pub fn words(&self) -> Vec<String> {
        self.tz.iter().filter_map(TimeZone::iana_name).flat_map(|name| ["--tz".into(), name.into()]).collect()
    }

    /// `of_data` comes before the system's zone.
    pub fn zone_or(&self, of_data: impl FnOnce() -> Option<TimeZone>) -> TimeZone {
        self.tz.clone().or_else(of_data).unwrap_or_else(TimeZone::system)
    }
}

pub fn style(format: Format, zone: &TimeZone) -> Style {
    let named = env::var("COLUMNS").ok().and_then(|columns| columns.parse().ok());
    let measured =
        || terminal_size::terminal_size_of(std::io::stdout()).map(|(width, _)| usize::from(width.0));
    let width = named.or_else(measured).filter(|width| *width > 0);
    Style { format, zone: zone.clone(), width, is_terminal: std::io::stdout().is_terminal() }
}
