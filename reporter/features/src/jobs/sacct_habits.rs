//! The options of sacct's that `jobs` takes beside its own.

use std::ffi::{OsStr, OsString};

use clap::{
    ValueEnum,
    builder::{NonEmptyStringValueParser, PossibleValue, TypedValueParser},
};
use sledger_draw::Format;

use super::parsable::Bars;

#[derive(clap::Args)]
#[command(next_help_heading = "As in sacct")]
pub struct SacctArgs {
    /// Separate the fields with |. Those named as in sacct are printed as in sacct
    #[arg(short = 'P', long, overrides_with = "parsable")]
    parsable2: bool,
    /// Like -P, with a | at the end too
    #[arg(short = 'p', long)]
    parsable: bool,
    /// Leave out the header; also -n without a number
    #[arg(long, overrides_with = "noheader")]
    pub noheader: bool,
    /// Changes nothing: steps never have rows here
    #[arg(short = 'X', long)]
    allocations: bool,
    /// Changes nothing: each run of a requeued job always has a row
    #[arg(short = 'D', long)]
    duplicates: bool,
}

impl SacctArgs {
    pub fn bars(&self) -> Option<Bars> {
        self.parsable2.then_some(Bars::Between).or(self.parsable.then_some(Bars::AfterEach))
    }
}

/// Takes any text, and offers our formats to the help and to shells.
#[derive(Clone)]
pub struct FormatOrFields;

impl TypedValueParser for FormatOrFields {
    type Value = String;

    fn parse_ref(
        &self,
        command: &clap::Command,
        arg: Option<&clap::Arg>,
        value: &OsStr,
    ) -> Result<String, clap::Error> {
        NonEmptyStringValueParser::new().parse_ref(command, arg, value)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(Format::value_variants().iter().filter_map(Format::to_possible_value)))
    }
}

/// The short options of `jobs` that take no value, and so may stand before an `n` in one word.
const FLAGS: [char; 5] = ['P', 'p', 'X', 'D', 'a'];

/// `-n` with a number is our limit. Without one, as in `-nP` or `-Xn`, it becomes `--noheader`.
pub fn spell_out_noheader(words: &[OsString]) -> Vec<OsString> {
    let text = |place: Option<usize>| words.get(place?)?.to_str();
    let without_n = |place: usize| {
        // These take values that start with a minus, such as `--sort -name`.
        let is_value = matches!(text(place.checked_sub(1)), Some("--sort" | "--where"));
        let (before, after) = text(Some(place)).filter(|_| !is_value)?.strip_prefix('-')?.split_once('n')?;
        let has_number = match after {
            "" => text(Some(place + 1)).is_some_and(|next| !next.starts_with('-')),
            _ => !after.starts_with(char::is_alphabetic),
        };
        (before.chars().all(|flag| FLAGS.contains(&flag)) && !has_number).then(|| format!("-{before}{after}"))
    };
    let spelt = |place| match without_n(place) {
        None => vec![words[place].clone()],
        Some(rest) if rest == "-" => vec!["--noheader".into()],
        Some(rest) => vec!["--noheader".into(), rest.into()],
    };
    (0..words.len()).flat_map(spelt).collect()
}
