//! Splits short texts at an ASCII character. For pieces of a few bytes, `str::split` takes several times as long.

/// What stands before and after the first `separator`.
#[inline]
pub fn once(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

#[inline]
pub fn pieces(text: &str, separator: u8) -> impl Iterator<Item = &str> {
    let mut rest = Some(text);
    std::iter::from_fn(move || {
        let whole = rest.take()?;
        let Some((piece, after)) = once(whole, separator) else { return Some(whole) };
        rest = Some(after);
        Some(piece)
    })
}
