//! Cells as bytes: each number's distance from the least, in steps of their common divisor and in as few bits as
//! the greatest needs. Unpacking must keep up with adding, so there is no general compression but of long texts.

use std::io::{self, Read};

use crate::cells::{Cells, Texts, UNKNOWN, range_of};

/// The columns that one query needs of this many runs fit into a core's cache.
pub const MOST_CELLS: usize = 4096;

/// Texts that are together longer than this are compressed.
const PLAIN_TEXT_BYTES: usize = 8 << 10;

/// Wider numbers could not be got with one load of eight bytes, and take all 64 bits.
const WIDEST: u32 = 56;

/// In place of a count, it announces a bit for each cell that says whether it is known, and then only those.
const SPARSE: u32 = 1 << 31;

/// Likewise, that the numbers count up by one, and only the first follows.
const COUNTING: u32 = 1 << 30;

pub fn pack(cells: &Cells) -> Vec<u8> {
    let mut bytes = Vec::new();
    pack_numbers(&cells.numbers, &mut bytes);
    let Texts { all, ends } = &cells.texts;
    if !ends.is_empty() {
        let starts = [0].iter().chain(ends);
        pack_numbers(&Vec::from_iter(ends.iter().zip(starts).map(|(end, start)| end - start)), &mut bytes);
        let compressed =
            (all.len() > PLAIN_TEXT_BYTES).then(|| zstd::bulk::compress(all.as_bytes(), 1).ok()).flatten();
        bytes.push(compressed.is_some().into());
        bytes.extend(compressed.as_deref().unwrap_or(all.as_bytes()));
    }
    bytes
}

/// `None` unless `pack` made the bytes.
pub fn unpack(bytes: &[u8]) -> Option<Cells> {
    unpack_rows(bytes, None)
}

/// Only these rows, if any are named. It still gives all texts.
pub fn unpack_rows(mut bytes: &[u8], rows: Option<&[u32]>) -> Option<Cells> {
    let numbers = match rows {
        Some(_) if u32::from_le_bytes(*bytes.first_chunk()?) < COUNTING => unpack_densely(&mut bytes, rows)?,
        Some(rows) => {
            let all = unpack_numbers(&mut bytes)?;
            rows.iter().map(|row| all.get(*row as usize).copied()).collect::<Option<_>>()?
        }
        None => unpack_numbers(&mut bytes)?,
    };
    if bytes.is_empty() {
        return Some(Cells { numbers, texts: Texts::default() });
    }
    let (mut ends, mut end) = (unpack_numbers(&mut bytes)?, 0_i64);
    for length in &mut ends {
        end = end.checked_add(*length).filter(|_| *length >= 0)?;
        *length = end;
    }
    let all = match bytes.split_first()? {
        (0, plain) => str::from_utf8(plain).ok()?.to_owned(),
        (_, compressed) => {
            // One byte more shows a text that is longer than it says.
            let most = end.unsigned_abs() + 1;
            io::read_to_string(zstd::Decoder::with_buffer(compressed).ok()?.take(most)).ok()?
        }
    };
    (all.len() as i64 == end).then_some(Cells { numbers, texts: Texts { all, ends } })
}

fn pack_numbers(numbers: &[i64], bytes: &mut Vec<u8>) {
    if numbers.len() > 1 && numbers.windows(2).all(|pair| pair[0].wrapping_add(1) == pair[1]) {
        bytes.extend((COUNTING | numbers.len() as u32).to_le_bytes());
        return bytes.extend(numbers[0].to_le_bytes());
    }
    let known = numbers.iter().filter(|number| **number != UNKNOWN).count();
    if known == 0 || known > numbers.len() * 3 / 4 {
        return pack_densely(numbers, bytes);
    }
    bytes.extend((SPARSE | numbers.len() as u32).to_le_bytes());
    let bits =
        |eight: &[i64]| eight.iter().rev().fold(0, |bits, number| bits << 1 | u8::from(*number != UNKNOWN));
    bytes.extend(numbers.chunks(8).map(bits));
    pack_densely(&Vec::from_iter(numbers.iter().copied().filter(|number| *number != UNKNOWN)), bytes)
}

/// The count, the base, the step, the width, whether the code 0 means unknown, and the codes.
fn pack_densely(numbers: &[i64], bytes: &mut Vec<u8>) {
    let (range, has_unknown) = range_of(numbers);
    let (least, most) = range.into_inner();
    let (span, mut step) = (if least < most { most.abs_diff(least) } else { 0 }, 0);
    for number in numbers.iter().filter(|number| span > 0 && **number != UNKNOWN) {
        step = common_divisor(number.abs_diff(least), step);
        if step == 1 {
            break;
        }
    }
    let step = step.max(1);
    let first_code = u64::from(has_unknown && least <= most);
    let width =
        Some(64 - (span / step + first_code).leading_zeros()).filter(|width| *width <= WIDEST).unwrap_or(64);

    bytes.extend((numbers.len() as u32).to_le_bytes());
    bytes.extend(least.wrapping_sub_unsigned(first_code * step).to_le_bytes());
    bytes.extend(step.to_le_bytes());
    bytes.extend([width as u8, has_unknown.into()]);
    let end = bytes.len() + packed_length(numbers.len(), width as usize);
    let (mut pending, mut bits) = (0_u128, 0);
    for &number in numbers.iter().filter(|_| width > 0) {
        let steps = if step == 1 { number.abs_diff(least) } else { number.abs_diff(least) / step };
        pending |= u128::from(if number == UNKNOWN { 0 } else { steps + first_code }) << bits;
        bits += width;
        if bits >= 64 {
            bytes.extend((pending as u64).to_le_bytes());
            (pending, bits) = (pending >> 64, bits - 64);
        }
    }
    bytes.extend((pending as u64).to_le_bytes());
    bytes.resize(end, 0);
}

fn common_divisor(mut a: u64, mut b: u64) -> u64 {
    while b != 0 {
        (a, b) = (b, a % b);
    }
    a
}

/// Whole groups of eight codes, and room for the last one's load.
fn packed_length(count: usize, width: usize) -> usize {
    count.div_ceil(8) * width + 8
}

fn unpack_numbers(bytes: &mut &[u8]) -> Option<Vec<i64>> {
    let (count, rest) = bytes.split_first_chunk()?;
    let head = u32::from_le_bytes(*count);
    let count = Some((head & !(SPARSE | COUNTING)) as usize).filter(|count| *count <= MOST_CELLS)?;
    if head & COUNTING != 0 {
        let first;
        (first, *bytes) = rest.split_first_chunk()?;
        return Some((0..count as i64).map(|row| i64::from_le_bytes(*first).wrapping_add(row)).collect());
    } else if head & SPARSE == 0 {
        return unpack_densely(bytes, None);
    }
    let bits;
    (bits, *bytes) = rest.split_at_checked(count.div_ceil(8))?;
    let (mut known, mut numbers) = (unpack_densely(bytes, None)?.into_iter(), vec![UNKNOWN; count]);
    for (bits, cells) in bits.chunks(8).zip(numbers.chunks_mut(64)) {
        let mut bits = bits.iter().rev().fold(0, |word, byte| word << 8 | u64::from(*byte));
        while bits != 0 {
            *cells.get_mut(bits.trailing_zeros() as usize)? = known.next()?;
            bits &= bits - 1;
        }
    }
    known.next().is_none().then_some(numbers)
}

fn unpack_densely(bytes: &mut &[u8], rows: Option<&[u32]>) -> Option<Vec<i64>> {
    let (count, rest) = bytes.split_first_chunk()?;
    let (base, rest) = rest.split_first_chunk()?;
    let (step, rest) = rest.split_first_chunk()?;
    let (&[width, has_unknown], rest) = rest.split_first_chunk()?;
    let count = Some(u32::from_le_bytes(*count) as usize).filter(|count| *count <= MOST_CELLS)?;
    let (codes, rest) = rest.split_at_checked(packed_length(count, width.into()))?;
    *bytes = rest;

    let (base, step) = (i64::from_le_bytes(*base), i64::from_le_bytes(*step));
    let of_zero = if has_unknown == 0 { base } else { UNKNOWN };
    if let Some(rows) = rows {
        let mask = u64::MAX.checked_shr(64_u32.checked_sub(width.into())?).unwrap_or(0);
        let number = |row: &u32| {
            let bit = Some(*row as usize).filter(|row| *row < count)? * usize::from(width);
            let code =
                (u64::from_le_bytes(*codes[bit / 8..].first_chunk()?) >> (bit % 8) & mask).cast_signed();
            Some(if code == 0 { of_zero } else { base.wrapping_add(code.wrapping_mul(step)) })
        };
        let mut numbers = Vec::with_capacity(rows.len());
        return rows.iter().try_for_each(|row| number(row).map(|it| numbers.push(it))).map(|()| numbers);
    }
    macro_rules! by_width {
        ($($width:literal)*) => {
            match width {
                0 => vec![of_zero; count],
                $($width => unpack_codes::<$width>(codes, count, [of_zero, base, step]),)*
                _ => return None,
            }
        };
    }
    Some(by_width!(
        1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32
        33 34 35 36 37 38 39 40 41 42 43 44 45 46 47 48 49 50 51 52 53 54 55 56 64
    ))
}

/// With a constant width, all shifts are constant and the checks of bounds fall away.
fn unpack_codes<const WIDTH: usize>(codes: &[u8], count: usize, [of_zero, base, step]: [i64; 3]) -> Vec<i64> {
    let groups = codes.windows(WIDTH + 8).step_by(WIDTH).map(|group| {
        std::array::from_fn::<i64, 8, _>(|index| {
            let (byte, bit) = (index * WIDTH / 8, index * WIDTH % 8);
            let word = group[byte..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            let code = (word >> bit & u64::MAX >> (64 - WIDTH)).cast_signed();
            std::hint::select_unpredictable(code == 0, of_zero, base.wrapping_add(code.wrapping_mul(step)))
        })
    });
    let mut numbers = Vec::from_iter(groups).into_flattened();
    numbers.truncate(count);
    numbers
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, option, prelude::*};

    use super::*;

    #[test]
    fn numbers_that_count_up_take_no_room() {
        let cells = Cells::of_numbers((-5..4000).map(Some));
        assert_eq!((pack(&cells).len(), unpack(&pack(&cells))), (12, Some(cells)));
    }

    #[test]
    fn texts_of_another_length_than_stated_are_refused() {
        for length in [10, 2 * PLAIN_TEXT_BYTES] {
            for stated in [length - 1, length + 1] {
                let texts = Texts { all: "a".repeat(length), ends: vec![stated as i64] };
                assert_eq!(unpack(&pack(&Cells { numbers: vec![0], texts })), None);
            }
        }
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn cells_come_back(
            codes in (0.1..0.99).prop_flat_map(|known| vec(option::weighted(known, any::<i64>()), 0..150)),
            (shift, step) in (0..64_u32, 1..5000_i64),
            words in vec("\\PC{0,9}", 0..5),
            repeats in prop_oneof![Just(1), Just(3000)],
        ) {
            let number = |code: Option<i64>| code.map_or(UNKNOWN, |code| (code >> shift).saturating_mul(step));
            let mut cells = Cells { numbers: codes.into_iter().map(number).collect(), texts: Texts::default() };
            for word in words {
                cells.texts.all += &word.repeat(repeats);
                cells.texts.ends.push(cells.texts.all.len() as i64);
            }
            let rows = Vec::from_iter((0..cells.numbers.len() as u32).step_by(3));
            let some = unpack_rows(&pack(&cells), Some(&rows)).unwrap().numbers;
            prop_assert!(some.iter().eq(cells.numbers.iter().step_by(3)));
            prop_assert_eq!(unpack(&pack(&cells)), Some(cells));
        }
    }
}
