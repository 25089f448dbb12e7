//! Reads a TOML file that may be meant for a newer version: keys that are not known are set aside.
//!
//! The types keep `deny_unknown_fields`, whose error says where the key is and which are known there.

use std::{borrow::Cow, ops::Range};

use anyhow::{Result, anyhow};
use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue, Deserializer, Error};

pub(super) const SYNTAX: &str = "TOML has numbers like 0.5 and 20000, dates like 2026-01-31, texts in quotes, and [[name]] for a section that repeats";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownKey {
    /// With its sections, as in `lab.hiden`.
    pub name: String,
    pub line: usize,
    /// Of the keys that its section may have.
    pub nearest: Option<String>,
}

/// The known word that differs least, in whatever case.
pub fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    known.into_iter().min_by_key(|known| slips_between(word, known))
}

/// Whether a slip of the fingers explains the difference.
pub fn is_near(word: &str, known: &str) -> bool {
    slips_between(word, known) <= 2
}

fn slips_between(word: &str, other: &str) -> usize {
    strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase())
}

/// If the text is no TOML, blank lines take the place of these sections and of those within them.
pub(super) fn without_broken<'t>(text: &'t str, sections: &[&str]) -> Cow<'t, str> {
    if DeTable::parse(text).is_ok() {
        return text.into();
    }
    let (mut is_inside, mut kept) = (false, String::new());
    for line in text.lines() {
        if let Some(header) = line.trim_start_matches(['\u{feff}', ' ', '\t']).strip_prefix('[') {
            let name = header.trim_start_matches(['[', ' ']);
            is_inside = sections
                .iter()
                .filter_map(|it| name.strip_prefix(it))
                .any(|rest| rest.starts_with([']', '.', ' ']));
        }
        kept.extend([if is_inside { "" } else { line }, "\n"]);
    }
    kept.into()
}

/// A mistake in the prices is left to those who read them.
pub fn read<T: DeserializeOwned>(text: &str) -> Result<(T, Vec<UnknownKey>)> {
    let text = &*without_broken(text, &super::BILLING_SECTIONS);
    let mut table =
        DeTable::parse(text).map_err(|error| anyhow!("{}. {SYNTAX}", on_one_line(&error, text)))?;
    let mut unknown = Vec::<UnknownKey>::new();
    loop {
        let error = match T::deserialize(Deserializer::from(table.clone())) {
            Ok(settings) => {
                unknown.sort_by_key(|key| key.line);
                return Ok((settings, unknown));
            }
            Err(error) => error,
        };
        let span = error.span().filter(|_| error.message().starts_with("unknown field"));
        let Some((name, span)) = span.and_then(|span| Some((remove(table.get_mut(), &span)?, span))) else {
            return Err(on_one_line(&error, text));
        };
        let nearest =
            nearest(name.rsplit('.').next().unwrap_or_default(), expected(&error)).map(str::to_owned);
        unknown.push(UnknownKey { name, line: line_at(&span, text), nearest });
    }
}

pub(super) fn line_at(span: &Range<usize>, text: &str) -> usize {
    text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1
}

/// The library draws the place over several lines, which a finding or a log entry has no room for.
fn on_one_line(error: &Error, text: &str) -> anyhow::Error {
    let cause = error.message().trim().replace("a sequence", "a list in [ ]");
    let Some(line) = error.span().map(|span| line_at(&span, text)) else { return anyhow!(cause) };
    anyhow!("line {line}, `{}`: {cause}", text.lines().nth(line - 1).unwrap_or_default().trim())
}

/// Whether the file may have this key outside any section.
pub fn is_top_level<T: DeserializeOwned>(key: &str) -> bool {
    toml::from_str::<T>("'' = 0").is_err_and(|error| expected(&error).any(|known| known == key))
}

fn expected(error: &Error) -> impl Iterator<Item = &str> {
    let list = error.message().rsplit_once(", expected").unwrap_or_default().1;
    list.split('`').skip(1).step_by(2)
}

/// Removes the key that stands at `span`, and gives its full name.
fn remove(table: &mut DeTable, span: &Range<usize>) -> Option<String> {
    if let Some(key) = table.keys().find(|key| key.span() == *span).cloned() {
        table.remove(&key);
        return Some(key.get_ref().to_string());
    }
    table
        .iter_mut()
        .find_map(|(key, value)| Some(format!("{}.{}", key.get_ref(), remove_below(value.get_mut(), span)?)))
}

fn remove_below(value: &mut DeValue, span: &Range<usize>) -> Option<String> {
    match value {
        DeValue::Table(table) => remove(table, span),
        DeValue::Array(items) => items.iter_mut().find_map(|item| remove_below(item.get_mut(), span)),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Nested {
        price: u32,
        rates: Vec<Nested>,
    }

    #[test]
    fn unknown_keys_are_set_aside_at_any_depth() {
        let text = "\u{feff}prize = 1\r\nprice = 2\n[[rates]]\nprice = 3\n[[rates]]\nrates = [{ rate.x = 1, price = 4 }]\n\
            [tariffs.old]\nprice = 'x'\n[tariffs.new]";
        let (read, unknown) = read::<Nested>(text).unwrap();
        assert_eq!((read.price, read.rates[0].price, read.rates[1].rates[0].price), (2, 3, 4));
        let named = unknown.iter().map(|key| (key.name.as_str(), key.line));
        assert_eq!(Vec::from_iter(named), [("prize", 1), ("rates.rates.rate", 6), ("tariffs", 7)]);
        assert_eq!([0, 1].map(|index| unknown[index].nearest.as_deref()), [Some("price"), Some("rates")]);
        assert!(is_top_level::<Nested>("rates") && !is_top_level::<Nested>("rate"));
    }

    #[test]
    fn a_known_key_with_a_wrong_value_is_still_an_error_with_its_line() {
        let error = read::<Nested>("new = 1\nprice = 'x'").unwrap_err().to_string();
        assert!(error.contains("line 2") && error.contains("expected u32"), "{error}");
    }
}
