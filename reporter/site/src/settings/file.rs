//! sledger.toml and billing.toml as they were typed, for the parts that are read for each question. Each fault names
//! its file and line.
//!
//! serde would turn `0.01` into a binary fraction.

use std::{
    collections::BTreeSet,
    fmt::Display,
    io::ErrorKind,
    ops::Range,
    path::Path,
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{civil::DateTime, tz::TimeZone};
use sledger_model::{books::tariff::Resource, money::BadDecimal};
use sledger_record::{Text, Timestamp};
use toml::{
    Spanned,
    de::{DeTable, DeValue, Error},
};

use super::{
    Settings,
    unknown::{SYNTAX, is_near, line_at, nearest, without_broken},
};
use crate::{diagnostics::warn, input};

/// Mistakes in the `ignored` sections do no harm.
pub fn read<T: Clone + Default>(
    last: &LastRead<T>,
    ignored: &[&str],
    part: impl FnOnce(&Sections) -> Result<T>,
) -> Result<T> {
    let (paths, mut texts) = ([Settings::path(), Settings::billing_path()], [String::new(), String::new()]);
    for (path, text) in paths.iter().zip(&mut texts) {
        match input::read_settings_text(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {}
            Err(error) if error.kind() == ErrorKind::PermissionDenied => {
                warn_once(format!("nothing is priced: cannot read {}: {error}", path.display()));
                return Ok(T::default());
            }
            read => *text = read.with_context(|| BadTariff(path.display().to_string()))?,
        }
    }
    last.unless_changed(&texts, || {
        let sound = texts.each_ref().map(|text| match ignored {
            [] => text.into(),
            _ => without_broken(text, ignored),
        });
        part(&Sections::new([File(&sound[0], &paths[0]), File(&sound[1], &paths[1])])?)
    })
}

/// The files are read for every question, and those of a large site take long to parse.
pub struct LastRead<T>(Mutex<Option<(Vec<String>, T)>>);

impl<T: Clone> LastRead<T> {
    pub const fn new() -> Self {
        Self(Mutex::new(None))
    }

    pub fn unless_changed(&self, texts: &[String], parse: impl FnOnce() -> Result<T>) -> Result<T> {
        let mut last = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        match &*last {
            Some((known, parsed)) if known == texts => Ok(parsed.clone()),
            _ => Ok(last.insert((texts.into(), parse()?)).1.clone()),
        }
    }
}

/// What stands in sledger.toml and in billing.toml, in that order.
pub struct Sections<'t>(pub [(File<'t>, DeTable<'t>); 2]);

impl<'t> Sections<'t> {
    pub fn new([main, billing]: [File<'t>; 2]) -> Result<Self> {
        Ok(Self([(main, main.top()?), (billing, billing.top()?)]))
    }

    pub fn get(&self, name: &str) -> Result<Option<(File<'_>, Item<'_>)>> {
        let mut found = self.0.iter().filter_map(|(file, top)| Some((*file, top.get(name)?)));
        let (first, second) = (found.next(), found.next());
        let twice = format!("[{name}] is in sledger.toml too, and may be in only one of the two files");
        second.map_or(Ok(first), |(file, item)| Err(file.fault(item.span(), twice)))
    }

    pub fn zone(&self) -> Result<TimeZone> {
        let mut zones = Vec::new();
        for (file, top) in &self.0 {
            let items = [top.get("timezone"), top.get("billing").and_then(|it| it.get_ref().get("timezone"))];
            for item in items.into_iter().flatten() {
                let unknown = |_| file.fault(item.span(), "expected a time zone such as \"Europe/Berlin\"");
                zones.push(TimeZone::get(&file.text(item)?).map_err(unknown)?);
                ensure!(
                    zones[0] == zones[zones.len() - 1],
                    file.fault(item.span(), "an earlier line names another")
                );
            }
        }
        Ok(zones.pop().unwrap_or_else(TimeZone::system))
    }
}

#[derive(Debug, thiserror::Error)]
#[error("nothing is priced until {0} is corrected")]
pub struct BadTariff(String);

pub type Item<'a> = &'a Spanned<DeValue<'a>>;

#[derive(Clone, Copy)]
pub struct File<'a>(pub &'a str, pub &'a Path);

impl<'t> File<'t> {
    pub fn top(self) -> Result<DeTable<'t>> {
        // A server passes this on to its users, so it quotes no line that may be of another section.
        let broken = |error: Error| {
            anyhow!(
                "line {}: {}. {SYNTAX}",
                line_at(&error.span().unwrap_or_default(), self.0),
                error.message()
            )
            .context(BadTariff(self.1.display().to_string()))
        };
        Ok(DeTable::parse(self.0).map_err(broken)?.into_inner())
    }

    pub fn fault(self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        let line = line_at(&span, self.0);
        anyhow!("line {line}, `{}`: {cause}", self.0.lines().nth(line - 1).unwrap_or_default().trim())
            .context(BadTariff(self.1.display().to_string()))
    }

    /// Ignoring a key could change what people pay. So only one that may be of a newer version is let pass.
    pub fn table<'a>(self, item: Item<'a>, known: &[&str], is_rate: bool) -> Result<&'a DeTable<'a>> {
        let table = item.get_ref().as_table().ok_or_else(|| self.fault(item.span(), "expected a section"))?;
        for key in table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())) {
            let name = key.get_ref();
            let meant = nearest(name, known.iter().copied()).filter(|nearest| is_near(name, nearest));
            let cure = meant.map_or(format!("this section takes {}", known.join(", ")), |meant| {
                format!("the nearest known key is `{meant}`")
            });
            let fault = self.fault(key.span(), format_args!("`{name}` is unknown; {cure}"));
            ensure!(!is_rate && meant.is_none() && !Resource::KEYS.contains(&name.as_ref()), fault);
            warn_once(format!("ignoring a key in {}: {}", self.1.display(), fault.root_cause()));
        }
        Ok(table)
    }

    pub fn text(self, item: Item) -> Result<Text> {
        let text = item.get_ref().as_str().map(str::trim).filter(|text| !text.is_empty());
        text.map(Text::from).ok_or_else(|| self.fault(item.span(), "expected a name in quotes"))
    }

    pub fn decimal<T>(self, item: Item, parse: fn(&str) -> Result<T, BadDecimal>) -> Result<T> {
        let typed = match item.get_ref() {
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Float(number) => number.as_str(),
            other => other.as_str().unwrap_or_default(),
        };
        parse(typed).map_err(|cause| self.fault(item.span(), cause))
    }

    /// A date, or a date and time, with quotes or without.
    pub fn moment(self, item: Item, zone: &TimeZone) -> Result<Timestamp> {
        let typed = item.get_ref().as_str().unwrap_or(&self.0[item.span()]).trim();
        let on_the_wall = || zone.to_timestamp(typed.parse::<DateTime>().ok()?).ok();
        let moment = typed.parse::<jiff::Timestamp>().ok().or_else(on_the_wall);
        let moment = moment.ok_or_else(|| self.fault(item.span(), "expected a date such as 2026-01-01"))?;
        Ok(Timestamp(moment.as_second()))
    }

    pub fn list<'a>(self, item: Item<'a>) -> Result<Vec<Item<'a>>> {
        let items =
            item.get_ref().as_array().ok_or_else(|| self.fault(item.span(), "expected a list in [ ]"))?;
        Ok(items.iter().collect())
    }
}

/// A command reads the file several times.
pub(super) fn warn_once(warning: String) {
    static WARNED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    if WARNED.lock().is_ok_and(|mut warned| warned.insert(warning.clone())) {
        warn(warning);
    }
}
