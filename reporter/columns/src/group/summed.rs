//! The sums of one day or month as bytes: a row for each association and kind of run. No price is in them.

use anyhow::Result;
use minicbor::bytes::{ByteSlice, ByteVec};
use sledger_model::{
    books::{
        amount::ONE,
        summed::{self as books, Alike, BILLING, HELD, UNMEASURED},
    },
    charging::Holding,
    fields::inner,
    grouping::Hours,
    totals::{Gaps, TERMS, Term, Traits},
};
use sledger_record::Text;

use super::sums::Sum;
use crate::{
    catalog::ColumnId,
    cells::Cells,
    chunk::Chunk,
    packing::{MOST_CELLS, pack, unpack},
};

/// The places of a row's numbers. Before these are the jobs, the failed ones, the known terms, and two gaps.
const WHOLE: usize = 5;
const FRACTIONS: usize = WHOLE + TERMS;
const BOOKS: usize = FRACTIONS + TERMS;
const NUMBERS: usize = BOOKS + books::NUMBERS;

/// A bit for each number says whether it is stored.
const MASK_BYTES: usize = NUMBERS.div_ceil(8);

/// Before the first row and after the last, so that each number can be got with one load.
const PADDING: [u8; 16] = [0; 16];

/// By the byte that leads a stored number: the bits that are stored.
const OWN_BITS: [u128; 256] = {
    let (mut each, mut head) = ([0; 256], 0);
    while head < each.len() {
        each[head] = u128::MAX >> (8 * (15 - (head & 15))) << (8 * (head >> 4));
        head += 1;
    }
    each
};

const WASTE: [Term; 4] = [Term::UnusedCpu, Term::UnusedMemory, Term::FailedCpu, Term::FailedGpu];

#[derive(Debug, thiserror::Error)]
#[error("some sums cannot be read")]
pub struct Unreadable;

/// What the runs of a row have in common. Any tariff prices them alike.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub association: i64,
    pub class: u16,
    /// As [`inner::GPU_MIX`] has it, but for one GPU.
    pub gpus: Option<Text>,
}

/// Whether the run is waived, and for each resource whether it is unknown, none or some.
#[inline]
pub fn class_of(run: &Holding, is_waived: bool) -> u16 {
    let add = |class: u16, held: &Option<u64>| class << 2 | held.map_or(0, |held| 1 + u16::from(held > 0));
    run.held.iter().rev().fold(is_waived.into(), add)
}

pub struct Numbers([u128; NUMBERS]);

impl Numbers {
    pub const ZERO: Self = Self([0; NUMBERS]);

    pub fn new(sum: &Sum, gaps: Gaps, books: [u128; books::NUMBERS]) -> Self {
        let counts = [sum.jobs, sum.failed_jobs, sum.known.into(), gaps.without_cpus, gaps.implausible_cpu];
        let mut numbers = [0; NUMBERS];
        numbers[..WHOLE].copy_from_slice(&counts.map(u128::from));
        numbers[WHOLE..FRACTIONS].copy_from_slice(&sum.whole);
        numbers[FRACTIONS..BOOKS]
            .copy_from_slice(&sum.fractions.as_deref().unwrap_or(&[0; TERMS]).map(u128::from));
        numbers[BOOKS..].copy_from_slice(&books);
        Self(numbers)
    }

    pub fn jobs(&self) -> u64 {
        self.0[0] as u64
    }

    pub fn gaps(&self) -> Gaps {
        Gaps { without_cpus: self.0[3] as u64, implausible_cpu: self.0[4] as u64, ..Gaps::default() }
    }

    pub fn books(&self) -> [u128; books::NUMBERS] {
        std::array::from_fn(|place| self.0[BOOKS + place])
    }

    /// `counts_parts` is false where only the runs that end here belong to the group.
    #[inline]
    pub fn add_to(&self, sum: &mut Sum, hours: Hours, counts_parts: bool) {
        sum.jobs += self.jobs();
        sum.failed_jobs += self.0[1] as u64;
        if counts_parts {
            sum.fractions.get_or_insert_default();
        }
        if hours != Hours::None {
            let left_out =
                WASTE.iter().filter(|_| hours != Hours::UsageAndWaste).map(|term| 1 << *term as u32);
            sum.known |= self.0[2] as u32 & !left_out.sum::<u32>();
            sum.add_terms(|term| (self.0[WHOLE + term], self.0[FRACTIONS + term] as u64));
        }
    }

    /// Most numbers follow from earlier ones, so only their difference is stored. `set` is given each one's place and what
    /// is expected there.
    #[inline(always)]
    fn each_expected(&mut self, mut set: impl FnMut(&mut Self, usize, u128)) {
        use Term::*;
        let (whole, fraction) = (|term| WHOLE + term as usize, |term| FRACTIONS + term as usize);
        let mut expect = |place, of: usize, factor: u128, less: Option<Term>| {
            let expected =
                self.0[of].wrapping_mul(factor).wrapping_sub(less.map_or(0, |term| self.0[whole(term)]));
            set(self, place, expected)
        };
        expect(whole(MeasuredCpu), whole(Cpu), 1, None);
        expect(whole(MeasuredCpuUsed), whole(CpuUsed), 1, None);
        expect(fraction(MeasuredCpuUsed), fraction(CpuUsed), 1, None);
        expect(whole(MeasuredMemory), whole(Memory), 1, None);
        expect(whole(UnusedCpu), whole(MeasuredCpu), 1000, Some(MeasuredCpuUsed));
        expect(whole(UnusedMemory), whole(MeasuredMemory), 1, Some(MeasuredMemoryUsed));
        expect(BOOKS + HELD, whole(Cpu), ONE.into(), None);
        expect(BOOKS + HELD + 1, whole(Gpu), (ONE / 1_000_000).into(), None);
        expect(BOOKS + HELD + 3, BOOKS + BILLING, 1, None);
        expect(BOOKS + UNMEASURED, BOOKS + HELD, 1, None);
        expect(BOOKS + UNMEASURED + 1, BOOKS + HELD + 1, 1, None);
        set(self, BOOKS + HELD + 2, (self.0[whole(Memory)] >> 10).wrapping_mul((ONE >> 20).into()));
        set(self, fraction(UnusedCpu), (self.0[fraction(MeasuredCpuUsed)] as u64).wrapping_neg().into());
    }

    /// Each number but zero has a byte with how many of its bytes follow, and how many low ones are zero.
    pub fn encode(mut self) -> Vec<u8> {
        let mut stored = self.0;
        self.each_expected(|own, place, expected| {
            let difference = own.0[place].wrapping_sub(expected).cast_signed();
            stored[place] = (difference << 1 ^ difference >> 127).cast_unsigned();
        });
        let mask = stored.iter().rev().fold(0, |mask, number| mask << 1 | u64::from(*number != 0));
        let mut bytes = mask.to_le_bytes()[..MASK_BYTES].to_vec();
        for number in stored.into_iter().filter(|number| *number != 0) {
            let (low, high) = (number.trailing_zeros() / 8, 16 - number.leading_zeros() / 8);
            bytes.push((low << 4 | (high - low - 1)) as u8);
            bytes.extend(&number.to_le_bytes()[low as usize..high as usize]);
        }
        bytes
    }

    /// Overwrites these. The row must have [`PADDING`] on both sides.
    #[inline]
    fn decode(&mut self, padded: &[u8]) -> Option<()> {
        let mut mask =
            u64::from_le_bytes(*padded.get(PADDING.len()..)?.first_chunk()?) & u64::MAX >> (64 - NUMBERS);
        let mut at = PADDING.len() + MASK_BYTES;
        self.0.fill(0);
        while mask != 0 {
            let head = usize::from(*padded.get(at)?);
            // A load that begins early needs no shift.
            let around = u128::from_le_bytes(*padded[at + 1 - (head >> 4)..].first_chunk()?);
            *self.0.get_mut(mask.trailing_zeros() as usize)? = around & OWN_BITS[head];
            (mask, at) = (mask & (mask - 1), at + 2 + (head & 15));
        }
        self.each_expected(|own, place, expected| {
            let stored = own.0[place];
            own.0[place] = expected.wrapping_add(stored >> 1 ^ (stored & 1).wrapping_neg());
        });
        Some(())
    }
}

/// Each row has its encoded [`Numbers`].
pub fn encode(mut rows: Vec<(Key, Vec<u8>)>) -> Vec<u8> {
    rows.sort_unstable();
    let encode = |rows: &[(Key, Vec<u8>)]| {
        let numbers =
            |of: fn(&(Key, Vec<u8>)) -> i64| pack(&Cells::of_numbers(rows.iter().map(|row| Some(of(row)))));
        [
            numbers(|(key, _)| key.association),
            numbers(|(key, _)| key.class.into()),
            pack(&Cells::of_texts(rows.iter().map(|(key, _)| key.gpus.as_deref().map(Into::into)))),
            numbers(|(_, bytes)| bytes.len() as i64),
            PADDING.iter().chain(rows.iter().flat_map(|(_, bytes)| bytes)).chain(&PADDING).copied().collect(),
        ]
        .map(ByteVec::from)
    };
    minicbor::to_vec(Vec::from_iter(rows.chunks(MOST_CELLS).map(encode)))
        .expect("writing to a vector cannot fail")
}

/// Some of the rows of one day or month.
pub struct Sums<'a> {
    pub(super) time: i64,
    associations: Cells,
    classes: Cells,
    gpus: Cells,
    rows: Vec<&'a [u8]>,
}

impl<'a> Sums<'a> {
    /// It changes with the meaning of the bytes, so that sums of another version are made anew.
    pub const VERSION: usize = 2000 + NUMBERS;

    /// Those of the associations that pass `admits`. `time` is where they begin.
    pub fn read(bytes: &'a [u8], time: i64, admits: impl Fn(i64) -> bool) -> Result<Vec<Self>, Unreadable> {
        let read = |[associations, classes, gpus, lengths, numbers]: [&'a ByteSlice; 5]| {
            let [associations, classes, gpus, lengths] =
                [associations, classes, gpus, lengths].map(|it| unpack(it));
            let ([associations, classes, gpus], lengths) =
                ([associations?, classes?, gpus?], lengths?.numbers);
            [&associations, &classes, &gpus]
                .iter()
                .all(|it| it.numbers.len() == lengths.len())
                .then_some(())?;
            let (mut rest, mut places, mut rows) = (&numbers[..], Vec::new(), Vec::new());
            for ((place, length), association) in (0..).zip(lengths).zip(&associations.numbers) {
                if admits(*association) {
                    places.push(place);
                    rows.push(rest);
                }
                rest = rest.get(usize::try_from(length).ok()?..)?;
            }
            let [associations, classes, gpus] =
                [associations, classes, gpus].map(|it| it.pick(places.iter().copied()));
            Some(Self { time, associations, classes, gpus, rows })
        };
        let slices: Vec<[&ByteSlice; 5]> = minicbor::decode(bytes).map_err(|_| Unreadable)?;
        slices.into_iter().map(|slice| read(slice).ok_or(Unreadable)).collect()
    }

    /// Each row as if it were a run of no length, which is all that it takes to find its group.
    pub(super) fn as_chunk<'c>(
        &'c self,
        of_associations: impl Fn(ColumnId, &[i64]) -> Result<Cells> + 'c,
    ) -> Chunk<'c> {
        Chunk::new(self.rows.len(), move |column, _| {
            let all = |number: i64| Cells::of_numbers(self.rows.iter().map(|_| Some(number)));
            Ok(match column.name() {
                inner::ASSOCIATION => self.associations.clone(),
                inner::GPU_MIX => self.gpus.clone(),
                inner::CREDITED_FROM | inner::CREDITED_UNTIL => all(self.time),
                inner::TRAITS => all(Traits::FROM_SLURM.into()),
                _ if column.is_of_association() => of_associations(column, &self.associations.numbers)?,
                _ => Cells::unknown(self.rows.len()),
            })
        })
    }

    #[inline]
    pub(super) fn read_numbers(&self, row: u32, numbers: &mut Numbers) -> Result<(), Unreadable> {
        numbers.decode(self.rows[row as usize]).ok_or(Unreadable)
    }

    #[inline]
    pub(super) fn alike(&self, row: u32) -> Alike {
        let class = self.classes.numbers[row as usize];
        let is_known = std::array::from_fn(|resource| class >> (2 * resource) & 3 != 0);
        Alike { is_known, is_waived: class >> 8 != 0, time: self.time }
    }
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*};

    use super::*;

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn numbers_come_back(each in vec((any::<u128>(), 0..200_u32, 0..128_u32), NUMBERS)) {
            let numbers = std::array::from_fn(|at| each[at].0.checked_shr(each[at].1).unwrap_or(0) << each[at].2);
            let key = Key { association: 7, class: 0, gpus: None };
            let bytes = encode(vec![(key, Numbers(numbers).encode())]);
            let mut found = Numbers([1; NUMBERS]);
            Sums::read(&bytes, 0, |_| true).unwrap()[0].read_numbers(0, &mut found).unwrap();
            prop_assert_eq!(found.0, numbers);
        }
    }
}
