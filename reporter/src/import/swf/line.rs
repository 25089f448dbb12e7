//! A job's line: 18 numbers, as converters write them or as a spreadsheet saves them.

use crate::model::swf::{FIELDS, Field, SwfJob};

pub fn job(line: &str) -> Result<SwfJob, String> {
    let job = whole_numbers(line.as_bytes()).map_or_else(|| any_numbers(line), Ok)?;
    let is_number = job[Field::Job].fract() == 0.0 && (0.0..=u32::MAX.into()).contains(&job[Field::Job]);
    if is_number { Ok(job) } else { Err(format!("{} is no job number", job[Field::Job])) }
}

/// Several times faster than `any_numbers`, and nearly every line has this form.
fn whole_numbers(mut rest: &[u8]) -> Option<SwfJob> {
    let mut job = SwfJob::default();
    for field in &mut job.0 {
        rest = rest.trim_ascii_start();
        let (sign, digits) = rest.strip_prefix(b"-").map_or((1, rest), |digits| (-1, digits));
        let (mut number, mut length) = (0_i64, 0);
        while let Some(digit @ b'0'..=b'9') = digits.get(length).filter(|_| length < 15) {
            (number, length) = (number * 10 + i64::from(digit - b'0'), length + 1);
        }
        rest = &digits[length..];
        if length == 0 || rest.first().is_some_and(|next| !next.is_ascii_whitespace()) {
            return None;
        }
        *field = (sign * number) as f64;
    }
    Some(job)
}

fn any_numbers(line: &str) -> Result<SwfJob, String> {
    // A spreadsheet puts its own separator in place of the spaces.
    let saved_with = [';', ','].into_iter().find(|separator| line.split(*separator).count() >= FIELDS);
    let words: Vec<&str> = match (line.split_whitespace().take(FIELDS).collect::<Vec<_>>(), saved_with) {
        (words, Some(separator)) if words.len() < FIELDS || words[0].ends_with(separator) => {
            line.split(separator).take(FIELDS).collect()
        }
        (words, _) => words,
    };
    if words.len() < FIELDS {
        return Err(format!("it has {} of the {FIELDS} fields", words.len()));
    }
    let mut job = SwfJob::default();
    for (index, (field, word)) in job.0.iter_mut().zip(words).enumerate() {
        let number = word.trim_matches([' ', '"']).parse::<f64>().ok().filter(|number| number.abs() < 1e15);
        *field =
            number.ok_or_else(|| format!("field {}, \"{word:.40}\", is no number below 1e15", index + 1))?;
    }
    Ok(job)
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;
    use crate::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn every_spelling_of_a_line_gives_its_numbers(
            numbers in vec(-1..99_999_999_i64, FIELDS - 1),
            separator in prop::sample::select(vec![" ", "\t", "   ", ",", ";", ", "]),
            suffix in prop::sample::select(vec!["", ".0"]),
            extra in prop::sample::select(vec!["", "{1,1}"]),
        ) {
            let numbers = [vec![7], numbers].concat();
            let words = numbers.iter().map(|number| format!("{number}{suffix}")).chain([extra.to_owned()]);
            let read = job(&words.collect::<Vec<_>>().join(separator)).unwrap();
            prop_assert_eq!(read.0.map(|number| number as i64).to_vec(), numbers);
        }

        #[test]
        fn the_quick_reading_agrees_with_the_general_one(line in "( ?-?[0-9]{1,16}(\\.5|x|-){0,1}? |[0-9] ){17,19}") {
            if let Some(quick) = whole_numbers(line.as_bytes()) {
                prop_assert_eq!(Ok(quick), any_numbers(&line));
            }
        }
    }
}
