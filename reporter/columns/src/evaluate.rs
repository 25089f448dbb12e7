//! Evaluates a condition for many rows at once. Unknown is NaN: it fails every comparison, and so does its negation.

use anyhow::{Result, bail, ensure};
use sledger_model::{
    condition::{Arithmetic, Condition, DEEPEST, MOST_STEPS, Step},
    table::Kind,
};
use wildmatch::WildMatch;

use crate::{
    catalog::ColumnId,
    cells::{Cells, UNKNOWN},
    chunk::Chunk,
};

enum Operand<'a> {
    /// One for each row. A truth is 0 or 1.
    Numbers(Vec<f64>),
    Number(f64),
    Texts(&'a Cells),
    Text(&'a str),
}

/// For each of the rows, 1 if the condition holds.
pub fn evaluate(condition: &Condition, chunk: &Chunk, rows: &[u32]) -> Result<Vec<f64>> {
    use Operand::*;
    const MALFORMED: &str = "the condition is malformed";
    ensure!(condition.steps.len() <= 2 * MOST_STEPS, MALFORMED);
    let truth = |holds: bool| f64::from(u8::from(holds));
    let mut stack = Vec::new();
    for step in &condition.steps {
        let mut pop = || stack.pop().ok_or_else(|| anyhow::anyhow!(MALFORMED));
        let result = match step {
            Step::Field(name) => field(ColumnId::named(name)?, chunk, rows)?,
            Step::Number(number) => Number(*number),
            Step::Text(text) => Text(text),
            Step::Calculate(Arithmetic::Add) => pairwise([pop()?, pop()?], |a, b| a + b)?,
            Step::Calculate(Arithmetic::Subtract) => pairwise([pop()?, pop()?], |a, b| a - b)?,
            Step::Calculate(Arithmetic::Multiply) => pairwise([pop()?, pop()?], |a, b| a * b)?,
            Step::Calculate(Arithmetic::Divide) => {
                pairwise([pop()?, pop()?], |a, b| if b == 0.0 { f64::NAN } else { a / b })?
            }
            Step::Compare(comparison) => {
                let [less, equal, greater] = comparison.outcomes();
                let of_texts =
                    |a: &str, b: &str| truth(comparison.outcomes()[(a.cmp(b) as isize + 1) as usize]);
                match [pop()?, pop()?] {
                    [Text(b), Text(a)] => Number(of_texts(a, b)),
                    [Text(b), Texts(a)] => by_text(a, rows, |a| of_texts(a, b)),
                    [Texts(b), Text(a)] => by_text(b, rows, |b| of_texts(a, b)),
                    [Texts(b), Texts(a)] => {
                        let of_row = |row: &u32| {
                            a.text(*row).zip(b.text(*row)).map_or(f64::NAN, |(a, b)| of_texts(a, b))
                        };
                        Numbers(rows.iter().map(of_row).collect())
                    }
                    numbers => pairwise(numbers, |a, b| match a.is_nan() | b.is_nan() {
                        true => f64::NAN,
                        false => truth((less & (a < b)) | (equal & (a == b)) | (greater & (a > b))),
                    })?,
                }
            }
            Step::Matches(pattern) => match (pop()?, WildMatch::new(pattern)) {
                (Texts(cells), pattern) => by_text(cells, rows, |text| truth(pattern.matches(text))),
                (Text(text), pattern) => Number(truth(pattern.matches(text))),
                _ => bail!(MALFORMED),
            },
            Step::IsKnown => match pop()? {
                Texts(cells) => Numbers(rows.iter().map(|row| truth(cells.number(*row).is_some())).collect()),
                Text(_) => Number(1.0),
                numbers => pairwise([Number(0.0), numbers], |a, _| truth(!a.is_nan()))?,
            },
            Step::Not => pairwise([pop()?, Number(1.0)], |one, truth| one - truth)?,
            Step::And => {
                pairwise([pop()?, pop()?], |a, b| if (a == 0.0) | (b == 0.0) { 0.0 } else { a * b })?
            }
            Step::Or => pairwise([pop()?, pop()?], |a, b| if (a == 1.0) | (b == 1.0) { 1.0 } else { a + b })?,
        };
        stack.push(result);
        // Each level of brackets keeps a few operands waiting, and each of those has a figure for every row.
        ensure!(stack.len() <= 8 * DEEPEST, MALFORMED);
    }
    match (stack.pop(), stack.is_empty()) {
        (Some(Numbers(truths)), true) => Ok(truths),
        (Some(Number(truth)), true) => Ok(vec![truth; rows.len()]),
        _ => bail!(MALFORMED),
    }
}

/// In the unit in which it is printed.
fn field<'a>(column: ColumnId, chunk: &'a Chunk, rows: &[u32]) -> Result<Operand<'a>> {
    fn each(cells: &Cells, rows: &[u32], figure: impl Fn(i64) -> f64) -> Operand<'static> {
        let numbers = rows.iter().map(|row| cells.numbers[*row as usize]);
        Operand::Numbers(
            numbers.map(|number| if number == UNKNOWN { f64::NAN } else { figure(number) }).collect(),
        )
    }
    let cells = chunk.cells(column)?;
    Ok(match column.kind() {
        Kind::Text => Operand::Texts(cells),
        Kind::Fraction | Kind::Hours => each(cells, rows, |bits| f64::from_bits(bits.cast_unsigned())),
        Kind::Millionths => each(cells, rows, |millionths| millionths as f64 / 1e6),
        Kind::Millis | Kind::Permille => each(cells, rows, |thousandths| thousandths as f64 / 1000.0),
        Kind::Flag | Kind::Count | Kind::Joules | Kind::Bytes | Kind::Seconds | Kind::Time => {
            each(cells, rows, |whole| whole as f64)
        }
    })
}

/// The operands are as they come off the stack: the right one first.
fn pairwise(operands: [Operand; 2], result: impl Fn(f64, f64) -> f64) -> Result<Operand<'static>> {
    use Operand::{Number, Numbers};
    Ok(match operands {
        [Number(b), Number(a)] => Number(result(a, b)),
        [Number(b), Numbers(a)] => Numbers(a.into_iter().map(|a| result(a, b)).collect()),
        [Numbers(b), Number(a)] => Numbers(b.into_iter().map(|b| result(a, b)).collect()),
        [Numbers(b), Numbers(a)] => Numbers(a.into_iter().zip(b).map(|(a, b)| result(a, b)).collect()),
        _ => bail!("the condition calculates with a text"),
    })
}

/// Looks at each distinct text once.
fn by_text(cells: &Cells, rows: &[u32], result: impl Fn(&str) -> f64) -> Operand<'static> {
    let results: Vec<f64> = cells.texts.iter().map(result).collect();
    let of_row = |row: &u32| results.get(cells.numbers[*row as usize] as usize).copied().unwrap_or(f64::NAN);
    Operand::Numbers(rows.iter().map(of_row).collect())
}
