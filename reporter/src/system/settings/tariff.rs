//! Reads `[billing]`, `[energy]` and `timezone`. Only what shows a cost needs them, so a bad rate stops nothing else.
//!
//! serde would turn `0.01` into a binary fraction, so this takes the numbers as they were typed.

use std::{fmt::Display, fs, io::ErrorKind, ops::Range};

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{civil::DateTime, tz::TimeZone};
use sledger_record::{Text, Timestamp};
use toml::{
    Spanned,
    de::{DeTable, DeValue, Error},
};

use super::{
    Settings,
    unknown::{is_near, line_at, nearest},
};
use crate::{
    model::{
        accounts::Tree,
        books::tariff::{Power, Rate, Resource, Tariff},
        clock::Clock,
        money::{BadDecimal, Price},
    },
    system::diagnostics::warn,
};

const MOST_RATES: usize = 1000;

/// As the file has it at this moment.
pub fn tariff() -> Result<Tariff> {
    read(|file| file.tariff())
}

pub(super) fn read<T: Default>(part: impl FnOnce(File) -> Result<T>) -> Result<T> {
    let path = Settings::path();
    let text = match fs::read_to_string(&path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(T::default()),
        Err(error) if error.kind() == ErrorKind::PermissionDenied => {
            warn(format_args!("nothing is priced: cannot read {}: {error}", path.display()));
            return Ok(T::default());
        }
        text => text.map_err(anyhow::Error::from),
    };
    text.and_then(|text| part(File(&text))).with_context(|| BadTariff(path.display().to_string()))
}

#[derive(Debug, thiserror::Error)]
#[error("nothing is priced until {0} is corrected")]
pub struct BadTariff(String);

pub(super) type Item<'a> = &'a Spanned<DeValue<'a>>;

#[derive(Clone, Copy)]
pub(super) struct File<'a>(&'a str);

impl<'t> File<'t> {
    pub(super) fn top(self) -> Result<DeTable<'t>> {
        // A server passes this on to its users, so it quotes no line that may be of another section.
        let broken = |error: Error| {
            anyhow!("line {}: {}", line_at(&error.span().unwrap_or_default(), self.0), error.message())
        };
        Ok(DeTable::parse(self.0).map_err(broken)?.into_inner())
    }

    fn tariff(self) -> Result<Tariff> {
        let top = self.top()?;
        // Costs that cannot be rolled up are not given out either.
        let tree = Tree::new(&self.accounts(&top)?, &[])?;
        let (none, section) = (DeTable::new(), |name| top.get(name));
        let billing = section("billing")
            .map(|item| self.table(item, &["currency", "issuer", "timezone", "rates"], false));
        let billing = billing.transpose()?.unwrap_or(&none);
        let zone = self.zone(&top)?;
        let rates = billing.get("rates").map(|list| self.rates(list, &zone)).transpose()?.unwrap_or_default();
        let text = |key| billing.get(key).map(|item| self.text(item)).transpose();
        Ok(Tariff {
            currency: text("currency")?,
            issuer: text("issuer")?,
            zone_name: zone.iana_name().map(Text::from),
            clock: if rates.is_empty() { Clock::default() } else { Clock::of(&zone) },
            power: section("energy").map(|item| self.power(item)).transpose()?.unwrap_or_default(),
            rates,
            moves: tree.moves_by_account(),
        })
    }

    pub(super) fn fault(self, span: Range<usize>, cause: impl Display) -> anyhow::Error {
        let line = line_at(&span, self.0);
        anyhow!("line {line}, `{}`: {cause}", self.0.lines().nth(line - 1).unwrap_or_default().trim())
    }

    /// Ignoring a key could change what people pay. So only one that may be of a newer version is let pass.
    pub(super) fn table<'a>(self, item: Item<'a>, known: &[&str], is_rate: bool) -> Result<&'a DeTable<'a>> {
        let table = item.get_ref().as_table().ok_or_else(|| self.fault(item.span(), "expected a section"))?;
        for key in table.keys().filter(|key| !known.contains(&key.get_ref().as_ref())) {
            let name = key.get_ref();
            let meant = nearest(name, known.iter().copied()).filter(|nearest| is_near(name, nearest));
            let cure = meant.map_or(format!("this section takes {}", known.join(", ")), |meant| {
                format!("the nearest known key is `{meant}`")
            });
            let fault = self.fault(key.span(), format_args!("`{name}` is unknown; {cure}"));
            ensure!(!is_rate && meant.is_none() && !Resource::KEYS.contains(&name.as_ref()), fault);
            warn(format_args!("ignoring a key in {}: {fault}", Settings::path().display()));
        }
        Ok(table)
    }

    pub(super) fn text(self, item: Item) -> Result<Text> {
        let text = item.get_ref().as_str().map(str::trim).filter(|text| !text.is_empty());
        text.map(Text::from).ok_or_else(|| self.fault(item.span(), "expected a name in quotes"))
    }

    pub(super) fn decimal<T>(self, item: Item, parse: fn(&str) -> Result<T, BadDecimal>) -> Result<T> {
        let typed = match item.get_ref() {
            DeValue::Integer(number) if number.radix() == 10 => number.as_str(),
            DeValue::Float(number) => number.as_str(),
            other => other.as_str().unwrap_or_default(),
        };
        parse(typed).map_err(|cause| self.fault(item.span(), cause))
    }

    pub(super) fn zone(self, top: &DeTable) -> Result<TimeZone> {
        let items = [top.get("timezone"), top.get("billing").and_then(|it| it.get_ref().get("timezone"))];
        let mut zones = Vec::new();
        for item in items.into_iter().flatten() {
            let unknown = |_| self.fault(item.span(), "expected a time zone such as \"Europe/Berlin\"");
            zones.push(TimeZone::get(&self.text(item)?).map_err(unknown)?);
            ensure!(
                zones[0] == zones[zones.len() - 1],
                self.fault(item.span(), "an earlier line names another")
            );
        }
        Ok(zones.pop().unwrap_or_else(TimeZone::system))
    }

    fn rates(self, list: Item, zone: &TimeZone) -> Result<Vec<Rate>> {
        let items = list.get_ref().as_array();
        let items =
            items.ok_or_else(|| self.fault(list.span(), "each rate is a section [[billing.rates]]"))?;
        if let Some(extra) = items.get(MOST_RATES) {
            return Err(self.fault(extra.span(), format_args!("there may be {MOST_RATES} rates at most")));
        }
        let rates = items.iter().map(|item| self.rate(item, zone)).collect::<Result<Vec<_>>>()?;
        for (place, rate) in rates.iter().enumerate() {
            if let Some(other) = rates[..place].iter().position(|other| other.ties_with(rate, &rates)) {
                let line = line_at(&items[other].span(), self.0);
                return Err(self.fault(
                    items[place].span(),
                    format_args!(
                        "this rate and that of line {line} are ambiguous: both can match a job, from the same time \
                         and with as many conditions. Change one, or add a rate with the conditions of both"
                    ),
                ));
            }
        }
        Ok(rates)
    }

    fn rate(self, item: Item, zone: &TimeZone) -> Result<Rate> {
        let table = self.table(item, &[&["from"][..], &Rate::CONDITIONS, &Resource::KEYS].concat(), true)?;
        let lacks = |what: String| self.fault(item.span(), format_args!("this rate needs {what}"));
        let from = table.get("from").ok_or_else(|| lacks("a date, such as from = 2026-01-01".into()))?;
        let mut rate =
            Rate { from: self.moment(from, zone)?, conditions: Default::default(), prices: [None; 4] };
        for (condition, key) in rate.conditions.iter_mut().zip(Rate::CONDITIONS) {
            let Some(item) = table.get(key) else { continue };
            let name = condition.insert(self.text(item)?);
            ensure!(
                !name.contains([',', '*']),
                self.fault(item.span(), format_args!("a rate is for one {key}"))
            );
        }
        for (price, key) in rate.prices.iter_mut().zip(Resource::KEYS) {
            *price = table.get(key).map(|item| self.decimal(item, Price::parse)).transpose()?;
        }
        ensure!(rate.prices != [None; 4], lacks(format!("one of {}", Resource::KEYS.join(", "))));
        Ok(rate)
    }

    /// A date, or a date and time, with quotes or without.
    pub(super) fn moment(self, item: Item, zone: &TimeZone) -> Result<Timestamp> {
        let typed = item.get_ref().as_str().unwrap_or(&self.0[item.span()]).trim();
        let on_the_wall = || zone.to_timestamp(typed.parse::<DateTime>().ok()?).ok();
        let moment = typed.parse::<jiff::Timestamp>().ok().or_else(on_the_wall);
        let moment = moment.ok_or_else(|| self.fault(item.span(), "expected a date such as 2026-01-01"))?;
        Ok(Timestamp(moment.as_second()))
    }

    fn power(self, item: Item) -> Result<Power> {
        let known = ["cpu_watts", "gpu_watts", "pue", "grams_per_kwh", "exclusive_partitions", "node_cpus"];
        let table = self.table(item, &known, false)?;
        let at_least = |key, least: u64| {
            let Some(item) = table.get(key) else { return Ok(None) };
            let number = self.decimal(item, Price::parse)?.0;
            ensure!(
                number >= least * Price::ONE,
                self.fault(item.span(), format_args!("it is below {least}"))
            );
            Ok(Some(number as f64 / Price::ONE as f64))
        };
        let names = |item: Item| match item.get_ref().as_array() {
            Some(items) => items.iter().map(|item| self.text(item)).collect(),
            None => self.text(item).map(|only| vec![only]),
        };
        Ok(Power {
            cpu_watts: at_least("cpu_watts", 0)?,
            gpu_watts: at_least("gpu_watts", 0)?,
            pue: at_least("pue", 1)?,
            grams_per_kwh: at_least("grams_per_kwh", 0)?,
            exclusive_partitions: table
                .get("exclusive_partitions")
                .map(names)
                .transpose()?
                .unwrap_or_default(),
            node_cpus: at_least("node_cpus", 1)?.map(|cpus| cpus.ceil() as u32),
        })
    }
}
