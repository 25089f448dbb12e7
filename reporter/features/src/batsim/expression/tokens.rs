//! Cuts an expression into names, constants and signs.

use super::{Fault, Value};

/// The longer ones first.
const SIGNS: [&str; 20] = [
    "**", "//", "<=", ">=", "==", "!=", "+", "-", "*", "/", "%", "<", ">", "(", ")", "[", "]", "{", "}", ",",
];

#[derive(Clone, Debug, PartialEq)]
pub enum Token<'a> {
    /// A name, a keyword or a sign.
    Word(&'a str),
    Constant(Value),
    End,
}

/// Each token with the byte at which it starts. The last one is `End`.
pub fn tokens(source: &str) -> Result<Vec<(usize, Token<'_>)>, Fault> {
    let (mut tokens, mut rest) = (Vec::new(), source.trim_start());
    while !rest.is_empty() {
        let at = source.len() - rest.len();
        let (token, length) = first_token(rest).map_err(|what| (at, what))?;
        tokens.push((at, token));
        rest = rest[length..].trim_start();
    }
    tokens.push((source.len(), Token::End));
    Ok(tokens)
}

fn first_token(text: &str) -> Result<(Token<'_>, usize), String> {
    let is_in_word = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'_';
    match text.as_bytes() {
        [quote @ (b'\'' | b'"'), rest @ ..] => {
            let length = rest.iter().position(|byte| byte == quote).ok_or("the string has no end")?;
            match &text[1..=length] {
                content if content.contains('\\') => Err("a string cannot hold a backslash".into()),
                content => Ok((Token::Constant(Value::Text(content.into())), length + 2)),
            }
        }
        bytes @ ([b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..]) => {
            let goes_on = |at: &usize| match bytes[*at] {
                b'+' | b'-' => bytes[*at - 1].eq_ignore_ascii_case(&b'e'),
                byte => is_in_word(byte) || byte == b'.',
            };
            let length = (0..bytes.len()).take_while(goes_on).count();
            Ok((Token::Constant(Value::parse_number(&text[..length])?), length))
        }
        [first, ..] if is_in_word(*first) => {
            let length = text.bytes().take_while(|byte| is_in_word(*byte)).count();
            Ok((Token::Word(&text[..length]), length))
        }
        _ => match SIGNS.iter().find(|sign| text.starts_with(**sign)) {
            Some(sign) => Ok((Token::Word(sign), sign.len())),
            None if text.starts_with('=') => Err("a comparison is written ==".into()),
            None if text.starts_with(['&', '|', '!']) => Err("write and, or, not".into()),
            None => Err(format!("{:?} has no meaning here", text.chars().next().unwrap_or_default())),
        },
    }
}
