//! Python's grammar for expressions, one function for each level of precedence.

use super::{
    Arithmetic, Comparison, Fault, Function, Kind, Node, Value,
    tokens::{Token, tokens},
};

const MAX_BYTES: usize = 100_000;
const MAX_DEPTH: usize = 50;

type Parsed = Result<Node, Fault>;

pub fn parse(source: &str, variables: &[&str]) -> Parsed {
    if source.len() > MAX_BYTES {
        return Err((0, format!("the expression is longer than the limit of {MAX_BYTES} bytes")));
    }
    let mut parser = Parser { tokens: tokens(source)?, next: 0, depth: 0, variables };
    let root = parser.expression()?;
    match parser.tokens[parser.next] {
        (_, Token::End) => Ok(root),
        (at, _) => Err((at, "expected an operator or the end".into())),
    }
}

struct Parser<'a> {
    tokens: Vec<(usize, Token<'a>)>,
    next: usize,
    depth: usize,
    variables: &'a [&'a str],
}

impl Parser<'_> {
    fn at(&self) -> usize {
        self.tokens[self.next].0
    }

    /// Passes over these words if they come next.
    fn take(&mut self, phrase: &str) -> bool {
        let mut pairs = phrase.split(' ').zip(&self.tokens[self.next..]);
        let matches = pairs.all(|(word, (_, token))| *token == Token::Word(word));
        self.next += if matches { phrase.split(' ').count() } else { 0 };
        matches
    }

    fn expect(&mut self, word: &str) -> Result<(), Fault> {
        if self.take(word) { Ok(()) } else { Err((self.at(), format!("expected {word}"))) }
    }

    fn nested(&mut self, part: fn(&mut Self) -> Parsed) -> Parsed {
        if self.depth == MAX_DEPTH {
            return Err((
                self.at(),
                format!("the expression is nested beyond the limit of {MAX_DEPTH} levels"),
            ));
        }
        self.depth += 1;
        let node = part(self);
        self.depth -= 1;
        node
    }

    fn expression(&mut self) -> Parsed {
        let value = self.disjunction()?;
        if !self.take("if") {
            return Ok(value);
        }
        let condition = self.disjunction()?;
        self.expect("else")?;
        Ok(Node {
            at: value.at,
            kind: Kind::Choice([value, condition, self.nested(Self::expression)?].into()),
        })
    }

    fn disjunction(&mut self) -> Parsed {
        self.junction("or", Kind::Or, |parser| parser.junction("and", Kind::And, Self::negation))
    }

    fn junction(
        &mut self,
        word: &str,
        kind: fn(Vec<Node>) -> Kind,
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let (at, mut operands) = (self.at(), vec![operand(self)?]);
        while self.take(word) {
            operands.push(operand(self)?);
        }
        Ok(if operands.len() == 1 { operands.remove(0) } else { Node { at, kind: kind(operands) } })
    }

    fn negation(&mut self) -> Parsed {
        let at = self.at();
        if self.take("not") {
            return Ok(Node { at, kind: Kind::Not(self.nested(Self::negation)?.into()) });
        }
        self.chain(&Comparison::ALL, Kind::Comparison, Self::sum)
    }

    fn sum(&mut self) -> Parsed {
        self.chain(&Arithmetic::SUMS, Kind::Arithmetic, |parser| {
            parser.chain(&Arithmetic::PRODUCTS, Kind::Arithmetic, Self::factor)
        })
    }

    #[allow(clippy::type_complexity, reason = "it is a variant's constructor")]
    fn chain<Operator: Copy>(
        &mut self,
        operators: &[(&str, Operator)],
        kind: fn(Box<Node>, Vec<(usize, Operator, Node)>) -> Kind,
        operand: fn(&mut Self) -> Parsed,
    ) -> Parsed {
        let (first, mut rest) = (operand(self)?, Vec::new());
        while let (at, Some((_, operator))) = (self.at(), operators.iter().find(|(sign, _)| self.take(sign)))
        {
            rest.push((at, *operator, operand(self)?));
        }
        Ok(if rest.is_empty() { first } else { Node { at: first.at, kind: kind(first.into(), rest) } })
    }

    fn factor(&mut self) -> Parsed {
        let at = self.at();
        if let Some((_, sign)) = [("-", -1), ("+", 1)].into_iter().find(|(word, _)| self.take(word)) {
            let sign = Node { at, kind: Kind::Constant(Value::Int(sign)) };
            let product = vec![(at, Arithmetic::Multiply, self.nested(Self::factor)?)];
            return Ok(Node { at, kind: Kind::Arithmetic(sign.into(), product) });
        }
        let base = self.atom()?;
        let at = self.at();
        if !self.take("**") {
            return Ok(base);
        }
        let power = vec![(at, Arithmetic::Power, self.nested(Self::factor)?)];
        Ok(Node { at, kind: Kind::Arithmetic(base.into(), power) })
    }

    fn atom(&mut self) -> Parsed {
        let (at, token) = self.tokens[self.next].clone();
        self.next += usize::from(token != Token::End);
        let kind = match token {
            Token::Constant(value) => Kind::Constant(value),
            Token::Word(truth @ ("True" | "False")) => Kind::Constant((truth == "True").into()),
            Token::Word("[") => list(self.items("]")?),
            Token::Word("{") => list(self.items("}")?),
            Token::Word("(") => match self.items(")")? {
                mut only if only.len() == 1 && self.tokens[self.next - 2].1 != Token::Word(",") => {
                    return Ok(only.remove(0));
                }
                items => list(items),
            },
            Token::Word(name) if name.starts_with(|first: char| first.is_alphabetic() || first == '_') => {
                self.named(name).unwrap_or_else(|| Err((at, self.unknown(name))))?
            }
            Token::Word(_) | Token::End => return Err((at, "expected a value".into())),
        };
        Ok(Node { at, kind })
    }

    fn named(&mut self, name: &str) -> Option<Result<Kind, Fault>> {
        if let Some(index) = self.variables.iter().position(|variable| *variable == name) {
            return Some(Ok(Kind::Variable(index)));
        }
        let (_, function) = Function::ALL.into_iter().find(|(known, _)| *known == name)?;
        Some(self.expect("(").and_then(|()| Ok(Kind::Call(function, self.items(")")?))))
    }

    fn unknown(&self, name: &str) -> String {
        let functions = Function::ALL.map(|(name, _)| name).join(", ");
        format!("{name} is unknown: there are {}, and the functions {functions}", self.variables.join(", "))
    }

    fn items(&mut self, closing: &str) -> Result<Vec<Node>, Fault> {
        let mut items = Vec::new();
        while !self.take(closing) {
            items.push(self.nested(Self::expression)?);
            if !self.take(",") {
                self.expect(closing)?;
                break;
            }
        }
        Ok(items)
    }
}

/// A list of constants is made once, and not for every job.
fn list(items: Vec<Node>) -> Kind {
    let constant =
        |item: &Node| if let Kind::Constant(value) = &item.kind { Some(value.clone()) } else { None };
    items
        .iter()
        .map(constant)
        .collect::<Option<_>>()
        .map_or(Kind::List(items), |all| Kind::Constant(Value::List(all)))
}
