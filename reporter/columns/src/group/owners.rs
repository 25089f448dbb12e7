//! Numbers the pairs of an account and a user as they turn up.

use rustc_hash::FxHashMap;
use sledger_model::grouping::Owner;

use super::labels::Level;

#[derive(Default)]
pub struct Owners {
    /// Of accounts, and of users.
    names: [Level; 2],
    numbers: FxHashMap<[u32; 2], u32>,
}

impl Owners {
    pub fn count(&self) -> usize {
        self.numbers.len()
    }

    #[inline]
    pub fn number(&mut self, [account, user]: [Option<&str>; 2]) -> u32 {
        let labels = [self.names[0].label(account), self.names[1].label(user)];
        self.of_labels(labels)
    }

    fn of_labels(&mut self, labels: [u32; 2]) -> u32 {
        let next = self.numbers.len() as u32;
        *self.numbers.entry(labels).or_insert(next)
    }

    pub fn find(&mut self, [account, user]: &Owner) -> Option<u32> {
        let labels = [self.names[0].label(account.as_deref()), self.names[1].label(user.as_deref())];
        self.numbers.get(&labels).copied()
    }

    /// Gives the numbers that the other's owners have here.
    pub fn join(&mut self, other: Self) -> Vec<u32> {
        if self.numbers.is_empty() {
            *self = other;
            return (0..self.count() as u32).collect();
        }
        let labels =
            [0, 1].map(|kind| Vec::from_iter(other.names[kind].texts().map(|it| self.names[kind].label(it))));
        let mut numbers = vec![0; other.count()];
        for (theirs, number) in other.numbers {
            numbers[number as usize] = self.of_labels([0, 1].map(|kind| labels[kind][theirs[kind] as usize]));
        }
        numbers
    }
}
