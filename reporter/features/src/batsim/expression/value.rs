//! Python's values, operators and functions. A truth value is the number 0 or 1.

use std::{cmp::Ordering, sync::Arc};

use sledger_record::Text;

/// Up to here every whole number is also a float, so mixed arithmetic is exact.
const MAX_INT: i64 = 1 << 53;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Int(i64),
    Float(f64),
    Text(Text),
    /// A list, a tuple or a set: all are only for `in`, `min` and `max`.
    List(Arc<[Value]>),
}

type Computed<T = Value> = Result<T, String>;

impl From<bool> for Value {
    fn from(truth: bool) -> Self {
        Self::Int(truth.into())
    }
}

fn int(number: Option<i64>) -> Computed {
    let within = number.filter(|number| (-MAX_INT..=MAX_INT).contains(number));
    within.map(Value::Int).ok_or_else(|| "the number is beyond the limit of 2**53".into())
}

fn float(number: f64) -> Computed {
    match number {
        _ if number.is_nan() => Err("the result is not a real number".into()),
        _ if number.is_infinite() => Err("the number is beyond the limit of 1e308".into()),
        _ => Ok(Value::Float(number)),
    }
}

impl Value {
    pub fn parse_number(text: &str) -> Computed {
        let plain = text.trim().replace('_', "");
        let digits = plain.trim_start_matches(['-', '+']);
        if !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit()) {
            return int(plain.parse().ok());
        }
        float(plain.parse().map_err(|_| format!("{text:?} is not a number"))?)
    }

    pub fn is_true(&self) -> bool {
        match self {
            Self::Text(text) => !text.is_empty(),
            Self::List(items) => !items.is_empty(),
            _ => self.number() != Some(0.0),
        }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Int(number) => Some(number as f64),
            Self::Float(number) => Some(number),
            _ => None,
        }
    }

    fn operand(&self) -> Computed<f64> {
        self.number()
            .ok_or_else(|| "this takes numbers; user_id is a string, and int(user_id) its number".into())
    }

    fn order(&self, other: &Self) -> Computed<Ordering> {
        match (self, other) {
            (Self::Text(a), Self::Text(b)) => Ok(a.cmp(b)),
            _ => Ok(self.operand()?.partial_cmp(&other.operand()?).unwrap_or(Ordering::Equal)),
        }
    }

    fn equals(&self, other: &Self) -> Computed<bool> {
        match (self, other) {
            (Self::List(_), Self::List(_)) => Err("lists cannot be compared".into()),
            _ => Ok(self.number().zip(other.number()).map_or(self == other, |(a, b)| a == b)),
        }
    }

    fn contains(&self, part: &Self) -> Computed<bool> {
        match (self, part) {
            (Self::Text(text), Self::Text(part)) => Ok(text.contains(part.as_str())),
            (Self::List(items), _) => {
                items.iter().try_fold(false, |found, item| Ok(found || item.equals(part)?))
            }
            _ => Err("in takes a list, or two strings".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
    FloorDivide,
    Remainder,
    Power,
}

impl Arithmetic {
    pub const SUMS: [(&str, Self); 2] = [("+", Self::Add), ("-", Self::Subtract)];
    pub const PRODUCTS: [(&str, Self); 4] =
        [("*", Self::Multiply), ("/", Self::Divide), ("//", Self::FloorDivide), ("%", Self::Remainder)];

    pub fn apply(self, left: &Value, right: &Value) -> Computed {
        let (a, b) = (left.operand()?, right.operand()?);
        let divides = matches!(self, Self::Divide | Self::FloorDivide | Self::Remainder);
        if (divides && b == 0.0) || (self == Self::Power && a == 0.0 && b < 0.0) {
            return Err("division by zero".into());
        }
        match (self, left, right) {
            (Self::Add, Value::Int(a), Value::Int(b)) => int(a.checked_add(*b)),
            (Self::Subtract, Value::Int(a), Value::Int(b)) => int(a.checked_sub(*b)),
            (Self::Multiply, Value::Int(a), Value::Int(b)) => int(a.checked_mul(*b)),
            (Self::FloorDivide, Value::Int(a), Value::Int(b)) => {
                int((a * b.signum()).checked_div_euclid(b.abs()))
            }
            (Self::Remainder, Value::Int(_), Value::Int(_)) => int(Some(remainder(a, b) as i64)),
            // Only 0, 1 and -1 have such high powers, and for them it matters only whether it is even.
            (Self::Power, Value::Int(a), Value::Int(b @ 0..)) => {
                int(a.checked_pow(*b.min(&(64 + b % 2)) as u32))
            }
            (Self::Add, ..) => float(a + b),
            (Self::Subtract, ..) => float(a - b),
            (Self::Multiply, ..) => float(a * b),
            (Self::Divide, ..) => float(a / b),
            (Self::FloorDivide, ..) => {
                let quotient = (a - a % b) / b - f64::from(u8::from(remainder(a, b) != a % b));
                float(if quotient - quotient.floor() > 0.5 { quotient.ceil() } else { quotient.floor() })
            }
            (Self::Remainder, ..) => float(remainder(a, b)),
            (Self::Power, ..) => float(a.powf(b)),
        }
    }
}

/// It has the sign of the divisor.
fn remainder(a: f64, b: f64) -> f64 {
    let rest = a % b;
    if rest != 0.0 && (rest < 0.0) != (b < 0.0) { rest + b } else { rest }
}

#[derive(Clone, Copy, Debug)]
pub enum Comparison {
    Order(fn(Ordering) -> bool),
    /// Each with whether it must hold or fail.
    Equality(bool),
    Membership(bool),
}

impl Comparison {
    pub const ALL: [(&str, Self); 8] = [
        ("<", Self::Order(Ordering::is_lt)),
        ("<=", Self::Order(Ordering::is_le)),
        (">", Self::Order(Ordering::is_gt)),
        (">=", Self::Order(Ordering::is_ge)),
        ("==", Self::Equality(true)),
        ("!=", Self::Equality(false)),
        ("in", Self::Membership(true)),
        ("not in", Self::Membership(false)),
    ];

    pub fn holds(self, left: &Value, right: &Value) -> Computed<bool> {
        Ok(match self {
            Self::Order(is_right) => is_right(left.order(right)?),
            Self::Equality(wanted) => left.equals(right)? == wanted,
            Self::Membership(wanted) => right.contains(left)? == wanted,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Function {
    Min,
    Max,
    Int,
    Float,
    Abs,
    Round,
}

impl Function {
    pub const ALL: [(&str, Self); 6] = [
        ("min", Self::Min),
        ("max", Self::Max),
        ("int", Self::Int),
        ("float", Self::Float),
        ("abs", Self::Abs),
        ("round", Self::Round),
    ];

    pub fn call(self, arguments: &[Value]) -> Computed {
        match (self, arguments) {
            (Self::Min | Self::Max, [Value::List(items)]) => self.extreme(items),
            (Self::Min | Self::Max, [_, _, ..]) => self.extreme(arguments),
            (Self::Int, [Value::Text(text)]) => match Value::parse_number(text)? {
                Value::Float(_) => Err(format!("{text:?} is not a whole number")),
                whole => Ok(whole),
            },
            (Self::Float, [Value::Text(text)]) => float(Value::parse_number(text)?.operand()?),
            (Self::Int, [number]) => int(Some(number.operand()? as i64)),
            (Self::Float, [number]) => float(number.operand()?),
            (Self::Abs, [Value::Int(number)]) => int(Some(number.abs())),
            (Self::Abs, [number]) => float(number.operand()?.abs()),
            (Self::Round, [number]) => int(Some(number.operand()?.round_ties_even() as i64)),
            (Self::Round, [number @ Value::Int(_), Value::Int(digits)]) => {
                int(Some(rounded(number.operand()?, *digits) as i64))
            }
            (Self::Round, [number, Value::Int(digits)]) => float(rounded(number.operand()?, *digits)),
            _ => Err("the function does not take these arguments".into()),
        }
    }

    fn extreme(self, items: &[Value]) -> Computed {
        let better = if self == Self::Min { Ordering::Less } else { Ordering::Greater };
        let (first, rest) = items.split_first().ok_or("the list is empty")?;
        let keep = |best, item: &'_ Value| item.order(best).map(|order| order == better);
        rest.iter().try_fold(first, |best, item| Ok(if keep(best, item)? { item } else { best })).cloned()
    }
}

/// To the nearest with that many decimals. Printing rounds the exact value, with ties to even, as Python does.
fn rounded(number: f64, digits: i64) -> f64 {
    let whole_digits = format!("{:.0}", number.abs().trunc()).len() as i64;
    let text = match whole_digits + digits {
        _ if digits >= 0 => format!("{number:.0$}", digits.min(400) as usize),
        kept @ 1.. => format!("{number:.0$e}", kept as usize - 1),
        0 if number.abs() > 5.0 * 10_f64.powi(whole_digits as i32 - 1) => {
            format!("{}e{whole_digits}", number.signum())
        }
        _ => "0".to_owned(),
    };
    text.parse().unwrap_or(number)
}
