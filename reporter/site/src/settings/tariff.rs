//! Reads `[billing]`, `[energy]` and `timezone`. Only what shows a cost needs them, so a bad rate stops nothing else.

use anyhow::{Result, ensure};
use jiff::tz::TimeZone;
use sledger_model::{
    accounts::Tree,
    books::{
        rates::{Conditions, Discount, Rate},
        tariff::{Power, Resource, Tariff},
    },
    clock::Clock,
    money::{Price, Share},
};
use sledger_record::{State, Text, Timestamp};
use toml::de::DeTable;

use super::{
    BILLING_SECTIONS,
    accounts::declared,
    file::{File, Item, LastRead, Sections, read},
    unknown::{is_near, line_at},
};

/// Of rates, and of discounts.
const MOST: usize = 1000;

/// As the files have it at this moment.
pub fn tariff() -> Result<Tariff> {
    static LAST: LastRead<Tariff> = LastRead::new();
    read(&LAST, &[], |sections| sections.tariff())
}

impl Sections<'_> {
    pub(super) fn tariff(&self) -> Result<Tariff> {
        self.0.iter().try_for_each(|(file, top)| file.refuse_misspelt_sections(top))?;
        let (file, top) = &self.0[1];
        if let Some(key) = top
            .keys()
            .find(|key| key.get_ref() != "timezone" && !BILLING_SECTIONS.contains(&key.get_ref().as_ref()))
        {
            return Err(
                file.fault(key.span(), "this file takes only `timezone`, [billing], [accounts] and [energy]")
            );
        }
        // Costs that cannot be rolled up are not given out either.
        let (tree, zone) = (Tree::new(&declared(self)?, &[])?, self.zone()?);
        let mut tariff = self
            .get("billing")?
            .map(|(file, item)| file.billing(item, &zone))
            .transpose()?
            .unwrap_or_default();
        tariff.power =
            self.get("energy")?.map(|(file, item)| file.power(item)).transpose()?.unwrap_or_default();
        tariff.zone_name = zone.iana_name().map(Text::from);
        tariff.clock = if tariff.has_rates() { Clock::of(&zone) } else { Clock::default() };
        tariff.set_tree(&tree);
        Ok(tariff)
    }
}

impl File<'_> {
    fn billing(self, item: Item, zone: &TimeZone) -> Result<Tariff> {
        let table =
            self.table(item, &["currency", "issuer", "timezone", "rates", "discounts", "waive"], false)?;
        let text = |key| table.get(key).map(|item| self.text(item)).transpose();
        let state = |item: Item| {
            let state = self.text(item)?.parse::<State>().ok().filter(|state| state.is_finished());
            state.ok_or_else(|| {
                self.fault(item.span(), "expected states in which jobs end, such as \"NODE_FAIL\"")
            })
        };
        let waived = table.get("waive").map(|list| self.list(list)).transpose()?.unwrap_or_default();
        Ok(Tariff {
            currency: text("currency")?,
            issuer: text("issuer")?,
            rates: self.rates(&self.repeated(table, "rate")?, zone)?,
            discounts: self.discounts(&self.repeated(table, "discount")?, zone)?,
            waived: waived.into_iter().map(state).collect::<Result<_>>()?,
            ..Tariff::default()
        })
    }

    /// Other commands only warn of an unknown key, but here it would change what people pay.
    fn refuse_misspelt_sections(self, top: &DeTable) -> Result<()> {
        for key in top.keys() {
            let name = key.get_ref();
            let meant = ["billing", "energy", "timezone", "accounts", "billing.rates", "billing.discounts"]
                .into_iter()
                .find(|known| known.rsplit('.').next().is_some_and(|last| is_near(name, last)));
            if let Some(meant) = meant.filter(|meant| meant != name) {
                let cause = format!("`{name}` is unknown; the nearest known key is `{meant}`");
                return Err(self.fault(key.span(), cause));
            }
        }
        Ok(())
    }

    fn repeated<'a>(self, billing: &'a DeTable<'a>, what: &str) -> Result<Vec<Item<'a>>> {
        let Some(list) = billing.get(format!("{what}s").as_str()) else { return Ok(Vec::new()) };
        let no_list =
            || self.fault(list.span(), format_args!("each {what} is a section [[billing.{what}s]]"));
        let items = list.get_ref().as_array().ok_or_else(no_list)?;
        match items.get(MOST) {
            Some(extra) => Err(self.fault(extra.span(), format_args!("there may be {MOST} {what}s at most"))),
            None => Ok(items.iter().collect()),
        }
    }

    fn rates(self, items: &[Item], zone: &TimeZone) -> Result<Vec<Rate>> {
        let rates = items.iter().map(|item| self.rate(item, zone)).collect::<Result<Vec<_>>>()?;
        for (place, rate) in rates.iter().enumerate() {
            for (other, item) in rates[..place].iter().zip(items) {
                let Some(both) = other.tie_with(rate, &rates) else { continue };
                let cure = match both.are_those_of(&rate.conditions) {
                    true => "both are for the same jobs, from the same time. Change one".into(),
                    false => format!(
                        "both match the jobs of {}. Add a rate with all those conditions, or write one of the two as \
                         [[billing.discounts]]",
                        both.in_words()
                    ),
                };
                let line = line_at(&item.span(), self.0);
                let cause = format!("this rate and that of line {line} are ambiguous: {cure}");
                return Err(self.fault(items[place].span(), cause));
            }
        }
        Ok(rates)
    }

    fn rate(self, item: Item, zone: &TimeZone) -> Result<Rate> {
        let (table, from, conditions) = self.dated(item, ("rate", &Resource::KEYS), zone)?;
        let mut prices = [None; 4];
        for (price, key) in prices.iter_mut().zip(Resource::KEYS) {
            *price = table.get(key).map(|item| self.decimal(item, Price::parse)).transpose()?;
        }
        let lacks = format!("this rate needs one of {}", Resource::KEYS.join(", "));
        ensure!(prices != [None; 4], self.fault(item.span(), lacks));
        Ok(Rate { from, conditions, prices })
    }

    fn discounts(self, items: &[Item], zone: &TimeZone) -> Result<Vec<Discount>> {
        let mut discounts = Vec::<Discount>::new();
        for item in items {
            let (table, from, conditions) = self.dated(item, ("discount", &["percent"]), zone)?;
            let percent = table
                .get("percent")
                .ok_or_else(|| self.fault(item.span(), "this discount needs `percent`"))?;
            if let Some(other) =
                discounts.iter().position(|it| it.from == from && it.conditions.are_those_of(&conditions))
            {
                let line = line_at(&items[other].span(), self.0);
                let cause = format!(
                    "this discount and that of line {line} are for the same jobs, from the same time"
                );
                return Err(self.fault(item.span(), cause));
            }
            discounts.push(Discount {
                from,
                conditions,
                left: self.decimal(percent, Share::parse_percent_off)?,
            });
        }
        Ok(discounts)
    }

    /// What rates and discounts have in common.
    fn dated<'a>(
        self,
        item: Item<'a>,
        (what, own_keys): (&str, &[&str]),
        zone: &TimeZone,
    ) -> Result<(&'a DeTable<'a>, Timestamp, Conditions)> {
        let table = self.table(item, &[&["from"][..], &Conditions::KEYS, own_keys].concat(), true)?;
        let undated =
            || self.fault(item.span(), format_args!("this {what} needs a date, such as from = 2026-01-01"));
        let (from, mut conditions) =
            (self.moment(table.get("from").ok_or_else(undated)?, zone)?, Conditions::default());
        for (condition, key) in conditions.0.iter_mut().zip(Conditions::KEYS) {
            let Some(item) = table.get(key) else { continue };
            let name = condition.insert(self.text(item)?);
            ensure!(
                !name.contains([',', '*']),
                self.fault(item.span(), format_args!("a {what} is for one {key}"))
            );
        }
        ensure!(
            conditions.account().and(conditions.under()).is_none(),
            self.fault(item.span(), format_args!("a {what} has `account` or `under`, and not both"))
        );
        Ok((table, from, conditions))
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
