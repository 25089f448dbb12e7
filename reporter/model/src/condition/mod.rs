//! A condition on a run's fields, as `--where` gives it. It is kept in postfix order, so nothing that
//! sends, reads or evaluates it needs recursion.

mod parse;
mod tokens;
mod types;

use minicbor::{Decode, Encode};
use sledger_record::Text;

/// In characters, and in brackets or signs within each other.
pub const LONGEST: usize = 2000;
pub const DEEPEST: usize = 32;
pub const MOST_STEPS: usize = 1000;

#[derive(Clone, Debug, PartialEq, Encode, Decode)]
pub struct Condition {
    /// As it was typed; empty for one that a report adds.
    #[n(0)]
    pub text: String,
    #[n(1)]
    pub steps: Vec<Step>,
}

/// Each takes its operands from a stack, and leaves its result there.
#[derive(Clone, Debug, PartialEq, Encode, Decode)]
#[cbor(flat)]
pub enum Step {
    #[n(0)]
    Field(#[n(0)] Text),
    /// In the field's base unit.
    #[n(1)]
    Number(#[n(0)] f64),
    #[n(2)]
    Text(#[n(0)] Text),
    #[n(3)]
    Calculate(#[n(0)] Arithmetic),
    #[n(4)]
    Compare(#[n(0)] Comparison),
    /// With a pattern of `*` and `?`.
    #[n(5)]
    Matches(#[n(0)] Text),
    #[n(6)]
    IsKnown,
    #[n(7)]
    Not,
    #[n(8)]
    And,
    #[n(9)]
    Or,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Arithmetic {
    #[n(0)]
    Add,
    #[n(1)]
    Subtract,
    #[n(2)]
    Multiply,
    #[n(3)]
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Encode, Decode)]
#[cbor(index_only)]
pub enum Comparison {
    #[n(0)]
    Less,
    #[n(1)]
    AtMost,
    #[n(2)]
    Equal,
    #[n(3)]
    Unequal,
    #[n(4)]
    AtLeast,
    #[n(5)]
    Greater,
}

impl Comparison {
    /// Whether it holds when the left side is less, equal and greater.
    pub fn outcomes(self) -> [bool; 3] {
        match self {
            Self::Less => [true, false, false],
            Self::AtMost => [true, true, false],
            Self::Equal => [false, true, false],
            Self::Unequal => [true, false, true],
            Self::AtLeast => [false, true, true],
            Self::Greater => [false, false, true],
        }
    }
}

/// What is wrong with a condition, and at which of its bytes.
#[derive(Debug)]
struct Mistake(std::ops::Range<usize>, String);

impl Condition {
    pub fn is_known(field: &str) -> Self {
        Self { text: String::new(), steps: vec![Step::Field(field.into()), Step::IsKnown] }
    }

    pub fn compare(field: &str, comparison: Comparison, number: f64) -> Self {
        let steps = vec![Step::Field(field.into()), Step::Number(number), Step::Compare(comparison)];
        Self { text: String::new(), steps }
    }

    /// The steps of each part that must hold: those of `a`, `b` and `c` in `a and b and c`.
    pub fn conjuncts(&self) -> Vec<&[Step]> {
        let (mut parts, mut rest) = (Vec::new(), &self.steps[..]);
        while let Some((Step::And, operands)) = rest.split_last().filter(|_| parts.len() < MOST_STEPS) {
            let mut missing = 1;
            let completes = |step: &Step| {
                missing += match step {
                    Step::Field(_) | Step::Number(_) | Step::Text(_) => -1,
                    Step::Matches(_) | Step::IsKnown | Step::Not => 0,
                    Step::Calculate(_) | Step::Compare(_) | Step::And | Step::Or => 1,
                };
                missing == 0
            };
            let Some(last) = operands.iter().rposition(completes) else { break };
            parts.push(&operands[last..]);
            rest = &operands[..last];
        }
        [rest].into_iter().chain(parts.into_iter().rev()).collect()
    }

    pub fn fields(&self) -> impl Iterator<Item = &Text> {
        self.steps.iter().filter_map(|step| if let Step::Field(name) = step { Some(name) } else { None })
    }
}
