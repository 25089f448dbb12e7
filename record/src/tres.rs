//! Slurm's lists of resources, such as `cpu=4,mem=8G,node=1,gres/gpu:a100=2`.

use crate::{Bytes, Gpus, Resources, Text, cut};

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a valid resource count")]
pub struct BadTres(String);

/// Reads `1.5G`, `1024K` or a bare number of `bare_unit`s. Suffixes are powers of 1024.
pub fn parse_size(text: &str, bare_unit: u64) -> Option<u64> {
    let (number, unit) = match text.bytes().last()?.to_ascii_uppercase() {
        b'K' => (&text[..text.len() - 1], 1 << 10),
        b'M' => (&text[..text.len() - 1], 1 << 20),
        b'G' => (&text[..text.len() - 1], 1 << 30),
        b'T' => (&text[..text.len() - 1], 1 << 40),
        b'P' => (&text[..text.len() - 1], 1 << 50),
        _ => (text, bare_unit),
    };
    if let Ok(whole) = number.parse::<u64>() {
        return whole.checked_mul(unit);
    }
    let size = (number.parse::<f64>().ok()? * unit as f64).round();
    (0.0..u64::MAX as f64).contains(&size).then_some(size as u64)
}

/// Reads a requested or allocated list. An empty one leaves everything unknown.
pub fn parse(list: &str) -> Result<Resources, BadTres> {
    let mut resources = Resources::default();
    if list.is_empty() {
        return Ok(resources);
    }
    let (mut all_gpus, mut typed_gpus) = (None, Vec::new());
    let (mut typed_shards, mut others) = (None, Vec::new());
    for entry in cut::pieces(list, b',') {
        let bad = || BadTres(entry.to_owned());
        let (name, value) = cut::once(entry, b'=').ok_or_else(bad)?;
        let count = || parse_size(value, 1).and_then(|n| u32::try_from(n).ok()).ok_or_else(bad);
        match cut::once(name, b':').map_or((name, None), |(name, kind)| (name, Some(kind))) {
            ("cpu", _) => resources.cpus = Some(count()?),
            ("billing", _) => resources.billing = count().ok(),
            ("node", _) => resources.nodes = Some(count()?),
            // Slurm writes 0 where it does not track memory.
            ("mem", _) => {
                let bytes = parse_size(value, 1 << 20).ok_or_else(bad)?;
                resources.memory = (bytes > 0).then_some(Bytes(bytes));
            }
            ("gres/gpu", None) => all_gpus = Some(count()?),
            ("gres/gpu", Some(kind)) => typed_gpus.push(Gpus { count: count()?, kind: Some(kind.into()) }),
            ("gres/shard", None) => resources.shards = Some(count()?),
            ("gres/shard", Some(_)) => {
                typed_shards = Some(count()?.saturating_add(typed_shards.unwrap_or(0)));
                others.push(entry);
            }
            _ => others.push(entry),
        }
    }
    resources.other_tres = joined(others);
    resources.shards = resources.shards.or(typed_shards);
    resources.gpus = Some(gpus_by_type(all_gpus, typed_gpus));
    Ok(resources)
}

/// The entries of both lists. Of two with one name, that of `first` stands.
pub fn union(first: &str, second: &str) -> Option<Text> {
    joined(
        cut::pieces(first, b',').chain(cut::pieces(second, b',')).filter(|entry| !entry.is_empty()).collect(),
    )
}

fn joined(mut entries: Vec<&str>) -> Option<Text> {
    let name = |entry| cut::once(entry, b'=').map(|(name, _)| name);
    entries.sort_by_key(|entry| name(entry));
    entries.dedup_by_key(|entry| name(entry));
    Text::non_empty(&entries.join(","))
}

/// Slurm lists the same GPUs twice, in all and by type. Gives each once, sorted by type.
pub fn gpus_by_type(all: Option<u32>, mut typed: Vec<Gpus>) -> Vec<Gpus> {
    let with_type = typed.iter().fold(0, |sum, gpus| gpus.count.saturating_add(sum));
    match all.unwrap_or(with_type).checked_sub(with_type) {
        Some(count) => typed.push(Gpus { count, kind: None }),
        None => typed = vec![Gpus { count: all.unwrap_or_default(), kind: None }],
    }
    typed.retain(|gpus| gpus.count > 0);
    typed.sort_by(|a, b| a.kind.cmp(&b.kind));
    typed
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_powers_of_1024() {
        assert_eq!(parse_size("1.50T", 1), Some(1_649_267_441_664));
        assert_eq!(parse_size("1024k", 1), Some(1 << 20));
        assert_eq!(parse_size("12000", 1 << 20), Some(12_582_912_000));
        for text in ["", "G", "-1", "16?", "nan", "1e30", "99999999999P"] {
            assert_eq!(parse_size(text, 1), None, "{text}");
        }
    }

    #[test]
    fn other_resources_are_kept_in_one_order() {
        let others = parse("license/b=2,cpu=1,bb/lua=4G,gres/gpu=1,billing=3").unwrap().other_tres;
        assert_eq!(others.as_deref(), Some("bb/lua=4G,license/b=2"));
        assert_eq!(parse("cpu=1,mem=1G").unwrap().other_tres, None);
        assert_eq!(union("license/b=2", "energy=7,license/b=1").as_deref(), Some("energy=7,license/b=2"));
    }

    #[test]
    fn gpus_are_counted_once() {
        let count = |list| parse(list).unwrap().gpu_count();
        assert_eq!(count("cpu=4,gres/gpu:kite=2,gres/gpu=2"), Some(2));
        assert_eq!(count("gres/gpu:kite=1,gres/gpu:lark=3"), Some(4));
        assert_eq!(count("gres/gpu:kite=1,gres/gpu=3,gres/gpumem=2G"), Some(3));
        assert_eq!(count("cpu=1,gres/shard=3"), Some(0));
        assert_eq!(count(""), None);
    }
}
