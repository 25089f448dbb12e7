//! The part of Python's expressions that selects and sizes jobs. It can only compute.

mod parse;
mod tokens;
mod value;

pub use self::value::Value;
use self::value::{Arithmetic, Comparison, Function};

#[derive(Clone, Debug)]
pub struct Expression {
    source: String,
    root: Node,
}

#[derive(Clone, Debug)]
struct Node {
    /// The byte at which an error here is shown.
    at: usize,
    kind: Kind,
}

#[derive(Clone, Debug)]
enum Kind {
    Constant(Value),
    Variable(usize),
    List(Vec<Node>),
    Not(Box<Node>),
    /// With their operands in a row, long chains take no depth.
    And(Vec<Node>),
    Or(Vec<Node>),
    Arithmetic(Box<Node>, Vec<(usize, Arithmetic, Node)>),
    Comparison(Box<Node>, Vec<(usize, Comparison, Node)>),
    /// The value, the condition, and the value otherwise.
    Choice(Box<[Node; 3]>),
    Call(Function, Vec<Node>),
}

/// A place in the source, and what is wrong there.
type Fault = (usize, String);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct BadExpression(String);

impl Expression {
    pub fn parse(source: &str, variables: &[&str]) -> Result<Self, BadExpression> {
        let root = parse::parse(source, variables).map_err(|fault| pointing_at(source, fault))?;
        Ok(Self { source: source.to_owned(), root })
    }

    /// Takes a value for each variable.
    pub fn evaluate(&self, values: &[Value]) -> Result<Value, BadExpression> {
        self.root.evaluate(values).map_err(|fault| pointing_at(&self.source, fault))
    }
}

fn pointing_at(source: &str, (at, what): Fault) -> BadExpression {
    const SHOWN: usize = 50;
    let flat = |character: char| if character.is_whitespace() { ' ' } else { character };
    let skipped = source[..at].chars().count().saturating_sub(SHOWN);
    let before: String = source[..at].chars().skip(skipped).map(flat).collect();
    let after: String = source[at..].chars().take(SHOWN).map(flat).collect();
    let column = before.chars().count();
    BadExpression(format!(
        "{what}, at column {}:\n  {before}{after}\n  {:column$}^",
        skipped + column + 1,
        ""
    ))
}

impl Node {
    fn evaluate(&self, values: &[Value]) -> Result<Value, Fault> {
        let all =
            |nodes: &[Node]| nodes.iter().map(|node| node.evaluate(values)).collect::<Result<Vec<_>, _>>();
        Ok(match &self.kind {
            Kind::Constant(value) => value.clone(),
            Kind::Variable(index) => values[*index].clone(),
            Kind::List(items) => Value::List(all(items)?.into()),
            Kind::Not(operand) => (!operand.evaluate(values)?.is_true()).into(),
            Kind::And(operands) | Kind::Or(operands) => {
                let (decisive, mut value) = (matches!(self.kind, Kind::Or(_)), Value::Int(0));
                for operand in operands {
                    value = operand.evaluate(values)?;
                    if value.is_true() == decisive {
                        break;
                    }
                }
                value
            }
            Kind::Arithmetic(first, rest) => {
                rest.iter().try_fold(first.evaluate(values)?, |left, (at, operator, right)| {
                    operator.apply(&left, &right.evaluate(values)?).map_err(|what| (*at, what))
                })?
            }
            Kind::Comparison(first, rest) => {
                let mut left = first.evaluate(values)?;
                for (at, operator, right) in rest {
                    let right = right.evaluate(values)?;
                    if !operator.holds(&left, &right).map_err(|what| (*at, what))? {
                        return Ok(false.into());
                    }
                    left = right;
                }
                true.into()
            }
            Kind::Choice(parts) => {
                parts[if parts[1].evaluate(values)?.is_true() { 0 } else { 2 }].evaluate(values)?
            }
            Kind::Call(function, arguments) => {
                function.call(&all(arguments)?).map_err(|what| (self.at, what))?
            }
        })
    }
}

#[cfg(test)]
mod tests;
