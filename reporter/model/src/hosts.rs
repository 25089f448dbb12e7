//! Slurm's lists of hosts, such as `c[001-004,9],gpu[1-2]-ib[0-1]`.

/// More than any cluster has. It keeps `n[1-999999999]` from taking all memory.
pub const MOST: usize = 100_000;

const LONGEST_NAME: usize = 255;

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum BadHosts {
    #[error("expected hosts as Slurm lists them, such as node1,c[001-004,9]")]
    Malformed,
    #[error("a list may name {MOST} hosts at most")]
    TooMany,
}

pub fn expand(list: &str) -> Result<Vec<String>, BadHosts> {
    let mut hosts = Vec::new();
    each(list, |host| hosts.push(host.to_owned())).map(|()| hosts)
}

pub fn is_one(list: &str) -> bool {
    !list.contains([',', '['])
}

/// Counts them without naming them.
pub fn are_too_many(list: &str) -> bool {
    let in_range = |range: &str| {
        let ends = range
            .split_once('-')
            .and_then(|(first, last)| first.parse::<u64>().ok().zip(last.parse::<u64>().ok()));
        ends.map_or(1, |(first, last)| last.saturating_sub(first).saturating_add(1))
    };
    let in_brackets = |rest: &str| {
        rest.split(']').next().unwrap_or(rest).split(',').map(in_range).fold(0, u64::saturating_add)
    };
    let in_piece = |piece: &str| piece.split('[').skip(1).map(in_brackets).fold(1, u64::saturating_mul);
    // The shortest with too many is `[0-100000]`.
    list.len() >= 10 && pieces(list).map(in_piece).fold(0, u64::saturating_add) > MOST as u64
}

pub fn first(list: &str) -> Option<String> {
    let mut first = None;
    let mut keep_and_stop = |host: &str| {
        first = Some(host.to_owned());
        Err(BadHosts::TooMany)
    };
    let _ = complete(&mut String::new(), pieces(list).next()?, &mut keep_and_stop);
    first
}

/// After an error, only some of the hosts have been visited.
pub fn each(list: &str, mut visit: impl FnMut(&str)) -> Result<(), BadHosts> {
    if (1..=LONGEST_NAME).contains(&list.len())
        && list.bytes().all(|it| it.is_ascii_alphanumeric() || it == b'-')
    {
        visit(list);
        return Ok(());
    }
    let (mut name, mut left) = (String::new(), MOST);
    let mut counted = |host: &str| {
        left = left.checked_sub(1).ok_or(BadHosts::TooMany)?;
        visit(host);
        Ok(())
    };
    pieces(list).try_for_each(|pattern| complete(&mut name, pattern, &mut counted))
}

/// Splits at the commas that are not in brackets.
pub fn pieces(list: &str) -> impl Iterator<Item = &str> {
    let mut is_inside = false;
    let separates = move |letter: char| {
        is_inside = letter == '[' || (is_inside && letter != ']');
        letter == ',' && !is_inside
    };
    list.split(separates).map(str::trim).filter(|piece| !piece.is_empty())
}

type Visit<'a> = &'a mut dyn FnMut(&str) -> Result<(), BadHosts>;

/// Visits each name that begins with `name` and goes on as `pattern`.
fn complete(name: &mut String, pattern: &str, visit: Visit) -> Result<(), BadHosts> {
    let (before, (plain, bracketed)) = (name.len(), pattern.split_once('[').unzip());
    let plain = plain.unwrap_or(pattern);
    if before + plain.len() > LONGEST_NAME || plain.contains(']') {
        return Err(BadHosts::Malformed);
    }
    name.push_str(plain);
    match bracketed {
        None => visit(name)?,
        Some(bracketed) => {
            let (ranges, rest) = bracketed.split_once(']').ok_or(BadHosts::Malformed)?;
            for range in ranges.split(',') {
                let (first, last) = range.split_once('-').unwrap_or((range, range));
                let numbers =
                    first.parse::<u64>().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
                for number in numbers.map(|(first, last)| first..=last).ok_or(BadHosts::Malformed)? {
                    let mut digits = itoa::Buffer::new();
                    let digits = digits.format(number);
                    name.truncate(before + plain.len());
                    name.extend((digits.len()..first.len()).map(|_| '0'));
                    name.push_str(digits);
                    complete(name, rest, visit)?;
                }
            }
        }
    }
    name.truncate(before);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_expand_as_in_scontrol_show_hostnames() {
        let expanded = |list| expand(list).map(|hosts| hosts.join(" "));
        assert_eq!(expanded("c[008-010,9],login"), Ok("c008 c009 c010 c9 login".into()));
        assert_eq!(expanded("r[1-2]n[9-10]-ib"), Ok("r1n9-ib r1n10-ib r2n9-ib r2n10-ib".into()));
        assert_eq!(expanded("n[1-999999999]"), Err(BadHosts::TooMany));
        for list in ["n[1-", "n]", "n[3-1]", "n[a]", "n[]", &"[1]".repeat(1000)] {
            assert_eq!(expand(list), Err(BadHosts::Malformed), "{list}");
        }
    }
}
