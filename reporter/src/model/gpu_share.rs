//! GPUs in millionths of a card. Slurm counts a MIG slice as a GPU, and only its type says that it is less.

use sledger_record::Gpus;

pub const CARD: u64 = 1_000_000;

pub fn millionths(gpus: &Gpus) -> u64 {
    let [held, all] = gpus.kind.as_deref().and_then(slices).unwrap_or([1, 1]);
    (u64::from(gpus.count) * held * CARD + all / 2) / all
}

/// Reads the driver's name of a profile in a type such as `nvidia_a100_3g.20gb`: the compute slices held, and the card's.
fn slices(kind: &str) -> Option<[u64; 2]> {
    if !kind.contains(['b', 'B']) {
        return None;
    }
    let kind = kind.to_ascii_lowercase();
    let words = Vec::from_iter(kind.split(['.', '_', '-', '+']));
    let number = |place: usize, unit| words.get(place)?.strip_suffix(unit)?.parse::<u64>().ok();
    let (place, slices, gigabytes) =
        (0..words.len()).find_map(|place| Some((place, number(place, "g")?, number(place + 1, "gb")?)))?;
    // An A30 has four slices of 6 GB, and the others seven.
    let all = if words.contains(&"a30") || Some(gigabytes) == slices.checked_mul(6) { 4 } else { 7 };
    let held = place.checked_sub(1).and_then(|place| number(place, "c")).unwrap_or(slices);
    (1..=all).contains(&held).then_some([held, all])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_profile_in_the_type_makes_it_a_part_of_a_card() {
        for (kind, count, expected) in [
            ("nvidia_a100_3g.20gb", 1, 428_571),
            ("1g.10gb", 7, CARD),
            ("H100-1G-10GB+me", 2, 285_714),
            ("a100_1c.3g.20gb", 1, 142_857),
            ("2g.12gb", 1, CARD / 2),
            ("a100_80gb", 2, 2 * CARD),
            ("gb200", 1, CARD),
            ("9g.90gb", 1, CARD),
        ] {
            assert_eq!(millionths(&Gpus { count, kind: Some(kind.into()) }), expected, "{kind}");
        }
    }
}
